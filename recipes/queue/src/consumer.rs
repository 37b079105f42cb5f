//! Finding items, claiming them, and waiting when there are none.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::{join, join_all};
use zabra_core::Error::{Closed, NoNode, SessionExpired};
use zabra_core::{Condition, Event, EventKind, Op, Retry, Session, Watcher};
use zabra_lock::Semaphore;

use crate::claim::Claim;
use crate::error::unless_beaten;
use crate::layout::{CLAIMS, DELAYED, HELD, IDLE, ITEMS, Lane, READY, lacks_room};
use crate::queue::child_count;
use crate::schedule::Due;
use crate::ticket::Found;
use crate::{Delivery, Error, MAX_BATCH, Queue, Result};

/// How many idle consumers watch the queue while the rest wait behind them. With two, a watcher
/// that has died or stalled delays nothing.
const WATCHERS: u32 = 2;
/// The longest sleep towards a delayed item, since the wall clock can jump meanwhile.
const MAX_SLEEP: Duration = Duration::from_secs(10);

/// What one look at the queue came to.
enum Look {
    Claimed(Vec<Delivery>),
    /// Other consumers got every item that it tried for.
    Beaten,
    Empty {
        next: Option<Due>,
    },
}

impl Queue {
    /// Waits for an item and claims it. It carries on in a new session if this one expires.
    ///
    /// # Errors
    /// [`Error::Client`], with `Unavailable` if no new session can be had.
    ///
    /// # Cancel safety
    /// Dropping the future hands back whatever it had claimed, at no cost in attempts. Wrap it
    /// in `tokio::time::timeout` to limit the wait.
    pub async fn take(&self) -> Result<Delivery> {
        Ok(self.take_batch(1).await?.swap_remove(0))
    }

    /// As [`take`](Self::take), but gives `None` if no item is ready.
    pub async fn try_take(&self) -> Result<Option<Delivery>> {
        Ok(self.try_take_batch(1).await?.pop())
    }

    /// As [`take`](Self::take), for as many items as are ready, up to `limit` or [`MAX_BATCH`].
    /// It waits only for the first, unless `limit` is zero.
    pub async fn take_batch(&self, limit: usize) -> Result<Vec<Delivery>> {
        let retry = Retry::new(&self.client, format!("take from queue {:?}", self.layout.name));
        let is_expiry = |error: &Error| matches!(error, Error::Client(SessionExpired { .. }));
        retry.run(is_expiry, || self.wait_for_items(limit)).await.map(hand_over)
    }

    /// As [`take_batch`](Self::take_batch), but gives none if no item is ready.
    pub async fn try_take_batch(&self, limit: usize) -> Result<Vec<Delivery>> {
        let session = self.session().await?;
        let mut is_synced = false;
        loop {
            match self.look(&session, limit).await? {
                Look::Claimed(deliveries) => return Ok(hand_over(deliveries)),
                Look::Beaten => {}
                Look::Empty { .. } if is_synced => return Ok(Vec::new()),
                // This server may not have heard of a put that has completed.
                Look::Empty { .. } => is_synced = session.sync().await.map(|()| true)?,
            }
        }
    }

    /// A consumer that finds nothing, or is beaten to it, lines up. So neither an idle crowd nor
    /// a busy one fights over each item.
    async fn wait_for_items(&self, limit: usize) -> Result<Vec<Delivery>> {
        let session = &self.session().await?;
        if let Look::Claimed(deliveries) = self.look(session, limit).await? {
            return Ok(deliveries);
        }
        let _turn = self.take_turn_to_watch(session).await?;
        let mut watcher = session.watch(&self.layout.root).recursive().await?;
        loop {
            while watcher.try_next()?.is_some() {}
            match self.look(session, limit).await? {
                Look::Claimed(deliveries) => return Ok(deliveries),
                Look::Beaten => {}
                Look::Empty { next: None } => self.wait_for_news(&mut watcher).await?,
                Look::Empty { next: Some(due) } => {
                    let sleep = due.remaining().min(MAX_SLEEP);
                    let news = tokio::time::timeout(sleep, self.wait_for_news(&mut watcher));
                    news.await.unwrap_or(Ok(()))?;
                }
            }
        }
    }

    /// Claims are safe without the permit, so it is no matter if it is lost later, or if a quota
    /// leaves no room for a place in line.
    async fn take_turn_to_watch(&self, session: &Session) -> Result<Option<zabra_lock::Guard>> {
        let mut line = Semaphore::new(session, self.layout.folder(IDLE), WATCHERS);
        if let Some(acl) = &self.layout.acl {
            line = line.acl(acl.clone());
        }
        loop {
            if session.exists(&self.layout.root).await?.is_none() {
                self.layout.make_root(session).await?;
            }
            match line.acquire().await {
                Ok(permit) => return Ok(Some(permit)),
                Err(zabra_lock::Error::Lost { .. }) => {}
                Err(zabra_lock::Error::Client(error)) if lacks_room(&error) => return Ok(None),
                Err(zabra_lock::Error::Client(error)) => return Err(error.into()),
                Err(_) => return Err(Error::UnknownFormat { path: self.layout.folder(IDLE) }),
            }
        }
    }

