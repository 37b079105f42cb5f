//! `zabra server`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgMatches, Args, FromArgMatches};
use zabra_core::server::Halt;

use crate::server::settings::Settings;
use crate::server::{self, Host, admin};
use crate::signals::until_signalled;

/// Run one server of an ensemble
///
/// A flag outranks its variable, which outranks the file. On SIGTERM a leader hands over first.
#[derive(Args)]
pub struct Server {
    /// The server's zabra.toml, or a ZooKeeper server's zoo.cfg
    #[arg(long, short, env = "ZABRA_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
}

impl Server {
    pub async fn run(self) -> Result<()> {
        let mut settings =
            self.config.as_deref().map_or(Ok(Settings::default()), Settings::read)?;
        settings.update_from_arg_matches(&self.overrides.0)?;
        settings.learn_members().await?;
        let plan = settings.into_plan()?;

        let mut host =
            Host::bind(plan.ports, plan.client_listen, plan.peer_listen, plan.pool_threads)?;
        let zookeeper = plan.zookeeper.is_some();
        if let Some(config) = plan.zookeeper {
            host.bind_zookeeper(config).await?;
        }
        let admin_listener = match plan.admin_listen {
            Some(address) => Some(server::listen(address).await?),
            None => None,
        };
        let (id, clients, peers) = (plan.config.id, host.client_address(), host.peer_address());
        let running = host.start(plan.config).await?;
        let stop = until_signalled()?;
        if let Some(listener) = admin_listener {
            tokio::spawn(admin::serve(listener, plan.admin_tls, running.handle()));
        }
        let version = env!("CARGO_PKG_VERSION");
        tracing::info!(id = id.0, %clients, %peers, zookeeper, version, "listening");

        let halt = tokio::select! {
            error = running.halted() => Some(error),
            () = stop => None,
        };
        match halt {
            // Closing its ports in good order sends its clients on at once.
            Some(error) if !matches!(error.downcast_ref(), Some(Halt::Removed(_))) => {
                return Err(error);
            }
            _ => tracing::info!("stopping"),
        }
        running.shutdown().await;
        halt.map_or(Ok(()), Err)
    }
}

// The settings given as flags and variables, kept until there is a file to lay them over.
struct Overrides(ArgMatches);

impl FromArgMatches for Overrides {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0 = matches.clone();
        Ok(())
    }
}

impl Args for Overrides {
    fn augment_args(command: clap::Command) -> clap::Command {
        Settings::augment_args(command)
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Settings::augment_args_for_update(command)
    }
}
