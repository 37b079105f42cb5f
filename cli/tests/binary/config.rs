//! `zabra config`.

mod import;
mod team;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::{
    Ensemble, PATIENCE, Process, Run, Signal, eventually, free_address, free_ports, zabra,
};

fn config(ensemble: &Ensemble, arguments: &str) -> Command {
    let mut command = ensemble.zabra(&["config"]);
    command.args(arguments.split(' ')).env("USER", "ann");
    command
}

fn write(ensemble: &Ensemble, name: &str, content: &str) {
    let path = ensemble.directory().join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}

fn read(ensemble: &Ensemble, name: &str) -> Option<String> {
    std::fs::read_to_string(ensemble.directory().join(name)).ok()
}

fn serve(ensemble: &Ensemble, arguments: &str) -> Process {
    let service = config(ensemble, &format!("serve --listen {arguments}")).start();
    service.wait_for_stdout("serving");
    service
}

/// The lines of a response, until the connection ends.
fn http(address: &str, path: &str, token: &str) -> impl Iterator<Item = String> + use<> {
    let request = format!("GET {path} HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n");
    let stream = TcpStream::connect(address).ok().filter(|mut stream: &TcpStream| {
        stream
            .set_read_timeout(Some(PATIENCE))
            .and_then(|()| stream.write_all(request.as_bytes()))
            .is_ok()
    });
    stream.into_iter().flat_map(|stream| BufReader::new(stream).lines().map_while(Result::ok))
}

