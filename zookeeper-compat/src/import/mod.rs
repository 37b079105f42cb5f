//! Reads a ZooKeeper data directory: the newest whole snapshot, then the log after it.
//!
//! Files are only ever opened for reading. Whatever would make the result differ from the tree
//! that ZooKeeper last served is an error.

mod convert;
mod error;
mod files;
mod log;
mod replay;
mod snapshot;
#[cfg(test)]
mod tests;
mod tree;
mod txn;

use std::path::{Path, PathBuf};

use zabra_core::Zxid;
use zabra_core::server::image::{Image, ImageNode, ImageSession};

pub use self::error::{Damage, ImportError};
use self::files::DataFile;
use self::replay::Replay;
pub(crate) use self::snapshot::OPEN_ACL;
use self::snapshot::Snapshot;
pub(crate) use self::tree::{CONTAINER, TTL_MARK, TTL_MILLIS};

type Result<T, E = ImportError> = std::result::Result<T, E>;

/// Where one ZooKeeper server kept its files, and how strictly to read them.
#[derive(Clone, Debug, Default)]
pub struct Source {
    /// Its `dataDir`, or the `version-2` in it.
    pub data_dir: PathBuf,
    /// Its `dataLogDir`, if it had one.
    pub log_dir: Option<PathBuf>,
    /// Takes the newest snapshot alone, without the writes made since it was begun.
    pub is_snapshot_only: bool,
    /// Accepts a tree that does not match the digest that ZooKeeper logged.
    pub ignores_digest: bool,
    /// Without a snapshot, takes the logs for all that there ever was.
    pub trusts_empty_snapshot: bool,
    /// Lets no client resume its session.
    pub drops_sessions: bool,
}

/// What a [`Source`] held.
#[derive(Debug)]
#[non_exhaustive]
pub struct Imported {
    /// Every node but `/zookeeper/config`, in no order.
    pub nodes: Vec<ImageNode>,
    /// The sessions that were open.
    pub sessions: Vec<ImageSession>,
    /// The last write.
    pub zxid: Zxid,
    /// The snapshot that was used; empty if there was none.
    pub snapshot: PathBuf,
    /// How many transactions were replayed over it.
    pub transactions: u64,
    /// Whether the tree matches a digest that ZooKeeper recorded at the last write.
    pub is_verified: bool,
    /// What the operator should know, a sentence each.
    pub warnings: Vec<String>,
}

impl Source {
    /// Reads the tree. `progress` is told each file before it is read, with how many came before
    /// it and how many there are.
    ///
    /// # Errors
    /// If files are missing or damaged, or hold a node that is beyond zabra's limits.
    pub fn read(&self, mut progress: impl FnMut(&Path, usize, usize)) -> Result<Imported> {
        let snapshots = files::list(&self.data_dir, "snapshot")?;
        let (nothing, mut warnings) = (DataFile::nothing(), Vec::new());
        let newest = snapshots.last().unwrap_or(&nothing);
        let logs = if snapshots.is_empty() { self.logs_from_the_start()? } else { self.logs()? };
        let (file, snapshot) = if snapshots.is_empty() {
            warnings.push("there is no snapshot, so the logs are replayed on an empty tree".into());
            (&nothing, Snapshot::initial())
        } else {
            self.newest_whole(&snapshots, &logs, &mut warnings, |file| {
                progress(&file.path, 0, 1 + files::logs_after(&logs, file.zxid).len());
            })?
        };

        // The log must reach every write that a snapshot has seen. Counter zero marks the start
        // of an epoch, and is no write.
        let named = Some(newest.zxid).filter(|zxid| zxid.counter() > 0).unwrap_or_default();
        let needed = named.max(snapshot.finished_at());
        let mut replay = Replay::new(snapshot, file.zxid);
        let logs = files::logs_after(&logs, file.zxid);
        for (index, log) in logs.iter().enumerate() {
            progress(&log.path, 1 + index, 1 + logs.len());
            warnings.extend(replay.apply_log(log, index + 1 == logs.len())?);
        }
        if self.is_snapshot_only {
            warnings.push(format!("writes after {} are missing, or there in part", file.zxid));
        } else if replay.zxid < needed {
            return Err(ImportError::LogEndsEarly { last: replay.zxid, needed });
        }

        let is_verified = replay.matches_digest();
        // Within an epoch the zxids show that the log is whole. Across epochs only the digest
        // does: a follower that was sent a snapshot never logged what came before it.
        if is_verified.is_none() && file.zxid.epoch() < newest.zxid.epoch() {
            return Err(newest.damaged(Damage::Irreplaceable));
        }
        if is_verified == Some(false) {
            if !self.ignores_digest {
                return Err(ImportError::DigestMismatch { zxid: replay.zxid });
            }
            warnings.push("the tree does not match the digest that ZooKeeper logged".to_owned());
        }
        // A client may have seen the writes that a snapshot alone lacks, and must not go back in time.
        let keeps_sessions = !self.drops_sessions && !self.is_snapshot_only;
        Ok(Imported {
            sessions: convert::sessions(&replay.tree, keeps_sessions),
            nodes: convert::nodes(replay.tree, &mut warnings)?,
            zxid: replay.zxid,
            snapshot: file.path.clone(),
            transactions: replay.transactions,
            is_verified: is_verified == Some(true),
            warnings,
        })
    }

