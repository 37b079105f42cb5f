//! The one model of a structured file: its values in order, as spelt, each with its place.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::error::Flaw;

/// A parsed file.
#[derive(Default)]
pub struct Document {
    /// One root, or one for each part of a file that has several.
    pub roots: Vec<Node>,
    /// Slips that a new release must not have. One that is stored already still opens.
    pub slips: Vec<Flaw>,
    /// What is accepted, but may not mean what its author thinks.
    pub warnings: Vec<Flaw>,
}

/// A stretch of a file's text.
#[derive(Clone)]
pub struct Place {
    pub source: Arc<str>,
    pub span: Range<usize>,
}

impl Place {
    pub fn new(source: &Arc<str>, span: Range<usize>) -> Self {
        Self { source: source.clone(), span }
    }

    pub fn text(&self) -> &str {
        self.source.get(self.span.clone()).unwrap_or_default()
    }

    pub fn line(&self) -> usize {
        1 + self.source.bytes().take(self.span.start).filter(|byte| *byte == b'\n').count()
    }

    pub fn flaw(&self, message: impl Into<String>) -> Flaw {
        Flaw::new(self.line(), message)
    }
}

/// A value. Two are equal if they read and are spelt alike, wherever they stand.
#[derive(Clone)]
pub struct Node {
    pub shape: Shape,
    /// YAML's, as written.
    pub tag: Option<String>,
    pub place: Place,
}

#[derive(Clone)]
pub enum Shape {
    Scalar {
        value: Value,
        /// Its text, if that stands without quotes. Readers differ on what `no` and `0755` are.
        bare: Option<String>,
    },
    List(Vec<Node>),
    Table(Table),
}

pub type Table = IndexMap<String, Entry>;

#[derive(Clone)]
pub struct Entry {
    pub key: Node,
    pub value: Node,
    /// Whether its text, from the key to the end of the value, means the same in another file.
    pub is_portable: bool,
}

impl Entry {
    pub fn new(key: Node, value: Node) -> Self {
        Self { key, value, is_portable: true }
    }

    pub fn span(&self) -> Range<usize> {
        self.key.place.span.start..self.value.place.span.end.max(self.key.place.span.end)
    }
}

impl Node {
    pub fn new(shape: Shape, place: Place) -> Self {
        Self { shape, tag: None, place }
    }

    pub fn string(text: impl Into<String>, place: Place) -> Self {
        Self::new(Shape::Scalar { value: text.into().into(), bare: None }, place)
    }

    pub fn bare(value: Value, place: Place) -> Self {
        Self::new(Shape::Scalar { value, bare: Some(place.text().to_owned()) }, place)
    }

    pub fn table(&self) -> Option<&Table> {
        if let Shape::Table(table) = &self.shape { Some(table) } else { None }
    }

    /// A scalar as its author would say it; nothing for a list or a table.
    pub fn text(&self) -> Option<String> {
        match &self.shape {
            Shape::Scalar { bare: Some(text), .. }
            | Shape::Scalar { value: Value::String(text), .. } => Some(text.clone()),
            Shape::Scalar { value, .. } => Some(value.to_string()),
            _ => None,
        }
    }

    /// The values alone, with their order and spelling lost.
    pub fn to_value(&self) -> Value {
        serde_json::to_value(self).expect("keys are strings")
    }

