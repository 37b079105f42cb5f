//! Finding locks, and the processes behind them.

use zabra_core::{Acl, Op};
use zabra_lock::{Mutex, search};
use zabra_testkit::Ensemble;

use crate::PATH;

#[tokio::test]
async fn a_search_tells_the_truth_or_where_it_did_not_look() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let create = |path: &str| Op::create(path, "").with_parents();
    client.multi((0..300).map(|index| create(&format!("/many/{index}")))).await.unwrap();
    let unreadable: Acl = "world:anyone:c".parse().unwrap();
    let others = [
        create("/disk/block-0000000000"),
        create("/private").acl([unreadable]),
        create("/kazoo/9f1c").ephemeral(),
        create("/kazoo-__lock__/77ab__lock__0000000000").ephemeral(),
        create("/curator/leases/_c_1-lease-0000000000").ephemeral(),
        create("/curator/locks/_c_2-lock-0000000000").ephemeral(),
        create("/calm/9f1d").ephemeral(),
        create("/calm-__lock__"),
    ];
    client.multi(others).await.unwrap();
    let paths = ["/many/299", "/disk/block-0000000000/inner"];
    let mut guards = Vec::new();
    for path in paths {
        guards.push(Mutex::new(&client, path).lock().await.unwrap());
    }

    let found = search(&client, "/").await.unwrap();
    assert_eq!(found.locks.iter().map(|lock| &lock.path).collect::<Vec<_>>(), paths);
    assert_eq!(found.locks[0].contenders[0].token, guards[0].token());
    let skipped: Vec<_> = found.skipped.iter().map(|skipped| &skipped.path).collect();
    assert_eq!(
        skipped,
        ["/private", "/kazoo-__lock__", "/calm-__lock__", "/curator/leases", "/curator/locks"]
    );
    assert_eq!(search(&client, "/absent").await.unwrap(), Default::default());
}

#[tokio::test]
async fn a_search_that_runs_out_of_room_says_so() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let nodes = (0..4100).map(|index| Op::create(format!("/wide/{index}"), "").with_parents());
    client.multi(nodes).await.unwrap();
    assert_eq!(search(&client, "/").await.unwrap().skipped[0].path, "/wide");
}

#[tokio::test]
async fn a_holder_is_named_in_each_of_its_sessions() {
    let ensemble = Ensemble::start(3).await;
    let client = ensemble.client_builder().name("send-orders").connect().await.unwrap();
    let other = ensemble.client().await;
    for _ in 0..2 {
        let guard = Mutex::new(&client, PATH).lock().await.unwrap();
        let holder = search(&other, PATH).await.unwrap().locks.remove(0).contenders.remove(0);
        let process = holder.process.unwrap();
        assert_eq!((&*process.command, process.pid), ("send-orders", std::process::id()));
        ensemble.expire(&client).await;
        guard.session().ended().await;
    }
}
