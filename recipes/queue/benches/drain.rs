//! The time to take and acknowledge an item, from a queue of a thousand and one of a million.
//!
//! It fails if the long queue takes over 1.5 times as long for each item. `ITEMS` and `SERVERS`
//! in the environment change the long queue's length and the size of the ensemble.

use std::time::{Duration, Instant};

use zabra_queue::{Delivery, Queue};
use zabra_testkit::Ensemble;

const SHORT: u32 = 1000;
/// The short queue is filled and drained this often, half before the long one and half after.
const SHORT_RUNS: u32 = 40;
const BATCH: usize = 250;
const ITEM: [u8; 100] = [b'x'; 100];

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let setting =
        |name, default| std::env::var(name).map_or(default, |text| text.parse().expect(name));
    let (long, servers): (u32, u32) = (setting("ITEMS", 1_000_000), setting("SERVERS", 1));
    let ensemble = Ensemble::builder(servers.into());
    let ensemble =
        ensemble.configure(|config| config.limits.max_data_bytes = 4 << 30).start().await;
    let queue = Queue::new(&ensemble.client().await, "bench");

    fill(&queue, SHORT).await;
    println!("one at a time: {:.1?} an item", drain(&queue, SHORT, 1).await / SHORT);

    let mut short_time = drain_short(&queue).await;
    println!("putting, in batches of {SHORT}: {:.1?} an item", fill(&queue, long).await / long);
    let long_time = drain(&queue, long, BATCH).await / long;
    short_time = (short_time + drain_short(&queue).await) / (SHORT * SHORT_RUNS);

    let ratio = long_time.as_secs_f64() / short_time.as_secs_f64();
    println!("from {SHORT} items, in batches of {BATCH}: {short_time:.1?} an item");
    println!(
        "from {long} items, in batches of {BATCH}: {long_time:.1?} an item ({ratio:.2} times)"
    );
    assert!(ratio <= 1.5, "a long queue drains too slowly");
}

async fn drain_short(queue: &Queue) -> Duration {
    let mut time = Duration::ZERO;
    for _ in 0..SHORT_RUNS / 2 {
        fill(queue, SHORT).await;
        time += drain(queue, SHORT, BATCH).await;
    }
    time
}

async fn fill(queue: &Queue, items: u32) -> Duration {
    let start = Instant::now();
    for done in (0..items).step_by(SHORT as usize) {
        queue.put_all((0..SHORT.min(items - done)).map(|_| ITEM)).await.unwrap();
    }
    start.elapsed()
}

async fn drain(queue: &Queue, items: u32, batch: usize) -> Duration {
    let (start, mut left) = (Instant::now(), items as usize);
    while left > 0 {
        let deliveries = queue.take_batch(batch).await.unwrap();
        left -= deliveries.len();
        Delivery::ack_all(deliveries).await.unwrap();
    }
    let time = start.elapsed();
    assert_eq!(queue.depth().await.unwrap(), Default::default());
    time
}
