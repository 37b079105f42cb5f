//! The last good snapshot on disk, with its secrets still sealed.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::snapshot::Layer;
use crate::{Error, Keys, Result, Scope, Snapshot, layout};

/// Replaces a file so that a reader, or a crash, finds all of the old content or all of the new.
///
/// A private file can be read by its owner only. Any other keeps the permissions that it had.
/// Either keeps its owner and group, as far as this process may give them.
///
/// # Errors
/// [`Error::Io`].
pub fn replace_file(path: &Path, content: &[u8], is_private: bool) -> Result<()> {
    let directory = path.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
    let replace = || {
        std::fs::create_dir_all(directory)?;
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        if !is_private {
            builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        }
        let mut file = builder.tempfile_in(directory)?;
        if let Ok(old) = std::fs::metadata(path) {
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, fchown};
                // Only root can give a file away, but any member of a group can keep that.
                let _ = fchown(file.as_file(), Some(old.uid()), Some(old.gid()))
                    .or_else(|_| fchown(file.as_file(), None, Some(old.gid())));
            }
            if !is_private {
                file.as_file().set_permissions(old.permissions())?;
            }
        }
        file.write_all(content)?;
        file.as_file().sync_all()?;
        file.persist(path).map_err(|refusal| match refusal.error.kind() {
            ErrorKind::ResourceBusy => std::io::Error::other(
                "a file that is mounted by itself cannot be replaced; mount its folder instead",
            ),
            _ => refusal.error,
        })?;
        #[cfg(unix)]
        std::fs::File::open(directory)?.sync_all()?;
        Ok(())
    };
    replace().map_err(Error::io(path))
}

#[derive(Serialize, Deserialize)]
struct CachedLayer {
    scope: Scope,
    release: u64,
    is_canary: bool,
    files: BTreeMap<String, String>,
}

/// A file that holds a line with a checksum, then a record.
pub struct Cache {
    path: PathBuf,
    pending: watch::Sender<Option<Snapshot>>,
}

impl Cache {
    pub fn new(path: PathBuf) -> Self {
        let (pending, mut snapshots) = watch::channel(None);
        let target = path.clone();
        tokio::spawn(async move {
            while snapshots.changed().await.is_ok() {
                let snapshot = snapshots.borrow_and_update().clone();
                if let Some(snapshot) = snapshot {
                    write(target.clone(), snapshot).await;
                }
            }
        });
        Self { path, pending }
    }

    pub async fn save(&self, snapshot: &Snapshot) {
        write(self.path.clone(), snapshot.clone()).await;
    }

    pub fn save_soon(&self, snapshot: &Snapshot) {
        self.pending.send_replace(Some(snapshot.clone()));
    }

    /// `None` if nothing was ever saved.
    pub fn load(&self, keys: &Keys) -> Result<Option<Snapshot>> {
        let bytes = match std::fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(Error::io(&self.path))?,
        };
        decode(&self.path.display().to_string(), &bytes, keys).map(Some)
    }
}

pub fn decode(place: &str, bytes: &[u8], keys: &Keys) -> Result<Snapshot> {
    let damaged = || Error::Unreadable {
        place: place.to_owned(),
        reason: "its checksum is wrong; it is written again once the ensemble answers".into(),
    };
    let end = bytes.iter().position(|byte| *byte == b'\n').ok_or_else(damaged)?;
    let (checksum, record) = (&bytes[..end], &bytes[end + 1..]);
    if checksum != layout::digest(record).as_bytes() {
        return Err(damaged());
    }
    let layer = |CachedLayer { scope, release, is_canary, files }| {
        let file = |(name, text)| Some((name, BASE64_STANDARD.decode(text).ok()?.into()));
        let files = files.into_iter().map(file).collect::<Option<_>>()?;
        Some(Arc::new(Layer { scope, release, is_canary, files }))
    };
    let layers: Vec<CachedLayer> = layout::decode(place, record)?;
    let layers: Option<Vec<_>> = layers.into_iter().map(layer).collect();
    let snapshot = layers.and_then(|layers| Snapshot::of(&layers, Some(keys.clone())));
    snapshot.ok_or_else(damaged)
}

pub fn encode(snapshot: &Snapshot) -> Vec<u8> {
    let layers = snapshot.layers().map(|layer| CachedLayer {
        scope: layer.scope.clone(),
        release: layer.release,
        is_canary: layer.is_canary,
        files: layer.files.iter().map(|(k, v)| (k.clone(), BASE64_STANDARD.encode(v))).collect(),
    });
    let record = layout::encode(&layers.collect::<Vec<_>>());
    [layout::digest(&record).as_bytes(), b"\n", &record].concat()
}

/// A cache that cannot be written must not stop the application from taking a release.
async fn write(path: PathBuf, snapshot: Snapshot) {
    let write = move || replace_file(&path, &encode(&snapshot), true);
    if let Ok(Err(error)) = tokio::task::spawn_blocking(write).await {
        tracing::warn!(%error, "the configuration cache is out of date");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[cfg(unix)]
    #[test]
    fn a_replaced_file_keeps_its_owner_and_unless_private_its_mode() {
        use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("app.conf");
        std::fs::write(&path, "old").unwrap();
        // It stays this user's own unless the test runs as root.
        let _ = chown(&path, Some(1), Some(2));
        std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o640)).unwrap();
        let old = path.metadata().unwrap();
        for (is_private, mode) in [(false, 0o640), (true, 0o600)] {
            replace_file(&path, b"new", is_private).unwrap();
            let new = path.metadata().unwrap();
            assert_eq!((new.uid(), new.gid(), new.mode() & 0o777), (old.uid(), old.gid(), mode));
        }
    }

    #[tokio::test]
    async fn a_file_that_is_cut_short_or_altered_is_an_error() {
        let directory = tempfile::tempdir().unwrap();
        let (path, keys) = (directory.path().join("cache"), Keys::default());
        let cache = Cache::new(path.clone());
        assert!(cache.load(&keys).unwrap().is_none());

        let files = [("a.txt".to_owned(), b"\xff\r\n".to_vec().into())].into();
        let layer = Layer { scope: "a/b".parse().unwrap(), release: 7, is_canary: false, files };
        cache.save(&Snapshot::alone(Arc::new(layer), &keys)).await;
        let loaded = cache.load(&keys).unwrap().unwrap();
        assert_eq!((loaded.release(), &*loaded.content("a.txt").unwrap()), (7, &b"\xff\r\n"[..]));

        let whole = std::fs::read(&path).unwrap();
        for place in 0..whole.len() {
            let mut altered = whole.clone();
            altered[place] ^= 1;
            for bytes in [&whole[..place], &altered] {
                std::fs::write(&path, bytes).unwrap();
                assert!(matches!(cache.load(&keys), Err(Error::Unreadable { .. })), "{place}");
            }
        }
    }
}
