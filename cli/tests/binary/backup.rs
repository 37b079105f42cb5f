//! `zabra backup`, `zabra restore` and `zabra inspect`.

use std::fs;
use std::path::Path;

use crate::support::{Ensemble, Run, zabra};

fn flip_a_bit(file: &Path, offset: usize) {
    let mut content = fs::read(file).unwrap();
    content[offset] ^= 1;
    fs::write(file, content).unwrap();
}

fn token(ensemble: &Ensemble) -> u64 {
    let printed = ensemble.zabra(&["lock", "/lock", "--", "printenv", "ZABRA_FENCING_TOKEN"]).ok();
    printed.trim().parse().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_taken_under_load_restores_one_moment() {
    let old = Ensemble::start(3);
    let client = old.client().await;
    client.create("/first", 0i64.to_be_bytes()).await.unwrap();
    for index in 0..4 {
        client.create(format!("/big-{index}"), vec![index; 1 << 20]).await.unwrap();
    }
    client.create("/last", 0i64.to_be_bytes()).await.unwrap();
    let transfer =
        move || client.multi([zabra_core::Op::add("/first", 1), zabra_core::Op::add("/last", 1)]);
    transfer().await.unwrap();
    let load = tokio::spawn(async move { while transfer().await.is_ok() {} });
    let file = old.directory().join("tree.backup");
    assert!(old.zabra(&["backup"]).arg(&file).ok().contains("nodes"));
    load.abort();
    let old_token = token(&old);

    let mut new = Ensemble::configure(3, 0, "");
    for id in new.ids() {
        let mut restore =
            zabra(&["restore"]).arg(&file).arg("--data-dir").arg(new.data_dir(id)).start();
        restore.ok();
        assert!(restore.stderr().contains("ID counters"));
        new.restart(id);
    }
    let client = new.client().await;
    assert_eq!(client.get("/big-3").await.unwrap().data, vec![3; 1 << 20]);
    let first = client.add("/first", 0).await.unwrap();
    assert!(first > 0);
    assert_eq!(client.add("/last", 0).await.unwrap(), first);
    assert!(token(&new) > old_token);
}

#[test]
fn only_the_superuser_takes_a_backup_where_there_is_one() {
    let digest = zabra_core::Identity::digest("root:secret").id;
    let ensemble = Ensemble::start_with(1, 0, &format!("super_digest = {digest:?}"));
    let printed = ensemble.sh("echo secret | \"$0\" digest root").ok();
    assert_eq!(printed.trim(), digest);

    let file = ensemble.directory().join("copy");
    fs::write(&file, "the last backup").unwrap();
    assert!(ensemble.zabra(&["backup", "copy"]).fails().contains("only the superuser"));
    assert_eq!(fs::read_to_string(&file).unwrap(), "the last backup");
    ensemble.zabra(&["backup", "copy", "--login", "root:secret"]).ok();
    ensemble.zabra(&["inspect", "copy"]).ok();
}

#[test]
fn restore_refuses_a_damaged_backup_and_a_directory_with_data() {
    let mut ensemble = Ensemble::start(1);
    ensemble.zabra(&["backup", "copy"]).ok();
    ensemble.zabra(&["create", "/newer", "kept"]).ok();
    let restore = ["restore", "copy", "--data-dir", "data-1"];
    assert!(ensemble.zabra(&restore).fails().contains("in use"));
    ensemble.stop(1);
    assert!(ensemble.zabra(&restore).fails().contains("already holds data"));
    ensemble.restart(1);
    assert_eq!(ensemble.zabra(&["get", "/newer"]).ok(), "kept\n");

    flip_a_bit(&ensemble.directory().join("copy"), 40);
    ensemble.zabra(&["inspect", "copy"]).fails();
    let error = ensemble.zabra(&["restore", "copy", "--data-dir", "fresh"]).fails();
    assert!(error.contains("checksum"), "{error}");
    assert!(!ensemble.directory().join("fresh").exists());
}

#[test]
fn inspect_lists_a_log_and_finds_damage() {
    let mut ensemble = Ensemble::start(1);
    ensemble.zabra(&["create", "/orders", "confidential"]).ok();
    ensemble.stop(1);
    let listing = ensemble.zabra(&["inspect", "data-1", "--entries"]).ok();
    assert!(
        listing.contains("server 1 of cluster") && listing.contains("create \"/orders\""),
        "{listing}"
    );
    assert!(!listing.contains("confidential"));

    let log = listing.lines().last().unwrap().split(':').next().unwrap();
    flip_a_bit(&ensemble.directory().join(log), 45);
    let mut inspect = ensemble.zabra(&["inspect", "data-1"]).start();
    assert!(!inspect.finish().success());
    assert!(inspect.stdout().contains(&format!("{log}: BAD")), "{}", inspect.stdout());
    let error = ensemble.zabra(&["server", "--config", "server-1.toml"]).fails();
    assert!(error.contains("is damaged"), "{error}");
}

#[test]
fn inspect_finds_that_a_log_file_is_missing() {
    let mut ensemble = Ensemble::start_with(1, 0, "[storage]\nsegment_bytes = '1KiB'");
    for _ in 0..4 {
        ensemble.zabra(&["create", "-s", "/n", &"x".repeat(2000)]).ok();
    }
    ensemble.stop(1);
    let listing = ensemble.zabra(&["inspect", "data-1"]).ok();
    let second = listing.lines().filter(|line| line.contains("log entries")).nth(1).unwrap();
    fs::remove_file(ensemble.directory().join(second.split(':').next().unwrap())).unwrap();
    let mut inspect = ensemble.zabra(&["inspect", "data-1"]).start();
    assert!(!inspect.finish().success());
    assert!(inspect.stdout().contains("are missing"), "{}", inspect.stdout());
}

#[test]
fn a_backup_goes_through_a_link_and_replaces_nothing_but_a_file() {
    let ensemble = Ensemble::start(1);
    ensemble.sh("mkfifo pipe && touch copy && ln -s copy latest").ok();
    assert!(ensemble.zabra(&["backup", "pipe"]).fails().contains("not a regular file"));
    ensemble.zabra(&["backup", "latest"]).ok();
    ensemble.sh("test -p pipe && test -L latest && \"$0\" inspect copy").ok();
}
