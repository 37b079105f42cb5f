//! The generators that a service has opened, one for each kind and name.

use std::collections::HashMap;
use std::sync::{Arc, RwLock};

use prometheus_client::metrics::counter::Counter;

use super::Shared;
use crate::{Error, Layout, Result, Segment, Sequence, Snowflake};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Segment,
    Snowflake,
    Sequence,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Segment, Self::Snowflake, Self::Sequence];

    pub fn name(self) -> &'static str {
        match self {
            Self::Segment => "segment",
            Self::Snowflake => "snowflake",
            Self::Sequence => "sequence",
        }
    }
}

enum Generator {
    Segment(Segment),
    Snowflake(Snowflake),
    Sequence(Sequence),
}

impl Generator {
    async fn draw(&self, count: u64) -> Result<Vec<u64>> {
        match self {
            Self::Segment(segment) if count == 1 => Ok(vec![segment.next().await?]),
            Self::Segment(segment) => segment.next_batch(count as usize).await,
            Self::Snowflake(snowflake) if count == 1 => Ok(vec![snowflake.next().await?]),
            Self::Snowflake(snowflake) => snowflake.next_batch(count as usize).await,
            Self::Sequence(sequence) => Ok(sequence.next_batch(count).await?.collect()),
        }
    }
}

struct Entry {
    generator: Generator,
    layout: Option<Layout>,
    issued: Counter,
}

#[derive(Default)]
pub(super) struct Generators {
    by_kind: [RwLock<HashMap<String, Arc<Entry>>>; 3],
    /// Held while a name is opened, so that a crowd of first requests leases one worker id.
    opening: tokio::sync::Mutex<()>,
}

impl Generators {
    pub fn close(&self, kind: Kind) {
        self.by_kind[kind as usize].write().expect("never poisoned").clear();
    }

    fn get(&self, kind: Kind, name: &str) -> Option<Arc<Entry>> {
        self.by_kind[kind as usize].read().expect("never poisoned").get(name).cloned()
    }

    fn count(&self, kind: Kind) -> u64 {
        self.by_kind[kind as usize].read().expect("never poisoned").len() as u64
    }

    fn remove(&self, kind: Kind, name: &str) {
        self.by_kind[kind as usize].write().expect("never poisoned").remove(name);
    }

    fn insert(&self, kind: Kind, name: &str, entry: Entry) {
        let mut entries = self.by_kind[kind as usize].write().expect("never poisoned");
        entries.insert(name.to_owned(), Arc::new(entry));
    }
}

impl Shared {
    /// Draws `count` IDs. A `layout` is one that the name must have.
    pub async fn draw(
        &self,
        kind: Kind,
        name: &str,
        layout: Option<Layout>,
        count: u64,
    ) -> Result<Vec<u64>> {
        let limit = self.settings.max_batch;
        if !(1..=limit).contains(&count) {
            return Err(Error::BadCount { count, limit });
        }
        let entry = match self.generators.get(kind, name) {
            Some(entry) => entry,
            None => {
                let _opening = self.generators.opening.lock().await;
                match self.generators.get(kind, name) {
                    Some(entry) => entry,
                    None => return Box::pin(self.open(kind, name, layout, count)).await,
                }
            }
        };
        if let (Some(stored), Some(wanted)) = (entry.layout, layout)
            && stored != wanted
        {
            return Err(Error::LayoutMismatch { name: name.to_owned(), stored, wanted });
        }
        // Boxed, because the rare wait for the ensemble would make every request's future large.
        let ids = Box::pin(entry.generator.draw(count)).await;
        if let Err(Error::Deleted { .. }) = ids {
            self.generators.remove(kind, name);
        }
        let ids = ids?;
        entry.issued.inc_by(count);
        Ok(ids)
    }

    pub async fn layout_of(&self, name: &str) -> Result<Layout> {
        match self.generators.get(Kind::Snowflake, name).and_then(|entry| entry.layout) {
            Some(layout) => Ok(layout),
            None => Snowflake::new(&self.settings.client, name).stored_layout().await,
        }
    }

    /// A generator is kept only once it has worked, so refused requests use up no room.
    async fn open(
        &self,
        kind: Kind,
        name: &str,
        layout: Option<Layout>,
        count: u64,
    ) -> Result<Vec<u64>> {
        let (client, limit) = (&self.settings.client, self.settings.max_names);
        if self.generators.count(kind) >= limit {
            return Err(Error::TooManyNames { name: name.to_owned(), limit });
        }
        let is_leaf = self.settings.is_leaf;
        let generator = match kind {
            Kind::Segment if is_leaf => Generator::Segment(Segment::new(client, name).existing()),
            Kind::Segment => Generator::Segment(Segment::new(client, name).max_names(limit)),
            Kind::Sequence => Generator::Sequence(Sequence::new(client, name).max_names(limit)),
            Kind::Snowflake => {
                let snowflake = match name {
                    Snowflake::LEAF_NAME if is_leaf => Snowflake::leaf(client),
                    _ => Snowflake::new(client, name).max_names(limit),
                };
                Generator::Snowflake(layout.into_iter().fold(snowflake, Snowflake::layout))
            }
        };
        let ids = generator.draw(count).await?;
        let layout = match &generator {
            Generator::Snowflake(snowflake) => Some(snowflake.stored_layout().await?),
            _ => None,
        };
        let issued = self.metrics.add_name(kind, name, layout);
        issued.inc_by(count);
        self.generators.insert(kind, name, Entry { generator, layout, issued });
        Ok(ids)
    }
}
