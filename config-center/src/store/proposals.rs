//! Changes to a protected environment that wait for a second person, and who has said what of them.
//!
//! A proposal's node is named by the digest of its record, and its number is the place that the
//! ensemble gave the node. So a number stands for one change for good. Who proposed, approved or
//! rejected it is shown by a statement: a node in a directory where only that token may create.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use zabra_core::{Condition, Op};

use super::commit::Plan;
use super::{AuditEntry, FileDiff, Store, Terms, audit, diff};
use crate::access::Access;
use crate::feed::{Head, LoadedHead};
use crate::limits::MAX_PROPOSALS;
use crate::scope::check_file_name;
use crate::snapshot::Files;
use crate::{Audience, Error, Kind, Proposal, Result, Right, Scope, layout};

/// What a proposal's node holds. Content that the environment does not have is in its children.
#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    scope: Scope,
    kind: Kind,
    author: String,
    time: u64,
    comment: String,
    base: u64,
    /// The stable release at that time.
    stable: u64,
    files: BTreeMap<String, String>,
    changed: Vec<String>,
    source: Option<u64>,
    audience: Option<Audience>,
}

#[derive(Clone, Copy)]
pub(super) enum Verb {
    Propose,
    Approve,
    Reject,
}

impl Verb {
    pub fn name(self) -> &'static str {
        match self {
            Self::Propose => "propose",
            Self::Approve => "approve",
            Self::Reject => "reject",
        }
    }

    fn about(self, digest: &str) -> String {
        format!("{}-{digest}", self.name())
    }

    pub fn path(self, token: &str, digest: &str) -> String {
        format!("{}/{}", layout::statements(token), self.about(digest))
    }
}

/// A node among the proposals.
pub(super) struct Filed {
    pub path: String,
    /// `None` if it was rejected, was altered, or is not vouched for by the author that it names.
    pub open: Option<(Proposal, Record)>,
    /// The paths of the statements about it.
    statements: Vec<String>,
}

impl Store {
    /// The open proposals of `scope`, oldest first.
    pub async fn proposals(&self, scope: &Scope) -> Result<Vec<Proposal>> {
        let filed = self.filed(&Access::read(&self.client).await?, scope).await?;
        Ok(filed.into_iter().filter_map(|filed| Some(filed.open?.0)).collect())
    }

    /// The open proposals of every environment that this client may read.
    pub async fn all_proposals(&self) -> Result<Vec<Proposal>> {
        let mut proposals = Vec::new();
        for scope in Access::read(&self.client).await?.guarded() {
            match self.proposals(&scope).await {
                Err(error) if error.is_denied() => {}
                found => proposals.extend(found?),
            }
        }
        Ok(proposals)
    }

    /// One open proposal, and how its files differ from the stable ones that it was made against.
    /// Secrets are masked, and a mask differs whenever its ciphertext does.
    ///
    /// # Errors
    /// [`Error::NoProposal`]; [`Error::NoRelease`] if that release is no longer kept.
    pub async fn proposal(&self, scope: &Scope, number: u64) -> Result<(Proposal, Vec<FileDiff>)> {
        let filed = self.find(&Access::read(&self.client).await?, scope, number).await?;
        let (proposal, record) = filed.parts();
        let before = match record.stable {
            0 => Files::new(),
            stable => self.release(scope, stable).await?.1.own.files.clone(),
        };
        Ok((proposal.clone(), diff::for_review(&before, &self.plan_of(&filed).await?.files).await))
    }

    /// Files `plan` as a proposal, unless its author has the same one open.
    pub(super) async fn propose(
        &self,
        access: &Access,
        loaded: &LoadedHead,
        plan: &Plan,
        terms: &Terms,
    ) -> Result<Proposal> {
        let (scope, author) = (&loaded.stable.scope, self.signer(access).await?);
        let digests = plan.files.iter().map(|(name, it)| (name.clone(), layout::digest(it)));
        let record = Record {
            scope: scope.clone(),
            kind: plan.kind,
            author,
            time: layout::now(),
            comment: terms.comment.clone(),
            base: loaded.head.environment.latest(),
            stable: loaded.stable.release,
            files: digests.collect(),
            changed: diff::changed_names(&loaded.stable.files, &plan.files),
            source: plan.source,
            audience: plan.audience.clone(),
        };
        let directory = layout::proposals(scope);
        let stat = self.client.get(&directory).await?.stat;
        let filed = self.filed(access, scope).await?;
        let mut open = filed.iter().filter_map(|filed| filed.open.as_ref());
        if let Some((same, _)) = open.find(|(_, other)| other.is_like(&record)) {
            return Ok(same.clone());
        }
        if filed.len() >= MAX_PROPOSALS && plan.kind != Kind::Abort {
            let reason = format!("{scope} has {MAX_PROPOSALS} proposals; reject some first");
            return Err(Error::Review { reason });
        }
        let data = layout::encode(&record);
        // Of the changes to its children, those that were not deletions made one each.
        let number = (stat.cversion + stat.num_children) / 2 + 1;
        let proposal = record.describe(number, layout::digest(&data));
        let path = format!("{directory}/{}", proposal.digest);
        let mut ops = vec![
            access.unchanged(),
            Op::set(&directory, "").if_version(stat.version),
            access.create(&path, data),
            access.create(&Verb::Propose.path(&record.author, &proposal.digest), ""),
            audit::record(access, &self.review_entry(Verb::Propose, &proposal, &record.author)),
        ];
        let live = loaded.contents();
        let mut contents: BTreeMap<_, _> = record.files.values().zip(plan.files.values()).collect();
        contents.retain(|digest, _| !live.contains_key(*digest));
        ops.extend(
            contents.iter().map(|(it, stored)| access.create(&format!("{path}/{it}"), stored)),
        );
        self.client.multi(ops).await?;
        Ok(proposal)
    }

