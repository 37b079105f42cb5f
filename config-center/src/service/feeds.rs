//! One feed for each environment in use, shared by all the requests about it.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{OnceCell, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use zabra_core::{Client, ConnectionState, Zxid};

use super::Caller;
use super::failure::{Failure, Reply};
use crate::feed::{Feed, State};
use crate::{Instance, Keys, Result, Right, Scope, Snapshot, layout};

const MAX_FEEDS: usize = 4096;
/// Longer than the five minutes between an Apollo client's refreshes.
const MAX_IDLE: Duration = Duration::from_secs(360);
const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
const FRESHNESS_TIMEOUT: Duration = Duration::from_secs(3);

/// A file's values in JSON, and a text that changes whenever they do.
pub struct Rendered {
    pub key: String,
    pub json: String,
    pub has_secrets: bool,
}

/// A file's name, and the releases that it is from.
type Edition = (String, Vec<u64>);

/// A state, and what has been worked out from it for the many clients that ask the same.
pub struct Served {
    state: State,
    rendered: Mutex<HashMap<Edition, Arc<Rendered>>>,
}

impl Served {
    fn new(state: &State) -> Arc<Self> {
        Arc::new(Self { state: state.clone(), rendered: Mutex::default() })
    }

    pub fn scope(&self) -> &Scope {
        &self.own.stable.scope
    }

    /// What `instance` should have, if the caller has `right` on all of it. For [`Right::View`],
    /// secrets are masked.
    pub fn snapshot_for(
        &self,
        caller: &Caller,
        right: Right,
        instance: &Instance,
        keys: &Keys,
    ) -> Reply<Snapshot> {
        let snapshot = self.snapshot(Some(instance), keys);
        snapshot.layers().try_for_each(|layer| caller.require(right, &layer.scope))?;
        Ok(if right == Right::View { snapshot.masked() } else { snapshot })
    }

    pub fn render_once(
        &self,
        snapshot: &Snapshot,
        file: &str,
        render: impl FnOnce() -> Reply<Rendered>,
    ) -> Reply<Arc<Rendered>> {
        let edition = (file.to_owned(), snapshot.edition());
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

/// The last writes to the heads that an environment reads, by a linearizable read.
struct Round {
    began: Instant,
    writes: HashMap<Scope, Zxid>,
}

struct Entry {
    states: OnceCell<watch::Sender<Arc<Served>>>,
    last_round: tokio::sync::Mutex<Option<Arc<Round>>>,
    /// The environment that this name last stood for, in another case.
    alias: Mutex<Option<Scope>>,
    stopped: CancellationToken,
    _stop: DropGuard,
}

pub struct Feeds {
    client: Client,
    stopping: CancellationToken,
    /// Each with the time of its last use.
    feeds: Mutex<HashMap<Scope, (Arc<Entry>, Instant)>>,
}

impl Feeds {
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
            let round = self.round_after(asked, &known, &entry).await?;
            let has_all = |state: &Arc<Served>| {
                state.heads().all(|it| {
                    round.writes.get(&it.stable.scope).is_none_or(|last| it.head.zxid >= *last)
                })
            };
            states.wait_for(has_all).await.ok().map(|state| state.clone())
        };
        let fresh = match self.client.state() {
            ConnectionState::Connected => timeout(FRESHNESS_TIMEOUT, catch_up).await.ok().flatten(),
            _ => None,
        };
        Ok(fresh.map_or((known.clone(), false), |state| (state, true)))
    }

    /// As [`latest`](Self::latest), but a name that has no release stands for one that has, and
    /// differs from it only by case.
    pub async fn latest_in_any_case(&self, scope: &Scope) -> Reply<(Arc<Served>, bool)> {
        let exact = self.latest(scope).await?;
        if exact.0.own.head.environment.latest() > 0 {
            return Ok(exact);
        }
        let entry = self.entry(scope)?;
        if exact.1
            && let Ok(Ok(alias)) = timeout(FRESHNESS_TIMEOUT, Box::pin(self.alias_of(scope))).await
        {
            *lock(&entry.alias) = alias;
        }
        let alias = lock(&entry.alias).clone();
        match alias {
            Some(alias) => self.latest(&alias).await,
            None => Ok(exact),
        }
    }

    async fn alias_of(&self, scope: &Scope) -> Result<Option<Scope>> {
        let spellings = async |path: &str, name: &str| {
            let mut names = layout::names_under(&self.client, path).await?;
            names.retain(|it| it.eq_ignore_ascii_case(name));
            names.sort_by_key(|it| it != name);
            Result::<_>::Ok(names)
        };
        let Some(app) = spellings(layout::HEADS, scope.app()).await?.into_iter().next() else {
            return Ok(None);
        };
        let mut found = Scope::new(&app, scope.env())?;
        for env in spellings(&format!("{}/{app}", layout::HEADS), scope.env()).await? {
            let other = Scope::new(&app, &env)?;
            if self.client.exists(layout::head(&other)).await?.is_some_and(|it| it.data_length > 0)
            {
                found = other;
                break;
            }
        }
        Ok(Some(found).filter(|found| found != scope))
    }

    pub fn len(&self) -> usize {
        lock(&self.feeds).len()
    }

    /// One round serves every request that was waiting when it began.
    async fn round_after(
        &self,
        asked: Instant,
        known: &State,
        entry: &Entry,
    ) -> Option<Arc<Round>> {
        let mut last = entry.last_round.lock().await;
        if last.as_ref().is_none_or(|round| round.began <= asked) {
            let (began, mut writes) = (Instant::now(), HashMap::new());
            let read = |scope: Scope| {
                (self.client.exists(layout::head(&scope)).linearizable().send(), scope)
            };
            let stats: Vec<_> = known.scopes().into_iter().map(read).collect();
            for (stat, scope) in stats {
                writes.insert(scope, stat.await.ok()?.unwrap_or_default().mzxid);
            }
            *last = Some(Arc::new(Round { began, writes }));
        }
        last.clone()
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
        let entry = Arc::new(Entry {
            states: OnceCell::new(),
            last_round: None.into(),
            alias: None.into(),
            stopped,
            _stop,
        });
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

/// Records a reveal without holding up the answer, which must not depend on the ensemble.
pub fn audit_reveal(caller: &Caller, scope: &Scope, file: &str) {
    let (store, scope, files) = (caller.store(), scope.clone(), vec![file.to_owned()]);
    tokio::spawn(async move { store.audit_reveal(&scope, files).await.ok() });
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
