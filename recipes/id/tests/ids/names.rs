//! Names that go on from Leaf's, and names that are deleted.

use std::time::UNIX_EPOCH;

use zabra_id::{Error, Segment, Sequence, Snowflake};
use zabra_testkit::Ensemble;

#[tokio::test]
async fn a_segment_that_must_exist_gives_nothing_until_it_is_advanced() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let segment = Segment::new(&client, "orders").existing();
    assert!(matches!(segment.next().await, Err(Error::NotPrepared { .. })));
    assert_eq!(client.exists("/zabra/id/segment/orders").await, Ok(None));
    Segment::new(&client, "orders").advance_to(2001).await.unwrap();
    assert_eq!(segment.next().await, Ok(2001));
}

#[tokio::test]
async fn the_leaf_series_lies_above_what_leaf_has_given() {
    let ensemble = Ensemble::start(1).await;
    let earlier = UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 - 1;
    let highest = (earlier - 1_288_834_974_657) << 22 | ((1 << 22) - 1);
    assert!(Snowflake::leaf(&ensemble.client().await).next().await.unwrap() > highest);
}

#[tokio::test]
async fn a_deleted_counter_never_starts_again_and_comes_back_above_its_ids() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let sequence = Sequence::new(&client, "invoices");
    assert_eq!(sequence.delete().await, Ok(false));
    assert_eq!(sequence.next_batch(7).await, Ok(1..8));
    assert_eq!((sequence.delete().await, sequence.delete().await), (Ok(true), Ok(false)));
    assert!(matches!(sequence.next().await, Err(Error::Deleted { .. })));
    // This is all that a client which knows no tombstones does to draw.
    let drawn = client.add("/zabra/id/sequence/invoices", 1).await;
    assert!(matches!(drawn, Err(zabra_core::Error::BadCounter { .. })));
    sequence.advance_to(1).await.unwrap();
    assert_eq!(sequence.next().await, Ok(8));

    let segment = || Segment::new(&client, "orders").start_at(100);
    segment().reserve(1).await.unwrap();
    assert_eq!(segment().delete().await, Ok(true));
    assert!(matches!(segment().next().await, Err(Error::Deleted { .. })));
    segment().advance_to(500).await.unwrap();
    assert_eq!(segment().next().await, Ok(500));
}

#[tokio::test]
async fn a_snowflake_is_deleted_for_good_once_nobody_draws_from_it() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let events = || Snowflake::new(&client, "events");
    let running = events();
    running.next().await.unwrap();
    assert!(matches!(events().delete().await, Err(Error::InUse { .. })));
    drop(running);
    assert_eq!((events().delete().await, events().delete().await), (Ok(true), Ok(false)));
    assert!(matches!(events().next().await, Err(Error::Deleted { .. })));
    assert!(client.children("/zabra/id/snowflake/events").await.unwrap().is_empty());
}
