use std::io;
use std::time::Duration;

use zabra_core::protocol::framing::{FrameReader, FrameWriter};
use zabra_core::protocol::{
    Change, Farewell, Hello, Lifetime, MAX_RESPONSE_FRAME_BYTES, Parents, Reply, Request, Response,
    Welcome,
};
use zabra_core::transport::{Connection, Transport};
use zabra_core::{Client, Event, EventKind, ServerId, Watcher};
use zabra_quic::Quic;
use zabra_testkit::{Ensemble, eventually, soon};

pub const FIRST: ServerId = ServerId(1);
/// For a session that is meant to expire.
pub const SHORT: Duration = Duration::from_secs(2);
/// For a session that is meant to survive.
pub const LONG: Duration = Duration::from_secs(60);

/// Asserts that awaiting a call fails with this variant of `Error`, about this path.
macro_rules! refused {
    ($call:expr, $variant:ident, $path:expr) => {
        match $call.await {
            Err(zabra_core::Error::$variant { path, .. }) => assert_eq!(path, $path),
            other => panic!("expected {}, got {other:?}", stringify!($variant)),
        }
    };
}
pub(crate) use refused;

pub async fn alone() -> (Ensemble, Client) {
    let ensemble = Ensemble::start(1).await;
    let client = ensemble.client().await;
    (ensemble, client)
}

/// A client whose session outlasts any outage that a test makes.
pub async fn patient(ensemble: &Ensemble) -> Client {
    ensemble.severable_client(LONG).await.0
}

pub async fn followers(ensemble: &Ensemble) -> Vec<ServerId> {
    let leader = ensemble.leader().await;
    ensemble.servers().into_iter().filter(|id| *id != leader).collect()
}

pub async fn exists(client: &Client, path: &str) -> bool {
    client.exists(path).linearizable().await.unwrap().is_some()
}

/// The root's children, without the one that is built in.
pub async fn top_level(client: &Client) -> Vec<String> {
    client.children("/").await.unwrap().into_iter().filter(|name| name != "zookeeper").collect()
}

pub fn outline(events: &[Event]) -> Vec<(EventKind, &str)> {
    events.iter().map(|event| (event.kind, event.path.as_str())).collect()
}

/// Every event that has arrived.
pub fn arrived(watcher: &mut Watcher) -> Vec<Event> {
    std::iter::from_fn(|| watcher.try_next().unwrap()).flatten().collect()
}

pub async fn assert_converges(ensemble: &Ensemble) {
    eventually("all servers reach one zxid", async || {
        let mut states = Vec::new();
        for id in ensemble.servers() {
            let status = ensemble.status(id).await;
            states.push((status.is_serving, status.zxid, status.digest));
        }
        let is_level = states.iter().all(|state| state.0 && state.1 == states[0].1);
        assert!(!is_level || states.iter().all(|state| *state == states[0]), "{states:?}");
        is_level
    })
    .await;
}

/// A connection that sends whatever frames a test likes.
pub struct Raw {
    _connection: Box<dyn Connection>,
    pub reader: FrameReader,
    pub writer: FrameWriter,
}

impl Raw {
    pub async fn greet(address: &str, hello: Hello) -> Self {
        let connection = soon("a dial", Quic::new().unwrap().connect(address)).await.unwrap();
        let (reader, writer) = connection.open().await.unwrap();
        let reader = FrameReader::new(reader, MAX_RESPONSE_FRAME_BYTES);
        let mut raw = Self { _connection: connection, reader, writer: FrameWriter::new(writer) };
        raw.writer.push(&hello);
        raw.writer.flush().await.unwrap();
        raw
    }

    pub async fn open(address: &str) -> (Self, Welcome) {
        Self::greet(address, Hello::Open { timeout_ms: 60_000 }).await.welcomed().await
    }

    pub async fn resume(address: &str, welcome: &Welcome) -> Self {
        let &Welcome { session, password, timeout_ms, .. } = welcome;
        Self::greet(address, Hello::Resume { session, password, timeout_ms }).await
    }

    pub async fn welcomed(mut self) -> (Self, Welcome) {
        match self.next().await {
            Ok(Response::Welcome(welcome)) => (self, welcome),
            other => panic!("expected a welcome, got {other:?}"),
        }
    }

    pub async fn next(&mut self) -> io::Result<Response> {
        soon("a frame", self.reader.next()).await
    }

    pub async fn send(&mut self, request: &Request) {
        self.writer.push(request);
        // The server may have hung up already; its farewell says why.
        let _ = soon("a flush", self.writer.flush()).await;
    }

    pub async fn ask(&mut self, request: &Request) -> Reply {
        self.send(request).await;
        match self.next().await {
            Ok(Response::Reply { reply, .. }) => reply,
            other => panic!("expected a reply, got {other:?}"),
        }
    }

    pub async fn farewell(&mut self) -> Farewell {
        match self.next().await {
            Ok(Response::Farewell(reason)) => reason,
            other => panic!("expected a farewell, got {other:?}"),
        }
    }
}

/// Write number `number`, which confirms no earlier one.
pub fn numbered_create(number: u64, path: &str, data: Vec<u8>) -> Request {
    let create = Change::Create {
        path: path.to_owned(),
        data: Some(data.into()),
        acl: None,
        lifetime: Lifetime::Persistent,
        is_sequential: false,
        parents: Parents::MustExist,
    };
    Request::Write { number, confirmed: 0, changes: vec![create] }
}
