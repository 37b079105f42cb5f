//! `zabra lock`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use zabra_lock::Mutex;

use crate::child::{self, CommandArgs, Ending, Runner};
use crate::connection::ClientArgs;

/// Run a command while holding a lock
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
    #[command(flatten)]
    command: CommandArgs,
    #[command(flatten)]
    client: ClientArgs,
}

impl Lock {
    pub async fn run(self) -> Result<ExitCode> {
        let Self { path, timeout, command, client: arguments } = self;
        let hold = async |client: &zabra_core::Client| {
            let mut runner = Runner::new(command, arguments.session_timeout)?;
            let mutex = Mutex::new(client, &path);
            let turn = async {
                let Some(limit) = timeout else { return Ok(mutex.lock().await?) };
                let guard = mutex.try_lock_for(limit).await?;
                guard.with_context(|| format!("others kept the lock {path:?} past --timeout"))
            };
            let guard = tokio::select! {
                guard = turn => guard?,
                status = runner.interrupted() => return Ok(status),
            };
            // Closing the session releases the lock.
            match runner.run(guard.token(), guard.lost()).await? {
                Ending::Exited(status) => Ok(status),
                Ending::Lost => {
                    tracing::error!(path, "the lock was lost, so the command was ended");
                    Ok(ExitCode::from(child::LOST))
                }
            }
        };
        arguments.with_client(hold).await
    }
}
