//! The rules of a write. Checks come in ZooKeeper's order, since its clients see which fails first.

use bytes::Bytes;
use compact_str::CompactString;

use super::access::{Credentials, Rights, StoredAcl};
use super::room::{Edit, Reserve, Tally};
use super::slab::Slot;
use super::tree::{BUILT_IN, Tree};
use super::znode::{Counters, Life, Stamps, Znode};
use crate::protocol::{Change, Code, Lifetime, Parents, Reply};
use crate::{
    Acl, Condition, Created, EventKind, Outcome, Permissions, SessionId, Version, Zxid, path,
};

const MAX_TTL_MILLIS: u64 = (1 << 40) - 1;

/// A change that watches may hear of, with the ACL that decides who may.
#[derive(Clone, Debug)]
pub struct NodeEvent {
    pub kind: EventKind,
    pub path: CompactString,
    pub acl: StoredAcl,
}

impl NodeEvent {
    fn of(node: &Znode, kind: EventKind) -> Self {
        Self { kind, path: node.path().into(), acl: node.acl().clone() }
    }
}

/// A node that is yet to be given its place.
struct Draft {
    path: String,
    data: Option<Bytes>,
    life: Life,
    acl: StoredAcl,
}

impl Draft {
    fn new(
        author: &Author<'_>,
        path: String,
        data: Option<Bytes>,
        acl: Option<&[Acl]>,
        lifetime: Lifetime,
    ) -> Result<Self, Code> {
        parent_part(&path)?;
        let life = match lifetime {
            Lifetime::Persistent => Life::Persistent,
            Lifetime::Ephemeral => Life::Ephemeral(author.session),
            Lifetime::Container => Life::Container,
            Lifetime::Ttl { millis: millis @ 1..=MAX_TTL_MILLIS } => Life::Ttl { millis },
            Lifetime::Ttl { .. } => return Err(Code::BadTtl),
        };
        let acl = acl.map_or(Ok(None), |acl| author.credentials.resolve(acl, author.version))?;
        Ok(Self { path, data, life, acl })
    }
}

enum Undo {
    Inserted(Box<str>),
    Removed(Znode),
    Modified(Znode),
    Counted(Box<str>, Counters),
}

/// Edits the tree for one log entry.
pub struct Editor<'a> {
    tree: &'a mut Tree,
    node_events: &'a mut Vec<NodeEvent>,
    zxid: Zxid,
    time_ms: u64,
    /// Kept only while a later step could still fail.
    undo: Option<Vec<Undo>>,
    /// Kept only for a write that a quota or a full tree could refuse.
    tally: Option<Box<Tally>>,
}

/// Who writes, and whether they may add data.
pub struct Author<'a> {
    pub session: SessionId,
    pub credentials: &'a Credentials,
    /// A full tree of version 1 refuses each step that adds anything.
    pub may_not_grow: bool,
    pub reserve: Option<Reserve>,
    /// The version in force at this entry.
    pub version: Version,
}

impl Author<'_> {
    fn rights(&self) -> Rights<'_> {
        self.credentials.under(self.version)
    }

    fn require_valid(&self, path: &str) -> Result<(), Code> {
        path::flaw_under(path, self.version).map_or(Ok(()), |_| Err(Code::BadPath))
    }
}

impl<'a> Editor<'a> {
    pub fn new(
        tree: &'a mut Tree,
        node_events: &'a mut Vec<NodeEvent>,
        zxid: Zxid,
        time_ms: u64,
    ) -> Self {
        Self { tree, node_events, zxid, time_ms, undo: None, tally: None }
    }

