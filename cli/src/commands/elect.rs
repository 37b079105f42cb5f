//! `zabra elect`.

use std::process::ExitCode;

use anyhow::Result;
use zabra_election::Election;

use crate::child::{CommandArgs, Ending, Runner};
use crate::connection::ClientArgs;

/// Run a command only while elected master
///
/// Candidates become master in the order they came. If the term is lost, the command and its
/// children are ended, and it is run anew once elected again. When the command ends by itself,
/// this resigns and exits with its status. Signals go to the command.
#[derive(clap::Args)]
pub struct Elect {
    /// The election, such as /elections/scheduler
    path: String,
    /// What observers see while this candidate is master, such as its address
    #[arg(long, default_value = "", hide_default_value = true)]
    value: String,
    #[command(flatten)]
    command: CommandArgs,
    #[command(flatten)]
    client: ClientArgs,
}

impl Elect {
    pub async fn run(self) -> Result<ExitCode> {
        let Self { path, value, command, client: arguments } = self;
        let stand = async |client: &zabra_core::Client| {
            let mut runner = Runner::new(command, arguments.session_timeout)?;
            let election = Election::new(client, &path).value(value);
            loop {
                let term = tokio::select! {
                    term = election.campaign() => term?,
                    status = runner.interrupted() => return Ok(status),
                };
                tracing::info!(path, token = term.token(), "elected master");
                match runner.run(term.token(), term.lost()).await? {
                    Ending::Exited(status) => return Ok(status),
                    Ending::Lost => {
                        tracing::warn!(path, "no longer master, so the command was ended");
                    }
                }
            }
        };
        arguments.with_client(stand).await
    }
}
