//! JSON, with the comments and trailing commas that .NET and many tools allow.

use std::sync::Arc;

use jsonc_parser::common::Ranged;
use jsonc_parser::tokens::Token;
use jsonc_parser::{CollectOptions, ParseOptions, Scanner, ScannerOptions, ast};
use serde::de::IgnoredAny;

use super::document::{Document, Entry, Node, Place, Shape, Table};
use super::{cut_at, too_deep};
use crate::error::Flaw;
use crate::limits::MAX_DEPTH;

const OPTIONS: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

pub fn parse(source: &Arc<str>) -> Result<Document, Flaw> {
    check_depth(source)?;
    let parsed = jsonc_parser::parse_to_ast(source, &CollectOptions::default(), &OPTIONS);
    let parsed = parsed.map_err(|error| {
        let cause = error.kind().to_string().to_lowercase();
        let message = match cause.starts_with("unexpected") {
            true => format!("expected value, found an {cause}; put text in double quotes"),
            false => cause,
        };
        Flaw::new(error.line_display(), message)
    })?;
    let root = parsed.value.ok_or_else(|| Flaw::new(1, "it is empty; write `{}`"))?;
    let roots = vec![node(source, root)?];
    let warning = serde_json::from_str::<IgnoredAny>(source).err().map(|error| {
        Flaw::new(error.line(), "readers of strict JSON take no comment or trailing comma")
    });
    Ok(Document { roots, warnings: warning.into_iter().collect(), ..Document::default() })
}

/// The parser recurses further than a thread's stack may reach.
fn check_depth(text: &str) -> Result<(), Flaw> {
    let (mut scanner, mut depth) = (Scanner::new(text, &ScannerOptions::default()), 0_usize);
    while let Ok(Some(token)) = scanner.scan() {
        match token {
            Token::OpenBrace | Token::OpenBracket if depth == MAX_DEPTH => return Err(too_deep()),
            Token::OpenBrace | Token::OpenBracket => depth += 1,
            Token::CloseBrace | Token::CloseBracket => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

fn node(source: &Arc<str>, value: ast::Value<'_>) -> Result<Node, Flaw> {
    let place_of = |part: &dyn Ranged| Place::new(source, part.range().start..part.range().end);
    let place = place_of(&value);
    let shape = match value {
        ast::Value::Object(object) => {
            let mut table = Table::new();
            for ast::ObjectProp { name, value, .. } in object.properties {
                let key = Node::string(name.as_str(), place_of(&name));
                table.insert(name.into_string(), Entry::new(key, node(source, value)?));
            }
            Shape::Table(table)
        }
        ast::Value::Array(array) => {
            let items = array.elements.into_iter().map(|item| node(source, item));
            Shape::List(items.collect::<Result<_, _>>()?)
        }
        _ => {
            return match serde_json::from_str(place.text()) {
                Ok(serde_json::Value::String(text)) => Ok(Node::string(text, place)),
                Ok(value) => Ok(Node::bare(value, place)),
                Err(error) => Err(place.flaw(cut_at(&error.to_string(), " at line "))),
            };
        }
    };
    Ok(Node::new(shape, place))
}

/// A value on one line, with its numbers as they were spelt.
pub fn write(node: &Node) -> String {
    let entry = |it: &Entry| format!("{}: {}", it.key.place.text(), write(&it.value));
    match &node.shape {
        Shape::Table(table) => {
            format!("{{{}}}", table.values().map(entry).collect::<Vec<_>>().join(", "))
        }
        _ => node.place.text().to_owned(),
    }
}
