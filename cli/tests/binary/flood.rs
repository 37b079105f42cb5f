//! Clients that send without end, never read, or send nonsense.
#![cfg(target_os = "linux")]

use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use zabra_core::Bytes;
use zabra_core::protocol::framing::{FrameReader, put_frame};
use zabra_core::protocol::{
    Change, Farewell, Hello, MAX_RESPONSE_FRAME_BYTES, Query, Request, Response, WatchId, WatchKind,
};
use zabra_core::transport::{Connection, Transport, Writer};

use crate::support::{Ensemble, PATIENCE};

/// Past this, the server's allocations fail and it aborts.
const MEMORY_CAP_KIB: usize = 512 << 10;
const STALL: Duration = Duration::from_secs(1);
const VALUE_BYTES: usize = 1 << 20;

/// A session that speaks the protocol without a client's manners.
struct Rude {
    _connection: Box<dyn Connection>,
    reader: FrameReader,
    writer: Writer,
}

impl Rude {
    async fn open(address: &str) -> Self {
        loop {
            let connection = zabra_quic::Quic::new().unwrap().connect(address).await.unwrap();
            let (reader, mut writer) = connection.open().await.unwrap();
            let mut hello = Vec::new();
            put_frame(&Hello::Open { timeout_ms: 60_000 }, &mut hello);
            writer.write_all(&hello).await.unwrap();
            let mut reader = FrameReader::new(reader, MAX_RESPONSE_FRAME_BYTES);
            if let Ok(Response::Welcome(_)) = reader.next().await {
                return Self { _connection: connection, reader, writer };
            }
        }
    }

    /// Sends until the requests run out, or none is taken for `patience`. It stays connected.
    async fn flood(mut self, patience: Duration, requests: impl Iterator<Item = Request>) -> Self {
        for request in requests {
            let mut frame = Vec::new();
            put_frame(&request, &mut frame);
            let sent = timeout(patience, self.writer.write_all(&frame)).await;
            if !matches!(sent, Ok(Ok(()))) {
                break;
            }
        }
        self
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn floods_that_are_never_read_neither_exhaust_memory_nor_starve_others() {
    let mut ensemble = Ensemble::configure(1, 0, "");
    let capped = format!("ulimit -d {MEMORY_CAP_KIB} && exec \"$0\" server --config server-1.toml");
    ensemble.restart_as(1, &mut ensemble.sh(&capped));
    let client = ensemble.client().await;
    client.create("/big", vec![7; VALUE_BYTES]).await.unwrap();
    client.create("/count", "").await.unwrap();

    let get = || Query::Get { path: "/big".into(), watch: None };
    let watch = |id| {
        let (path, kind) = ("/".into(), WatchKind::Recursive);
        Request::read(Query::Watch { path, id: WatchId(id), kind, with_data: true, seen: None })
    };
    let set = |number| {
        let data = Some(Bytes::from(vec![8; VALUE_BYTES]));
        let set =
            Change::Set { path: "/big".into(), data, condition: zabra_core::Condition::Exists };
        Request::Write { number, confirmed: 0, changes: vec![set] }
    };
    let mut floods = tokio::task::JoinSet::new();
    let open = || Rude::open(ensemble.address(1));
    // Each of these but the writes asks for many times the cap.
    for _ in 0..4 {
        floods.spawn(open().await.flood(STALL, (0..100_000).map(move |_| Request::read(get()))));
    }
    floods.spawn(
        open()
            .await
            .flood(STALL, (0..10_000).map(move |_| Request::ReadMany { queries: vec![get(); 7] })),
    );
    floods.spawn(open().await.flood(STALL, (1..=200).map(watch)));
    floods.spawn(open().await.flood(PATIENCE, (1..=24).map(set)));
    floods.spawn(open().await.flood(STALL, (0..100_000).map(|id| Request::Ping { id })));

    let (mut stalled, mut count) = (Vec::new(), 0);
    while !floods.is_empty() || count < 100 {
        count += 1;
        assert_eq!(timeout(PATIENCE, client.add("/count", 1)).await.unwrap().unwrap(), count);
        stalled.extend(floods.try_join_next().map(Result::unwrap));
    }
    assert_eq!(client.get("/big").await.unwrap().data, vec![8; VALUE_BYTES]);
    // Not every kernel enforces the cap.
    let peak = ensemble.process(1).peak_memory_kib();
    assert!(peak < MEMORY_CAP_KIB, "{peak} KiB");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_malformed_or_oversized_frame_ends_only_its_own_connection() {
    let ensemble = Ensemble::start(1);
    let client = ensemble.client().await;
    client.create("/kept", "value").ephemeral().await.unwrap();
    for (bytes, cause) in
        [(&b"\0\0\0\x02\xff\xff"[..], "malformed"), (b"\xff\xff\xff\xff", "over the limit")]
    {
        let mut rude = Rude::open(ensemble.address(1)).await;
        rude.writer.write_all(bytes).await.unwrap();
        let Ok(Response::Farewell(Farewell::BadFrame(said))) = rude.reader.next().await else {
            panic!("no reason was given for {bytes:?}");
        };
        assert!(said.contains(cause), "{said}");
    }
    assert_eq!(client.get("/kept").await.unwrap().data, "value");
}
