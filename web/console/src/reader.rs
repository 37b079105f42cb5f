//! Reading the tree with the rights of a signed-in token, and no others.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use zabra_config::service::Caller;
use zabra_core::{Acl, Client, ClientBuilder, Error, Permissions, path};

use crate::pages::{MAX_ROWS, Result, unless_hidden};

/// A token's requests share one session for this long.
const SESSION_LIFE: Duration = Duration::from_secs(60);

type Login = Option<(String, String)>;

pub struct Readers {
    builder: ClientBuilder,
    clients: Mutex<HashMap<Login, Client>>,
}

impl Readers {
    /// `builder` must have no login.
    pub fn new(builder: ClientBuilder) -> Self {
        Self { builder, clients: Mutex::default() }
    }

    pub fn of(self: &Arc<Self>, caller: &Caller) -> Result<Reader> {
        let login = caller.login().map(|(user, password)| (user.to_owned(), password.to_owned()));
        let user = login.as_ref().map(|(user, _)| user.as_str().into());
        let mut clients = self.clients.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = clients.get(&login) {
            return Ok(Reader { client: client.clone(), user });
        }
        let log_in = |builder: ClientBuilder, (user, password): &(String, String)| {
            builder.login(user, password)
        };
        let client = login.iter().fold(self.builder.clone(), log_in).connect_lazily()?;
        clients.insert(login.clone(), client.clone());
        let readers = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep(SESSION_LIFE).await;
            readers.clients.lock().unwrap_or_else(PoisonError::into_inner).remove(&login);
        });
        Ok(Reader { client, user })
    }
}

pub struct Reader {
    /// Logged in with the token. It also has this process's address and certificate, so check
    /// [`may_read`](Self::may_read) before showing what it reads.
    pub client: Client,
    user: Option<Arc<str>>,
}

impl Reader {
    /// Whether the node exists, and its ACL lets everyone or the token's holder read it. The
    /// request is issued at once.
    pub fn may_read(&self, path: &str) -> impl Future<Output = zabra_core::Result<bool>> + use<> {
        let (acl, user) = (self.client.acl(path), self.user.clone());
        async move {
            let admits = |Acl { identity, permissions, .. }: &Acl| {
                // Hashes are masked here; the ensemble has checked the login itself.
                let is_holder =
                    identity.scheme == "digest" && identity.id.split(':').next() == user.as_deref();
                permissions.intersects(Permissions::READ)
                    && (is_holder || identity.scheme == "world")
            };
            Ok(unless_hidden(acl.await)?.is_some_and(|(acl, _)| acl.iter().any(admits)))
        }
    }

    /// Fails unless the node may be read or does not exist.
    pub async fn require(&self, path: &str) -> Result<()> {
        if self.may_read(path).await? || self.client.exists(path).await?.is_none() {
            return Ok(());
        }
        Err(Error::Denied { path: path.to_owned() }.into())
    }

    /// Those of the first [`MAX_ROWS`] of `items` whose child of `parent` may be read.
    pub async fn readable<'a, T: Sync>(
        &self,
        parent: &str,
        items: &'a [T],
        name: fn(&T) -> &str,
    ) -> Result<Vec<&'a T>> {
        let mut checks = Vec::new();
        for item in items.iter().take(MAX_ROWS) {
            checks.push((item, self.may_read(&path::join(parent, name(item)))));
        }
        let mut readable = Vec::new();
        for (item, check) in checks {
            readable.extend(check.await?.then_some(item));
        }
        Ok(readable)
    }
}
