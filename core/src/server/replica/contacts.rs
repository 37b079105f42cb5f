//! Whom a server dials, and what it says of itself when it gets through.

use std::collections::BTreeMap;

use super::local::Local;
use super::message::Introduction;
use crate::server::state::members::{Members, is_wildcard};
use crate::{Epoch, ServerId};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contacts {
    pub introduction: Introduction,
    pub voters: Vec<ServerId>,
    /// Each peer's stored address, and then the one in the settings, so that a whole ensemble
    /// can be moved by changing those.
    pub addresses: BTreeMap<ServerId, Vec<String>>,
}

impl Contacts {
    pub(super) fn of(Local { config, store, .. }: &Local) -> Self {
        let listed = store.listed_members();
        // A server that replays the log from its start passes through lists that are long gone.
        let is_blank = store.meta.current_epoch == Epoch(0);
        let mut addresses: BTreeMap<ServerId, Vec<String>> = BTreeMap::new();
        for member in store.members().list.iter().chain(&store.committed_members().list) {
            addresses.entry(member.id).or_default().push(member.peer_address.clone());
        }
        for member in &listed.list {
            if is_blank || addresses.contains_key(&member.id) {
                addresses.entry(member.id).or_default().push(member.peer_address.clone());
            }
        }
        addresses.remove(&config.id);
        for candidates in addresses.values_mut() {
            candidates.dedup();
            candidates.retain(|address| !is_wildcard(address));
        }
        addresses.retain(|_, candidates| !candidates.is_empty());
        let introduction = Introduction {
            supports: config.supports,
            cluster: store.cluster().map(|cluster| cluster.0),
            has_stored_members: store.members().is_stored() || config.is_joining,
            settings: listed.clone(),
        };
        Self { introduction, voters: store.members().voter_ids(), addresses }
    }
}

/// Whether the settings say anything else than the stored list does.
pub(super) fn contradicts(listed: &Members, stored: &Members) -> bool {
    listed.list.len() != stored.list.len()
        || listed.list.iter().any(|listed| {
            stored.get(listed.id).is_none_or(|stored| {
                let is_there = listed.peer_address == stored.peer_address;
                listed.is_voter != stored.will_vote()
                    || !(is_there || is_wildcard(&listed.peer_address))
            })
        })
}

/// Whether the two have nothing in common: other ids, and nobody who could be at the same address.
/// Such a directory was put in the wrong place.
pub(super) fn is_unrelated(listed: &Members, stored: &Members) -> bool {
    let namesakes = || stored.list.iter().filter_map(|it| Some((it, listed.get(it.id)?)));
    namesakes().count() < stored.list.len().max(listed.list.len())
        && namesakes().all(|(stored, listed)| {
            let addresses = [&stored.peer_address, &listed.peer_address];
            addresses[0] != addresses[1] && !addresses.iter().any(|address| is_wildcard(address))
        })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::state::members::MemberRecord;

    fn members(list: &[(u64, &str)]) -> Members {
        let record = |&(id, address): &(u64, &str)| MemberRecord {
            id: ServerId(id),
            peer_address: address.to_owned(),
            ..MemberRecord::default()
        };
        Members { list: list.iter().map(record).collect(), ..Members::default() }
    }

    #[test]
    fn only_a_list_with_nothing_in_common_is_another_ensembles() {
        let stored = members(&[(1, "a:1"), (4, "d:1")]);
        assert!(is_unrelated(&members(&[(1, "x:1"), (2, "y:1")]), &stored));
        for listed in
            [[(1, "a:1"), (2, "b:1")], [(1, "0.0.0.0:1"), (2, "b:1")], [(1, "x:1"), (4, "y:1")]]
        {
            assert!(!is_unrelated(&members(&listed), &stored), "{listed:?}");
        }
    }
}
