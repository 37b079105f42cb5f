//! `zabra member`.

use anyhow::{Result, anyhow, ensure};
use serde_json::json;
use zabra_core::client::{Admin, MemberUpdate};
use zabra_core::{Error, Member, MemberChange, ServerId, Status};

use super::survey::{Survey, leads};
use crate::connection::ClientArgs;
use crate::output;

/// List and change the servers of a running ensemble
///
/// Where the servers have a `super_digest`, changes need that login.
#[derive(clap::Args)]
pub struct Members {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show each member's role, addresses and progress. It needs no majority
    List,
    /// Record a new member. Then start its server with `zabra server --join`
    ///
    /// A voter gets its vote once it has caught up. Other changes are refused until then.
    Add {
        /// An id that no member has
        id: u64,
        /// Where the other servers reach it, as HOST:PORT
        peer_address: String,
        /// Where clients reach it, as HOST:PORT
        client_address: String,
        /// It serves clients, and never votes
        #[arg(long)]
        observer: bool,
    },
    /// Remove a member, whose server then stops. A leader hands over first
    Remove {
        /// The member's id
        id: u64,
    },
    /// Change a member's addresses or role. A server listens on a new address once restarted
    #[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
    Set {
        /// The member's id
        id: u64,
        /// Where the other servers reach it
        #[arg(long, group = "what", value_name = "HOST:PORT")]
        peer_address: Option<String>,
        /// Where clients reach it
        #[arg(long, group = "what", value_name = "HOST:PORT")]
        client_address: Option<String>,
        /// Give it a vote, once it has caught up
        #[arg(long, group = "what", conflicts_with = "observer")]
        voter: bool,
        /// Take its vote away
        #[arg(long, group = "what")]
        observer: bool,
    },
    /// Hand leadership to a voter. Fails if it does not then lead
    Lead {
        /// The voter's id
        id: u64,
    },
}

impl Members {
    pub async fn run(self) -> Result<()> {
        let client = &self.client;
        let (id, status) = match self.action {
            Action::List => return list(client).await,
            Action::Add { id, peer_address: peer, client_address: address, observer } => {
                let id = ServerId(id);
                let add = async |admin: Admin| match observer {
                    true => admin.add_observer(id, &peer, &address).await,
                    false => admin.add_voter(id, &peer, &address).await,
                };
                let status = as_operator(client, add).await?;
                return client.output.print(next_steps(id, client), member_of(&status, id));
            }
            Action::Remove { id } => {
                let id = ServerId(id);
                (id, as_operator(client, async |admin| admin.remove_member(id).await).await?)
            }
            Action::Set { id, peer_address, client_address, voter, observer } => {
                let id = ServerId(id);
                let update =
                    peer_address.into_iter().fold(MemberUpdate::new(), MemberUpdate::peer_address);
                let update = client_address.into_iter().fold(update, MemberUpdate::client_address);
                let update = if voter || observer { update.voter(voter) } else { update };
                (id, as_operator(client, async |admin| admin.set_member(id, update).await).await?)
            }
            Action::Lead { id } => {
                let Status { id, epoch, .. } =
                    as_operator(client, async |admin| admin.lead(ServerId(id)).await).await?;
                let text = format!("Server {id} leads, in epoch {epoch}.");
                return client.output.print(text, json!({ "leader": id, "epoch": epoch }));
            }
        };
        report_change(client, &status, id)
    }
}

/// Makes one of the operator's calls, and explains a denial.
pub async fn as_operator<T>(
    client: &ClientArgs,
    call: impl AsyncFnOnce(Admin) -> zabra_core::Result<T>,
) -> Result<T> {
    let explain = |error| match error {
        Error::Denied { .. } => {
            anyhow!("only the superuser may do this; set ZABRA_LOGIN to its user:password")
        }
        error => error.into(),
    };
    client.with_client(async |client| call(client.admin()).await.map_err(explain)).await
}

fn member_of(status: &Status, id: ServerId) -> Option<&Member> {
    status.members.iter().find(|member| member.id == id)
}

fn next_steps(id: ServerId, client: &ClientArgs) -> String {
    format!(
        "Server {id} is recorded. Start it, with an empty directory:\n\n  \
         zabra server --id {id} --join {} --data-dir DIR\n\n\
         In a secured ensemble, `zabra cert server {id} HOST` gives it its certificate.",
        client.server
    )
}

fn report_change(client: &ClientArgs, status: &Status, id: ServerId) -> Result<()> {
    let voters = status.members.iter().filter(|member| member.is_voter).count();
    let Some(member) = member_of(status, id) else {
        let text = format!("Server {id} is removed. The ensemble has {}.", count_voters(voters));
        return client.output.print(text, json!({ "id": id, "is_removed": true }));
    };
    let text = match member.change {
        Some(MemberChange::GainingVote) => {
            format!("Server {id} gets its vote once it has caught up.")
        }
        Some(change) => {
            return Err(anyhow!(
                "server {id} is still {change}, since too few of the other voters answer; the ensemble \
             goes on with it when they do"
            ));
        }
        None => {
            let role = if member.is_voter { "a voter" } else { "an observer" };
            format!("Server {id} is {role}. The ensemble has {}.", count_voters(voters))
        }
    };
    client.output.print(text, member)
}

fn count_voters(voters: usize) -> String {
    format!("{voters} voter{}", if voters == 1 { "" } else { "s" })
}

async fn list(client: &ClientArgs) -> Result<()> {
    let survey = Survey::of_all(client).await?;
    let mut best = survey.best()?.clone();
    // The leader's client port may be out of reach, as behind a balancer.
    if best.is_serving && !leads(&best) {
        best = as_operator(client, async |admin| admin.status().await).await.unwrap_or(best);
    }
    let role = |member: &Member| if member.is_voter { "voter" } else { "observer" };
    let row = |member: &Member| {
        let or_dash = |address: &Option<String>| address.clone().unwrap_or("-".to_owned());
        let change = member.change.map(|change| format!(", {change}")).unwrap_or_default();
        let state = state(&survey, &best, member) + &change;
        let addresses = [&member.peer_address, &member.client_address].map(or_dash);
        let [peer, client] = addresses;
        [member.id.to_string(), role(member).to_owned(), peer, client, state]
    };
    if client.output.json {
        for member in &best.members {
            let mut line = serde_json::to_value(member)?;
            line["role"] = role(member).into();
            line["state"] = state(&survey, &best, member).into();
            output::json(line)?;
        }
    } else {
        let heading = ["ID", "ROLE", "PEER ADDRESS", "CLIENT ADDRESS", "STATE"];
        output::line(output::table(heading, best.members.iter().map(row)))?;
    }
    ensure!(best.is_serving, "no server is serving, so this list may be out of date");
    Ok(())
}

fn state(survey: &Survey, best: &Status, member: &Member) -> String {
    let own = survey.status_of(member.id);
    match (member.catch_up_percent, own) {
        _ if member.id == best.id && leads(best) => "leading".to_owned(),
        (Some(percent), _) => format!("catching up ({percent}%)"),
        _ if leads(best) && member.acknowledged.is_some() => "serving".to_owned(),
        (_, Some(own)) if own.is_serving => "serving".to_owned(),
        (_, Some(_)) => "not serving".to_owned(),
        (_, None) => "away".to_owned(),
    }
}
