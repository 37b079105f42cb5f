//! The mutex while nothing fails.

use std::time::Duration;

use zabra_core::server::image::{Image, ImageNode, Life};
use zabra_core::{Acl, Op, Permissions, ServerId, Zxid};
use zabra_lock::{Error, Mutex, RwLock, Semaphore};
use zabra_testkit::{Ensemble, abandon_after, soon};

use crate::{LONG, PATH, wait_for_line};

#[tokio::test]
async fn contenders_are_served_in_order_with_rising_tokens() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let mutex = Mutex::new(&client, PATH);
    let mut guard = mutex.clone().label("0").lock().await.unwrap();
    let mut waiters = Vec::new();
    for number in 1..6 {
        let mutex = mutex.clone().label(number.to_string());
        waiters.push(tokio::spawn(async move { mutex.lock().await.unwrap() }));
        wait_for_line(&client, number + 1).await;
    }
    let line = mutex.contenders().await.unwrap();
    let shown: Vec<_> = line.iter().map(|one| (one.label[0], one.is_holder)).collect();
    assert_eq!(shown, b"012345".map(|label| (label, label == b'0')));

    // The one behind a waiter that leaves must go on waiting.
    waiters.remove(2).abort();
    wait_for_line(&client, 5).await;
    while !waiters.is_empty() {
        let holder = mutex.holder().await.unwrap().unwrap();
        assert_eq!((holder.token, holder.path.as_str()), (guard.token(), guard.path()));
        assert!(waiters.iter().all(|waiter| !waiter.is_finished()));
        guard.release().await.unwrap();
        guard = soon("the next turn", waiters.remove(0)).await.unwrap();
        assert!(guard.token() > holder.token);
    }
    drop(guard);
    wait_for_line(&client, 0).await;
}

#[tokio::test]
async fn trying_gives_up_and_leaves_the_line() {
    let ensemble = Ensemble::start(1).await;
    let mutex = Mutex::new(&ensemble.client().await, PATH);
    let guard = mutex.try_lock_for(Duration::ZERO).await.unwrap().unwrap();
    assert!(mutex.try_lock().await.unwrap().is_none());
    assert_eq!(mutex.contenders().await.unwrap().len(), 1);
    assert!(mutex.try_lock_for(Duration::from_millis(30)).await.unwrap().is_none());
    drop(guard);
    assert!(mutex.try_lock_for(LONG).await.unwrap().is_some());
}

#[tokio::test]
async fn a_future_dropped_at_any_point_leaves_no_node() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let (mutex, shared) = (Mutex::new(&client, PATH), RwLock::new(&client, PATH));
    let semaphore = Semaphore::new(&client, PATH, 1);
    for holders in 0..2 {
        let _held = if holders == 1 { Some(semaphore.acquire().await.unwrap()) } else { None };
        for polls in 1..6 {
            drop(abandon_after(polls, mutex.lock()).await);
            wait_for_line(&client, holders).await;
            drop(abandon_after(polls, shared.read()).await);
            wait_for_line(&client, holders).await;
            drop(abandon_after(polls, semaphore.acquire()).await);
            wait_for_line(&client, holders).await;
        }
    }
    abandon_after(1, mutex.lock().await.unwrap().release()).await;
    wait_for_line(&client, 0).await;
}

#[tokio::test]
async fn it_waits_for_curators_nodes_and_not_for_nested_locks() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let name = format!("{PATH}/_c_5d1c0f6e-2b7a-4c39-8e55-0a9d3f4b6c71-lock-");
    let curator = client.create(name, "").sequential().with_parents().owned().await.unwrap();
    let mut nested = Vec::new();
    for number in 0..9 {
        nested.push(Mutex::new(&client, format!("{PATH}/{number}")).lock().await.unwrap());
    }
    let mutex = Mutex::new(&client, PATH);
    assert!(mutex.try_lock().await.unwrap().is_none());
    curator.delete().await.unwrap();
    let guard = mutex.try_lock().await.unwrap().unwrap();
    assert_eq!(guard.path(), format!("{PATH}/lock-0000000011"));
    assert_eq!(mutex.holder().await.unwrap().unwrap().token, guard.token());
}

#[tokio::test]
async fn a_guarded_write_tells_its_own_failure_from_a_loss() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let guard = Mutex::new(&client, PATH).lock().await.unwrap();
    assert_eq!(guard.multi([Op::create("/total", "1")]).await.unwrap().len(), 1);
    let missing = zabra_core::Error::NoNode { path: "/absent".into() };
    assert_eq!(guard.multi([Op::set("/absent", "")]).await, Err(missing.into()));

    // Issued ahead of the guarded write, so only the server's check can refuse that.
    let deleted = client.delete(guard.path()).send();
    let lost = Error::Lost { path: PATH.into() };
    assert_eq!(guard.multi([Op::set("/total", "2")]).await, Err(lost.clone()));
    deleted.await.unwrap();
    assert_eq!(client.get("/total").await.unwrap().data, "1");
    soon("the loss", guard.lost()).await;
    assert_eq!(guard.release().await, Err(lost));
}

#[tokio::test]
async fn nodes_take_the_acl_and_bad_paths_are_named() {
    let ensemble = Ensemble::start(1).await;
    let owner = ensemble.client_builder().login("ann", "secret").connect().await.unwrap();
    let acl = [Acl::digest("ann", "secret", Permissions::ALL)];
    let guard = Mutex::new(&owner, PATH).acl(acl.clone()).lock().await.unwrap();
    assert_eq!(owner.acl(guard.path()).await.unwrap().0, acl);
    let refused = Mutex::new(&ensemble.client().await, PATH).lock().await;
    assert!(matches!(refused, Err(Error::Client(zabra_core::Error::Denied { .. }))));

    let refused = Mutex::new(&owner, "/locks/").lock().await.unwrap_err();
    assert!(refused.to_string().starts_with("bad path \"/locks/\""), "{refused}");
}

#[tokio::test]
async fn the_line_keeps_its_order_where_narrower_counters_would_wrap() {
    for boundary in [1 << 31, 1 << 32, 10_000_000_000] {
        let ensemble = Ensemble::builder(1).build();
        let mut image = Image::new();
        image.add_node(ImageNode {
            path: "/old".to_owned(),
            data: None,
            acl: vec![Acl::anyone(Permissions::ALL)],
            life: Life::Persistent,
            czxid: Zxid(1),
            mzxid: Zxid(1),
            pzxid: Zxid(1),
            ctime: 0,
            mtime: 0,
            version: 0,
            aversion: 0,
            children_created: boundary - 1,
        });
        let directory = ensemble.data_dir(ServerId(1));
        image.install(directory, directory).unwrap();
        ensemble.restart(ServerId(1)).await;

        let mutex = Mutex::new(&ensemble.client().await, "/old");
        let guard = mutex.lock().await.unwrap();
        assert_eq!(guard.path(), format!("/old/lock-{:010}", boundary - 1));
        assert!(mutex.try_lock().await.unwrap().is_none());
        guard.release().await.unwrap();
        let next = mutex.lock().await.unwrap();
        assert_eq!(next.path(), format!("/old/lock-{:010}", boundary + 1));
    }
}
