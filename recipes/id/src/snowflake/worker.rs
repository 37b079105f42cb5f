//! Leasing a worker id, and reserving time for it.
//!
//! Below a name, `holders/N` is the ephemeral node of whoever leases worker id N, and
//! `ceilings/N` holds the first tick that no holder of N has reserved. Only the holder writes a
//! ceiling, and it gives IDs only between the one it found and the one it wrote. So a holder that
//! has lost its lease unawares can go on up to its ceiling without meeting its successor.

use std::ops::Range;

use zabra_core::client::Pending;
use zabra_core::{Error as ClientError, Op, Outcome, OwnedNode, Session, path};

use super::Layout;
use crate::name::{MAX_ATTEMPTS, Name, read_number};
use crate::{Error, Result};

const HOLDERS: &str = "holders";
const CEILINGS: &str = "ceilings";
pub(super) const CHILDREN: [&str; 2] = [HOLDERS, CEILINGS];

/// How many milliseconds are reserved ahead.
pub(super) const WINDOW: u64 = 15_000;

/// A leased worker id. Dropping it ends the lease.
#[derive(Debug)]
pub(super) struct Worker {
    pub id: u64,
    holder: OwnedNode,
    ceiling_path: String,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    id: u64,
    is_held: bool,
    ceiling: u64,
    /// The version of the ceiling's node; `None` for an id that was never used.
    version: Option<u64>,
}

impl Worker {
    /// Leases a free worker id and, in the same write, reserves ticks for it from `now` or later.
    pub async fn lease(name: &Name, layout: Layout, now: u64) -> Result<(Self, Range<u64>)> {
        let (session, path) = (name.client.session().await?, name.path()?);
        for attempt in 0..MAX_ATTEMPTS {
            let slots = read_slots(&session, &path, layout).await?;
            let Some(slot) = choose(slots, now, attempt) else {
                if attempt > 0 {
                    let workers = layout.workers();
                    return Err(Error::NoFreeWorker { name: name.text.clone(), workers });
                }
                // This server may not have heard of a release yet.
                session.sync().await?;
                continue;
            };
            let start = slot.ceiling.max(now);
            let ticks = start..ceiling_after(name, layout, start)?;
            let (id, ceiling) = (slot.id, ticks.end.to_be_bytes());
            let ceiling_path = format!("{path}/{CEILINGS}/{id}");
            let reserve = match slot.version {
                Some(version) => Op::set(&ceiling_path, ceiling).if_version(version),
                None => name.create_op(&ceiling_path, &ceiling),
            };
            let hold = name.create_op(&format!("{path}/{HOLDERS}/{id}"), &[]);
            match session.multi_owned([reserve, hold]).await {
                Ok((_, holder)) => return Ok((Self { id, holder, ceiling_path }, ticks)),
                Err(ClientError::NodeExists { .. } | ClientError::ConditionFailed { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(Error::Contended { name: name.text.clone() })
    }

    /// Issues a write of the ceiling, which fails unless the lease still stands.
    pub fn set_ceiling(&self, ceiling: u64) -> Pending<Vec<Outcome>> {
        let set = Op::set(&self.ceiling_path, ceiling.to_be_bytes());
        self.holder.session().multi([self.holder.check(), set])
    }
}

/// Deletes the name, in a write that fails if any worker id is leased and lets none be leased
/// after it. `false` if there is no such name.
pub(super) async fn delete(name: &Name) -> Result<bool> {
    let Some(node) = name.living().await? else { return Ok(false) };
    let [holders, ceilings] = CHILDREN.map(|child| name.path().map(|at| path::join(&at, child)));
    let ops = name.bury(node.stat.version, 0)?.into_iter().chain([Op::delete(holders?)]);
    match name.client.multi(ops).await {
        Err(ClientError::NotEmpty { .. }) => return Err(Error::InUse { name: name.text.clone() }),
        Err(ClientError::ConditionFailed { .. }) => return Ok(false),
        written => written?,
    };
    name.client.delete_all(&ceilings?).await?;
    Ok(true)
}

/// The ceiling to reserve for going on from `tick`.
pub(super) fn ceiling_after(name: &Name, layout: Layout, tick: u64) -> Result<u64> {
    if tick >= layout.ticks() {
        let end = humantime::format_rfc3339_seconds(layout.end()).to_string();
        return Err(Error::OutOfTime { name: name.text.clone(), end });
    }
    Ok(layout.ticks().min(tick + WINDOW))
}

/// A layout has no more worker ids than fit one page. An id that a listing misses all the same
/// looks unused, and the write that would lease it fails.
async fn read_slots(session: &Session, path: &str, layout: Layout) -> Result<Vec<Slot>> {
    let ceilings_path = path::join(path, CEILINGS);
    let holders = session.list(path::join(path, HOLDERS)).send();
    let ceilings = session.list(&ceilings_path).with_data().send();
    let mut slots: Vec<_> =
        (0..layout.workers()).map(|id| Slot { id, ..Slot::default() }).collect();
    let index = |name: &str| name.parse().unwrap_or(usize::MAX);
    for child in holders.await?.children {
        if let Some(slot) = slots.get_mut(index(&child.name)) {
            slot.is_held = true;
        }
    }
    for child in ceilings.await?.children {
        let Some(slot) = slots.get_mut(index(&child.name)) else { continue };
        let path = path::join(&ceilings_path, &child.name);
        let Some(node) = child.node else { return Err(ClientError::Denied { path }.into()) };
        slot.ceiling = read_number(&path, &node.data)?;
        slot.version = Some(node.stat.version);
    }
    Ok(slots)
}

/// Prefers ids whose ceiling has passed, so that IDs tell the true time, and low ones, so that
/// listings stay short. Each lost race doubles the choice, which spreads a crowd out.
fn choose(mut slots: Vec<Slot>, now: u64, attempt: u32) -> Option<Slot> {
    slots.retain(|slot| !slot.is_held);
    if slots.iter().any(|slot| slot.ceiling <= now) {
        slots.retain(|slot| slot.ceiling <= now);
    } else {
        slots.sort_by_key(|slot| slot.ceiling);
    }
    slots.truncate(2usize.saturating_pow(attempt));
    fastrand::choice(slots)
}
