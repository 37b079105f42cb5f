//! Who gets in at each port, and the files that decide it.

use std::fs;
use std::net::SocketAddr;
use std::sync::Arc;

use quinn::crypto::rustls::QuicClientConfig;
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use zabra_core::ServerId;
use zabra_quic::server::Authority;
use zabra_quic::{Quic, Security};

use crate::support::*;

fn quic(security: Security) -> Quic {
    Quic::with_security(security).unwrap()
}

fn start_error(id: u64, security: Security) -> String {
    options(id, security).bind(any_port(), any_port()).err().expect("it is refused").to_string()
}

/// A certificate that the CA's key signed, but that [`Authority`] would never issue.
fn odd(ca: &Ca, file: &str, name: &str, uses: &[ExtendedKeyUsagePurpose], year: i32) -> Security {
    let mut issuer = CertificateParams::default();
    issuer.distinguished_name.push(DnType::CommonName, "zabra CA");
    let ca_key = KeyPair::from_pem(&fs::read_to_string(ca.path("ca.key")).unwrap()).unwrap();
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.extended_key_usages = uses.to_vec();
    params.not_after = rcgen::date_time_ymd(year, 1, 1);
    let key = KeyPair::generate().unwrap();
    let certificate = params.signed_by(&key, &Issuer::new(issuer, ca_key)).unwrap();
    ca.store_text(file, &certificate.pem(), &key.serialize_pem())
}

/// A caller built on quinn alone, which shows whatever it is given and is eager to resume.
fn bare_caller(ca: &Ca, protocol: &str, file: Option<&str>) -> quinn::Endpoint {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(ca.path("ca.pem")).unwrap()).unwrap();
    #[allow(deprecated, reason = "it is the provider under test")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots);
    let mut tls = match file {
        Some(file) => {
            let chain = CertificateDer::from_pem_file(ca.path(&format!("{file}.pem"))).unwrap();
            let key = PrivateKeyDer::from_pem_file(ca.path(&format!("{file}.key"))).unwrap();
            builder.with_client_auth_cert(vec![chain], key).unwrap()
        }
        None => builder.with_no_client_auth(),
    };
    tls.alpn_protocols = vec![protocol.into()];
    tls.enable_early_data = true;
    let mut endpoint = quinn::Endpoint::client(any_port()).unwrap();
    let tls = QuicClientConfig::try_from(tls).unwrap();
    endpoint.set_default_client_config(quinn::ClientConfig::new(Arc::new(tls)));
    endpoint
}

async fn is_echoed(caller: &quinn::Endpoint, address: SocketAddr) -> bool {
    let attempt = async {
        let connection = caller.connect(address, "localhost").unwrap().await.ok()?;
        let (mut send, mut receive) = connection.open_bi().await.ok()?;
        send.write_all(b"!").await.ok()?;
        receive.read_exact(&mut [0]).await.ok()
    };
    soon(attempt).await.is_some()
}

#[tokio::test]
async fn each_side_learns_the_others_certified_name() {
    let ca = Ca::new();
    let (one, other) = (bind(1, ca.server(1)), bind(2, ca.server(2)));
    let (mut clients, mut peers) = (echo(one.client_listener()), echo(one.peer_listener()));

    let link = call(&*other.peer_transport(), one.peer_address()).await.unwrap();
    assert_eq!(link.certified_name().unwrap(), "server-1.peer.zabra");
    assert_eq!(peers.recv().await.unwrap().unwrap(), "server-2.peer.zabra");
    call(&quic(ca.client("alice")), one.client_address()).await.unwrap();
    assert_eq!(clients.recv().await.unwrap().unwrap(), "alice");
    call(&quic(ca.trust()), one.client_address()).await.unwrap();
    assert_eq!(clients.recv().await.unwrap(), None);
}

