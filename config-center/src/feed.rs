//! Reading the releases that are out, with their files, and keeping up with them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use zabra_core::{Bytes, Client, Event, EventKind, Node, Watcher, Zxid, path};

use crate::snapshot::{Files, Layer};
use crate::{Environment, Error, Instance, Keys, Release, Result, Scope, Snapshot, layout};

/// The pause before work that failed is tried again.
pub const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// Contents by their digest.
type Contents = HashMap<String, Bytes>;

/// An environment's head node.
pub struct Head {
    pub environment: Environment,
    /// `None` if there is no node.
    pub version: Option<u64>,
    pub zxid: Zxid,
}

impl Head {
    pub async fn read(client: &Client, scope: &Scope) -> Result<Self> {
        let node = client.get_many([layout::head(scope)]).await?.pop().flatten();
        Self::decode(scope, node.as_ref())
    }

    fn decode(scope: &Scope, node: Option<&Node>) -> Result<Self> {
        let (stable, canary) = match node.filter(|node| !node.data.is_empty()) {
            Some(node) => layout::decode(&layout::head(scope), &node.data)?,
            None => (None, None),
        };
        Ok(Self {
            environment: Environment { scope: scope.clone(), stable, canary },
            version: node.map(|node| node.stat.version),
            zxid: node.map(|node| node.stat.mzxid).unwrap_or_default(),
        })
    }

    pub fn encode(environment: &Environment) -> Vec<u8> {
        layout::encode(&(&environment.stable, &environment.canary))
    }
}

/// A head together with all the content that it names. One is never made without the other,
/// so nobody can take note of a release that they do not have.
pub struct LoadedHead {
    pub head: Head,
    pub stable: Arc<Layer>,
    pub canary: Option<Arc<Layer>>,
}

impl LoadedHead {
    pub async fn read(client: &Client, scope: &Scope) -> Result<Self> {
        Self::complete(client, Head::read(client, scope).await?, Contents::new()).await
    }

    async fn complete(client: &Client, mut head: Head, mut contents: Contents) -> Result<Self> {
        let scope = head.environment.scope.clone();
        // Content is gone only if so many releases followed that the head has left the history.
        while !fetch(client, &scope, head.environment.releases().collect(), &mut contents).await? {
            let later = Head::read(client, &scope).await?;
            if later.zxid == head.zxid {
                let reason = "the content of a file was deleted; delete the node and publish again";
                return Err(Error::Unreadable {
                    place: layout::head(&scope),
                    reason: reason.into(),
                });
            }
            head = later;
        }
        let layer = |release: Option<&Release>, is_canary| {
            Arc::new(Layer {
                scope: scope.clone(),
                release: release.map_or(0, |release| release.number),
                is_canary,
                files: release.map(|release| files_of(release, &contents)).unwrap_or_default(),
            })
        };
        let Environment { stable, canary, .. } = &head.environment;
        let canary = canary.as_ref().map(|canary| layer(Some(canary), true));
        Ok(Self { stable: layer(stable.as_ref(), false), canary, head })
    }

    pub fn layers(&self) -> impl Iterator<Item = &Arc<Layer>> {
        [&self.stable].into_iter().chain(&self.canary)
    }

    fn layer_for(&self, instance: Option<&Instance>) -> Arc<Layer> {
        let is_chosen = instance.is_some_and(|it| self.head.environment.canary_includes(it));
        self.canary.as_ref().filter(|_| is_chosen).unwrap_or(&self.stable).clone()
    }

    fn contents(&self) -> Contents {
        let files =
            self.head.environment.releases().zip(self.layers()).flat_map(|(release, layer)| {
                release.files.values().cloned().zip(layer.files.values().cloned())
            });
        files.collect()
    }
}

/// The files of a kept release, or `None` if it has just left the history.
pub async fn read_files(
    client: &Client,
    scope: &Scope,
    release: &Release,
) -> Result<Option<Files>> {
    let mut contents = Contents::new();
    let is_whole = fetch(client, scope, vec![release], &mut contents).await?;
    Ok(is_whole.then(|| files_of(release, &contents)))
}

/// Reads what `contents` lacks, and says whether it was all there.
async fn fetch(
    client: &Client,
    scope: &Scope,
    releases: Vec<&Release>,
    contents: &mut Contents,
) -> Result<bool> {
    let digests = releases.into_iter().flat_map(|release| release.files.values());
    let missing: BTreeSet<&String> = digests.filter(|it| !contents.contains_key(*it)).collect();
    if missing.is_empty() {
        return Ok(true);
    }
    let paths: Vec<String> = missing.iter().map(|digest| layout::content(scope, digest)).collect();
    for (digest, node) in missing.into_iter().zip(client.get_many(paths).await?) {
        let Some(node) = node else { return Ok(false) };
        contents.insert(digest.clone(), node.data);
    }
    Ok(true)
}

