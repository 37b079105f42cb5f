//! Finding text in an environment's files.

use std::collections::BTreeSet;

use serde::Serialize;

use super::Store;
use super::commit::off_the_runtime;
use crate::feed::LoadedHead;
use crate::{Format, Result, Scope, secret};

const MAX_HITS_PER_FILE: usize = 256;
const MAX_HIT_CHARS: usize = 200;

/// A line that was found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Hit {
    /// The file's name.
    pub file: String,
    /// The line, counted from 1.
    pub line: usize,
    /// The start of the line, with secrets masked.
    pub text: String,
}

impl Store {
    /// The lines of the environment's own stable files that have `text`, whatever its case: as
    /// written, in a key such as `db.pool` however that is nested, or in a value once its escapes
    /// are undone. A file gives at most 256.
    pub async fn search(&self, scope: &Scope, text: &str) -> Result<Vec<Hit>> {
        let (layer, wanted) =
            (LoadedHead::read(&self.client, scope).await?.stable, text.to_lowercase());
        let search = move || {
            layer
                .files
                .iter()
                .flat_map(|(name, it)| hits(name, &secret::mask(it), &wanted))
                .collect()
        };
        Ok(off_the_runtime(search).await)
    }
}

fn hits(name: &str, content: &[u8], wanted: &str) -> Vec<Hit> {
    let matches = |text: &str| text.to_lowercase().contains(wanted);
    let is_flat = Format::of(name) == Format::Properties;
    let document = Some(Format::of(name)).filter(|format| *format != Format::Text);
    let document = document.and_then(|format| format.parse(content).ok()).unwrap_or_default();
    let leaves = document.roots.iter().flat_map(|root| root.leaves()).filter(|(key, node)| {
        // A word of a table's key is on the table's line, and not on that of all within it.
        ((is_flat || wanted.contains(['.', '['])) && matches(key))
            || node.text().is_some_and(|text| matches(&text) && !matches(node.place.text()))
    });
    let lines: BTreeSet<usize> =
        leaves.take(MAX_HITS_PER_FILE).map(|(_, node)| node.place.line()).collect();
    let text = String::from_utf8_lossy(content);
    let found =
        (1..).zip(text.lines()).filter(|(line, text)| lines.contains(line) || matches(text));
    let hit = |(line, text): (usize, &str)| Hit {
        file: name.to_owned(),
        line,
        text: text.trim().chars().take(MAX_HIT_CHARS).collect(),
    };
    found.take(MAX_HITS_PER_FILE).map(hit).collect()
}
