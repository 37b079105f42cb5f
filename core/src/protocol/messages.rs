//! What a client and a server say to each other.
//!
//! A client sends one [`Hello`], then [`Request`]s. The server sends [`Response`]s: a welcome,
//! then one reply per request in the order asked, with events and pongs between them.

use bytes::Bytes;

use super::codec::{cbor_enum, cbor_newtype, cbor_struct};
use super::{Order, Report};
use crate::limits::MAX_REQUEST_BYTES;
use crate::{
    Acl, Condition, Event, Identity, Node, Outcome, Page, Process, SessionId, Stat, Status,
    Version, Zxid,
};

/// The largest frame that a client may send.
pub const MAX_REQUEST_FRAME_BYTES: usize = MAX_REQUEST_BYTES + 1024;

/// The largest frame that a server may send.
pub const MAX_RESPONSE_FRAME_BYTES: usize = 16 << 20;

/// The most bytes of one session's requests that a server works on at a time.
pub const MAX_BYTES_IN_FLIGHT: usize = 4 << 20;

/// The secret that lets a client resume its session.
pub type Password = [u8; 16];

/// The first frame on a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hello {
    /// Starts a session.
    Open { timeout_ms: u32 },
    /// Moves a session to this connection. Writes from its earlier connections then fail.
    Resume { session: SessionId, password: Password, timeout_ms: u32 },
    /// Asks for [`Response::Status`] and nothing more.
    Status,
}
cbor_enum!(Hello {
    0 => Open { timeout_ms },
    1 => Resume { session, password, timeout_ms },
    2 => Status,
});

/// A session that is now bound to this connection.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Welcome {
    pub session: SessionId,
    pub password: Password,
    /// The timeout that the ensemble granted.
    pub timeout_ms: u32,
    /// The server understands the requests of this version.
    pub supports: Version,
    /// The server has no majority, and answers only plain reads. Never so for a native client.
    pub is_read_only: bool,
}
cbor_struct!(Welcome { session, password, timeout_ms; supports, is_read_only });

/// Why a server ends a connection.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Farewell {
    #[error("it has no leader with a majority; start more of the ensemble's servers")]
    NoQuorum,
    #[error("the session has ended")]
    Expired,
    #[error("the session moved to another connection")]
    Moved,
    #[error("it is at its limit of connections or sessions; close some, or raise the limit")]
    Busy,
    #[error("the client reads its replies too slowly")]
    TooSlow,
    #[error("it refused a frame: {0}")]
    BadFrame(String),
}
cbor_enum!(Farewell {
    0 => NoQuorum,
    1 => Expired,
    2 => Moved,
    3 => Busy,
    4 => TooSlow,
    5 => BadFrame(cause),
});

/// A client's name for one of its watches. Watches that share an id hear each event once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WatchId(pub u64);
cbor_newtype!(WatchId);

/// What a watch listens for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum WatchKind {
    /// Once: the node is created, set or deleted.
    Data,
    /// Once: a child is created or deleted, or the node is deleted.
    Children,
    /// Every change to the node and its list of children.
    Persistent,
    /// Every create, set and delete at or below the node.
    Recursive,
}
cbor_enum!(WatchKind { 0 => Data, 1 => Children, 2 => Persistent, 3 => Recursive });

impl WatchKind {
    /// Whether the first event ends the watch.
    pub fn is_one_shot(self) -> bool {
        matches!(self, Self::Data | Self::Children)
    }
}

/// What the client knew when it set a watch that it now restores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seen {
    pub zxid: Zxid,
    /// Whether the node existed.
    pub existed: bool,
}
cbor_struct!(Seen { zxid, existed });

/// What ends a node, other than a delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    Persistent,
    Ephemeral,
    Container,
    Ttl { millis: u64 },
}
cbor_enum!(Lifetime { 0 => Persistent, 1 => Ephemeral, 2 => Container, 3 => Ttl { millis } });

/// What a create does about missing parents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parents {
    MustExist,
    Persistent,
    Containers,
}
cbor_enum!(Parents { 0 => MustExist, 1 => Persistent, 2 => Containers });

