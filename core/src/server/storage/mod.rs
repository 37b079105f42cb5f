//! A server's files: the log, snapshots and the meta file.

pub mod disk;
pub mod format;
pub mod meta;
mod recovery;
pub mod segment;
pub mod snapshot_file;

use std::io;
use std::path::PathBuf;

use bytes::Bytes;
use disk::Directories;
use format::{FileKey, FileKind, Flaw, TEMPORARY_SUFFIX};
use meta::Meta;
pub use recovery::Recovered;
use segment::{SegmentReader, SegmentWriter};
use snapshot_file::{Draft, SnapshotTask};

use crate::server::state::entry::Entry;
use crate::server::state::snapshot::Encoder;
use crate::{ServerId, Zxid};

/// The newest snapshot, and one to fall back on, are kept with all the log that they need.
const KEPT_SNAPSHOTS: usize = 2;
/// Purged segments that are kept to be written over. An fsync within a file takes about a third
/// as long as one that extends it.
const MAX_SPARE_SEGMENTS: usize = 8;

/// Why a server cannot use its directories.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    #[error("cannot use directory {}: {source}; check its permissions and the disk", dir.display())]
    Io { dir: PathBuf, source: io::Error },
    #[error("directory {} is in use by another zabra process; stop it, or choose another directory", dir.display())]
    InUse { dir: PathBuf },
    #[error(
        "data directory {} belongs to server {found}, but the configured id is {configured}; \
         set the id to {found}, or use the directory of server {configured}",
        dir.display()
    )]
    WrongServer { dir: PathBuf, found: ServerId, configured: ServerId },
    #[error("directory {} holds ZooKeeper's data and none of zabra's; convert it with `zabra import`", dir.display())]
    ZooKeeperData { dir: PathBuf },
    #[error("directory {} holds none of zabra's data; give a server's `data_dir`", dir.display())]
    NoData { dir: PathBuf },
    #[error("directory {} already holds data; give an empty directory", dir.display())]
    NotEmpty { dir: PathBuf },
    #[error(
        "{} is damaged: {cause}; the other voters are too few to repair it, so nothing was changed; \
         restore a backup into an empty directory",
        file.display()
    )]
    Damaged { file: PathBuf, cause: String },
    #[error("cannot read {}: {flaw}", file.display())]
    Unreadable { file: PathBuf, flaw: Flaw },
}

/// Work for the disk. Jobs are done in order, and no later job is durable before an earlier one.
pub enum Job {
    /// Encoded entries, and the zxid of the last.
    Append {
        entries: Vec<Bytes>,
        last: Zxid,
    },
    /// Drops the entries after this one.
    Truncate(Zxid),
    SaveMeta(Meta),
    /// Part of a snapshot from a peer. It counts for nothing until installed.
    Receive {
        chunk: Bytes,
        is_first: bool,
    },
    /// Replaces all files by the received snapshot, under the lineage that `meta` names.
    Install {
        zxid: Zxid,
        meta: Meta,
    },
    /// Makes the log durable, and hands back a [`SnapshotTask`].
    Snapshot(Box<Encoder>),
    /// Removes the snapshots and segments that recovery can no longer need.
    Purge,
}

/// Writes a server's files. After any error it must not be used again: what a failed write or
/// fsync left on the disk is unknown until recovery has read it.
pub struct Storage {
    directories: Directories,
    segment_bytes: u64,
    salts: fastrand::Rng,
    lineage: u64,
    /// `None` while damaged files wait to be replaced.
    log: Option<Log>,
    /// They have temporary names, so a restart removes them.
    spares: Vec<String>,
    incoming: Option<Draft>,
}

struct Log {
    segment: SegmentWriter,
    /// The zxid before the segment's first entry.
    start: Zxid,
    last: Zxid,
}

impl Storage {
    /// Does `jobs`, with one fsync for each run of appends. All are durable on return.
    pub fn perform(
        &mut self,
        jobs: impl IntoIterator<Item = Job>,
    ) -> io::Result<Vec<SnapshotTask>> {
        let mut tasks = Vec::new();
        for job in jobs {
            if !matches!(job, Job::Append { .. }) {
                self.sync_log()?;
            }
            match job {
                Job::Append { entries, last } => self.append(&entries, last)?,
                Job::Truncate(last) => self.truncate(last)?,
                Job::SaveMeta(meta) => meta.save(&*self.directories.data)?,
                Job::Receive { chunk, is_first } => self.receive(&chunk, is_first)?,
                Job::Install { zxid, meta } => self.install(zxid, &meta)?,
                Job::Snapshot(chunks) => {
                    tasks.push(SnapshotTask {
                        directory: self.directories.data.clone(),
                        lineage: self.lineage,
                        chunks,
                    });
                }
                Job::Purge => self.purge()?,
            }
        }
        self.sync_log().map(|()| tasks)
    }

    /// Leaves only the files that the next start needs.
    pub fn close(self) -> io::Result<()> {
        self.spares.iter().try_for_each(|spare| self.directories.log.remove(spare))
    }

    /// Storage that has no log until a snapshot is installed.
    pub(super) fn detached(directories: Directories, segment_bytes: u64, seed: u64) -> Self {
        Self {
            directories,
            segment_bytes,
            salts: fastrand::Rng::with_seed(seed),
            lineage: 0,
            log: None,
            spares: Vec::new(),
            incoming: None,
        }
    }

