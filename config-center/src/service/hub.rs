//! One feed for each environment in use, shared by all the requests about it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{OnceCell, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use zabra_core::{Client, ConnectionState};

use super::failure::{Failure, Reply};
use crate::track::{Feed, State};
use crate::{Result, Scope, layout};

const MAX_FEEDS: usize = 4096;
/// Longer than the five minutes between an Apollo client's refreshes.
const MAX_IDLE: Duration = Duration::from_secs(360);
const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
const FRESHNESS_TIMEOUT: Duration = Duration::from_secs(3);

struct Entry {
    states: Arc<OnceCell<watch::Sender<State>>>,
    used: Instant,
    _stop: tokio_util::sync::DropGuard,
    stopped: CancellationToken,
}

impl Entry {
    fn is_watched(&self) -> bool {
        Arc::strong_count(&self.states) > 1
            || self.states.get().is_some_and(|it| it.receiver_count() > 0)
    }
}

pub struct Hub {
    client: Client,
    stopping: CancellationToken,
    feeds: Mutex<HashMap<Scope, Entry>>,
}

impl Hub {
    pub fn new(client: &Client, stopping: &CancellationToken) -> Self {
        Self { client: client.clone(), stopping: stopping.clone(), feeds: Mutex::default() }
    }

    /// The state of `scope` as this service last heard it, and each later one.
    pub async fn subscribe(&self, scope: &Scope) -> Reply<watch::Receiver<State>> {
        let (states, stopped) = self.entry(scope)?;
        let open = states.get_or_try_init(|| self.open(scope, stopped));
        let late = |_| Failure::unavailable("the ensemble does not answer; try again");
        Ok(timeout(OPEN_TIMEOUT, open).await.map_err(late)??.subscribe())
    }

    /// The state of `scope`, and whether it is known to hold every release made before this call.
    /// A client may have heard of one from another service a moment ago.
    pub async fn latest(&self, scope: &Scope) -> Reply<(State, bool)> {
        let mut states = self.subscribe(scope).await?;
        let known = states.borrow().clone();
        let catch_up = async {
            let zxid_of = |scope: &Scope| {
                let stat = self.client.exists(layout::head(scope)).linearizable().send();
                async { stat.await.ok().map(|stat| stat.unwrap_or_default().mzxid) }
            };
            let (own, base) = (zxid_of(scope), zxid_of(&scope.base().unwrap_or(scope.clone())));
            let (own, base) = (own.await?, base.await?);
            let has_both = |state: &State| {
                state.own.head.zxid >= own
                    && state.base.as_ref().is_none_or(|it| it.head.zxid >= base)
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
        self.feeds().len()
    }

    fn entry(
        &self,
        scope: &Scope,
    ) -> Reply<(Arc<OnceCell<watch::Sender<State>>>, CancellationToken)> {
        let mut feeds = self.feeds();
        if !feeds.contains_key(scope) {
            let patience = if feeds.len() < MAX_FEEDS { MAX_IDLE } else { Duration::ZERO };
            feeds.retain(|_, entry| entry.is_watched() || entry.used.elapsed() < patience);
            if feeds.len() >= MAX_FEEDS {
                let message =
                    format!("{MAX_FEEDS} environments are being watched here; add a service");
                return Err(Failure::unavailable(message));
            }
        }
        let entry = feeds.entry(scope.clone()).or_insert_with(|| {
            let stopped = self.stopping.child_token();
            Entry {
                states: Arc::default(),
                used: Instant::now(),
                _stop: stopped.clone().drop_guard(),
                stopped,
            }
        });
        entry.used = Instant::now();
        Ok((entry.states.clone(), entry.stopped.clone()))
    }

    async fn open(
        &self,
        scope: &Scope,
        stopped: CancellationToken,
    ) -> Result<watch::Sender<State>> {
        let mut feed = Feed::open(&self.client, scope).await?;
        let states = watch::Sender::new(feed.state().clone());
        let sender = states.clone();
        tokio::spawn(stopped.run_until_cancelled_owned(async move {
            while feed.advance().await.is_ok() {
                sender.send_replace(feed.state().clone());
            }
        }));
        Ok(states)
    }

    fn feeds(&self) -> MutexGuard<'_, HashMap<Scope, Entry>> {
        self.feeds.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
