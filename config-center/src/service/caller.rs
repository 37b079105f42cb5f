//! Who is asking, and what they may do.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{ConnectInfo, FromRequestParts};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;
use zabra_core::{ConnectionState, Identity, SessionInfo};

use super::failure::Failure;
use super::{LOCKED_OUT, Shared};
use crate::access::{Access, StoredToken, TOKEN_CONTEXT};
use crate::{Grant, Right, Scope, Store, Token, layout};

/// How far the time in an Apollo client's signature may be from ours.
const SIGNATURE_TOLERANCE_MILLIS: u64 = 60_000;

/// The holder of a request's token. As an argument of a handler that is
/// [merged](super::Service::merge) into the service, it refuses requests without a valid one.
///
/// While there are no tokens, every caller may do everything.
#[derive(Clone)]
pub struct Caller {
    shared: Arc<Shared>,
    holder: Option<StoredToken>,
    text: Option<String>,
}

impl Caller {
    /// The token's name and rights; `None` while access control is off.
    pub fn token(&self) -> Option<&Token> {
        self.holder.as_ref().map(|holder| &holder.token)
    }

    /// Whether the caller may do everything.
    pub fn is_admin(&self) -> bool {
        self.token().is_none_or(|token| token.admin)
    }

    /// Whether the caller has `right` on `scope`.
    pub fn may(&self, right: Right, scope: &Scope) -> bool {
        self.token().is_none_or(|token| token.allows(right, scope))
    }

    /// The token as a user and password. A client of the ensemble that logs in with them can
    /// read exactly the nodes that the token may.
    pub fn login(&self) -> Option<(&str, &str)> {
        self.text.as_ref()?.split_once(':')
    }

    /// The ensemble's sessions, asked for with the service's own login. `None` unless the caller
    /// is an admin.
    ///
    /// # Errors
    /// [`Denied`](zabra_core::Error::Denied) if the ensemble has a superuser, and the service is not it.
    ///
    /// # Cancel safety
    /// It changes nothing.
    pub async fn sessions(&self) -> Option<zabra_core::Result<Vec<SessionInfo>>> {
        match self.is_admin() {
            true => Some(self.shared.client.admin().sessions().await),
            false => None,
        }
    }

    pub(super) fn require(&self, right: Right, scope: &Scope) -> Result<(), Failure> {
        if self.may(right, scope) {
            return Ok(());
        }
        let grant = format!("{}:{scope}", right.name());
        self.audit_denial(scope.to_string(), right.name());
        Err(Failure::forbidden(format!("this token lacks the grant {grant}; ask an admin for one")))
    }

    /// Only a grant on every environment also covers one that is made meanwhile.
    pub(super) fn require_whole_app(&self, app: &str) -> Result<(), Failure> {
        if self.may_publish_whole_app(app) {
            return Ok(());
        }
        self.audit_denial(app.to_owned(), "publish");
        Err(Failure::forbidden(format!(
            "this token lacks the grant publish:{app}/*; ask an admin for one"
        )))
    }

    pub(super) fn may_publish_whole_app(&self, app: &str) -> bool {
        let covers = |it: &Grant| {
            it.right == Right::Publish && [app, "*"].contains(&&*it.app) && it.env == "*"
        };
        self.token().is_none_or(|token| token.admin || token.grants.iter().any(covers))
    }

    /// `subject` is what the audit trail says was asked for.
    pub(super) fn require_admin(&self, subject: &str) -> Result<(), Failure> {
        if self.is_admin() {
            return Ok(());
        }
        self.audit_denial(subject.to_owned(), "admin");
        Err(Failure::forbidden("this takes an admin's token"))
    }

    /// The refusal does not wait for the ensemble.
    fn audit_denial(&self, subject: String, what: &'static str) {
        let store = self.store();
        tokio::spawn(async move { store.audit_denial(&subject, what).await.ok() });
    }

    /// The store, with the caller as its author.
    pub(super) fn store(&self) -> Store {
        let store = self.shared.store.clone();
        self.token().into_iter().fold(store, |store, token| store.author(&token.name))
    }

    /// Ends when the service stops or the token is revoked, for requests that stay open.
    pub(super) async fn dismissed(&self) {
        let mut access = self.shared.access.clone();
        let revoked = access.wait_for(|access| {
            let is_known =
                |holder: &StoredToken| access.tokens.tokens.iter().any(|it| it.hash == holder.hash);
            access.is_locked_out || !self.holder.as_ref().map_or(!access.tokens.is_on(), is_known)
        });
        self.shared.stopping.run_until_cancelled(async { drop(revoked.await) }).await;
    }

