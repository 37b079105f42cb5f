//! The little that storage asks of a file system, and the real one.

use std::fs::{self, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::OpenError;
use super::format::TEMPORARY_SUFFIX;

/// A flat directory. Creates, renames and removals are durable only after [`sync`](Self::sync).
pub trait Directory: Send + Sync {
    /// For messages.
    fn path(&self) -> &Path;
    fn list(&self) -> io::Result<Vec<String>>;
    /// Makes an empty file, replacing any of that name.
    fn create(&self, name: &str) -> io::Result<Box<dyn File>>;
    fn open(&self, name: &str) -> io::Result<Box<dyn File>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

/// A file. Writes are durable only after [`sync`](Self::sync); a power cut may keep any part of
/// the later ones, but leaves synced bytes as they were.
pub trait File: Send {
    fn size(&self) -> io::Result<u64>;
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn truncate(&mut self, size: u64) -> io::Result<()>;
    fn sync(&mut self) -> io::Result<()>;
}

impl dyn File {
    pub fn read_all(&self) -> io::Result<Vec<u8>> {
        let mut content = vec![0; self.size()? as usize];
        self.read_at(0, &mut content).map(|()| content)
    }
}

impl dyn Directory {
    /// Makes `name` hold `content`, durably, or leaves it as it was.
    pub fn replace(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let temporary = format!("{name}{TEMPORARY_SUFFIX}");
        let mut file = self.create(&temporary)?;
        file.write_at(0, content)?;
        self.publish(file, &temporary, name)
    }

    /// Gives a finished temporary file its name, durably.
    pub fn publish(&self, mut file: Box<dyn File>, temporary: &str, name: &str) -> io::Result<()> {
        file.sync()?;
        self.rename(temporary, name)?;
        self.sync()
    }
}

/// Where a server keeps its files. The two may be one directory.
#[derive(Clone)]
pub struct Directories {
    pub data: Arc<dyn Directory>,
    pub log: Arc<dyn Directory>,
}

impl Directories {
    /// Creates the directories if need be, and locks them until dropped.
    pub fn lock(data_dir: &Path, log_dir: &Path) -> Result<Self, OpenError> {
        let data = Arc::new(LockedDirectory::new(data_dir)?);
        let is_same = fs::canonicalize(log_dir)
            .is_ok_and(|log| fs::canonicalize(data_dir).is_ok_and(|data| data == log));
        let log = if is_same { data.clone() } else { Arc::new(LockedDirectory::new(log_dir)?) };
        Ok(Self { data, log })
    }
}

struct LockedDirectory {
    path: PathBuf,
    _lock: fs::File,
}

impl LockedDirectory {
    fn new(path: &Path) -> Result<Self, OpenError> {
        let failed = |source| OpenError::Io { dir: path.to_owned(), source };
        if !path.is_dir() {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed)?;
            fs::File::open(path.join("..")).and_then(|parent| parent.sync_all()).map_err(failed)?;
        }
        let lock = private().create(true).open(path.join("lock")).map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(OpenError::InUse { dir: path.to_owned() }),
            Err(TryLockError::Error(source)) => Err(failed(source)),
        }
    }
}

/// The files hold session passwords and values behind ACLs.
fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600);
    options
}

impl Directory for LockedDirectory {
    fn path(&self) -> &Path {
        &self.path
    }

    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        Ok(Box::new(private().create(true).truncate(true).open(self.path.join(name))?))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        Ok(Box::new(private().open(self.path.join(name))?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        fs::File::open(&self.path)?.sync_all()
    }
}

impl File for fs::File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn truncate(&mut self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }
}
