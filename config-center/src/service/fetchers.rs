//! Receipts on behalf of HTTP clients, which cannot leave their own.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::Deserialize;
use tokio::time::Instant;
use zabra_core::Client;

use crate::canary::check_label;
use crate::limits::MAX_NAME_BYTES;
use crate::receipt::Reporter;
use crate::{Instance, Receipt, Scope, Snapshot, Verdict};

/// An environment's receipts are spread over this many nodes, so that ten thousand fetches cost
/// few writes and no node passes its limit.
const SHARDS: u64 = 32;
const MAX_PER_SHARD: usize = 512;
const MAX_SHARDS_IN_ALL: usize = 8192;
const MAX_LABELS: usize = 8;
const FLUSH_INTERVAL: Duration = Duration::from_millis(500);
/// Longer than the five minutes between an Apollo client's refreshes.
const MAX_SILENCE: Duration = Duration::from_secs(360);

/// How an HTTP client describes itself in its query.
#[derive(Deserialize)]
pub struct Who {
    pub instance: Option<String>,
    ip: Option<String>,
    label: Option<String>,
}

impl Who {
    pub fn into_instance(self, peer: SocketAddr) -> Instance {
        let stated = self.ip.and_then(|ip| ip.parse::<IpAddr>().ok());
        let address = stated.unwrap_or(peer.ip()).to_canonical();
        let is_name =
            |name: &String| name.len() <= MAX_NAME_BYTES && !name.contains(char::is_control);
        let name = self.instance.filter(is_name).unwrap_or_else(|| address.to_string());
        let labels = self.label.iter().flat_map(|labels| labels.split(',')).map(str::trim);
        let labels = labels.filter(|label| check_label(label).is_ok()).take(MAX_LABELS);
        Instance { name, address: Some(address), labels: labels.map(str::to_owned).collect() }
    }
}

type Key = (Instance, &'static str, Option<String>);

#[derive(Default)]
struct Shard {
    receipts: BTreeMap<Key, (Receipt, Instant)>,
    is_changed: bool,
    reporter: Option<Reporter>,
}

#[derive(Default)]
pub struct Fetchers {
    shards: Mutex<HashMap<(Scope, u64), Shard>>,
    hasher: RandomState,
}

impl Fetchers {
    /// Past the bounds a client is still served, but not listed.
    pub fn record(
        &self,
        instance: &Instance,
        protocol: &'static str,
        file: Option<&str>,
        got: &Snapshot,
    ) {
        got.by_app().for_each(|part| self.record_one(instance, protocol, file, &part));
    }

    fn record_one(
        &self,
        instance: &Instance,
        protocol: &'static str,
        file: Option<&str>,
        got: &Snapshot,
    ) {
        if got.release() == 0 && got.default_release() == 0 {
            return;
        }
        let key = (instance.clone(), protocol, file.map(str::to_owned));
        let place = (got.own.scope.clone(), self.hasher.hash_one(&key) % SHARDS);
        let mut shards = self.shards();
        if shards.len() >= MAX_SHARDS_IN_ALL && !shards.contains_key(&place) {
            return;
        }
        let shard = shards.entry(place).or_default();
        let is_full = shard.receipts.len() >= MAX_PER_SHARD;
        match shard.receipts.get_mut(&key) {
            Some((last, seen))
                if (last.release, last.default_release)
                    == (got.release(), got.default_release()) =>
            {
                *seen = Instant::now();
            }
            None if is_full => {}
            _ => {
                let receipt =
                    Receipt::new(instance.clone(), protocol, file).on(got, Verdict::Fetched);
                shard.receipts.insert(key, (receipt, Instant::now()));
                shard.is_changed = true;
            }
        }
    }

    pub async fn run(&self, client: &Client) {
        loop {
            tokio::time::sleep(FLUSH_INTERVAL).await;
            let now = Instant::now();
            self.shards().retain(|(scope, _), shard| {
                let count = shard.receipts.len();
                shard.receipts.retain(|_, (_, seen)| now.duration_since(*seen) < MAX_SILENCE);
                if std::mem::take(&mut shard.is_changed) || shard.receipts.len() < count {
                    let receipts = shard.receipts.values().map(|(it, _)| it.clone()).collect();
                    match &shard.reporter {
                        Some(reporter) => reporter.report(receipts),
                        None => shard.reporter = Some(Reporter::start(client, scope, receipts)),
                    }
                }
                !shard.receipts.is_empty()
            });
        }
    }

    fn shards(&self) -> MutexGuard<'_, HashMap<(Scope, u64), Shard>> {
        self.shards.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
