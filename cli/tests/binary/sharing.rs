//! An ensemble that many share: who is connected, quotas, filling up, and why it is slow.

use serde_json::{Value, json};

use crate::operations::fetch;
use crate::support::{Ensemble, PATIENCE, Run, eventually};

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

async fn metric(ensemble: &Ensemble, id: usize, series: &str) -> f64 {
    let (_, text) = fetch(ensemble.admin_address(id), "/metrics").await;
    let value = text.lines().find_map(|line| line.strip_prefix(&format!("zabra_{series} ")));
    value.unwrap_or_else(|| panic!("no {series} in {text}")).parse().unwrap()
}

#[test]
fn a_lock_holder_is_found_on_another_server_and_closed() {
    let ensemble = Ensemble::start(3);
    let on_two = ["--server", ensemble.address(2), "--login", "ann:pw", "--session-timeout", "4s"];
    let mut holder = ensemble.zabra(&["lock", "/job"]);
    let mut holder =
        holder.args(on_two).args(["--", "sh", "-c", "echo in; exec sleep 600"]).start();
    holder.wait_for_stdout("in");

    let list = ensemble.zabra(&["session", "list", "--json", "--server", ensemble.address(1)]).ok();
    let session = lines(&list).into_iter().find(|it| it["server"] == 2).expect(&list);
    assert_eq!(session["identities"], json!(["digest:ann"]));
    assert_eq!((&session["ephemerals"], &session["protocol"]), (&json!(1), &json!("native")));
    assert_eq!(session["process"]["command"], "sh ...");
    let id = session["id"].as_str().unwrap();
    let table = ensemble.zabra(&["session", "list"]).ok();
    assert!(table.contains(id) && table.contains("\"zabra session\""), "{table}");

    ensemble.zabra(&["session", "close", id]).ok();
    assert!(!holder.finish().success() && holder.stderr().contains("lost"));
    ensemble.zabra(&["lock", "/job", "--timeout", "0s", "--", "true"]).ok();
    assert!(ensemble.zabra(&["session", "close", id]).fails().contains("no session"));
    assert!(ensemble.zabra(&["session", "close", "ann"]).fails().contains("session list"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_quota_stops_a_runaway_queue_which_still_drains() {
    let mut ensemble = Ensemble::start(1);
    let queue = "/zabra/queue/jobs";
    ensemble.zabra(&["quota", "set", queue, "--nodes", "12", "--bytes", "1MiB"]).ok();
    let put = || ensemble.zabra(&["queue", "put", "jobs", "work"]);
    for _ in 0..4 {
        put().ok();
    }
    assert!(put().fails().contains("zabra quota list"));
    let [quota] = &lines(&ensemble.zabra(&["quota", "list", "--json"]).ok())[..] else { panic!() };
    assert_eq!(quota["nodes"], json!({ "used": 12, "hard": 12, "soft": null }));
    assert_eq!(quota["bytes"]["hard"], 1 << 20);
    let used = format!("quota_used{{path=\"{queue}\",resource=\"nodes\"}}");
    assert_eq!(metric(&ensemble, 1, &used).await, 12.0);
    assert_eq!(metric(&ensemble, 1, "refusals_total{cause=\"quota_exceeded\"}").await, 1.0);
    ensemble.process(1).wait_for_stderr("has reached its quota");

    for _ in 0..4 {
        assert_eq!(ensemble.zabra(&["queue", "take", "jobs"]).ok().trim(), "work");
    }
    ensemble.zabra(&["quota", "rm", queue]).ok();
    assert!(ensemble.zabra(&["quota", "rm", queue]).fails().contains("has no quota"));
    assert!(ensemble.zabra(&["quota", "set", queue]).fails().contains("--nodes"));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_ensemble_warns_as_it_fills_and_then_still_locks_elects_and_drains() {
    let mut ensemble = Ensemble::start_with(1, 0, "[limits]\nmax_data_bytes = '64KiB'");
    ensemble.zabra(&["queue", "put", "jobs", "work"]).ok();
    assert!(!ensemble.zabra(&["status"]).ok().contains("zabra du"));
    ensemble.zabra(&["create", "/large", &"x".repeat(55_000)]).ok();
    assert!(ensemble.zabra(&["status"]).ok().contains("is filling up"));
    ensemble.process(1).wait_for_stderr("is filling up");
    assert!((0.8..1.0).contains(&metric(&ensemble, 1, "fullness_ratio").await));

    ensemble.zabra(&["create", "/larger", &"x".repeat(60_000)]).ok();
    assert!(ensemble.zabra(&["create", "/more"]).fails().contains("is full"));
    assert_eq!(ensemble.status(1).unwrap()["room"], "full");
    ensemble.process(1).wait_for_stderr("is full");
    assert_eq!(metric(&ensemble, 1, "refusals_total{cause=\"full\"}").await, 1.0);
    ensemble.zabra(&["lock", "/locks/new", "--", "true"]).ok();
    ensemble.zabra(&["elect", "/masters/new", "--", "true"]).ok();
    assert_eq!(ensemble.zabra(&["queue", "take", "jobs"]).ok().trim(), "work");
    assert_eq!(fetch(ensemble.admin_address(1), "/readyz").await.0, 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_follower_shows_in_the_metrics_and_a_slow_write_in_the_log() {
    let mut ensemble =
        Ensemble::start_with(2, 0, "[timing]\nfailure_timeout = '30s'\nsync_timeout = '60s'");
    let leader = ensemble.leader();
    let (follower, address) = (3 - leader, ensemble.address(leader).to_owned());
    let builder = zabra_quic::Quic::new().unwrap().client(&address).name("billing");
    let client = builder.session_timeout(PATIENCE).connect().await.unwrap();
    client.get("/").await.unwrap();

    ensemble.pause(follower);
    let write = client.multi([zabra_core::Op::create("/stuck", "")]);
    let deadline = std::time::Instant::now() + PATIENCE;
    let lag = format!("member_lag_seconds{{member=\"{follower}\"}}");
    while metric(&ensemble, leader, &lag).await < 0.3 {
        assert!(std::time::Instant::now() < deadline);
    }
    ensemble.resume(follower);
    write.await.unwrap();

    let slow = eventually("the log's line", || {
        let log = ensemble.process(leader).stderr();
        log.lines().find(|line| line.contains("a request was slow")).map(str::to_owned)
    });
    assert!(["billing", "/stuck", "127.0.0.1:"].iter().all(|it| slow.contains(it)), "{slow}");
    let value = async |series| metric(&ensemble, leader, series).await;
    assert_eq!(value("request_duration_seconds_count{kind=\"write\"}").await, 1.0);
    assert_eq!(value("request_duration_seconds_bucket{le=\"0.25\",kind=\"write\"}").await, 0.0);
    assert_eq!(value("request_duration_seconds_bucket{le=\"0.0001\",kind=\"read\"}").await, 1.0);
    assert!(value("commit_duration_seconds_sum").await >= 0.29);
    assert!(value("fsync_duration_seconds_count").await >= 2.0);

    ensemble.kill(follower);
    let up = format!("member_up{{member=\"{follower}\"}}");
    while metric(&ensemble, leader, &up).await != 0.0 {
        assert!(std::time::Instant::now() < deadline);
    }
}
