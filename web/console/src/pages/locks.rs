//! Who holds each lock, and who waits. Locks live anywhere, so the tree is searched for them.

use std::collections::VecDeque;

use zabra_core::path;
use zabra_lock::{Contender, Mode, Mutex};

use super::{MAX_ROWS, Place, Result, note_the_rest, unless_hidden};
use crate::reader::Reader;
use crate::screen::{Cell, Screen, Tone};

const MAX_SEARCHED_NODES: usize = 2000;
const MAX_LOCKS: usize = 50;
/// These hold many nodes, and no lock of the user's.
const PASSED_OVER: [&str; 4] = ["/zabra/config", "/zabra/id", "/zabra/naming", "/zabra/queue"];

pub async fn show(reader: Reader, place: Place) -> Result<Screen> {
    let (root, mut screen) = match place.subject.as_str() {
        "" | "/" => ("/", Screen::new("Locks")),
        root => (root, Screen::new(root).trail([Cell::text("Locks").link("locks", "")])),
    };
    let (paths, is_complete) = search(&reader, root).await?;
    let mut is_any_shown = false;
    for path in paths {
        let contenders = match Mutex::new(&reader.client, &path).contenders().await {
            Err(zabra_lock::Error::Client(error)) => unless_hidden(Err(error))?,
            contenders => Some(contenders?),
        };
        let contenders = contenders.unwrap_or_default();
        let shown = reader.readable(&path, &contenders, |one| path::name(&one.path)).await?;
        if shown.is_empty() {
            continue;
        }
        is_any_shown = true;
        let columns = &["State", "Label", "Mode", "Fencing token", "Session"];
        screen = screen.table(path, columns, shown.into_iter().map(row));
        screen = note_the_rest(screen, contenders.len());
    }
    if !is_any_shown {
        let advice = "Locks, semaphores and elections show here while someone holds one.";
        screen = screen.empty("No lock is held", advice, "zabra lock /locks/demo -- sleep 60");
    }
    if !is_complete {
        let note = "Only a part of the tree was searched. Open a node to search below it.";
        screen = screen.note(Cell::text(note).link("tree", root));
    }
    Ok(screen)
}

/// The paths that have contenders, shallowest first, and whether every node was looked at.
async fn search(reader: &Reader, root: &str) -> Result<(Vec<String>, bool)> {
    let visit = |path: String| {
        (reader.client.list(&path).limit(MAX_ROWS as u32).send(), reader.may_read(&path), path)
    };
    let mut listings = VecDeque::from([visit(root.to_owned())]);
    let (mut locks, mut searched, mut is_complete) = (Vec::new(), 1, true);
    while let Some((listing, may_read, parent)) = listings.pop_front() {
        let (Some(page), true) = (unless_hidden(listing.await)?, may_read.await?) else { continue };
        let (contenders, others): (Vec<_>, Vec<_>) =
            page.children.iter().partition(|child| Mode::of_node(&child.name).is_some());
        is_complete &= !page.has_more || others.is_empty();
        for path in others.iter().map(|child| path::join(&parent, &child.name)) {
            if searched == MAX_SEARCHED_NODES {
                is_complete = false;
            } else if !PASSED_OVER.contains(&path.as_str()) {
                searched += 1;
                listings.push_back(visit(path));
            }
        }
        if !contenders.is_empty() {
            if locks.len() == MAX_LOCKS {
                return Ok((locks, false));
            }
            locks.push(parent);
        }
    }
    Ok((locks, is_complete))
}

fn row(contender: &Contender) -> Vec<Cell> {
    let mode = match contender.mode {
        Mode::Shared => "shared".to_owned(),
        Mode::Permit(permits) => format!("1 of {permits} permits"),
        _ => "exclusive".to_owned(),
    };
    let label: String = String::from_utf8_lossy(&contender.label).chars().take(200).collect();
    vec![
        match contender.is_holder {
            true => Cell::badge("holds", Tone::Good),
            false => Cell::badge("waits", Tone::Plain),
        },
        Cell::text(label),
        Cell::text(mode),
        Cell::code(contender.token).link("tree", &contender.path),
        contender.session.map(Cell::code).unwrap_or_default(),
    ]
}