    /// Waits for a write that may have left something to take.
    async fn wait_for_news(&self, watcher: &mut Watcher) -> Result<()> {
        let [ready, delayed, claims] = [READY, DELAYED, CLAIMS].map(|f| self.layout.node(f, ""));
        let is_news = |event: &Event| match event.kind {
            EventKind::Created => {
                event.path.starts_with(&ready) || event.path.starts_with(&delayed)
            }
            EventKind::Deleted => event.path.starts_with(&claims),
            kind => kind == EventKind::Resync,
        };
        while !watcher.next().await?.iter().any(is_news) {}
        Ok(())
    }

    async fn look(&self, session: &Session, limit: usize) -> Result<Look> {
        if limit == 0 {
            return Ok(Look::Claimed(Vec::new()));
        }
        let folders = self.read_folders(session, [HELD, CLAIMS, DELAYED]);
        let (folders, lanes) = join(folders, self.lanes(session)).await;
        let ([held, claims, delayed], mut lanes) = (folders?, lanes?);
        let has_abandoned = child_count(&held) > child_count(&claims);
        if has_abandoned {
            self.recover_abandoned(session).await?;
        }
        let released = match &delayed {
            Some(delayed) => self.schedule.release(session, &self.layout, delayed).await?,
            None => Default::default(),
        };
        if has_abandoned || released.has_moved_any {
            lanes = self.lanes(session).await?;
        }
        if lanes.is_empty() {
            return Ok(Look::Empty { next: released.next });
        }
        let found = first_tickets(session, &lanes, limit.min(MAX_BATCH)).await?;
        let deliveries = self.claim(session, found).await?;
        Ok(if deliveries.is_empty() { Look::Beaten } else { Look::Claimed(deliveries) })
    }

    /// The paths of the lanes that hold tickets, in the order in which they are served.
    async fn lanes(&self, session: &Session) -> Result<Vec<String>> {
        let page = unless_beaten(session.list(self.layout.folder(READY)).with_data().await)?;
        let mut lanes = Vec::new();
        for lane in page.into_iter().flat_map(|page| page.children) {
            // One that may not be read is tried all the same, so that the refusal is reported.
            if lane.node.is_none_or(|node| node.stat.num_children > 0) {
                let path = self.layout.node(READY, &lane.name);
                let Some(rank) = Lane::rank(&lane.name) else {
                    return Err(Error::UnknownFormat { path });
                };
                lanes.push((rank, path));
            }
        }
        lanes.sort();
        Ok(lanes.into_iter().map(|(_, path)| path).collect())
    }

    /// Hands back the items whose claims went with their consumers' sessions.
    async fn recover_abandoned(&self, session: &Session) -> Result<()> {
        let layout = &self.layout;
        let claims = unless_beaten(session.children(&layout.folder(CLAIMS)).await)?;
        let claimed: HashSet<String> = claims.into_iter().flatten().collect();
        let held = layout.folder(HELD);
        let mut list = session.list(&held);
        loop {
            let (found, has_more) = Found::list(&held, list).await?;
            let abandoned = found.iter().filter(|found| !claimed.contains(&found.id));
            let put_back = |found: &Found, why| {
                let unclaimed = Op::check(layout.node(CLAIMS, &found.id), Condition::Absent);
                let put_back = layout.after_failure(session, &found.id, found.ticket, why);
                session.multi([unclaimed, found.remove()].into_iter().chain(put_back))
            };
            let writes = abandoned.map(|found| {
                let written = put_back(found, Some("its consumer's session ended"));
                async move {
                    match written.await {
                        Err(error) if lacks_room(&error) => put_back(found, None).await,
                        written => written,
                    }
                }
            });
            for written in join_all(writes).await {
                unless_beaten(written)?;
            }
            let Some(last) = found.last().filter(|_| has_more) else { return Ok(()) };
            list = session.list(&held).after(last.place);
        }
    }

    /// Claims what it can of `found`, in one round trip.
    async fn claim(&self, session: &Session, found: Vec<Found>) -> Result<Vec<Delivery>> {
        let (session, layout) = (session.clone(), self.layout.clone());
        let attempts = self.attempts;
        // A task of its own takes the replies, so each claim is undone even if the caller has gone.
        let claiming = tokio::spawn(async move {
            let deliveries = found.into_iter().map(|found| async {
                let item = session.get(layout.node(ITEMS, &found.id)).send();
                let claim = Claim::try_new(&session, &layout, found, attempts).await?;
                let Some(mut claim) = claim else { return Ok(None) };
                match item.await {
                    // Someone deleted the item's data, so its ticket goes too.
                    Err(NoNode { .. }) => claim.settle([]).await.map(|_| None),
                    item => {
                        let (data, lease) = (item?.data, session.lease().await?);
                        Ok(Some(Delivery { claim, data, lease }))
                    }
                }
            });
            join_all(deliveries).await.into_iter().filter_map(Result::transpose).collect()
        });
        claiming.await.unwrap_or(Err(Closed.into()))
    }
}

async fn first_tickets(session: &Session, lanes: &[String], limit: usize) -> Result<Vec<Found>> {
    let mut tickets = Vec::new();
    for lane in lanes {
        let list = session.list(lane).limit((limit - tickets.len()) as u32);
        let (found, has_more) = Found::list(lane, list).await?;
        tickets.extend(found);
        if has_more || tickets.len() == limit {
            break;
        }
    }
    Ok(tickets)
}

/// No await may follow this, or a dropped future would cost its items an attempt.
fn hand_over(mut deliveries: Vec<Delivery>) -> Vec<Delivery> {
    for delivery in &mut deliveries {
        delivery.claim.is_delivered = true;
    }
    deliveries
}
