//! Well-formed inputs for the targets. Few names are used, so that writes meet each other.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use bytes::Bytes;
use fastrand::Rng;
use zabra_core::protocol::codec::Cbor;
use zabra_core::protocol::framing::put_frame;
use zabra_core::protocol::{
    Change, Hello, Lifetime, Listing, Parents, Query, Request, Response, Seen, WatchId, WatchKind,
};
use zabra_core::server::replica::message::{Message, Proposal, ToLeader, ToLearner};
use zabra_core::server::state::access::Credentials;
use zabra_core::server::state::entry::{Attach, ClusterId, Entry, Txn, Write};
use zabra_core::server::state::{Applied, State};
use zabra_core::{Acl, Condition, Epoch, Identity, Permissions, ServerId, SessionId, Zxid};

use super::targets::{segment_of, snapshot_of};

const SHORT_HISTORY: u32 = 12;

pub fn frames(random: &mut Rng) -> Vec<u8> {
    let (mut out, mut state, kind) = (Vec::new(), State::default(), random.u8(..4));
    for entry in history(random, 6) {
        let (zxid, attempt) = (entry.zxid, number(random));
        match kind {
            0 => {
                let session = SessionId(attempt);
                put_frame(&Hello::Resume { session, password: [7; 16], timeout_ms: 9 }, &mut out);
            }
            1 => put_frame(&request(random), &mut out),
            2 => {
                if let Applied::Written { reply, .. } = state.apply(entry, &mut Vec::new()) {
                    put_frame(&Response::Reply { zxid, reply }, &mut out);
                }
            }
            _ => {
                let message = ToLearner::Propose(Proposal::new(entry.to_cbor()));
                put_frame(&Message::Down { attempt, message }, &mut out);
                let message = ToLeader::Forward(vec![entry.txn]);
                put_frame(&Message::Up { attempt, message }, &mut out);
            }
        }
    }
    out
}

pub fn entries(random: &mut Rng) -> Vec<u8> {
    history(random, SHORT_HISTORY).iter().flat_map(Cbor::to_cbor).collect()
}

pub fn log_file(random: &mut Rng) -> Vec<u8> {
    segment_of(history(random, SHORT_HISTORY).iter().map(Cbor::to_cbor))
}

pub fn snapshot(random: &mut Rng) -> Vec<u8> {
    let mut state = State::default();
    for entry in history(random, SHORT_HISTORY) {
        state.apply(entry, &mut Vec::new());
    }
    snapshot_of(&state)
}

pub fn history(random: &mut Rng, length: u32) -> Vec<Entry> {
    let (mut state, mut entries) = (State::default(), Vec::new());
    let mut last_numbers = BTreeMap::new();
    for counter in 1..=length {
        let live = random.choice(state.sessions.values().collect::<Vec<_>>());
        let txn = match (live, random.u8(..30)) {
            _ if counter == 1 => Txn::Begin {
                cluster: ClusterId(random.u64(..)),
                version: zabra_core::Version::FIRST,
            },
            (None, _) | (_, 0 | 1) => Txn::Attach(Attach {
                origin: ServerId(number(random)),
                ticket: 0,
                resumes: live.map(|session| session.id).filter(|_| random.bool()),
                password: [7; 16],
                timeout_ms: 1000,
                is_native: random.bool(),
            }),
            (Some(session), 2) => Txn::Close { session: session.id },
            (_, 3 | 4) => Txn::Reap { path: path(random) },
            (Some(session), dice) => {
                let last: &mut u64 = last_numbers.entry(session.id).or_default();
                let is_resent = dice == 5;
                *last += u64::from(!is_resent);
                Txn::Write(Write {
                    session: session.id,
                    generation: session.generation,
                    number: *last,
                    confirmed: last.saturating_sub(random.u64(1..3)),
                    caller: caller(random),
                    changes: changes(random),
                })
            }
        };
        let (zxid, previous) = (Zxid::new(Epoch(1), counter), state.zxid);
        let (time_ms, is_full) = (number(random), random.u8(..20) == 0);
        let max_data_bytes = if is_full { number(random) } else { 0 };
        let entry =
            Entry { zxid, previous, committed: previous, time_ms, is_full, txn, max_data_bytes };
        state.apply(entry.clone(), &mut Vec::new());
        entries.push(entry);
    }
    entries
}

