//! The calls that read the tree.

use bytes::Bytes;

use super::handle::Client;
use super::pending::Pending;
use super::watch::{OneShot, Subscription};
use crate::protocol::{Code, Listing, Part, Query, Reply, Request, WatchId, WatchKind};
use crate::{Acl, Error, Identity, Node, Page, Result, Stat, Version};

impl Client {
    /// Reads a node's value and metadata. Its watch hears the next set or the delete; on a
    /// missing node none is set.
    ///
    /// # Errors
    /// [`Error::NoNode`].
    pub fn get(&self, path: impl Into<String>) -> Read<'_, Node> {
        Read::new(self, path.into(), Kind::Get, |reply| match reply {
            Reply::Node(node) => Some(*node),
            _ => None,
        })
    }

    /// Reads a node's metadata, if it exists. This needs no permission. Its watch hears the
    /// next create, set or delete.
    pub fn exists(&self, path: impl Into<String>) -> Read<'_, Option<Stat>> {
        Read::new(self, path.into(), Kind::Exists, |reply| match reply {
            Reply::Stat(stat) => Some(stat.map(|stat| *stat)),
            _ => None,
        })
    }

    /// Reads one page of a node's children in creation order, at a cost that does not grow
    /// with their number. Its watch hears the next create or delete of a child, or the
    /// node's delete.
    ///
    /// # Errors
    /// [`Error::NoNode`].
    pub fn list(&self, path: impl Into<String>) -> List<'_> {
        let read =
            Read::new(self, path.into(), Kind::List(Listing::default()), |reply| match reply {
                Reply::Page(page) => Some(*page),
                _ => None,
            });
        List(read)
    }

    /// Reads the names of all of a node's children in creation order, a page at a time. A
    /// child that exists throughout is named exactly once.
    ///
    /// # Errors
    /// [`Error::NoNode`].
    pub async fn children(&self, path: &str) -> Result<Vec<String>> {
        let mut page = self.list(path).await?;
        let mut names = Vec::new();
        loop {
            let cursor = page.children.last().filter(|_| page.has_more).map(|child| child.place);
            names.extend(page.children.into_iter().map(|child| child.name));
            let Some(place) = cursor else { return Ok(names) };
            page = self.list(path).after(place).await?;
        }
    }

    /// Reads several nodes at one moment; a missing one gives `None`. Issued at once.
    ///
    /// # Errors
    /// [`Error::ReplyTooLarge`] if their values come to more than 8 MiB.
    pub fn get_many(
        &self,
        paths: impl IntoIterator<Item = impl Into<String>>,
    ) -> Pending<Vec<Option<Node>>> {
        let paths: Vec<String> = paths.into_iter().map(Into::into).collect();
        let query =
            |path: &String| Ok(Query::Get { path: self.rooted(path.clone())?, watch: None });
        let queries = paths.iter().map(query).collect::<Result<_>>();
        let reply = queries.and_then(|queries| self.submit(Request::ReadMany { queries }, None));
        Pending::new(reply, |reply| {
            let Reply::Many(parts) = reply else { return None };
            let node = |(part, path)| match part {
                Part::Node(node) => Some(Ok(Some(node))),
                Part::Refused(Code::NoNode) => Some(Ok(None)),
                Part::Refused(code) => Some(Err(Error::refused(code, path))),
                Part::Page(_) | Part::Names(_) => None,
            };
            parts.into_iter().zip(paths).map(node).collect()
        })
    }

    /// Reads a node's ACL and metadata. Without the admin right, digests are masked. Issued
    /// at once.
    ///
    /// # Errors
    /// [`Error::NoNode`].
    pub fn acl(&self, path: impl Into<String>) -> Pending<(Vec<Acl>, Stat)> {
        let request = self.rooted(path.into()).map(|path| Request::read(Query::Acl { path }));
        self.ask(request, |reply| match reply {
            Reply::Acl { acl, stat } => Some((acl, *stat)),
            _ => None,
        })
    }

    /// The identities that this client's connection has proved. Issued at once.
    pub fn identities(&self) -> Pending<Vec<Identity>> {
        self.ask(Ok(Request::read(Query::WhoAmI)), |reply| match reply {
            Reply::Identities(identities) => Some(identities),
            _ => None,
        })
    }

    /// Makes the reads issued after it see every write that any client had completed before
    /// it. Issued at once.
    pub fn sync(&self) -> Pending<()> {
        self.ask(Ok(Request::Read { query: Query::Nothing, is_linearizable: true }), |_| Some(()))
    }

    /// Chunk `index` of a snapshot file; zero starts a new snapshot, and `None` ends it.
    #[doc(hidden)]
    pub fn backup_chunk(&self, index: u64) -> Pending<Option<Bytes>> {
        let query = Query::Backup { index, supports: Version::NEWEST };
        let request = Request::Read { query, is_linearizable: index == 0 };
        self.ask(Ok(request), |reply| match reply {
            Reply::Chunk(chunk) => Some(chunk),
            _ => None,
        })
    }

    fn ask<T: 'static>(
        &self,
        request: Result<Request>,
        extract: fn(Reply) -> Option<T>,
    ) -> Pending<T> {
        let reply = request.and_then(|request| self.submit(request, None));
        Pending::plain(reply, extract)
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Get,
    Exists,
    List(Listing),
}

