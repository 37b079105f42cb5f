//! Quotas, and an ensemble that is full.

use zabra_core::{Client, Error, Identity, Op, Quota, Room, ServerId, Version};
use zabra_testkit::{Ensemble, eventually};

use crate::support::{FIRST, alone, assert_converges, exists, refused};

const LIMIT: u64 = 100_000;
const RESERVE: u64 = 1 << 20;

async fn held(client: &Client, path: &str) -> (u64, u64) {
    let quotas = client.admin().quotas().await.unwrap();
    let Quota { nodes, bytes, .. } = quotas.into_iter().find(|it| it.path == path).unwrap();
    (nodes.used, bytes.used)
}

fn lock(path: &str) -> Op {
    Op::create(format!("{path}/lock-"), "").sequential().ephemeral().with_container_parents()
}

/// What a queue's take does.
fn take(item: u32) -> [Op; 3] {
    [
        Op::delete(format!("/q/ready/{item}")),
        Op::create(format!("/q/held/{item}"), "ticket").with_container_parents(),
        Op::create(format!("/q/claims/{item}"), "").ephemeral().with_container_parents(),
    ]
}

async fn put(client: &Client, items: u32) {
    let put = |item| Op::create(format!("/q/ready/{item}"), "ticket").with_parents();
    client.multi((0..items).map(put)).await.unwrap();
}

/// Pipelines far more than fits.
async fn fill(client: &Client) {
    let writes: Vec<_> =
        (0..2000).map(|n| client.multi([Op::create(format!("/fill-{n}"), [0; 1000])])).collect();
    for write in writes {
        assert!(matches!(write.await, Ok(_) | Err(Error::Full { .. })));
    }
}

async fn small(voters: u64, supports: Version) -> (Ensemble, Client) {
    let ensemble = Ensemble::builder(voters)
        .configure(move |it| (it.limits.max_data_bytes, it.supports) = (LIMIT, supports))
        .start()
        .await;
    let client = ensemble.client().await;
    (ensemble, client)
}

#[tokio::test]
async fn a_quota_holds_exactly_through_every_server() {
    let ensemble = Ensemble::start(3).await;
    let client = ensemble.client().await;
    client.create("/team/old", "12345").with_parents().await.unwrap();
    let quota = client.admin().set_quota("/team", Some(50), None).await.unwrap();
    assert_eq!((quota.nodes.used, quota.nodes.hard, quota.bytes.used), (2, Some(50), 5));

    let (mut clients, mut writes) = (Vec::new(), Vec::new());
    for id in ensemble.servers() {
        clients.push(ensemble.client_of(id).await);
    }
    for client in clients.iter().cycle().take(300) {
        writes.push(client.multi([Op::create("/team/n", "").sequential()]));
    }
    let mut created = 0;
    for write in writes {
        match write.await {
            Ok(_) => created += 1,
            Err(error) => assert_eq!(error, Error::QuotaExceeded { path: "/team/n".into() }),
        }
    }
    assert_eq!((created, held(&client, "/team").await), (48, (50, 5)));
    refused!(client.create("/team/e", "").ephemeral(), QuotaExceeded, "/team/e");
    client.create("/team2", "").await.unwrap();
    assert_converges(&ensemble).await;

    client.admin().remove_quota("/team").await.unwrap();
    client.create("/team/more", "").await.unwrap();
    assert!(client.children("/zookeeper/quota").await.unwrap().is_empty());
    assert!(matches!(client.admin().remove_quota("/team").await, Err(Error::Declined { .. })));
}