    /// Applies every change, or none.
    pub fn write(mut self, author: &Author<'_>, changes: Vec<Change>) -> Reply {
        let is_compound = |change: &Change| matches!(change, Change::Create { parents, .. } if *parents != Parents::MustExist);
        if author.version > Version::FIRST {
            self.tally = Tally::open(self.tree, author.session, author.reserve, &changes);
        }
        self.undo = (changes.len() > 1 || self.tally.is_some() || changes.iter().any(is_compound))
            .then(Vec::new);
        let mut outcomes = Vec::with_capacity(changes.len());
        for change in changes {
            if let Some(tally) = &mut self.tally {
                tally.step = outcomes.len() as u32;
            }
            match self.change(author, change) {
                Ok(outcome) => outcomes.push(outcome),
                Err(code) => {
                    self.roll_back();
                    return Reply::Refused { code, step: outcomes.len() as u32 };
                }
            }
        }
        if let Some(Err((code, step))) = self.tally.as_ref().map(|tally| tally.judge(self.tree)) {
            self.roll_back();
            return Reply::Refused { code, step };
        }
        Reply::Written(outcomes)
    }

    /// Deletes a childless node without any check.
    pub fn unlink(&mut self, slot: Slot) {
        self.note_edit(slot, Edit::Deleted);
        let node = self.tree.remove(slot);
        self.node_events.push(NodeEvent::of(&node, EventKind::Deleted));
        if let Some(parent) = path::parent(node.path()).and_then(|parent| self.tree.find(parent)) {
            self.count_child(parent, |counters| {
                counters.children = counters.children.saturating_sub(1)
            });
        }
        self.remember(|_| Undo::Removed(node));
    }

    fn change(&mut self, author: &Author<'_>, change: Change) -> Result<Outcome, Code> {
        match change {
            Change::Create { path, data, acl, lifetime, is_sequential, parents } => {
                let draft = Draft::new(author, path, data, acl.as_deref(), lifetime)?;
                self.create(author, draft, is_sequential, parents).map(Outcome::Created)
            }
            Change::Set { path, data, condition } => {
                let slot = self.open(author, &path, Permissions::WRITE)?;
                let node = self.tree.at(slot);
                check(condition, node, || node.stamps().version)?;
                if author.may_not_grow
                    && data.as_ref().is_some_and(|data| data.len() > node.value().len())
                {
                    return Err(Code::Full);
                }
                let from = node.value().len();
                self.set(slot, path, data);
                self.note_edit(slot, Edit::Resized { from });
                Ok(Outcome::Set(self.tree.at(slot).stat()))
            }
            Change::Delete { path, condition } => {
                self.delete(author, &path, condition).map(|()| Outcome::Deleted)
            }
            Change::Check { path, condition } => {
                self.assert(author, &path, condition).map(|()| Outcome::Checked)
            }
            Change::Add { path, amount } => self.add(author, path, amount).map(Outcome::Added),
            Change::SetAcl { path, acl, condition } => self.set_acl(author, &path, &acl, condition),
            Change::Fail { code } => Err(code),
        }
    }

    fn create(
        &mut self,
        author: &Author<'_>,
        mut draft: Draft,
        is_sequential: bool,
        parents: Parents,
    ) -> Result<Created, Code> {
        let parent_path = parent_part(&draft.path)?;
        let parent = match self.tree.find(parent_path) {
            Some(parent) => parent,
            None if parents == Parents::MustExist => return Err(Code::NoParent),
            None => self.create_parents(author, parent_path, &draft.acl, parents)?,
        };
        if is_sequential {
            let number = self.tree.at(parent).counters().created;
            draft.path = format!("{}{number:010}", draft.path);
        }
        let (slot, path) = self.link(author, parent, draft)?;
        self.note_edit(slot, Edit::Created);
        let node = self.tree.at(slot);
        Ok(Created { path, place: node.stamps().place, stat: node.stat() })
    }

    fn create_parents(
        &mut self,
        author: &Author<'_>,
        path: &str,
        acl: &StoredAcl,
        parents: Parents,
    ) -> Result<Slot, Code> {
        author.require_valid(path)?;
        let mut slot = self.tree.find("/").ok_or(Code::NoParent)?;
        for end in path.match_indices('/').map(|(index, _)| index).skip(1).chain([path.len()]) {
            slot = match self.tree.find(&path[..end]) {
                Some(existing) => existing,
                None => {
                    let is_container = parents == Parents::Containers;
                    let life = if is_container { Life::Container } else { Life::Persistent };
                    let (path, data) = (path[..end].to_owned(), Some(Bytes::new()));
                    let draft = Draft { path, data, life, acl: acl.clone() };
                    let (made, _) = self.link(author, slot, draft)?;
                    self.note_edit(made, Edit::CreatedAsParent);
                    made
                }
            };
        }
        Ok(slot)
    }

