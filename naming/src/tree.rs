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

pub(crate) fn with_acl(create: Op, acl: Option<&[Acl]>) -> Op {
    match acl {
        Some(acl) => create.acl(acl),
        None => create,
    }
}

/// Creates an empty node and its parents, unless it exists.
pub(crate) async fn ensure(client: &Client, path: &str, acl: Option<&[Acl]>) -> Result<()> {
    // Looking first spares callers the right to create where all is in place.
    if client.exists(path).await?.is_some() {
        return Ok(());
    }
    match client.multi([with_acl(Op::create(path, "").with_parents(), acl)]).await {
        Ok(_) | Err(ClientError::NodeExists { .. }) => Ok(()),
        Err(error) => Err(error.into()),
    }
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

/// Whether a write failed because the node is no longer as it was read.
pub(crate) fn is_race(error: &ClientError) -> bool {
    use ClientError::{ConditionFailed, NoNode, NodeExists, NotEmpty};
    matches!(error, NoNode { .. } | NodeExists { .. } | ConditionFailed { .. } | NotEmpty { .. })
}
