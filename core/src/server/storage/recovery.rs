//! Reading a server's files at start: the newest good snapshot, then the log.

use std::io;
use std::path::PathBuf;

use super::disk::{Directories, Directory};
use super::format::{FileKey, FileKind, Flaw, TEMPORARY_SUFFIX};
use super::meta::{META_FILE, Meta};
use super::segment::{SegmentReader, SegmentWriter};
use super::snapshot_file::read_snapshot;
use super::{Log, OpenError, Storage};
use crate::Zxid;
use crate::protocol::codec::Cbor;
use crate::server::ServerConfig;
use crate::server::replica::History;
use crate::server::state::State;
use crate::server::state::entry::Entry;
use crate::server::state::members::Members;

/// What a server starts from.
#[derive(Default)]
pub struct Recovered {
    pub meta: Meta,
    /// With every entry applied that the log shows to be committed.
    pub state: State,
    pub history: History,
    /// Bytes of log since the snapshot.
    pub replayed_bytes: u64,
    /// The files are damaged, and nothing was taken from them. Only a snapshot can replace them.
    pub is_damaged: bool,
    pub had_torn_tail: bool,
    pub had_bad_snapshot: bool,
}

/// The last segment of the log, and its last entry.
struct Tail {
    key: FileKey,
    content: Vec<u8>,
    last: Zxid,
}

enum Failure {
    Io(io::Error),
    Flawed(PathBuf, Flaw),
    Refused(OpenError),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

fn flawed(directory: &dyn Directory, name: &str) -> impl Fn(Flaw) -> Failure + use<> {
    let file = directory.path().join(name);
    move |flaw| Failure::Flawed(file.clone(), flaw)
}

/// Only a majority that does without this server can vouch for what it has lost. Each list may be
/// out of date, and waiting in vain does no harm, so any of them will do.
fn can_be_repaired(config: &ServerConfig, meta: &Meta) -> bool {
    let is_spare = |members: &Members| members.reached_by_majority(|voter| voter.id != config.id);
    config.is_joining
        || is_spare(&config.listed_members())
        || meta.members.as_deref().is_some_and(is_spare)
}

impl Storage {
    /// Recovers what `directories` hold. Damage is an error only if no peer could repair it.
    pub fn open(
        directories: Directories,
        config: &ServerConfig,
        seed: u64,
    ) -> Result<(Self, Recovered), OpenError> {
        let dir = directories.data.path().to_owned();
        let mut storage = Self::detached(directories, config.storage.segment_bytes, seed);
        let mut meta = Meta::default();
        let recovered = match storage.recover(config, &mut meta) {
            Ok(recovered) => {
                if meta.is_repairing {
                    tracing::warn!(
                        "an earlier start found damage; not voting until a leader has caught this server up"
                    );
                }
                Ok(Recovered { meta, ..recovered })
            }
            Err(Failure::Io(error)) => Err(error),
            Err(Failure::Refused(error)) => return Err(error),
            Err(Failure::Flawed(file, Flaw::Damaged(cause))) if can_be_repaired(config, &meta) => {
                tracing::error!(file = %file.display(), cause, "found damage; not voting until a leader has replaced the data");
                storage.await_repair(config, meta)
            }
            Err(Failure::Flawed(file, Flaw::Damaged(cause))) => {
                return Err(OpenError::Damaged { file, cause });
            }
            Err(Failure::Flawed(file, flaw)) => return Err(OpenError::Unreadable { file, flaw }),
        };
        recovered
            .map(|recovered| (storage, recovered))
            .map_err(|source| OpenError::Io { dir, source })
    }

    /// Reads what `directories` hold, and changes nothing.
    pub fn read(directories: Directories) -> Result<Recovered, OpenError> {
        let dir = directories.data.path().to_owned();
        let mut storage = Self::detached(directories, 0, 0);
        let mut read = || {
            let no_data = || Failure::Refused(OpenError::NoData { dir: dir.clone() });
            let meta = storage.read_meta()?.filter(|meta| meta.lineage != 0).ok_or_else(no_data)?;
            storage.lineage = meta.lineage;
            let mut recovered = Recovered { meta, ..Recovered::default() };
            let bad_snapshots = storage.load_snapshot(&mut recovered)?;
            storage.replay(&mut recovered, &bad_snapshots, 0).map(|_| recovered)
        };
        read().map_err(|failure| match failure {
            Failure::Io(source) => OpenError::Io { dir, source },
            Failure::Flawed(file, flaw) => OpenError::Unreadable { file, flaw },
            Failure::Refused(error) => error,
        })
    }

