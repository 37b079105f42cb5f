//! Thousands of native clients that misbehave, for `testing/strain`. zabra's own client would read
//! its replies, and hold megabytes of them for each connection.
//!
//! It prints `ready` once all have a session, and then misbehaves until it is killed. The server
//! must have a node `/large`.

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use quinn::crypto::rustls::QuicClientConfig;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, SignatureScheme};
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;
use zabra_core::Condition;
use zabra_core::protocol::codec::Cbor;
use zabra_core::protocol::framing::put_frame;
use zabra_core::protocol::{Change, Hello, Query, Request, Response};
use zabra_core::transport::{Reader, Writer};

const PATH: &str = "/large";
const HANDSHAKES_AT_ONCE: usize = 32;
/// Buffers this small keep the crowd itself small.
const NARROW_BYTES: u32 = 4 << 10;

#[derive(Parser)]
struct Args {
    habit: Habit,
    route: Route,
    /// A loopback address
    server: SocketAddr,
    #[arg(long)]
    clients: usize,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Habit {
    /// Ask 200 times for the node, and never read
    Unread,
    /// The same with a large window, and no packet is acknowledged. Only over QUIC
    Deaf,
    /// Send all but the last byte of a write of 1 MB
    Unfinished,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Route {
    Quic,
    Tls,
}

impl Habit {
    fn bytes(self) -> Vec<u8> {
        let (path, mut bytes) = (PATH.to_owned(), Vec::new());
        if self == Self::Unfinished {
            let (data, condition) = (Some(vec![0; 1_000_000].into()), Condition::Exists);
            let changes = vec![Change::Set { path, data, condition }];
            put_frame(&Request::Write { number: 1, confirmed: 0, changes }, &mut bytes);
            bytes.pop();
            return bytes;
        }
        let query = Query::Get { path, watch: None };
        put_frame(&Request::Read { query, is_linearizable: false }, &mut bytes);
        bytes.repeat(200)
    }
}

#[derive(Clone)]
enum Dialer {
    Quic(quinn::Endpoint),
    Tls(TlsConnector),
}

impl Dialer {
    fn new(args: &Args, socket: UdpSocket) -> Result<Self> {
        #[allow(deprecated, reason = "the server uses ring too")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut tls = rustls::ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(AnyServer))
            .with_no_client_auth();
        tls.alpn_protocols = vec![b"zabra/1".to_vec()];
        if args.route == Route::Tls {
            return Ok(Self::Tls(Arc::new(tls).into()));
        }
        let window = if args.habit == Habit::Deaf { 2 << 20 } else { NARROW_BYTES };
        let mut transport = quinn::TransportConfig::default();
        transport.stream_receive_window(window.into()).send_window(32 << 10).max_idle_timeout(None);
        let mut config = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls)?));
        config.transport_config(Arc::new(transport));
        SockRef::from(&socket).set_recv_buffer_size(4 << 20)?;
        let runtime = Arc::new(quinn::TokioRuntime);
        let mut endpoint = quinn::Endpoint::new(Default::default(), None, socket, runtime)?;
        endpoint.set_default_client_config(config);
        Ok(Self::Quic(endpoint))
    }

    async fn dial(&self, server: SocketAddr) -> Result<(Reader, Writer)> {
        match self {
            Self::Quic(endpoint) => {
                let (writer, reader) = endpoint.connect(server, "zabra")?.await?.open_bi().await?;
                Ok((Box::new(reader), Box::new(writer)))
            }
            Self::Tls(connector) => {
                let socket = TcpSocket::new_v4()?;
                socket.set_recv_buffer_size(NARROW_BYTES)?;
                socket.set_send_buffer_size(8 * NARROW_BYTES)?;
                // With loopback's segments, the kernel would hold megabytes for each.
                SockRef::from(&socket).set_tcp_mss(1400)?;
                let socket = socket.connect(server).await?;
                let stream = connector.connect("zabra".try_into()?, socket).await?;
                let (reader, writer) = tokio::io::split(stream);
                Ok((Box::new(reader), Box::new(writer)))
            }
        }
    }

    async fn open_session(self, server: SocketAddr) -> Result<(Reader, Writer)> {
        let ((mut reader, mut writer), mut hello) = (self.dial(server).await?, Vec::new());
        put_frame(&Hello::Open { timeout_ms: 120_000 }, &mut hello);
        writer.write_all(&hello).await?;
        writer.flush().await?;
        let mut frame = vec![0; reader.read_u32().await? as usize];
        reader.read_exact(&mut frame).await?;
        let answer = Response::from_cbor(&frame)?;
        ensure!(matches!(answer, Response::Welcome(_)), "the server answered {answer:?}");
        Ok((reader, writer))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    ensure!(args.server.ip().is_loopback(), "give a server on this machine, as 127.0.0.1:PORT");
    let socket = UdpSocket::bind("127.0.0.1:0")?;
    let dialer = Dialer::new(&args, socket.try_clone()?)?;
    let (mut opening, mut sessions) = (JoinSet::new(), Vec::new());
    while sessions.len() < args.clients {
        if opening.len() < HANDSHAKES_AT_ONCE.min(args.clients - sessions.len()) {
            opening.spawn(dialer.clone().open_session(args.server));
        } else if let Some(session) = opening.join_next().await {
            sessions.push(session??);
        }
    }
    if args.habit == Habit::Deaf {
        // A connected socket hears nobody else, and can still send to anybody.
        socket.connect(socket.local_addr()?)?;
    }
    println!("ready");
    let bytes: &[u8] = args.habit.bytes().leak();
    for (reader, mut writer) in sessions {
        tokio::spawn(async move {
            let _unread = reader;
            // The server is free to hang up on such a client.
            let _ = writer.write_all(bytes).await.and(writer.flush().await);
            std::future::pending::<()>().await;
        });
    }
    std::future::pending().await
}

#[derive(Debug)]
struct AnyServer;

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ECDSA_NISTP256_SHA256]
    }
}
