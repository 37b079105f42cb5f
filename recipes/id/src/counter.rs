//! The replicated counter behind segments and sequences. It holds the last number reserved.

use std::ops::Range;

use zabra_core::{Error as ClientError, Op, path};

use crate::name::{MAX_ATTEMPTS, Name, read_number, read_tombstone};
use crate::{Error, Result};

const MAX_NUMBER: u64 = i64::MAX as u64;
const MAX_RESERVATION: u64 = 1 << 40;

/// A child whose version counts the advances. They are conditional on it and not on the counter,
/// so two of them cannot add up, and no amount of drawing can starve one.
const ADVANCES: &str = "advances";

#[derive(Clone, Debug)]
pub(crate) struct Counter(pub Name);

impl Counter {
    /// Takes the next `count` numbers, by one write once the name exists.
    pub async fn reserve(&self, count: u64) -> Result<Range<u64>> {
        if !(1..=MAX_RESERVATION).contains(&count) {
            return Err(Error::BadCount { count, limit: MAX_RESERVATION });
        }
        self.0.across_sessions(|| self.add(count)).await
    }

    /// As [`start_at`](Self::start_at), and brings back a deleted name where it had stopped.
    pub async fn advance_to(&self, first: u64) -> Result<()> {
        match self.start_at(first).await {
            Err(Error::Deleted { .. }) => {}
            result => return result,
        }
        let node = self.0.client.get(self.0.path()?).linearizable().await?;
        if let Some(last) = read_tombstone(&node.data) {
            // Raised in the same write, so that no number below `first` is given in between.
            let last = last.max(first.saturating_sub(1)).to_be_bytes();
            match self.0.client.multi(self.0.revive(node.stat.version, &last)?).await {
                Ok(_) | Err(ClientError::ConditionFailed { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        self.start_at(first).await
    }

    /// `false` if there is no such name.
    pub async fn delete(&self) -> Result<bool> {
        for _ in 0..MAX_ATTEMPTS {
            let Some(node) = self.0.living().await? else { return Ok(false) };
            let last = read_number(&self.0.path()?, &node.data)?;
            match self.0.client.multi(self.0.bury(node.stat.version, last)?).await {
                Err(ClientError::ConditionFailed { .. }) => {}
                written => return Ok(written.map(|_| true)?),
            }
        }
        Err(Error::Contended { name: self.0.text.clone() })
    }

    /// Makes every later reservation start at `first` or above.
    pub async fn start_at(&self, first: u64) -> Result<()> {
        if first > MAX_NUMBER {
            return Err(Error::BadId { id: first, max: MAX_NUMBER });
        }
        self.0.across_sessions(|| self.raise(first.saturating_sub(1))).await
    }

    async fn add(&self, count: u64) -> Result<Range<u64>> {
        let (client, path) = (&self.0.client, self.0.path()?);
        let mut added = client.add(&path, count.cast_signed()).await;
        if let Err(ClientError::NoNode { .. }) = added {
            if !self.0.is_made_by_use {
                return Err(Error::NotPrepared { name: self.0.text.clone() });
            }
            self.0.create(&[], &[ADVANCES]).await?;
            added = client.add(&path, count.cast_signed()).await;
        }
        match added {
            Ok(last) => {
                let before = last.saturating_sub_unsigned(count);
                let first = read_number(&path, &before.to_be_bytes())? + 1;
                Ok(first..first + count)
            }
            Err(ClientError::BadCounter { .. }) => {
                read_number(&path, self.0.unless_deleted(&client.get(&path).await?.data)?)?;
                Err(Error::OutOfNumbers { name: self.0.text.clone() })
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn raise(&self, wanted: u64) -> Result<()> {
        let (client, path) = (&self.0.client, self.0.path()?);
        let advances_path = path::join(&path, ADVANCES);
        for _ in 0..MAX_ATTEMPTS {
            let nodes = client.get_many([&path, &advances_path]).await?;
            let [Some(counter), advances] = nodes.as_slice() else {
                self.0.create(&[], &[ADVANCES]).await?;
                continue;
            };
            let last = read_number(&path, self.0.unless_deleted(&counter.data)?)?;
            let shortfall = wanted.saturating_sub(last);
            if shortfall == 0 {
                return Ok(());
            }
            let count_this = match advances {
                Some(advances) => Op::set(&advances_path, "").if_version(advances.stat.version),
                None => self.0.create_op(&advances_path, &[]),
            };
            match client.multi([count_this, Op::add(&path, shortfall.cast_signed())]).await {
                Ok(_) => return Ok(()),
                Err(
                    ClientError::ConditionFailed { .. }
                    | ClientError::NodeExists { .. }
                    | ClientError::BadCounter { .. },
                ) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(Error::Contended { name: self.0.text.clone() })
    }
}
