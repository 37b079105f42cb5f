//! The steps that make a release, and the files that each gives it.

use super::check::{Findings, problems_of, too_large};
use super::commit::{Plan, Step};
use super::{Draft, Preview, Published, Store, Terms, diff};
use crate::access::Access;
use crate::feed::LoadedHead;
use crate::limits::MAX_FILE_BYTES;
use crate::scope::check_file_name;
use crate::snapshot::Files;
use crate::{Audience, Error, Kind, Result, Scope, secret};

impl Store {
    /// Releases a draft. If it changes nothing, no release is made.
    ///
    /// # Errors
    /// [`Error::Invalid`] with every fault, which includes a change to `default` that would make
    /// another environment breach its schema; [`Error::BadInput`]; [`Error::NoFile`] for one to
    /// remove; [`Error::Conflict`]; [`Error::CanaryRunning`].
    pub async fn publish(&self, scope: &Scope, draft: &Draft, terms: &Terms) -> Result<Published> {
        self.commit(scope, Step::Publish(draft), terms).await
    }

    /// Checks a draft and compares it with the stable release, changing nothing.
    ///
    /// # Errors
    /// [`Error::BadInput`], [`Error::NoFile`].
    pub async fn preview(&self, scope: &Scope, draft: &Draft) -> Result<Preview> {
        let access = Access::read(&self.client).await?;
        let loaded = LoadedHead::read(&self.client, scope).await?;
        let base = loaded.head.environment.latest();
        let files = match self.apply(draft, &loaded).await {
            Err(Error::Invalid { problems }) => {
                return Ok(Preview { base, problems, changes: vec![], warnings: vec![] });
            }
            files => files?,
        };
        let changes = diff::between(&loaded.stable.files, &files).await;
        let Findings { problems, warnings, .. } = self.check(&access, &loaded, &files).await?;
        Ok(Preview { base, problems, changes, warnings })
    }

    /// The draft that gives `to` the own files of a release of `from`, by default the stable one,
    /// in place of its own; with `file`, that one file only. Their secrets are sealed for `to`.
    /// [`preview`](Self::preview) shows its diff, and [`publish`](Self::publish) releases it.
    ///
    /// # Errors
    /// [`Error::NoRelease`], [`Error::NoFile`], [`Error::Key`], [`Error::BadInput`].
    pub async fn promotion(
        &self,
        from: &Scope,
        release: Option<u64>,
        file: Option<&str>,
        to: &Scope,
    ) -> Result<Draft> {
        let stable = self.environment(from).await?.stable.map(|release| release.number);
        let empty = || Error::bad("environment", &from.to_string(), "it has no release to promote");
        let source = self.release(from, release.or(stable).ok_or_else(empty)?).await?.1.own;
        if let Some(name) = file.filter(|name| !source.files.contains_key(*name)) {
            return Err(Error::NoFile { scope: from.clone(), name: name.to_owned() });
        }
        let target = LoadedHead::read(&self.client, to).await?.stable;
        let known: Vec<&str> = target.files.values().flat_map(|it| secret::sealed_in(it)).collect();
        let mut files = source.files.iter().filter(|(name, _)| file.is_none_or(|it| it == *name));
        let draft = Draft { removes_others: file.is_none(), ..Draft::new() };
        files.try_fold(draft, |draft, (name, stored)| {
            Ok(draft.put(name, secret::transfer(stored, (from, to), &known, &self.keys)?))
        })
    }

    /// Releases the files of release `to` again. Without `to`, it is the last release that all
    /// instances had and whose files differ from the current ones.
    ///
    /// # Errors
    /// [`Error::NoRelease`], [`Error::NothingToRollBack`], and those of [`publish`](Self::publish).
    pub async fn rollback(
        &self,
        scope: &Scope,
        to: Option<u64>,
        terms: &Terms,
    ) -> Result<Published> {
        self.commit(scope, Step::Rollback(to, None), terms).await
    }

