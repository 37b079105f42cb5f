//! Differences between releases and between environments. Secrets are always masked.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use serde::Serialize;
use similar::TextDiff;

use super::Store;
use super::commit::off_the_runtime;
use crate::feed::State;
use crate::snapshot::Files;
use crate::{Format, Result, Scope, secret};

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

    /// How the stable files of `to` differ from those of `from`, each laid over its `default` and
    /// what it shares. Files that differ only in comments and layout are left out. If this store
    /// has the key, equal secrets have the same mask.
    pub async fn compare(&self, from: &Scope, to: &Scope) -> Result<Vec<FileDiff>> {
        let (mut sides, mut seen) = ([Files::new(), Files::new()], HashMap::new());
        for (files, scope) in sides.iter_mut().zip([from, to]) {
            let snapshot = State::read(&self.client, scope).await?.snapshot(None, &self.keys);
            for name in snapshot.all_names() {
                let sources = snapshot.sources(name).into_iter();
                let texts = sources
                    .map(|(scope, it)| secret::mask_by_value(it, &self.keys, scope, &mut seen));
                let content = Format::of(name).overlay_all(texts.collect());
                files
                    .insert(name.to_owned(), content.map_err(|flaw| flaw.into_error(name))?.into());
            }
        }
        let compare = move || {
            let [old, new] = &sides;
            let mut diffs = of_masked(old, new);
            diffs.retain(|FileDiff { name, .. }| {
                !old.get(name)
                    .zip(new.get(name))
                    .is_some_and(|(a, b)| Format::of(name).reads_alike(a, b))
            });
            diffs
        };
        Ok(off_the_runtime(compare).await)
    }
}

pub(super) fn changed_names(old: &Files, new: &Files) -> Vec<String> {
    let names: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
    names.into_iter().filter(|name| old.get(*name) != new.get(*name)).cloned().collect()
}

pub(super) async fn between(old: &Files, new: &Files) -> Vec<FileDiff> {
    masking([old, new], secret::mask).await
}

/// One who has the key could put another secret behind a mask that a reviewer knows.
pub(super) async fn for_review(old: &Files, new: &Files) -> Vec<FileDiff> {
    masking([old, new], secret::mask_by_ciphertext).await
}

async fn masking(sides: [&Files; 2], mask: fn(&[u8]) -> Cow<'_, [u8]>) -> Vec<FileDiff> {
    let [old, new] = sides.map(|files| -> Files {
        files.iter().map(|(name, it)| (name.clone(), mask(it).into_owned().into())).collect()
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
