//! Why a directory cannot be imported.

use std::io;
use std::path::PathBuf;

use zabra_core::Zxid;

use crate::jute::Malformed;

const TRY_ANOTHER: &str = "copy the files again with the server stopped, or take another server's";

/// Why an import was refused. Nothing was written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what its fields hold")]
pub enum ImportError {
    /// A file or directory cannot be opened or read.
    #[error("cannot read {path:?}: {source}")]
    Io { path: PathBuf, source: io::Error },
    /// The directory is not ZooKeeper's.
    #[error("{dir:?} holds no snapshot; give ZooKeeper's `dataDir`, which has `version-2` in it")]
    NoSnapshot { dir: PathBuf },
    /// It may be a young ZooKeeper 3.4's, or have lost its snapshots.
    #[error(
        "{dir:?} holds no snapshot, and the logs begin at {first}; give ZooKeeper's `dataDir`, or \
         if it is a 3.4 that has never written a snapshot, add `--trust-empty-snapshot`"
    )]
    OnlyLogs { dir: PathBuf, first: Zxid },
    /// The logs are somewhere else, or gone.
    #[error(
        "{dir:?} holds no transaction log; give ZooKeeper's `dataLogDir` with `--zk-log-dir`, \
         or do without the newest writes with `--snapshot-only`"
    )]
    NoLog { dir: PathBuf },
    /// A file that is needed is not as ZooKeeper wrote it.
    #[error("{file:?} is damaged: {damage}; {TRY_ANOTHER}")]
    Damaged { file: PathBuf, damage: Damage },
    /// A log file, or part of one, is missing.
    #[error("the writes between {last} and {next} are missing before {file:?}; {TRY_ANOTHER}")]
    Gap { file: PathBuf, last: Zxid, next: Zxid },
    /// The newest log is missing.
    #[error("the log ends at {last}, but a snapshot has seen {needed}; {TRY_ANOTHER}")]
    LogEndsEarly { last: Zxid, needed: Zxid },
    /// The replay did not give the tree that ZooKeeper had.
    #[error(
        "the tree at {zxid} does not match the digest that ZooKeeper logged, so a log may be \
         missing; {TRY_ANOTHER}, or accept this tree with `--ignore-digest`"
    )]
    DigestMismatch { zxid: Zxid },
    /// The files do not add up to a tree.
    #[error("node {path:?} {flaw} after the replay; {TRY_ANOTHER}")]
    Inconsistent { path: String, flaw: &'static str },
    /// ZooKeeper allowed a node that zabra does not.
    #[error("zabra cannot hold node {path:?}: {reason}; change it in ZooKeeper and import again")]
    Unsupported { path: String, reason: String },
}

/// What is wrong with one file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Damage {
    /// Its records do not parse.
    #[error(transparent)]
    Malformed(#[from] Malformed),
    /// Its first bytes are wrong.
    #[error("it does not start like a file of its kind from ZooKeeper 3")]
    Header,
    /// Its compression is broken.
    #[error("it cannot be decompressed ({0})")]
    Compression(String),
    /// A snapshot does not match its checksum.
    #[error("its checksum is wrong")]
    Checksum,
    /// It is the newest snapshot, and an older one may lack writes that no log holds.
    #[error("it is unreadable, and the logs cannot be shown to hold all that it did")]
    Irreplaceable,
    /// The log record at this offset is not as it was written.
    #[error("the record at byte {0} is corrupt")]
    Record(usize),
    /// The log ends inside the record at this offset.
    #[error("it is cut short in the record at byte {0}")]
    CutShort(usize),
    /// A transaction has this type.
    #[error("it holds a transaction of the unknown type {0}")]
    UnknownTransaction(i32),
}
