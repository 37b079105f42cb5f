use std::time::Duration;

use futures_util::StreamExt;
use zabra_config::{Config, Draft, Error, Keys, Progress, Snapshot, Terms};
use zabra_testkit::{PATIENCE, eventually, soon};

use crate::support::{Centre, Limits, prod, rate, scope};

#[tokio::test]
async fn a_bad_release_leaves_the_last_good_value_and_says_why() {
    let centre = Centre::start(1).await;
    centre.publish("shop/prod", rate(1)).await;
    let check = |limits: &Limits| if limits.rate > 0 { Ok(()) } else { Err("zero stops the shop") };
    let limits =
        centre.config().instance("web-1").watch_checked("limits.toml", check).await.unwrap();
    let mut changes = limits.changes();

    for (value, reason) in [("0", "zero stops the shop"), ("'many'", "expected u32")] {
        let release = centre.publish("shop/prod", rate(value)).await;
        let rollout = centre.store.wait(&prod(), &release, PATIENCE).await.unwrap();
        let [status] = &rollout.instances[..] else { panic!("{rollout:?}") };
        assert_eq!(
            (status.progress, &*status.receipt.instance.name),
            (Progress::Rejected, "web-1")
        );
        assert!(status.receipt.reason.as_ref().unwrap().contains(reason));
        assert!(!rollout.has_applied(&release));
        assert_eq!(limits.get().rate, 1);
    }
    // Neither of these changes the file from what the watch has.
    for draft in [rate(1), Draft::new().put("motd", "hello")] {
        let release = centre.publish("shop/prod", draft).await;
        assert!(
            centre.store.wait(&prod(), &release, PATIENCE).await.unwrap().has_applied(&release)
        );
    }
    centre.publish("shop/prod", rate(2)).await;
    assert_eq!(soon("the change", changes.next()).await.unwrap().rate, 2);

    drop((limits, changes));
    let is_gone = async || centre.store.rollout(&prod()).await.unwrap().instances.is_empty();
    eventually("the receipt to go", is_gone).await;
}

#[tokio::test]
async fn an_instance_that_does_not_answer_fails_the_wait_even_if_it_vanishes() {
    let centre = Centre::start(1).await;
    let mut follower = centre.config().follow(None).unwrap();
    follower.next().await.unwrap();
    let (scope, release) = (scope("shop/default"), centre.publish("shop/default", rate(1)).await);
    let wait = centre.store.wait(&scope, &release, Duration::from_millis(100));
    assert_eq!(wait.await.unwrap().instances[0].progress, Progress::Pending);

    // One session's requests keep their order, so the wait reads before many reads are done.
    let vanish = async {
        for _ in 0..10 {
            centre.store.rollout(&scope).await.unwrap();
        }
        drop(follower);
    };
    let (rollout, ()) =
        tokio::join!(centre.store.wait(&scope, &release, Duration::from_secs(1)), vanish);
    assert!(!rollout.unwrap().has_applied(&release));
}

#[tokio::test]
async fn a_watch_catches_up_after_its_session_expires() {
    let centre = Centre::start(1).await;
    centre.publish("shop/prod", rate(1)).await;
    let (client, cable) = centre.ensemble.severable_client(PATIENCE).await;
    let config = Config::new(&client, "shop/prod").unwrap();
    let mut limits = config.watch::<Limits>("limits.toml").await.unwrap();

    cable.cut();
    centre.publish("shop/prod", rate(2)).await;
    cable.mend();
    assert_eq!(soon("the missed release", limits.changed()).await.unwrap().rate, 2);

    centre.ensemble.expire(&client).await;
    centre.publish("shop/prod", rate(3)).await;
    assert_eq!(soon("the next release", limits.changed()).await.unwrap().rate, 3);
    eventually("a receipt in the new session", async || {
        let instances = centre.store.rollout(&prod()).await.unwrap().instances;
        instances.len() == 1 && instances[0].progress == Progress::Applied
    })
    .await;
}

