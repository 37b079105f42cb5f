//! A snapshot file: sessions, a table of ACLs, the nodes, and checksummed trailers.

use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use zabra_core::{Acl, Permissions, Zxid};

use super::Damage;
use super::tree::{Node, Tree};
use super::txn::{digest, header, zxid};
use crate::jute::Reader;

/// The number of `world:anyone:cdrwa`, which the table leaves out.
pub(crate) const OPEN_ACL: i64 = -1;
const SNAPPY_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// No snappy block expands by more than this factor.
const SNAPPY_MAX_RATIO: usize = 32;

#[derive(Clone, Copy, Debug)]
pub(super) enum Compression {
    None,
    Gzip,
    Snappy,
}

pub(super) struct Snapshot {
    pub tree: Tree,
    /// The last write before the snapshot was finished, and the tree's digest then.
    pub digest: Option<(Zxid, u64)>,
}

impl Snapshot {
    /// The tree of a ZooKeeper that has had no write.
    pub fn initial() -> Self {
        let mut tree = Tree::default();
        for path in ["/", "/zookeeper", "/zookeeper/quota"] {
            let (data, acl) = (Some(Bytes::new()), Some([Acl::anyone(Permissions::ALL)].into()));
            tree.insert(path.to_owned(), Node { data, acl, ..Node::default() });
        }
        Self { tree, digest: None }
    }

    pub fn parse(file: Vec<u8>, compression: Compression) -> Result<Self, Damage> {
        let bytes = decompress(file, compression)?;
        let mut input = Reader::new(&bytes);
        header(&mut input, b"ZKSN")?;
        let mut tree = Tree::default();
        tree.sessions.extend(input.vector(|session| Ok((session.long()?, session.int()?)))?);
        let mut acls = HashMap::from([(OPEN_ACL, Arc::from([Acl::anyone(Permissions::ALL)]))]);
        acls.extend(input.vector(|entry| Ok((entry.long()?, Arc::<[Acl]>::from(entry.acl()?))))?);
        loop {
            // The root is stored as the empty path, and `/` ends the list.
            let path = match &*input.string()? {
                "/" => break,
                "" => "/".to_owned(),
                path => path.to_owned(),
            };
            tree.insert(path, node(&mut input, &acls)?);
        }
        check_seal(&bytes, &mut input)?;
        Ok(Self { tree, digest: trailers(&bytes, &mut input)? })
    }

    /// The last write that it may reflect, as far as it tells.
    pub fn finished_at(&self) -> Zxid {
        let recorded = self.digest.map(|(zxid, _)| zxid);
        self.tree.nodes.values().map(Node::last_write).max().max(recorded).unwrap_or_default()
    }
}

fn node(input: &mut Reader, acls: &HashMap<i64, Arc<[Acl]>>) -> Result<Node, Damage> {
    Ok(Node {
        data: input.buffer()?.map(Bytes::copy_from_slice),
        acl: acls.get(&input.long()?).cloned(),
        czxid: zxid(input)?,
        mzxid: zxid(input)?,
        ctime: input.long()?,
        mtime: input.long()?,
        version: input.int()?,
        children_created: input.int()?,
        aversion: input.int()?,
        owner: input.long()?,
        pzxid: zxid(input)?,
    })
}

/// Later versions append sections, each with a seal of its own: the digest from 3.6 on, and the
/// last zxid from 3.9 on. Either can be turned off, so they are told apart by their length.
fn trailers(bytes: &[u8], input: &mut Reader) -> Result<Option<(Zxid, u64)>, Damage> {
    const SEALED_ZXID_BYTES: usize = 8 + 8 + 5;
    let mut found = None;
    if input.rest().len() > SEALED_ZXID_BYTES {
        let at = zxid(input)?;
        found = digest(input)?.filter(|_| at > Zxid(0)).map(|digest| (at, digest));
        check_seal(bytes, input)?;
    }
    if !input.rest().is_empty() {
        zxid(input)?;
        check_seal(bytes, input)?;
    }
    Ok(found)
}

/// A seal is the Adler-32 of all that precedes it, then `/`.
fn check_seal(bytes: &[u8], input: &mut Reader) -> Result<(), Damage> {
    let checksum = adler2::adler32_slice(&bytes[..bytes.len() - input.rest().len()]);
    let is_whole = input.long()? == i64::from(checksum) && input.string()? == "/";
    if is_whole { Ok(()) } else { Err(Damage::Checksum) }
}

fn decompress(file: Vec<u8>, compression: Compression) -> Result<Vec<u8>, Damage> {
    let mut bytes = Vec::new();
    match compression {
        Compression::None => return Ok(file),
        Compression::Gzip => {
            flate2::read::GzDecoder::new(&*file).read_to_end(&mut bytes).map_err(broken)?;
        }
        // This is snappy-java's own framing: a header with two versions, then counted blocks.
        Compression::Snappy => {
            let mut input = Reader::new(&file);
            if !input.take(SNAPPY_MAGIC.len() + 8)?.starts_with(SNAPPY_MAGIC) {
                return Err(Damage::Header);
            }
            let mut decoder = snap::raw::Decoder::new();
            while !input.rest().is_empty() {
                let block = input.buffer()?.unwrap_or_default();
                let length = snap::raw::decompress_len(block).map_err(broken)?;
                if length / SNAPPY_MAX_RATIO > block.len() {
                    return Err(broken("a block claims an impossible length"));
                }
                bytes.extend(decoder.decompress_vec(block).map_err(broken)?);
            }
        }
    }
    Ok(bytes)
}

fn broken(cause: impl ToString) -> Damage {
    Damage::Compression(cause.to_string())
}
