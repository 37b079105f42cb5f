//! How sessions live, move and end, and what a client knows of it.

use std::time::Duration;

use zabra_core::protocol::{Farewell, Hello, Reply, Response, Welcome};
use zabra_core::{ConnectionState, Error, EventKind};
use zabra_testkit::{Ensemble, eventually, soon};

use crate::support::*;

#[tokio::test]
async fn closing_deletes_ephemeral_nodes_after_the_calls_already_issued() {
    let (ensemble, other) = alone().await;
    let client = patient(&ensemble).await;
    let session = client.session().await.unwrap();
    let (mine, lease) = (client.create("/e", "").ephemeral().await, session.lease().await.unwrap());
    assert_eq!(mine.unwrap().stat.ephemeral_owner, Some(session.id()));
    let last = client.create("/last", "").send();
    client.close().await;
    assert!(last.await.is_ok() && !lease.is_live());
    assert_eq!(top_level(&other).await, ["last"]);
    assert_eq!(
        (client.state(), client.get("/").await),
        (ConnectionState::Closed, Err(Error::Closed))
    );
}

#[tokio::test]
async fn dropping_the_last_handle_closes_the_session() {
    let (ensemble, other) = alone().await;
    let (client, _) = ensemble.severable_client(Duration::from_secs(120)).await;
    client.create("/e", "").ephemeral().await.unwrap();
    drop(client);
    eventually("the node goes", async || !exists(&other, "/e").await).await;
}

#[tokio::test]
async fn a_cut_off_holder_knows_before_anyone_sees_its_node_go() {
    let ensemble = Ensemble::start(3).await;
    let (other, (client, cable)) =
        (patient(&ensemble).await, ensemble.severable_client(SHORT).await);
    let session = client.session().await.unwrap();
    let hold = session.create("/lock", "").owned().await.unwrap().hold().await.unwrap();
    let (_, released) = other.get("/lock").linearizable().watch().await.unwrap();
    cable.cut();
    assert_eq!(soon("the node goes", released).await.unwrap().kind, EventKind::Deleted);
    assert!(!hold.is_held());

    // No server can tell it, so it must conclude this by itself.
    soon("the client gives the session up", session.ended()).await;
    assert!(matches!(session.get("/").await, Err(Error::SessionExpired { .. })));
    cable.mend();
    assert_ne!(client.session().await.unwrap().id(), session.id());
}

#[tokio::test]
async fn a_holder_on_a_deposed_leader_loses_its_lease_before_the_others_expire_it() {
    let ensemble = Ensemble::start(3).await;
    let (leader, other) = (ensemble.leader().await, patient(&ensemble).await);
    let builder = ensemble.builder_through(&Default::default(), &ensemble.address(leader));
    let client = builder.session_timeout(SHORT).connect().await.unwrap();
    let hold = client.create("/lock", "").owned().await.unwrap().hold().await.unwrap();
    let (_, released) = other.get("/lock").linearizable().watch().await.unwrap();
    ensemble.isolate(leader);
    assert_eq!(soon("the node goes", released).await.unwrap().kind, EventKind::Deleted);
    assert!(!hold.is_held());
}

#[tokio::test]
async fn pings_alone_keep_a_session_past_its_timeout() {
    let ensemble = Ensemble::start(1).await;
    let (idle, _) = ensemble.severable_client(Duration::from_secs(3)).await;
    let lease = idle.session().await.unwrap().lease().await.unwrap();
    let (clock, cable) = ensemble.severable_client(Duration::from_secs(4)).await;
    cable.cut();
    eventually("a longer, silent one expires", async || ensemble.status(FIRST).await.sessions == 1)
        .await;
    assert!(lease.is_live());
    assert_eq!(ensemble.status(FIRST).await.expired_sessions, 1);
    drop(clock);
}

#[tokio::test]
async fn a_session_outlives_an_outage_but_its_lapsed_hold_does_not() {
    let ensemble = Ensemble::start(1).await;
    let (client, _) = ensemble.severable_client(Duration::from_secs(5)).await;
    let session = client.session().await.unwrap();
    session.create("/plain", "").ephemeral().await.unwrap();
    let hold = session.create("/held", "").owned().await.unwrap().hold().await.unwrap();
    let mut states = client.states();
    ensemble.stop(FIRST).await;
    assert_eq!(soon("a new state", states.next()).await, Some(ConnectionState::Reconnecting));
    soon("the lease lapses", hold.lost()).await;
    ensemble.restart(FIRST).await;
    assert_eq!(soon("a new state", states.next()).await, Some(ConnectionState::Connected));
    eventually("the held node goes", async || !exists(&session, "/held").await).await;
    assert!(exists(&session, "/plain").await && !hold.is_held());
    assert!(session.lease().await.unwrap().is_live());
}

#[tokio::test]
async fn a_new_leader_expires_a_session_that_the_old_one_left() {
    let ensemble = Ensemble::start(3).await;
    let (other, (client, cable)) =
        (patient(&ensemble).await, ensemble.severable_client(SHORT).await);
    client.create("/e", "").ephemeral().await.unwrap();
    cable.cut();
    ensemble.stop(ensemble.leader().await).await;
    eventually("the node goes", async || !exists(&other, "/e").await).await;
}

#[tokio::test]
async fn creates_that_race_the_end_of_their_session_leave_nothing() {
    let ensemble = Ensemble::start(3).await;
    let client = ensemble.client().await;
    for _ in 0..3 {
        let session = client.session().await.unwrap();
        let create = async || session.create("/e-", "").ephemeral().sequential().await;
        create().await.unwrap();
        tokio::join!(async { while create().await.is_ok() {} }, ensemble.expire(&session));
    }
    client.sync().await.unwrap();
    assert_eq!(top_level(&client).await, [""; 0]);
}

#[tokio::test]
async fn a_wrong_password_resumes_nothing_and_disturbs_nobody() {
    let ensemble = Ensemble::start(1).await;
    let address = ensemble.addresses();
    let (mut owner, welcome) = Raw::open(&address).await;
    let guess = Welcome { password: [0; 16], ..welcome };
    assert_eq!(Raw::resume(&address, &guess).await.farewell().await, Farewell::Expired);
    assert!(matches!(owner.ask(&numbered_create(1, "/a", vec![])).await, Reply::Written(_)));
}

#[tokio::test]
async fn a_superseded_connection_can_write_no_more() {
    let ensemble = Ensemble::builder(1).observers(1).start().await;
    let (mut old, welcome) = Raw::open(&ensemble.address(ensemble.servers()[1])).await;
    let (mut new, _) = Raw::resume(&ensemble.address(FIRST), &welcome).await.welcomed().await;
    old.send(&numbered_create(1, "/late", vec![])).await;
    assert!(!matches!(old.next().await, Ok(Response::Reply { .. })));
    new.ask(&numbered_create(1, "/timely", vec![])).await;
    assert_eq!(top_level(&ensemble.client_of(FIRST).await).await, ["timely"]);
}

#[tokio::test]
async fn a_timeout_is_kept_within_the_servers_bounds() {
    let builder = Ensemble::builder(1).configure(|config| {
        config.timing.min_session_timeout = Duration::from_secs(20);
        config.timing.max_session_timeout = Duration::from_secs(30);
    });
    let ensemble = builder.start().await;
    for (timeout_ms, granted) in [(0, 20_000), (25_000, 25_000), (u32::MAX, 30_000)] {
        let raw = Raw::greet(&ensemble.addresses(), Hello::Open { timeout_ms }).await;
        assert_eq!(raw.welcomed().await.1.timeout_ms, granted);
    }
}
