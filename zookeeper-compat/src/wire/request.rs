//! From a client's packets to the server's requests.

use bytes::Bytes;
use zabra_core::limits::MAX_PATH_BYTES;
use zabra_core::protocol::{
    Change, Code, Lifetime, Listing, Parents, Query, Request, Seen, WatchId, WatchKind,
};
use zabra_core::{Acl, Condition, Zxid};

use super::{CONFIG_NODE, Fault, Opcode};
use crate::jute::{Malformed, Reader};

/// ZooKeeper tells a connection of an event once, however many of its watches heard it.
const WATCH: WatchId = WatchId(0);

const MAX_TTL_MILLIS: i64 = (1 << 40) - 1;

/// A request whose reply is still to come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Awaited {
    /// The client's number for the request.
    pub xid: i32,
    /// What the client asked for.
    pub opcode: Opcode,
    pub(super) shape: Shape,
}

impl Awaited {
    /// Whether it restores a watch from the client's last connection.
    pub fn restores_watch(&self) -> bool {
        self.shape == Shape::Fragment
    }

    /// Whether it is the request to end the session.
    pub fn is_close(&self) -> bool {
        self.opcode == Opcode::CLOSE_SESSION
    }
}

/// What it takes to encode a reply, beyond the opcode.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Plain,
    /// A read of the config node, which has a `Stat` of its own.
    Config,
    /// The answer is this error, and the request only holds its place.
    Failure(Fault),
    /// One of the many requests that one packet became; only the last is answered.
    Fragment,
    /// The path of a sync.
    Echo(Box<str>),
    /// The server's next token in a SASL login.
    Token(Box<[u8]>),
    /// The kind of result that each step of a multi has.
    Steps(Box<[Opcode]>),
    /// For each part of a multi-read, whether it reads the config node.
    Parts(Box<[bool]>),
}

/// What a connection does after a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// It reads on.
    Continue,
    /// It reads no more, and closes once this packet is answered.
    Finish,
}

/// Requests to submit together, and the replies that they will get.
#[derive(Debug, Default)]
pub struct Batch {
    /// In the order that the client sent them.
    pub requests: Vec<Request>,
    /// One for each request but the pings, which are answered out of turn.
    pub awaited: Vec<Awaited>,
}

impl Batch {
    /// Makes room for `packets` ordinary packets.
    pub fn with_capacity(packets: usize) -> Self {
        Self { requests: Vec::with_capacity(packets), awaited: Vec::with_capacity(packets) }
    }

    /// Adds a `reconfig`, on a port that allows it. `body` follows the packet's header.
    pub fn push_reconfig(&mut self, xid: i32, body: &mut Reader) -> Next {
        let (request, shape) = match super::reconfig::order(body) {
            Ok(order) => (Request::Order(order), Shape::Config),
            Err(fault) => (Request::read(Query::Nothing), Shape::Failure(fault)),
        };
        self.requests.push(request);
        self.awaited.push(Awaited { xid, opcode: Opcode::RECONFIG, shape });
        Next::Continue
    }

    /// Adds what `packet` asks for.
    ///
    /// # Errors
    /// If it lacks a header, so that it cannot even be refused.
    pub fn push(&mut self, packet: &[u8]) -> Result<Next, Malformed> {
        let mut body = Reader::new(packet);
        let (xid, opcode) = (body.int()?, Opcode(body.int()?));
        if opcode == Opcode::PING {
            self.requests.push(Request::Ping { id: 0 });
            return Ok(Next::Continue);
        }
        let translated = match opcode {
            Opcode::SET_WATCHES | Opcode::SET_WATCHES2 => {
                restored_watches(opcode, &mut body).map(|watches| {
                    for watch in watches {
                        self.requests.push(Request::read(watch));
                        self.awaited.push(Awaited { xid, opcode, shape: Shape::Fragment });
                    }
                    (Request::read(Query::Nothing), Shape::Plain)
                })
            }
            _ => translate(opcode, &mut body),
        };
        let (request, shape) = translated
            .unwrap_or_else(|fault| (Request::read(Query::Nothing), Shape::Failure(fault)));
        let is_last = opcode == Opcode::CLOSE_SESSION
            || matches!(shape, Shape::Failure(Fault::Unimplemented | Fault::AuthFailed));
        self.requests.push(request);
        self.awaited.push(Awaited { xid, opcode, shape });
        Ok(if is_last { Next::Finish } else { Next::Continue })
    }

