//! Each limit refuses with its cause, and gives way again.

use zabra_core::limits::{MAX_QUEUED_REQUESTS, MAX_REQUEST_BYTES, MAX_VALUE_BYTES};
use zabra_core::protocol::{Farewell, Hello, Query, Request, Response};
use zabra_core::{Error, EventKind, Op};
use zabra_testkit::{Ensemble, eventually};

use crate::support::*;

#[tokio::test]
async fn the_largest_requests_replicate_and_are_read_back_after_a_restart() {
    let ensemble = Ensemble::start(3).await;
    let client = patient(&ensemble).await;
    let value: Vec<u8> = (0..MAX_VALUE_BYTES).map(|index| (index % 251) as u8).collect();
    refused!(client.create("/big", vec![0; MAX_VALUE_BYTES + 1]), TooLarge, "/big");
    let with_extra = |bytes| [Op::create("/big", &value), Op::create("/extra", vec![0; bytes])];
    let room = MAX_REQUEST_BYTES - MAX_VALUE_BYTES;
    let Err(Error::TooLarge { size, limit, .. }) = client.multi(with_extra(room)).await else {
        panic!("a request over the limit was taken");
    };
    client.multi(with_extra(room - (size - limit))).await.unwrap();
    // Small steps have the largest replies for their size.
    let steps = (0..MAX_REQUEST_BYTES / 34 - 1).map(|_| Op::create("/", "").sequential());
    client.multi(steps).await.unwrap();
    for id in ensemble.servers() {
        ensemble.restart(id).await;
    }
    assert!(client.get("/big").await.unwrap().data == value);
    assert_converges(&ensemble).await;
}

#[tokio::test]
async fn a_reply_over_the_limit_is_refused_and_pages_stay_small() {
    let (_ensemble, client) = alone().await;
    for name in ["/p/a", "/p/b", "/p/c"] {
        client.create(name, vec![0; MAX_VALUE_BYTES]).with_parents().await.unwrap();
    }
    refused!(client.get_many(["/p/a"; 20]), ReplyTooLarge, "/p/a");
    let page = client.list("/p").with_data().await.unwrap();
    assert!(page.has_more && !page.children.is_empty());
}

#[tokio::test]
async fn a_full_ensemble_takes_only_writes_that_add_nothing() {
    let ensemble =
        Ensemble::builder(1).configure(|c| c.limits.max_data_bytes = 50_000).start().await;
    let client = ensemble.client().await;
    client.multi([Op::create("/small", "abc"), Op::create("/big", [0; 60_000])]).await.unwrap();
    refused!(client.create("/more", ""), Full, "/more");
    refused!(client.set("/small", "abcd"), Full, "/small");
    client.set("/small", "ab").await.unwrap();
    client.delete("/big").await.unwrap();
    client.create("/more", "").await.unwrap();
}

#[tokio::test]
async fn watches_past_the_limit_are_refused_until_one_is_dropped() {
    let builder = Ensemble::builder(1).configure(|c| c.limits.max_watches_per_session = 2);
    let ensemble = builder.start().await;
    let client = ensemble.client().await;
    let (first, _second) = (client.watch("/a").await.unwrap(), client.watch("/b").await.unwrap());
    refused!(client.watch("/c"), TooManyWatches, "/c");
    refused!(client.exists("/c").watch(), TooManyWatches, "/c");
    ensemble.client().await.watch("/c").await.unwrap();
    drop(first);
    client.watch("/c").await.unwrap();
}

#[tokio::test]
async fn sessions_and_connections_past_their_limits_are_turned_away() {
    for (sessions, connections) in [(2, 100), (100, 2)] {
        let builder = Ensemble::builder(1).configure(move |config| {
            (config.limits.max_sessions, config.limits.max_connections) = (sessions, connections);
        });
        let ensemble = builder.start().await;
        let (first, second) = (ensemble.client().await, ensemble.client().await);
        let mut third = Raw::greet(&ensemble.addresses(), Hello::Open { timeout_ms: 10_000 }).await;
        assert_eq!(third.farewell().await, Farewell::Busy);
        drop(third);
        first.close().await;
        ensemble.client().await.create("/admitted", "").await.unwrap();
        second.get("/admitted").await.unwrap();
    }
}

