//! The instances that may be picked for now, with their weights, laid out for quick picks.

use std::hint::select_unpredictable;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::Strategy;
use super::alias::Alias;
use super::hashing::{Claimant, Slots};
use super::health::{Ejection, Health, Target};
use super::schedule::schedule;
use crate::Instance;

const WARM_UP_STEPS: u32 = 20;
const DEFAULT_FAILURES: u32 = 3;
const DEFAULT_EJECTION: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Policy {
    pub strategy: Strategy,
    pub zone: Option<String>,
    pub warm_up: Duration,
    pub ejection: Arc<Ejection>,
}

impl Policy {
    pub fn new(strategy: Strategy) -> Self {
        let ejection = Arc::new(Ejection::new(DEFAULT_FAILURES, DEFAULT_EJECTION));
        Self { strategy, zone: None, warm_up: Duration::ZERO, ejection }
    }

    /// How far `instance` has warmed up, from 1 to [`WARM_UP_STEPS`].
    fn warmth(&self, instance: &Instance, unix_millis: u64) -> u32 {
        let age = u128::from(unix_millis.saturating_sub(instance.up_since));
        let steps = (age * u128::from(WARM_UP_STEPS)).checked_div(self.warm_up.as_millis());
        steps.map_or(WARM_UP_STEPS, |steps| steps.clamp(1, WARM_UP_STEPS.into()) as u32)
    }
}

/// When a table is made.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub stamp: u64,
    pub now: Instant,
    pub unix_millis: u64,
}

enum Chooser {
    Random(Alias),
    RoundRobin(Vec<u32>),
    LeastActive(Alias),
}

pub(super) struct Table {
    stamp: Option<u64>,
    /// When an ejection ends or a weight rises.
    pub outdated_at: Option<Instant>,
    /// Every listed instance, in order of address.
    listed: Vec<Arc<Target>>,
    candidates: Vec<Arc<Target>>,
    weights: Vec<u32>,
    chooser: Chooser,
    /// Made by the first pick with a key.
    slots: OnceLock<Slots>,
}

impl Default for Table {
    fn default() -> Self {
        Self {
            stamp: None,
            outdated_at: None,
            listed: Vec::new(),
            candidates: Vec::new(),
            weights: Vec::new(),
            chooser: Chooser::RoundRobin(Vec::new()),
            slots: OnceLock::new(),
        }
    }
}

impl Table {
    /// The table for `instances`, which keeps what this one knows of them.
    pub fn successor(&self, instances: &[Arc<Instance>], policy: &Policy, at: Moment) -> Self {
        let listed: Vec<_> = instances.iter().map(|new| self.target_for(new, policy)).collect();
        let ejections: Vec<_> =
            listed.iter().map(|target| target.health.ejected_until(at.now)).collect();
        let demerit = |index: usize| {
            let is_away = policy.zone.is_some() && policy.zone != listed[index].instance.zone;
            (ejections[index].is_some(), is_away)
        };
        let least = (0..listed.len()).map(demerit).min();
        let best = (0..listed.len()).filter(|index| Some(demerit(*index)) == least);
        let candidates: Vec<_> = best.map(|index| listed[index].clone()).collect();

        let warmth = |target: &Arc<Target>| policy.warmth(&target.instance, at.unix_millis);
        let weights: Vec<u32> =
            candidates.iter().map(|target| target.instance.weight * warmth(target)).collect();
        let is_warming = candidates.iter().any(|target| warmth(target) < WARM_UP_STEPS);
        let next_step = is_warming.then(|| at.now + policy.warm_up / WARM_UP_STEPS);

        let chooser = match policy.strategy {
            Strategy::Random => Chooser::Random(Alias::new(&weights)),
            Strategy::RoundRobin => Chooser::RoundRobin(schedule(&weights)),
            Strategy::LeastActive => Chooser::LeastActive(Alias::new(&weights)),
        };
        let slots = self.slots.get().map(|old| old.successor(claimants(&candidates, &weights)));
        Self {
            stamp: Some(at.stamp),
            outdated_at: ejections.into_iter().flatten().chain(next_step).min(),
            listed,
            candidates,
            weights,
            chooser,
            slots: slots.map_or_else(OnceLock::new, OnceLock::from),
        }
    }

    /// The clock is read only while an instance is ejected or warming up.
    #[inline]
    pub fn is_current(&self, stamp: u64) -> bool {
        self.stamp == Some(stamp) && self.outdated_at.is_none_or(|at| Instant::now() < at)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.candidates.is_empty()
    }

    /// The table must not be empty.
    #[inline]
    pub fn choose(&self, next_turn: impl FnOnce() -> usize) -> &Arc<Target> {
        let index = match &self.chooser {
            Chooser::Random(alias) => alias.sample(fastrand::u64(..)),
            Chooser::RoundRobin(turns) => turns[next_turn() % turns.len()] as usize,
            Chooser::LeastActive(alias) => self.less_active(alias.sample(fastrand::u64(..))),
        };
        &self.candidates[index]
    }

    /// The table must not be empty.
    #[inline]
    pub fn owner_of(&self, key: &[u8]) -> &Arc<Target> {
        let slots =
            self.slots.get_or_init(|| Slots::new(claimants(&self.candidates, &self.weights)));
        &self.candidates[slots.owner_of(key)]
    }

    /// `first` or a random other. Ties go to `first`, so idle instances are picked by weight.
    #[inline]
    fn less_active(&self, first: usize) -> usize {
        let active = |index: usize| self.candidates[index].health.active();
        let count = self.candidates.len();
        if active(first) == 0 || count == 1 {
            return first;
        }
        let other = fastrand::usize(..count - 1);
        let second = other + usize::from(other >= first);
        let load = |index, other: usize| active(index) * u64::from(self.weights[other]);
        select_unpredictable(load(second, first) < load(first, second), second, first)
    }

    fn target_for(&self, instance: &Arc<Instance>, policy: &Policy) -> Arc<Target> {
        let known = self.listed.binary_search_by(|old| old.instance.address.cmp(&instance.address));
        let health = match known.map(|index| &self.listed[index]) {
            Ok(old) if Arc::ptr_eq(&old.instance, instance) => return old.clone(),
            Ok(old) => old.health.clone(),
            Err(_) => Arc::new(Health::new(policy.ejection.clone())),
        };
        Arc::new(Target { instance: instance.clone(), health })
    }
}

fn claimants(candidates: &[Arc<Target>], weights: &[u32]) -> Vec<Claimant> {
    let pairs = candidates.iter().zip(weights);
    pairs.map(|(target, weight)| Claimant::new(&target.instance.address, *weight)).collect()
}