    /// As [`rollback`](Self::rollback) for one file, leaving the others as they are.
    ///
    /// # Errors
    /// Also [`Error::NoFile`] if release `to` does not have it.
    pub async fn rollback_file(
        &self,
        scope: &Scope,
        name: &str,
        to: Option<u64>,
        terms: &Terms,
    ) -> Result<Published> {
        self.commit(scope, Step::Rollback(to, Some(name)), terms).await
    }

    /// Adds instances to the canary's audience. None is ever taken out; abort for that.
    ///
    /// # Errors
    /// [`Error::NoCanary`], [`Error::Conflict`]; [`Error::BadInput`], also if it adds none.
    pub async fn widen(&self, scope: &Scope, more: &Audience, terms: &Terms) -> Result<Published> {
        self.commit(scope, Step::Widen(more), terms).await
    }

    /// Releases the canary's files to every instance.
    ///
    /// # Errors
    /// [`Error::NoCanary`], [`Error::Conflict`].
    pub async fn promote(&self, scope: &Scope, terms: &Terms) -> Result<Published> {
        self.commit(scope, Step::Promote, terms).await
    }

    /// Ends the canary by releasing the stable files to every instance. It needs no approval,
    /// though in a protected environment it takes an admin's client or a running service.
    ///
    /// # Errors
    /// [`Error::NoCanary`], [`Error::Conflict`].
    pub async fn abort(&self, scope: &Scope, terms: &Terms) -> Result<Published> {
        match self.commit(scope, Step::Abort, terms).await {
            Err(Error::Proposed { proposal }) => self.outcome(&proposal).await,
            outcome => outcome,
        }
    }

    /// Releases the same files with their secrets under the newest key. `None` if they are so.
    ///
    /// # Errors
    /// [`Error::Key`], [`Error::CanaryRunning`], [`Error::Conflict`].
    pub async fn reseal(&self, scope: &Scope, terms: &Terms) -> Result<Option<Published>> {
        self.client.sync().await?;
        let loaded = LoadedHead::read(&self.client, scope).await?;
        let stored = loaded.layers().flat_map(|layer| layer.files.values());
        if stored.flat_map(|it| secret::sealed_in(it)).all(|it| self.keys.is_newest(it)) {
            return Ok(None);
        }
        self.commit(scope, Step::Reseal, terms).await.map(Some)
    }

    pub(super) async fn plan(&self, step: Step<'_>, loaded: &LoadedHead) -> Result<Plan> {
        let environment = &loaded.head.environment;
        let scope = environment.scope.clone();
        let plan = |kind, files, source| Plan { kind, files, source, audience: None };
        let canary = environment.canary.as_ref().zip(loaded.canary.as_ref());
        Ok(match (step, canary) {
            (Step::Publish(draft), None) => {
                let kind = if draft.audience.is_some() { Kind::Canary } else { Kind::Publish };
                Plan {
                    audience: draft.audience.clone(),
                    ..plan(kind, self.apply(draft, loaded).await?, None)
                }
            }
            (Step::Rollback(to, only), None) => {
                let number = match to {
                    Some(number) => number,
                    None => self.previous(loaded, only).await?,
                };
                let mut files = self.release(&scope, number).await?.1.own.files.clone();
                if let Some(name) = only {
                    let missing = || Error::NoFile { scope: scope.clone(), name: name.to_owned() };
                    let old = files.remove_entry(name).ok_or_else(missing)?;
                    files = loaded.stable.files.clone().into_iter().chain([old]).collect();
                }
                // A key that has been retired must not come back into use.
                let has_keys = self.keys.newest_id().is_some();
                let files = if has_keys { self.resealed(&files, &scope)? } else { files };
                plan(Kind::Rollback, files, Some(number))
            }
            (Step::Reseal, None) => {
                plan(Kind::Reseal, self.resealed(&loaded.stable.files, &scope)?, None)
            }
            (Step::Widen(more), Some((release, layer))) => {
                let old = release.audience.clone().unwrap_or_default();
                let audience = Some(old.clone().union(more));
                if audience == release.audience || (1..old.percent).contains(&more.percent) {
                    let reason = format!(
                        "it is out for {old}, and can only grow; add instances, or abort it"
                    );
                    return Err(Error::bad("canary", &more.to_string(), reason));
                }
                Plan { audience, ..plan(Kind::Canary, layer.files.clone(), Some(release.number)) }
            }
            (Step::Promote, Some((release, layer))) => {
                plan(Kind::Promote, layer.files.clone(), Some(release.number))
            }
            (Step::Abort, Some(_)) => {
                let source = environment.stable.as_ref().map(|release| release.number);
                plan(Kind::Abort, loaded.stable.files.clone(), source)
            }
            (_, Some((release, _))) => {
                return Err(Error::CanaryRunning { scope, number: release.number });
            }
            (_, None) => return Err(Error::NoCanary { scope }),
        })
    }

