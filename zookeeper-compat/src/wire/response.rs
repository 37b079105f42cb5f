//! From the server's replies and events to a client's packets.

use std::cmp::Ordering;

use zabra_core::protocol::{Code, Names, Part, Reply};
use zabra_core::{Event, EventKind, Identity, Node, Outcome, Stat, Zxid};

use super::request::Shape;
use super::{Awaited, Fault, Next, Opcode};
use crate::jute::Writer;

const EVENT_XID: i32 = -1;
const PING_XID: i32 = -2;
const NO_ZXID: i64 = -1;
const OK: i32 = 0;
const STATE_CONNECTED: i32 = 3;

/// Encodes everything that one connection sends after its handshake.
#[derive(Debug)]
pub struct Encoder<'a> {
    /// The packets that are not sent yet.
    pub output: Vec<u8>,
    /// How many packets there have been.
    pub packets: u64,
    /// The zxid of the last reply.
    pub zxid: Zxid,
    /// The content of the config node, while the tree has none.
    config: &'a str,
    /// The first refusal among the fragments of the packet being answered.
    fragment_fault: Option<Fault>,
}

impl<'a> Encoder<'a> {
    /// For a client that has seen `zxid`, of an ensemble whose config node holds `config`.
    pub fn new(zxid: Zxid, config: &'a str) -> Self {
        Self { output: Vec::new(), packets: 0, zxid, config, fragment_fault: None }
    }

    /// Answers a ping.
    pub fn pong(&mut self) {
        self.packet(PING_XID, self.zxid.0.cast_signed(), OK, |_| {});
    }

    /// Reports what a watch heard.
    pub fn event(&mut self, event: &Event) -> Next {
        self.tell(event, event.zxid.0.cast_signed())
    }

    /// Reports what a watch missed while its client was away, by a write that is not known.
    pub fn missed_event(&mut self, event: &Event) -> Next {
        self.tell(event, NO_ZXID)
    }

    fn tell(&mut self, event: &Event, zxid: i64) -> Next {
        let kind = match event.kind {
            EventKind::Created => 1,
            EventKind::Deleted => 2,
            EventKind::Changed => 3,
            EventKind::ChildrenChanged => 4,
            // A lost connection is ZooKeeper's only way to say that events may be missing.
            _ => return Next::Finish,
        };
        self.packet(EVENT_XID, zxid, OK, |out| {
            out.int(kind).int(STATE_CONNECTED).string(&event.path);
        });
        Next::Continue
    }

    /// Answers `awaited` with `reply`, which the server gave at `zxid`.
    pub fn reply(&mut self, awaited: &Awaited, zxid: Zxid, reply: &Reply) -> Next {
        let fault = fault_of(awaited, reply);
        if matches!(awaited.shape, Shape::Fragment) {
            self.fragment_fault = self.fragment_fault.or(fault);
            return Next::Continue;
        }
        let fault = self.fragment_fault.take().or(fault);
        // A client takes a reply's zxid for the point up to which it has heard every event. It
        // logs in before it restores its watches, so that must not move the point.
        let stamp = match awaited.opcode {
            Opcode::AUTH | Opcode::SASL => 0,
            _ if fault == Some(Fault::LoginRequired) => 0,
            _ if fault == Some(Fault::Unimplemented) => NO_ZXID,
            _ => {
                self.zxid = zxid;
                zxid.0.cast_signed()
            }
        };
        let config = self.config;
        match fault {
            Some(fault) => self.packet(awaited.xid, stamp, fault as i32, |_| {}),
            None => self.packet(awaited.xid, stamp, OK, |out| body(out, awaited, reply, config)),
        }
        let is_last =
            matches!(fault, Some(Fault::Unimplemented | Fault::AuthFailed | Fault::LoginRequired));
        if is_last { Next::Finish } else { Next::Continue }
    }

    fn packet(&mut self, xid: i32, zxid: i64, error: i32, body: impl FnOnce(&mut Writer)) {
        self.packets += 1;
        Writer::new(&mut self.output).frame(|out| body(out.int(xid).long(zxid).int(error)));
    }
}

/// The error that goes in a reply's header. That of a multi goes in its body instead.
fn fault_of(awaited: &Awaited, reply: &Reply) -> Option<Fault> {
    let is_about_watches = matches!(awaited.opcode, Opcode::CHECK_WATCHES | Opcode::REMOVE_WATCHES);
    match (&awaited.shape, reply) {
        (Shape::Failure(fault), _) => Some(*fault),
        (_, Reply::Refused { code: Code::ReadOnly, .. }) => Some(Fault::NotReadOnly),
        (Shape::Steps(steps), _) if !steps.is_empty() => None,
        (_, Reply::Refused { .. }) if awaited.opcode == Opcode::AUTH => Some(Fault::AuthFailed),
        (_, Reply::Refused { code: Code::NeedsUpgrade, .. })
            if awaited.opcode == Opcode::RECONFIG =>
        {
            Some(Fault::ReconfigDisabled)
        }
        (_, Reply::Refused { code, .. } | Reply::Declined { code, .. }) => Some(Fault::from(*code)),
        (_, Reply::Stat(None)) => Some(Fault::NoNode),
        (_, Reply::Count(0)) if is_about_watches => Some(Fault::NoWatcher),
        _ => None,
    }
}

