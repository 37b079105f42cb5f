//! What a server says about itself.

use super::leader::Leader;
use super::local::Local;
use crate::{Member, Role, ServerId, Status};

/// `leader` is the one that it follows, if any.
pub fn of_other(local: &Local, leader: Option<ServerId>) -> Status {
    let is_voter = local.store.members().get(local.config.id).is_some_and(|own| own.is_voter);
    let role = match leader {
        None => Role::Looking,
        Some(_) if is_voter => Role::Following,
        Some(_) => Role::Observing,
    };
    describe(local, role, leader)
}

pub fn of_leader(local: &Local, leader: &Leader) -> Status {
    let mut status = describe(local, Role::Leading, Some(local.config.id));
    for member in status.members.iter_mut().filter(|member| member.id != local.config.id) {
        member.acknowledged = leader.acknowledged_by(member.id);
        member.catch_up_percent = leader.catch_up_percent(member.id);
    }
    status
}

fn describe(local: &Local, role: Role, leader: Option<ServerId>) -> Status {
    let Local { config, store, clients, .. } = local;
    let (state, members) = (&store.state, store.committed_members());
    let list = members.list.iter().map(|member| Member {
        id: member.id,
        is_voter: member.is_voter,
        client_address: member.reachable_client_address(),
        acknowledged: (member.id == config.id).then(|| store.disk.durable()),
        peer_address: Some(member.peer_address.clone()),
        supports: local.supported_by(member.id),
        change: member.change,
        catch_up_percent: None,
    });
    Status {
        id: config.id,
        role,
        is_serving: clients.is_serving(),
        leader,
        epoch: store.meta.current_epoch,
        zxid: state.zxid,
        digest: state.digest(),
        nodes: state.tree.node_count(),
        ephemerals: state.tree.ephemeral_count(),
        data_bytes: state.tree.data_bytes(),
        sessions: state.sessions.len() as u64,
        connections: clients.connection_count() as u64,
        watches: clients.watch_count() as u64,
        reads: clients.reads,
        writes: clients.writes,
        elections: local.elections,
        expired_sessions: local.expired_sessions,
        members: list.collect(),
        version: state.version,
        supports: config.supports,
        has_stored_members: members.is_stored(),
        cluster: store.cluster().map(|cluster| cluster.0),
    }
}
