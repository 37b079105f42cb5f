//! Writing an overlay into the text beneath it, so that all else stays byte for byte.

use std::ops::Range;

use super::document::{Entry, Node, Shape, Table};
use super::{Format, yaml};

/// The text of `base`, edited to read as `merged`; `None` where edits cannot do that. The caller
/// must check the result: in YAML, a change to an anchored value reaches its aliases too.
pub fn splice(format: Format, base: &Node, merged: &Node) -> Option<String> {
    let text = &*base.place.source;
    let mut editor = Editor { format, text, edits: Vec::new() };
    editor.table(base, base.table()?, merged.table()?)?;
    editor.edits.sort_by_key(|(span, _)| (span.start, span.end));
    let newline = newline_of(text);
    let (mut edited, mut done) = (String::new(), 0);
    for (span, new) in editor.edits {
        edited += text.get(done..span.start)?;
        edited += &new.replace("\r\n", "\n").replace('\n', newline);
        done = span.end;
    }
    Some(edited + text.get(done..)?)
}

pub fn newline_of(text: &str) -> &'static str {
    if text.contains("\r\n") { "\r\n" } else { "\n" }
}

struct Editor<'a> {
    format: Format,
    text: &'a str,
    edits: Vec<(Range<usize>, String)>,
}

/// How the entries of one table are set out.
#[derive(Clone, Copy)]
struct Layout {
    has_braces: bool,
    /// The column of its keys, if each starts a line.
    column: Option<usize>,
}

impl Editor<'_> {
    fn table(&mut self, node: &Node, base: &Table, merged: &Table) -> Option<()> {
        // An entry that a merge key brought in is written elsewhere.
        let is_here = |entry: &&Entry| node.place.span.contains(&entry.span().start);
        let last = base.values().filter(is_here).max_by_key(|entry| entry.span().start);
        let has_braces = self.format != Format::Properties && node.place.text().starts_with('{');
        let column = match last {
            _ if self.format == Format::Properties => Some(0),
            Some(last) => indentation(self.text, last.span().start),
            None if has_braces => None,
            None => Some(indentation(self.text, node.place.span.start).unwrap_or(0)),
        };
        let layout = Layout { has_braces, column };
        let separator = match (has_braces, column) {
            (true, None) => ", ".to_owned(),
            (true, Some(column)) => format!(",\n{}", margin(self.text, last?.span().start, column)),
            (false, column) => format!("\n{:1$}", "", column?),
        };
        let mut waiting = Vec::new();
        for (key, new) in merged {
            match base.get(key) {
                Some(old) if is_here(&old) => {
                    let start = old.span().start;
                    self.insert(start, waiting.drain(..).map(|it| it + &*separator).collect());
                    self.entry(old, new, layout)?;
                }
                Some(old) if old == new => {}
                _ => waiting.push(self.written(new, layout)?),
            }
        }
        if waiting.is_empty() {
            return Some(());
        }
        let added = waiting.join(&separator);
        match (last, has_braces) {
            (Some(last), true) => {
                // A comment stays on the line of the entry that it is about.
                let end = last.span().end;
                self.insert(end, ",".to_owned());
                self.insert(self.after_comment(self.text, end), separator[1..].to_owned() + &added);
            }
            (None, true) => self.insert(node.place.span.start + 1, added),
            (Some(last), false) => {
                self.insert(line_end(self.text, last.span().end), separator + &added);
            }
            (None, false) => {
                let end = node.place.span.end;
                let is_at_start = end == 0 || self.text[..end].ends_with('\n');
                self.insert(end, if is_at_start { added + "\n" } else { separator + &added });
            }
        }
        Some(())
    }

    fn entry(&mut self, old: &Entry, new: &Entry, layout: Layout) -> Option<()> {
        if old == new {
            return Some(());
        }
        let (was, is) = (&old.value, &new.value);
        let is_alias = was.place.text().starts_with('*');
        if let Some((base, merged)) = was.table().zip(is.table()).filter(|_| !is_alias) {
            return self.table(was, base, merged);
        }
        let is_simple = |node: &Node| {
            let text = node.place.text();
            matches!(node.shape, Shape::Scalar { .. })
                && node.tag.is_none()
                && !text.is_empty()
                && !text.contains('\n')
        };
        let value = match self.format {
            Format::Json => Some(excerpt(&is.place.source, is.place.span.clone(), new, layout)),
            Format::Yaml if is_simple(was) && is_simple(is) && !yaml::is_block_scalar(was) => {
                Some(yaml::inline(is, layout.has_braces))
            }
            Format::Properties
                if is_simple(was) && is_simple(is) && !is.place.text().starts_with(['=', ':']) =>
            {
                Some(is.place.text().to_owned())
            }
            _ => None,
        };
        let edit = match value {
            Some(value) => (was.place.span.clone(), value),
            None if layout.has_braces => (old.span(), self.written(new, layout)?),
            None => {
                let span = old.span().start..line_end(self.text, old.span().end);
                (span, self.written(new, layout)?)
            }
        };
        self.edits.push(edit);
        Some(())
    }

    /// An entry of the overlay, fit to stand in a table with this layout.
    fn written(&self, entry: &Entry, layout: Layout) -> Option<String> {
        let (source, span) = (&*entry.key.place.source, entry.span());
        let starts_line = indentation(source, span.start).is_some();
        Some(match self.format {
            Format::Yaml if layout.has_braces => yaml::inline_entry(entry),
            Format::Yaml if entry.is_portable && starts_line => {
                excerpt(source, span.start..self.after_comment(source, span.end), entry, layout)
            }
            Format::Yaml => yaml::block_entry(entry, layout.column?),
            Format::Json => excerpt(source, span, entry, layout),
            _ => source.get(span)?.to_owned(),
        })
    }

    /// The end of the comment that follows `offset` on its line, or else `offset`.
    fn after_comment(&self, text: &str, offset: usize) -> usize {
        let mark = if self.format == Format::Json { "//" } else { "#" };
        let has_comment = text[offset..].trim_start_matches([' ', '\t']).starts_with(mark);
        if has_comment { line_end(text, offset) } else { offset }
    }

    fn insert(&mut self, offset: usize, text: String) {
        self.edits.push((offset..offset, text));
    }
}

/// Some text of `entry`, with its later lines moved as far as its key is.
fn excerpt(source: &str, span: Range<usize>, entry: &Entry, layout: Layout) -> String {
    let text = &source[span];
    let Some((from, to)) = indentation(source, entry.span().start).zip(layout.column) else {
        return text.to_owned();
    };
    let moved = text.split('\n').enumerate().map(|(index, line)| {
        let spaces = line.bytes().take(from).take_while(|byte| *byte == b' ').count();
        match index == 0 || line.trim_end_matches('\r').is_empty() || from == to {
            true => line.to_owned(),
            false => format!("{:to$}{}", "", &line[spaces..]),
        }
    });
    moved.collect::<Vec<_>>().join("\n")
}

/// The column of `offset`, if only blanks stand before it on its line.
fn indentation(text: &str, offset: usize) -> Option<usize> {
    let before = text[..offset].trim_end_matches([' ', '\t']);
    (before.is_empty() || before.ends_with(['\n', '\r'])).then_some(offset - before.len())
}

fn margin(text: &str, offset: usize, column: usize) -> &str {
    &text[offset - column..offset]
}

fn line_end(text: &str, offset: usize) -> usize {
    text[offset..].find(['\r', '\n']).map_or(text.len(), |length| offset + length)
}
