//! Listing and closing sessions.

use zabra_core::protocol::MAX_PAGE_SESSIONS;
use zabra_core::server::{Caller, Dialect};
use zabra_core::{Client, Error, Identity, SessionId, SessionInfo, protocol::Hello};
use zabra_testkit::{Ensemble, eventually, soon};

use crate::support::{FIRST, SHORT, alone, exists, followers};

async fn info(client: &Client, id: SessionId) -> SessionInfo {
    client.admin().sessions().await.unwrap().into_iter().find(|it| it.id == id).unwrap()
}

#[tokio::test]
async fn any_server_lists_the_clients_of_all() {
    let ensemble = Ensemble::builder(3).observers(1).start().await;
    let mut clients = Vec::new();
    for id in ensemble.servers() {
        let builder = ensemble.builder_through(&Default::default(), &ensemble.address(id));
        let client = builder.login("ann", "secret").connect().await.unwrap();
        client.create(format!("/{id}"), "").ephemeral().await.unwrap();
        clients.push((id, client.watch("/").await.unwrap(), client));
    }
    for (_, _, asker) in &clients {
        for (server, _, client) in &clients {
            let session = info(asker, client.session().await.unwrap().id()).await;
            let seen = session.client.unwrap();
            assert_eq!((seen.server, session.ephemerals, seen.watches), (*server, 1, 1));
            assert_eq!(seen.identities, ["digest:ann"]);
            assert_eq!(seen.process.unwrap().pid, std::process::id());
            assert!(seen.is_connected && seen.requests >= 3);
            assert!(seen.address.starts_with("127.0.0.1:"), "{}", seen.address);
        }
    }
}

#[tokio::test]
async fn a_long_list_is_whole_and_remembers_clients_that_have_left() {
    let (ensemble, client) = alone().await;
    let mut opening = tokio::task::JoinSet::new();
    for _ in 0..MAX_PAGE_SESSIONS + 10 {
        let (address, server) = ([10, 0, 0, 7].into(), ensemble.handle(FIRST));
        let caller = Caller { address, certified_name: None, dialect: Dialect::Native };
        let hello = Hello::Open { timeout_ms: 120_000 };
        opening.spawn(async move { server.attach(caller, hello).await.unwrap().0.session });
    }
    let mut opened = opening.join_all().await;
    opened.sort();
    let has_left = |it: &SessionInfo| {
        it.client.as_ref().is_some_and(|it| !it.is_connected && it.address == "10.0.0.7")
    };
    let listed = client.admin().sessions().await.unwrap().into_iter().filter(has_left);
    assert_eq!(listed.map(|it| it.id).collect::<Vec<_>>(), opened);
}

#[tokio::test]
async fn a_server_that_does_not_answer_leaves_only_its_own_clients_unnamed() {
    let ensemble = Ensemble::start(3).await;
    let (leader, lost) = (ensemble.leader().await, followers(&ensemble).await[0]);
    let (asker, client) = (ensemble.client_of(leader).await, ensemble.client_of(lost).await);
    let ids = [asker.session().await.unwrap().id(), client.session().await.unwrap().id()];
    ensemble.isolate(lost);
    let processes = soon("the census", asker.processes(&ids)).await.unwrap();
    assert!(processes[0].is_some() && processes[1].is_none());
}

#[tokio::test]
async fn a_closed_session_tells_its_client_and_loses_its_nodes() {
    let ensemble = Ensemble::start(3).await;
    let operator = ensemble.client().await;
    let (client, _cable) = ensemble.severable_client(SHORT).await;
    let session = client.session().await.unwrap();
    session.create("/held", "").ephemeral().await.unwrap();

    soon("the close", operator.admin().close_session(session.id())).await.unwrap();
    assert!(operator.exists("/held").await.unwrap().is_none());
    soon("the client to hear", session.ended()).await;
    assert_ne!(client.session().await.unwrap().id(), session.id());
    let again = operator.admin().close_session(session.id()).await;
    assert!(matches!(again, Err(Error::Declined { reason }) if reason.contains("no session")));
    assert_eq!(operator.admin().status().await.unwrap().expired_sessions, 0);
}

#[tokio::test]
async fn a_client_that_cannot_hear_of_the_close_loses_its_lease_first() {
    let ensemble = Ensemble::start(3).await;
    let operator = ensemble.client().await;
    let (client, cable) = ensemble.severable_client(SHORT).await;
    let session = client.session().await.unwrap();
    session.create("/held", "").ephemeral().await.unwrap();
    let lease = session.lease().await.unwrap();
    cable.cut_replies();
    soon("the close", operator.admin().close_session(session.id())).await.unwrap();
    assert!(!lease.is_live() && !exists(&operator, "/held").await);
}

#[tokio::test]
async fn a_close_outlasts_its_leader() {
    let ensemble = Ensemble::start(3).await;
    let (leader, follower) = (ensemble.leader().await, followers(&ensemble).await[0]);
    let (operator, observer) = (ensemble.client_of(follower).await, ensemble.client().await);
    let (client, _cable) = ensemble.severable_client(2 * SHORT).await;
    let id = client.session().await.unwrap().id();
    let closing = tokio::spawn(async move { operator.admin().close_session(id).await });
    let is_open = async || {
        let sessions = observer.admin().sessions().await.unwrap();
        sessions.iter().any(|it| it.id == id && !it.is_closing)
    };
    eventually("the order is taken", async || !is_open().await).await;
    ensemble.stop(leader).await;
    soon("the close", closing).await.unwrap().unwrap();
    assert!(observer.admin().sessions().await.unwrap().iter().all(|it| it.id != id));
}

#[tokio::test]
async fn only_the_superuser_lists_and_closes() {
    let digest = Identity::digest(b"root:secret").id;
    let builder = Ensemble::builder(1).configure(move |it| it.super_digest = Some(digest.clone()));
    let ensemble = builder.start().await;
    let root = ensemble.client_builder().login("root", "secret").connect().await.unwrap();
    let (client, id) = (ensemble.client().await, root.session().await.unwrap().id());
    assert!(matches!(client.admin().sessions().await, Err(Error::Denied { .. })));
    assert!(matches!(client.admin().close_session(id).await, Err(Error::Denied { .. })));
    assert_eq!(root.admin().sessions().await.unwrap().len(), 2);
    assert!(client.processes(&[id]).await.unwrap()[0].is_some());
}
