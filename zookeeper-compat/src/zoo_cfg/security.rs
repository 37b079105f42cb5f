//! Settings that ask for protection which zabra does not give.
//!
//! Ignoring one would leave open what its operator believes to be closed.

use super::ZooCfgError;
use super::properties::{Properties, Setting};

const PEER_LOGINS: &str = "asks for SASL between servers, which zabra does not have. Remove it, and \
    set `sslQuorum` or give the servers the certificates that `zabra init` makes";
const ANY_USER: &str = "lets every SASL user pass for one, which zabra does not. Remove it, and \
    name those users in the ACLs";
const DIGESTS: &str = "changes digest logins, which in zabra are always on and always use SHA1. \
    Remove it only if that is acceptable";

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
        "quorum.auth.enablesasl"
        | "quorum.auth.learnerrequiresasl"
        | "quorum.auth.serverrequiresasl" => (setting.flag()?, PEER_LOGINS),
        "letanysasluserdox" => (true, ANY_USER),
        "digestauthenticationprovider.enabled" => (!setting.flag()?, DIGESTS),
        "digestauthenticationprovider.digestalg" => {
            (!setting.value.replace('-', "").eq_ignore_ascii_case("sha1"), DIGESTS)
        }
        _ => return Ok(None),
    };
    Ok(is_asked.then_some(objection))
}
