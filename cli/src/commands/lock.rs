//! `zabra lock`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow};
use serde_json::json;
use zabra_core::Client;
use zabra_lock::{Contender, Mutex};

use crate::child::{self, CommandArgs, Ending, Job, Runner};
use crate::connection::ClientArgs;
use crate::output::{self, Output};

/// Run a command while holding a lock, or show who holds one
///
/// Contenders are served in the order they came. Signals go to the command, and its exit status
/// is this one's. If the lock is lost, the command and its children are ended, and the status is 75.
#[derive(clap::Args)]
pub struct Lock {
    /// The lock, such as /locks/orders
    path: String,
    /// Give up after waiting this long for the lock, such as 30s; 0 does not wait
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    /// The exit status when others keep the lock past --timeout, as in flock
    #[arg(short = 'E', long, value_name = "STATUS", default_value_t = 1, requires = "timeout")]
    conflict_exit_code: u8,
    /// Run nothing; print who holds and who waits for each lock at or below the path
    #[arg(long, conflicts_with_all = ["command", "timeout"])]
    show: bool,
    #[command(flatten)]
    command: CommandArgs,
    #[command(flatten)]
    client: ClientArgs,
}

impl Lock {
    pub async fn run(self) -> Result<ExitCode> {
        let Self { path, timeout, conflict_exit_code, show, command, client: arguments } = self;
        let arguments = arguments.named(command.name());
        let hold = async |client: &Client| {
            if show {
                return show_locks(client, &path, arguments.output)
                    .await
                    .map(|()| ExitCode::SUCCESS);
            }
            let mut runner = Runner::new(command.command, arguments.session_timeout)?;
            let mutex = Mutex::new(client, &path);
            let turn = async {
                match timeout {
                    Some(limit) => mutex.try_lock_for(limit).await,
                    None => mutex.lock().await.map(Some),
                }
            };
            let guard = tokio::select! {
                guard = turn => guard?,
                status = runner.interrupted() => return Ok(status),
            };
            let Some(guard) = guard else {
                let busy = anyhow!("others kept the lock {path:?} past --timeout");
                if conflict_exit_code == 1 {
                    return Err(busy);
                }
                output::report(&busy);
                return Ok(ExitCode::from(conflict_exit_code));
            };
            // Closing the session releases the lock.
            match runner.run(Job::fenced(guard.token()), guard.lost()).await? {
                Ending::Exited(status) => Ok(child::exit_code(status)),
                Ending::Lost => {
                    tracing::error!(path, "the lock was lost, so the command was ended");
                    Ok(ExitCode::from(child::LOST))
                }
            }
        };
        arguments.with_client(hold).await
    }
}

async fn show_locks(client: &Client, root: &str, output: Output) -> Result<()> {
    let found = zabra_lock::search(client, root).await?;
    for lock in &found.locks {
        for contender in &lock.contenders {
            let state = if contender.is_holder { "holds" } else { "waits" };
            print_contender(&lock.path, state, contender, "label", output)?;
        }
    }
    for skipped in &found.skipped {
        tracing::warn!("{:?} was not searched in full: {}", skipped.path, skipped.reason);
    }
    if found.locks.is_empty() && found.skipped.is_empty() {
        tracing::info!("no lock is held at or below {root:?}");
    }
    Ok(())
}

/// `label_name` is what the contender's label is called here.
pub fn print_contender(
    path: &str,
    state: &str,
    contender: &Contender,
    label_name: &str,
    output: Output,
) -> Result<()> {
    let Contender { mode, token, process, .. } = contender;
    let label = String::from_utf8_lossy(&contender.label);
    let session = contender.session.map(|session| session.to_string());
    let text = [
        Some(format!("{path}\t{state}")),
        Some(process.as_ref().map_or("an unnamed process".to_owned(), ToString::to_string)),
        Some(format!("session {}\ttoken {token}", session.as_deref().unwrap_or("none"))),
        (*mode != zabra_lock::Mode::Exclusive).then(|| mode.to_string()),
        (!label.is_empty()).then(|| format!("{label_name} {label:?}")),
    ];
    let value = json!({
        "path": path, "state": state, "process": process, "session": session,
        "token": token.to_string(), "mode": mode.to_string(), label_name: label,
    });
    output.print(text.into_iter().flatten().collect::<Vec<_>>().join("\t"), value)
}