pub fn request(random: &mut Rng) -> Request {
    match random.u8(..4) {
        0 => Request::Read { query: query(random), is_linearizable: random.bool() },
        1 => Request::ReadMany { queries: (0..random.u8(..8)).map(|_| query(random)).collect() },
        _ => {
            let (number, confirmed) = (number(random), number(random));
            Request::Write { number, confirmed, changes: changes(random) }
        }
    }
}

fn query(random: &mut Rng) -> Query {
    let (path, id) = (path(random), WatchId(number(random)));
    match random.u8(..4) {
        0 => Query::Get { path, watch: Some(id) },
        1 => {
            let (cursor, limit) = (Some(number(random)), Some(number(random) as u32));
            let listing = Listing { cursor, limit, is_reversed: true, with_data: true };
            Query::List { path, listing, watch: Some(id) }
        }
        2 => {
            let seen = Some(Seen { zxid: Zxid(number(random)), existed: true });
            Query::Watch { path, id, kind: WatchKind::Recursive, with_data: true, seen }
        }
        _ => Query::LogIn { login: "user:password".into() },
    }
}

fn changes(random: &mut Rng) -> Vec<Change> {
    (0..pick(random, &[0, 1, 1, 1, 1, 2, 2, 4])).map(|_| change(random)).collect()
}

fn change(random: &mut Rng) -> Change {
    let (path, millis) = (path(random), number(random));
    let data = pick(random, &[None, Some(Bytes::new()), Some(Bytes::from_static(b"12345678"))]);
    let condition = match random.u8(..10) {
        0 => Condition::Absent,
        1 => Condition::Version(number(random)),
        2 => Condition::MaxChildren(number(random)),
        _ => Condition::Exists,
    };
    let lifetimes =
        [Lifetime::Persistent, Lifetime::Ephemeral, Lifetime::Container, Lifetime::Ttl { millis }];
    match random.u8(..10) {
        0..4 => Change::Create {
            path,
            data,
            acl: Some(acl(random)).filter(|_| random.u8(..4) == 0),
            lifetime: pick(random, &lifetimes),
            is_sequential: random.u8(..4) == 0,
            parents: pick(random, &[Parents::MustExist, Parents::Persistent, Parents::Containers]),
        },
        4..6 => Change::Delete { path, condition },
        6 => Change::Set { path, data, condition },
        7 => Change::Check { path, condition },
        8 => Change::Add { path, amount: number(random) as i64 },
        _ => Change::SetAcl { path, acl: acl(random), condition },
    }
}

fn acl(random: &mut Rng) -> Vec<Acl> {
    let identities = [("world", "anyone"), ("auth", ""), ("ip", "127.0.0.0/8"), ("ip", "/99")];
    let (scheme, id) = pick(random, &identities);
    vec![Acl::new(Identity::new(scheme, id), Permissions::from_bits(random.u32(16..32)))]
}

fn caller(random: &mut Rng) -> Credentials {
    let mut caller = Credentials::new(Ipv4Addr::LOCALHOST.into());
    caller.is_super = random.bool();
    if random.u8(..4) == 0 {
        caller.prove(Identity::new("x509", "alice"));
    }
    caller
}

fn path(random: &mut Rng) -> String {
    let odd = ["", "/", "a", "/a/", "/a//b", "/a/..", "/é", "/zookeeper", "/a0000000000"];
    let usual = ["/a", "/b", "/a/a", "/a/b", "/a/a/a"];
    let choices = if random.u8(..8) == 0 { &odd[..] } else { &usual };
    pick(random, choices).to_owned()
}

fn number(random: &mut Rng) -> u64 {
    pick(random, &[0, 1, 2, 1000, 1 << 32, i64::MAX as u64, u64::MAX])
}

fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}
