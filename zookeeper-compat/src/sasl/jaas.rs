//! Java's login configuration files.
//!
//! ```text
//! Server {
//!     org.apache.zookeeper.server.auth.DigestLoginModule required
//!     user_ann="secret";
//! };
//! ```

use std::collections::BTreeMap;

/// One entry of a section. It has no `Debug`, since its options are passwords.
pub struct Module {
    /// The Java class that it names.
    pub class: String,
    /// Its `key=value` pairs.
    pub options: BTreeMap<String, String>,
}

/// Why a file cannot be read. It quotes nothing, since any word may be a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum JaasError {
    /// Something is out of place.
    #[error("line {0}: {1}")]
    Line(usize, &'static str),
    /// The server's section is not there.
    #[error("it has no section `{0}`; add one, or name another with `sasl.serverconfig`")]
    NoSection(String),
}

/// The modules of the section called `name`.
///
/// # Errors
/// If any part of `text` is malformed, or that section is missing or there twice.
pub fn section(text: &str, name: &str) -> Result<Vec<Module>, JaasError> {
    let (mut input, mut found) = (Input { text, rest: text }, None);
    while !input.is_at_end()? {
        let is_wanted = input.word("expected a section's name")?.eq_ignore_ascii_case(name);
        if is_wanted && found.is_some() {
            return Err(input.error("this section is there twice; remove one"));
        }
        input.expect('{', "expected `{` after the section's name")?;
        let mut modules = Vec::new();
        while !input.take('}')? {
            modules.push(input.module(is_wanted)?);
        }
        input.take(';')?;
        found = found.or(is_wanted.then_some(modules));
    }
    found.ok_or_else(|| JaasError::NoSection(name.to_owned()))
}

struct Input<'a> {
    text: &'a str,
    rest: &'a str,
}

