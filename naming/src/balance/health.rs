//! What a balancer learns about an instance from the calls made to it.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::Instance;

/// When to eject, shared by all of a balancer's instances.
#[derive(Debug)]
pub(super) struct Ejection {
    failures: u32,
    period: Duration,
    count: AtomicU64,
}

impl Ejection {
    pub fn new(failures: u32, period: Duration) -> Self {
        Self { failures, period, count: AtomicU64::new(0) }
    }

    /// How many ejections there have been.
    #[inline]
    pub fn count(&self) -> u64 {
        self.count.load(Ordering::Acquire)
    }
}

/// An instance as last listed, and its health, which outlives updates of the instance.
#[derive(Debug)]
pub(super) struct Target {
    pub instance: Arc<Instance>,
    pub health: Arc<Health>,
}

#[derive(Debug)]
pub(super) struct Health {
    active: AtomicU32,
    failures_in_a_row: AtomicU32,
    ejected_until: Mutex<Option<Instant>>,
    ejection: Arc<Ejection>,
}

impl Health {
    pub fn new(ejection: Arc<Ejection>) -> Self {
        let (active, failures_in_a_row) = (AtomicU32::new(0), AtomicU32::new(0));
        Self { active, failures_in_a_row, ejected_until: Mutex::new(None), ejection }
    }

    #[inline]
    pub fn active(&self) -> u64 {
        self.active.load(Ordering::Relaxed).into()
    }

    #[inline]
    pub fn begin_call(&self) {
        self.active.fetch_add(1, Ordering::Relaxed);
    }

    #[inline]
    pub fn end_call(&self) {
        self.active.fetch_sub(1, Ordering::Relaxed);
    }

    #[inline]
    pub fn succeed(&self) {
        // Reading first keeps the cache line shared between cores while all is well.
        if self.failures_in_a_row.load(Ordering::Relaxed) > 0 {
            self.failures_in_a_row.store(0, Ordering::Relaxed);
        }
    }

    pub fn fail(&self, now: Instant) {
        let failures = self.failures_in_a_row.fetch_add(1, Ordering::Relaxed).saturating_add(1);
        let mut until = self.lock();
        if failures >= self.ejection.failures && until.is_none_or(|until| until <= now) {
            *until = Some(now + self.ejection.period);
            self.ejection.count.fetch_add(1, Ordering::Release);
        }
    }

    /// When its ejection ends, if it is ejected.
    pub fn ejected_until(&self, now: Instant) -> Option<Instant> {
        self.lock().filter(|until| now < *until)
    }

    fn lock(&self) -> MutexGuard<'_, Option<Instant>> {
        self.ejected_until.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
