//! A transport whose connections run through cables. Only the dialling side needs it, since it
//! holds up both directions.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use zabra_core::transport::{Connection, Reader, Transport, Writer};

use crate::cable::{Cable, Direction};
use crate::tap::{Tap, Welcomes};

type CableTo = dyn Fn(&str) -> Option<Cable> + Send + Sync;

pub(crate) struct WiredTransport {
    pub inner: Arc<dyn Transport>,
    /// `None` for an address that it may not dial.
    pub cable_to: Box<CableTo>,
    /// Set for a client, whose frames are then tapped.
    pub welcomes: Option<Welcomes>,
}

#[async_trait]
impl Transport for WiredTransport {
    async fn connect(&self, address: &str) -> io::Result<Box<dyn Connection>> {
        let cable =
            (self.cable_to)(address).ok_or_else(|| io::Error::other("no cable leads there"))?;
        cable.opened(Direction::Both).await;
        let inner = Held::new(Arc::from(self.inner.connect(address).await?), &cable);
        Ok(Box::new(WiredConnection { inner, welcomes: self.welcomes.clone() }))
    }
}

/// Something whose drop the other side would hear of, and so waits for the cable.
struct Held<T: Send + 'static> {
    value: Option<T>,
    cable: Cable,
}

impl<T: Send + 'static> Held<T> {
    fn new(value: T, cable: &Cable) -> Self {
        Self { value: Some(value), cable: cable.clone() }
    }

    fn pinned(&mut self) -> Pin<&mut T>
    where
        T: Unpin,
    {
        Pin::new(self.value.as_mut().expect("only the drop takes it"))
    }

    fn get(&self) -> &T {
        self.value.as_ref().expect("only the drop takes it")
    }
}

impl<T: Send + 'static> Drop for Held<T> {
    fn drop(&mut self) {
        let value = self.value.take();
        once_open(&self.cable, move || drop(value));
    }
}

fn once_open(cable: &Cable, act: impl FnOnce() + Send + 'static) {
    match tokio::runtime::Handle::try_current() {
        Ok(runtime) if !cable.is_open(Direction::Out) => {
            let cable = cable.clone();
            runtime.spawn(async move {
                cable.opened(Direction::Out).await;
                act();
            });
        }
        _ => act(),
    }
}

struct WiredConnection {
    inner: Held<Arc<dyn Connection>>,
    welcomes: Option<Welcomes>,
}

impl WiredConnection {
    fn wire(&self, (reader, writer): (Reader, Writer)) -> (Reader, Writer) {
        let cable = &self.inner.cable;
        let tap = self.welcomes.clone().map(|welcomes| (Tap::default(), welcomes));
        let writer =
            WiredWriter { inner: Held::new(writer, cable), tap: tap.is_some().then(Tap::default) };
        (Box::new(WiredReader { inner: Held::new(reader, cable), tap }), Box::new(writer))
    }
}

#[async_trait]
impl Connection for WiredConnection {
    async fn open(&self) -> io::Result<(Reader, Writer)> {
        Ok(self.wire(self.inner.get().open().await?))
    }

    async fn accept(&self) -> io::Result<(Reader, Writer)> {
        match self.inner.get().accept().await {
            Ok(stream) => Ok(self.wire(stream)),
            Err(error) => {
                self.inner.cable.opened(Direction::In).await;
                Err(error)
            }
        }
    }

    fn remote_address(&self) -> SocketAddr {
        self.inner.get().remote_address()
    }

    fn certified_name(&self) -> Option<String> {
        self.inner.get().certified_name()
    }

    fn is_refused(&self) -> bool {
        self.inner.cable.is_open(Direction::Both) && self.inner.get().is_refused()
    }

    fn close(&self) {
        let connection = self.inner.get().clone();
        once_open(&self.inner.cable, move || connection.close());
    }
}

struct WiredReader {
    inner: Held<Reader>,
    tap: Option<(Tap, Welcomes)>,
}

impl AsyncRead for WiredReader {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.inner.cable.poll_open(Direction::In, context));
        let before = buffer.filled().len();
        ready!(self.inner.pinned().poll_read(context, buffer))?;
        let bytes = &buffer.filled()[before..];
        if let Some((tap, welcomes)) = &mut self.tap {
            tap.note_welcome(bytes, welcomes);
        }
        self.inner.cable.count(|traffic| traffic.bytes_received += bytes.len() as u64);
        Poll::Ready(Ok(()))
    }
}

struct WiredWriter {
    inner: Held<Writer>,
    tap: Option<Tap>,
}

impl AsyncWrite for WiredWriter {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.inner.cable.poll_open(Direction::Out, context));
        let written = ready!(self.inner.pinned().poll_write(context, bytes))?;
        let requests = self.tap.as_mut().map_or(0, |tap| tap.count_requests(&bytes[..written]));
        self.inner.cable.count(|traffic| {
            traffic.requests += requests;
            traffic.bytes_sent += written as u64;
        });
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.inner.pinned().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.inner.cable.poll_open(Direction::Out, context));
        self.inner.pinned().poll_shutdown(context)
    }
}
