//! A disk with a page cache, which keeps no more than the storage traits promise.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;
use zabra_core::server::storage::disk::{Directories, Directory, File};

/// What happens at the disk step that a fuse was set for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trip {
    /// The machine dies, and unsynced changes are dropped or torn.
    PowerCut,
    /// The process dies, and the page cache lives on.
    Kill,
    /// That one step fails. A failed fsync also forgets what was dirty, as Linux does.
    IoError,
    /// As `IoError`, but the disk is full.
    NoSpace,
}

/// One of a server's directories.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Folder {
    /// Snapshots and the meta file.
    Data,
    /// The log, if it is kept apart.
    Log,
}

type Inode = usize;

enum Edit {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl Edit {
    fn apply(&self, content: &mut Vec<u8>) {
        match self {
            Self::Write(offset, bytes) => {
                let end = offset + bytes.len();
                content.resize(content.len().max(end), 0);
                content[*offset..end].copy_from_slice(bytes);
            }
            Self::Resize(size) => content.resize(*size, 0),
        }
    }
}

#[derive(Default)]
struct Content {
    cached: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Edit>,
}

impl Content {
    fn edit(&mut self, edit: Edit) {
        edit.apply(&mut self.cached);
        self.unsynced.push(edit);
    }

    fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|edit| edit.apply(&mut self.durable));
    }

    /// Each unsynced edit reaches the platter whole, in part or not at all.
    fn tear(&mut self, rng: &mut Rng) {
        for edit in self.unsynced.drain(..) {
            let kept = match (edit, rng.u8(..4)) {
                (_, 0) => continue,
                (Edit::Write(offset, bytes), 1) => {
                    Edit::Write(offset, bytes[..rng.usize(..=bytes.len())].to_vec())
                }
                (Edit::Write(offset, bytes), 2) => {
                    let lost = rng.usize(..=bytes.len());
                    Edit::Write(offset + lost, bytes[lost..].to_vec())
                }
                (edit, _) => edit,
            };
            kept.apply(&mut self.durable);
        }
    }
}

/// A create, a removal or, with both halves, a rename. It is atomic.
struct Relink {
    from: Option<String>,
    to: Option<(String, Inode)>,
}

impl Relink {
    fn apply(&self, names: &mut BTreeMap<String, Inode>) {
        self.from.iter().for_each(|name| _ = names.remove(name));
        names.extend(self.to.clone());
    }
}

#[derive(Default)]
struct Names {
    cached: BTreeMap<String, Inode>,
    durable: BTreeMap<String, Inode>,
    unsynced: Vec<Relink>,
}

impl Names {
    fn relink(&mut self, relink: Relink) {
        relink.apply(&mut self.cached);
        self.unsynced.push(relink);
    }

    fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|relink| relink.apply(&mut self.durable));
    }

    fn find(&self, name: &str) -> io::Result<Inode> {
        self.cached.get(name).copied().ok_or(io::ErrorKind::NotFound.into())
    }
}

struct Device {
    rng: Rng,
    folders: [Names; 2],
    files: Vec<Content>,
    /// How many more steps succeed, and what happens then.
    fuse: Option<(u32, Trip)>,
    tripped: Option<Trip>,
}

impl Device {
    fn is_dead(&self) -> bool {
        matches!(self.tripped, Some(Trip::PowerCut | Trip::Kill))
    }

    fn step(&mut self) -> io::Result<()> {
        match self.fuse.take() {
            _ if self.is_dead() => Err(io::Error::other("the process is dead")),
            None => Ok(()),
            Some((0, trip)) => {
                self.tripped = Some(trip);
                Err(if trip == Trip::NoSpace {
                    io::ErrorKind::StorageFull.into()
                } else {
                    io::Error::other("input/output error")
                })
            }
            Some((steps, trip)) => {
                self.fuse = Some((steps - 1, trip));
                Ok(())
            }
        }
    }
}

#[derive(Clone)]
pub struct Disk(Arc<Mutex<Device>>);

impl Disk {
    pub fn new(rng: Rng) -> Self {
        let (folders, files) = Default::default();
        Self(Arc::new(Mutex::new(Device { rng, folders, files, fuse: None, tripped: None })))
    }

    pub fn directories(&self, has_log_dir: bool) -> Directories {
        let open = |folder| Arc::new(Handle { disk: self.clone(), target: folder });
        let log = if has_log_dir { Folder::Log } else { Folder::Data };
        Directories { data: open(Folder::Data), log: open(log) }
    }