    pub(super) async fn filed(&self, access: &Access, scope: &Scope) -> Result<Vec<Filed>> {
        let directory = layout::proposals(scope);
        let children = layout::children_of(&self.client, &directory).await?;
        if children.is_empty() {
            return Ok(Vec::new());
        }
        let latest = Head::read(&self.client, scope).await?.environment.latest();
        let statements = try_join_all(access.holders(Right::Publish, scope).map(async |token| {
            let names = layout::names_under(&self.client, &layout::statements(token)).await?;
            Ok::<_, Error>((token, names))
        }));
        let statements = statements.await?;
        let filed = |child: zabra_core::Child| {
            let who = |verb: Verb| {
                let name = verb.about(&child.name);
                statements.iter().filter(move |(_, all)| all.contains(&name)).map(|(it, _)| *it)
            };
            let node = child.node.as_ref().filter(|it| layout::digest(&it.data) == child.name);
            let record = node.and_then(|node| layout::decode::<Record>("", &node.data).ok());
            let record = record.filter(|record| {
                record.scope == *scope
                    && who(Verb::Propose).any(|token| token == record.author)
                    && who(Verb::Reject).next().is_none()
            });
            let open = record.map(|record| {
                let approver = who(Verb::Approve).find(|token| *token != record.author);
                let proposal = Proposal {
                    approver: approver.map(str::to_owned),
                    is_stale: record.base != latest,
                    ..record.describe(child.place + 1, child.name.clone())
                };
                (proposal, record)
            });
            let verbs = [Verb::Propose, Verb::Approve, Verb::Reject].into_iter();
            let said = verbs.flat_map(|verb| who(verb).map(move |token| (verb, token)));
            let statements = said.map(|(verb, token)| verb.path(token, &child.name)).collect();
            Filed { path: format!("{directory}/{}", child.name), open, statements }
        };
        Ok(children.into_iter().map(filed).collect())
    }

    pub(super) async fn find(&self, access: &Access, scope: &Scope, number: u64) -> Result<Filed> {
        let is_it = |filed: &Filed| filed.open.as_ref().is_some_and(|(it, _)| it.number == number);
        let found = self.filed(access, scope).await?.into_iter().find(is_it);
        found.ok_or_else(|| Error::NoProposal { scope: scope.clone(), number })
    }

    /// What an open proposal would release. Its author could write any bytes, so each is checked.
    pub(super) async fn plan_of(&self, filed: &Filed) -> Result<Plan> {
        let (Proposal { scope, number, .. }, record) = filed.parts();
        let mut files = Files::new();
        for (name, digest) in &record.files {
            check_file_name(name)?;
            let paths = [format!("{}/{digest}", filed.path), layout::content(scope, digest)];
            let mut nodes = self.client.get_many(paths).await?.into_iter().flatten();
            let Some(node) = nodes.find(|node| layout::digest(&node.data) == *digest) else {
                let reason = format!("proposal {number} has lost {name:?}; reject it");
                return Err(Error::Review { reason });
            };
            files.insert(name.clone(), node.data);
        }
        Ok(Plan {
            kind: record.kind,
            files,
            source: record.source,
            audience: record.audience.clone(),
        })
    }

    /// Removes a proposal and the statements about it, which takes an admin.
    pub(super) async fn removal(&self, filed: &Filed) -> Result<Vec<Op>> {
        let contents = layout::paths_under(&self.client, &filed.path).await?;
        let paths =
            contents.into_iter().chain([filed.path.clone()]).chain(filed.statements.clone());
        Ok(paths.map(Op::delete).collect())
    }

    pub(super) fn review_entry(&self, verb: Verb, proposal: &Proposal, actor: &str) -> AuditEntry {
        AuditEntry {
            actor: actor.to_owned(),
            proposal: Some(proposal.number),
            comment: proposal.comment.clone(),
            ..self.entry(verb.name(), proposal.scope.to_string(), proposal.changed.clone())
        }
    }
}

impl Filed {
    /// Of one that [`Store::find`] gave, or that is otherwise known to be open.
    pub fn parts(&self) -> &(Proposal, Record) {
        self.open.as_ref().expect("only open proposals are looked into")
    }

    /// Fails a `multi` if anyone has rejected it meanwhile.
    pub fn unrejected(&self, access: &Access) -> Vec<Op> {
        let Proposal { scope, digest, .. } = &self.parts().0;
        let check = |token| Op::check(Verb::Reject.path(token, digest), Condition::Absent);
        access.holders(Right::Publish, scope).map(check).collect()
    }

    /// The diff that was shown is true only if it starts from the release that is out.
    pub fn starts_from(&self, loaded: &LoadedHead) -> bool {
        let record = &self.parts().1;
        (record.base, record.stable) == (loaded.head.environment.latest(), loaded.stable.release)
    }
}

impl Record {
    fn is_like(&self, other: &Self) -> bool {
        (self.kind, &self.author, self.base, &self.files, &self.audience)
            == (other.kind, &other.author, other.base, &other.files, &other.audience)
    }

    fn describe(&self, number: u64, digest: String) -> Proposal {
        Proposal {
            scope: self.scope.clone(),
            number,
            digest,
            kind: self.kind,
            author: self.author.clone(),
            time: self.time,
            comment: self.comment.clone(),
            base: self.base,
            changed: self.changed.clone(),
            source: self.source,
            audience: self.audience.clone(),
            approver: None,
            is_stale: false,
            warnings: Vec::new(),
        }
    }
}
