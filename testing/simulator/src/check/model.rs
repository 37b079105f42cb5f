//! The writes that clients make, and what they should do, written without the server's code.

use bytes::Bytes;
use fastrand::Rng;
use zabra_core::limits::MAX_REQUEST_BYTES;
use zabra_core::protocol::{Change, Code, Lifetime, Parents, Reply, Request};
use zabra_core::{
    Acl, Condition, EventKind, Identity, Outcome, Permissions, SessionId, Stat, Version, Zxid,
};

/// Few, so that clients collide.
pub const KEYS: [&str; 4] = ["/a", "/b", "/c", "/d"];
/// A container of sequential, ephemeral nodes.
pub const QUEUE: &str = "/q";
const ITEM_PREFIX: &str = "/q/n";
/// Limits the queue's nodes, itself included.
const QUOTA: &str = "/zookeeper/quota/q/zookeeper_limits";
const QUOTA_FOLDER: &str = "/zookeeper/quota/q";
const QUOTA_TEXT: &[u8] = b";countHardLimit=";
/// What follows the write's id in every value.
pub const PADDING: &[u8] = b"........";

/// Numbers all writes of a run. Each change carries its write's, so the log shows whose it is.
pub type WriteId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    writer: WriteId,
    version: u64,
    czxid: Zxid,
    mzxid: Zxid,
    mtime: u64,
    owner: Option<SessionId>,
}

impl Node {
    /// A node as a server shows it.
    pub fn seen(data: &[u8], stat: &Stat) -> Self {
        let Stat { version, czxid, mzxid, mtime, ephemeral_owner: owner, .. } = *stat;
        Self { writer: writer_of_value(data), version, czxid, mzxid, mtime, owner }
    }

    pub fn mzxid(&self) -> Zxid {
        self.mzxid
    }
}

/// What a key was created with, and no read shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Terms {
    ttl_ms: Option<u64>,
    /// The only client that its ACL lets set it.
    sole_writer: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Key(usize),
    Queue,
    /// The queue's child with this number.
    Item(u64),
    /// The node that lists the members.
    Config,
    Quota,
    QuotaFolder,
}

impl Place {
    pub fn path(self) -> String {
        match self {
            Self::Key(key) => KEYS[key].to_owned(),
            Self::Config => "/zookeeper/config".to_owned(),
            Self::Quota => QUOTA.to_owned(),
            Self::QuotaFolder => QUOTA_FOLDER.to_owned(),
            Self::Queue => QUEUE.to_owned(),
            Self::Item(number) => format!("{ITEM_PREFIX}{number:010}"),
        }
    }
}

/// What one step did to one node, and the version that it left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub place: Place,
    pub kind: EventKind,
    version: u64,
}

impl Step {
    pub fn new(place: Place, kind: EventKind) -> Self {
        Self { place, kind, version: 0 }
    }
}

/// The steps of a write, or the code and index of the change that failed.
pub type Verdict = Result<Vec<Step>, (Code, u32)>;

