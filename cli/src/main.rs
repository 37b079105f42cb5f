//! The `zabra` command: wiring and printing around the library crates.

mod child;
mod commands;
mod connection;
mod http;
mod input;
mod logging;
mod output;
mod server;
mod signals;

use std::process::{ExitCode, Termination};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing::Level;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Each type derives `clap::Args`, takes its help from its doc comment, and has an
/// `async fn run(self) -> anyhow::Result<T>`, where `T` is `()` or an `ExitCode`.
macro_rules! subcommands {
    ($($name:ident($arguments:ty),)*) => {
        #[derive(Subcommand)]
        enum Command {
            $($name($arguments),)*
        }

        impl Command {
            async fn run(self) -> anyhow::Result<ExitCode> {
                match self {
                    $(Self::$name(command) => Box::pin(command.run()).await.map(Termination::report),)*
                }
            }
        }
    };
}

subcommands! {
    // Servers and their operation.
    Dev(commands::dev::Dev),
    Server(commands::server::Server),
    Init(commands::init::Init),
    Cert(commands::init::Cert),
    Digest(commands::init::Digest),
    Status(commands::status::ShowStatus),
    Member(commands::member::Members),
    Upgrade(commands::upgrade::Upgrade),
    Session(commands::session::Sessions),
    Quota(commands::quota::Quotas),
    Backup(commands::backup::Backup),
    Restore(commands::backup::Restore),
    Import(commands::import::Import),
    Export(commands::import::Export),
    Inspect(commands::inspect::Inspect),
    Bench(commands::bench::Bench),
    Completions(commands::completions::Completions),

    // The tree.
    Create(commands::tree::Alone<commands::tree::Create>),
    Get(commands::tree::Alone<commands::tree::Get>),
    Set(commands::tree::Alone<commands::tree::Set>),
    Ls(commands::tree::Alone<commands::tree::Ls>),
    Stat(commands::tree::Alone<commands::tree::Stat>),
    Du(commands::tree::Alone<commands::tree::Du>),
    Rm(commands::tree::Alone<commands::tree::Rm>),
    Acl(commands::tree::Alone<commands::tree::Acl>),
    Watch(commands::tree::Alone<commands::tree::Watch>),
    Shell(commands::shell::Shell),

    // Locks, elections and queues.
    Lock(commands::lock::Lock),
    Elect(commands::elect::Elect),
    Queue(commands::queue::Queues),

    // IDs.
    Id(commands::id::Id),

    // Naming.
    Naming(commands::naming::Naming),

    // Configuration.
    Config(commands::config::Config),
}

/// A coordination service: locks, elections, queues, IDs, naming and configuration.
#[derive(Parser)]
#[command(name = "zabra", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: logging::LogArgs,
}

// Commands run on the main thread and sessions on the workers, so a command that blocks on a
// full pipe or a prompt does not stop its session's heartbeats.
#[tokio::main]
async fn main() -> ExitCode {
    let matches = connection::without_empty_variables(Cli::command()).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    // Several servers telling of one election would bury what `dev` prints.
    cli.logging.install(matches!(cli.command, Command::Dev(_)));
    // Whatever collects JSON logs must also be able to read why the process ended.
    let is_logged = cli.logging.is_json() && tracing::enabled!(Level::ERROR);
    let report = if is_logged { output::report_in_log } else { output::report };
    cli.command.run().await.unwrap_or_else(|error| report(&error))
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_subcommand_is_well_defined() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