    fn sync_log(&mut self) -> io::Result<()> {
        self.log.as_mut().map_or(Ok(()), |log| log.segment.sync(self.segment_bytes))
    }

    fn append(&mut self, entries: &[Bytes], last: Zxid) -> io::Result<()> {
        if let Some(log) = &self.log
            && log.segment.size() >= self.segment_bytes
            && log.last != log.start
        {
            let start = log.last;
            self.sync_log()?;
            self.start_segment(start)?;
        }
        let log = self.log.as_mut().expect("a damaged server takes a snapshot before any entry");
        entries.iter().for_each(|entry| log.segment.append(entry));
        log.last = last;
        Ok(())
    }

    fn start_segment(&mut self, start: Zxid) -> io::Result<()> {
        let (key, salt) = (self.key(start), self.salts.u32(..));
        let segment = SegmentWriter::create(&*self.directories.log, key, salt, self.spares.pop())?;
        self.log = Some(Log { segment, start, last: start });
        Ok(())
    }

    fn truncate(&mut self, last: Zxid) -> io::Result<()> {
        let directory = &self.directories.log;
        let missing = || io::Error::other(format!("the log no longer holds {last}"));
        let mut segments = self.own(FileKind::LOG.keys(&directory.list()?));
        // Newest first, so that a crash leaves a log without a gap.
        while let Some(key) = segments.pop_if(|key| key.zxid > last) {
            directory.remove(&FileKind::LOG.name(key))?;
            directory.sync()?;
        }
        let key = segments.pop().ok_or_else(missing)?;
        let file = directory.open(&FileKind::LOG.name(key))?;
        let content = file.read_all()?;
        let mut reader = SegmentReader::new(&content).map_err(io::Error::other)?;
        if key.zxid != last {
            reader.find(|entry| Entry::peek_zxid(entry) == Ok(last)).ok_or_else(missing)?;
        }
        self.log =
            Some(Log { segment: SegmentWriter::resume(file, &reader)?, start: key.zxid, last });
        Ok(())
    }

    fn receive(&mut self, chunk: &[u8], is_first: bool) -> io::Result<()> {
        if is_first {
            self.incoming =
                Some(Draft::create(self.directories.data.clone(), "snapshot-incoming")?);
        }
        self.incoming.as_mut().expect("a snapshot starts with its first chunk").append(chunk)
    }

    fn install(&mut self, zxid: Zxid, meta: &Meta) -> io::Result<()> {
        // An install that a crash cut short may have left files under the new lineage.
        self.remove_files(|_, key| key.lineage >= meta.lineage)?;
        self.lineage = meta.lineage;
        self.incoming
            .take()
            .expect("a snapshot is received before it is installed")
            .publish(self.key(zxid))?;
        self.start_segment(zxid)?;
        meta.save(&*self.directories.data)?;
        self.purge()
    }

    fn purge(&mut self) -> io::Result<()> {
        let snapshots = self.own(FileKind::SNAPSHOT.keys(&self.directories.data.list()?));
        let oldest_snapshot =
            snapshots.iter().nth_back(KEPT_SNAPSHOTS - 1).copied().unwrap_or(self.key(Zxid(0)));
        let segments = self.own(FileKind::LOG.keys(&self.directories.log.list()?));
        let oldest_segment = segments
            .iter()
            .copied()
            .rfind(|key| *key <= oldest_snapshot)
            .unwrap_or(self.key(Zxid(0)));
        self.remove_files(|kind, key| kind == FileKind::SNAPSHOT && key < oldest_snapshot)?;
        self.keep_as_spares(segments.into_iter().filter(|key| *key < oldest_segment))?;
        self.remove_files(|kind, key| kind == FileKind::LOG && key < oldest_segment)
    }

    /// Rule: a segment has durably lost its name before it is written over.
    fn keep_as_spares(&mut self, segments: impl Iterator<Item = FileKey>) -> io::Result<()> {
        let (directory, known) = (&self.directories.log, self.spares.len());
        for name in segments.take(MAX_SPARE_SEGMENTS - known).map(|key| FileKind::LOG.name(key)) {
            let spare = format!("{name}{TEMPORARY_SUFFIX}");
            directory.rename(&name, &spare)?;
            self.spares.push(spare);
        }
        if self.spares.len() > known { directory.sync() } else { Ok(()) }
    }

    fn remove_files(&self, is_unwanted: impl Fn(FileKind, FileKey) -> bool) -> io::Result<()> {
        for (kind, directory) in
            [(FileKind::SNAPSHOT, &self.directories.data), (FileKind::LOG, &self.directories.log)]
        {
            let mut keys = kind.keys(&directory.list()?);
            keys.retain(|key| is_unwanted(kind, *key));
            keys.iter().try_for_each(|key| directory.remove(&kind.name(*key)))?;
            if !keys.is_empty() {
                directory.sync()?;
            }
        }
        Ok(())
    }

    fn key(&self, zxid: Zxid) -> FileKey {
        FileKey { lineage: self.lineage, zxid }
    }

    fn own(&self, mut keys: Vec<FileKey>) -> Vec<FileKey> {
        keys.retain(|key| key.lineage == self.lineage);
        keys
    }
}
