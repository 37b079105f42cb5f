//! What must stay true while servers and clients are killed.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::{StreamExt, stream};
use zabra_core::Client;

use crate::support::{Ensemble, Run, eventually};

/// Reads and writes the counter in separate steps, so that any overlap loses an increment.
const INCREMENT: &str =
    "read n < counter; echo $ZABRA_FENCING_TOKEN >> tokens; echo $((n + 1)) > counter";

fn replace_leader(ensemble: &mut Ensemble) {
    let leader = ensemble.leader();
    ensemble.kill(leader);
    ensemble.leader();
    ensemble.restart(leader);
}

#[test]
fn a_counter_under_the_lock_is_exact_while_leaders_are_killed() {
    const WORKERS: usize = 3;
    const ROUNDS: usize = 200;
    const KILLS: usize = 5;
    let mut ensemble = Ensemble::start(3);
    let file = |name| ensemble.directory().join(name);
    let (counter, tokens) = (file("counter"), file("tokens"));
    fs::write(&counter, "0\n").unwrap();
    fs::write(&tokens, "").unwrap();
    let read_tokens = || -> Vec<u64> {
        fs::read_to_string(&tokens).unwrap().lines().map(|line| line.parse().unwrap()).collect()
    };

    let script = format!(
        "for _ in $(seq {ROUNDS}); do \"$0\" lock /counter -- sh -c '{INCREMENT}' || exit; done"
    );
    let mut workers: Vec<_> = (0..WORKERS).map(|_| ensemble.sh(&script).start()).collect();
    for stage in 1..=2 * KILLS {
        eventually("increments", || {
            for worker in &mut workers {
                assert!(worker.child.try_wait().unwrap().is_none_or(|status| status.success()));
            }
            (read_tokens().len() >= WORKERS * ROUNDS * stage / (2 * KILLS)).then_some(())
        });
        if stage % 2 == 1 {
            replace_leader(&mut ensemble);
        }
    }

    for worker in &mut workers {
        worker.ok();
        assert_eq!(worker.stderr(), "");
    }
    assert_eq!(fs::read_to_string(&counter).unwrap(), format!("{}\n", WORKERS * ROUNDS));
    let tokens = read_tokens();
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later));
    assert!(tokens[0] >> 32 < tokens[tokens.len() - 1] >> 32, "no leader died during the work");
}

/// Creates `/items/N` holding N, for N up to `count`, with hundreds in flight, counting the replies.
async fn create_items(client: Client, count: usize, acknowledged: Arc<AtomicUsize>) {
    let create = |index: usize| client.create("/items/", index.to_string()).sequential().send();
    let mut replies = stream::iter(0..count).map(create).buffered(500);
    while let Some(created) = replies.next().await {
        assert_eq!(created.unwrap().place, acknowledged.fetch_add(1, Ordering::SeqCst) as u64);
    }
}

