//! Acknowledging, giving back, and dead letters.

use std::time::Duration;

use zabra_core::{Op, Outcome};
use zabra_queue::{Error, Queue};
use zabra_testkit::{Ensemble, abandon_after, eventually, soon};

use crate::{HOUR, NAME, depth, drain, text, wait_for_idle};

#[tokio::test]
async fn an_item_comes_back_first_until_it_is_a_dead_letter() {
    let ensemble = Ensemble::start(1).await;
    let queue = Queue::new(&ensemble.client().await, NAME).max_attempts(3);
    let ids = queue.put_all(["poison", "wrong", "good"]).await.unwrap();
    for attempt in 1..=3 {
        let delivery = queue.take().await.unwrap();
        assert_eq!((delivery.id(), delivery.attempt()), (ids[0].as_str(), attempt));
        match attempt {
            1 => delivery.give_back().await.unwrap(),
            2 => drop(delivery),
            _ => delivery.give_back_after(HOUR).await.unwrap(),
        }
    }
    queue.take().await.unwrap().reject().await.unwrap();
    assert_eq!(depth(&queue).await, [1, 0, 0, 2]);
    let letters = queue.dead_letters(10).await.unwrap();
    let shown: Vec<_> = letters.iter().map(|letter| (&*letter.data, letter.attempts)).collect();
    assert_eq!(shown, [(&b"poison"[..], 3), (b"wrong", 1)]);

    assert_eq!(queue.revive_dead_letters().await, Ok(2));
    let batch = queue.take_batch(3).await.unwrap();
    assert_eq!(batch.iter().map(text).collect::<Vec<_>>(), ["good", "poison", "wrong"]);
    for delivery in batch {
        assert_eq!(delivery.attempt(), 1);
        delivery.reject().await.unwrap();
    }
    assert_eq!(queue.purge_dead_letters().await, Ok(3));
    assert_eq!(depth(&queue).await, [0; 4]);
}

#[tokio::test]
async fn an_item_given_back_for_later_keeps_its_attempts() {
    let ensemble = Ensemble::start(1).await;
    let queue = Queue::new(&ensemble.client().await, NAME);
    queue.put("x").await.unwrap();
    queue.take().await.unwrap().give_back_after(Duration::from_millis(50)).await.unwrap();
    let delivery = soon("the item", queue.take()).await.unwrap();
    assert_eq!(delivery.attempt(), 2);
    delivery.give_back_after(HOUR).await.unwrap();
    assert!(drain(&queue).await.is_empty());
    assert_eq!(depth(&queue).await, [0, 1, 0, 0]);
}

#[tokio::test]
async fn an_acknowledgement_and_its_writes_happen_together_or_not_at_all() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let queue = Queue::new(&client, NAME);
    queue.put("x").await.unwrap();
    let mut delivery = queue.take().await.unwrap();
    let missing = zabra_core::Error::NoNode { path: "/done".into() };
    assert_eq!(delivery.ack_with([Op::add("/done", 1)]).await, Err(missing.into()));
    assert_eq!(depth(&queue).await, [0, 0, 1, 0]);

    client.create("/done", "").await.unwrap();
    assert_eq!(delivery.ack_with([Op::add("/done", 1)]).await, Ok(vec![Outcome::Added(1)]));
    assert!(matches!(delivery.ack_with([Op::add("/done", 1)]).await, Err(Error::Lost { .. })));
    drop(delivery);
    assert_eq!(depth(&queue).await, [0; 4]);
}

#[tokio::test]
async fn a_future_dropped_at_any_point_costs_no_item_and_no_attempt() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let queue = Queue::new(&client, NAME).max_attempts(1);
    for polls in 1..14 {
        assert!(abandon_after(polls, queue.take()).await.is_none());
        wait_for_idle(&client, 0).await;
    }
    for polls in 1..7 {
        queue.put("x").await.unwrap();
        let delivery = match abandon_after(polls, queue.take()).await {
            Some(taken) => taken.unwrap(),
            None => soon("the item", queue.take()).await.unwrap(),
        };
        assert_eq!(delivery.attempt(), 1);
        abandon_after(1, delivery.ack()).await;
        eventually("an empty queue", async || depth(&queue).await == [0; 4]).await;
    }
}

#[tokio::test]
async fn nodes_that_an_operator_deleted_do_not_jam_the_queue() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let queue = Queue::new(&client, NAME);
    let ids = queue.put_all(["gone", "kept"]).await.unwrap();
    client.delete(format!("/zabra/queue/jobs/items/{}", ids[0])).await.unwrap();
    let delivery = queue.take().await.unwrap();
    client.delete(format!("/zabra/queue/jobs/claims/{}", ids[1])).await.unwrap();

    let again = queue.take().await.unwrap();
    assert_eq!((text(&again).as_str(), again.attempt()), ("kept", 2));
    assert_eq!(delivery.ack().await, Err(Error::Lost { queue: NAME.into(), id: ids[1].clone() }));
    again.ack().await.unwrap();

    eventually("the queue's end", async || client.delete("/zabra/queue/jobs").await.is_ok()).await;
    queue.put("anew").await.unwrap();
    assert_eq!(drain(&queue).await, ["anew"]);
}
