//! Any snapshot or log of ZooKeeper's is refused, or gives nodes with valid paths.

#![no_main]

use adler2::adler32_slice;
use zabra_zookeeper_compat::import::Source;
use zabra_zookeeper_compat::jute::Writer;

const HEADER_BYTES: usize = 16;
const SNAPSHOT: &[u8] =
    include_bytes!("../../../zookeeper-compat/tests/import/data/plain/version-2/snapshot.0");
const LOG: &[u8] =
    include_bytes!("../../../zookeeper-compat/tests/import/data/plain/version-2/log.1");

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((choice, bytes)) = bytes.split_first() else { return };
    let empty_log = &LOG[..HEADER_BYTES];
    match choice % 6 {
        0 => import("snapshot.0", bytes, empty_log),
        1 => import("snapshot.0.gz", bytes, empty_log),
        2 => import("snapshot.0.snappy", bytes, empty_log),
        3 => import("snapshot.0", SNAPSHOT, &[empty_log, bytes].concat()),
        // With right checksums, so that the input reaches what lies behind them.
        4 => import("snapshot.0", &snapshot_of(bytes), empty_log),
        _ => import("snapshot.0", SNAPSHOT, &log_of(bytes)),
    }
});

fn snapshot_of(body: &[u8]) -> Vec<u8> {
    let mut file = [&SNAPSHOT[..HEADER_BYTES], body].concat();
    let checksum = adler32_slice(&file);
    Writer::new(&mut file).long(checksum.into()).string("/");
    file
}

/// Each transaction is given as a byte of length, then its kind and body.
fn log_of(mut bytes: &[u8]) -> Vec<u8> {
    let mut file = LOG[..HEADER_BYTES].to_vec();
    for zxid in 1.. {
        let Some((&length, rest)) = bytes.split_first() else { break };
        let (body, rest) = rest.split_at(rest.len().min(length.into()));
        let mut txn = Vec::new();
        Writer::new(&mut txn).long(7).int(0).long(zxid).long(1000);
        txn.extend(body);
        Writer::new(&mut file).long(adler32_slice(&txn).into()).buffer(Some(&txn));
        file.push(b'B');
        bytes = rest;
    }
    file
}

fn import(snapshot_name: &str, snapshot: &[u8], log: &[u8]) {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join(snapshot_name), snapshot).unwrap();
    std::fs::write(dir.path().join("log.1"), log).unwrap();
    let source = Source { data_dir: dir.path().into(), ignores_digest: true, ..Source::default() };
    let Ok(imported) = source.read(|_, _, _| {}) else { return };
    for node in &imported.nodes {
        assert_eq!(zabra_core::path::validate(&node.path), Ok(()));
    }
    imported.into_image();
}
