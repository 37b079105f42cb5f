//! The checks that files pass before they are released.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;
use zabra_core::Op;

use super::commit::off_the_runtime;
use super::protection::check_shares;
use super::{Store, diff};
use crate::access::Access;
use crate::error::Flaw;
use crate::feed::LoadedHead;
use crate::format::document::Document;
use crate::format::schema::Schema;
use crate::format::{SCHEMA_SUFFIX, decode, schema_subject};
use crate::limits::{MAX_ENVIRONMENT_BYTES, MAX_FILE_BYTES, MAX_FILES};
use crate::snapshot::{Files, Layer};
use crate::{Error, Format, Keys, Problem, Result, Right, SHARED_FILE, Snapshot, secret, shared};

pub struct Findings {
    pub problems: Vec<Problem>,
    pub warnings: Vec<Problem>,
    /// Under which there are no other problems.
    pub conditions: Vec<Op>,
}

impl Store {
    pub(super) async fn check(
        &self,
        access: &Access,
        loaded: &LoadedHead,
        files: &Files,
    ) -> Result<Findings> {
        let scope = &loaded.stable.scope;
        let layer = Arc::new(Layer {
            scope: scope.clone(),
            release: 0,
            is_canary: false,
            files: files.clone(),
        });
        let others = match scope.base() {
            Some(base) => vec![base],
            None => {
                let heads = self.heads_of(scope.app()).await?.into_iter();
                heads.map(|head| head.environment.scope).filter(|it| !it.is_default()).collect()
            }
        };
        let alone = Snapshot::alone(layer.clone(), &self.keys);
        let (mut merged, mut conditions) = (Vec::new(), Vec::new());
        merged.extend(scope.is_default().then(|| alone.clone()));
        for other in others {
            let other = LoadedHead::read(&self.client, &other).await?;
            conditions.push(other.head.unchanged());
            merged.extend(other.layers().cloned().filter_map(|it| match scope.is_default() {
                // An environment with no files is `default` alone, which may be incomplete.
                true if it.files.is_empty() => None,
                true => Some(Snapshot { own: it, base: Some(layer.clone()), ..alone.clone() }),
                false => Some(Snapshot { base: Some(it), ..alone.clone() }),
            }));
        }
        let mut warnings = Vec::new();
        for snapshot in &mut merged {
            self.add_shared(access, snapshot, &mut warnings).await?;
        }
        if loaded.head.environment.latest() == 0 {
            warnings.extend(self.twins_of(scope).await?);
        }
        let changed = diff::changed_names(&loaded.stable.files, files);
        let candidate = Candidate { layer, changed, merged, keys: self.keys.clone() };
        let (mut problems, more) =
            off_the_runtime(move || (candidate.problems(), candidate.warnings())).await;
        warnings.extend(more);
        problems.extend(check_shares(access, scope, files));
        Ok(Findings { problems, warnings, conditions })
    }

    async fn add_shared(
        &self,
        access: &Access,
        snapshot: &mut Snapshot,
        warnings: &mut Vec<Problem>,
    ) -> Result<()> {
        // A service reads as an admin. With a schema, its caller could learn what it may not read.
        let author = access.tokens.iter().find(|stored| stored.token.name == self.author);
        for share in shared::shares_of(&snapshot.own, snapshot.base.as_deref()) {
            if author.is_some_and(|it| !it.token.allows(Right::Read, &share.scope)) {
                continue;
            }
            let mut is_empty = true;
            for scope in share.scope.with_base() {
                match LoadedHead::read(&self.client, &scope).await {
                    Err(error) if error.is_denied() => is_empty = false,
                    loaded => {
                        let layer = share.take(&loaded?.stable);
                        is_empty &= layer.files.is_empty();
                        snapshot.shared.push(layer);
                    }
                }
            }
            // What `default` shares may be in the shared app's other environments only.
            if is_empty && share.scope.is_default() {
                let heads = self.heads_of(share.scope.app()).await?;
                let mut releases = heads.iter().flat_map(|head| head.environment.releases());
                is_empty = !releases.any(|it| it.files.keys().any(|name| share.names(name)));
            }
            if is_empty {
                let message = format!("{} has none of these files; check the names", share.scope);
                warnings.push(Flaw::new(None, message).into_problem(SHARED_FILE));
            }
        }
        Ok(())
    }
}

