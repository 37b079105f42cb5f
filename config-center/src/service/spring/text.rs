//! Spring's answers that are text: all sources as one file, and `${...}` filled in.

use indexmap::IndexMap;
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::sources::Source;
use super::values::yaml_1_1;
use crate::Format;
use crate::format::yaml::quoted;
use crate::limits::MAX_DEPTH;
use crate::service::failure::{Failure, Reply};

/// What placeholders may write and look through in one answer, in bytes.
const MAX_WORK: usize = 16 << 20;
/// What one look-up counts as.
const LOOKUP_WORK: usize = 64;

pub struct Placeholders<'a> {
    sources: &'a [Source],
    work: usize,
}

impl<'a> Placeholders<'a> {
    pub fn new(sources: &'a [Source]) -> Self {
        Self { sources, work: 0 }
    }

    /// Fills in `${key}` and `${key:default}`. One that is unknown or after a `\` stays.
    pub fn resolve(&mut self, text: &str) -> Reply<String> {
        self.resolve_within(text, 0)
    }

    fn resolve_within(&mut self, mut text: &str, depth: usize) -> Reply<String> {
        let mut resolved = String::new();
        while let Some((before, rest)) = text.split_once("${") {
            let is_escaped = before.ends_with('\\');
            let end = if is_escaped { None } else { outside_braces(rest, '}') };
            self.work += LOOKUP_WORK + end.unwrap_or(if is_escaped { 0 } else { rest.len() });
            if depth > MAX_DEPTH || self.work > MAX_WORK {
                return Err(Failure::bad_request(
                    "placeholders refer to each other in a circle, or grow too large; mend them",
                ));
            }
            let unescaped = before.strip_suffix("\\\\").or(before.strip_suffix('\\'));
            resolved += unescaped.unwrap_or(before);
            let value = end.map(|end| self.look_up(&rest[..end], depth + 1)).transpose()?.flatten();
            match value.zip(end) {
                Some((value, end)) => {
                    self.work += value.len();
                    resolved += &value;
                    text = &rest[end + 1..];
                }
                None => {
                    resolved += "${";
                    text = rest;
                }
            }
        }
        Ok(resolved + text)
    }

    fn look_up(&mut self, inner: &str, depth: usize) -> Reply<Option<String>> {
        let colon = outside_braces(inner, ':');
        let key = self.resolve_within(&inner[..colon.unwrap_or(inner.len())], depth)?;
        let found = self.sources.iter().find_map(|it| it.source.0.get(key.trim())).map(plain);
        let value = found.or(colon.map(|colon| inner[colon + 1..].to_owned()));
        value.map(|value| self.resolve_within(&value, depth)).transpose()
    }
}

