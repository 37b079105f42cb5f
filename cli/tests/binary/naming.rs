//! `zabra naming`.

use serde_json::Value;

use crate::support::{Ensemble, Process, Run, Signal, eventually};

fn naming(ensemble: &Ensemble, arguments: &str) -> std::process::Command {
    let mut command = ensemble.zabra(&["naming"]);
    command.args(arguments.split(' '));
    command
}

fn register(ensemble: &Ensemble, arguments: &str) -> Process {
    let provider = naming(ensemble, &format!("register {arguments}")).start();
    provider.wait_for_stdout("registered");
    provider
}

/// The next line that is about an instance. An election can mark the list stale at any time.
fn next_change(watch: &mut Process) -> String {
    std::iter::repeat_with(|| watch.next_line()).find(|line| line.contains(':')).unwrap()
}

#[test]
fn instances_are_listed_until_their_process_is_signalled() {
    let ensemble = Ensemble::start(1);
    let mut east = register(&ensemble, "orders 10.0.0.1:80 --zone east --version 2.1 --meta a=b=c");
    let mut watch = naming(&ensemble, "watch orders").start();
    assert_eq!(next_change(&mut watch), "+ 10.0.0.1:80");
    naming(&ensemble, "register orders DB.example.com:80 --permanent").ok();
    assert_eq!(next_change(&mut watch), "+ db.example.com:80");

    assert_eq!(naming(&ensemble, "resolve orders").ok(), "10.0.0.1:80\ndb.example.com:80\n");
    assert_eq!(naming(&ensemble, "resolve orders --zone west").ok(), "");
    let found = naming(&ensemble, "resolve orders --version 2.* --meta a=b=c --json").ok();
    assert_eq!(serde_json::from_str::<Value>(&found).unwrap()["zone"], "east");
    assert_eq!(naming(&ensemble, "services").ok(), "orders\t2/2 up\n");

    assert!(
        naming(&ensemble, "deregister orders 10.0.0.1:80").fails().contains("stop the process")
    );
    assert!(naming(&ensemble, "register orders 10.0.0.1").fails().contains("host:port"));
    naming(&ensemble, "deregister orders db.example.com:80").ok();
    assert_eq!(next_change(&mut watch), "- db.example.com:80");
    east.signal(Signal::SIGTERM);
    east.ok();
    assert_eq!(naming(&ensemble, "resolve orders").ok(), "");
    assert_eq!(next_change(&mut watch), "- 10.0.0.1:80");
}

#[test]
fn a_check_and_a_drain_take_an_instance_out_of_rotation() {
    let ensemble = Ensemble::start(1);
    let mut command = naming(&ensemble, "register web a:1 --check-interval 20ms --drain 1h");
    let mut provider = command.args(["--check", "test -e healthy"]).start();
    let becomes = |state: &str| {
        let listed = || naming(&ensemble, "resolve web --all").ok();
        eventually(state, || (listed() == state).then_some(()));
    };
    becomes("a:1 unhealthy\n");
    std::fs::write(ensemble.directory().join("healthy"), "").unwrap();
    becomes("a:1 up\n");
    provider.signal(Signal::SIGINT);
    becomes("a:1 draining\n");
    provider.signal(Signal::SIGINT);
    provider.ok();
    becomes("");
}

#[test]
fn a_check_that_hangs_is_ended_with_its_children() {
    let ensemble = Ensemble::start(1);
    let mut command = naming(&ensemble, "register web a:1 --check-interval 20ms");
    let mut provider = command.args(["--check", "sleep 120 | cat"]).start();
    provider.wait_for_stdout("registered");
    assert_eq!(naming(&ensemble, "resolve web --all").ok(), "a:1 unhealthy\n");
    provider.signal(Signal::SIGTERM);
    // This waits for the end of stderr, which any process left of a check would hold open.
    provider.ok();
}

#[test]
fn a_provider_paused_past_its_session_comes_back_once() {
    let ensemble = Ensemble::start(1);
    let mut provider = register(&ensemble, "web a:1 --session-timeout 2s");
    let listed = || naming(&ensemble, "resolve web").ok();
    provider.signal(Signal::SIGSTOP);
    eventually("the expiry", || listed().is_empty().then_some(()));
    provider.signal(Signal::SIGCONT);
    assert_eq!(eventually("its return", || Some(listed()).filter(|all| !all.is_empty())), "a:1\n");
}

#[test]
fn names_are_bound_listed_and_unbound() {
    let ensemble = Ensemble::start(1);
    naming(&ensemble, "bind db/primary one").ok();
    assert!(naming(&ensemble, "bind db/primary two").fails().contains("already bound"));
    naming(&ensemble, "bind db/primary two --replace").ok();
    assert_eq!(naming(&ensemble, "lookup db/primary").ok(), "two\n");
    assert_eq!(naming(&ensemble, "allocate db/replica-").ok(), "db/replica-1\n");
    assert_eq!(naming(&ensemble, "names db").ok(), "primary\nreplica-1\n");
    naming(&ensemble, "unbind db/primary").ok();
    assert!(naming(&ensemble, "lookup db/primary").fails().contains("not bound"));
}

#[test]
fn a_service_is_deleted_only_without_running_instances() {
    let ensemble = Ensemble::start(1);
    let naming = |arguments: &[&str]| ensemble.zabra(&[&["naming"], arguments].concat());
    naming(&["register", "old", "10.0.0.1:80", "--permanent"]).ok();
    let mut running = naming(&["register", "old", "10.0.0.2:80"]).start();
    running.next_line();
    assert!(naming(&["delete", "old", "--force"]).fails().contains("has instances"));
    assert_eq!(naming(&["services"]).ok(), "old\t2/2 up\n");

    running.signal(Signal::SIGTERM);
    running.ok();
    assert!(naming(&["delete", "old"]).fails().contains("has instances"));
    naming(&["delete", "old", "--force"]).ok();
    assert_eq!(naming(&["services"]).ok(), "");
    assert!(naming(&["delete", "old"]).fails().contains("no service"));
}