    /// Adds the answer to a SASL packet.
    pub fn answer_sasl(&mut self, xid: i32, token: Option<Vec<u8>>) {
        self.answer(xid, Opcode::SASL, token.map_or(Shape::Plain, |it| Shape::Token(it.into())));
    }

    /// Adds the refusal of a client that has not logged in, which ends its connection.
    pub fn refuse(&mut self, xid: i32, opcode: Opcode, fault: Fault) -> Next {
        self.answer(xid, opcode, Shape::Failure(fault));
        Next::Finish
    }

    fn answer(&mut self, xid: i32, opcode: Opcode, shape: Shape) {
        self.requests.push(Request::read(Query::Nothing));
        self.awaited.push(Awaited { xid, opcode, shape });
    }
}

fn translate(opcode: Opcode, body: &mut Reader) -> Result<(Request, Shape), Fault> {
    Ok(match opcode {
        Opcode::CREATE | Opcode::CREATE2 | Opcode::CREATE_CONTAINER | Opcode::CREATE_TTL => {
            (write(vec![create(opcode, body, false)?]), Shape::Plain)
        }
        Opcode::DELETE | Opcode::SET_DATA | Opcode::SET_ACL | Opcode::CHECK => {
            (write(vec![change(opcode, body)?]), Shape::Plain)
        }
        // ZooKeeper checks no ACL for it, which would let anyone delete any empty node.
        Opcode::DELETE_CONTAINER => {
            let delete = Change::Delete { path: text(body)?, condition: Condition::Exists };
            (write(vec![delete]), Shape::Plain)
        }
        Opcode::MULTI => multi(body)?,
        Opcode::MULTI_READ => multi_read(body)?,
        Opcode::SYNC => {
            let path = text(body)?;
            if path.len() > MAX_PATH_BYTES {
                return Err(Fault::BadArguments);
            }
            // The path waits here for its reply. Looking for no watches on it does nothing, but
            // makes the session's window weigh it.
            let echo = Shape::Echo(path.as_str().into());
            let query = Query::Unwatch { path, id: WATCH, kinds: Vec::new(), only_look: true };
            (Request::Read { query, is_linearizable: true }, echo)
        }
        Opcode::CLOSE_SESSION => (Request::Close, Shape::Plain),
        _ => {
            let query = query(opcode, body)?;
            let shape = if query.path() == CONFIG_NODE { Shape::Config } else { Shape::Plain };
            (Request::read(query), shape)
        }
    })
}

fn query(opcode: Opcode, body: &mut Reader) -> Result<Query, Fault> {
    Ok(match opcode {
        Opcode::GET_DATA => {
            Query::Get { path: readable(body)?, watch: body.bool()?.then_some(WATCH) }
        }
        Opcode::EXISTS => {
            let (path, watch) = (readable(body)?, body.bool()?.then_some(WATCH));
            if path.contains('\0') {
                return Err(Fault::BadArguments);
            }
            Query::Exists { path, watch }
        }
        Opcode::GET_CHILDREN | Opcode::GET_CHILDREN2 => {
            let (path, watch) = (readable(body)?, body.bool()?.then_some(WATCH));
            Query::List { path, listing: Listing::default(), watch }
        }
        Opcode::GET_ACL => Query::Acl { path: readable(body)? },
        Opcode::GET_ALL_CHILDREN_NUMBER => Query::CountDescendants { path: text(body)? },
        Opcode::GET_EPHEMERALS => {
            let prefix = text(body)?;
            let is_everything = matches!(prefix.trim(), "" | "/");
            Query::Ephemerals { prefix: if is_everything { "/".into() } else { prefix } }
        }
        Opcode::WHO_AM_I => Query::WhoAmI,
        Opcode::ADD_WATCH => {
            let path = text(body)?;
            match body.int()? {
                0 => watch(path, WatchKind::Persistent, None),
                1 => watch(path, WatchKind::Recursive, None),
                _ => return Err(Fault::Marshalling),
            }
        }
        Opcode::CHECK_WATCHES | Opcode::REMOVE_WATCHES => {
            let (path, kinds) = (text(body)?, watch_kinds(body.int()?)?);
            Query::Unwatch { path, id: WATCH, kinds, only_look: opcode == Opcode::CHECK_WATCHES }
        }
        Opcode::AUTH => {
            let (_kind, scheme, login) = (body.int()?, body.string()?, value(body)?);
            match (&*scheme, login) {
                ("digest", Some(login)) => Query::LogIn { login },
                // Every connection has its address as an identity from the start.
                ("ip", _) => Query::Nothing,
                _ => return Err(Fault::AuthFailed),
            }
        }
        Opcode::SASL => Query::Nothing,
        Opcode::RECONFIG => return Err(Fault::ReconfigDisabled),
        _ => return Err(Fault::Unimplemented),
    })
}

