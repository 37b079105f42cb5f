//! The application's side: reading an environment, and answering for each release.

mod answers;
pub(crate) mod cache;
mod subscription;
mod watch;

use std::fmt::Display;
use std::net::IpAddr;
use std::path::PathBuf;

pub use cache::replace_file;
use serde::de::DeserializeOwned;
pub use subscription::Follower;
pub use watch::Watch;
use zabra_core::Client;

use crate::canary::check_label;
use crate::feed::State;
use crate::limits::{MAX_AUDIENCE_ENTRIES, MAX_NAME_BYTES};
use crate::scope::check_file_name;
use crate::{Error, Instance, Keys, Result, Scope, Snapshot};

/// One instance's view of one environment.
///
/// Under access control, log the client in with a token: `ClientBuilder::login(NAME, SECRET)`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    client: Client,
    scope: Scope,
    instance: Instance,
    keys: Keys,
    cache_dir: Option<PathBuf>,
}

impl Config {
    /// A view of `scope`, which is written `APP/ENV`.
    ///
    /// # Errors
    /// [`Error::BadInput`].
    pub fn new(client: &Client, scope: &str) -> Result<Self> {
        let name = std::env::var("HOSTNAME").unwrap_or_default();
        Ok(Self {
            client: client.clone(),
            scope: scope.parse()?,
            instance: Instance { name, ..Instance::default() },
            keys: Keys::default(),
            cache_dir: None,
        })
    }

    /// Names the instance in receipts, and fixes its place in a canary's percentage.
    /// Default: `$HOSTNAME`, or else its address.
    pub fn instance(mut self, name: impl Into<String>) -> Self {
        self.instance.name = name.into();
        self
    }

    /// Adds a label that canaries can choose the instance by.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.instance.labels.push(label.into());
        self
    }

    /// The address that canaries know the instance by. Default: the one that the ensemble sees.
    pub fn address(mut self, address: IpAddr) -> Self {
        self.instance.address = Some(address);
        self
    }

    /// The keys that open secrets.
    pub fn keys(mut self, keys: Keys) -> Self {
        self.keys = keys;
        self
    }

    /// Keeps each watch's last good release in this directory. A watch starts from there if the
    /// ensemble does not answer within two seconds, or has a release that the watch rejects.
    /// To start with the ensemble down, make the client with `connect_lazily`.
    pub fn cache_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.cache_dir = Some(directory.into());
        self
    }

    /// The values of one file as a `T`, kept current. See [`Snapshot::parse`] for how they fit.
    ///
    /// # Errors
    /// Unless the cache has a good value: [`Error::NoFile`], [`Error::Invalid`], [`Error::Key`]
    /// or [`Error::Client`]; [`Error::Unreadable`] if the cache is needed and is damaged.
    ///
    /// # Cancel safety
    /// Dropping the future leaves nothing behind.
    pub async fn watch<T>(&self, name: &str) -> Result<Watch<T>>
    where
        T: DeserializeOwned + Send + Sync + 'static,
    {
        self.watch_checked(name, |_| Ok::<(), String>(())).await
    }

    /// As [`watch`](Self::watch), but a value is rejected unless `check` accepts it. The
    /// check's error is the reason in the receipt.
    ///
    /// # Errors
    /// Also [`Error::Rejected`].
    pub async fn watch_checked<T, E: Display>(
        &self,
        name: &str,
        check: impl Fn(&T) -> Result<(), E> + Send + Sync + 'static,
    ) -> Result<Watch<T>>
    where
        T: DeserializeOwned + Send + Sync + 'static,
    {
        let file = name.to_owned();
        let read = move |snapshot: &Snapshot| {
            let value = snapshot.parse(&file)?;
            check(&value).map_err(|reason| rejection(snapshot, reason))?;
            Ok(value)
        };
        Watch::start(self, Some(name), Box::new(read)).await
    }

    /// A value that `read` makes from several files, kept current. They are always of one
    /// release. A cache directory serves one such watch for each environment.
    ///
    /// # Errors
    /// As for [`watch_checked`](Self::watch_checked).
    pub async fn watch_all<T: Send + Sync + 'static, E: Display>(
        &self,
        read: impl Fn(&Snapshot) -> Result<T, E> + Send + Sync + 'static,
    ) -> Result<Watch<T>> {
        let read = move |it: &Snapshot| read(it).map_err(|reason| rejection(it, reason));
        Watch::start(self, None, Box::new(read)).await
    }

    /// Follows the releases, for an application that takes time to apply one, and gives its own
    /// verdict. `file` is the one that it reads, if it does not read them all.
    ///
    /// # Errors
    /// [`Error::BadInput`]. A failure to reach the ensemble comes from [`Follower::next`].
    pub fn follow(&self, file: Option<&str>) -> Result<Follower> {
        file.map(check_file_name).transpose()?;
        let Instance { name, labels, .. } = &self.instance;
        if name.len() > MAX_NAME_BYTES || labels.len() > MAX_AUDIENCE_ENTRIES {
            let reason =
                format!("use at most {MAX_NAME_BYTES} bytes and {MAX_AUDIENCE_ENTRIES} labels");
            return Err(Error::bad("instance", name, reason));
        }
        labels.iter().try_for_each(|label| check_label(label))?;
        Ok(Follower::start(self.clone(), file))
    }

    /// The files that this instance should have now. It leaves no receipt and uses no cache.
    ///
    /// # Errors
    /// [`Error::Client`].
    ///
    /// # Cancel safety
    /// It changes nothing.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        let instance = self.identify().await?;
        let state = State::read(&self.client, &self.scope).await?;
        Ok(state.snapshot(Some(&instance), &self.keys))
    }

    async fn identify(&self) -> Result<Instance> {
        let mut instance = self.instance.clone();
        if instance.address.is_none() {
            let identities = self.client.identities().await?;
            let ip = identities.iter().find(|identity| identity.scheme == "ip");
            instance.address = ip.and_then(|identity| identity.id.parse().ok());
        }
        if instance.name.is_empty() {
            instance.name = instance.address.map(|it| it.to_string()).unwrap_or_default();
        }
        Ok(instance)
    }
}

fn rejection(snapshot: &Snapshot, reason: impl Display) -> Error {
    Error::Rejected { reason: snapshot.scrub(reason.to_string()) }
}