#[tokio::test]
async fn without_a_ca_no_name_is_certified() {
    let ca = Ca::new();
    let _ = (ca.server(1), ca.client("alice"));
    let unchecked = |name: &str| {
        Security::new()
            .certificate(ca.path(&format!("{name}.pem")), ca.path(&format!("{name}.key")))
    };
    let ports = bind(1, unchecked("server-1"));
    let mut names = echo(ports.client_listener());
    let link = call(&quic(unchecked("alice")), ports.client_address()).await.unwrap();
    assert_eq!((link.certified_name(), names.recv().await.unwrap()), (None, None));
}

#[tokio::test]
async fn the_peer_port_admits_nothing_but_a_server_certificate_from_the_ca() {
    let (ca, foreign) = (Ca::new(), Ca::new());
    let ports = bind(1, ca.server(1));
    let mut admitted = echo(ports.peer_listener());
    let (peer, both) = ("server-2.peer.zabra", [ServerAuth, ClientAuth]);
    let _ = (
        ca.client("alice"),
        ca.store("foreign", &foreign.authority.issue_server(ServerId(2), &[]).unwrap()),
        odd(&ca, "client-named-as-peer", peer, &[ClientAuth], 3000),
        odd(&ca, "web-server", "www.example.com", &both, 3000),
        odd(&ca, "unrestricted", "bob", &[], 3000),
        odd(&ca, "expired", peer, &both, 2001),
        odd(&ca, "good", peer, &both, 3000),
    );
    let files =
        ["alice", "foreign", "client-named-as-peer", "web-server", "unrestricted", "expired"];
    for file in files.map(Some).into_iter().chain([None]) {
        let caller = bare_caller(&ca, "zabra-peer/1", file);
        assert!(!is_echoed(&caller, ports.peer_address()).await, "{file:?} got in");
    }
    assert!(admitted.is_empty());
    assert!(is_echoed(&bare_caller(&ca, "zabra-peer/1", Some("good")), ports.peer_address()).await);
    assert_eq!(admitted.recv().await.unwrap().unwrap(), peer);
}

#[tokio::test]
async fn nobody_takes_a_stranger_or_a_client_for_a_server() {
    let (ca, foreign) = (Ca::new(), Ca::new());
    let own = bind(2, ca.server(2));
    let _ = odd(&ca, "posing", "server-1.peer.zabra", &[ClientAuth], 3000);
    let posing = Security::new().certificate(ca.path("posing.pem"), ca.path("posing.key"));
    for security in [foreign.server(1), Security::new(), posing] {
        let impostor = bind(1, security);
        echo(impostor.client_listener());
        echo(impostor.peer_listener());
        let of_client = refusal(&quic(ca.trust()), impostor.client_address()).await;
        assert!(of_client.contains("not trusted"), "{of_client}");
        let of_peer = refusal(&*own.peer_transport(), impostor.peer_address()).await;
        assert!(of_peer.contains("not trusted"), "{of_peer}");
    }
}

#[tokio::test]
async fn the_client_port_explains_a_missing_or_foreign_certificate() {
    let (ca, foreign) = (Ca::new(), Ca::new());
    let strict = options(1, ca.server(1)).require_client_certificates(true);
    let ports = strict.bind(any_port(), any_port()).unwrap();
    echo(ports.client_listener());
    echo(ports.peer_listener());
    let stranger = ca.store("mallory", &foreign.authority.issue_client("mallory").unwrap());
    for (security, address, expected) in [
        (ca.trust(), ports.client_address(), "requires a certificate"),
        (stranger, ports.client_address(), "rejected our certificate"),
        (ca.client("alice"), ports.peer_address(), "check the port"),
    ] {
        let message = refusal(&quic(security), address).await;
        assert!(message.contains(expected), "{message}");
    }
    call(&quic(ca.client("alice")), ports.client_address()).await.unwrap();
}

#[tokio::test]
async fn a_returning_caller_can_send_no_early_data() {
    let ca = Ca::new();
    let ports = bind(1, ca.server(1));
    echo(ports.client_listener());
    let caller = bare_caller(&ca, "zabra/1", None);
    assert!(is_echoed(&caller, ports.client_address()).await);
    assert!(caller.connect(ports.client_address(), "localhost").unwrap().into_0rtt().is_err());
}

