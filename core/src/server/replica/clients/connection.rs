//! One client's connection: its unanswered requests, and what is to be sent to it.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;

use super::load::{Load, OWN_BYTES};
use super::records::ClientRecord;
use crate::protocol::codec::{cbor_newtype, cbor_struct};
use crate::protocol::{
    Heard, MAX_BYTES_IN_FLIGHT, Part, Password, Query, Reply, Report, Request, Response,
};
use crate::server::state::access::Credentials;
use crate::server::state::entry::Attach;
use crate::{Node, Page, SessionId, Zxid};

/// A request counts as at least this many bytes, so one window bounds both count and size.
const MIN_CHARGE: usize = 4 << 10;

/// Past this many bytes that the client has yet to take, its reads wait.
const PAUSE_BACKLOG_BYTES: usize = 1 << 20;
/// Past this many, which only events and reads that cannot wait can reach, it is cut off.
const MAX_BACKLOG_BYTES: usize = 32 << 20;

/// Names a connection within one run of one server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub u64);
cbor_newtype!(ConnectionId);

/// The connection that gave an order, and its hold on its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sender {
    pub connection: ConnectionId,
    pub session: SessionId,
    pub generation: u64,
}
cbor_struct!(Sender { connection, session, generation });

/// Which guarantees a connection's front end offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Native,
    ZooKeeper {
        /// The last zxid that the client has seen.
        seen: Zxid,
        /// Without a majority, it would rather read stale data than be turned away.
        accepts_read_only: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Caller {
    pub address: IpAddr,
    /// From a verified client certificate; it becomes an `x509` identity.
    pub certified_name: Option<String>,
    pub dialect: Dialect,
}

pub enum ClientInput {
    /// With `resumes`, `password` is that session's; otherwise a fresh random one for the new.
    Hello {
        caller: Caller,
        resumes: Option<SessionId>,
        password: Password,
        timeout_ms: u32,
    },
    Requests(Vec<Request>),
    /// The front end has verified this identity, which counts for the requests that follow.
    Proved {
        identity: crate::Identity,
        is_super: bool,
    },
    /// The port that the client connects from, for operators.
    Port(u16),
    /// The client has taken this much of what deliveries weighed.
    Drained(usize),
    /// The connection is gone. Its session lives on.
    Gone,
}

/// Frames for one connection. Nothing follows a [`Response::Farewell`].
#[derive(Debug, Default)]
pub struct Delivery {
    pub responses: Vec<Response>,
    /// The [`charge`] of the requests that these answer.
    pub settled: usize,
    /// Roughly their size, to be given back with [`ClientInput::Drained`].
    pub weight: usize,
}

/// What a request counts against its connection's window until it is answered.
pub fn charge(request: &Request) -> usize {
    request.weight().clamp(MIN_CHARGE, MAX_BYTES_IN_FLIGHT)
}

pub enum Phase {
    /// The server has no quorum yet, but may have one soon.
    Waiting {
        attach: Attach,
    },
    /// Its session's entry is on its way through the log.
    Attaching,
    Attached {
        session: SessionId,
        generation: u64,
        timeout: Duration,
    },
    /// It has no session in the ensemble, and reads what this server has until a leader appears.
    ReadOnly,
}

pub enum Work {
    /// `after` is the confirmation that it waits for, or zero.
    Read {
        query: Query,
        after: u64,
    },
    ReadMany(Vec<Query>),
    /// Its entry is on its way through the log. The next leader may need it again, and a copy
    /// costs least when it is encoded.
    Write {
        encoded: Vec<u8>,
        weight: usize,
    },
    Close,
    /// It waits for the leader's answer.
    Order,
    /// The answer is known already.
    Ready(Reply),
}

pub struct Queued {
    pub work: Work,
    pub charge: usize,
    /// When it came, in the meter's time.
    pub since: u64,
}

pub struct Connection {
    pub dialect: Dialect,
    pub credentials: Credentials,
    pub phase: Phase,
    pub record: ClientRecord,
    /// In the order of arrival.
    pub queue: VecDeque<Queued>,
    /// The requests that wait for the queue to empty: behind an order, or from a write that
    /// follows heavy reads. The connection's window bounds them.
    pub held: VecDeque<Request>,
    pub follows_members: bool,
    pub outbox: Delivery,
    /// What the write being applied has caused so far.
    pub events: Vec<Heard>,
    /// A snapshot being read, and the index of its next chunk.
    pub backup: Option<(Box<dyn Iterator<Item = Bytes> + Send>, u64)>,
    pub is_active: bool,
    pub is_in_line: bool,
    pub awaits_release: bool,
    /// How much of its backlog counts against the whole server.
    pub shared_bytes: usize,
    /// When it last took something, or had little to take.
    pub drained_at: Duration,
    backlog: usize,
}

impl Connection {
    pub fn new(caller: Caller, phase: Phase, now: u64) -> Self {
        let mut credentials = Credentials::new(caller.address);
        if let Some(name) = caller.certified_name {
            credentials.prove(crate::Identity::new("x509", name));
        }
        Self {
            dialect: caller.dialect,
            credentials,
            phase,
            record: ClientRecord::new(now),
            queue: VecDeque::new(),
            held: VecDeque::new(),
            follows_members: false,
            outbox: Delivery::default(),
            events: Vec::new(),
            backup: None,
            is_active: false,
            is_in_line: false,
            awaits_release: false,
            shared_bytes: 0,
            drained_at: Duration::ZERO,
            backlog: 0,
        }
    }

    pub fn is_native(&self) -> bool {
        self.dialect == Dialect::Native
    }

    /// Holds `requests`, but for the pings, which it returns.
    pub fn hold(&mut self, requests: VecDeque<Request>) -> VecDeque<Request> {
        let (pings, mut others) =
            requests.into_iter().partition(|it| matches!(it, Request::Ping { .. }));
        self.held.append(&mut others);
        pings
    }

    pub fn awaits_order(&self) -> bool {
        matches!(self.queue.back(), Some(Queued { work: Work::Order, .. }))
    }

    pub fn session(&self) -> Option<SessionId> {
        match self.phase {
            Phase::Attached { session, .. } => Some(session),
            _ => None,
        }
    }

    /// Rule: nothing is answered without a leader, since nothing then bounds how stale it is.
    pub fn is_served(&self, has_leader: bool) -> bool {
        has_leader || matches!(self.phase, Phase::ReadOnly)
    }

    pub fn respond(&mut self, response: Response, settled: usize) {
        let weight = weight_of(&response);
        self.backlog += weight;
        self.outbox.weight += weight;
        self.outbox.settled += settled;
        self.outbox.responses.push(response);
    }

    pub fn drained(&mut self, weight: usize, now: Duration) {
        (self.backlog, self.drained_at) = (self.backlog.saturating_sub(weight), now);
    }

    /// Brings its part of the server's count up to date.
    pub fn recount(&mut self, load: &mut Load, now: Duration) {
        if self.shared_bytes == 0 {
            self.drained_at = now;
        }
        let shared = self.backlog.saturating_sub(OWN_BYTES);
        load.recount(std::mem::replace(&mut self.shared_bytes, shared), shared);
    }

    pub fn is_backed_up(&self, load: &Load) -> bool {
        self.backlog > if load.is_short_of_memory() { OWN_BYTES } else { PAUSE_BACKLOG_BYTES }
    }

    pub fn is_overrun(&self) -> bool {
        self.backlog > MAX_BACKLOG_BYTES
    }
}

/// What any frame, or any item of one, is taken to cost beyond its strings.
pub const ITEM_BYTES: usize = 128;

pub fn weight_of_node(node: Option<&Node>) -> usize {
    ITEM_BYTES + node.map_or(0, |node| node.data.len())
}

pub fn weight_of_event(heard: &Heard) -> usize {
    heard.event.path.len() + weight_of_node(heard.event.node.as_ref())
}

fn weight_of_page(page: &Page) -> usize {
    page.children.iter().map(|child| child.name.len() + weight_of_node(child.node.as_ref())).sum()
}

pub fn weight_of_part(part: &Part) -> usize {
    match part {
        Part::Refused(_) => ITEM_BYTES,
        Part::Node(node) => weight_of_node(Some(node)),
        Part::Page(page) => ITEM_BYTES + weight_of_page(page),
        Part::Names(names) => ITEM_BYTES + names.weight(),
    }
}

fn weight_of_report(report: &Report) -> usize {
    match report {
        Report::Sessions { sessions, .. } => sessions.len() * 8 * ITEM_BYTES,
        Report::HasEnded(_) => 0,
        Report::Processes(processes) => processes.len() * 4 * ITEM_BYTES,
        Report::Quotas(quotas) => quotas.iter().map(|quota| ITEM_BYTES + quota.path.len()).sum(),
    }
}

fn weight_of(response: &Response) -> usize {
    ITEM_BYTES
        + match response {
            Response::Events(events) => events.iter().map(weight_of_event).sum(),
            Response::Members { addresses, .. } => addresses.len() * ITEM_BYTES,
            Response::Reply { reply, .. } => match reply {
                Reply::Status(status) => status.members.len() * ITEM_BYTES,
                Reply::Report(report) => weight_of_report(report),
                Reply::Node(node) => node.data.len(),
                Reply::Page(page) => weight_of_page(page),
                Reply::Names(names) => names.weight(),
                Reply::Many(parts) => parts.iter().map(weight_of_part).sum(),
                Reply::Written(outcomes) => outcomes.len() * ITEM_BYTES,
                Reply::Paths(paths) => paths.iter().map(|path| ITEM_BYTES + path.len()).sum(),
                Reply::Acl { acl, .. } => {
                    acl.iter().map(|entry| ITEM_BYTES + entry.identity.id.len()).sum()
                }
                Reply::Chunk(Some(chunk)) => chunk.len(),
                _ => 0,
            },
            _ => 0,
        }
}
