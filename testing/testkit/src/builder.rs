//! The shape and settings of an ensemble.

use std::collections::BTreeMap;
use std::time::Duration;

use zabra_core::ServerId;
use zabra_core::server::{MemberConfig, ServerConfig};
use zabra_quic::Security;
use zabra_quic::server::PortOptions;

use crate::member::{Member, ReservedPort};
use crate::{Cable, Ensemble, eventually};

const MIN_SESSION_TIMEOUT: Duration = Duration::from_millis(300);
/// Tests share their machine with compilers, and should see few elections that they did not cause.
const MIN_FAILURE_TIMEOUT: Duration = Duration::from_secs(1);
const REAP_INTERVAL: Duration = Duration::from_millis(50);

type Adjustment = Box<dyn Fn(&mut ServerConfig) + Send>;

/// The shape and settings of an [`Ensemble`].
#[must_use]
pub struct EnsembleBuilder {
    voters: u64,
    observers: u64,
    adjustments: Vec<Adjustment>,
    security_of: Box<dyn Fn(ServerId) -> Security + Send>,
    client_security: Security,
}

impl EnsembleBuilder {
    pub(crate) fn new(voters: u64) -> Self {
        Self {
            voters,
            observers: 0,
            adjustments: Vec::new(),
            security_of: Box::new(|_| Security::new()),
            client_security: Security::new(),
        }
    }

    /// Adds servers without a vote. Their ids follow the voters'.
    pub fn observers(mut self, count: u64) -> Self {
        self.observers = count;
        self
    }

    /// Changes every server's settings.
    pub fn configure(mut self, adjust: impl Fn(&mut ServerConfig) + Send + 'static) -> Self {
        self.adjustments.push(Box::new(adjust));
        self
    }

    /// Gives each server, and the ensemble's own clients, a CA and certificates.
    pub fn security(
        mut self,
        of_server: impl Fn(ServerId) -> Security + Send + 'static,
        of_clients: Security,
    ) -> Self {
        (self.security_of, self.client_security) = (Box::new(of_server), of_clients);
        self
    }

    /// Starts every server, and waits until all of them serve.
    pub async fn start(self) -> Ensemble {
        let ensemble = self.build();
        for id in ensemble.servers() {
            ensemble.restart(id).await;
        }
        ensemble.settle().await;
        let has_founded = async || {
            let status = ensemble.status(ensemble.leader().await).await;
            !status.is_upgrade_unfinished()
        };
        eventually("the new ensemble takes its version", has_founded).await;
        ensemble.settle().await;
        ensemble
    }

    /// An ensemble whose servers are all stopped. [`Ensemble::restart`] starts one.
    pub fn build(self) -> Ensemble {
        let directory = tempfile::tempdir().expect("a temporary directory");
        let ports: BTreeMap<ServerId, [ReservedPort; 2]> = (1..=self.voters + self.observers)
            .map(|id| (ServerId(id), [ReservedPort::new(), ReservedPort::new()]))
            .collect();
        let describe = |(&id, [clients, peers]): (&ServerId, &[ReservedPort; 2])| MemberConfig {
            id,
            peer_address: peers.address().to_string(),
            client_address: Some(clients.address().to_string()),
            is_voter: id.0 <= self.voters,
        };
        let roster: Vec<MemberConfig> = ports.iter().map(describe).collect();

        let mut cables: BTreeMap<(ServerId, ServerId), Cable> = BTreeMap::new();
        let mut members = BTreeMap::new();
        for (id, [client_port, peer_port]) in ports {
            let data_dir = directory.path().join(id.to_string());
            let config = self.config(ServerConfig::new(id, roster.clone(), data_dir));
            let options = PortOptions::new(id, (self.security_of)(id))
                .max_connections(config.limits.max_connections);
            let cable_to = |other: &MemberConfig| {
                let cable = cables.entry((id.min(other.id), id.max(other.id))).or_default();
                (other.peer_address.clone(), cable.clone())
            };
            let cables = roster.iter().map(cable_to).collect();
            let running = Default::default();
            members.insert(id, Member { config, options, client_port, peer_port, cables, running });
        }
        Ensemble::new(members, cables, self.client_security, directory)
    }

    fn config(&self, mut config: ServerConfig) -> ServerConfig {
        config.timing.min_session_timeout = MIN_SESSION_TIMEOUT;
        config.timing.failure_timeout = config.timing.failure_timeout.max(MIN_FAILURE_TIMEOUT);
        config.timing.reap_interval = REAP_INTERVAL;
        self.adjustments.iter().for_each(|adjust| adjust(&mut config));
        config
    }
}
