//! Writes a tree as a snapshot from which ZooKeeper starts.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use zabra_core::server::image::{ImageNode, ImageSession, Life};
use zabra_core::{Acl, Epoch, Zxid};

use crate::import::{CONTAINER, OPEN_ACL, TTL_MARK, TTL_MILLIS};
use crate::jute::Writer;
use crate::password;
use crate::wire::{CONFIG_NODE, DEFAULT_PACKET_BYTES};

/// zabra may have gone on after the backup. Starting far ahead of it keeps fencing tokens rising,
/// and lets in the clients that have seen its later writes.
const EPOCH_LEAP: u32 = 1 << 16;
/// A reply's header and Stat, which share a packet with the value.
const REPLY_OVERHEAD_BYTES: usize = 88;

/// Why nothing was exported.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ExportError {
    /// ZooKeeper would mix the files with others.
    #[error("{0:?} is not empty; move it away, or name another directory")]
    NotEmpty(PathBuf),
    /// ZooKeeper's zxids are signed.
    #[error("the backup's epoch, {0}, leaves ZooKeeper no room for a later one")]
    EpochExhausted(Epoch),
    /// A file cannot be written.
    #[error("cannot write in {0:?}: {1}")]
    Io(PathBuf, io::Error),
}

/// What was written.
#[derive(Debug)]
#[non_exhaustive]
pub struct Exported {
    /// The file.
    pub snapshot: PathBuf,
    /// Where ZooKeeper's zxids go on from.
    pub zxid: Zxid,
    /// What ZooKeeper cannot hold as zabra did, a sentence each.
    pub warnings: Vec<String>,
}

/// Writes the tree as of `zxid` under `data_dir`, whole or not at all.
///
/// # Errors
/// See [`ExportError`].
pub fn export(
    mut nodes: Vec<ImageNode>,
    sessions: &[ImageSession],
    zxid: Zxid,
    data_dir: &Path,
) -> Result<Exported, ExportError> {
    let epoch = zxid.epoch().0.checked_add(EPOCH_LEAP).filter(|epoch| *epoch < 1 << 30);
    let zxid = Zxid::new(Epoch(epoch.ok_or(ExportError::EpochExhausted(zxid.epoch()))?), 0);
    let directory = data_dir.join("version-2");
    if fs::read_dir(&directory).is_ok_and(|mut files| files.next().is_some()) {
        return Err(ExportError::NotEmpty(directory));
    }
    // ZooKeeper needs each parent before its children.
    nodes.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    let snapshot = directory.join(format!("snapshot.{:x}", zxid.0));
    let write = || {
        fs::create_dir_all(&directory)?;
        let draft = data_dir.join("export.tmp");
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(&encode(&nodes, sessions))?;
        file.sync_all()?;
        fs::rename(draft, &snapshot)?;
        [&directory, data_dir].into_iter().try_for_each(|parent| File::open(parent)?.sync_all())
    };
    write().map_err(|error| ExportError::Io(data_dir.to_owned(), error))?;
    Ok(Exported { snapshot, zxid, warnings: warnings(&nodes, sessions) })
}

fn encode(nodes: &[ImageNode], sessions: &[ImageSession]) -> Vec<u8> {
    let mut numbers: BTreeMap<&[Acl], i64> = BTreeMap::new();
    for node in nodes.iter().filter(|node| !Acl::is_open(&node.acl)) {
        let next = numbers.len() as i64 + 1;
        numbers.entry(&node.acl).or_insert(next);
    }
    let mut bytes = Vec::new();
    let mut out = Writer::new(&mut bytes);
    out.int(i32::from_be_bytes(*b"ZKSN")).int(2).long(-1);
    out.vector(sessions, |out, ImageSession { id, timeout, .. }| {
        out.long(id.0.cast_signed()).int(timeout.as_millis().try_into().unwrap_or(i32::MAX));
    });
    out.vector(&Vec::from_iter(&numbers), |out, (acl, number)| _ = out.long(**number).acl(acl));
    for node in nodes {
        // The root is stored as the empty path, and `/` ends the list.
        out.string(if node.path == "/" { "" } else { &node.path });
        // It would lead Curator back to zabra's servers.
        out.buffer(if node.path == CONFIG_NODE { Some(&[]) } else { node.data.as_deref() });
        out.long(numbers.get(&node.acl[..]).copied().unwrap_or(OPEN_ACL));
        for number in [node.czxid.0, node.mzxid.0, node.ctime, node.mtime] {
            out.long(number.cast_signed());
        }
        for counter in counters(node) {
            out.int((counter & 0x7fff_ffff) as i32);
        }
        out.long(match node.life {
            Life::Persistent => 0,
            Life::Container => CONTAINER,
            Life::Ttl { millis } => TTL_MARK | millis.min(TTL_MILLIS.cast_unsigned()).cast_signed(),
            Life::Ephemeral(owner) => owner.0.cast_signed(),
        });
        out.long(node.pzxid.0.cast_signed());
    }
    out.string("/");
    let checksum = adler2::adler32_slice(&bytes);
    Writer::new(&mut bytes).long(checksum.into()).string("/");
    bytes
}

fn counters(node: &ImageNode) -> [u64; 3] {
    [node.version, node.children_created, node.aversion]
}

fn warnings(nodes: &[ImageNode], sessions: &[ImageSession]) -> Vec<String> {
    let mut warnings = Vec::new();
    let lost = || sessions.iter().filter(|it| it.password != Some(password::of(it.id)));
    if let Some(first) = lost().next() {
        warnings.push(format!(
            "sessions that ZooKeeper did not open cannot be resumed there, and will time out: \
             {}, of {} such sessions",
            first.id,
            lost().count()
        ));
    }
    let mut warn = |what: &str, is_affected: fn(&ImageNode) -> bool| {
        let paths = || nodes.iter().filter(|node| is_affected(node)).map(|node| &node.path);
        if let Some(first) = paths().next() {
            warnings.push(format!("{what}: {first:?}, of {} such nodes", paths().count()));
        }
    };
    warn("TTL nodes need `extendedTypesEnabled=true` in ZooKeeper", |node| {
        matches!(node.life, Life::Ttl { .. })
    });
    warn(
        "a TTL over 34 years is cut to that",
        |node| matches!(node.life, Life::Ttl { millis } if millis > TTL_MILLIS.cast_unsigned()),
    );
    warn("versions and sequence numbers past 2147483647 start again from 0", |node| {
        counters(node).into_iter().any(|counter| counter > 0x7fff_ffff)
    });
    warn(
        "ZooKeeper may not start, and its clients cannot read, without a `jute.maxbuffer` above these values",
        |node| {
            node.data
                .as_ref()
                .is_some_and(|data| data.len() + REPLY_OVERHEAD_BYTES > DEFAULT_PACKET_BYTES)
        },
    );
    warn(
        "ZooKeeper holds to hard limits only with `enforceQuota=true`, and of nested quotas counts only the innermost",
        |node| {
            node.path.starts_with("/zookeeper/quota/") && node.path.ends_with("/zookeeper_limits")
        },
    );
    warn("`ip` entries with IPv6 admit nobody in ZooKeeper 3.8.0", |node| {
        node.acl
            .iter()
            .any(|entry| entry.identity.scheme == "ip" && entry.identity.id.contains(':'))
    });
    warn(
        "`x509` entries that are not subjects, such as CN=NAME, admit nobody in ZooKeeper",
        |node| {
            node.acl
                .iter()
                .any(|entry| entry.identity.scheme == "x509" && !entry.identity.id.contains('='))
        },
    );
    warnings
}
