//! Reading the tree with the rights of a signed-in token, and no others.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use zabra_config::service::Caller;
use zabra_core::{Acl, Client, ClientBuilder, Error, Permissions, Stat, path};

use crate::pages::{Result, unless_hidden};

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

    /// A reader that sees every write made before this call.
    pub async fn of(self: &Arc<Self>, caller: &Caller) -> Result<Reader> {
        let reader = self.log_in(caller)?;
        reader.client.sync().await?;
        Ok(reader)
    }

    fn log_in(self: &Arc<Self>, caller: &Caller) -> Result<Reader> {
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
    /// [`stat`](Self::stat) before showing what it reads.
    pub client: Client,
    user: Option<Arc<str>>,
}

impl Reader {
    /// The node's metadata, if it exists and its ACL lets everyone or the token's holder read it.
    /// The request is issued at once.
    pub fn stat(
        &self,
        path: &str,
    ) -> impl Future<Output = zabra_core::Result<Option<Stat>>> + use<> {
        let (acl, user) = (self.client.acl(path), self.user.clone());
        async move {
            let admits = |Acl { identity, permissions, .. }: &Acl| {
                // Hashes are masked here; the ensemble has checked the login itself.
                let is_holder =
                    identity.scheme == "digest" && identity.id.split(':').next() == user.as_deref();
                permissions.intersects(Permissions::READ)
                    && (is_holder || identity.scheme == "world")
            };
            let found = unless_hidden(acl.await)?;
            Ok(found.filter(|(acl, _)| acl.iter().any(admits)).map(|(_, stat)| stat))
        }
    }

    /// Fails unless the node may be read or does not exist.
    pub async fn require(&self, path: &str) -> Result<()> {
        if self.stat(path).await?.is_some() || self.client.exists(path).await?.is_none() {
            return Ok(());
        }
        Err(Error::Denied { path: path.to_owned() }.into())
    }

    /// As much of `path` as listings could tell the token: up to the first node that it may not read.
    pub async fn visible_part(&self, path: &str) -> Result<String> {
        let mut visible = path;
        for node in std::iter::successors(Some(path), |node| path::parent(node)) {
            if self.stat(node).await?.is_none() {
                visible = node;
            }
        }
        Ok(visible.to_owned())
    }

    /// Those of `items` whose node may be read.
    pub async fn readable<T>(&self, items: Vec<T>, path: fn(&T) -> &str) -> Result<Vec<T>> {
        let checks: Vec<_> = items.iter().map(|item| self.stat(path(item))).collect();
        let mut readable = Vec::new();
        for (item, check) in items.into_iter().zip(checks) {
            readable.extend(check.await?.map(|_| item));
        }
        Ok(readable)
    }
}
