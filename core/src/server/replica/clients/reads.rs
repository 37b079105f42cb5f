//! Answers a read from this server's state, and sets its watch in the same step.

use super::connection::{Connection, ConnectionId, weight_of_node, weight_of_part};
use super::watches::{Listener, Watches};
use crate::limits::{MAX_FIRST_PATH_BYTES, MAX_PAGE_CHILDREN, MAX_PATH_BYTES};
use crate::protocol::{
    Code, Heard, Listing, MAX_RESPONSE_FRAME_BYTES, Names, Part, Query, Reply, Response, Seen,
    WatchId, WatchKind,
};
use crate::server::ServerConfig;
use crate::server::state::State;
use crate::server::state::access::{Rights, entries_of};
use crate::server::state::znode::Znode;
use crate::{Child, Event, EventKind, Identity, Page, Permissions, Version, path};

/// A page ends once it holds this much.
const PAGE_BYTES: usize = 1 << 20;
/// The most that the parts of one answer come to.
const MAX_ANSWER_BYTES: usize = 8 << 20;
/// The most that an answer to a native client holds. Only a ZooKeeper client's value can be more.
const MAX_NATIVE_BYTES: usize = MAX_RESPONSE_FRAME_BYTES - (256 << 10);

pub struct Reader<'a> {
    pub config: &'a ServerConfig,
    pub state: &'a State,
    pub watches: &'a mut Watches,
    pub id: ConnectionId,
    pub connection: &'a mut Connection,
    /// The nodes visited for answers that are short of their cost.
    pub visited: usize,
}

impl<'a> Reader<'a> {
    pub fn answer(&mut self, query: Query) -> Reply {
        self.try_answer(query).unwrap_or_else(|code| Reply::Refused { code, step: 0 })
    }

    pub fn answer_many(&mut self, queries: Vec<Query>) -> Reply {
        let (mut parts, mut bytes) = (Vec::new(), 0);
        for query in queries {
            let is_allowed = matches!(query, Query::Get { .. } | Query::List { .. })
                && bytes <= MAX_ANSWER_BYTES;
            let part = match is_allowed.then(|| self.try_answer(query)) {
                Some(Ok(Reply::Node(node))) => Part::Node(*node),
                Some(Ok(Reply::Page(page))) => Part::Page(*page),
                Some(Ok(Reply::Names(names))) => Part::Names(*names),
                Some(Err(code)) => Part::Refused(code),
                _ => Part::Refused(if bytes > MAX_ANSWER_BYTES {
                    Code::TooLarge
                } else {
                    Code::BadRequest
                }),
            };
            let fits = self.can_send(bytes + weight_of_part(&part));
            let part = if fits { part } else { Part::Refused(Code::TooLarge) };
            bytes += weight_of_part(&part);
            parts.push(part);
        }
        Reply::Many(parts)
    }

