//! The formats of files: parsing, overlaying and writing them.

pub(crate) mod properties;
#[cfg(feature = "publish")]
pub(crate) mod schema;
pub(crate) mod typed;

use serde::Serialize;
use serde_json::{Map, Value};

use crate::error::Flaw;
use crate::limits::MAX_DEPTH;

/// A file's format, which the end of its name decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Format {
    /// `.properties`: Java's format, in UTF-8.
    Properties,
    /// `.yaml` or `.yml`: one document of YAML 1.2.
    Yaml,
    /// `.toml`.
    Toml,
    /// `.json`.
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
    pub(crate) fn parse(self, content: &[u8]) -> Result<Value, Flaw> {
        let text = decode(content)?;
        let value = match self {
            Self::Properties => Value::Object(properties::parse(text)?),
            Self::Yaml => parse_yaml(text)?,
            Self::Toml => from_toml(parse_toml(text)?.into())?,
            Self::Json => parse_json(text)?,
            Self::Text => text.into(),
        };
        if depth(&value) > MAX_DEPTH {
            return Err(Flaw::new(None, format!("it nests over {MAX_DEPTH} deep; flatten it")));
        }
        Ok(value)
    }

    /// The text of `own` laid over `base`.
    pub(crate) fn overlay(self, base: &[u8], own: &[u8]) -> Result<String, Flaw> {
        let unwritable = |error: &dyn std::error::Error| Flaw::new(None, error.to_string());
        let merged = || Ok(merge(self.parse(base)?, self.parse(own)?));
        match self {
            Self::Properties => Ok(properties::write(&flatten(merged()?))),
            Self::Yaml => serde_saphyr::to_string(&merged()?).map_err(|error| unwritable(&error)),
            Self::Json => Ok(format!("{:#}\n", merged()?)),
            // TOML is merged as it is, because JSON's values have no dates.
            Self::Toml => {
                let merged = merge_toml(parse_toml(decode(base)?)?, parse_toml(decode(own)?)?);
                toml::to_string(&merged).map_err(|error| unwritable(&error))
            }
            Self::Text => Ok(decode(own)?.to_owned()),
        }
    }
}

pub(crate) const SCHEMA_SUFFIX: &str = ".schema.json";

/// The name of the structured file that a file called `name` is the schema of.
pub(crate) fn schema_subject(name: &str) -> Option<&str> {
    name.strip_suffix(SCHEMA_SUFFIX).filter(|subject| Format::of(subject) != Format::Text)
}

/// Tables merge key by key. Anything else, a list too, is replaced.
pub(crate) fn merge(base: Value, own: Value) -> Value {
    match (base, own) {
        (Value::Object(mut merged), Value::Object(own)) => {
            for (key, own) in own {
                let base = merged.remove(&key).unwrap_or_default();
                merged.insert(key, merge(base, own));
            }
            Value::Object(merged)
        }
        (_, own) => own,
    }
}

fn merge_toml(mut merged: toml::Table, own: toml::Table) -> toml::Table {
    for (key, own) in own {
        let value = match (merged.remove(&key), own) {
            (Some(toml::Value::Table(base)), toml::Value::Table(own)) => {
                merge_toml(base, own).into()
            }
            (_, own) => own,
        };
        merged.insert(key, value);
    }
    merged
}

/// Keys as Spring writes them: `db.hosts[0]`. Null and empty lists become empty strings.
pub(crate) fn flatten(value: Value) -> Map<String, Value> {
    fn walk(key: String, value: Value, flat: &mut Map<String, Value>) {
        match value {
            Value::Object(table) => table.into_iter().for_each(|(name, value)| {
                walk(if key.is_empty() { name } else { format!("{key}.{name}") }, value, flat);
            }),
            Value::Array(list) if !list.is_empty() => (0..).zip(list).for_each(|(index, value)| {
                walk(format!("{key}[{index}]"), value, flat);
            }),
            Value::Null | Value::Array(_) => drop(flat.insert(key, "".into())),
            value => drop(flat.insert(key, value)),
        }
    }
    let mut flat = Map::new();
    walk(String::new(), value, &mut flat);
    flat
}

fn decode(content: &[u8]) -> Result<&str, Flaw> {
    let text = str::from_utf8(content).map_err(|error| {
        Flaw::at_offset(content, error.valid_up_to(), "this is not UTF-8; save the file as UTF-8")
    })?;
    Ok(text.trim_start_matches('\u{feff}'))
}

fn parse_json(text: &str) -> Result<Value, Flaw> {
    serde_json::from_str(text).map_err(|error| {
        let mut message = cut_at(&error.to_string(), " at line ");
        if matches!(&*message, "expected value" | "key must be a string") {
            message += "; JSON has no comments, single quotes or bare words";
        }
        Flaw::new(error.line(), message)
    })
}

fn parse_yaml(text: &str) -> Result<Value, Flaw> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_depth: MAX_DEPTH + 1 },
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        with_snippet: false,
    };
    match serde_saphyr::from_str_with_options(text, options) {
        Ok(Value::Null) => Ok(Map::new().into()),
        Ok(value) => Ok(value),
        Err(error) => {
            let line = error.location().map(|location| location.line() as usize);
            let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            let mut message = cut_at(&message, " at line ");
            if message.ends_with("number out of range") || message.ends_with("a finite number") {
                message += "; if it is text, put it in quotes";
            }
            Err(Flaw::new(line, message))
        }
    }
}

