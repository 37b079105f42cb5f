//! YAML, read from the parser's events. Values are typed as YAML 1.2 has it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, Span, StrInput, StructureStyle};

use super::document::{Document, Entry, Node, Place, Shape, Table, needs_quotes_in_brackets};
use super::{name_of_blank, too_deep};
use crate::error::Flaw;
use crate::limits::MAX_DEPTH;

/// What aliases may expand to, counting each value as its text and `NODE_WEIGHT` more.
const MAX_WEIGHT: usize = 64 << 20;
const NODE_WEIGHT: usize = 128;

pub fn parse(source: &Arc<str>) -> Result<Document, Flaw> {
    let mut reader = Reader {
        source,
        events: Parser::new_from_str(source),
        anchors: HashMap::new(),
        references: 0,
        weight: 0,
        document: Document::default(),
    };
    while let Some((event, span)) = reader.next()? {
        if event.is_node() {
            let root = reader.node(event, span, 0)?;
            if !matches!(root.shape, Shape::Scalar { value: Value::Null, .. }) {
                reader.document.roots.push(root);
            }
        }
    }
    if reader.document.roots.is_empty() {
        let end = Place::new(source, source.len()..source.len());
        reader.document.roots.push(Node::new(Shape::Table(Table::new()), end));
    }
    Ok(reader.document)
}

