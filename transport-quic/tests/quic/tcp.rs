//! The native protocol on TLS over TCP, the choice between the routes, and ZooKeeper's clients.

use std::io::ErrorKind;
use std::net::{SocketAddr, UdpSocket};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use zabra_core::transport::Transport;
use zabra_quic::server::Ports;
use zabra_quic::{Route, Security};

use crate::support::*;

fn over_tcp(id: u64, security: Security) -> Ports {
    options(id, security).peer_route(Route::Tcp).bind(any_port(), any_port()).unwrap()
}

/// An address whose TCP side leads to `server`, and whose UDP side is closed.
async fn tcp_relay(server: SocketAddr) -> SocketAddr {
    let listener = TcpListener::bind(lonely_port()).await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let mut far = TcpStream::connect(server).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    });
    address
}

#[tokio::test]
async fn a_client_takes_tcp_where_udp_is_refused_or_dropped() {
    let ca = Ca::new();
    let ports = bind(1, ca.server(1));
    let mut names = echo(ports.client_listener());
    let (address, alice) = (tcp_relay(ports.client_address()).await, ca.client("alice"));
    let refused = call(&only(Route::Quic, alice.clone()), address).await.err().unwrap();
    assert_eq!(refused.kind(), ErrorKind::ConnectionRefused);

    let client = only(Route::default(), alice);
    // After a refusal TCP gets little time, which a busy machine can miss.
    eventually(async || call(&client, address).await.is_ok()).await;
    let _silent = UdpSocket::bind(address).unwrap();
    let link = soon(client.connect(&address.to_string())).await.unwrap();
    round_trip(&*link, &vec![7; 8 << 20]).await.unwrap();
    assert_eq!(link.certified_name().unwrap(), "server-1.peer.zabra");
    assert_eq!(names.recv().await.unwrap().unwrap(), "alice");
}

#[tokio::test]
async fn refusals_over_tcp_name_their_cause() {
    let (ca, foreign) = (Ca::new(), Ca::new());
    let strict = options(1, ca.server(1)).require_client_certificates(true);
    let ports = strict.bind(any_port(), any_port()).unwrap();
    let (clients, peers) = (echo(ports.client_listener()), echo(ports.peer_listener()));
    let stranger = ca.store("mallory", &foreign.authority.issue_client("mallory").unwrap());
    for (security, address, expected) in [
        (ca.trust(), ports.client_address(), "requires a certificate"),
        (stranger, ports.client_address(), "rejected our certificate"),
        (foreign.trust(), ports.client_address(), "not trusted"),
        (ca.client("alice"), ports.peer_address(), "check the port"),
        (ca.trust(), lonely_port(), "nothing listens"),
    ] {
        let message = refusal(&only(Route::Tcp, security), address).await;
        assert!(message.contains(expected), "{message}");
    }
    let outsider = over_tcp(2, foreign.server(2));
    assert!(
        refusal(&*outsider.peer_transport(), ports.peer_address()).await.contains("not trusted")
    );
    assert!(clients.is_empty() && peers.is_empty());
}

#[tokio::test]
async fn a_stalled_stream_between_peers_holds_up_no_other_and_they_end_together() {
    let ca = Ca::new();
    let (one, other) = (over_tcp(1, ca.server(1)), bind(2, ca.server(2)));
    let listener = other.peer_listener();
    let (dialed, accepted) = link(&one, &*listener, other.peer_address()).await;
    assert_eq!(accepted.certified_name().unwrap(), "server-1.peer.zabra");
    let (_replies, mut beats) = dialed.open().await.unwrap();
    let (_unused, mut bulk) = dialed.open().await.unwrap();
    let (mut heard, _writer) = soon(accepted.accept()).await.unwrap();
    let (mut unread, _writer) = soon(accepted.accept()).await.unwrap();

    let sent = bytes_taken_until_blocked(&mut bulk).await;
    beats.write_u8(1).await.unwrap();
    assert_eq!(soon(heard.read_u8()).await.unwrap(), 1);
    // Nothing was flushed, and yet all of it arrives.
    soon(unread.read_exact(&mut vec![0; sent])).await.unwrap();

    dialed.close();
    assert_eq!(soon(heard.read_u8()).await.unwrap_err().to_string(), "it closed the connection");
    assert!(soon(unread.read_u8()).await.is_err() && soon(accepted.accept()).await.is_err());
}

#[tokio::test]
async fn a_stop_or_a_kill_ends_a_connection_at_once() {
    let (client, ports, doomed) =
        (only(Route::Tcp, Security::new()), bind(1, Security::new()), Process::plain());
    echo(ports.client_listener());
    let mut links = Vec::new();
    for address in [ports.client_address(), doomed.clients] {
        let link = soon(client.connect(&address.to_string())).await.unwrap();
        let (mut reader, mut writer) = link.open().await.unwrap();
        writer.write_u8(1).await.unwrap();
        soon(reader.read_u8()).await.unwrap();
        links.push((link, reader, writer));
    }
    ports.close().await;
    drop(doomed);
    for (_, reader, _) in &mut links {
        assert!(soon(reader.read_u8()).await.is_err());
    }
}

#[tokio::test]
async fn idle_connections_give_way_to_a_real_caller() {
    let ports = options(1, Security::new()).max_sockets(4).bind(any_port(), any_port()).unwrap();
    echo(ports.client_listener());
    let mut idle = Vec::new();
    for _ in 0..4 {
        idle.push(TcpStream::connect(ports.client_address()).await.unwrap());
    }
    call(&only(Route::Tcp, Security::new()), ports.client_address()).await.unwrap();
    assert!(soon(idle[0].read_u8()).await.is_err());
}

#[tokio::test]
async fn plain_text_reaches_zookeeper_callers_only_where_it_is_allowed() {
    for is_allowed in [true, false] {
        let (ports, secure) = (bind(1, Security::new()), lonely_port());
        let mut zookeeper_callers = ports.zookeeper_callers(is_allowed, Some(secure)).unwrap();
        echo(ports.client_listener());
        refusal(&only(Route::Tcp, Security::new()), secure).await;
        assert!(ports.zookeeper_callers(true, Some(ports.client_address())).is_err());
        for (address, gets_in) in [(secure, false), (ports.client_address(), is_allowed)] {
            let mut caller = TcpStream::connect(address).await.unwrap();
            caller.write_all(b"ruok").await.unwrap();
            if gets_in {
                let mut taken = soon(zookeeper_callers.arrivals.recv()).await.unwrap();
                assert_eq!(soon(taken.stream.read_u32()).await.unwrap().to_be_bytes(), *b"ruok");
            } else {
                assert!(
                    soon(caller.read_u8()).await.is_err() && zookeeper_callers.arrivals.is_empty()
                );
            }
        }
    }
}

#[tokio::test]
async fn a_tcp_port_that_is_taken_matters_only_to_what_needs_it() {
    let taken = TcpListener::bind(lonely_port()).await.unwrap();
    let address = taken.local_addr().unwrap();
    let ports = options(1, Security::new()).bind(address, any_port()).unwrap();
    assert!(
        ports
            .zookeeper_callers(true, None)
            .err()
            .unwrap()
            .to_string()
            .contains("cannot listen on TCP")
    );
    echo(ports.client_listener());
    call(&only(Route::Auto, Security::new()), address).await.unwrap();
}
