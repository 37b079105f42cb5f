//! The choice between QUIC and TLS over TCP.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// How to reach a server. A session has the same guarantees on each, and can move between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Route {
    /// QUIC, or TLS over TCP if QUIC is refused or has no answer in a quarter of a second.
    /// Each new connection chooses afresh.
    #[default]
    Auto,
    /// QUIC alone.
    Quic,
    /// TLS over TCP alone.
    Tcp,
}

impl Route {
    pub(crate) fn from_env() -> Result<Self> {
        let text = std::env::var_os("ZABRA_TRANSPORT").unwrap_or_default();
        let route = text.to_string_lossy().parse();
        route.map_err(|error| Error::setting(format!("ZABRA_TRANSPORT: {error}")))
    }
}

impl FromStr for Route {
    type Err = Error;

    /// Reads `auto`, `quic` or `tcp`. Empty text is `auto`, as an unset variable is.
    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "" | "auto" => Ok(Self::Auto),
            "quic" => Ok(Self::Quic),
            "tcp" => Ok(Self::Tcp),
            _ => Err(Error::setting(format!("{text:?} is no transport; write auto, quic or tcp"))),
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => "auto",
            Self::Quic => "quic",
            Self::Tcp => "tcp",
        })
    }
}
