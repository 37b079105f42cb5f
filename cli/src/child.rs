//! Runs a user's command for as long as a lock or a term is held.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use nix::sys::signal::Signal::{self, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};
use nix::sys::signal::{SigSet, killpg};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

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
const GUARDIAN: &str = "trap '' HUP INT QUIT TERM USR1 USR2 TTIN TTOU
trap 'woken=yes; kill -s CONT 0' TSTP
echo
while woken=; read -r _; [ -n \"$woken\" ]; do :; done
kill -s KILL 0";

#[derive(clap::Args)]
pub struct CommandArgs {
    /// The command to run, and its arguments. Its fencing token is in ZABRA_FENCING_TOKEN
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

/// How a run ended. In both cases the command is no longer running.
pub enum Ending {
    /// The command ended, and this is its status as a shell would report it.
    Exited(ExitCode),
    /// What was held was lost, so the command and its children were ended.
    Lost,
}

/// Runs a command, and takes over this process's signals on its behalf.
pub struct Runner {
    command: Vec<OsString>,
    signals: Signals,
    grace: Duration,
}

impl Runner {
    pub fn new(arguments: CommandArgs, session_timeout: Duration) -> Result<Self> {
        let mut passed = [ENDING.as_slice(), &OTHERS].concat();
        // Listening would make the command lose what `nohup` gave it.
        passed.retain(|&signal| signal != SIGHUP || !signals::is_ignored(signal));
        // A lease lapses an eighth of the timeout before anyone else can be granted; use half.
        let grace = (session_timeout / 16).min(MAX_GRACE);
        Ok(Self { command: arguments.command, signals: Signals::listen(&passed)?, grace })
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
    pub async fn run(&mut self, token: u64, lost: impl Future<Output = ()>) -> Result<Ending> {
        let group = Group::start().await.context("cannot start /bin/sh to guard the command")?;
        let mut lost = std::pin::pin!(lost);
        if lost.as_mut().now_or_never().is_some() {
            return Ok(Ending::Lost);
        }
        let (program, arguments) = self.command.split_first().context("give a command to run")?;
        let mut child = Command::new(program)
            .args(arguments)
            .env("ZABRA_FENCING_TOKEN", token.to_string())
            .process_group(group.id.as_raw())
            .spawn()
            .with_context(|| format!("cannot run {program:?}"))?;
        let mut was_asked_to_end = false;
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
                    if status.code().is_some() && !was_asked_to_end {
                        group.disband().await?;
                    }
                    return Ok(Ending::Exited(exit_code(status)));
                }
                signal = self.signals.next() => {
                    was_asked_to_end |= ENDING.contains(&signal);
                    group.signal(signal);
                }
            }
        }
    }
}

fn exit_code(status: ExitStatus) -> ExitCode {
    match status.code() {
        Some(code) => ExitCode::from(code as u8),
        None => signals::exit_status(status.signal().unwrap_or_default()).into(),
    }
}

/// A process group, whose members are killed when this is dropped.
struct Group {
    id: Pid,
    guardian: Child,
    has_terminal: bool,
}

impl Group {
    async fn start() -> Result<Self> {
        let mut guardian = Command::new("/bin/sh")
            .args(["-c", GUARDIAN])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        // Its empty line says that its traps are set.
        guardian.stdout.take().context("it has no output")?.read_u8().await?;
        let id = Pid::from_raw(guardian.id().context("it has ended")?.try_into()?);
        // Only the foreground group may read a terminal. In a pipeline, others need it too.
        let has_terminal = io::stdout().is_terminal()
            && tcgetpgrp(io::stdin()) == Ok(getpgrp())
            && tcsetpgrp(io::stdin(), id).is_ok();
        Ok(Self { id, guardian, has_terminal })
    }

    fn signal(&self, signal: Signal) {
        // Until the guardian has been waited for, no other group can have this id.
        if self.guardian.id().is_some() {
            let _ = killpg(self.id, signal);
        }
    }

    /// Lets the members live on.
    async fn disband(mut self) -> io::Result<()> {
        self.guardian.kill().await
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