/// Checks that the items are in the order issued, and counts them.
async fn count_items(client: &Client) -> usize {
    let (mut page, mut count) = (client.list("/items").with_data().await.unwrap(), 0);
    loop {
        for child in &page.children {
            assert_eq!(child.name, format!("{count:010}"));
            assert_eq!(child.node.as_ref().unwrap().data, count.to_string());
            count += 1;
        }
        if !page.has_more {
            return count;
        }
        page = client.list("/items").after(count as u64 - 1).with_data().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn pipelined_creates_take_effect_once_and_in_order_across_failovers() {
    create_across_failovers(Ensemble::start_with(3, 0, "pool_threads = 0")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn so_they_do_when_a_pool_carries_the_connections() {
    create_across_failovers(Ensemble::start_with(3, 0, "pool_threads = 3")).await;
}

async fn create_across_failovers(mut ensemble: Ensemble) {
    const ITEMS: usize = 10_000;
    let client = ensemble.client().await;
    client.create("/items", "").await.unwrap();
    let mut replies = Vec::new();
    for batch in 0..5 {
        let leader = ensemble.leader();
        let indices = batch * ITEMS / 5..(batch + 1) * ITEMS / 5;
        let create = |index: usize| client.create("/items/", index.to_string()).sequential().send();
        let mut in_flight = indices.map(create).collect::<Vec<_>>().into_iter();
        // The first reply shows that the leader is in the middle of the batch.
        replies.push(in_flight.next().unwrap().await.unwrap());
        ensemble.kill(leader);
        for reply in in_flight {
            replies.push(reply.await.unwrap());
        }
        ensemble.restart(leader);
    }
    assert!(replies.iter().map(|created| created.place).eq(0..ITEMS as u64));
    assert_eq!(count_items(&client).await, ITEMS);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_acknowledged_write_survives_the_death_of_all_servers() {
    let mut ensemble =
        Ensemble::start_with(3, 0, "[storage]\nsegment_bytes = '32KiB'\nsnapshot_bytes = '64KiB'");
    let client = ensemble.client().await;
    client.create("/items", "").await.unwrap();
    let acknowledged = Arc::new(AtomicUsize::new(0));
    let writer = tokio::spawn(create_items(client, usize::MAX, acknowledged.clone()));
    eventually("writes", || (acknowledged.load(Ordering::SeqCst) > 3000).then_some(()));

    ensemble.ids().for_each(|id| ensemble.pause(id));
    ensemble.ids().for_each(|id| ensemble.kill(id));
    writer.abort();
    assert!(writer.await.unwrap_err().is_cancelled());

    // Any majority has every write, without help from the third server.
    ensemble.restart(1);
    ensemble.restart(2);
    assert!(count_items(&ensemble.client().await).await >= acknowledged.load(Ordering::SeqCst));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_file_that_is_written_over_gives_back_nothing_of_its_past() {
    let mut ensemble =
        Ensemble::start_with(1, 0, "[storage]\nsegment_bytes = '8KiB'\nsnapshot_bytes = '8KiB'");
    let (client, directory) = (ensemble.client().await, ensemble.data_dir(1));
    let newest_log = || {
        let paths = fs::read_dir(&directory).unwrap().map(|entry| entry.unwrap().path());
        let is_log =
            |path: &PathBuf| path.file_name().unwrap().to_string_lossy().starts_with("log-");
        paths.filter(|path| is_log(path) && path.extension().is_none()).max().unwrap()
    };
    let holds = |word: &[u8]| fs::read(newest_log()).unwrap().windows(4).any(|bytes| bytes == word);
    client.create("/value", "").await.unwrap();
    // Each round's word is new, so a file that holds the third from last is an older one.
    let mut words = Vec::new();
    while !words.iter().rev().skip(3).any(|word: &String| holds(word.as_bytes())) {
        assert!(words.len() < 1000, "no log file was used again");
        words.push(format!("w{:03}", words.len()));
        client.set("/value", words.last().unwrap().repeat(1100)).await.unwrap();
    }
    ensemble.kill(1);

    ensemble.zabra(&["inspect"]).arg(&directory).ok();
    ensemble.restart(1);
    let node = ensemble.client().await.get("/value").await.unwrap();
    assert_eq!(node.data, words.last().unwrap().repeat(1100));
    assert_eq!(node.stat.version as usize, words.len());
    assert!(!ensemble.process(1).stderr().contains("cut short"));
}

#[test]
fn a_killed_clients_node_goes_and_a_watcher_on_an_observer_hears() {
    let ensemble = Ensemble::start_with(3, 1, "");
    let observer = ensemble.address(4);
    assert_eq!(ensemble.status(4).unwrap()["role"], "observing");
    let mut watcher = ensemble.zabra(&["watch", "/worker", "--server", observer]).start();
    watcher.wait_for_stderr("watching");

    let mut worker = ensemble.zabra(&["shell", "--session-timeout", "4s"]).start();
    writeln!(worker.child.stdin.as_mut().unwrap(), "create -e /worker alive").unwrap();
    assert_eq!(watcher.next_line(), "created /worker \"alive\"");
    assert_eq!(ensemble.zabra(&["get", "/worker", "--server", observer]).ok(), "alive\n");
    worker.kill();
    assert_eq!(watcher.next_line(), "deleted /worker");
}

#[test]
fn observers_do_not_make_a_majority() {
    let mut ensemble = Ensemble::start_with(3, 2, "");
    ensemble.zabra(&["create", "/kept", "--server", ensemble.address(5)]).ok();
    let leader = ensemble.leader();
    (1..=3).filter(|&id| id != leader).for_each(|id| ensemble.kill(id));

    ensemble.zabra(&["create", "/refused", "--connect-timeout", "1s"]).fails();
    for id in [leader, 4, 5] {
        eventually("service to stop", || {
            ensemble.status(id).filter(|status| status["is_serving"] == false)
        });
    }
    eventually("an error that says why", || {
        let error = ensemble.zabra(&["get", "/kept", "--connect-timeout", "1s"]).fails();
        error.contains("majority").then_some(())
    });

    ensemble.restart(leader % 3 + 1);
    let names = ensemble.zabra(&["ls", "--server", ensemble.address(4)]).ok();
    assert!(names.contains("kept") && !names.contains("refused"), "{names}");
}
