//! Tokens, what they may do, and the ACLs that say the same to the ensemble.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use zabra_core::{Acl, Client, Condition, Identity, Op, Permissions, Stat, path};

use crate::scope::check_name;
use crate::{Error, Result, Scope, layout};

const ANY: &str = "*";

/// What a grant allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Right {
    /// Read the files, their history and the receipts, and those of the app's `default`.
    Read,
    /// Read, publish, roll back and run canaries.
    Publish,
    /// Read, but the service reveals no secret.
    View,
}

impl Right {
    /// Its name in a grant.
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Publish => "publish",
            Self::View => "view",
        }
    }
}

/// A right on some environments, written `view:APP/ENV`, `read:APP/ENV` or `publish:APP/ENV`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Grant {
    /// What it allows.
    pub right: Right,
    /// An app's name, or `*` for every app.
    pub app: String,
    /// An environment's name, or `*` for every one.
    pub env: String,
}

impl Grant {
    pub(crate) fn check(&self) -> Result<()> {
        let names = [("app name", &self.app), ("environment name", &self.env)];
        let mut named = names.into_iter().filter(|(_, name)| *name != ANY);
        named.try_for_each(|(what, name)| check_name(what, name))
    }

    fn allows(&self, right: Right, scope: &Scope) -> bool {
        let is_app = self.app == ANY || self.app == scope.app();
        let is_env = self.env == ANY || self.env == scope.env();
        match right {
            Right::View => is_app && (is_env || scope.is_default()),
            Right::Read => self.right != Right::View && self.allows(Right::View, scope),
            Right::Publish => is_app && is_env && self.right == Right::Publish,
        }
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}/{}", self.right.name(), self.app, self.env)
    }
}

impl FromStr for Grant {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bad =
            || Error::bad("grant", text, "write view:APP/ENV, read:APP/ENV or publish:APP/ENV");
        let (right, scope) = text.split_once(':').ok_or_else(bad)?;
        let (app, env) = scope.split_once('/').ok_or_else(bad)?;
        let rights = [Right::View, Right::Read, Right::Publish];
        let right = rights.into_iter().find(|it| it.name() == right).ok_or_else(bad)?;
        let grant = Self { right, app: app.to_owned(), env: env.to_owned() };
        grant.check().map(|()| grant)
    }
}

/// A token's name and rights. The token itself is the text `NAME:SECRET`, which is also a login
/// to the ensemble.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[must_use]
pub struct Token {
    /// Who holds it. It is the author of the releases made with it.
    pub name: String,
    /// Whether it may do everything, which includes managing tokens and reading the audit trail.
    #[serde(default)]
    pub admin: bool,
    /// What else it may do.
    #[serde(default)]
    pub grants: Vec<Grant>,
    /// Whether it is also an Apollo access key. Checking a signature takes the token itself, so
    /// such a token is stored sealed as well as hashed.
    #[serde(default)]
    pub apollo: bool,
}

