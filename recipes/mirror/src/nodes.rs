//! The copy itself: an ordered map that shares what is unchanged with its earlier versions.

use std::ops::Bound;
use std::sync::Arc;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use zabra_core::{Event, EventKind, path};

use crate::{Change, Entry};

/// The part of the tree that a mirror follows.
#[derive(Debug)]
pub(crate) struct Scope {
    pub root: String,
    /// How many levels below the root are followed.
    pub depth: usize,
}

impl Scope {
    /// Whether `path`, which is at or below the root, is shallow enough.
    fn covers(&self, path: &str) -> bool {
        let level = |path: &str| path.trim_end_matches('/').matches('/').count();
        level(path).saturating_sub(level(&self.root)) <= self.depth
    }
}

#[derive(Clone, Default)]
pub(crate) struct Nodes(OrdMap<Arc<str>, Arc<Entry>>);

impl Nodes {
    pub fn get(&self, path: &str) -> Option<&Entry> {
        self.0.get(path).map(Arc::as_ref)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Entry)> {
        self.0.iter().map(|(path, entry)| (&**path, &**entry))
    }

    pub fn children<'a>(
        &'a self,
        parent: &str,
    ) -> impl Iterator<Item = (&'a str, &'a Entry)> + use<'a> {
        let prefix = path::join(parent, "");
        let mut rest = self.starting_at(Bound::Excluded(&prefix));
        std::iter::from_fn(move || {
            loop {
                let (path, entry) = rest.next()?;
                let name = path.strip_prefix(prefix.as_str())?;
                let Some((child, _)) = name.split_once('/') else { return Some((name, &**entry)) };
                // `0` follows `/`, so this leaps over all that is below the child.
                rest = self.starting_at(Bound::Included(&format!("{prefix}{child}0")));
            }
        })
    }

    pub fn insert(&mut self, path: &str, entry: Entry) {
        self.0.insert(path.into(), Arc::new(entry));
    }

    /// Applies the events of one write. Returns `false`, with the copy unfit to show, if they
    /// say that others were missed.
    #[must_use]
    pub fn apply(&mut self, scope: &Scope, events: Vec<Event>) -> bool {
        for Event { kind, path, node, .. } in events {
            match (kind, node) {
                (EventKind::ChildrenChanged, _) => {}
                (EventKind::Created | EventKind::Changed, Some(node)) => {
                    if self.admits(scope, &path) {
                        self.insert(&path, node.into());
                    }
                }
                (EventKind::Created | EventKind::Changed | EventKind::Deleted, _) => {
                    self.remove(&path);
                }
                _ => return false,
            }
        }
        true
    }

    /// What turns `self` into `later`, at a cost that follows what the two do not share.
    pub fn diff(&self, later: &Self) -> Vec<Change> {
        let change = |path: &str, old: Option<&Entry>, new: Option<&Entry>| Change {
            path: path.to_owned(),
            old: old.cloned(),
            new: new.cloned(),
        };
        let describe = |item: DiffItem<'_, '_, Arc<str>, Arc<Entry>>| match item {
            DiffItem::Add(path, new) => change(path, None, Some(new)),
            DiffItem::Update { old, new } => change(new.0, Some(old.1), Some(new.1)),
            DiffItem::Remove(path, old) => change(path, Some(old), None),
        };
        self.0.diff(&later.0).map(describe).collect()
    }

    /// A walk cannot find what lies below an unreadable node, so events must not add it either.
    fn admits(&self, scope: &Scope, path: &str) -> bool {
        let has_parent = || path::parent(path).is_some_and(|parent| self.0.contains_key(parent));
        path == scope.root || scope.covers(path) && has_parent()
    }

    /// Takes descendants too: the delete of one that had become unreadable was never heard.
    fn remove(&mut self, path: &str) {
        if self.0.remove(path).is_none() {
            return;
        }
        let prefix = path::join(path, "");
        let later = self.starting_at(Bound::Excluded(&prefix)).map(|(path, _)| path.clone());
        for descendant in later.take_while(|path| path.starts_with(&prefix)).collect::<Vec<_>>() {
            self.0.remove(&descendant);
        }
    }

    fn starting_at<'a>(
        &'a self,
        start: Bound<&str>,
    ) -> impl Iterator<Item = (&'a Arc<str>, &'a Arc<Entry>)> + use<'a> {
        self.0.range::<_, Arc<str>>((start.map(Arc::from), Bound::Unbounded))
    }
}

#[cfg(test)]
mod tests {
    use zabra_core::{Bytes, Zxid};

    use super::*;

    fn nodes(paths: &[&str]) -> Nodes {
        let mut nodes = Nodes::default();
        let (czxid, mzxid) = (Zxid(1), Zxid(1));
        for path in paths {
            let (data, ephemeral_owner) = (Bytes::new(), None);
            let entry =
                Entry { czxid, mzxid, ctime: 0, mtime: 0, version: 0, ephemeral_owner, data };
            nodes.insert(path, entry);
        }
        nodes
    }

    const TRICKY: &[&str] =
        &["/", "/a", "/a-b", "/a-b/c", "/a/x", "/a/x/y", "/a/x0", "/a/x.1", "/a0", "/b"];

    #[test]
    fn children_are_told_from_names_that_sort_among_descendants() {
        let nodes = nodes(TRICKY);
        let names = |path| nodes.children(path).map(|(name, _)| name).collect::<Vec<_>>();
        assert_eq!(names("/"), ["a", "a-b", "a0", "b"]);
        assert_eq!(names("/a"), ["x", "x.1", "x0"]);
        assert!(names("/b").is_empty() && names("/missing").is_empty());
    }

    #[test]
    fn removing_takes_descendants_and_no_neighbour() {
        let before = nodes(TRICKY);
        let mut after = before.clone();
        after.remove("/a");
        let gone: Vec<_> = before.diff(&after).into_iter().map(|change| change.path).collect();
        assert_eq!(gone, ["/a", "/a/x", "/a/x.1", "/a/x/y", "/a/x0"]);
    }

    #[test]
    fn depth_counts_from_the_root() {
        let covers = |root: &str, depth, path| Scope { root: root.into(), depth }.covers(path);
        assert!(covers("/", 0, "/") && covers("/", 1, "/a") && covers("/a", 1, "/a/b"));
        assert!(!covers("/", 0, "/a") && !covers("/", 1, "/a/b") && !covers("/a", 1, "/a/b/c"));
    }
}
