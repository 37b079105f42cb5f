//! Turns the replayed tree into zabra's nodes.

use std::time::Duration;

use bytes::Bytes;
use zabra_core::limits::{MAX_ACL_ENTRIES, MAX_ZOOKEEPER_VALUE_BYTES};
use zabra_core::server::image::{ImageNode, ImageSession, Life};
use zabra_core::{Error, SessionId, path};

use super::tree::{CONTAINER, Node, TTL_MARK, TTL_MILLIS, Tree};
use super::{ImportError, Result};
use crate::password;

const SCHEMES: [&str; 5] = ["world", "digest", "ip", "x509", "sasl"];

pub(super) fn sessions(tree: &Tree, are_resumable: bool) -> Vec<ImageSession> {
    let session = |(id, timeout_ms): (&i64, &i32)| {
        let id = SessionId(id.cast_unsigned());
        let timeout = Duration::from_millis(timeout_ms.unsigned_abs().into());
        ImageSession { id, timeout, password: are_resumable.then(|| password::of(id)) }
    };
    tree.sessions.iter().map(session).collect()
}

pub(super) fn nodes(mut tree: Tree, warnings: &mut Vec<String>) -> Result<Vec<ImageNode>> {
    // It lists the old ensemble's servers, and Curator would follow it back to them. Each server
    // also stamps it with a time of its own.
    tree.nodes.remove("/zookeeper/config");
    let is_orphan =
        |path: &&String| path::parent(path).is_some_and(|p| !tree.nodes.contains_key(p));
    if let Some(path) = tree.nodes.keys().filter(is_orphan).min() {
        return Err(ImportError::Inconsistent { path: path.clone(), flaw: "has no parent" });
    }
    let nodes = tree.nodes.into_iter().map(|(path, node)| convert(path, node));
    let nodes = nodes.collect::<Result<Vec<_>>>()?;
    let mut warn = |what: &str, is_affected: fn(&ImageNode) -> bool| {
        let paths = || nodes.iter().filter(|node| is_affected(node)).map(|node| &node.path);
        if let Some(first) = paths().min() {
            warnings.push(format!("{what}: {first:?}, of {} such nodes", paths().count()));
        }
    };
    warn("ACL entries of custom schemes are kept, but admit nobody", |node| {
        node.acl.iter().any(|entry| !SCHEMES.contains(&entry.identity.scheme.as_str()))
    });
    warn("hard quotas will be enforced, as ZooKeeper does only with `enforceQuota`", |node| {
        let limits = String::from_utf8_lossy(node.data.as_deref().unwrap_or_default());
        node.path.starts_with("/zookeeper/quota/")
            && node.path.ends_with("/zookeeper_limits")
            && limits.split("HardLimit=").skip(1).any(|limit| !limit.starts_with('-'))
    });
    Ok(nodes)
}

fn convert(path: String, node: Node) -> Result<ImageNode> {
    let Some(acl) = node.acl else {
        return Err(ImportError::Inconsistent { path, flaw: "has no ACL" });
    };
    let size = node.data.as_ref().map_or(0, Bytes::len);
    let excess = match path::validate(&path) {
        Err(Error::BadPath { reason, .. }) => Some(format!("its path is not allowed ({reason})")),
        _ if size > MAX_ZOOKEEPER_VALUE_BYTES => {
            Some(format!("it has {size} bytes, over {MAX_ZOOKEEPER_VALUE_BYTES}"))
        }
        _ if acl.len() > MAX_ACL_ENTRIES => {
            Some(format!("its ACL has {} entries, over {MAX_ACL_ENTRIES}", acl.len()))
        }
        _ => None,
    };
    if let Some(reason) = excess {
        return Err(ImportError::Unsupported { path, reason });
    }
    // Counters that have passed 2^31 are negative there.
    let count = |counter: i32| u64::from(counter.cast_unsigned());
    Ok(ImageNode {
        path,
        data: node.data,
        acl: acl.to_vec(),
        life: life(node.owner),
        czxid: node.czxid,
        mzxid: node.mzxid,
        pzxid: node.pzxid,
        ctime: node.ctime.cast_unsigned(),
        mtime: node.mtime.cast_unsigned(),
        version: count(node.version),
        aversion: count(node.aversion),
        children_created: count(node.children_created),
    })
}

fn life(owner: i64) -> Life {
    match owner {
        0 => Life::Persistent,
        CONTAINER => Life::Container,
        _ if owner & !TTL_MILLIS == TTL_MARK => {
            Life::Ttl { millis: (owner & TTL_MILLIS).cast_unsigned() }
        }
        _ => Life::Ephemeral(SessionId(owner.cast_unsigned())),
    }
}