/// A read that is yet to be issued. Await it, or call [`send`](Self::send) or
/// [`watch`](Self::watch).
#[must_use = "nothing is read until this is awaited or sent"]
pub struct Read<'a, T> {
    client: &'a Client,
    path: String,
    kind: Kind,
    is_linearizable: bool,
    extract: fn(Reply) -> Option<T>,
}

impl<'a, T: 'static> Read<'a, T> {
    fn new(client: &'a Client, path: String, kind: Kind, extract: fn(Reply) -> Option<T>) -> Self {
        Self { client, path, kind, is_linearizable: false, extract }
    }

    /// Sees every write that any client completed before this was issued, at the cost of a
    /// round between servers. Other reads may lag behind other sessions' writes.
    pub fn linearizable(mut self) -> Self {
        self.is_linearizable = true;
        self
    }

    /// Issues the request now.
    pub fn send(self) -> Pending<T> {
        let (client, extract) = (self.client, self.extract);
        client.ask(self.into_request(None), extract)
    }

    /// Issues the request now, and in the same step watches for the next change to what it read.
    ///
    /// # Errors
    /// Also [`Error::TooManyWatches`].
    pub fn watch(self) -> Pending<(T, OneShot)> {
        let (client, extract) = (self.client, self.extract);
        let kind = match self.kind {
            Kind::Get | Kind::Exists => WatchKind::Data,
            Kind::List(_) => WatchKind::Children,
        };
        let subscription = Subscription::new(client, self.path.clone(), kind);
        let request = self.into_request(Some(subscription.id()));
        let reply = request.and_then(|request| client.submit(request, Some(&subscription)));
        Pending::new(reply, move |reply| Some(Ok((extract(reply)?, OneShot(subscription)))))
    }

    fn into_request(self, watch: Option<WatchId>) -> Result<Request> {
        let path = self.client.rooted(self.path)?;
        let query = match self.kind {
            Kind::Get => Query::Get { path, watch },
            Kind::Exists => Query::Exists { path, watch },
            Kind::List(listing) => Query::List { path, listing, watch },
        };
        Ok(Request::Read { query, is_linearizable: self.is_linearizable })
    }
}

impl<T: 'static> IntoFuture for Read<'_, T> {
    type Output = Result<T>;
    type IntoFuture = Pending<T>;

    fn into_future(self) -> Pending<T> {
        self.send()
    }
}

/// A listing that is yet to be issued. By default it starts at the oldest child.
#[must_use = "nothing is read until this is awaited or sent"]
pub struct List<'a>(Read<'a, Page>);

impl List<'_> {
    /// Lists the children created after the one at `place`, oldest first.
    pub fn after(self, place: u64) -> Self {
        self.with(|listing| (listing.cursor, listing.is_reversed) = (Some(place), false))
    }

    /// Lists the children created before the one at `place`, newest first.
    pub fn before(self, place: u64) -> Self {
        self.with(|listing| (listing.cursor, listing.is_reversed) = (Some(place), true))
    }

    /// Lists from the newest child backwards.
    pub fn newest_first(self) -> Self {
        self.with(|listing| (listing.cursor, listing.is_reversed) = (None, true))
    }

    /// Lists at most `count` children. A page also ends at
    /// [`MAX_PAGE_CHILDREN`](crate::limits::MAX_PAGE_CHILDREN), or once it holds a mebibyte.
    pub fn limit(self, count: u32) -> Self {
        self.with(|listing| listing.limit = Some(count))
    }

    /// Includes each child's value and metadata.
    pub fn with_data(self) -> Self {
        self.with(|listing| listing.with_data = true)
    }

    /// As [`Read::linearizable`].
    pub fn linearizable(self) -> Self {
        Self(self.0.linearizable())
    }

    /// As [`Read::send`].
    pub fn send(self) -> Pending<Page> {
        self.0.send()
    }

    /// As [`Read::watch`].
    pub fn watch(self) -> Pending<(Page, OneShot)> {
        self.0.watch()
    }

    fn with(mut self, change: impl FnOnce(&mut Listing)) -> Self {
        if let Kind::List(listing) = &mut self.0.kind {
            change(listing);
        }
        self
    }
}

impl IntoFuture for List<'_> {
    type Output = Result<Page>;
    type IntoFuture = Pending<Page>;

    fn into_future(self) -> Pending<Page> {
        self.send()
    }
}