#[tokio::test]
async fn a_write_is_judged_whole_by_every_quota_above_it() {
    let (_ensemble, client) = alone().await;
    let admin = client.admin();
    admin.set_quota("/a", None, Some(10)).await.unwrap();
    admin.set_quota("/a/b", Some(2), None).await.unwrap();
    refused!(client.create("/a/b/c/d", "").with_parents(), QuotaExceeded, "/a/b/c/d");
    assert!(!exists(&client, "/a").await);
    client.create("/a/b/c", "0123456789").with_parents().await.unwrap();
    refused!(client.set("/a/b", "x"), QuotaExceeded, "/a/b");
    let grows = [Op::delete("/a/b/c"), Op::create("/a/b/d", ""), Op::create("/a/b/e", "")];
    refused!(client.multi(grows), QuotaExceeded, "/a/b/d");
    client.multi([Op::create("/a/b/d", "9876543210"), Op::delete("/a/b/c")]).await.unwrap();

    // Below what it holds: it may shrink, though not to within the limit.
    let lowered = admin.set_quota("/a", Some(1), Some(2)).await.unwrap();
    assert_eq!((lowered.nodes.used, lowered.bytes.used), (3, 10));
    client.set("/a/b/d", "short").await.unwrap();
    assert_eq!(admin.set_quota("/a", Some(9), None).await.unwrap().bytes.hard, Some(2));
    admin.remove_quota("/a").await.unwrap();
    assert_eq!(held(&client, "/a/b").await, (2, 5));
    refused!(admin.set_quota("/", Some(1), None), BadPath, "/");
    refused!(admin.set_quota("/zookeeper/quota", Some(1), None), BadPath, "/zookeeper/quota");
}

#[tokio::test]
async fn a_soft_limit_refuses_nothing_and_a_chroot_is_looked_through() {
    let (_ensemble, client) = alone().await;
    let limits = "/zookeeper/quota/app/x/zookeeper_limits";
    client.create(limits, "count=1,bytes=1").with_parents().await.unwrap();
    client.create("/app/x/y", "many").with_parents().await.unwrap();
    let quota =
        client.chroot("/app").unwrap().admin().set_quota("/x", Some(7), None).await.unwrap();
    assert_eq!((&*quota.path, quota.nodes.soft, quota.nodes.hard), ("/app/x", Some(1), Some(7)));
}

#[tokio::test]
async fn a_queue_past_its_quota_drains() {
    let (_ensemble, client) = alone().await;
    put(&client, 100).await;
    client.admin().set_quota("/q", Some(10), Some(10)).await.unwrap();
    refused!(client.create("/q/ready/more", ""), QuotaExceeded, "/q/ready/more");
    for item in 0..100 {
        client.multi(take(item)).await.unwrap();
    }
}

#[tokio::test]
async fn an_ephemeral_node_past_a_limit_cannot_be_traded_for_a_lasting_one() {
    let (_ensemble, client) = small(1, Version::NEWEST).await;
    let trade = |from: &str, to: &str| [Op::delete(from), Op::create(to, [0; 200_000])];
    let ephemeral = |path: &str| Op::create(path, [0; 200_000]).ephemeral();
    client.create("/q/old", "").with_parents().await.unwrap();
    client.admin().set_quota("/q", None, Some(1000)).await.unwrap();
    client.multi([Op::delete("/q/old"), ephemeral("/q/e")]).await.unwrap();
    refused!(client.multi(trade("/q/e", "/q/p")), QuotaExceeded, "/q/p");
    client.multi(trade("/q/e", "/p")).await.unwrap();

    let mut traded = 0;
    while client.multi([ephemeral("/e")]).await.is_ok()
        && client.multi(trade("/e", &format!("/p{traded}"))).await.is_ok()
    {
        traded += 1;
    }
    assert_eq!(traded, RESERVE / 2 / 200_000);
    client.delete("/e").await.unwrap();
    let deep = format!("/{}", "d".repeat(124)).repeat(70);
    assert!(matches!(client.multi([lock(&deep)]).await, Err(Error::Full { .. })));
}

#[tokio::test]
async fn only_the_superuser_changes_a_quota() {
    let digest = Identity::digest(b"root:secret").id;
    let builder = Ensemble::builder(1).configure(move |it| it.super_digest = Some(digest.clone()));
    let ensemble = builder.start().await;
    let root = ensemble.client_builder().login("root", "secret").connect().await.unwrap();
    let client = ensemble.client().await;
    root.admin().set_quota("/a", Some(1), None).await.unwrap();
    let limits = "/zookeeper/quota/a/zookeeper_limits";
    refused!(client.admin().set_quota("/a", Some(9), None), Denied, limits);
    refused!(client.delete(limits), Denied, limits);
    assert_eq!(client.admin().quotas().await.unwrap()[0].nodes.hard, Some(1));
}

