//! Runs the `zabra` binary, and ensembles of it. Every process ends when its value is dropped.

mod ensemble;
mod process;

use std::collections::BTreeSet;
use std::net::{TcpListener, UdpSocket};
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

pub use ensemble::Ensemble;
pub use nix::sys::signal::Signal;
pub use process::{Process, Run};

/// How long a test waits for anything. Only a failing test takes this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The path of the binary under test.
pub const ZABRA: &str = env!("CARGO_BIN_EXE_zabra");

/// `zabra` with these arguments, and none of the caller's `ZABRA_` variables.
pub fn zabra(arguments: &[&str]) -> Command {
    command(ZABRA, arguments)
}

fn command(program: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments);
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"ZABRA_") {
            command.env_remove(name);
        }
    }
    command
}

/// Polls until `probe` gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(1);
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out waiting for {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}

/// A loopback address whose port is free for both TCP and UDP.
pub fn free_address() -> String {
    format!("127.0.0.1:{}", free_ports(1))
}

/// The first of `count` consecutive free ports. They lie below the range that the system hands
/// out by itself, so they stay free while a server restarts.
pub fn free_ports(count: u16) -> u16 {
    static TAKEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    let mut taken = TAKEN.lock().unwrap();
    eventually("free ports", || {
        let first = fastrand::u16(10_000..32_000);
        let is_free = |port| {
            let address = ("127.0.0.1", port);
            taken.insert(port)
                && TcpListener::bind(address).is_ok()
                && UdpSocket::bind(address).is_ok()
        };
        (first..first + count).all(is_free).then_some(first)
    })
}
