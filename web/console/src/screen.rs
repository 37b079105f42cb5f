//! What a read-only page shows. It is all text, which the console lays out.

use serde::{Deserialize, Serialize};

pub const MAX_ROWS: usize = 200;

/// Which screen of a page is wanted.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Place {
    /// A path or a name; empty for the page's first screen.
    pub subject: String,
    /// What the names in its listing must contain.
    pub filter: String,
    /// The listing starts after this position, or ends before it.
    pub after: Option<u64>,
    pub before: Option<u64>,
}

impl Place {
    pub fn matches(&self, name: &str) -> bool {
        self.filter.is_empty() || name.to_lowercase().contains(&self.filter.to_lowercase())
    }
}

/// One screen of a page.
#[derive(Debug, Serialize)]
#[must_use]
pub struct Screen {
    title: String,
    trail: Vec<Cell>,
    has_filter: bool,
    blocks: Vec<Block>,
}

#[derive(Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Block {
    Facts { facts: Vec<(&'static str, Cell)> },
    Table { title: String, columns: &'static [&'static str], rows: Vec<Vec<Cell>> },
    Value { title: &'static str, text: String, path: String },
    Note { parts: Vec<Cell> },
    Empty { title: &'static str, advice: &'static str, command: &'static str },
}

impl Screen {
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), trail: Vec::new(), has_filter: false, blocks: Vec::new() }
    }

    /// Links to the screens above this one.
    pub fn trail(self, links: impl IntoIterator<Item = Cell>) -> Self {
        Self { trail: links.into_iter().collect(), ..self }
    }

    /// A row of labelled values.
    pub fn facts(self, facts: impl IntoIterator<Item = (&'static str, Cell)>) -> Self {
        self.with(Block::Facts { facts: facts.into_iter().collect() })
    }

    pub fn table(
        self,
        title: impl Into<String>,
        columns: &'static [&'static str],
        rows: impl IntoIterator<Item = Vec<Cell>>,
    ) -> Self {
        self.with(Block::Table { title: title.into(), columns, rows: rows.into_iter().collect() })
    }

    /// The part of `rows` that `place` asks for, and the ways to the rest.
    pub fn listing(
        self,
        page: &'static str,
        place: &Place,
        columns: &'static [&'static str],
        rows: Vec<Vec<Cell>>,
    ) -> Self {
        let count = rows.len();
        let start = match (place.after, place.before) {
            (Some(after), _) => (after as usize).saturating_add(1),
            (_, before) => (before.unwrap_or(0) as usize).saturating_sub(MAX_ROWS),
        };
        let start = start.min(count.saturating_sub(1));
        let end = count.min(start + MAX_ROWS);
        let (first, last) =
            ((start > 0).then_some(start as u64), (end < count).then(|| end as u64 - 1));
        let screen = self.table("", columns, rows.into_iter().skip(start).take(MAX_ROWS));
        screen.paging(page, place, first, last)
    }

    /// Offers a filter, and links to the rows before position `first` and after `last`.
    pub fn paging(
        mut self,
        page: &'static str,
        place: &Place,
        first: Option<u64>,
        last: Option<u64>,
    ) -> Self {
        self.has_filter = true;
        let link = |text, before, after| {
            let link = Some(Link { page, place: Place { before, after, ..place.clone() } });
            Cell { link, ..Cell::text(text) }
        };
        let links = [
            first.map(|_| link("First", None, None)),
            first.map(|_| link("Earlier", first, None)),
            last.map(|_| link("Later", None, last)),
        ];
        if first.or(last).is_none() { self } else { self.note(links.into_iter().flatten()) }
    }

    /// Some of the value at `path` as preformatted text, and a way to download all of it.
    pub fn value(self, title: &'static str, text: String, path: &str) -> Self {
        self.with(Block::Value { title, text, path: path.to_owned() })
    }

    pub fn note(self, parts: impl IntoIterator<Item = Cell>) -> Self {
        self.with(Block::Note { parts: parts.into_iter().collect() })
    }

    /// Says that there is nothing to show, and which command would change that.
    pub fn empty(self, title: &'static str, advice: &'static str, command: &'static str) -> Self {
        self.with(Block::Empty { title, advice, command })
    }

    fn with(mut self, block: Block) -> Self {
        self.blocks.push(block);
        self
    }
}

/// The colour of a badge.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Tone {
    Plain,
    Good,
    Warning,
    Bad,
}

/// One value.
#[derive(Debug, Default, Serialize)]
#[must_use]
pub struct Cell {
    text: String,
    is_code: bool,
    tone: Option<Tone>,
    link: Option<Link>,
}

#[derive(Debug, Serialize)]
struct Link {
    page: &'static str,
    place: Place,
}

impl Cell {
    pub fn text(text: impl ToString) -> Self {
        Self { text: text.to_string(), ..Self::default() }
    }

    pub fn code(text: impl ToString) -> Self {
        Self { is_code: true, ..Self::text(text) }
    }

    pub fn badge(text: impl ToString, tone: Tone) -> Self {
        Self { tone: Some(tone), ..Self::text(text) }
    }

    pub fn words(&self) -> &str {
        &self.text
    }

    /// Makes it a link to what `page` shows of `subject`.
    pub fn link(self, page: &'static str, subject: impl Into<String>) -> Self {
        let place = Place { subject: subject.into(), ..Place::default() };
        Self { link: Some(Link { page, place }), ..self }
    }

    /// Makes it a link to the rows of `page` that have its text.
    pub fn search(self, page: &'static str) -> Self {
        let place = Place { filter: self.text.clone(), ..Place::default() };
        Self { link: Some(Link { page, place }), ..self }
    }
}

/// Whether `bytes` are text with nothing in it that a page could not show.
pub fn is_text(bytes: &[u8]) -> bool {
    let is_hidden = |c: char| c.is_control() && !matches!(c, '\t' | '\r' | '\n');
    str::from_utf8(bytes).is_ok_and(|text| !text.contains(is_hidden))
}

/// Up to `limit` of `bytes`, as text or else in hexadecimal.
pub fn excerpt(bytes: &[u8], limit: usize) -> String {
    let shown = &bytes[..bytes.len().min(limit)];
    let text = match str::from_utf8(bytes) {
        Ok(text) if is_text(bytes) => text[..text.floor_char_boundary(shown.len())].to_owned(),
        _ => {
            let line = |bytes: &[u8]| {
                bytes.iter().map(|it| format!("{it:02x}")).collect::<Vec<_>>().join(" ")
            };
            shown.chunks(16).map(line).collect::<Vec<_>>().join("\n")
        }
    };
    if shown.len() < bytes.len() { text + "…" } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_be_read_as_text_is_hexadecimal() {
        assert_eq!(excerpt(b"\0\0\x01A", 9), "00 00 01 41");
        assert_eq!(excerpt(b"\xff", 9), "ff");
        assert_eq!(excerpt(b"a\tb\r\n", 9), "a\tb\r\n");
        assert_eq!(excerpt("数据".as_bytes(), 4), "数…");
    }
}
