//! A file of Java properties, from which known keys are taken one by one.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use encoding_rs::UTF_8;
use java_properties::{LineContent, PropertiesIter};

use super::ZooCfgError;

type Result<T> = std::result::Result<T, ZooCfgError>;

/// Gives the content of a file.
pub(super) type ReadFile<'a> = &'a dyn Fn(&Path) -> io::Result<Vec<u8>>;

/// The text of the file at `path`, without a byte order mark.
pub(super) fn read_text(path: &Path, read: ReadFile) -> Result<String> {
    let bytes = read(path).map_err(|cause| ZooCfgError::Read { path: path.into(), cause })?;
    Ok(UTF_8.decode(&bytes).0.into_owned())
}

/// One `key=value` line. It has no `Debug`, since its value may be a password.
#[derive(Clone)]
pub(super) struct Setting {
    /// As the file spells it.
    pub key: String,
    pub value: String,
    path: PathBuf,
    line: usize,
}

impl Setting {
    /// An error about this line. `problem` goes on from the key.
    pub fn refuse(&self, problem: impl AsRef<str>) -> ZooCfgError {
        let problem = format!("`{}` {}", self.key.escape_debug(), problem.as_ref());
        ZooCfgError::Line { path: self.path.clone(), line: self.line, problem }
    }

    /// An error that shows the value, and says what it must be instead.
    pub fn expected(&self, what: &str) -> ZooCfgError {
        let hint =
            if self.value.contains('#') { "; a comment needs a line of its own" } else { "" };
        self.refuse(format!("is {:?}, but must be {what}{hint}", self.value))
    }

    /// Its key in lower case. ZooKeeper's manual gives many keys as JVM properties, with a prefix.
    pub fn name(&self) -> String {
        let key = self.key.to_ascii_lowercase();
        let key = key.strip_prefix("-d").unwrap_or(&key);
        key.strip_prefix("zookeeper.").unwrap_or(key).to_owned()
    }

    /// What a log may call it. A key without a value may be a password on a wrapped line.
    pub fn label(&self) -> String {
        if self.value.is_empty() { format!("line {}", self.line) } else { self.key.clone() }
    }

    pub fn is_server_line(&self) -> bool {
        self.name().starts_with("server.")
    }

    pub fn parse<T: FromStr>(&self, what: &str) -> Result<T> {
        self.value.parse().map_err(|_| self.expected(what))
    }

    pub fn flag(&self) -> Result<bool> {
        match self.value.to_ascii_lowercase().as_str() {
            "true" | "yes" => Ok(true),
            "false" | "no" => Ok(false),
            _ => Err(self.expected("true or false")),
        }
    }

    /// Java would take quotes and a trailing comment for part of the name, which nobody means.
    pub fn path(&self) -> Result<PathBuf> {
        let value = &self.value;
        let has_comment = value.split_whitespace().any(|word| word.starts_with('#'));
        if value.is_empty() || value.starts_with(['"', '\'']) || has_comment {
            return Err(self.expected("a path, without quotes"));
        }
        if value.contains(char::REPLACEMENT_CHARACTER) {
            return Err(self.refuse("is not UTF-8; save the file in that encoding"));
        }
        Ok(value.into())
    }
}

/// The settings that have not been taken yet, by their names.
#[derive(Default)]
pub(super) struct Properties(BTreeMap<String, Setting>);

impl Properties {
    /// Adds the lines of the file at `path`. As in Java, the last line with a key counts.
    pub fn load(&mut self, path: &Path, read: ReadFile) -> Result<()> {
        // Java ignores a comment, but the parser would read `C:\users` in one as a bad escape.
        let text: String = read_text(path, read)?
            .split_inclusive(['\n', '\r'])
            .map(|line| match line.trim_start().starts_with(['#', '!']) {
                true => line.replace('\\', ""),
                false => line.to_owned(),
            })
            .collect();
        for line in PropertiesIter::new_with_encoding(text.as_bytes(), UTF_8) {
            let line = line.map_err(|cause| ZooCfgError::Line {
                path: path.into(),
                line: cause.line_number().unwrap_or(1),
                problem: "it has a bad `\\u` escape; write a backslash as `\\\\`".into(),
            })?;
            if let LineContent::KVPair(key, value) = line.content() {
                let (key, value) = (key.trim().to_owned(), value.trim().to_owned());
                self.insert(Setting { key, value, path: path.into(), line: line.line_number() })?;
            }
        }
        Ok(())
    }

    fn insert(&mut self, setting: Setting) -> Result<()> {
        // Pasted from a web page, a line can hold a no-break space that Java does not split at.
        if setting.key.contains(|c: char| !c.is_ascii_graphic()) {
            // What follows that character may be a password.
            let end = setting.key.char_indices().find(|(_, c)| !c.is_ascii_graphic());
            let key = setting.key[..end.map_or(0, |(at, c)| at + c.len_utf8())].to_owned();
            let setting = Setting { key, ..setting };
            return Err(setting.refuse("has a character that no key has; type the line again"));
        }
        match self.0.insert(setting.name(), setting.clone()) {
            Some(earlier) if earlier.value == setting.value => Ok(()),
            // A line that was copied and not renumbered would drop a member.
            Some(Setting { line, .. }) if setting.is_server_line() => {
                Err(setting
                    .refuse(format!("is also on line {line}; give each server its own number")))
            }
            Some(Setting { key, line, .. }) if key != setting.key => {
                Err(setting.refuse(format!("contradicts `{key}` on line {line}; remove one")))
            }
            _ => Ok(()),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Setting> {
        self.0.values()
    }

    pub fn take(&mut self, key: &str) -> Option<Setting> {
        self.0.remove(&key.to_ascii_lowercase())
    }

    /// As `take`, but a key without a value counts as absent.
    pub fn take_given(&mut self, key: &str) -> Option<Setting> {
        self.take(key).filter(|setting| !setting.value.is_empty())
    }

    /// False if absent.
    pub fn take_flag(&mut self, key: &str) -> Result<bool> {
        self.take_given(key).map_or(Ok(false), |setting| setting.flag())
    }

    /// The settings whose keys start with `prefix`, each with the rest of its key in lower case.
    pub fn take_prefixed(&mut self, prefix: &str) -> Vec<(String, Setting)> {
        let taken = self.0.extract_if(.., |key, _| key.starts_with(prefix));
        taken.map(|(key, setting)| (key[prefix.len()..].to_owned(), setting)).collect()
    }

    /// A time in milliseconds. ZooKeeper writes "the default" as -1.
    pub fn take_millis(&mut self, key: &str) -> Result<Option<Duration>> {
        const WHAT: &str = "a positive number of milliseconds";
        let Some(setting) = self.take(key) else { return Ok(None) };
        match setting.parse::<i32>(WHAT)? {
            -1 => Ok(None),
            millis @ 1.. => Ok(Some(Duration::from_millis(millis.cast_unsigned().into()))),
            _ => Err(setting.expected(WHAT)),
        }
    }
}
