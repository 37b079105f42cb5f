//! The depth of each queue.

use futures_util::future::try_join_all;
use zabra_core::Client;
use zabra_queue::{Depth, Error, Queue};

use super::{Place, Result, note_the_rest, unless_hidden};
use crate::reader::Reader;
use crate::screen::{Cell, Screen, Tone};

const QUEUES: &str = "/zabra/queue";

pub async fn show(reader: Reader, _: Place) -> Result<Screen> {
    reader.require(QUEUES).await?;
    let mut names = unless_hidden(reader.client.children(QUEUES).await)?.unwrap_or_default();
    names.sort_unstable();
    let mut rows = Vec::new();
    for name in reader.readable(QUEUES, &names, String::as_str).await? {
        rows.push(row(&reader.client, name));
    }
    let rows: Vec<_> = try_join_all(rows).await?.into_iter().flatten().collect();
    let screen = Screen::new("Queues");
    let screen = match rows.is_empty() {
        true => {
            screen.empty("No queues yet", "Put an item to make one.", "zabra queue put mail hi")
        }
        false => screen.table("", &["Queue", "Ready", "Delayed", "Claimed", "Dead letters"], rows),
    };
    Ok(note_the_rest(screen, names.len()))
}

async fn row(client: &Client, name: &str) -> Result<Option<Vec<Cell>>> {
    let depth = match Queue::new(client, name).depth().await {
        Err(Error::Client(error)) => unless_hidden(Err(error))?,
        depth => Some(depth?),
    };
    Ok(depth.map(|Depth { ready, delayed, claimed, dead, .. }| {
        vec![
            Cell::text(name).link("tree", format!("{QUEUES}/{name}")),
            Cell::text(ready),
            Cell::text(delayed),
            Cell::text(claimed),
            if dead > 0 { Cell::badge(dead, Tone::Bad) } else { Cell::text(dead) },
        ]
    }))
}
