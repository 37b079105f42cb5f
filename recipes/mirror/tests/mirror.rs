//! Mirrors of a real ensemble.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use zabra_core::limits::MAX_PAGE_CHILDREN;
use zabra_core::{Acl, Client, Op, Permissions, ServerId};
use zabra_mirror::{Error, Mirror, View};
use zabra_testkit::{Ensemble, PATIENCE, eventually, soon};

fn paths(view: &View) -> Vec<&str> {
    view.iter().map(|(path, _)| path).collect()
}

async fn create(client: &Client, paths: &[&str]) {
    client.multi(paths.iter().map(|path| Op::create(*path, "").with_parents())).await.unwrap();
}

async fn until_stale(mirror: &Mirror, is_stale: bool) -> View {
    soon("the flag", mirror.wait_for(|view| view.is_stale() == is_stale)).await.unwrap()
}

#[tokio::test]
async fn it_follows_a_path_that_comes_and_goes_down_to_its_depth() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let mut mirrors = Vec::new();
    for depth in [0, 1, usize::MAX] {
        mirrors.push((depth, Mirror::with_depth(&client, "/a", depth).await.unwrap()));
    }
    create(&client, &["/a/b/c", "/ab"]).await;
    for (depth, mirror) in &mirrors {
        let expected: Vec<_> = ["/a", "/a/b", "/a/b/c"][..=*depth.min(&2)].to_vec();
        assert_eq!(paths(&mirror.sync().await.unwrap()), expected);
        let late = Mirror::with_depth(&client, "/a", *depth).await.unwrap();
        assert!(late.view().iter().eq(mirror.view().iter()));
    }
    let rooted = Mirror::new(&client.chroot("/a").unwrap(), "/").await.unwrap();
    client.set("/a", b"\xff\r\n").await.unwrap();
    assert_eq!(rooted.sync().await.unwrap().get("/").unwrap().data, b"\xff\r\n"[..]);
    assert_eq!(mirrors[0].1.sync().await.unwrap().get("/a").unwrap().version, 1);

    let again = [Op::delete("/a/b/c"), Op::create("/a/b/c", "new"), Op::create("/a/brief", "")];
    client.multi(again.into_iter().chain([Op::delete("/a/brief")])).await.unwrap();
    let view = rooted.sync().await.unwrap();
    assert_eq!(paths(&view), ["/", "/b", "/b/c"]);
    assert_eq!(view.get("/b/c").unwrap().data, "new");

    client.delete_all("/a").await.unwrap();
    for (_, mirror) in &mirrors {
        assert!(mirror.sync().await.unwrap().is_empty());
    }
}

#[tokio::test]
async fn it_loads_more_children_than_fit_a_page() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let count = MAX_PAGE_CHILDREN + 10;
    let creates = (0..count).map(|index| Op::create(format!("/big/{index}"), "").with_parents());
    client.multi(creates).await.unwrap();
    assert_eq!(Mirror::new(&client, "/big").await.unwrap().view().children("/big").count(), count);
}

const BRANCHES: usize = 8;

/// Each write moves the one token to the next branch, and says at the root where it is.
async fn move_token_for_ever(client: &Client) {
    let token = |step: usize| format!("/t/{}/deep/token", step % BRANCHES);
    for first in (0..).step_by(4) {
        let moves = (first..first + 4).map(|step| {
            let (from, to) = (token(step), token(step + 1));
            client.multi([Op::delete(from), Op::create(&to, ""), Op::set("/t", &to)])
        });
        assert!(join_all(moves).await.iter().all(Result::is_ok));
    }
}

#[track_caller]
fn assert_whole(view: &View) {
    let tokens: Vec<_> = paths(view).into_iter().filter(|path| path.ends_with("token")).collect();
    assert_eq!(tokens, [&view.get("/t").unwrap().data]);
}

