//! How far the releases have spread, from the instances' receipts.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use zabra_core::Watcher;

use super::{Store, Terms};
use crate::access::Access;
use crate::feed::Head;
use crate::limits::MAX_NAME_BYTES;
use crate::{
    Environment, Error, Instance, Kind, Receipt, Release, Result, Right, Scope, Verdict, layout,
};

/// Receipts come in bursts, and one look after this long takes in many.
const GATHER: Duration = Duration::from_millis(50);

/// Where an instance stands with the releases that are meant for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Progress {
    /// It has not answered for them yet.
    Pending,
    /// It uses them.
    Applied,
    /// It refused them.
    Rejected,
    /// It got them over HTTP.
    Fetched,
}

/// One receipt, and what it means now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct InstanceStatus {
    /// The environment that the instance reads.
    #[serde(flatten)]
    pub scope: Scope,
    /// Its last word.
    #[serde(flatten)]
    pub receipt: Receipt,
    /// Where it stands.
    pub progress: Progress,
    /// Whether the canary of the environment that was asked about chooses it.
    pub in_canary: bool,
    /// Why it is pending, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl InstanceStatus {
    /// Clients of other protocols cannot answer for a release, so nobody waits for them.
    fn is_awaited_by(&self, release: &Release) -> bool {
        self.receipt.protocol == "native" && (self.in_canary || release.kind != Kind::Canary)
    }

    fn identity(&self) -> (Scope, Instance, Option<String>, String) {
        let Receipt { instance, file, protocol, .. } = self.receipt.clone();
        (self.scope.clone(), instance, file, protocol)
    }
}

/// An environment's releases and its instances. Those of `default` are all of the app's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Rollout {
    /// The releases that are out.
    pub environment: Environment,
    /// Those of the `default` beneath it, whose canary its instances get too.
    pub default: Option<Environment>,
    /// The instances, in order of environment and name.
    pub instances: Vec<InstanceStatus>,
}

impl Rollout {
    /// The native instances that `release` is meant for.
    pub fn awaited<'a>(&'a self, release: &'a Release) -> impl Iterator<Item = &'a InstanceStatus> {
        self.instances.iter().filter(|status| status.is_awaited_by(release))
    }

    /// The release that aborted the canary `release`, if one has.
    pub fn abort_of(&self, release: &Release) -> Option<&Release> {
        let is_abort = |it: &&Release| it.kind == Kind::Abort && it.number > release.number;
        self.environment.stable.as_ref().filter(is_abort).filter(|_| release.kind == Kind::Canary)
    }

    /// Whether every awaited instance uses `release` or a later one, and it was not aborted.
    pub fn has_applied(&self, release: &Release) -> bool {
        self.abort_of(release).is_none()
            && self.awaited(release).all(|status| status.progress == Progress::Applied)
    }
}

impl Store {
    /// The instances of `scope`, and where each stands.
    pub async fn rollout(&self, scope: &Scope) -> Result<Rollout> {
        let envs = match scope.base() {
            Some(_) => vec![scope.env().to_owned()],
            None => {
                self.client.sync().await?;
                layout::names_under(&self.client, &format!("{}/{}", layout::INSTANCES, scope.app()))
                    .await?
            }
        };
        let mut found = Vec::new();
        for member in envs.iter().filter_map(|env| Scope::new(scope.app(), env).ok()) {
            match self.statuses(&member).await {
                Err(error) if error.is_denied() && member != *scope => {}
                statuses => found.extend(statuses?),
            }
        }
        // Read last, so that it holds any abort that the receipts already answer to.
        let environment = self.environment(scope).await?;
        found.sort_by_key(|status| (status.identity(), std::cmp::Reverse(status.receipt.time)));
        // An HTTP client that moved between services is listed by each.
        found.dedup_by(|a, b| a.receipt.protocol != "native" && a.identity() == b.identity());
        for status in &mut found {
            status.in_canary = environment.canary_includes(&status.receipt.instance);
        }
        let default = match scope.base() {
            Some(base) => Some(self.environment(&base).await?),
            None => None,
        };
        Ok(Rollout { environment, default, instances: found })
    }

    /// Waits until every awaited instance has answered for `release`, or it is aborted, or
    /// `timeout` passes. [`Rollout::has_applied`] then tells success from failure. An instance
    /// that vanishes without answering counts as pending.
    pub async fn wait(
        &self,
        scope: &Scope,
        release: &Release,
        timeout: Duration,
    ) -> Result<Rollout> {
        let mut expired = std::pin::pin!(tokio::time::sleep(timeout));
        let mut changes = self.rollout_changes(scope).await?;
        let mut silent: BTreeMap<_, InstanceStatus> = BTreeMap::new();
        let mut rollout = self.rollout(scope).await?;
        loop {
            rollout.instances.iter().for_each(|status| drop(silent.remove(&status.identity())));
            rollout.instances.extend(silent.into_values());
            let pending = rollout.awaited(release).filter(|it| it.progress == Progress::Pending);
            silent = pending.map(|status| (status.identity(), status.clone())).collect();
            if silent.is_empty() || rollout.abort_of(release).is_some() {
                return Ok(rollout);
            }
            rollout = tokio::select! {
                () = &mut expired => return Ok(rollout),
                next = async { changes.next().await?; self.rollout(scope).await } => next?,
            };
        }
    }

