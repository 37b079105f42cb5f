//! What watches hear, in which order, and across reconnects.

use std::time::Duration;

use zabra_core::EventKind::{Changed, ChildrenChanged, Created, Deleted, Resync};
use zabra_core::{Acl, Error, Event, OneShot, Op, Permissions};
use zabra_testkit::{Ensemble, eventually, soon};

use crate::support::*;

/// The event, if it has arrived.
async fn fired(watch: &mut OneShot) -> Option<Event> {
    tokio::time::timeout(Duration::ZERO, watch).await.ok().map(Result::unwrap)
}

#[tokio::test]
async fn a_one_shot_watch_hears_only_its_kind_of_change_and_before_the_reply() {
    let (_ensemble, client) = alone().await;
    let (_, mut birth) = client.exists("/a").watch().await.unwrap();
    let born = client.create("/a", "same").await.unwrap().stat.czxid;
    let event = fired(&mut birth).await.unwrap();
    assert_eq!((event.kind, event.path.as_str(), event.zxid), (Created, "/a", born));

    let (_, mut data) = client.get("/a").watch().await.unwrap();
    client.create("/a/b", "").await.unwrap();
    client.set_acl("/a", [Acl::anyone(Permissions::ALL)]).await.unwrap();
    assert_eq!(fired(&mut data).await, None);
    let (_, mut children) = client.list("/a").watch().await.unwrap();
    client.set("/a", "same").await.unwrap();
    assert_eq!(fired(&mut data).await.unwrap().kind, Changed);
    assert_eq!(fired(&mut children).await, None);
    client.delete("/a/b").await.unwrap();
    assert_eq!(fired(&mut children).await.unwrap().kind, ChildrenChanged);

    let (_, mut data) = client.get("/a").watch().await.unwrap();
    let (_, mut children) = client.list("/a").watch().await.unwrap();
    client.delete("/a").await.unwrap();
    assert_eq!(fired(&mut data).await.unwrap().kind, Deleted);
    assert_eq!(fired(&mut children).await.unwrap().kind, Deleted);
}

#[tokio::test]
async fn persistent_watches_outlive_the_node_and_keep_to_their_scope() {
    let (_ensemble, client) = alone().await;
    let mut plain = client.watch("/a").await.unwrap();
    let mut deep = client.watch("/a").recursive().await.unwrap();
    client.create("/ab", "").await.unwrap();
    client.create("/a/b/c", "").with_parents().await.unwrap();
    client.set("/a/b/c", "").await.unwrap();
    client.delete_all("/a").await.unwrap();
    client.create("/a", "").await.unwrap();
    let kinds: Vec<_> = arrived(&mut plain).iter().map(|event| event.kind).collect();
    assert_eq!(kinds, [Created, ChildrenChanged, ChildrenChanged, Deleted, Created]);
    let expected = [
        (Created, "/a"),
        (Created, "/a/b"),
        (Created, "/a/b/c"),
        (Changed, "/a/b/c"),
        (Deleted, "/a/b/c"),
        (Deleted, "/a/b"),
        (Deleted, "/a"),
        (Created, "/a"),
    ];
    assert_eq!(outline(&arrived(&mut deep)), expected);
}

#[tokio::test]
async fn a_multi_comes_whole_with_the_content_that_it_left() {
    let (_ensemble, client) = alone().await;
    let mut watcher = client.watch("/").recursive().with_data().await.unwrap();
    let (_, mut once) = client.exists("/b").watch().await.unwrap();
    let steps = [Op::create("/a", "1"), Op::set("/a", "2"), Op::create("/b", ""), Op::delete("/b")];
    client.multi(steps).await.unwrap();
    let events = watcher.try_next().unwrap().unwrap();
    assert_eq!(
        outline(&events),
        [(Created, "/a"), (Changed, "/a"), (Created, "/b"), (Deleted, "/b")]
    );
    assert_eq!(events[0].node.as_ref().unwrap().data, "2");
    assert_eq!(events[2].node, None);
    assert_eq!(fired(&mut once).await.unwrap().kind, Created);
}

#[tokio::test]
async fn no_read_shows_a_change_before_its_event() {
    let ensemble = Ensemble::builder(1).observers(1).start().await;
    let (writer, reader) =
        (ensemble.client_of(FIRST).await, ensemble.client_of(ensemble.servers()[1]).await);
    writer.create("/n", "").await.unwrap();
    reader.sync().await.unwrap();
    let mut watcher = reader.watch("/n").await.unwrap();
    let writes = tokio::spawn(async move {
        for _ in 0..300 {
            writer.set("/n", "").await.unwrap();
        }
    });
    let mut heard = reader.get("/n").await.unwrap().stat.czxid;
    loop {
        let stat = reader.get("/n").await.unwrap().stat;
        heard = arrived(&mut watcher).last().map_or(heard, |event| event.zxid);
        assert!(stat.mzxid <= heard, "read {} having heard only of {heard}", stat.mzxid);
        if stat.version == 300 {
            break writes.await.unwrap();
        }
    }
}

