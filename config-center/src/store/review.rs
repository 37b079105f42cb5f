//! Approving and rejecting proposals.
//!
//! Only an admin's client can write to a protected environment. One that is asked to approve
//! releases at once. Any other leaves a statement, on which a running service then acts.

use std::convert::Infallible;
use std::time::Duration;

use zabra_core::Retry;

use super::commit::{Step, check_comment, until_won};
use super::proposals::{Filed, Verb};
use super::{AuditEntry, Published, Store, Terms, audit};
use crate::access::Access;
use crate::{Error, Kind, Proposal, Result, Right, Scope, layout};

/// How long a client waits for a service to act on its statement.
const PATIENCE: Duration = Duration::from_secs(10);
/// How often a service looks whether an older client has reset the ACLs.
const ROUND: Duration = Duration::from_secs(5);
/// Statements that come together are taken in one round.
const GATHER: Duration = Duration::from_millis(50);

impl Store {
    /// Approves another person's proposal, and so releases it. With `digest`, only if that is the
    /// proposal's.
    ///
    /// # Errors
    /// [`Error::NoProposal`]; [`Error::Invalid`]; [`Error::Review`] if it is this token's own, if
    /// the environment has changed since it was made, or if this client is no admin and no service
    /// acts within ten seconds. In that last case the approval stands.
    pub async fn approve(
        &self,
        scope: &Scope,
        number: u64,
        digest: Option<&str>,
    ) -> Result<Published> {
        let access = Access::read(&self.client).await?;
        let approver = self.reviewer(&access, scope).await?;
        let proposal = self.find(&access, scope, number).await?.parts().0.clone();
        let refuse =
            |why| Err(Error::Review { reason: format!("proposal {number} of {scope} {why}") });
        if proposal.author == approver {
            return refuse("is your own; another person must approve it");
        }
        if digest.is_some_and(|digest| digest != proposal.digest) {
            return refuse("is not the one that was shown; look at it again");
        }
        if proposal.is_stale {
            return Err(proposal.out_of_date());
        }
        let entry = self.review_entry(Verb::Approve, &proposal, &approver);
        if access.is_admin(&self.client).await? {
            let step = Step::Approved { number, approval: Some(&entry) };
            return self.commit(scope, step, &Terms::new()).await;
        }
        self.state(Verb::Approve, &proposal, &entry).await?;
        self.outcome(&proposal).await
    }

    /// Ends a proposal without a release. Its author may do so too.
    ///
    /// # Errors
    /// [`Error::NoProposal`]; [`Error::Review`] without a token that may publish there.
    pub async fn reject(&self, scope: &Scope, number: u64, comment: &str) -> Result<()> {
        check_comment(comment)?;
        until_won(scope, || async {
            let access = Access::read(&self.client).await?;
            let actor = self.reviewer(&access, scope).await?;
            let filed = self.find(&access, scope, number).await?;
            let entry = self.review_entry(Verb::Reject, &filed.parts().0, &actor);
            let entry = AuditEntry { comment: comment.to_owned(), ..entry };
            match access.is_admin(&self.client).await? {
                true => self.close(&access, &filed, Some(&entry)).await,
                false => self.state(Verb::Reject, &filed.parts().0, &entry).await,
            }
        })
        .await
    }

    /// Acts on the statements of clients that are no admins, until dropped: releases what they
    /// approved, and moves their reveals and denials to the audit trail. It also puts back the
    /// ACLs that an older client resets. Every service runs this; it takes an admin's client.
    pub async fn attend(&self) {
        let retry = Retry::new(&self.client, "look for approvals");
        let _closed = retry.run(|_| true, || self.attend_until_failure()).await;
    }

    async fn attend_until_failure(&self) -> Result<Infallible> {
        let mut statements = self.client.watch(layout::STATEMENTS).recursive().await?;
        loop {
            let access = Access::read(&self.client).await?;
            if access.is_on() {
                for scope in access.guarded() {
                    if let Err(error) = self.settle(&access, &scope).await {
                        tracing::debug!(%scope, %error, "will look at its proposals again");
                    }
                }
                self.collect_notes(&access).await?;
                self.mend_access(&access).await?;
            }
            if let Ok(events) = tokio::time::timeout(ROUND, statements.next()).await {
                events?;
                tokio::time::sleep(GATHER).await;
                while statements.try_next()?.is_some() {}
            }
        }
    }

