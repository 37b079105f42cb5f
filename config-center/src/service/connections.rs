//! Accepts HTTP connections within bounds. `axum::serve` sets none.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::extract::{ConnectInfo, Request};
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::task::JoinSet;

/// How many HTTP connections may be open, and how long one may take to ask for something.
#[derive(Clone, Copy, Debug)]
pub struct Connections {
    most: usize,
    patience: Duration,
}

impl Connections {
    /// Room for every watcher and then some, and longer than a load balancer's usual minute, so
    /// that it hangs up first.
    pub const BOUNDED: Self = Self { most: 60_000, patience: Duration::from_secs(75) };

    /// Serves until `stop` ends, and then until the requests under way have been answered.
    /// Dropping the future closes every connection.
    pub async fn serve(
        self,
        mut listener: impl Listener<Addr = SocketAddr>,
        routes: Router,
        stop: impl Future<Output = ()>,
    ) {
        // Giving the state prepares the routes once, in place of at each request.
        let routes = TowerToHyperService::new(routes.with_state::<()>(()));
        let (mut open, shutdown) = (JoinSet::new(), GracefulShutdown::new());
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(self.patience);
        let mut stop = std::pin::pin!(stop);
        loop {
            let (stream, peer) = tokio::select! {
                biased;
                () = &mut stop => break,
                Some(_) = open.join_next() => continue,
                accepted = listener.accept() => accepted,
            };
            if open.len() < self.most {
                let routes = routes.clone();
                let answer = service_fn(move |mut request: Request<_>| {
                    request.extensions_mut().insert(ConnectInfo(peer));
                    routes.call(request)
                });
                open.spawn(shutdown.watch(http.serve_connection(TokioIo::new(stream), answer)));
            }
        }
        drop(listener);
        shutdown.shutdown().await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpStream};
    use zabra_testkit::soon;

    use super::*;

    async fn start(connections: Connections) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(connections.serve(listener, Router::new(), std::future::pending()));
        address
    }

    /// All that the server says before it hangs up.
    async fn answer_to(request: &str, stream: &mut TcpStream) -> String {
        let mut answer = String::new();
        stream.write_all(request.as_bytes()).await.unwrap();
        soon("the server to hang up", stream.read_to_string(&mut answer)).await.unwrap();
        answer
    }

    #[tokio::test]
    async fn a_connection_that_asks_for_nothing_is_closed() {
        let patience = Duration::from_millis(20);
        let address = start(Connections { patience, ..Connections::BOUNDED }).await;
        assert_eq!(answer_to("", &mut TcpStream::connect(address).await.unwrap()).await, "");
    }

    #[tokio::test]
    async fn a_connection_past_the_limit_is_closed_and_the_others_are_served() {
        let address = start(Connections { most: 1, ..Connections::BOUNDED }).await;
        let mut first = TcpStream::connect(address).await.unwrap();
        assert_eq!(answer_to("", &mut TcpStream::connect(address).await.unwrap()).await, "");
        assert!(answer_to("GET / HTTP/1.0\r\n\r\n", &mut first).await.contains(" 404 "));
    }
}
