//! Removing environments and apps.

use zabra_core::Op;

use super::commit::until_won;
use super::protection::shared_in;
use super::{InstanceStatus, Store, audit};
use crate::access::Access;
use crate::feed::{Head, LoadedHead};
use crate::scope::DEFAULT_ENV;
use crate::{Error, Result, SHARED_FILE, Scope, layout};

/// Deletions in one write. Only an environment with more nodes takes several.
const BATCH: usize = 2000;

impl Store {
    /// The instances that read the environment `env` of `app`, or without one, any of the app's.
    pub async fn readers(&self, app: &str, env: Option<&str>) -> Result<Vec<InstanceStatus>> {
        Ok(self.rollout(&Scope::new(app, env.unwrap_or(DEFAULT_ENV))?).await?.instances)
    }

    /// Removes the environment `env` of `app` with its history, or without one, the whole app.
    /// Gives the environments that are gone. Under access control it takes an admin's client.
    ///
    /// To its instances it is then an environment that was never published to.
    ///
    /// # Errors
    /// [`Error::BadInput`] if there is no such environment; [`Error::Review`] if it is protected,
    /// or another environment lies over it.
    ///
    /// # Cancel safety
    /// An app's environments go one by one, `default` last. Call this again to finish.
    pub async fn delete(&self, app: &str, env: Option<&str>) -> Result<Vec<Scope>> {
        let target = Scope::new(app, env.unwrap_or(DEFAULT_ENV))?;
        let environments = self.environments().await?;
        let is_doomed = |it: &Scope| it.app() == app && env.is_none_or(|env| env == it.env());
        let (mut doomed, kept): (Vec<_>, Vec<_>) =
            environments.into_iter().partition(|it| is_doomed(&it.scope));
        if doomed.is_empty() {
            let name = env.map_or(app.to_owned(), |_| target.to_string());
            return Err(Error::bad("name", &name, "there is no such app or environment"));
        }
        if let Some(protected) = doomed.iter().find(|it| it.is_protected) {
            return Err(is_protected(&protected.scope));
        }
        for other in &kept {
            let mut read = Vec::from_iter(other.scope.base().filter(|_| other.latest() > 0));
            if other.releases().any(|release| release.files.contains_key(SHARED_FILE)) {
                let loaded = LoadedHead::read(&self.client, &other.scope).await?;
                let shared = loaded.layers().flat_map(|it| shared_in(&it.files, &other.scope));
                read.extend(shared.flat_map(|it| it.with_base()));
            }
            if let Some(used) = doomed.iter().find(|it| it.latest() > 0 && read.contains(&it.scope))
            {
                let (user, used) = (&other.scope, &used.scope);
                let reason = format!("{user} lies over {used}; change or delete that first");
                return Err(Error::Review { reason });
            }
        }
        doomed.sort_by_key(|environment| environment.scope.is_default());
        let scopes: Vec<Scope> = doomed.into_iter().map(|it| it.scope).collect();
        for scope in &scopes {
            until_won(scope, || self.delete_one(scope)).await?;
        }
        // These stay if instances or other environments are still in them.
        let sections = [layout::HEADS, layout::HISTORY, layout::INSTANCES, layout::PROPOSALS];
        let apps = sections.map(|section| format!("{section}/{app}"));
        for path in scopes.iter().map(layout::instances).chain(apps) {
            let _ = self.client.multi([Op::delete(path)]).await;
        }
        Ok(scopes)
    }

    async fn delete_one(&self, scope: &Scope) -> Result<()> {
        let access = Access::read(&self.client).await?;
        if access.guards(scope) {
            return Err(is_protected(scope));
        }
        // One who may publish could empty it, and then not remove it.
        if access.is_on() && !access.is_admin(&self.client).await? {
            return Err(zabra_core::Error::Denied { path: layout::head(scope) }.into());
        }
        let head = Head::read(&self.client, scope).await?;
        let mut paths = Vec::new();
        for directory in [layout::proposals(scope), layout::history(scope), layout::head(scope)] {
            if self.client.exists(&directory).await?.is_some() {
                paths.extend(layout::paths_under(&self.client, &directory).await?);
                paths.push(directory);
            }
        }
        // What instances read goes in the last write, all at once.
        let live: Vec<String> = head
            .environment
            .releases()
            .flat_map(|it| it.files.values())
            .map(|digest| layout::content(scope, digest))
            .collect();
        let directories = [layout::history(scope), layout::head(scope)];
        paths.sort_by_key(|path| live.contains(path) || directories.contains(path));
        let entry = self.entry("delete", scope.to_string(), Vec::new());
        for (left, batch) in paths.rchunks(BATCH).enumerate().rev() {
            let ops = [access.unchanged(), head.unchanged()].into_iter();
            let record = (left == 0).then(|| audit::record(&access, &entry));
            self.client.multi(ops.chain(batch.iter().map(Op::delete)).chain(record)).await?;
        }
        Ok(())
    }
}

fn is_protected(scope: &Scope) -> Error {
    Error::Review { reason: format!("{scope} is protected; have an admin unprotect it first") }
}
