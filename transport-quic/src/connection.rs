//! A QUIC connection as the core sees it, with errors that name their cause.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use async_trait::async_trait;
use quinn::{ConnectionError, ReadError, RecvStream, SendStream, TransportErrorCode, WriteError};
use rustls::AlertDescription;
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use zabra_core::transport::{Connection, Reader, Writer};

use crate::budget::{Budget, Inflow, Outflow};
use crate::dial::{Link, canonical};
use crate::remote::Probe;
use crate::tuning::Callers;
use crate::verify::name_in;

pub(crate) struct QuicConnection {
    connection: quinn::Connection,
    probe: Option<Arc<Probe>>,
    probes_as_it_sends: bool,
    /// Whether a CA vouched for the other side's certificate, if it showed one.
    is_verified: bool,
    budget: Option<Arc<Budget>>,
}

impl QuicConnection {
    pub fn new(
        connection: quinn::Connection,
        probe: Option<Probe>,
        callers: Callers,
        is_verified: bool,
        budget: Option<Arc<Budget>>,
    ) -> Self {
        // Beyond loopback, Linux refuses six datagrams and then only one a second. A busy link would
        // spend those six on its own packets, so a link between servers sends probes among them.
        let probes_as_it_sends =
            callers == Callers::Peers && !canonical(connection.remote_address()).ip().is_loopback();
        Self { connection, probe: probe.map(Arc::new), probes_as_it_sends, is_verified, budget }
    }

    fn halves(&self, (stream, receive): (SendStream, RecvStream)) -> (Reader, Writer) {
        if stream.id().index() == 0 {
            // This fails only on a stream that has ended, which its first write reports.
            let _ = stream.set_priority(1);
        }
        let probe = self.probe.clone().filter(|_| self.probes_as_it_sends);
        let inflow = self.budget.clone().map(|it| Inflow::new(self.connection.clone(), it));
        let outflow = self.budget.clone().map(|it| Outflow::new(self.connection.clone(), it));
        let receiving = Receiving { stream: receive, inflow };
        (Box::new(receiving), Box::new(Sending { stream, probe, outflow }))
    }
}

#[async_trait]
impl Connection for QuicConnection {
    async fn open(&self) -> io::Result<(Reader, Writer)> {
        Ok(self.halves(self.connection.open_bi().await.map_err(|error| explain(&error))?))
    }

    async fn accept(&self) -> io::Result<(Reader, Writer)> {
        Ok(self.halves(self.connection.accept_bi().await.map_err(|error| explain(&error))?))
    }

    fn remote_address(&self) -> SocketAddr {
        canonical(self.connection.remote_address())
    }

    fn certified_name(&self) -> Option<String> {
        name_in(&self.certificate().filter(|_| self.is_verified)?)
    }

    fn is_refused(&self) -> bool {
        self.probe.as_deref().is_some_and(Probe::is_refused)
    }

    fn close(&self) {
        self.connection.close(0u32.into(), b"");
    }
}

impl Link for QuicConnection {
    fn certificate(&self) -> Option<CertificateDer<'static>> {
        let identity = self.connection.peer_identity()?;
        identity.downcast_ref::<Vec<CertificateDer<'static>>>()?.first().cloned()
    }
}

/// This side did not accept the other's certificate.
pub(crate) fn distrust(reason: impl Display) -> io::Error {
    let message = format!("it is not trusted ({reason}); check that both sides use one CA");
    io::Error::new(ErrorKind::PermissionDenied, message)
}

/// The other side ended the handshake with `alert`.
pub(crate) fn rejection(alert: AlertDescription, reason: &str) -> io::Error {
    let message = match alert {
        AlertDescription::NoApplicationProtocol => {
            "it speaks another protocol; check the port (clients and peers each have their own) \
             and the versions"
                .to_owned()
        }
        AlertDescription::CertificateRequired => {
            "it requires a certificate; give one from its CA (ZABRA_CERT, ZABRA_KEY)".to_owned()
        }
        _ => format!("it rejected our certificate ({reason:?}); use one from its CA"),
    };
    io::Error::new(ErrorKind::PermissionDenied, message)
}

/// Says why a connection ended and, where the user can act, what to do.
pub(crate) fn explain(error: &ConnectionError) -> io::Error {
    let is_tls = |code: TransportErrorCode| u64::from(code) >> 8 == 1;
    let (kind, message) = match error {
        ConnectionError::TransportError(ours) if is_tls(ours.code) => {
            return distrust(&ours.reason);
        }
        ConnectionError::ConnectionClosed(theirs) => match theirs.error_code {
            TransportErrorCode::CONNECTION_REFUSED => {
                (ErrorKind::ConnectionRefused, "it is full or stopping; try again".to_owned())
            }
            code if is_tls(code) => {
                let alert = AlertDescription::from(u64::from(code) as u8);
                return rejection(alert, &String::from_utf8_lossy(&theirs.reason));
            }
            _ => (ErrorKind::ConnectionAborted, "it aborted the connection".to_owned()),
        },
        ConnectionError::ApplicationClosed(_) => {
            (ErrorKind::ConnectionAborted, "it closed the connection".to_owned())
        }
        ConnectionError::Reset => {
            (ErrorKind::ConnectionReset, "it restarted, or forgot the connection".to_owned())
        }
        ConnectionError::TimedOut => {
            (ErrorKind::TimedOut, "it went silent; check that UDP gets through".to_owned())
        }
        other => (ErrorKind::ConnectionAborted, format!("the connection ended: {other}")),
    };
    io::Error::new(kind, message)
}

struct Receiving {
    stream: RecvStream,
    inflow: Option<Inflow>,
}

impl AsyncRead for Receiving {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        ready!(self.stream.poll_read_buf(context, buffer)).map_err(|error| match error {
            ReadError::ConnectionLost(cause) => explain(&cause),
            other => other.into(),
        })?;
        if let Some(inflow) = &mut self.inflow {
            inflow.note_read(room - buffer.remaining());
        }
        Poll::Ready(Ok(()))
    }
}

struct Sending {
    stream: SendStream,
    probe: Option<Arc<Probe>>,
    outflow: Option<Outflow>,
}

impl AsyncWrite for Sending {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, probe, outflow } = &mut *self;
        if let Some(probe) = probe {
            probe.send();
        }
        let written = match outflow {
            Some(outflow) => outflow.poll_write(stream, context, bytes),
            None => SendStream::poll_write(Pin::new(stream), context, bytes),
        };
        written.map_err(|error| match error {
            WriteError::ConnectionLost(cause) => explain(&cause),
            other => other.into(),
        })
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
