//! Choosing an instance for a call.
//!
//! All that depends on the list, the zone, warm-up and ejections is worked out into an
//! immutable table when one of them changes. A pick only indexes that table.

mod alias;
mod hashing;
mod health;
mod schedule;
mod table;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, Guard};

use self::health::Target;
use self::table::{Moment, Policy, Table};
use crate::instance::unix_millis;
use crate::{Error, Instance, Resolver, Result};

const MAX_PERIOD: Duration = Duration::from_secs(24 * 3600);

/// How [`Balancer::pick`] spreads calls. Each follows the instances' weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// Each pick is independent.
    #[default]
    Random,
    /// Instances take turns, with each one's turns spread evenly over the round.
    RoundRobin,
    /// Of two random instances, the one with fewer live [`Pick`]s for its weight.
    LeastActive,
}

/// Picks instances from a [`Resolver`]'s list. Share one between tasks; a pick makes no request,
/// and takes a lock only after a change.
///
/// # Guarantee
/// A pick is from a list no older than the last that the resolver gave anyone. Zones, warm-up and
/// ejection only narrow the choice: while an instance is listed, a pick succeeds.
pub struct Balancer {
    resolver: Resolver,
    policy: Policy,
    table: ArcSwap<Table>,
    rebuilding: Mutex<()>,
    turn: AtomicUsize,
}

impl Balancer {
    /// A balancer with no preferred zone and no warm-up, which ejects an instance for 10 s after
    /// three failures in a row.
    pub fn new(resolver: &Resolver, strategy: Strategy) -> Self {
        Self {
            resolver: resolver.clone(),
            policy: Policy::new(strategy),
            table: ArcSwap::default(),
            rebuilding: Mutex::new(()),
            // Consumers that start together should not all begin with the same instance.
            turn: AtomicUsize::new(fastrand::u32(..) as usize),
        }
    }

    /// Picks only instances in `zone`, unless it has none that is not ejected.
    #[must_use]
    pub fn prefer_zone(self, zone: impl Into<String>) -> Self {
        self.with(|policy| policy.zone = Some(zone.into()))
    }

    /// Raises an instance's weight from a twentieth to the full over `period` (at most a day)
    /// from when it came up. This compares the provider's clock with the consumer's.
    #[must_use]
    pub fn warm_up(self, period: Duration) -> Self {
        self.with(|policy| policy.warm_up = period.min(MAX_PERIOD))
    }

    /// Passes over an instance for `period` (at most a day) once `failures` picks of it in a row
    /// have [failed](Pick::failed). After that, until a call succeeds, one failure is enough.
    #[must_use]
    pub fn eject_after(self, failures: u32, period: Duration) -> Self {
        let ejection = health::Ejection::new(failures, period.min(MAX_PERIOD));
        self.with(|policy| policy.ejection = Arc::new(ejection))
    }

    /// Picks an instance by the strategy. Keep the [`Pick`] until the call is over.
    ///
    /// # Errors
    /// [`Error::NoInstance`].
    #[inline]
    pub fn pick(&self) -> Result<Pick> {
        self.lend(|table| table.choose(|| self.turn.fetch_add(1, Ordering::Relaxed)))
    }

    /// Picks an instance by consistent hashing, whatever the strategy.
    ///
    /// Consumers that see the same instances and weights pick alike for a key. When an instance
    /// comes or goes, only the keys that it gains or had are moved.
    ///
    /// # Errors
    /// [`Error::NoInstance`].
    #[inline]
    pub fn pick_by_key(&self, key: impl AsRef<[u8]>) -> Result<Pick> {
        self.lend(|table| table.owner_of(key.as_ref()))
    }

    fn with(mut self, change: impl FnOnce(&mut Policy)) -> Self {
        change(&mut self.policy);
        Self { table: ArcSwap::default(), ..self }
    }

    /// `choose` gets the current table, unless that is empty.
    #[inline]
    fn lend(&self, choose: impl FnOnce(&Table) -> &Arc<Target>) -> Result<Pick> {
        let mut table = self.table.load();
        if !table.is_current(self.stamp()) {
            table = self.rebuild();
        }
        if table.is_empty() {
            return Err(self.no_instance());
        }
        Ok(Pick::new(choose(&table), self.policy.strategy == Strategy::LeastActive))
    }

    #[cold]
    fn no_instance(&self) -> Error {
        Error::NoInstance { service: self.resolver.service.to_string() }
    }

    /// Rises with each new list and each ejection.
    #[inline]
    fn stamp(&self) -> u64 {
        self.resolver.generation() + self.policy.ejection.count()
    }

    #[cold]
    fn rebuild(&self) -> Guard<Arc<Table>> {
        let _alone = self.rebuilding.lock().unwrap_or_else(PoisonError::into_inner);
        let (old, stamp) = (self.table.load_full(), self.stamp());
        if !old.is_current(stamp) {
            let moment = Moment { stamp, now: Instant::now(), unix_millis: unix_millis() };
            let instances = self.resolver.instances();
            let listed: Vec<_> = instances.list.values().map(|one| one.0.clone()).collect();
            self.table.store(Arc::new(old.successor(&listed, &self.policy, moment)));
        }
        self.table.load()
    }
}

impl fmt::Debug for Balancer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Balancer")
            .field("service", &self.resolver.service)
            .field("policy", &self.policy)
            .finish_non_exhaustive()
    }
}

/// An instance chosen for one call, to which it dereferences. The call is active while this
/// lives, and dropping it reports success.
#[derive(Debug)]
pub struct Pick {
    target: Arc<Target>,
    /// Only one strategy pays for counting active calls.
    is_counted: bool,
    has_failed: bool,
}

impl Pick {
    #[inline]
    fn new(target: &Arc<Target>, is_counted: bool) -> Self {
        if is_counted {
            target.health.begin_call();
        }
        Self { target: target.clone(), is_counted, has_failed: false }
    }

    /// Reports that the instance failed the call. See [`Balancer::eject_after`].
    pub fn failed(mut self) {
        self.has_failed = true;
    }
}

impl Deref for Pick {
    type Target = Instance;

    #[inline]
    fn deref(&self) -> &Instance {
        &self.target.instance
    }
}

impl Drop for Pick {
    #[inline]
    fn drop(&mut self) {
        let health = &self.target.health;
        if self.is_counted {
            health.end_call();
        }
        if self.has_failed { health.fail(Instant::now()) } else { health.succeed() }
    }
}
