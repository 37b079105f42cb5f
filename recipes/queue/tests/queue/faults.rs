//! Consumers and servers that die.

use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use zabra_core::Op;
use zabra_queue::{Item, Queue};
use zabra_testkit::{Ensemble, abandon_after, eventually, soon};

use crate::{LONG, NAME, SHORT, depth, drain, text, wait_for_idle};

#[tokio::test]
async fn an_item_goes_to_a_waiting_consumer_when_its_own_is_cut_off() {
    let ensemble = Ensemble::start(3).await;
    let (cut_off, cable) = ensemble.severable_client(SHORT).await;
    let queue = Queue::new(&ensemble.client().await, NAME);
    queue.put("x").await.unwrap();
    let stranded = Queue::new(&cut_off, NAME).take().await.unwrap();
    cable.cut();

    let again = soon("the item", queue.take()).await.unwrap();
    assert!(stranded.lost().now_or_never().is_some());
    assert_eq!((again.id(), again.attempt()), (stranded.id(), stranded.attempt() + 1));
    cable.mend();
    assert!(stranded.ack().await.is_err());
    again.ack().await.unwrap();
}

#[tokio::test]
async fn an_item_that_kills_its_consumers_becomes_a_dead_letter() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let queue = Queue::new(&client, NAME).max_attempts(2);
    queue.put("poison").await.unwrap();
    for attempt in 1..=2 {
        let delivery = queue.take().await.unwrap();
        assert_eq!(delivery.attempt(), attempt);
        ensemble.expire(&client).await;
    }
    assert!(drain(&queue).await.is_empty());
    assert_eq!(depth(&queue).await, [0, 0, 0, 1]);
}

#[tokio::test]
async fn a_consumer_that_dies_at_any_step_loses_no_item() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let queue = Queue::new(&client, NAME);
    for polls in 1..8 {
        let done = format!("/done-{polls}");
        queue.put("x").await.unwrap();
        let (doomed, cable) = ensemble.severable_client(LONG).await;
        let mut consume = Box::pin(async {
            let mut delivery = Queue::new(&doomed, NAME).take().await?;
            delivery.ack_with([Op::create(&done, "")]).await
        });
        abandon_after(polls, &mut consume).await;
        cable.cut();
        join(ensemble.expire(&doomed), async {
            let server = ensemble.leader().await;
            eventually("the death", async || ensemble.status(server).await.sessions == 1).await;
            cable.mend();
        })
        .await;
        drop(consume);
        doomed.close().await;
        let was_done = client.exists(&done).await.unwrap().is_some();
        assert_eq!(drain(&queue).await.len(), usize::from(!was_done), "after {polls} polls");
    }
}

#[tokio::test]
async fn waiting_outlasts_an_expired_session_and_a_dead_watcher() {
    let ensemble = Ensemble::start(1).await;
    let (stalled, cable) = ensemble.severable_client(LONG).await;
    let (client, producer) = (ensemble.client().await, ensemble.client().await);
    let take = |queue: Queue| tokio::spawn(async move { queue.take().await });
    take(Queue::new(&stalled, NAME));
    wait_for_idle(&producer, 1).await;
    cable.cut();
    let consumer = take(Queue::new(&client, NAME));
    wait_for_idle(&producer, 2).await;
    ensemble.expire(&client).await;
    wait_for_idle(&producer, 2).await;

    Queue::new(&producer, NAME).put("x").await.unwrap();
    assert_eq!(text(&soon("the item", consumer).await.unwrap().unwrap()), "x");
    assert_eq!(ensemble.status(ensemble.leader().await).await.sessions, 3);
}

#[tokio::test]
async fn each_item_is_done_exactly_once_while_leaders_die_and_sessions_expire() {
    let ensemble = Ensemble::start(3).await;
    let (producer, _) = ensemble.severable_client(LONG).await;
    producer.create("/done", "").await.unwrap();
    let queue = Queue::new(&producer, NAME);
    let consumers = join_all((0..4).map(|_| ensemble.client())).await;
    for (index, consumer) in consumers.iter().enumerate() {
        let queue = Queue::new(consumer, NAME).max_attempts(u32::MAX);
        tokio::spawn(async move {
            loop {
                for mut delivery in queue.take_batch(index + 1).await.unwrap() {
                    let record = Op::create(format!("/done/{}-", text(&delivery)), "");
                    let _ = delivery.ack_with([record.sequential()]).await;
                }
            }
        });
    }
    for (round, consumer) in consumers[..3].iter().enumerate() {
        let leader = ensemble.leader().await;
        let puts = (0..40).map(|number| queue.put(Item::json(&(round * 40 + number)).unwrap()));
        let disturb = async {
            ensemble.expire(consumer).await;
            ensemble.stop(leader).await;
        };
        let (puts, ()) = join(join_all(puts), disturb).await;
        assert!(puts.iter().all(Result::is_ok));
        ensemble.restart(leader).await;
        ensemble.settle().await;
    }
    eventually("an empty queue", async || depth(&queue).await == [0; 4]).await;
    let names = producer.children("/done").await.unwrap();
    let number = |name: &String| name.split_once('-').unwrap().0.parse().unwrap();
    let mut done: Vec<usize> = names.iter().map(number).collect();
    done.sort();
    assert!(done.into_iter().eq(0..120));
}
