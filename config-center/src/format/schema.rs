//! Checking a file against the JSON Schema in `NAME.schema.json`.

use jsonschema::error::ValidationErrorKind;
use jsonschema::{PatternOptions, Validator};
use serde_json::Value;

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

    /// The breaches of `value`, with their lines in `text`. They quote no value. A partial
    /// value may lack required keys, which an overlay is yet to give it.
    pub fn check(
        &self,
        format: Format,
        mut value: Value,
        text: &str,
        is_partial: bool,
    ) -> Vec<Flaw> {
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
            Flaw::new(line_of(text, &keys), message)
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

/// The line of the last of `keys`, each being looked for from where the one before it stands.
fn line_of(text: &str, keys: &[String]) -> Option<usize> {
    let lines: Vec<&str> = text.lines().collect();
    let mut found = None;
    for key in keys.iter().filter(|key| key.parse::<usize>().is_err()) {
        let from = found.unwrap_or(0);
        found = Some(from + lines[from..].iter().position(|line| defines(line, key))?);
    }
    found.map(|index| index + 1)
}

fn defines(line: &str, key: &str) -> bool {
    let is_key = |(start, _): (usize, &str)| {
        let is_word = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
        let after = line[start + key.len()..].trim_start_matches(['"', '\'', ' ', '\t']);
        !line[..start].ends_with(is_word) && after.starts_with([':', '=', ']', '.'])
    };
    !line.trim_start().starts_with(['#', '!']) && line.match_indices(key).any(is_key)
}
