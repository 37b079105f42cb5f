//! A whole tree from elsewhere, ZooKeeper's files or a backup, to start a new ensemble from.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::state::State;
use super::state::access::{entries_of, store};
use super::state::entry::ClusterId;
use super::state::session::Session;
use super::state::snapshot::CHUNK_BYTES;
use super::state::tree::{BUILT_IN, CONFIG_NODE, Tree};
pub use super::state::znode::Life;
use super::state::znode::{Counters, Stamps, Znode, mix, version_for};
use super::storage::disk::Directories;
use super::storage::format::Flaw;
use super::storage::meta::{META_FILE, Meta};
use super::storage::snapshot_file::read_snapshot;
use super::storage::{Job, OpenError, Recovered, Storage};
use crate::protocol::Password;
use crate::{Acl, Epoch, SessionId, Version, Zxid, path};

/// The source may have gone on for many epochs after the image was taken. Starting far ahead
/// of it keeps fencing tokens rising.
const EPOCH_LEAP: u32 = 1 << 16;

/// The session timeout given to an ephemeral node's owner that the image does not list.
const ORPHAN_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct ImageNode {
    pub path: String,
    /// `None` is ZooKeeper's null.
    pub data: Option<Bytes>,
    pub acl: Vec<Acl>,
    pub life: Life,
    pub czxid: Zxid,
    pub mzxid: Zxid,
    pub pzxid: Zxid,
    pub ctime: u64,
    pub mtime: u64,
    pub version: u64,
    pub aversion: u64,
    /// How many children it has ever had, which is the next sequence suffix.
    pub children_created: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ImageSession {
    pub id: SessionId,
    pub timeout: Duration,
    /// What a ZooKeeper client resumes it with. Without one it cannot be resumed, and keeps its
    /// ephemeral nodes until it times out.
    pub password: Option<Password>,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ImageError {
    #[error("cannot take over node {path:?}: {reason}")]
    BadNode { path: String, reason: &'static str },
    #[error("the source's epoch, {0}, leaves no room for a later one")]
    EpochExhausted(Epoch),
    #[error(transparent)]
    Storage(#[from] OpenError),
}

/// What an image holds.
#[derive(Clone, Copy, Debug)]
pub struct Summary {
    pub zxid: Zxid,
    pub nodes: u64,
    pub sessions: u64,
    pub data_bytes: u64,
    pub digest: u64,
    pub version: Version,
}

#[derive(Default)]
pub struct Image {
    state: State,
    added: Vec<ImageNode>,
    /// Those of the added sessions. No session that was read from a file is resumed.
    passwords: BTreeMap<SessionId, Password>,
}

impl Image {
    /// The tree of a new ensemble. An added node replaces a built-in one at its path.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads and verifies a snapshot or backup.
    pub fn from_snapshot_file(file: &Path) -> Result<Self, ImageError> {
        let read = std::fs::File::open(file).and_then(|opened| read_snapshot(&opened));
        let state = read.unwrap_or_else(|error| Err(Flaw::Damaged(error.to_string())));
        let state = state.map_err(|flaw| OpenError::Unreadable { file: file.to_owned(), flaw })?;
        Ok(Self { state, ..Self::default() })
    }

    /// Reads a stopped server's files, and changes nothing.
    ///
    /// The end of its log counts too, though it was not known to be committed: the servers that
    /// knew may be the ones that were lost.
    pub fn from_server_files(data_dir: &Path, log_dir: &Path) -> Result<Self, ImageError> {
        if let Some(dir) = [data_dir, log_dir].into_iter().find(|dir| !dir.is_dir()) {
            return Err(OpenError::NoData { dir: dir.to_owned() }.into());
        }
        let Recovered { mut state, mut history, .. } =
            Storage::read(Directories::lock(data_dir, log_dir)?)?;
        while let Some(entry) = history.take_unapplied(history.last()) {
            state.apply(entry, &mut Vec::new());
        }
        Ok(Self { state, ..Self::default() })
    }

    /// What was read, as the chunks of a backup.
    pub fn chunks(&self) -> impl Iterator<Item = Bytes> + use<> {
        self.state.freeze(CHUNK_BYTES)
    }

    /// Nodes may come in any order.
    pub fn add_node(&mut self, node: ImageNode) {
        self.advance_to(node.czxid.max(node.mzxid).max(node.pzxid));
        let needed = version_for(&node.path, node.data.as_deref().unwrap_or_default(), &node.acl);
        self.state.version = self.state.version.max(needed);
        self.added.push(node);
    }

    pub fn add_session(&mut self, ImageSession { id, timeout, password }: ImageSession) {
        self.passwords.extend(password.map(|password| (id, password)));
        let timeout_ms = timeout.as_millis().try_into().unwrap_or(u32::MAX);
        self.state.sessions.insert(id, Arc::new(Session::new(id, None, timeout_ms, false)));
    }

    /// Notes that the source had reached `zxid`, which may be later than any node shows.
    pub fn advance_to(&mut self, zxid: Zxid) {
        self.state.zxid = self.state.zxid.max(zxid);
    }

    /// The nodes of the snapshot that was read, each after its parent.
    pub fn nodes(&self) -> Vec<ImageNode> {
        let tree = &self.state.tree;
        let (mut nodes, mut unvisited) = (Vec::new(), Vec::from_iter(tree.get("/")));
        while let Some(node) = unvisited.pop() {
            unvisited.extend(tree.children(node.path(), (None, None)));
            nodes.push(ImageNode::of(node));
        }
        nodes
    }

    /// The sessions of the snapshot that was read.
    pub fn sessions(&self) -> impl Iterator<Item = ImageSession> {
        self.state.sessions.values().map(|session| ImageSession {
            id: session.id,
            timeout: session.timeout(),
            password: session.password.filter(|_| !session.is_native),
        })
    }

    /// The snapshot that was read; added nodes count only once installed.
    pub fn summary(&self) -> Summary {
        let State { zxid, tree, sessions, .. } = &self.state;
        let (nodes, data_bytes) = (tree.node_count(), tree.data_bytes());
        Summary {
            zxid: *zxid,
            nodes,
            sessions: sessions.len() as u64,
            data_bytes,
            digest: self.state.digest(),
            version: self.state.version,
        }
    }

    /// Fills directories that hold no data. The same image gives the same new cluster id and
    /// epoch on every server.
    pub fn install(mut self, data_dir: &Path, log_dir: &Path) -> Result<Summary, ImageError> {
        self.link_added_nodes()?;
        self.state.tree.recount();
        let old_epoch = self.state.zxid.epoch();
        let epoch = old_epoch.0.checked_add(EPOCH_LEAP).filter(|epoch| *epoch < 1 << 30);
        let epoch = Epoch(epoch.ok_or(ImageError::EpochExhausted(old_epoch))?);
        self.state.cluster = Some(ClusterId(mix([self.state.digest(), self.state.zxid.0])));
        self.state.zxid = Zxid::new(epoch, 0);
        // Rule: a new ensemble takes its members from its settings, and never calls the old ones.
        self.state.members = None;
        let tree = &self.state.tree;
        if let Some(slot) = tree.find(CONFIG_NODE).filter(|slot| !tree.at(*slot).value().is_empty())
        {
            self.state.tree.modify(slot, |node| _ = node.set(Some(Bytes::new()), |same| same));
        }
        for session in self.state.sessions.values_mut() {
            let password = self.passwords.get(&session.id).copied();
            *session = Arc::new(Session::new(session.id, password, session.timeout_ms, false));
        }

        let failed = |source: io::Error| OpenError::Io { dir: data_dir.to_owned(), source };
        let directories = Directories::lock(data_dir, log_dir)?;
        let has_meta =
            directories.data.list().map_err(failed)?.iter().any(|name| name == META_FILE);
        let mut storage = Storage::detached(directories, u64::MAX, fastrand::u64(..));
        if has_meta || storage.newest_lineage().map_err(failed)?.is_some() {
            return Err(OpenError::NotEmpty { dir: data_dir.to_owned() }.into());
        }
        let meta = Meta {
            cluster: self.state.cluster,
            accepted_epoch: epoch,
            current_epoch: epoch,
            lineage: 1,
            version: self.state.version,
            is_founder: true,
            ..Meta::default()
        };
        let chunks = self.chunks().enumerate();
        let jobs = chunks.map(|(index, chunk)| Job::Receive { chunk, is_first: index == 0 });
        storage
            .perform(jobs.chain([Job::Install { zxid: self.state.zxid, meta }]))
            .map_err(failed)?;
        Ok(self.summary())
    }

    /// Gives each node its place in creation order, and each parent its count of children.
    fn link_added_nodes(&mut self) -> Result<(), ImageError> {
        let bad =
            |node: &ImageNode, reason| ImageError::BadNode { path: node.path.clone(), reason };
        let mut added = std::mem::take(&mut self.added);
        added.sort_by(|a, b| (a.czxid, &a.path).cmp(&(b.czxid, &b.path)));
        let mut families: BTreeMap<String, u64> = BTreeMap::new();
        for node in added {
            if let Some(reason) = path::flaw(&node.path) {
                return Err(bad(&node, reason));
            }
            if let Life::Ephemeral(owner) = node.life
                && !self.state.sessions.contains_key(&owner)
            {
                self.add_session(ImageSession {
                    id: owner,
                    timeout: ORPHAN_TIMEOUT,
                    password: None,
                });
            }
            let tree = &mut self.state.tree;
            let (place, children) = match tree.find(&node.path) {
                Some(slot) if BUILT_IN.iter().any(|(path, _)| *path == node.path) => {
                    let built_in = tree.remove(slot);
                    (built_in.stamps().place, built_in.counters().children)
                }
                Some(_) => return Err(bad(&node, "it is listed twice")),
                None => {
                    let siblings = families
                        .entry(path::parent(&node.path).unwrap_or("/").to_owned())
                        .or_default();
                    *siblings += 1;
                    (*siblings - 1, 0)
                }
            };
            tree.insert(node.into_znode(place, children));
        }
        families
            .into_iter()
            .try_for_each(|(parent, children)| adopt(&mut self.state.tree, parent, children))
    }
}

fn adopt(tree: &mut Tree, parent: String, children: u64) -> Result<(), ImageError> {
    let Some(slot) = tree.find(&parent).filter(|slot| tree.at(*slot).owner().is_none()) else {
        return Err(ImageError::BadNode {
            path: parent,
            reason: "it has children, but is missing or ephemeral",
        });
    };
    tree.modify_counters(slot, |counters| {
        counters.children += children;
        counters.created = counters.created.max(children);
    });
    Ok(())
}

impl ImageNode {
    fn of(node: &Znode) -> Self {
        let Counters { pzxid, created, aversion, .. } = node.counters();
        let Stamps { czxid, mzxid, ctime, mtime, version, .. } = node.stamps();
        let crate::Node { data, is_null, .. } = node.node();
        Self {
            path: node.path().to_owned(),
            data: (!is_null).then_some(data),
            acl: entries_of(node.acl()),
            life: node.life(),
            czxid,
            mzxid,
            pzxid,
            ctime,
            mtime,
            version,
            aversion,
            children_created: created,
        }
    }

    fn into_znode(self, place: u64, children: u64) -> Znode {
        let Self { czxid, mzxid, ctime, mtime, version, .. } = self;
        let stamps = Stamps { place, czxid, mzxid, ctime, mtime, version };
        let mut node = Znode::new(&self.path, self.data, stamps);
        node.set_acl(store(self.acl));
        node.set_life(self.life);
        let counters = Counters {
            pzxid: self.pzxid,
            created: self.children_created,
            children,
            aversion: self.aversion,
        };
        if counters != node.counters() {
            *node.counters_mut() = counters;
        }
        node
    }
}