fn outside_braces(text: &str, wanted: char) -> Option<usize> {
    let mut depth = 0;
    text.find(|c| {
        let is_found = c == wanted && depth == 0;
        depth += i32::from(c == '{') - i32::from(c == '}');
        is_found
    })
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// The winning value of each key, in `format`. A list is taken whole from one source.
pub fn merged(format: Format, sources: &[Source], resolves: bool) -> Reply<String> {
    let mut groups: IndexMap<&str, (usize, IndexMap<&str, &Value>)> = IndexMap::new();
    for (index, source) in sources.iter().enumerate().rev() {
        for (key, value) in source.source.0.iter().filter(|(key, _)| *key != "spring.profiles") {
            let group = groups.entry(key.split_inclusive('[').next().unwrap_or(key)).or_default();
            if group.0 != index {
                *group = (index, IndexMap::new());
            }
            group.1.insert(key, value);
        }
    }
    let (mut placeholders, mut lines) = (Placeholders::new(sources), Vec::new());
    let mut root = Tree::Table(IndexMap::new());
    for (key, value) in groups.into_values().flat_map(|(_, group)| group) {
        let value = match value {
            Value::String(text) if resolves => placeholders.resolve(text)?.into(),
            value => value.clone(),
        };
        match format {
            Format::Properties => lines.push(format!("{key}: {}", plain(&value))),
            _ => root.insert(key, value, 0),
        }
    }
    Ok(match format {
        Format::Properties => lines.join("\n"),
        Format::Json => serde_json::to_string(&root).expect("keys are strings"),
        _ => root.yaml(0).trim_start().to_owned() + "\n",
    })
}

enum Tree {
    Leaf(Value),
    /// By `[index]`.
    List(IndexMap<String, Tree>),
    Table(IndexMap<String, Tree>),
}

impl Tree {
    /// A key beneath one that has a value of its own stays dotted, as with levels of logging.
    fn insert(&mut self, key: &str, value: Value, depth: usize) {
        let (Self::List(members) | Self::Table(members)) = self else { return };
        let is_index = |text: &str| {
            let index = text.strip_prefix('[').and_then(|it| it.split_once(']'));
            index.is_some_and(|(index, _)| index.parse::<u32>().is_ok())
        };
        let mut ends = key.match_indices(['.', '[']).map(|(end, _)| end);
        let end =
            ends.find(|end| *end > 0 && (key[*end..].starts_with('.') || is_index(&key[*end..])));
        let Some((name, rest)) = end.filter(|_| depth < MAX_DEPTH).map(|end| key.split_at(end))
        else {
            // What lies beneath it already must not be lost.
            if let Some(Self::Table(below)) = members.insert(key.to_owned(), Self::Leaf(value)) {
                members.extend(below.into_iter().map(|(name, it)| (format!("{key}.{name}"), it)));
            }
            return;
        };
        let empty = if rest.starts_with('.') { Self::Table } else { Self::List };
        match members.entry(name.to_owned()).or_insert_with(|| empty(IndexMap::new())) {
            Self::Leaf(_) => drop(members.insert(key.to_owned(), Self::Leaf(value))),
            below => below.insert(rest.strip_prefix('.').unwrap_or(rest), value, depth + 1),
        }
    }

    /// The items of a list, unless its indices have gaps, as those of `codes[404]` do.
    fn items(&self) -> Option<Vec<&Self>> {
        let Self::List(list) = self else { return None };
        (0..list.len()).map(|index| list.get(&format!("[{index}]"))).collect()
    }

    fn entries(&self) -> impl Iterator<Item = (&str, &Self)> {
        let (members, brackets) = match self {
            Self::Leaf(_) => (None, ""),
            Self::List(members) => (Some(members), "[]"),
            Self::Table(members) => (Some(members), ""),
        };
        let members = members.into_iter().flatten();
        members.map(move |(key, it)| (key.trim_matches(|c| brackets.contains(c)), it))
    }

    /// What follows a key's `:` or an item's `-`.
    fn yaml(&self, column: usize) -> String {
        let scalar = |text: &str| {
            let is_word = text.starts_with(char::is_alphabetic)
                && text.chars().all(|c| c.is_alphanumeric() || "-_./".contains(c));
            if is_word && yaml_1_1(text).is_string() { text.to_owned() } else { quoted(text) }
        };
        let line =
            |label: String, it: &Self| format!("\n{:column$}{label}{}", "", it.yaml(column + 2));
        match (self, self.items()) {
            (Self::Leaf(Value::String(text)), _) => format!(" {}", scalar(text)),
            (Self::Leaf(value), _) => format!(" {value}"),
            (Self::Table(table), _) if table.is_empty() => " {}".to_owned(),
            (_, Some(items)) => items.into_iter().map(|it| line("-".to_owned(), it)).collect(),
            (_, None) => self.entries().map(|(key, it)| line(scalar(key) + ":", it)).collect(),
        }
    }
}

impl Serialize for Tree {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match (self, self.items()) {
            (Self::Leaf(value), _) => value.serialize(serializer),
            (_, Some(items)) => serializer.collect_seq(items),
            (_, None) => serializer.collect_map(self.entries()),
        }
    }
}
