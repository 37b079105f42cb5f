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

#[test]
fn a_busy_lock_has_a_status_of_its_own_if_asked() {
    let ensemble = Ensemble::start(1);
    let status = |flags: &[&str], command| {
        let mut lock = ensemble.zabra(&["lock", "/lock", "--timeout", "0"]);
        lock.args(flags).args(["--", command]).start().finish().code()
    };
    assert_eq!(status(&["-E", "9"], "false"), Some(1));
    let _holder = hold(&ensemble, &[], "echo held; cat");
    assert_eq!(status(&["-E", "9"], "true"), Some(9));
    assert_eq!(status(&[], "true"), Some(1));
}

#[test]
fn a_script_without_an_interpreter_line_runs() {
    let ensemble = Ensemble::start(1);
    let script = "echo 'echo \"ran $1\"' >job; chmod +x job; \"$0\" lock /lock -- ./job 'a b'";
    assert_eq!(ensemble.sh(script).ok(), "ran a b\n");
}

#[test]
fn holders_and_waiters_are_shown_by_process_and_without_their_options() {
    let ensemble = Ensemble::start(1);
    assert_eq!(ensemble.zabra(&["lock", "/", "--show"]).ok(), "");
    let holder = hold(&ensemble, &[], "echo held; cat # password");
    let waiter = ensemble.zabra(&["lock", "/lock", "--", "sleep", "60"]).start();
    wait_for_contenders(&ensemble, 2);

    let shown = ensemble.zabra(&["lock", "/", "--show", "--json"]).ok();
    let rows: Vec<serde_json::Value> = shown.lines().map(|row| row.parse().unwrap()).collect();
    let expected = [("holds", &holder, "sh ..."), ("waits", &waiter, "sleep 60")];
    assert_eq!(rows.len(), 2, "{shown}");
    for (row, (state, process, command)) in rows.iter().zip(expected) {
        assert_eq!((&row["path"], &row["state"]), (&"/lock".into(), &state.into()));
        assert_eq!(row["process"]["pid"], process.child.id());
        assert_eq!(row["process"]["command"], command);
        assert_eq!(row["process"]["host"], ensemble.sh("uname -n").ok().trim());
    }
    let stat = ensemble.zabra(&["stat", "/lock/lock-0000000000", "--json"]).ok();
    let stat: serde_json::Value = stat.parse().unwrap();
    assert_eq!(
        stat["ephemeral_owner_id"],
        format!("{:#x}", stat["ephemeral_owner"].as_u64().unwrap())
    );
    assert_eq!(stat["ephemeral_owner_id"], rows[0]["session"]);
}
