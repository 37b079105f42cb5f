//! Imports directories that ZooKeeper wrote, whole and damaged.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use tempfile::TempDir;
use zabra_core::server::image::{ImageNode, ImageSession, Life};
use zabra_core::{SessionId, Zxid, path};
use zabra_zookeeper_compat::export::export;
use zabra_zookeeper_compat::import::{Damage, ImportError, Imported, Source};

const SAMPLES: [&str; 5] = ["plain", "gz", "fuzzy", "snappy", "no-digest"];

fn sample_dir(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/import/data").join(name)
}

/// A sample's files in one scratch directory.
struct Copy(TempDir);

impl Copy {
    fn of(name: &str) -> Self {
        let copy = Self(TempDir::new().unwrap());
        let dirs = ["version-2", "logs/version-2"].map(|dir| sample_dir(name).join(dir).read_dir());
        for file in dirs.into_iter().flatten().flatten().map(Result::unwrap) {
            fs::copy(file.path(), copy.0.path().join(file.file_name())).unwrap();
        }
        copy
    }

    /// The files of one kind, newest first.
    fn files(&self, kind: &str) -> Vec<PathBuf> {
        let mut files: Vec<_> = self.0.path().read_dir().unwrap().map(Result::unwrap).collect();
        files.retain(|file| file.file_name().to_str().unwrap().starts_with(kind));
        files.sort_by_key(|file| (file.file_name().len(), file.file_name()));
        files.iter().rev().map(|file| file.path()).collect()
    }

    fn source(&self) -> Source {
        Source { data_dir: self.0.path().to_owned(), ..Source::default() }
    }

    fn read(&self) -> Result<Imported, ImportError> {
        read(self.source())
    }
}

fn read(source: Source) -> Result<Imported, ImportError> {
    source.read(|_, _, _| {})
}

fn edit(file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(file).unwrap();
    change(&mut bytes);
    fs::write(file, bytes).unwrap();
}

fn last_written(log: &[u8]) -> usize {
    log.iter().rposition(|byte| *byte != 0).unwrap()
}

/// A node as ZooKeeper's clients saw it.
fn describe(node: &ImageNode, all: &[ImageNode]) -> Value {
    let children = all.iter().filter(|other| path::parent(&other.path) == Some(&node.path)).count();
    let hex = |data: &[u8]| data.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let acl =
        node.acl.iter().map(|e| json!([e.permissions.bits(), e.identity.scheme, e.identity.id]));
    let mut value = json!({
        "data": node.data.as_deref().map(hex),
        "acl": acl.collect::<Value>(),
        "kind": "persistent",
        "stat": {
            "czxid": node.czxid, "mzxid": node.mzxid, "pzxid": node.pzxid,
            "ctime": node.ctime, "mtime": node.mtime,
            "version": node.version, "aversion": node.aversion as i32,
            "cversion": 2 * node.children_created as i64 - children as i64,
            "ephemeralOwner": 0, "numChildren": children,
            "dataLength": node.data.as_deref().unwrap_or_default().len(),
        },
    });
    match node.life {
        Life::Persistent => {}
        Life::Container => value["kind"] = "container".into(),
        Life::Ttl { millis } => (value["kind"], value["ttl_ms"]) = ("ttl".into(), millis.into()),
        Life::Ephemeral(SessionId(id)) => {
            (value["kind"], value["stat"]["ephemeralOwner"]) = ("ephemeral".into(), id.into());
        }
    }
    value
}

