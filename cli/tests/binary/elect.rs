//! `zabra elect`.

use crate::support::{Ensemble, Process, Run, Signal, eventually};

const PATH: &str = "/elections/scheduler";

/// A candidate whose command prints its token, and ends with status 7 once it reads a line.
fn candidate(ensemble: &Ensemble, session_timeout: &str) -> Process {
    let script = "echo $ZABRA_FENCING_TOKEN; read -r _; exit 7";
    let timeout = format!("--session-timeout={session_timeout}");
    ensemble.zabra(&["elect", PATH, &timeout, "--", "sh", "-c", script]).start()
}

fn wait_for_candidates(ensemble: &Ensemble, count: usize) {
    eventually("the candidates to stand", || {
        (ensemble.zabra(&["ls", PATH]).ok().lines().count() == count).then_some(())
    });
}

fn token(master: &mut Process) -> u64 {
    master.next_line().parse().unwrap()
}

#[test]
fn a_master_outlives_the_leader_and_hands_over_when_its_command_ends() {
    let mut ensemble = Ensemble::start(3);
    let mut first = candidate(&ensemble, "30s");
    let first_token = token(&mut first);
    let mut second = candidate(&ensemble, "30s");
    wait_for_candidates(&ensemble, 2);

    ensemble.kill(ensemble.leader());
    wait_for_candidates(&ensemble, 2);
    assert_eq!(second.stdout(), "");

    assert_eq!(first.finish().code(), Some(7));
    assert_eq!(first.stdout().lines().count(), 1);
    assert!(token(&mut second) > first_token);
}

#[test]
fn a_master_paused_past_its_session_ends_its_command_and_stands_again() {
    let ensemble = Ensemble::start(1);
    let mut first = candidate(&ensemble, "4s");
    token(&mut first);
    let mut second = candidate(&ensemble, "30s");
    wait_for_candidates(&ensemble, 2);

    first.signal(Signal::SIGSTOP);
    let second_token = token(&mut second);
    first.signal(Signal::SIGCONT);
    first.wait_for_stderr("no longer master");
    wait_for_candidates(&ensemble, 2);

    second.signal(Signal::SIGTERM);
    eventually("a later term", || (token(&mut first) > second_token).then_some(()));
}

#[test]
fn a_waiting_candidate_withdraws_on_a_signal() {
    let ensemble = Ensemble::start(1);
    let mut master = candidate(&ensemble, "30s");
    token(&mut master);
    let mut waiting = candidate(&ensemble, "30s");
    wait_for_candidates(&ensemble, 2);

    waiting.signal(Signal::SIGTERM);
    assert_eq!(waiting.finish().code(), Some(143));
    assert_eq!(ensemble.zabra(&["ls", PATH]).ok().lines().count(), 1);
    assert!(ensemble.zabra(&["elect", "jobs", "--", "true"]).fails().contains("start it with `/`"));
}

#[test]
fn the_master_is_shown_with_its_process_and_value() {
    let ensemble = Ensemble::start(1);
    let show = || ensemble.zabra(&["elect", "/shown", "--show"]);
    assert!(show().fails().contains("nobody stands"));
    let stand = ["elect", "/shown", "--value", "a:1", "--", "sh", "-c", "echo up; cat"];
    let mut master = ensemble.zabra(&stand).start();
    master.next_line();
    let shown = show().ok();
    assert!(shown.starts_with("/shown\tmaster\t") && shown.ends_with("value \"a:1\"\n"), "{shown}");
    assert!(shown.contains(&format!(" pid {} ", master.child.id())), "{shown}");
}