/// One step of a write. `data: None` is ZooKeeper's null.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// `acl: None` is open to everyone.
    Create {
        path: String,
        data: Option<Bytes>,
        acl: Option<Vec<Acl>>,
        lifetime: Lifetime,
        is_sequential: bool,
        parents: Parents,
    },
    Set {
        path: String,
        data: Option<Bytes>,
        condition: Condition,
    },
    Delete {
        path: String,
        condition: Condition,
    },
    Check {
        path: String,
        condition: Condition,
    },
    Add {
        path: String,
        amount: i64,
    },
    SetAcl {
        path: String,
        acl: Vec<Acl>,
        condition: Condition,
    },
    /// Fails with `code` if it is reached: a step that a front end could not translate.
    Fail {
        code: Code,
    },
}
cbor_enum!(Change {
    0 => Create { path, data, acl, lifetime, is_sequential, parents },
    1 => Set { path, data, condition },
    2 => Delete { path, condition },
    3 => Check { path, condition },
    4 => Add { path, amount },
    5 => SetAcl { path, acl, condition },
    6 => Fail { code },
});

/// An upper bound on what a step takes on the wire beyond its strings.
const STEP_BYTES: usize = 32;

impl Change {
    pub fn path(&self) -> &str {
        match self {
            Self::Create { path, .. }
            | Self::Set { path, .. }
            | Self::Delete { path, .. }
            | Self::Check { path, .. }
            | Self::Add { path, .. }
            | Self::SetAcl { path, .. } => path,
            Self::Fail { .. } => "",
        }
    }

    pub(crate) fn path_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::Create { path, .. }
            | Self::Set { path, .. }
            | Self::Delete { path, .. }
            | Self::Check { path, .. }
            | Self::Add { path, .. }
            | Self::SetAcl { path, .. } => Some(path),
            Self::Fail { .. } => None,
        }
    }

    /// The length of the value that this step stores.
    pub fn data_len(&self) -> usize {
        match self {
            Self::Create { data: Some(data), .. } | Self::Set { data: Some(data), .. } => {
                data.len()
            }
            _ => 0,
        }
    }

    /// An upper bound on the encoded size.
    pub fn weight(&self) -> usize {
        let acl: &[Acl] = match self {
            Self::Create { acl: Some(acl), .. } | Self::SetAcl { acl, .. } => acl,
            _ => &[],
        };
        let acl_bytes = acl.iter().map(|a| 16 + a.identity.scheme.len() + a.identity.id.len());
        STEP_BYTES + self.path().len() + self.data_len() + acl_bytes.sum::<usize>()
    }
}

/// Which children a listing wants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Listing {
    /// The place to go on from; it is not itself listed.
    pub cursor: Option<u64>,
    pub is_reversed: bool,
    /// `None` is as many as fit in a page; a ZooKeeper connection then gets all the [`Names`].
    pub limit: Option<u32>,
    pub with_data: bool,
}
cbor_struct!(Listing { cursor, is_reversed, limit, with_data });

impl Listing {
    /// The places between which its children lie.
    pub fn places(&self) -> (Option<u64>, Option<u64>) {
        if self.is_reversed { (None, self.cursor) } else { (self.cursor, None) }
    }
}

/// The names of all of a node's children. They share one string, since there may be millions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Names {
    /// A slash follows each.
    joined: String,
    pub parent: Stat,
}
cbor_struct!(Names { joined, parent });

impl Names {
    pub fn new<'a>(names: impl Iterator<Item = &'a str>, parent: Stat) -> Self {
        Self { joined: names.flat_map(|name| [name, "/"]).collect(), parent }
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.joined.split_terminator('/')
    }

    pub fn weight(&self) -> usize {
        self.joined.len()
    }
}