#[track_caller]
fn assert_matches_zookeeper(name: &str, imported: &Imported) {
    let expected = fs::read(sample_dir(name).join("expected.json")).unwrap();
    let mut expected: Value = serde_json::from_slice(&expected).unwrap();
    let expected: &mut Map<_, _> = expected["nodes"].as_object_mut().unwrap();
    // That node is left out, and so is not counted as a child.
    expected.remove("/zookeeper/config");
    expected["/zookeeper"]["stat"]["numChildren"] = 1.into();
    expected["/zookeeper"]["stat"]["cversion"] = (-1).into();
    for node in &imported.nodes {
        let (found, from) = (describe(node, &imported.nodes), &imported.snapshot);
        assert_eq!(Some(found), expected.remove(&node.path), "{name}: {} of {from:?}", node.path);
        if let Life::Ephemeral(owner) = node.life {
            let session = imported.sessions.iter().find(|session| session.id == owner).unwrap();
            assert_eq!((session.timeout.as_secs(), session.password.is_some()), (600, true));
        }
    }
    assert!(expected.is_empty(), "{name} lacks {expected:?}");
    assert_eq!(imported.is_verified, name != "no-digest");
}

#[test]
fn every_sample_gives_the_tree_that_zookeeper_held() {
    for name in SAMPLES {
        let log_dir = Some(sample_dir(name).join("logs")).filter(|dir| dir.exists());
        let imported = read(Source { data_dir: sample_dir(name), log_dir, ..Source::default() });
        let imported = imported.unwrap();
        assert_matches_zookeeper(name, &imported);
        assert_eq!(imported.warnings, [""; 0]);
    }
}

#[test]
fn the_fuzzy_samples_are_fuzzy() {
    for name in ["fuzzy", "snappy"] {
        let copy = Copy::of(name);
        copy.files("log").iter().take(1).for_each(|log| fs::remove_file(log).unwrap());
        let error = copy.read().unwrap_err();
        let ImportError::LogEndsEarly { last, needed } = error else { panic!("{error}") };
        assert!(needed.0 > last.0 + 20, "{name}: {last} to {needed}");
    }
}

#[test]
fn a_half_written_snapshot_is_passed_over_for_an_older_one() {
    for name in ["plain", "fuzzy", "snappy", "no-digest"] {
        let copy = Copy::of(name);
        for (index, pair) in copy.files("snapshot").windows(2).enumerate() {
            edit(&pair[0], |bytes| bytes.truncate(bytes.len() / 2));
            let imported = copy.read().unwrap();
            assert_matches_zookeeper(name, &imported);
            assert_eq!((&imported.snapshot, imported.warnings.len()), (&pair[1], index + 1));
        }
    }
}

#[test]
fn a_damaged_snapshot_is_refused_if_nothing_older_can_stand_in() {
    let (only, purged) = (Copy::of("gz"), Copy::of("plain"));
    fs::remove_file(&purged.files("log")[1]).unwrap();
    for copy in [only, purged] {
        let snapshot = &copy.files("snapshot")[0];
        edit(snapshot, |bytes| bytes[1000] ^= 1);
        assert!(matches!(copy.read(), Err(ImportError::Damaged { file, .. }) if file == *snapshot));
    }
}

#[test]
fn a_damaged_snapshot_of_a_later_epoch_is_passed_over_only_with_a_digest() {
    let read = |name| {
        let copy = Copy::of(name);
        fs::write(copy.0.path().join("snapshot.200000000"), "").unwrap();
        copy.read()
    };
    assert_matches_zookeeper("fuzzy", &read("fuzzy").unwrap());
    let refused = read("no-digest");
    assert!(matches!(refused, Err(ImportError::Damaged { damage: Damage::Irreplaceable, .. })));
}

