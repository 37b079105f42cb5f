//! Writing a snapshot aside and renaming it into place, and reading one back.

use std::io;
use std::sync::Arc;

use super::disk::{Directory, File};
use super::format::{FileKey, FileKind, Flaw, HEADER_BYTES, TEMPORARY_SUFFIX};
use crate::server::state::State;
use crate::server::state::snapshot::{CHUNK_HEADER_BYTES, Decoder, Encoder};

/// Syncing as it goes keeps a snapshot from holding up the log's fsync for long.
const SYNC_EVERY_BYTES: u64 = 1 << 20;

/// A snapshot file that does not have its name yet.
pub struct Draft {
    directory: Arc<dyn Directory>,
    temporary: String,
    file: Box<dyn File>,
    size: u64,
    synced: u64,
}

impl Draft {
    pub fn create(directory: Arc<dyn Directory>, stem: &str) -> io::Result<Self> {
        let temporary = format!("{stem}{TEMPORARY_SUFFIX}");
        let file = directory.create(&temporary)?;
        Ok(Self { directory, temporary, file, size: 0, synced: 0 })
    }

    pub fn append(&mut self, chunk: &[u8]) -> io::Result<()> {
        self.file.write_at(self.size, chunk)?;
        self.size += chunk.len() as u64;
        if self.size - self.synced >= SYNC_EVERY_BYTES {
            self.synced = self.size;
            self.file.sync()?;
        }
        Ok(())
    }

    pub fn publish(self, key: FileKey) -> io::Result<()> {
        self.directory.publish(self.file, &self.temporary, &FileKind::SNAPSHOT.name(key))
    }
}

/// A snapshot to write in the background. The log is durable up to its zxid.
pub struct SnapshotTask {
    pub(super) directory: Arc<dyn Directory>,
    pub(super) lineage: u64,
    pub(super) chunks: Box<Encoder>,
}

impl SnapshotTask {
    /// Writes the file, calling `between_chunks` so that the caller can pace or stop it. On
    /// failure the draft is removed and nothing else has changed.
    pub fn run(self, mut between_chunks: impl FnMut() -> io::Result<()>) -> io::Result<()> {
        let Self { directory, lineage, mut chunks } = self;
        let key = FileKey { lineage, zxid: chunks.zxid() };
        let mut draft = Draft::create(directory.clone(), &FileKind::SNAPSHOT.name(key))?;
        let temporary = draft.temporary.clone();
        let written =
            chunks.try_for_each(|chunk| draft.append(&chunk).and_then(|()| between_chunks()));
        written
            .and_then(|()| draft.publish(key))
            .inspect_err(|_| drop(directory.remove(&temporary)))
    }
}

/// Reads and verifies a whole snapshot file.
pub fn read_snapshot(file: &dyn File) -> io::Result<Result<State, Flaw>> {
    let (size, mut offset) = (file.size()?, 0);
    let (mut decoder, mut chunk) = (Decoder::default(), Vec::new());
    let cut_short = || Ok(Err(Flaw::damaged("it ends too early")));
    loop {
        let lead = if offset == 0 { HEADER_BYTES } else { 0 };
        chunk.resize(lead + CHUNK_HEADER_BYTES, 0);
        if offset + chunk.len() as u64 > size {
            return cut_short();
        }
        file.read_at(offset, &mut chunk)?;
        if let (0, Err(flaw)) = (offset, FileKind::SNAPSHOT.strip_header(&chunk)) {
            return Ok(Err(flaw));
        }
        let length =
            u32::from_be_bytes([chunk[lead], chunk[lead + 1], chunk[lead + 2], chunk[lead + 3]]);
        let end = offset + chunk.len() as u64 + u64::from(length);
        if end > size {
            return cut_short();
        }
        chunk.resize((end - offset) as usize, 0);
        file.read_at(offset, &mut chunk)?;
        offset = end;
        if let Some(result) = decoder.feed(&chunk).transpose() {
            return Ok(result);
        }
    }
}
