//! The time to take and acknowledge an item, from a queue of a thousand and one of a million.
//!
//! Each queue has a server to itself. They take turns, so that noise on the machine falls on
//! both alike. It fails if the long queue takes over 1.5 times as long for each item. `TAKE` in
//! the environment ends the run after that many of the million.

use std::time::{Duration, Instant};

use futures_util::future::try_join;
use futures_util::{StreamExt, stream};
use zabra_queue::{Delivery, Queue};
use zabra_testkit::Ensemble;

const SHORT: u32 = 1000;
const LONG: u32 = 1_000_000;
const TURNS: u32 = 50;
const BATCH: usize = 250;
const ITEM: [u8; 100] = [b'x'; 100];

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let take = std::env::var("TAKE").map_or(LONG, |text| text.parse().expect("TAKE is a number"));
    let each_turn = take.clamp(TURNS, LONG) / TURNS;
    let ((_first, short), (_second, long)) = (start().await, start().await);

    fill(&short, SHORT).await;
    println!("taking one at a time: {:.1?} an item", drain(&short, SHORT, 1).await / SHORT);
    println!("putting in batches of {SHORT}: {:.1?} an item", fill(&long, LONG).await / LONG);

    let (mut short_time, mut long_time) = (Duration::ZERO, Duration::ZERO);
    for _ in 0..TURNS {
        fill(&short, SHORT).await;
        short_time += drain(&short, SHORT, BATCH).await / SHORT / TURNS;
        long_time += drain(&long, each_turn, BATCH).await / each_turn / TURNS;
    }
    let (left, ratio) = (LONG - each_turn * TURNS, long_time.div_duration_f64(short_time));
    assert_eq!(long.depth().await.unwrap().ready, u64::from(left));
    println!("taking in batches of {BATCH}, from {SHORT} items to 0: {short_time:.1?} an item");
    println!("the same from {LONG} items to {left}: {long_time:.1?} an item, {ratio:.2} times");
    assert!(ratio <= 1.5, "a long queue drains too slowly");
}

async fn start() -> (Ensemble, Queue) {
    let ensemble = Ensemble::start(1).await;
    let queue = Queue::new(&ensemble.client().await, "bench");
    (ensemble, queue)
}

async fn fill(queue: &Queue, items: u32) -> Duration {
    let start = Instant::now();
    let put = |done| queue.put_all((0..SHORT.min(items - done)).map(|_| ITEM));
    let puts = stream::iter((0..items).step_by(SHORT as usize)).map(put).buffered(4);
    puts.for_each(async |ids| drop(ids.unwrap())).await;
    start.elapsed()
}

/// One consumer, which takes the next batch while it acknowledges the last.
async fn drain(queue: &Queue, items: u32, batch: usize) -> Duration {
    let (start, mut left, mut done) = (Instant::now(), items as usize, Vec::new());
    while left > 0 {
        let ((), taken) =
            try_join(Delivery::ack_all(done), queue.take_batch(batch.min(left))).await.unwrap();
        left -= taken.len();
        done = taken;
    }
    Delivery::ack_all(done).await.unwrap();
    start.elapsed()
}
