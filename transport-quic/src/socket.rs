//! The UDP socket under an endpoint. Unlike quinn's own, it asks for no more buffer than the
//! kernel can fill, and does not read again just to learn that nothing is left.

use std::io::{self, IoSliceMut};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use quinn::udp::{RecvMeta, Transmit, UdpSocketState};
use quinn::{AsyncUdpSocket, Endpoint, EndpointConfig, TokioRuntime, UdpPoller};
use socket2::{Domain, Type};
use tokio::io::Interest;
use tokio::net::UdpSocket;

use crate::tuning::MAX_DATAGRAM_BYTES;

/// What a socket asks for in each direction. The kernel may grant less.
pub(crate) const SOCKET_BUFFER_BYTES: usize = 4 << 20;
/// The most that the kernel merges into one read.
const MAX_READ_BYTES: usize = 64 << 10;

/// Binds an endpoint on the ambient runtime, and says how large a receive buffer it was granted.
pub(crate) fn bind(
    address: SocketAddr,
    mut config: EndpointConfig,
) -> io::Result<(Endpoint, usize)> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    // Each of these only helps, and some systems refuse what Linux would cap.
    if address.is_ipv6() {
        let _ = socket.set_only_v6(false);
    }
    let _ = socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES);
    let _ = socket.set_send_buffer_size(SOCKET_BUFFER_BYTES);
    socket.bind(&address.into())?;
    let granted = socket.recv_buffer_size()?;
    let state = UdpSocketState::new((&socket).into())?;
    let socket = Arc::new(Socket { io: UdpSocket::from_std(socket.into())?, state });
    config.max_udp_payload_size(MAX_DATAGRAM_BYTES).map_err(io::Error::other)?;
    Ok((Endpoint::new_with_abstract_socket(config, None, socket, Arc::new(TokioRuntime))?, granted))
}

#[derive(Debug)]
struct Socket {
    io: UdpSocket,
    state: UdpSocketState,
}

impl AsyncUdpSocket for Socket {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        Box::pin(Sender { socket: self, wait: None })
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        self.io.try_io(Interest::WRITABLE, || self.state.send((&self.io).into(), transmit))
    }

    fn poll_recv(
        &self,
        context: &mut Context,
        buffers: &mut [IoSliceMut<'_>],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let mut count = 0;
        while count == 0 {
            ready!(self.io.poll_recv_ready(context))?;
            // An error concerns one datagram, which QUIC treats as lost.
            let _ = self.io.try_io(Interest::READABLE, || {
                count = self.state.recv((&self.io).into(), buffers, meta)?;
                let is_drained = cfg!(target_os = "linux") && count < buffers.len();
                if is_drained { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
            });
        }
        Poll::Ready(Ok(count))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.io.local_addr()
    }

    fn max_transmit_segments(&self) -> usize {
        self.state.max_gso_segments()
    }

    /// quinn sizes each of its buffers as this many of the largest datagrams.
    fn max_receive_segments(&self) -> usize {
        self.state.gro_segments().min(MAX_READ_BYTES.div_ceil(MAX_DATAGRAM_BYTES.into()))
    }

    fn may_fragment(&self) -> bool {
        self.state.may_fragment()
    }
}

type Wait = Pin<Box<dyn Future<Output = io::Result<()>> + Send + Sync>>;

/// One connection's wait for room to send.
struct Sender {
    socket: Arc<Socket>,
    wait: Option<Wait>,
}

impl UdpPoller for Sender {
    fn poll_writable(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let Self { socket, wait } = self.get_mut();
        if socket.io.try_io(Interest::WRITABLE, || Ok(())).is_err() {
            let socket = socket.clone();
            let writable = async move { socket.io.writable().await };
            ready!(wait.insert(Box::pin(writable)).as_mut().poll(context))?;
        }
        *wait = None;
        Poll::Ready(Ok(()))
    }
}

impl std::fmt::Debug for Sender {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.socket.fmt(formatter)
    }
}
