//! The registered services, and the instances of one.

use anyhow::Result;
use futures_util::future::try_join_all;
use zabra_config::service::console::{Cell, Place, Sheet, Tone};
use zabra_core::{Client, path};
use zabra_naming::{Error, Listed, Service, State};

use super::{Visitor, note_the_rest};

const SERVICES: &str = "/zabra/naming/services";
const HOW_TO_REGISTER: &str = "zabra naming register orders 10.0.0.7:8080";

pub async fn show(visitor: Visitor, place: Place) -> Result<Sheet> {
    visitor.require(SERVICES).await?;
    if place.subject.is_empty() { all(&visitor).await } else { one(&visitor, &place.subject).await }
}

async fn all(visitor: &Visitor) -> Result<Sheet> {
    let names = zabra_naming::services(&visitor.client).await?;
    let mut summaries = Vec::new();
    for name in visitor.readable(SERVICES, &names, String::as_str).await? {
        summaries.push(summary(&visitor.client, name));
    }
    let rows: Vec<_> = try_join_all(summaries).await?.into_iter().flatten().collect();
    let sheet = Sheet::new("Services");
    let sheet = match rows.is_empty() {
        true => sheet.empty("No services yet", "Register an instance to list it.", HOW_TO_REGISTER),
        false => sheet.table("", &["Service", "Health", "Up", "Registered"], rows),
    };
    Ok(note_the_rest(sheet, names.len()))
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

async fn one(visitor: &Visitor, name: &str) -> Result<Sheet> {
    let path = path::join(SERVICES, name);
    visitor.require(&path).await?;
    let listed = Service::new(&visitor.client, name).list().await?;
    let shown = visitor.readable(&path, &listed, |one| &one.instance.address).await?;
    let sheet = Sheet::new(name).trail([Cell::text("Services").link("services", "")]);
    if shown.is_empty() {
        return Ok(sheet.empty("No instances", "Register one to list it.", HOW_TO_REGISTER));
    }
    let columns = &["Address", "State", "Weight", "Zone", "Version", "Kept by", "Metadata"];
    Ok(note_the_rest(sheet.table("", columns, shown.into_iter().map(row)), listed.len()))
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
