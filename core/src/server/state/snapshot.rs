//! The exact state at one zxid, as a series of checksummed chunks. The same bytes make a
//! snapshot file, a transfer to a peer and a backup.
//!
//! A chunk is its length and CRC-32C, then CBOR items. The first chunk holds only the head.
//! The sessions and then the nodes follow, as many as the head announces.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use crc32c::crc32c;

use super::State;
use super::entry::ClusterId;
use super::members::Members;
use super::room::Reserve;
use super::session::Session;
use super::slab::Block;
use super::tree::Tree;
use super::znode::{Znode, version_for};
use crate::protocol::codec::{Cbor, Malformed, cbor_struct};
use crate::server::storage::format::{FileKind, Flaw};
use crate::{Version, Zxid};

pub const CHUNK_HEADER_BYTES: usize = 8;
pub const CHUNK_BYTES: usize = 256 << 10;

struct Head {
    zxid: Zxid,
    cluster: Option<ClusterId>,
    version: Version,
    digest: u64,
    sessions: u64,
    nodes: u64,
    members: Option<Arc<Members>>,
    full_at: Option<u64>,
}
cbor_struct!(Head { zxid, cluster, version, digest, sessions, nodes; members, full_at });

/// Yields the chunks of the state as it was when frozen, freeing that copy as it goes.
pub struct Encoder {
    zxid: Zxid,
    head: Option<Head>,
    sessions: std::vec::IntoIter<Arc<Session>>,
    blocks: std::vec::IntoIter<Block>,
    /// The block being written, and the position in it.
    current: Option<(Block, usize)>,
    chunk_bytes: usize,
    format: Version,
    /// Sessions and nodes: how many are written, and how many there are.
    items: (u64, u64),
}

impl State {
    /// Starts a snapshot. This copies pointers only; writes can go on at once.
    pub fn freeze(&self, chunk_bytes: usize) -> Encoder {
        let head = Head {
            zxid: self.zxid,
            cluster: self.cluster,
            version: self.version,
            digest: self.digest(),
            sessions: self.sessions.len() as u64,
            nodes: self.tree.node_count(),
            members: self.members.clone(),
            full_at: self.reserve.map(|reserve| reserve.full_at),
        };
        let sessions = self.sessions.values().cloned().collect::<Vec<_>>().into_iter();
        let blocks = self.tree.freeze().into_iter();
        Encoder {
            zxid: self.zxid,
            items: (0, head.sessions + head.nodes),
            head: Some(head),
            sessions,
            blocks,
            current: None,
            chunk_bytes,
            // Rule: formats follow the ensemble's version, so that an older server can read them.
            format: self.version,
        }
    }

    /// A snapshot for a client that `supports` a version: as of version 1 if that is all it reads,
    /// and nothing but the members would be lost.
    pub fn back_up(&self, supports: Version) -> Encoder {
        let mut chunks = self.freeze(CHUNK_BYTES);
        let mut nodes = chunks.blocks.as_slice().iter().flat_map(|block| block.iter().flatten());
        let is_old = |node: &Znode| {
            let acl = node.acl().as_deref().map_or(&[][..], Vec::as_slice);
            version_for(node.path(), node.value(), acl) == Version::FIRST
        };
        if supports < self.version
            && self.tree.quotas().iter().next().is_none()
            && nodes.all(is_old)
            && let Some(head) = &mut chunks.head
        {
            (head.version, head.members, head.full_at) = (Version::FIRST, None, None);
            (head.digest, chunks.format) = (self.digest_with(0), Version::FIRST);
        }
        chunks
    }

    /// An empty state of a newer version, in the first format. Every release can read that, and
    /// stops with the advice to upgrade rather than install it.
    pub fn notice_of_version(version: Version, zxid: Zxid) -> Encoder {
        let chunks = Self { version, zxid, ..Self::default() }.freeze(CHUNK_BYTES);
        Encoder { format: Version::FIRST, ..chunks }
    }
}

