//! The read-write lock and the semaphore.

use std::cell::Cell;

use futures_util::future::{join_all, try_join_all};
use zabra_lock::{Error, RwLock, Semaphore};
use zabra_testkit::{Ensemble, soon};

use crate::{PATH, holders, wait_for_line};

#[tokio::test]
async fn readers_share_and_nobody_overtakes_a_writer() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let lock = RwLock::new(&client, PATH);
    let mut readers = try_join_all((0..12).map(|_| lock.read())).await.unwrap();
    assert!(lock.try_write().await.unwrap().is_none());

    let (writing, reading) = (lock.clone(), lock.clone());
    let writer = tokio::spawn(async move { writing.write().await.unwrap() });
    wait_for_line(&client, 13).await;
    let late = tokio::spawn(async move { try_join_all((0..12).map(|_| reading.read())).await });
    wait_for_line(&client, 25).await;
    assert!(lock.try_read().await.unwrap().is_none());
    assert_eq!(holders(&client).await, [[true; 12].as_slice(), &[false; 13]].concat());

    readers.truncate(1);
    wait_for_line(&client, 14).await;
    assert!(!writer.is_finished());
    drop(readers);
    let writer = soon("the writer's turn", writer).await.unwrap();
    assert!(lock.try_read().await.unwrap().is_none() && !late.is_finished());
    drop(writer);
    let _late = soon("the late readers' turn", late).await.unwrap().unwrap();
    assert_eq!(holders(&client).await, [true; 12]);
}

#[tokio::test]
async fn a_writer_never_overlaps_anyone() {
    let ensemble = Ensemble::start(3).await;
    let (readers, writers) = (Cell::new(0), Cell::new(0));
    let contend = async |number: u64| {
        let client = ensemble.client().await;
        let lock = RwLock::new(&client, PATH);
        for turn in 0..10 {
            let is_writer = (number + turn).is_multiple_of(4);
            let _guard = if is_writer { lock.write().await } else { lock.read().await }.unwrap();
            let count = if is_writer { &writers } else { &readers };
            count.update(|count| count + 1);
            client.sync().await.unwrap();
            assert!(writers.get() == 0 || (writers.get(), readers.get()) == (1, 0));
            count.update(|count| count - 1);
        }
    };
    soon("every turn", join_all((0..8).map(contend))).await;
}

#[tokio::test]
async fn any_holder_of_a_permit_admits_the_first_waiter() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let semaphore = Semaphore::new(&client, PATH, 3);
    let mut held = try_join_all((0..3).map(|_| semaphore.acquire())).await.unwrap();
    assert!(semaphore.try_acquire().await.unwrap().is_none());
    let mut waiters = Vec::new();
    for length in 4..10 {
        let semaphore = semaphore.clone();
        waiters.push(tokio::spawn(async move { semaphore.acquire().await.unwrap() }));
        wait_for_line(&client, length).await;
    }
    assert_eq!(holders(&client).await, [[true; 3].as_slice(), &[false; 6]].concat());
    for released in [1, 0, 2] {
        assert!(waiters.iter().all(|waiter| !waiter.is_finished()));
        held.remove(released).release().await.unwrap();
        held.push(soon("a permit", waiters.remove(0)).await.unwrap());
    }
    drop(held);
    let last = soon("three permits at once", try_join_all(waiters)).await.unwrap();
    assert!(last.iter().all(|permit| permit.is_held()));
}

#[tokio::test]
async fn holders_never_outnumber_the_permits() {
    let ensemble = Ensemble::start(3).await;
    let inside = Cell::new(0);
    let contend = async |_| {
        let client = ensemble.client().await;
        for _ in 0..10 {
            let _permit = Semaphore::new(&client, PATH, 3).acquire().await.unwrap();
            inside.update(|count| count + 1);
            client.sync().await.unwrap();
            assert!(inside.replace(inside.get() - 1) <= 3);
        }
    };
    soon("every turn", join_all((0..10).map(contend))).await;
}

#[tokio::test]
async fn a_wrong_number_of_permits_is_refused() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let acquire = async |permits| Semaphore::new(&client, PATH, permits).acquire().await;
    assert!(matches!(acquire(0).await, Err(Error::BadPermits { .. })));
    assert!(matches!(acquire(4001).await, Err(Error::BadPermits { .. })));
    let _held = acquire(4000).await.unwrap();
    assert!(matches!(acquire(2).await, Err(Error::Mismatch { permits: 2, .. })));
    wait_for_line(&client, 1).await;
}
