//! Finds snapshots and logs, which are named `snapshot.ZXID[.gz|.snappy]` and `log.ZXID`.

use std::path::{Path, PathBuf};

use zabra_core::Zxid;

use super::snapshot::Compression;
use super::{Damage, ImportError, Result};

#[derive(Debug)]
pub(super) struct DataFile {
    pub path: PathBuf,
    /// A log's first write, or the last write before a snapshot was begun.
    pub zxid: Zxid,
    pub compression: Compression,
}

impl DataFile {
    /// Stands for the snapshot before the first write.
    pub fn nothing() -> Self {
        Self { path: PathBuf::new(), zxid: Zxid::default(), compression: Compression::None }
    }

    pub fn read(&self) -> Result<Vec<u8>> {
        std::fs::read(&self.path)
            .map_err(|source| ImportError::Io { path: self.path.clone(), source })
    }

    pub fn damaged(&self, damage: Damage) -> ImportError {
        ImportError::Damaged { file: self.path.clone(), damage }
    }

    fn named(path: PathBuf, kind: &str) -> Option<Self> {
        let rest = path.file_name()?.to_str()?.strip_prefix(kind)?.strip_prefix('.')?;
        let (zxid, compression) = match (kind, rest.split_once('.')) {
            (_, None) => (rest, Compression::None),
            ("snapshot", Some((zxid, "gz"))) => (zxid, Compression::Gzip),
            ("snapshot", Some((zxid, "snappy"))) => (zxid, Compression::Snappy),
            _ => return None,
        };
        let zxid = Zxid(u64::from_str_radix(zxid, 16).ok()?);
        Some(Self { path, zxid, compression })
    }
}

/// The files of one kind in `dir`, or in its `version-2`, oldest first.
pub(super) fn list(dir: &Path, kind: &str) -> Result<Vec<DataFile>> {
    let inner = dir.join("version-2");
    let dir = if inner.is_dir() { &inner } else { dir };
    let unreadable = |source| ImportError::Io { path: dir.to_owned(), source };
    let mut files = Vec::new();
    for entry in dir.read_dir().map_err(unreadable)? {
        files.extend(DataFile::named(entry.map_err(unreadable)?.path(), kind));
    }
    files.sort_by(|a, b| (a.zxid, &a.path).cmp(&(b.zxid, &b.path)));
    Ok(files)
}

/// The logs that can hold a write after `zxid`.
pub(super) fn logs_after(logs: &[DataFile], zxid: Zxid) -> &[DataFile] {
    let begun = logs.partition_point(|log| log.zxid.0 <= zxid.0.saturating_add(1));
    &logs[begun.saturating_sub(1)..]
}

/// Whether the logs begin early enough to hold the write after `zxid`.
pub(super) fn reach_back_to(logs: &[DataFile], zxid: Zxid) -> bool {
    logs.first().is_some_and(|log| !is_gap(zxid, log.zxid))
}

/// Whether a write must have come between these two. A new leader counts from one again.
pub(super) fn is_gap(last: Zxid, next: Zxid) -> bool {
    let starts_epoch = next.epoch() > last.epoch() && next.counter() <= 1;
    next.0 > last.0.saturating_add(1) && !starts_epoch
}