struct Reader<'a> {
    source: &'a Arc<str>,
    events: Parser<'a, StrInput<'a>>,
    /// Each with its weight.
    anchors: HashMap<usize, (Node, usize)>,
    /// How many anchors and aliases have been met.
    references: usize,
    weight: usize,
    document: Document,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<Option<(Event<'a>, Span)>, Flaw> {
        loop {
            match self.events.next_event().transpose() {
                Ok(Some((Event::Comment { .. }, _))) => {}
                Ok(event) => return Ok(event),
                Err(error) => return Err(self.syntax_flaw(error.marker().line(), error.info())),
            }
        }
    }

    /// The parser meets a tab while it is still reading the value of the line before.
    fn syntax_flaw(&self, line: usize, message: String) -> Flaw {
        let is_tabbed = |(_, text): &(usize, &str)| text.trim_start_matches(' ').starts_with('\t');
        let later = (1..).zip(self.source.lines()).skip(line.saturating_sub(1));
        let near = if message.contains("tab") { usize::MAX } else { 1 };
        match later.take(near).find(is_tabbed) {
            Some((line, _)) => Flaw::new(line, "YAML takes no tab as indentation; use spaces"),
            None => {
                let is_reserved = message.starts_with("unexpected character");
                let remedy = if is_reserved { "; put text that starts so in quotes" } else { "" };
                Flaw::new(line.min(self.source.lines().count()), message + remedy)
            }
        }
    }

    /// The next node of a list or table, or else the place where that closes.
    fn member(&mut self, depth: usize) -> Result<Result<Node, usize>, Flaw> {
        match self.next()? {
            Some((event, span)) if event.is_node() => self.node(event, span, depth + 1).map(Ok),
            end => Ok(Err(end.and_then(|(_, span)| span.start.byte_offset()).unwrap_or(0))),
        }
    }

    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<Node, Flaw> {
        let mut place = Place::new(self.source, span.byte_range().unwrap_or_default());
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let (weight, anchor) = (self.weight, event.anchor_id());
        // A handle that `%TAG` declares means nothing in another file, so it is written out.
        let mut tag = event.tag().map(|tag| match tag.original_handle() {
            "" | "!" | "!!" => tag.original(),
            _ => {
                self.references += 1;
                format!("!<{}{}>", tag.handle(), tag.suffix())
            }
        });
        self.weight += NODE_WEIGHT + place.span.len();
        let shape = match event {
            Event::Alias { anchor_id, .. } => {
                let circular =
                    || place.flaw("this alias stands within its own anchor; move it out");
                let (node, weight) = self.anchors.get(&anchor_id).ok_or_else(circular)?;
                (self.weight, self.references) = (self.weight + weight, self.references + 1);
                if self.weight > MAX_WEIGHT || depth + node.depth() > MAX_DEPTH {
                    return Err(place.flaw("its aliases expand too far; use fewer"));
                }
                tag.clone_from(&node.tag);
                node.shape.clone()
            }
            Event::Scalar { value, style, .. } => {
                place.span.end = place.span.start + place.text().trim_end_matches(BLANKS).len();
                if !matches!(style, ScalarStyle::Plain { .. })
                    && !place.text().ends_with(['"', '\''])
                {
                    // With `|+`, the blank lines at its end are a part of it.
                    let blanks =
                        (value.len() - value.trim_end_matches('\n').len()).saturating_sub(1);
                    let breaks = self.source[place.span.end..].match_indices('\n').take(blanks);
                    place.span.end += breaks.last().map_or(0, |(offset, _)| offset + 1);
                }
                self.scalar(&value, style, tag.as_deref(), &mut place)?
            }
            Event::SequenceStart { style, .. } => {
                let mut list = Vec::new();
                let close = loop {
                    match self.member(depth)? {
                        Ok(item) => list.push(item),
                        Err(close) => break close,
                    }
                };
                let last = list.iter().map(|item| item.place.span.end).max();
                place.span.end = self.end_of(style, close, last, &place);
                Shape::List(list)
            }
            Event::MappingStart { style, .. } => self.table(style, depth, &mut place)?,
            _ => return Err(place.flaw("this is not a value")),
        };
        let node = Node { shape, tag, place };
        if let Some(anchor) = anchor {
            self.references += 1;
            self.anchors.insert(anchor, (node.clone(), self.weight - weight));
        }
        Ok(node)
    }

    fn end_of(
        &self,
        style: StructureStyle,
        close: usize,
        last: Option<usize>,
        at: &Place,
    ) -> usize {
        let is_closed = matches!(self.source.as_bytes().get(close), Some(b']' | b'}'));
        match style {
            StructureStyle::Flow if is_closed => close + 1,
            _ => last.unwrap_or(0).max(at.span.start),
        }
    }

    fn table(
        &mut self,
        style: StructureStyle,
        depth: usize,
        at: &mut Place,
    ) -> Result<Shape, Flaw> {
        let (mut table, mut written, mut last) = (Table::new(), HashSet::new(), None);
        let close = loop {
            let references = self.references;
            let key = match self.member(depth)? {
                Ok(key) => key,
                Err(close) => break close,
            };
            let name = key.text().ok_or_else(|| {
                key.place.flaw("a list or table cannot be a key; if it is text, put it in quotes")
            })?;
            let mut value = self.member(depth)?.map_err(|_| key.place.flaw("it has no value"))?;
            if value.place.span.is_empty() {
                let rest = &self.source[key.place.span.end..];
                let colon = rest.trim_start_matches(' ').strip_prefix(':').unwrap_or(rest);
                let end = self.source.len() - colon.len();
                value.place.span = end..end;
            }
            last = Some(value.place.span.end);
            if key.place.text() == "<<" {
                inherit(&mut table, &value)?;
                continue;
            }
            if let Some(blank) = name.chars().next().and_then(name_of_blank) {
                let message = format!("this key starts with {blank}; indent with plain spaces");
                self.slip(&key, message);
            }
            if !written.insert(name.clone()) {
                return Err(key.place.flaw(format!("the key {name:?} is there twice; remove one")));
            }
            table.insert(name, Entry { key, value, is_portable: references == self.references });
        };
        at.span.end = self.end_of(style, close, last, at);
        Ok(Shape::Table(table))
    }

    fn scalar(
        &mut self,
        text: &str,
        style: ScalarStyle,
        tag: Option<&str>,
        place: &mut Place,
    ) -> Result<Shape, Flaw> {
        let ScalarStyle::Plain { implicit: is_omitted, .. } = style else {
            let value = tag.and_then(|tag| typed(&format!("{tag} {}", quoted(text))).ok());
            return Ok(Shape::Scalar { value: value.unwrap_or(text.into()), bare: None });
        };
        if is_omitted {
            place.span = 0..0;
            let value = tag.and_then(|tag| typed(tag).ok()).unwrap_or_default();
            return Ok(Shape::Scalar { value, bare: Some(String::new()) });
        }
        let may_be_typed = text.starts_with(|c: char| c.is_ascii_digit() || "+-.~".contains(c))
            || ["null", "true", "false"].iter().any(|word| word.eq_ignore_ascii_case(text));
        let is_word = text.chars().all(|c| c.is_ascii_alphanumeric() || "+-._~".contains(c));
        let value = match tag {
            Some(tag) => typed(&format!("{tag} {text}")).unwrap_or(text.into()),
            None if may_be_typed && is_word && !text.trim_matches(['-', '.']).is_empty() => {
                typed(text).map_err(|_| {
                    place.flaw(
                        "this is no finite number of 64 bits; if it is text, put it in quotes",
                    )
                })?
            }
            None => text.into(),
        };
        let shape = Shape::Scalar { value, bare: Some(text.to_owned()) };
        let key_end = text.split_once(':').filter(|(key, _)| !key.contains(' '));
        if let Some(blank) = key_end.and_then(|(_, rest)| name_of_blank(rest.chars().next()?)) {
            let message = format!(
                "{blank} follows the `:`, so this is no key; use a plain space, or put it in quotes"
            );
            self.slip(&Node::new(shape.clone(), place.clone()), message);
        }
        Ok(shape)
    }

    fn slip(&mut self, node: &Node, message: String) {
        if self.document.slips.is_empty() && !node.place.text().starts_with(['"', '\'']) {
            self.document.slips.push(node.place.flaw(message));
        }
    }
}

