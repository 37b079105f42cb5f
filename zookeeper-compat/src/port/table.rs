//! Who is connected to the port, and what they have done. Updated per batch, not per request.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use zabra_core::{SessionId, Zxid};

use crate::wire::Opcode;

/// The times from reading a request to having its reply.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Latency {
    pub count: u64,
    pub total: Duration,
    pub min: Duration,
    pub max: Duration,
    pub last: Duration,
}

impl Latency {
    /// Adds `count` replies that each took `time`.
    pub fn record(&mut self, time: Duration, count: u32) {
        let total = time.saturating_mul(count);
        self.merge(&Self { count: count.into(), total, min: time, max: time, last: time });
    }

    pub fn merge(&mut self, later: &Self) {
        if later.count > 0 {
            self.min = if self.count == 0 { later.min } else { self.min.min(later.min) };
            self.max = self.max.max(later.max);
            self.last = later.last;
            self.count += later.count;
            self.total = self.total.saturating_add(later.total);
        }
    }

    pub fn average_millis(&self) -> f64 {
        self.total.as_secs_f64() * 1000.0 / self.count.max(1) as f64
    }
}

/// Counts that add up across connections.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Traffic {
    pub received: u64,
    pub sent: u64,
    pub latency: Latency,
}

impl Traffic {
    fn merge(&mut self, other: &Self) {
        self.received += other.received;
        self.sent += other.sent;
        self.latency.merge(&other.latency);
    }
}

/// One connection.
#[derive(Clone, Debug)]
pub(super) struct ConnectionStats {
    pub address: SocketAddr,
    pub is_secure: bool,
    pub established: SystemTime,
    /// Its session and that session's timeout in milliseconds, once the handshake is done.
    pub session: Option<(SessionId, u32)>,
    pub traffic: Traffic,
    /// Requests that are not answered yet.
    pub outstanding: u64,
    pub last_opcode: Opcode,
    pub last_xid: i32,
    pub last_zxid: Zxid,
    pub last_response: Instant,
}

/// Why a connection is turned away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Crowded {
    #[error("{0} connections are open from its address; close some, or raise maxClientCnxns")]
    Address(usize),
    #[error("{0} connections are open; close some, or raise `max_connections` and `ulimit -n`")]
    Port(usize),
}

#[derive(Debug, Default)]
pub(super) struct ConnectionTable(Mutex<Roll>);

#[derive(Debug, Default)]
struct Roll {
    next_number: u64,
    connections: BTreeMap<u64, Arc<Mutex<ConnectionStats>>>,
    per_address: HashMap<IpAddr, usize>,
    departed: Traffic,
}

impl ConnectionTable {
    /// Counts a new connection for as long as the entry lives.
    pub fn admit(
        self: &Arc<Self>,
        address: SocketAddr,
        max_in_all: usize,
        max_per_address: Option<usize>,
    ) -> Result<TableEntry, Crowded> {
        let mut roll = lock(&self.0);
        if roll.connections.len() >= max_in_all {
            return Err(Crowded::Port(max_in_all));
        }
        let from_there = roll.per_address.get(&address.ip()).copied().unwrap_or(0);
        if max_per_address.is_some_and(|limit| from_there >= limit) {
            return Err(Crowded::Address(from_there));
        }
        let stats = Arc::new(Mutex::new(ConnectionStats {
            address,
            is_secure: false,
            established: SystemTime::now(),
            session: None,
            traffic: Traffic::default(),
            outstanding: 0,
            last_opcode: Opcode::CREATE_SESSION,
            last_xid: 0,
            last_zxid: Zxid::default(),
            last_response: Instant::now(),
        }));
        let number = roll.next_number;
        roll.next_number += 1;
        roll.per_address.insert(address.ip(), from_there + 1);
        roll.connections.insert(number, stats.clone());
        Ok(TableEntry { table: self.clone(), number, stats, is_in: Arc::default() })
    }

    /// How many connections are open.
    pub fn count(&self) -> usize {
        lock(&self.0).connections.len()
    }

    /// Starts each connection's counts again, and with `is_total` those of the whole port.
    pub fn reset(&self, is_total: bool) {
        let Roll { connections, departed, .. } = &mut *lock(&self.0);
        for stats in connections.values() {
            departed.merge(&std::mem::take(&mut lock(stats).traffic));
        }
        if is_total {
            *departed = Traffic::default();
        }
    }

    /// The open connections, oldest first, and the traffic of all that there have ever been.
    pub fn survey(&self) -> (Vec<ConnectionStats>, Traffic) {
        let roll = lock(&self.0);
        let connections: Vec<_> = roll.connections.values().map(|one| lock(one).clone()).collect();
        let mut traffic = roll.departed;
        connections.iter().for_each(|stats| traffic.merge(&stats.traffic));
        (connections, traffic)
    }
}

/// A connection's entry in the table.
#[derive(Debug)]
pub(super) struct TableEntry {
    table: Arc<ConnectionTable>,
    number: u64,
    stats: Arc<Mutex<ConnectionStats>>,
    /// Whether it has sent its first packet, and made any login that is required.
    pub is_in: Arc<AtomicBool>,
}

impl TableEntry {
    pub fn note_in(&self) {
        self.is_in.store(true, Ordering::Relaxed);
    }

    pub fn stats(&self) -> MutexGuard<'_, ConnectionStats> {
        lock(&self.stats)
    }
}

impl Drop for TableEntry {
    fn drop(&mut self) {
        let mut roll = lock(&self.table.0);
        let stats = self.stats();
        roll.connections.remove(&self.number);
        roll.departed.merge(&stats.traffic);
        if let Entry::Occupied(mut from_there) = roll.per_address.entry(stats.address.ip()) {
            *from_there.get_mut() -= 1;
            if *from_there.get() == 0 {
                from_there.remove();
            }
        }
    }
}

/// These are only statistics, so a panic elsewhere is no reason to stop reading them.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_each_address_and_the_whole_port() {
        let table = Arc::new(ConnectionTable::default());
        let admit = |host: u8| table.admit(([10, 0, 0, host], 1).into(), 3, Some(2));
        let (first, _second) = (admit(1).unwrap(), admit(1).unwrap());
        assert_eq!(admit(1).unwrap_err(), Crowded::Address(2));
        let _third = admit(2).unwrap();
        assert_eq!(admit(3).unwrap_err(), Crowded::Port(3));
        drop(first);
        assert!(admit(1).is_ok());
    }

    #[test]
    fn totals_outlive_connections() {
        let table = Arc::new(ConnectionTable::default());
        for (millis, replies) in [(2, 3), (6, 1)] {
            let entry = table.admit(([10, 0, 0, 1], 1).into(), 1, None).unwrap();
            entry.stats().traffic.latency.record(Duration::from_millis(millis), replies);
        }
        let (connections, Traffic { latency, .. }) = table.survey();
        assert!(connections.is_empty());
        assert_eq!((latency.min.as_millis(), latency.max.as_millis()), (2, 6));
        assert_eq!(latency.average_millis(), 3.0);
    }
}
