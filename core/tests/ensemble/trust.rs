//! An ensemble with a CA: who can join it, and who can use it.

use std::fs;
use std::time::Duration;

use tempfile::TempDir;
use zabra_core::{Acl, Error, Identity, Permissions, Role, ServerId};
use zabra_quic::server::{Authority, Issued, PortOptions};
use zabra_quic::{Quic, Security};
use zabra_testkit::{Ensemble, soon};

use crate::support::*;

struct Ca(Authority, TempDir);

impl Ca {
    fn new() -> Self {
        let (authority, own) = Authority::generate().unwrap();
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("ca"), own.certificate).unwrap();
        Self(authority, directory)
    }

    fn trust(&self) -> Security {
        Security::new().ca(self.1.path().join("ca"))
    }

    fn show(&self, name: &str, issued: Issued) -> Security {
        let file = self.1.path().join(name);
        fs::write(&file, issued.certificate + &issued.key).unwrap();
        Security::new().certificate(&file, &file)
    }

    fn server(&self, id: u64) -> Security {
        self.show(&id.to_string(), self.0.issue_server(ServerId(id), &[]).unwrap())
    }

    fn client(&self, name: &str) -> Security {
        self.show(name, self.0.issue_client(name).unwrap())
    }

    fn with_trust(&self, security: Security) -> Security {
        security.ca(self.1.path().join("ca"))
    }
}

async fn secured(ca: &Ca, third: Security) -> Ensemble {
    let all = [ca.with_trust(ca.server(1)), ca.with_trust(ca.server(2)), third];
    let of_server = move |id: ServerId| all[id.0 as usize - 1].clone();
    let ensemble = Ensemble::builder(3).security(of_server, ca.trust()).build();
    for id in ensemble.servers() {
        ensemble.restart(id).await;
    }
    ensemble
}

#[tokio::test]
async fn a_certificates_name_is_an_identity_in_acls() {
    let ca = Ca::new();
    let ensemble = secured(&ca, ca.with_trust(ca.server(3))).await;
    let connect = async |security| {
        let builder =
            Quic::with_security(ca.with_trust(security)).unwrap().client(&ensemble.addresses());
        builder.connect_timeout(LONG).connect().await.unwrap()
    };
    let (alice, bob) = (connect(ca.client("alice")).await, connect(ca.client("bob")).await);
    alice.create("/a", "").acl([Acl::creator(Permissions::ALL)]).await.unwrap();
    let acl = alice.acl("/a").await.unwrap().0;
    assert_eq!(acl, [Acl::new(Identity::new("x509", "alice"), Permissions::ALL)]);
    for other in [bob, ensemble.client().await] {
        refused!(other.set("/a", ""), Denied, "/a");
        refused!(other.get("/a"), Denied, "/a");
    }

    let forged = Ca::new();
    let forger = Quic::with_security(ca.with_trust(forged.client("alice"))).unwrap();
    let attempt = forger.client(&ensemble.addresses()).connect_timeout(Duration::from_millis(500));
    assert!(matches!(attempt.connect().await, Err(Error::Unavailable { .. })));
}

#[tokio::test]
async fn a_server_without_its_own_certificate_gets_no_data_and_no_vote() {
    let (ca, foreign) = (Ca::new(), Ca::new());
    // A server without a CA checks nobody, so these are kept out by the others alone.
    for third in [Security::new(), foreign.server(3), ca.client("alice"), ca.server(4)] {
        let ensemble = secured(&ca, third).await;
        ensemble.client().await.create("/secret", "").await.unwrap();
        assert_stays_out(&ensemble).await;
    }
}

#[tokio::test]
async fn a_server_with_another_members_certificate_cannot_take_a_third_seat() {
    let ca = Ca::new();
    let ensemble = secured(&ca, ca.server(2)).await;
    ensemble.client().await.create("/secret", "").await.unwrap();
    assert_stays_out(&ensemble).await;
}

async fn assert_stays_out(ensemble: &Ensemble) {
    ensemble.stop(ServerId(2)).await;
    let attempt = ensemble.client_builder().connect_timeout(Duration::from_secs(1)).connect();
    assert!(attempt.await.is_err(), "server 3 made up a majority");
    let status = ensemble.status(ServerId(3)).await;
    assert_eq!((status.role, status.zxid.0), (Role::Looking, 0));
}

#[tokio::test]
async fn a_client_certificate_opens_no_link_to_the_peer_port() {
    let ca = Ca::new();
    let ensemble = secured(&ca, ca.with_trust(ca.server(3))).await;
    let any = ([127, 0, 0, 1], 0).into();
    let poser = PortOptions::new(ServerId(3), ca.client("alice")).bind(any, any).unwrap();
    let attempt = async {
        poser.peer_transport().connect(&ensemble.peer_address(FIRST)).await?.accept().await
    };
    let error = soon("the refusal", attempt).await.err().unwrap();
    assert!(error.to_string().contains("rejected our certificate"), "{error}");
}
