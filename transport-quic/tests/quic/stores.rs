//! Servers on Java's key stores. `stores/make` wrote the files.

use std::fs;
use std::path::{Path, PathBuf};

use zabra_quic::server::{Contents, Password, PortOptions, Store, Stores, subject_of};
use zabra_quic::{Route, Security};

use crate::support::*;

const KEYS: [(&str, &str); 3] =
    [("keys.jks", "pässword"), ("keys.p12", "password"), ("keys.pem", "password")];

fn path(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/quic/stores").join(file)
}

fn store(path: PathBuf, password: &str) -> Store {
    Store { path, password: Password::Text(password.to_owned()) }
}

fn stores(keys: Store, trusted: Store) -> Stores {
    Stores { keys, trusted: Some(trusted), versions: Vec::new(), suites: Vec::new() }
}

fn peer(id: u64, stores: Stores, checks_hosts: bool) -> PortOptions {
    options(id, Security::new()).quorum_stores(stores, checks_hosts)
}

#[tokio::test]
async fn peers_link_whatever_the_format_of_their_stores() {
    let trusted = [("trusted.jks", ""), ("trusted.p12", "password"), ("trusted.pem", "")];
    let routes = [Route::Quic, Route::Tcp, Route::Auto];
    let servers = KEYS.into_iter().zip(trusted).zip(routes).map(|((keys, trusted), route)| {
        let stores = stores(store(path(keys.0), keys.1), store(path(trusted.0), trusted.1));
        let ports = peer(1, stores, true).peer_route(route).bind(any_port(), any_port()).unwrap();
        echo(ports.peer_listener());
        ports
    });
    let servers: Vec<_> = servers.collect();
    for (caller, callee) in servers.iter().zip(servers.iter().cycle().skip(1)) {
        let link = call(&*caller.peer_transport(), callee.peer_address()).await.unwrap();
        assert_eq!(link.certified_name(), None);
    }
}

#[tokio::test]
async fn a_peer_must_be_trusted_and_name_its_host() {
    let (ca, foreign) = (Ca::new(), Ca::new());
    let issue = |issuer: &Ca, name: &str, host: &str| {
        let issued =
            issuer.authority.issue_server(zabra_core::ServerId(9), &[host.to_owned()]).unwrap();
        fs::write(ca.path(name), issued.key + &issued.certificate).unwrap();
        stores(store(ca.path(name), ""), store(ca.path("ca.pem"), ""))
    };
    let start = |options: PortOptions| {
        let ports = options.bind(any_port(), any_port()).unwrap();
        (echo(ports.peer_listener()), ports)
    };
    for route in [Route::Quic, Route::Tcp] {
        let (admitted, own) =
            start(peer(1, issue(&ca, "own", "127.0.0.1"), true).peer_route(route));
        let (_, moved) = start(peer(2, issue(&ca, "moved", "192.0.2.1"), false).peer_route(route));
        let (_, other) =
            start(peer(3, issue(&foreign, "other", "127.0.0.1"), true).peer_route(route));
        for (stranger, cause) in [(moved, "names neither 127.0.0.1"), (other, "not trusted")] {
            let message = refusal(&*own.peer_transport(), stranger.peer_address()).await;
            assert!(message.contains(cause), "{message}");
            refusal(&*stranger.peer_transport(), own.peer_address()).await;
        }
        assert!(admitted.is_empty());
    }
}

#[tokio::test]
async fn without_a_ca_a_server_that_refuses_the_anonymous_refuses_all() {
    let closed = options(1, Security::new()).refuse_anonymous_clients();
    let ports = closed.bind(any_port(), any_port()).unwrap();
    echo(ports.client_listener());
    for route in [Route::Quic, Route::Tcp] {
        let message = refusal(&only(route, Security::new()), ports.client_address()).await;
        assert!(message.contains("requires a certificate"), "{message}");
    }
}

#[test]
fn a_subject_is_written_as_java_writes_it() {
    let contents = Contents::parse(&fs::read(path("trusted.pem")).unwrap(), "").unwrap();
    assert_eq!(
        subject_of(&contents.trusted[0]).unwrap(),
        r"CN=127.0.0.1,OU=Tests,1.2.840.113549.1.9.1=#160e7a6b406578616d706c652e636f6d,O=zabra\, Inc."
    );
}

#[test]
fn a_wrong_password_or_a_damaged_store_is_an_error_without_the_password() {
    let mut random = fastrand::Rng::with_seed(1);
    for (file, password) in KEYS {
        let whole = fs::read(path(file)).unwrap();
        let error = Contents::parse(&whole, "hunter2").err().unwrap();
        assert!(error.contains("password is wrong") && !error.contains("hunter2"), "{error}");
        for _ in 0..100 {
            let (mut bytes, at) = (whole.clone(), random.usize(..whole.len()));
            match random.bool() {
                true => bytes[at] ^= random.u8(1..),
                false => bytes.truncate(at),
            }
            match Contents::parse(&bytes, password) {
                Ok(contents) => contents.trusted.iter().for_each(|it| drop(subject_of(it))),
                Err(error) => assert!(!error.contains("pässword"), "{error}"),
            }
        }
    }
}
