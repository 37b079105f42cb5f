//! Dialling, finding out that the other side is gone, and the bounds on a connection.

use std::io::ErrorKind;
use std::net::UdpSocket;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;
use tokio::time::timeout;
use zabra_core::transport::Transport;
use zabra_quic::{Error, Route, Security};

use crate::support::*;

#[tokio::test]
async fn a_host_name_is_looked_up() {
    let ports = bind(1, Security::new());
    echo(ports.client_listener());
    let address = format!("localhost:{}", ports.client_address().port());
    let quic = only(Route::Quic, Security::new());
    // Each dial takes the host's addresses in another order.
    for _ in 0..8 {
        round_trip(&*soon(quic.connect(&address)).await.unwrap(), b"hello").await.unwrap();
    }
}

#[tokio::test]
async fn a_malformed_address_is_explained() {
    let error = only(Route::Quic, Security::new()).connect("127.0.0.1").await.err().unwrap();
    assert!(error.to_string().contains("127.0.0.1:2181"), "{error}");
}

#[tokio::test]
async fn a_closed_port_is_refused_and_a_later_dial_gets_through() {
    let (clients, peers) = {
        let gone = Process::plain();
        (gone.clients, gone.peers)
    };
    let quic = only(Route::Quic, Security::new());
    assert_eq!(call(&quic, clients).await.err().unwrap().kind(), ErrorKind::ConnectionRefused);
    let _server = Process::start(options(1, Security::new()), clients, peers);
    call(&quic, clients).await.unwrap();
}

#[tokio::test]
async fn a_silent_port_is_not_taken_for_a_closed_one() {
    let silent = UdpSocket::bind(any_port()).unwrap();
    let (quic, address) =
        (only(Route::Quic, Security::new()), silent.local_addr().unwrap().to_string());
    assert!(timeout(STALL, quic.connect(&address)).await.is_err());
}

#[tokio::test]
async fn a_port_in_use_is_named() {
    let first = bind(1, Security::new());
    let error = options(2, Security::new()).bind(any_port(), first.peer_address()).err().unwrap();
    assert!(matches!(error, Error::PortInUse { address } if address == first.peer_address()));
}

#[tokio::test]
async fn a_probe_finds_a_killed_peer_and_leaves_the_other_links_alone() {
    let (doomed, healthy, own) = (Process::plain(), Process::plain(), bind(2, Security::new()));
    let to_doomed = call(&*own.peer_transport(), doomed.peers).await.unwrap();
    let to_healthy = call(&*own.peer_transport(), healthy.peers).await.unwrap();
    let listener = own.peer_listener();
    let (_, from_doomed) =
        link(doomed.ports.as_ref().unwrap(), &*listener, own.peer_address()).await;
    assert!(!to_doomed.is_refused() && !from_doomed.is_refused());

    drop(doomed);
    eventually(async || to_doomed.is_refused() && from_doomed.is_refused()).await;
    let (_, mut unheard) = to_doomed.open().await.unwrap();
    unheard.write_all(b"into the void").await.unwrap();
    round_trip(&*to_healthy, b"still here").await.unwrap();
    assert!(!to_healthy.is_refused());
}

#[tokio::test]
async fn a_planned_stop_tells_the_other_side() {
    let ports = bind(1, Security::new());
    echo(ports.client_listener());
    let connection =
        call(&only(Route::Quic, Security::new()), ports.client_address()).await.unwrap();
    ports.close().await;
    let error = soon(connection.accept()).await.err().unwrap();
    assert_eq!(error.to_string(), "it closed the connection");
}

#[tokio::test]
async fn a_restarted_server_resets_all_its_old_connections() {
    let ca = Ca::new();
    for (of_server, of_client) in [(Security::new(), Security::new()), (ca.server(1), ca.trust())] {
        let server = Process::start(options(1, of_server.clone()), lonely_port(), lonely_port());
        let (quic, clients, peers) = (only(Route::Quic, of_client), server.clients, server.peers);
        let mut links = Vec::new();
        for _ in 0..100 {
            let connection = soon(quic.connect(&clients.to_string())).await.unwrap();
            let (mut reader, mut writer) = connection.open().await.unwrap();
            writer.write_u8(1).await.unwrap();
            soon(reader.read_u8()).await.unwrap();
            links.push((connection, reader, writer));
        }
        drop(server);
        let _server = Process::start(options(1, of_server), clients, peers);
        for (_, reader, writer) in &mut links {
            let _ = writer.write_u8(2).await;
            let error = soon(reader.read_u8()).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ConnectionReset, "{error}");
        }
    }
}

