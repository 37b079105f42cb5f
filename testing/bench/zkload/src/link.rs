//! One connection, plain or with TLS.

use std::future::poll_fn;
use std::io::{Error, ErrorKind, Result};
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

pub type Tls = Arc<ClientConfig>;

/// TLS that trusts the certificates in a PEM file.
pub fn trusting(file: &str) -> Result<Tls> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_file_iter(file).map_err(Error::other)? {
        roots.add(certificate.map_err(Error::other)?).map_err(Error::other)?;
    }
    if roots.is_empty() {
        return Err(Error::other("it holds no certificate"));
    }
    // The cipher that zabra's own client prefers, so that both loads pay for the same.
    let cipher_suites = vec![ring::cipher_suite::TLS13_AES_128_GCM_SHA256];
    #[allow(deprecated, reason = "ring is the one provider that zabra links")]
    let provider = Arc::new(CryptoProvider { cipher_suites, ..ring::default_provider() });
    let builder = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(Error::other)?;
    Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()))
}

pub enum Link {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

impl Link {
    pub async fn connect(host: SocketAddr, tls: Option<Tls>) -> Result<Self> {
        let stream = TcpStream::connect(host).await?;
        stream.set_nodelay(true)?;
        let Some(tls) = tls else { return Ok(Self::Plain(stream)) };
        let handshake = Box::pin(TlsConnector::from(tls).connect(host.ip().into(), stream));
        Ok(Self::Tls(Box::new(handshake.await?)))
    }

    pub async fn send(&mut self, output: &[u8]) -> Result<()> {
        match self {
            Self::Plain(stream) => stream.write_all(output).await,
            Self::Tls(stream) => {
                stream.write_all(output).await?;
                stream.flush().await
            }
        }
    }

    /// Makes one write or one read, so that a full send buffer never blocks reading.
    pub async fn exchange(&mut self, output: &mut Vec<u8>, input: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Plain(stream) => {
                let (mut reader, mut writer) = stream.split();
                tokio::select! {
                    biased;
                    written = writer.write(output), if !output.is_empty() => {
                        output.drain(..written?);
                        Ok(())
                    }
                    read = reader.read_buf(input) => require_open(read),
                }
            }
            Self::Tls(stream) => {
                poll_fn(|context| {
                    if !output.is_empty()
                        && let Poll::Ready(written) =
                            Pin::new(&mut *stream).poll_write(context, output)?
                    {
                        output.drain(..written);
                        return Poll::Ready(Ok(()));
                    }
                    // TLS holds back what the socket had no room for, and reading does not send it.
                    let _ = Pin::new(&mut *stream).poll_flush(context)?;
                    pin!(stream.read_buf(input)).poll(context).map(require_open)
                })
                .await
            }
        }
    }
}

fn require_open(read: Result<usize>) -> Result<()> {
    if read? == 0 { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
}
