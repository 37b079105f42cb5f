//! A child process whose output is collected as it comes.

use std::io::Read;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::eventually;

/// Ways to run a command in a test.
pub trait Run {
    /// Starts it in the background, with a pipe for stdin.
    fn start(&mut self) -> Process;

    /// Runs it, expecting success, and gives its stdout.
    #[track_caller]
    fn ok(&mut self) -> String {
        self.start().ok()
    }

    /// Runs it, expecting failure, and gives its stderr.
    #[track_caller]
    fn fails(&mut self) -> String {
        let mut process = self.start();
        let status = process.finish();
        assert!(!status.success(), "it succeeded, printing {:?}", process.stdout());
        process.stderr()
    }
}

impl Run for Command {
    fn start(&mut self) -> Process {
        let piped = self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().unwrap();
        let stdout = Collected::from_pipe(child.stdout.take().unwrap());
        let stderr = Collected::from_pipe(child.stderr.take().unwrap());
        let name = format!("{:?}", self.get_args().collect::<Vec<_>>());
        Process { child, name, stdout, stderr, lines_read: 0 }
    }
}

/// A running process. Dropping it kills it and, if the test is failing, prints its stderr.
pub struct Process {
    pub child: Child,
    name: String,
    stdout: Collected,
    stderr: Collected,
    lines_read: usize,
}

impl Process {
    /// Starts `command` on a terminal of its own. Gives the keyboard; the screen is its stdout.
    #[cfg(target_os = "linux")]
    pub fn on_terminal(command: &mut Command) -> (Self, std::fs::File) {
        let size = nix::pty::Winsize { ws_row: 24, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 };
        let pty = nix::pty::openpty(&size, None).unwrap();
        let end = || pty.slave.try_clone().unwrap();
        let child = command.env("TERM", "xterm").stdin(end()).stdout(end()).stderr(end()).spawn();
        let keyboard = std::fs::File::from(pty.master);
        let stdout = Collected::from_pipe(keyboard.try_clone().unwrap());
        let (name, stderr) = ("a terminal".to_owned(), Collected::from_pipe(std::io::empty()));
        (Self { child: child.unwrap(), name, stdout, stderr, lines_read: 0 }, keyboard)
    }

    /// All of stdout so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    /// All of stderr so far.
    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// Waits for the next whole line of stdout.
    #[track_caller]
    pub fn next_line(&mut self) -> String {
        let line = self.stdout.wait_for("a line", |text| {
            let line = text.split_inclusive('\n').nth(self.lines_read)?;
            line.strip_suffix('\n').map(str::to_owned)
        });
        self.lines_read += 1;
        line
    }

    /// Waits until stdout contains `wanted`.
    #[track_caller]
    pub fn wait_for_stdout(&self, wanted: &str) {
        self.stdout.wait_for(wanted, |text| text.contains(wanted).then_some(()));
    }

    /// Waits until stderr contains `wanted`.
    #[track_caller]
    pub fn wait_for_stderr(&self, wanted: &str) {
        self.stderr.wait_for(wanted, |text| text.contains(wanted).then_some(()));
    }

    /// The most memory that it has had resident.
    #[cfg(target_os = "linux")]
    pub fn peak_memory_kib(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let mut words = status.split_whitespace().skip_while(|word| *word != "VmHWM:");
        words.nth(1).unwrap().parse().unwrap()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Sends a signal, unless the process has ended.
    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
        }
    }

    /// `kill -9`, and waits until the process has gone.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// Closes stdin, then waits until the process has ended and its output is complete.
    #[track_caller]
    pub fn finish(&mut self) -> ExitStatus {
        self.child.stdin = None;
        eventually(&format!("the end of {}", self.name), || {
            let is_complete = self.stdout.reader.is_finished() && self.stderr.reader.is_finished();
            self.child.try_wait().unwrap().filter(|_| is_complete)
        })
    }

    /// Waits for success, and gives stdout.
    #[track_caller]
    pub fn ok(&mut self) -> String {
        let status = self.finish();
        assert!(status.success(), "{} ended with {status}", self.name);
        self.stdout()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- stderr of {}\n{}", self.name, self.stderr());
        }
    }
}

struct Collected {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Collected {
    fn from_pipe(mut pipe: impl Read + Send + 'static) -> Self {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let sink = bytes.clone();
        let reader = std::thread::spawn(move || {
            let mut buffer = [0; 8192];
            while let Ok(count @ 1..) = pipe.read(&mut buffer) {
                sink.lock().unwrap().extend(&buffer[..count]);
            }
        });
        Self { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }

    #[track_caller]
    fn wait_for<T>(&self, what: &str, find: impl Fn(&str) -> Option<T>) -> T {
        let found = eventually(what, || {
            let has_ended = self.reader.is_finished();
            Some(find(&self.text())).filter(|found| found.is_some() || has_ended)
        });
        let Some(found) = found else {
            panic!("the output ended without {what}: {:?}", self.text())
        };
        found
    }
}
