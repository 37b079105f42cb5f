//! What clients see while servers stop, restart and lose each other.

use std::time::Duration;

use tokio::task::JoinSet;
use zabra_core::{Error, Role, ServerId};
use zabra_testkit::{Cable, Ensemble, eventually, soon};

use crate::support::*;

const OBSERVER: ServerId = ServerId(4);

#[tokio::test]
async fn pipelined_creates_happen_once_each_and_in_order_across_failovers() {
    let ensemble = Ensemble::start(3).await;
    let client = patient(&ensemble).await;
    client.create("/q", "").await.unwrap();
    let create = |index: u64| client.create("/q/", index.to_string()).sequential().send();
    let creates: Vec<_> = (0..10_000).map(create).collect();
    for (index, create) in (0..).zip(creates) {
        assert_eq!(soon("a create", create).await.unwrap().place, index);
        if index % 2500 == 100 {
            ensemble.restart(ensemble.leader().await).await;
        }
    }
    assert_eq!(client.exists("/q").await.unwrap().unwrap().num_children, 10_000);
    assert_converges(&ensemble).await;
}

#[tokio::test]
async fn a_write_whose_reply_is_lost_gets_its_first_answer_again() {
    let ensemble = Ensemble::start(3).await;
    let (other, (client, cable)) =
        (patient(&ensemble).await, ensemble.severable_client(LONG).await);
    client.create("/n", "").await.unwrap();
    cable.cut_replies();
    let (added, early) = (client.add("/n", 1), client.delete("/once").send());
    let created = client.create("/once", "").send();
    eventually("the writes are applied", async || exists(&other, "/once").await).await;
    for id in ensemble.servers() {
        ensemble.restart(id).await;
    }
    cable.mend();
    assert_eq!(added.await, Ok(1));
    refused!(early, NoNode, "/once");
    assert_eq!(created.await.unwrap().path, "/once");
    assert_eq!(client.add("/n", 0).await, Ok(1));
}

#[tokio::test]
async fn pipelined_reads_see_exactly_the_writes_before_them() {
    let ensemble = Ensemble::builder(1).observers(1).start().await;
    let client = ensemble.client_of(ServerId(2)).await;
    client.create("/n", "").await.unwrap();
    let pairs: Vec<_> =
        (0..500).map(|_| (client.set("/n", "").send(), client.get("/n").send())).collect();
    for (set, get) in pairs {
        assert_eq!(set.await.unwrap().version, get.await.unwrap().stat.version);
    }
}

#[tokio::test]
async fn acknowledged_writes_survive_all_servers_stopping_amid_snapshots() {
    let builder = Ensemble::builder(3).configure(|config| {
        (config.storage.segment_bytes, config.storage.snapshot_bytes) = (4 << 10, 8 << 10);
    });
    let ensemble = builder.start().await;
    let client = patient(&ensemble).await;
    for round in 1..=3 {
        for _ in 0..50 {
            client.create("/n/", [7; 200]).sequential().with_parents().await.unwrap();
        }
        for id in ensemble.servers() {
            ensemble.stop(id).await;
        }
        for id in ensemble.servers() {
            ensemble.restart(id).await;
        }
        assert_eq!(client.children("/n").await.unwrap().len(), round * 50);
    }
    assert_converges(&ensemble).await;
}

#[tokio::test]
async fn a_server_that_lags_or_was_wiped_catches_up_before_it_serves() {
    let ensemble = Ensemble::builder(3).configure(|c| c.storage.history_bytes = 1024).start().await;
    let (client, late) = (patient(&ensemble).await, followers(&ensemble).await[0]);
    for is_wiped in [false, true] {
        ensemble.stop(late).await;
        if is_wiped {
            std::fs::remove_dir_all(ensemble.data_dir(late)).unwrap();
        }
        let mut last = String::new();
        for _ in 0..20 {
            last = client.create("/n-", [7; 50_000]).sequential().await.unwrap().path;
        }
        ensemble.restart(late).await;
        ensemble.client_of(late).await.get(last).await.unwrap();
    }
    assert_converges(&ensemble).await;
}

#[tokio::test]
async fn a_deposed_leader_answers_no_linearizable_read_and_its_last_write_happens_once() {
    let ensemble = Ensemble::start(3).await;
    let old = ensemble.leader().await;
    let builder = ensemble.builder_through(&Cable::default(), &ensemble.address(old));
    let stranded = builder.session_timeout(LONG).connect().await.unwrap();
    let reader = ensemble.builder_through(&Cable::default(), &ensemble.address(old));
    let reader = reader.session_timeout(LONG).connect().await.unwrap();
    stranded.create("/n", "").await.unwrap();

    ensemble.isolate(old);
    let added = stranded.add("/n", 1);
    let successor = ensemble.client_of(ensemble.leader().await).await;
    assert_eq!(successor.add("/n", 10).await, Ok(10));
    let read = reader.get("/n").linearizable().send();
    eventually("it steps down", async || !ensemble.status(old).await.is_serving).await;
    ensemble.heal();
    assert!(read.await.unwrap().stat.version >= 1);
    assert_eq!(added.await, Ok(11));
    assert_converges(&ensemble).await;
}

