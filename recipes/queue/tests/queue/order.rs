//! Putting, and the order in which items come out.

use std::time::{Duration, SystemTime};

use futures_util::future::{join, join_all};
use zabra_core::limits::MAX_VALUE_BYTES;
use zabra_core::{Acl, Permissions};
use zabra_queue::{Delivery, Error, Item, MAX_DELAY, Queue};
use zabra_testkit::{Ensemble, eventually, soon};

use crate::{HOUR, NAME, depth, drain, text, wait_for_idle};

#[tokio::test]
async fn higher_priorities_go_first_and_each_is_in_order() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let queue = Queue::new(&client, NAME);
    assert!(drain(&queue).await.is_empty());
    let items = [("e", 0), ("g", -128), ("c", 9), ("f", 0), ("a", 127), ("d", 9), ("b", 10)];
    let ids = queue.put_all(items.map(|(data, rank)| Item::new(data).priority(rank))).await;
    assert_eq!(depth(&queue).await, [7, 0, 0, 0]);

    let batch = queue.take_batch(3).await.unwrap();
    assert_eq!(batch.iter().map(text).collect::<String>(), "abc");
    assert_eq!((batch[0].id(), batch[0].priority()), (ids.unwrap()[4].as_str(), 127));
    assert_eq!(depth(&queue).await, [4, 0, 3, 0]);
    Delivery::ack_all(batch).await.unwrap();
    assert_eq!(drain(&queue).await.concat(), "defg");
    let is_bare = async || client.children("/zabra/queue/jobs").await.unwrap().is_empty();
    eventually("no trace of the items", is_bare).await;
}

#[tokio::test]
async fn delayed_items_come_by_their_time_and_never_early() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let queue = Queue::new(&client, NAME);
    queue.put_all([HOUR, MAX_DELAY].map(|delay| Item::new("far").delay(delay))).await.unwrap();
    assert!(drain(&queue).await.is_empty());

    // The consumer is asleep towards the far items when earlier ones are put.
    let start = SystemTime::now();
    let put = async {
        wait_for_idle(&client, 1).await;
        let item = |millis: u64| Item::new(millis.to_string()).delay(Duration::from_millis(millis));
        queue.put_all([900, 100, 500].map(item)).await.unwrap();
    };
    let take = async {
        for millis in [100, 500, 900] {
            let delivery = queue.take().await.unwrap();
            assert_eq!(text(&delivery), millis.to_string());
            assert!(start.elapsed().unwrap() >= Duration::from_millis(millis));
            delivery.ack().await.unwrap();
        }
    };
    soon("the items", join(put, take)).await;
    assert_eq!(depth(&queue).await, [0, 2, 0, 0]);
    let refused = queue.put(Item::new("").delay(Duration::MAX)).await;
    assert!(matches!(refused, Err(Error::BadDelay { .. })));
}

#[tokio::test]
async fn many_items_that_fall_due_together_are_each_delivered_once() {
    let ensemble = Ensemble::start(1).await;
    let queue = Queue::new(&ensemble.client().await, NAME);
    let item = |number: u32| Item::json(&number).unwrap().delay(Duration::from_millis(1));
    queue.put_all((0..600).map(item)).await.unwrap();
    let consume = async |_| {
        let mut numbers: Vec<u32> = Vec::new();
        while numbers.len() < 200 {
            let batch = queue.take_batch(200 - numbers.len()).await.unwrap();
            numbers.extend(batch.iter().map(|delivery| delivery.json::<u32>().unwrap()));
            Delivery::ack_all(batch).await.unwrap();
        }
        numbers
    };
    let mut numbers = soon("the items", join_all((0..3).map(consume))).await.concat();
    numbers.sort();
    assert!(numbers.into_iter().eq(0..600));
    assert_eq!(depth(&queue).await, [0; 4]);
}

#[tokio::test]
async fn the_capacity_holds_against_racing_producers_and_a_batch_is_whole() {
    let ensemble = Ensemble::start(1).await;
    let queue = Queue::new(&ensemble.client().await, NAME).capacity(3);
    let full = Error::Full { queue: NAME.into(), capacity: 3 };
    assert_eq!(queue.put_all(["x"; 4]).await, Err(full.clone()));
    assert_eq!(depth(&queue).await, [0; 4]);
    let puts = join_all((0..10).map(|_| queue.put("x"))).await;
    assert_eq!(puts.iter().flatten().count(), 3);

    let delivery = queue.take().await.unwrap();
    assert_eq!(queue.put("x").await, Err(full));
    delivery.ack().await.unwrap();
    queue.put("x").await.unwrap();
}

#[tokio::test]
async fn items_are_bytes_of_any_size_up_to_the_limit() {
    let ensemble = Ensemble::start(1).await;
    let queue = Queue::new(&ensemble.client().await, NAME);
    let largest = vec![0xff; MAX_VALUE_BYTES];
    for _ in 0..10 {
        queue.put(&largest).await.unwrap();
    }
    queue.put("").await.unwrap();
    let refused = queue.put(vec![0; MAX_VALUE_BYTES + 1]).await;
    assert!(matches!(refused, Err(Error::Client(zabra_core::Error::TooLarge { .. }))));

    assert!(queue.take_batch(0).await.unwrap().is_empty());
    let batch = queue.take_batch(usize::MAX).await.unwrap();
    assert!(batch[..10].iter().all(|delivery| *delivery.data() == largest));
    assert!(batch[10].data().is_empty());
    assert!(matches!(batch[0].json::<u32>(), Err(Error::Json { .. })));
}

#[tokio::test]
async fn an_acl_guards_its_own_queue_and_no_other() {
    let ensemble = Ensemble::start(1).await;
    let owner = ensemble.client_builder().login("ann", "secret").connect().await.unwrap();
    let private = Queue::new(&owner, NAME).acl([Acl::creator(Permissions::ALL)]);
    private.put("secret").await.unwrap();

    let stranger = ensemble.client().await;
    let is_denied = |error| matches!(error, Error::Client(zabra_core::Error::Denied { .. }));
    assert!(is_denied(Queue::new(&stranger, NAME).put("x").await.unwrap_err()));
    assert!(is_denied(Queue::new(&stranger, NAME).take().await.unwrap_err()));
    Queue::new(&stranger, "public").put("x").await.unwrap();
    assert_eq!(drain(&private).await, ["secret"]);
}

#[tokio::test]
async fn a_name_with_spaces_around_it_is_refused() {
    let ensemble = zabra_testkit::Ensemble::start(1).await;
    let client = ensemble.client().await;
    for name in ["orders ", " orders"] {
        let refusal = zabra_queue::Queue::new(&client, name).put("tea").await.unwrap_err();
        assert!(refusal.to_string().contains("remove the spaces"), "{refusal}");
    }
}
