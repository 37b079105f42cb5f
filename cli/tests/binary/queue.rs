//! `zabra queue`.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Ensemble, Run, Signal, eventually};

fn depth(ensemble: &Ensemble) -> Value {
    serde_json::from_str(&ensemble.zabra(&["queue", "depth", "jobs", "--json"]).ok()).unwrap()
}

#[test]
fn items_come_out_by_priority_and_order_after_the_leader_dies() {
    let mut ensemble = Ensemble::start(3);
    for item in [&["low", "--priority", "-1"][..], &["a"], &["b"], &["high", "--priority", "9"]] {
        assert_eq!(ensemble.zabra(&["queue", "put", "jobs"]).args(item).ok(), "");
    }
    ensemble.zabra(&["queue", "put", "jobs", "later", "--delay", "1h"]).ok();
    ensemble.kill(ensemble.leader());
    ensemble.leader();

    assert_eq!(depth(&ensemble), json!({ "ready": 4, "delayed": 1, "claimed": 0, "dead": 0 }));
    for item in ["high\n", "a\n", "b\n", "low\n"] {
        assert_eq!(ensemble.zabra(&["queue", "take", "jobs"]).ok(), item);
    }
    let refusal = ensemble.zabra(&["queue", "take", "jobs", "--timeout", "0"]).fails();
    assert!(refusal.contains("no item ready"), "{refusal}");
}

#[test]
fn take_waits_for_an_item_and_shows_bytes_as_base64() {
    let ensemble = Ensemble::start(1);
    let mut consumer = ensemble.zabra(&["queue", "take", "jobs", "--json"]).start();
    eventually("the consumer to wait", || {
        ensemble.zabra(&["ls", "-R", "/"]).ok().contains("/jobs/idle/").then_some(())
    });
    std::fs::write(ensemble.directory().join("item"), [0xff, 0x00]).unwrap();
    let put = ensemble.zabra(&["queue", "put", "jobs", "--file", "item", "--json"]).ok();
    let id = &serde_json::from_str::<Value>(&put).unwrap()["id"];

    let taken: Value = serde_json::from_str(&consumer.ok()).unwrap();
    assert_eq!(taken, json!({ "id": id, "priority": 0, "attempts": 1, "data_base64": "/wA=" }));
}

#[test]
fn an_item_that_cannot_be_printed_is_kept_and_ends_as_a_dead_letter() {
    let ensemble = Ensemble::start(1);
    ensemble.zabra(&["queue", "put", "jobs", "two\nlines"]).ok();
    let take_into_closed_pipe = || {
        let (_, writer) = std::io::pipe().unwrap();
        let mut take = ensemble.zabra(&["queue", "take", "jobs", "--timeout", "0"]);
        take.stdout(writer).stderr(Stdio::null()).status().unwrap()
    };
    for _ in 0..5 {
        assert!(!take_into_closed_pipe().success());
    }
    let listed = ensemble.zabra(&["queue", "dead", "jobs"]).ok();
    assert!(listed.ends_with(" 5 \"two\\nlines\"\n"), "{listed}");

    assert_eq!(ensemble.zabra(&["queue", "dead", "jobs", "--revive"]).ok(), "1\n");
    assert_eq!(ensemble.zabra(&["queue", "take", "jobs"]).ok(), "two\nlines\n");
    assert_eq!(ensemble.zabra(&["queue", "dead", "jobs", "--purge"]).ok(), "0\n");
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let ensemble = Ensemble::start(1);
    ensemble.zabra(&["queue", "put", "jobs", "x"]).ok();
    for (arguments, cause) in [
        (&["a/b", "x"][..], "must not contain `/`"),
        (&["jobs", "x", "--capacity", "1"], "capacity of 1"),
        (&["jobs", "x", "--delay", "2years"], "at most 366 days"),
        (&["jobs", "x", "--priority", "128"], "-128..=127"),
    ] {
        let refusal = ensemble.zabra(&["queue", "put"]).args(arguments).fails();
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert_eq!(depth(&ensemble)["ready"], 1);
}

fn work(ensemble: &Ensemble, flags: &[&str], script: &str) -> std::process::Command {
    let mut worker = ensemble.zabra(&["queue", "work", "jobs"]);
    worker.args(flags).args(["--", "sh", "-c", script]);
    worker
}

#[test]
fn a_worker_that_is_killed_or_stopped_loses_no_job() {
    let ensemble = Ensemble::start(1);
    ensemble.zabra(&["queue", "put", "jobs", "the job"]).ok();
    let stuck = "echo \"$(cat) $ZABRA_ITEM_ATTEMPT\"; sleep 600";
    let mut killed = work(&ensemble, &["--session-timeout", "3s"], stuck).start();
    assert_eq!(killed.next_line(), "the job 1");
    killed.kill();

    let mut stopped = work(&ensemble, &[], stuck).start();
    assert_eq!(stopped.next_line(), "the job 2");
    stopped.signal(Signal::SIGTERM);
    assert_eq!(stopped.finish().code(), Some(143));
    let absent = ensemble.zabra(&["queue", "work", "jobs", "--", "./absent"]).fails();
    assert!(absent.contains("cannot run"), "{absent}");

    let done = work(&ensemble, &["--timeout", "0"], "echo \"$(cat) $ZABRA_ITEM_ATTEMPT\"").ok();
    assert_eq!(done, "the job 2\n");
    assert_eq!(depth(&ensemble), json!({ "ready": 0, "delayed": 0, "claimed": 0, "dead": 0 }));
}

#[test]
fn a_large_item_reaches_its_command_whole_or_is_left_unread() {
    let ensemble = Ensemble::start(1);
    std::fs::write(ensemble.directory().join("item"), vec![0; 1_000_000]).unwrap();
    for (script, printed) in [("wc -c", "1000000"), ("true", "")] {
        ensemble.zabra(&["queue", "put", "jobs", "--file", "item"]).ok();
        assert_eq!(work(&ensemble, &["--count", "1"], script).ok().trim(), printed);
        assert_eq!(depth(&ensemble)["ready"], 0);
    }
}

#[test]
fn failed_jobs_say_why_and_are_revived_singly() {
    let ensemble = Ensemble::start(1);
    for status in ["3", "4"] {
        ensemble.zabra(&["queue", "put", "jobs", status]).ok();
    }
    let flags = ["--max-attempts", "2", "--backoff", "10ms", "--count", "4"];
    work(&ensemble, &flags, "exit $(cat)").ok();
    let listed = ensemble.zabra(&["queue", "dead", "jobs", "--json"]).ok();
    let letters = listed.lines().map(|line| line.parse::<Value>().unwrap());
    let letter = letters.into_iter().find(|letter| letter["data"] == "4").unwrap();
    assert_eq!(letter["reason"], "the command ended with exit status: 4");

    let revive =
        || ensemble.zabra(&["queue", "dead", "jobs", "--revive", letter["id"].as_str().unwrap()]);
    assert_eq!(revive().ok(), "1\n");
    assert!(revive().fails().contains("no dead letter has the id"));
    let listed = ensemble.zabra(&["queue", "list"]).ok();
    assert_eq!(listed, "jobs\tready 1\tdelayed 0\tclaimed 0\tdead 1\n");

    assert!(ensemble.zabra(&["queue", "delete", "jobs"]).fails().contains("--force"));
    ensemble.zabra(&["queue", "delete", "jobs", "--force"]).ok();
    assert_eq!(ensemble.zabra(&["queue", "list"]).ok(), "");
    assert!(ensemble.zabra(&["queue", "delete", "jobs"]).fails().contains("no queue"));
}
