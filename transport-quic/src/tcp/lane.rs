//! One stream: a task that moves its bytes, and the end that all streams of a connection share.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;
use zabra_core::transport::{Reader, Writer};

use crate::connection::{distrust, rejection};

/// What a stream holds in each direction, beyond the buffers of TLS and the kernel.
pub(crate) const PIPE_BYTES: usize = 64 << 10;
/// One TLS record.
const MAX_COPY_BYTES: usize = 16 << 10;

pub(crate) type Lane = (Reader, Writer);

/// A connection ends as a whole, for the first cause that any of its streams meets.
#[derive(Default)]
pub(crate) struct Life {
    end: CancellationToken,
    cause: OnceLock<io::Error>,
}

impl Life {
    /// One that also ends when `port` is cancelled.
    #[cfg(feature = "server")]
    pub fn within(port: &CancellationToken) -> Self {
        Self { end: port.child_token(), cause: OnceLock::new() }
    }

    /// Hands `stream` to a task. TLS keeps what the socket cannot take yet until it is flushed,
    /// and a QUIC stream needs no flush, so the task does that. It holds `slot` while it runs.
    pub fn carry(
        self: &Arc<Self>,
        mut stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        pipe_bytes: usize,
        slot: Option<OwnedSemaphorePermit>,
    ) -> Lane {
        let (near, mut far) = tokio::io::duplex(pipe_bytes);
        let (life, size) = (self.clone(), pipe_bytes.min(MAX_COPY_BYTES));
        tokio::spawn(async move {
            let _slot = slot;
            let copy = tokio::io::copy_bidirectional_with_sizes(&mut stream, &mut far, size, size);
            // The end comes first, or a closed connection could pass for a finished stream.
            tokio::select! {
                biased;
                () = life.end.cancelled() => {}
                copied = copy => if let Err(error) = copied {
                    let _ = life.cause.set(explain(&error));
                    life.close();
                },
            }
        });
        let (reader, writer) = tokio::io::split(near);
        (Box::new(Half(reader, self.clone())), Box::new(Half(writer, self.clone())))
    }

    pub fn close(&self) {
        self.end.cancel();
    }

    /// Waits for the end, and gives its cause.
    pub async fn ended(&self) -> io::Error {
        self.end.cancelled().await;
        self.cause()
    }

    fn cause(&self) -> io::Error {
        match self.cause.get() {
            Some(cause) => io::Error::new(cause.kind(), cause.to_string()),
            None => io::Error::new(ErrorKind::ConnectionAborted, "the connection was closed"),
        }
    }
}

/// Says why a connection ended, in the words that QUIC's errors get.
pub(super) fn explain(error: &io::Error) -> io::Error {
    let aborted = |message: String| io::Error::new(ErrorKind::ConnectionAborted, message);
    match (error.get_ref().and_then(|inner| inner.downcast_ref()), error.kind()) {
        (Some(&rustls::Error::AlertReceived(alert)), _) => rejection(alert, &format!("{alert:?}")),
        (Some(ours @ rustls::Error::InvalidCertificate(_)), _) => distrust(ours),
        (_, ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe) => {
            aborted("it closed the connection".to_owned())
        }
        _ => aborted(format!("the connection ended: {error}")),
    }
}

/// One direction of the pipe, which tells a broken connection from a finished stream.
struct Half<T>(T, Arc<Life>);

impl<T: AsyncRead + Unpin> AsyncRead for Half<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        ready!(Pin::new(&mut self.0).poll_read(context, buffer))?;
        let is_broken = room > 0 && buffer.remaining() == room && self.1.end.is_cancelled();
        Poll::Ready(if is_broken { Err(self.1.cause()) } else { Ok(()) })
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Half<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes).map_err(|_| self.1.cause())
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
