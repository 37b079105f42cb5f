//! The formats of files: parsing them into one model, and laying one file over another.

pub(crate) mod document;
mod json;
pub(crate) mod profile;
pub(crate) mod properties;
#[cfg(feature = "publish")]
pub(crate) mod schema;
mod splice;
#[cfg(test)]
mod tests;
mod toml;
pub(crate) mod typed;
pub(crate) mod yaml;

use std::sync::Arc;

use serde::Serialize;

use self::document::{Document, Node, Place, Shape, Table};
use crate::error::Flaw;
use crate::limits::MAX_DEPTH;

pub(crate) const SCHEMA_SUFFIX: &str = ".schema.json";
const BOM: &str = "\u{feff}";
/// The most bytes in all of a file's keys, once each is written with those above it.
const MAX_FLAT_KEY_BYTES: usize = 64 << 20;

/// A file's format, which the end of its name decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Format {
    /// `.properties`: Java's format, in UTF-8.
    Properties,
    /// `.yaml` or `.yml`: YAML 1.2, in one document or several.
    Yaml,
    /// `.toml`.
    Toml,
    /// `.json`, which may have comments and trailing commas.
    Json,
    /// Anything else. It is not checked, and replaces the file in `default` whole.
    Text,
}

impl Format {
    /// The format of a file with this name.
    pub fn of(name: &str) -> Self {
        let extension = name.rsplit_once('.').map(|(_, end)| end.to_ascii_lowercase());
        match extension.as_deref() {
            Some("properties") => Self::Properties,
            Some("yaml" | "yml") => Self::Yaml,
            Some("toml") => Self::Toml,
            Some("json") => Self::Json,
            _ => Self::Text,
        }
    }

    /// Properties give a flat table of strings, and text gives one string.
    pub(crate) fn parse(self, content: &[u8]) -> Result<Document, Flaw> {
        let source: Arc<str> = decode(content)?.into();
        let document = match self {
            Self::Properties => properties::parse(&source),
            Self::Yaml => yaml::parse(&source),
            Self::Toml => toml::parse(&source),
            Self::Json => json::parse(&source),
            Self::Text => {
                let root = Node::string(&*source, Place::new(&source, 0..source.len()));
                Ok(Document { roots: vec![root], ..Document::default() })
            }
        };
        let document = document.map_err(|flaw| blame_blank(&source, flaw))?;
        for root in &document.roots {
            if root.depth() > MAX_DEPTH {
                return Err(too_deep());
            }
            if flat_key_bytes(root, 0) > MAX_FLAT_KEY_BYTES {
                return Err(Flaw::new(None, "too many values lie under long keys; shorten those"));
            }
        }
        Ok(document)
    }

    /// The values of files that lie over each other, the lowest first, for the environment `env`.
    /// The parts of a file that has several lie over each other too, unless they name profiles
    /// that `env` is not among.
    pub(crate) fn values(self, contents: &[impl AsRef<[u8]>], env: &str) -> Result<Node, Flaw> {
        let mut parts = Vec::new();
        for content in contents {
            let mut roots = self.parse(content.as_ref())?.roots;
            if roots.len() > 1 {
                roots.retain(|root| profile::applies(root, &[env]));
            }
            parts.extend(roots);
        }
        let nothing = || Node::new(Shape::Table(Table::new()), Place::new(&"".into(), 0..0));
        Ok(parts.into_iter().reduce(|base, own| self.merge(base, own)).unwrap_or_else(nothing))
    }

    /// The content of files that lie over each other, the lowest first.
    pub(crate) fn overlay_all(self, contents: Vec<impl AsRef<[u8]>>) -> Result<Vec<u8>, Flaw> {
        let Some((lowest, above)) = contents.split_first() else { return Ok(Vec::new()) };
        above.iter().try_fold(lowest.as_ref().to_vec(), |base, own| {
            self.overlay(&base, own.as_ref()).map(String::into_bytes)
        })
    }

    /// Whether two files have the same values, in the same order and spelling.
    pub(crate) fn reads_alike(self, a: &[u8], b: &[u8]) -> bool {
        let (Ok(a), Ok(b)) = (self.parse(a), self.parse(b)) else { return false };
        a.roots == b.roots && a.roots.iter().map(Node::leaves).eq(b.roots.iter().map(Node::leaves))
    }

