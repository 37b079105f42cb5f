//! What an operator does with a queue: counting, dead letters and deleting.

use std::time::Duration;

use zabra_core::Op;
use zabra_queue::{Error, Item, Queue, queues};
use zabra_testkit::{Ensemble, eventually};

use crate::{HOUR, NAME, depth, drain, wait_for_idle};

async fn reasons(queue: &Queue) -> Vec<Option<String>> {
    queue.dead_letters(9).await.unwrap().into_iter().map(|letter| letter.reason).collect()
}

#[tokio::test]
async fn items_that_are_due_count_as_ready_with_no_consumer() {
    let ensemble = Ensemble::start(1).await;
    let queue = Queue::new(&ensemble.client().await, NAME);
    let delays = [Duration::from_millis(1), Duration::from_millis(40), HOUR];
    queue.put_all(delays.map(|delay| Item::new("x").delay(delay))).await.unwrap();
    eventually("two to be due", async || depth(&queue).await == [2, 1, 0, 0]).await;
    assert_eq!(drain(&queue).await.len(), 2);
}

#[tokio::test]
async fn a_backoff_delays_what_is_given_back_or_dropped() {
    let ensemble = Ensemble::start(1).await;
    let queue = Queue::new(&ensemble.client().await, NAME).backoff(HOUR);
    queue.put_all(["a", "b", "c"]).await.unwrap();
    queue.take().await.unwrap().give_back().await.unwrap();
    drop(queue.take().await.unwrap());
    queue.take().await.unwrap().give_back_untried();
    assert_eq!(depth(&queue).await, [1, 2, 0, 0]);
    assert_eq!(queue.take().await.unwrap().attempt(), 1);
}

#[tokio::test]
async fn each_dead_letter_has_its_reason_and_is_cleared_alone() {
    let ensemble = Ensemble::start(1).await;
    let (client, doomed) = (ensemble.client().await, ensemble.client().await);
    let queue = Queue::new(&client, NAME).max_attempts(1);
    let ids = queue.put_all(["a", "b", "c", "d"]).await.unwrap();
    queue.take().await.unwrap().because("no such user").reject().await.unwrap();
    queue.take().await.unwrap().give_back().await.unwrap();
    drop(queue.take().await.unwrap());
    let _held = Queue::new(&doomed, NAME).max_attempts(1).take().await.unwrap();
    ensemble.expire(&doomed).await;
    eventually("four dead", async || drain(&queue).await.is_empty() && depth(&queue).await[3] == 4)
        .await;
    let wanted = ["no such user", "gave it back", "dropped it", "session ended"];
    for (reason, wanted) in reasons(&queue).await.into_iter().zip(wanted) {
        assert!(reason.as_ref().unwrap().contains(wanted), "{reason:?}");
    }

    assert_eq!(queue.revive_dead_letter(&ids[1]).await, Ok(true));
    assert_eq!(queue.purge_dead_letter(&ids[1]).await, Ok(false));
    assert_eq!(queue.purge_dead_letter(&ids[2]).await, Ok(true));
    assert_eq!(drain(&queue).await, ["b"]);
    let left = || client.children("/zabra/queue/jobs/reasons");
    assert_eq!(left().await.unwrap(), [ids[0].clone(), ids[3].clone()]);
    assert_eq!(queue.purge_dead_letters().await, Ok(2));
    assert!(left().await.unwrap_or_default().is_empty());
}

#[tokio::test]
async fn a_reason_that_an_older_client_left_behind_neither_shows_nor_blocks() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let queue = Queue::new(&client, NAME);
    let id = queue.put("a").await.unwrap();
    queue.take().await.unwrap().because("first").reject().await.unwrap();
    let shift = async |from: &str, to: &str| {
        let [from, to] = [from, to].map(|folder| format!("{}/{folder}/{id}", queue.path()));
        let create = Op::create(to, [1, 0, 0, 0, 0, 0, 0]).with_container_parents();
        client.multi([Op::delete(from), create]).await.unwrap();
    };
    shift("dead", "ready/0").await;
    shift("ready/0", "dead").await;
    assert_eq!(reasons(&queue).await, [None]);
    shift("dead", "ready/0").await;
    queue.take().await.unwrap().because("second").reject().await.unwrap();
    assert_eq!(reasons(&queue).await, [Some("second".to_owned())]);
}

#[tokio::test]
async fn only_an_unused_queue_is_deleted_unless_its_items_are_given_up() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let queue = Queue::new(&client, NAME);
    assert_eq!(queue.delete().await, Ok(false));
    queue.put("a").await.unwrap();
    assert!(matches!(queue.delete().await, Err(Error::InUse { .. })));
    assert_eq!(drain(&queue).await, ["a"]);
    tokio::select! {
        _ = queue.take() => panic!("the queue is empty"),
        () = async {
            wait_for_idle(&client, 1).await;
            assert!(matches!(queue.delete().await, Err(Error::InUse { .. })));
        } => {}
    }
    assert_eq!(queues(&client).await.unwrap(), [NAME]);
    assert_eq!(queue.delete().await, Ok(true));

    queue.put_all([Item::new("b"), Item::new("c").delay(HOUR)]).await.unwrap();
    let held = queue.take().await.unwrap();
    assert_eq!(queue.delete_with_items().await, Ok(true));
    assert!(matches!(held.ack().await, Err(Error::Lost { .. })));
    assert!(queues(&client).await.unwrap().is_empty());
}

#[tokio::test]
async fn deleting_beside_a_producer_loses_no_item() {
    let ensemble = Ensemble::start(1).await;
    let queue = Queue::new(&ensemble.client().await, NAME);
    let operator = Queue::new(&ensemble.client().await, NAME);
    for requests in 0..20 {
        let put = async {
            for _ in 0..requests {
                queue.depth().await.unwrap();
            }
            queue.put("kept").await.unwrap();
        };
        let (deleted, ()) = tokio::join!(operator.delete(), put);
        assert!(matches!(deleted, Ok(_) | Err(Error::InUse { .. })), "{deleted:?}");
        assert_eq!(drain(&queue).await, ["kept"]);
    }
}

#[tokio::test]
async fn past_its_quota_a_queue_drains_and_files_dead_letters_without_reasons() {
    let ensemble = Ensemble::start(1).await;
    let (client, doomed) = (ensemble.client().await, ensemble.client().await);
    let queue = Queue::new(&client, NAME).max_attempts(1);
    queue.put_all(["a", "b", "c", "d"]).await.unwrap();
    client.admin().set_quota("/zabra/queue/jobs", Some(1), Some(1)).await.unwrap();
    let refused = queue.put("e").await;
    assert!(matches!(refused, Err(Error::Client(zabra_core::Error::QuotaExceeded { .. }))));

    queue.take().await.unwrap().because("no such user").reject().await.unwrap();
    let _abandoned = Queue::new(&doomed, NAME).max_attempts(1).take().await.unwrap();
    ensemble.expire(&doomed).await;
    assert_eq!(drain(&queue).await, ["c", "d"]);
    eventually("both are dead", async || {
        queue.try_take().await.unwrap().is_none() && reasons(&queue).await == [None, None]
    })
    .await;

    let watches = async || client.admin().status().await.unwrap().watches;
    let before = watches().await;
    let (taken, ()) = tokio::join!(queue.take(), async {
        eventually("it waits, with no room to line up", async || watches().await > before).await;
        client.admin().remove_quota("/zabra/queue/jobs").await.unwrap();
        queue.put("e").await.unwrap();
    });
    assert_eq!(taken.unwrap().data(), "e");
}
