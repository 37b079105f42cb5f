//! The settings of a server's ports.

use std::net::SocketAddr;
use std::path::PathBuf;

use zabra_core::ServerId;

use super::{ClientCertificates, Stores};
use crate::tuning::Callers;
use crate::{Route, Security};

const DEFAULT_MAX_CLIENTS: usize = 1 << 16;

/// Which native clients get in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NativeClients {
    Anyone,
    Certified,
    Nobody,
}

/// Settings for a server's [`Ports`](super::Ports).
#[derive(Clone, Debug)]
#[must_use]
pub struct PortOptions {
    pub(super) id: ServerId,
    pub(super) security: Security,
    pub(super) native_clients: NativeClients,
    pub(super) zookeeper_certificates: ClientCertificates,
    pub(super) client_stores: Option<Stores>,
    peer_stores: Option<Stores>,
    checks_peer_hosts: bool,
    pub(super) peer_route: Route,
    pub(super) max_clients: usize,
    pub(super) max_client_sockets: usize,
    pub(super) has_offload: bool,
}

impl PortOptions {
    /// Settings for server `id`. With a CA, `security` needs that server's certificate.
    pub fn new(id: ServerId, security: Security) -> Self {
        Self {
            id,
            security,
            native_clients: NativeClients::Anyone,
            zookeeper_certificates: ClientCertificates::Optional,
            client_stores: None,
            peer_stores: None,
            checks_peer_hosts: false,
            peer_route: Route::Quic,
            max_clients: DEFAULT_MAX_CLIENTS,
            max_client_sockets: usize::MAX,
            has_offload: true,
        }
    }

    /// Whether a native client must show a certificate from the CA. Default: it may.
    pub fn require_client_certificates(mut self, is_required: bool) -> Self {
        self.native_clients =
            if is_required { NativeClients::Certified } else { NativeClients::Anyone };
        self
    }

    /// Lets in only native clients with a certificate, and so none if there is no CA for them.
    pub fn refuse_anonymous_clients(mut self) -> Self {
        self.native_clients = match self.verifies(Callers::Clients) {
            true => NativeClients::Certified,
            false => NativeClients::Nobody,
        };
        self
    }

    /// Whether no native client can get in.
    pub fn refuses_all_native_clients(&self) -> bool {
        self.native_clients == NativeClients::Nobody
    }

    /// Whether ZooKeeper's clients show certificates. Default: they may.
    pub fn zookeeper_certificates(mut self, certificates: ClientCertificates) -> Self {
        self.zookeeper_certificates = certificates;
        self
    }

    /// Serves ZooKeeper's clients from these, and native clients too unless there is a CA.
    pub fn client_stores(mut self, stores: Stores) -> Self {
        self.client_stores = Some(stores);
        self
    }

    /// Unless there is a CA, serves and dials peers with these. A peer is then known by its host,
    /// or without `checks_hosts` by the trust store alone, and not by its id.
    pub fn quorum_stores(mut self, stores: Stores, checks_hosts: bool) -> Self {
        (self.peer_stores, self.checks_peer_hosts) = (Some(stores), checks_hosts);
        self
    }

    /// How to dial peers. Theirs are taken over both routes. Default: QUIC.
    pub fn peer_route(mut self, route: Route) -> Self {
        self.peer_route = route;
        self
    }

    /// The server's `max_connections`. A little past it, callers are refused before any handshake.
    pub fn max_connections(mut self, limit: usize) -> Self {
        self.max_clients = limit;
        self
    }

    /// How many file descriptors the TCP connections of all clients may take.
    pub fn max_sockets(mut self, limit: usize) -> Self {
        self.max_client_sockets = limit;
        self
    }

    /// As [`Quic::segmentation_offload`](crate::Quic::segmentation_offload).
    pub fn segmentation_offload(mut self, is_on: bool) -> Self {
        self.has_offload = is_on;
        self
    }

    pub(super) fn peer_stores(&self) -> Option<&Stores> {
        self.peer_stores.as_ref().filter(|_| self.security.ca.is_none())
    }

    pub(super) fn checks_peer_hosts(&self) -> bool {
        self.checks_peer_hosts && self.peer_stores().is_some()
    }

    fn stores_for(&self, callers: Callers) -> Option<&Stores> {
        self.client_stores.as_ref().filter(|_| callers == Callers::Clients).or(self.peer_stores())
    }

    /// Whether a CA or a trust store checks the certificates that these callers show.
    pub(super) fn verifies(&self, callers: Callers) -> bool {
        self.security.ca.is_some()
            || self.stores_for(callers).is_some_and(|it| it.trusted.is_some())
    }

    pub(super) fn allows(&self, callers: Callers, address: SocketAddr) -> bool {
        self.security.allows(address) || self.stores_for(callers).is_some()
    }

    pub(super) fn files(&self) -> Vec<PathBuf> {
        let stores = self.client_stores.iter().chain(self.peer_stores());
        self.security.files().into_iter().chain(stores.flat_map(Stores::files)).collect()
    }
}