    fn recover(&mut self, config: &ServerConfig, meta: &mut Meta) -> Result<Recovered, Failure> {
        let Directories { data, log } = self.directories.clone();
        // Rule: a release that is too old for a directory leaves it untouched.
        let stored = self.read_meta()?;
        if let Some(stored) = stored.as_ref().filter(|stored| stored.version > config.supports) {
            return Err(flawed(&*data, META_FILE)(Flaw::TooNew(stored.version)));
        }
        *meta = stored.unwrap_or(Meta { is_founder: !config.is_joining, ..Meta::default() });
        for directory in [&data, &log] {
            let is_draft = |name: &&String| {
                name.ends_with(TEMPORARY_SUFFIX)
                    && ["meta", "log-", "snapshot-"].iter().any(|stem| name.starts_with(stem))
            };
            directory
                .list()?
                .iter()
                .filter(is_draft)
                .try_for_each(|name| directory.remove(name))?;
            // The last process may have died between a rename and its sync.
            directory.sync()?;
        }
        self.claim(config, meta)?;
        self.lineage = meta.lineage;
        let mut recovered = Recovered::default();
        let bad_snapshots = self.load_snapshot(&mut recovered)?;
        let tail = self.replay(&mut recovered, &bad_snapshots, config.storage.history_bytes)?;
        self.resume(tail, &mut recovered)?;
        self.remove_files(|kind, key| {
            key.lineage != meta.lineage
                || (kind == FileKind::SNAPSHOT && bad_snapshots.contains(&key))
        })?;
        Ok(recovered)
    }

    /// `None` in a directory that no server has used.
    fn read_meta(&self) -> Result<Option<Meta>, Failure> {
        let data = &*self.directories.data;
        let (names, flawed) = (data.list()?, flawed(data, META_FILE));
        if names.iter().any(|name| name == META_FILE) {
            Meta::parse(&data.open(META_FILE)?.read_all()?).map(Some).map_err(flawed)
        } else if self.newest_lineage()?.is_some() {
            Err(flawed(Flaw::damaged("it is missing, though a log or snapshot is there")))
        } else if names.iter().any(|name| name == "version-2") {
            Err(Failure::Refused(OpenError::ZooKeeperData { dir: data.path().to_owned() }))
        } else {
            Ok(None)
        }
    }

    /// Makes sure that the directories are this server's, and have a log.
    fn claim(&mut self, config: &ServerConfig, meta: &mut Meta) -> Result<(), Failure> {
        let data = self.directories.data.clone();
        let dir = data.path().to_owned();
        match meta.server.replace(config.id) {
            Some(found) if found != config.id => {
                return Err(Failure::Refused(OpenError::WrongServer {
                    dir,
                    found,
                    configured: config.id,
                }));
            }
            Some(_) => {}
            None => meta.save(&*data)?,
        }
        if meta.lineage == 0 {
            (self.lineage, meta.lineage) = (1, 1);
            self.start_segment(Zxid(0))?;
            meta.save(&*data)?;
        }
        Ok(())
    }

    /// Loads the newest good snapshot, and returns the damaged ones after it, newest first.
    fn load_snapshot(&self, recovered: &mut Recovered) -> Result<Vec<FileKey>, Failure> {
        let data = &self.directories.data;
        let mut bad = Vec::new();
        for key in self.own(FileKind::SNAPSHOT.keys(&data.list()?)).into_iter().rev() {
            let name = FileKind::SNAPSHOT.name(key);
            match read_snapshot(&*data.open(&name)?)? {
                Ok(state) => {
                    (recovered.history, recovered.state) = (History::after(state.zxid), state);
                    break;
                }
                Err(Flaw::Damaged(cause)) => {
                    tracing::warn!(file = name, cause, "passing over a damaged snapshot")
                }
                Err(flaw) => return Err(flawed(&**data, &name)(flaw)),
            }
            bad.push(key);
        }
        recovered.had_bad_snapshot = !bad.is_empty();
        Ok(bad)
    }

