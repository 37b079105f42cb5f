//! What the transport alone costs on loopback: `cargo bench -p zabra-quic --features server`.

use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;
use zabra_core::transport::Transport;
use zabra_quic::Quic;

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/quic/support.rs"]
mod support;
use support::{Process, any_port, options, round_trip};

const CROWD: usize = 10_000;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let ca = support::Ca::new();
    let server = Process::start(options(1, ca.server(1)), support::lonely_port(), any_port());
    let (quic, address) = (Quic::with_security(ca.trust()).unwrap(), server.clients.to_string());

    let handshake = median(200, async || drop(quic.connect(&address).await.unwrap())).await;
    println!("one handshake: {handshake:.2?}");

    let connection = quic.connect(&address).await.unwrap();
    let payload = vec![0; 64 << 20];
    let began = Instant::now();
    round_trip(&*connection, &payload).await.unwrap();
    println!("echo of 64 MiB: {:.0} MiB/s each way", 64.0 / began.elapsed().as_secs_f64());

    let (mut reader, mut writer) = connection.open().await.unwrap();
    let echo = median(5000, async || {
        writer.write_all(&[0; 100]).await.unwrap();
        reader.read_exact(&mut [0; 100]).await.unwrap();
    });
    println!("echo of 100 bytes: {:.2?}", echo.await);

    let (began, mut dials) = (Instant::now(), JoinSet::new());
    for _ in 0..CROWD {
        let (quic, address) = (quic.clone(), address.clone());
        dials.spawn(async move { quic.connect(&address).await.unwrap() });
    }
    let _crowd = dials.join_all().await;
    println!("{CROWD} handshakes at once: {:.2?}", began.elapsed());

    drop(server);
    let refusal = median(200, async || assert!(quic.connect(&address).await.is_err())).await;
    println!("dial to a closed port: {refusal:.2?}");
}

async fn median(runs: usize, mut work: impl AsyncFnMut()) -> Duration {
    let mut times = Vec::new();
    for _ in 0..runs {
        let began = Instant::now();
        work().await;
        times.push(began.elapsed());
    }
    times.sort();
    times[runs / 2]
}