#[test]
fn files_are_published_read_compared_and_rolled_back() {
    let ensemble = Ensemble::start(1);
    let run = |arguments: &str| config(&ensemble, arguments).ok();
    let untidy = "\u{feff}# 注释\r\nname = 商店\r\n";
    write(&ensemble, "conf/app.properties", untidy);
    write(&ensemble, "conf/db.yaml", "pool: 5\n");
    write(&ensemble, "conf/.db.yaml.swp", "[");
    assert_eq!(run("publish shop/prod conf -m first\nline"), "shop/prod is at release 1\n");
    assert_eq!(run("publish shop/prod conf"), "shop/prod is unchanged, at release 1\n");
    assert_eq!(run("ls shop"), "shop/prod/app.properties\nshop/prod/db.yaml\n");
    assert_eq!(run("get shop/prod/app.properties"), untidy);
    let mut watch = config(&ensemble, "watch shop/prod/db.yaml").start();
    assert_eq!(watch.next_line(), "pool: 5");

    write(&ensemble, "new", "pool: 6\nhost: a: b\n");
    assert!(
        config(&ensemble, "publish shop/prod/db.yaml new").fails().contains("db.yaml, line 2: ")
    );
    write(&ensemble, "new", "pool: 6\n");
    let diff = "--- a/db.yaml\n+++ b/db.yaml\n@@ -1 +1 @@\n-pool: 5\n+pool: 6\n";
    assert_eq!(run("publish shop/prod/db.yaml new --dry-run"), diff);
    run("publish shop/prod/db.yaml new --base 1");
    assert_eq!(watch.next_line(), "pool: 6");
    let conflict = config(&ensemble, "publish shop/prod conf --base 1").fails();
    assert!(conflict.contains(r#"release 2 by "ann" changed ["db.yaml"]"#), "{conflict}");

    run("rm shop/prod/app.properties");
    assert_eq!(run("diff shop/prod/db.yaml"), diff);
    assert_eq!(run("rollback shop/prod --to 1"), "shop/prod is at release 4\n");
    assert_eq!(watch.next_line(), "pool: 5");
    let history = run("history shop/prod");
    assert_eq!(history.lines().count(), 4);
    assert!(history.ends_with("ann  publish  app.properties,db.yaml  first\\nline\n"), "{history}");
}

#[test]
fn the_reload_command_gives_the_receipt_that_publish_waits_for() {
    let ensemble = Ensemble::start(1);
    let publish = |text: &str, options: &str| {
        write(&ensemble, "site.conf", text);
        config(&ensemble, &format!("publish shop/prod site.conf {options}"))
    };
    write(&ensemble, "out/mine", "kept");
    write(&ensemble, "old.conf", "x");
    publish("good", "old.conf").ok();
    let mut sync = config(
        &ensemble,
        "sync shop/prod out --instance web-1 --label beta --session-timeout 50s --",
    );
    let mut sync = sync.args(["sh", "-c", "! grep bad out/site.conf"]).start();
    assert_eq!(sync.next_line(), "release 1 applied");

    assert!(publish("better", "--wait --prune").ok().contains("web-1  applied  release 2"));
    assert_eq!(
        (read(&ensemble, "out/old.conf"), read(&ensemble, "out/mine")),
        (None, Some("kept".into()))
    );
    assert!(publish("a bad line", "--wait").fails().contains("1 rejected release 3"));
    assert_eq!(read(&ensemble, "out/site.conf").unwrap(), "better");
    let status = config(&ensemble, "status shop/prod").ok();
    assert!(status.starts_with("web-1  rejected") && status.ends_with("a bad line\n"), "{status}");
    config(&ensemble, "rollback shop/prod --wait").ok();

    let aborted = publish("bad again", "--wait --canary-label beta --auto-abort").fails();
    assert!(aborted.contains("release 5"), "{aborted}");
    eventually("the abort", || {
        config(&ensemble, "history shop/prod").ok().starts_with("6 ").then_some(())
    });
    publish("best", "--wait --canary-label beta").ok();
    assert_eq!(config(&ensemble, "get shop/prod/site.conf").ok(), "better");
    assert_eq!(read(&ensemble, "out/site.conf").unwrap(), "best");
    config(&ensemble, "canary promote shop/prod --wait").ok();

    sync.signal(Signal::SIGSTOP);
    assert!(publish("late", "--wait --timeout 200ms").fails().contains("1 did not answer"));
}

#[test]
fn watchers_see_whole_releases_in_order_through_kills_of_the_leader_and_the_service() {
    const LAST: u64 = 12;
    let mut ensemble = Ensemble::start(3);
    let publish = |ensemble: &Ensemble, n: u64| {
        write(ensemble, "conf/a", &n.to_string());
        write(ensemble, "conf/b", &n.to_string());
        config(ensemble, "publish shop/prod conf").start()
    };
    publish(&ensemble, 1).ok();
    let address = free_address();
    let mut service = serve(&ensemble, &address);
    let mut watch = config(&ensemble, "watch shop/prod/a").start();
    let mut sync = config(&ensemble, "sync shop/prod out -- cmp out/a out/b").start();
    let streaming = std::thread::spawn({
        let address = address.clone();
        move || {
            let mut last = 0;
            eventually("the last release over HTTP", || {
                for line in http(&address, "/api/v1/apps/shop/envs/prod/events", "") {
                    let Some(data) = line.strip_prefix("data: ") else { continue };
                    let Ok(event) = serde_json::from_str::<Value>(data) else { break };
                    let (release, files) = (event["release"].as_u64().unwrap(), &event["files"]);
                    assert!(release >= last && files["a"] == files["b"], "{event} after {last}");
                    last = release;
                    if release == LAST {
                        return Some(());
                    }
                }
                None
            });
        }
    });
    for n in 2..=LAST {
        let leader = (n % 4 == 0).then(|| ensemble.leader());
        let mut publishing = publish(&ensemble, n);
        leader.into_iter().for_each(|leader| ensemble.restart(leader));
        if n % 3 == 0 {
            service.kill();
            service = serve(&ensemble, &address);
        }
        // An expired session leaves the outcome in doubt, and publishing again settles it.
        if !publishing.finish().success() {
            publish(&ensemble, n).ok();
        }
    }
    streaming.join().unwrap();
    let mut last = 0;
    while last < LAST {
        let next = watch.next_line().parse().unwrap();
        assert!(next > last, "{next} after {last}");
        last = next;
    }
    sync.wait_for_stdout(&format!("release {LAST} applied"));
    sync.signal(Signal::SIGTERM);
    assert!(!sync.ok().contains("rejected"));
}

fn files_holding(path: &Path, text: &str) -> Vec<String> {
    if path.is_dir() {
        let entries = path.read_dir().unwrap();
        return entries.flat_map(|entry| files_holding(&entry.unwrap().path(), text)).collect();
    }
    let holds = String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).contains(text);
    holds.then(|| path.display().to_string()).into_iter().collect()
}

#[test]
fn a_secret_is_in_no_log_snapshot_or_backup() {
    const SECRET: &str = "opensesame";
    let mut ensemble =
        Ensemble::start_with(1, 0, "[storage]\nsegment_bytes = '32KiB'\nsnapshot_bytes = '64KiB'");
    let keyed = |arguments: &str| {
        let mut command = config(&ensemble, arguments);
        command.env("ZABRA_CONFIG_KEY_FILE", "keys").env("ZABRA_LOG", "trace");
        command
    };
    keyed("key new keys").ok();
    write(&ensemble, "db.yaml", &format!("user: visible\npassword: SECRET<<{SECRET}>>\n"));
    let mut said = keyed("publish shop/prod db.yaml").start();
    said.ok();
    std::fs::remove_file(ensemble.directory().join("db.yaml")).unwrap();
    let address = free_address();
    let mut service = keyed(&format!("serve --listen {address}")).start();
    service.wait_for_stdout("serving");
    assert!(http(&address, "/spring/shop/prod", "").any(|line| line.contains(SECRET)));

    let mut sync = keyed("sync shop/prod out -- sh -c").arg("cat out/db.yaml; false").start();
    assert_eq!(sync.next_line(), "release 1 rejected");
    eventually("the receipt", || {
        keyed("status shop/prod").ok().contains("password: *").then_some(())
    });
    keyed("key new keys").ok();
    assert_eq!(keyed("key reseal").ok(), "shop/prod is at release 2\n");
    let shown = ["get shop/prod/db.yaml", "diff shop/prod 0", "history shop/prod", "audit"];
    let shown = shown.map(|arguments| keyed(arguments).ok()).concat();
    assert!(keyed("get shop/prod/db.yaml --reveal").ok().contains(SECRET));
    sync.signal(Signal::SIGTERM);
    sync.finish();

    write(&ensemble, "filler", &"x".repeat(200_000));
    keyed("publish other/prod filler").ok();
    ensemble.zabra(&["backup", "tree.backup"]).ok();
    let holders = |text| files_holding(ensemble.directory(), text);
    eventually("a snapshot", || {
        holders("visible").iter().any(|path| path.contains("snapshot")).then_some(())
    });
    assert!(holders("visible").iter().any(|path| path.ends_with("tree.backup")));
    assert_eq!(holders(SECRET), [""; 0]);

    keyed("sync shop/prod/db.yaml db.yaml --once").ok();
    assert!(read(&ensemble, "db.yaml").unwrap().contains(SECRET));
    let mode = ensemble.directory().join("db.yaml").metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    service.kill();
    let logs =
        [shown, said.stderr(), sync.stderr(), service.stderr(), ensemble.process(1).stderr()];
    assert!(logs.iter().all(|log| !log.contains(SECRET)), "{logs:?}");
}

#[test]
fn the_service_needs_tokens_beyond_loopback_and_then_an_admins_login() {
    let ensemble = Ensemble::start(1);
    assert!(config(&ensemble, "serve --listen 0.0.0.0:0").fails().contains("loopback only"));
    let root = config(&ensemble, "token create root --admin").ok();
    let as_root =
        |arguments: &str| config(&ensemble, &format!("{arguments} --login {}", root.trim())).ok();
    let ci = as_root("token create ci publish:shop/prod");
    assert_eq!(as_root("token ls"), "root  admin\nci  publish:shop/prod\n");
    assert!(config(&ensemble, "serve --listen 127.0.0.1:0").fails().contains("ZABRA_LOGIN"));

    write(&ensemble, "motd", "hello");
    config(&ensemble, "publish shop/prod motd").env("ZABRA_LOGIN", ci.trim()).ok();
    assert!(as_root("audit --limit 1").contains("  ci  publish  shop/prod release 1  motd"));
    let refusal = config(&ensemble, "get shop/prod/motd").fails();
    assert!(refusal.contains("give a token") && !refusal.contains("new environment"), "{refusal}");
    let refusal = config(&ensemble, "publish shop/new motd").env("ZABRA_LOGIN", ci.trim()).fails();
    assert!(refusal.contains("A new environment takes"), "{refusal}");
    assert!(
        ensemble.zabra(&["set", "/zabra/config/heads/shop/prod", "x"]).fails().contains("denied")
    );
}

#[test]
fn dev_serves_configuration_and_goes_on_when_a_token_is_made() {
    let (port, address) = (free_ports(1).to_string(), free_address());
    let mut dev = zabra(&["dev", "--servers", "1", "--port", &port, "--http", &address]).start();
    dev.wait_for_stdout("ready");
    let whoami = |token: &str| http(&address, "/api/v1/whoami", token).collect::<String>();
    assert!(whoami("").contains(r#""has_key":true"#));
    let server = format!("127.0.0.1:{port}");
    let root = zabra(&["config", "token", "create", "root", "--admin", "--server", &server]).ok();
    eventually("access control", || whoami("").contains("unauthorized").then_some(()));
    assert!(whoami(root.trim()).contains(r#""name":"root""#));
    dev.signal(Signal::SIGTERM);
    dev.ok();
}