fn change(opcode: Opcode, body: &mut Reader) -> Result<Change, Fault> {
    let path = text(body)?;
    Ok(match opcode {
        Opcode::SET_DATA => Change::Set { path, data: value(body)?, condition: version(body)? },
        Opcode::SET_ACL => Change::SetAcl { path, acl: body.acl()?, condition: version(body)? },
        Opcode::DELETE => Change::Delete { path, condition: version(body)? },
        _ => Change::Check { path, condition: version(body)? },
    })
}

/// Alone, a create makes a container by its opcode. In a multi, it does so by its flags.
fn create(opcode: Opcode, body: &mut Reader, is_in_multi: bool) -> Result<Change, Fault> {
    const EPHEMERAL: i32 = 1;
    const SEQUENTIAL: i32 = 2;
    const EPHEMERAL_SEQUENTIAL: i32 = 3;
    const CONTAINER: i32 = 4;
    const TTL: i32 = 5;
    const SEQUENTIAL_TTL: i32 = 6;

    let (path, data, acl, flags) = (text(body)?, value(body)?, body.acl()?, body.int()?);
    let ttl = if opcode == Opcode::CREATE_TTL { Some(body.long()?) } else { None };
    let is_container =
        if is_in_multi { flags == CONTAINER } else { opcode == Opcode::CREATE_CONTAINER };
    let lifetime = match (flags, ttl) {
        (TTL | SEQUENTIAL_TTL, Some(millis @ 1..=MAX_TTL_MILLIS)) => {
            Lifetime::Ttl { millis: millis.cast_unsigned() }
        }
        (0..=CONTAINER, None) if is_container => Lifetime::Container,
        (EPHEMERAL | EPHEMERAL_SEQUENTIAL, None) => Lifetime::Ephemeral,
        (0..=CONTAINER, None) => Lifetime::Persistent,
        (..0 | 7.., None) if is_in_multi => return Err(Fault::Marshalling),
        _ => return Ok(Change::Fail { code: Code::BadRequest }),
    };
    let is_sequential = matches!(flags, SEQUENTIAL | EPHEMERAL_SEQUENTIAL | SEQUENTIAL_TTL);
    let parents = Parents::MustExist;
    let acl = Some(acl).filter(|acl| !Acl::is_open(acl));
    Ok(Change::Create { path, data, acl, lifetime, is_sequential, parents })
}

fn multi(body: &mut Reader) -> Result<(Request, Shape), Fault> {
    let (mut changes, mut results) = (Vec::new(), Vec::new());
    while let Some(opcode) = next_step(body)? {
        let change = match opcode {
            Opcode::CREATE | Opcode::CREATE2 | Opcode::CREATE_CONTAINER | Opcode::CREATE_TTL => {
                create(opcode, body, true)?
            }
            Opcode::DELETE | Opcode::SET_DATA | Opcode::CHECK => change(opcode, body)?,
            _ => return Err(Fault::Marshalling),
        };
        // A container or a TTL node comes with its Stat, whatever the opcode.
        results.push(match change {
            Change::Create { lifetime: Lifetime::Container | Lifetime::Ttl { .. }, .. } => {
                Opcode::CREATE2
            }
            Change::Create { .. } if opcode != Opcode::CREATE2 => Opcode::CREATE,
            _ => opcode,
        });
        changes.push(change);
    }
    Ok((write(changes), Shape::Steps(results.into())))
}

