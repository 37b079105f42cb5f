//! Nodes, their metadata, listings and multis. ZooKeeper's clients use the same tree.

use std::time::Duration;

use zabra_core::limits::MAX_PAGE_CHILDREN;
use zabra_core::{Acl, Condition, Error, Op, Outcome, Page, Permissions};
use zabra_testkit::{Ensemble, eventually};

use crate::support::*;

fn names(page: &Page) -> Vec<&str> {
    page.children.iter().map(|child| child.name.as_str()).collect()
}

#[tokio::test]
async fn metadata_follows_each_kind_of_write() {
    let (_ensemble, client) = alone().await;
    let born = client.create("/a", "one").await.unwrap().stat;
    assert_eq!((born.mzxid, born.pzxid, born.mtime), (born.czxid, born.czxid, born.ctime));
    assert_eq!((born.version, born.data_length, born.ephemeral_owner), (0, 3, None));

    let set = client.set("/a", "three").await.unwrap();
    assert!(set.mzxid > born.mzxid);
    assert_eq!(
        (set.version, set.data_length, set.czxid, set.pzxid),
        (1, 5, born.czxid, born.pzxid)
    );

    let child = client.create("/a/b", "").await.unwrap().stat;
    let parent = client.get("/a").await.unwrap();
    assert_eq!(parent.data, "three");
    assert_eq!((parent.stat.pzxid, parent.stat.mzxid), (child.czxid, set.mzxid));
    assert_eq!((parent.stat.cversion, parent.stat.num_children), (1, 1));

    client.delete("/a/b").await.unwrap();
    let last = client.set_acl("/a", [Acl::anyone(Permissions::READ)]).await.unwrap();
    assert_eq!((last.cversion, last.num_children, last.aversion), (2, 0, 1));
    assert_eq!((last.version, last.mzxid), (1, set.mzxid));
}

#[tokio::test]
async fn each_refusal_names_the_path_at_fault() {
    let (_ensemble, client) = alone().await;
    client.create("/a/b", "").with_parents().await.unwrap();
    client.create("/e", "").ephemeral().await.unwrap();
    refused!(client.get("/none"), NoNode, "/none");
    refused!(client.list("/none"), NoNode, "/none");
    refused!(client.set("/none", ""), NoNode, "/none");
    refused!(client.delete("/none"), NoNode, "/none");
    refused!(client.create("/none/child", ""), NoNode, "/none");
    refused!(client.create("/a", ""), NodeExists, "/a");
    refused!(client.create("/", ""), NodeExists, "/");
    refused!(client.delete("/a"), NotEmpty, "/a");
    refused!(client.delete("/a").if_version(7), ConditionFailed, "/a");
    refused!(client.set("/a", "").if_version(7), ConditionFailed, "/a");
    refused!(client.create("/e/child", ""), EphemeralParent, "/e/child");
    refused!(client.create("/t", "").ttl(Duration::ZERO), BadTtl, "/t");
    for built_in in ["/", "/zookeeper", "/zookeeper/config", "/zookeeper/quota"] {
        refused!(client.delete(built_in), BadPath, built_in);
    }
}

#[tokio::test]
async fn paths_are_zookeepers() {
    let (_ensemble, client) = alone().await;
    for bad in ["", "a", "/a/", "//a", "/.", "/a/..", "/\0", "/\n", "/\u{7f}", "/\u{e000}", "/😀"]
    {
        refused!(client.create(bad, ""), BadPath, bad);
    }
    for good in ["/...", "/\u{a0}", "/配置", "/with space", "/.hidden"] {
        assert_eq!(client.create(good, good).await.unwrap().path, good);
        assert_eq!(client.get(good).await.unwrap().data, good);
    }
}

#[tokio::test]
async fn a_suffix_counts_every_child_ever_created() {
    let (_ensemble, client) = alone().await;
    let next = async |prefix| client.create(prefix, "").sequential().await.unwrap().path;
    client.create("/s/plain", "").with_parents().await.unwrap();
    client.delete("/s/plain").await.unwrap();
    assert_eq!(next("/s/n-").await, "/s/n-0000000001");
    assert_eq!(next("/s/").await, "/s/0000000002");
    client.create("/s/n-0000000004", "").await.unwrap();
    for _ in 0..2 {
        refused!(client.create("/s/n-", "").sequential(), NodeExists, "/s/n-");
    }
}

