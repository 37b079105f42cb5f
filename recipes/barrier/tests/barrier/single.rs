//! The barrier that one party raises and lowers.

use tokio::task::JoinHandle;
use zabra_barrier::{Barrier, Result};
use zabra_core::{Acl, Client, Op, Permissions};
use zabra_testkit::{Ensemble, eventually, soon};

use crate::PATH;

fn wait(client: &Client) -> JoinHandle<Result<()>> {
    let barrier = Barrier::new(client, PATH);
    tokio::spawn(async move { barrier.wait().await })
}

#[tokio::test]
async fn it_stays_raised_when_its_raiser_dies_and_waiters_outlast_their_sessions() {
    let ensemble = Ensemble::start(3).await;
    let (raiser, client) = (ensemble.client().await, ensemble.client().await);
    let barrier = Barrier::new(&client, PATH);
    soon("an open gate", barrier.wait()).await.unwrap();
    assert!(Barrier::new(&raiser, PATH).raise().await.unwrap());
    assert!(!barrier.raise().await.unwrap());

    let waiter = wait(&client);
    raiser.close().await;
    ensemble.stop(ensemble.leader().await).await;
    assert!(barrier.is_raised().await.unwrap());
    ensemble.expire(&client).await;
    assert!(barrier.is_raised().await.unwrap() && !waiter.is_finished());

    assert!(barrier.lower().await.unwrap());
    soon("the waiter", waiter).await.unwrap().unwrap();
    assert!(!barrier.lower().await.unwrap());
}

#[tokio::test]
async fn a_waiter_passes_however_briefly_it_is_lowered() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let acl = [Acl::anyone(Permissions::READ | Permissions::CREATE | Permissions::DELETE)];
    Barrier::new(&client, PATH).acl(acl.clone()).raise().await.unwrap();
    assert_eq!(client.acl(PATH).await.unwrap().0, acl);

    let (waiter, server) = (wait(&client), ensemble.leader().await);
    eventually("the watch", async || ensemble.status(server).await.watches == 1).await;
    client.multi([Op::delete(PATH), Op::create(PATH, "")]).await.unwrap();
    soon("the waiter", waiter).await.unwrap().unwrap();
}
