//! Delayed items, filed by when they are due.
//!
//! Children are listed in creation order, not by time. So `delayed` is a tree of four levels,
//! whose names are the digits of the due time in base 256, and the earliest item is found by
//! listing one small folder at each level. The value of `delayed` itself counts the items, so
//! it is written whenever they change.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use zabra_core::{Node, Op, Session, Zxid, path};

use crate::error::unless_beaten;
use crate::layout::{DELAYED, Lane, Layout};
use crate::ticket::{Found, Ticket};
use crate::{Error, MAX_DELAY, Result};

/// Due times are rounded up to this, so that the items of one folder fall due together.
const TICK_MILLIS: u64 = 10;
const LEVELS: u32 = 4;
const BITS_PER_LEVEL: u32 = 8;
/// The most items that one write makes ready.
const RELEASE_BATCH: u32 = 256;
/// The most such writes before a consumer turns to what is ready.
const MAX_RELEASES: usize = 32;
/// The most folders of one level that a count of the due items lists.
const MAX_COUNTED_FOLDERS: usize = 4096;

/// A time, in ticks since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Due(u64);

impl Due {
    /// `None` for no delay.
    pub fn after(delay: Duration) -> Result<Option<Self>> {
        if delay > MAX_DELAY {
            return Err(Error::BadDelay { delay });
        }
        let tick = (since_1970() + delay).as_millis() as u64 / TICK_MILLIS + 1;
        Ok((!delay.is_zero()).then_some(Self(tick)))
    }

    pub fn remaining(self) -> Duration {
        Duration::from_millis(self.0.saturating_mul(TICK_MILLIS)).saturating_sub(since_1970())
    }

    /// The steps that file a ticket under this time.
    pub fn file(self, layout: &Layout, id: &str, ticket: Ticket) -> [Op; 2] {
        let [.., high, middle, low] = self.0.to_be_bytes();
        let top = self.0 >> ((LEVELS - 1) * BITS_PER_LEVEL);
        let path = layout.node(DELAYED, &format!("{top:x}/{high:02x}/{middle:02x}/{low:02x}/{id}"));
        [layout.create(path, ticket.encode()), Op::add(layout.folder(DELAYED), 1)]
    }
}

fn since_1970() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// How many items the node `delayed` says there are.
pub(crate) fn count(delayed: &Node) -> u64 {
    <[u8; 8]>::try_from(&*delayed.data).map_or(0, |bytes| i64::from_be_bytes(bytes).max(0) as u64)
}

/// How many delayed items are due, without moving any.
pub(crate) async fn count_due(session: &Session, layout: &Layout) -> Result<u64> {
    let mut folders = vec![Folder::top(layout)];
    let mut count = 0;
    while !folders.is_empty() {
        let pages = folders.iter().map(|folder| session.list(&folder.path).with_data().send());
        let pages = join_all(pages).await;
        for (parent, page) in std::mem::take(&mut folders).into_iter().zip(pages) {
            for child in unless_beaten(page)?.into_iter().flat_map(|page| page.children) {
                let folder = parent.child(&child.name)?;
                let earliest = Due(folder.digits << ((LEVELS - folder.level) * BITS_PER_LEVEL));
                match child.node {
                    _ if !earliest.remaining().is_zero() => {}
                    Some(node) if folder.level == LEVELS => count += node.stat.num_children,
                    Some(_) => folders.push(folder),
                    None => {}
                }
            }
        }
        folders.sort_by_key(|folder| folder.digits);
        folders.truncate(MAX_COUNTED_FOLDERS);
    }
    Ok(count)
}

/// Remembers when the earliest item is due, for as long as `delayed` has not been written.
#[derive(Debug, Default)]
pub(crate) struct Schedule(Mutex<Option<(Zxid, Due)>>);

/// What became of the delayed items.
#[derive(Default)]
pub(crate) struct Released {
    pub has_moved_any: bool,
    pub next: Option<Due>,
}

impl Schedule {
    /// Makes the items that are due ready, earliest first.
    pub async fn release(
        &self,
        session: &Session,
        layout: &Layout,
        delayed: &Node,
    ) -> Result<Released> {
        if count(delayed) == 0 {
            return Ok(Released::default());
        }
        let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let next = known().filter(|(as_of, _)| *as_of == delayed.stat.mzxid).map(|(_, due)| due);
        if next.is_some_and(|due| !due.remaining().is_zero()) {
            return Ok(Released { has_moved_any: false, next });
        }
        let released = walk(session, layout).await?;
        *known() = released.next.map(|due| (delayed.stat.mzxid, due));
        Ok(released)
    }
}

/// A folder of the tree, and the digits of its path.
struct Folder {
    path: String,
    level: u32,
    digits: u64,
}

impl Folder {
    fn top(layout: &Layout) -> Self {
        Self { path: layout.folder(DELAYED), level: 0, digits: 0 }
    }

    fn child(&self, name: &str) -> Result<Self> {
        let path = path::join(&self.path, name);
        let Ok(digit) = u64::from_str_radix(name, 16) else {
            return Err(Error::UnknownFormat { path });
        };
        Ok(Self { path, level: self.level + 1, digits: self.digits << BITS_PER_LEVEL | digit })
    }
}

async fn walk(session: &Session, layout: &Layout) -> Result<Released> {
    let mut releases = 0;
    let mut unvisited = vec![Folder::top(layout)];
    while let Some(folder) = unvisited.pop() {
        if folder.level < LEVELS {
            unvisited.extend(subfolders(session, &folder).await?);
            continue;
        }
        let list = session.list(&folder.path).limit(RELEASE_BATCH);
        let (found, has_more) = Found::list(&folder.path, list).await?;
        let due = Due(folder.digits);
        if !found.is_empty() && (releases == MAX_RELEASES || !due.remaining().is_zero()) {
            return Ok(Released { has_moved_any: releases > 0, next: Some(due) });
        }
        if !found.is_empty() {
            releases += 1;
            let moves = found.iter().flat_map(|found| {
                [found.remove(), layout.enqueue(&found.id, found.ticket, Lane::Fresh)]
            });
            let recount = Op::add(layout.folder(DELAYED), -(found.len() as i64));
            if unless_beaten(session.multi(moves.chain([recount])).await)?.is_none() || has_more {
                unvisited.push(folder);
                continue;
            }
        }
        prune(session, &folder);
    }
    Ok(Released { has_moved_any: releases > 0, next: None })
}

/// Latest first.
async fn subfolders(session: &Session, folder: &Folder) -> Result<Vec<Folder>> {
    let names = unless_beaten(session.children(&folder.path).await)?.unwrap_or_default();
    if names.is_empty() && folder.level > 0 {
        prune(session, folder);
    }
    let mut subfolders = names.iter().map(|name| folder.child(name)).collect::<Result<Vec<_>>>()?;
    subfolders.sort_by_key(|subfolder| std::cmp::Reverse(subfolder.digits));
    Ok(subfolders)
}

/// An empty container goes by itself in time, but until then every walk would visit it.
fn prune(session: &Session, folder: &Folder) {
    drop(session.delete(&folder.path).send());
}
