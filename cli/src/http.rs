//! What the commands that serve HTTP share.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use tokio::net::TcpListener;
use zabra_http::Tls;

#[derive(clap::Args)]
pub struct TlsArgs {
    /// Serve HTTPS with this chain of certificates, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The private key of --tls-cert, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl TlsArgs {
    /// Loads the certificate and takes the port. The text is the service's URL.
    pub async fn listen(self, address: SocketAddr) -> Result<(TcpListener, Option<Tls>, String)> {
        let files = self.tls_cert.zip(self.tls_key);
        let tls = files.map(|(cert, key)| Tls::load(&cert, &key)).transpose()?;
        if tls.is_none() && !address.ip().is_loopback() {
            tracing::warn!("tokens and answers cross the network in the clear; give --tls-cert");
        }
        let listener = crate::server::listen(address).await?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr()?);
        Ok((listener, tls, url))
    }
}