fn body(out: &mut Writer, awaited: &Awaited, reply: &Reply, config: &str) {
    let config_if_read = matches!(awaited.shape, Shape::Config).then_some(config);
    match (&awaited.shape, awaited.opcode, reply) {
        (_, _, Reply::Node(found)) => node(out, found, config_if_read),
        (_, _, Reply::Stat(Some(found))) => stat(out, found, config_if_read),
        (_, opcode, Reply::Names(children)) => {
            names(out, children);
            if opcode == Opcode::GET_CHILDREN2 {
                stat(out, &children.parent, config_if_read);
            }
        }
        (_, _, Reply::Acl { acl, stat: found }) => stat(out.acl(acl), found, config_if_read),
        (Shape::Steps(steps), _, Reply::Written(outcomes)) => {
            for (&opcode, done) in steps.iter().zip(outcomes) {
                outcome(step_header(out, opcode, OK), opcode, done);
            }
            end_of_steps(out);
        }
        (Shape::Steps(steps), _, &Reply::Refused { code, step }) => {
            for index in 0..steps.len() {
                let error = match index.cmp(&(step as usize)) {
                    Ordering::Less => OK,
                    Ordering::Equal => Fault::from(code) as i32,
                    Ordering::Greater => Fault::RuntimeInconsistency as i32,
                };
                failed_step(out, error);
            }
            end_of_steps(out);
        }
        (Shape::Parts(reads_config), _, Reply::Many(parts)) => {
            for (part, reads_config) in parts.iter().zip(reads_config) {
                read_step(out, part, reads_config.then_some(config));
            }
            end_of_steps(out);
        }
        (_, opcode, Reply::Written(outcomes)) => {
            outcomes.iter().for_each(|done| outcome(out, opcode, done));
        }
        (Shape::Echo(path), ..) => _ = out.string(path),
        (_, Opcode::GET_ALL_CHILDREN_NUMBER, &Reply::Count(count)) => _ = out.int(low_bits(count)),
        (_, _, Reply::Paths(paths)) => _ = out.vector(paths, |out, path| _ = out.string(path)),
        (_, _, Reply::Identities(identities)) => _ = out.vector(identities, client_info),
        (_, Opcode::ADD_WATCH, _) => _ = out.int(OK),
        (Shape::Token(token), ..) => _ = out.buffer(Some(token)),
        // A login ends with a null token, and without SASL that makes clients give up.
        (_, Opcode::SASL, _) => _ = out.buffer(None),
        _ => {}
    }
}

fn outcome(out: &mut Writer, opcode: Opcode, outcome: &Outcome) {
    match outcome {
        Outcome::Created(created) if opcode == Opcode::CREATE => _ = out.string(&created.path),
        Outcome::Created(created) => stat(out.string(&created.path), &created.stat, None),
        Outcome::Set(after) => stat(out, after, None),
        _ => {}
    }
}

fn read_step(out: &mut Writer, part: &Part, config: Option<&str>) {
    match part {
        Part::Refused(code) => failed_step(out, Fault::from(*code) as i32),
        Part::Node(found) => node(step_header(out, Opcode::GET_DATA, OK), found, config),
        Part::Names(children) => names(step_header(out, Opcode::GET_CHILDREN, OK), children),
        Part::Page(_) => failed_step(out, Fault::BadArguments as i32),
    }
}

fn step_header<'w, 'a>(out: &'w mut Writer<'a>, opcode: Opcode, error: i32) -> &'w mut Writer<'a> {
    out.int(opcode.0).bool(false).int(error)
}

fn failed_step(out: &mut Writer, error: i32) {
    step_header(out, Opcode::ERROR, error).int(error);
}

fn end_of_steps(out: &mut Writer) {
    out.int(-1).bool(true).int(-1);
}

fn names(out: &mut Writer, children: &Names) {
    out.int(children.parent.num_children as i32);
    children.iter().for_each(|name| _ = out.string(name));
}

fn client_info(out: &mut Writer, identity: &Identity) {
    let user = match identity.id.split_once(':') {
        Some((user, _hash)) if identity.scheme == "digest" => user,
        _ => &identity.id,
    };
    out.string(&identity.scheme).string(user);
}

fn node(out: &mut Writer, node: &Node, config: Option<&str>) {
    let text = config.filter(|_| node.data.is_empty()).map(str::as_bytes);
    let stored = (!node.is_null).then_some(&node.data[..]);
    stat(out.buffer(text.or(stored)), &node.stat, config);
}

/// `config` is the content of the config node, if this is its `Stat`.
fn stat(out: &mut Writer, stat: &Stat, config: Option<&str>) {
    let (version, aversion, data_length) = match config {
        None => (low_bits(stat.version), low_bits(stat.aversion), stat.data_length),
        Some(_) if stat.data_length > 0 => (-1, -1, stat.data_length),
        Some("") => (0, -1, 0),
        Some(config) => (-1, -1, config.len() as u64),
    };
    out.long(stat.czxid.0.cast_signed()).long(stat.mzxid.0.cast_signed());
    out.long(stat.ctime.cast_signed()).long(stat.mtime.cast_signed());
    out.int(version).int(low_bits(stat.cversion)).int(aversion);
    out.long(stat.ephemeral_owner.map_or(0, |owner| owner.0.cast_signed()));
    out.int(low_bits(data_length)).int(low_bits(stat.num_children));
    out.long(stat.pzxid.0.cast_signed());
}

/// A counter that never turns negative, and so never reads as -1, "any version".
fn low_bits(counter: u64) -> i32 {
    (counter & 0x7fff_ffff) as i32
}
