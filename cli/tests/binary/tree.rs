//! The tree commands.

use std::io::Write;

use serde_json::Value;

use crate::support::{Ensemble, Run, Signal, eventually, zabra};

fn json(line: &str) -> Value {
    serde_json::from_str(line).unwrap()
}

#[test]
fn creates_reads_changes_and_deletes() {
    let ensemble = Ensemble::start(1);
    let ok = |arguments: &[&str]| ensemble.zabra(arguments).ok();
    assert_eq!(ok(&["create", "/app/mode", "blue", "-p"]), "/app/mode\n");
    assert_eq!(ok(&["create", "/app/job-", "-s"]), "/app/job-0000000001\n");
    assert_eq!(ok(&["get", "/app/mode"]), "blue\n");
    assert_eq!(ok(&["set", "/app/mode", "-1", "--if-version", "0"]), "");
    assert_eq!(ok(&["get", "/app/mode", "--raw"]), "-1");
    assert_eq!(json(&ok(&["get", "/app/mode", "--json"]))["data"], "-1");
    assert_eq!(json(&ok(&["stat", "/app/mode", "--json"]))["version"], 1);
    assert!(ok(&["stat", "/app"]).contains("num_children     2\n"));
    ok(&["create", "/app/mode/why"]);
    assert_eq!(ok(&["ls", "/app"]), "mode\njob-0000000001\n");
    assert_eq!(ok(&["ls", "-R", "/app"]), "/app/mode\n/app/mode/why\n/app/job-0000000001\n");
    ok(&["rm", "/app/mode/why"]);
    ok(&["rm", "-r", "/app"]);
    assert!(!ok(&["ls"]).contains("app"));
}

#[test]
fn bad_input_names_its_cause_and_changes_nothing() {
    let ensemble = Ensemble::start(1);
    ensemble.zabra(&["create", "/a/b", "kept", "-p"]).ok();
    std::fs::write(ensemble.directory().join("big"), vec![0; (1 << 20) + 1]).unwrap();
    for (arguments, cause) in [
        (&["get", "a"][..], "start it with `/`"),
        (&["get", "/missing"], "\"/missing\" does not exist"),
        (&["stat", "/missing"], "\"/missing\" does not exist"),
        (&["create", "/a/b", "other"], "already exists"),
        (&["rm", "/a"], "has children"),
        (&["rm", "-r", "/"], "root cannot be deleted"),
        (&["set", "/a/b"], "give a value"),
        (&["set", "/a/b", "new", "--if-version", "7"], "expected version"),
        (&["set", "/a/b", "--file", "big"], "limit of 1048576 bytes"),
        (&["set", "/a/b", "--file", "absent"], "cannot read \"absent\""),
        (&["acl", "/a/b", "everyone"], "scheme:id:permissions"),
    ] {
        let message = ensemble.zabra(arguments).fails();
        assert!(message.contains(cause), "{arguments:?}: {message}");
    }
    assert_eq!(ensemble.zabra(&["get", "/a/b"]).ok(), "kept\n");
}

#[test]
fn binary_values_survive() {
    let ensemble = Ensemble::start(1);
    let mut create = ensemble.zabra(&["create", "/blob", "--file", "-"]).start();
    create.child.stdin.as_mut().unwrap().write_all(b"\xff\0\r\n").unwrap();
    create.ok();
    assert_eq!(ensemble.zabra(&["get", "/blob", "--raw"]).output().unwrap().stdout, b"\xff\0\r\n");
    assert_eq!(json(&ensemble.zabra(&["get", "/blob", "--json"]).ok())["data_base64"], "/wANCg==");
}

#[test]
fn an_acl_keeps_others_out() {
    let ensemble = Ensemble::start(1);
    let as_ann = |arguments: &[&str]| ensemble.zabra(arguments).env("ZABRA_LOGIN", "ann:pw").ok();
    as_ann(&["create", "/secret", "42", "--acl", "auth::cdrwa"]);
    assert!(as_ann(&["acl", "/secret"]).starts_with("digest:ann:"));
    assert!(ensemble.zabra(&["get", "/secret"]).fails().contains("denied"));
    assert!(ensemble.zabra(&["ls", "-R"]).fails().contains("incomplete"));
    as_ann(&["acl", "/secret", "auth::cdrwa,world:anyone:r"]);
    assert_eq!(ensemble.zabra(&["get", "/secret"]).ok(), "42\n");
    assert!(ensemble.zabra(&["set", "/secret", "0"]).fails().contains("denied"));
}

#[test]
fn short_lived_nodes_go_by_themselves() {
    let ensemble = Ensemble::start_with(1, 0, "[timing]\nreap_interval = '50ms'");
    ensemble.zabra(&["create", "/app/brief", "-p", "--ttl", "1ms"]).ok();
    ensemble.zabra(&["create", "/app/ephemeral", "-e"]).ok();
    ensemble.zabra(&["create", "/app/box", "-c"]).ok();
    ensemble.zabra(&["create", "/app/box/item", "-e"]).ok();
    eventually("all to go", || ensemble.zabra(&["ls", "/app"]).ok().is_empty().then_some(()));
}

#[test]
fn watch_prints_one_line_per_change() {
    let ensemble = Ensemble::start(1);
    let mut watch = ensemble.zabra(&["watch", "-R", "/app"]).start();
    watch.wait_for_stderr("watching");
    ensemble.zabra(&["create", "/app", "one\ntwo"]).ok();
    ensemble.zabra(&["set", "/app", "three"]).ok();
    ensemble.zabra(&["rm", "/app"]).ok();
    assert_eq!(watch.next_line(), r#"created /app "one\ntwo""#);
    assert_eq!(watch.next_line(), r#"changed /app "three""#);
    assert_eq!(watch.next_line(), "deleted /app");
    watch.signal(Signal::SIGINT);
    watch.ok();
}

#[test]
fn completions_know_the_subcommands() {
    assert!(zabra(&["completions", "bash"]).ok().contains("--if-version"));
}

#[tokio::test]
async fn du_puts_the_largest_parts_first() {
    let ensemble = Ensemble::start(1);
    let client = ensemble.client().await;
    let create = |path: String, size| zabra_core::Op::create(path, vec![0; size]).with_parents();
    let many = (0..1500).map(|index| create(format!("/app/many/{index}"), 1));
    client.multi(many.chain([create("/app/big/one/deep".into(), 9000)])).await.unwrap();
    let du = |flags: &[&str]| -> Vec<String> {
        let listed = ensemble.zabra(&["du", "/app", "--json"]).args(flags).ok();
        let row = |row: Value| {
            format!("{} {} {}", row["path"].as_str().unwrap(), row["bytes"], row["nodes"])
        };
        listed.lines().map(json).map(row).collect()
    };
    assert_eq!(du(&[]), ["/app 10500 1505", "/app/big 9000 3", "/app/many 1500 1501"]);
    assert_eq!(du(&["--by-nodes", "--limit", "1"]), ["/app 10500 1505", "/app/many 1500 1501"]);
    assert_eq!(du(&["--depth", "2"])[2], "/app/big/one 9000 2");
    assert!(ensemble.zabra(&["du", "/absent"]).fails().contains("does not exist"));
}
