use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use zabra_core::limits::MAX_PATH_BYTES;
use zabra_core::protocol::{Change, Code, Hello, Query, Reply, Request};
use zabra_core::{Acl, Condition, Permissions, Stat, Zxid};

use super::*;
use crate::jute::{Reader, Writer};

const XID: i32 = 7;

fn packet(opcode: Opcode, body: impl FnOnce(&mut Writer)) -> Vec<u8> {
    let mut packet = Vec::new();
    body(Writer::new(&mut packet).int(XID).int(opcode.0));
    packet
}

fn decode(packet: &[u8]) -> (Batch, Next) {
    let mut batch = Batch::default();
    let next = batch.push(packet).unwrap();
    (batch, next)
}

/// The zxid, error and body of the one packet that answers `batch`.
fn answer(batch: &Batch, replies: impl IntoIterator<Item = Reply>) -> (i64, i32, Vec<u8>) {
    let mut encoder = Encoder::new(Zxid(1), "");
    for (awaited, reply) in batch.awaited.iter().zip(replies) {
        encoder.reply(awaited, Zxid(9), &reply);
    }
    let mut output = &encoder.output[..];
    let mut packet = Reader::new(take_packet(&mut output, usize::MAX).unwrap().unwrap());
    assert_eq!((packet.int(), output), (Ok(XID), &[][..]));
    (packet.long().unwrap(), packet.int().unwrap(), packet.rest().to_vec())
}

fn create_in_multi(out: &mut Writer, flags: i32) {
    out.int(Opcode::CREATE.0).bool(false).int(-1);
    out.string("/a").buffer(None).acl(&[Acl::anyone(Permissions::ALL)]).int(flags);
}

fn three_creates() -> Vec<u8> {
    packet(Opcode::MULTI, |out| {
        [0, 5, 3].into_iter().for_each(|flags| create_in_multi(out, flags));
        out.int(-1).bool(true).int(-1);
    })
}

#[test]
fn a_length_is_judged_before_its_packet_arrives() {
    let take =
        |length: i32| take_packet(&mut &length.to_be_bytes()[..], DEFAULT_PACKET_BYTES).is_ok();
    assert_eq!([take(0xf_ffff), take(0x10_0000), take(-1)], [true, false, false]);
}

#[test]
fn a_handshake_is_answered_in_its_own_form() {
    let mut request = Vec::new();
    Writer::new(&mut request).int(0).long(5).int(-3).long(0).buffer(None);
    let old = Connect::decode(&request).unwrap();
    assert_eq!((old.seen, &old.hello), (Zxid(5), &Some(Hello::Open { timeout_ms: 0 })));
    request.push(1);
    let new = Connect::decode(&request).unwrap();
    assert_eq!((old.answer(None).len(), new.answer(None).len()), (4 + 36, 4 + 37));
}

#[test]
fn a_failed_multi_has_a_code_for_every_step() {
    let (batch, _) = decode(&three_creates());
    let [Request::Write { changes, .. }] = &batch.requests[..] else { panic!("{batch:?}") };
    assert_eq!(changes[1], Change::Fail { code: Code::BadRequest });
    let mut expected = Vec::new();
    let mut out = Writer::new(&mut expected);
    [0, -8, -2].into_iter().for_each(|code| _ = out.int(-1).bool(false).int(code).int(code));
    out.int(-1).bool(true).int(-1);
    let refusal = Reply::Refused { code: Code::BadRequest, step: 1 };
    assert_eq!(answer(&batch, [refusal]), (9, 0, expected));
}

#[test]
fn read_only_mode_refuses_a_multi_as_a_whole() {
    let refusal = Reply::Refused { code: Code::ReadOnly, step: 0 };
    assert_eq!(answer(&decode(&three_creates()).0, [refusal]), (9, -119, vec![]));
}

