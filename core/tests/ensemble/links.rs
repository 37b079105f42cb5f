//! Links between servers.

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::watch;
use zabra_core::ServerId;
use zabra_core::server::{MemberConfig, Server, ServerConfig};
use zabra_core::transport::{Connection, Transport};
use zabra_quic::Security;
use zabra_quic::server::PortOptions;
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

#[tokio::test]
async fn a_slow_dial_does_not_replace_the_link_that_the_peer_made_meanwhile() {
    let (directory, any) = (tempfile::tempdir().unwrap(), ([127, 0, 0, 1], 0).into());
    let ends = [1, 2]
        .map(ServerId)
        .map(|id| (id, PortOptions::new(id, Security::new()).bind(any, any).unwrap()));
    let members = ends.each_ref().map(|(id, ports)| MemberConfig {
        id: *id,
        peer_address: ports.peer_address().to_string(),
        client_address: None,
        is_voter: true,
    });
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