    /// Hands back the draft's path, to save a copy.
    fn link(
        &mut self,
        author: &Author<'_>,
        parent: Slot,
        draft: Draft,
    ) -> Result<(Slot, String), Code> {
        let Draft { path, data, life, acl } = draft;
        author.rights().require(Permissions::CREATE, self.tree.at(parent).acl())?;
        author.require_valid(&path)?;
        if self.tree.find(&path).is_some() {
            return Err(Code::NodeExists);
        }
        if self.tree.at(parent).owner().is_some() {
            return Err(Code::EphemeralParent);
        }
        if author.may_not_grow {
            return Err(Code::Full);
        }
        let place = self.tree.at(parent).counters().created;
        let mut node = Znode::new(&path, data, Stamps::new(place, self.zxid, self.time_ms));
        node.set_life(life);
        node.set_acl(acl.clone());
        let kind = EventKind::Created;
        self.node_events.push(NodeEvent { kind, path: path.as_str().into(), acl });
        self.remember(|_| Undo::Inserted(path.as_str().into()));
        let slot = self.tree.insert(node);
        self.count_child(parent, |counters| {
            counters.created = counters.created.wrapping_add(1);
            counters.children = counters.children.wrapping_add(1);
        });
        Ok((slot, path))
    }

    fn delete(
        &mut self,
        author: &Author<'_>,
        path: &str,
        condition: Condition,
    ) -> Result<(), Code> {
        let parent = parent_part(path)?;
        if BUILT_IN.iter().any(|(built_in, _)| *built_in == path) {
            return Err(Code::BadPath);
        }
        author
            .rights()
            .require(Permissions::DELETE, self.tree.get(parent).ok_or(Code::NoNode)?.acl())?;
        let slot = self.tree.find(path).ok_or(Code::NoNode)?;
        let node = self.tree.at(slot);
        check(condition, node, || node.stamps().version)?;
        if node.counters().children > 0 {
            return Err(Code::NotEmpty);
        }
        self.unlink(slot);
        Ok(())
    }

    fn assert(&self, author: &Author<'_>, path: &str, condition: Condition) -> Result<(), Code> {
        author.require_valid(path)?;
        let Some(node) = self.tree.get(path) else {
            return if condition == Condition::Absent { Ok(()) } else { Err(Code::NoNode) };
        };
        // ZooKeeper asks for the read right here; the conditions that it lacks tell no more than `exists`.
        if matches!(condition, Condition::Exists | Condition::Version(_) | Condition::Version31(_))
        {
            author.rights().require(Permissions::READ, node.acl())?;
        }
        check(condition, node, || node.stamps().version)
    }

    fn add(&mut self, author: &Author<'_>, path: String, amount: i64) -> Result<i64, Code> {
        let slot = self.open(author, &path, Permissions::WRITE)?;
        let node = self.tree.at(slot);
        author.rights().require(Permissions::READ, node.acl())?;
        let value = match node.value() {
            [] => 0,
            bytes => i64::from_be_bytes(bytes.try_into().map_err(|_| Code::BadCounter)?),
        };
        let sum = value.checked_add(amount).ok_or(Code::BadCounter)?;
        // No limit refuses a counter its eight bytes.
        self.set(slot, path, Some(Bytes::copy_from_slice(&sum.to_be_bytes())));
        Ok(sum)
    }

