//! Rounds that start and finish together.

use std::cell::RefCell;

use futures_util::future::{join, join_all, try_join_all};
use zabra_barrier::{DoubleBarrier, Error};
use zabra_core::{Acl, Client, Permissions};
use zabra_testkit::{Ensemble, abandon_after, eventually, soon};

use crate::{LONG, PATH, SHORT};

async fn wait_for_present(client: &Client, count: u64) {
    eventually(&format!("{count} members"), async || {
        let present = client.exists(format!("{PATH}/rounds/0/present")).linearizable().await;
        present.unwrap().map_or(0, |present| present.num_children) == count
    })
    .await;
}

#[tokio::test]
async fn members_keep_in_step_round_after_round_through_a_failover() {
    let ensemble = Ensemble::start(3).await;
    // For each round, how many have come, and how many have finished.
    let counts = RefCell::new([(0, 0); 6]);
    let member = async |number| {
        let (client, _) = ensemble.severable_client(LONG).await;
        let barrier = DoubleBarrier::new(&client, PATH, 5);
        for index in 0..6 {
            counts.borrow_mut()[index].0 += 1;
            let round = barrier.enter().await.unwrap();
            assert_eq!((round.number(), counts.borrow()[index].0), (index as u64, 5));
            if (number, index) == (0, 2) {
                ensemble.stop(ensemble.leader().await).await;
            }
            counts.borrow_mut()[index].1 += 1;
            round.leave().await.unwrap();
            assert_eq!(counts.borrow()[index].1, 5);
        }
    };
    soon("every round", join_all((0..5).map(member))).await;
    let (client, rounds) = (ensemble.client().await, format!("{PATH}/rounds"));
    eventually("no trace", async || client.children(&rounds).await.unwrap().is_empty()).await;
}

#[tokio::test]
async fn a_crowd_is_split_into_full_rounds() {
    let ensemble = Ensemble::start(1).await;
    let barrier = DoubleBarrier::new(&ensemble.client().await, PATH, 3);
    let rounds = soon("the rounds", try_join_all((0..12).map(|_| barrier.enter()))).await.unwrap();
    let mut numbers: Vec<u64> = rounds.iter().map(|round| round.number()).collect();
    numbers.sort();
    assert_eq!(numbers, [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]);
    soon("the ends", try_join_all(rounds.into_iter().map(|round| round.leave()))).await.unwrap();
}

#[tokio::test]
async fn one_who_dies_before_the_start_is_not_counted() {
    let ensemble = Ensemble::start(1).await;
    let (doomed, client) = (ensemble.client().await, ensemble.client().await);
    let die = async {
        wait_for_present(&client, 1).await;
        ensemble.expire(&doomed).await;
    };
    let (entered, ()) = join(DoubleBarrier::new(&doomed, PATH, 2).enter(), die).await;
    assert!(matches!(entered, Err(Error::Client(zabra_core::Error::SessionExpired { .. }))));

    let barrier = DoubleBarrier::new(&client, PATH, 2);
    for polls in 1..8 {
        assert!(abandon_after(polls, barrier.enter()).await.is_none());
        wait_for_present(&client, 0).await;
    }
    let pass = async || barrier.enter().await?.leave().await;
    assert_eq!(soon("the round", join(pass(), pass())).await, (Ok(()), Ok(())));
}

#[tokio::test]
async fn all_who_leave_hear_how_many_died_in_the_round() {
    let ensemble = Ensemble::start(3).await;
    let (cut_off, cable) = ensemble.severable_client(SHORT).await;
    let client = ensemble.client().await;
    let enter = async |client| DoubleBarrier::new(client, PATH, 5).enter().await;
    let members = [&cut_off, &client, &client, &client, &client].map(enter);
    let mut rounds = soon("the start", try_join_all(members)).await.unwrap().into_iter();

    let _stranded = rounds.next();
    cable.cut();
    drop(rounds.next());
    // One who stops waiting has still finished.
    abandon_after(1, rounds.next().unwrap().leave()).await;
    let broken = Err(Error::Broken { path: PATH.into(), missing: 2, members: 5 });
    let verdicts = soon("the end", join_all(rounds.map(|round| round.leave()))).await;
    assert_eq!(verdicts, [broken.clone(), broken]);
}

#[tokio::test]
async fn wrong_sizes_and_strangers_are_refused() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client_builder().login("ann", "secret").connect().await.unwrap();
    let acl = [Acl::creator(Permissions::ALL)];
    let barrier = |members| DoubleBarrier::new(&client, PATH, members).acl(acl.clone());
    assert!(matches!(barrier(0).enter().await, Err(Error::BadSize { .. })));
    let waiting = barrier(3);
    tokio::spawn(async move { waiting.enter().await });
    wait_for_present(&client, 1).await;
    assert!(matches!(barrier(2).enter().await, Err(Error::Mismatch { members: 2, .. })));

    let refused = DoubleBarrier::new(&ensemble.client().await, PATH, 3).enter().await;
    assert!(matches!(refused, Err(Error::Client(zabra_core::Error::Denied { .. }))));
}
