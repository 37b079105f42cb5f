//! Segments and sequences.

use std::time::Duration;

use futures_util::future::try_join_all;
use zabra_core::{Acl, Client, Error as ClientError, Permissions};
use zabra_id::{Error, Segment, Sequence};
use zabra_testkit::{Ensemble, eventually};

use crate::assert_distinct;

const MAX: u64 = i64::MAX as u64;

async fn counter(client: &Client, path: &str) -> (u64, u64) {
    let node = client.get(path).linearizable().await.unwrap();
    (u64::from_be_bytes(node.data[..].try_into().unwrap()), node.stat.version)
}

#[tokio::test]
async fn segments_are_dense_and_their_ranges_grow_with_demand() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let orders = Segment::new(&client, "orders");
    assert_eq!(orders.next().await, Ok(1));
    assert_eq!(orders.next_batch(999_999).await.unwrap(), Vec::from_iter(2..=1_000_000));
    let (_, writes) = counter(&client, "/zabra/id/segment/orders").await;
    assert!((2..=16).contains(&writes), "{writes}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn tasks_and_clients_never_share_a_number() {
    let ensemble = Ensemble::start(1).await;
    let mut tasks = Vec::new();
    for _ in 0..2 {
        let orders = Segment::new(&ensemble.client().await, "orders").range_sizes(1..=300);
        for orders in [orders.clone(), orders.clone(), orders] {
            tasks.push(tokio::spawn(async move {
                let mut ids = Vec::new();
                for round in 0..1500 {
                    ids.push(orders.next().await.unwrap());
                    ids.extend(orders.next_batch(round % 5 + 1).await.unwrap());
                }
                assert!(ids.is_sorted());
                ids
            }));
        }
    }
    assert_distinct(try_join_all(tasks).await.unwrap().concat());
}

#[tokio::test]
async fn a_segment_rides_out_an_outage_and_a_lost_session() {
    let ensemble = Ensemble::start(1).await;
    let (client, cable) = ensemble.severable_client(Duration::from_secs(30)).await;
    let orders = Segment::new(&client, "orders").range_sizes(100..=100);
    orders.next_batch(30).await.unwrap();
    eventually("the next range", async || {
        counter(&client, "/zabra/id/segment/orders").await.0 == 200
    })
    .await;
    cable.cut();
    assert_eq!(orders.next_batch(170).await.unwrap(), Vec::from_iter(31..=200));
    assert_eq!(orders.try_next(), None);
    cable.mend();
    ensemble.expire(&client).await;
    assert!(orders.next_batch(500).await.unwrap()[0] > 200);
}

#[tokio::test]
async fn many_starts_at_one_number_do_not_add_up() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let first = MAX / 2;
    let start = async |_| Segment::new(&client, "orders").start_at(first).reserve(1).await;
    let mut ids: Vec<_> = try_join_all((0..20).map(start)).await.unwrap();
    ids.sort_by_key(|ids| ids.start);
    assert_eq!(ids, Vec::from_iter((first..first + 20).map(|id| id..id + 1)));
    assert_eq!(Segment::new(&client, "orders").start_at(5).next().await, Ok(first + 20));
}

#[tokio::test]
async fn advancing_skips_the_ranges_at_hand() {
    let ensemble = Ensemble::start(1).await;
    let orders = Segment::new(&ensemble.client().await, "orders");
    orders.next_batch(300).await.unwrap();
    for first in [500, 1500, 1_000_000] {
        orders.advance_to(first).await.unwrap();
        assert_eq!(orders.next().await, Ok(first));
    }
    orders.advance_to(7).await.unwrap();
    assert_eq!(orders.next().await, Ok(1_000_001));
}

#[tokio::test]
async fn a_counter_that_went_back_stops_the_generator() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let orders = Segment::new(&client, "orders").range_sizes(10..=10);
    assert_eq!(orders.next().await, Ok(1));
    client.set("/zabra/id/segment/orders", "").await.unwrap();
    assert_eq!(orders.next_batch(9).await.unwrap(), Vec::from_iter(2..=10));
    for _ in 0..3 {
        assert_eq!(orders.next().await, Err(Error::WentBack { name: "orders".into(), seen: 10 }));
    }
}

#[tokio::test]
async fn contenders_on_a_sequence_make_one_write_each() {
    let ensemble = Ensemble::start(3).await;
    let clients = [ensemble.client().await, ensemble.client().await];
    let invoices = clients.each_ref().map(|client| Sequence::new(client, "invoices"));
    assert_eq!(invoices[0].next_batch(10).await, Ok(1..11));
    let mut ids = try_join_all((0..200).map(|call| invoices[call % 2].next())).await.unwrap();
    ids.sort_unstable();
    assert_eq!(ids, Vec::from_iter(11..=210));
    assert_eq!(counter(&clients[0], "/zabra/id/sequence/invoices").await, (210, 201));

    ensemble.stop(ensemble.leader().await).await;
    for expected in 211..220 {
        assert_eq!(invoices[expected as usize % 2].next().await, Ok(expected));
    }
}

#[tokio::test]
async fn numbers_end_and_never_wrap() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let last = Sequence::new(&client, "last");
    assert_eq!(last.advance_to(MAX + 1).await, Err(Error::BadId { id: MAX + 1, max: MAX }));
    last.advance_to(MAX).await.unwrap();
    assert_eq!(last.next().await, Ok(MAX));
    assert_eq!(last.next().await, Err(Error::OutOfNumbers { name: "last".into() }));
    let segment = Segment::new(&client, "last").start_at(MAX - 1).range_sizes(2..=2);
    assert_eq!(segment.next_batch(2).await, Ok(vec![MAX - 1, MAX]));
    assert_eq!(segment.next().await, Err(Error::OutOfNumbers { name: "last".into() }));
}

#[tokio::test]
async fn refuses_bad_names_counts_and_values() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    for name in ["", "a/b", "..", "orders ", "\n", &"n".repeat(129)] {
        let refused = Segment::new(&client, name).next().await;
        assert!(matches!(refused, Err(Error::BadName { .. })), "{name:?}");
    }
    let orders = Sequence::new(&client, "orders");
    assert!(matches!(orders.next_batch(0).await, Err(Error::BadCount { .. })));
    orders.next().await.unwrap();
    for value in [&b"12"[..], &(-9i64).to_be_bytes()] {
        client.set("/zabra/id/sequence/orders", value).await.unwrap();
        assert!(matches!(orders.next().await, Err(Error::Unreadable { .. })));
    }
}

#[tokio::test]
async fn an_acl_guards_its_own_name_only() {
    let ensemble = Ensemble::start(1).await;
    let ann = ensemble.client_builder().login("ann", "pw").connect().await.unwrap();
    let guarded = Segment::new(&ann, "anns").acl([Acl::creator(Permissions::ALL)]);
    assert_eq!(guarded.next().await, Ok(1));
    let stranger = ensemble.client().await;
    let refused = Segment::new(&stranger, "anns").next().await;
    assert!(matches!(refused, Err(Error::Client(ClientError::Denied { .. }))));
    assert_eq!(Segment::new(&stranger, "open").next().await, Ok(1));
}
