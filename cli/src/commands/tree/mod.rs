//! The commands that read and change the tree. Each runs alone, or inside `zabra shell`.

mod du;
mod read;
mod write;

use anyhow::Result;
use zabra_core::Client;

use crate::connection::ClientArgs;
use crate::output::Output;

pub use du::Du;
pub use read::{Get, Ls, Stat, Watch};
pub use write::{Acl, Create, Rm, Set};

/// A node's metadata in JSON.
#[derive(serde::Serialize)]
struct Metadata {
    #[serde(flatten)]
    stat: zabra_core::Stat,
    /// As other commands print it. Many readers of JSON round a number this large.
    ephemeral_owner_id: Option<String>,
}

impl From<zabra_core::Stat> for Metadata {
    fn from(stat: zabra_core::Stat) -> Self {
        Self { stat, ephemeral_owner_id: stat.ephemeral_owner.map(|id| id.to_string()) }
    }
}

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
