//! What a read-only page shows. It is all text, which the console lays out.

use serde::Serialize;

/// One screen of a page.
#[derive(Debug, Serialize)]
#[must_use]
pub struct Screen {
    title: String,
    trail: Vec<Cell>,
    blocks: Vec<Block>,
}

#[derive(Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Block {
    Facts { facts: Vec<(&'static str, Cell)> },
    Table { title: String, columns: &'static [&'static str], rows: Vec<Vec<Cell>> },
    Text { title: &'static str, text: String },
    Note { note: Cell },
    Empty { title: &'static str, advice: &'static str, command: &'static str },
}

impl Screen {
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), trail: Vec::new(), blocks: Vec::new() }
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

    /// Preformatted text.
    pub fn text(self, title: &'static str, text: impl Into<String>) -> Self {
        self.with(Block::Text { title, text: text.into() })
    }

    pub fn note(self, note: Cell) -> Self {
        self.with(Block::Note { note })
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
    subject: String,
    after: Option<u64>,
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

    /// Makes it a link to what `page` shows of `subject`.
    pub fn link(self, page: &'static str, subject: impl Into<String>) -> Self {
        Self { link: Some(Link { page, subject: subject.into(), after: None }), ..self }
    }

    /// Makes its link continue a listing from `cursor`.
    pub fn after(self, cursor: u64) -> Self {
        Self { link: self.link.map(|link| Link { after: Some(cursor), ..link }), ..self }
    }
}
