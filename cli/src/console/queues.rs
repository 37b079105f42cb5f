//! The depth of each queue.

use anyhow::Result;
use futures_util::future::try_join_all;
use zabra_config::service::console::{Cell, Place, Sheet, Tone};
use zabra_core::Client;
use zabra_queue::{Depth, Error, Queue};

use super::{Visitor, note_the_rest, unless_hidden};

const QUEUES: &str = "/zabra/queue";

pub async fn show(visitor: Visitor, _: Place) -> Result<Sheet> {
    visitor.require(QUEUES).await?;
    let mut names = unless_hidden(visitor.client.children(QUEUES).await)?.unwrap_or_default();
    names.sort_unstable();
    let mut rows = Vec::new();
    for name in visitor.readable(QUEUES, &names, String::as_str).await? {
        rows.push(row(&visitor.client, name));
    }
    let rows: Vec<_> = try_join_all(rows).await?.into_iter().flatten().collect();
    let sheet = Sheet::new("Queues");
    let sheet = match rows.is_empty() {
        true => sheet.empty("No queues yet", "Put an item to make one.", "zabra queue put mail hi"),
        false => sheet.table("", &["Queue", "Ready", "Delayed", "Claimed", "Dead letters"], rows),
    };
    Ok(note_the_rest(sheet, names.len()))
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