/// A request that one server answers from its own state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Query {
    /// [`Reply::Node`]. Sets no watch on a missing node.
    Get { path: String, watch: Option<WatchId> },
    /// [`Reply::Stat`]. Needs no permission, and sets its watch on a missing node too.
    Exists { path: String, watch: Option<WatchId> },
    /// [`Reply::Page`].
    List { path: String, listing: Listing, watch: Option<WatchId> },
    /// [`Reply::Acl`].
    Acl { path: String },
    /// [`Reply::Count`] of all nodes below `path`.
    CountDescendants { path: String },
    /// [`Reply::Paths`] of this session's ephemeral nodes that start with `prefix`.
    Ephemerals { prefix: String },
    /// [`Reply::Identities`] of this connection.
    WhoAmI,
    /// Adds a `digest` login, `user:password`, to this connection.
    LogIn { login: Bytes },
    /// Sets a watch. With `seen`, first reports what it missed, which ends a one-shot watch.
    Watch { path: String, id: WatchId, kind: WatchKind, with_data: bool, seen: Option<Seen> },
    /// Removes, or only looks for, watches. [`Reply::Count`] says how many there were.
    Unwatch { path: String, id: WatchId, kinds: Vec<WatchKind>, only_look: bool },
    /// [`Reply::Done`]. It holds a place in the order of replies, and serves as `sync`.
    Nothing,
    /// [`Reply::Chunk`] number `index` of a snapshot; zero starts a new one.
    Backup { index: u64, supports: Version },
}
cbor_enum!(Query {
    0 => Get { path, watch },
    1 => Exists { path, watch },
    2 => List { path, listing, watch },
    3 => Acl { path },
    4 => CountDescendants { path },
    5 => Ephemerals { prefix },
    6 => WhoAmI,
    7 => LogIn { login },
    8 => Watch { path, id, kind, with_data, seen },
    9 => Unwatch { path, id, kinds, only_look },
    10 => Nothing,
    11 => Backup { index; supports },
});

impl Query {
    pub fn path(&self) -> &str {
        match self {
            Self::Get { path, .. }
            | Self::Exists { path, .. }
            | Self::List { path, .. }
            | Self::Acl { path }
            | Self::CountDescendants { path }
            | Self::Ephemerals { prefix: path }
            | Self::Watch { path, .. }
            | Self::Unwatch { path, .. } => path,
            Self::WhoAmI | Self::LogIn { .. } | Self::Nothing | Self::Backup { .. } => "",
        }
    }
}

/// Any frame from a client after its [`Hello`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// If `is_linearizable`, it waits for a quorum round begun after it arrived.
    Read { query: Query, is_linearizable: bool },
    /// Applies all `changes` or none. A native session numbers its writes from 1, and has
    /// received the results up to `confirmed`; ZooKeeper sessions leave both zero.
    Write { number: u64, confirmed: u64, changes: Vec<Change> },
    /// Answered by [`Response::Pong`], out of turn, once the leader has confirmed the session.
    Ping { id: u64 },
    /// Ends the session after the requests before it. Answered by [`Farewell::Expired`].
    Close,
    /// [`Reply::Many`]: several reads at one moment, each with its own result.
    ReadMany { queries: Vec<Query> },
    /// The leader's [`Reply::Status`], [`Reply::Report`] or [`Reply::Declined`]. Later requests
    /// wait for that.
    Order(Order),
    /// Answered out of turn by [`Response::Members`], now and at each change.
    FollowMembers,
    /// Says who the client is, for operators. It has no answer.
    Introduce(Box<Process>),
}
cbor_enum!(Request {
    0 => Read { query, is_linearizable },
    1 => Write { number, confirmed, changes },
    2 => Ping { id },
    3 => Close,
    4 => ReadMany { queries },
    5 => Order(order),
    6 => FollowMembers,
    7 => Introduce(process),
});

impl Request {
    /// A read served from the server's own state, without a quorum round.
    pub fn read(query: Query) -> Self {
        Self::Read { query, is_linearizable: false }
    }

    /// An upper bound on the encoded size, which is what limits and windows count.
    pub fn weight(&self) -> usize {
        let of_query = |query: &Query| match query {
            Query::LogIn { login } => STEP_BYTES + login.len(),
            _ => STEP_BYTES + query.path().len(),
        };
        STEP_BYTES
            + match self {
                Self::Read { query, .. } => of_query(query),
                Self::ReadMany { queries } => queries.iter().map(of_query).sum(),
                Self::Write { changes, .. } => changes.iter().map(Change::weight).sum(),
                Self::Order(order) => order.weight(),
                Self::Introduce(process) => STEP_BYTES + process.host.len() + process.command.len(),
                Self::Ping { .. } | Self::Close | Self::FollowMembers => 0,
            }
    }
}

