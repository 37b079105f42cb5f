//! Raises the ensemble's version.
//!
//! Rule: the version rises only while every member is present and supports the new one. Until
//! then nothing newer is written anywhere, so any server can still be swapped back.

use super::Leader;
use super::edits::{decline, name_servers};
use crate::protocol::{Code, Reply};
use crate::server::replica::Transition;
use crate::server::replica::local::Local;
use crate::server::state::members::{MemberRecord, Members, is_wildcard};
use crate::{ServerId, Version};

impl Leader {
    /// The version that a new ensemble takes unasked, once all its founders have appeared.
    pub(super) fn founding_version(&self, local: &Local) -> Option<Version> {
        let members = local.store.members();
        if members.is_stored() || !local.store.meta.is_founder {
            return None;
        }
        let supports = |member: &MemberRecord| {
            let is_founder = member.id == local.config.id
                || self.learner_of(member).is_some_and(|it| it.join.standing.is_founder);
            local.supported_by(member.id).filter(|_| is_founder && self.is_present(local, member))
        };
        members.list.iter().map(supports).min()?.filter(|version| *version > Version::FIRST)
    }

    /// The refusal of an operator's order to finish, if there is cause for one.
    pub(super) fn obstacle_to_upgrade(
        local: &Local,
        is_present: impl Fn(&MemberRecord) -> bool,
    ) -> Option<Reply> {
        let away = local.store.members().list.iter().filter(|member| !is_present(member));
        let away: Vec<ServerId> = away.map(|member| member.id).collect();
        local.outdated_members().or_else(|| {
            let verb = if away.len() == 1 { "is" } else { "are" };
            let reason = format!(
                "{} {verb} away, and could come back as an older release; every member must be \
                 running and caught up",
                name_servers(&away)
            );
            (!away.is_empty()).then(|| decline(Code::NoMajority, reason))
        })
    }

    pub(super) fn finish_upgrade(
        &mut self,
        local: &mut Local,
        version: Version,
    ) -> Result<(), Transition> {
        let mut members = Members::clone(local.store.members());
        if !members.is_stored() {
            members.list.iter_mut().for_each(|member| take_dialable_addresses(local, member));
            members.list.sort_by_key(|member| member.id);
        }
        self.propose_members(local, version, members)
    }
}

/// Rule: where a server listens is never taken for where it is reached. Each file may give
/// `0.0.0.0` for its own server, so the other servers' files are asked too.
fn take_dialable_addresses(local: &Local, member: &mut MemberRecord) {
    for theirs in local.links.values().filter_map(|peer| peer.settings.get(member.id)) {
        if is_wildcard(&member.peer_address) {
            member.peer_address.clone_from(&theirs.peer_address);
            member.spelling.clone_from(&theirs.spelling);
        }
        if member.client_address.as_deref().is_none_or(is_wildcard) {
            member.client_address = theirs.client_address.clone().or(member.client_address.take());
        }
    }
}
