use std::fs;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};
use zabra_core::ServerId;
use zabra_core::transport::{Connection, Listener, Transport, Writer};
use zabra_quic::server::{Authority, Issued, PortOptions, Ports};
use zabra_quic::{Quic, Route, Security};

/// How long a write must make no progress to count as blocked.
pub const STALL: Duration = Duration::from_millis(500);

pub async fn bytes_taken_until_blocked(writer: &mut Writer) -> usize {
    let (chunk, mut taken) = (vec![7; 64 << 10], 0);
    while let Ok(written) = tokio::time::timeout(STALL, writer.write(&chunk)).await {
        taken += written.unwrap();
        assert!(taken < 64 << 20, "nothing bounds the stream");
    }
    taken
}

pub fn any_port() -> SocketAddr {
    ([127, 0, 0, 1], 0).into()
}

/// A loopback address that no other test is given, so its ports stay free once closed.
pub fn lonely_port() -> SocketAddr {
    if cfg!(target_os = "linux") {
        (
            [127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255)],
            fastrand::u16(2000..9000),
        )
            .into()
    } else {
        any_port()
    }
}

pub fn options(id: u64, security: Security) -> PortOptions {
    PortOptions::new(ServerId(id), security)
}

pub fn only(route: Route, security: Security) -> Quic {
    Quic::with_security(security).unwrap().route(route)
}

pub fn bind(id: u64, security: Security) -> Ports {
    options(id, security).bind(any_port(), any_port()).unwrap()
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("it took a minute")
}

pub async fn eventually(mut is_true: impl AsyncFnMut() -> bool) {
    soon(async {
        while !is_true().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

/// Echoes every stream, and reports the certified name of each caller that got in.
pub fn echo(listener: Box<dyn Listener>) -> mpsc::UnboundedReceiver<Option<String>> {
    let (report, names) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Some(handshake) = listener.accept().await {
            let report = report.clone();
            tokio::spawn(async move {
                let Ok(connection) = handshake.await else { return };
                let _ = report.send(connection.certified_name());
                while let Ok((mut reader, mut writer)) = connection.accept().await {
                    tokio::spawn(async move { tokio::io::copy(&mut reader, &mut writer).await });
                }
            });
        }
    });
    names
}

pub async fn round_trip(connection: &dyn Connection, bytes: &[u8]) -> io::Result<()> {
    let (mut reader, mut writer) = connection.open().await?;
    let mut back = Vec::new();
    let send = async move {
        writer.write_all(bytes).await?;
        writer.shutdown().await
    };
    soon(async { tokio::try_join!(send, reader.read_to_end(&mut back)) }).await?;
    assert!(back == bytes, "the echo differs");
    Ok(())
}

/// A server tells of a bad client certificate only after the handshake, so this uses the link.
pub async fn call(transport: &dyn Transport, to: SocketAddr) -> io::Result<Box<dyn Connection>> {
    let connection = soon(transport.connect(&to.to_string())).await?;
    round_trip(&*connection, b"hello").await?;
    Ok(connection)
}

pub async fn refusal(transport: &dyn Transport, to: SocketAddr) -> String {
    call(transport, to).await.err().expect("the call is refused").to_string()
}

/// Dials from `caller` to the peer port of `callee`, and gives both ends.
pub async fn link(
    caller: &Ports,
    callee: &dyn Listener,
    address: SocketAddr,
) -> (Box<dyn Connection>, Box<dyn Connection>) {
    let (transport, address) = (caller.peer_transport(), address.to_string());
    let accept = async { callee.accept().await.unwrap().await };
    soon(async { tokio::try_join!(transport.connect(&address), accept) }).await.unwrap()
}

/// An echo server on a runtime of its own. Dropping it is as abrupt as a kill.
pub struct Process {
    pub clients: SocketAddr,
    pub peers: SocketAddr,
    pub ports: Option<Ports>,
    stop: Option<oneshot::Sender<()>>,
    thread: Option<thread::JoinHandle<()>>,
}

impl Process {
    pub fn start(options: PortOptions, clients: SocketAddr, peers: SocketAddr) -> Self {
        let (stop, stopped) = oneshot::channel();
        let (report, bound) = std::sync::mpsc::channel();
        let thread = thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(async {
                let ports = options.bind(clients, peers).unwrap();
                echo(ports.client_listener());
                echo(ports.peer_listener());
                report.send(ports).unwrap();
                let _ = stopped.await;
            });
        });
        let ports: Ports = bound.recv().unwrap();
        let (clients, peers) = (ports.client_address(), ports.peer_address());
        Self { clients, peers, ports: Some(ports), stop: Some(stop), thread: Some(thread) }
    }

    pub fn plain() -> Self {
        Self::start(options(1, Security::new()), lonely_port(), lonely_port())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop.take();
        self.thread.take().unwrap().join().unwrap();
    }
}

/// A CA, and a directory for the files that it issues.
pub struct Ca {
    pub authority: Authority,
    directory: TempDir,
}

impl Ca {
    pub fn new() -> Self {
        let (authority, own) = Authority::generate().unwrap();
        let ca = Self { authority, directory: tempfile::tempdir().unwrap() };
        let _ = ca.store("ca", &own);
        ca
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.directory.path().join(file)
    }

    pub fn trust(&self) -> Security {
        Security::new().ca(self.path("ca.pem"))
    }

    /// Writes `NAME.pem` and `NAME.key`, and gives settings that show them and trust this CA.
    pub fn store(&self, name: &str, issued: &Issued) -> Security {
        self.store_text(name, &issued.certificate, &issued.key)
    }

    pub fn store_text(&self, name: &str, certificate: &str, key: &str) -> Security {
        let paths = (self.path(&format!("{name}.pem")), self.path(&format!("{name}.key")));
        fs::write(&paths.0, certificate).unwrap();
        fs::write(&paths.1, key).unwrap();
        self.trust().certificate(paths.0, paths.1)
    }

    pub fn server(&self, id: u64) -> Security {
        let issued = self.authority.issue_server(ServerId(id), &["localhost".to_owned()]);
        self.store(&format!("server-{id}"), &issued.unwrap())
    }

    pub fn client(&self, name: &str) -> Security {
        self.store(name, &self.authority.issue_client(name).unwrap())
    }
}
