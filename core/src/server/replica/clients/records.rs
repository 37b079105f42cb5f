//! Who this server's clients are, for the leader's census.

use std::net::SocketAddr;

use super::Clients;
use super::connection::Connection;
use super::meter::Rate;
use crate::model::session_info::shorten;
use crate::server::state::access::Credentials;
use crate::{ClientInfo, Identity, Process, SessionId};

const MAX_IDENTITIES: usize = 4;

/// What only an operator wants to know of a connection.
pub struct ClientRecord {
    pub port: Option<u16>,
    pub process: Option<Process>,
    pub requests: Rate,
}

impl ClientRecord {
    pub fn new(now: u64) -> Self {
        Self { port: None, process: None, requests: Rate::new(now) }
    }

    pub fn address(&self, credentials: &Credentials) -> String {
        let host = credentials.address();
        self.port.map_or(host.to_string(), |port| SocketAddr::new(host, port).to_string())
    }
}

impl Clients {
    /// Those of `sessions` whose last connection was to this server.
    pub fn client_infos(&self, sessions: &[SessionId]) -> Vec<(SessionId, ClientInfo)> {
        let describe = |session: &SessionId| match self.by_session.get(session) {
            None => self.departed.get(session).cloned(),
            Some(id) => self.connections.get(id).map(|connection| ClientInfo {
                is_connected: true,
                watches: self.watches.count_of(*id) as u64,
                requests_per_second: connection.record.requests.per_second(self.meter.now),
                ..self.describe(connection)
            }),
        };
        sessions.iter().filter_map(|session| Some((*session, describe(session)?))).collect()
    }

    /// What stays true of a connection once it has ended.
    pub(super) fn describe(&self, connection: &Connection) -> ClientInfo {
        let Connection { record, credentials, .. } = connection;
        let name = |Identity { scheme, id }: &Identity| {
            let user = id.split(':').next().filter(|_| scheme == "digest");
            shorten(&format!("{scheme}:{}", user.unwrap_or(id)))
        };
        ClientInfo {
            server: self.config.id,
            address: record.address(credentials),
            process: record.process.clone(),
            identities: credentials.proven().iter().take(MAX_IDENTITIES).map(name).collect(),
            requests: record.requests.total,
            ..ClientInfo::default()
        }
    }
}