    fn try_answer(&mut self, query: Query) -> Result<Reply, Code> {
        let tree = &self.state.tree;
        Ok(match query {
            Query::Get { path, watch } => {
                let node = self.open(&path, Permissions::READ)?;
                if !self.can_send(node.value().len()) {
                    return Err(Code::TooLarge);
                }
                self.watch_once(&path, WatchKind::Data, watch)?;
                Reply::Node(tree.read(node).into())
            }
            Query::Exists { path, watch } => {
                if self.config.guards_exists && tree.get(&path).is_some() {
                    self.open(&path, Permissions::READ)?;
                }
                self.watch_once(&path, WatchKind::Data, watch)?;
                Reply::Stat(tree.get(&path).map(|node| node.stat().into()))
            }
            Query::List { path, listing, watch } => {
                let parent = self.open(&path, Permissions::READ)?;
                self.watch_once(&path, WatchKind::Children, watch)?;
                if listing.limit.is_some() || self.connection.is_native() {
                    return Ok(Reply::Page(self.page(parent, listing).into()));
                }
                let start = path.trim_end_matches('/').len() + 1;
                let names = tree.children(&path, (None, None)).map(|child| &child.path()[start..]);
                self.visited += parent.counters().children as usize;
                Reply::Names(Names::new(names, parent.stat()).into())
            }
            Query::Acl { path } => {
                self.acl(self.open(&path, Permissions::READ | Permissions::ADMIN)?)
            }
            Query::CountDescendants { path } => {
                self.open(&path, Permissions::READ)?;
                let count = tree.count_descendants(&path);
                self.visited += count as usize;
                Reply::Count(count)
            }
            Query::Ephemerals { prefix } => {
                let owned = self
                    .connection
                    .session()
                    .map(|session| tree.oldest_owned_by(session, usize::MAX))
                    .unwrap_or_default();
                self.visited += owned.len();
                let paths = owned
                    .into_iter()
                    .map(|slot| tree.at(slot).path())
                    .filter(|path| path.starts_with(&prefix));
                Reply::Paths(paths.map(|path| path.to_string()).collect())
            }
            Query::WhoAmI => {
                let credentials = &self.connection.credentials;
                let address = Identity::new("ip", credentials.address().to_string());
                let mut all = [&[address], credentials.proven()].concat();
                if credentials.is_super && !self.connection.is_native() {
                    all.push(Identity::new("super", ""));
                }
                Reply::Identities(all)
            }
            Query::Watch { path, id, kind, with_data, seen } => {
                let missed = seen.and_then(|seen| self.missed(&path, kind, seen));
                if missed.is_none() || !kind.is_one_shot() {
                    self.watch(&path, Listener { connection: self.id, id, kind, with_data })?;
                }
                if let Some(kind) = missed {
                    let heard = Heard { watch: id, event: Event::new(kind, path, self.state.zxid) };
                    self.connection.respond(Response::Events(vec![heard]), 0);
                }
                Reply::Done
            }
            Query::Unwatch { path, id, mut kinds, only_look } => {
                kinds.retain(|kind| self.watches.contains(&path, *kind, self.id, id));
                if !only_look {
                    kinds.iter().for_each(|kind| self.watches.remove(&path, *kind, self.id, id));
                }
                Reply::Count(kinds.len() as u64)
            }
            Query::Backup { index, supports } => self.backup(index, supports)?,
            // A login takes effect on arrival, since the writes behind it are stamped then.
            Query::Nothing | Query::LogIn { .. } => Reply::Done,
        })
    }