    async fn settle(&self, access: &Access, scope: &Scope) -> Result<()> {
        for filed in self.filed(access, scope).await? {
            let Some((proposal, _)) = &filed.open else {
                self.close(access, &filed, None).await?;
                continue;
            };
            if !proposal.is_due() {
                continue;
            }
            let step = Step::Approved { number: proposal.number, approval: None };
            match self.commit(scope, step, &Terms::new()).await {
                Ok(_) | Err(Error::NoProposal { .. }) => {}
                Err(error @ (Error::Client(_) | Error::Contended { .. } | Error::Key { .. })) => {
                    return Err(error);
                }
                // Left open, it might go live long after, when nobody expects it.
                Err(error) => {
                    let comment = error.to_string().chars().take(256).collect();
                    let entry = self.review_entry(Verb::Reject, proposal, "service");
                    self.close(access, &filed, Some(&AuditEntry { comment, ..entry })).await?;
                }
            }
        }
        Ok(())
    }

    /// Waits for a service to release a proposal that is due.
    pub(super) async fn outcome(&self, proposal: &Proposal) -> Result<Published> {
        let Proposal { scope, number, digest, .. } = proposal;
        let path = format!("{}/{digest}", layout::proposals(scope));
        let closed = async {
            while let (Some(_), changed) = self.client.exists(&path).watch().await? {
                drop(changed.await);
            }
            Ok::<_, Error>(())
        };
        let refusal = |why| Error::Review { reason: format!("proposal {number} of {scope} {why}") };
        let late = "is due, but only an admin can write to a protected environment; it goes live \
                    as soon as `zabra config serve` runs, or an admin approves it";
        tokio::time::timeout(PATIENCE, closed).await.map_err(|_| refusal(late))??;
        let mut history = self.history(scope).await?.into_iter();
        let release = history.find(|release| release.proposal == Some(*number));
        let release = release.ok_or_else(|| refusal("was rejected; the audit trail says why"))?;
        Ok(Published { release, is_new: true, warnings: Vec::new() })
    }

    /// The token that this store speaks for: the client's own or, as in a service, the one that
    /// an admin's client names as the author.
    pub(super) async fn signer(&self, access: &Access) -> Result<String> {
        let is_token = access.tokens.iter().any(|stored| stored.token.name == self.author);
        if is_token && access.is_admin(&self.client).await? {
            return Ok(self.author.clone());
        }
        let reason = "a protected environment must know who asks; log in with a token".to_owned();
        let holder = access.holder(&self.client.identities().await?);
        holder.map(|token| token.name.clone()).ok_or(Error::Review { reason })
    }

    pub(super) async fn reviewer(&self, access: &Access, scope: &Scope) -> Result<String> {
        let signer = self.signer(access).await?;
        match access.holders(Right::Publish, scope).any(|token| token == signer) {
            true => Ok(signer),
            false => Err(zabra_core::Error::Denied { path: layout::proposals(scope) }.into()),
        }
    }

    async fn state(&self, verb: Verb, proposal: &Proposal, entry: &AuditEntry) -> Result<()> {
        let path = verb.path(&entry.actor, &proposal.digest);
        until_won(&proposal.scope, || async {
            let access = Access::read(&self.client).await?;
            if self.client.exists(&path).await?.is_none() {
                let ops =
                    [access.unchanged(), access.create(&path, ""), audit::record(&access, entry)];
                self.client.multi(ops).await?;
            }
            Ok(())
        })
        .await
    }

    async fn close(&self, access: &Access, filed: &Filed, why: Option<&AuditEntry>) -> Result<()> {
        let mut ops = self.removal(filed).await?;
        ops.extend([access.unchanged()].into_iter().chain(why.map(|it| audit::record(access, it))));
        self.client.multi(ops).await?;
        Ok(())
    }
}

impl Proposal {
    /// An abort only takes instances back to files that were approved, and must not wait.
    pub(super) fn is_due(&self) -> bool {
        self.approver.is_some() || self.kind == Kind::Abort
    }

    pub(super) fn out_of_date(&self) -> Error {
        let Self { scope, number, base, .. } = self;
        let reason = format!(
            "{scope} has changed since proposal {number} was made against release {base}; reject \
             it, and propose the change again"
        );
        Error::Review { reason }
    }
}
