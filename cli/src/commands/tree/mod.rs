//! The commands that read and change the tree. Each runs alone, or inside `zabra shell`.

mod read;
mod write;

use anyhow::Result;
use zabra_core::Client;

use crate::connection::ClientArgs;
use crate::output::Output;

pub use read::{Get, Ls, Stat, Watch};
pub use write::{Acl, Create, Rm, Set};

/// A command that needs only a client.
pub trait Action: clap::Args {
    async fn perform(self, client: &Client, output: Output) -> Result<()>;
}

// An action with a session of its own. A doc comment here would replace the action's help.
#[derive(clap::Args)]
pub struct Alone<T: Action> {
    #[command(flatten)]
    action: T,
    #[command(flatten)]
    client: ClientArgs,
}

impl<T: Action> Alone<T> {
    pub async fn run(self) -> Result<()> {
        let output = self.client.output;
        self.client.with_client(async |client| self.action.perform(client, output).await).await
    }
}
