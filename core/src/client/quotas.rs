//! Limits on subtrees. They are nodes under `/zookeeper/quota`, where ZooKeeper's tools find them.

use super::admin::Admin;
use crate::model::quota::{LIMITS_NODE, QUOTA_ROOT, STATS_NODE};
use crate::protocol::{Order, Report};
use crate::{Error, Op, Quota, Result, path};

impl Admin {
    /// Every quota of the ensemble, by path, with what its subtree holds. This needs no superuser.
    pub async fn quotas(&self) -> Result<Vec<Quota>> {
        let mut all: Vec<Quota> = Vec::new();
        loop {
            // No path has this byte, so nothing lies between the last path and that.
            let from = all.last().map(|last| format!("{}\0", last.path)).unwrap_or_default();
            match self.quotas_from(from).await? {
                page if page.is_empty() => return Ok(all),
                page => all.extend(page),
            }
        }
    }

    /// Sets hard limits on the nodes of the subtree at `path`, and on the bytes of their values.
    /// A limit that is `None` stays as it was.
    ///
    /// A write that would grow the subtree past a limit fails with [`Error::QuotaExceeded`],
    /// whichever server it goes through. What is there already stays.
    ///
    /// # Errors
    /// Also [`Error::BadPath`] for the root and for `/zookeeper`.
    pub async fn set_quota(
        &self,
        path: &str,
        nodes: Option<u64>,
        bytes: Option<u64>,
    ) -> Result<Quota> {
        let (client, mut quota) = (self.0.unrooted(), self.blank_quota(path)?);
        // Version 1 would store the nodes and enforce nothing; it refuses this.
        self.quotas_from(quota.path.clone()).await?;
        let (limits, stats) = (quota.node(LIMITS_NODE), quota.node(STATS_NODE));
        loop {
            let old = client.get_many([&limits]).await?.pop().flatten();
            quota.read_limits(old.as_ref().map_or(&[], |node| &node.data));
            quota.nodes.hard = nodes.or(quota.nodes.hard);
            quota.bytes.hard = bytes.or(quota.bytes.hard);
            let write = match old {
                Some(old) => Op::set(&limits, quota.limits_text()).if_version(old.stat.version),
                None => Op::create(&limits, quota.limits_text()).with_parents(),
            };
            match client.multi([write]).await {
                Ok(_) => break,
                Err(error) if error.is_conflict() => {}
                Err(error) => return Err(error),
            }
        }
        client.ensure(Op::create(stats, quota.stats_text())).await?;
        let counted = self.quotas_from(quota.path.clone()).await?.into_iter().next();
        Ok(counted.filter(|counted| counted.path == quota.path).unwrap_or(quota))
    }

    /// Removes all the limits of the subtree at `path`. Quotas further down stay.
    ///
    /// # Errors
    /// Also [`Error::Declined`] if it has none.
    pub async fn remove_quota(&self, path: &str) -> Result<()> {
        let (client, quota) = (self.0.unrooted(), self.blank_quota(path)?);
        match client.delete(quota.node(LIMITS_NODE)).await {
            Err(Error::NoNode { .. }) => {
                let reason = format!("{:?} has no quota; see `zabra quota list`", quota.path);
                return Err(Error::Declined { reason });
            }
            deleted => deleted?,
        }
        let stats = quota.node(STATS_NODE);
        let leftovers = std::iter::successors(Some(&*stats), |node| path::parent(node));
        for node in leftovers.take_while(|node| *node != QUOTA_ROOT) {
            match client.delete(node).await {
                Ok(()) | Err(Error::NoNode { .. }) => {}
                Err(Error::NotEmpty { .. }) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn blank_quota(&self, path: &str) -> Result<Quota> {
        let rooted = self.0.rooted(path.to_owned())?;
        if !Quota::is_possible_at(&rooted) {
            let reason = "the root and /zookeeper take no quota; `max_data_bytes` limits the tree";
            return Err(Error::BadPath { path: path.to_owned(), reason });
        }
        if rooted.split('/').any(|part| [LIMITS_NODE, STATS_NODE].contains(&part)) {
            let reason = "a part has a name that quotas are stored under; limit the node above it";
            return Err(Error::BadPath { path: path.to_owned(), reason });
        }
        Ok(Quota { path: rooted, ..Quota::default() })
    }

    async fn quotas_from(&self, from: String) -> Result<Vec<Quota>> {
        let quotas = |report| match report {
            Report::Quotas(quotas) => Some(quotas),
            _ => None,
        };
        self.ask(Order::ListQuotas { from }, quotas).await
    }
}
