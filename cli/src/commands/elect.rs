//! `zabra elect`.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use zabra_core::Client;
use zabra_election::Election;
use zabra_lock::Mutex;

use super::lock::print_contender;
use crate::child::{self, CommandArgs, Ending, Job, Runner};
use crate::connection::ClientArgs;
use crate::output::Output;

/// Run a command only while elected master, or show who is master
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
    /// Run nothing; print the master, and then those who wait. Fails if nobody stands
    #[arg(long, conflicts_with_all = ["command", "value"])]
    show: bool,
    #[command(flatten)]
    command: CommandArgs,
    #[command(flatten)]
    client: ClientArgs,
}

impl Elect {
    pub async fn run(self) -> Result<ExitCode> {
        let Self { path, value, show, command, client: arguments } = self;
        let arguments = arguments.named(command.name());
        let stand = async |client: &Client| {
            if show {
                return show_line(client, &path, arguments.output)
                    .await
                    .map(|()| ExitCode::SUCCESS);
            }
            let mut runner = Runner::new(command.command, arguments.session_timeout)?;
            let election = Election::new(client, &path).value(value);
            loop {
                let term = tokio::select! {
                    term = election.campaign() => term?,
                    status = runner.interrupted() => return Ok(status),
                };
                tracing::info!(path, token = term.token(), "elected master");
                match runner.run(Job::fenced(term.token()), term.lost()).await? {
                    Ending::Exited(status) => return Ok(child::exit_code(status)),
                    Ending::Lost => {
                        tracing::warn!(path, "no longer master, so the command was ended");
                    }
                }
            }
        };
        arguments.with_client(stand).await
    }
}

async fn show_line(client: &Client, path: &str, output: Output) -> Result<()> {
    let mut candidates = Mutex::new(client, path).contenders().await?;
    ensure!(!candidates.is_empty(), "nobody stands for master of {path:?}");
    zabra_lock::identify(client, &mut Vec::from_iter(&mut candidates)).await?;
    candidates.iter().try_for_each(|candidate| {
        let state = if candidate.is_holder { "master" } else { "waits" };
        print_contender(path, state, candidate, "value", output)
    })
}
