use std::collections::BTreeSet;

use futures_util::future::join_all;
use zabra_core::{Acl, Permissions};
use zabra_naming::{Error, Names};
use zabra_testkit::Ensemble;

#[tokio::test]
async fn a_name_can_have_a_value_and_names_below_it() {
    let ensemble = Ensemble::start(1).await;
    let names = Names::new(&ensemble.client().await);
    assert!(names.list("").await.unwrap().is_empty());
    names.bind("db/orders/primary", "").await.unwrap();
    assert_eq!(names.lookup("/db/orders/primary/").await.unwrap().unwrap(), "");
    assert_eq!(names.lookup("db").await.unwrap(), None);
    assert!(matches!(names.unbind("db").await, Err(Error::NotBound { .. })));

    names.bind("db", "one").await.unwrap();
    assert!(matches!(names.bind("db", "two").await, Err(Error::AlreadyBound { .. })));
    names.rebind("db", "two").await.unwrap();
    assert_eq!(names.lookup("db").await.unwrap().unwrap(), "two");
    names.unbind("db").await.unwrap();
    assert_eq!(names.list("db").await.unwrap(), ["orders"]);
    names.unbind("db/orders/primary").await.unwrap();
    assert!(names.list("").await.unwrap().is_empty());

    for bad in ["", "/", "a//b", "../services", "a/ b", "a\n"] {
        assert!(matches!(names.bind(bad, "").await, Err(Error::BadName { .. })), "{bad:?}");
    }
}

#[tokio::test]
async fn one_of_many_binds_wins_and_no_name_is_allocated_twice() {
    let ensemble = Ensemble::start(3).await;
    let mut rivals = Vec::new();
    for server in ensemble.servers() {
        rivals.extend(vec![Names::new(&ensemble.client_of(server).await); 4]);
    }
    let binds = join_all(rivals.iter().map(|names| names.bind("one/name", ""))).await;
    let losers = binds.iter().filter(|bind| matches!(bind, Err(Error::AlreadyBound { .. })));
    assert_eq!((binds.iter().flatten().count(), losers.count()), (1, rivals.len() - 1));

    rivals[0].bind("worker/2", "by hand").await.unwrap();
    let mut seen = BTreeSet::from(["worker/2".to_owned()]);
    for _ in 0..2 {
        for name in join_all(rivals.iter().map(|names| names.allocate("worker/", ""))).await {
            rivals[0].unbind(name.as_ref().unwrap()).await.unwrap();
            assert!(seen.insert(name.unwrap()));
        }
    }
}

#[tokio::test]
async fn an_acl_guards_its_own_names_and_no_others() {
    let ensemble = Ensemble::start(1).await;
    let owner = ensemble.client_builder().login("ann", "pw").connect().await.unwrap();
    let guarded = Names::new(&owner).acl([Acl::creator(Permissions::ALL)]);
    guarded.bind("ann/key", "x").await.unwrap();
    let stranger = Names::new(&ensemble.client().await);
    let denied = stranger.lookup("ann/key").await;
    assert!(matches!(denied, Err(Error::Client(zabra_core::Error::Denied { .. }))));
    stranger.bind("bob", "y").await.unwrap();
}
