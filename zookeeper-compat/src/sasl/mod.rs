//! SASL, which here only establishes who a client is: it neither signs nor encrypts.

pub mod digest;
pub mod jaas;
#[cfg(feature = "kerberos")]
mod kerberos;
pub mod principal;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encoding_rs::UTF_8;
use zabra_quic::server::Password;

use self::principal::Shortening;

/// Active Directory's tickets reach 48 KB.
pub const MAX_TOKEN_BYTES: usize = 64 << 10;

/// The JAAS user whom ZooKeeper's manual gives every right.
const SUPER_USER: &str = "super";

/// Where a server finds its users or its Kerberos key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SaslConfig {
    /// The JAAS file. Without one there is no SASL.
    pub jaas: Option<PathBuf>,
    /// Whether a `zoo.cfg` names SASL's provider, and so needs that file.
    pub is_expected: bool,
    /// The section of it that is the server's.
    pub section: String,
    /// The password of the user `super`, in place of the file's.
    pub super_password: Option<Password>,
    /// Kerberos's own settings, if they are not the system's.
    pub krb5_conf: Option<PathBuf>,
    /// How a principal becomes a name in ACLs.
    pub shortening: Shortening,
}

impl Default for SaslConfig {
    fn default() -> Self {
        let (section, shortening) = ("Server".to_owned(), Shortening::default());
        Self {
            jaas: None,
            is_expected: false,
            section,
            super_password: None,
            krb5_conf: None,
            shortening,
        }
    }
}

/// Why SASL cannot be offered.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct SaslError {
    path: PathBuf,
    problem: String,
}

/// What the server's section asks for.
enum Login {
    Passwords(BTreeMap<String, String>),
    Kerberos { keytab: Option<String>, principal: Option<String> },
}

impl SaslConfig {
    /// The variables that the process needs, since the Kerberos library takes these from no
    /// other place.
    ///
    /// # Errors
    /// If the JAAS file cannot be used.
    pub fn environment(&self) -> Result<Vec<(&'static str, OsString)>, SaslError> {
        let login = self.jaas.as_deref().map(|path| self.read(path)).transpose()?;
        let Some(Login::Kerberos { keytab, .. }) = login.filter(|_| cfg!(feature = "kerberos"))
        else {
            return Ok(Vec::new());
        };
        let keytab = keytab.map(|keytab| ("KRB5_KTNAME", keytab.into()));
        let settings = self.krb5_conf.clone().map(|file| ("KRB5_CONFIG", file.into()));
        Ok(keytab.into_iter().chain(settings).collect())
    }

    pub(crate) fn load(&self) -> Result<Option<Mechanism>, SaslError> {
        let Some(path) = &self.jaas else { return Ok(None) };
        let mechanism = match self.read(path)? {
            Login::Passwords(users) => Ok(Mechanism::Digest(Arc::new(users))),
            Login::Kerberos { principal, .. } => self.kerberos(principal.as_deref()),
        };
        mechanism.map(Some).map_err(|problem| SaslError { path: path.clone(), problem })
    }

    #[cfg(feature = "kerberos")]
    fn kerberos(&self, principal: Option<&str>) -> Result<Mechanism, String> {
        let acceptor = kerberos::Acceptor::new(principal, self.shortening.clone())?;
        Ok(Mechanism::Kerberos(Arc::new(acceptor)))
    }

    #[cfg(not(feature = "kerberos"))]
    fn kerberos(&self, _: Option<&str>) -> Result<Mechanism, String> {
        Err("it asks for Kerberos, which this build lacks; build zabra with `--features kerberos`"
            .to_owned())
    }

    fn read(&self, path: &Path) -> Result<Login, SaslError> {
        let refuse = |problem: String| SaslError { path: path.into(), problem };
        let bytes =
            std::fs::read(path).map_err(|error| refuse(format!("cannot read it: {error}")))?;
        let (text, _, is_other_encoding) = UTF_8.decode(&bytes);
        if is_other_encoding {
            let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER));
            let line = line.unwrap_or_default() + 1;
            return Err(refuse(format!(
                "line {line} is not UTF-8; save the file in that encoding"
            )));
        }
        let modules = jaas::section(&text, &self.section);
        let mut modules = modules.map_err(|error| refuse(error.to_string()))?;
        if let Some(module) = modules.iter_mut().find(|it| it.class.ends_with("Krb5LoginModule")) {
            let keytab = module.options.remove("keyTab");
            let principal = module.options.remove("principal").filter(|name| name != "*");
            return Ok(Login::Kerberos { keytab, principal });
        }
        let options = modules.into_iter().flat_map(|module| module.options);
        let mut users: BTreeMap<_, _> = options
            .filter_map(|(key, password)| Some((key.strip_prefix("user_")?.to_owned(), password)))
            .collect();
        if let Some(Password::Text(password)) = &self.super_password {
            users.insert(SUPER_USER.to_owned(), password.clone());
        }
        if users.is_empty() {
            let section = &self.section;
            return Err(refuse(format!("`{section}` has no user; add user_NAME=\"PASSWORD\"")));
        }
        Ok(Login::Passwords(users))
    }
}

/// As in ZooKeeper, a server has one.
pub(crate) enum Mechanism {
    Digest(Arc<BTreeMap<String, String>>),
    #[cfg(feature = "kerberos")]
    Kerberos(Arc<kerberos::Acceptor>),
}

impl Mechanism {
    pub fn begin(&self) -> Result<Exchange, String> {
        Ok(match self {
            Self::Digest(users) => Exchange::Digest(digest::Exchange::new(users.clone())?),
            #[cfg(feature = "kerberos")]
            Self::Kerberos(acceptor) => Exchange::Kerberos(Some(acceptor.begin())),
        })
    }
}

/// The server's answer to one token.
#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// The client must answer this.
    Challenge(Vec<u8>),
    /// The client has proved who it is.
    Proved {
        /// Its name in `sasl:` ACLs.
        name: String,
        /// Whether the mechanism itself makes it a superuser.
        is_super: bool,
        /// The server's last token.
        token: Option<Vec<u8>>,
    },
}

/// One client's login.
pub(crate) enum Exchange {
    Digest(digest::Exchange),
    /// `None` once a step has been abandoned.
    #[cfg(feature = "kerberos")]
    Kerberos(Option<kerberos::Exchange>),
}

impl Exchange {
    /// An error is the cause for the log, and holds no secret.
    pub async fn step(&mut self, token: &[u8]) -> Result<Step, String> {
        match self {
            Self::Digest(exchange) => exchange.step(token),
            #[cfg(feature = "kerberos")]
            Self::Kerberos(place) => {
                let exchange = place.take().ok_or("its login was abandoned")?;
                let (exchange, step) = exchange.step(token.to_vec()).await?;
                *place = Some(exchange);
                Ok(step)
            }
        }
    }
}
