//! The queue, on real ensembles.

mod cost;
mod faults;
mod managing;
mod order;
mod settling;

use std::time::Duration;

use zabra_core::Client;
use zabra_queue::{Delivery, Queue};
use zabra_testkit::eventually;

const NAME: &str = "jobs";
const HOUR: Duration = Duration::from_secs(3600);
/// For sessions that must outlast any stall of the machine.
const LONG: Duration = Duration::from_secs(30);
/// For sessions that a test lets expire.
const SHORT: Duration = Duration::from_secs(3);

fn text(delivery: &Delivery) -> String {
    String::from_utf8(delivery.data().to_vec()).unwrap()
}

/// Takes and acknowledges whatever is ready, one at a time.
async fn drain(queue: &Queue) -> Vec<String> {
    let mut items = Vec::new();
    while let Some(delivery) = queue.try_take().await.unwrap() {
        items.push(text(&delivery));
        delivery.ack().await.unwrap();
    }
    items
}

/// Ready, delayed, claimed and dead.
async fn depth(queue: &Queue) -> [u64; 4] {
    let depth = queue.depth().await.unwrap();
    [depth.ready, depth.delayed, depth.claimed, depth.dead]
}

async fn wait_for_idle(client: &Client, consumers: u64) {
    eventually(&format!("{consumers} idle consumers"), async || {
        let idle = client.exists("/zabra/queue/jobs/idle").linearizable().await.unwrap();
        idle.map_or(0, |idle| idle.num_children) == consumers
    })
    .await;
}
