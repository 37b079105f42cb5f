//! Dropping futures and values at awkward moments.

use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use zabra_core::{EventKind, Op};
use zabra_testkit::{Ensemble, eventually, soon};

use crate::support::*;

#[tokio::test]
async fn a_write_takes_effect_if_it_was_issued_and_not_otherwise() {
    let (_ensemble, client) = alone().await;
    drop(client.create("/never", ""));
    drop(client.create("/issued", "").send());
    assert_eq!(top_level(&client).await, ["issued"]);
}

#[tokio::test]
async fn an_owned_create_dropped_at_any_point_leaves_no_node() {
    let (ensemble, client) = alone().await;
    for polls in 0..6 {
        for lets_reply_arrive in [false, true] {
            let mut attempt =
                pin!(async { client.create("/o-", "").sequential().owned().await?.hold().await });
            for _ in 0..polls {
                let poll =
                    std::future::poll_fn(|context| Poll::Ready(attempt.as_mut().poll(context)));
                if poll.await.is_ready() {
                    break;
                }
                if lets_reply_arrive {
                    client.sync().await.unwrap();
                }
            }
        }
    }
    assert!(client.exists("/").await.unwrap().unwrap().cversion > 5);
    eventually("nodes and watches go", async || {
        let status = ensemble.status(FIRST).await;
        (status.ephemerals, status.watches) == (0, 0)
    })
    .await;
}

#[tokio::test]
async fn a_node_dropped_during_an_outage_is_deleted_after_it() {
    let ensemble = Ensemble::start(1).await;
    let client = patient(&ensemble).await;
    let node = client.create("/o", "").owned().await.unwrap();
    ensemble.stop(FIRST).await;
    drop(node);
    ensemble.restart(FIRST).await;
    assert!(!exists(&client, "/o").await);
}

#[tokio::test]
async fn a_hold_on_a_replaced_node_is_lost_and_spares_its_successor() {
    let (_ensemble, client) = alone().await;
    let hold = client.create("/o", "").owned().await.unwrap().hold().await.unwrap();
    client.multi([hold.node().check()]).await.unwrap();
    client.multi([Op::delete("/o"), Op::create("/o", "successor")]).await.unwrap();
    soon("the loss", hold.lost()).await;
    refused!(client.multi([hold.node().check()]), ConditionFailed, "/o");
    drop(hold);
    assert_eq!(client.get("/o").await.unwrap().data, "successor");
}

#[tokio::test]
async fn an_abandoned_wait_loses_no_event() {
    let (_ensemble, client) = alone().await;
    let mut watcher = client.watch("/a").await.unwrap();
    {
        let mut wait = pin!(watcher.next());
        assert!(tokio::time::timeout(Duration::ZERO, &mut wait).await.is_err());
        client.create("/a", "").await.unwrap();
    }
    assert_eq!(outline(&arrived(&mut watcher)), [(EventKind::Created, "/a")]);
}
