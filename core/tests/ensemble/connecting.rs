//! A client that cannot have what it asks for is told so, without waiting for a timeout.

use std::time::Duration;

use zabra_core::{Acl, ClientBuilder, Error, Permissions};
use zabra_testkit::{Ensemble, eventually, soon};

const FOREVER: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn a_client_fails_once_every_server_is_full_and_gets_in_when_there_is_room() {
    for (sessions, connections) in [(3, 100), (100, 1)] {
        let builder = Ensemble::builder(3).configure(move |config| {
            (config.limits.max_sessions, config.limits.max_connections) = (sessions, connections);
        });
        let (ensemble, mut residents) = (builder.start().await, Vec::new());
        for id in ensemble.servers() {
            residents.push(ensemble.client_of(id).await);
        }
        ensemble.settle().await;
        let patient = ensemble.client_builder().connect_timeout(FOREVER);
        let late = patient.clone().connect_lazily().unwrap();
        for error in [
            soon("a refusal", patient.connect()).await.err(),
            soon("a refusal", late.exists("/")).await.err(),
        ] {
            let Some(Error::Unavailable { cause }) = error else { panic!("{error:?}") };
            assert_eq!(cause.matches("at its limit").count(), 3, "{cause}");
        }
        residents[0].close().await;
        eventually("a client gets in", async || late.exists("/").await.is_ok()).await;
    }
}

#[tokio::test]
async fn a_client_waits_while_a_server_has_not_said_that_it_is_full() {
    let ensemble = Ensemble::builder(3).configure(|c| c.limits.max_connections = 1).start().await;
    let leader = ensemble.leader().await;
    let absent = ensemble.servers().into_iter().find(|id| *id != leader).unwrap();
    ensemble.stop(absent).await;
    let mut residents = Vec::new();
    for id in ensemble.servers().into_iter().filter(|id| *id != absent) {
        residents.push(ensemble.client_of(id).await);
    }
    let waiting = tokio::spawn(ensemble.client_builder().connect_timeout(FOREVER).connect());
    let hasty = ensemble.client_builder().connect_timeout(Duration::from_secs(1));
    assert!(matches!(hasty.connect().await, Err(Error::Unavailable { .. })));
    ensemble.restart(absent).await;
    soon("a session", waiting).await.unwrap().unwrap();
}

#[tokio::test]
async fn logins_work_up_to_their_limits_and_are_refused_past_them() {
    let ensemble = Ensemble::start(1).await;
    let longest = "p".repeat(1024 - "ann:".len());
    let guarded = [Acl::digest("ann", &longest, Permissions::ALL)];
    ensemble.client().await.create("/guarded", "").acl(guarded).await.unwrap();
    let with_others = |count: usize| {
        (0..count).fold(ensemble.client_builder(), |it, n| it.login("other", &n.to_string()))
    };
    let client = with_others(31).login("ann", &longest).connect().await.unwrap();
    client.get("/guarded").await.unwrap();

    let mistake = |builder: ClientBuilder| match builder.connect_lazily().err() {
        Some(Error::Invalid { mistake }) => mistake,
        other => panic!("{other:?}"),
    };
    assert!(mistake(with_others(33)).contains("32 logins"));
    assert!(mistake(with_others(0).login("anne", &longest)).contains("1,024 bytes"));
}
