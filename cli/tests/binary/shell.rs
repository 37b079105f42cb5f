//! `zabra shell`, and what else needs a terminal.

use std::io::Write;

use crate::support::{Ensemble, Process, Run, zabra};

fn type_in(process: &mut Process, keys: &str) {
    process.child.stdin.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
}

#[test]
fn a_script_runs_in_one_session_up_to_its_first_failure() {
    let ensemble = Ensemble::start(1);
    let mut shell = ensemble.zabra(&["shell"]).start();
    type_in(
        &mut shell,
        "\u{feff}# a comment\r\ncreate -e '/a b' \"two words\"\r\n\r\nget /a\\ b\r\n",
    );
    type_in(&mut shell, "get /missing\ncreate /never\n");
    assert!(!shell.finish().success());
    assert_eq!(shell.stdout(), "/a b\ntwo words\n");
    assert!(shell.stderr().contains("line 5: node \"/missing\""), "{}", shell.stderr());
    let names = ensemble.zabra(&["ls"]).ok();
    assert!(!names.contains("a b") && !names.contains("never"), "{names}");
}

#[test]
fn a_script_cannot_take_a_value_from_the_stdin_that_it_comes_by() {
    let ensemble = Ensemble::start(1);
    for command in ["create /a", "set /"] {
        let script = format!("printf '{command} --file -\\nls\\n' | \"$0\" shell");
        assert!(ensemble.sh(&script).fails().contains("line 1: stdin holds the commands"));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn the_shell_completes_paths_and_remembers_lines() {
    let ensemble = Ensemble::start(1);
    ensemble.zabra(&["create", "/orders/day one", "forty-two", "-p"]).ok();
    for keys in ["ge\t/ord\t/d\t\r", "\x1b[A\r"] {
        let mut shell = ensemble.zabra(&["shell", "--history", "history"]);
        let (shell, mut keyboard) = Process::on_terminal(&mut shell);
        shell.wait_for_stdout("zabra> ");
        keyboard.write_all(keys.as_bytes()).unwrap();
        shell.wait_for_stdout("forty-two");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_locked_command_borrows_the_terminal_and_cannot_be_suspended() {
    let ensemble = Ensemble::start(1);
    let script = r#"setsid -w -c sh -c '
        "$0" lock /lock -- sh -c "echo asking; read a; echo inside \$a"
        read b; echo outside $b' "$0""#;
    let (session, mut keyboard) = Process::on_terminal(&mut ensemble.sh(script));
    session.wait_for_stdout("asking");
    keyboard.write_all(b"\x1aone\n").unwrap();
    session.wait_for_stdout("inside one");
    keyboard.write_all(b"two\n").unwrap();
    session.wait_for_stdout("outside two");
}

#[test]
#[cfg(target_os = "linux")]
fn digest_asks_for_the_password_and_does_not_show_it() {
    let (digest, mut keyboard) = Process::on_terminal(&mut zabra(&["digest", "root"]));
    digest.wait_for_stdout("Password: ");
    keyboard.write_all(b"secret\n").unwrap();
    digest.wait_for_stdout(&zabra_core::Identity::digest("root:secret").id);
    assert!(!digest.stdout().contains("secret"));
}
