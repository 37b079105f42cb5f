//! Standing for master, and finding out who is.

use zabra_core::{Acl, Bytes, Client, Retry, SessionId};
use zabra_lock::{Mode, Mutex};
use zabra_mirror::View;

use crate::{Error, Observer, Result, Term};

/// The choice of one master among the candidates at one path.
///
/// It is a [`Mutex`] at that path, so Curator's `LeaderSelector` can stand in the same election.
#[derive(Clone, Debug)]
pub struct Election {
    client: Client,
    path: String,
    mutex: Mutex,
}

/// The candidate who is first in line. It may not have heard so yet, or may have died within
/// the last session timeout.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Master {
    /// Its term's fencing token.
    pub token: u64,
    /// What it last published, or else the value that it stood with.
    pub value: Bytes,
    /// The session that it belongs to.
    pub session: Option<SessionId>,
}

/// How an election stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Standing {
    /// `None` while nobody stands.
    pub master: Option<Master>,
    /// Whether the ensemble is out of reach, so that this is only the last that was known.
    pub is_stale: bool,
}

impl Election {
    /// The election at `path`. Missing nodes are made as containers when someone stands.
    pub fn new(client: &Client, path: impl Into<String>) -> Self {
        let path = path.into();
        Self { client: client.clone(), mutex: Mutex::new(client, &path), path }
    }

    /// Gives this ACL to each candidate's node, and to the election's path and its parents if
    /// they have to be made. Candidates need to read, write, create and delete; observers to read.
    #[must_use]
    pub fn acl(mut self, entries: impl Into<Vec<Acl>>) -> Self {
        self.mutex = self.mutex.acl(entries);
        self
    }

    /// What observers see from the moment this candidate is master, such as its address.
    #[must_use]
    pub fn value(mut self, value: impl AsRef<[u8]>) -> Self {
        self.mutex = self.mutex.label(value);
        self
    }

    /// Stands, and waits until elected. It waits out any outage, and stands again at the back
    /// of the line if its session expires meanwhile.
    ///
    /// # Errors
    /// Only those that waiting cannot cure, such as a bad path, an ACL that denies, a closed
    /// client, or the end of the [`Session`](zabra_core::Session) that it was made with.
    ///
    /// # Cancel safety
    /// Dropping the future withdraws the candidate.
    pub async fn campaign(&self) -> Result<Term> {
        let retry = Retry::new(&self.client, format!("stand for master of {:?}", self.path));
        let is_curable =
            |error: &Error| error.is_transient() || matches!(error, Error::Lost { .. });
        retry.run(is_curable, || async { Ok(Term(self.mutex.lock().await?)) }).await
    }

    /// Runs `work` only while master. If the term is lost, it drops the work, stands again, and
    /// calls `work` anew once elected. When the work ends, it resigns and gives the result.
    ///
    /// # Guarantee
    /// The work is not polled after its term is lost. Tasks that it spawned are its own to stop.
    ///
    /// # Errors
    /// Those of [`campaign`](Self::campaign).
    ///
    /// # Cancel safety
    /// Dropping the future drops the work, and then resigns.
    pub async fn run<T>(&self, mut work: impl AsyncFnMut(&Term) -> T) -> Result<T> {
        loop {
            let term = self.campaign().await?;
            if let Some(result) = term.bound(work(&term)).await {
                // The work is done, and the node goes with its session at the latest.
                let _ = term.resign().await;
                return Ok(result);
            }
            tracing::warn!(path = self.path, "no longer master; standing again");
        }
    }

    /// The master as of now, if anyone stands.
    ///
    /// # Errors
    /// [`Error::Client`].
    ///
    /// # Cancel safety
    /// It changes nothing.
    pub async fn master(&self) -> Result<Option<Master>> {
        let holder = self.mutex.holder().await?;
        Ok(holder.map(|holder| Master {
            token: holder.token,
            value: holder.label,
            session: holder.session,
        }))
    }

    /// Follows who is master, and what it publishes.
    ///
    /// # Errors
    /// [`Error::Client`].
    ///
    /// # Cancel safety
    /// Dropping the future leaves no watch behind.
    pub async fn observe(&self) -> Result<Observer<Standing>> {
        Observer::new(&self.client, &self.path, standing).await
    }
}

fn standing(view: &View, path: &str) -> Standing {
    let candidates = view.children(path).filter(|(name, _)| Mode::of_node(name).is_some());
    let master = candidates.min_by_key(|(_, node)| node.czxid).map(|(_, node)| Master {
        token: node.czxid.0,
        value: node.data.clone(),
        session: node.ephemeral_owner,
    });
    Standing { master, is_stale: view.is_stale() }
}
