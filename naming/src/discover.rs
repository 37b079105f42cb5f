//! A resolver as a source of services for tower's balancers.

use std::convert::Infallible;

use futures_util::{Stream, StreamExt, stream};
use tower::discover::Change;

use crate::{Instance, Instances, Resolver};

impl Resolver {
    /// A [`tower::discover::Discover`] keyed by address, which keeps the resolver running.
    ///
    /// `connect` makes the service for an instance that has appeared or changed. Inserts come
    /// before removals, so that replacing the only instance never leaves a balancer empty.
    pub fn discover<S, C>(
        &self,
        mut connect: C,
    ) -> impl Stream<Item = Result<Change<String, S>, Infallible>> + Send + Unpin + use<S, C>
    where
        S: Send,
        C: FnMut(&Instance) -> S + Send,
    {
        let mut known = Instances::default();
        self.updates().flat_map(move |listed| {
            let fresh = listed.changes_since(&known).filter_map(|(_, new)| new);
            let inserts = fresh.map(|new| Change::Insert(new.address.clone(), connect(new)));
            let gone = listed.changes_since(&known).filter(|(_, new)| new.is_none());
            let removals = gone.filter_map(|(old, _)| Some(Change::Remove(old?.address.clone())));
            let changes: Vec<_> = inserts.chain(removals).map(Ok).collect();
            known = listed;
            stream::iter(changes)
        })
    }
}
