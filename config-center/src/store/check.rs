//! The checks that files pass before they are released.

use std::sync::Arc;

use serde_json::Value;

use crate::error::Flaw;
use crate::format::schema::Schema;
use crate::format::{SCHEMA_SUFFIX, flatten, schema_subject};
use crate::limits::{MAX_ENVIRONMENT_BYTES, MAX_FILE_BYTES, MAX_FILES};
use crate::snapshot::Layer;
use crate::{Error, Format, Keys, Problem, Snapshot, secret};

/// The files that an environment is about to have.
pub struct Candidate {
    pub layer: Arc<Layer>,
    pub changed: Vec<String>,
    /// What they will be merged with: the releases of `default`, or for `default` itself those
    /// of the other environments.
    pub neighbours: Vec<Arc<Layer>>,
    pub keys: Keys,
}

impl Candidate {
    /// Each stage runs only if the one before it found nothing.
    pub fn problems(&self) -> Vec<Problem> {
        let stages = [Self::over_limits, Self::bad_syntax, Self::breaches];
        stages.iter().map(|stage| stage(self)).find(|found| !found.is_empty()).unwrap_or_default()
    }

    fn over_limits(&self) -> Vec<Problem> {
        let Layer { scope, files, .. } = &*self.layer;
        let problem = |file: &str, message: String| Flaw::new(None, message).into_problem(file);
        let large = files.iter().filter(|(_, stored)| stored.len() > MAX_FILE_BYTES);
        let mut problems: Vec<Problem> =
            large.map(|(name, stored)| too_large(name, stored.len())).collect();
        let total: usize = files.values().map(|stored| stored.len()).sum();
        if total > MAX_ENVIRONMENT_BYTES || files.len() > MAX_FILES {
            let message = format!(
                "it would have {} files of {total} bytes in all, and the limits are {MAX_FILES} \
                 and {MAX_ENVIRONMENT_BYTES}; move some to another app",
                files.len()
            );
            problems.push(problem(&scope.to_string(), message));
        }
        problems
    }

    fn bad_syntax(&self) -> Vec<Problem> {
        let alone = self.snapshot(&self.layer, None);
        let names = self.changed.iter().filter(|name| self.layer.files.contains_key(*name));
        let structured = names.filter(|name| Format::of(name) != Format::Text);
        structured.flat_map(|name| self.syntax_of(&alone, name)).collect()
    }

    fn syntax_of(&self, alone: &Snapshot, name: &str) -> Vec<Problem> {
        // Someone without the key can still edit around the secrets, so the masked form decides.
        let revealed = alone.value(name);
        let has_key = !matches!(revealed, Err(Error::Key { .. }));
        let value = match (revealed, alone.masked().value(name)) {
            (Err(error), _) if has_key => return problems_of(name, error),
            (Ok(revealed), Ok(masked)) if Format::of(name) == Format::Yaml => {
                return self.misread_secrets(name, revealed, masked);
            }
            (_, Ok(value)) => value,
            (_, Err(error)) => {
                let mut problems = problems_of(name, error);
                for problem in problems.iter_mut().filter(|_| has_key) {
                    problem.message =
                        "a secret must stand within a string; put it in quotes".into();
                }
                return problems;
            }
        };
        if schema_subject(name).is_some() {
            return Schema::new(value)
                .err()
                .map(|flaw| flaw.into_problem(name))
                .into_iter()
                .collect();
        }
        let stem = name.strip_suffix(SCHEMA_SUFFIX);
        let is_meant = |other: &&String| {
            Format::of(other) != Format::Text && other.rsplit_once('.').map(|it| it.0) == stem
        };
        let advice = |meant| {
            format!("to be the schema of {meant}, it must be called {meant}{SCHEMA_SUFFIX}")
        };
        let meant = self.layer.files.keys().find(is_meant);
        meant.map(|meant| Flaw::new(None, advice(meant)).into_problem(name)).into_iter().collect()
    }

