//! Links through a relay that loses and reorders datagrams.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::net::UdpSocket;
use zabra_quic::{Quic, Security};

use crate::support::*;

enum Fate {
    Passed,
    Lost,
    /// It goes after the next one that passes.
    Overtaken,
}

/// Relays between one caller and `server`. `judge` is given each datagram's length.
async fn relay(
    server: SocketAddr,
    mut judge: impl FnMut(usize) -> Fate + Send + 'static,
) -> SocketAddr {
    let socket = UdpSocket::bind(any_port()).await.unwrap();
    socket2::SockRef::from(&socket).set_recv_buffer_size(4 << 20).unwrap();
    let address = socket.local_addr().unwrap();
    tokio::spawn(async move {
        let (mut buffer, mut caller, mut late) = (vec![0; 1 << 16], server, Vec::new());
        while let Ok((length, from)) = socket.recv_from(&mut buffer).await {
            let is_probe = length == 1;
            if is_probe {
                continue;
            }
            let to = if from == server { caller } else { server };
            caller = if from == server { caller } else { from };
            match judge(length) {
                Fate::Lost => {}
                Fate::Overtaken => late.push((buffer[..length].to_vec(), to)),
                Fate::Passed => {
                    let _ = socket.send_to(&buffer[..length], to).await;
                    for (datagram, to) in late.drain(..) {
                        let _ = socket.send_to(&datagram, to).await;
                    }
                }
            }
        }
    });
    address
}

fn payload(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8).collect()
}

#[tokio::test]
async fn a_handshake_survives_the_loss_of_its_first_packets() {
    let server = Process::plain();
    // At the default initial RTT, this many losses would outlast the idle timeout.
    let mut losses = 0..11;
    let judge = move |_| losses.next().map_or(Fate::Passed, |_| Fate::Lost);
    call(&Quic::new().unwrap(), relay(server.clients, judge).await).await.unwrap();
}

#[tokio::test]
async fn a_transfer_goes_on_when_large_datagrams_start_to_vanish() {
    for has_offload in [true, false] {
        let settings = options(1, Security::new()).segmentation_offload(has_offload);
        let server = Process::start(settings, any_port(), any_port());
        let jumbos = Arc::new(AtomicUsize::new(0));
        let seen = jumbos.clone();
        let judge = move |length| {
            let jumbos = seen.fetch_add(usize::from(length > 6000), Ordering::Relaxed);
            if jumbos > 50 && length > 1250 { Fate::Lost } else { Fate::Passed }
        };
        let quic = Quic::new().unwrap().segmentation_offload(has_offload);
        let connection = call(&quic, relay(server.clients, judge).await).await.unwrap();
        round_trip(&*connection, &payload(2 << 20)).await.unwrap();
        assert!(jumbos.load(Ordering::Relaxed) > 50, "the link never used large datagrams");
    }
}

#[tokio::test]
async fn a_large_window_survives_reordering_and_loss() {
    let (server, own) = (Process::plain(), bind(2, Security::new()));
    let mut random = fastrand::Rng::with_seed(8);
    let judge = move |_| match random.u8(..100) {
        0 => Fate::Lost,
        1..20 => Fate::Overtaken,
        _ => Fate::Passed,
    };
    let connection = call(&*own.peer_transport(), relay(server.peers, judge).await).await.unwrap();
    round_trip(&*connection, &payload(6 << 20)).await.unwrap();
}