impl Encoder {
    pub fn zxid(&self) -> Zxid {
        self.zxid
    }

    pub fn percent_done(&self) -> u32 {
        (self.items.0 * 100 / self.items.1.max(1)) as u32
    }

    /// Appends the next session or node, if any is left.
    fn encode_item(&mut self, out: &mut Vec<u8>) -> Option<()> {
        if let Some(session) = self.sessions.next() {
            session.encode(out);
            self.items.0 += 1;
            return Some(());
        }
        loop {
            if let Some((block, position)) = &mut self.current {
                while let Some(cell) = block.get(*position) {
                    *position += 1;
                    if let Some(node) = cell {
                        node.encode(out);
                        self.items.0 += 1;
                        return Some(());
                    }
                }
            }
            self.current = Some((self.blocks.next()?, 0));
        }
    }
}

impl Iterator for Encoder {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        let head = self.head.take();
        let mut out = match head {
            Some(_) => FileKind::SNAPSHOT.header(self.format).to_vec(),
            None => Vec::with_capacity(self.chunk_bytes + self.chunk_bytes / 8),
        };
        let body = out.len() + CHUNK_HEADER_BYTES;
        out.resize(body, 0);
        match head {
            Some(head) => head.encode(&mut out),
            None => {
                self.encode_item(&mut out)?;
                while out.len() < self.chunk_bytes && self.encode_item(&mut out).is_some() {}
            }
        }
        let (length, checksum) = ((out.len() - body) as u32, crc32c(&out[body..]));
        out[body - 8..body - 4].copy_from_slice(&length.to_be_bytes());
        out[body - 4..body].copy_from_slice(&checksum.to_be_bytes());
        Some(out.into())
    }
}

/// Builds a state aside, and gives it up only once it is whole and its digest is right.
#[derive(Default)]
pub struct Decoder(Option<(Head, State)>);

impl Decoder {
    /// Takes the next chunk, exactly as [`Encoder`] gave it.
    pub fn feed(&mut self, chunk: &[u8]) -> Result<Option<State>, Flaw> {
        let Some((head, state)) = &mut self.0 else {
            let head = Head::from_cbor(verified_body(FileKind::SNAPSHOT.strip_header(chunk)?)?)?;
            let Head { zxid, cluster, version, .. } = head;
            if !(Version::FIRST..=Version::NEWEST).contains(&version) {
                return Err(Flaw::TooNew(version));
            }
            let (members, tree, sessions) = (head.members.clone(), Tree::bare(), BTreeMap::new());
            let reserve = head.full_at.map(|full_at| Reserve { full_at });
            self.0 =
                Some((head, State { zxid, cluster, version, members, reserve, tree, sessions }));
            return Ok(None);
        };
        let mut items = verified_body(chunk)?;
        while !items.is_empty() {
            if (state.sessions.len() as u64) < head.sessions {
                let session = Session::decode(&mut items)?;
                state.sessions.insert(session.id, Arc::new(session));
            } else {
                state.tree.load(Znode::decode(&mut items)?);
            }
        }
        if state.tree.node_count() < head.nodes {
            return Ok(None);
        }
        if !state.tree.end_load() {
            return Err(Malformed("each path once").into());
        }
        if state.digest() != head.digest || state.tree.find("/").is_none() {
            return Err(Flaw::damaged("its content does not match its digest"));
        }
        Ok(self.0.take().map(|(_, state)| state))
    }
}

fn verified_body(chunk: &[u8]) -> Result<&[u8], Flaw> {
    let expected =
        |body: &[u8]| [(body.len() as u32).to_be_bytes(), crc32c(body).to_be_bytes()].concat();
    match chunk.split_at_checked(CHUNK_HEADER_BYTES) {
        Some((header, body)) if header == expected(body) => Ok(body),
        _ => Err(Flaw::damaged("a chunk fails its checksum")),
    }
}