/// Who writes, and when.
pub struct Author {
    pub session: SessionId,
    pub client: Option<usize>,
    pub zxid: Zxid,
    pub time_ms: u64,
    pub version: Version,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Queue {
    next_number: u64,
    items: Vec<(u64, SessionId, Zxid)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Model {
    pub keys: [Option<Node>; KEYS.len()],
    terms: [Terms; KEYS.len()],
    queue: Option<Queue>,
    quota: Option<usize>,
    has_quota_folder: bool,
}

impl Model {
    pub fn has_queue(&self) -> bool {
        self.queue.is_some()
    }

    pub fn write(&mut self, changes: &[Change], author: &Author) -> Verdict {
        let (mut draft, mut steps) = (self.clone(), Vec::new());
        for (change, index) in changes.iter().zip(0..) {
            let step = match change.path().strip_prefix(ITEM_PREFIX) {
                Some("") => Ok(draft.enqueue(author, &mut steps)),
                Some(number) => draft.dequeue(number.parse().expect("an item's number")),
                None if change.path() == QUOTA => draft.change_quota(change, &mut steps),
                None => draft.change_key(change, author),
            };
            steps.push(step.map_err(|code| (code, index))?);
        }
        let (before, after) = (self.queue_nodes(), draft.queue_nodes());
        let is_over = self.quota.is_some_and(|limit| after > before.max(limit));
        // Items are ephemeral, so a write that takes one out may put another in.
        let takes_out =
            |it: &Step| matches!((it.place, it.kind), (Place::Item(_), EventKind::Deleted));
        if is_over && author.version > Version::FIRST && !steps.iter().any(takes_out) {
            let first = changes.iter().position(|change| change.path() == ITEM_PREFIX);
            return Err((Code::QuotaExceeded, first.expect("the queue grew") as u32));
        }
        *self = draft;
        Ok(steps)
    }

    /// Deletes a session's oldest `count` nodes, and those as old as the last of them.
    pub fn close(&mut self, session: SessionId, count: usize) -> Vec<Step> {
        let keys = self.keys.iter().enumerate().filter_map(|(key, node)| {
            node.filter(|node| node.owner == Some(session))
                .map(|node| (node.czxid, Place::Key(key)))
        });
        let items = self.queue.iter().flat_map(|queue| &queue.items);
        let items = items.filter(|(_, owner, _)| *owner == session);
        let mut owned: Vec<(Zxid, Place)> =
            keys.chain(items.map(|(number, _, czxid)| (*czxid, Place::Item(*number)))).collect();
        owned.sort_by_key(|(czxid, _)| *czxid);
        if let Some(&(last, _)) = owned.get(count - 1) {
            owned.retain(|(czxid, _)| *czxid <= last);
        }
        for (_, place) in &owned {
            match *place {
                Place::Key(key) => self.keys[key] = None,
                Place::Item(number) => _ = self.dequeue(number),
                _ => unreachable!("no session owns {place:?}"),
            }
        }
        owned.into_iter().map(|(_, place)| Step::new(place, EventKind::Deleted)).collect()
    }

    /// Deletes the queue if it is empty, or a key if its time to live has passed.
    pub fn reap(&mut self, path: &str, time_ms: u64) -> Option<Step> {
        let place = if path == QUEUE {
            self.queue.take_if(|queue| queue.items.is_empty()).map(|_| Place::Queue)
        } else {
            let (key, ttl_ms) = (key_of(path), self.terms[key_of(path)].ttl_ms?);
            self.keys[key].take_if(|node| node.mtime + ttl_ms <= time_ms).map(|_| Place::Key(key))
        };
        place.map(|place| Step::new(place, EventKind::Deleted))
    }

    fn queue_nodes(&self) -> usize {
        self.queue.as_ref().map_or(0, |queue| 1 + queue.items.len())
    }

    fn change_quota(&mut self, change: &Change, steps: &mut Vec<Step>) -> Result<Step, Code> {
        let Change::Create { data: Some(data), .. } = change else {
            return self
                .quota
                .take()
                .map(|_| Step::new(Place::Quota, EventKind::Deleted))
                .ok_or(Code::NoNode);
        };
        if self.quota.is_some() {
            return Err(Code::NodeExists);
        }
        if !std::mem::replace(&mut self.has_quota_folder, true) {
            steps.push(Step::new(Place::QuotaFolder, EventKind::Created));
        }
        self.quota = data.last().map(|digit| usize::from(digit - b'0'));
        Ok(Step::new(Place::Quota, EventKind::Created))
    }

    fn enqueue(&mut self, author: &Author, steps: &mut Vec<Step>) -> Step {
        steps.extend(self.queue.is_none().then_some(Step::new(Place::Queue, EventKind::Created)));
        let Queue { next_number, items } = self.queue.get_or_insert_default();
        items.push((*next_number, author.session, author.zxid));
        *next_number += 1;
        Step::new(Place::Item(*next_number - 1), EventKind::Created)
    }

    fn dequeue(&mut self, number: u64) -> Result<Step, Code> {
        let items = &mut self.queue.as_mut().ok_or(Code::NoNode)?.items;
        items.remove(items.iter().position(|item| item.0 == number).ok_or(Code::NoNode)?);
        Ok(Step::new(Place::Item(number), EventKind::Deleted))
    }

    fn change_key(&mut self, change: &Change, author: &Author) -> Result<Step, Code> {
        let (key, writer) = (key_of(change.path()), writer_of(change));
        let (cell, terms) = (&mut self.keys[key], &mut self.terms[key]);
        let (mzxid, mtime) = (author.zxid, author.time_ms);
        let kind = match (change, *cell) {
            (Change::Create { .. }, Some(_)) => return Err(Code::NodeExists),
            (Change::Create { lifetime, acl, .. }, None) => {
                let owner = (*lifetime == Lifetime::Ephemeral).then_some(author.session);
                *cell = Some(Node { writer, version: 0, czxid: mzxid, mzxid, mtime, owner });
                terms.sole_writer = author.client.filter(|_| acl.is_some());
                terms.ttl_ms =
                    if let Lifetime::Ttl { millis } = lifetime { Some(*millis) } else { None };
                EventKind::Created
            }
            (_, None) => return Err(Code::NoNode),
            (Change::Set { .. }, _)
                if terms.sole_writer.is_some_and(|it| Some(it) != author.client) =>
            {
                return Err(Code::Denied);
            }
            (Change::Set { condition: Condition::Version(wanted), .. }, Some(node))
                if node.version != *wanted =>
            {
                return Err(Code::ConditionFailed);
            }
            (Change::Set { .. }, Some(node)) => {
                *cell = Some(Node { writer, version: node.version + 1, mzxid, mtime, ..node });
                EventKind::Changed
            }
            _ => {
                *cell = None;
                EventKind::Deleted
            }
        };
        Ok(Step { place: Place::Key(key), kind, version: cell.map_or(0, |node| node.version) })
    }

    /// One or two changes that would mostly succeed now.
    pub fn invent_write(&self, rng: &mut Rng, id: WriteId, is_huge: bool) -> Vec<Change> {
        if rng.u8(..40) == 0 {
            return vec![self.invent_quota_change(rng, id)];
        }
        let count = if is_huge || rng.u8(..4) == 0 { 2 } else { 1 };
        let value_bytes = if is_huge {
            (MAX_REQUEST_BYTES - empty_write_weight()) / 2
        } else {
            rng.usize(16..48)
        };
        let mut value = vec![PADDING[0]; value_bytes];
        value[..8].copy_from_slice(&(id as u64).to_be_bytes());
        // A huge write has no byte to spare for an ACL or a longer path.
        (0..count).map(|_| self.invent_change(rng, id, value.clone().into(), !is_huge)).collect()
    }

    fn invent_quota_change(&self, rng: &mut Rng, id: WriteId) -> Change {
        let path = QUOTA.to_owned();
        if self.quota.is_some() {
            return Change::Delete { path, condition: Condition::MaxChildren(id as u64) };
        }
        let value = [&(id as u64).to_be_bytes(), PADDING, QUOTA_TEXT, &[rng.u8(b'1'..=b'3')]];
        Change::Create {
            path,
            data: Some(value.concat().into()),
            acl: None,
            lifetime: Lifetime::Persistent,
            is_sequential: false,
            parents: Parents::Persistent,
        }
    }

    fn invent_change(&self, rng: &mut Rng, id: WriteId, value: Bytes, has_room: bool) -> Change {
        // This condition always holds, and gives a delete somewhere to carry the id.
        let delete = |path| Change::Delete { path, condition: Condition::MaxChildren(id as u64) };
        let data = Some(value);
        if has_room && rng.u8(..6) == 0 {
            let oldest = self.queue.as_ref().and_then(|queue| queue.items.first());
            let (path, acl, lifetime) = (ITEM_PREFIX.to_owned(), None, Lifetime::Ephemeral);
            return match oldest.filter(|_| rng.u8(..4) > 0) {
                Some((number, ..)) => delete(Place::Item(*number).path()),
                None => Change::Create {
                    path,
                    data,
                    acl,
                    lifetime,
                    is_sequential: true,
                    parents: Parents::Containers,
                },
            };
        }
        let key = rng.usize(..KEYS.len());
        let path = KEYS[key].to_owned();
        match (self.keys[key], rng.u8(..10)) {
            (None, 1..) | (Some(_), 0) => Change::Create {
                path,
                data,
                acl: (has_room && rng.u8(..4) == 0).then(|| {
                    let creator = Acl::new(Identity::new("auth", ""), Permissions::ALL);
                    vec![Acl::anyone(Permissions::READ), creator]
                }),
                lifetime: match rng.u8(..5) {
                    0 => Lifetime::Ttl { millis: rng.u64(50..500) },
                    1..=2 => Lifetime::Ephemeral,
                    _ => Lifetime::Persistent,
                },
                is_sequential: false,
                parents: Parents::MustExist,
            },
            (_, 1..=2) => delete(path),
            (Some(node), 3..=4) => {
                Change::Set { path, data, condition: Condition::Version(node.version) }
            }
            _ => Change::Set { path, data, condition: Condition::Exists },
        }
    }
}

/// Whether `reply` reports `verdict`, reached at `zxid`.
pub fn is_reported(verdict: &Verdict, zxid: Zxid, reply: &Reply) -> bool {
    let agrees = |(step, outcome): (&Step, &Outcome)| match (step.kind, outcome) {
        (EventKind::Created, Outcome::Created(created)) => {
            created.stat.czxid == zxid && created.path == step.place.path()
        }
        (EventKind::Changed, Outcome::Set(stat)) => {
            (stat.version, stat.mzxid) == (step.version, zxid)
        }
        (kind, outcome) => (kind, outcome) == (EventKind::Deleted, &Outcome::Deleted),
    };
    match (verdict, reply) {
        (Ok(steps), Reply::Written(outcomes)) => {
            // A parent that was made on the way has no outcome of its own.
            let asked = steps
                .iter()
                .filter(|step| !matches!(step.place, Place::Queue | Place::QuotaFolder));
            asked.clone().count() == outcomes.len() && asked.zip(outcomes).all(agrees)
        }
        (Err(refusal), Reply::Refused { code, step }) => *refusal == (*code, *step),
        _ => false,
    }
}

pub fn login_of(client: usize) -> Bytes {
    format!("{client}:secret").into()
}

/// The client whose login gave `identity`.
pub fn client_of(identity: &Identity) -> Option<usize> {
    identity.id.split_once(':')?.0.parse().ok()
}

pub fn key_of(path: &str) -> usize {
    KEYS.iter().position(|key| *key == path).unwrap_or_else(|| panic!("no client uses {path}"))
}

pub fn writer_of(change: &Change) -> WriteId {
    match change {
        Change::Create { data: Some(data), .. } | Change::Set { data: Some(data), .. } => {
            writer_of_value(data)
        }
        Change::Delete { condition: Condition::MaxChildren(id), .. } => *id as WriteId,
        other => panic!("no client wrote {other:?}"),
    }
}

fn writer_of_value(data: &[u8]) -> WriteId {
    u64::from_be_bytes(*data.first_chunk().expect("every value starts with an id")) as WriteId
}

/// The weight of a write of two empty values.
fn empty_write_weight() -> usize {
    let set = Change::Set { path: KEYS[0].to_owned(), data: None, condition: Condition::Exists };
    Request::Write { number: 0, confirmed: 0, changes: vec![set; 2] }.weight()
}
