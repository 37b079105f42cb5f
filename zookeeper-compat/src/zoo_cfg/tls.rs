//! The `ssl.*` and `ssl.quorum.*` settings.

use zabra_quic::server::{ClientCertificates, Password, Store, Stores};

use super::Result;
use super::properties::{Properties, Setting};

/// What a `zoo.cfg` says of TLS. Stores that nothing asks for are left among the ignored keys.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ZooTls {
    /// With `secureClientPort` or `client.portUnification`: the stores, and `ssl.clientAuth`.
    pub clients: Option<(Stores, ClientCertificates)>,
    /// With `sslQuorum`: the stores, and whether host names are checked.
    pub peers: Option<(Stores, bool)>,
}

/// `secure_port` is the line that sets one.
pub(super) fn take(file: &mut Properties, secure_port: Option<Setting>) -> Result<ZooTls> {
    let unification = take_if_on(file, "client.portUnification")?;
    let clients = secure_port.or(unification).map(|asker| take_for_clients(file, &asker));
    let peers = take_if_on(file, "sslQuorum")?.map(|asker| take_for_peers(file, &asker));
    // Certificates are always read again.
    file.take("client.certReload");
    file.take("sslQuorumReloadCertFiles");
    Ok(ZooTls { clients: clients.transpose()?, peers: peers.transpose()? })
}

fn take_if_on(file: &mut Properties, key: &str) -> Result<Option<Setting>> {
    let Some(setting) = file.take_given(key) else { return Ok(None) };
    Ok(setting.flag()?.then_some(setting))
}

fn take_for_clients(
    file: &mut Properties,
    asker: &Setting,
) -> Result<(Stores, ClientCertificates)> {
    let stores = take_stores(file, "ssl.", asker)?;
    if let Some(setting) = take_if_on(file, "ssl.clientHostnameVerification")? {
        return Err(setting.refuse(
            "asks to check clients' host names, which zabra does not. Remove it only if a \
             certificate from the trust store is enough",
        ));
    }
    // It concerns clients alone, and Netty is only Java's way to TLS.
    file.take("ssl.hostnameVerification");
    file.take("serverCnxnFactory");
    let certificates = match file.take_given("ssl.clientAuth") {
        None => ClientCertificates::Required,
        Some(setting) => match setting.value.to_ascii_lowercase().as_str() {
            "none" => ClientCertificates::Ignored,
            "want" => ClientCertificates::Optional,
            "need" => ClientCertificates::Required,
            _ => return Err(setting.expected("none, want or need")),
        },
    };
    if certificates == ClientCertificates::Required && stores.trusted.is_none() {
        return Err(asker.refuse("needs `ssl.trustStore.location`, or else `ssl.clientAuth=none`"));
    }
    Ok((stores, certificates))
}

fn take_for_peers(file: &mut Properties, asker: &Setting) -> Result<(Stores, bool)> {
    let stores = take_stores(file, "ssl.quorum.", asker)?;
    if stores.trusted.is_none() {
        return Err(asker.refuse("needs `ssl.quorum.trustStore.location`; add it"));
    }
    let checks_hosts = file.take_given("ssl.quorum.hostnameVerification").map(|it| it.flag());
    Ok((stores, checks_hosts.transpose()?.unwrap_or(true)))
}

fn take_stores(file: &mut Properties, prefix: &str, asker: &Setting) -> Result<Stores> {
    for key in ["crl", "ocsp"] {
        if let Some(setting) = take_if_on(file, &format!("{prefix}{key}"))? {
            return Err(setting.refuse(
                "asks to check whether certificates are revoked, which zabra does not. Remove it \
                 only if you can revoke by changing the trust store",
            ));
        }
    }
    for key in ["context.supplier.class", "authProvider"] {
        let setting = file.take_given(&format!("{prefix}{key}"));
        if let Some(setting) = setting.filter(|setting| setting.value != "x509") {
            return Err(setting.refuse(
                "names Java code, which zabra cannot run. Remove it only if \
                 the key store and the trust store are enough",
            ));
        }
    }
    let keys = take_store(file, &format!("{prefix}keyStore"))?;
    let keys =
        keys.ok_or_else(|| asker.refuse(format!("needs `{prefix}keyStore.location`; add it")))?;
    let trusted = take_store(file, &format!("{prefix}trustStore"))?;
    let mut list = |key: &str| -> Vec<String> {
        let text = file.take(&format!("{prefix}{key}")).map(|it| it.value).unwrap_or_default();
        text.split(',').map(str::trim).filter(|it| !it.is_empty()).map(str::to_owned).collect()
    };
    Ok(Stores { keys, trusted, versions: list("enabledProtocols"), suites: list("ciphersuites") })
}

fn take_store(file: &mut Properties, name: &str) -> Result<Option<Store>> {
    let mut take = |key: &str| file.take_given(&format!("{name}.{key}"));
    let Some(location) = take("location") else { return Ok(None) };
    let is_known = |kind: &Setting| {
        ["jks", "pkcs12", "pem"].iter().any(|known| kind.value.eq_ignore_ascii_case(known))
    };
    if let Some(kind) = take("type").filter(|kind| !is_known(kind)) {
        return Err(kind.expected("JKS, PKCS12 or PEM"));
    }
    let password = match (take("passwordPath"), take("password")) {
        (Some(file), _) => Password::File(file.path()?),
        (None, text) => Password::Text(text.map(|text| text.value).unwrap_or_default()),
    };
    Ok(Some(Store { path: location.path()?, password }))
}