#[tokio::test]
async fn without_a_ca_only_loopback_is_allowed() {
    let ports = bind(1, Security::new());
    let everywhere = SocketAddr::from(([0, 0, 0, 0], ports.client_address().port()));
    assert!(refusal(&Quic::new().unwrap(), everywhere).await.contains("ZABRA_CA"));
    let error = options(1, Security::new()).bind(any_port(), everywhere).err().unwrap();
    assert!(error.to_string().contains("loopback only"), "{error}");
}

#[tokio::test]
async fn a_server_refuses_to_start_with_files_that_its_peers_would_reject() {
    let (ca, foreign) = (Ca::new(), Ca::new());
    let _ = (ca.server(1), ca.server(2));
    let with = |certificate, key| ca.trust().certificate(ca.path(certificate), ca.path(key));
    let expired = odd(&ca, "old", "server-1.peer.zabra", &[ServerAuth, ClientAuth], 2001);
    for (security, expected) in [
        (ca.trust(), "needs its certificate"),
        (with("server-2.pem", "server-2.key"), "server-1.peer.zabra"),
        (with("server-1.pem", "server-2.key"), "not the key of"),
        (with("server-1.key", "server-1.pem"), "BEGIN CERTIFICATE"),
        (with("server-1.pem", "server-1.pem"), "BEGIN PRIVATE KEY"),
        (with("missing.pem", "server-1.key"), "missing.pem"),
        (foreign.server(1).ca(ca.path("ca.pem")), "from the CA"),
        (expired, "expired"),
    ] {
        let message = start_error(1, security);
        assert!(message.contains(expected), "{message}");
    }
}

#[tokio::test]
async fn files_saved_on_windows_or_pasted_with_indentation_work() {
    let ca = Ca::new();
    let security = ca.server(1);
    for file in ["ca.pem", "server-1.pem", "server-1.key"] {
        let text = fs::read_to_string(ca.path(file)).unwrap().replace('\n', " \r\n\r\n  ");
        fs::write(ca.path(file), format!("\u{feff}{text}")).unwrap();
    }
    let ports = bind(1, security);
    echo(ports.client_listener());
    call(&quic(ca.trust()), ports.client_address()).await.unwrap();
}

#[tokio::test]
async fn a_stored_ca_issues_more_certificates_but_no_peer_name_to_a_client() {
    let ca = Ca::new();
    let ports = bind(1, ca.server(1));
    echo(ports.client_listener());
    let loaded = Authority::load(&ca.path("ca.key")).unwrap();
    let late = ca.store("late", &loaded.issue_client("late.example").unwrap());
    call(&quic(late), ports.client_address()).await.unwrap();
    for name in ["server-1.peer.zabra", "SERVER-1.PEER.ZABRA", "", "two words", "10.0.0.1"] {
        assert!(loaded.issue_client(name).is_err(), "{name:?}");
    }
}

#[tokio::test]
async fn both_sides_move_to_a_new_ca_without_a_restart() {
    let (old, new) = (Ca::new(), Ca::new());
    let ports = bind(1, old.server(1));
    echo(ports.client_listener());
    let (address, client) = (ports.client_address(), quic(old.trust()));
    let established = call(&client, address).await.unwrap();

    // A key that does not match its certificate, as in the middle of a copy, changes nothing.
    let _ = new.server(1);
    fs::copy(new.path("server-1.key"), old.path("server-1.key")).unwrap();
    let until = tokio::time::Instant::now() + std::time::Duration::from_millis(1500);
    eventually(async || {
        call(&client, address).await.map(|_| until.elapsed().as_nanos() > 0).unwrap()
    })
    .await;

    for file in ["server-1.pem", "ca.pem"] {
        fs::copy(new.path(file), old.path(file)).unwrap();
    }
    let newcomer = quic(new.client("alice"));
    eventually(async || call(&newcomer, address).await.is_ok()).await;
    eventually(async || call(&client, address).await.is_ok()).await;
    round_trip(&*established, b"undisturbed").await.unwrap();
}
