//! The members, with each one's role and lag.

use futures_util::future::join_all;
use zabra_core::client::status;
use zabra_core::transport::Transport;
use zabra_core::{Member, Role, Room, Status};

use crate::screen::{Cell, Screen, Tone};

pub async fn show(transport: &dyn Transport, addresses: &str) -> Screen {
    let ask = |address| async move { status(transport, address).await.ok() };
    let (addresses, _chroot) = addresses.split_once('/').unwrap_or((addresses, ""));
    let given: Vec<_> = addresses.split(',').map(str::trim).collect();
    let answers = join_all(given.iter().copied().map(ask)).await;
    let mut statuses: Vec<Status> = answers.into_iter().flatten().collect();
    let members = newest_members(&statuses);
    let unheard = members.iter().filter(|member| statuses.iter().all(|it| it.id != member.id));
    let others = unheard.filter_map(|member| member.client_address.as_deref());
    let others: Vec<_> = others.filter(|address| !given.contains(address)).map(ask).collect();
    statuses.extend(join_all(others).await.into_iter().flatten());

    let members = newest_members(&statuses);
    let serving = || statuses.iter().filter(|status| status.is_serving);
    let leader = serving().filter(|status| status.role == Role::Leading).max_by_key(|it| it.epoch);
    let best = leader.or(serving().next());
    let is_unfinished = statuses.iter().any(Status::is_upgrade_unfinished);
    let screen = match best {
        Some(best) => Screen::new("Servers").facts([
            ("Serving", Cell::text(format!("{} of {}", serving().count(), members.len()))),
            (
                "Version",
                match is_unfinished {
                    true => {
                        Cell::badge(format!("{}, upgrade unfinished", best.version), Tone::Warning)
                    }
                    false => Cell::text(best.version),
                },
            ),
            ("Epoch", Cell::text(best.epoch)),
            ("Nodes", Cell::text(best.nodes)),
            ("Space used", space(best)),
            ("Sessions", Cell::text(best.sessions).link("sessions", "")),
        ]),
        None => {
            let advice = "A majority of the voters must run and reach each other.";
            Screen::new("Servers").empty("No server is serving", advice, "zabra status")
        }
    };
    let columns = &[
        "Server",
        "Address",
        "Membership",
        "Role",
        "Supports",
        "Lag in writes",
        "Last write",
        "Clients",
        "Watches",
    ];
    let status_of = |member: &Member| statuses.iter().find(|status| status.id == member.id);
    let rows = members.iter().map(|member| row(member, status_of(member), leader));
    let screen = screen.table("", columns, rows);
    if !is_unfinished || best.is_none() {
        return screen;
    }
    let advice = "Once every member runs the new release, and you will not go back:";
    screen.note([Cell::text(advice), Cell::code("zabra upgrade finish")])
}

fn space(status: &Status) -> Cell {
    let Some(fullness) = status.fullness() else { return Cell::text("unknown") };
    let percent = format!("{}%", (fullness * 100.0).floor());
    match status.room() {
        Room::Ample => Cell::text(percent),
        Room::Filling => Cell::badge(percent, Tone::Warning),
        _ => Cell::badge(percent, Tone::Bad),
    }
}

/// A server that lags, or was removed, has an older list.
fn newest_members(statuses: &[Status]) -> Vec<Member> {
    let newest =
        statuses.iter().max_by_key(|it| (it.is_serving, it.epoch, it.role == Role::Leading));
    newest.map(|status| status.members.clone()).unwrap_or_default()
}

fn row(member: &Member, status: Option<&Status>, leader: Option<&Status>) -> Vec<Cell> {
    let address = member.client_address.as_ref().map(Cell::code).unwrap_or_default();
    let rest = match status {
        Some(status) => {
            let tone = match status.role {
                _ if !status.is_serving => Tone::Warning,
                Role::Leading => Tone::Good,
                _ => Tone::Plain,
            };
            let lag = leader.and_then(|leader| lag(status, leader));
            [
                Cell::badge(status.role, tone),
                Cell::text(format!("version {}", status.supports)),
                lag.map_or_else(|| Cell::text("unknown"), Cell::text),
                Cell::code(status.zxid),
                Cell::text(status.connections),
                Cell::text(status.watches),
            ]
        }
        None => std::array::from_fn(|column| match column {
            0 => Cell::badge("no answer", Tone::Bad),
            _ => Cell::default(),
        }),
    };
    let membership = match (member.change, member.catch_up_percent) {
        (Some(change), Some(percent)) => {
            Cell::badge(format!("{change}, {percent}% caught up"), Tone::Warning)
        }
        (Some(change), None) => Cell::badge(change, Tone::Warning),
        (None, _) => Cell::text(if member.is_voter { "voter" } else { "observer" }),
    };
    [Cell::text(member.id), address, membership].into_iter().chain(rest).collect()
}

/// The leader's record of a server is of the same moment as its own last write.
fn lag(server: &Status, leader: &Status) -> Option<u32> {
    let member = leader.members.iter().find(|member| member.id == server.id);
    let held = member.and_then(|member| member.acknowledged).unwrap_or(server.zxid);
    (held.epoch() == leader.zxid.epoch())
        .then(|| leader.zxid.counter().saturating_sub(held.counter()))
}