#[tokio::test]
async fn no_view_shows_half_a_multi_through_loads_failover_and_expiry() {
    let ensemble = Ensemble::start(3).await;
    let writer = ensemble.client_builder().session_timeout(PATIENCE).connect().await.unwrap();
    let reader = ensemble.client().await;
    for branch in 0..BRANCHES {
        create(&writer, &[&format!("/t/{branch}/deep")]).await;
    }
    create(&writer, &["/t/0/deep/token"]).await;
    writer.set("/t", "/t/0/deep/token").await.unwrap();
    let mirror = Mirror::new(&reader, "/t").await.unwrap();

    let check_every_update = async {
        let (mut updates, mut copy, mut version) = (mirror.updates(), BTreeMap::new(), 0);
        while let Some(update) = updates.next().await {
            assert_whole(&update.view);
            let last = std::mem::replace(&mut version, update.view.get("/t").unwrap().version);
            assert!(last <= version, "it went back in time");
            for change in update.changes {
                assert_eq!(copy.remove(&change.path), change.old);
                copy.extend(change.new.map(|new| (change.path, new)));
            }
            assert!(copy.iter().map(|(path, entry)| (path.as_str(), entry)).eq(update.view.iter()));
        }
    };
    let moves_on = async || {
        let version = |view: &View| view.get("/t").unwrap().version;
        let goal = version(&mirror.view()) + 30;
        let has_moved = mirror.wait_for(|view| version(view) > goal && !view.is_stale());
        soon("more writes", has_moved).await.unwrap();
    };
    let faults = async {
        for _ in 0..30 {
            assert_whole(&Mirror::new(&reader, "/t").await.unwrap().view());
        }
        let leader = ensemble.leader().await;
        ensemble.stop(leader).await;
        moves_on().await;
        ensemble.restart(leader).await;
        ensemble.expire(&reader).await;
        moves_on().await;
        ensemble.settle().await;
        ensemble.isolate(ensemble.leader().await);
        moves_on().await;
    };
    tokio::select! {
        () = move_token_for_ever(&writer) => {}
        () = check_every_update => panic!("the updates ended"),
        () = faults => {}
    }
}

#[tokio::test]
async fn an_outage_keeps_the_view_and_ends_with_just_the_difference() {
    let ensemble = Ensemble::start(1).await;
    let writer = ensemble.client().await;
    let (reader, cable) = ensemble.severable_client(Duration::from_secs(2)).await;
    create(&writer, &["/m/kept", "/m/set", "/m/gone", "/m/again"]).await;
    let mirror = Mirror::new(&reader, "/m").await.unwrap();
    let mut updates = mirror.updates();
    assert_eq!(updates.next().await.unwrap().changes.len(), 5);

    cable.cut();
    assert_eq!(until_stale(&mirror, true).await.len(), 5);
    let edits = [Op::set("/m/set", "x"), Op::delete("/m/gone"), Op::delete("/m/again")];
    writer.multi(edits).await.unwrap();
    create(&writer, &["/m/again", "/m/new"]).await;
    cable.mend();
    until_stale(&mirror, false).await;

    let changes = updates.next().await.unwrap().changes;
    let summary = changes.iter().map(|one| (&one.path[3..], one.old.is_some(), one.new.is_some()));
    let expected =
        [("again", true, true), ("gone", true, false), ("new", false, true), ("set", true, true)];
    assert_eq!(summary.collect::<Vec<_>>(), expected);

    reader.close().await;
    while soon("the end", updates.next()).await.is_some() {}
    assert!(mirror.view().is_stale());
    assert_eq!(mirror.sync().await.unwrap_err(), Error::Closed);
}

#[tokio::test]
async fn what_may_not_be_read_is_left_out_with_all_below_it() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    create(&client, &["/m/open"]).await;
    let early = Mirror::new(&client, "/m").await.unwrap();
    client.create("/m/shut", "secret").acl([Acl::anyone(Permissions::CREATE)]).await.unwrap();
    create(&client, &["/m/shut/open"]).await;
    assert_eq!(paths(&early.sync().await.unwrap()), ["/m", "/m/open"]);
    assert_eq!(paths(&Mirror::new(&client, "/m").await.unwrap().view()), ["/m", "/m/open"]);
    assert!(matches!(Mirror::new(&client, "/m/shut").await, Err(Error::Denied { .. })));
}

#[tokio::test]
async fn no_watch_outlives_a_mirror_or_a_cancelled_start() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    create(&client, &["/m/a/b"]).await;
    let mirror = 'started: {
        for polls in 1.. {
            let mut start = std::pin::pin!(Mirror::new(&client, "/m"));
            for _ in 0..polls {
                if let Some(mirror) = start.as_mut().now_or_never() {
                    break 'started mirror.unwrap();
                }
                client.sync().await.unwrap();
            }
        }
        unreachable!()
    };
    let mut updates = mirror.updates();
    drop(mirror);
    create(&client, &["/m/later"]).await;
    while soon("an update", updates.next()).await.unwrap().view.get("/m/later").is_none() {}
    drop(updates);
    eventually("no watches", async || ensemble.status(ServerId(1)).await.watches == 0).await;
}