    fn rights(&self) -> Rights<'_> {
        self.connection.credentials.under(self.state.version)
    }

    fn can_send(&self, bytes: usize) -> bool {
        bytes <= MAX_NATIVE_BYTES || !self.connection.is_native()
    }

    fn open(&self, path: &str, right: Permissions) -> Result<&'a Znode, Code> {
        let node = self.state.tree.get(path).ok_or(Code::NoNode)?;
        self.rights().require(right, node.acl()).map(|()| node)
    }

    fn page(&self, parent: &Znode, listing: Listing) -> Page {
        let Listing { is_reversed, limit, with_data, .. } = listing;
        let mut siblings = self.state.tree.children(parent.path(), listing.places());
        let max_count =
            limit.map_or(MAX_PAGE_CHILDREN, |limit| MAX_PAGE_CHILDREN.min(limit as usize));
        let (mut children, mut bytes) = (Vec::new(), 0);
        while children.len() < max_count
            && bytes < PAGE_BYTES
            && let Some(child) = if is_reversed { siblings.next_back() } else { siblings.next() }
        {
            let is_shown = with_data
                && self.rights().may(Permissions::READ, child.acl())
                && self.can_send(child.value().len());
            if is_shown && !self.can_send(bytes + child.value().len()) {
                return Page { children, has_more: true, parent: parent.stat() };
            }
            let node = is_shown.then(|| self.state.tree.read(child));
            let name = path::name(child.path()).to_owned();
            bytes += name.len() + weight_of_node(node.as_ref());
            children.push(Child { name, place: child.stamps().place, node });
        }
        Page { children, has_more: siblings.next().is_some(), parent: parent.stat() }
    }

    fn acl(&self, node: &Znode) -> Reply {
        let mut acl = entries_of(node.acl());
        if !self.rights().may(Permissions::ADMIN, node.acl()) {
            for Identity { id, .. } in
                acl.iter_mut().map(|entry| &mut entry.identity).filter(|it| it.scheme == "digest")
            {
                *id = format!("{}:x", id.split(':').next().unwrap_or_default());
            }
        }
        Reply::Acl { acl, stat: node.stat().into() }
    }

    /// A backup holds every value and ACL, so where there is a superuser it is theirs alone.
    fn backup(&mut self, index: u64, supports: Version) -> Result<Reply, Code> {
        self.config.require_operator(&self.connection.credentials)?;
        if index == 0 {
            // A chunk that holds a large value does not fit in a frame. The client only joins them.
            let pieces = self.state.back_up(supports).flat_map(|mut chunk| {
                let piece = move || chunk.split_to(chunk.len().min(MAX_ANSWER_BYTES));
                std::iter::repeat_with(piece).take_while(|piece| !piece.is_empty())
            });
            self.connection.backup = Some((Box::new(pieces), 0));
        }
        let (mut chunks, _) = self
            .connection
            .backup
            .take()
            .filter(|(_, next)| *next == index)
            .ok_or(Code::BadRequest)?;
        let chunk = chunks.next();
        self.connection.backup = chunk.is_some().then_some((chunks, index + 1));
        Ok(Reply::Chunk(chunk))
    }

    fn watch_once(&mut self, path: &str, kind: WatchKind, id: Option<WatchId>) -> Result<(), Code> {
        id.map_or(Ok(()), |id| {
            self.watch(path, Listener { connection: self.id, id, kind, with_data: false })
        })
    }

    fn watch(&mut self, path: &str, listener: Listener) -> Result<(), Code> {
        if path.len() > MAX_PATH_BYTES {
            return Err(Code::BadPath);
        }
        // A long path is taken only while few are watched, so that the limit still bounds memory.
        let share = path.len().div_ceil(MAX_FIRST_PATH_BYTES).max(1);
        if self.watches.count_of(self.id) * share >= self.config.limits.max_watches_per_session
            && !self.watches.contains(path, listener.kind, self.id, listener.id)
        {
            return Err(Code::TooManyWatches);
        }
        self.watches.add(path, listener);
        Ok(())
    }

    /// What a watch that is being restored would have heard since `seen`.
    fn missed(&self, path: &str, kind: WatchKind, seen: Seen) -> Option<EventKind> {
        let (tree, is_native) = (&self.state.tree, self.connection.is_native());
        if !kind.is_one_shot() {
            return is_native.then_some(EventKind::Resync);
        }
        let Some(node) = tree.get(path) else {
            // A node that came and went has left a mark only on an ancestor.
            let ancestor = std::iter::successors(path::parent(path), |path| path::parent(path))
                .find_map(|path| tree.get(path));
            let may_have_come =
                is_native && ancestor.is_some_and(|ancestor| ancestor.counters().pzxid > seen.zxid);
            return if seen.existed {
                Some(EventKind::Deleted)
            } else {
                may_have_come.then_some(EventKind::Resync)
            };
        };
        let missed = match kind {
            _ if !seen.existed => Some(EventKind::Created),
            _ if is_native && node.stamps().czxid > seen.zxid => Some(EventKind::Deleted),
            WatchKind::Children => {
                (node.counters().pzxid > seen.zxid).then_some(EventKind::ChildrenChanged)
            }
            _ => (node.stamps().mzxid > seen.zxid).then_some(EventKind::Changed),
        };
        let is_hidden = is_native && !self.rights().may(Permissions::READ, node.acl());
        missed.map(|kind| if is_hidden { EventKind::Resync } else { kind })
    }
}
