//! TOML. A table may be spread over a file, so its overlay is written by `toml_edit`.

use std::ops::Range;
use std::sync::Arc;

use toml_edit::{DocumentMut, Item, Key, TableLike, TomlError, Value};

use super::document::{Document, Entry, Node, Place, Shape, Table};
use super::splice::newline_of;
use super::too_deep;
use crate::error::Flaw;
use crate::limits::MAX_DEPTH;

pub fn parse(source: &Arc<str>) -> Result<Document, Flaw> {
    let parsed = toml_edit::Document::parse(&**source).map_err(|error| flaw(source, &error))?;
    let root = table(source, parsed.as_table(), Some(0..source.len()), 0)?;
    Ok(Document { roots: vec![root], ..Document::default() })
}

/// The error's own text quotes the line, which may hold a secret.
fn flaw(text: &str, error: &TomlError) -> Flaw {
    match error.span() {
        Some(span) => Flaw::at_offset(text.as_bytes(), span.start, error.message()),
        None => Flaw::new(None, error.message()),
    }
}

fn table(
    source: &Arc<str>,
    from: &dyn TableLike,
    span: Option<Range<usize>>,
    depth: usize,
) -> Result<Node, Flaw> {
    if depth > MAX_DEPTH {
        return Err(too_deep());
    }
    let place = |span: Option<Range<usize>>| Place::new(source, span.unwrap_or_default());
    let mut entries = Table::new();
    for (name, item) in from.iter() {
        let key = Node::string(name, place(from.key(name).and_then(Key::span)));
        let value = match item {
            Item::None => continue,
            Item::Value(it) => value(source, it, depth + 1)?,
            Item::Table(it) => table(source, it, it.span(), depth + 1)?,
            Item::ArrayOfTables(list) => {
                let tables = list.iter().map(|it| table(source, it, it.span(), depth + 1));
                Node::new(Shape::List(tables.collect::<Result<_, _>>()?), place(list.span()))
            }
        };
        entries.insert(name.to_owned(), Entry::new(key, value));
    }
    Ok(Node::new(Shape::Table(entries), place(span)))
}

fn value(source: &Arc<str>, from: &Value, depth: usize) -> Result<Node, Flaw> {
    let place = Place::new(source, from.span().unwrap_or_default());
    Ok(match from {
        // A line break within a string is the same value however the file is saved.
        Value::String(text) => {
            let unix = place.text().contains("\r\n").then(|| place.text().replace("\r\n", "\n"));
            let unix = unix.and_then(|written| written.parse::<Value>().ok());
            Node::string(unix.as_ref().and_then(Value::as_str).unwrap_or(text.value()), place)
        }
        Value::Integer(number) => Node::bare((*number.value()).into(), place),
        Value::Float(number) if number.value().is_finite() => {
            Node::bare((*number.value()).into(), place)
        }
        Value::Float(_) => {
            return Err(place.flaw("`inf` and `nan` cannot be served; use a finite number"));
        }
        Value::Boolean(truth) => Node::bare((*truth.value()).into(), place),
        Value::Datetime(time) => Node::bare(time.value().to_string().into(), place),
        Value::Array(list) => {
            let items = list.iter().map(|item| value(source, item, depth + 1));
            Node::new(Shape::List(items.collect::<Result<_, _>>()?), place)
        }
        Value::InlineTable(it) => table(source, it, from.span(), depth)?,
    })
}

/// The text of `own` written into that of `base`, with the keys in the order of `merged`.
pub fn overlay(base: &str, own: &str, merged: &Node) -> Result<String, Flaw> {
    let parse = |text: &str| text.parse::<DocumentMut>().map_err(|error| flaw(text, &error));
    let mut document = parse(base)?;
    merge(document.as_item_mut(), parse(own)?.as_item(), merged);
    Ok(document.to_string().replace("\r\n", "\n").replace('\n', newline_of(base)))
}

fn merge(base: &mut Item, own: &Item, merged: &Node) {
    let is_inline = base.is_inline_table();
    let tables = base.as_table_like_mut().zip(own.as_table_like()).zip(merged.table());
    let Some(((base, own), merged)) = tables else { return };
    let mut entries = Vec::new();
    for (name, entry) in merged {
        let old = base.key(name).cloned().zip(base.get_mut(name).map(std::mem::take));
        entries.extend(match (old, own.get_key_value(name)) {
            (Some((key, mut old)), Some((_, new)))
                if old.is_table_like() && new.is_table_like() =>
            {
                merge(&mut old, new, &entry.value);
                Some((key, old))
            }
            (Some((key, Item::Value(old))), Some((_, Item::Value(new)))) => {
                let mut new = new.clone();
                *new.decor_mut() = old.decor().clone();
                Some((key, new.into()))
            }
            (_, Some((key, new))) => Some(adopt(key.clone(), new.clone(), is_inline)),
            (old, None) => old,
        });
    }
    base.clear();
    for (key, item) in entries {
        base.entry_format(&key).or_insert(item);
    }
}

/// Makes an entry of the overlay fit to stand in the other file.
fn adopt(mut key: Key, mut item: Item, is_inline: bool) -> (Key, Item) {
    fn unplace(table: &mut toml_edit::Table) {
        table.set_position(None);
        table.iter_mut().for_each(|(_, item)| unplace_all(item));
    }
    fn unplace_all(item: &mut Item) {
        match item {
            Item::Table(table) => unplace(table),
            Item::ArrayOfTables(tables) => tables.iter_mut().for_each(unplace),
            _ => {}
        }
    }
    unplace_all(&mut item);
    if is_inline {
        item.make_value();
        key.leaf_decor_mut().clear();
        item.as_value_mut().into_iter().for_each(|value| value.decor_mut().clear());
    }
    (key, item)
}
