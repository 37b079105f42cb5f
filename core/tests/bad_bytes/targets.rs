//! Each target takes any bytes, and says whether it accepted all of them.

use std::fmt::Debug;
use std::io::{Cursor, ErrorKind};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use zabra_core::protocol::codec::Cbor;
use zabra_core::protocol::framing::FrameReader;
use zabra_core::protocol::{Hello, MAX_RESPONSE_FRAME_BYTES, Reply, Request, Response};
use zabra_core::server::replica::message::Message;
use zabra_core::server::state::entry::Entry;
use zabra_core::server::state::snapshot::CHUNK_HEADER_BYTES;
use zabra_core::server::state::{Applied, State};
use zabra_core::server::storage::disk::{Directories, Directory};
use zabra_core::server::storage::format::{FileKey, FileKind, HEADER_BYTES};
use zabra_core::server::storage::meta::Meta;
use zabra_core::server::storage::segment::SegmentWriter;
use zabra_core::server::storage::snapshot_file::read_snapshot;
use zabra_core::server::storage::{Recovered, Storage};
use zabra_core::server::{MemberConfig, ServerConfig};
use zabra_core::{ServerId, Version, Zxid, path};

use super::disk::{MemoryDirectory, MemoryFile};

const FIRST_SEGMENT: FileKey = FileKey { lineage: 1, zxid: Zxid(0) };
const FREE_BYTES: u64 = 1 << 20;
/// Two bytes of a path can make a whole node, of which a target holds a few copies.
const BYTES_PER_INPUT_BYTE: u64 = 1024;

/// Runs `target`, and panics if it held more memory than its input can account for.
pub fn within_memory_bound(target: fn(&[u8]) -> bool, bytes: &[u8]) -> bool {
    let mut is_accepted = false;
    let peak = allocation_counter::measure(|| is_accepted = target(bytes)).bytes_max;
    let bound = FREE_BYTES + BYTES_PER_INPUT_BYTE * bytes.len() as u64;
    assert!(peak <= bound, "allocated {peak} bytes for an input of {}", bytes.len());
    is_accepted
}

/// A stream from a client, a server or a peer.
pub fn frames(bytes: &[u8]) -> bool {
    frames_of::<Hello>(bytes)
        | frames_of::<Request>(bytes)
        | frames_of::<Response>(bytes)
        | frames_of::<Message>(bytes)
}

fn frames_of<T: Cbor + Debug + PartialEq>(bytes: &[u8]) -> bool {
    let stream = Box::new(Cursor::new(bytes.to_vec()));
    let mut reader = FrameReader::new(stream, MAX_RESPONSE_FRAME_BYTES);
    loop {
        match pin!(reader.next::<T>()).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(value)) => assert_eq!(T::from_cbor(&value.to_cbor()), Ok(value)),
            Poll::Ready(Err(error)) => return error.kind() == ErrorKind::UnexpectedEof,
            Poll::Pending => unreachable!("a cursor is always ready"),
        }
    }
}

/// A server's only log file.
pub fn log_file(bytes: &[u8]) -> bool {
    recover(bytes).is_some()
}

/// The entries of a log file whose checksums are right.
pub fn log_records(mut bytes: &[u8]) -> bool {
    let mut records = Vec::new();
    while !bytes.is_empty() {
        let mut rest = bytes;
        let rest = if Entry::decode(&mut rest).is_ok() { rest } else { &[] };
        records.push(&bytes[..bytes.len() - rest.len()]);
        bytes = rest;
    }
    log_file(&segment_of(records))
}

pub fn segment_of(records: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    let directory = MemoryDirectory::default();
    let mut segment = SegmentWriter::create(&directory, FIRST_SEGMENT, 7, None).unwrap();
    for record in records {
        segment.append(record.as_ref());
        segment.sync(0).unwrap();
    }
    directory.open(&FileKind::LOG.name(FIRST_SEGMENT)).unwrap().read_all().unwrap()
}

