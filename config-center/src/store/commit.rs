//! Turning a step into one atomic write, conditional on all that it was checked against.

use std::collections::{BTreeMap, BTreeSet};

use zabra_core::Op;

use super::protection::{check_case, reserve};
use super::{AuditEntry, Draft, Published, Store, Terms, audit, diff};
use crate::access::{Access, lost_race};
use crate::feed::{Head, LoadedHead};
use crate::limits::{KEPT_RELEASES, MAX_COMMENT_BYTES, MAX_NAME_BYTES};
use crate::snapshot::Files;
use crate::{
    Audience, Environment, Error, Kind, Problem, Proposal, Release, Result, Scope, layout,
};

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
    /// A proposal, with the approval of an admin's client unless a statement gives one.
    Approved {
        number: u64,
        approval: Option<&'a AuditEntry>,
    },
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
        check_comment(&terms.comment)?;
        if let Some(id) = terms.request_id.as_ref().filter(|id| id.len() > MAX_NAME_BYTES) {
            return Err(Error::bad(
                "request id",
                id,
                format!("use at most {MAX_NAME_BYTES} bytes"),
            ));
        }
        // Boxed, as it is large and a part of many other futures.
        until_won(scope, || Box::pin(self.attempt(scope, step, terms))).await
    }

    async fn attempt(&self, scope: &Scope, step: Step<'_>, terms: &Terms) -> Result<Published> {
        // This read is linearizable, which makes the later ones fresh too.
        let access = Access::read(&self.client).await?;
        let loaded = LoadedHead::read(&self.client, scope).await?;
        let old = &loaded.head.environment;
        if let Some(release) = self.made_before(scope, terms).await? {
            return Ok(Published { release, is_new: true, warnings: Vec::new() });
        }
        self.require_base(old, terms).await?;
        let mut ops = vec![access.unchanged()];
        let (plan, proposal) = match step {
            Step::Approved { number, approval } => {
                let (plan, proposal) =
                    self.approved(&access, &loaded, number, approval, &mut ops).await?;
                (plan, Some(proposal))
            }
            _ => (self.plan(step, &loaded).await?, None),
        };
        plan.audience.as_ref().map(Audience::check).transpose()?;
        if old.canary.is_none() && plan.files == loaded.stable.files {
            let nothing = || Error::bad("draft", "", "it has no files; put one in it");
            let release = old.stable.clone().ok_or_else(nothing)?;
            return match proposal {
                Some(proposal) => Err(proposal.out_of_date()),
                None => Ok(Published { release, is_new: false, warnings: Vec::new() }),
            };
        }
        let warnings = self.vet(&access, &loaded, &plan, &mut ops).await?;

        // An abort or a reseal gives no instance a value that was not approved.
        let is_exempt = matches!(step, Step::Abort | Step::Reseal);
        if access.guards(scope)
            && proposal.is_none()
            && !(is_exempt && access.is_admin(&self.client).await?)
        {
            self.reviewer(&access, scope).await?;
            let proposal = self.propose(&access, &loaded, &plan, terms).await?;
            return Err(Error::Proposed { proposal: Box::new(Proposal { warnings, ..proposal }) });
        }
        let release = self.release_of(&loaded, &plan, terms, proposal);
        ops.extend(self.writes(&access, &loaded.head, &release, &plan.files).await?);
        self.client.multi(ops).await?;
        Ok(Published { release, is_new: true, warnings })
    }

    /// The plan of a proposal that may go live, and the steps that close it in the same write.
    async fn approved(
        &self,
        access: &Access,
        loaded: &LoadedHead,
        number: u64,
        approval: Option<&AuditEntry>,
        ops: &mut Vec<Op>,
    ) -> Result<(Plan, Proposal)> {
        let scope = &loaded.stable.scope;
        let filed = self.find(access, scope, number).await?;
        let mut proposal = filed.parts().0.clone();
        proposal.approver = approval.map(|entry| entry.actor.clone()).or(proposal.approver);
        if !proposal.is_due() {
            return Err(Error::NoProposal { scope: scope.clone(), number });
        }
        let plan = self.plan_of(&filed).await?;
        // Its author could write any record, so one that no step would make is refused.
        let fits = match (plan.kind, &loaded.canary) {
            (Kind::Abort, Some(_)) => plan.files == loaded.stable.files,
            (Kind::Canary | Kind::Promote, Some(canary)) => plan.files == canary.files,
            (Kind::Publish | Kind::Rollback | Kind::Canary | Kind::Reseal, None) => true,
            _ => false,
        };
        let has_audience = plan.audience.is_some();
        if !filed.starts_from(loaded) || !fits || has_audience != (plan.kind == Kind::Canary) {
            return Err(proposal.out_of_date());
        }
        check_comment(&proposal.comment)?;
        ops.extend(filed.unrejected(access));
        ops.extend(self.removal(&filed).await?);
        ops.extend(approval.map(|entry| audit::record(access, entry)));
        Ok((plan, proposal))
    }

    /// Refuses files that must not be released, adds the conditions under which they may be, and
    /// gives the warnings.
    async fn vet(
        &self,
        access: &Access,
        loaded: &LoadedHead,
        plan: &Plan,
        ops: &mut Vec<Op>,
    ) -> Result<Vec<Problem>> {
        let scope = &loaded.stable.scope;
        if plan.kind == Kind::Promote {
            return Ok(self.untried(scope).await?.into_iter().collect());
        }
        if loaded.canary.is_some() {
            return Ok(Vec::new());
        }
        if loaded.head.environment.latest() == 0 && !access.guards(scope) {
            check_case(access, scope)?;
        }
        let findings = self.check(access, loaded, &plan.files).await?;
        if !findings.problems.is_empty() {
            return Err(Error::Invalid { problems: findings.problems });
        }
        ops.extend(findings.conditions);
        Ok(findings.warnings)
    }

    fn release_of(
        &self,
        loaded: &LoadedHead,
        plan: &Plan,
        terms: &Terms,
        proposal: Option<Proposal>,
    ) -> Release {
        let old = &loaded.head.environment;
        let before = loaded.canary.as_ref().filter(|_| plan.kind == Kind::Abort);
        let digests = plan.files.iter().map(|(name, it)| (name.clone(), layout::digest(it)));
        let release = Release {
            number: old.latest() + 1,
            kind: plan.kind,
            author: self.author.clone(),
            time: layout::now(),
            comment: terms.comment.clone(),
            files: digests.collect(),
            changed: diff::changed_names(&before.unwrap_or(&loaded.stable).files, &plan.files),
            source: plan.source,
            audience: plan.audience.clone(),
            writer: old.canary.as_ref().map(|it| it.writer.as_ref().unwrap_or(&it.author).clone()),
            proposal: None,
            approver: None,
            request_id: terms.request_id.clone(),
        };
        match proposal {
            Some(Proposal { number, author, comment, approver, .. }) => {
                Release { proposal: Some(number), author, comment, approver, ..release }
            }
            None => release,
        }
    }

    async fn writes(
        &self,
        access: &Access,
        head: &Head,
        release: &Release,
        files: &Files,
    ) -> Result<Vec<Op>> {
        let old = &head.environment;
        let (scope, path) = (&old.scope, layout::head(&old.scope));
        let (stable, canary) = match release.kind {
            Kind::Canary => (old.stable.clone(), Some(release.clone())),
            _ => (Some(release.clone()), None),
        };
        let new = Environment { stable, canary, ..Environment::empty(scope) };
        if old.latest() == 0 {
            access.prepare(&self.client, scope).await?;
        }
        // A head that was missing has just been made, empty and at version 0.
        let mut ops =
            vec![Op::set(&path, Head::encode(&new)).if_version(head.version.unwrap_or(0))];
        if access.guards(scope) {
            // The head is open only within this write, so nobody ever finds it so.
            let open = Access { protected: BTreeSet::new(), ..access.clone() };
            ops.insert(0, Op::set_acl(&path, open.acl(&path)));
            ops.extend(self.unreserve(old).await?);
        }
        ops.push(access.create(&layout::release(scope, release.number), layout::encode(release)));
        ops.extend(self.add_contents(access, old, release, files).await?);
        ops.extend(self.trim(&new).await?);
        if let Some(reservation) = reserve(access, &new) {
            ops.extend([reservation, Op::set_acl(&path, access.acl(&path))]);
        }
        ops.push(self.audit_release(access, scope, release));
        Ok(ops)
    }

    async fn made_before(&self, scope: &Scope, terms: &Terms) -> Result<Option<Release>> {
        let history = if terms.request_id.is_some() { self.history(scope).await? } else { vec![] };
        Ok(history
            .into_iter()
            .find(|it| it.request_id == terms.request_id && it.author == self.author))
    }

    async fn require_base(&self, environment: &Environment, terms: &Terms) -> Result<()> {
        let (scope, current) = (&environment.scope, environment.latest());
        let Some(base) = terms.base.filter(|base| *base != current) else { return Ok(()) };
        let mut since = self.history(scope).await?;
        since.retain(|release| release.number > base && release.number <= current);
        Err(Error::Conflict { scope: scope.clone(), base, current, since })
    }

    async fn add_contents(
        &self,
        access: &Access,
        old: &Environment,
        release: &Release,
        files: &Files,
    ) -> Result<Vec<Op>> {
        let scope = &old.scope;
        let present = layout::names_under(&self.client, &layout::head(scope)).await?;
        let is_live = |digest| old.releases().any(|it| it.files.values().any(|it| it == digest));
        let contents: BTreeMap<_, _> = release.files.values().zip(files.values()).collect();
        let mut ops = Vec::new();
        for (digest, stored) in contents {
            let path = layout::content(scope, digest);
            if present.contains(digest) {
                if is_live(digest) || !access.guards(scope) {
                    continue;
                }
                // Before it was protected, a publisher could put anything under this name.
                ops.push(Op::delete(&path));
            }
            ops.push(access.create(&path, stored));
        }
        Ok(ops)
    }

    /// Drops the oldest release, and the content that only it had.
    async fn trim(&self, new: &Environment) -> Result<Vec<Op>> {
        if new.latest() <= KEPT_RELEASES {
            return Ok(Vec::new());
        }
        let (scope, history) = (&new.scope, self.history(&new.scope).await?);
        // The stable release stays, however many times a canary is widened.
        let (kept, dropped): (Vec<_>, Vec<_>) = history.iter().partition(|release| {
            let is_stable = new.stable.as_ref().is_some_and(|it| it.number == release.number);
            release.number + KEPT_RELEASES > new.latest() || is_stable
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

pub(super) fn check_comment(comment: &str) -> Result<()> {
    match comment.len() > MAX_COMMENT_BYTES {
        true => {
            Err(Error::bad("comment", comment, format!("shorten it to {MAX_COMMENT_BYTES} bytes")))
        }
        false => Ok(()),
    }
}

/// Plans and writes again, for as long as another write gets in between the two.
pub(super) async fn until_won<T, F: Future<Output = Result<T>>>(
    scope: &Scope,
    attempt: impl Fn() -> F,
) -> Result<T> {
    for _ in 0..MAX_ATTEMPTS {
        match attempt().await {
            Err(error) if lost_race(&error) => {}
            outcome => return outcome,
        }
    }
    Err(Error::Contended { scope: scope.clone() })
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
