//! What a connection must prove before it is served, and the packets with which it does.

use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

use tokio::time::Instant;
use zabra_core::Identity;
use zabra_core::server::Submitter;

use super::Port;
use super::audit::Audit;
use super::connection::Hangup;
use crate::jute::Reader;
use crate::sasl::{Exchange, MAX_TOKEN_BYTES, Step};
use crate::wire::{Batch, Fault, Next, Opcode};

/// How long a connection has for a login that is required.
const LOGIN_TIME: Duration = Duration::from_secs(10);
/// Kerberos takes three.
const MAX_SASL_PACKETS: u32 = 8;

/// A way to log in that a server can require.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// A SASL login.
    Sasl,
    /// A client certificate.
    X509,
    /// Any `digest` login, since the server has no list of them.
    Digest,
}

impl FromStr for Scheme {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "sasl" => Ok(Self::Sasl),
            "x509" => Ok(Self::X509),
            "digest" => Ok(Self::Digest),
            _ => Err(format!("{text:?} is no way to log in; write sasl, x509 or digest")),
        }
    }
}

pub(super) struct Logins<'a> {
    pub port: &'a Port,
    pub client: SocketAddr,
    pub audit: Option<&'a Audit>,
    /// While a required login is missing, the time by which it is due.
    pub deadline: Option<Instant>,
    exchange: Option<Exchange>,
    sasl_packets: u32,
    is_sasl_over: bool,
}

impl<'a> Logins<'a> {
    pub fn new(port: &'a Port, client: SocketAddr, audit: Option<&'a Audit>) -> Self {
        let is_shut = !port.config.required_logins.is_empty();
        let deadline = is_shut.then(|| Instant::now() + LOGIN_TIME);
        Self { port, client, audit, deadline, exchange: None, sasl_packets: 0, is_sasl_over: false }
    }

    /// Gives the connection the names in its verified certificate.
    pub fn certify(&mut self, names: Vec<String>, submitter: &Submitter) -> Result<(), Hangup> {
        names.into_iter().try_for_each(|name| {
            self.satisfy(Scheme::X509);
            self.prove(Identity::new("x509", name), false, submitter)
        })
    }

    pub fn max_packet_bytes(&self) -> usize {
        if self.deadline.is_some() { MAX_TOKEN_BYTES } else { self.port.config.max_packet_bytes }
    }

    /// Whether `packet` must go through [`Logins::handle`], once all before it are submitted.
    pub fn stops(&self, packet: &[u8]) -> bool {
        let is = |opcode: Opcode| packet.get(4..8) == Some(&opcode.0.to_be_bytes());
        self.deadline.is_some()
            || self.port.sasl.is_some() && is(Opcode::SASL)
            || self.port.config.allows_reconfig && is(Opcode::RECONFIG)
    }

    pub async fn handle(
        &mut self,
        packet: &[u8],
        batch: &mut Batch,
        submitter: &Submitter,
    ) -> Result<Next, Hangup> {
        let mut body = Reader::new(packet);
        let (xid, opcode) = (body.int()?, Opcode(body.int()?));
        match opcode {
            Opcode::SASL if self.port.sasl.is_some() => {
                let token = body.buffer()?.unwrap_or_default();
                return self.sasl(xid, token, batch, submitter).await;
            }
            Opcode::RECONFIG if self.deadline.is_none() => {
                return Ok(batch.push_reconfig(xid, &mut body));
            }
            Opcode::AUTH => {
                let (_kind, scheme) = (body.int()?, body.string()?);
                if scheme == "digest" && body.buffer()?.is_some() {
                    self.satisfy(Scheme::Digest);
                }
            }
            Opcode::SASL | Opcode::PING | Opcode::CLOSE_SESSION => {}
            _ => {
                self.note_missing_login();
                return Ok(batch.refuse(xid, opcode, Fault::LoginRequired));
            }
        }
        Ok(batch.push(packet)?)
    }

    pub fn note_missing_login(&self) {
        let schemes = self.port.config.required_logins.iter().map(|scheme| match scheme {
            Scheme::Sasl => "SASL",
            Scheme::X509 => "a certificate",
            Scheme::Digest => "a digest",
        });
        let schemes = schemes.collect::<Vec<_>>().join(" or ");
        let cause = format!("it did not log in with {schemes}, which is required");
        self.port.refusals.note(self.client, cause);
    }

    async fn sasl(
        &mut self,
        xid: i32,
        token: &[u8],
        batch: &mut Batch,
        submitter: &Submitter,
    ) -> Result<Next, Hangup> {
        self.sasl_packets = self.sasl_packets.saturating_add(1);
        let reply = match self.step(token).await {
            Ok(None) => None,
            Ok(Some(Step::Challenge(challenge))) => Some(challenge),
            Ok(Some(Step::Proved { name, is_super, token })) => {
                (self.is_sasl_over, self.exchange) = (true, None);
                self.satisfy(Scheme::Sasl);
                self.prove(Identity::new("sasl", name), is_super, submitter)?;
                token
            }
            Err(cause) => {
                (self.is_sasl_over, self.exchange) = (true, None);
                self.port.refusals.note(self.client, format!("SASL failed: {cause}"));
                if self.port.config.required_logins.contains(&Scheme::Sasl) {
                    return Ok(batch.refuse(xid, Opcode::SASL, Fault::LoginRequired));
                } else if !self.port.config.keeps_failed_logins {
                    return Ok(batch.refuse(xid, Opcode::SASL, Fault::AuthFailed));
                }
                None
            }
        };
        batch.answer_sasl(xid, reply);
        Ok(Next::Continue)
    }

    /// `None` for a packet after the end, as a connection has one try.
    async fn step(&mut self, token: &[u8]) -> Result<Option<Step>, String> {
        if token.len() > MAX_TOKEN_BYTES || self.sasl_packets > MAX_SASL_PACKETS {
            return Err("it sent too much".to_owned());
        }
        let Some(mechanism) = self.port.sasl.as_ref().filter(|_| !self.is_sasl_over) else {
            return Ok(None);
        };
        let exchange = match &mut self.exchange {
            Some(exchange) => exchange,
            none => none.insert(mechanism.begin()?),
        };
        exchange.step(token).await.map(Some)
    }

    fn satisfy(&mut self, scheme: Scheme) {
        self.deadline.take_if(|_| self.port.config.required_logins.contains(&scheme));
    }

    fn prove(&self, identity: Identity, is_super: bool, to: &Submitter) -> Result<(), Hangup> {
        let is_super = is_super || self.port.config.superusers.contains(&identity);
        tracing::debug!(client = %self.client, ?identity, is_super, "a ZooKeeper client logged in");
        self.audit.inspect(|audit| audit.note_user(&identity.id));
        to.prove(identity, is_super).map_err(|_| Hangup::Stopping)
    }
}