#[tokio::test]
async fn the_cache_starts_an_application_while_the_ensemble_is_down() {
    let (centre, cache) = (Centre::start(1).await, tempfile::tempdir().unwrap());
    let keys = Keys::generate();
    let draft = Draft::new().put("password", "SECRET<<open-sesame>>");
    centre.store.clone().keys(keys.clone()).publish(&prod(), &draft, &Terms::new()).await.unwrap();
    let config = |client| {
        Config::new(client, "shop/prod").unwrap().keys(keys.clone()).cache_dir(cache.path())
    };
    drop(config(&centre.client).watch::<String>("password").await.unwrap());

    let saved = std::fs::read_to_string(cache.path().join("shop/prod/password.cache")).unwrap();
    let record: serde_json::Value =
        serde_json::from_str(saved.split_once("v1 ").unwrap().1).unwrap();
    let stored = record[1]["files"]["password"].as_str().unwrap();
    let stored = base64::Engine::decode(&base64::prelude::BASE64_STANDARD, stored).unwrap();
    assert!(stored.starts_with(b"SEALED<<") && !saved.contains("sesame"));

    let server = centre.ensemble.leader().await;
    centre.ensemble.stop(server).await;
    let builder = centre.ensemble.client_builder().connect_timeout(Duration::from_millis(200));
    let client = builder.connect_lazily().unwrap();
    let mut password = config(&client).watch::<String>("password").await.unwrap();
    assert_eq!((password.get().as_str(), password.is_from_cache()), ("open-sesame", true));
    assert!(matches!(config(&client).watch::<String>("other").await, Err(Error::Client(_))));

    centre.ensemble.restart(server).await;
    centre.publish("shop/prod", Draft::new().put("password", "plain")).await;
    assert_eq!(*soon("the release", password.changed()).await.unwrap(), "plain");
    assert!(!password.is_from_cache());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn through_leader_kills_releases_arrive_whole_and_in_order() {
    const LAST: u32 = 45;
    let centre = Centre::start(3).await;
    let draft = |n: u32| Draft::new().put("a.json", n.to_string()).put("b.json", format!("{n} "));
    centre.publish("shop/prod", draft(0)).await;
    let read =
        |it: &Snapshot| Ok::<_, Error>((it.parse::<u32>("a.json")?, it.parse::<u32>("b.json")?));
    let mut watchers = Vec::new();
    for _ in 0..6 {
        let config = Config::new(&centre.ensemble.client().await, "shop/prod").unwrap();
        let mut pairs = config.watch_all(read).await.unwrap();
        watchers.push(tokio::spawn(async move {
            let mut last = 0;
            while last < LAST {
                let (a, b) = *pairs.changed().await.unwrap();
                assert!(a == b && a > last, "{a} and {b} after {last}");
                last = a;
            }
        }));
    }
    let (scope, terms) = (prod(), Terms::new());
    for n in 1..=LAST {
        let publish = async {
            while let Err(error) = centre.store.publish(&scope, &draft(n), &terms).await {
                assert!(matches!(&error, Error::Client(cause) if cause.is_transient()), "{error}");
            }
        };
        let kill = async {
            if n % 15 == 0 {
                let leader = centre.ensemble.leader().await;
                centre.ensemble.stop(leader).await;
                centre.ensemble.restart(leader).await;
            }
        };
        tokio::join!(publish, kill);
    }
    for watcher in watchers {
        soon("the last release", watcher).await.unwrap();
    }
}

#[tokio::test]
async fn a_restarted_instance_is_listed_once_and_a_living_namesake_stays() {
    let centre = Centre::start(1).await;
    centre.publish("shop/prod", rate(1)).await;
    let count = async || centre.store.rollout(&prod()).await.unwrap().instances.len();
    let start = async |client| {
        let config = Config::new(client, "shop/prod").unwrap().instance("web-1");
        config.watch::<Limits>("limits.toml").await.unwrap()
    };
    let (client, cable) = centre.ensemble.severable_client(PATIENCE).await;
    let _silent = start(&client).await;
    cable.cut();
    let _restarted = start(&centre.client).await;
    assert_eq!(count().await, 1);
    cable.mend();
    eventually("both", async || count().await == 2).await;
}

#[tokio::test]
async fn a_reason_has_no_secret_of_the_old_release_or_the_new_and_keeps_its_end() {
    let (mut centre, keys) = (Centre::start(1).await, Keys::generate());
    centre.store = centre.store.clone().keys(keys.clone());
    centre.publish("shop/prod", Draft::new().put("password", r#"SECRET<<o"ld>>"#)).await;
    let mut follower = centre.config().keys(keys).follow(None).unwrap();
    let first = follower.next().await.unwrap();
    follower.applied(&first);
    let release =
        centre.publish("shop/prod", Draft::new().put("password", "SECRET<<fresh>>")).await;
    let second = soon("the release", follower.next()).await.unwrap();
    follower
        .rejected(&second, "noise\n".repeat(300) + "-\"o\\\"ld\"\n+\x1b[32mfr\x1b[1mesh\x1b[0m");

    let rollout = centre.store.wait(&prod(), &release, PATIENCE).await.unwrap();
    let reason = rollout.instances[0].receipt.reason.as_ref().unwrap();
    assert!(reason.starts_with("[cut]") && reason.ends_with("noise\n-\"*\"\n+*"), "{reason}");
}
