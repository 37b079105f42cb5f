//! `zabra lock`, and how it treats its command.

use crate::support::{Ensemble, Process, Run, Signal, eventually};

/// Runs `script` under the lock, and waits until it has printed a line.
fn hold(ensemble: &Ensemble, flags: &[&str], script: &str) -> Process {
    let mut holder =
        ensemble.zabra(&["lock", "/lock"]).args(flags).args(["--", "sh", "-c", script]).start();
    holder.next_line();
    holder
}

fn wait_for_contenders(ensemble: &Ensemble, count: usize) {
    eventually("contenders", || {
        (ensemble.zabra(&["ls", "/lock"]).ok().lines().count() == count).then_some(())
    });
}

/// A command with a child, neither of which heeds SIGTERM. Both hold the test's pipes, so
/// `finish` returns only once both have gone.
const STUBBORN: &str = "trap '' TERM; sleep 600 & echo held; wait";

#[test]
fn the_commands_status_and_streams_pass_through() {
    let ensemble = Ensemble::start(1);
    let run = |script| {
        let mut process = ensemble.zabra(&["lock", "/lock", "--", "sh", "-c", script]).start();
        (process.finish().code(), process.stdout(), process.stderr())
    };
    assert_eq!(run("echo out; echo err >&2; exit 7"), (Some(7), "out\n".into(), "err\n".into()));
    assert_eq!(run("kill -9 $$").0, Some(137));
    let missing = ensemble.zabra(&["lock", "/lock", "--", "./absent"]).fails();
    assert!(missing.contains("cannot run \"./absent\""), "{missing}");
    ensemble.zabra(&["lock", "/lock", "--timeout", "0", "--", "true"]).ok();
}

#[test]
fn signals_reach_the_command_and_the_lock_is_kept_until_it_ends() {
    let ensemble = Ensemble::start(1);
    let script = "trap 'echo usr1' USR1; trap 'echo term; read _; exit 3' TERM; echo held; while :; do sleep 0.05; done";
    let mut holder = hold(&ensemble, &[], script);
    holder.signal(Signal::SIGUSR1);
    assert_eq!(holder.next_line(), "usr1");
    holder.signal(Signal::SIGTERM);
    assert_eq!(holder.next_line(), "term");
    let refused = ensemble.zabra(&["lock", "/lock", "--timeout", "0", "--", "true"]).fails();
    assert!(refused.contains("--timeout"), "{refused}");
    assert_eq!(holder.finish().code(), Some(3));
    ensemble.zabra(&["lock", "/lock", "--timeout", "0", "--", "true"]).ok();
}

#[test]
fn waiters_go_in_order_and_an_interrupted_one_leaves() {
    let ensemble = Ensemble::start(1);
    let mut holder = hold(&ensemble, &[], "echo held; cat");
    let mut waiters = Vec::new();
    for name in 1..=3 {
        let script = format!("echo {name} >> order");
        waiters.push(ensemble.zabra(&["lock", "/lock", "--", "sh", "-c", &script]).start());
        wait_for_contenders(&ensemble, name + 1);
    }
    waiters[1].signal(Signal::SIGINT);
    assert_eq!(waiters.remove(1).finish().code(), Some(130));
    holder.ok();
    waiters.iter_mut().for_each(|waiter| drop(waiter.ok()));
    assert_eq!(std::fs::read_to_string(ensemble.directory().join("order")).unwrap(), "1\n3\n");
}

#[test]
fn losing_the_lock_ends_the_command_and_its_children() {
    let mut ensemble = Ensemble::start(1);
    let mut holder = hold(&ensemble, &["--session-timeout", "3s"], STUBBORN);
    ensemble.pause(1);
    holder.wait_for_stderr("the lock was lost");
    ensemble.resume(1);
    assert_eq!(holder.finish().code(), Some(75));
}

#[test]
fn killing_zabra_ends_the_command_and_its_children() {
    let ensemble = Ensemble::start(1);
    let mut holder = hold(&ensemble, &["--session-timeout", "3s"], STUBBORN);
    holder.kill();
    assert!(!holder.finish().success());
    ensemble.zabra(&["lock", "/lock", "--", "true"]).ok();
}

#[test]
#[cfg(target_os = "linux")]
fn nohup_keeps_its_effect() {
    let ensemble = Ensemble::start(1);
    let script = "exec nohup \"$0\" lock /lock -- sh -c 'kill -HUP $PPID $$; echo alive'";
    assert_eq!(ensemble.sh(script).ok(), "alive\n");
}
