//! Applies the logs to a snapshot, making sure that no write is missing among them.

use zabra_core::Zxid;

use super::files::{DataFile, is_gap};
use super::log::{End, Log};
use super::snapshot::Snapshot;
use super::tree::Tree;
use super::txn::Txn;
use super::{Damage, ImportError, Result};

pub(super) struct Replay {
    pub tree: Tree,
    /// The last write applied.
    pub zxid: Zxid,
    pub transactions: u64,
    /// What ZooKeeper's tree hashed to at `zxid`.
    digest: Option<u64>,
}

impl Replay {
    pub fn new(snapshot: Snapshot, begun_at: Zxid) -> Self {
        let digest = snapshot.digest.filter(|(at, _)| *at == begun_at).map(|(_, digest)| digest);
        Self { tree: snapshot.tree, zxid: begun_at, transactions: 0, digest }
    }

    /// Applies a file's writes that are new, and gives a warning if it ends in half of one.
    pub fn apply_log(&mut self, file: &DataFile, is_newest: bool) -> Result<Option<String>> {
        self.expect_next(file, file.zxid)?;
        let bytes = file.read()?;
        let log = Log::parse(&bytes).map_err(|damage| file.damaged(damage))?;
        for record in log.records {
            let txn = Txn::parse(record).map_err(|damage| file.damaged(damage))?;
            // Besides what the snapshot covers, a follower can log a write twice when it rejoins.
            if txn.zxid > self.zxid {
                self.expect_next(file, txn.zxid)?;
                (self.zxid, self.digest) = (txn.zxid, txn.digest);
                self.transactions += 1;
                self.tree.apply(txn);
            }
        }
        match log.end {
            // In an older log, the next one's first zxid shows whether anything was lost.
            End::CutShort(offset) if is_newest => Err(file.damaged(Damage::CutShort(offset))),
            End::Torn(offset) if is_newest => Ok(Some(format!(
                "{:?} ends in half a record at byte {offset}, as after a crash; it was left out",
                file.path
            ))),
            _ => Ok(None),
        }
    }

    /// `None` if ZooKeeper recorded no digest for the last write.
    pub fn matches_digest(&self) -> Option<bool> {
        self.digest.map(|digest| self.tree.has_digest(digest))
    }

    fn expect_next(&self, file: &DataFile, next: Zxid) -> Result<()> {
        if is_gap(self.zxid, next) {
            return Err(ImportError::Gap { file: file.path.clone(), last: self.zxid, next });
        }
        Ok(())
    }
}
