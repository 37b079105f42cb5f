//! Tokens, what they may do, and the ACLs that say the same to the ensemble.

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
}

/// A right on some environments, written `read:APP/ENV` or `publish:APP/ENV`.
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
            Right::Read => is_app && (is_env || scope.is_default()),
            Right::Publish => is_app && is_env && self.right == Right::Publish,
        }
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let right = if self.right == Right::Publish { "publish" } else { "read" };
        write!(f, "{right}:{}/{}", self.app, self.env)
    }
}

impl FromStr for Grant {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bad = || Error::bad("grant", text, "write read:APP/ENV or publish:APP/ENV");
        let (right, scope) = text.split_once(':').ok_or_else(bad)?;
        let (app, env) = scope.split_once('/').ok_or_else(bad)?;
        let right = match right {
            "read" => Right::Read,
            "publish" => Right::Publish,
            _ => return Err(bad()),
        };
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

/// Binds a sealed token to its purpose. No environment has this name.
pub(crate) const TOKEN_CONTEXT: &str = "token";

/// All tokens, as of one version of their node. With none, access control is off.
#[derive(Clone, Debug, Default)]
pub(crate) struct Access {
    pub tokens: Vec<StoredToken>,
    pub stat: Option<Stat>,
}

impl Access {
    pub async fn read(client: &Client) -> Result<Self> {
        match client.get(layout::ACCESS).linearizable().await {
            Ok(node) => Ok(Self {
                tokens: layout::decode(layout::ACCESS, &node.data)?,
                stat: Some(node.stat),
            }),
            Err(zabra_core::Error::NoNode { .. }) => Ok(Self::default()),
            Err(error) => Err(error.into()),
        }
    }

    pub fn is_on(&self) -> bool {
        !self.tokens.is_empty()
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
        let children = Permissions::CREATE | Permissions::DELETE;
        let rights = |token: &Token| match &scope {
            _ if token.admin => Some(Permissions::ALL),
            Some((section, scope)) if token.allows(Right::Read, scope) => {
                if *section == "instances" || token.allows(Right::Publish, scope) {
                    Some(Permissions::READ | Permissions::WRITE | children)
                } else {
                    Some(Permissions::READ)
                }
            }
            None if path == layout::AUDIT => {
                let publishes = token.grants.iter().any(|grant| grant.right == Right::Publish);
                publishes.then_some(Permissions::CREATE)
            }
            _ => None,
        };
        let entry = |stored: &StoredToken| {
            Some(Acl::new(Identity::new("digest", &stored.hash), rights(&stored.token)?))
        };
        let is_directory = scope.is_none() && !path.starts_with(layout::AUDIT);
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