#[tokio::test]
async fn a_client_that_moves_never_reads_older_state() {
    let ensemble = Ensemble::builder(3).observers(1).start().await;
    let servers = format!("{},{}", ensemble.address(FIRST), ensemble.address(OBSERVER));
    ensemble.stop(OBSERVER).await;
    let builder = ensemble.builder_through(&Cable::default(), &servers).session_timeout(LONG);
    let client = builder.connect().await.unwrap();
    ensemble.restart(OBSERVER).await;
    ensemble.settle().await;

    ensemble.isolate(OBSERVER);
    client.create("/new", "").await.unwrap();
    ensemble.stop(FIRST).await;
    let read = client.get("/new").send();
    eventually("it stops serving", async || !ensemble.status(OBSERVER).await.is_serving).await;
    ensemble.heal();
    read.await.unwrap();
}

#[tokio::test]
async fn one_voter_and_two_observers_serve_nothing_and_say_why() {
    let ensemble = Ensemble::builder(3).observers(2).start().await;
    assert_eq!(ensemble.status(OBSERVER).await.role, Role::Observing);
    let (client, leader) = (patient(&ensemble).await, ensemble.leader().await);
    let voters: Vec<_> = (1..=3).map(ServerId).filter(|id| *id != leader).collect();
    for &id in &voters {
        ensemble.stop(id).await;
    }
    let mut write = client.create("/a", "").send();
    eventually("the client is told why", async || {
        let builder = ensemble.client_builder().connect_timeout(Duration::from_millis(500));
        matches!(builder.connect().await.unwrap_err(), Error::Unavailable { cause } if cause.contains("majority"))
    })
    .await;
    assert!(tokio::time::timeout(Duration::ZERO, &mut write).await.is_err());
    ensemble.restart(voters[0]).await;
    write.await.unwrap();
}

#[tokio::test]
async fn a_rolling_restart_gives_clients_no_error() {
    let ensemble = Ensemble::start(3).await;
    let client = patient(&ensemble).await;
    client.create("/n", "").await.unwrap();
    let count = async {
        for expected in 1.. {
            assert_eq!(client.add("/n", 1).await, Ok(expected));
        }
    };
    let roll = async {
        for _ in 0..3 {
            let leader = ensemble.leader().await;
            ensemble.shut_down(leader).await;
            ensemble.restart(leader).await;
            ensemble.settle().await;
        }
    };
    tokio::select! { () = count => unreachable!(), () = roll => {} }
    assert_converges(&ensemble).await;
}

#[tokio::test]
async fn a_majority_joined_only_through_a_bridge_makes_progress() {
    let ensemble = Ensemble::start(5).await;
    let (leader, others) = (ensemble.leader().await, followers(&ensemble).await);
    ensemble.stop(others[3]).await;
    ensemble.cut_between(leader, others[1]);
    ensemble.cut_between(leader, others[2]);
    soon("a write", patient(&ensemble).await.create("/a", "")).await.unwrap();
}

#[tokio::test]
async fn a_crowd_that_reconnects_at_once_keeps_its_sessions_and_starts_no_election() {
    let ensemble = Ensemble::builder(3).observers(1);
    let ensemble = ensemble.configure(|c| c.timing.failure_timeout *= 2).start().await;
    let leader = ensemble.leader().await;
    let servers = format!("{},{}", ensemble.address(leader), ensemble.address(OBSERVER));
    let mut connecting = JoinSet::new();
    for _ in 0..500 {
        let builder = ensemble.builder_through(&Cable::default(), &servers);
        connecting.spawn(builder.session_timeout(LONG).connect());
    }
    let mut sessions = Vec::new();
    for client in connecting.join_all().await {
        sessions.push(client.unwrap().session().await.unwrap());
    }
    let before = ensemble.status(OBSERVER).await;
    assert!(before.connections > 100, "{before:?}");

    ensemble.stop(OBSERVER).await;
    let writes: Vec<_> = sessions.iter().map(|session| session.set("/", "").send()).collect();
    for write in writes {
        soon("a write in the same session", write).await.unwrap();
    }
    assert_eq!(ensemble.status(leader).await.epoch, before.epoch);
}
