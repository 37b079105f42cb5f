//! Running an ensemble: `dev`, `init`, `status`, metrics, logs and restarts.

use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Ensemble, Run, Signal, eventually, free_address, free_ports, zabra};

pub async fn fetch(address: &str, route: &str) -> (u16, String) {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let response = client.get(format!("http://{address}{route}")).send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn dev_says_where_it_listens_and_keeps_its_data() {
    let (data, port, http) = (TempDir::new().unwrap(), free_ports(3), free_address());
    let mut dev = zabra(&["dev", "--port", &port.to_string(), "--http", &http, "--data"]);
    dev.arg(data.path());
    let last = format!("127.0.0.1:{}", port + 2);

    let mut first = dev.start();
    first.wait_for_stdout("Ctrl-C");
    assert!(first.stdout().contains(&last) && first.stdout().contains(&http));
    zabra(&["create", "/hello", "world", "--server", &last]).ok();
    assert_eq!(fetch(&http, "/servers/3/healthz").await.0, 200);
    zabra(&["backup", "--server", &last]).arg(data.path().join("copy")).ok();
    assert!(dev.fails().contains("is in use"));
    first.signal(Signal::SIGINT);
    first.ok();

    let second = dev.start();
    second.wait_for_stdout("Ctrl-C");
    assert_eq!(zabra(&["get", "/hello", "--server", &last]).ok(), "world\n");
    drop(second);
    assert!(dev.args(["--servers", "1"]).fails().contains("was made with --servers 3"));
}

#[test]
fn init_writes_an_ensemble_that_runs_under_its_own_ca() {
    let home = TempDir::new().unwrap();
    let [port, peer_port, admin_port] = [(); 3].map(|()| free_ports(3).to_string());
    let in_home = |arguments: &[&str]| {
        let mut command = zabra(arguments);
        command.current_dir(home.path()).env("ZABRA_SERVER", format!("127.0.0.1:{port}"));
        command.env("ZABRA_CA", "ensemble/ca.pem").env("ZABRA_CONNECT_TIMEOUT", "50s");
        command
    };
    in_home(&["init", "--port", &port, "--peer-port", &peer_port, "--admin-port", &admin_port])
        .ok();
    assert!(in_home(&["init"]).fails().contains("not empty"));
    let key = fs::metadata(home.path().join("ensemble/server-1/server.key")).unwrap();
    assert_eq!(key.permissions().mode() & 0o077, 0);

    let start =
        |id| in_home(&["server", "--config", &format!("ensemble/server-{id}/zabra.toml")]).start();
    let _servers = [1, 2, 3].map(start);
    assert_eq!(in_home(&["cert", "client", "billing"]).ok(), "./billing.pem\n./billing.key\n");
    in_home(&["create", "/bills", "42", "--acl", "x509:billing:cdrwa"]).ok();
    assert!(in_home(&["get", "/bills"]).fails().contains("denied"));
    assert_eq!(
        in_home(&["get", "/bills", "--cert", "billing.pem", "--key", "billing.key"]).ok(),
        "42\n"
    );
    assert!(home.path().join("ensemble/server-1/data").is_dir());
}

#[test]
fn status_finds_every_server_from_one_and_shows_lag() {
    let mut ensemble = Ensemble::start(3);
    let follower = ensemble.leader() % 3 + 1;
    ensemble.kill(follower);
    ensemble.zabra(&["create", "/a"]).ok();
    let given = ensemble.address(follower % 3 + 1);
    let table = eventually("a settled table", || {
        let table =
            String::from_utf8(zabra(&["status", "--server", given]).output().unwrap().stdout);
        let table: Vec<Vec<String>> = table
            .unwrap()
            .lines()
            .map(|line| line.split_whitespace().map(Into::into).collect())
            .collect();
        let is_level = |row: &&Vec<String>| row.get(5).is_some_and(|lag| lag == "0");
        (table.iter().filter(is_level).count() == 2).then_some(table)
    });
    assert_eq!(table[0][..6], ["ID", "ADDRESS", "ROLE", "EPOCH", "ZXID", "LAG"]);
    assert_eq!(table[follower][..3], [&follower.to_string(), ensemble.address(follower), "down"]);
    let mut roles: Vec<&str> = table[1..].iter().map(|row| row[2].as_str()).collect();
    roles.sort();
    assert_eq!(roles, ["down", "following", "leading"]);
    assert!(zabra(&["status", "--server", &free_address()]).fails().contains("no server answered"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_is_healthy_alone_and_ready_only_with_a_majority() {
    let mut ensemble = Ensemble::configure(3, 0, "");
    ensemble.restart(1);
    ensemble.process(1).wait_for_stderr("listening");
    let admin = ensemble.admin_address(1).to_owned();
    assert_eq!(fetch(&admin, "/healthz").await.0, 200);
    assert_eq!(fetch(&admin, "/readyz").await.0, 503);
    assert!(fetch(&admin, "/metrics").await.1.contains("\nzabra_serving 0\n"));
    assert!(ensemble.zabra(&["status"]).fails().contains("majority"));

    ensemble.restart(2);
    ensemble.restart(3);
    ensemble.zabra(&["create", "/a", "--server", ensemble.address(1)]).ok();
    let metrics = fetch(&admin, "/metrics").await.1;
    assert!(
        metrics.contains("\nzabra_writes_total 1\n") && metrics.ends_with("# EOF\n"),
        "{metrics}"
    );
    let deadline = std::time::Instant::now() + crate::support::PATIENCE;
    while fetch(&admin, "/readyz").await.0 != 200 {
        assert!(std::time::Instant::now() < deadline);
    }
    ensemble.wait_until_serving();
    for id in ensemble.ids() {
        let metrics = fetch(ensemble.admin_address(id), "/metrics").await.1;
        assert!(metrics.contains("\nzabra_leading 1\n") || !metrics.contains("member_lag{"));
    }
}

#[test]
fn json_logs_explain_an_expiry_and_are_quiet_about_requests() {
    let mut ensemble = Ensemble::configure(1, 0, "");
    ensemble.restart_as(
        1,
        &mut ensemble.zabra(&["server", "-c", "server-1.toml", "--log-format", "json"]),
    );
    ensemble.zabra(&["create", "/a"]).ok();
    let at_start = ensemble.process(1).stderr();
    ensemble.zabra(&["set", "/a", "b"]).ok();
    ensemble.zabra(&["get", "/missing"]).fails();
    ensemble
        .zabra(&["lock", "/lock", "--session-timeout", "3s", "--", "sh", "-c", "kill -9 $PPID"])
        .fails();
    ensemble.process(1).wait_for_stderr("expir");

    let log = ensemble.process(1).stderr();
    // On a busy machine any request can be slow.
    let count = |log: &str| log.lines().filter(|line| !line.contains("was slow")).count();
    assert_eq!(count(&log), count(&at_start) + 1, "{log}");
    for line in log.lines() {
        assert!(serde_json::from_str::<Value>(line).unwrap()["message"].is_string());
    }
}

#[test]
fn json_logs_say_why_a_server_ended() {
    let log = zabra(&["server", "--config", "absent", "--log-format", "json"]).fails();
    let line: Value = serde_json::from_str(&log).unwrap();
    assert_eq!(line["level"], "ERROR");
    assert!(line["message"].as_str().unwrap().contains("cannot read"));
}

#[tokio::test(flavor = "multi_thread")]
async fn idle_connections_leave_a_server_its_files_and_its_health_check() {
    const FILES: usize = 256;
    let mut ensemble = Ensemble::configure(1, 0, "[storage]\nsegment_bytes = '1KiB'");
    let capped = format!("ulimit -n {FILES} && exec \"$0\" server --config server-1.toml");
    ensemble.restart_as(1, &mut ensemble.sh(&capped));
    let client = ensemble.client().await;
    let ports = [ensemble.address(1), ensemble.admin_address(1)];
    let _idle = ports.map(|port| [(); FILES].map(|()| TcpStream::connect(port).unwrap()));
    assert_eq!(fetch(ensemble.admin_address(1), "/healthz").await.0, 200);
    ensemble.process(1).wait_for_stderr("ulimit -n");
    // Each of these needs a new log file.
    for _ in 0..4 {
        client.create("/n", [0; 2000]).sequential().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rolling_restart_under_load_gives_no_error() {
    // Noticing a silent leader would take longer than the test waits, so only a handover passes.
    let mut ensemble = Ensemble::start_with(3, 0, "[timing]\nfailure_timeout = '100s'");
    let client = ensemble.client().await;
    client.create("/count", "").await.unwrap();
    let guard = zabra_lock::Mutex::new(&client, "/lock").lock().await.unwrap();
    let count = Arc::new(AtomicI64::new(0));
    let seen = count.clone();
    let load = tokio::spawn(async move {
        loop {
            for sum in (0..20).map(|_| client.add("/count", 1)).collect::<Vec<_>>() {
                assert_eq!(sum.await.unwrap(), seen.fetch_add(1, Ordering::SeqCst) + 1);
            }
        }
    });
    for round in 0..6 {
        let id = if round < 3 { round + 1 } else { ensemble.leader() };
        ensemble.stop(id);
        let before = count.load(Ordering::SeqCst);
        eventually("writes", || (count.load(Ordering::SeqCst) > before + 100).then_some(()));
        ensemble.restart(id);
        ensemble.wait_until_serving();
    }
    assert!(guard.is_held());
    load.abort();
    assert!(load.await.unwrap_err().is_cancelled());
}

#[test]
fn a_failed_server_is_replaced_by_an_empty_one() {
    let mut ensemble = Ensemble::start(3);
    ensemble.zabra(&["create", "/kept", "value"]).ok();
    ensemble.kill(2);
    fs::remove_dir_all(ensemble.data_dir(2)).unwrap();
    ensemble.restart(2);
    ensemble.wait_until_serving();
    ensemble.kill(1);
    assert_eq!(ensemble.zabra(&["get", "/kept", "--server", ensemble.address(2)]).ok(), "value\n");
}
