//! The server's bounds, guard and TLS, seen from a socket.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::routing::get;
use axum::{Extension, Router};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, oneshot};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use zabra_http::{IsHttps, Server, Tls};
use zabra_testkit::{eventually, soon};

/// More than a socket's buffers take, and a quarter of the server's budget.
const LARGE: usize = 32 << 20;

fn routes() -> Router {
    let large = Bytes::from(vec![b'x'; LARGE]);
    let chunks = futures_util::stream::iter([Ok::<_, Infallible>(large.clone())]);
    Router::new()
        .route("/", get(async |Extension(IsHttps(it)): Extension<IsHttps>| format!("https: {it}")))
        .route("/large", get(async move || large))
        .route("/stream", get(async move || Body::from_stream(chunks)))
}

async fn start(server: Server) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(server.run(listener, std::future::pending()));
    address
}

async fn connect(address: SocketAddr) -> TcpStream {
    TcpStream::connect(address).await.unwrap()
}

/// Sends a request, and reads no more than the status.
async fn ask(address: SocketAddr, path: &str, headers: &str) -> (u16, TcpStream) {
    let (mut stream, mut line) = (connect(address).await, [0; 12]);
    stream.write_all(format!("GET {path} HTTP/1.0\r\n{headers}\r\n").as_bytes()).await.unwrap();
    soon("a status", stream.read_exact(&mut line)).await.unwrap();
    (str::from_utf8(&line[9..]).unwrap().parse().unwrap(), stream)
}

/// All that the server says before it hangs up.
async fn answer_to(request: &str, mut stream: impl AsyncRead + AsyncWrite + Unpin) -> String {
    let mut answer = String::new();
    stream.write_all(request.as_bytes()).await.unwrap();
    soon("the server to hang up", stream.read_to_string(&mut answer)).await.unwrap();
    answer
}

#[tokio::test]
async fn a_connection_past_the_limit_ends_the_oldest() {
    let address = start(Server::new(routes(), None).max_connections(2)).await;
    let (oldest, newer) = (connect(address).await, connect(address).await);
    assert_eq!(ask(address, "/", "").await.0, 200);
    assert_eq!(answer_to("", oldest).await, "");
    let answer = answer_to("GET /absent HTTP/1.0\r\n\r\n", newer).await;
    assert!(answer.contains(" 404 ") && answer.contains(r#""error":"not_found""#), "{answer}");
}

#[tokio::test]
async fn clients_that_never_read_are_bounded_and_then_make_way() {
    for path in ["/large", "/stream"] {
        let address = start(Server::new(routes(), None)).await;
        let mut stalled = Vec::new();
        while ask(address, "/large", "").await.0 == 200 {
            assert!(stalled.len() < 100, "nothing is refused");
            stalled.push(ask(address, path, "").await.1);
        }
        assert_eq!(ask(address, "/", "").await.0, 200);
        eventually("room", async || ask(address, "/large", "").await.0 == 200).await;
        let waited = ask(address, "/stream", "").await.1;
        assert!(answer_to("", waited).await.len() > LARGE);
    }
}

#[tokio::test]
async fn other_origins_and_names_are_refused() {
    let open = start(Server::new(routes(), None)).await;
    let private = start(Server::new(routes(), None).loopback_only(|| Some("no token"))).await;
    for (header, statuses) in [
        ("host: localhost:1", [200, 200]),
        ("host: rebound.example", [200, 403]),
        ("origin: https://elsewhere.example", [403, 403]),
        ("sec-fetch-site: cross-site", [403, 403]),
    ] {
        let status = async |address| ask(address, "/", &format!("{header}\r\n")).await.0;
        assert_eq!([status(open).await, status(private).await], statuses, "{header}");
    }
}

#[tokio::test]
async fn a_silent_client_holds_up_no_handshake() {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let [cert, key] = ["cert.pem", "key.pem"].map(|name| directory.path().join(name));
    std::fs::write(&cert, made.cert.pem()).unwrap();
    std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    assert_eq!(Tls::load(&cert, &cert).err().unwrap().path, cert);
    let address = start(Server::new(routes(), Some(Tls::load(&cert, &key).unwrap()))).await;

    let _silent = connect(address).await;
    let mut roots = RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    #[allow(deprecated, reason = "ring is the one provider that zabra links")]
    let config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let name = "localhost".try_into().unwrap();
    let stream = TlsConnector::from(Arc::new(config)).connect(name, connect(address).await);
    let answer = answer_to("GET / HTTP/1.0\r\n\r\n", stream.await.unwrap()).await;
    assert!(answer.ends_with("https: true"), "{answer}");
}

#[tokio::test]
async fn a_request_under_way_is_answered_after_the_stop() {
    let ([asked, go], (stop, stopped)) =
        ([(); 2].map(|()| Arc::new(Notify::new())), oneshot::channel());
    let (told, released) = (asked.clone(), go.clone());
    let slow = async move || {
        told.notify_one();
        released.notified().await;
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let server = Server::new(Router::new().route("/", get(slow)), None);
    let running = tokio::spawn(server.run(listener, async { stopped.await.unwrap() }));
    let answer = tokio::spawn(ask(address, "/", ""));
    soon("the request", asked.notified()).await;
    stop.send(()).unwrap();
    eventually("the port to close", async || TcpStream::connect(address).await.is_err()).await;
    go.notify_one();
    assert_eq!(answer.await.unwrap().0, 200);
    soon("the end", running).await.unwrap();
}
