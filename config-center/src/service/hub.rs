//! One feed for each environment in use, shared by all the requests about it.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{OnceCell, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use zabra_core::{Client, ConnectionState, Zxid};

use super::failure::{Failure, Reply};
use crate::feed::{Feed, State};
use crate::{Result, Scope, Snapshot, layout};

const MAX_FEEDS: usize = 4096;
/// Longer than the five minutes between an Apollo client's refreshes.
const MAX_IDLE: Duration = Duration::from_secs(360);
const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
const FRESHNESS_TIMEOUT: Duration = Duration::from_secs(3);

/// A file's values in JSON, and a text that changes whenever they do.
pub struct Rendered {
    pub key: String,
    pub json: String,
}

/// A file's name, and the releases of the environment and of `default` that it is from.
type Edition = (String, u64, u64);

/// A state, and what has been worked out from it for the many clients that ask the same.
pub struct Served {
    state: State,
    rendered: Mutex<HashMap<Edition, Arc<Rendered>>>,
}

impl Served {
    fn new(state: &State) -> Arc<Self> {
        Arc::new(Self { state: state.clone(), rendered: Mutex::default() })
    }

    pub fn render_once(
        &self,
        snapshot: &Snapshot,
        file: &str,
        render: impl FnOnce() -> Reply<Rendered>,
    ) -> Reply<Arc<Rendered>> {
        let edition = (file.to_owned(), snapshot.release(), snapshot.default_release());
        let mut rendered = lock(&self.rendered);
        if let Some(known) = rendered.get(&edition) {
            return Ok(known.clone());
        }
        Ok(rendered.entry(edition).or_insert(Arc::new(render()?)).clone())
    }
}

impl Deref for Served {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

/// The last writes to the heads of an environment and its `default`, by a linearizable read.
#[derive(Clone, Copy)]
struct Round {
    began: Instant,
    own: Zxid,
    base: Zxid,
}

struct Entry {
    states: OnceCell<watch::Sender<Arc<Served>>>,
    last_round: tokio::sync::Mutex<Option<Round>>,
    stopped: CancellationToken,
    _stop: DropGuard,
}

pub struct Hub {
    client: Client,
    stopping: CancellationToken,
    /// Each with the time of its last use.
    feeds: Mutex<HashMap<Scope, (Arc<Entry>, Instant)>>,
}

impl Hub {
    pub fn new(client: &Client, stopping: &CancellationToken) -> Self {
        Self { client: client.clone(), stopping: stopping.clone(), feeds: Mutex::default() }
    }

    /// The state of `scope` as this service last heard it, and each later one.
    pub async fn subscribe(&self, scope: &Scope) -> Reply<watch::Receiver<Arc<Served>>> {
        let entry = self.entry(scope)?;
        if let Some(states) = entry.states.get() {
            return Ok(states.subscribe());
        }
        // Boxed, or every request's future would have room for it.
        let open =
            entry.states.get_or_try_init(|| Box::pin(self.open(scope, entry.stopped.clone())));
        let late = |_| Failure::unavailable("the ensemble does not answer; try again");
        Ok(timeout(OPEN_TIMEOUT, open).await.map_err(late)??.subscribe())
    }

    /// The state of `scope`, and whether it is known to hold every release made before this call.
    /// A client may have heard of one from another service a moment ago.
    pub async fn latest(&self, scope: &Scope) -> Reply<(Arc<Served>, bool)> {
        let asked = Instant::now();
        let (mut states, entry) = (self.subscribe(scope).await?, self.entry(scope)?);
        let known = states.borrow().clone();
        let catch_up = async {
            let Round { own, base, .. } = self.round_after(asked, scope, &entry).await?;
            let has_both = |state: &Arc<Served>| {
                state.own.head.zxid >= own && state.base.iter().all(|it| it.head.zxid >= base)
            };
            states.wait_for(has_both).await.ok().map(|state| state.clone())
        };
        let fresh = match self.client.state() {
            ConnectionState::Connected => timeout(FRESHNESS_TIMEOUT, catch_up).await.ok().flatten(),
            _ => None,
        };
        Ok(fresh.map_or((known, false), |state| (state, true)))
    }

    pub fn len(&self) -> usize {
        lock(&self.feeds).len()
    }

    /// One round serves every request that was waiting when it began.
    async fn round_after(&self, asked: Instant, scope: &Scope, entry: &Entry) -> Option<Round> {
        let mut last = entry.last_round.lock().await;
        if last.is_none_or(|round| round.began <= asked) {
            let began = Instant::now();
            let stat =
                |scope: &Scope| self.client.exists(layout::head(scope)).linearizable().send();
            let (own, base) = (stat(scope), stat(scope.base().as_ref().unwrap_or(scope)));
            let [own, base] =
                [own.await.ok()?, base.await.ok()?].map(|it| it.unwrap_or_default().mzxid);
            *last = Some(Round { began, own, base });
        }
        *last
    }

    fn entry(&self, scope: &Scope) -> Reply<Arc<Entry>> {
        let mut feeds = lock(&self.feeds);
        if let Some((entry, used)) = feeds.get_mut(scope) {
            *used = Instant::now();
            return Ok(entry.clone());
        }
        let patience = if feeds.len() < MAX_FEEDS { MAX_IDLE } else { Duration::ZERO };
        feeds.retain(|_, (entry, used)| {
            let is_watched = entry.states.get().is_some_and(|states| states.receiver_count() > 0);
            is_watched || Arc::strong_count(entry) > 1 || used.elapsed() < patience
        });
        if feeds.len() >= MAX_FEEDS {
            let message = format!("{MAX_FEEDS} environments are being watched here; add a service");
            return Err(Failure::unavailable(message));
        }
        let stopped = self.stopping.child_token();
        let _stop = stopped.clone().drop_guard();
        let entry =
            Arc::new(Entry { states: OnceCell::new(), last_round: None.into(), stopped, _stop });
        feeds.insert(scope.clone(), (entry.clone(), Instant::now()));
        Ok(entry)
    }

    async fn open(
        &self,
        scope: &Scope,
        stopped: CancellationToken,
    ) -> Result<watch::Sender<Arc<Served>>> {
        let mut feed = Feed::open(&self.client, scope).await?;
        let states = watch::Sender::new(Served::new(feed.state()));
        let sender = states.clone();
        tokio::spawn(stopped.run_until_cancelled_owned(async move {
            while feed.advance().await.is_ok() {
                sender.send_replace(Served::new(feed.state()));
            }
        }));
        Ok(states)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
