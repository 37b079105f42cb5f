//! Hierarchical names bound to values.

use zabra_core::{Acl, Bytes, Client, Condition, Error as ClientError, Node, Op, Stat, path};

use crate::tree::{self, ALLOCATIONS, MAX_ATTEMPTS, NAMES};
use crate::{Error, Result};

/// The first byte of a bound name's node. A node with no bytes only holds other names.
const FORMAT: u8 = 1;

/// Names such as `db/orders/primary`, each bound to a value of less than 1 MiB.
///
/// A name can have a value and names below it too. A `/` at either end is ignored.
///
/// # Guarantee
/// Each call takes effect at one moment, and a look-up sees every call completed before it.
///
/// # Errors
/// Any call can fail with [`Error::BadName`] or [`Error::Client`], and a write with
/// [`Error::Contended`].
///
/// # Cancel safety
/// A dropped call takes effect wholly or not at all.
#[derive(Clone, Debug)]
pub struct Names {
    client: Client,
    acl: Option<Vec<Acl>>,
}

impl Names {
    /// The names of the ensemble that `client` talks to.
    pub fn new(client: &Client) -> Self {
        Self { client: client.clone(), acl: None }
    }

    /// Gives this ACL to the names that this handle creates, and to their new parents.
    #[must_use]
    pub fn acl(mut self, entries: impl Into<Vec<Acl>>) -> Self {
        self.acl = Some(entries.into());
        self
    }

    /// Binds a name that has no value.
    ///
    /// # Errors
    /// [`Error::AlreadyBound`].
    pub async fn bind(&self, name: &str, value: impl AsRef<[u8]>) -> Result<()> {
        self.write(name, value.as_ref(), false).await
    }

    /// Binds a name, replacing any value that it has.
    pub async fn rebind(&self, name: &str, value: impl AsRef<[u8]>) -> Result<()> {
        self.write(name, value.as_ref(), true).await
    }

    /// Binds `prefix` followed by a number, and returns that name. No other call of this, past or
    /// future, gives the same number.
    pub async fn allocate(&self, prefix: &str, value: impl AsRef<[u8]>) -> Result<String> {
        path_of(&format!("{prefix}0"))?;
        tree::ensure(&self.client, ALLOCATIONS, None).await?;
        // Doubling the stride soon clears any run of numbered names that were bound by hand.
        for stride in (0..32).map(|doublings| 1 << doublings) {
            let name = format!("{prefix}{}", self.client.add(ALLOCATIONS, stride).await?);
            match self.bind(&name, value.as_ref()).await {
                Err(Error::AlreadyBound { .. }) => {}
                result => return result.map(|()| name),
            }
        }
        Err(Error::Contended { path: ALLOCATIONS.to_owned() })
    }

    /// The value of a name, if it is bound.
    ///
    /// # Errors
    /// [`Error::UnknownFormat`].
    pub async fn lookup(&self, name: &str) -> Result<Option<Bytes>> {
        let path = path_of(name)?;
        let data = match self.client.get(&path).linearizable().await {
            Ok(Node { data, .. }) => data,
            Err(ClientError::NoNode { .. }) => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        match data.first() {
            None => Ok(None),
            Some(&FORMAT) => Ok(Some(data.slice(1..))),
            Some(_) => Err(Error::UnknownFormat { path }),
        }
    }

    /// The last parts of the names directly below `parent`, sorted; `""` is the top. Each is
    /// bound or has names below it. A long listing is not read at one moment.
    pub async fn list(&self, parent: &str) -> Result<Vec<String>> {
        let is_top = matches!(parent, "" | "/");
        let path = if is_top { NAMES.to_owned() } else { path_of(parent)? };
        tree::sorted_children(&self.client, &path).await
    }

    /// Removes a name's value. The names below it stay.
    ///
    /// # Errors
    /// [`Error::NotBound`].
    pub async fn unbind(&self, name: &str) -> Result<()> {
        let path = path_of(name)?;
        for _ in 0..MAX_ATTEMPTS {
            let stat = self.client.exists(&path).linearizable().await?;
            let Some(stat) = stat.filter(|stat| stat.data_length > 0) else {
                return Err(Error::NotBound { name: name.to_owned() });
            };
            match self.client.multi(if_unchanged(Op::set(&path, ""), &stat)).await {
                Ok(_) => {
                    self.prune(&path).await;
                    return Ok(());
                }
                Err(error) if error.is_conflict() => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(Error::Contended { path })
    }

    async fn write(&self, name: &str, value: &[u8], may_replace: bool) -> Result<()> {
        let path = path_of(name)?;
        let data = [&[FORMAT], value].concat();
        for _ in 0..MAX_ATTEMPTS {
            let ops = match self.client.exists(&path).linearizable().await? {
                Some(_) if may_replace => vec![Op::set(&path, &data)],
                Some(stat) if stat.data_length == 0 => if_unchanged(Op::set(&path, &data), &stat),
                Some(_) => return Err(Error::AlreadyBound { name: name.to_owned() }),
                None => {
                    tree::ensure(&self.client, NAMES, None).await?;
                    let create = Op::create(&path, &data).with_parents();
                    vec![create.maybe_acl(self.acl.as_deref())]
                }
            };
            match self.client.multi(ops).await {
                Ok(_) => return Ok(()),
                Err(error) if error.is_conflict() => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(Error::Contended { path })
    }

    /// Deletes the nodes from `path` upwards that hold nothing. One that stays does no harm.
    async fn prune(&self, path: &str) {
        let upwards = std::iter::successors(Some(path), |path| path::parent(path));
        for path in upwards.take_while(|path| *path != NAMES) {
            let Ok(Some(stat)) = self.client.exists(path).await else { return };
            if stat.data_length > 0
                || stat.num_children > 0
                || self.client.multi(if_unchanged(Op::delete(path), &stat)).await.is_err()
            {
                return;
            }
        }
    }
}

/// The version alone would also match a later node at the same path.
fn if_unchanged(op: Op, stat: &Stat) -> Vec<Op> {
    vec![Op::check(op.path(), Condition::CreatedAt(stat.czxid)), op.if_version(stat.version)]
}

fn path_of(name: &str) -> Result<String> {
    let parts = name.strip_prefix('/').unwrap_or(name);
    let parts = parts.strip_suffix('/').unwrap_or(parts);
    parts.split('/').try_for_each(|part| tree::check_part(name, part))?;
    Ok(path::join(NAMES, parts))
}
