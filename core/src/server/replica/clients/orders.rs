//! Passes operators' orders to the leader, and tells clients where the members are.

use std::sync::Arc;

use super::Clients;
use super::connection::{ConnectionId, Queued, Sender, Work};
use crate::model::quota::QUOTA_ROOT;
use crate::protocol::{Change, Code, Order, Query, Reply, Response};
use crate::server::ServerConfig;
use crate::server::state::State;
use crate::server::state::access::Credentials;
use crate::server::state::tree::CONFIG_NODE;
use crate::{Permissions, Version};

impl Clients {
    /// The orders that have yet to go to the leader.
    pub fn take_orders(&mut self) -> Vec<(Sender, Order)> {
        self.orders.retain(|(sender, _)| self.connections.contains_key(&sender.connection));
        std::mem::take(&mut self.orders)
    }

    /// Answers a connection's order, and takes the requests that waited behind it.
    pub fn answer_order(&mut self, state: &State, id: ConnectionId, reply: Reply) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let is_native = connection.is_native();
        let Some(Queued { work: work @ Work::Order, .. }) = connection.queue.back_mut() else {
            return;
        };
        *work = match reply {
            Reply::Status(_) if !is_native => {
                Work::Read { query: Query::Get { path: CONFIG_NODE.into(), watch: None }, after: 0 }
            }
            reply => Work::Ready(reply),
        };
        self.answer_reads(state, id, false);
    }

    /// The superuser, if backups and orders are theirs alone.
    pub fn guarding_superuser(&self) -> Option<String> {
        self.config.super_digest.clone().filter(|_| !self.config.is_backup_open)
    }

    pub fn set_superuser(&mut self, digest: Option<String>) {
        Arc::make_mut(&mut self.config).super_digest = digest;
    }

    /// Tells the clients that follow the members, if their addresses have changed.
    pub fn announce(&mut self, cluster: Option<u64>, addresses: Vec<String>) {
        let announcement = Response::Members { cluster, addresses };
        if std::mem::replace(&mut self.announcement, announcement) == self.announcement {
            return;
        }
        for id in self.ids_where(|it| it.follows_members) {
            self.connections.entry(id).and_modify(|it| it.respond(self.announcement.clone(), 0));
            self.mark(id);
        }
    }
}

/// A native client needs the superuser's login, if there is one. For ZooKeeper's clients
/// ZooKeeper's rule holds: the right to write the config node.
pub fn authorise(
    config: &ServerConfig,
    state: &State,
    credentials: &Credentials,
    is_native: bool,
    order: &Order,
) -> Result<(), Code> {
    match state.tree.get(CONFIG_NODE) {
        _ if order.is_public() => Ok(()),
        _ if is_native => config.require_operator(credentials),
        node => credentials
            .under(state.version)
            .require(Permissions::WRITE, node.ok_or(Code::Denied)?.acl()),
    }
}

/// Makes the steps that would change a quota fail, unless an operator sent them. A limit that
/// anyone could lift would be none.
pub fn guard_quotas(
    config: &ServerConfig,
    state: &State,
    credentials: &Credentials,
    changes: &mut [Change],
) {
    let is_guarded = |change: &Change| {
        change.path().strip_prefix(QUOTA_ROOT).is_some_and(|rest| rest.starts_with('/'))
    };
    for change in changes.iter_mut().filter(|change| is_guarded(change)) {
        if state.version > Version::FIRST
            && let Err(code) = config.require_operator(credentials)
        {
            *change = Change::Fail { code };
        }
    }
}
