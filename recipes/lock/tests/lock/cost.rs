//! What a release costs, counted in requests.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use zabra_lock::{Guard, Mutex, RwLock, Semaphore};
use zabra_testkit::{Ensemble, soon};

use crate::{LONG, PATH, wait_for_line};

#[derive(Clone, Copy, Debug)]
enum Kind {
    Mutex,
    Writer,
    Permit,
}

/// The requests of the holder and of all waiters together, for each of eight hand-offs.
async fn requests_per_hand_off(ensemble: &Ensemble, kind: Kind, waiters: usize) -> u64 {
    let (client, cable) = ensemble.severable_client(LONG).await;
    let take = || -> tokio::task::JoinHandle<Guard> {
        let client = client.clone();
        tokio::spawn(async move {
            match kind {
                Kind::Mutex => Mutex::new(&client, PATH).lock().await.unwrap(),
                Kind::Writer => RwLock::new(&client, PATH).write().await.unwrap(),
                Kind::Permit => Semaphore::new(&client, PATH, 1).acquire().await.unwrap(),
            }
        })
    };
    // Replies come in order, so a round trip during which nothing else was sent means rest.
    let requests_at_rest = async || {
        let (mut probes, mut quiet) = (0, 0);
        while quiet < 3 {
            let before = cable.traffic().requests;
            client.exists("/").await.unwrap();
            quiet = if cable.traffic().requests == before + 1 { quiet + 1 } else { 0 };
            probes += 1;
        }
        (cable.traffic().requests, probes)
    };
    let mut guard = take().await.unwrap();
    let mut line: FuturesUnordered<_> = (0..waiters).map(|_| take()).collect();
    wait_for_line(&client, waiters + 1).await;
    let (before, _) = requests_at_rest().await;
    for _ in 0..8 {
        guard.release().await.unwrap();
        guard = soon("the next turn", line.next()).await.unwrap().unwrap();
    }
    let (after, probes) = requests_at_rest().await;
    line.iter().for_each(|waiter| waiter.abort());
    client.close().await;
    (after - before - probes) / 8
}

#[tokio::test]
async fn a_hand_off_costs_the_same_with_many_waiters_as_with_few() {
    let ensemble = Ensemble::start(1).await;
    for (kind, limit) in [(Kind::Mutex, 4), (Kind::Writer, 4), (Kind::Permit, 10)] {
        for waiters in [10, 300] {
            let requests = requests_per_hand_off(&ensemble, kind, waiters).await;
            assert!((2..=limit).contains(&requests), "{kind:?}, {waiters} waiters: {requests}");
        }
    }
}