    /// Out of quotes, YAML reads `#abc` as nothing and `1e3` as 1000, and the mask would hide it.
    fn misread_secrets(&self, name: &str, revealed: Value, masked: Value) -> Vec<Problem> {
        let stored = &self.layer.files[name];
        let (revealed, masked) = (flatten(revealed), flatten(masked));
        let is_misread = |(mask, plain): &(String, String)| {
            let has_escapes = plain.contains(['\\', '\'', '\n', '\r']);
            let mut places = masked.iter().filter(|(key, value)| {
                value.as_str().is_some_and(|text| text.contains(mask)) && !key.contains("MASKED<<")
            });
            places.any(|(key, _)| match revealed.get(key) {
                Some(Value::String(text)) if has_escapes => text.is_empty(),
                Some(Value::String(text)) => !text.contains(plain),
                Some(scalar) => !scalar.to_string().contains(plain),
                None => true,
            })
        };
        let text = String::from_utf8_lossy(&secret::mask(stored)).into_owned();
        let problem = |(mask, _): (String, String)| {
            let line = text.lines().position(|line| line.contains(&mask)).map(|index| index + 1);
            let message = "YAML reads this secret as another value; put its marker in quotes";
            Flaw::new(line, message).into_problem(name)
        };
        let secrets = secret::behind_masks(stored, &self.keys, &self.layer.scope);
        secrets.into_iter().filter(is_misread).map(problem).collect()
    }

    fn breaches(&self) -> Vec<Problem> {
        let is_default = self.layer.scope.is_default();
        let alone = is_default.then(|| self.snapshot(&self.layer, None));
        let merged = self.neighbours.iter().map(|other| match is_default {
            true => self.snapshot(other, Some(&self.layer)),
            false => self.snapshot(&self.layer, Some(other)),
        });
        let mut found = alone.into_iter().chain(merged).map(|snapshot| {
            let is_touched = |name: &&str| {
                self.changed.iter().any(|it| it == name || schema_subject(it) == Some(name))
            };
            let names = snapshot.names().into_iter().filter(is_touched);
            names.flat_map(|name| self.breaches_of(&snapshot, name)).collect::<Vec<_>>()
        });
        found.find(|problems| !problems.is_empty()).unwrap_or_default()
    }

    fn breaches_of(&self, snapshot: &Snapshot, name: &str) -> Vec<Problem> {
        let schema_name = format!("{name}{SCHEMA_SUFFIX}");
        if Format::of(name) == Format::Text || snapshot.sources(&schema_name).is_empty() {
            return Vec::new();
        }
        let scope = &snapshot.own.scope;
        let check = || {
            let schema = Schema::new(snapshot.masked().value(&schema_name)?);
            let schema = schema.map_err(|flaw| flaw.into_error(&schema_name))?;
            let text = self.snapshot(&self.layer, None).masked().content(name).unwrap_or_default();
            let text = String::from_utf8_lossy(&text);
            Ok(schema.check(Format::of(name), snapshot.value(name)?, &text, scope.is_default()))
        };
        let problem = |mut flaw: Flaw| {
            if *scope != self.layer.scope {
                flaw.message = format!("as merged for {scope}, {}", flaw.message);
            }
            Flaw::new(flaw.line, snapshot.scrub(flaw.message)).into_problem(name)
        };
        match check() {
            Ok(flaws) => flaws.into_iter().map(problem).collect(),
            Err(error) => problems_of(name, error),
        }
    }

    fn snapshot(&self, own: &Arc<Layer>, base: Option<&Arc<Layer>>) -> Snapshot {
        Snapshot { own: own.clone(), base: base.cloned(), keys: Some(self.keys.clone()) }
    }
}

pub fn too_large(name: &str, size: usize) -> Problem {
    let message = format!("it has {size} bytes and the limit is {MAX_FILE_BYTES}; split it");
    Flaw::new(None, message).into_problem(name)
}

pub fn problems_of(name: &str, error: Error) -> Vec<Problem> {
    match error {
        Error::Invalid { problems } => problems,
        other => vec![Flaw::new(None, other.to_string()).into_problem(name)],
    }
}
