//! The watches that this server's clients have set.

use std::collections::{BTreeMap, BTreeSet};

use compact_str::CompactString;
use hashbrown::HashMap;

use super::ConnectionId;
use crate::protocol::{WatchId, WatchKind};
use crate::{EventKind, path};

/// The owner of a watch, and what it wants.
#[derive(Clone, Copy)]
pub struct Listener {
    pub connection: ConnectionId,
    pub id: WatchId,
    pub kind: WatchKind,
    pub with_data: bool,
}

/// Keyed by kind first, so that an event visits only the watches that hear it.
type AtPath = BTreeMap<(WatchKind, ConnectionId, WatchId), bool>;

#[derive(Default)]
pub struct Watches {
    by_path: HashMap<CompactString, AtPath>,
    by_connection: HashMap<ConnectionId, BTreeSet<(CompactString, WatchKind, WatchId)>>,
    count: usize,
    recursive_count: usize,
}

impl Watches {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn count_of(&self, connection: ConnectionId) -> usize {
        self.by_connection.get(&connection).map_or(0, BTreeSet::len)
    }

    /// How many connections have a watch, and how many paths.
    pub fn spread(&self) -> (usize, usize) {
        (self.by_connection.values().filter(|set| !set.is_empty()).count(), self.by_path.len())
    }

    pub fn paths_of(&self, connection: ConnectionId) -> impl Iterator<Item = &str> {
        self.by_connection.get(&connection).into_iter().flatten().map(|(path, ..)| path.as_str())
    }

    pub fn contains(
        &self,
        path: &str,
        kind: WatchKind,
        connection: ConnectionId,
        id: WatchId,
    ) -> bool {
        self.by_path.get(path).is_some_and(|watches| watches.contains_key(&(kind, connection, id)))
    }

    pub fn add(&mut self, path: &str, Listener { connection, id, kind, with_data }: Listener) {
        if self
            .by_path
            .entry_ref(path)
            .or_default()
            .insert((kind, connection, id), with_data)
            .is_none()
        {
            self.by_connection.entry(connection).or_default().insert((path.into(), kind, id));
            self.count += 1;
            self.recursive_count += usize::from(kind == WatchKind::Recursive);
        }
    }

    pub fn remove(&mut self, path: &str, kind: WatchKind, connection: ConnectionId, id: WatchId) {
        let Some(watches) = self.by_path.get_mut(path) else { return };
        if watches.remove(&(kind, connection, id)).is_none() {
            return;
        }
        if watches.is_empty() {
            self.by_path.remove(path);
        }
        if let Some(own) = self.by_connection.get_mut(&connection) {
            own.remove(&(path.into(), kind, id));
        }
        self.count -= 1;
        self.recursive_count -= usize::from(kind == WatchKind::Recursive);
    }

    pub fn remove_all(&mut self, connection: ConnectionId) {
        for (path, kind, id) in self.by_connection.remove(&connection).unwrap_or_default() {
            self.remove(&path, kind, connection, id);
        }
    }

    /// Who hears of an event, each once. The one-shot watches among them are used up.
    pub fn fire(&mut self, event: EventKind, path: &str) -> Vec<Listener> {
        let kinds: &[WatchKind] = match event {
            EventKind::ChildrenChanged => &[WatchKind::Children, WatchKind::Persistent],
            EventKind::Deleted => &[WatchKind::Data, WatchKind::Children, WatchKind::Persistent],
            _ => &[WatchKind::Data, WatchKind::Persistent],
        };
        let mut listeners = Vec::new();
        for &kind in kinds {
            let known = listeners.len();
            listeners.extend(self.listeners(path, kind));
            if kind.is_one_shot() {
                listeners[known..]
                    .iter()
                    .for_each(|listener| self.remove(path, kind, listener.connection, listener.id));
            }
        }
        if event != EventKind::ChildrenChanged && self.recursive_count > 0 {
            for ancestor in std::iter::successors(Some(path), |path| path::parent(path)) {
                listeners.extend(self.listeners(ancestor, WatchKind::Recursive));
            }
        }
        listeners.sort_by_key(|listener| (listener.connection, listener.id));
        listeners.dedup_by_key(|listener| (listener.connection, listener.id));
        listeners
    }

    fn listeners(&self, path: &str, kind: WatchKind) -> impl Iterator<Item = Listener> + use<'_> {
        let of_kind =
            (kind, ConnectionId(0), WatchId(0))..=(kind, ConnectionId(u64::MAX), WatchId(u64::MAX));
        let watches = self.by_path.get(path).map(|watches| watches.range(of_kind));
        watches.into_iter().flatten().map(|(&(kind, connection, id), &with_data)| Listener {
            connection,
            id,
            kind,
            with_data,
        })
    }
}