impl Token {
    /// A token with no rights yet.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), admin: false, grants: Vec::new(), apollo: false }
    }

    /// Lets it do everything.
    pub fn admin(mut self) -> Self {
        self.admin = true;
        self
    }

    /// Adds a right.
    pub fn grant(mut self, grant: Grant) -> Self {
        self.grants.push(grant);
        self
    }

    /// Makes it an Apollo access key too.
    pub fn apollo(mut self) -> Self {
        self.apollo = true;
        self
    }

    /// Whether it has `right` on `scope`.
    pub fn allows(&self, right: Right, scope: &Scope) -> bool {
        self.admin || self.grants.iter().any(|grant| grant.allows(right, scope))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredToken {
    #[serde(flatten)]
    pub token: Token,
    /// The id of its `digest` identity. The secret has 256 random bits, so this may be public.
    pub hash: String,
    pub sealed: Option<String>,
}

/// Older clients fail on a right that they do not know, so those grants are kept apart. To such a
/// client, the token does not have them.
#[derive(Serialize, Deserialize)]
struct TokenRecord {
    #[serde(flatten)]
    stored: StoredToken,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    views: Vec<Grant>,
}

/// Binds a sealed token to its purpose. No environment has this name.
pub(crate) const TOKEN_CONTEXT: &str = "token";

/// All tokens and the protected environments, as of one version of the tokens' node. With no
/// tokens, access control is off.
#[derive(Clone, Debug, Default)]
pub(crate) struct Access {
    pub tokens: Vec<StoredToken>,
    pub protected: BTreeSet<Scope>,
    pub stat: Option<Stat>,
}

impl Access {
    pub async fn read(client: &Client) -> Result<Self> {
        let (synced, nodes) = (client.sync(), client.get_many([layout::ACCESS, layout::PROTECTED]));
        synced.await?;
        let [Some(node), protected] = &nodes.await?[..] else { return Ok(Self::default()) };
        let records: Vec<TokenRecord> = layout::decode(layout::ACCESS, &node.data)?;
        let tokens = records.into_iter().map(|TokenRecord { mut stored, views }| {
            stored.token.grants.extend(views);
            stored
        });
        let protected = protected.as_ref().filter(|node| !node.data.is_empty());
        let protected = protected.map(|node| layout::decode(layout::PROTECTED, &node.data));
        let protected = protected.transpose()?.unwrap_or_default();
        Ok(Self { tokens: tokens.collect(), protected, stat: Some(node.stat) })
    }

    pub fn encode(tokens: &[StoredToken]) -> Vec<u8> {
        let record = |mut stored: StoredToken| {
            let views = stored.token.grants.extract_if(.., |it| it.right == Right::View).collect();
            TokenRecord { stored, views }
        };
        layout::encode(&tokens.iter().cloned().map(record).collect::<Vec<_>>())
    }

    /// Whether `client` has an admin's token or is the superuser. Only they see an ACL's digests.
    pub async fn is_admin(&self, client: &Client) -> Result<bool> {
        Ok(client.acl(layout::ACCESS).await?.0 == self.acl(layout::ACCESS))
    }

    /// The names of the tokens that have `right` on `scope`.
    pub fn holders<'a>(&'a self, right: Right, scope: &'a Scope) -> impl Iterator<Item = &'a str> {
        let tokens = self.tokens.iter().map(|stored| &stored.token);
        tokens.filter(move |token| token.allows(right, scope)).map(|token| token.name.as_str())
    }

    /// The environments whose changes need approval: the protected ones, and their `default`.
    pub fn guarded(&self) -> BTreeSet<Scope> {
        self.protected.iter().flat_map(Scope::with_base).collect()
    }

    pub fn guards(&self, scope: &Scope) -> bool {
        let is_over = |it: &Scope| scope.is_default() && it.app() == scope.app();
        self.protected.iter().any(|it| it == scope || is_over(it))
    }

    pub fn is_on(&self) -> bool {
        !self.tokens.is_empty()
    }

    /// The token that a client with these identities has logged in with.
    pub fn holder(&self, identities: &[Identity]) -> Option<&Token> {
        let is_proven =
            |hash: &str| identities.iter().any(|it| it.scheme == "digest" && it.id == hash);
        self.tokens.iter().find(|stored| is_proven(&stored.hash)).map(|stored| &stored.token)
    }

    /// Fails a `multi` whose ACLs were worked out from tokens that have since changed.
    pub fn unchanged(&self) -> Op {
        Op::check(
            layout::ACCESS,
            self.stat.map_or(Condition::Absent, |it| Condition::Version(it.version)),
        )
    }

    /// The ACL that the node at `path` must have.
    pub fn acl(&self, path: &str) -> Vec<Acl> {
        if !self.is_on() || !path.starts_with(layout::ROOT) {
            return vec![Acl::anyone(Permissions::ALL)];
        }
        let scope = layout::scope_of(path);
        let (read, create) = (Permissions::READ, Permissions::CREATE);
        let is_guarded = scope.as_ref().is_some_and(|(_, scope)| self.guards(scope));
        let rights = |token: &Token| match &scope {
            // Not even an admin writes it by mistake, or with an older client.
            Some((_, scope)) if token.admin && is_guarded && path == layout::head(scope) => {
                Some(read | Permissions::ADMIN)
            }
            _ if token.admin => Some(Permissions::ALL),
            Some((section, scope)) if token.allows(Right::View, scope) => {
                let publishes = token.allows(Right::Publish, scope);
                Some(match *section {
                    "proposals" if publishes => read | Permissions::WRITE | create,
                    _ if *section == "instances" || (publishes && !is_guarded) => {
                        read | Permissions::WRITE | create | Permissions::DELETE
                    }
                    _ => read,
                })
            }
            None if path == layout::statements(&token.name) => Some(create),
            None if path == layout::AUDIT => {
                let publishes = token.grants.iter().any(|grant| grant.right == Right::Publish);
                publishes.then_some(create)
            }
            _ => None,
        };
        let entry = |stored: &StoredToken| {
            Some(Acl::new(Identity::new("digest", &stored.hash), rights(&stored.token)?))
        };
        let is_note = path::parent(path).and_then(path::parent) == Some(layout::STATEMENTS);
        let is_directory = scope.is_none() && !is_note && !path.starts_with(layout::AUDIT);
        let public = is_directory.then(|| Acl::anyone(Permissions::READ));
        self.tokens.iter().filter_map(entry).chain(public).collect()
    }

    pub fn create(&self, path: &str, data: impl AsRef<[u8]>) -> Op {
        Op::create(path, data).acl(self.acl(path))
    }

    /// Creates `path` and its parents where they are missing, each with its own ACL.
    pub async fn make_directory(&self, client: &Client, path: &str) -> Result<()> {
        let mut missing = Vec::new();
        let mut next = Some(path);
        while let Some(path) = next
            && client.exists(path).await?.is_none()
        {
            missing.push(path);
            next = path::parent(path);
        }
        for path in missing.into_iter().rev() {
            match client.multi([self.unchanged(), self.create(path, "")]).await {
                Ok(_) => {}
                Err(zabra_core::Error::NodeExists { path: found }) if found == path => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Creates what publishers and instances of `scope` need, and may be unable to create.
    pub async fn prepare(&self, client: &Client, scope: &Scope) -> Result<()> {
        let (history, instances) = (layout::history(scope), layout::instances(scope));
        for path in [layout::AUDIT, &history, &instances, &layout::head(scope)] {
            self.make_directory(client, path).await?;
        }
        Ok(())
    }
}

/// Whether a write failed because another got in between it and the reads that it was built on.
pub(crate) fn lost_race(error: &Error) -> bool {
    use zabra_core::Error::{ConditionFailed, NoNode, NodeExists};
    matches!(error, Error::Client(ConditionFailed { .. } | NodeExists { .. } | NoNode { .. }))
}

/// The user that `client` has logged in as, which for a token is its name.
pub(crate) async fn login_of(client: &Client) -> Result<Option<String>> {
    let login = client.identities().await?.into_iter().find(|it| it.scheme == "digest");
    Ok(login.and_then(|it| Some(it.id.split_once(':')?.0.to_owned())))
}
