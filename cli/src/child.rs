//! Runs a user's command for as long as a lock, a term or a queue's item is held.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use nix::errno::Errno;
use nix::sys::signal::Signal::{self, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};
use nix::sys::signal::{SigSet, killpg};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use zabra_core::Bytes;

use crate::signals::{self, Signals};

/// The status to exit with when what was held is lost: `EX_TEMPFAIL`.
pub const LOST: u8 = 75;

/// The signals that ask a program to end.
const ENDING: [Signal; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];

/// The other signals that are passed on to the command.
const OTHERS: [Signal; 3] = [SIGUSR1, SIGUSR2, SIGTSTP];

/// The longest time between asking a command to end and killing it.
const MAX_GRACE: Duration = Duration::from_secs(1);

/// Leads the command's process group. It kills the group when its stdin closes, which is how
/// the command ends even if zabra is killed outright. It also undoes Ctrl-Z, since a stopped
/// command would keep everyone else waiting.
const GROUP_LEADER: &str = "trap '' HUP INT QUIT TERM USR1 USR2 TTIN TTOU
trap 'woken=yes; kill -s CONT 0' TSTP
echo
while woken=; read -r _; [ -n \"$woken\" ]; do :; done
kill -s KILL 0";

#[derive(clap::Args)]
pub struct CommandArgs {
    /// The command to run, and its arguments. Its fencing token is in ZABRA_FENCING_TOKEN
    #[arg(last = true, required_unless_present = "show", value_name = "CMD")]
    pub command: Vec<OsString>,
}

impl CommandArgs {
    /// The command, for others to see. Options and addresses can hold passwords, so it
    /// is given only up to its first argument that is more than a plain word or path.
    pub fn name(&self) -> String {
        let is_plain = |word: &str| {
            !word.starts_with('-')
                && word.chars().all(|c| c.is_alphanumeric() || "./_-".contains(c))
        };
        let mut shown = Vec::new();
        for word in self.command.iter().map(|word| word.to_string_lossy()) {
            if !shown.is_empty() && !is_plain(&word) {
                shown.push("...".into());
                break;
            }
            shown.push(word);
        }
        shown.join(" ")
    }
}

/// What one run of the command is given.
pub struct Job {
    pub variables: Vec<(&'static str, String)>,
    /// Its stdin. Without one, it has this process's, and the terminal.
    pub input: Option<Bytes>,
}

impl Job {
    pub fn fenced(token: u64) -> Self {
        Self { variables: vec![("ZABRA_FENCING_TOKEN", token.to_string())], input: None }
    }
}

/// How a run ended. In both cases the command is no longer running.
pub enum Ending {
    /// The command ended.
    Exited(ExitStatus),
    /// What was held was lost, so the command and its children were ended.
    Lost,
}

/// Runs a command, and takes over this process's signals on its behalf.
pub struct Runner {
    command: Vec<OsString>,
    signals: Signals,
    grace: Duration,
    /// The last signal passed on that asked the command to end.
    pub ended_by: Option<Signal>,
}

impl Runner {
    pub fn new(command: Vec<OsString>, session_timeout: Duration) -> Result<Self> {
        let mut passed = [ENDING.as_slice(), &OTHERS].concat();
        // Listening would make the command lose what `nohup` gave it.
        passed.retain(|&signal| signal != SIGHUP || !signals::is_ignored(signal));
        // A lease lapses an eighth of the timeout before anyone else can be granted; use half.
        let grace = (session_timeout / 16).min(MAX_GRACE);
        Ok(Self { command, signals: Signals::listen(&passed)?, grace, ended_by: None })
    }

    /// Waits for a signal that asks this process to end, and gives the status to exit with.
    /// Race it against the wait for a turn. Cancel safe.
    pub async fn interrupted(&mut self) -> ExitCode {
        loop {
            let signal = self.signals.next().await;
            if ENDING.contains(&signal) {
                return signals::exit_status(signal as i32).into();
            }
        }
    }

    /// Runs the command until it ends or `lost` does, passing signals on to it and its children.
    /// Dropping the future kills them.
    pub async fn run(&mut self, job: Job, lost: impl Future<Output = ()>) -> Result<Ending> {
        let group = Group::start(job.input.is_none())
            .await
            .context("cannot start /bin/sh to guard the command")?;
        let mut lost = std::pin::pin!(lost);
        if lost.as_mut().now_or_never().is_some() {
            return Ok(Ending::Lost);
        }
        let mut child = self.spawn(&job, group.id)?;
        let stdin = child.stdin.take().zip(job.input);
        let mut feed = std::pin::pin!(
            async move {
                // A command need not read its input.
                if let Some((mut stdin, input)) = stdin {
                    let _ = stdin.write_all(&input).await;
                }
            }
            .fuse()
        );
        self.ended_by = None;
        loop {
            tokio::select! {
                biased;
                () = &mut lost => {
                    group.signal(SIGTERM);
                    let _ = tokio::time::timeout(self.grace, child.wait()).await;
                    drop(group);
                    child.kill().await?;
                    return Ok(Ending::Lost);
                }
                status = child.wait() => {
                    let status = status?;
                    // Only a command that ends in its own time can mean to leave children behind.
                    if status.code().is_some() && self.ended_by.is_none() {
                        group.disband().await?;
                    }
                    return Ok(Ending::Exited(status));
                }
                signal = self.signals.next() => {
                    if ENDING.contains(&signal) {
                        self.ended_by = Some(signal);
                    }
                    group.signal(signal);
                }
                () = &mut feed => {}
            }
        }
    }

    fn spawn(&self, job: &Job, group: Pid) -> Result<Child> {
        let (program, arguments) = self.command.split_first().context("give a command to run")?;
        let start = |command: &mut Command| {
            let stdin = if job.input.is_some() { Stdio::piped() } else { Stdio::inherit() };
            command.envs(job.variables.clone()).stdin(stdin).process_group(group.as_raw()).spawn()
        };
        match start(Command::new(program).args(arguments)) {
            // A script without `#!`, which every shell runs.
            Err(error) if error.raw_os_error() == Some(Errno::ENOEXEC as i32) => {
                start(Command::new("/bin/sh").args(["-c", r#"exec "$0" "$@""#]).args(&self.command))
            }
            started => started,
        }
        .with_context(|| format!("cannot run {program:?}"))
    }
}

/// A command's status as a shell would report it.
pub fn exit_code(status: ExitStatus) -> ExitCode {
    match status.code() {
        Some(code) => ExitCode::from(code as u8),
        None => signals::exit_status(status.signal().unwrap_or_default()).into(),
    }
}

/// A process group, whose members are killed when this is dropped.
struct Group {
    id: Pid,
    leader: Child,
    has_terminal: bool,
}

impl Group {
    async fn start(wants_terminal: bool) -> Result<Self> {
        let mut leader = Command::new("/bin/sh")
            .args(["-c", GROUP_LEADER])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        // Its empty line says that its traps are set.
        leader.stdout.take().context("it has no output")?.read_u8().await?;
        let id = Pid::from_raw(leader.id().context("it has ended")?.try_into()?);
        // Only the foreground group may read a terminal. In a pipeline, others need it too.
        let has_terminal = wants_terminal
            && io::stdout().is_terminal()
            && tcgetpgrp(io::stdin()) == Ok(getpgrp())
            && tcsetpgrp(io::stdin(), id).is_ok();
        Ok(Self { id, leader, has_terminal })
    }

    fn signal(&self, signal: Signal) {
        // Until the leader has been waited for, no other group can have this id.
        if self.leader.id().is_some() {
            let _ = killpg(self.id, signal);
        }
    }

    /// Lets the members live on.
    async fn disband(mut self) -> io::Result<()> {
        self.leader.kill().await
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
        if self.has_terminal {
            // Taking the terminal back from the background would otherwise stop this process.
            let stop = SigSet::from(Signal::SIGTTOU);
            let _ = stop.thread_block();
            let _ = tcsetpgrp(io::stdin(), getpgrp());
            let _ = stop.thread_unblock();
        }
    }
}
