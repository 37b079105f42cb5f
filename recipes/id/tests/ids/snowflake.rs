//! Snowflakes, under clocks that the tests set.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::future::try_join_all;
use zabra_core::Client;
use zabra_id::{Error, Layout, Snowflake};
use zabra_testkit::{Ensemble, eventually};

use crate::assert_distinct;

const HOUR: u64 = 3_600_000;

/// Stands still at a number of Unix milliseconds.
#[derive(Clone)]
struct Clock(Arc<AtomicU64>);

impl Clock {
    fn at(millis: u64) -> Self {
        Self(Arc::new(AtomicU64::new(millis)))
    }

    fn set(&self, millis: u64) {
        self.0.store(millis, Ordering::Relaxed);
    }

    fn generator(&self, client: &Client, layout: Layout) -> Snowflake {
        let millis = self.0.clone();
        let now = move || UNIX_EPOCH + Duration::from_millis(millis.load(Ordering::Relaxed));
        Snowflake::new(client, "events").layout(layout).clock(now)
    }
}

/// With one worker id, every holder follows in the last one's tracks. An ID is its tick times 16.
fn one_worker() -> Layout {
    Layout::new(0, 30, 0, 4).unwrap()
}

#[tokio::test]
async fn ids_rise_and_tell_their_time_and_worker() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let before = SystemTime::now() - Duration::from_millis(1);
    let events = [Snowflake::new(&client, "events"), Snowflake::new(&client, "events")];
    for (worker, events) in (0..).zip(&events) {
        let ids = events.next_batch(10_000).await.unwrap();
        assert!(ids.windows(2).all(|pair| pair[0] < pair[1]));
        let parts = events.stored_layout().await.unwrap().decode(ids[0]).unwrap();
        assert!((before..SystemTime::now()).contains(&parts.time));
        assert_eq!((parts.worker, parts.sequence), (worker, 0));
    }
}

#[tokio::test]
async fn the_stored_layout_rules() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let web = || Snowflake::new(&client, "web");
    assert_eq!(web().stored_layout().await, Err(Error::UnknownName { name: "web".into() }));
    web().layout(Layout::JAVASCRIPT).next().await.unwrap();
    assert!(web().next().await.unwrap() < 1 << 53);
    let (name, stored, wanted) = ("web".into(), Layout::JAVASCRIPT, Layout::STANDARD);
    let refused = web().layout(wanted).next().await;
    assert_eq!(refused, Err(Error::LayoutMismatch { name, stored, wanted }));
}

#[tokio::test]
async fn a_clock_that_leaps_both_ways_neither_repeats_nor_stalls() {
    let ensemble = Ensemble::start(1).await;
    let clock = Clock::at(0);
    let events = clock.generator(&ensemble.client().await, one_worker());
    let mut ids = Vec::new();
    for now in [5 * HOUR, 5 * HOUR - 1000, 9 * HOUR, 0, 9 * HOUR] {
        clock.set(now);
        ids.extend(events.next_batch(1000).await.unwrap());
    }
    assert!(ids.windows(2).all(|pair| pair[0] < pair[1]));
    assert_eq!((ids[0], ids[2000]), (5 * HOUR * 16, 9 * HOUR * 16));
}

#[tokio::test]
async fn a_restart_with_the_clock_set_back_goes_on_above() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let first = Clock::at(HOUR).generator(&client, one_worker()).next_batch(17).await.unwrap();
    assert_eq!(first[16], (HOUR + 1) * 16);
    let after = Clock::at(HOUR - 1000).generator(&client, one_worker()).next().await;
    assert_eq!(after, Ok((HOUR + 2) * 16), "a clean stop gives back the time that it did not use");
}

