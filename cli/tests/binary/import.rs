//! `zabra import`, on the samples of the compatibility crate.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use zabra_core::Error;

use crate::support::{Ensemble, PATIENCE, Run, zabra};

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../zookeeper-compat/tests/import/data").join(name)
}

fn import(source: &Path, data_dir: &Path) -> Command {
    let mut command = zabra(&["import"]);
    command.arg(source).arg("--data-dir").arg(data_dir);
    command
}

fn files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = dir.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

/// Imports a sample on three servers, and compares what they serve with what ZooKeeper did.
async fn serves_what_zookeeper_held(name: &str, options: &[&Path]) {
    let mut ensemble = Ensemble::configure(3, 0, "");
    for id in ensemble.ids() {
        let mut process = import(&sample(name), &ensemble.data_dir(id)).args(options).start();
        assert!(process.ok().contains(", verified by ZooKeeper's digest"));
        assert!(process.stderr().contains("snapshot."), "it shows progress");
        ensemble.restart(id);
    }
    let builder = zabra_quic::Quic::new().unwrap().client(&ensemble.addresses());
    let client =
        builder.login("alice", "secret").connect_timeout(PATIENCE).connect().await.unwrap();
    let expected = fs::read(sample(name).join("expected.json")).unwrap();
    let expected: Value = serde_json::from_slice(&expected).unwrap();
    let nodes = expected["nodes"].as_object().unwrap();
    // A new ZooKeeper shows negative counters on its built-in nodes.
    let is_built_in = |path: &str| path == "/" || path.starts_with("/zookeeper");
    for (path, expected) in nodes.iter().filter(|(path, _)| !is_built_in(path)) {
        let (node, (acl, stat)) =
            (client.get(path).await.unwrap(), client.acl(path).await.unwrap());
        let hex: String = node.data.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(json!((!node.is_null).then_some(hex)), expected["data"], "{path}");
        let acl =
            acl.iter().map(|e| json!([e.permissions.bits(), e.identity.scheme, e.identity.id]));
        assert_eq!(acl.collect::<Value>(), expected["acl"], "{path}");
        let found = json!({
            "czxid": stat.czxid, "mzxid": stat.mzxid, "pzxid": stat.pzxid,
            "ctime": stat.ctime, "mtime": stat.mtime,
            "version": stat.version, "cversion": stat.cversion, "aversion": stat.aversion,
            "ephemeralOwner": stat.ephemeral_owner.unwrap_or_default(),
            "dataLength": stat.data_length, "numChildren": stat.num_children,
        });
        assert_eq!(found, expected["stat"], "{path}");
    }
    for (path, expected) in nodes {
        let count = |field: &str| expected["stat"][field].as_i64().unwrap();
        let next = format!("{:010}", (count("cversion") + count("numChildren")) / 2);
        let prefix = zabra_core::path::join(path, "next-");
        match client.create(&prefix, "").sequential().await {
            Ok(created) => assert_eq!(created.path, prefix + &next),
            Err(Error::EphemeralParent { .. }) => assert_eq!(expected["kind"], "ephemeral"),
            Err(error) => assert!(matches!(error, Error::Denied { .. }), "{error}"),
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn carries_over_data_acls_stats_and_sequence_counters() {
    serves_what_zookeeper_held("gz", &[]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn reads_fuzzy_snappy_snapshots_with_a_separate_log_directory() {
    serves_what_zookeeper_held("snappy", &[Path::new("--zk-log-dir"), &sample("snappy/logs")])
        .await;
}

#[test]
fn never_changes_its_source_and_writes_nothing_when_it_refuses() {
    let scratch = TempDir::new().unwrap();
    let [source, target, other] = ["zk", "target", "other"].map(|dir| scratch.path().join(dir));
    fs::create_dir(&source).unwrap();
    for (path, bytes) in files(&sample("plain/version-2")) {
        fs::write(source.join(path.file_name().unwrap()), bytes).unwrap();
    }
    let before = files(&source);
    import(&source, &target).ok();
    let imported = files(&target);
    assert!(import(&source, &target).fails().contains("target"));
    assert_eq!(files(&target), imported);
    for inside in [source.clone(), source.join("new/data")] {
        assert!(import(&source, &inside).fails().contains("a directory of its own"));
    }
    assert_eq!(files(&source), before);

    let log = source.join("log.5e");
    fs::write(&log, &before[&log][..100]).unwrap();
    assert!(import(&source, &other).fails().contains("log.5e\" is damaged: it is cut short"));
    assert!(import(&target, &other).fails().contains("holds no snapshot"));
    assert!(!other.exists());
}