    fn set_acl(
        &mut self,
        author: &Author<'_>,
        path: &str,
        acl: &[Acl],
        condition: Condition,
    ) -> Result<Outcome, Code> {
        author.require_valid(path)?;
        let acl = author.credentials.resolve(acl, author.version)?;
        let slot = self.open(author, path, Permissions::ADMIN)?;
        let node = self.tree.at(slot);
        check(condition, node, || node.counters().aversion)?;
        self.remember(|tree| Undo::Modified(tree.at(slot).clone()));
        let acl = self.tree.intern(acl);
        self.tree.modify(slot, |node| {
            node.set_acl(acl);
            node.counters_mut().aversion = node.counters().aversion.wrapping_add(1);
        });
        Ok(Outcome::Set(self.tree.at(slot).stat()))
    }

    /// Finds a node that the author has `right` on.
    fn open(&self, author: &Author<'_>, path: &str, right: Permissions) -> Result<Slot, Code> {
        // Only valid paths are in the tree, so a hit needs no validation.
        let Some(slot) = self.tree.find(path) else {
            return author.require_valid(path).and(Err(Code::NoNode));
        };
        author.rights().require(right, self.tree.at(slot).acl()).map(|()| slot)
    }

    /// Sets a node's value without any check. Its event takes over `path`, to save a copy.
    pub fn set(&mut self, slot: Slot, path: String, data: Option<Bytes>) {
        self.remember(|tree| Undo::Modified(tree.at(slot).clone()));
        self.tree.set(slot, data, self.zxid, self.time_ms);
        let (path, acl) =
            (CompactString::from_string_buffer(path), self.tree.at(slot).acl().clone());
        self.node_events.push(NodeEvent { kind: EventKind::Changed, path, acl });
    }

    fn count_child(&mut self, parent: Slot, count: impl FnOnce(&mut Counters)) {
        self.remember(|tree| {
            Undo::Counted(tree.at(parent).path().into(), tree.at(parent).counters())
        });
        self.tree.modify_counters(parent, |counters| {
            counters.pzxid = self.zxid;
            count(counters);
        });
        self.node_events.push(NodeEvent::of(self.tree.at(parent), EventKind::ChildrenChanged));
    }

    fn note_edit(&mut self, slot: Slot, edit: Edit) {
        if let Some(tally) = &mut self.tally {
            tally.note(self.tree, self.tree.at(slot), edit);
        }
    }

    fn remember(&mut self, undo: impl FnOnce(&Tree) -> Undo) {
        if let Some(steps) = &mut self.undo {
            steps.push(undo(self.tree));
        }
    }

    fn roll_back(&mut self) {
        self.node_events.clear();
        let slot_of =
            |tree: &Tree, path: &str| tree.find(path).expect("undoing in reverse finds each node");
        for step in self.undo.take().into_iter().flatten().rev() {
            match step {
                Undo::Inserted(path) => drop(self.tree.remove(slot_of(self.tree, &path))),
                Undo::Removed(node) => _ = self.tree.insert(node),
                Undo::Modified(old) => {
                    self.tree.modify(slot_of(self.tree, old.path()), |node| *node = old)
                }
                Undo::Counted(path, old) => {
                    self.tree.modify_counters(slot_of(self.tree, &path), |counters| *counters = old)
                }
            }
        }
    }
}

fn check(condition: Condition, node: &Znode, version: impl FnOnce() -> u64) -> Result<(), Code> {
    let holds = match condition {
        Condition::Exists => true,
        Condition::Absent => return Err(Code::NodeExists),
        Condition::Version(expected) => version() == expected,
        Condition::Version31(expected) => version() & i32::MAX as u64 == u64::from(expected),
        Condition::CreatedAt(zxid) => node.stamps().czxid == zxid,
        Condition::MaxChildren(count) => node.counters().children <= count,
    };
    holds.then_some(()).ok_or(Code::ConditionFailed)
}

/// The parent of a path that is not yet known to be valid.
fn parent_part(path: &str) -> Result<&str, Code> {
    let parent = if path == "/" { Some(path) } else { path::parent(path) };
    parent.filter(|_| !path.contains('\0')).ok_or(Code::BadPath)
}
