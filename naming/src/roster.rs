//! Which instances of one service to offer, given what has happened to its nodes.
//!
//! A provider that leaves on purpose also sets the service's node. One that vanishes without
//! that may only have lost its way to the ensemble, so it is offered for a while if no other is.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::time::Instant;
use zabra_core::path;
use zabra_mirror::Change;

use crate::instances::{ByAddress, Running};
use crate::tree::SERVICES;
use crate::{Filter, Instance, Instances, State};

pub(crate) struct Roster {
    filter: Filter,
    up: ByAddress,
    /// Those that were up when their session ended.
    vanished: ByAddress,
    /// When the grace of each runs out, earliest first. Some have come back since.
    graces: VecDeque<(Instant, Running)>,
}

impl Roster {
    pub fn new(filter: Filter) -> Self {
        Self { filter, up: ByAddress::new(), vanished: ByAddress::new(), graces: VecDeque::new() }
    }

    /// Takes the changes of one update that are at or below the service's node.
    pub fn apply(&mut self, changes: &[Change], now: Instant) {
        let is_service = |change: &&Change| path::parent(&change.path) == Some(SERVICES);
        let service = changes.iter().find(is_service);
        let instances = || changes.iter().filter(|change| !is_service(change));
        let is_session_end = |change: &Change| {
            change.new.is_none()
                && change.old.as_ref().is_some_and(|old| old.ephemeral_owner.is_some())
        };
        let departures = instances().filter(|change| is_session_end(change)).count();
        let (mut farewells, last_to_leave) = service.map_or((0, &[][..]), farewells);
        // The farewell of one that came and went unseen explains nobody else's absence.
        let is_last = |change: &Change| path::name(&change.path).as_bytes() == last_to_leave;
        if !instances().any(|change| is_session_end(change) && is_last(change)) {
            farewells = farewells.saturating_sub(1);
        }

        let mut is_any_unexplained = false;
        let mut has_any_left = false;
        for change in instances() {
            let address = path::name(&change.path);
            let was_up = self.up.remove(address);
            self.vanished.remove(address);
            if let Some(new) = &change.new {
                if let Some((instance, State::Up)) = Instance::decode(address, &new.data)
                    && self.filter.accepts(&instance)
                {
                    self.up.insert(address.into(), Running(Arc::new(instance)));
                    continue;
                }
            } else if is_session_end(change) && farewells < departures as u64 && !is_last(change) {
                if let Some(instance) = was_up {
                    is_any_unexplained = true;
                    self.graces.push_back((now + self.filter.expiry_grace, instance.clone()));
                    self.vanished.insert(address.into(), instance);
                }
                continue;
            }
            has_any_left |= was_up.is_some();
        }
        // The last one could still speak, so those before it were not lost to an outage.
        if has_any_left && !is_any_unexplained && self.up.is_empty() {
            self.vanished.clear();
        }
    }

    /// When the next grace runs out.
    pub fn deadline(&self) -> Option<Instant> {
        self.graces.front().map(|(until, _)| *until)
    }

    /// What to offer. No grace runs out while the ensemble is out of reach, as `is_stale` says.
    pub fn offer(&mut self, is_stale: bool, now: Instant) -> Instances {
        while let Some((_, Running(over))) =
            self.graces.pop_front_if(|(until, _)| !is_stale && *until <= now)
        {
            let address = over.address.as_str();
            if self.vanished.get(address).is_some_and(|last| Arc::ptr_eq(&last.0, &over)) {
                self.vanished.remove(address);
            }
        }
        if self.up.is_empty() && !self.vanished.is_empty() {
            return Instances { list: self.vanished.clone(), is_stale: true };
        }
        Instances { list: self.up.clone(), is_stale }
    }
}

/// How many instances left on purpose during a change of the service's node, and which was last.
fn farewells(change: &Change) -> (u64, &[u8]) {
    match (&change.old, &change.new) {
        (Some(old), Some(new)) if old.czxid == new.czxid => (new.version - old.version, &new.data),
        // Whoever deleted the service meant all its instances to go.
        _ => (u64::MAX, &[]),
    }
}
