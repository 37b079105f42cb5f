//! The registered services, and the instances of one.

use futures_util::future::try_join_all;
use zabra_core::{Client, path};
use zabra_naming::{Error, Listed, Service, State};

use super::{Place, Result, note_the_rest};
use crate::reader::Reader;
use crate::screen::{Cell, Screen, Tone};

const SERVICES: &str = "/zabra/naming/services";
const HOW_TO_REGISTER: &str = "zabra naming register orders 10.0.0.7:8080";

pub async fn show(reader: Reader, place: Place) -> Result<Screen> {
    reader.require(SERVICES).await?;
    if place.subject.is_empty() { all(&reader).await } else { one(&reader, &place.subject).await }
}

async fn all(reader: &Reader) -> Result<Screen> {
    let names = zabra_naming::services(&reader.client).await?;
    let mut summaries = Vec::new();
    for name in reader.readable(SERVICES, &names, String::as_str).await? {
        summaries.push(summary(&reader.client, name));
    }
    let rows: Vec<_> = try_join_all(summaries).await?.into_iter().flatten().collect();
    let screen = Screen::new("Services");
    let screen = match rows.is_empty() {
        true => {
            screen.empty("No services yet", "Register an instance to list it.", HOW_TO_REGISTER)
        }
        false => screen.table("", &["Service", "Health", "Up", "Registered"], rows),
    };
    Ok(note_the_rest(screen, names.len()))
}

async fn summary(client: &Client, name: &str) -> Result<Option<Vec<Cell>>> {
    let listed = match Service::new(client, name).list().await {
        Err(Error::BadName { .. }) => return Ok(None),
        listed => listed?,
    };
    let up = listed.iter().filter(|one| one.state == State::Up).count();
    let health = match up {
        0 => Cell::badge("none up", Tone::Bad),
        _ if up < listed.len() => Cell::badge("some up", Tone::Warning),
        _ => Cell::badge("all up", Tone::Good),
    };
    let name = Cell::text(name).link("services", name);
    Ok(Some(vec![name, health, Cell::text(up), Cell::text(listed.len())]))
}

async fn one(reader: &Reader, name: &str) -> Result<Screen> {
    let path = path::join(SERVICES, name);
    reader.require(&path).await?;
    let listed = Service::new(&reader.client, name).list().await?;
    let shown = reader.readable(&path, &listed, |one| &one.instance.address).await?;
    let screen = Screen::new(name).trail([Cell::text("Services").link("services", "")]);
    if shown.is_empty() {
        return Ok(screen.empty("No instances", "Register one to list it.", HOW_TO_REGISTER));
    }
    let columns = &["Address", "State", "Weight", "Zone", "Version", "Kept by", "Metadata"];
    Ok(note_the_rest(screen.table("", columns, shown.into_iter().map(row)), listed.len()))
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
