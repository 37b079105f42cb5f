//! Turning a step into one atomic write, conditional on all that it was checked against.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use zabra_core::{Condition, Op};

use super::check::Candidate;
use super::{Draft, Published, Store, Terms, diff};
use crate::access::{Access, lost_race};
use crate::feed::{Head, LoadedHead};
use crate::limits::{KEPT_RELEASES, MAX_COMMENT_BYTES};
use crate::snapshot::{Files, Layer};
use crate::{Audience, Environment, Error, Kind, Problem, Release, Result, Scope, layout};

/// Each lost race is another publisher's success, so this many can publish at one moment.
pub(super) const MAX_ATTEMPTS: usize = 64;

#[derive(Clone, Copy)]
pub(super) enum Step<'a> {
    Publish(&'a Draft),
    Rollback(Option<u64>, Option<&'a str>),
    Widen(&'a Audience),
    Promote,
    Abort,
    Reseal,
}

pub(super) struct Plan {
    pub kind: Kind,
    pub files: Files,
    pub source: Option<u64>,
    pub audience: Option<Audience>,
}

impl Store {
    pub(super) async fn commit(
        &self,
        scope: &Scope,
        step: Step<'_>,
        terms: &Terms,
    ) -> Result<Published> {
        if terms.comment.len() > MAX_COMMENT_BYTES {
            let reason = format!("shorten it to {MAX_COMMENT_BYTES} bytes");
            return Err(Error::bad("comment", &terms.comment, reason));
        }
        for _ in 0..MAX_ATTEMPTS {
            match self.attempt(scope, step, terms).await {
                Err(error) if lost_race(&error) => {}
                outcome => return outcome,
            }
        }
        Err(Error::Contended { scope: scope.clone() })
    }

    async fn attempt(&self, scope: &Scope, step: Step<'_>, terms: &Terms) -> Result<Published> {
        // This read is linearizable, which makes the later ones fresh too.
        let access = Access::read(&self.client).await?;
        let loaded = LoadedHead::read(&self.client, scope).await?;
        let old = &loaded.head.environment;
        self.require_base(old, terms).await?;
        let Plan { kind, files, source, audience } = self.plan(step, &loaded).await?;
        audience.as_ref().map(Audience::check).transpose()?;

        let mut ops = vec![access.unchanged()];
        if old.canary.is_none() {
            if files == loaded.stable.files {
                let nothing = || Error::bad("draft", "", "it has no files; put one in it");
                return Ok(Published {
                    release: old.stable.clone().ok_or_else(nothing)?,
                    is_new: false,
                });
            }
            let (problems, conditions) = self.check(&loaded, &files).await?;
            if !problems.is_empty() {
                return Err(Error::Invalid { problems });
            }
            ops.extend(conditions);
        }
        let before =
            loaded.canary.as_ref().filter(|_| kind == Kind::Abort).unwrap_or(&loaded.stable);
        let release = Release {
            number: old.latest() + 1,
            kind,
            author: self.author.clone(),
            time: layout::now(),
            comment: terms.comment.clone(),
            files: files
                .iter()
                .map(|(name, stored)| (name.clone(), layout::digest(stored)))
                .collect(),
            changed: diff::changed_names(&before.files, &files),
            source,
            audience,
        };
        let (stable, canary) = match kind {
            Kind::Canary => (old.stable.clone(), Some(release.clone())),
            _ => (Some(release.clone()), None),
        };
        let new = Environment { scope: scope.clone(), stable, canary };
        if old.latest() == 0 {
            access.prepare(&self.client, scope).await?;
        }
        // A head that was missing has just been made, empty and at version 0.
        let version = loaded.head.version.unwrap_or(0);
        ops.push(Op::set(layout::head(scope), Head::encode(&new)).if_version(version));
        ops.push(access.create(&layout::release(scope, release.number), layout::encode(&release)));
        ops.extend(self.add_contents(&access, scope, &release, &files).await?);
        ops.extend(self.trim(&new).await?);
        ops.push(self.audit_release(&access, scope, &release));
        self.client.multi(ops).await?;
        Ok(Published { release, is_new: true })
    }

    async fn require_base(&self, environment: &Environment, terms: &Terms) -> Result<()> {
        let (scope, current) = (&environment.scope, environment.latest());
        let Some(base) = terms.base.filter(|base| *base != current) else { return Ok(()) };
        let mut since = self.history(scope).await?;
        since.retain(|release| release.number > base && release.number <= current);
        Err(Error::Conflict { scope: scope.clone(), base, current, since })
    }

    /// The problems with `files`, and the conditions under which there are no others.
    pub(super) async fn check(
        &self,
        loaded: &LoadedHead,
        files: &Files,
    ) -> Result<(Vec<Problem>, Vec<Op>)> {
        let scope = &loaded.stable.scope;
        let others = match scope.base() {
            Some(base) => vec![base],
            None => {
                let heads = self.heads_of(scope.app()).await?.into_iter();
                heads.map(|head| head.environment.scope).filter(|it| !it.is_default()).collect()
            }
        };
        let (mut neighbours, mut conditions) = (Vec::new(), Vec::new());
        for other in others {
            let loaded = LoadedHead::read(&self.client, &other).await?;
            let condition = loaded.head.version.map_or(Condition::Absent, Condition::Version);
            conditions.push(Op::check(layout::head(&other), condition));
            // An environment with no release is `default` alone, which may be incomplete.
            if other.is_default() || loaded.head.environment.latest() > 0 {
                neighbours.extend(loaded.layers().cloned());
            }
        }
        let layer =
            Layer { scope: scope.clone(), release: 0, is_canary: false, files: files.clone() };
        let changed = diff::changed_names(&loaded.stable.files, files);
        let candidate =
            Candidate { layer: Arc::new(layer), changed, neighbours, keys: self.keys.clone() };
        Ok((off_the_runtime(move || candidate.problems()).await, conditions))
    }

    async fn add_contents(
        &self,
        access: &Access,
        scope: &Scope,
        release: &Release,
        files: &Files,
    ) -> Result<Vec<Op>> {
        let present = layout::names_under(&self.client, &layout::head(scope)).await?;
        let mut contents: BTreeMap<_, _> = release.files.values().zip(files.values()).collect();
        contents.retain(|digest, _| !present.contains(digest));
        let create =
            |(digest, stored): (&String, _)| access.create(&layout::content(scope, digest), stored);
        Ok(contents.into_iter().map(create).collect())
    }

    /// Drops the oldest release, and the content that only it had.
    async fn trim(&self, new: &Environment) -> Result<Vec<Op>> {
        if new.latest() <= KEPT_RELEASES {
            return Ok(Vec::new());
        }
        let (scope, history) = (&new.scope, self.history(&new.scope).await?);
        // The stable release stays, however many times a canary is widened.
        let (kept, dropped): (Vec<_>, Vec<_>) = history.iter().partition(|release| {
            release.number + KEPT_RELEASES > new.latest() || new.stable.as_ref() == Some(release)
        });
        let used: BTreeSet<&String> =
            kept.into_iter().chain(new.releases()).flat_map(|it| it.files.values()).collect();
        let unused: BTreeSet<&String> = dropped
            .iter()
            .flat_map(|it| it.files.values())
            .filter(|it| !used.contains(it))
            .collect();
        let releases = dropped.iter().map(|release| layout::release(scope, release.number));
        let contents = unused.into_iter().map(|digest| layout::content(scope, digest));
        Ok(releases.chain(contents).map(Op::delete).collect())
    }
}

/// Parsing and comparing large files takes long enough to hold up other tasks.
pub(super) async fn off_the_runtime<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and will drop this future.
        Err(_) => std::future::pending().await,
    }
}