    /// The text of `base` with `own` laid over it. What `own` does not name stays as it is.
    fn overlay(self, base: &[u8], own: &[u8]) -> Result<String, Flaw> {
        let (base_text, own_text) = (decode(base)?, decode(own)?);
        let text = match (&self.parse(base)?.roots[..], &self.parse(own)?.roots[..]) {
            ([base], [own]) if base.table().is_some() && own.table().is_some() => {
                let merged = self.merge(base.clone(), own.clone());
                match self {
                    _ if merged == *base => base_text.to_owned(),
                    Self::Toml => toml::overlay(base_text, own_text, &merged)?,
                    _ => self.write_over(base, &merged),
                }
            }
            ([_], [_]) => own_text.to_owned(),
            _ => self.append_parts(base_text, own_text),
        };
        Ok(if base.starts_with(BOM.as_bytes()) { [BOM, &text].concat() } else { text })
    }

    fn merge(self, mut base: Node, own: Node) -> Node {
        if self == Self::Yaml {
            base.respell(&own);
        }
        base.merge(own)
    }

    /// Edits the text of `base` if the result reads back as `merged`, and else writes all anew.
    fn write_over(self, base: &Node, merged: &Node) -> String {
        let reads_back = |text: &String| {
            let roots = self.parse(text.as_bytes()).unwrap_or_default().roots;
            matches!(&roots[..], [root] if root == merged)
        };
        splice::splice(self, base, merged).filter(reads_back).unwrap_or_else(|| match self {
            Self::Yaml => yaml::write(merged),
            Self::Json => json::write(merged) + "\n",
            _ => properties::write(properties::entries(merged)),
        })
    }

    /// Where a file has several parts, a later one wins, so those of the overlay go last.
    fn append_parts(self, base: &str, own: &str) -> String {
        let is_content =
            |line: &&str| line.trim_start_matches([' ', '\t']).starts_with(|c| c != '#');
        let first = own.split(['\n', '\r']).find(is_content);
        let marker = match (self, first) {
            // The blank line ends a value that the last line continues.
            (Self::Properties, _) => "\n#---\n",
            (_, Some(line)) if line.starts_with('%') => "...\n",
            (_, Some(line)) if line.split([' ', '\t']).next() == Some("---") => "",
            _ => "---\n",
        };
        let end = if base.is_empty() || base.ends_with('\n') { "" } else { "\n" };
        [base, &[end, marker].concat().replace('\n', splice::newline_of(base)), own].concat()
    }
}

/// The name of the structured file that a file called `name` is the schema of.
pub(crate) fn schema_subject(name: &str) -> Option<&str> {
    name.strip_suffix(SCHEMA_SUFFIX).filter(|subject| Format::of(subject) != Format::Text)
}

/// The text without its byte order mark.
pub(crate) fn decode(content: &[u8]) -> Result<&str, Flaw> {
    let text = str::from_utf8(content).map_err(|error| {
        let message = "this is not UTF-8; save the file as UTF-8, or publish it with its \
                       encoding, as in `--encoding latin1`";
        Flaw::at_offset(content, error.valid_up_to(), message)
    })?;
    Ok(text.trim_start_matches(BOM))
}

/// The name of a character that looks like a space, or like nothing, and is neither to a parser.
fn name_of_blank(c: char) -> Option<String> {
    let name = match c {
        '\u{a0}' | '\u{2007}' | '\u{202f}' => "a no-break space",
        '\u{3000}' => "a full-width space",
        '\u{200b}' | '\u{2060}' | '\u{feff}' => "a zero-width space",
        '\u{2000}'..='\u{200a}' | '\u{205f}' => "a typographic space",
        _ => return None,
    };
    Some(format!("{name} (U+{:04X})", u32::from(c)))
}

/// Names such a character on the faulty line, or on the one before, where the fault may begin.
fn blame_blank(text: &str, flaw: Flaw) -> Flaw {
    let Some(at) = flaw.line else { return flaw };
    let near = (1..).zip(text.lines()).take(at).skip(at.saturating_sub(2));
    let blanks =
        near.filter_map(|(line, text)| Some((line, text.chars().find_map(name_of_blank)?)));
    let Some((line, blank)) = blanks.last() else { return flaw };
    Flaw::new(at, format!("{}; line {line} has {blank}, so use a plain space", flaw.message))
}

fn too_deep() -> Flaw {
    Flaw::new(None, format!("it nests over {MAX_DEPTH} deep; flatten it"))
}

fn flat_key_bytes(node: &Node, above: usize) -> usize {
    let below: usize = match node.table() {
        Some(table) => {
            table.iter().map(|(key, it)| flat_key_bytes(&it.value, above + key.len())).sum()
        }
        None => node.children().map(|item| flat_key_bytes(item, above)).sum(),
    };
    above + below
}

fn cut_at(message: &str, suffix: &str) -> String {
    message.rsplit_once(suffix).map_or(message, |(start, _)| start).to_owned()
}
