//! The audit trail. An entry is made in the same write as what it records.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use zabra_core::{Child, Op};

use super::Store;
use crate::access::Access;
use crate::limits::KEPT_AUDIT_DAYS;
use crate::{Release, Result, Scope, layout};

/// One release, step of a review, change to the rules, reveal or denial. It holds no content of
/// any file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AuditEntry {
    /// Its place in the trail.
    #[serde(default)]
    pub id: u64,
    /// When, in Unix milliseconds by the leader's clock.
    #[serde(default)]
    pub time: u64,
    /// Who did it.
    pub actor: String,
    /// The name of a release's [`Kind`](crate::Kind), or `propose`, `approve`, `reject`,
    /// `protect`, `unprotect`, `delete`, `create_token`, `revoke_token`, `reveal` or `denied`.
    pub action: String,
    /// The environment as `APP/ENV`, or the token's name.
    pub subject: String,
    /// The release that was made.
    pub release: Option<u64>,
    /// The files that changed, or the token's rights.
    pub details: Vec<String>,
    /// The release's comment.
    pub comment: String,
    /// The proposal that it is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proposal: Option<u64>,
}

impl AuditEntry {
    pub(super) fn of(child: Child) -> Option<Result<Self>> {
        let node = child.node?;
        let entry = layout::decode(layout::AUDIT, &node.data);
        Some(entry.map(|entry| Self { id: child.place, time: node.stat.ctime, ..entry }))
    }
}

impl Store {
    /// Up to `limit` entries, newest first, from the one before `before` or from the newest.
    /// Under access control this takes an admin token.
    pub async fn audit(&self, before: Option<u64>, limit: u32) -> Result<Vec<AuditEntry>> {
        if before.is_none() {
            self.collect_notes(&Access::read(&self.client).await?).await?;
        }
        let list = self.client.list(layout::AUDIT).linearizable().with_data().limit(limit);
        let page = match before {
            None => list.newest_first().await,
            Some(id) => list.before(id).await,
        };
        let children = match page {
            Err(zabra_core::Error::NoNode { .. }) => return Ok(Vec::new()),
            page => page?.children,
        };
        children.into_iter().filter_map(AuditEntry::of).collect()
    }

    pub(super) fn audit_release(&self, access: &Access, scope: &Scope, release: &Release) -> Op {
        let entry = self.entry(release.kind.name(), scope.to_string(), release.changed.clone());
        let Release { number, author: actor, comment, proposal, .. } = release.clone();
        record(access, &AuditEntry { release: Some(number), actor, comment, proposal, ..entry })
    }

    pub(super) fn entry(&self, action: &str, subject: String, details: Vec<String>) -> AuditEntry {
        let (actor, action) = (self.author.clone(), action.to_owned());
        AuditEntry {
            id: 0,
            time: 0,
            actor,
            action,
            subject,
            release: None,
            details,
            comment: String::new(),
            proposal: None,
        }
    }
}

/// Entries expire by themselves, so publishers need no right to delete any.
pub(super) fn record(access: &Access, entry: &AuditEntry) -> Op {
    let create = access.create(&format!("{}/", layout::AUDIT), layout::encode(entry));
    create.sequential().ttl(Duration::from_secs(KEPT_AUDIT_DAYS * 24 * 3600))
}
