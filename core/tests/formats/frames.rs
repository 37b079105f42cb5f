//! `frames-v1.txt` has one frame per line, as a name and hex.

use std::collections::BTreeMap;
use std::fmt::Debug;

use zabra_core::protocol::codec::Cbor;
use zabra_core::protocol::framing::put_frame;
use zabra_core::protocol::*;
use zabra_core::server::replica::message::Message;
use zabra_core::{Acl, Condition, EventKind, Outcome, Permissions, Role, SessionId, Zxid};

fn frames() -> BTreeMap<&'static str, Vec<u8>> {
    let unhex = |hex: &str| {
        (0..hex.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
            .collect()
    };
    let lines = include_str!("frames-v1.txt").lines().map(|line| line.split_once(' ').unwrap());
    lines.map(|(name, hex)| (name, unhex(hex))).collect()
}

/// Reads a frame, and checks that it is still written the same way.
fn read<T: Cbor + Debug>(name: &str) -> T {
    let frame = &frames()[name];
    let (value, mut again) = (T::from_cbor(&frame[4..]).unwrap(), Vec::new());
    put_frame(&value, &mut again);
    assert_eq!(&again, frame, "{name}: {value:?}");
    value
}

fn reply(name: &str) -> Reply {
    let Response::Reply { zxid: Zxid(0x1_0000_0009), reply } = read(name) else { panic!("{name}") };
    reply
}

fn hellos() -> Vec<(&'static str, Hello)> {
    vec![
        ("hello-open", Hello::Open { timeout_ms: 10_000 }),
        (
            "hello-resume",
            Hello::Resume { session: SessionId(7), password: [9; 16], timeout_ms: 4000 },
        ),
        ("hello-status", Hello::Status),
    ]
}

fn requests() -> Vec<(&'static str, Request)> {
    let (path, id) = (|| "/a/配置".to_owned(), WatchId(3));
    let create = |lifetime, parents| Change::Create {
        path: path(),
        data: Some("v".into()),
        acl: Some(vec![Acl::digest("ann", "secret", Permissions::READ)]),
        lifetime,
        is_sequential: true,
        parents,
    };
    let check = |condition| Change::Check { path: path(), condition };
    let changes = vec![
        create(Lifetime::Persistent, Parents::MustExist),
        create(Lifetime::Ephemeral, Parents::Persistent),
        create(Lifetime::Container, Parents::Containers),
        create(Lifetime::Ttl { millis: 500 }, Parents::MustExist),
        Change::Set { path: path(), data: None, condition: Condition::Version(1 << 40) },
        Change::Delete { path: path(), condition: Condition::CreatedAt(Zxid(5)) },
        check(Condition::Absent),
        check(Condition::MaxChildren(2)),
        check(Condition::Version31(6)),
        Change::Add { path: path(), amount: -300 },
        Change::SetAcl {
            path: path(),
            acl: vec![Acl::creator(Permissions::ALL)],
            condition: Condition::Exists,
        },
        Change::Fail { code: Code::BadRequest },
    ];
    let listing = Listing { cursor: Some(4), is_reversed: true, limit: Some(2), with_data: false };
    let seen = Some(Seen { zxid: Zxid(8), existed: true });
    let kinds = vec![WatchKind::Data, WatchKind::Children, WatchKind::Persistent];
    let queries = vec![
        Query::Get { path: path(), watch: Some(id) },
        Query::Exists { path: path(), watch: None },
        Query::List { path: path(), listing, watch: None },
        Query::Acl { path: path() },
        Query::CountDescendants { path: path() },
        Query::Ephemerals { prefix: path() },
        Query::WhoAmI,
        Query::LogIn { login: "ann:secret".into() },
        Query::Watch { path: path(), id, kind: WatchKind::Recursive, with_data: false, seen },
        Query::Unwatch { path: path(), id, kinds, only_look: true },
        Query::Backup { index: 1, supports: Default::default() },
    ];
    vec![
        ("request-read", Request::Read { query: Query::Nothing, is_linearizable: true }),
        ("request-write", Request::Write { number: 2, confirmed: 1, changes }),
        ("request-ping", Request::Ping { id: 300 }),
        ("request-close", Request::Close),
        ("request-queries", Request::ReadMany { queries }),
    ]
}

