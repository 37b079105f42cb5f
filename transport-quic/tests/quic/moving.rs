//! A session on a real server, whose network carries now only UDP and now only TCP.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::watch;
use zabra_core::ServerId;
use zabra_core::server::{MemberConfig, Server, ServerConfig};
use zabra_quic::{Route, Security};

use crate::support::*;

/// Relays between one client and `server`. Whatever `open` does not name is lost without a word.
async fn firewall(server: SocketAddr, open: watch::Receiver<Route>) -> SocketAddr {
    let tcp = TcpListener::bind(lonely_port()).await.unwrap();
    let address = tcp.local_addr().unwrap();
    let (udp, for_udp) = (UdpSocket::bind(address).await.unwrap(), open.clone());
    tokio::spawn(async move {
        let (mut buffer, mut client) = (vec![0; 1 << 16], server);
        while let Ok((length, from)) = udp.recv_from(&mut buffer).await {
            let is_probe = length == 1;
            if *for_udp.borrow() == Route::Quic && !is_probe {
                client = if from == server { client } else { from };
                let to = if from == server { client } else { server };
                let _ = udp.send_to(&buffer[..length], to).await;
            }
        }
    });
    tokio::spawn(async move {
        while let Ok((mut near, _)) = tcp.accept().await {
            let (mut far, mut open) = (TcpStream::connect(server).await.unwrap(), open.clone());
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    _ = open.wait_for(|open| *open != Route::Tcp) => {}
                    _ = tokio::io::copy_bidirectional(&mut near, &mut far) => return,
                }
                std::future::pending().await
            });
        }
    });
    address
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_moves_between_the_routes_and_each_write_counts_once() {
    let (data, ports) = (tempfile::tempdir().unwrap(), bind(1, Security::new()));
    let (id, peer_address) = (ServerId(1), ports.peer_address().to_string());
    let member = MemberConfig { id, peer_address, client_address: None, is_voter: true };
    let config = ServerConfig::new(id, vec![member], data.path().to_owned());
    let _server = Server::start(config, ports.network()).await.unwrap();
    let (open, seen) = watch::channel(Route::Quic);
    let address = firewall(ports.client_address(), seen).await.to_string();

    let builder = only(Route::Auto, Security::new()).client(&address);
    let builder = builder.session_timeout(Duration::from_secs(8));
    let client = builder.connect_timeout(Duration::from_secs(60)).connect().await.unwrap();
    client.create("/count", "").ephemeral().await.unwrap();
    let mut count = 0;
    for route in [Route::Tcp, Route::Quic] {
        let mut additions = Vec::new();
        for index in 0..200 {
            additions.push(client.add("/count", 1));
            if index == 100 {
                open.send_replace(route);
            }
        }
        for addition in additions {
            count += 1;
            assert_eq!(soon(addition).await.unwrap(), count);
        }
    }
}
