//! `zabra status`.

use anyhow::{Result, ensure};
use serde::Serialize;
use zabra_core::{Room, ServerId, Status};

use super::survey::{Survey, leads};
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
        is_upgrade_unfinished: bool,
        room: Room,
    },
    Down {
        id: Option<ServerId>,
        error: String,
    },
}

impl ShowStatus {
    pub async fn run(self) -> Result<()> {
        let survey = match self.only {
            true => Survey::of_given(&self.client).await?,
            false => Survey::of_all(&self.client).await?,
        };
        let mut rows: Vec<Row> =
            survey.0.iter().map(|(address, answer)| row(&survey, address, answer)).collect();
        rows.sort_by_key(|row| match &row.answer {
            Answer::Up { status, .. } => Some(status.id),
            Answer::Down { id, .. } => *id,
        });
        if self.client.output.json {
            rows.iter().try_for_each(output::json)?;
        } else {
            output::line(table(&rows))?;
            notes(&survey).try_for_each(|note| output::line(format!("\n{note}")))?;
        }
        survey.best()?;
        ensure!(
            survey.statuses().any(|status| status.is_serving),
            "no server is serving; a majority of the voters must run and reach each other"
        );
        Ok(())
    }
}

/// Adds to a server's answer what only the others' answers tell.
fn row(survey: &Survey, address: &str, answer: &Result<Status, String>) -> Row {
    let best = survey.best().ok();
    let mut members = best.iter().flat_map(|best| &best.members);
    let answer = match answer.clone() {
        Ok(status) => {
            // The leader's own record is of the same moment as its zxid.
            let member = members.find(|member| member.id == status.id);
            let held = member.and_then(|member| member.acknowledged).unwrap_or(status.zxid);
            let lag =
                best.filter(|best| leads(best)).and_then(|best| crate::server::lag(best, held));
            let is_upgrade_unfinished = survey.statuses().any(Status::is_upgrade_unfinished);
            Answer::Up { room: status.room(), status, lag, is_upgrade_unfinished }
        }
        Err(error) => {
            let member = members.find(|member| member.client_address.as_deref() == Some(address));
            Answer::Down { id: member.map(|member| member.id), error }
        }
    };
    Row { address: address.to_owned(), answer }
}

/// What needs an operator: a tree that is filling up, or work that was begun and not finished.
fn notes(survey: &Survey) -> impl Iterator<Item = String> {
    let serving = survey.statuses().filter(|status| status.is_serving);
    let upgrade = serving.filter(|status| status.is_upgrade_unfinished()).take(1).map(|status| {
        let version = status.version;
        format!("An upgrade is unfinished: the ensemble is at version {version}. See `zabra upgrade status`.")
    });
    let members = survey.best().into_iter().flat_map(|best| &best.members);
    let room = survey.best().ok().and_then(Status::room_warning);
    room.into_iter().chain(upgrade).chain(members.filter_map(|member| {
        Some(format!("Server {} is {}. See `zabra member list`.", member.id, member.change?))
    }))
}

fn table(rows: &[Row]) -> String {
    let width = rows.iter().map(|row| row.address.len()).fold("ADDRESS".len(), usize::max);
    let or_dash = |text: Option<String>| text.unwrap_or("-".to_owned());
    let mut lines = vec![format!(
        "ID  {:width$}  ROLE       EPOCH  ZXID             LAG    NODES    USED  CLIENTS",
        "ADDRESS"
    )];
    lines.extend(rows.iter().map(|Row { address, answer }| match answer {
        Answer::Up { status, lag, .. } => {
            let Status { id, role, epoch, zxid, nodes, connections, .. } = status;
            let lag = or_dash(lag.map(|lag| lag.to_string()));
            let used = or_dash(status.fullness().map(|it| format!("{}%", (it * 100.0).floor())));
            let note = if status.is_serving { "" } else { " (not serving)" };
            format!(
                "{id:3} {address:width$}  {role:10} {epoch:6} {zxid:16} {lag:6} {nodes:<8} \
                 {used:5} {connections}{note}"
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
