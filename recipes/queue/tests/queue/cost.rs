//! What an item costs, counted in requests and bytes.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use zabra_queue::{Item, Queue};
use zabra_testkit::{Ensemble, soon};

use crate::{HOUR, LONG, NAME, wait_for_idle};

#[tokio::test]
async fn idle_consumers_do_not_stampede() {
    let ensemble = Ensemble::start(1).await;
    let producer = ensemble.client().await;
    let (client, cable) = ensemble.severable_client(LONG).await;
    let take = |queue: Queue| tokio::spawn(async move { queue.take().await.unwrap() });
    let mut idle: FuturesUnordered<_> = (0..300).map(|_| take(Queue::new(&client, NAME))).collect();
    wait_for_idle(&producer, 300).await;
    // Each round trip lets every consumer take one more step towards rest.
    for _ in 0..20 {
        client.exists("/").await.unwrap();
    }

    let before = cable.traffic().requests;
    for _ in 0..10 {
        Queue::new(&producer, NAME).put("x").await.unwrap();
        soon("a consumer", idle.next()).await.unwrap().unwrap().ack().await.unwrap();
    }
    let per_item = (cable.traffic().requests - before) / 10;
    assert!(per_item < 50, "{per_item} requests for each item");
}

#[tokio::test]
async fn taking_reads_no_more_from_a_long_queue_than_from_a_short_one() {
    let ensemble = Ensemble::start(1).await;
    let (client, cable) = ensemble.severable_client(LONG).await;
    let bytes_to_take = async |name: &str, items: u32| {
        let queue = Queue::new(&client, name);
        queue.put_all((0..items).map(|_| "x")).await.unwrap();
        let later = |number| Item::new("x").delay(HOUR + HOUR * number / 1000);
        queue.put_all((0..items).map(later)).await.unwrap();
        // The first look finds out when the earliest delayed item is due.
        queue.take().await.unwrap().ack().await.unwrap();
        let before = cable.traffic().bytes_received;
        for _ in 0..10 {
            queue.take().await.unwrap().ack().await.unwrap();
        }
        cable.traffic().bytes_received - before
    };
    let (short, long) = (bytes_to_take("few", 20).await, bytes_to_take("all", 2000).await);
    assert!(long < short * 5 / 4, "{short} bytes against {long}");
}
