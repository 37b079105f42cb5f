//! Standing, ruling and observing.

use std::sync::{Arc, Mutex};

use tokio::sync::mpsc;
use zabra_core::{Acl, Client, Permissions};
use zabra_election::{Election, Error, Observer, Standing};
use zabra_testkit::{Ensemble, abandon_after, eventually, soon};

use crate::{LONG, SHORT};

const PATH: &str = "/elections/scheduler";

async fn wait_for_candidates(client: &Client, count: usize) {
    let line = zabra_lock::Mutex::new(client, PATH);
    eventually("the candidates", async || line.contenders().await.unwrap().len() == count).await;
}

async fn wait_for_master(observer: &mut Observer<Standing>, value: Option<&str>) {
    let is_wanted = |standing: Standing| {
        let shown = standing.master.as_ref().map(|master| &*master.value);
        !standing.is_stale && shown == value.map(str::as_bytes)
    };
    soon("the master", async { while !is_wanted(observer.next().await.unwrap()) {} }).await;
}

#[tokio::test]
async fn observers_follow_the_master_and_its_value_through_a_failover() {
    let ensemble = Ensemble::start(3).await;
    let (client, _) = ensemble.severable_client(LONG).await;
    let election = Election::new(&client, PATH);
    let mut observer = election.observe().await.unwrap();
    assert_eq!(observer.next().await.unwrap().master, None);

    let first = election.clone().value("a").campaign().await.unwrap();
    let rival = election.clone().value("b");
    let second = tokio::spawn(async move { rival.campaign().await.unwrap() });
    wait_for_candidates(&client, 2).await;
    wait_for_master(&mut observer, Some("a")).await;

    ensemble.stop(ensemble.leader().await).await;
    first.publish("a, ready").await.unwrap();
    wait_for_master(&mut observer, Some("a, ready")).await;
    let master = election.master().await.unwrap().unwrap();
    assert_eq!((master.token, &*master.value), (first.token(), &b"a, ready"[..]));
    assert!(first.is_held() && !second.is_finished());

    first.resign().await.unwrap();
    let second = soon("the second term", second).await.unwrap();
    assert!(second.token() > master.token);
    wait_for_master(&mut observer, Some("b")).await;
    drop(second);
    wait_for_master(&mut observer, None).await;
}

/// Marks the time from the start of a master's work until that work is dropped.
struct Reign(Arc<Mutex<u32>>);

impl Drop for Reign {
    fn drop(&mut self) {
        *self.0.lock().unwrap() -= 1;
    }
}

#[tokio::test]
async fn work_never_overlaps_while_masters_are_cut_off_and_stand_again() {
    let ensemble = Ensemble::start(3).await;
    let observer = ensemble.client().await;
    let (started, mut starts) = mpsc::unbounded_channel();
    let masters = Arc::new(Mutex::new(0));
    let mut cables = Vec::new();
    for candidate in 0..2 {
        let (client, cable) = ensemble.severable_client(SHORT).await;
        let (started, masters) = (started.clone(), masters.clone());
        cables.push(cable);
        tokio::spawn(async move {
            let election = Election::new(&client, PATH);
            let work = election.run(async move |term| {
                *masters.lock().unwrap() += 1;
                let _reign = Reign(masters.clone());
                started.send((candidate, term.token(), *masters.lock().unwrap())).unwrap();
                std::future::pending::<()>().await;
            });
            work.await
        });
    }
    let (mut master, mut token, _) = soon("a first master", starts.recv()).await.unwrap();
    for _ in 0..2 {
        wait_for_candidates(&observer, 2).await;
        cables[master].cut();
        let (next, next_token, at_once) = soon("a successor", starts.recv()).await.unwrap();
        assert!(next_token > token);
        assert_eq!(at_once, 1);
        cables[master].mend();
        (master, token) = (next, next_token);
    }
}

#[tokio::test]
async fn finished_work_resigns_and_gives_its_result() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let election = Election::new(&client, PATH);
    let mut terms = 0;
    let work = election.run(async |term| {
        terms += 1;
        if terms == 1 {
            ensemble.expire(&client).await;
            std::future::pending::<()>().await;
        }
        term.token()
    });
    assert!(soon("the second term", work).await.unwrap() > 0);
    assert_eq!((terms, election.master().await.unwrap()), (2, None));
}

#[tokio::test]
async fn a_candidate_stands_again_after_expiry_unless_it_is_tied_to_the_session() {
    let ensemble = Ensemble::start(1).await;
    let (other, client) = (ensemble.client().await, ensemble.client().await);
    let term = Election::new(&other, PATH).campaign().await.unwrap();
    let campaign = |election: Election| tokio::spawn(async move { election.campaign().await });
    let free = campaign(Election::new(&client, PATH));
    let session = client.session().await.unwrap();
    let tied = campaign(Election::new(&session, PATH));
    wait_for_candidates(&other, 3).await;

    ensemble.expire(&client).await;
    let refused = soon("the refusal", tied).await.unwrap();
    assert!(matches!(refused, Err(Error::Client(zabra_core::Error::SessionExpired { .. }))));
    drop(term);
    assert!(soon("the term", free).await.unwrap().unwrap().is_held());
}

#[tokio::test]
async fn a_future_dropped_at_any_point_leaves_no_candidate() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let election = Election::new(&client, PATH);
    for polls in 1..6 {
        abandon_after(polls, election.run(async |_| std::future::pending::<()>().await)).await;
        wait_for_candidates(&client, 0).await;
    }
}

#[tokio::test]
async fn an_acl_lets_others_observe_but_not_stand() {
    let ensemble = Ensemble::start(1).await;
    let owner = ensemble.client_builder().login("ann", "secret").connect().await.unwrap();
    let acl = [Acl::creator(Permissions::ALL), Acl::anyone(Permissions::READ)];
    let term = Election::new(&owner, PATH).acl(acl).campaign().await.unwrap();
    let stranger = Election::new(&ensemble.client().await, PATH);
    assert_eq!(stranger.master().await.unwrap().unwrap().token, term.token());
    let refused = soon("the refusal", stranger.campaign()).await;
    assert!(matches!(refused, Err(Error::Client(zabra_core::Error::Denied { .. }))));
}

#[tokio::test]
async fn work_that_owns_its_state_can_be_spawned() {
    let ensemble = Ensemble::start(1).await;
    let election = Election::new(&ensemble.client().await, "/spawned");
    let jobs = String::from("jobs");
    let task =
        tokio::spawn(
            async move { election.run(async move |term| term.publish(&jobs).await).await },
        );
    assert_eq!(task.await.unwrap(), Ok(Ok(())));
}