    /// Reads the log from the snapshot on. It must reach as far as any bad snapshot did.
    fn replay(
        &self,
        recovered: &mut Recovered,
        bad_snapshots: &[FileKey],
        history_bytes: usize,
    ) -> Result<Tail, Failure> {
        let reaches = bad_snapshots.first().map_or(recovered.state.zxid, |key| key.zxid);
        let (directory, snapshot) = (self.directories.log.clone(), recovered.state.zxid);
        let segments = self.own(FileKind::LOG.keys(&directory.list()?));
        let Some(first) = segments.iter().rposition(|key| key.zxid <= snapshot) else {
            let cause = if segments.is_empty() {
                "it holds none of this server's log (if that is elsewhere, correct `log_dir` or --log-dir)"
                    .to_owned()
            } else {
                format!("no log file goes on from the last good snapshot, at {snapshot}")
            };
            return Err(flawed(&*directory, "")(Flaw::Damaged(cause)));
        };
        let mut segments = segments[first..].iter().peekable();
        loop {
            let key = *segments.next().expect("the last segment ends the loop");
            let name = FileKind::LOG.name(key);
            let flawed = flawed(&*directory, &name);
            let content = directory.open(&name)?.read_all()?;
            let mut reader = SegmentReader::new(&content).map_err(&flawed)?;
            let last = recovered
                .replay_segment(&mut reader, key.zxid, snapshot, history_bytes)
                .map_err(&flawed)?;
            let next = segments.peek();
            if next.is_some_and(|next| next.zxid == last) {
                continue;
            }
            reader.check_tail().map_err(&flawed)?;
            if next.is_some() || last < reaches {
                return Err(flawed(Flaw::Damaged(format!("the entries after {last} are missing"))));
            }
            return Ok(Tail { key, content, last });
        }
    }

    /// Opens the last segment for appending.
    fn resume(
        &mut self,
        Tail { key, content, last }: Tail,
        recovered: &mut Recovered,
    ) -> io::Result<()> {
        let name = FileKind::LOG.name(key);
        let mut reader = SegmentReader::new(&content).map_err(io::Error::other)?;
        reader.by_ref().for_each(drop);
        recovered.had_torn_tail = reader.is_torn();
        if recovered.had_torn_tail {
            tracing::info!(file = name, after = %last, "dropping a write that was cut short and never acknowledged");
        }
        let segment = SegmentWriter::resume(self.directories.log.open(&name)?, &reader)?;
        self.log = Some(Log { segment, start: key.zxid, last });
        Ok(())
    }

    /// Leaves the damaged files in place until a snapshot has replaced them.
    fn await_repair(&mut self, config: &ServerConfig, mut meta: Meta) -> io::Result<Recovered> {
        let segments = FileKind::LOG.keys(&self.directories.log.list()?);
        let is_log_absent =
            meta.lineage != 0 && segments.iter().all(|key| key.lineage != meta.lineage);
        if meta.lineage == 0 {
            // No files belong to this lineage, so a restart finds damage again, never an old state.
            meta.lineage = self.newest_lineage()?.unwrap_or(0) + 1;
        }
        (meta.server, meta.is_repairing) = (Some(config.id), true);
        // A wrong `log_dir` or an unmounted disk can strike every server at once, and none would
        // ever vote again. A restart finds the log still absent, or else as it was left.
        if !is_log_absent {
            meta.save(&*self.directories.data)?;
        }
        (self.lineage, self.log) = (meta.lineage, None);
        Ok(Recovered { meta, is_damaged: true, ..Recovered::default() })
    }

    pub(in crate::server) fn newest_lineage(&self) -> io::Result<Option<u64>> {
        let snapshots = FileKind::SNAPSHOT.keys(&self.directories.data.list()?);
        let segments = FileKind::LOG.keys(&self.directories.log.list()?);
        Ok(snapshots.iter().chain(&segments).map(|key| key.lineage).max())
    }
}

impl Recovered {
    /// Returns the segment's last zxid.
    fn replay_segment(
        &mut self,
        reader: &mut SegmentReader<'_>,
        start: Zxid,
        snapshot: Zxid,
        history_bytes: usize,
    ) -> Result<Zxid, Flaw> {
        let (mut last, mut touches) = (start, Vec::new());
        for encoded in reader {
            last = Entry::peek_zxid(encoded)?;
            if last <= snapshot {
                continue;
            }
            let entry = Entry::from_cbor(encoded)?;
            let committed = entry.committed;
            let packed = self.history.pack(encoded);
            if !self.history.push(entry, packed) {
                return Err(Flaw::Damaged(format!(
                    "entry {last} does not follow {}",
                    self.history.last()
                )));
            }
            self.replayed_bytes += encoded.len() as u64;
            while let Some(entry) = self.history.take_unapplied(committed) {
                self.state.apply(entry, &mut touches);
            }
            self.history.trim(history_bytes, None);
        }
        Ok(last)
    }
}
