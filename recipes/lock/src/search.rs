//! Finding the locks in use. They live anywhere, so the tree is searched for them.

use std::collections::{HashSet, VecDeque};

use zabra_core::Error::{Denied, NoNode};
use zabra_core::{Client, path};

use crate::line::Line;
use crate::{Contender, Error, Mode, Result, identify};

const MAX_SEARCHED_NODES: usize = 10_000;
const MAX_LOCKS: usize = 200;
/// The recipes' own nodes, which are many. It is searched only when asked for.
const RESERVED: &str = "/zabra";

const UNREADABLE: &str = "its ACL does not allow it";
const TOO_LARGE: &str = "there is too much below it; search a smaller part";
const OTHER_SEMAPHORE: &str = "it is the waiting line of a semaphore of kazoo or Curator";

/// What a [`search`] found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Search {
    /// The locks, semaphores and elections in use, shallowest first.
    pub locks: Vec<Held>,
    /// The places where there may be others.
    pub skipped: Vec<Skipped>,
}

/// A lock that is in use.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Held {
    /// The lock's path.
    pub path: String,
    /// Who holds it and who waits, in order.
    pub contenders: Vec<Contender>,
}

/// A node that was not searched, or only in part.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skipped {
    /// Its path.
    pub path: String,
    /// Why, as a clause for people to read.
    pub reason: &'static str,
}

/// Finds the locks in use at and below `root`: the nodes with a contender that has a session.
///
/// It looks at 10,000 nodes at most, finds 200 locks at most, and passes over `/zabra`. Each lock
/// is read at a moment of its own.
///
/// # Errors
/// [`Error::Client`]. A node that is missing or may not be read is no error.
///
/// # Cancel safety
/// It changes nothing.
pub async fn search(client: &Client, root: &str) -> Result<Search> {
    let visit = |path: String| (client.list(&path).send(), path);
    client.sync().await?;
    let mut listings = VecDeque::from([visit(root.to_owned())]);
    let (mut found, mut room) = (Search::default(), MAX_SEARCHED_NODES - 1);
    let mut curator_lines = HashSet::new();
    while let Some((listing, parent)) = listings.pop_front() {
        let page = match listing.await {
            Err(NoNode { .. }) => continue,
            Err(Denied { .. }) => {
                found.skip(&parent, UNREADABLE);
                continue;
            }
            page => page?,
        };
        let names = || page.children.iter().map(|child| child.name.as_str());
        // In these semaphores the first to wait holds a mutex, and the true holders are elsewhere.
        if names().any(|name| name == "leases") {
            curator_lines.insert(path::join(&parent, "locks"));
        }
        // With nobody waiting, only the leases and kazoo's empty mutex tell of such a semaphore.
        let is_curators =
            path::name(&parent) == "leases" && names().any(|name| name.contains("lease-"));
        if is_curators || parent.ends_with("-__lock__") {
            found.skip(&parent, OTHER_SEMAPHORE);
            continue;
        }
        let mut taken = HashSet::new();
        if names().any(|name| Mode::of_node(name).is_some()) {
            if curator_lines.contains(&parent) {
                found.skip(&parent, OTHER_SEMAPHORE);
                continue;
            }
            if found.locks.len() == MAX_LOCKS {
                found.skip(root, TOO_LARGE);
                break;
            }
            taken = found.read_lock(client, &parent).await?;
        }
        let below = names().map(|name| path::join(&parent, name));
        let below: Vec<_> =
            below.filter(|path| path != RESERVED && !taken.contains(path)).collect();
        let seen = (below.len() + taken.len()) as u64;
        if below.len() > room || page.has_more && seen < page.parent.num_children {
            found.skip(&parent, TOO_LARGE);
        }
        let count = below.len().min(room);
        listings.extend(below.into_iter().take(count).map(visit));
        room -= count;
    }
    let mut contenders: Vec<_> = found.locks.iter_mut().flat_map(|it| &mut it.contenders).collect();
    identify(client, &mut contenders).await?;
    Ok(found)
}

impl Search {
    /// Notes the lock at `path` if it is in use, and gives the paths of its ephemeral nodes.
    async fn read_lock(&mut self, client: &Client, path: &str) -> Result<HashSet<String>> {
        let contenders = match Line::new(client, path.to_owned()).contenders(u32::MAX).await {
            Err(Error::Client(Denied { .. })) => {
                self.skip(path, UNREADABLE);
                return Ok(HashSet::new());
            }
            contenders => contenders?,
        };
        let alive = contenders.iter().filter(|contender| contender.session.is_some());
        let alive: HashSet<_> = alive.map(|contender| contender.path.clone()).collect();
        if !alive.is_empty() {
            self.locks.push(Held { path: path.to_owned(), contenders });
        }
        Ok(alive)
    }

    fn skip(&mut self, path: &str, reason: &'static str) {
        self.skipped.push(Skipped { path: path.to_owned(), reason });
    }
}