/// Why a request was refused. It is a bare number, so that old clients can read new ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub u32);
cbor_newtype!(Code);

#[allow(non_upper_case_globals, reason = "these are the variants of an open enum")]
impl Code {
    pub const NoNode: Self = Self(1);
    pub const NoParent: Self = Self(2);
    pub const NodeExists: Self = Self(3);
    pub const NotEmpty: Self = Self(4);
    pub const ConditionFailed: Self = Self(5);
    pub const EphemeralParent: Self = Self(6);
    pub const Denied: Self = Self(7);
    pub const BadAcl: Self = Self(8);
    pub const BadPath: Self = Self(9);
    pub const BadCounter: Self = Self(10);
    pub const BadTtl: Self = Self(11);
    pub const TooLarge: Self = Self(12);
    pub const Full: Self = Self(13);
    pub const TooManyWatches: Self = Self(14);
    pub const Overloaded: Self = Self(15);
    pub const BadRequest: Self = Self(16);
    pub const NeedsUpgrade: Self = Self(17);
    pub const ChangeUnderWay: Self = Self(18);
    pub const NoMajority: Self = Self(19);
    pub const QuotaExceeded: Self = Self(20);
    pub const ReadOnly: Self = Self(21);
}

/// The answer to one request. It passes through several queues, so what is large is boxed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// `step` is the index of the change that failed, and zero for a read.
    Refused {
        code: Code,
        step: u32,
    },
    Done,
    Written(Vec<Outcome>),
    Node(Box<Node>),
    Stat(Option<Box<Stat>>),
    Page(Box<Page>),
    Acl {
        acl: Vec<Acl>,
        stat: Box<Stat>,
    },
    Count(u64),
    Paths(Vec<String>),
    Identities(Vec<Identity>),
    /// `None` follows the last chunk.
    Chunk(Option<Bytes>),
    Many(Vec<Part>),
    Status(Box<Status>),
    /// The leader would not carry out an order.
    Declined {
        code: Code,
        reason: String,
    },
    Report(Box<Report>),
    Names(Box<Names>),
}
cbor_enum!(Reply {
    0 => Refused { code, step },
    1 => Done,
    2 => Written(outcomes),
    3 => Node(node),
    4 => Stat(stat),
    5 => Page(page),
    6 => Acl { acl, stat },
    7 => Count(count),
    8 => Paths(paths),
    9 => Identities(identities),
    10 => Chunk(chunk),
    11 => Many(parts),
    12 => Status(status),
    13 => Declined { code, reason },
    14 => Report(report),
    15 => Names(names),
});

/// One result of [`Request::ReadMany`]. It is not a [`Reply`], so that nesting has a bound.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Refused(Code),
    Node(Node),
    Page(Page),
    Names(Names),
}
cbor_enum!(Part { 0 => Refused(code), 1 => Node(node), 2 => Page(page), 3 => Names(names) });

/// An event, and the watch that heard it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Heard {
    pub watch: WatchId,
    pub event: Event,
}
cbor_struct!(Heard { watch, event });

/// Any frame from a server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Response {
    Welcome(Welcome),
    /// The answer to the oldest unanswered request, and the last write applied by then.
    Reply {
        zxid: Zxid,
        reply: Reply,
    },
    /// Everything that one write caused for this connection's watches, in order.
    Events(Vec<Heard>),
    Pong {
        id: u64,
    },
    /// The last frame.
    Farewell(Farewell),
    Status(Box<Status>),
    /// Where clients reach the members of the ensemble named `cluster`.
    Members {
        cluster: Option<u64>,
        addresses: Vec<String>,
    },
}
cbor_enum!(Response {
    0 => Welcome(welcome),
    1 => Reply { zxid, reply },
    2 => Events(events),
    3 => Pong { id },
    4 => Farewell(reason),
    5 => Status(status),
    6 => Members { cluster, addresses },
});
