//! `du`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use futures_util::future::{join_all, try_join_all};
use indicatif::HumanBytes;
use serde_json::json;
use zabra_core::{Client, Error, Stat, path};

use super::Action;
use crate::output::{self, Output};

/// So many pages of so many children are read at a time, which the client's queue can hold.
const PAGES: usize = 32;
const PAGE_CHILDREN: u32 = 1024;

/// Print how much a node and its largest parts hold: the bytes of their values, and their nodes
///
/// It reads the metadata of every node below, and no values. Writes meanwhile may or may not count.
#[derive(clap::Args)]
pub struct Du {
    /// The node
    #[arg(default_value = "/")]
    path: String,
    /// Show the parts down to this many levels below it
    #[arg(short, long, default_value_t = 1, value_name = "LEVELS")]
    depth: usize,
    /// Show at most this many parts
    #[arg(long, default_value_t = 50, value_name = "N")]
    limit: usize,
    /// Put first the parts with the most nodes, and not the most bytes
    #[arg(long)]
    by_nodes: bool,
}

#[derive(Clone, Copy, Default)]
struct Size {
    bytes: u64,
    nodes: u64,
}

/// One page of children to read.
struct Visit {
    parent: String,
    /// How far the parent is below the node that is measured.
    level: usize,
    after: Option<u64>,
}

impl Action for Du {
    async fn perform(self, client: &Client, output: Output) -> Result<()> {
        let missing = Error::NoNode { path: self.path.clone() };
        let top = client.exists(&self.path).linearizable().await?.ok_or(missing)?;
        let mut sizes = BTreeMap::new();
        self.count(&mut sizes, &self.path, 0, &top);
        let mut unvisited = vec![Visit { parent: self.path.clone(), level: 0, after: None }];
        let mut denied = 0;
        while !unvisited.is_empty() {
            let visits = unvisited.split_off(unvisited.len().saturating_sub(PAGES));
            let pages = join_all(visits.iter().map(|visit| visit.read(client))).await;
            for (visit, page) in visits.into_iter().zip(pages) {
                let (children, after) = match page {
                    Err(Error::NoNode { .. }) => continue,
                    Err(error @ Error::Denied { .. }) => {
                        output::report(&error.into());
                        denied += 1;
                        continue;
                    }
                    page => page?,
                };
                let level = visit.level + 1;
                unvisited.extend(after.map(|_| Visit { after, ..visit }));
                for (path, stat) in children {
                    self.count(&mut sizes, &path, level, &stat);
                    if stat.num_children > 0 {
                        unvisited.push(Visit { parent: path, level, after: None });
                    }
                }
            }
        }
        self.print(sizes, output)?;
        ensure!(denied == 0, "the sizes are too low: {denied} of the nodes could not be listed");
        Ok(())
    }
}

impl Du {
    /// Adds a node to each part that it is in.
    fn count(&self, sizes: &mut BTreeMap<String, Size>, path: &str, level: usize, stat: &Stat) {
        let upwards = std::iter::successors(Some(path), |path| path::parent(path));
        for part in upwards.take(level + 1).skip(level.saturating_sub(self.depth)) {
            let size = sizes.entry(part.to_owned()).or_default();
            size.bytes += stat.data_length;
            size.nodes += 1;
        }
    }

    /// The whole is never smaller than a part, so it comes first.
    fn print(&self, sizes: BTreeMap<String, Size>, output: Output) -> Result<()> {
        let mut sizes: Vec<_> = sizes.into_iter().collect();
        sizes.sort_by_key(|&(_, Size { bytes, nodes })| {
            Reverse(if self.by_nodes { (nodes, bytes) } else { (bytes, nodes) })
        });
        let rest = sizes.split_off(sizes.len().min(self.limit.saturating_add(1))).len();
        for (path, Size { bytes, nodes }) in sizes {
            let text = format!("{:>11} {nodes:>9} nodes  {path}", HumanBytes(bytes).to_string());
            output.print(text, json!({ "path": path, "bytes": bytes, "nodes": nodes }))?;
        }
        if rest > 0 {
            tracing::info!("{rest} smaller parts are not shown; raise --limit to see them");
        }
        Ok(())
    }
}

impl Visit {
    /// The children's paths and metadata, and where the next page starts.
    async fn read(&self, client: &Client) -> Result<(Vec<(String, Stat)>, Option<u64>), Error> {
        let list = client.list(&self.parent).limit(PAGE_CHILDREN);
        let page = self.after.into_iter().fold(list, |list, place| list.after(place)).await?;
        let paths: Vec<_> =
            page.children.iter().map(|child| path::join(&self.parent, &child.name)).collect();
        let stats = try_join_all(paths.iter().map(|path| client.exists(path).send())).await?;
        let children = paths.into_iter().zip(stats).filter_map(|(path, stat)| Some((path, stat?)));
        let after = page.children.last().filter(|_| page.has_more).map(|child| child.place);
        Ok((children.collect(), after))
    }
}
