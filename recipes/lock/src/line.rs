//! The line of contenders under one path, which every kind of lock is made of.

use std::time::Duration;

use zabra_core::{Acl, Bytes, Client, Op, path};

use crate::ticket::Ticket;
use crate::{Contender, Guard, Mode, Result};

/// How long a contender is willing to wait.
#[derive(Clone, Copy)]
pub(crate) enum Patience {
    None,
    Endless,
}

#[derive(Clone, Debug)]
pub(crate) struct Line {
    client: Client,
    pub path: String,
    pub acl: Option<Vec<Acl>>,
    pub label: Bytes,
}

impl Line {
    pub fn new(client: &Client, path: String) -> Self {
        Self { client: client.clone(), path, acl: None, label: Bytes::new() }
    }

    pub async fn take(&self, prefix: &str, mode: Mode) -> Result<Guard> {
        let mut ticket = self.join(prefix, mode).await?;
        ticket.reach_turn(Patience::Endless).await?;
        ticket.into_guard().await
    }

    pub async fn try_take(&self, prefix: &str, mode: Mode) -> Result<Option<Guard>> {
        let mut ticket = self.join(prefix, mode).await?;
        if ticket.reach_turn(Patience::None).await? {
            ticket.into_guard().await.map(Some)
        } else {
            ticket.leave().await.map(|()| None)
        }
    }

    pub async fn try_take_for(
        &self,
        prefix: &str,
        mode: Mode,
        limit: Duration,
    ) -> Result<Option<Guard>> {
        if limit.is_zero() {
            return self.try_take(prefix, mode).await;
        }
        tokio::time::timeout(limit, self.take(prefix, mode)).await.ok().transpose()
    }

    async fn join(&self, prefix: &str, mode: Mode) -> Result<Ticket<'_>> {
        path::validate(&self.path)?;
        let create = Op::create(path::join(&self.path, prefix), &self.label).sequential();
        let create = create.with_container_parents().maybe_acl(self.acl.as_deref());
        let (_, node) = self.client.session().await?.multi_owned([create]).await?;
        Ok(Ticket::new(self, node, mode))
    }

    /// The first `limit` contenders.
    pub async fn contenders(&self, limit: u32) -> Result<Vec<Contender>> {
        let mut contenders: Vec<Contender> = Vec::new();
        let mut list = self.client.list(&self.path).linearizable();
        loop {
            let page = match list.limit(limit).with_data().await {
                Err(zabra_core::Error::NoNode { .. }) => return Ok(contenders),
                page => page?,
            };
            let cursor = page.children.last().filter(|_| page.has_more).map(|child| child.place);
            for child in page.children {
                let Some(mode) = Mode::of_node(&child.name) else { continue };
                let path = path::join(&self.path, &child.name);
                let Some(node) = child.node else {
                    return Err(zabra_core::Error::Denied { path }.into());
                };
                let is_holder = contenders.last().is_none_or(|ahead| {
                    ahead.is_holder && mode.can_join(ahead.mode, contenders.len())
                });
                let (token, session) = (node.stat.czxid.0, node.stat.ephemeral_owner);
                let (label, process) = (node.data, None);
                contenders.push(Contender {
                    path,
                    mode,
                    is_holder,
                    token,
                    session,
                    label,
                    process,
                });
                if contenders.len() == limit as usize {
                    return Ok(contenders);
                }
            }
            let Some(place) = cursor else { return Ok(contenders) };
            list = self.client.list(&self.path).after(place);
        }
    }
}

/// The options and questions that every kind of lock has.
macro_rules! line_methods {
    () => {
        /// Gives this ACL to each contender's node, and to the lock's path and its parents if
        /// they have to be made. Every contender needs to read, write, create and delete.
        #[must_use]
        pub fn acl(mut self, entries: impl Into<Vec<zabra_core::Acl>>) -> Self {
            self.line.acl = Some(entries.into());
            self
        }

        /// Describes this contender to whoever asks for [`contenders`](Self::contenders), for
        /// instance by its host name.
        #[must_use]
        pub fn label(mut self, label: impl AsRef<[u8]>) -> Self {
            self.line.label = zabra_core::Bytes::copy_from_slice(label.as_ref());
            self
        }

        /// Who holds and who waits, in order. A line of thousands is read in several steps.
        ///
        /// # Errors
        /// [`Error::Client`](crate::Error::Client).
        ///
        /// # Cancel safety
        /// It changes nothing.
        pub async fn contenders(&self) -> crate::Result<Vec<crate::Contender>> {
            self.line.contenders(u32::MAX).await
        }
    };
}
pub(crate) use line_methods;