#[test]
fn versions_keep_to_31_bits() {
    let mut stat = Stat::default();
    stat.version = u64::from(u32::MAX);
    let (batch, _) = decode(&packet(Opcode::EXISTS, |out| _ = out.string("/a").bool(false)));
    let (_, _, body) = answer(&batch, [Reply::Stat(Some(stat.into()))]);
    assert_eq!(Reader::new(&body[32..]).int(), Ok(i32::MAX));

    let (batch, _) = decode(&packet(Opcode::DELETE, |out| _ = out.string("/a").int(i32::MAX)));
    let [Request::Write { changes, .. }] = &batch.requests[..] else { panic!("{batch:?}") };
    let condition = Condition::Version31(0x7fff_ffff);
    assert_eq!(changes[..], [Change::Delete { path: "/a".into(), condition }]);
}

#[test]
fn restored_watches_get_one_answer_that_hides_no_refusal() {
    let (batch, _) = decode(&packet(Opcode::SET_WATCHES, |out| {
        out.long(3).int(1).string("/data").int(-1).int(1).string("/children");
    }));
    assert_eq!(batch.requests.len(), 3);
    assert_eq!(answer(&batch, [Reply::Done, Reply::Done, Reply::Done]), (9, 0, vec![]));
    let refusal = Reply::Refused { code: Code::TooManyWatches, step: 0 };
    assert_eq!(answer(&batch, [refusal, Reply::Done, Reply::Done]).1, Fault::SystemError as i32);
}

#[test]
fn a_sync_keeps_its_path_only_if_it_is_within_the_limit() {
    let sync = |length| decode(&packet(Opcode::SYNC, |out| _ = out.string(&"/".repeat(length)))).0;
    assert_eq!(answer(&sync(MAX_PATH_BYTES), [Reply::Done]).2.len(), 4 + MAX_PATH_BYTES);
    assert_eq!(answer(&sync(MAX_PATH_BYTES + 1), [Reply::Done]), (9, -8, vec![]));
}

#[test]
fn a_login_does_not_advance_the_clients_zxid() {
    let login = |out: &mut Writer| _ = out.int(0).string("digest").string("ann:secret");
    let (batch, _) = decode(&packet(Opcode::AUTH, login));
    assert_eq!(answer(&batch, [Reply::Done]), (0, 0, vec![]));
}

#[test]
fn an_unknown_operation_or_scheme_is_the_last_packet() {
    let (batch, next) = decode(&packet(Opcode(999), |_| {}));
    assert_eq!((next, answer(&batch, [Reply::Done])), (Next::Finish, (-1, -6, vec![])));
    let (batch, next) = decode(&packet(Opcode::AUTH, |out| _ = out.int(0).string("x").string("y")));
    assert_eq!((next, answer(&batch, [Reply::Done]).1), (Next::Finish, -115));
}

#[test]
fn no_part_of_a_truncated_write_is_submitted() {
    let whole = three_creates();
    for length in 8..whole.len() {
        let (batch, next) = decode(&whole[..length]);
        assert_eq!(batch.requests, [Request::read(Query::Nothing)]);
        assert_eq!((next, answer(&batch, [Reply::Done]).1), (Next::Continue, -5));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_packet_but_a_ping_gets_exactly_one_answer(
        opcode in prop_oneof![-11..11, 12..23, 100..108],
        // Mostly zeros, so that lengths are often small enough to be honoured.
        body in prop::collection::vec(prop_oneof![6 => Just(0), 2 => 1..5u8, 1 => any::<u8>()], 0..64),
    ) {
        let (batch, _) = decode(&[packet(Opcode(opcode), |_| {}), body].concat());
        prop_assert_eq!(batch.requests.len(), batch.awaited.len());
        answer(&batch, std::iter::repeat(Reply::Done));
    }

    #[test]
    fn packets_survive_any_split(
        packets in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..12), 0..6),
        read_size in 1..20usize,
    ) {
        let mut stream = Vec::new();
        packets.iter().for_each(|packet| _ = Writer::new(&mut stream).buffer(Some(packet)));
        let (mut buffer, mut found) = (Vec::new(), Vec::new());
        for read in stream.chunks(read_size) {
            buffer.extend(read);
            let mut rest = &buffer[..];
            while let Some(packet) = take_packet(&mut rest, MAX_PACKET_BYTES).unwrap() {
                found.push(packet.to_vec());
            }
            buffer = rest.to_vec();
        }
        prop_assert_eq!(found, packets);
    }
}
