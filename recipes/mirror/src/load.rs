//! Reading a subtree that is being written, and ending with its exact state at one moment.
//!
//! The watch is set first. The walk then sees each node at a different moment, but any node
//! that changed meanwhile has an event with its content, which arrives before the reply that
//! reflects it. Replaying those events over the walk therefore gives the state after the last.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use zabra_core::{Client, Error, Result, Watcher, path};

use crate::nodes::{Nodes, Scope};

/// Pages asked for at a time. Each can hold a mebibyte.
const MAX_PAGES_IN_FLIGHT: usize = 64;

/// Walks spoilt in a row, by reconnects or floods of writes, before the load fails.
const MAX_WALKS: usize = 8;

/// A copy, and the watch whose next events apply to it.
pub(crate) struct Loaded {
    pub nodes: Nodes,
    pub watcher: Watcher,
}

impl Loaded {
    /// Applies the events that have arrived. `false` means that some were missed.
    pub fn catch_up(&mut self, scope: &Scope) -> Result<bool> {
        while let Some(events) = self.watcher.try_next()? {
            if !self.nodes.apply(scope, events) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

pub(crate) async fn load(client: &Client, scope: &Scope) -> Result<Loaded> {
    for _ in 0..MAX_WALKS {
        client.sync().await?;
        let watch = client.watch(&scope.root).with_data();
        let watcher = if scope.depth == 0 { watch } else { watch.recursive() }.await?;
        let mut loaded = Loaded { nodes: walk(client, scope).await?, watcher };
        if loaded.catch_up(scope)? {
            return Ok(loaded);
        }
    }
    let root = &scope.root;
    let cause = format!("reconnects or floods of writes spoilt {MAX_WALKS} readings of {root:?}");
    Err(Error::Unavailable { cause })
}

/// One page to read.
struct Visit {
    parent: String,
    level: usize,
    after: Option<u64>,
}

async fn walk(client: &Client, scope: &Scope) -> Result<Nodes> {
    let mut nodes = Nodes::default();
    let root = match client.get(&scope.root).await {
        Err(Error::NoNode { .. }) => return Ok(nodes),
        root => root?,
    };
    let mut unvisited = Vec::new();
    if scope.depth > 0 && root.stat.num_children > 0 {
        unvisited.push(Visit { parent: scope.root.clone(), level: 0, after: None });
    }
    nodes.insert(&scope.root, root.into());

    let mut in_flight = FuturesUnordered::new();
    loop {
        while in_flight.len() < MAX_PAGES_IN_FLIGHT
            && let Some(visit) = unvisited.pop()
        {
            let list = client.list(&visit.parent).with_data();
            let page = if let Some(place) = visit.after { list.after(place) } else { list }.send();
            in_flight.push(async move { (visit, page.await) });
        }
        let Some((visit, page)) = in_flight.next().await else { return Ok(nodes) };
        let page = match page {
            Err(Error::NoNode { .. } | Error::Denied { .. }) => continue,
            page => page?,
        };
        let after = page.children.last().filter(|_| page.has_more).map(|child| child.place);
        let level = visit.level + 1;
        for child in page.children {
            let Some(node) = child.node else { continue };
            let path = path::join(&visit.parent, &child.name);
            let is_worth_a_visit = level < scope.depth && node.stat.num_children > 0;
            nodes.insert(&path, node.into());
            if is_worth_a_visit {
                unvisited.push(Visit { parent: path, level, after: None });
            }
        }
        if after.is_some() {
            unvisited.push(Visit { after, ..visit });
        }
    }
}
