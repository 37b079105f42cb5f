//! Whom to trust, and how to prove oneself.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use crate::{Error, Result};

/// Whom to trust, and how to prove oneself.
///
/// Traffic is always encrypted. Without a CA nobody is authenticated, so only loopback addresses
/// are allowed. The files are PEM. When they change, new connections use them within a second.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Security {
    pub(crate) ca: Option<PathBuf>,
    pub(crate) certificate_and_key: Option<(PathBuf, PathBuf)>,
    pub(crate) is_insecure: bool,
}

impl Security {
    /// No CA and no certificate: loopback addresses only.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads `ZABRA_CA`, `ZABRA_CERT`, `ZABRA_KEY` and `ZABRA_INSECURE`. Empty means unset.
    ///
    /// # Errors
    /// [`Error::Setting`] if a certificate lacks its key or the reverse, or if `ZABRA_INSECURE`
    /// is neither true nor false.
    pub fn from_env() -> Result<Self> {
        Self::from_variables(|name| env::var_os(name))
    }

    /// Trusts only the servers that the CA in this file has certified. The file may hold several
    /// CAs. Any server of the ensemble may answer at any address, so give each ensemble its own CA.
    pub fn ca(mut self, file: impl Into<PathBuf>) -> Self {
        self.ca = Some(file.into());
        self
    }

    /// Shows this certificate. Its first DNS name is the identity that `x509` ACL entries match.
    pub fn certificate(mut self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.certificate_and_key = Some((certificate.into(), key.into()));
        self
    }

    /// Allows any address without a CA, and logs a warning. Whoever can reach the network can
    /// then pose as a server. With a CA this changes nothing.
    pub fn danger_insecure(mut self, is_insecure: bool) -> Self {
        self.is_insecure = is_insecure;
        self
    }

    #[cfg(any(test, feature = "server"))]
    pub(crate) fn allows(&self, address: std::net::SocketAddr) -> bool {
        !self.is_loopback_only() || address.ip().to_canonical().is_loopback()
    }

    pub(crate) fn is_loopback_only(&self) -> bool {
        self.ca.is_none() && !self.is_insecure
    }

    pub(crate) fn files(&self) -> Vec<PathBuf> {
        let own = self.certificate_and_key.iter().flat_map(|(chain, key)| [chain, key]);
        self.ca.iter().chain(own).cloned().collect()
    }

    pub(crate) fn warn_if_insecure(&self) {
        if self.is_insecure && self.ca.is_none() {
            tracing::warn!(
                "insecure: anyone on the network can pose as a server; set a CA to prevent it"
            );
        }
    }

    fn from_variables(lookup: impl Fn(&str) -> Option<OsString>) -> Result<Self> {
        let variable = |name| lookup(name).filter(|value| !value.is_empty());
        let certificate_and_key = match (variable("ZABRA_CERT"), variable("ZABRA_KEY")) {
            (Some(certificate), Some(key)) => Some((certificate.into(), key.into())),
            (None, None) => None,
            _ => return Err(Error::setting("ZABRA_CERT and ZABRA_KEY go together; set both")),
        };
        let insecure = variable("ZABRA_INSECURE").unwrap_or_default();
        let is_insecure = match insecure.to_string_lossy().trim().to_lowercase().as_str() {
            "1" | "true" | "yes" | "on" => true,
            "" | "0" | "false" | "no" | "off" => false,
            other => {
                return Err(Error::setting(format!(
                    "ZABRA_INSECURE is {other:?}; set it to true or false"
                )));
            }
        };
        Ok(Self { ca: variable("ZABRA_CA").map(PathBuf::from), certificate_and_key, is_insecure })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[(&str, &str)]) -> Result<Security> {
        Security::from_variables(|name| {
            variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.into())
        })
    }

    #[test]
    fn variables_give_the_same_settings_as_calls() {
        assert_eq!(read(&[("ZABRA_CA", ""), ("ZABRA_INSECURE", "0")]).unwrap(), Security::new());
        let all = [
            ("ZABRA_CA", "ca"),
            ("ZABRA_CERT", "cert"),
            ("ZABRA_KEY", "key"),
            ("ZABRA_INSECURE", " True\r"),
        ];
        let expected = Security::new().ca("ca").certificate("cert", "key").danger_insecure(true);
        assert_eq!(read(&all).unwrap(), expected);
    }

    #[test]
    fn a_bad_variable_is_named() {
        for name in ["ZABRA_CERT", "ZABRA_KEY", "ZABRA_INSECURE"] {
            assert!(read(&[(name, "maybe")]).unwrap_err().to_string().contains(name));
        }
    }

    #[test]
    fn only_a_ca_or_the_insecure_setting_leads_beyond_loopback() {
        let allows = |security: Security, address: &str| security.allows(address.parse().unwrap());
        for address in ["127.0.0.1:1", "127.9.9.9:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert!(allows(Security::new(), address));
        }
        for address in ["192.0.2.1:1", "0.0.0.0:1", "[::]:1", "[::ffff:192.0.2.1]:1"] {
            assert!(!allows(Security::new(), address));
            assert!(allows(Security::new().ca("ca"), address));
            assert!(allows(Security::new().danger_insecure(true), address));
        }
    }
}