#[tokio::test]
async fn two_peers_can_dial_each_other_at_once() {
    let (one, other) = (bind(1, Security::new()), bind(2, Security::new()));
    echo(one.peer_listener());
    echo(other.peer_listener());
    let (from_one, from_other) = (one.peer_transport(), other.peer_transport());
    let calls = (call(&*from_one, other.peer_address()), call(&*from_other, one.peer_address()));
    let (there, _) = tokio::try_join!(calls.0, calls.1).unwrap();
    assert_eq!(there.remote_address(), other.peer_address());
}

#[tokio::test]
async fn stalled_bulk_streams_hold_up_no_heartbeat_and_lose_nothing() {
    let (one, other) = (bind(1, Security::new()), bind(2, Security::new()));
    let listener = other.peer_listener();
    let (dialed, accepted) = link(&one, &*listener, other.peer_address()).await;
    let (_, mut beats) = dialed.open().await.unwrap();
    beats.write_u8(1).await.unwrap();
    let (mut heard, _) = soon(accepted.accept()).await.unwrap();

    let mut stalled = Vec::new();
    for _ in 0..3 {
        let (_, mut bulk) = dialed.open().await.unwrap();
        stalled.push(bytes_taken_until_blocked(&mut bulk).await);
    }
    beats.write_u8(2).await.unwrap();
    assert_eq!(soon(heard.read_u16()).await.unwrap(), 0x0102);
    for sent in stalled {
        assert!(sent > 2_500_000, "{sent}");
        let (mut bulk, _) = soon(accepted.accept()).await.unwrap();
        assert_eq!(soon(bulk.read_to_end(&mut Vec::new())).await.unwrap(), sent);
    }
}

#[tokio::test]
async fn a_client_gets_one_stream_and_a_bounded_window() {
    let ports = bind(1, Security::new());
    let (listener, quic) = (ports.client_listener(), only(Route::Quic, Security::new()));
    let address = ports.client_address().to_string();
    let accept = async { listener.accept().await.unwrap().await };
    let (dialed, accepted) = tokio::try_join!(quic.connect(&address), accept).unwrap();

    let (_unread, mut requests) = dialed.open().await.unwrap();
    assert!(bytes_taken_until_blocked(&mut requests).await <= 16 << 10);
    assert!(timeout(STALL, dialed.open()).await.is_err(), "a second stream was granted");
    let (_unread, mut replies) = accepted.accept().await.unwrap();
    assert!(bytes_taken_until_blocked(&mut replies).await <= 2 << 20);
}

#[tokio::test]
async fn a_crowd_shares_one_socket_and_is_refused_past_the_limit() {
    let ports = options(1, Security::new()).max_connections(0).bind(any_port(), any_port());
    let ports = ports.unwrap();
    let (listener, address) = (ports.client_listener(), ports.client_address().to_string());
    let server = tokio::spawn(async move {
        let mut handshakes = JoinSet::new();
        while let Some(handshake) = listener.accept().await {
            handshakes.spawn(handshake);
        }
        let callers = handshakes.join_all().await.into_iter().flatten();
        callers.map(|caller| caller.remote_address()).collect::<Vec<_>>()
    });
    let mut dials = JoinSet::new();
    for _ in 0..1100 {
        let address = address.clone();
        dials.spawn(async move { only(Route::Quic, Security::new()).connect(&address).await });
    }
    let dials = soon(dials.join_all()).await;
    let refusals: Vec<_> = dials.iter().filter_map(|dial| dial.as_ref().err()).collect();
    assert_eq!(refusals.len(), 1100 - 1024);
    assert!(refusals.iter().all(|error| error.to_string().contains("full")), "{refusals:?}");

    ports.close().await;
    let mut callers = soon(server).await.unwrap();
    callers.dedup();
    assert_eq!(callers.len(), 1);
}

#[test]
fn one_transport_serves_one_runtime_after_another() {
    let (server, quic) = (Process::plain(), only(Route::Quic, Security::new()));
    for _ in 0..2 {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { call(&quic, server.clients).await.map(drop) }).unwrap();
    }
}