#[tokio::test]
async fn a_client_holds_only_so_many_unanswered_requests() {
    let ensemble = Ensemble::start(1).await;
    let (client, cable) = ensemble.severable_client(LONG).await;
    cable.cut();
    let _queued: Vec<_> = (0..MAX_QUEUED_REQUESTS).map(|_| client.exists("/").send()).collect();
    assert_eq!(client.exists("/").await, Err(Error::Overloaded));
}

#[tokio::test]
async fn a_client_that_never_reads_is_not_served_without_bound_and_starves_nobody() {
    let (ensemble, client) = alone().await;
    client.create("/big", vec![0; MAX_VALUE_BYTES]).await.unwrap();
    let (mut greedy, _) = Raw::open(&ensemble.addresses()).await;
    for _ in 0..2000 {
        greedy.writer.push(&Request::read(Query::Get { path: "/big".to_owned(), watch: None }));
    }
    greedy.writer.flush().await.unwrap();
    eventually("it is being served", async || ensemble.status(FIRST).await.reads > 0).await;
    for _ in 0..50 {
        client.set("/big", vec![0; 10]).await.unwrap();
    }
    // What it was owed at its full size is what the server had to hold for it.
    let mut large_replies = 0;
    while let Ok(Response::Reply { reply: zabra_core::protocol::Reply::Node(node), .. }) =
        greedy.next().await
        && node.data.len() == MAX_VALUE_BYTES
    {
        large_replies += 1;
        assert!(large_replies < 100, "the server held over 100 MiB for one client");
    }
}

#[tokio::test]
async fn a_call_costs_one_request_and_little_more_than_its_value() {
    let ensemble = Ensemble::start(1).await;
    let (client, cable) = ensemble.severable_client(LONG).await;
    client.create("/a", vec![0; 500_000]).await.unwrap();
    client.get("/a").await.unwrap();
    let traffic = cable.traffic();
    assert_eq!(traffic.requests, 2);
    for bytes in [traffic.bytes_sent, traffic.bytes_received] {
        assert!((500_000..501_000).contains(&bytes), "{traffic:?}");
    }
}

#[tokio::test]
async fn a_write_that_multiplies_into_too_many_events_gives_resyncs() {
    let (ensemble, writer) = alone().await;
    writer.create("/a", "").await.unwrap();
    let watching = patient(&ensemble).await;
    let mut watchers = Vec::new();
    for _ in 0..150 {
        watchers.push(watching.watch("/a").await.unwrap());
    }
    writer.multi((0..1000).map(|_| Op::set("/a", ""))).await.unwrap();
    for watcher in &mut watchers {
        assert_eq!(outline(&watcher.next().await.unwrap()), [(EventKind::Resync, "/a")]);
    }
}

#[tokio::test]
async fn a_run_of_costly_reads_lets_other_work_in() {
    let (ensemble, client) = alone().await;
    let leaves = (0..20_000).map(|_| Op::create("/p/", "").sequential().with_parents());
    client.multi(leaves).await.unwrap();
    let (mut greedy, _) = Raw::open(&ensemble.addresses()).await;
    for _ in 0..1000 {
        greedy.writer.push(&Request::read(Query::CountDescendants { path: "/p".to_owned() }));
    }
    greedy.writer.flush().await.unwrap();
    let mut answered = 0;
    eventually("it is being served", async || {
        answered = ensemble.status(FIRST).await.reads;
        answered > 0
    })
    .await;
    // Without the pause, all that arrived together would be answered before the status.
    assert!(answered < 100, "{answered} reads ran before the status");
}
