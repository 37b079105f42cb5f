//! Differences between releases and between environments. Secrets are always masked.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Serialize;
use similar::TextDiff;

use super::Store;
use super::commit::off_the_runtime;
use crate::feed::State;
use crate::snapshot::Files;
use crate::{Result, Scope, secret};

/// After this long a file's diff is finished coarsely.
const PATIENCE: Duration = Duration::from_millis(200);

/// How one file differs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FileDiff {
    /// The file's name.
    pub name: String,
    /// `added`, `removed` or `changed`.
    pub change: &'static str,
    /// A unified diff, from the first `@@` on. Bytes that are not UTF-8 show as U+FFFD.
    pub diff: String,
}

impl Store {
    /// How the files of release `to` differ from those of release `from`. Release 0 has none.
    ///
    /// # Errors
    /// [`Error::NoRelease`](crate::Error::NoRelease).
    pub async fn diff(&self, scope: &Scope, from: u64, to: u64) -> Result<Vec<FileDiff>> {
        let mut sides = [Files::new(), Files::new()];
        for (files, number) in sides.iter_mut().zip([from, to]).filter(|(_, number)| *number > 0) {
            *files = self.release(scope, number).await?.1.own.files.clone();
        }
        Ok(between(&sides[0], &sides[1]).await)
    }

    /// How the stable files of `to` differ from those of `from`, each laid over its `default`.
    pub async fn compare(&self, from: &Scope, to: &Scope) -> Result<Vec<FileDiff>> {
        let mut sides = [Files::new(), Files::new()];
        for (files, scope) in sides.iter_mut().zip([from, to]) {
            let snapshot =
                State::read(&self.client, scope).await?.snapshot(None, &self.keys).masked();
            for name in snapshot.names() {
                files.insert(name.to_owned(), snapshot.normal_form(name)?);
            }
        }
        Ok(off_the_runtime(move || of_masked(&sides[0], &sides[1])).await)
    }
}

pub(super) fn changed_names(old: &Files, new: &Files) -> Vec<String> {
    let names: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
    names.into_iter().filter(|name| old.get(*name) != new.get(*name)).cloned().collect()
}

pub(super) async fn between(old: &Files, new: &Files) -> Vec<FileDiff> {
    let [old, new] = [old, new].map(|files| -> Files {
        files
            .iter()
            .map(|(name, it)| (name.clone(), secret::mask(it).into_owned().into()))
            .collect()
    });
    off_the_runtime(move || of_masked(&old, &new)).await
}

fn of_masked(old: &Files, new: &Files) -> Vec<FileDiff> {
    let diff = |name: String| {
        let sides = [old.get(&name), new.get(&name)];
        let change = match sides {
            [None, _] => "added",
            [_, None] => "removed",
            _ => "changed",
        };
        let [old, new] = sides.map(|side| String::from_utf8_lossy(side.map_or(&[], |it| &it[..])));
        let lines = TextDiff::configure().timeout(PATIENCE).diff_lines(&*old, &*new);
        FileDiff { name, change, diff: lines.unified_diff().to_string() }
    };
    changed_names(old, new).into_iter().map(diff).collect()
}
