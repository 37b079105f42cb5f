//! Making and revoking tokens, and keeping the ACL of every node in step with them.

use futures_util::{StreamExt, stream};
use zabra_core::limits::MAX_ACL_ENTRIES;
use zabra_core::{Identity, Op, path};

use super::commit::MAX_ATTEMPTS;
use super::{AuditEntry, Store, audit};
use crate::access::{Access, StoredToken, TOKEN_CONTEXT, lost_race};
use crate::scope::check_name;
use crate::{Error, Grant, Result, Right, Scope, Token, layout, secret};

const MAX_GRANTS: usize = 64;
const NODES_AT_ONCE: usize = 256;

impl Store {
    /// Every token's name and rights. With none, access control is off.
    pub async fn tokens(&self) -> Result<Vec<Token>> {
        let stored = Access::read(&self.client).await?.tokens;
        Ok(stored.into_iter().map(|stored| stored.token).collect())
    }

    /// Makes a token and gives its text, which cannot be had again.
    ///
    /// The first token turns access control on, and must be an admin's. From then on this
    /// client must be logged in as an admin.
    ///
    /// # Errors
    /// [`Error::Token`], [`Error::BadInput`]; [`Error::Key`] for an Apollo key with no key to
    /// seal it.
    ///
    /// # Cancel safety
    /// The token may exist with its text lost; revoke it.
    pub async fn create_token(&self, token: Token) -> Result<String> {
        check_name("token name", &token.name)?;
        token.grants.iter().try_for_each(Grant::check)?;
        let refuse = |reason| Error::Token { name: token.name.clone(), reason };
        if token.grants.len() > MAX_GRANTS || (token.grants.is_empty() && !token.admin) {
            return Err(refuse("give it 1 to 64 grants, or make it an admin"));
        }
        let text = format!("{}:{}", token.name, secret::random_text());
        let sealed = token.apollo.then(|| self.keys.seal(text.as_bytes(), TOKEN_CONTEXT));
        let hash = Identity::digest(&text).id;
        let stored = StoredToken { token: token.clone(), hash, sealed: sealed.transpose()? };

        let admin = token.admin.then(|| "admin".to_owned());
        let rights = admin.into_iter().chain(token.grants.iter().map(Grant::to_string));
        let entry = self.entry("create_token", token.name.clone(), rights.collect());
        let named: Vec<Scope> =
            token.grants.iter().filter_map(|it| Scope::new(&it.app, &it.env).ok()).collect();
        let add = |tokens: &mut Vec<StoredToken>| {
            if tokens.iter().any(|other| other.token.name == token.name) {
                return Err(refuse("the name is taken; revoke that token, or choose another"));
            }
            if tokens.is_empty() && !token.admin {
                return Err(refuse("the first token locks everyone else out, so make it an admin"));
            }
            tokens.push(stored.clone());
            if fits_every_acl(tokens) {
                return Ok(());
            }
            Err(refuse("at most 127 tokens can reach one app, and 127 can publish; revoke some"))
        };
        self.change_tokens(&entry, &named, add).await?;
        Ok(text)
    }

    /// Ends a token's rights, in the service and in the ensemble.
    ///
    /// # Errors
    /// [`Error::Token`] if there is no such token, or it is the last admin.
    ///
    /// # Cancel safety
    /// Some nodes may keep the old ACL until [`enforce_access`](Self::enforce_access) runs.
    pub async fn revoke_token(&self, name: &str) -> Result<()> {
        let refuse = |reason| Err(Error::Token { name: name.to_owned(), reason });
        let remove = |tokens: &mut Vec<StoredToken>| {
            let count = tokens.len();
            tokens.retain(|stored| stored.token.name != name);
            if tokens.len() == count {
                return refuse("there is no such token; check the list of tokens");
            }
            if !tokens.iter().any(|stored| stored.token.admin) {
                return refuse("it is the last admin; make another first");
            }
            Ok(())
        };
        self.change_tokens(&self.entry("revoke_token", name.to_owned(), vec![]), &[], remove).await
    }

    /// Seals the Apollo access keys again under the newest key, and says how many needed that.
    ///
    /// # Errors
    /// [`Error::Key`].
    pub async fn reseal_tokens(&self) -> Result<usize> {
        let access = Access::read(&self.client).await?;
        let (mut tokens, mut count) = (access.tokens.clone(), 0);
        for sealed in tokens.iter_mut().filter_map(|stored| stored.sealed.as_mut()) {
            count += usize::from(!self.keys.is_newest(sealed));
            *sealed = self.keys.reseal(sealed, TOKEN_CONTEXT)?;
        }
        if count > 0 {
            let set = Op::set(layout::ACCESS, Access::encode(&tokens));
            self.client.multi([access.unchanged(), set]).await?;
        }
        Ok(count)
    }

    /// Gives every node the ACL that the tokens call for. Each change to the tokens does this,
    /// and so does the service when it starts; call it after a change that was cut short.
    pub async fn enforce_access(&self) -> Result<()> {
        self.sweep_until_done(false).await
    }

    async fn sweep_until_done(&self, is_locked_out: bool) -> Result<()> {
        for _ in 1..MAX_ATTEMPTS {
            match self.sweep(is_locked_out).await {
                Err(error) if lost_race(&error) || error.is_transient() => {}
                outcome => return outcome,
            }
        }
        self.sweep(is_locked_out).await
    }

