//! Protecting an environment, so that every change to what its instances read takes two people.

use std::collections::BTreeSet;

use zabra_core::{Condition, Op};

use super::commit::until_won;
use super::{Store, audit};
use crate::access::Access;
use crate::error::Flaw;
use crate::feed::{Head, LoadedHead};
use crate::scope::SPRING_APP;
use crate::snapshot::Files;
use crate::{Environment, Error, Problem, Release, Result, SHARED_FILE, Scope, layout, shared};

impl Store {
    /// Makes every change to `scope` a [`Proposal`](crate::Proposal), and the same for its
    /// `default` and for the apps that it shares, which for Spring's clients include `application`.
    /// Gives all the environments that this covers.
    /// It takes an admin's token.
    ///
    /// # Errors
    /// [`Error::Review`] while access control is off, as people cannot then be told apart.
    ///
    /// # Cancel safety
    /// Some nodes may keep the old ACL until [`enforce_access`](Self::enforce_access) runs.
    pub async fn protect(&self, scope: &Scope) -> Result<Vec<Scope>> {
        let covered = until_won(scope, || async {
            let old = self.as_admin().await?;
            let (mut added, mut pending) = (BTreeSet::new(), vec![scope.clone()]);
            let mut ops = Vec::new();
            while let Some(next) = pending.pop() {
                if added.insert(next.clone()) {
                    pending.extend(self.shared_by(&next, &mut ops).await?);
                }
            }
            let protected = old.protected.union(&added).cloned().collect();
            self.set_protected(&old, protected, ops, "protect", scope).await?;
            Ok(added.iter().flat_map(Scope::with_base).collect::<BTreeSet<_>>())
        });
        let covered = covered.await?;
        self.enforce_access().await?;
        Ok(covered.into_iter().collect())
    }

    /// Ends the protection of `scope`, and drops its proposals. It takes an admin's token.
    ///
    /// # Errors
    /// [`Error::Review`] if it is not protected, or another protected environment reads it.
    pub async fn unprotect(&self, scope: &Scope) -> Result<()> {
        until_won(scope, || async {
            let old = self.as_admin().await?;
            let (mut protected, mut ops) = (old.protected.clone(), Vec::new());
            let was_protected = protected.remove(scope);
            for other in &protected {
                let shared = self.shared_by(other, &mut ops).await?;
                if shared.contains(scope)
                    || (!was_protected && other.base().as_ref() == Some(scope))
                {
                    let reason =
                        format!("{other} reads {scope}, and is protected; unprotect that first");
                    return Err(Error::Review { reason });
                }
            }
            if !was_protected {
                return Err(Error::Review { reason: format!("{scope} is not protected") });
            }
            self.set_protected(&old, protected, ops, "unprotect", scope).await
        })
        .await?;
        self.enforce_access().await
    }

    async fn as_admin(&self) -> Result<Access> {
        let access = Access::read(&self.client).await?;
        if !access.is_on() {
            let reason = "a review takes two people, and without tokens they cannot be told apart; \
                          start with `zabra config token create NAME --admin`";
            return Err(Error::Review { reason: reason.to_owned() });
        }
        match access.is_admin(&self.client).await? {
            true => Ok(access),
            false => Err(zabra_core::Error::Denied { path: layout::PROTECTED.to_owned() }.into()),
        }
    }

    /// What any file of `scope` or its `default` shares, and what Spring's route adds unasked, with
    /// the conditions under which that holds.
    async fn shared_by(&self, scope: &Scope, conditions: &mut Vec<Op>) -> Result<Vec<Scope>> {
        let mut found = vec![Scope::new(SPRING_APP, scope.env())?];
        for part in scope.with_base() {
            let loaded = LoadedHead::read(&self.client, &part).await?;
            conditions.push(loaded.head.unchanged());
            found.extend(loaded.layers().flat_map(|layer| shared_in(&layer.files, scope)));
        }
        Ok(found)
    }