    fn logs(&self) -> Result<Vec<DataFile>> {
        if self.is_snapshot_only {
            return Ok(Vec::new());
        }
        let dir = self.log_dir.as_ref().unwrap_or(&self.data_dir);
        let logs = files::list(dir, "log")?;
        if logs.is_empty() {
            return Err(ImportError::NoLog { dir: dir.clone() });
        }
        Ok(logs)
    }

    /// ZooKeeper 3.4 writes its first snapshot late. Only a log that begins with the very first
    /// zxid shows that nothing came before it, as each leader counts from one again.
    fn logs_from_the_start(&self) -> Result<Vec<DataFile>> {
        let (logs, dir) = (self.logs().unwrap_or_default(), self.data_dir.clone());
        match logs.first().map(|log| log.zxid) {
            None => Err(ImportError::NoSnapshot { dir }),
            Some(first) if first == Zxid(1) || self.trusts_empty_snapshot => Ok(logs),
            Some(first) => Err(ImportError::OnlyLogs { dir, first }),
        }
    }

    /// A server that dies while it writes a snapshot leaves half of one, and nothing is lost as
    /// long as an older one and the log are there.
    fn newest_whole<'a>(
        &self,
        snapshots: &'a [DataFile],
        logs: &[DataFile],
        warnings: &mut Vec<String>,
        mut starting: impl FnMut(&DataFile),
    ) -> Result<(&'a DataFile, Snapshot)> {
        let mut first_failure = None;
        for file in snapshots.iter().rev() {
            // Without the log from there on, the damage is the thing to report.
            if first_failure.is_some() && !files::reach_back_to(logs, file.zxid) {
                break;
            }
            starting(file);
            match Snapshot::parse(file.read()?, file.compression) {
                Ok(snapshot) => return Ok((file, snapshot)),
                Err(damage) => {
                    warnings.push(format!("{:?} was passed over: {damage}", file.path));
                    first_failure.get_or_insert(file.damaged(damage));
                }
            }
        }
        Err(first_failure.unwrap_or(ImportError::NoSnapshot { dir: self.data_dir.clone() }))
    }
}

impl Imported {
    /// The image that starts a zabra server with this tree.
    pub fn into_image(self) -> Image {
        let mut image = Image::new();
        image.advance_to(self.zxid);
        self.sessions.into_iter().for_each(|session| image.add_session(session));
        self.nodes.into_iter().for_each(|node| image.add_node(node));
        image
    }
}