/// Starts a lone server's storage on this log file.
pub fn recover(log_file: &[u8]) -> Option<Recovered> {
    let id = ServerId(1);
    let member =
        MemberConfig { id, peer_address: String::new(), client_address: None, is_voter: true };
    let config = ServerConfig::new(id, vec![member], "memory".into());
    let directory: Arc<dyn Directory> = Arc::new(MemoryDirectory::default());
    let directories = Directories { data: directory.clone(), log: directory.clone() };
    Storage::open(directories.clone(), &config, 0).unwrap();
    directory.replace(&FileKind::LOG.name(FIRST_SEGMENT), log_file).unwrap();
    Storage::open(directories, &config, 0).ok().map(|(_, recovered)| recovered)
}

/// The body of a meta file whose checksums are right.
fn meta(body: &[u8]) {
    let header = FileKind::META.header(Version::NEWEST);
    if let Ok(meta) =
        Meta::parse(&[&header, &crc32c::crc32c(body).to_be_bytes()[..], body].concat())
    {
        assert_eq!(Meta::from_cbor(&meta.to_cbor()), Ok(meta));
    }
}

/// A snapshot file, as it is and again with its checksums put right. Also a meta file.
pub fn snapshot(bytes: &[u8]) -> bool {
    meta(bytes);
    let mut mended = bytes.to_vec();
    let mut rest = mended.get_mut(HEADER_BYTES..).unwrap_or_default();
    while let Some((header, after)) = rest.split_first_chunk_mut::<CHUNK_HEADER_BYTES>() {
        let announced = u32::from_be_bytes([header[0], header[1], header[2], header[3]]);
        let length = after.len().min(announced as usize);
        header[..4].copy_from_slice(&(length as u32).to_be_bytes());
        header[4..].copy_from_slice(&crc32c::crc32c(&after[..length]).to_be_bytes());
        rest = &mut after[length..];
    }
    if let Some(state) = load(mended) {
        assert_eq!(reload(&state).digest(), state.digest());
    }
    load(bytes.to_vec()).is_some()
}

fn load(file: Vec<u8>) -> Option<State> {
    read_snapshot(&MemoryFile(Arc::new(Mutex::new(file)))).unwrap().ok()
}

pub fn snapshot_of(state: &State) -> Vec<u8> {
    state.freeze(256).flatten().collect()
}

fn reload(state: &State) -> State {
    load(snapshot_of(state)).expect("whatever is written can be read")
}

/// Entries, one after another. A copy restored from a snapshot midway must come to the same end.
pub fn apply(mut bytes: &[u8]) -> bool {
    let (mut state, mut restored, mut touches) = (State::default(), None, Vec::new());
    let midway = bytes.len() / 2;
    let is_accepted = loop {
        if bytes.is_empty() {
            break true;
        }
        if restored.is_none() && bytes.len() <= midway {
            restored = Some(reload(&state));
        }
        let Ok(entry) = Entry::decode(&mut bytes) else { break false };
        let before = state.digest();
        let echo = restored.as_mut().map(|copy| copy.apply(entry.clone(), &mut touches));
        let applied = state.apply(entry, &mut touches);
        if state.version > Version::NEWEST {
            // A server stops here, and takes no snapshot.
            return false;
        }
        assert!(echo.is_none_or(|echo| format!("{echo:?}") == format!("{applied:?}")));
        if let Applied::Written { reply: Reply::Refused { .. }, .. } = applied {
            assert!(state.digest() == before && touches.is_empty(), "a refused write left a trace");
        }
    };
    assert_eq!(restored.unwrap_or_else(|| reload(&state)).digest(), state.digest());
    assert_eq!(count_below(&state, "/") + 1, state.tree.node_count(), "a node has no parent");
    is_accepted
}

/// Counts the nodes that listings lead to, checking each on the way.
fn count_below(state: &State, parent: &str) -> u64 {
    let stat = state.tree.get(parent).expect("a listed node exists").stat();
    assert!(stat.ephemeral_owner.is_none_or(|owner| state.sessions.contains_key(&owner)));
    let children: Vec<_> = state.tree.children(parent, (None, None)).collect();
    assert_eq!(children.len() as u64, stat.num_children);
    assert!(children.is_empty() || stat.ephemeral_owner.is_none());
    let count = |child: &str| {
        assert_eq!((path::validate(child), path::parent(child)), (Ok(()), Some(parent)));
        1 + count_below(state, child)
    };
    children.iter().map(|child| count(child.path())).sum()
}
