//! What a hand-off costs with 10 waiters and with 1,000, on three servers.
//!
//! Every contender goes back into the line after its turn, so the line keeps its length. A turn
//! is thus a hand-off and a new place in line. It fails if the longer line needs more requests.

use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use zabra_core::Client;
use zabra_lock::Mutex;
use zabra_testkit::{Cable, Ensemble, eventually};

const SESSIONS: usize = 10;
const TURNS: u32 = 3000;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let ensemble = Ensemble::start(3).await;
    let cable = Cable::default();
    let mut clients = Vec::new();
    for _ in 0..SESSIONS {
        let builder = ensemble.builder_through(&cable, &ensemble.addresses());
        clients.push(builder.connect().await.unwrap());
    }
    println!("waiters  requests a turn  bytes a turn  median      p99");
    let few = measure(&clients, &cable, 10).await;
    let many = measure(&clients, &cable, 1000).await;
    assert!(many < few + 0.5, "a longer line needs more requests");
}

/// Gives the requests of all sessions together, for each turn.
async fn measure(clients: &[Client], cable: &Cable, waiters: usize) -> f64 {
    let path = format!("/line-of-{waiters}");
    let mutex = Mutex::new(&clients[0], &path);
    let mut guard = mutex.lock().await.unwrap();
    let (grant, mut grants) = mpsc::unbounded_channel();
    let mut contenders = JoinSet::new();
    let mut line_up = |client: &Client| {
        let (mutex, grant) = (Mutex::new(client, &path), grant.clone());
        contenders.spawn(async move { drop(grant.send(mutex.lock().await.unwrap())) });
    };
    let mut clients = clients.iter().cycle();
    clients.by_ref().take(waiters).for_each(&mut line_up);
    eventually("the line", async || mutex.contenders().await.unwrap().len() == waiters + 1).await;
    tokio::time::sleep(Duration::from_millis(500)).await;

    let before = cable.traffic();
    let mut times = Vec::new();
    for client in clients.take(TURNS as usize) {
        let released = Instant::now();
        drop(guard);
        line_up(client);
        guard = grants.recv().await.unwrap();
        times.push(released.elapsed());
    }
    let after = cable.traffic();
    times.sort();
    let requests = (after.requests - before.requests) as f64 / f64::from(TURNS);
    let bytes = (after.bytes_received - before.bytes_received) / u64::from(TURNS);
    let (median, p99) = (times[times.len() / 2], times[times.len() * 99 / 100]);
    println!("{waiters:>7}  {requests:>15.2}  {bytes:>12}  {median:>8.2?}  {p99:>8.2?}");
    contenders.shutdown().await;
    requests
}
