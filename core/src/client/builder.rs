//! Settings for a client, and asking a server for its status without a session.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::handle::Client;
use super::link::{Link, Wire};
use super::machine::SessionMachine;
use crate::limits::{MAX_LOGIN_BYTES, MAX_LOGINS};
use crate::transport::Transport;
use crate::{Error, Process, Result, Status};

const DEFAULT_SESSION_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CONNECT_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);
const STATUS_TIMEOUT: Duration = Duration::from_secs(2);

/// Settings for a [`Client`].
#[derive(Clone)]
#[must_use]
pub struct ClientBuilder {
    transport: Arc<dyn Transport>,
    servers: Vec<String>,
    root: String,
    session_timeout: Duration,
    connect_timeout: Duration,
    logins: Vec<Bytes>,
    name: Option<String>,
}

impl ClientBuilder {
    /// A client of the ensemble at `servers`, a comma-separated list of `host:port`. A path
    /// after the last, as in `a:2181,b:2181/kafka`, is the client's [`chroot`](Client::chroot).
    pub fn new(transport: Arc<dyn Transport>, servers: &str) -> Self {
        let (servers, root) = servers.split_at(servers.find('/').unwrap_or(servers.len()));
        let servers = servers.split(',').map(str::trim).filter(|server| !server.is_empty());
        Self {
            transport,
            servers: servers.map(str::to_owned).collect(),
            root: root.trim_end().to_owned(),
            session_timeout: DEFAULT_SESSION_TIMEOUT,
            connect_timeout: DEFAULT_CONNECT_TIMEOUT,
            logins: Vec::new(),
            name: None,
        }
    }

    /// How long the ensemble keeps the session, its ephemeral nodes and its locks once it stops
    /// hearing from this client. The server keeps it within its bounds. Default: 10 s.
    pub fn session_timeout(mut self, timeout: Duration) -> Self {
        self.session_timeout = timeout.max(Duration::from_millis(300));
        self
    }

    /// How long a call waits while the client has no session, at the start or after an expiry,
    /// before it fails with [`Error::Unavailable`]. It fails sooner once every server has said
    /// that it is full. Default: 10 s.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.connect_timeout = timeout.min(MAX_CONNECT_TIMEOUT);
        self
    }

    /// Logs in under the `digest` scheme on every connection. May be called up to 32 times, and
    /// `user:password` may have 1,024 bytes.
    pub fn login(mut self, user: &str, password: &str) -> Self {
        self.logins.push(format!("{user}:{password}").into());
        self
    }

    /// What operators see this client as, beside its host and process id: in the list of sessions,
    /// the log of slow requests, and a lock's line. Anyone who can connect can read it, and it is
    /// cut to 256 bytes. Default: the program's name.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Starts the client and waits until it has a session.
    ///
    /// # Errors
    /// Those of [`connect_lazily`](Self::connect_lazily); [`Error::Unavailable`], saying what
    /// each server did, after the connect timeout or once all have said that they are full.
    ///
    /// # Cancel safety
    /// Dropping the future stops the client.
    pub async fn connect(self) -> Result<Client> {
        let client = self.connect_lazily()?;
        client.session().await?;
        Ok(client)
    }

    /// Starts the client without waiting for a server. It keeps trying in the background.
    ///
    /// # Errors
    /// [`Error::Invalid`] if the list of servers is empty, or a [login](Self::login) is past its
    /// limits; [`Error::BadPath`] for the chroot.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn connect_lazily(self) -> Result<Client> {
        if let Some(mistake) = self.mistake() {
            return Err(Error::Invalid { mistake });
        }
        let mut machine = SessionMachine::new(self.session_timeout, self.logins);
        machine.process = Some(Process::current(self.name.as_deref()));
        let link = Link::new(self.transport, self.servers);
        let client = Client::start(machine, link, self.connect_timeout);
        if self.root.is_empty() { Ok(client) } else { client.chroot(&self.root) }
    }

    fn mistake(&self) -> Option<&'static str> {
        if self.servers.is_empty() {
            Some("the list of servers is empty; give one or more as host:port")
        } else if self.logins.len() > MAX_LOGINS {
            Some("a client takes at most 32 logins; give fewer, or use several clients")
        } else if self.logins.iter().any(|login| login.len() > MAX_LOGIN_BYTES) {
            Some("a login, as user:password, is over the limit of 1,024 bytes; shorten it")
        } else {
            None
        }
    }
}

/// Asks the server at `address` about itself. This needs no session and no majority.
///
/// # Errors
/// [`Error::Unavailable`] if it does not answer within two seconds.
///
/// # Cancel safety
/// It changes nothing.
pub async fn status(transport: &dyn Transport, address: &str) -> Result<Status> {
    let cause =
        match tokio::time::timeout(STATUS_TIMEOUT, Wire::ask_status(transport, address)).await {
            Ok(Ok(status)) => return Ok(status),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "no answer".to_owned(),
        };
    Err(Error::Unavailable { cause: format!("{address}: {cause}") })
}
