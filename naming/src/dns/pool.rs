//! One service's instances and addresses, kept so that a random few cost the same among many.

use std::hash::Hash;
use std::net::{IpAddr, SocketAddr};

use indexmap::IndexMap;

use crate::Instances;

#[derive(Default)]
pub(super) struct Pool {
    listed: Instances,
    /// Each instance's address and weight.
    weights: IndexMap<String, u32>,
    /// How many instances each IPv4 address has, and then each IPv6 address.
    ips: [IndexMap<IpAddr, usize>; 2],
}

impl Pool {
    pub fn update(&mut self, listed: Instances) {
        for (old, new) in listed.changes_since(&self.listed) {
            if let Some(old) = old {
                self.weights.swap_remove(&old.address);
                if let Some(ip) = ip_of(&old.address) {
                    let ips = &mut self.ips[usize::from(ip.is_ipv6())];
                    ips[&ip] -= 1;
                    if ips[&ip] == 0 {
                        ips.swap_remove(&ip);
                    }
                }
            }
            if let Some(new) = new {
                self.weights.insert(new.address.clone(), new.weight);
                if let Some(ip) = ip_of(&new.address) {
                    *self.ips[usize::from(ip.is_ipv6())].entry(ip).or_default() += 1;
                }
            }
        }
        self.listed = listed;
    }

    /// The addresses and weights of up to `most` instances, in random order.
    pub fn instances(&mut self, most: usize) -> Vec<(String, u32)> {
        sample(&mut self.weights, most)
    }

    /// Up to `most` distinct addresses of one family, in random order.
    pub fn ips(&mut self, is_ipv6: bool, most: usize) -> Vec<IpAddr> {
        sample(&mut self.ips[usize::from(is_ipv6)], most).into_iter().map(|(ip, _)| ip).collect()
    }
}

/// Shuffles only as far as it takes.
fn sample<K: Clone + Hash, V: Copy>(all: &mut IndexMap<K, V>, most: usize) -> Vec<(K, V)> {
    for index in 0..most.min(all.len()) {
        all.swap_indices(index, fastrand::usize(index..all.len()));
    }
    all.iter().take(most).map(|(key, value)| (key.clone(), *value)).collect()
}

pub(super) fn ip_of(address: &str) -> Option<IpAddr> {
    address.parse().ok().map(|socket: SocketAddr| socket.ip())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::sync::Arc;

    use super::*;
    use crate::Instance;
    use crate::instances::Running;

    #[test]
    fn it_follows_any_changes_and_samples_them_all() {
        fastrand::seed(1);
        let (mut pool, mut listed) = (Pool::default(), Instances::default());
        for _ in 0..500 {
            let address = format!("10.0.0.{}:{}", fastrand::u8(..20), fastrand::u8(1..3));
            if fastrand::bool() {
                let instance = Instance::new(&address).with_weight(fastrand::u32(1..4));
                listed.list.insert(address.into(), Running(Arc::new(instance)));
            } else {
                listed.list.remove(address.as_str());
            }
            pool.update(listed.clone());
            let mut all = pool.instances(99);
            all.sort();
            assert!(all.into_iter().eq(listed.iter().map(|one| (one.address.clone(), one.weight))));
        }
        let ips: BTreeSet<_> = listed.iter().filter_map(|one| ip_of(&one.address)).collect();
        assert_eq!((0..200).flat_map(|_| pool.ips(false, 2)).collect::<BTreeSet<_>>(), ips);
        assert_eq!((pool.ips(false, 99).len(), pool.ips(true, 99).len()), (ips.len(), 0));
    }
}
