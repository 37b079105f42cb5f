//! Every service's instances, found by name in any letter case.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::time::Instant;
use zabra_mirror::{Change, Update};

use super::pool::Pool;
use crate::Filter;
use crate::roster::Roster;
use crate::tree::SERVICES;

#[derive(Default)]
pub(super) struct Catalog(Mutex<Rosters>);

#[derive(Default)]
struct Rosters {
    /// By the name in lower case, and then by the name itself.
    by_name: HashMap<String, BTreeMap<String, (Roster, Pool)>>,
    is_stale: bool,
}

impl Catalog {
    pub fn apply(&self, update: &Update) {
        let mut by_service: HashMap<&str, Vec<Change>> = HashMap::new();
        for change in &update.changes {
            if let Some(name) = change.path[SERVICES.len()..].split('/').nth(1) {
                by_service.entry(name).or_default().push(change.clone());
            }
        }
        let mut rosters = self.lock();
        let (is_stale, now) = (update.view.is_stale(), Instant::now());
        rosters.is_stale = is_stale;
        for (name, changes) in by_service {
            let folded = name.to_ascii_lowercase();
            let spellings = rosters.by_name.entry(folded.clone()).or_default();
            if update.view.get(&zabra_core::path::join(SERVICES, name)).is_some() {
                let blank = || (Roster::new(Filter::new()), Pool::default());
                let (roster, pool) = spellings.entry(name.to_owned()).or_insert_with(blank);
                roster.apply(&changes, now);
                pool.update(roster.offer(is_stale, now));
            } else if spellings.remove(name).is_some() && spellings.is_empty() {
                rosters.by_name.remove(&folded);
            }
        }
    }

    /// Of services whose names differ only in case, the one in lower case comes first.
    pub fn draw<T>(&self, folded: &str, draw: impl FnOnce(&mut Pool) -> T) -> Option<T> {
        let mut rosters = self.lock();
        let is_stale = rosters.is_stale;
        let (roster, pool) = rosters.by_name.get_mut(folded)?.values_mut().next_back()?;
        pool.update(roster.offer(is_stale, Instant::now()));
        Some(draw(pool))
    }

    /// Whether `folded` is the end of a dotted name, as `orders` is of `com.shop.orders`.
    pub fn is_suffix(&self, folded: &str) -> bool {
        let suffix = format!(".{folded}");
        self.lock().by_name.keys().any(|name| name.ends_with(&suffix))
    }

    fn lock(&self) -> MutexGuard<'_, Rosters> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
