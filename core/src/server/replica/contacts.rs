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