    pub fn set_fuse(&self, fuse: Option<(u32, Trip)>) {
        self.device().fuse = fuse;
    }

    /// What the fuse has done since the last call.
    pub fn take_trip(&self) -> Option<Trip> {
        self.device().tripped.take()
    }

    pub fn lose_power(&self) {
        let Device { rng, folders, files, .. } = &mut *self.device();
        for names in folders {
            names.unsynced.retain(|_| rng.bool());
            names.sync();
            names.cached = names.durable.clone();
            for inode in names.durable.values() {
                let file = &mut files[*inode];
                file.tear(rng);
                file.cached.clone_from(&file.durable);
            }
        }
    }

    /// Lets the cache reach the platter, then flips one bit of a file whose name starts with
    /// `prefix`, most often the newest. Returns the file's name.
    pub fn flip_bit(&self, prefix: &str) -> Option<String> {
        let Device { rng, folders, files, .. } = &mut *self.device();
        folders.iter_mut().for_each(Names::sync);
        files.iter_mut().for_each(Content::sync);
        let mut names: Vec<_> = folders.iter().flat_map(|names| &names.cached).collect();
        names.retain(|(name, inode)| name.starts_with(prefix) && !files[**inode].cached.is_empty());
        let (name, inode) = if rng.bool() { names.pop()? } else { rng.choice(names)? };
        let file = &mut files[*inode];
        let offset = rng.usize(..file.cached.len());
        file.edit(Edit::Write(offset, vec![file.cached[offset] ^ 1 << rng.u8(..8)]));
        file.sync();
        Some(name.clone())
    }

    /// Whether any file's content is as `is_wanted` says.
    pub fn has_file(&self, is_wanted: impl Fn(&[u8]) -> bool) -> bool {
        let Device { folders, files, .. } = &*self.device();
        folders
            .iter()
            .flat_map(|names| names.cached.values())
            .any(|it| is_wanted(&files[*it].cached))
    }

    pub fn wipe(&self, folder: Folder) {
        self.device().folders[folder as usize] = Names::default();
    }

    fn device(&self) -> MutexGuard<'_, Device> {
        self.0.lock().expect("a run has one thread")
    }

    fn step(&self) -> io::Result<MutexGuard<'_, Device>> {
        let mut device = self.device();
        device.step().map(|()| device)
    }
}

struct Handle<T> {
    disk: Disk,
    target: T,
}

impl Directory for Handle<Folder> {
    fn path(&self) -> &Path {
        Path::new(if self.target == Folder::Log { "log" } else { "data" })
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.disk.device().folders[self.target as usize].cached.keys().cloned().collect())
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        let mut device = self.disk.step()?;
        let inode = device.files.len();
        device.files.push(Content::default());
        let relink = Relink { from: None, to: Some((name.to_owned(), inode)) };
        device.folders[self.target as usize].relink(relink);
        Ok(Box::new(Handle { disk: self.disk.clone(), target: inode }))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        let inode = self.disk.step()?.folders[self.target as usize].find(name)?;
        Ok(Box::new(Handle { disk: self.disk.clone(), target: inode }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let names = &mut self.disk.step()?.folders[self.target as usize];
        let to = Some((to.to_owned(), names.find(from)?));
        names.relink(Relink { from: Some(from.to_owned()), to });
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let names = &mut self.disk.step()?.folders[self.target as usize];
        names.find(name)?;
        names.relink(Relink { from: Some(name.to_owned()), to: None });
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.step()?.folders[self.target as usize].sync();
        Ok(())
    }
}

impl File for Handle<Inode> {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.device().files[self.target].cached.len() as u64)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let range = offset as usize..offset as usize + buffer.len();
        let cached = &self.disk.device().files[self.target].cached;
        buffer.copy_from_slice(cached.get(range).ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut device = self.disk.device();
        let was_dead = device.is_dead();
        let result = device.step();
        let written = if result.is_ok() { bytes.len() } else { device.rng.usize(..=bytes.len()) };
        if !was_dead && written > 0 {
            device.files[self.target].edit(Edit::Write(offset as usize, bytes[..written].to_vec()));
        }
        result
    }

    fn truncate(&mut self, size: u64) -> io::Result<()> {
        self.disk.step()?.files[self.target].edit(Edit::Resize(size as usize));
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        let device = &mut *self.disk.device();
        let result = device.step();
        if result.is_ok() {
            device.files[self.target].sync();
        } else if !device.is_dead() {
            device.files[self.target].tear(&mut device.rng);
        }
        result
    }
}
