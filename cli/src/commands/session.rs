//! `zabra session`.

use std::cmp::Reverse;

use anyhow::Result;
use serde_json::{Value, json};
use zabra_core::{ClientInfo, SessionId, SessionInfo};

use super::member::as_operator;
use crate::connection::ClientArgs;
use crate::output;

/// Show who is connected, or end a session
#[derive(clap::Args)]
pub struct Sessions {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the sessions of every server, the busiest first
    List,
    /// End a session, with its ephemeral nodes and locks
    ///
    /// Its client is cut off at once. The nodes go once its lease has run out, so this takes up to
    /// the session's timeout. Nothing stops the client from opening another session.
    Close {
        /// As `session list` shows it, or in decimal
        #[arg(allow_negative_numbers = true, value_parser = session_id)]
        id: SessionId,
    },
}

impl Sessions {
    pub async fn run(self) -> Result<()> {
        match self.action {
            Action::List => self.list().await,
            Action::Close { id } => {
                let waiting = output::progress("closing the session, once its lease has run out");
                as_operator(&self.client, async |admin| admin.close_session(id).await).await?;
                waiting.finish_and_clear();
                let value = json!({ "id": id.to_string(), "is_closed": true });
                self.client.output.print(format!("Session {id} is closed."), value)
            }
        }
    }

    async fn list(&self) -> Result<()> {
        let mut sessions = as_operator(&self.client, async |admin| admin.sessions().await).await?;
        sessions.sort_by_key(|it| Reverse(it.client.as_ref().map(|it| it.requests_per_second)));
        if self.client.output.json {
            return sessions.iter().map(to_json).try_for_each(output::json);
        }
        let heading = [
            "ID",
            "PROTOCOL",
            "SERVER",
            "ADDRESS",
            "IDENTITY",
            "EPHEMERALS",
            "WATCHES",
            "REQUESTS/S",
            "CLIENT",
        ];
        output::line(output::table(heading, sessions.iter().map(row)))
    }
}

fn session_id(text: &str) -> Result<SessionId, &'static str> {
    text.parse().map_err(|_| "give it as `zabra session list` shows it, such as 0x100000100000002")
}

fn protocol(session: &SessionInfo) -> &'static str {
    if session.is_native { "native" } else { "zookeeper" }
}

fn row(session: &SessionInfo) -> [String; 9] {
    let client = session.client.as_ref();
    let cell = |text: fn(&ClientInfo) -> String| {
        client.map(text).filter(|text| !text.is_empty()).unwrap_or("-".to_owned())
    };
    let note = match client {
        _ if session.is_closing => " (closing)",
        Some(client) if !client.is_connected => " (disconnected)",
        _ => "",
    };
    [
        session.id.to_string(),
        protocol(session).to_owned(),
        cell(|client| client.server.to_string()),
        cell(|client| client.address.clone()),
        cell(|client| client.identities.join(",").escape_debug().to_string()),
        session.ephemerals.to_string(),
        cell(|client| client.watches.to_string()),
        cell(|client| client.requests_per_second.to_string()),
        cell(|client| client.process.as_ref().map(ToString::to_string).unwrap_or_default()) + note,
    ]
}

/// The id is text: most readers of JSON would round the number.
fn to_json(session: &SessionInfo) -> Value {
    let client = session.client.as_ref();
    json!({
        "id": session.id.to_string(),
        "protocol": protocol(session),
        "timeout_ms": session.timeout_ms,
        "ephemerals": session.ephemerals,
        "is_closing": session.is_closing,
        "is_connected": client.is_some_and(|client| client.is_connected),
        "server": client.map(|client| client.server),
        "address": client.map(|client| &client.address),
        "identities": client.map(|client| &client.identities),
        "process": client.map(|client| &client.process),
        "watches": client.map(|client| client.watches),
        "requests": client.map(|client| client.requests),
        "requests_per_second": client.map(|client| client.requests_per_second),
    })
}