#[test]
fn a_corrupt_or_truncated_log_is_refused() {
    let damage = |change: fn(&mut Vec<u8>)| {
        let copy = Copy::of("plain");
        edit(&copy.files("log")[0], change);
        match copy.read() {
            Err(ImportError::Damaged { damage, .. }) => damage,
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(damage(|bytes| bytes[40] ^= 1), Damage::Record(16));
    assert_eq!(damage(|bytes| bytes[16..28].fill(0)), Damage::Record(16));
    assert_eq!(damage(|bytes| bytes.truncate(40)), Damage::CutShort(16));
    assert_eq!(damage(|bytes| bytes.fill(0)), Damage::Header);
}

#[test]
fn a_write_torn_by_a_crash_is_left_out_with_a_warning() {
    let copy = Copy::of("plain");
    let whole = copy.read().unwrap();
    edit(&copy.files("log")[0], |bytes| {
        let end = last_written(bytes);
        bytes[end - 20..].fill(0);
    });
    let torn = copy.read().unwrap();
    assert_eq!((torn.zxid, torn.is_verified), (Zxid(whole.zxid.0 - 1), true));
    assert!(torn.warnings[0].contains("half a record"));
}

#[test]
fn a_missing_log_is_refused() {
    let copy = Copy::of("fuzzy");
    copy.files("snapshot").iter().take(2).for_each(|file| fs::remove_file(file).unwrap());
    fs::remove_file(&copy.files("log")[1]).unwrap();
    assert!(matches!(copy.read(), Err(ImportError::Gap { .. })));
}

#[test]
fn a_forgotten_log_directory_is_refused() {
    let error = read(Source { data_dir: sample_dir("snappy"), ..Source::default() }).unwrap_err();
    assert!(error.to_string().contains("--zk-log-dir"), "{error}");
}

#[test]
fn a_snapshot_alone_is_taken_on_request() {
    let source = Source { data_dir: sample_dir("gz"), is_snapshot_only: true, ..Source::default() };
    let imported = read(source).unwrap();
    assert_eq!((imported.zxid, imported.transactions), (Zxid(0xa7), 0));
    assert_eq!(imported.warnings, ["writes after 0xa7 are missing, or there in part"]);
}

#[test]
fn another_servers_history_fails_the_digest() {
    let (copy, other) = (Copy::of("plain"), Copy::of("gz"));
    copy.files("log").iter().for_each(|log| fs::remove_file(log).unwrap());
    for log in other.files("log") {
        fs::copy(&log, copy.0.path().join(log.file_name().unwrap())).unwrap();
    }
    assert!(matches!(copy.read(), Err(ImportError::DigestMismatch { .. })));
    let forced = read(Source { ignores_digest: true, ..copy.source() });
    assert!(!forced.is_ok_and(|imported| imported.is_verified));
}

#[test]
fn stray_files_and_an_empty_newest_log_change_nothing() {
    let copy = Copy::of("plain");
    let next = format!("log.{:x}", copy.read().unwrap().zxid.0 + 1);
    for name in [&next, "log.ff.bak", "snapshot.ff.tmp", "acceptedEpoch", "log."] {
        fs::write(copy.0.path().join(name), "").unwrap();
    }
    assert_matches_zookeeper("plain", &copy.read().unwrap());
}

#[test]
fn logs_without_a_snapshot_count_only_if_they_go_back_to_the_start() {
    let copy = Copy::of("plain");
    copy.files("snapshot").into_iter().for_each(|file| fs::remove_file(file).unwrap());
    assert_matches_zookeeper("plain", &copy.read().unwrap());

    fs::remove_file(copy.files("log").last().unwrap()).unwrap();
    assert!(matches!(copy.read(), Err(ImportError::OnlyLogs { .. })));
    let trusting = read(Source { trusts_empty_snapshot: true, ..copy.source() });
    assert!(matches!(trusting, Err(ImportError::Gap { .. })));
}

#[test]
fn an_export_reads_back_as_the_same_tree_and_sessions() {
    let by_path = |nodes: &[ImageNode]| -> Map<_, _> {
        nodes.iter().map(|node| (node.path.clone(), describe(node, nodes))).collect()
    };
    for name in ["plain", "gz"] {
        let (original, target) = (Copy::of(name).read().unwrap(), Copy(TempDir::new().unwrap()));
        let sessions = original.sessions.clone();
        let write = || export(original.nodes.clone(), &sessions, original.zxid, target.0.path());
        assert!(write().unwrap().zxid > original.zxid);
        assert!(write().unwrap_err().to_string().contains("is not empty"));
        let back = read(Source { is_snapshot_only: true, ..target.source() }).unwrap();
        assert_eq!(by_path(&back.nodes), by_path(&original.nodes));
        let dropped = sessions.iter().map(|session| ImageSession { password: None, ..*session });
        assert_eq!(back.sessions, Vec::from_iter(dropped));
    }
}
