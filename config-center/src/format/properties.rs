//! Java's properties format.
//!
//! It is read as `java.util.Properties` reads it, except where that hides a slip: unescaped
//! spaces at the end of a value are dropped, a key may not have two different values, and
//! neither a NUL nor a full-width `＝` or `：` in place of the separator is taken into a key.
//! As for Spring Boot, a line `#---` starts a new part.

use std::sync::Arc;

use super::document::{Document, Entry, Node, Place, Shape, Table};
use super::name_of_blank;
use crate::error::Flaw;
use crate::limits::MAX_DEPTH;

const BLANKS: [char; 3] = [' ', '\t', '\u{c}'];
const MAX_NOTES: usize = 20;

pub fn parse(source: &Arc<str>) -> Result<Document, Flaw> {
    let (mut document, mut tables) = (Document::default(), vec![Table::new()]);
    let mut lines = lines(source);
    while let Some((offset, line)) = lines.next() {
        let mut last = line.trim_start_matches(BLANKS);
        let (start, mut end) = (offset + line.len() - last.len(), offset + line.len());
        if matches!(line.trim_end(), "#---" | "!---") {
            tables.push(Table::new());
        }
        // After a lone backslash, Java still takes the next line for a comment or a blank one.
        if last.is_empty() || last.starts_with(['#', '!']) || last == "\\" {
            continue;
        }
        let mut entry = last.to_owned();
        while ends_in_escape(last) {
            entry.pop();
            let (offset, line) = lines.next().unwrap_or((end, ""));
            (last, end) = (line.trim_start_matches(BLANKS), offset + line.len());
            entry.push_str(last);
        }
        let table = tables.last_mut().expect("there is a first part");
        add(&entry, Place::new(source, start..end), table, &mut document)?;
    }
    let count = tables.len();
    tables.retain(|table| count == 1 || !table.is_empty());
    tables.resize(tables.len().max(1), Table::new());
    let root = |table| Node::new(Shape::Table(table), Place::new(source, 0..source.len()));
    Ok(Document { roots: tables.into_iter().map(root).collect(), ..document })
}

/// Each line with its offset. A CR alone ends one too.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.lines().flat_map(|line| line.split('\r'));
    lines.map(|line| (line.as_ptr().addr() - text.as_ptr().addr(), line))
}

fn add(entry: &str, place: Place, table: &mut Table, document: &mut Document) -> Result<(), Flaw> {
    let (key, value, blanks) = split(entry);
    if key.contains('\0') {
        return Err(place.flaw("this looks like UTF-16; save the file as UTF-8"));
    }
    if key.contains(['＝', '：']) && !entry[key.len()..].trim_start().starts_with(['=', ':']) {
        return Err(place.flaw("a full-width `＝` or `：` ends no key; write `=`"));
    }
    let note = |notes: &mut Vec<Flaw>, message: &str| {
        notes.extend((notes.len() < MAX_NOTES).then(|| place.flaw(message)));
    };
    if key.matches('.').count() >= MAX_DEPTH {
        note(&mut document.slips, &format!("this key nests over {MAX_DEPTH} deep; use fewer dots"));
    }
    if let Some(blank) = key.chars().find_map(name_of_blank) {
        note(&mut document.warnings, &format!("{blank} is part of this key; use a plain space"));
    }
    if !blanks.is_empty() {
        let message = "the space after this value is dropped, where Java would keep it; to keep \
                       it, write a `\\` before it";
        note(&mut document.warnings, message);
    }
    // The place of a value that is continued is not known apart from that of its key.
    let (start, end) = (place.span.start, place.span.end);
    let value_start = if place.text() == entry { end - blanks.len() - value.len() } else { end };
    let bad_escape = || place.flaw("`\\u` must start four hex digits; write `\\` as `\\\\`");
    let (name, value) = unescape(key).zip(unescape(value)).ok_or_else(bad_escape)?;
    let value = Node::string(value, Place::new(&place.source, value_start..end));
    if let Some(earlier) = table.get(&name).filter(|earlier| earlier.value != value) {
        let line = earlier.key.place.line();
        return Err(place.flaw(format!("{name:?} has another value on line {line}; remove one")));
    }
    let key = Node::string(&name, Place::new(&place.source, start..value_start));
    table.insert(name, Entry::new(key, value));
    Ok(())
}

pub fn write(entries: impl IntoIterator<Item = (String, String)>) -> String {
    let line = |(key, value): (String, String)| {
        format!("{}={}\n", escape(&key, true), escape(&value, false))
    };
    entries.into_iter().map(line).collect()
}

/// The keys and values of a parsed file.
pub fn entries(root: &Node) -> impl Iterator<Item = (String, String)> {
    root.table().into_iter().flatten().filter_map(|(key, it)| Some((key.clone(), it.value.text()?)))
}

fn ends_in_escape(text: &str) -> bool {
    text.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1
}

/// The key, the value, and the unescaped blanks after that.
fn split(entry: &str) -> (&str, &str, &str) {
    let mut is_escaped = false;
    let end = entry.find(|c: char| {
        let is_end = !is_escaped && (c == '=' || c == ':' || BLANKS.contains(&c));
        is_escaped = !is_escaped && c == '\\';
        is_end
    });
    let (key, rest) = entry.split_at(end.unwrap_or(entry.len()));
    let rest = rest.trim_start_matches(BLANKS);
    let value = rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(BLANKS);
    let trimmed = value.trim_end_matches(BLANKS);
    let kept = trimmed.len() + usize::from(ends_in_escape(trimmed));
    let (value, blanks) = value.split_at_checked(kept).unwrap_or((trimmed, ""));
    (key, value, blanks)
}

/// Goes through UTF-16, because one character may be written as two `\u` escapes.
fn unescape(text: &str) -> Option<String> {
    let mut units = Vec::with_capacity(text.len());
    let mut chars = text.chars();
    while let Some(mut c) = chars.next() {
        if c == '\\' {
            c = match chars.next()? {
                'u' => {
                    let digit = |unit: u32, _| Some(unit << 4 | chars.next()?.to_digit(16)?);
                    units.push((0..4).try_fold(0, digit)? as u16);
                    continue;
                }
                't' => '\t',
                'n' => '\n',
                'r' => '\r',
                'f' => '\u{c}',
                other => other,
            };
        }
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}

fn escape(text: &str, is_key: bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for (offset, c) in text.char_indices() {
        let is_at_edge = offset == 0 || offset + 1 == text.len();
        match c {
            '\t' => escaped.push_str("\\t"),
            '\n' => escaped.push_str("\\n"),
            '\r' => escaped.push_str("\\r"),
            '\u{c}' => escaped.push_str("\\f"),
            '\\' => escaped.push_str("\\\\"),
            ' ' if is_key || is_at_edge => escaped.push_str("\\ "),
            // As they are, these would pass for UTF-16 or for a byte order mark.
            '\0' | '\u{feff}' if is_key => escaped += &format!("\\u{:04X}", u32::from(c)),
            '=' | ':' | '#' | '!' if is_key => escaped.extend(['\\', c]),
            c => escaped.push(c),
        }
    }
    escaped
}
