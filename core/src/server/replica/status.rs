//! What a server says about itself.

use std::time::Duration;

use super::leader::Leader;
use super::local::Local;
use crate::server::metrics::{Histogram, Metrics};
use crate::server::state::entry::Entry;
use crate::{Member, Quota, Role, ServerId, Status, Version, Zxid};

/// Each quota is four series, so only the fullest are reported.
const MAX_REPORTED_QUOTAS: usize = 100;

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

pub fn metrics(local: &Local, status: Status) -> Metrics {
    let state = &local.store.state;
    let lag = |member: &Member| Some((member.id, age_of_next(local, member.acknowledged?)));
    let members = status.members.iter().filter(|_| status.role == Role::Leading);
    let in_force = state.tree.quotas().iter().filter(|_| state.version > Version::FIRST);
    let mut quotas: Vec<&Quota> = in_force.collect();
    quotas.sort_by(|a, b| b.fullness().total_cmp(&a.fullness()).then_with(|| a.path.cmp(&b.path)));
    let reserve_used = state.reserve.map(|it| it.used(&state.tree) as f64 / it.size() as f64);
    Metrics {
        clients: local.clients.meter.metrics.clone(),
        commits: local.commit_times.clone(),
        fsyncs: Histogram::default(),
        turns: Histogram::default(),
        lags: members.filter_map(lag).collect(),
        reserve_used: reserve_used.unwrap_or_default(),
        quotas: quotas.into_iter().take(MAX_REPORTED_QUOTAS).cloned().collect(),
        status,
    }
}

/// How long ago the first entry after `held` was proposed, or the oldest that is still in memory.
fn age_of_next(local: &Local, held: Zxid) -> Duration {
    let history = &local.store.history;
    let next = history.from(history.position_after(held)).next();
    let time_ms = next.and_then(|(_, encoded)| Entry::peek_time_ms(encoded).ok());
    Duration::from_millis(time_ms.map_or(0, |time_ms| local.wall_ms.saturating_sub(time_ms)))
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
        used_bytes: state.tree.footprint(),
        max_data_bytes: config.limits.max_data_bytes,
        cluster: store.cluster().map(|cluster| cluster.0),
    }
}
