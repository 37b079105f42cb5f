//! Checking a file against the JSON Schema in `NAME.schema.json`.

use jsonschema::error::ValidationErrorKind;
use jsonschema::{PatternOptions, Validator};
use serde_json::Value;

use super::document::{Node, Place, Shape};
use crate::Format;
use crate::error::Flaw;

const MAX_BREACHES: usize = 20;

pub struct Schema {
    source: Value,
    validator: Validator,
}

impl Schema {
    /// A `$ref` can reach nothing outside the schema, and patterns run in linear time.
    pub fn new(source: Value) -> Result<Self, Flaw> {
        let options = jsonschema::options().offline().with_pattern_options(PatternOptions::regex());
        match options.build(&source) {
            Ok(validator) => Ok(Self { source, validator }),
            Err(error) => {
                Err(Flaw::new(None, format!("this is not a usable JSON Schema: {error}")))
            }
        }
    }

    /// The breaches of `root`, with the lines of those that are written in `text`. They quote no
    /// value. A partial file may lack required keys, which an overlay is yet to give it.
    pub fn check(&self, format: Format, root: &Node, text: &str, is_partial: bool) -> Vec<Flaw> {
        let mut value = root.to_value();
        if format == Format::Properties {
            self.give_types(&mut value);
        }
        let breaches = self.validator.iter_errors(&value).filter(|error| {
            !(is_partial && matches!(error.kind(), ValidationErrorKind::Required { .. }))
        });
        let flaw = |error: jsonschema::ValidationError<'_>| {
            let pointer = error.instance_path().to_string();
            let unescape = |key: &str| key.replace("~1", "/").replace("~0", "~");
            let mut keys: Vec<String> = pointer.split('/').skip(1).map(unescape).collect();
            let subject = if keys.is_empty() { "the file".to_owned() } else { keys.join(".") };
            if let ValidationErrorKind::AdditionalProperties { unexpected } = error.kind() {
                keys.extend(unexpected.first().cloned());
            }
            let message = format!("it breaks its schema: {}", error.masked_with(subject));
            let place = place_of(root, &keys).filter(|place| *place.source == *text);
            Flaw::new(place.map(Place::line), message)
        };
        breaches.take(MAX_BREACHES).map(flaw).collect()
    }

    /// Properties are all text, so each is read as the type that the schema gives its key.
    fn give_types(&self, value: &mut Value) {
        for (key, value) in value.as_object_mut().into_iter().flatten() {
            let text = value.as_str().unwrap_or_default().to_ascii_lowercase();
            let typed = match self.source["properties"][key]["type"].as_str() {
                Some("integer") => text.parse::<i64>().ok().map(Value::from),
                Some("number") => text.parse::<f64>().ok().map(Value::from),
                Some("boolean") => text.parse::<bool>().ok().map(Value::from),
                _ => None,
            };
            if let Some(typed) = typed {
                *value = typed;
            }
        }
    }
}

/// Where the value at `keys` is written; for a list or a table, where its key is.
fn place_of<'a>(root: &'a Node, keys: &[String]) -> Option<&'a Place> {
    let (mut node, mut place) = (root, None);
    for key in keys {
        let (key, value) = match &node.shape {
            Shape::Table(table) => table.get(key).map(|entry| (&entry.key, &entry.value))?,
            Shape::List(list) => list.get(key.parse::<usize>().ok()?).map(|item| (item, item))?,
            Shape::Scalar { .. } => return None,
        };
        let is_scalar = matches!(value.shape, Shape::Scalar { .. });
        (node, place) = (value, Some(if is_scalar { &value.place } else { &key.place }));
    }
    place
}
