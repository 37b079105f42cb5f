//! Servers that start on the wrong files, or on damaged ones.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use zabra_core::server::{MemberConfig, Server, ServerConfig};
use zabra_core::{Error, ServerId};
use zabra_quic::Security;
use zabra_quic::server::PortOptions;
use zabra_testkit::{Cable, Ensemble};

use crate::support::*;

fn logs_in(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.file_name().unwrap().to_string_lossy().starts_with("log-")).collect()
}

fn move_logs(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for log in logs_in(from) {
        fs::rename(&log, to.join(log.file_name().unwrap())).unwrap();
    }
}

/// Why the only server of an ensemble does not start on these directories.
async fn refusal(id: ServerId, data_dir: &Path, log_dir: &Path) -> String {
    let any = ([127, 0, 0, 1], 0).into();
    let ports = PortOptions::new(id, Security::new()).bind(any, any).unwrap();
    let peer_address = ports.peer_address().to_string();
    let member = MemberConfig { id, peer_address, client_address: None, is_voter: true };
    let mut config = ServerConfig::new(id, vec![member], data_dir.to_owned());
    config.log_dir = log_dir.to_owned();
    Server::start(config, ports.network()).await.err().expect("it must not start").to_string()
}

/// As after a mistake in `log_dir`, or a boot with the log's disk unmounted.
#[tokio::test]
async fn servers_that_all_started_without_their_logs_serve_once_those_are_back() {
    let ensemble = Ensemble::start(3).await;
    ensemble.client().await.create("/kept", "value").await.unwrap();
    let aside = |id| ensemble.data_dir(id).with_extension("aside");
    for id in ensemble.servers() {
        ensemble.stop(id).await;
    }
    for id in ensemble.servers() {
        move_logs(ensemble.data_dir(id), &aside(id));
        ensemble.restart(id).await;
    }
    let hasty = ensemble.client_builder().connect_timeout(Duration::from_secs(1));
    assert!(matches!(hasty.connect().await, Err(Error::Unavailable { .. })));

    for id in ensemble.servers() {
        ensemble.stop(id).await;
    }
    for id in ensemble.servers() {
        move_logs(&aside(id), ensemble.data_dir(id));
        ensemble.restart(id).await;
    }
    assert_eq!(ensemble.client().await.get("/kept").await.unwrap().data, "value");
}

#[tokio::test]
async fn a_lone_server_names_what_is_wrong_with_its_files_and_changes_none() {
    let (ensemble, client) = alone().await;
    client.create("/kept", "a value to damage").await.unwrap();
    ensemble.stop(FIRST).await;
    let (dir, other) = (ensemble.data_dir(FIRST), tempfile::tempdir().unwrap());

    let error = refusal(ServerId(2), dir, dir).await;
    assert!(error.contains("belongs to server 1"), "{error}");
    let error = refusal(FIRST, dir, other.path()).await;
    assert!(error.contains("`log_dir`"), "{error}");
    fs::create_dir(other.path().join("version-2")).unwrap();
    let error = refusal(FIRST, other.path(), other.path()).await;
    assert!(error.contains("`zabra import`"), "{error}");

    let log = logs_in(dir).remove(0);
    let whole = fs::read(&log).unwrap();
    let mut damaged = whole.clone();
    damaged[whole.windows(6).position(|bytes| bytes == b"damage").unwrap()] ^= 1;
    fs::write(&log, &damaged).unwrap();
    let error = refusal(FIRST, dir, dir).await;
    assert!(error.contains(&format!("{} is damaged", log.display())), "{error}");
    assert!(fs::read(&log).unwrap() == damaged);

    fs::write(&log, whole).unwrap();
    ensemble.restart(FIRST).await;
    assert!(exists(&ensemble.client().await, "/kept").await);
}

#[tokio::test]
async fn a_server_with_another_ensembles_data_is_neither_served_nor_overwritten() {
    let (other, client) = alone().await;
    client.create("/theirs", "").await.unwrap();
    other.stop(FIRST).await;
    let ensemble = Ensemble::start(3).await;
    ensemble.stop(FIRST).await;
    let (own, foreign) = (ensemble.data_dir(FIRST), other.data_dir(FIRST));
    fs::remove_dir_all(own).unwrap();
    fs::rename(foreign, own).unwrap();
    ensemble.restart(FIRST).await;

    let builder = ensemble.builder_through(&Cable::default(), &ensemble.address(FIRST));
    let refused = builder.connect_timeout(Duration::from_secs(2)).connect().await;
    assert!(matches!(refused, Err(Error::Unavailable { .. })));
    assert!(!exists(&ensemble.client().await, "/theirs").await);

    ensemble.stop(FIRST).await;
    fs::rename(own, foreign).unwrap();
    other.restart(FIRST).await;
    assert!(exists(&other.client().await, "/theirs").await);
}
