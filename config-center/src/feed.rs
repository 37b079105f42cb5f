//! Reading the releases that are out, with their files, and keeping up with them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use zabra_core::{
    Bytes, Client, Condition, Event, EventKind, Node, Op, Retry, Watcher, Zxid, path,
};

use crate::shared::shares_of;
use crate::snapshot::{Files, Layer};
use crate::{Environment, Error, Instance, Keys, Release, Result, Scope, Snapshot, layout};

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
            environment: Environment { stable, canary, ..Environment::empty(scope) },
            version: node.map(|node| node.stat.version),
            zxid: node.map(|node| node.stat.mzxid).unwrap_or_default(),
        })
    }

    /// Fails a `multi` if a release has been made since this was read.
    pub fn unchanged(&self) -> Op {
        let condition = self.version.map_or(Condition::Absent, Condition::Version);
        Op::check(layout::head(&self.environment.scope), condition)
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

    pub fn layer_for(&self, instance: Option<&Instance>) -> Arc<Layer> {
        let is_chosen = instance.is_some_and(|it| self.head.environment.canary_includes(it));
        self.canary.as_ref().filter(|_| is_chosen).unwrap_or(&self.stable).clone()
    }

    pub fn contents(&self) -> Contents {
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

/// An environment, the `default` beneath it, and the same of each app that it shares.
#[derive(Clone)]
pub struct State {
    pub own: Arc<LoadedHead>,
    pub base: Option<Arc<LoadedHead>>,
    pub shared: BTreeMap<Scope, Arc<LoadedHead>>,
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
        let mut state = Self { own, base, shared: BTreeMap::new() };
        for scope in state.shared_scopes() {
            state.shared.insert(scope.clone(), Arc::new(LoadedHead::read(client, &scope).await?));
        }
        Ok(state)
    }

    /// What `instance` should have; without one, the stable releases.
    pub fn snapshot(&self, instance: Option<&Instance>, keys: &Keys) -> Snapshot {
        let own = self.own.layer_for(instance);
        let base = self.base.as_ref().map(|base| base.layer_for(instance));
        let mut shared = Vec::new();
        for share in shares_of(&own, base.as_deref()) {
            let heads = share.scope.with_base().filter_map(|scope| self.shared.get(&scope));
            shared.extend(heads.map(|loaded| share.take(&loaded.layer_for(instance))));
        }
        Snapshot { own, base, shared, keys: Some(keys.clone()) }
    }

    pub fn heads(&self) -> impl Iterator<Item = &Arc<LoadedHead>> {
        [&self.own].into_iter().chain(&self.base).chain(self.shared.values())
    }

    /// What any instance shares, whichever canaries choose it.
    fn shared_scopes(&self) -> BTreeSet<Scope> {
        let bases = self.base.iter().flat_map(|it| it.layers()).map(|layer| Some(&**layer));
        let pairs =
            bases.chain([None]).flat_map(|base| self.own.layers().map(move |it| (it, base)));
        let shares = pairs.flat_map(|(own, base)| shares_of(own, base));
        shares.flat_map(|share| share.scope.with_base()).collect()
    }

    pub fn scopes(&self) -> Vec<Scope> {
        self.heads().map(|loaded| loaded.stable.scope.clone()).collect()
    }
}

/// Follows a [`State`] by pushed events, reading only after a gap or for content used before.
pub struct Feed {
    client: Client,
    /// One for each of the state's heads, in their order.
    watchers: Vec<Watcher>,
    state: State,
}

impl Feed {
    pub async fn open(client: &Client, scope: &Scope) -> Result<Self> {
        let mut scopes: Vec<Scope> = [scope.clone()].into_iter().chain(scope.base()).collect();
        // A head is watched before it is read, and only a read tells which others are shared.
        loop {
            let mut watchers = Vec::new();
            for scope in &scopes {
                watchers.push(client.watch(layout::head(scope)).recursive().with_data().await?);
            }
            let state = State::read(client, scope).await?;
            if state.scopes() == scopes {
                return Ok(Self { client: client.clone(), watchers, state });
            }
            scopes = state.scopes();
        }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// Waits until the state may have changed. It fails only when the client is closed, and is
    /// not cancel safe.
    pub async fn advance(&mut self) -> Result<()> {
        let outcome = self.take_events().await;
        if let Ok(true) = outcome {
            return Ok(());
        }
        let (client, scope) = (&self.client, &self.state.own.stable.scope);
        let mut retry = Retry::new(client, format!("read the next release of {scope}"));
        if let Err(error) = outcome {
            retry.after(error).await?;
        }
        *self = retry.run(|_| true, || Box::pin(Self::open(client, scope))).await?;
        Ok(())
    }

    /// Takes in the next write. False if the state now needs other heads.
    async fn take_events(&mut self) -> Result<bool> {
        let next = self.watchers.iter_mut().map(|watcher| Box::pin(watcher.next()));
        let (events, index, _) = futures_util::future::select_all(next).await;
        let State { own, base, shared } = &mut self.state;
        let loaded = [own].into_iter().chain(base).chain(shared.values_mut()).nth(index);
        let loaded = loaded.expect("each watcher has a head");
        if let Some(next) = apply(&self.client, loaded, events?).await? {
            *loaded = Arc::new(next);
        }
        Ok(self.state.shared_scopes().iter().eq(self.state.shared.keys()))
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
    for Event { kind, path, node, zxid, .. } in events {
        match node {
            Some(node) if path == head_path => head = Some(Head::decode(scope, Some(&node))?),
            Some(node) => drop(contents.insert(path::name(&path).to_owned(), node.data)),
            None if path == head_path && kind == EventKind::Deleted => {
                head = Some(Head { zxid, ..Head::decode(scope, None)? });
            }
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
