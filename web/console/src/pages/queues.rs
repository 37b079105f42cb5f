//! The depth of each queue, and the dead letters of one.

use futures_util::future::join_all;
use zabra_queue::{DeadLetter, Depth, Queue};

use super::{Result, examine, failed_row};
use crate::reader::Reader;
use crate::screen::{Cell, MAX_ROWS, Place, Screen, Tone, excerpt};

const COLUMNS: &[&str] = &["Queue", "Ready", "Delayed", "Claimed", "Dead letters"];
const MAX_MESSAGE_BYTES: usize = 400;

pub async fn show(reader: &Reader, place: &Place) -> Result<Screen> {
    reader.require(zabra_queue::ROOT).await?;
    if place.subject.is_empty() {
        all(reader, place).await
    } else {
        one(reader, &place.subject).await
    }
}

async fn all(reader: &Reader, place: &Place) -> Result<Screen> {
    let mut names = zabra_queue::queues(&reader.client).await?;
    if names.is_empty() {
        return Ok(Screen::new("Queues").empty(
            "No queues yet",
            "Put an item to make one.",
            "zabra queue put mail hi",
        ));
    }
    let screen = examine(Screen::new("Queues"), &mut names, place);
    let queues = names.into_iter().map(|name| (Queue::new(&reader.client, &name), name));
    let queues = reader.readable(queues.collect(), |(queue, _)| queue.path()).await?;
    let depths = join_all(queues.iter().map(|(queue, _)| queue.depth())).await;
    let mut rows = Vec::new();
    for ((_, name), depth) in queues.iter().zip(depths) {
        rows.push(match depth {
            Ok(depth) => {
                let name = Cell::text(name).link("queues", name);
                (depth.dead == 0, [name].into_iter().chain(counts(depth)).collect())
            }
            Err(error) if error.is_transient() => return Err(error.into()),
            Err(error) => (false, failed_row(name, error, COLUMNS.len())),
        });
    }
    rows.sort_by_key(|(is_well, _)| *is_well);
    Ok(screen.listing("queues", place, COLUMNS, rows.into_iter().map(|(_, row)| row).collect()))
}

async fn one(reader: &Reader, name: &str) -> Result<Screen> {
    let queue = Queue::new(&reader.client, name);
    reader.require(queue.path()).await?;
    let (depth, letters) = (queue.depth().await?, queue.dead_letters(MAX_ROWS).await?);
    let letters = reader.readable(letters, |letter| &letter.path).await?;
    let rest = depth.dead.saturating_sub(letters.len() as u64);
    let mut screen = Screen::new(name)
        .trail([Cell::text("Queues").link("queues", "")])
        .facts(COLUMNS[1..].iter().copied().zip(counts(depth)));
    if !letters.is_empty() {
        screen = screen.table(
            "Dead letters",
            &["Id", "Attempts", "Reason", "Message"],
            letters.iter().map(row),
        );
    }
    let rest = (rest > 0).then(|| Cell::text(format!("{rest} more dead letters are not shown.")));
    Ok(screen.note(rest.into_iter().chain([Cell::text("Its nodes").link("tree", queue.path())])))
}

fn counts(Depth { ready, delayed, claimed, dead, .. }: Depth) -> [Cell; 4] {
    let dead = if dead > 0 { Cell::badge(dead, Tone::Bad) } else { Cell::text(dead) };
    [Cell::text(ready), Cell::text(delayed), Cell::text(claimed), dead]
}

fn row(letter: &DeadLetter) -> Vec<Cell> {
    vec![
        Cell::code(&letter.id).link("tree", &letter.path),
        Cell::text(letter.attempts),
        Cell::text(letter.reason.as_deref().unwrap_or("none given")),
        Cell::code(excerpt(&letter.data, MAX_MESSAGE_BYTES)),
    ]
}
