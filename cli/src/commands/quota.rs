//! `zabra quota`.

use anyhow::Result;
use indicatif::HumanBytes;
use serde_json::json;
use zabra_core::{Allowance, Quota};

use super::member::as_operator;
use crate::connection::ClientArgs;
use crate::output;
use crate::server::values::Size;

/// Limit the nodes and bytes of a subtree
#[derive(clap::Args)]
pub struct Quotas {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Refuse writes that would grow a subtree past a limit. One that is left out stays as it is
    #[command(group = clap::ArgGroup::new("limit").required(true).multiple(true))]
    Set {
        /// The top of the subtree. It need not exist yet
        path: String,
        /// The most nodes, counting the top one
        #[arg(long, value_name = "N", group = "limit")]
        nodes: Option<u64>,
        /// The most bytes of values, such as 4096 or 64MiB
        #[arg(long, value_name = "SIZE", group = "limit")]
        bytes: Option<Size>,
    },
    /// Show each quota, with what its subtree holds
    List,
    /// Remove a subtree's limits. Its nodes stay
    Rm {
        /// The top of the subtree
        path: String,
    },
}

impl Quotas {
    pub async fn run(self) -> Result<()> {
        let Self { action, client } = self;
        let quotas = match action {
            Action::Set { path, nodes, bytes } => {
                let bytes = bytes.map(u64::from);
                let set = as_operator(&client, async |it| it.set_quota(&path, nodes, bytes).await);
                vec![set.await?]
            }
            Action::List => as_operator(&client, async |admin| admin.quotas().await).await?,
            Action::Rm { path } => {
                as_operator(&client, async |admin| admin.remove_quota(&path).await).await?;
                return client.output.confirm(json!({ "path": path, "is_removed": true }));
            }
        };
        if client.output.json {
            return quotas.iter().try_for_each(output::json);
        }
        let heading = ["PATH", "NODES", "LIMIT", "BYTES", "LIMIT", "USED"];
        output::line(output::table(heading, quotas.iter().map(row)))
    }
}

fn row(quota: &Quota) -> [String; 6] {
    let (count, size) = (|count: u64| count.to_string(), |bytes| HumanBytes(bytes).to_string());
    let note = if quota.nodes.used == 0 { " (no such node yet)" } else { "" };
    [
        quota.path.clone(),
        count(quota.nodes.used),
        limits(quota.nodes, count),
        size(quota.bytes.used),
        limits(quota.bytes, size),
        format!("{}%{note}", (quota.fullness() * 100.0).floor()),
    ]
}

fn limits(allowance: Allowance, show: fn(u64) -> String) -> String {
    match (allowance.hard.map(show), allowance.soft.map(show)) {
        (None, None) => "-".to_owned(),
        (Some(hard), None) => hard,
        (None, Some(soft)) => format!("{soft} (soft)"),
        (Some(hard), Some(soft)) => format!("{hard} (soft: {soft})"),
    }
}
