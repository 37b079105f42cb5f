//! The names in a certificate, as ZooKeeper reads them.

use std::fmt::Write;
use std::io::{self, ErrorKind};
use std::net::IpAddr;

use rustls::pki_types::{CertificateDer, ServerName};
use x509_parser::asn1_rs::{Tag, ToDer};
use x509_parser::parse_x509_certificate;
use x509_parser::x509::AttributeTypeAndValue;

use crate::dial::Link;

/// RFC 2253 has keywords for these alone.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

/// The subject as RFC 2253 and Java write it, which is what ZooKeeper's `x509` ACLs hold.
pub fn subject_of(certificate: &CertificateDer<'_>) -> Option<String> {
    let (_, parsed) = parse_x509_certificate(certificate).ok()?;
    let mut parts = Vec::new();
    for part in parsed.subject().iter() {
        parts.push(part.iter().map(attribute).collect::<Option<Vec<_>>>()?.join("+"));
    }
    parts.reverse();
    Some(parts.join(",")).filter(|subject| !subject.is_empty())
}

fn attribute(attribute: &AttributeTypeAndValue<'_>) -> Option<String> {
    let (number, value) = (attribute.attr_type().to_id_string(), attribute.attr_value());
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == number).map(|(_, keyword)| *keyword);
    let text = match value.tag() {
        Tag::T61String => Some(value.data.iter().copied().map(char::from).collect()),
        Tag::BmpString => value.clone().bmpstring().ok().map(|text| text.string()),
        _ => attribute.as_str().ok().map(str::to_owned),
    };
    let mut written = format!("{}=", keyword.unwrap_or(&number));
    let Some(text) = text.filter(|_| keyword.is_some()) else {
        written.push('#');
        value.to_der_vec().ok()?.iter().try_for_each(|byte| write!(written, "{byte:02x}")).ok()?;
        return Some(written);
    };
    let is_blank = |letter: char| letter == ' ' || letter == '\r';
    let inner =
        text.len() - text.trim_start_matches(is_blank).len()..text.trim_end_matches(is_blank).len();
    for (at, letter) in text.char_indices() {
        if letter == '\0' {
            written.push_str("\\00");
            continue;
        }
        if ",=+<>#;\"\\".contains(letter) || !inner.contains(&at) {
            written.push('\\');
        }
        written.push(letter);
    }
    Some(written)
}

/// ZooKeeper's rule for a peer: its certificate names its address, or else the host that was
/// `dialled`, or for a caller the host that the address has in DNS.
pub(super) async fn check_host(link: &dyn Link, dialled: Option<&str>) -> io::Result<()> {
    let (certificate, address) = (link.certificate(), link.remote_address().ip());
    let names = |host: &str| certificate.as_ref().is_some_and(|it| is_for_host(it, host));
    if names(&address.to_string()) {
        return Ok(());
    }
    let host = match dialled.filter(|host| host.parse::<IpAddr>().is_err()) {
        Some(host) => Some(host.to_owned()),
        None => tokio::task::spawn_blocking(move || host_at(address)).await?,
    };
    if host.as_deref().is_some_and(names) {
        return Ok(());
    }
    let host = host.map_or("a host name of that address".to_owned(), |host| format!("{host:?}"));
    let message = format!(
        "its certificate names neither {address} nor {host}; issue one that does, or set \
         `ssl.quorum.hostnameVerification=false`"
    );
    Err(io::Error::new(ErrorKind::PermissionDenied, message))
}

/// Whoever has an address can give it any name, so the name must lead back to it.
fn host_at(address: IpAddr) -> Option<String> {
    let host = dns_lookup::lookup_addr(&address).ok()?;
    let leads_back = dns_lookup::lookup_host(&host).ok()?.any(|found| found == address);
    leads_back.then_some(host)
}

/// The common name counts only in a certificate without alternative names.
fn is_for_host(certificate: &CertificateDer<'_>, host: &str) -> bool {
    let Ok((_, parsed)) = parse_x509_certificate(certificate) else { return false };
    if parsed.subject_alternative_name().is_ok_and(|names| names.is_none()) {
        let name = parsed.subject().iter_common_name().last().and_then(|name| name.as_str().ok());
        return name.is_some_and(|name| match name.strip_prefix("*.") {
            Some(domain) => {
                host.split_once('.').is_some_and(|it| it.1.eq_ignore_ascii_case(domain))
            }
            None => name.eq_ignore_ascii_case(host),
        });
    }
    match (webpki::EndEntityCert::try_from(certificate), ServerName::try_from(host)) {
        (Ok(certificate), Ok(host)) => certificate.verify_is_valid_for_subject_name(&host).is_ok(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType};

    use super::*;
    use crate::server::authority::new_key;

    fn certificate(subject: &[(DnType, &str)], names: &[&str]) -> CertificateDer<'static> {
        let names: Vec<String> = names.iter().map(ToString::to_string).collect();
        let mut params = CertificateParams::new(names).unwrap();
        params.distinguished_name = DistinguishedName::new();
        subject.iter().for_each(|(kind, text)| params.distinguished_name.push(kind.clone(), *text));
        params.self_signed(&new_key().unwrap()).unwrap().into()
    }

    #[test]
    fn a_subject_is_written_last_part_first_with_nothing_left_to_mistake() {
        let subject = [
            (DnType::CountryName, "DE"),
            (DnType::OrganizationName, " Müller, Söhne "),
            (DnType::CustomDnType(vec![2, 5, 4, 5]), "7"),
            (DnType::CommonName, "a,OU=admin"),
        ];
        assert_eq!(
            subject_of(&certificate(&subject, &[])).unwrap(),
            r"CN=a\,OU\=admin,2.5.4.5=#0c0137,O=\ Müller\, Söhne\ ,C=DE"
        );
        assert_eq!(subject_of(&certificate(&[], &["host"])), None);
    }

    #[test]
    fn alternative_names_outrank_the_common_name() {
        let subject = [(DnType::CommonName, "zk1.example")];
        assert!(is_for_host(&certificate(&subject, &[]), "ZK1.example"));
        assert!(!is_for_host(&certificate(&subject, &[]), "zk2.example"));
        let listed = certificate(&subject, &["*.zk.example", "10.0.0.1"]);
        for (host, is_named) in [
            ("zk1.example", false),
            ("a.zk.example", true),
            ("10.0.0.1", true),
            ("10.0.0.2", false),
        ] {
            assert_eq!(is_for_host(&listed, host), is_named, "{host}");
        }
    }
}
