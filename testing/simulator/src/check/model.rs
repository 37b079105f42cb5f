//! The writes that clients make, and what they should do, written without the server's code.

use bytes::Bytes;
use fastrand::Rng;
use zabra_core::limits::MAX_REQUEST_BYTES;
use zabra_core::protocol::{Change, Code, Lifetime, Parents, Reply, Request};
use zabra_core::{Condition, EventKind, Outcome, SessionId, Stat, Zxid};

/// Few, so that clients collide.
pub const KEYS: [&str; 4] = ["/a", "/b", "/c", "/d"];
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
    owner: Option<SessionId>,
}

impl Node {
    /// A node as a server shows it.
    pub fn seen(data: &[u8], stat: &Stat) -> Self {
        let Stat { version, czxid, mzxid, ephemeral_owner: owner, .. } = *stat;
        Self { writer: writer_of_value(data), version, czxid, mzxid, owner }
    }

    pub fn mzxid(&self) -> Zxid {
        self.mzxid
    }
}

/// What one step did to one key, and the version that it left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub key: usize,
    pub kind: EventKind,
    version: u64,
}

/// The steps of a write, or the code and index of the one that failed.
pub type Verdict = Result<Vec<Step>, (Code, u32)>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Model(pub [Option<Node>; KEYS.len()]);

impl Model {
    pub fn write(&mut self, changes: &[Change], session: SessionId, zxid: Zxid) -> Verdict {
        let mut draft = *self;
        let step =
            |(change, index)| draft.step(change, session, zxid).map_err(|code| (code, index));
        let steps = changes.iter().zip(0..).map(step).collect::<Verdict>()?;
        *self = draft;
        Ok(steps)
    }

    /// Deletes a session's nodes, oldest first.
    pub fn close(&mut self, session: SessionId) -> Vec<Step> {
        let mut owned: Vec<(Zxid, usize)> = (0..KEYS.len())
            .filter_map(|key| {
                self.0[key].take_if(|node| node.owner == Some(session)).zip(Some(key))
            })
            .map(|(node, key)| (node.czxid, key))
            .collect();
        owned.sort();
        owned
            .into_iter()
            .map(|(_, key)| Step { key, kind: EventKind::Deleted, version: 0 })
            .collect()
    }

    fn step(&mut self, change: &Change, session: SessionId, zxid: Zxid) -> Result<Step, Code> {
        let (key, writer) = (key_of(change.path()), writer_of(change));
        let cell = &mut self.0[key];
        let kind = match (change, *cell) {
            (Change::Create { .. }, Some(_)) => return Err(Code::NodeExists),
            (Change::Create { lifetime, .. }, None) => {
                let owner = (*lifetime == Lifetime::Ephemeral).then_some(session);
                *cell = Some(Node { writer, version: 0, czxid: zxid, mzxid: zxid, owner });
                EventKind::Created
            }
            (_, None) => return Err(Code::NoNode),
            (Change::Set { condition: Condition::Version(wanted), .. }, Some(node))
                if node.version != *wanted =>
            {
                return Err(Code::ConditionFailed);
            }
            (Change::Set { .. }, Some(node)) => {
                *cell = Some(Node { writer, version: node.version + 1, mzxid: zxid, ..node });
                EventKind::Changed
            }
            _ => {
                *cell = None;
                EventKind::Deleted
            }
        };
        Ok(Step { key, kind, version: cell.map_or(0, |node| node.version) })
    }

    /// One or two changes that would mostly succeed now.
    pub fn invent_write(&self, rng: &mut Rng, id: WriteId, is_huge: bool) -> Vec<Change> {
        let count = if is_huge || rng.u8(..4) == 0 { 2 } else { 1 };
        let value_bytes = if is_huge {
            (MAX_REQUEST_BYTES - empty_write_weight()) / 2
        } else {
            rng.usize(16..48)
        };
        let mut value = vec![PADDING[0]; value_bytes];
        value[..8].copy_from_slice(&(id as u64).to_be_bytes());
        let data = Some(Bytes::from(value));
        let invent = |_| {
            let key = rng.usize(..KEYS.len());
            let (path, data) = (KEYS[key].to_owned(), data.clone());
            match (self.0[key], rng.u8(..10)) {
                (None, 1..) | (Some(_), 0) => Change::Create {
                    path,
                    data,
                    acl: None,
                    lifetime: if rng.bool() { Lifetime::Ephemeral } else { Lifetime::Persistent },
                    is_sequential: false,
                    parents: Parents::MustExist,
                },
                // This condition always holds, and gives a delete somewhere to carry the id.
                (_, 1..=2) => Change::Delete { path, condition: Condition::MaxChildren(id as u64) },
                (Some(node), 3..=4) => {
                    Change::Set { path, data, condition: Condition::Version(node.version) }
                }
                _ => Change::Set { path, data, condition: Condition::Exists },
            }
        };
        (0..count).map(invent).collect()
    }
}

/// Whether `reply` reports `verdict`, reached at `zxid`.
pub fn is_reported(verdict: &Verdict, zxid: Zxid, reply: &Reply) -> bool {
    let agrees = |(step, outcome): (&Step, &Outcome)| match (step.kind, outcome) {
        (EventKind::Created, Outcome::Created(created)) => created.stat.czxid == zxid,
        (EventKind::Changed, Outcome::Set(stat)) => {
            (stat.version, stat.mzxid) == (step.version, zxid)
        }
        (kind, outcome) => (kind, outcome) == (EventKind::Deleted, &Outcome::Deleted),
    };
    match (verdict, reply) {
        (Ok(steps), Reply::Written(outcomes)) => {
            steps.len() == outcomes.len() && steps.iter().zip(outcomes).all(agrees)
        }
        (Err(refusal), Reply::Refused { code, step }) => *refusal == (*code, *step),
        _ => false,
    }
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
