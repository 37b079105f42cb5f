//! Links between servers.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::watch;
use zabra_core::server::{MemberConfig, Server, ServerConfig};
use zabra_core::transport::{Connection, Transport};
use zabra_core::{Role, ServerId};
use zabra_quic::Security;
use zabra_quic::server::{PortOptions, Ports};
use zabra_testkit::eventually;

/// Dials that get through only once released.
struct Slow(Arc<dyn Transport>, watch::Receiver<bool>);

#[async_trait]
impl Transport for Slow {
    async fn connect(&self, address: &str) -> io::Result<Box<dyn Connection>> {
        let _ = self.1.clone().wait_for(|is_released| *is_released).await;
        self.0.connect(address).await
    }
}

fn bound<const N: usize>(ids: [u64; N]) -> ([(ServerId, Ports); N], [MemberConfig; N]) {
    let any = ([127, 0, 0, 1], 0).into();
    let ends = ids
        .map(ServerId)
        .map(|id| (id, PortOptions::new(id, Security::new()).bind(any, any).unwrap()));
    let members = ends.each_ref().map(|(id, ports)| MemberConfig {
        id: *id,
        peer_address: ports.peer_address().to_string(),
        client_address: None,
        is_voter: true,
    });
    (ends, members)
}

#[tokio::test]
async fn servers_that_disagree_on_who_votes_make_no_majority() {
    let directory = tempfile::tempdir().unwrap();
    let (ends, members) = bound([1, 2, 3]);
    let mut servers = Vec::new();
    // The two are a majority of either list.
    for ((id, ports), members) in ends.iter().zip([&members[..2], &members[..]]) {
        let config =
            ServerConfig::new(*id, members.to_vec(), directory.path().join(id.to_string()));
        servers.push(Server::start(config, ports.network()).await.unwrap());
    }
    let client = zabra_quic::Quic::new().unwrap().client(&ends[0].1.client_address().to_string());
    assert!(client.connect_timeout(Duration::from_secs(1)).connect().await.is_err());
    for server in &servers {
        assert_eq!(server.handle().status().await.unwrap().role, Role::Looking);
    }
}

#[tokio::test]
async fn a_slow_dial_does_not_replace_the_link_that_the_peer_made_meanwhile() {
    let directory = tempfile::tempdir().unwrap();
    let (ends, members) = bound([1, 2]);
    let (release, is_released) = watch::channel(false);
    let mut servers = Vec::new();
    for (id, ports) in ends.iter().rev() {
        let mut config =
            ServerConfig::new(*id, members.to_vec(), directory.path().join(id.to_string()));
        config.timing.failure_timeout = zabra_testkit::PATIENCE;
        let mut network = ports.network();
        if *id == ServerId(2) {
            network.peer_transport = Arc::new(Slow(network.peer_transport, is_released.clone()));
        }
        servers.push(Server::start(config, network).await.unwrap());
    }
    let states = async || {
        let mut states = Vec::new();
        for server in &servers {
            let status = server.handle().status().await.unwrap();
            states.push((status.is_serving, status.elections));
        }
        states
    };
    eventually("both serve", async || states().await.iter().all(|state| state.0)).await;
    let before = states().await;

    release.send_replace(true);
    let client = zabra_quic::Quic::new().unwrap().client(&ends[0].1.client_address().to_string());
    let client = client.connect().await.unwrap();
    for _ in 0..50 {
        client.set("/", "").await.unwrap();
    }
    assert_eq!(states().await, before);
}