const BLANKS: [char; 4] = [' ', '\t', '\r', '\n'];

/// The merge key, `<<`.
fn inherit(table: &mut Table, from: &Node) -> Result<(), Flaw> {
    match &from.shape {
        Shape::Table(entries) => entries.iter().for_each(|(key, entry)| {
            table.entry(key.clone()).or_insert(Entry { is_portable: false, ..entry.clone() });
        }),
        Shape::List(tables) => tables.iter().try_for_each(|from| inherit(table, from))?,
        Shape::Scalar { value: Value::Null, .. } => {}
        Shape::Scalar { .. } => return Err(from.place.flaw("`<<` takes a table; give an alias")),
    }
    Ok(())
}

fn typed(scalar: &str) -> Result<Value, serde_saphyr::Error> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        with_snippet: false,
    };
    serde_saphyr::from_str_with_options(scalar, options)
}

pub fn is_block_scalar(node: &Node) -> bool {
    matches!(node.shape, Shape::Scalar { bare: None, .. })
        && !node.place.text().starts_with(['"', '\'', '*'])
}

/// A whole document, with every key and value as it was spelt, and without comments or anchors.
pub fn write(root: &Node) -> String {
    block(root, 0).trim_start().to_owned() + "\n"
}

pub fn block_entry(Entry { key, value, .. }: &Entry, column: usize) -> String {
    format!("{}:{}", inline(key, false), block(value, column + 2))
}

/// What follows a key's `:` or an item's `-`.
fn block(node: &Node, column: usize) -> String {
    let lines: Vec<String> = match &node.shape {
        Shape::Table(table) => table.values().map(|entry| block_entry(entry, column)).collect(),
        Shape::List(list) => list.iter().map(|it| format!("-{}", block(it, column + 2))).collect(),
        Shape::Scalar { .. } => Vec::new(),
    };
    if lines.is_empty() {
        return format!(" {}", inline(node, false)).trim_end_matches(' ').to_owned();
    }
    let tag = node.tag.iter().map(|tag| format!(" {tag}"));
    tag.chain(lines.iter().map(|line| format!("\n{:column$}{line}", ""))).collect()
}

pub fn inline_entry(Entry { key, value, .. }: &Entry) -> String {
    format!("{}: {}", inline(key, true), inline(value, true))
}

/// A value on one line. Within brackets, more characters need quotes.
pub fn inline(node: &Node, is_in_brackets: bool) -> String {
    let written = node.place.text();
    let text = match &node.shape {
        Shape::Table(table) => {
            format!("{{{}}}", table.values().map(inline_entry).collect::<Vec<_>>().join(", "))
        }
        Shape::List(list) => {
            format!("[{}]", list.iter().map(|it| inline(it, true)).collect::<Vec<_>>().join(", "))
        }
        Shape::Scalar { bare: Some(bare), .. } => {
            let is_unsafe =
                bare.contains('\n') || (is_in_brackets && needs_quotes_in_brackets(bare));
            if is_unsafe { quoted(bare) } else { bare.clone() }
        }
        _ if written.starts_with(['"', '\'']) && !written.contains('\n') && is_whole(node) => {
            written.to_owned()
        }
        _ => quoted(&node.text().unwrap_or_default()),
    };
    node.tag.iter().fold(text, |text, tag| format!("{tag} {text}"))
}

/// The place of a block scalar is its content, which may itself start with a quote.
fn is_whole(node: &Node) -> bool {
    node.text().is_some_and(|text| text.trim_end_matches('\n') != node.place.text())
}

pub fn quoted(text: &str) -> String {
    let json = Value::from(text).to_string();
    let escape = |c: char| match c {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' => {
            format!("\\u{:04x}", c as u32)
        }
        c => c.to_string(),
    };
    json.chars().map(escape).collect()
}