#[test]
fn what_clients_send_keeps_its_meaning() {
    hellos().into_iter().for_each(|(name, hello)| assert_eq!(read::<Hello>(name), hello));
    requests().into_iter().for_each(|(name, request)| assert_eq!(read::<Request>(name), request));
}

#[test]
fn what_servers_send_keeps_its_meaning() {
    let welcome = Welcome {
        session: SessionId(7),
        password: [9; 16],
        timeout_ms: 4000,
        ..Welcome::default()
    };
    assert_eq!(read::<Response>("welcome"), Response::Welcome(welcome));
    assert_eq!(read::<Response>("pong"), Response::Pong { id: 300 });
    assert_eq!(read::<Response>("expired"), Response::Farewell(Farewell::Expired));
    assert_eq!(read::<Response>("no-quorum"), Response::Farewell(Farewell::NoQuorum));
    assert_eq!(reply("refused"), Reply::Refused { code: Code::ConditionFailed, step: 2 });

    let Reply::Node(node) = reply("node") else { panic!() };
    let stat = node.stat;
    assert_eq!((&node.data[..], node.is_null), (&b"v"[..], false));
    assert_eq!([stat.czxid.0, stat.mzxid.0, stat.pzxid.0, stat.ctime, stat.mtime], [1, 2, 3, 4, 5]);
    assert_eq!(
        [stat.version, stat.cversion, stat.aversion, stat.data_length, stat.num_children],
        [6, 7, 8, 10, 11]
    );
    assert_eq!(stat.ephemeral_owner, Some(SessionId(9)));

    let Reply::Written(outcomes) = reply("written") else { panic!() };
    let [Outcome::Created(created), rest @ ..] = &outcomes[..] else { panic!() };
    assert_eq!((created.path.as_str(), created.place, created.stat), ("/a", 12, stat));
    assert_eq!(rest, [Outcome::Set(stat), Outcome::Deleted, Outcome::Checked, Outcome::Added(-1)]);

    let Reply::Page(page) = reply("page") else { panic!() };
    let child = &page.children[0];
    assert_eq!((child.name.as_str(), child.place, child.node.as_ref()), ("a", 12, Some(&*node)));
    assert_eq!((page.has_more, page.parent), (true, stat));
    assert_eq!(
        reply("many"),
        Reply::Many(vec![Part::Refused(Code::NoNode), Part::Node(*node.clone())])
    );

    let Response::Events(events) = read("events") else { panic!() };
    let Heard { watch: WatchId(3), event } = &events[0] else { panic!() };
    assert_eq!((event.kind, event.path.as_str(), event.zxid), (EventKind::Changed, "/a", Zxid(2)));
    assert_eq!(event.node, Some(*node));

    let Response::Status(status) = read("status") else { panic!() };
    assert_eq!(
        (status.id.0, status.role, status.nodes, status.expired_sessions),
        (1, Role::Leading, 5, 14)
    );
    assert_eq!(status.members[0].client_address.as_deref(), Some("a:1"));
}

/// A rolling upgrade mixes releases in one ensemble.
#[test]
fn what_peers_send_keeps_its_meaning() {
    for (name, meaning) in [
        (
            "peer-ballot",
            "Looking(Vote { round: 4, may_vote: true, is_standing: false, candidate: Some(3), hears: [2] })",
        ),
        (
            "peer-join",
            "accepted_epoch: 2, rank: Rank { current_epoch: 1, last: 0x9 }, epoch_ends: [0x9], may_vote: true",
        ),
        ("peer-ack", "Up { attempt: 5, message: Ack(0x9) }"),
        ("peer-confirm", "Confirm { id: 6, sessions: [0x7] }"),
        ("peer-new-epoch", "NewEpoch { epoch: 3, is_established: true, joined: 0x0 }"),
        ("peer-commit", "Down { attempt: 5, message: Commit { zxid: 0x9, digest: Some(8) } }"),
    ] {
        let message = format!("{:?}", read::<Message>(name));
        assert!(message.contains(meaning), "{name}: {message}");
    }
}
