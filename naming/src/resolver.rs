//! A consumer's live list of a service's instances.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::{Stream, StreamExt};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_stream::wrappers::WatchStream;
use zabra_core::Error as ClientError;
use zabra_mirror::Updates;

use crate::roster::Roster;
use crate::{Filter, Instances, Result};

/// The instances of a service that are up, kept current by push. Clones share one list.
///
/// # Guarantee
/// While the ensemble is out of reach, the last list is served and marked stale. If sessions
/// end and leave no instance up, theirs are served as stale for
/// [`Filter::expiry_grace`]. When the last instance deregisters, the list is empty at once.
#[derive(Clone, Debug)]
pub struct Resolver {
    pub(crate) service: Arc<str>,
    lists: watch::Receiver<Instances>,
    /// Counts the lists published, so that a pick can tell cheaply whether there is a new one.
    generation: Arc<AtomicU64>,
}

impl Resolver {
    pub(crate) async fn start(service: &str, mut updates: Updates, filter: Filter) -> Result<Self> {
        let first = updates.next().await.ok_or(ClientError::Closed)?;
        let (mut roster, now) = (Roster::new(filter), Instant::now());
        roster.apply(&first.changes, now);
        let is_stale = first.view.is_stale();
        let (publisher, lists) = watch::channel(roster.offer(is_stale, now));
        let generation = Arc::new(AtomicU64::new(0));
        tokio::spawn(follow(updates, roster, is_stale, publisher, generation.clone()));
        Ok(Self { service: service.into(), lists, generation })
    }

    /// The latest list. This makes no request.
    pub fn instances(&self) -> Instances {
        self.lists.borrow().clone()
    }

    /// The latest list, and then each new one; a slow reader skips to the latest. The stream
    /// keeps the resolver running, and ends once the client is closed.
    pub fn updates(&self) -> impl Stream<Item = Instances> + Send + Unpin + use<> {
        WatchStream::new(self.lists.clone())
    }

    /// Waits for a list, this one or a later, that `is_wanted` accepts.
    ///
    /// # Errors
    /// [`Error::Client`](crate::Error::Client) if the client is closed first.
    ///
    /// # Cancel safety
    /// It changes nothing.
    pub async fn wait_for(
        &self,
        mut is_wanted: impl FnMut(&Instances) -> bool,
    ) -> Result<Instances> {
        let mut wanted = self.updates().filter(|list| std::future::ready(is_wanted(list)));
        Ok(wanted.next().await.ok_or(ClientError::Closed)?)
    }

    #[inline]
    pub(crate) fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }
}

/// Runs until nobody reads the lists, or the client is closed.
async fn follow(
    mut updates: Updates,
    mut roster: Roster,
    mut is_stale: bool,
    publisher: watch::Sender<Instances>,
    generation: Arc<AtomicU64>,
) {
    loop {
        let deadline = roster.deadline().filter(|_| !is_stale);
        tokio::select! {
            () = publisher.closed() => return,
            () = tokio::time::sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
            update = updates.next() => {
                let Some(update) = update else { return };
                is_stale = update.view.is_stale();
                roster.apply(&update.changes, Instant::now());
            }
        }
        let next = roster.offer(is_stale, Instant::now());
        if *publisher.borrow() != next {
            // Counted under the channel's lock, so that whoever sees either sees both.
            publisher.send_modify(|list| {
                *list = next;
                generation.fetch_add(1, Ordering::Release);
            });
        }
    }
}