    async fn set_protected(
        &self,
        old: &Access,
        protected: BTreeSet<Scope>,
        mut ops: Vec<Op>,
        action: &str,
        scope: &Scope,
    ) -> Result<()> {
        if protected == old.protected {
            return Ok(());
        }
        let new = Access { protected, ..old.clone() };
        old.make_directory(&self.client, layout::PROTECTED).await?;
        // Writing the tokens again fails every write that was planned under the old rules.
        ops.extend([
            old.unchanged(),
            Op::set(layout::ACCESS, Access::encode(&old.tokens)),
            Op::set(layout::PROTECTED, layout::encode(&new.protected)),
            audit::record(&new, &self.entry(action, scope.to_string(), Vec::new())),
        ]);
        for scope in old.guarded().symmetric_difference(&new.guarded()) {
            old.prepare(&self.client, scope).await?;
            old.make_directory(&self.client, &layout::proposals(scope)).await?;
            let (head, path) = (Head::read(&self.client, scope).await?, layout::head(scope));
            ops.extend([head.unchanged(), Op::set_acl(&path, new.acl(&path))]);
            ops.extend(self.unreserve(&head.environment).await?);
            ops.extend(reserve(&new, &head.environment));
            for filed in self.filed(old, scope).await? {
                ops.extend(self.removal(&filed).await?);
            }
        }
        self.client.multi(ops).await?;
        Ok(())
    }

    pub(super) async fn unreserve(&self, environment: &Environment) -> Result<Option<Op>> {
        let path = layout::release(&environment.scope, environment.latest() + 1);
        let stat = self.client.exists(&path).await?;
        Ok(stat.map(|stat| Op::delete(path).only_if(Condition::CreatedAt(stat.czxid))))
    }

    /// An older client's `token` command or service gives every node the ACL that it knows.
    pub(super) async fn mend_access(&self, access: &Access) -> Result<()> {
        let heads = access.guarded().into_iter().map(|scope| layout::head(&scope));
        let last_token = access.tokens.last().map(|it| layout::statements(&it.token.name));
        for path in heads.chain(last_token) {
            match self.client.acl(&path).await {
                Ok((acl, _)) if acl == access.acl(&path) => {}
                Err(error) if error.is_transient() => return Err(error.into()),
                _ => return self.enforce_access().await,
            }
        }
        Ok(())
    }
}

/// Takes the number of a protected environment's next release. An older client knows no review,
/// and as the superuser no ACL binds it, but it cannot release without creating this node.
pub(super) fn reserve(access: &Access, environment: &Environment) -> Option<Op> {
    let path = layout::release(&environment.scope, environment.latest() + 1);
    let reservation = || access.create(&path, layout::encode(&Release::reservation(environment)));
    access.guards(&environment.scope).then(reservation)
}

/// Apollo's clients that spell a protected name in another case would turn to a new one so spelt.
pub(super) fn check_case(access: &Access, scope: &Scope) -> Result<()> {
    let is_twin = |a: &str, b: &str| a != b && a.eq_ignore_ascii_case(b);
    let twin = access.guarded().into_iter().find(|it| {
        is_twin(it.app(), scope.app())
            || (it.app() == scope.app() && is_twin(it.env(), scope.env()))
    });
    twin.map_or(Ok(()), |twin| {
        let reason = format!(
            "{scope} differs only by case from the name of {twin}, which is protected; spell it so"
        );
        Err(Error::Review { reason })
    })
}

/// The fault of files with which a protected environment would read one that is not.
pub(super) fn check_shares(access: &Access, scope: &Scope, files: &Files) -> Option<Problem> {
    let readers = access.protected.iter().filter(|it| it.with_base().any(|part| part == *scope));
    let mut shared = readers.flat_map(|reader| shared_in(files, reader));
    shared.find(|it| !access.protected.contains(it)).map(|open| {
        let message = format!("a change to {open} would then need no review; protect it first");
        Flaw::new(None, message).into_problem(SHARED_FILE)
    })
}

pub(super) fn shared_in(files: &Files, reader: &Scope) -> Vec<Scope> {
    let shares = files.get(SHARED_FILE).and_then(|content| shared::parse(content, reader).ok());
    shares.into_iter().flatten().map(|share| share.scope).collect()
}
