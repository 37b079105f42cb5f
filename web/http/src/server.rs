//! Accepts connections and answers requests within bounds. `axum::serve` sets none.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{ConnectInfo, DefaultBodyLimit, Request};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use crate::budget::Budget;
use crate::{Failure, Reply, Tls, origin};

/// Room for every watcher of configuration, and then some.
const MAX_CONNECTIONS: usize = 60_000;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// Room for a whole environment of configuration, with JSON's escapes.
const MAX_BODY_BYTES: usize = 4 << 20;
/// Longer than a load balancer's usual minute, so that it hangs up first.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long requests under way can hold up a stop.
const GRACE: Duration = Duration::from_secs(5);

/// Whether a request came over TLS. Each has this extension, and `ConnectInfo<SocketAddr>`.
#[derive(Clone, Copy, Debug)]
pub struct IsHttps(pub bool);

/// Serves routes, and refuses what a page of another origin asks of them.
#[must_use]
pub struct Server {
    routes: TowerToHyperService<Router>,
    tls: Option<Tls>,
    max_connections: usize,
    head_timeout: Duration,
    loopback_only: Box<dyn Fn() -> Option<&'static str> + Send + Sync>,
    observe: Box<dyn Fn(StatusCode) + Send + Sync>,
}

impl Server {
    /// A server of `routes`, over HTTPS if there is `tls`.
    pub fn new(routes: Router, tls: Option<Tls>) -> Self {
        Self {
            // Giving the state prepares the routes once, in place of at each request.
            routes: TowerToHyperService::new(routes.with_state(())),
            tls,
            max_connections: MAX_CONNECTIONS,
            head_timeout: HEAD_TIMEOUT,
            loopback_only: Box::new(|| None),
            observe: Box::new(drop),
        }
    }

    /// Past this many a new connection ends the oldest, so idle ones cannot keep a probe out.
    pub fn max_connections(self, max_connections: usize) -> Self {
        Self { max_connections, ..self }
    }

    /// While `reason` gives one, only requests from this machine that name it are served.
    pub fn loopback_only(
        self,
        reason: impl Fn() -> Option<&'static str> + Send + Sync + 'static,
    ) -> Self {
        Self { loopback_only: Box::new(reason), ..self }
    }

    /// Calls `observe` with the status of each answer, the server's own refusals included.
    pub fn observe(self, observe: impl Fn(StatusCode) + Send + Sync + 'static) -> Self {
        Self { observe: Box::new(observe), ..self }
    }

    /// Serves until `stop` ends, and then gives the requests under way five seconds.
    ///
    /// # Cancel safety
    /// Dropping the future closes every connection.
    pub async fn run(self, mut listener: TcpListener, stop: impl Future<Output = ()>) {
        let (server, ledger, shutdown) = (Arc::new(self), Arc::default(), GracefulShutdown::new());
        let (mut tasks, mut open) = (JoinSet::new(), BTreeMap::<_, CancellationToken>::new());
        let mut stop = std::pin::pin!(stop);
        for number in 0u64.. {
            let has_room = tasks.len() <= server.max_connections;
            let (stream, peer) = tokio::select! {
                biased;
                () = &mut stop => break,
                Some(ended) = tasks.join_next() => {
                    ended.ok().and_then(|number| open.remove(&number));
                    continue;
                }
                accepted = Listener::accept(&mut listener), if has_room => accepted,
            };
            if tasks.len() == server.max_connections
                && let Some((_, oldest)) = open.pop_first()
            {
                oldest.cancel();
            }
            let close = open.entry(number).or_default().clone();
            let budget = Budget { ledger: Arc::clone(&ledger), close: close.clone() };
            let serve = server.clone().serve(stream, peer, budget, shutdown.watcher());
            tasks.spawn(async move {
                close.run_until_cancelled(serve).await;
                number
            });
        }
        drop(listener);
        let _ = timeout(GRACE, shutdown.shutdown()).await;
    }

    async fn serve(
        self: Arc<Self>,
        stream: TcpStream,
        peer: SocketAddr,
        budget: Budget,
        shutdown: Watcher,
    ) -> Option<()> {
        stream.set_nodelay(true).ok()?;
        // Boxed, or each plain connection would have room for the state of TLS.
        let stream = match &self.tls {
            Some(Tls(tls)) => {
                let handshake = Box::pin(timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)));
                Either::Left(Box::new(handshake.await.ok()?.ok()?))
            }
            None => Either::Right(stream),
        };
        let answer = service_fn(|request: Request<_>| {
            let reply = self.reply(request.map(Body::new), peer, &budget);
            async { Ok::<_, Infallible>(self.finish(reply.await.into_response())) }
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(self.head_timeout);
        // Without `writev` a body would be copied, and the budget would lose sight of it.
        http.max_buf_size(MAX_HEAD_BYTES).writev(true);
        shutdown.watch(http.serve_connection(TokioIo::new(stream), answer)).await.ok()
    }

    async fn reply(
        &self,
        mut request: Request,
        peer: SocketAddr,
        budget: &Budget,
    ) -> Reply<Response> {
        origin::check(&request, peer, (self.loopback_only)())?;
        let size = request.body().size_hint().upper().unwrap_or(u64::MAX);
        let _held = budget.admit(size.min(MAX_BODY_BYTES as u64) as usize)?;
        DefaultBodyLimit::max(MAX_BODY_BYTES).apply(&mut request);
        request.extensions_mut().insert(ConnectInfo(peer));
        request.extensions_mut().insert(IsHttps(self.tls.is_some()));
        let Ok(response) = self.routes.call(request).await;
        if response.status() == StatusCode::NOT_FOUND && response.body().is_end_stream() {
            return Err(Failure::not_found("no such route; the manual lists this service's"));
        }
        budget.meter(response).await
    }

    fn finish(&self, mut response: Response) -> Response {
        (self.observe)(response.status());
        let headers = response.headers_mut();
        headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        headers.insert(header::X_FRAME_OPTIONS, HeaderValue::from_static("DENY"));
        headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
        response
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn a_connection_that_asks_for_nothing_is_closed() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let head_timeout = Duration::from_millis(20);
        let server = Server { head_timeout, ..Server::new(Router::new(), None) };
        tokio::spawn(server.run(listener, std::future::pending()));
        assert_eq!(zabra_testkit::soon("the end", stream.read(&mut [0])).await.unwrap(), 0);
    }
}
