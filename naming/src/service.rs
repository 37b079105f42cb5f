//! A service: the place where its providers and consumers meet.

use zabra_core::{Acl, Client, Condition, Error as ClientError, Op, Stat, path};
use zabra_mirror::Mirror;

use crate::instance::{canonical_address, unix_millis};
use crate::tree::{self, MAX_ATTEMPTS, SERVICES};
use crate::{Error, Filter, Instance, Register, Resolver, Result, State};

/// The names of all services that have had an instance and were not deleted, sorted.
///
/// # Errors
/// [`Error::Client`].
///
/// # Cancel safety
/// It changes nothing.
pub async fn services(client: &Client) -> Result<Vec<String>> {
    tree::sorted_children(client, SERVICES).await
}

/// A named service. It need not exist yet.
///
/// # Errors
/// Any call can fail with [`Error::BadName`] or [`Error::Client`].
#[derive(Clone, Debug)]
pub struct Service {
    pub(crate) client: Client,
    pub(crate) name: String,
    acl: Option<Vec<Acl>>,
}

/// A registered instance, whatever its state.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Listed {
    /// What was registered.
    #[serde(flatten)]
    pub instance: Instance,
    /// Whether it takes calls.
    pub state: State,
    /// Whether it stays until it is deregistered, rather than with a session.
    pub is_permanent: bool,
    /// The path of its node.
    #[serde(skip)]
    pub path: String,
}

impl Service {
    /// The service `name`, which is one part of a path, such as `orders` or `com.shop.Orders`.
    pub fn new(client: &Client, name: impl Into<String>) -> Self {
        Self { client: client.clone(), name: name.into(), acl: None }
    }

    /// Gives this ACL to the instances that this handle registers, and to the service's own
    /// node if it is new. Consumers need to read; providers to read, write, create and delete.
    #[must_use]
    pub fn acl(mut self, entries: impl Into<Vec<Acl>>) -> Self {
        self.acl = Some(entries.into());
        self
    }

    /// Registers an instance for as long as the [`Registration`](crate::Registration) is kept.
    ///
    /// It replaces any other session's registration of that address in one write, so a
    /// restarted provider need not wait for its old session to expire.
    ///
    /// # Errors
    /// [`Error::BadInstance`], [`Error::Permanent`].
    ///
    /// # Cancel safety
    /// Dropping the future leaves nothing of this registration.
    pub fn register(&self, instance: Instance) -> Register {
        Register::new(self.clone(), instance)
    }

    /// Registers an instance until [`deregister`](Self::deregister), replacing any at its
    /// address. This is for providers that cannot run a client; nothing checks their health.
    ///
    /// # Errors
    /// [`Error::BadInstance`].
    ///
    /// # Cancel safety
    /// It takes effect wholly or not at all.
    pub async fn register_permanently(&self, instance: Instance) -> Result<()> {
        let mut instance = Instance { up_since: unix_millis(), ..instance }.checked()?;
        let path = path::join(&self.path()?, &instance.address);
        for _ in 0..MAX_ATTEMPTS {
            self.ensure().await?;
            let old = match self.client.get(&path).await {
                Err(ClientError::NoNode { .. }) => None,
                old => Some(old?),
            };
            // An update is no reason to warm up again.
            if let Some(node) = &old
                && let Some((old, State::Up)) = Instance::decode(&instance.address, &node.data)
            {
                instance.up_since = old.up_since;
            }
            let ops = self.replace(&path, old.map(|old| old.stat), &instance.encode(State::Up));
            match self.client.multi(ops).await {
                Ok(_) => return Ok(()),
                Err(error) if error.is_conflict() => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(Error::Contended { path })
    }

    /// Removes a permanent registration.
    ///
    /// # Errors
    /// [`Error::NotPermanent`], [`Error::BadInstance`].
    ///
    /// # Cancel safety
    /// It takes effect wholly or not at all.
    pub async fn deregister(&self, address: &str) -> Result<()> {
        let address = canonical_address(address)?;
        let path = path::join(&self.path()?, &address);
        for _ in 0..MAX_ATTEMPTS {
            let stat = self.client.exists(&path).linearizable().await?;
            let Some(stat) = stat.filter(|stat| stat.ephemeral_owner.is_none()) else {
                return Err(Error::NotPermanent { service: self.name.clone(), address });
            };
            match self.client.delete(&path).only_if(Condition::CreatedAt(stat.czxid)).await {
                Err(error) if error.is_conflict() => {}
                result => return Ok(result?),
            }
        }
        Err(Error::Contended { path })
    }

    /// Reads every registered instance once, in order of address.
    ///
    /// # Cancel safety
    /// It changes nothing.
    pub async fn list(&self) -> Result<Vec<Listed>> {
        let path = self.path()?;
        let view = Mirror::with_depth(&self.client, &path, 1).await?.view();
        let listed = view.children(&path).filter_map(|(name, entry)| {
            let (instance, state) = Instance::decode(name, &entry.data)?;
            let is_permanent = entry.ephemeral_owner.is_none();
            Some(Listed { instance, state, is_permanent, path: path::join(&path, name) })
        });
        Ok(listed.collect())
    }

    /// A live list of the instances that are up and pass `filter`. It starts with every
    /// registration completed before this call.
    ///
    /// # Cancel safety
    /// Dropping the future leaves no watch behind.
    pub async fn resolve(&self, filter: Filter) -> Result<Resolver> {
        let mirror = Mirror::with_depth(&self.client, self.path()?, 1).await?;
        Resolver::start(&self.name, mirror.updates(), filter).await
    }

    /// Deletes the service if it has no instances. Gives `false` if there is no such service. A
    /// later registration makes it anew, with the ACL of that handle.
    ///
    /// # Errors
    /// [`Error::InUse`].
    ///
    /// # Cancel safety
    /// It takes effect wholly or not at all.
    pub async fn delete(&self) -> Result<bool> {
        match self.client.delete(self.path()?).await {
            Err(ClientError::NoNode { .. }) => Ok(false),
            Err(ClientError::NotEmpty { .. }) => Err(Error::InUse { service: self.name.clone() }),
            deleted => Ok(deleted.map(|()| true)?),
        }
    }

    /// The path of the service's node.
    pub fn path(&self) -> Result<String> {
        tree::check_part(&self.name, &self.name)?;
        Ok(path::join(SERVICES, &self.name))
    }

    /// Creates the service's node. Its ACL must not reach the parents that all services share.
    pub(crate) async fn ensure(&self) -> Result<()> {
        tree::ensure(&self.client, SERVICES, None).await?;
        tree::ensure(&self.client, &self.path()?, self.acl.as_deref()).await
    }

    /// The steps that put a new node in place of `old`, so that consumers see no gap.
    pub(crate) fn replace(&self, path: &str, old: Option<Stat>, record: &[u8]) -> Vec<Op> {
        let delete = old.map(|old| Op::delete(path).only_if(Condition::CreatedAt(old.czxid)));
        let create = Op::create(path, record).maybe_acl(self.acl.as_deref());
        delete.into_iter().chain([create]).collect()
    }
}
