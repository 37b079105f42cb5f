//! Whether the positional codec pays: the same bytes, written and read by it and by serde with
//! ciborium, for what every write sends and stores.

use std::hint::black_box;
use std::net::Ipv4Addr;
use std::time::Instant;

use serde::de::{DeserializeOwned, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use zabra_core::protocol::codec::Cbor;
use zabra_core::protocol::{Change, Reply, Request, Response};
use zabra_core::server::state::State;
use zabra_core::server::state::access::Credentials;
use zabra_core::server::state::entry::{Entry, Txn, Write};
use zabra_core::{Condition, Epoch, Outcome, SessionId, Zxid};

const ROUNDS: usize = 9;
const REPEATS: u32 = 100_000;

/// A byte string, which serde would otherwise write as an array of numbers.
struct Blob(Vec<u8>);

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_byte_buf(Self(Vec::new()))
    }
}

impl Visitor<'_> for Blob {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a byte string")
    }

    fn visit_byte_buf<E>(self, bytes: Vec<u8>) -> Result<Self, E> {
        Ok(Self(bytes))
    }
}

// Tuples are serde's fastest form: no names, and no choice among variants.
type Changes = Vec<(u32, String, Blob, (u32,))>;
type RequestTuple = (u32, u64, u64, Changes);
type WriteTuple = (u64, u64, u64, u64, (Blob, Option<()>, bool), Changes);
type EntryTuple = (u64, u64, u64, u64, bool, (u32, WriteTuple), u64);
type StatTuple = (u64, u64, u64, u64, u64, u64, u64, u64, Option<u64>, u64, u64);
type ResponseTuple = (u32, u64, (u32, Vec<(u32, StatTuple)>));

/// The fastest round's nanoseconds per call, which other work on the machine disturbs least.
fn nanos(mut work: impl FnMut()) -> u128 {
    let round = |_| {
        let start = Instant::now();
        (0..REPEATS).for_each(|_| work());
        (start.elapsed() / REPEATS).as_nanos()
    };
    (0..ROUNDS).map(round).min().unwrap_or_default()
}

fn compare<T: Cbor, U: Serialize + DeserializeOwned>(name: &str, value: T) {
    let (bytes, mut out) = (value.to_cbor(), Vec::new());
    let tuple: U = ciborium::from_reader(&bytes[..]).expect("the tuple has the value's shape");
    let own_write = nanos(|| {
        out.clear();
        black_box(&value).encode(&mut out);
    });
    let serde_write = nanos(|| {
        out.clear();
        ciborium::into_writer(black_box(&tuple), &mut out).expect("memory takes any bytes");
    });
    assert_eq!(out, bytes, "both must write the same");
    let own_read = nanos(|| drop(black_box(T::from_cbor(black_box(&bytes)))));
    let mut scratch = [0; 4096];
    let serde_read = nanos(|| {
        let read =
            ciborium::de::from_reader_with_buffer::<U, _>(black_box(&bytes[..]), &mut scratch);
        drop(black_box(read));
    });
    println!("{name:8} {own_write:>11} {serde_write:>14} {own_read:>10} {serde_read:>13}");
}

fn main() {
    let (zxid, time_ms) = (Zxid::new(Epoch(3), 1_000_000), 1_800_000_000_000);
    let (path, data) = ("/bench/node-0017".to_owned(), Some(vec![7; 100].into()));
    let changes = vec![Change::Set { path, data, condition: Condition::Exists }];
    let (number, confirmed) = (50_000, 49_970);
    let (session, caller) =
        (SessionId(1 << 56 | zxid.0), Credentials::new(Ipv4Addr::LOCALHOST.into()));
    let write =
        Write { session, generation: 0, number, confirmed, caller, changes: changes.clone() };
    let txn = Txn::Write(write);
    let mut stat = State::default().tree.get("/").expect("a tree has a root").stat();
    (stat.czxid, stat.mzxid, stat.pzxid, stat.ctime, stat.mtime) =
        (zxid, zxid, zxid, time_ms, time_ms);

    println!("ns       codec write ciborium write codec read ciborium read");
    compare::<_, RequestTuple>("request", Request::Write { number, confirmed, changes });
    compare::<_, EntryTuple>(
        "entry",
        Entry {
            zxid,
            previous: zxid,
            committed: zxid,
            time_ms,
            is_full: false,
            txn,
            max_data_bytes: 4 << 30,
        },
    );
    compare::<_, ResponseTuple>(
        "reply",
        Response::Reply { zxid, reply: Reply::Written(vec![Outcome::Set(stat)]) },
    );
}