#[tokio::test]
async fn children_come_in_creation_order_from_either_end() {
    let (_ensemble, client) = alone().await;
    for name in ["d", "a", "gone", "c", "b"] {
        client.create(format!("/p/{name}"), name).with_parents().await.unwrap();
    }
    client.delete("/p/gone").await.unwrap();
    let first = client.list("/p").limit(2).await.unwrap();
    assert_eq!((names(&first), first.has_more), (vec!["d", "a"], true));
    let rest = client.list("/p").after(first.children[1].place).limit(2).await.unwrap();
    assert_eq!((names(&rest), rest.has_more), (vec!["c", "b"], false));
    assert_eq!(names(&client.list("/p").before(3).await.unwrap()), ["a", "d"]);
    assert_eq!(names(&client.list("/p").after(2).await.unwrap()), ["c", "b"]);
    assert!(client.list("/p").before(0).await.unwrap().children.is_empty());
    assert!(client.list("/p").after(u64::MAX).await.unwrap().children.is_empty());
    let newest = client.list("/p").newest_first().limit(1).with_data().await.unwrap();
    assert_eq!(newest.children[0].node.as_ref().unwrap().data, "b");
}

#[tokio::test]
async fn more_children_than_fit_a_page_are_listed_and_deleted() {
    let (_ensemble, client) = alone().await;
    client.create("/p/deep/er", "").with_parents().await.unwrap();
    let creates = (0..MAX_PAGE_CHILDREN).map(|_| Op::create("/p/", "").sequential());
    client.multi(creates).await.unwrap();
    assert_eq!(client.list("/p").await.unwrap().children.len(), MAX_PAGE_CHILDREN);
    assert_eq!(client.children("/p").await.unwrap().len(), MAX_PAGE_CHILDREN + 1);
    client.delete_all("/p").await.unwrap();
    assert!(!exists(&client, "/p").await);
}

#[tokio::test]
async fn later_steps_of_a_multi_see_earlier_ones() {
    let (_ensemble, client) = alone().await;
    let steps = [
        Op::check("/m", Condition::Absent),
        Op::create("/m", ""),
        Op::create("/m/child", ""),
        Op::set("/m", "x").if_version(0),
        Op::check("/m", Condition::Version(1)),
        Op::delete("/m/child"),
    ];
    let outcomes = client.multi(steps).await.unwrap();
    assert!(matches!(outcomes[3], Outcome::Set(stat) if stat.num_children == 1), "{outcomes:?}");
    assert_eq!(client.multi([]).await.unwrap(), []);
}

#[tokio::test]
async fn a_failed_multi_leaves_no_trace() {
    let (ensemble, client) = alone().await;
    client.create("/m/old", "kept").with_parents().await.unwrap();
    let before = (client.list("/m").with_data().await.unwrap(), ensemble.status(FIRST).await);
    let mut watcher = client.watch("/").recursive().await.unwrap();
    let steps = [
        Op::set("/m/old", "lost"),
        Op::delete("/m/old"),
        Op::create("/m/x/y/", "").sequential().ephemeral().with_parents(),
        Op::set_acl("/m", [Acl::anyone(Permissions::READ)]),
        Op::delete("/none"),
    ];
    refused!(client.multi(steps), NoNode, "/none");
    assert_eq!(client.list("/m").with_data().await.unwrap(), before.0);
    let after = ensemble.status(FIRST).await;
    assert_eq!((after.digest, after.ephemerals), (before.1.digest, 0));
    assert_eq!(arrived(&mut watcher), []);
}

#[tokio::test]
async fn a_write_can_depend_on_the_very_node_it_saw() {
    let (_ensemble, client) = alone().await;
    let first = Condition::CreatedAt(client.create("/a", "").await.unwrap().stat.czxid);
    client.set("/a", "").only_if(first).await.unwrap();
    client.multi([Op::delete("/a"), Op::create("/a", "")]).await.unwrap();
    refused!(client.set("/a", "").only_if(first), ConditionFailed, "/a");
    refused!(client.multi([Op::check("/a", Condition::Absent)]), NodeExists, "/a");
    refused!(client.multi([Op::check("/", Condition::MaxChildren(1))]), ConditionFailed, "/");
}

#[tokio::test]
async fn a_counter_refuses_other_values_and_overflow() {
    let (_ensemble, client) = alone().await;
    client.multi([Op::create("/n", ""), Op::create("/text", "12")]).await.unwrap();
    assert_eq!(client.add("/n", -2).await.unwrap(), -2);
    assert_eq!(client.add("/n", 7).await.unwrap(), 5);
    refused!(client.add("/n", i64::MAX), BadCounter, "/n");
    refused!(client.add("/text", 1), BadCounter, "/text");
    assert_eq!(client.add("/n", 0).await.unwrap(), 5);
}

