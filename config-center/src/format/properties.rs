//! Java's properties format.
//!
//! It is read as `java.util.Properties` reads it, except where that hides a slip: unescaped
//! spaces at the end of a value are dropped, a key may not have two different values, and
//! neither a NUL nor a full-width `＝` or `：` in place of the separator is taken into a key.

use serde_json::{Map, Value};

use crate::error::Flaw;

const BLANKS: [char; 3] = [' ', '\t', '\u{c}'];

pub fn parse(text: &str) -> Result<Map<String, Value>, Flaw> {
    let mut table = Map::new();
    let mut lines = (1..).zip(text.lines().flat_map(|line| line.split('\r')));
    while let Some((number, line)) = lines.next() {
        let mut entry = line.trim_start_matches(BLANKS).to_owned();
        if entry.is_empty() || entry.starts_with(['#', '!']) {
            continue;
        }
        let mut last = line;
        while ends_in_escape(last) {
            entry.pop();
            last = lines.next().map_or("", |(_, line)| line.trim_start_matches(BLANKS));
            entry.push_str(last);
        }
        let (key, value) = split(&entry);
        if key.contains('\0') {
            return Err(Flaw::new(number, "this looks like UTF-16; save the file as UTF-8"));
        }
        if key.contains(['＝', '：']) && !entry[key.len()..].trim_start().starts_with(['=', ':'])
        {
            return Err(Flaw::new(number, "a full-width `＝` or `：` ends no key; write `=`"));
        }
        let bad_escape =
            || Flaw::new(number, "`\\u` must start four hex digits; write `\\` as `\\\\`");
        let (key, value) = unescape(key).zip(unescape(value)).ok_or_else(bad_escape)?;
        if table.get(&key).is_some_and(|earlier| *earlier != value) {
            let message = format!("{key:?} has another value on an earlier line; remove one");
            return Err(Flaw::new(number, message));
        }
        table.insert(key, value.into());
    }
    Ok(table)
}

pub fn write(table: &Map<String, Value>) -> String {
    let line = |(key, value): (&String, &Value)| {
        let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        format!("{}={}\n", escape(key, true), escape(&value, false))
    };
    table.iter().map(line).collect()
}

fn ends_in_escape(text: &str) -> bool {
    text.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1
}

fn split(entry: &str) -> (&str, &str) {
    let mut is_escaped = false;
    let end = entry.find(|c: char| {
        let is_end = !is_escaped && (c == '=' || c == ':' || BLANKS.contains(&c));
        is_escaped = !is_escaped && c == '\\';
        is_end
    });
    let (key, rest) = entry.split_at(end.unwrap_or(entry.len()));
    let rest = rest.trim_start_matches(BLANKS);
    let value = rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(BLANKS);
    let trimmed = value.trim_end_matches(BLANKS);
    let kept = trimmed.len() + usize::from(ends_in_escape(trimmed));
    (key, value.get(..kept).unwrap_or(trimmed))
}

/// Goes through UTF-16, because one character may be written as two `\u` escapes.
fn unescape(text: &str) -> Option<String> {
    let mut units = Vec::with_capacity(text.len());
    let mut chars = text.chars();
    while let Some(mut c) = chars.next() {
        if c == '\\' {
            c = match chars.next()? {
                'u' => {
                    let digit = |unit: u32, _| Some(unit << 4 | chars.next()?.to_digit(16)?);
                    units.push((0..4).try_fold(0, digit)? as u16);
                    continue;
                }
                't' => '\t',
                'n' => '\n',
                'r' => '\r',
                'f' => '\u{c}',
                other => other,
            };
        }
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}

fn escape(text: &str, is_key: bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for (offset, c) in text.char_indices() {
        let is_at_edge = offset == 0 || offset + 1 == text.len();
        match c {
            '\t' => escaped.push_str("\\t"),
            '\n' => escaped.push_str("\\n"),
            '\r' => escaped.push_str("\\r"),
            '\u{c}' => escaped.push_str("\\f"),
            '\\' => escaped.push_str("\\\\"),
            ' ' if is_key || is_at_edge => escaped.push_str("\\ "),
            '=' | ':' | '#' | '!' if is_key => escaped.extend(['\\', c]),
            c => escaped.push(c),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn reads_javas_syntax() {
        let text =
            "a b\nc:d=e\nlong = x, \\\n   y\n#no\\\nk\\=1=\\u5546\\ud83d\\ude00\rs=x\\  \nend=z\\";
        let expected = json!({
            "a": "b", "c": "d=e", "long": "x, y", "k=1": "商😀", "s": "x ", "end": "z",
        });
        assert_eq!(Value::from(parse(text).unwrap()), expected);
    }
}
