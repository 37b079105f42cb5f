//! The publisher's side: making releases and looking at them.

mod audit;
mod check;
mod commit;
mod cursor;
mod delete;
mod diff;
mod draft;
mod notes;
mod proposals;
mod protection;
mod publish;
mod review;
mod rollout;
mod search;
mod tokens;
mod warnings;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use audit::AuditEntry;
pub use cursor::AuditCursor;
pub use diff::FileDiff;
pub use draft::{Draft, Preview, Published, Terms};
pub use rollout::{InstanceStatus, Progress, Rollout};
pub use search::Hit;
use zabra_core::Client;

use crate::access::Access;
use crate::feed::{self, Head};
use crate::scope::SPRING_APP;
use crate::snapshot::Layer;
use crate::{Environment, Error, Keys, Kind, Release, Result, Scope, Snapshot, layout};

/// Publishes and inspects the releases of every app. Clones are cheap.
///
/// Each read sees every release made before it. In a protected environment, a call that would
/// release fails with [`Error::Proposed`], having made a proposal.
///
/// # Errors
/// Any call can fail with [`Error::Client`] or [`Error::Unreadable`]. Only an expired session
/// leaves a change in doubt; the history then shows whether it was made.
///
/// # Cancel safety
/// A release is one atomic write: after a dropped future it is made whole, or not at all.
#[derive(Clone, Debug)]
#[must_use]
pub struct Store {
    client: Client,
    keys: Keys,
    author: String,
    recent: Arc<notes::Recent>,
}

impl Store {
    /// The configuration kept in the ensemble of `client`.
    pub fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            keys: Keys::default(),
            author: "anonymous".to_owned(),
            recent: Arc::default(),
        }
    }

    /// The keys that seal and open secrets.
    pub fn keys(mut self, keys: Keys) -> Self {
        self.keys = keys;
        self
    }

    /// Who the history and the audit trail name. Default: `anonymous`.
    pub fn author(mut self, author: impl Into<String>) -> Self {
        self.author = author.into();
        self.author.truncate(self.author.floor_char_boundary(crate::limits::MAX_NAME_BYTES));
        self
    }

    /// Every environment that this client may read, in order of name.
    pub async fn environments(&self) -> Result<Vec<Environment>> {
        let access = Access::read(&self.client).await?;
        let mut environments = Vec::new();
        for app in layout::names_under(&self.client, layout::HEADS).await? {
            let heads = self.heads_of(&app).await?.into_iter();
            environments.extend(heads.map(|head| described(head, &access)));
        }
        // Protection makes these, whether or not anyone uses Spring.
        environments
            .retain(|it| !(it.is_protected && it.latest() == 0 && it.scope.app() == SPRING_APP));
        environments.sort_by(|a, b| a.scope.cmp(&b.scope));
        Ok(environments)
    }

    /// The releases that are out in `scope`. One that was never published to has none.
    pub async fn environment(&self, scope: &Scope) -> Result<Environment> {
        let access = Access::read(&self.client).await?;
        Ok(described(Head::read(&self.client, scope).await?, &access))
    }

    /// The kept releases, newest first.
    pub async fn history(&self, scope: &Scope) -> Result<Vec<Release>> {
        self.client.sync().await?;
        let path = layout::history(scope);
        let children = layout::children_of(&self.client, &path).await?;
        let nodes = children.into_iter().rev().filter_map(|child| child.node);
        let releases = nodes.map(|node| layout::decode(&path, &node.data));
        releases.filter(|it| !it.as_ref().is_ok_and(Release::is_reservation)).collect()
    }

    /// One kept release, and its own files without `default` beneath them.
    ///
    /// # Errors
    /// [`Error::NoRelease`].
    pub async fn release(&self, scope: &Scope, number: u64) -> Result<(Release, Snapshot)> {
        let gone = || Error::NoRelease { scope: scope.clone(), number };
        let path = layout::release(scope, number);
        let release: Release = match self.client.get(&path).linearizable().await {
            Err(zabra_core::Error::NoNode { .. }) => return Err(gone()),
            node => layout::decode(&path, &node?.data)?,
        };
        if release.is_reservation() {
            return Err(gone());
        }
        let files = feed::read_files(&self.client, scope, &release).await?.ok_or_else(gone)?;
        let is_canary = release.kind == Kind::Canary;
        let own = Arc::new(Layer { scope: scope.clone(), release: number, is_canary, files });
        Ok((release, Snapshot::alone(own, &self.keys)))
    }

    /// The environment's own stable files as they are stored, with `SEALED<<ciphertext>>` for each
    /// secret. A draft can put them back as they are, also after the key was rotated.
    pub async fn export(&self, scope: &Scope) -> Result<BTreeMap<String, Vec<u8>>> {
        self.client.sync().await?;
        let stable = feed::LoadedHead::read(&self.client, scope).await?.stable;
        Ok(stable.files.iter().map(|(name, stored)| (name.clone(), stored.to_vec())).collect())
    }

    /// The heads of the app's environments that this client may read.
    async fn heads_of(&self, app: &str) -> Result<Vec<Head>> {
        let envs = layout::names_under(&self.client, &format!("{}/{app}", layout::HEADS)).await?;
        let scopes: Vec<Scope> = envs.iter().filter_map(|env| Scope::new(app, env).ok()).collect();
        let reads = scopes.iter().map(|scope| Head::read(&self.client, scope));
        let heads = futures_util::future::join_all(reads).await.into_iter();
        heads.filter(|head| !head.as_ref().is_err_and(Error::is_denied)).collect()
    }
}

fn described(head: Head, access: &Access) -> Environment {
    Environment { is_protected: access.guards(&head.environment.scope), ..head.environment }
}