/// The files that an environment is about to have.
pub struct Candidate {
    pub layer: Arc<Layer>,
    pub changed: Vec<String>,
    /// Each way in which instances will see them: over the releases of `default`, or for `default`
    /// itself, beneath those of the other environments.
    merged: Vec<Snapshot>,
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
        let alone = Snapshot::alone(self.layer.clone(), &self.keys);
        let names = self.changed.iter().filter(|name| self.layer.files.contains_key(*name));
        let of_file = |name: &String| {
            let is_within =
                |other: &&String| other.strip_prefix(name).is_some_and(|it| it.starts_with('/'));
            let holds =
                |other: &&String| name.strip_prefix(*other).is_some_and(|it| it.starts_with('/'));
            let flaw = match self.layer.files.keys().find(|it| is_within(it) || holds(it)) {
                Some(other) => Some(Flaw::new(
                    None,
                    format!("with {other:?}, one name is both a file and a folder; rename one"),
                )),
                None if name == SHARED_FILE => {
                    shared::parse(&self.layer.files[name], &self.layer.scope).err()
                }
                None if Format::of(name) == Format::Text => None,
                None => return self.syntax_of(&alone, name),
            };
            flaw.map(|flaw| flaw.into_problem(name)).into_iter().collect()
        };
        names.flat_map(of_file).collect()
    }

    fn syntax_of(&self, alone: &Snapshot, name: &str) -> Vec<Problem> {
        let parse = |it: &Snapshot| {
            Format::of(name).parse(&it.content(name)?).map_err(|flaw| it.refusal(name, flaw))
        };
        // Someone without the key can still edit around the secrets, so the masked form decides.
        let revealed = parse(alone);
        let has_key = !matches!(revealed, Err(Error::Key { .. }));
        let document = match (revealed, parse(&alone.masked())) {
            (Err(error), _) if has_key => return problems_of(name, error),
            (_, Ok(masked)) if !masked.slips.is_empty() => {
                return masked.slips.into_iter().map(|flaw| flaw.into_problem(name)).collect();
            }
            (Ok(revealed), Ok(masked)) if Format::of(name) == Format::Yaml => {
                return self.misread_secrets(name, &revealed, &masked);
            }
            (_, Ok(document)) => document,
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
            return Schema::new(document.roots[0].to_value())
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
    fn misread_secrets(&self, name: &str, revealed: &Document, masked: &Document) -> Vec<Problem> {
        let stored = &self.layer.files[name];
        let [revealed, masked] = [revealed, masked].map(|document| -> HashMap<String, Value> {
            let parts = document.roots.iter().enumerate();
            let leaves =
                parts.flat_map(|(part, root)| root.leaves().into_iter().map(move |it| (part, it)));
            leaves.map(|(part, (key, node))| (format!("{part} {key}"), node.to_value())).collect()
        });
        let is_misread = |(mask, plain): &(String, String)| {
            let has_escapes = plain.contains(['\\', '\'', '\n', '\r']);
            let mut places = masked.iter().filter(|(key, value)| {
                value.as_str().is_some_and(|text| text.contains(mask)) && !key.contains("MASKED<<")
            });
            places.any(|(key, _)| match revealed.get(key) {
                Some(Value::String(text)) if has_escapes => text.is_empty(),
                Some(Value::String(text)) => !text.contains(plain),
                Some(Value::Null | Value::Array(_)) | None => true,
                Some(scalar) => !scalar.to_string().contains(plain),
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
        let mut found = self.merged.iter().map(|snapshot| {
            let is_touched = |name: &&str| {
                let touches = |it: &String| {
                    it == name || it == SHARED_FILE || schema_subject(it) == Some(name)
                };
                self.changed.iter().any(touches)
            };
            let names = snapshot.names().into_iter().filter(is_touched);
            names.flat_map(|name| self.breaches_of(snapshot, name)).collect::<Vec<_>>()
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
            let own =
                Snapshot::alone(self.layer.clone(), &self.keys).content(name).unwrap_or_default();
            let text = decode(&own).unwrap_or_default();
            Ok(schema.check(Format::of(name), &snapshot.values(name)?, text, scope.is_default()))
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