#[tokio::test]
async fn what_happens_while_a_watcher_is_away_is_reported_on_its_return() {
    let ensemble = Ensemble::start(1).await;
    let (writer, (client, cable)) =
        (patient(&ensemble).await, ensemble.severable_client(LONG).await);
    let paths = ["/set", "/gone", "/reborn", "/parent", "/quiet"];
    writer.multi(paths.map(|path| Op::create(path, ""))).await.unwrap();
    let on = async |path| client.exists(path).watch().await.unwrap().1;
    let (mut set, mut gone, mut reborn) =
        (on("/set").await, on("/gone").await, on("/reborn").await);
    let (mut new, mut brief, mut quiet) =
        (on("/new").await, on("/brief").await, on("/quiet").await);
    let (_, mut parent) = client.list("/parent").watch().await.unwrap();
    let mut watcher = client.watch("/set").await.unwrap();

    cable.cut();
    ensemble.restart(FIRST).await;
    let steps = [
        Op::set("/set", ""),
        Op::delete("/gone"),
        Op::delete("/reborn"),
        Op::create("/reborn", ""),
        Op::create("/new", ""),
        Op::create("/brief", ""),
        Op::delete("/brief"),
        Op::create("/parent/child", ""),
    ];
    writer.multi(steps).await.unwrap();
    cable.mend();
    client.sync().await.unwrap();

    assert_eq!(fired(&mut set).await.unwrap().kind, Changed);
    assert_eq!(fired(&mut gone).await.unwrap().kind, Deleted);
    assert_eq!(fired(&mut new).await.unwrap().kind, Created);
    assert_eq!(fired(&mut parent).await.unwrap().kind, ChildrenChanged);
    assert!(matches!(fired(&mut reborn).await.unwrap().kind, Deleted | Resync));
    assert!(matches!(fired(&mut brief).await.unwrap().kind, Created | Resync));
    assert!(matches!(outline(&arrived(&mut watcher))[..], [(Changed | Resync, "/set")]));
    assert_eq!(fired(&mut quiet).await, None);
    writer.set("/quiet", "").await.unwrap();
    assert_eq!(soon("the restored watch fires", quiet).await.unwrap().kind, Changed);
}

#[tokio::test]
async fn only_a_persistent_watch_of_a_plain_client_goes_on_in_the_next_session() {
    let (ensemble, client) = alone().await;
    let mut lasting = client.watch("/a").await.unwrap();
    let mut tied = client.session().await.unwrap().watch("/a").await.unwrap();
    let (_, once) = client.exists("/a").watch().await.unwrap();
    ensemble.expire(&client).await;
    assert!(matches!(once.await, Err(Error::SessionExpired { .. })));
    assert!(matches!(tied.next().await, Err(Error::SessionExpired { .. })));
    client.create("/a", "").await.unwrap();
    assert_eq!(outline(&arrived(&mut lasting)).last(), Some(&(Created, "/a")));
    client.close().await;
    assert_eq!(lasting.next().await, Err(Error::Closed));
}

#[tokio::test]
async fn a_watcher_that_reads_nothing_is_told_that_it_missed_events() {
    let (_ensemble, client) = alone().await;
    client.create("/big", "").await.unwrap();
    let mut watcher = client.watch("/big").with_data().await.unwrap();
    for _ in 0..33 {
        client.set("/big", vec![0; 1 << 20]).await.unwrap();
    }
    let events = arrived(&mut watcher);
    assert_eq!(events[0].kind, Resync);
    assert!(events.len() < 33);
}

#[tokio::test]
async fn no_watch_stays_on_the_server_once_it_is_dropped_or_spent() {
    let (ensemble, client) = alone().await;
    let watches = async || ensemble.status(FIRST).await.watches;
    assert!(client.get("/none").watch().await.is_err());
    assert!(client.list("/none").watch().await.is_err());
    assert_eq!(watches().await, 0);

    let held = (client.watch("/a").await, client.exists("/b").watch().await);
    let spent = client.exists("/c").watch().await;
    assert_eq!(watches().await, 3);
    client.create("/c", "").await.unwrap();
    drop(held);
    for attempt in 0..3000 {
        drop(client.exists(format!("/{attempt}")).watch());
        drop(client.watch("/").recursive().send());
    }
    client.sync().await.unwrap();
    assert_eq!(watches().await, 0);
    drop(spent);

    let _kept = client.watch("/a").await;
    client.close().await;
    eventually("a closed session's watches go", async || watches().await == 0).await;
}
