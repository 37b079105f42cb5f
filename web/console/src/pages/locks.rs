//! Who holds each lock, and who waits.

use zabra_lock::{Contender, Held, Search};

use super::Result;
use crate::reader::Reader;
use crate::screen::{Cell, MAX_ROWS, Place, Screen, Tone, excerpt};

const COLUMNS: &[&str] = &["Fencing token", "State", "Who", "Label", "Mode", "Session"];
const MAX_LABEL_BYTES: usize = 200;
const HIDDEN: &str = "this token may not read all of it";

pub async fn show(reader: &Reader, place: &Place) -> Result<Screen> {
    let (root, mut screen) = match place.subject.as_str() {
        "" | "/" => ("/", Screen::new("Locks")),
        root => (root, Screen::new(root).trail([Cell::text("Locks").link("locks", "")])),
    };
    reader.require(root).await?;
    let Search { locks, skipped, .. } = zabra_lock::search(&reader.client, root).await?;
    let mut unsearched = Vec::new();
    for skipped in skipped.into_iter().take(MAX_ROWS) {
        let seen = reader.visible_part(&skipped.path).await?;
        let reason = if seen == skipped.path { skipped.reason } else { HIDDEN };
        unsearched.push((seen, reason));
    }
    let mut is_any_shown = false;
    for Held { path, mut contenders, .. } in locks {
        let rest = contenders.drain(contenders.len().min(MAX_ROWS)..).count();
        let (count, seen) = (contenders.len(), reader.visible_part(&path).await?);
        let shown = reader.readable(contenders, |one| &one.path).await?;
        let is_visible = seen == path && reader.stat(&path).await?.is_some();
        if !is_visible || shown.len() < count {
            unsearched.push((seen, HIDDEN));
        }
        if is_visible && !shown.is_empty() {
            is_any_shown = true;
            screen = screen.table(path, COLUMNS, shown.iter().map(row));
            if rest > 0 {
                screen = screen.note([Cell::text(format!("{rest} more are in line."))]);
            }
        }
    }
    if is_any_shown {
        screen = screen.note([Cell::text(
            "In an election, whoever holds is the master, and the label is the value it published.",
        )]);
    }
    unsearched.sort_unstable();
    unsearched.dedup();
    let advice = "Locks, semaphores and elections show here while someone holds one.";
    if unsearched.is_empty() && !is_any_shown {
        screen = screen.empty("No lock is held", advice, "zabra lock /locks/demo -- sleep 60");
    } else if !unsearched.is_empty() {
        let row = |(path, reason): (String, _)| {
            vec![Cell::code(&path).link("tree", path), Cell::text(reason)]
        };
        screen = screen.table("Not searched", &["Path", "Why"], unsearched.into_iter().map(row));
    }
    Ok(screen)
}

fn row(contender: &Contender) -> Vec<Cell> {
    vec![
        Cell::code(contender.token).link("tree", &contender.path),
        match contender.is_holder {
            true => Cell::badge("holds", Tone::Good),
            false => Cell::badge("waits", Tone::Plain),
        },
        contender.process.as_ref().map(Cell::text).unwrap_or_default(),
        Cell::text(excerpt(&contender.label, MAX_LABEL_BYTES)),
        Cell::text(contender.mode),
        contender.session.map(|id| Cell::code(id).search("sessions")).unwrap_or_default(),
    ]
}
