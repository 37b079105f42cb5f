//! Locks through failovers, partitions, expired sessions and deleted nodes.

use std::cell::Cell;

use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use zabra_core::Op;
use zabra_lock::{Error, Mutex, Semaphore};
use zabra_testkit::{Ensemble, eventually, soon};

use crate::{LONG, PATH, SHORT, wait_for_line};

#[tokio::test]
async fn turns_never_overlap_while_leaders_die() {
    let ensemble = Ensemble::start(3).await;
    let (turns, last_token, is_over) = (Cell::new(0), Cell::new(0), Cell::new(false));
    let contend = async |_| {
        let (client, _) = ensemble.severable_client(LONG).await;
        while !is_over.get() {
            let guard = Mutex::new(&client, PATH).lock().await.unwrap();
            assert!(guard.token() > last_token.replace(guard.token()));
            client.sync().await.unwrap();
            assert_eq!(last_token.get(), guard.token());
            turns.update(|turns| turns + 1);
            guard.release().await.unwrap();
        }
    };
    let disturb = async {
        for _ in 0..3 {
            let (leader, target) = (ensemble.leader().await, turns.get() + 10);
            ensemble.stop(leader).await;
            eventually("more turns", async || turns.get() >= target).await;
            ensemble.restart(leader).await;
            ensemble.settle().await;
        }
        is_over.set(true);
    };
    join(join_all((0..4).map(contend)), disturb).await;
}

#[tokio::test]
async fn a_holder_that_is_cut_off_hears_of_it_before_its_successor_is_granted() {
    let ensemble = Ensemble::start(3).await;
    let (cut_off, cable) = ensemble.severable_client(SHORT).await;
    let guard = Mutex::new(&cut_off, PATH).lock().await.unwrap();
    let heard = tokio::spawn(guard.lost());
    cable.cut();

    let client = ensemble.client().await;
    let successor = soon("the successor's turn", Mutex::new(&client, PATH).lock()).await.unwrap();
    assert!(heard.is_finished() && !guard.is_held());
    assert!(successor.token() > guard.token());

    cable.mend();
    assert!(client.multi([guard.check()]).await.is_err());
    let refused = guard.multi([Op::create("/stale", "")]).await;
    assert_eq!(refused, Err(Error::Lost { path: PATH.into() }));
}

#[tokio::test]
async fn a_holder_on_a_deposed_leader_hears_of_it_before_its_successor_is_granted() {
    let ensemble = Ensemble::start(3).await;
    let leader = ensemble.leader().await;
    let stranded = ensemble.builder_through(&Default::default(), &ensemble.address(leader));
    let stranded = stranded.session_timeout(SHORT).connect().await.unwrap();
    let guard = Mutex::new(&stranded, PATH).lock().await.unwrap();
    let other = ensemble.servers().into_iter().find(|id| *id != leader).unwrap();
    ensemble.isolate(leader);

    let mutex = Mutex::new(&ensemble.client_of(other).await, PATH);
    let _successor = soon("the successor's turn", mutex.lock()).await.unwrap();
    assert!(guard.lost().now_or_never().is_some());
}

#[tokio::test]
async fn a_lost_reply_leaves_no_orphan() {
    let ensemble = Ensemble::start(3).await;
    let (client, cable) = ensemble.severable_client(LONG).await;
    let observer = ensemble.client().await;
    cable.cut_replies();
    let mutex = Mutex::new(&client, PATH);
    let locking = tokio::spawn(async move { mutex.lock().await });
    wait_for_line(&observer, 1).await;
    for id in ensemble.servers() {
        ensemble.restart(id).await;
        ensemble.settle().await;
    }
    cable.mend();

    let guard = soon("the lock", locking).await.unwrap().unwrap();
    assert_eq!(client.children(PATH).await.unwrap().len(), 1);
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_waiter_whose_session_expires_is_told_and_can_try_again() {
    let ensemble = Ensemble::start(3).await;
    let (holder, client) = (ensemble.client().await, ensemble.client().await);
    let guard = Mutex::new(&holder, PATH).lock().await.unwrap();
    let mutex = Mutex::new(&client, PATH);
    let expire = async {
        wait_for_line(&holder, 2).await;
        ensemble.expire(&client).await;
    };
    let (waited, ()) = join(mutex.lock(), expire).await;
    assert!(matches!(waited, Err(Error::Client(zabra_core::Error::SessionExpired { .. }))));
    drop(guard);
    assert!(soon("the lock", mutex.lock()).await.unwrap().is_held());
}

#[tokio::test]
async fn a_waiter_whose_node_was_deleted_is_not_granted_even_if_its_name_is_reused() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let mutex = Mutex::new(&client, PATH);
    for is_remade in [false, true] {
        let _guard = mutex.lock().await.unwrap();
        let meddle = async {
            wait_for_line(&client, 2).await;
            let line = mutex.contenders().await.unwrap();
            let mut ops = vec![Op::delete(&line[0].path), Op::delete(&line[1].path)];
            ops.push(Op::delete(PATH));
            if is_remade {
                ops.push(Op::create(format!("{PATH}/other"), "").with_parents());
                ops.push(Op::create(format!("{PATH}/lock-"), "").sequential());
            }
            client.multi(ops).await.unwrap();
        };
        let (waited, ()) = soon("the refusal", join(mutex.lock(), meddle)).await;
        assert_eq!(waited.unwrap_err(), Error::Lost { path: PATH.into() });
    }
}

#[tokio::test]
async fn a_permit_reaches_the_waiter_behind_a_dead_one_through_a_failover() {
    let ensemble = Ensemble::start(3).await;
    let (client, _) = ensemble.severable_client(LONG).await;
    let (doomed, cable) = ensemble.severable_client(SHORT).await;
    let semaphore = Semaphore::new(&client, PATH, 2);
    let held = [semaphore.acquire().await.unwrap(), semaphore.acquire().await.unwrap()];
    let acquire = |semaphore: Semaphore| tokio::spawn(async move { semaphore.acquire().await });
    let dead = acquire(Semaphore::new(&doomed, PATH, 2));
    wait_for_line(&client, 3).await;
    let next = acquire(semaphore.clone());
    wait_for_line(&client, 4).await;

    cable.cut();
    ensemble.stop(ensemble.leader().await).await;
    for guard in held {
        guard.release().await.unwrap();
    }
    let _permit = soon("a permit", next).await.unwrap().unwrap();
    assert!(soon("the refusal", dead).await.unwrap().is_err());
    wait_for_line(&client, 1).await;
    let last = semaphore.try_acquire().await.unwrap();
    assert!(last.is_some() && semaphore.try_acquire().await.unwrap().is_none());
}
