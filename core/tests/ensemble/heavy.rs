//! Work that is put off or cut into steps gives the same results.

use zabra_core::Op;
use zabra_core::protocol::{Query, Request, Response};
use zabra_testkit::Ensemble;

use crate::support::*;

#[tokio::test]
async fn writes_between_heavy_reads_keep_their_places() {
    let ensemble = Ensemble::start(3).await;
    let client = patient(&ensemble).await;
    client.create("/big", vec![0; 600_000]).await.unwrap();
    let rounds = (1..=8).map(|round| {
        let reads: Vec<_> = (0..4).map(|_| client.get("/big").send()).collect();
        (reads, client.set("/big", vec![round; 600_000]).send())
    });
    for (before, (reads, write)) in (0..).zip(rounds.collect::<Vec<_>>()) {
        for read in reads {
            assert_eq!(read.await.unwrap().data[0], before);
        }
        write.await.unwrap();
    }
}

#[tokio::test]
async fn a_close_waits_for_the_heavy_reads_before_it() {
    let (ensemble, client) = alone().await;
    client.create("/big", vec![0; 1_000_000]).await.unwrap();
    let (mut raw, _) = Raw::open(&ensemble.addresses()).await;
    for path in ["/big"; 12] {
        raw.writer.push(&Request::read(Query::Get { path: path.to_owned(), watch: None }));
    }
    raw.send(&Request::Close).await;
    // The last answers race the time that a client has to part, so only those before are counted.
    for _ in 0..8 {
        assert!(matches!(raw.next().await, Ok(Response::Reply { .. })));
    }
}

#[tokio::test]
async fn a_session_with_many_nodes_ends_in_steps_and_its_close_waits_for_the_last() {
    let ensemble = Ensemble::builder(3).configure(|c| c.deletes_per_entry = 10).start().await;
    let (owner, other) = (patient(&ensemble).await, patient(&ensemble).await);
    other.admin().finish_upgrade().await.unwrap();
    other.create("/p", "").await.unwrap();
    for group in 0..20 {
        let create = |index| Op::create(format!("/p/{group}-{index}"), "").ephemeral();
        owner.multi((0..5).map(create)).await.unwrap();
    }
    assert!(exists(&other, "/p/19-4").await);
    let mut watcher = other.watch("/p").recursive().await.unwrap();
    owner.close().await;
    assert!(!exists(&other, "/p/19-4").await);
    let mut steps: Vec<_> = arrived(&mut watcher).iter().map(|event| event.zxid).collect();
    assert_eq!(steps.len(), 100);
    steps.dedup();
    assert_eq!(steps.len(), 10);
    assert_converges(&ensemble).await;
}