#[tokio::test]
async fn a_full_ensemble_keeps_its_limit_and_its_locks_and_drains() {
    let (ensemble, client) = small(3, Version::NEWEST).await;
    put(&client, 20).await;
    fill(&client).await;
    let status = client.admin().status().await.unwrap();
    assert_eq!(status.room(), Room::Full);
    assert!(status.used_bytes < LIMIT + 1200, "only the write that crosses it passes it");

    refused!(client.create("/more", ""), Full, "/more");
    refused!(client.multi([lock("/l"), Op::create("/more", "")]), Full, "/l/lock-");
    client.multi([lock("/locks/new")]).await.unwrap();
    client.create("/curator", "").container().await.unwrap();
    for item in 0..20 {
        client.multi(take(item)).await.unwrap();
    }
    client.multi([Op::create("/swapped", [0; 900]), Op::delete("/fill-0")]).await.unwrap();
    client.admin().set_quota("/q", Some(1), None).await.unwrap();
    assert_converges(&ensemble).await;
}

#[tokio::test]
async fn the_reserve_is_bounded_and_no_one_client_or_kind_of_write_takes_it_all() {
    let (ensemble, greedy) = small(1, Version::NEWEST).await;
    fill(&greedy).await;
    let hoard = async |client: &Client| {
        while client.create("/e", [0; 10_000]).ephemeral().sequential().await.is_ok() {}
    };
    let grow = |n: usize| [Op::delete("/fill-0"), Op::create("/fill-0", vec![0; n * 20_000])];
    let mut size = 1;
    while greedy.multi(grow(size)).await.is_ok() {
        size += 1;
    }
    hoard(&greedy).await;
    let mut others = vec![ensemble.client().await];
    others[0].multi([lock("/l")]).await.unwrap();

    for index in 0..4 {
        hoard(&others[index]).await;
        others.push(ensemble.client().await);
    }
    let used = ensemble.status(FIRST).await.used_bytes - LIMIT;
    assert!((RESERVE - 11_000..RESERVE + 1200).contains(&used), "{used}");
    refused!(others[4].create("/e", [0; 10_000]).ephemeral(), Full, "/e");
}

#[tokio::test]
async fn a_server_that_takes_a_snapshot_judges_as_the_others_do() {
    let builder = Ensemble::builder(3).configure(|config| {
        (config.limits.max_data_bytes, config.storage.history_bytes) = (LIMIT, 1);
    });
    let ensemble = builder.start().await;
    let away = ServerId(if ensemble.leader().await == FIRST { 2 } else { 1 });
    ensemble.stop(away).await;
    let client = ensemble.client().await;
    // Freed places are used again, so a snapshot lists these nodes before their parents.
    client.multi((0..9).map(|n| Op::create(format!("/{n}"), ""))).await.unwrap();
    client.multi((0..9).map(|n| Op::delete(format!("/{n}")))).await.unwrap();
    client.create("/a/b/c/d", "1234").with_parents().await.unwrap();
    client.admin().set_quota("/a", Some(5), None).await.unwrap();
    fill(&client).await;
    client.multi([lock("/l")]).await.unwrap();

    ensemble.restart(away).await;
    assert_converges(&ensemble).await;
    let returned = ensemble.client_of(away).await;
    let quota = ensemble.handle(away).metrics().await.unwrap().quotas.remove(0);
    assert_eq!((quota.nodes.used, quota.bytes.used), (4, 4));
    returned.multi([lock("/a")]).await.unwrap();
    refused!(returned.multi([lock("/a")]), QuotaExceeded, "/a/lock-");
    assert_converges(&ensemble).await;
}

#[tokio::test]
async fn version_1_keeps_its_rules() {
    let (ensemble, client) = small(1, Version::FIRST).await;
    let limits = "count=-1,bytes=-1=;countHardLimit=1";
    client.create("/zookeeper/quota/a/zookeeper_limits", limits).with_parents().await.unwrap();
    client.create("/a/b", "").with_parents().await.unwrap();
    assert_eq!(client.admin().set_quota("/a", Some(1), None).await, Err(Error::NeedsUpgrade));
    fill(&client).await;
    eventually("it is full", async || ensemble.status(FIRST).await.room() == Room::Full).await;
    refused!(client.multi([lock("/l")]), Full, "/l/lock-");
}
