//! One node, and a page of its children.

use std::time::{Duration, SystemTime};

use zabra_config::service::is_config_node;
use zabra_core::{Acl, Bytes, Child, Error, Stat, path};

use super::Result;
use crate::reader::Reader;
use crate::screen::{Cell, MAX_ROWS, Place, Screen, Tone, excerpt, is_text};

const MAX_SHOWN_BYTES: usize = 64 << 10;
/// How many names one request holds against a filter.
const MAX_SCANNED: usize = 50_000;

pub async fn show(reader: &Reader, place: &Place) -> Result<Screen> {
    let path = if place.subject.is_empty() { "/" } else { &place.subject };
    reader.require(path).await?;
    let mut ancestors: Vec<_> =
        std::iter::successors(path::parent(path), |path| path::parent(path)).collect();
    ancestors.reverse();
    let title = |path| if path == "/" { "Tree" } else { path::name(path) };
    let trail = ancestors.into_iter().map(|path| Cell::text(title(path)).link("tree", path));
    let screen = Screen::new(title(path)).trail(trail);
    let (acl, stat) = match reader.client.acl(path).await {
        Err(Error::NoNode { .. }) => {
            return Ok(screen.empty(
                "This node does not exist",
                "It shows here once it is created.",
                "",
            ));
        }
        found => found?,
    };
    let mut screen = screen.facts([
        ("Children", Cell::text(stat.num_children)),
        ("Bytes", Cell::text(stat.data_length)),
        ("Version", Cell::text(stat.version)),
        ("Ephemeral", owner(&stat)),
        ("Created", time(stat.ctime)),
        ("Modified", time(stat.mtime)),
        ("Created by write", Cell::code(stat.czxid)),
    ]);
    if stat.data_length > 0 && is_config_node(path) {
        screen = screen.note([Cell::text(
            "The config centre's values show under Configuration, with secrets masked.",
        )]);
    } else if stat.data_length > 0 {
        let data = value(reader, path).await?;
        let title = if is_text(&data) { "Value" } else { "Value in hexadecimal" };
        screen = screen.value(title, excerpt(&data, MAX_SHOWN_BYTES), path);
        if data.len() > MAX_SHOWN_BYTES {
            screen = screen.note([Cell::text("This is the first 64 KiB; Download gives it all.")]);
        }
    }
    if stat.num_children > 0 {
        screen = children(screen, reader, path, place).await?;
    }
    let queue = zabra_queue::queue_at(path)
        .map(|name| Cell::text("This queue and its dead letters").link("queues", name));
    let locks = Cell::text("Locks at or below this node").link("locks", path);
    let screen = screen.table("Access", &["Who", "Permissions"], acl.iter().map(access));
    Ok(screen.note(queue.into_iter().chain([locks])))
}

/// The config centre's nodes hold the hashes of tokens, and sealed secrets.
pub async fn value(reader: &Reader, path: &str) -> Result<Bytes> {
    let node = reader.client.get(path).await?;
    if is_config_node(path) || reader.stat(path).await?.is_none() {
        return Err(Error::Denied { path: path.to_owned() }.into());
    }
    Ok(node.data)
}

async fn children(screen: Screen, reader: &Reader, path: &str, place: &Place) -> Result<Screen> {
    let is_backwards = place.before.is_some();
    let start = place.before.or(place.after);
    let (mut found, mut cursor, mut scanned) = (Vec::new(), start, 0);
    // Where to go on from, unless the end was reached.
    let further = loop {
        let limit = if place.filter.is_empty() { MAX_ROWS as u32 } else { u32::MAX };
        let list = reader.client.list(path).limit(limit);
        let page = match cursor {
            Some(cursor) if is_backwards => list.before(cursor).await?,
            Some(cursor) => list.after(cursor).await?,
            None => list.await?,
        };
        scanned += page.children.len();
        cursor = page.children.last().map(|child| child.place).filter(|_| page.has_more);
        found.extend(page.children.into_iter().filter(|child| place.matches(&child.name)));
        if found.len() > MAX_ROWS {
            found.truncate(MAX_ROWS);
            break found.last().map(|child| child.place);
        }
        if cursor.is_none() || found.len() == MAX_ROWS || scanned >= MAX_SCANNED {
            break cursor;
        }
    };
    let (first, last) = if is_backwards {
        found.reverse();
        (further, start.map(|place| place.saturating_sub(1)))
    } else {
        (start.map(|place| place.saturating_add(1)), further)
    };
    let stats: Vec<_> =
        found.iter().map(|child| reader.stat(&path::join(path, &child.name))).collect();
    let mut rows = Vec::new();
    for (child, stat) in found.iter().zip(stats) {
        rows.push(row(path, child, stat.await?));
    }
    let screen =
        screen.table("Children", &["Name", "Ephemeral", "Children", "Bytes", "Modified"], rows);
    Ok(screen.paging("tree", place, first, last))
}

fn row(parent: &str, child: &Child, stat: Option<Stat>) -> Vec<Cell> {
    let name = Cell::code(&child.name);
    let Some(stat) = stat else {
        let cells = [name, Cell::badge("no access", Tone::Warning)];
        return cells.into_iter().chain(std::iter::repeat_with(Cell::default)).take(5).collect();
    };
    vec![
        name.link("tree", path::join(parent, &child.name)),
        owner(&stat),
        Cell::text(stat.num_children),
        Cell::text(stat.data_length),
        time(stat.mtime),
    ]
}

/// A password can be guessed against its hash, so a login shows only by name.
fn access(Acl { identity, permissions, .. }: &Acl) -> Vec<Cell> {
    let name = identity.id.split_once(':').filter(|_| identity.scheme == "digest");
    let id = name.map_or(identity.id.as_str(), |(name, _)| name);
    vec![Cell::code(format!("{}:{id}", identity.scheme)), Cell::code(permissions)]
}

fn time(millis: u64) -> Cell {
    // An imported node can carry any time, and only years of four digits can be written.
    const YEAR_10000: u64 = 253_402_300_800_000;
    match millis {
        1..YEAR_10000 => Cell::code(humantime::format_rfc3339_seconds(
            SystemTime::UNIX_EPOCH + Duration::from_millis(millis),
        )),
        _ => Cell::text("unknown"),
    }
}

fn owner(stat: &Stat) -> Cell {
    match stat.ephemeral_owner {
        Some(session) => Cell::code(format!("session {session}")),
        None => Cell::text("no"),
    }
}