#[tokio::test]
async fn a_holder_that_lost_its_lease_unawares_stays_below_its_successor() {
    let ensemble = Ensemble::start(1).await;
    let (client, cable) = ensemble.severable_client(Duration::from_secs(30)).await;
    let clock = Clock::at(HOUR);
    let former = clock.generator(&client, one_worker());
    let mut ids = vec![former.next().await.unwrap()];
    let other = ensemble.client().await;
    let successor = Clock::at(HOUR).generator(&other, one_worker());
    assert!(matches!(successor.next().await, Err(Error::NoFreeWorker { workers: 1, .. })));

    cable.cut();
    other.delete("/zabra/id/snowflake/events/holders/0").await.unwrap();
    let first_of_successor = successor.next().await.unwrap();
    for now in HOUR..HOUR + 60_000 {
        clock.set(now);
        ids.extend(former.try_next());
    }
    assert!(ids.len() > 10_000, "it rides out the outage");
    assert!(ids.iter().all(|id| *id < first_of_successor));

    cable.mend();
    assert!(matches!(former.next().await, Err(Error::NoFreeWorker { .. })));
    ensemble.expire(&client).await;
    drop(successor);
    eventually("the worker id to come back", async || former.try_next().is_some()).await;
}

#[tokio::test]
async fn a_holder_whose_node_was_deleted_cannot_move_the_ceiling() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let former = Clock::at(HOUR).generator(&client, one_worker());
    former.next().await.unwrap();
    client.delete("/zabra/id/snowflake/events/holders/0").await.unwrap();
    let successor = Clock::at(HOUR).generator(&client, one_worker());
    successor.next().await.unwrap();
    let ceiling = async || client.get("/zabra/id/snowflake/events/ceilings/0").await.unwrap().data;
    let before = ceiling().await;
    drop(former);
    assert!(ceiling().await >= before);
}

#[tokio::test]
async fn time_is_reserved_ahead_without_being_asked() {
    let ensemble = Ensemble::start(1).await;
    let (client, clock) = (ensemble.client().await, Clock::at(HOUR));
    let events = clock.generator(&client, one_worker());
    events.next().await.unwrap();
    clock.set(HOUR + 10_000);
    eventually("a higher ceiling", async || {
        let ceiling = client.get("/zabra/id/snowflake/events/ceilings/0").await.unwrap();
        ceiling.data[..] == (HOUR + 25_000).to_be_bytes()
    })
    .await;
}

#[tokio::test]
async fn the_end_of_time_is_an_error_and_no_wrap() {
    let ensemble = Ensemble::start(1).await;
    let (client, clock) = (ensemble.client().await, Clock::at(1 << 30));
    let events = clock.generator(&client, one_worker());
    assert!(matches!(events.next().await, Err(Error::OutOfTime { .. })));
    assert!(matches!(events.stored_layout().await, Err(Error::UnknownName { .. })));
    clock.set((1 << 30) - 1);
    assert_eq!(events.next_batch(16).await.unwrap().last(), Some(&((1 << 34) - 1)));
    assert!(matches!(events.next().await, Err(Error::OutOfTime { .. })));
}

#[tokio::test]
async fn a_crowd_can_lease_every_worker_id_at_once() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let generator = |_| Snowflake::new(&client, "web").layout(Layout::JAVASCRIPT);
    let crowd: Vec<_> = (0..64).map(generator).collect();
    let ids = try_join_all(crowd.iter().map(Snowflake::next)).await.unwrap();
    assert_distinct(ids.iter().map(|id| Layout::JAVASCRIPT.decode(*id).unwrap().worker).collect());
}

#[tokio::test]
async fn more_generators_than_worker_ids_work_in_turn() {
    generators_in_turn(1100).await;
}

#[tokio::test]
#[ignore = "makes 15,000 writes, one after another"]
async fn five_thousand_generators_work_in_turn() {
    generators_in_turn(5000).await;
}

async fn generators_in_turn(count: usize) {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let mut ids = Vec::new();
    for _ in 0..count {
        ids.extend(Snowflake::new(&client, "jobs").next_batch(3).await.unwrap());
    }
    let last = Layout::STANDARD.decode(ids[ids.len() - 1]).unwrap();
    assert!(last.time <= SystemTime::now(), "reuse does not push IDs into the future");
    assert_distinct(ids);
}