    async fn change_tokens(
        &self,
        entry: &AuditEntry,
        prepared: &[Scope],
        change: impl Fn(&mut Vec<StoredToken>) -> Result<()>,
    ) -> Result<()> {
        let attempt = || async {
            let old = Access::read(&self.client).await?;
            let mut new = old.clone();
            change(&mut new.tokens)?;
            old.make_directory(&self.client, layout::AUDIT).await?;
            for stored in new.tokens.iter().skip(old.tokens.len()) {
                old.make_directory(&self.client, &layout::statements(&stored.token.name)).await?;
            }
            for scope in prepared {
                old.prepare(&self.client, scope).await?;
            }
            let data = Access::encode(&new.tokens);
            let write = match old.stat {
                Some(_) => Op::set(layout::ACCESS, data),
                None => Op::create(layout::ACCESS, data),
            };
            let guard = Op::set_acl(layout::ACCESS, new.acl(layout::ACCESS));
            self.client.multi([old.unchanged(), audit::record(&new, entry), write, guard]).await?;
            Ok(())
        };
        let mut outcome = attempt().await;
        for _ in 1..MAX_ATTEMPTS {
            if outcome.as_ref().is_err_and(lost_race) {
                outcome = attempt().await;
            }
        }
        outcome?;
        // The first token, or the revocation of its own, takes this client's rights away.
        let is_admin = Access::read(&self.client).await?.is_admin(&self.client).await?;
        self.sweep_until_done(!is_admin).await
    }

    /// Every write checks the version of the tokens, so a node made after they changed has the
    /// right ACL already, and one pass over the others is enough.
    async fn sweep(&self, is_locked_out: bool) -> Result<()> {
        let access = Access::read(&self.client).await?;
        if !access.is_on() {
            return Ok(());
        }
        self.match_statements(&access).await?;
        let (mut level, mut denial) = (vec![layout::ROOT.to_owned()], None);
        while !level.is_empty() {
            let visits = stream::iter(level).map(|path| self.visit(&access, path, is_locked_out));
            let mut visits = visits.buffered(NODES_AT_ONCE);
            level = Vec::new();
            while let Some(children) = visits.next().await {
                match children {
                    // A token's holder can make a node that shuts admins out. That must not keep
                    // the holder's rights on all the nodes after it.
                    Err(error) if error.is_denied() => denial = denial.or(Some(error)),
                    children => level.extend(children?),
                }
            }
        }
        denial.map_or(Ok(()), Err)
    }

    /// Gives each token its directory. That of a revoked one goes, so that a later token of the
    /// same name has said nothing.
    async fn match_statements(&self, access: &Access) -> Result<()> {
        let present = layout::names_under(&self.client, layout::STATEMENTS).await?;
        let wanted: Vec<&String> = access.tokens.iter().map(|stored| &stored.token.name).collect();
        for name in wanted.iter().filter(|name| !present.contains(name)) {
            access.make_directory(&self.client, &layout::statements(name)).await?;
        }
        for name in present.iter().filter(|name| !wanted.contains(name)) {
            let directory = layout::statements(name);
            let remove = async {
                self.collect_notes(access).await?;
                let paths = layout::paths_under(&self.client, &directory).await?.into_iter();
                let deletes = paths.chain([directory.clone()]).map(Op::delete);
                Ok::<_, Error>(
                    self.client.multi([access.unchanged()].into_iter().chain(deletes)).await?,
                )
            };
            // Its holder may have filled it so that it cannot go. That must not stop a revocation.
            if let Err(error) = remove.await {
                tracing::debug!(%error, "the statements of a revoked token stay");
            }
        }
        Ok(())
    }

    /// Gives the node's children, which it lists while this client still may.
    async fn visit(
        &self,
        access: &Access,
        path: String,
        is_locked_out: bool,
    ) -> Result<Vec<String>> {
        let visit = async {
            let (acl, stat) = self.client.acl(&path).await?;
            let names = match stat.num_children {
                0 => Vec::new(),
                _ => self.client.children(&path).await?,
            };
            let wanted = access.acl(&path);
            if acl != wanted && path != layout::ACCESS {
                self.client.multi([access.unchanged(), Op::set_acl(&path, wanted)]).await?;
            }
            Ok(names.iter().map(|name| path::join(&path, name)).collect())
        };
        match visit.await {
            Err(zabra_core::Error::NoNode { .. }) => Ok(Vec::new()),
            // Such a node is newer than the change, or a service got there first and goes on beneath.
            Err(zabra_core::Error::Denied { .. }) if is_locked_out => Ok(Vec::new()),
            children => Ok(children?),
        }
    }
}

/// The fullest ACLs are those of an app's `default` and of the audit trail.
fn fits_every_acl(tokens: &[StoredToken]) -> bool {
    let grants = || tokens.iter().flat_map(|stored| &stored.token.grants);
    let fits = |is_listed: &dyn Fn(&Grant) -> bool| {
        let listed =
            tokens.iter().filter(|it| it.token.admin || it.token.grants.iter().any(is_listed));
        listed.count() < MAX_ACL_ENTRIES
    };
    fits(&|grant| grant.right == Right::Publish)
        && grants().all(|named| fits(&|grant| grant.app == named.app || grant.app == "*"))
}