fn multi_read(body: &mut Reader) -> Result<(Request, Shape), Fault> {
    let mut queries = Vec::new();
    while let Some(opcode) = next_step(body)? {
        // ZooKeeper sets no watch from inside a multi-read.
        let (path, _wants_watch) = (readable(body)?, body.bool()?);
        queries.push(match opcode {
            Opcode::GET_DATA => Query::Get { path, watch: None },
            Opcode::GET_CHILDREN => Query::List { path, listing: Listing::default(), watch: None },
            _ => return Err(Fault::Marshalling),
        });
    }
    let parts = queries.iter().map(|query| query.path() == CONFIG_NODE).collect();
    Ok((Request::ReadMany { queries }, Shape::Parts(parts)))
}

fn next_step(body: &mut Reader) -> Result<Option<Opcode>, Malformed> {
    let (opcode, is_done, _error) = (Opcode(body.int()?), body.bool()?, body.int()?);
    Ok((!is_done).then_some(opcode))
}

/// The watches that a client brings from its last connection.
fn restored_watches(opcode: Opcode, body: &mut Reader) -> Result<Vec<Query>, Fault> {
    let zxid = Zxid(body.long()?.try_into().unwrap_or(0));
    let lists = [
        (WatchKind::Data, Some(Seen { zxid, existed: true })),
        (WatchKind::Data, Some(Seen { zxid, existed: false })),
        (WatchKind::Children, Some(Seen { zxid, existed: true })),
        (WatchKind::Persistent, None),
        (WatchKind::Recursive, None),
    ];
    let mut watches = Vec::new();
    for (kind, seen) in lists {
        if kind.is_one_shot() || opcode == Opcode::SET_WATCHES2 {
            // A path has at least its `/`. Without this, four bytes could ask for a request.
            let paths = body.vector(text)?.into_iter().filter(|path| !path.is_empty());
            watches.extend(paths.map(|path| watch(path, kind, seen)));
        }
    }
    Ok(watches)
}

fn watch(path: String, kind: WatchKind, seen: Option<Seen>) -> Query {
    Query::Watch { path, id: WATCH, kind, with_data: false, seen }
}

fn watch_kinds(watcher_type: i32) -> Result<Vec<WatchKind>, Fault> {
    use WatchKind::{Children, Data, Persistent, Recursive};
    Ok(match watcher_type {
        1 => vec![Children],
        2 => vec![Data],
        3 => vec![Data, Children, Persistent, Recursive],
        4 => vec![Persistent],
        5 => vec![Recursive],
        _ => return Err(Fault::Marshalling),
    })
}

fn write(changes: Vec<Change>) -> Request {
    Request::Write { number: 0, confirmed: 0, changes }
}

fn text(body: &mut Reader) -> Result<String, Malformed> {
    Ok(body.string()?.into_owned())
}

/// ZooKeeper keeps the root under the empty path too, where reads find it.
fn readable(body: &mut Reader) -> Result<String, Malformed> {
    text(body).map(|path| if path.is_empty() { "/".to_owned() } else { path })
}

/// A copy, since the tree may keep it and a slice would pin the connection's whole buffer.
fn value(body: &mut Reader) -> Result<Option<Bytes>, Malformed> {
    Ok(body.buffer()?.map(Bytes::copy_from_slice))
}

/// Only -1 means any version. Other negative numbers have bit 31 set, and so match none.
fn version(body: &mut Reader) -> Result<Condition, Malformed> {
    Ok(match body.int()? {
        -1 => Condition::Exists,
        version => Condition::Version31(version.cast_unsigned()),
    })
}