    pub(crate) async fn rollout_changes(&self, scope: &Scope) -> Result<RolloutChanges> {
        let heads = format!("{}/{}", layout::HEADS, scope.app());
        let instances = match scope.base() {
            Some(_) => layout::instances(scope),
            None => format!("{}/{}", layout::INSTANCES, scope.app()),
        };
        let watch = |path| self.client.watch(path).recursive();
        Ok(RolloutChanges([watch(heads).await?, watch(instances).await?]))
    }

    /// Aborts the canary that `receipt` rejects, if the canary asked for that.
    pub(crate) async fn abort_if_rejected(&self, scope: &Scope, receipt: &Receipt) -> Result<()> {
        if receipt.verdict != Verdict::Rejected {
            return Ok(());
        }
        let base = scope.base().map(|base| (base, receipt.default_release));
        for (scope, number) in [(scope.clone(), receipt.release)].into_iter().chain(base) {
            let Environment { canary, is_protected, .. } = self.environment(&scope).await?;
            let audience = canary.filter(|it| it.number == number).and_then(|it| it.audience);
            let is_blamed =
                receipt.blamed.is_empty() || receipt.blamed.contains(&scope.to_string());
            if !is_blamed || !audience.is_some_and(|audience| audience.auto_abort) {
                continue;
            }
            if is_protected && !Access::read(&self.client).await?.is_admin(&self.client).await? {
                continue;
            }
            // A reason may hold a secret in a form that scrubbing missed, so it is kept for good nowhere.
            let name = &receipt.instance.name;
            let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
            let comment = format!("{name} rejected release {number}: its receipt has the reason");
            let terms = Terms::new().comment(comment).based_on(number);
            match self.clone().author("auto-abort").abort(&scope, &terms).await {
                Ok(_) | Err(Error::Conflict { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub(crate) async fn receipts(&self, scope: &Scope) -> Result<Vec<Receipt>> {
        let children = layout::children_of(&self.client, &layout::instances(scope)).await?;
        // Any reader can write here, and one bad node must not hide the others.
        let decode = |node: zabra_core::Node| layout::decode::<Vec<Receipt>>("", &node.data).ok();
        Ok(children.into_iter().filter_map(|child| decode(child.node?)).flatten().collect())
    }

    async fn statuses(&self, scope: &Scope) -> Result<Vec<InstanceStatus>> {
        let access = Access::read(&self.client).await?;
        let own = Head::read(&self.client, scope).await?.environment;
        let base = match scope.base() {
            Some(base) => Head::read(&self.client, &base).await?.environment,
            None => Environment::empty(scope),
        };
        let status = |receipt: Receipt| {
            let is_current = receipt.release >= own.number_for(&receipt.instance)
                && receipt.default_release >= base.number_for(&receipt.instance);
            let progress = match receipt.verdict {
                Verdict::Applied if is_current => Progress::Applied,
                Verdict::Rejected if is_current => Progress::Rejected,
                Verdict::Fetched if is_current => Progress::Fetched,
                _ => Progress::Pending,
            };
            let is_shut_out = progress == Progress::Pending
                && receipt.protocol == "native"
                && access.is_on()
                && !access
                    .holders(Right::View, scope)
                    .any(|it| receipt.login.as_deref() == Some(it));
            let note = is_shut_out.then(|| match &receipt.login {
                Some(name) => format!("its token {name:?} is revoked or may not read this; restart it with one that may"),
                None => "it names no token, and access control is on; restart it with one".to_owned(),
            });
            InstanceStatus { scope: scope.clone(), receipt, progress, in_canary: false, note }
        };
        Ok(self.receipts(scope).await?.into_iter().map(status).collect())
    }
}

/// Tells when a [`Rollout`] is worth reading again.
pub(crate) struct RolloutChanges([Watcher; 2]);

impl RolloutChanges {
    pub async fn next(&mut self) -> Result<()> {
        let [heads, instances] = &mut self.0;
        tokio::select! {
            events = heads.next() => events?,
            events = instances.next() => events?,
        };
        tokio::time::sleep(GATHER).await;
        for watcher in &mut self.0 {
            while watcher.try_next()?.is_some() {}
        }
        Ok(())
    }
}
