//! The registered services, and the instances of one.

use futures_util::future::try_join_all;
use zabra_naming::{Listed, SERVICES_ROOT, Service, State};

use super::{Result, examine, failed_row};
use crate::reader::Reader;
use crate::screen::{Cell, Place, Screen, Tone};

const COLUMNS: &[&str] = &["Service", "Health", "Up", "Registered"];
const HOW_TO_REGISTER: &str = "zabra naming register orders 10.0.0.7:8080";

pub async fn show(reader: &Reader, place: &Place) -> Result<Screen> {
    reader.require(SERVICES_ROOT).await?;
    if place.subject.is_empty() { all(reader, place).await } else { one(reader, place).await }
}

async fn all(reader: &Reader, place: &Place) -> Result<Screen> {
    let (mut names, screen) =
        (zabra_naming::services(&reader.client).await?, Screen::new("Services"));
    if names.is_empty() {
        return Ok(screen.empty(
            "No services yet",
            "Register an instance to list it.",
            HOW_TO_REGISTER,
        ));
    }
    let screen = examine(screen, &mut names, place);
    let rows = try_join_all(names.iter().map(|name| summary(reader, name))).await?;
    let mut rows: Vec<_> = rows.into_iter().flatten().collect();
    rows.sort_by_key(|(rank, _)| *rank);
    Ok(screen.listing("services", place, COLUMNS, rows.into_iter().map(|(_, row)| row).collect()))
}

/// A service's row and its rank, lowest for the worst; `None` if it may not be read.
async fn summary(reader: &Reader, name: &str) -> Result<Option<(u8, Vec<Cell>)>> {
    let service = Service::new(&reader.client, name);
    if let Ok(path) = service.path()
        && reader.stat(&path).await?.is_none()
    {
        return Ok(None);
    }
    let listed = match service.list().await {
        Err(error) if !error.is_transient() => {
            return Ok(Some((0, failed_row(name, error, COLUMNS.len()))));
        }
        listed => listed?,
    };
    let up = listed.iter().filter(|one| one.state == State::Up).count();
    let (rank, health) = match up {
        0 => (0, Cell::badge("none up", Tone::Bad)),
        _ if up < listed.len() => (1, Cell::badge("some up", Tone::Warning)),
        _ => (2, Cell::badge("all up", Tone::Good)),
    };
    let name = Cell::text(name).link("services", name);
    Ok(Some((rank, vec![name, health, Cell::text(up), Cell::text(listed.len())])))
}

async fn one(reader: &Reader, place: &Place) -> Result<Screen> {
    let service = Service::new(&reader.client, &place.subject);
    reader.require(&service.path()?).await?;
    let mut listed = reader.readable(service.list().await?, |one| &one.path).await?;
    let screen = Screen::new(&place.subject).trail([Cell::text("Services").link("services", "")]);
    if listed.is_empty() {
        return Ok(screen.empty("No instances", "Register one to list it.", HOW_TO_REGISTER));
    }
    listed.retain(|one| place.matches(&one.instance.address));
    listed.sort_by_key(|one| (one.state == State::Up, one.state == State::Draining));
    let columns = &["Address", "State", "Weight", "Zone", "Version", "Kept by", "Metadata"];
    Ok(screen.listing("services", place, columns, listed.iter().map(row).collect()))
}

fn row(Listed { instance, state, is_permanent, .. }: &Listed) -> Vec<Cell> {
    let tone = match state {
        State::Up => Tone::Good,
        State::Draining => Tone::Warning,
        _ => Tone::Bad,
    };
    let metadata: Vec<_> =
        instance.metadata.iter().map(|(key, value)| format!("{key}={value}")).collect();
    vec![
        Cell::code(&instance.address),
        Cell::badge(state, tone),
        Cell::text(instance.weight),
        Cell::text(instance.zone.as_deref().unwrap_or_default()),
        Cell::text(instance.version.as_deref().unwrap_or_default()),
        Cell::text(if *is_permanent { "a permanent record" } else { "its session" }),
        Cell::code(metadata.join(" ")),
    ]
}
