//! One node, and a page of its children.

use std::time::{Duration, SystemTime};

use zabra_core::{Child, Stat, path};

use super::{MAX_ROWS, Place, Result};
use crate::reader::Reader;
use crate::screen::{Cell, Screen, Tone};

const MAX_SHOWN_BYTES: usize = 64 << 10;

pub async fn show(reader: Reader, place: Place) -> Result<Screen> {
    let path = if place.subject.is_empty() { "/" } else { &place.subject };
    let client = &reader.client;
    let node = client.get(path).await?;
    reader.require(path).await?;
    let (acl, _) = client.acl(path).await?;
    let list = client.list(path).with_data().limit(MAX_ROWS as u32);
    let page = match place.after {
        Some(cursor) => list.after(cursor).await?,
        None => list.await?,
    };

    let mut ancestors: Vec<_> =
        std::iter::successors(path::parent(path), |path| path::parent(path)).collect();
    ancestors.reverse();
    let title = |path| if path == "/" { "Tree" } else { path::name(path) };
    let mut screen = Screen::new(title(path))
        .trail(ancestors.into_iter().map(|path| Cell::text(title(path)).link("tree", path)))
        .facts([
            ("Children", Cell::text(node.stat.num_children)),
            ("Bytes", Cell::text(node.stat.data_length)),
            ("Version", Cell::text(node.stat.version)),
            ("Created by write", Cell::code(node.stat.czxid)),
            ("Ephemeral", owner(&node.stat)),
        ]);
    if !node.data.is_empty() {
        let shown = &node.data[..node.data.len().min(MAX_SHOWN_BYTES)];
        screen = match str::from_utf8(&node.data) {
            Ok(text) => screen.text("Value", &text[..text.floor_char_boundary(shown.len())]),
            Err(_) => screen.text("Value (binary)", shown.escape_ascii().to_string()),
        };
        if shown.len() < node.data.len() {
            screen =
                screen.note(Cell::text("This is the first 64 KiB; `zabra get` prints it all."));
        }
    }
    if !page.children.is_empty() {
        let rows = page.children.iter().map(|child| row(path, child));
        screen = screen.table("Children", &["Name", "Ephemeral", "Children", "Bytes", "Set"], rows);
    }
    if let Some(last) = page.children.last().filter(|_| page.has_more) {
        screen = screen.note(Cell::text("Later children").link("tree", path).after(last.place));
    }
    let entry = |entry: &zabra_core::Acl| {
        let who = format!("{}:{}", entry.identity.scheme, entry.identity.id);
        vec![Cell::code(who), Cell::code(entry.permissions)]
    };
    let screen = screen.table("Access", &["Who", "Permissions"], acl.iter().map(entry));
    Ok(screen.note(Cell::text("Locks at or below this node").link("locks", path)))
}

fn row(parent: &str, child: &Child) -> Vec<Cell> {
    let name = Cell::code(&child.name);
    let Some(node) = &child.node else {
        let blanks = std::iter::repeat_with(Cell::default);
        let cells = [name, Cell::badge("no access", Tone::Warning)];
        return cells.into_iter().chain(blanks).take(5).collect();
    };
    let set_at = SystemTime::UNIX_EPOCH + Duration::from_millis(node.stat.mtime);
    vec![
        name.link("tree", path::join(parent, &child.name)),
        owner(&node.stat),
        Cell::text(node.stat.num_children),
        Cell::text(node.stat.data_length),
        Cell::text(humantime::format_rfc3339_seconds(set_at)),
    ]
}

fn owner(stat: &Stat) -> Cell {
    match stat.ephemeral_owner {
        Some(session) => Cell::code(format!("session {session}")),
        None => Cell::text("no"),
    }
}