    /// The stable files with the draft's changes, sealed.
    async fn apply(&self, draft: &Draft, loaded: &LoadedHead) -> Result<Files> {
        let scope = &loaded.stable.scope;
        // A revealed copy of a file has the secrets of `default` in it too.
        let base = match scope.base().filter(|_| self.keys.newest_id().is_some()) {
            Some(base) => Some(LoadedHead::read(&self.client, &base).await?.stable),
            None => None,
        };
        let stored = loaded.layers().flat_map(|layer| layer.files.values());
        let previous: Vec<&[u8]> = stored.map(|stored| &stored[..]).collect();
        let seal = |name: &str, content: &[u8]| {
            let sealed = secret::seal(name, content, &previous, &self.keys, scope)?;
            let layers = base.iter().chain([&loaded.stable]);
            let sources: Vec<(&Scope, &[u8])> =
                layers.filter_map(|it| Some((&it.scope, &it.files.get(name)?[..]))).collect();
            secret::refuse_revealed(name, content, (scope, &sealed[..]), &sources, &self.keys)
                .map(|()| sealed)
        };
        let mut files = loaded.stable.files.clone();
        files.retain(|name, _| !draft.removes_others || draft.files.contains_key(name));
        let mut problems = Vec::new();
        for (name, content) in &draft.files {
            check_file_name(name)?;
            match content {
                Some(content) if content.len() > MAX_FILE_BYTES => {
                    problems.push(too_large(name, content.len()));
                }
                Some(content) => match seal(name, content) {
                    Ok(sealed) => drop(files.insert(name.clone(), sealed.into())),
                    Err(error) => problems.extend(problems_of(name, error)),
                },
                None if files.remove(name).is_some() => {}
                None => return Err(Error::NoFile { scope: scope.clone(), name: name.clone() }),
            }
        }
        if problems.is_empty() { Ok(files) } else { Err(Error::Invalid { problems }) }
    }

    async fn previous(&self, loaded: &LoadedHead, only: Option<&str>) -> Result<u64> {
        let scope = &loaded.stable.scope;
        let mut history = self.history(scope).await?;
        history.retain(|release| release.kind != Kind::Canary);
        for pair in history.windows(2) {
            let (later, earlier) = (&pair[0].files, &pair[1].files);
            let differs = match only {
                Some(name) => earlier.get(name).is_some_and(|old| later.get(name) != Some(old)),
                None => earlier != later,
            };
            // What a reseal replaced had the same values.
            if differs && pair[0].kind != Kind::Reseal {
                return Ok(pair[1].number);
            }
        }
        Err(Error::NothingToRollBack { scope: scope.clone() })
    }

    fn resealed(&self, files: &Files, scope: &Scope) -> Result<Files> {
        let files = files.iter().map(|(name, stored)| {
            Ok((name.clone(), secret::reseal(stored, &self.keys, scope)?.into_owned().into()))
        });
        files.collect()
    }
}
