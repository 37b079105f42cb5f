//! A typed value that is always current.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::Stream;
use tokio::sync::watch;

use super::cache::Cache;
use super::{Config, Follower};
use crate::{Error, Result, Snapshot};

/// How long a start waits for the ensemble when the cache could serve.
const CACHE_PATIENCE: Duration = Duration::from_secs(2);

type Read<T> = Box<dyn Fn(&Snapshot) -> Result<T> + Send + Sync>;

/// The last good value of some configuration. Clones are cheap, and share one receipt.
///
/// # Guarantee
/// The value is made from one whole release, and is only ever replaced by a later one. A release
/// that cannot be read or fails its check is reported as rejected, and changes nothing here.
pub struct Watch<T>(watch::Receiver<Current<T>>);

struct Current<T> {
    value: Arc<T>,
    snapshot: Snapshot,
    is_from_cache: bool,
}

impl<T: Send + Sync + 'static> Watch<T> {
    pub(super) async fn start(config: &Config, file: Option<&str>, read: Read<T>) -> Result<Self> {
        let follower = config.follow(file)?;
        let cache = config.cache_dir.as_ref().map(|directory| {
            // No file can be called `@all`.
            let name = format!("{}.cache", file.unwrap_or("@all"));
            Cache::new(directory.join(config.scope.app()).join(config.scope.env()).join(name))
        });
        let mut keeper = Keeper { follower, cache, file: file.map(str::to_owned), read };
        let (sender, current) = watch::channel(keeper.first(config).await?);
        tokio::spawn(keeper.run(sender));
        Ok(Self(current))
    }

    /// The value now. This never waits for the network.
    pub fn get(&self) -> Arc<T> {
        self.0.borrow().value.clone()
    }

    /// The files that the value now stands for, with their release numbers.
    pub fn snapshot(&self) -> Snapshot {
        self.0.borrow().snapshot.clone()
    }

    /// Whether the value came from the disk cache, and no release has confirmed or replaced it.
    pub fn is_from_cache(&self) -> bool {
        self.0.borrow().is_from_cache
    }

    /// Waits for a value that this handle has not had from here yet; a slow reader skips to the
    /// latest. A release that leaves the watched file alone is no change. `None` once the client
    /// is closed. Cancel safe.
    pub async fn changed(&mut self) -> Option<Arc<T>> {
        self.0.changed().await.ok()?;
        Some(self.0.borrow_and_update().value.clone())
    }

    /// The values that [`changed`](Self::changed) would give, as a stream.
    pub fn changes(&self) -> impl Stream<Item = Arc<T>> + Send + Unpin + use<T> {
        Box::pin(futures_util::stream::unfold(self.clone(), |mut watch| async {
            Some((watch.changed().await?, watch))
        }))
    }
}

impl<T> Clone for Watch<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Leaves out the value, which may hold secrets.
impl<T> fmt::Debug for Watch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Watch").field(&self.0.borrow().snapshot).finish()
    }
}

struct Keeper<T> {
    follower: Follower,
    cache: Option<Cache>,
    file: Option<String>,
    read: Read<T>,
}

impl<T> Keeper<T> {
    async fn first(&mut self, config: &Config) -> Result<Current<T>> {
        let cached = self.cache.as_ref().map_or(Ok(None), |cache| cache.load(&config.keys));
        let cached = cached.map(|snapshot| {
            let snapshot = snapshot?;
            let value = Arc::new((self.read)(&snapshot).ok()?);
            Some(Current { value, snapshot, is_from_cache: true })
        });
        if let Ok(Some(current)) = &cached {
            self.follower.runs(&current.snapshot);
        }
        let live = match cached {
            Ok(Some(_)) => tokio::time::timeout(CACHE_PATIENCE, self.follower.next()).await,
            _ => Ok(self.follower.next().await),
        };
        let cause = "none answered in time".to_owned();
        let live = live.unwrap_or(Err(zabra_core::Error::Unavailable { cause }.into()));
        match (live.and_then(|snapshot| self.judge(snapshot, None)), cached) {
            (Ok(current), _) => {
                if let Some(cache) = &self.cache {
                    cache.save(&current.snapshot).await;
                }
                Ok(current)
            }
            (Err(error), Ok(Some(current))) if !error.is_denied() => {
                tracing::warn!(scope = %config.scope, %error, "starting from the cache");
                Ok(current)
            }
            (Err(error), Err(damage)) if error.is_transient() => Err(damage),
            (Err(error), _) => Err(error),
        }
    }

    async fn run(mut self, sender: watch::Sender<Current<T>>) {
        loop {
            let snapshot = tokio::select! {
                () = sender.closed() => return,
                next = self.follower.next() => match next {
                    Ok(snapshot) => snapshot,
                    Err(Error::Client(zabra_core::Error::Closed)) => return,
                    Err(_) => continue,
                },
            };
            let kept = {
                let last = sender.borrow();
                self.has_same_input(&last.snapshot, &snapshot).then(|| last.value.clone())
            };
            let is_change = kept.is_none();
            let Ok(current) = self.judge(snapshot, kept) else { continue };
            if let Some(cache) = &self.cache {
                cache.save_soon(&current.snapshot);
            }
            sender.send_if_modified(|last| {
                *last = current;
                is_change
            });
        }
    }

    fn judge(&self, snapshot: Snapshot, kept: Option<Arc<T>>) -> Result<Current<T>> {
        let value = kept.map_or_else(|| (self.read)(&snapshot).map(Arc::new), Ok);
        let value = value.inspect_err(|error| self.follower.rejected(&snapshot, error))?;
        self.follower.applied(&snapshot);
        Ok(Current { value, snapshot, is_from_cache: false })
    }

    fn has_same_input(&self, a: &Snapshot, b: &Snapshot) -> bool {
        match &self.file {
            Some(name) => a.sources(name) == b.sources(name),
            None => a.has_same_files(b),
        }
    }
}