#[tokio::test]
async fn containers_and_ttl_nodes_go_only_when_due() {
    let (_ensemble, client) = alone().await;
    let instant = Duration::from_millis(1);
    let steps = [
        Op::create("/unused", "").container(),
        Op::create("/nested/inner/leaf", "").with_container_parents(),
        Op::create("/parent", "").ttl(instant),
        Op::create("/parent/child", ""),
        Op::create("/lasting", "").ttl(Duration::from_secs(3600)),
        Op::create("/brief", "").ttl(instant),
    ];
    client.multi(steps).await.unwrap();
    eventually("the TTL node goes", async || !exists(&client, "/brief").await).await;
    client.delete("/nested/inner/leaf").await.unwrap();
    eventually("the containers go", async || !exists(&client, "/nested").await).await;
    assert_eq!(top_level(&client).await, ["unused", "parent", "lasting"]);
    client.delete("/parent/child").await.unwrap();
    eventually("the childless TTL node goes", async || !exists(&client, "/parent").await).await;
}

#[tokio::test]
async fn a_chroot_hides_its_prefix_everywhere() {
    let (_ensemble, client) = alone().await;
    client.create("/app/v1", "root").with_parents().await.unwrap();
    let inside = client.chroot("/app").unwrap().chroot("/v1").unwrap();
    let mut watcher = inside.watch("/").recursive().await.unwrap();
    assert_eq!(inside.create("/", "x").sequential().await.unwrap().path, "/0000000000");
    assert_eq!(arrived(&mut watcher)[0].path, "/0000000000");
    refused!(inside.create("/a/b", ""), NoNode, "/a");
    refused!(inside.get("/../v1"), BadPath, "/../v1");
    let nodes = inside.get_many(["/", "/none", "/0000000000"]).await.unwrap();
    let values: Vec<_> =
        nodes.iter().map(|node| node.as_ref().map(|node| &node.data[..])).collect();
    assert_eq!(values, [Some(&b"root"[..]), None, Some(b"x")]);
}

#[tokio::test]
async fn a_condition_on_an_add_is_applied_and_on_a_create_refused() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let create = || Op::create("/count", "");
    let refused = client.multi([create().if_version(0)]).await;
    assert!(matches!(refused, Err(Error::Invalid { .. })), "{refused:?}");
    client.multi([create().only_if(Condition::Absent)]).await.unwrap();

    let add = |version| Op::add("/count", 5).if_version(version);
    let failed = Err(Error::ConditionFailed { path: "/count".into() });
    assert_eq!(client.multi([add(1)]).await, failed);
    let outcomes = client.multi([add(0), Op::check("/count", Condition::Exists), add(1)]).await;
    assert_eq!(outcomes.unwrap(), [Outcome::Added(5), Outcome::Checked, Outcome::Added(10)]);
    let session = client.session().await.unwrap();
    let (_, node) = session.multi_owned([add(2), Op::create("/own", "")]).await.unwrap();
    assert_eq!(node.path(), "/own");
}

#[tokio::test]
async fn a_callers_mistake_is_not_taken_for_an_outage() {
    let ensemble = Ensemble::start(1).await;
    let empty = ensemble.builder_through(&Default::default(), " , ").connect().await.unwrap_err();
    assert!(!empty.is_transient() && empty.to_string().contains("list of servers"), "{empty}");
    let session = ensemble.client().await.session().await.unwrap();
    let unowned = session.multi_owned([Op::set("/", "")]).await.unwrap_err();
    assert!(unowned.to_string().contains("no node to own"), "{unowned}");
}

#[tokio::test]
async fn a_path_after_the_servers_is_a_chroot() {
    let ensemble = Ensemble::start(1).await;
    let connect = |root: &str| {
        ensemble.builder_through(&Default::default(), &(ensemble.addresses() + root)).connect()
    };
    let whole = connect("/").await.unwrap();
    whole.create("/kafka/id", "7").with_parents().await.unwrap();
    assert_eq!(connect("/kafka").await.unwrap().get("/id").await.unwrap().data, "7");
    assert!(matches!(connect("/kafka//").await, Err(Error::BadPath { .. })));
}

#[tokio::test]
async fn retries_go_on_across_sessions_and_stop_when_none_can_succeed() {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    let session = client.session().await.unwrap();
    ensemble.expire(&client).await;
    session.ended().await;
    let attempts = async |retry: zabra_core::Retry| {
        let mut count = 0;
        let attempt = || {
            count += 1;
            std::future::ready(if count < 4 { Err("not yet") } else { Ok(()) })
        };
        (retry.run(|_| true, attempt).await.is_ok(), count)
    };
    let retry = |client: &zabra_core::Client| zabra_core::Retry::new(client, "work");
    assert_eq!(attempts(retry(&client)).await, (true, 4));
    assert_eq!(attempts(retry(&client).at_most(2)).await, (false, 3));
    assert_eq!(attempts(retry(&session)).await, (false, 1));
    client.close().await;
    assert_eq!(attempts(retry(&client)).await, (false, 1));
}