fn parse_toml(text: &str) -> Result<toml::Table, Flaw> {
    // The error's own text quotes the line, which may hold a secret.
    toml::from_str(text).map_err(|error| match error.span() {
        Some(span) => Flaw::at_offset(text.as_bytes(), span.start, error.message()),
        None => Flaw::new(None, error.message()),
    })
}

fn from_toml(value: toml::Value) -> Result<Value, Flaw> {
    Ok(match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) if number.is_finite() => number.into(),
        toml::Value::Float(_) => {
            return Err(Flaw::new(None, "`inf` and `nan` cannot be served; use a finite number"));
        }
        toml::Value::Boolean(truth) => truth.into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(list) => list.into_iter().map(from_toml).collect::<Result<_, _>>()?,
        toml::Value::Table(table) => {
            let entry = |(key, value)| Ok((key, from_toml(value)?));
            Value::Object(table.into_iter().map(entry).collect::<Result<_, Flaw>>()?)
        }
    })
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Object(table) => 1 + table.values().map(depth).max().unwrap_or(0),
        Value::Array(list) => 1 + list.iter().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn cut_at(message: &str, suffix: &str) -> String {
    message.rsplit_once(suffix).map_or(message, |(start, _)| start).to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const SAMPLES: [(Format, &str, &str); 4] = [
        (Format::Properties, "name=商店\nempty=\n", "# C:\\users\n\n  name = 商店  \n! x\nempty"),
        (Format::Yaml, "name: 商店\nempty: ''\n", "# 注释\n---\nname:   商店  # x\n\nempty: \"\""),
        (Format::Toml, "name='商店'\nempty=''\n", "# 注释\n\n name = \"商店\" # x\nempty = \"\""),
        (
            Format::Json,
            r#"{"name":"商店","empty":""}"#,
            "{\n\t\"name\": \"商店\",\n\"empty\": \"\"}\n\n",
        ),
    ];

    #[test]
    fn files_as_people_save_them_give_the_same_values() {
        for (format, clean, untidy) in SAMPLES {
            let windows = format!("\u{feff}{}", untidy.replace('\n', "\r\n"));
            for text in [clean, untidy, &windows] {
                let value = format.parse(text.as_bytes());
                assert_eq!(value, Ok(json!({"name": "商店", "empty": ""})), "{text:?}");
            }
        }
    }

    #[test]
    fn faults_have_their_line() {
        let faults: [(Format, &[u8]); 7] = [
            (Format::Properties, b"a=1\nb=\\u12"),
            (Format::Properties, b"a=1\nb=\xc9\xcc"),
            (Format::Properties, b"a=1\na=2"),
            (Format::Yaml, b"a: 1\na: 2\n"),
            (Format::Yaml, b"a: 1\nb: c: d\n"),
            (Format::Toml, b"a = 1\r\nb = \r\n"),
            (Format::Json, b"{\n\"a\": 1,}"),
        ];
        for (format, text) in faults {
            assert_eq!(format.parse(text).unwrap_err().line, Some(2), "{format:?} {text:?}");
        }
    }

    #[test]
    fn slips_that_would_give_other_values_are_refused_with_a_remedy() {
        for (format, text, remedy) in [
            (Format::Properties, "a\0=\0b\0", "save the file as UTF-8"),
            (Format::Properties, "name＝商店", "write `=`"),
            (Format::Properties, "name： 商店", "write `=`"),
            (Format::Yaml, "account: 12345678901234567890123", "in quotes"),
            (Format::Yaml, "commit: 123e456", "in quotes"),
        ] {
            let message = format.parse(text.as_bytes()).unwrap_err().message;
            assert!(message.contains(remedy), "{text:?}: {message}");
        }
        let value = Format::Properties.parse("名：称 = 甲：乙".as_bytes());
        assert_eq!(value, Ok(json!({"名：称": "甲：乙"})));
    }

    #[test]
    fn deep_nesting_is_refused() {
        for depth in [MAX_DEPTH + 1, 50_000] {
            let list = "[".repeat(depth) + &"]".repeat(depth);
            assert!(Format::Json.parse(list.as_bytes()).is_err());
            assert!(Format::Yaml.parse(list.as_bytes()).is_err());
            assert!(Format::Toml.parse(format!("a = {list}").as_bytes()).is_err());
        }
    }

    #[test]
    fn an_overlay_reads_back_as_the_merged_value() {
        let cases = [
            (Format::Properties, "a=1\nb=2", "b=\\ x\\\\y\\n商\\ \nk\\:\\ ey=#"),
            (Format::Yaml, "db: {host: a, pool: 5}\nl: [1]", "db: {pool: '010', on: no}\nl: [2]"),
            (Format::Yaml, "a: 1", "# nothing yet"),
            (Format::Toml, "at = 2026-01-02\n[db]\nhost = 'a'", "db.pool = 20"),
            (Format::Json, r#"{"db": {"host": "a"}}"#, r#"{"db": {"pool": null}}"#),
        ];
        for (format, base, own) in cases {
            let parse = |text: &str| format.parse(text.as_bytes()).unwrap();
            let text = format.overlay(base.as_bytes(), own.as_bytes()).unwrap();
            assert_eq!(parse(&text), merge(parse(base), parse(own)), "{text}");
        }
        let merged = merge(json!({"a": {"b": 1, "c": [1]}}), json!({"a": {"c": [2]}}));
        assert_eq!(Value::from(flatten(merged)), json!({"a.b": 1, "a.c[0]": 2}));
    }
}
