//! Services over DNS, for programs in any language.

mod catalog;
mod hex;
mod pool;
mod zone;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use hickory_server::Server;
use hickory_server::net::runtime::Time;
use hickory_server::net::xfer::Protocol;
use hickory_server::proto::op::{
    Edns, Header, HeaderCounts, Message, Metadata, OpCode, ResponseCode,
};
use hickory_server::proto::rr::Name;
use hickory_server::server::{Request, RequestHandler, ResponseHandler, ResponseInfo};
use hickory_server::zone_handler::MessageResponseBuilder;
use tokio::net::{TcpListener, UdpSocket};
use zabra_core::Client;
use zabra_mirror::{Mirror, Updates};

use self::zone::{Answer, Zone};
use crate::tree::SERVICES;
use crate::{Error, Result};

const DEFAULT_TTL_SECS: u32 = 5;
const TCP_IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_QUEUED_TCP_ANSWERS: usize = 32;
/// The largest datagram that is unlikely to be fragmented.
const MAX_UDP_BYTES: u16 = 1232;

/// An authoritative DNS server for one domain, which answers from a local copy of all services.
///
/// | Name | Records |
/// |---|---|
/// | `orders.service.DOMAIN` | A, AAAA and SRV of the instances that are up |
/// | `_orders._tcp.service.DOMAIN` | the same, under RFC 2782's name |
/// | `DOMAIN` | SOA and NS |
/// | `0a000007.addr.DOMAIN` | A or AAAA of an SRV target |
///
/// # Guarantee
/// It lists what a [`Resolver`](crate::Resolver) would, so it goes on answering through an
/// outage. Whoever can reach it sees every service that its client may read.
pub struct DnsServer {
    zone: Zone,
    updates: Updates,
}

impl DnsServer {
    /// Loads all services, to answer for them under `domain`.
    ///
    /// # Errors
    /// [`Error::BadName`] for the domain; [`Error::Client`].
    ///
    /// # Cancel safety
    /// Dropping the future leaves no watch behind.
    pub async fn new(client: &Client, domain: &str) -> Result<Self> {
        let zone =
            Name::from_ascii(domain.trim()).ok().and_then(|name| Zone::new(name, DEFAULT_TTL_SECS));
        let reason = "write a domain such as `zabra` or `discovery.example.com`";
        let zone = zone.ok_or_else(|| Error::BadName { name: domain.to_owned(), reason })?;
        let mut updates = Mirror::with_depth(client, SERVICES, 2).await?.updates();
        zone.catalog.apply(&updates.next().await.ok_or(zabra_core::Error::Closed)?);
        Ok(Self { zone, updates })
    }

    /// How long resolvers may cache an answer, in whole seconds. Default: 5 s.
    #[must_use]
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.zone.ttl = ttl.as_secs().min(i32::MAX as u64) as u32;
        self
    }

    /// Answers on both sockets until the client is closed or the future is dropped.
    ///
    /// # Errors
    /// A socket failed for good.
    pub async fn serve(mut self, udp: UdpSocket, tcp: TcpListener) -> io::Result<()> {
        self.zone.own_ip = Some(udp.local_addr()?.ip()).filter(|ip| !ip.is_unspecified());
        let zone = Arc::new(self.zone);
        let mut server = Server::new(Handler(zone.clone()));
        server.register_socket(udp);
        server.register_listener(tcp, TCP_IDLE_TIMEOUT, MAX_QUEUED_TCP_ANSWERS);
        let follow = async {
            while let Some(update) = self.updates.next().await {
                zone.catalog.apply(&update);
            }
        };
        tokio::select! {
            result = server.block_until_done() => result.map_err(io::Error::other),
            () = follow => Ok(()),
        }
    }
}

struct Handler(Arc<Zone>);

#[async_trait::async_trait]
impl RequestHandler for Handler {
    async fn handle_request<R: ResponseHandler, T: Time>(
        &self,
        request: &Request,
        mut responder: R,
    ) -> ResponseInfo {
        let mut answer = match request.request_info() {
            _ if request.edns.as_ref().is_some_and(|edns| edns.version() > 0) => {
                Answer::refusal(ResponseCode::BADVERS)
            }
            _ if request.metadata.op_code != OpCode::Query => Answer::refusal(ResponseCode::NotImp),
            Ok(info) => self.0.answer(info.query.original()),
            Err(_) => Answer::refusal(ResponseCode::FormErr),
        };
        let mut metadata = Metadata::response_from_request(&request.metadata);
        metadata.response_code = answer.code;
        metadata.authoritative =
            matches!(answer.code, ResponseCode::NoError | ResponseCode::NXDomain);
        let edns = request.edns.as_ref().map(|asked| {
            let mut edns = Edns::new();
            edns.set_max_payload(request.max_payload().min(MAX_UDP_BYTES));
            edns.set_dnssec_ok(asked.flags().dnssec_ok).set_rcode_high(answer.code.high());
            edns
        });
        // Additional records that do not fit are no reason to ask again (RFC 2181, section 9).
        if request.protocol() == Protocol::Udp && !answer.addresses.is_empty() {
            let mut whole = Message::query();
            whole.queries.extend(request.request_info().map(|info| info.query.original().clone()));
            (whole.answers, whole.additionals) = (answer.records.clone(), answer.addresses.clone());
            whole.edns.clone_from(&edns);
            let limit = request.max_payload().min(MAX_UDP_BYTES).into();
            if !whole.to_vec().is_ok_and(|bytes| bytes.len() <= limit) {
                answer.addresses.clear();
            }
        }
        let response = MessageResponseBuilder::new(&request.queries, edns.as_ref());
        let response =
            response.build(metadata, &answer.records, [], &answer.soa, &answer.addresses);
        responder.send_response(response).await.unwrap_or_else(|error| {
            tracing::debug!(%error, "cannot send a DNS answer");
            Header { metadata, counts: HeaderCounts::default() }.into()
        })
    }
}
