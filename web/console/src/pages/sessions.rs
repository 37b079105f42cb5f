//! Who is connected, the busiest first.

use std::cmp::Reverse;

use zabra_config::service::Caller;
use zabra_core::{ClientInfo, Error, SessionInfo};

use super::Result;
use crate::screen::{Cell, Place, Screen, Tone};

const COLUMNS: &[&str] = &[
    "Session",
    "Client",
    "Protocol",
    "Server",
    "Address",
    "Identity",
    "Ephemerals",
    "Watches",
    "Requests/s",
];

pub async fn show(caller: &Caller, place: &Place) -> Result<Screen> {
    let screen = Screen::new("Sessions");
    let Some(sessions) = caller.sessions().await else {
        return Ok(screen.empty(
            "Only admins see the sessions",
            "Sign in with an admin's token.",
            "",
        ));
    };
    let mut sessions = match sessions {
        Err(Error::Denied { .. }) => {
            return Ok(screen.empty(
                "This service may not list the sessions",
                "That takes the ensemble's superuser. Start the service with that login, or run:",
                "zabra session list",
            ));
        }
        sessions => sessions?,
    };
    // The rate changes with every look, and rows that keep changing places cannot be read.
    let rate = |it: &SessionInfo| it.client.as_ref()?.requests_per_second.checked_ilog10();
    sessions.sort_by_key(|session| (Reverse(rate(session)), session.id));
    let rows = sessions.iter().map(row);
    let rows = rows.filter(|row| row.iter().any(|cell| place.matches(cell.words())));
    let advice = [Cell::text("To end one:"), Cell::code("zabra session close ID")];
    Ok(screen.listing("sessions", place, COLUMNS, rows.collect()).note(advice))
}

fn row(session: &SessionInfo) -> Vec<Cell> {
    let client = session.client.as_ref();
    let cell = |of: fn(&ClientInfo) -> Cell| client.map(of).unwrap_or_default();
    let process = client.and_then(|client| client.process.as_ref());
    let name = process.map(ToString::to_string).unwrap_or_default();
    vec![
        Cell::code(session.id),
        match client.is_some_and(|client| client.is_connected) {
            _ if session.is_closing => Cell::badge(format!("{name} (closing)"), Tone::Warning),
            false => Cell::badge(format!("{name} (disconnected)"), Tone::Warning),
            true => Cell::text(name),
        },
        Cell::text(if session.is_native { "native" } else { "zookeeper" }),
        cell(|client| Cell::text(client.server)),
        cell(|client| Cell::code(&client.address)),
        cell(|client| Cell::text(client.identities.join(", "))),
        Cell::text(session.ephemerals),
        cell(|client| Cell::text(client.watches)),
        cell(|client| Cell::text(client.requests_per_second)),
    ]
}
