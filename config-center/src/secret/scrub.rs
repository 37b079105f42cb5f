//! Taking secrets out of what programs print.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};

use super::MIN_SCRUBBED_BYTES;

/// `message` without any of `secrets`: as written, with the usual escapes, or word by word.
pub(crate) fn scrub(mut message: String, secrets: impl Iterator<Item = String>) -> String {
    let mut parts = Vec::new();
    for written in secrets {
        // A secret stands within a string of its file, whose escapes its reader has undone.
        let unescaped = serde_json::from_str(&format!("\"{written}\"")).ok();
        for value in [written.replace("''", "'"), written].into_iter().chain(unescaped) {
            let words = value.split(|c: char| !c.is_alphanumeric());
            parts.extend(words.filter(|it| it.len() >= MIN_SCRUBBED_BYTES).map(str::to_owned));
            parts.extend(escaped_forms(&value));
            parts.push(value);
        }
    }
    // A short part must not break up a longer one before that is found.
    parts.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
    parts.dedup();
    for part in parts.iter().filter(|part| !part.is_empty()) {
        message = message.replace(part, "*");
    }
    message
}

fn escaped_forms(value: &str) -> Vec<String> {
    let inner = |quoted: String| quoted[1..quoted.len() - 1].to_owned();
    let json = |text: &str| inner(serde_json::Value::from(text).to_string());
    let ascii = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    let percent = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    let markup = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;"), ("'", "&#39;")];
    vec![
        json(value),
        json(&json(value)),
        json(value).encode_utf16().map(ascii).collect(),
        json(value).replace('/', "\\/"),
        inner(format!("{value:?}")),
        value.replace('\\', "\\\\").replace('\'', "\\'"),
        value.replace('\'', "''"),
        value.replace('\'', "'\\''"),
        value.bytes().map(percent).collect(),
        markup.iter().fold(value.to_owned(), |text, (from, to)| text.replace(from, to)),
        BASE64_STANDARD_NO_PAD.encode(value),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaped_secrets_are_found() {
        for (written, printed) in [
            (r#"a"b/é"#, r#"a\"b/é"#),
            (r#"a"b/é"#, r#"a\"b/\u00e9"#),
            (r#"a"b/é"#, r#"a\\\"b/é"#),
            (r#"a"b/é"#, "a%22b%2F%C3%A9"),
            (r#"a"b/é"#, "a&quot;b/é"),
            (r#"a\"b"#, r#"a"b"#),
            ("it''s", r"it'\''s"),
        ] {
            let secrets = ["b".repeat(4), written.to_owned()].into_iter();
            assert_eq!(scrub(format!("[{printed}]"), secrets), "[*]");
        }
    }
}