    pub fn children(&self) -> Box<dyn Iterator<Item = &Node> + '_> {
        match &self.shape {
            Shape::Scalar { .. } => Box::new(std::iter::empty()),
            Shape::List(list) => Box::new(list.iter()),
            Shape::Table(table) => Box::new(table.values().map(|entry| &entry.value)),
        }
    }

    pub fn depth(&self) -> usize {
        match self.shape {
            Shape::Scalar { .. } => 0,
            _ => 1 + self.children().map(Self::depth).max().unwrap_or(0),
        }
    }

    /// Every scalar and empty list, under a key such as `db.hosts[0]`.
    pub fn leaves(&self) -> Vec<(String, &Node)> {
        self.leaves_by(&|key, _| key.to_owned())
    }

    /// As [`leaves`](Self::leaves), with each key named by `name`. No dot goes before a `[`.
    pub fn leaves_by(&self, name: &dyn Fn(&str, &Node) -> String) -> Vec<(String, &Node)> {
        let (mut leaves, mut pending) = (Vec::new(), vec![(String::new(), self)]);
        while let Some((path, node)) = pending.pop() {
            match &node.shape {
                Shape::Table(table) => pending.extend(
                    table
                        .iter()
                        .rev()
                        .map(|(key, it)| (join(&path, &name(key, &it.key)), &it.value)),
                ),
                Shape::List(list) if !list.is_empty() => pending.extend(
                    list.iter().enumerate().rev().map(|(n, item)| (format!("{path}[{n}]"), item)),
                ),
                _ => leaves.push((path, node)),
            }
        }
        leaves
    }

    /// `own` laid over this. Tables merge key by key; anything else, a list too, is replaced.
    ///
    /// The keys of this keep their order. A new key goes before the first of them that follows
    /// it in `own`, or else at the end, so an overlay can put a route before the catch-all.
    pub fn merge(self, own: Self) -> Self {
        let (mut base, own_table) = match (self.shape, own.shape) {
            (Shape::Table(base), Shape::Table(own)) => (base, own),
            (_, shape) => return Self { shape, ..own },
        };
        let (mut waiting, mut before) = (Vec::new(), HashMap::new());
        for (key, entry) in own_table {
            let Some((index, _, old)) = base.get_full_mut(&key) else {
                waiting.push((key, entry));
                continue;
            };
            let is_mixed = old.value.table().is_some() && entry.value.table().is_some();
            let stand_in = Self::new(Shape::List(Vec::new()), own.place.clone());
            let value = std::mem::replace(&mut old.value, stand_in).merge(entry.value);
            *old = Entry { key: entry.key, value, is_portable: entry.is_portable && !is_mixed };
            before.insert(index, std::mem::take(&mut waiting));
        }
        let placed = base.into_iter().enumerate().flat_map(|(index, entry)| {
            before.remove(&index).unwrap_or_default().into_iter().chain([entry])
        });
        let shape = Shape::Table(placed.chain(waiting).collect());
        Self { shape, tag: own.tag.or(self.tag), place: own.place }
    }

    /// Gives each value the one that `own` has under the same dotted key, however either file
    /// nests it. To Spring, `db.url: x` and `db: {url: x}` are one key.
    pub fn respell(&mut self, own: &Self) {
        fn collect<'a>(path: &str, node: &'a Node, found: &mut HashMap<String, &'a Node>) {
            for (key, Entry { value, .. }) in node.table().into_iter().flatten() {
                match value.table() {
                    Some(_) => collect(&join(path, key), value, found),
                    None => drop(found.insert(join(path, key), value)),
                }
            }
        }
        fn replace(path: &str, node: &mut Node, values: &HashMap<String, &Node>) {
            let Shape::Table(table) = &mut node.shape else { return };
            for (key, entry) in table {
                let path = join(path, key);
                match values.get(&path).filter(|_| entry.value.table().is_none()) {
                    Some(value) => entry.value = (*value).clone(),
                    None => replace(&path, &mut entry.value, values),
                }
                entry.is_portable = false;
            }
        }
        let mut values = HashMap::new();
        collect("", own, &mut values);
        replace("", self, &values);
    }
}

/// Such text is a string to every reader of YAML, so quotes change nothing of it.
pub fn needs_quotes_in_brackets(text: &str) -> bool {
    text.contains([',', '[', ']', '{', '}', '?', '\n']) || text.starts_with(':')
}

fn join(path: &str, key: &str) -> String {
    if path.is_empty() || key.starts_with('[') {
        [path, key].concat()
    } else {
        [path, key].join(".")
    }
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.shape == other.shape && self.tag == other.tag
    }
}

impl PartialEq for Shape {
    fn eq(&self, other: &Self) -> bool {
        fn spelling(bare: &Option<String>) -> Option<&String> {
            bare.as_ref().filter(|text| !needs_quotes_in_brackets(text))
        }
        match (self, other) {
            (Self::Scalar { value: a, bare: x }, Self::Scalar { value: b, bare: y }) => {
                a == b && spelling(x) == spelling(y)
            }
            (Self::List(a), Self::List(b)) => a == b,
            (Self::Table(a), Self::Table(b)) => a == b,
            _ => false,
        }
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl Serialize for Node {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.shape {
            Shape::Scalar { value, .. } => value.serialize(serializer),
            Shape::List(list) => serializer.collect_seq(list),
            Shape::Table(table) => {
                serializer.collect_map(table.iter().map(|(key, entry)| (key, &entry.value)))
            }
        }
    }
}