fn files_of(release: &Release, contents: &Contents) -> Files {
    release.files.iter().map(|(name, digest)| (name.clone(), contents[digest].clone())).collect()
}

/// An environment and the `default` beneath it.
#[derive(Clone)]
pub struct State {
    pub own: Arc<LoadedHead>,
    pub base: Option<Arc<LoadedHead>>,
}

impl State {
    /// Sees every release that was made before the call.
    pub async fn read(client: &Client, scope: &Scope) -> Result<Self> {
        client.sync().await?;
        let own = Arc::new(LoadedHead::read(client, scope).await?);
        let base = match scope.base() {
            Some(base) => Some(Arc::new(LoadedHead::read(client, &base).await?)),
            None => None,
        };
        Ok(Self { own, base })
    }

    /// What `instance` should have; without one, the stable releases.
    pub fn snapshot(&self, instance: Option<&Instance>, keys: &Keys) -> Snapshot {
        Snapshot {
            own: self.own.layer_for(instance),
            base: self.base.as_ref().map(|base| base.layer_for(instance)),
            keys: Some(keys.clone()),
        }
    }
}

/// Follows a [`State`] by pushed events, reading only after a gap or for content used before.
pub struct Feed {
    client: Client,
    own: Watcher,
    base: Option<Watcher>,
    state: State,
}

impl Feed {
    pub async fn open(client: &Client, scope: &Scope) -> Result<Self> {
        let watch = |scope: &Scope| client.watch(layout::head(scope)).recursive().with_data();
        let own = watch(scope).await?;
        let base = match scope.base() {
            Some(base) => Some(watch(&base).await?),
            None => None,
        };
        Ok(Self { client: client.clone(), own, base, state: State::read(client, scope).await? })
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// Waits until the state may have changed. It fails only when the client is closed, and is
    /// not cancel safe.
    pub async fn advance(&mut self) -> Result<()> {
        let State { own, base } = &mut self.state;
        let (loaded, events) = match self.base.as_mut().zip(base.as_mut()) {
            Some((watcher, base)) => tokio::select! {
                events = self.own.next() => (own, events?),
                events = watcher.next() => (base, events?),
            },
            None => (own, self.own.next().await?),
        };
        let scope = loaded.head.environment.scope.clone();
        let mut next = apply(&self.client, loaded, events).await;
        loop {
            match next {
                Ok(None) => return Ok(()),
                Ok(Some(next)) => {
                    *loaded = Arc::new(next);
                    return Ok(());
                }
                Err(error @ Error::Client(zabra_core::Error::Closed)) => return Err(error),
                Err(error) if error.is_transient() => {
                    tracing::debug!(%scope, %error, "will read again")
                }
                Err(error) => {
                    tracing::warn!(%scope, %error, "cannot read the configuration; keeping the last");
                    tokio::time::sleep(RETRY_PAUSE * 10).await;
                }
            }
            tokio::time::sleep(RETRY_PAUSE).await;
            next = read_again(&self.client, loaded).await.map(Some);
        }
    }
}

async fn apply(
    client: &Client,
    loaded: &LoadedHead,
    events: Vec<Event>,
) -> Result<Option<LoadedHead>> {
    if events.iter().any(|event| event.kind == EventKind::Resync) {
        return read_again(client, loaded).await.map(Some);
    }
    let scope = &loaded.head.environment.scope;
    let head_path = layout::head(scope);
    let (mut head, mut contents) = (None, loaded.contents());
    for Event { path, node, .. } in events {
        match node {
            Some(node) if path == head_path => head = Some(Head::decode(scope, Some(&node))?),
            Some(node) => drop(contents.insert(path::name(&path).to_owned(), node.data)),
            None => {}
        }
    }
    // Events that were waiting while the head was read are older than it.
    match head.filter(|head| head.zxid > loaded.head.zxid) {
        Some(head) => LoadedHead::complete(client, head, contents).await.map(Some),
        None => Ok(None),
    }
}

async fn read_again(client: &Client, loaded: &LoadedHead) -> Result<LoadedHead> {
    // A new session may be on a server that lags behind what the old one saw.
    client.sync().await?;
    let head = Head::read(client, &loaded.head.environment.scope).await?;
    LoadedHead::complete(client, head, loaded.contents()).await
}
