//! The limits that a server's settings put on clients.

use zabra_core::Error;

use crate::support::{Ensemble, Run, Signal, eventually};

#[test]
fn a_full_ensemble_refuses_more_data_and_still_reads_and_deletes() {
    let ensemble = Ensemble::start_with(1, 0, "[limits]\nmax_data_bytes = '64KiB'");
    ensemble.zabra(&["create", "/big", &"x".repeat(70_000)]).ok();
    assert!(ensemble.zabra(&["create", "/more"]).fails().contains("max_data_bytes"));
    assert_eq!(ensemble.zabra(&["get", "/big", "--raw"]).ok().len(), 70_000);
    ensemble.zabra(&["rm", "/big"]).ok();
    ensemble.zabra(&["create", "/more"]).ok();
}

#[test]
fn a_client_past_the_limit_is_told_why_and_gets_in_once_there_is_room() {
    for key in ["max_sessions", "max_connections"] {
        let ensemble = Ensemble::start_with(1, 0, &format!("[limits]\n{key} = 1"));
        let mut first = ensemble.zabra(&["watch", "/"]).start();
        first.wait_for_stderr("watching");
        eventually("a refusal that says why", || {
            let error = ensemble.zabra(&["ls", "--connect-timeout", "500ms"]).fails();
            error.contains("limit of connections or sessions").then_some(())
        });
        first.signal(Signal::SIGTERM);
        first.ok();
        ensemble.zabra(&["ls"]).ok();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watch_past_the_limit_is_refused_until_another_is_dropped() {
    let ensemble = Ensemble::start_with(1, 0, "[limits]\nmax_watches_per_session = 1");
    let client = ensemble.client().await;
    let first = client.watch("/a").await.unwrap();
    assert!(matches!(client.watch("/b").await, Err(Error::TooManyWatches { .. })));
    drop(first);
    client.watch("/b").await.unwrap();
}
