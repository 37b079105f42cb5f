//! A file's values as Spring has them: flat, and for YAML with the types of SnakeYAML.

use indexmap::IndexMap;
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::Format;
use crate::format::document::{Node, Shape};

#[derive(Default)]
pub struct Properties(pub IndexMap<String, Value>);

impl Serialize for Properties {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(&self.0)
    }
}

/// Null and empty lists become empty strings, and a key that is not text goes in brackets.
pub fn flatten(format: Format, root: &Node) -> Properties {
    let typed = |node: &Node| match &node.shape {
        Shape::Scalar { bare: Some(text), .. } if format == Format::Yaml && node.tag.is_none() => {
            yaml_1_1(text)
        }
        Shape::Scalar { value, .. } => value.clone(),
        _ => Value::Null,
    };
    let name = |name: &str, key: &Node| match typed(key) {
        Value::String(_) => name.to_owned(),
        other => format!("[{other}]"),
    };
    let prefix = if root.table().is_some() { "" } else { "document" };
    let property = |(key, node): (String, &Node)| {
        (
            format!("{prefix}{key}"),
            Some(typed(node)).filter(|it| !it.is_null()).unwrap_or("".into()),
        )
    };
    Properties(root.leaves_by(&name).into_iter().map(property).collect())
}

/// What text without quotes is in YAML 1.1. Spring Boot leaves dates as text.
pub fn yaml_1_1(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => true.into(),
        "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => false.into(),
        _ => number(text).unwrap_or_else(|| text.into()),
    }
}

fn number(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let sign = if text.starts_with('-') { -1 } else { 1 };
    if !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
        return None;
    }
    let digits = unsigned.replace('_', "");
    let integer = |digits: &str, radix| {
        i128::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with(['-', '+']))
    };
    let whole = if let Some((first, rest)) = digits.split_once(':') {
        let sixties = |sum: i128, part: &str| {
            let part = integer(part, 10).filter(|it| *it < 60 && part.len() <= 2)?;
            sum.checked_mul(60)?.checked_add(part)
        };
        rest.split(':').try_fold(integer(first, 10).filter(|_| !first.starts_with('0'))?, sixties)
    } else if let Some(hex) = digits.strip_prefix("0x") {
        integer(hex, 16)
    } else if let Some(binary) = digits.strip_prefix("0b") {
        integer(binary, 2)
    } else if digits.contains(['.', 'e', 'E']) {
        let float = digits.parse::<f64>().ok().filter(|it| it.is_finite())?;
        return Some((f64::from(sign) * float).into());
    } else {
        integer(&digits, if digits.starts_with('0') { 8 } else { 10 })
    };
    serde_json::Number::from_i128(whole? * i128::from(sign)).map(Value::Number)
}
