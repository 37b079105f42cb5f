//! The settings for SASL, Kerberos, superusers and required logins.

use zabra_core::Identity;
use zabra_quic::server::Password;

use super::Result;
use super::properties::Properties;
use crate::{PortConfig, Scheme};

/// Those of ZooKeeper's providers that zabra always has.
const PROVIDERS: [&str; 4] = ["SASL", "X509", "Digest", "IP"];

pub(super) fn take(file: &mut Properties, port: &mut PortConfig) -> Result<()> {
    for (_, setting) in file.take_prefixed("authprovider.") {
        let is_it = |name| {
            setting.value
                == format!("org.apache.zookeeper.server.auth.{name}AuthenticationProvider")
        };
        port.sasl.is_expected |= is_it("SASL");
        if !setting.value.is_empty() && !PROVIDERS.into_iter().any(is_it) {
            return Err(setting.refuse(
                "names a provider that zabra does not have; it has ZooKeeper's for SASL, X509, \
                 digests and IP addresses. Remove it only if those are enough",
            ));
        }
    }
    port.required_logins = take_required(file)?;
    port.keeps_failed_logins = file.take_flag("allowSaslFailedClients")?;
    let numbered = file.take_prefixed("superuser.").into_iter().map(|(_, setting)| setting);
    let by_sasl = numbered.chain(file.take("superUser")).map(|setting| ("sasl", setting));
    let by_certificate = file.take("X509AuthenticationProvider.superUser").map(|it| ("x509", it));
    let superusers = by_sasl.chain(by_certificate).filter(|(_, setting)| !setting.value.is_empty());
    port.superusers = superusers.map(|(scheme, it)| Identity::new(scheme, it.value)).collect();

    let sasl = &mut port.sasl;
    let mut path = |key| file.take_given(key).map(|setting| setting.path()).transpose();
    sasl.jaas = path("java.security.auth.login.config")?;
    sasl.krb5_conf = path("java.security.krb5.conf")?;
    if let Some(section) = file.take_given("sasl.serverconfig") {
        sasl.section = section.value;
    }
    let super_password = file.take_given("SASLAuthenticationProvider.superPassword");
    sasl.super_password = super_password.map(|setting| Password::Text(setting.value));
    sasl.shortening.removes_host = file.take_flag("kerberos.removeHostFromPrincipal")?;
    sasl.shortening.removes_realm = file.take_flag("kerberos.removeRealmFromPrincipal")?;
    if let Some(setting) = file.take_given("security.auth_to_local") {
        let rules = setting.value.parse();
        sasl.shortening.rules =
            rules.map_err(|cause| setting.refuse(format!("is wrong: {cause}")))?;
    }
    Ok(())
}

fn take_required(file: &mut Properties) -> Result<Vec<Scheme>> {
    let is_sasl_required = file.take_flag("sessionRequireClientSASLAuth")?;
    let listed = file.take_given("enforce.auth.schemes");
    // ZooKeeper has never read this key, though many guides give it.
    let traditional = file.take_given("requireClientAuthScheme");
    let schemes = match file.take_given("enforce.auth.enabled") {
        _ if is_sasl_required => return Ok(vec![Scheme::Sasl]),
        Some(switch) if switch.flag()? => {
            listed.ok_or_else(|| switch.refuse("needs `enforce.auth.schemes`; add it"))?
        }
        _ => match traditional {
            Some(setting) => setting,
            None => return Ok(Vec::new()),
        },
    };
    let parsed = schemes.value.split(',').map(str::parse).collect::<std::result::Result<_, _>>();
    parsed.map_err(|_| schemes.expected("some of sasl, x509 and digest, with commas between"))
}
