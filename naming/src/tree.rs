//! Where naming keeps its nodes, and the steps that its writers share.

use zabra_core::{Acl, Client, Error as ClientError, Op, path};

use crate::{Error, Result};

/// Holds a node for each service, whose children are its instances, named by address. The
/// service's own value is the address that last left on purpose.
pub(crate) const SERVICES: &str = "/zabra/naming/services";
pub(crate) const NAMES: &str = "/zabra/naming/names";
/// Counts allocated names. It is never deleted, so no number comes twice.
pub(crate) const ALLOCATIONS: &str = "/zabra/naming/allocations";

/// Tries of a read and a conditional write, before [`Error::Contended`].
pub(crate) const MAX_ATTEMPTS: usize = 64;

/// Creates an empty node and its parents, unless it exists.
pub(crate) async fn ensure(client: &Client, path: &str, acl: Option<&[Acl]>) -> Result<()> {
    Ok(client.ensure(Op::create(path, "").with_parents().maybe_acl(acl)).await?)
}

/// The names of the children of `path`, sorted, as of this call or later.
pub(crate) async fn sorted_children(client: &Client, path: &str) -> Result<Vec<String>> {
    client.sync().await?;
    let mut names = match client.children(path).await {
        Err(ClientError::NoNode { .. }) => Vec::new(),
        names => names?,
    };
    names.sort_unstable();
    Ok(names)
}

/// Checks one part of `name`.
pub(crate) fn check_part(name: &str, part: &str) -> Result<()> {
    let reason = match path::validate_name(part) {
        Err(ClientError::BadPath { reason, .. }) => reason,
        _ if part.trim() != part => "remove the spaces at its ends",
        result => return Ok(result?),
    };
    Err(Error::BadName { name: name.to_owned(), reason })
}