    pub(super) async fn identify(parts: &Parts) -> Result<Self, Failure> {
        let shared = parts.extensions.get::<Arc<Shared>>().cloned();
        let shared =
            shared.ok_or_else(|| Failure::unavailable("this route is outside the service"))?;
        let proof = Proof::of(parts);
        let known = {
            let access = shared.access.borrow();
            if access.is_locked_out {
                return Err(Failure::unavailable(LOCKED_OUT));
            }
            if !access.tokens.is_on() {
                return Ok(Self { shared: shared.clone(), holder: None, text: None });
            }
            proof.as_ref().and_then(|proof| proof.holder(&access.tokens, &shared))
        };
        let holder = match (known, &proof) {
            // A token may be used the moment it is made, before its event gets here.
            (None, Some(proof)) if shared.client.state() == ConnectionState::Connected => {
                proof.holder(&Box::pin(Access::read(&shared.client)).await?, &shared)
            }
            (known, _) => known,
        };
        if holder.is_none() {
            // Neither the text nor the path is kept: a stranger chooses them, and the text may be
            // a mistyped secret.
            if proof.is_some()
                && let Some(ConnectInfo(peer)) = parts.extensions.get::<ConnectInfo<SocketAddr>>()
            {
                let stranger = Self { shared, holder: None, text: None };
                stranger.audit_denial(peer.ip().to_canonical().to_string(), "sign in");
            }
            let message = match proof {
                Some(Proof::Token(_)) => "this token is wrong or was revoked; ask an admin for one",
                Some(Proof::Signature { .. }) => {
                    "this signature fits no Apollo access key; check the key and the client's clock"
                }
                None => "send a token, as `Authorization: Bearer NAME:SECRET`",
            };
            return Err(Failure::new(StatusCode::UNAUTHORIZED, "unauthorized", message));
        }
        let text = if let Some(Proof::Token(text)) = proof { Some(text) } else { None };
        Ok(Self { shared, holder, text })
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Response> {
        Self::identify(parts).await.map_err(IntoResponse::into_response)
    }
}

impl fmt::Debug for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Caller").field(&self.token()).finish()
    }
}

pub(crate) enum Proof {
    Token(String),
    Signature { signed: String, signature: Vec<u8> },
}

impl Proof {
    pub(crate) fn of(parts: &Parts) -> Option<Self> {
        let text = |name: &str| str::from_utf8(parts.headers.get(name)?.as_bytes()).ok();
        let (scheme, value) = text(header::AUTHORIZATION.as_str())?.split_once(' ')?;
        let value = value.trim();
        match scheme.to_ascii_lowercase().as_str() {
            "bearer" => Some(Self::Token(value.to_owned())),
            "basic" => String::from_utf8(BASE64_STANDARD.decode(value).ok()?).ok().map(Self::Token),
            // A signature does not cover the method or the body, so it is good for reading only.
            "apollo" if parts.method.is_safe() => {
                let time = text("timestamp")?;
                let is_recent =
                    time.parse::<u64>().ok()?.abs_diff(layout::now()) <= SIGNATURE_TOLERANCE_MILLIS;
                let signature = BASE64_STANDARD.decode(value.rsplit_once(':')?.1).ok()?;
                // One that is out of date fits no key.
                let signature = if is_recent { signature } else { Vec::new() };
                Some(Self::Signature {
                    signed: format!("{time}\n{}", parts.uri.path_and_query()?),
                    signature,
                })
            }
            _ => None,
        }
    }

    fn holder(&self, access: &Access, shared: &Shared) -> Option<StoredToken> {
        let mut tokens = access.tokens.iter();
        let holder = match self {
            Self::Token(text) => {
                let hash = Identity::digest(text).id;
                tokens.find(|stored| stored.hash == hash)
            }
            Self::Signature { signed, signature } => tokens.find(|stored| {
                let open = |sealed: &String| shared.keys.open(sealed, TOKEN_CONTEXT).ok();
                stored.sealed.as_ref().and_then(open).is_some_and(|secret| {
                    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &secret);
                    hmac::verify(&key, signed.as_bytes(), signature).is_ok()
                })
            }),
        };
        holder.cloned()
    }
}
