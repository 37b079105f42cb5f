//! Properties of the parsers, on files that ZooKeeper wrote and on arbitrary bytes.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};

use super::files::is_gap;
use super::log::{End, Log};
use super::snapshot::{Compression, Snapshot};
use super::tree::Tree;
use super::txn::{Step, Txn};
use super::*;
use crate::jute::Writer;

const HEADER_BYTES: usize = 16;
const LOG: &[u8] = include_bytes!("../../tests/import/data/plain/version-2/log.1");
const PLAIN: &[u8] = include_bytes!("../../tests/import/data/plain/version-2/snapshot.5c");
const GZIP: &[u8] = include_bytes!("../../tests/import/data/gz/version-2/snapshot.a7.gz");
const SNAPPY: &[u8] = include_bytes!("../../tests/import/data/snappy/version-2/snapshot.b8.snappy");
const SNAPSHOTS: [(&[u8], Compression); 3] =
    [(PLAIN, Compression::None), (GZIP, Compression::Gzip), (SNAPPY, Compression::Snappy)];

fn written(log: &[u8]) -> usize {
    log.iter().rposition(|byte| *byte != 0).unwrap() + 1
}

fn contents(snapshot: Snapshot) -> String {
    let nodes: BTreeMap<_, _> = snapshot.tree.nodes.into_iter().collect();
    format!("{nodes:?} {:?}", snapshot.tree.sessions)
}

fn txn(kind: i32, body: impl FnOnce(&mut Writer)) -> Vec<u8> {
    let mut bytes = Vec::new();
    body(Writer::new(&mut bytes).long(7).int(0).long(9).long(1000).int(kind));
    bytes
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

    #[test]
    fn a_changed_snapshot_is_refused_or_means_the_same(
        (whole, compression) in prop::sample::select(&SNAPSHOTS[..]),
        at: Index,
        flip in 1..=255u8,
        is_cut: bool,
    ) {
        let (mut bytes, at) = (whole.to_vec(), at.index(whole.len()));
        if is_cut { bytes.truncate(at) } else { bytes[at] ^= flip }
        if let Ok(changed) = Snapshot::parse(bytes, compression) {
            let original = Snapshot::parse(whole.to_vec(), compression).unwrap();
            prop_assert_eq!(contents(changed), contents(original));
        }
    }

    #[test]
    fn a_changed_log_never_passes_for_a_whole_or_a_torn_one(at: Index, bit in 0..8u8) {
        let mut bytes = LOG.to_vec();
        bytes[HEADER_BYTES + at.index(written(LOG) - HEADER_BYTES)] ^= 1u8 << bit;
        if let Ok(log) = Log::parse(&bytes) {
            prop_assert!(matches!(log.end, End::CutShort(_)), "{:?}", log.end);
        }
    }

    #[test]
    fn a_crash_leaves_the_records_before_it(at: Index) {
        let (mut bytes, at) = (LOG.to_vec(), HEADER_BYTES + at.index(written(LOG) - HEADER_BYTES));
        bytes[at..].fill(0);
        let (torn, whole) = (Log::parse(&bytes).unwrap(), Log::parse(LOG).unwrap());
        let mut end = HEADER_BYTES;
        let is_before = |record: &&[u8]| {
            end += 13 + record.len();
            end <= at
        };
        let before: Vec<_> = whole.records.into_iter().take_while(is_before).collect();
        prop_assert_eq!(torn.records, before);
    }

    #[test]
    fn a_changed_transaction_is_refused_or_applies(which: Index, at: Index, byte: u8) {
        let mut tree = Snapshot::parse(PLAIN.to_vec(), Compression::None).unwrap().tree;
        let mut bytes = which.get(&Log::parse(LOG).unwrap().records).to_vec();
        *at.get_mut(&mut bytes) = byte;
        if let Ok(txn) = Txn::parse(&bytes) {
            tree.apply(txn);
            for node in convert::nodes(tree, &mut Vec::new()).unwrap_or_default() {
                prop_assert_eq!(zabra_core::path::validate(&node.path), Ok(()));
            }
        }
    }

    #[test]
    fn noise_after_a_good_header_is_never_data(noise: Vec<u8>) {
        for (whole, compression) in SNAPSHOTS {
            let bytes = [&whole[..HEADER_BYTES], &noise].concat();
            prop_assert!(Snapshot::parse(bytes, compression).is_err());
        }
        let bytes = [&LOG[..HEADER_BYTES], &noise].concat();
        prop_assert!(Log::parse(&bytes).map_or(true, |log| log.records.is_empty()));
    }
}

