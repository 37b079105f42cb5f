//! `zabra status`.

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use serde::Serialize;
use zabra_core::transport::Transport;
use zabra_core::{Role, ServerId, Status};

use crate::connection::ClientArgs;
use crate::output;

/// Show each server's role, epoch, zxid and lag
///
/// It needs no majority, and fails if no server is serving.
#[derive(clap::Args)]
pub struct ShowStatus {
    /// Ask only the servers given, and not the others that they know of
    #[arg(long)]
    only: bool,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Serialize)]
struct Row {
    address: String,
    #[serde(flatten)]
    answer: Answer,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Answer {
    Up {
        #[serde(flatten)]
        status: Status,
        /// How many of the leader's writes the server lacks.
        lag: Option<u32>,
    },
    Down {
        id: Option<ServerId>,
        error: String,
    },
}

impl ShowStatus {
    pub async fn run(self) -> Result<()> {
        let transport = self.client.transport()?;
        let given = self.client.server.split(',').map(str::trim).filter(|text| !text.is_empty());
        let mut rows = ask_all(&transport, given.map(str::to_owned).collect()).await;
        if !self.only {
            rows.extend(ask_all(&transport, others(&rows)).await);
        }
        complete(&mut rows);
        if self.client.output.json {
            rows.iter().try_for_each(output::json)?;
        } else {
            output::line(table(&rows))?;
        }
        ensure!(
            statuses(&rows).next().is_some(),
            "no server answered; check --server, or start an ensemble with `zabra dev`"
        );
        ensure!(
            statuses(&rows).any(|status| status.is_serving),
            "no server is serving; a majority of the voters must run and reach each other"
        );
        Ok(())
    }
}

async fn ask_all(transport: &dyn Transport, addresses: Vec<String>) -> Vec<Row> {
    let ask = async |address: String| {
        let answer = match zabra_core::client::status(transport, &address).await {
            Ok(status) => Answer::Up { status, lag: None },
            Err(zabra_core::Error::Unavailable { cause }) => {
                Answer::Down { id: None, error: cause }
            }
            Err(error) => Answer::Down { id: None, error: error.to_string() },
        };
        Row { address, answer }
    };
    join_all(addresses.into_iter().map(ask)).await
}

fn statuses(rows: &[Row]) -> impl Iterator<Item = &Status> {
    rows.iter().filter_map(|row| match &row.answer {
        Answer::Up { status, .. } => Some(status),
        Answer::Down { .. } => None,
    })
}

/// The addresses of the members that have not been asked yet.
fn others(rows: &[Row]) -> Vec<String> {
    let members = statuses(rows).take(1).flat_map(|status| &status.members);
    members
        .filter(|member| statuses(rows).all(|status| status.id != member.id))
        .filter_map(|member| member.client_address.clone())
        .filter(|address| rows.iter().all(|row| row.address != *address))
        .collect()
}

/// Fills in what only the other servers' answers tell, and sorts by id.
fn complete(rows: &mut [Row]) {
    let leads = |status: &Status| status.role == Role::Leading && status.is_serving;
    let best = statuses(rows).max_by_key(|status| (leads(status), status.epoch)).cloned();
    let Some(best) = best else { return };
    for Row { address, answer } in rows.iter_mut() {
        match answer {
            Answer::Up { status, lag } if leads(&best) => {
                // The leader's own record is of the same moment as its zxid.
                let member = best.members.iter().find(|member| member.id == status.id);
                let held = member.and_then(|member| member.acknowledged).unwrap_or(status.zxid);
                *lag = crate::server::lag(&best, held);
            }
            Answer::Up { .. } => {}
            Answer::Down { id, .. } => {
                let mut members = best.members.iter();
                let member = members.find(|member| member.client_address.as_ref() == Some(address));
                *id = member.map(|member| member.id);
            }
        }
    }
    rows.sort_by_key(|row| match &row.answer {
        Answer::Up { status, .. } => Some(status.id),
        Answer::Down { id, .. } => *id,
    });
}

fn table(rows: &[Row]) -> String {
    let width = rows.iter().map(|row| row.address.len()).fold("ADDRESS".len(), usize::max);
    let or_dash = |text: Option<String>| text.unwrap_or("-".to_owned());
    let mut lines = vec![format!(
        "ID  {:width$}  ROLE       EPOCH  ZXID             LAG    NODES    CLIENTS",
        "ADDRESS"
    )];
    lines.extend(rows.iter().map(|Row { address, answer }| match answer {
        Answer::Up { status, lag } => {
            let Status { id, role, epoch, zxid, nodes, connections, .. } = status;
            let lag = or_dash(lag.map(|lag| lag.to_string()));
            let note = if status.is_serving { "" } else { " (not serving)" };
            format!(
                "{id:3} {address:width$}  {role:10} {epoch:6} {zxid:16} {lag:6} {nodes:<8} \
                 {connections}{note}"
            )
        }
        Answer::Down { id, error } => {
            let id = or_dash(id.map(|id| id.to_string()));
            let cause = error.strip_prefix(&format!("{address}: ")).unwrap_or(error);
            format!("{id:3} {address:width$}  down       ({cause})")
        }
    }));
    lines.join("\n")
}
