//! The server's side of SASL's GSSAPI mechanism, as RFC 4752 has it, without a security layer.

use std::sync::Arc;

use libgssapi::context::{CtxFlags, SecurityContext, ServerCtx};
use libgssapi::credential::{Cred, CredUsage};
use libgssapi::error::Error;
use libgssapi::name::Name;
use libgssapi::oid::{GSS_MECH_KRB5, GSS_NT_KRB5_PRINCIPAL, OidSet};
use tokio::sync::Semaphore;

use super::Step;
use super::principal::Shortening;

/// The library reads the keytab and writes its replay cache, so each step takes a thread.
const MAX_STEPS_AT_ONCE: usize = 4;
/// The bit for "no security layer", and the largest wrapped message, of which there are none.
const NO_LAYER: [u8; 4] = [1, 0, 0, 0];

pub(crate) struct Acceptor {
    credential: Cred,
    shortening: Shortening,
    default_realm: String,
    turns: Arc<Semaphore>,
}

impl Acceptor {
    /// Without a `principal`, any in the keytab is served.
    pub fn new(principal: Option<&str>, shortening: Shortening) -> Result<Self, String> {
        let parse = |name: &str| Name::new(name.as_bytes(), Some(GSS_NT_KRB5_PRINCIPAL));
        let acquire = || {
            let (name, kerberos) =
                (principal.map(parse).transpose()?, OidSet::singleton(GSS_MECH_KRB5)?);
            Cred::acquire(name.as_ref(), None, CredUsage::Accept, Some(&kerberos))
        };
        let credential = acquire().map_err(|error| {
            format!(
                "cannot use its `keyTab` and `principal` ({}); check them with klist -k",
                one_line(error)
            )
        })?;
        // The library adds the default realm to a name that has none.
        let local = parse("anyone").and_then(|name| name.canonicalize(Some(GSS_MECH_KRB5)));
        let local = local.map(|name| name.to_string()).unwrap_or_default();
        let default_realm = local.split_once('@').unwrap_or_default().1.to_owned();
        let turns = Arc::new(Semaphore::new(MAX_STEPS_AT_ONCE));
        Ok(Self { credential, shortening, default_realm, turns })
    }

    pub fn begin(self: &Arc<Self>) -> Exchange {
        let context = ServerCtx::new(Some(self.credential.clone()));
        Exchange { acceptor: self.clone(), context, has_offered: false }
    }
}

pub(crate) struct Exchange {
    acceptor: Arc<Acceptor>,
    context: ServerCtx,
    has_offered: bool,
}

impl Exchange {
    pub async fn step(mut self, token: Vec<u8>) -> Result<(Self, Step), String> {
        let turn = self.acceptor.turns.clone().acquire_owned().await;
        let step = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            self.advance(&token).map(|step| (self, step))
        });
        step.await.map_err(|_| "the server is stopping")?
    }

    fn advance(&mut self, token: &[u8]) -> Result<Step, String> {
        let refused = |error| format!("Kerberos does not accept it: {}", one_line(error));
        if !self.context.is_complete() {
            if token.is_empty() {
                return Err(
                    "it began another mechanism than Kerberos, such as DIGEST-MD5".to_owned()
                );
            }
            if let Some(reply) = self.context.step(token, None).map_err(refused)? {
                return Ok(Step::Challenge(reply.to_vec()));
            }
        }
        if !std::mem::replace(&mut self.has_offered, true) {
            return Ok(Step::Challenge(
                self.context.wrap(false, &NO_LAYER).map_err(refused)?.to_vec(),
            ));
        }
        // What follows the choice is a name to act as. ZooKeeper passes over it too.
        let choice = self.context.unwrap(token).map_err(refused)?;
        if choice.len() < NO_LAYER.len() || choice[0] != NO_LAYER[0] {
            return Err("it wants Kerberos to sign or encrypt; use TLS for that".to_owned());
        }
        if self.context.flags().map_err(refused)?.contains(CtxFlags::GSS_C_ANON_FLAG) {
            return Err("its Kerberos ticket is anonymous".to_owned());
        }
        let principal = self.context.source_name().and_then(|name| name.display_name());
        let principal = String::from_utf8(principal.map_err(refused)?.to_vec());
        let principal = principal.map_err(|_| "its principal is not UTF-8")?;
        let name = self.acceptor.shortening.apply(&principal, &self.acceptor.default_realm);
        Ok(Step::Proved { name, is_super: false, token: None })
    }
}

fn one_line(error: Error) -> String {
    error.to_string().split_whitespace().collect::<Vec<_>>().join(" ")
}