#[test]
fn a_length_that_reaches_into_the_padding_is_no_torn_write() {
    let mut bytes = LOG.to_vec();
    let length = i32::try_from(written(LOG)).unwrap().to_be_bytes();
    bytes[HEADER_BYTES + 8..][..4].copy_from_slice(&length);
    assert_eq!(Log::parse(&bytes).err(), Some(Damage::Record(HEADER_BYTES)));
}

#[test]
fn reads_the_trailers_of_each_version() {
    let seal = |mut bytes: Vec<u8>| {
        Writer::new(&mut bytes).long(0x5c);
        let checksum = adler2::adler32_slice(&bytes);
        Writer::new(&mut bytes).long(checksum.into()).string("/");
        bytes
    };
    let digest = |bytes| Snapshot::parse(bytes, Compression::None).unwrap().digest;
    let without_digest = PLAIN[..PLAIN.len() - 33].to_vec();
    assert!(digest(PLAIN.to_vec()).is_some());
    assert_eq!(digest(seal(PLAIN.to_vec())), digest(PLAIN.to_vec()));
    assert_eq!(digest(seal(without_digest.clone())), None);
    assert_eq!(digest(without_digest), None);
}

#[test]
fn tells_a_closed_sessions_paths_from_its_digest() {
    for (paths, digest) in [(0, None), (0, Some(5)), (2, None), (2, Some(5))] {
        let bytes = txn(-11, |out| {
            if paths > 0 {
                out.int(2).string("/a").string("/b");
            }
            if let Some(digest) = digest {
                out.int(2).long(digest);
            }
        });
        let txn = Txn::parse(&bytes).unwrap();
        assert!(matches!(&txn.steps[..], [Step::CloseSession { paths: p }] if p.len() == paths));
        assert_eq!(txn.digest, digest.map(i64::cast_unsigned));
    }
}

#[test]
fn a_new_epoch_is_no_gap_unless_its_start_is_missing() {
    let gap = |last, next| is_gap(Zxid(last), Zxid(next));
    assert!(!gap(5, 6) && !gap(0x1_0000_0009, 0x3_0000_0001) && !gap(0xffff_ffff, 0x1_0000_0000));
    assert!(gap(5, 7) && gap(0x1_0000_0009, 0x2_0000_0002) && gap(0x2_0000_0000, 0x2_0000_0002));
}

fn with_node(path: &str, data: &[u8], scheme: &str) -> (Result<Vec<ImageNode>>, Vec<String>) {
    let mut tree: Tree = Snapshot::parse(PLAIN.to_vec(), Compression::None).unwrap().tree;
    let bytes = txn(1, |out| {
        out.string(path).buffer(Some(data)).int(1).int(31).string(scheme).string("anyone");
        out.bool(false).int(99);
    });
    tree.apply(Txn::parse(&bytes).unwrap());
    let mut warnings = Vec::new();
    (convert::nodes(tree, &mut warnings), warnings)
}

#[test]
fn names_a_node_that_zabra_cannot_hold() {
    let refusal =
        |path: &str, data: &[u8]| with_node(path, data, "world").0.unwrap_err().to_string();
    assert!(refusal("/big", &vec![0; (16 << 20) + 1]).contains("\"/big\": it has 16777217 bytes"));
    assert!(refusal(&format!("/{}", "n".repeat(65_536)), b"").contains("65536 bytes"));
    assert!(refusal("/no/parent", b"").contains("has no parent"));
}

#[test]
fn warns_of_what_has_another_effect() {
    assert!(with_node("/custom", b"", "token").1[0].contains("\"/custom\""));
    assert!(with_node("/kerberos", b"", "sasl").1.is_empty());
    let quota = |limits: &[u8]| with_node("/zookeeper/quota/zookeeper_limits", limits, "world").1;
    assert!(quota(b"count=-1,bytes=-1=;byteHardLimit=-1;countHardLimit=5")[0].contains("quotas"));
    assert!(quota(b"count=5,bytes=-1=;byteHardLimit=-1;countHardLimit=-1").is_empty());
    assert!(with_node("/plain", b"", "world").1.is_empty());
}

#[test]
fn forgets_the_old_ensembles_addresses() {
    let nodes = with_node("/zookeeper/config", b"server.1=old:2888:3888", "world").0.unwrap();
    assert!(nodes.iter().all(|node| node.path != "/zookeeper/config"));
}
