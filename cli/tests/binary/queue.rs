//! `zabra queue`.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Ensemble, Run, eventually};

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
