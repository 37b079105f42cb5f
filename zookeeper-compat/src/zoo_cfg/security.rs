//! Settings that ask for protection which zabra does not give.
//!
//! Ignoring one would leave open what its operator believes to be closed.

use super::ZooCfgError;
use super::properties::{Properties, Setting};

const CLIENT_TLS: &str = "asks for TLS, which zabra's ZooKeeper port does not have. Remove it \
    only if these clients may connect in clear text, or put a TLS proxy in front of the port";
const PEER_TLS: &str = "asks for ZooKeeper's protection between servers. Remove it, and give the \
    servers the certificates that `zabra init` makes: they then use mutual TLS";
const LOGINS: &str = "asks for a kind of authentication that zabra does not have; it has digest \
    logins and IP addresses, checked by ACLs. Remove it only if those are enough";
const DIGESTS: &str = "changes digest logins, which in zabra are always on and always use SHA1. \
    Remove it only if that is acceptable";
const AUDIT: &str = "asks for an audit log, which zabra does not write. Remove it only if you \
    can do without one";

/// Fails at the first such setting.
pub(super) fn refuse_what_is_not_provided(properties: &Properties) -> Result<(), ZooCfgError> {
    properties.iter().try_for_each(|setting| match objection(setting)? {
        Some(objection) => Err(setting.refuse(objection)),
        None => Ok(()),
    })
}

fn objection(setting: &Setting) -> Result<Option<&'static str>, ZooCfgError> {
    if setting.value.is_empty() {
        return Ok(None);
    }
    let (is_asked, objection) = match setting.name().as_str() {
        "secureclientport" | "secureclientportaddress" => (true, CLIENT_TLS),
        "client.portunification" => (setting.flag()?, CLIENT_TLS),
        "sslquorum"
        | "quorum.auth.enablesasl"
        | "quorum.auth.learnerrequiresasl"
        | "quorum.auth.serverrequiresasl" => (setting.flag()?, PEER_TLS),
        "sessionrequireclientsaslauth" | "enforce.auth.enabled" => (setting.flag()?, LOGINS),
        "requireclientauthscheme" => (true, LOGINS),
        key if key.starts_with("authprovider.") => (true, LOGINS),
        "digestauthenticationprovider.enabled" => (!setting.flag()?, DIGESTS),
        "digestauthenticationprovider.digestalg" => {
            (!setting.value.replace('-', "").eq_ignore_ascii_case("sha1"), DIGESTS)
        }
        "audit.enable" => (setting.flag()?, AUDIT),
        _ => return Ok(None),
    };
    Ok(is_asked.then_some(objection))
}