impl Input<'_> {
    fn module(&mut self, is_used: bool) -> Result<Module, JaasError> {
        const FLAG: &str =
            "expected `required` after the class; is there a `;` too many before it?";
        let class = self.word("expected a login module's class, or `}`")?;
        let flag = self.word(FLAG)?.to_ascii_lowercase();
        if !["required", "requisite", "sufficient", "optional"].contains(&flag.as_str()) {
            return Err(self.error(FLAG));
        }
        let mut options = BTreeMap::new();
        while !self.take(';')? {
            let key = self.word("expected an option, or the `;` after the last")?;
            self.expect('=', "expected `=` after the option's name")?;
            let value = self.word("expected a value in straight double quotes")?;
            if is_used && value.split_once("${").is_some_and(|(_, rest)| rest.contains('}')) {
                return Err(
                    self.error("zabra has no Java properties for `${...}`; write the value")
                );
            }
            options.insert(key, value);
        }
        Ok(Module { class, options })
    }

    fn error(&self, problem: &'static str) -> JaasError {
        let read = &self.text[..self.text.len() - self.rest.len()];
        JaasError::Line(1 + read.matches('\n').count(), problem)
    }

    /// Passes over spaces and comments.
    fn is_at_end(&mut self) -> Result<bool, JaasError> {
        loop {
            self.rest = self.rest.trim_start();
            if let Some(comment) = self.rest.strip_prefix("/*") {
                let end = comment.split_once("*/");
                self.rest = end.ok_or_else(|| self.error("this comment has no `*/`"))?.1;
            } else if self.rest.starts_with("//") {
                self.rest = self.rest.trim_start_matches(|letter| letter != '\n' && letter != '\r');
            } else if self.rest.starts_with('#') {
                return Err(self.error("a comment begins with `//` here, and not with `#`"));
            } else {
                return Ok(self.rest.is_empty());
            }
        }
    }

    fn take(&mut self, mark: char) -> Result<bool, JaasError> {
        self.is_at_end()?;
        Ok(self.rest.strip_prefix(mark).map(|rest| self.rest = rest).is_some())
    }

    fn expect(&mut self, mark: char, problem: &'static str) -> Result<(), JaasError> {
        self.take(mark)?.then_some(()).ok_or_else(|| self.error(problem))
    }

    fn word(&mut self, problem: &'static str) -> Result<String, JaasError> {
        if self.take('"')? {
            return self.quoted();
        }
        let is_in_word = |letter: char| letter.is_alphanumeric() || "$_-*.".contains(letter);
        let word;
        (word, self.rest) =
            self.rest.split_at(self.rest.find(|it| !is_in_word(it)).unwrap_or(self.rest.len()));
        if word.is_empty() { Err(self.error(problem)) } else { Ok(word.to_owned()) }
    }

    /// The escapes are those of Java's `StreamTokenizer`.
    fn quoted(&mut self) -> Result<String, JaasError> {
        let (mut letters, mut value) = (self.rest.chars(), String::new());
        loop {
            value.push(match letters.next() {
                None | Some('\n' | '\r') => return Err(self.error("a closing `\"` is missing")),
                Some('"') => break,
                Some('\\') => match letters.next() {
                    Some(first @ '0'..='7') => {
                        let mut code = first as u8 - b'0';
                        for _ in 0..if first <= '3' { 2 } else { 1 } {
                            let Some(digit @ '0'..='7') = letters.clone().next() else { break };
                            code = code * 8 + (digit as u8 - b'0');
                            letters.next();
                        }
                        code.into()
                    }
                    Some('a') => '\x07',
                    Some('b') => '\x08',
                    Some('f') => '\x0c',
                    Some('n') => '\n',
                    Some('r') => '\r',
                    Some('t') => '\t',
                    Some('v') => '\x0b',
                    Some(other) => other,
                    None => continue,
                },
                Some(letter) => letter,
            });
        }
        self.rest = letters.as_str();
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const FILE: &str = r#"// Users.
Client { a.B required password="${elsewhere}"; };
Server {
    org.apache.zookeeper.server.auth.DigestLoginModule required /* two
    users */ user_ann="s3cret; \"x\" // \\ \101"
    user_bob = plain;
};
"#;

    fn users(text: &str) -> Result<Vec<(String, String)>, JaasError> {
        Ok(section(text, "Server")?.into_iter().flat_map(|module| module.options).collect())
    }

    #[test]
    fn a_file_reads_alike_however_it_was_saved() {
        let expected = [("user_ann", r#"s3cret; "x" // \ A"#), ("user_bob", "plain")];
        let expected = expected.map(|(key, value)| (key.to_owned(), value.to_owned()));
        for text in [
            FILE.to_owned(),
            FILE.replace('\n', " \r\n\r\n"),
            FILE.replace("    ", "\u{a0}\t"),
            FILE.replace("required", "REQUIRED").replace("};", "}"),
        ] {
            assert_eq!(users(&text).unwrap(), expected);
        }
    }

    #[test]
    fn a_mistake_is_placed_and_never_quoted() {
        for (from, to, message) in [
            (r#"\101""#, r#"\101";"#, "line 6: expected `required`"),
            ("plain;", "plain", "line 7: expected an option"),
            ("plain", "“plain”", "line 6: expected a value in straight"),
            ("plain", "\"plain", "line 6: a closing"),
            ("plain", "\"${plain}\"", "line 6: zabra has no Java properties"),
            ("// Users", "# Users", "line 1: a comment begins"),
            ("*/", "", "line 4: this comment"),
            (
                "Client { a.B required password=\"${elsewhere}\";",
                "Server {",
                "line 3: this section",
            ),
            ("Server", "Other", "it has no section `Server`"),
        ] {
            let error = users(&FILE.replace(from, to)).unwrap_err().to_string();
            assert!(error.starts_with(message) && !error.contains("plain"), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_mangled_file_keeps_its_passwords_out_of_errors(
            edits in prop::collection::vec(
                (0..FILE.len(), prop::sample::select(&b"\\\n\"/*{};=$7 \xff"[..])),
                1..4,
            ),
        ) {
            let mut text = FILE.as_bytes().to_vec();
            edits.into_iter().for_each(|(at, byte)| text[at] = byte);
            if let Err(error) = users(&String::from_utf8_lossy(&text)) {
                prop_assert!(!error.to_string().contains("s3cret"));
            }
        }
    }
}
