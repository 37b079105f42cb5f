//! The files that one instance sees at one moment.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;
use zabra_core::Bytes;

use crate::error::Flaw;
use crate::format::{self, schema_subject, typed};
use crate::{Error, Format, Keys, Result, Scope, secret};

/// Files by name, as stored: with their secrets sealed.
pub(crate) type Files = BTreeMap<String, Bytes>;

/// The files of one release of one environment.
pub(crate) struct Layer {
    pub scope: Scope,
    pub release: u64,
    pub is_canary: bool,
    pub files: Files,
}

/// A whole release of an environment, laid over a whole release of `default`. Clones are cheap.
#[derive(Clone)]
pub struct Snapshot {
    pub(crate) own: Arc<Layer>,
    pub(crate) base: Option<Arc<Layer>>,
    /// With none, secrets are masked.
    pub(crate) keys: Option<Keys>,
}

impl Snapshot {
    /// The number of the environment's release; 0 if it has none.
    pub fn release(&self) -> u64 {
        self.own.release
    }

    /// The number of the release of `default` beneath it; 0 if there is none.
    pub fn default_release(&self) -> u64 {
        self.base.as_ref().map_or(0, |base| base.release)
    }

    /// Whether either release is a canary.
    pub fn is_canary(&self) -> bool {
        self.layers().any(|layer| layer.is_canary)
    }

    /// The names of the files in order, without the schemas.
    pub fn names(&self) -> Vec<&str> {
        let names = self.layers().flat_map(|layer| layer.files.keys()).map(String::as_str);
        let names: BTreeSet<&str> = names.filter(|name| schema_subject(name).is_none()).collect();
        names.into_iter().collect()
    }

    /// The same files with each secret shown as `MASKED<<id>>`. This needs no key.
    pub fn masked(&self) -> Self {
        Self { keys: None, ..self.clone() }
    }

    /// The environment's own files, without `default` beneath them.
    pub fn without_default(&self) -> Self {
        Self { base: None, ..self.clone() }
    }

    /// Whether the file holds a secret.
    pub fn has_secrets(&self, name: &str) -> bool {
        self.sources(name).iter().any(|(_, stored)| !secret::sealed_in(stored).is_empty())
    }

    /// A file's content: byte for byte as published, or, where it overlays a file of `default`,
    /// the two merged and written in their format.
    ///
    /// # Errors
    /// [`Error::NoFile`]; [`Error::Key`] if it holds a secret that the keys do not open.
    pub fn content(&self, name: &str) -> Result<Bytes> {
        match &self.texts(name)?[..] {
            [base, own] => match Format::of(name).overlay(base, own) {
                Ok(text) => Ok(text.into()),
                Err(flaw) => Err(self.refusal(name, flaw)),
            },
            texts => Ok(texts.concat().into()),
        }
    }

    /// A file's values as a `T`.
    ///
    /// The dotted keys of properties fill nested fields, their text is read as the field's
    /// type, lists are split at commas, and an empty value is `None`. A text file is a `String`.
    ///
    /// # Errors
    /// As for [`content`](Self::content); [`Error::Invalid`] if the values do not fit `T`.
    pub fn parse<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let parsed = match self.value(name)? {
            Value::Object(table) if Format::of(name) == Format::Properties => {
                typed::from_properties(&table)
            }
            value => serde_json::from_value(value),
        };
        parsed.map_err(|error| self.refusal(name, Flaw::new(None, error.to_string())))
    }

    /// The content with comments, layout and order of keys left out, for comparing.
    pub(crate) fn normal_form(&self, name: &str) -> Result<Bytes> {
        let content = self.content(name)?;
        Ok(Format::of(name).overlay(&content, &content).map_or(content, Bytes::from))
    }

    pub(crate) fn value(&self, name: &str) -> Result<Value> {
        self.texts(name)?.iter().try_fold(Value::Null, |base, text| {
            let own = Format::of(name).parse(text).map_err(|flaw| self.refusal(name, flaw))?;
            Ok(format::merge(base, own))
        })
    }

    /// The stored files that make up `name`, the lower first.
    pub(crate) fn sources(&self, name: &str) -> Vec<(&Scope, &Bytes)> {
        let sources =
            self.layers().filter_map(|layer| Some((&layer.scope, layer.files.get(name)?)));
        let mut sources: Vec<_> = sources.collect();
        if sources.len() == 2
            && (Format::of(name) == Format::Text || schema_subject(name).is_some())
        {
            sources.remove(0);
        }
        sources
    }

    /// `message` without any secret of these files.
    pub(crate) fn scrub(&self, mut message: String) -> String {
        let Some(keys) = &self.keys else { return message };
        for layer in self.layers() {
            for stored in layer.files.values() {
                message = secret::scrub(message, stored, keys, &layer.scope);
            }
        }
        message
    }

    pub(crate) fn layers(&self) -> impl Iterator<Item = &Arc<Layer>> {
        self.base.iter().chain([&self.own])
    }

    fn texts(&self, name: &str) -> Result<Vec<Cow<'_, [u8]>>> {
        let sources = self.sources(name);
        if sources.is_empty() {
            return Err(Error::NoFile { scope: self.own.scope.clone(), name: name.to_owned() });
        }
        let texts = sources.into_iter().map(|(scope, stored)| match &self.keys {
            Some(keys) => secret::reveal(stored, keys, scope),
            None => Ok(secret::mask(stored)),
        });
        texts.collect()
    }

    fn refusal(&self, name: &str, flaw: Flaw) -> Error {
        Flaw::new(flaw.line, self.scrub(flaw.message)).into_error(name)
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot")
            .field("scope", &self.own.scope)
            .field("release", &self.release())
            .field("default_release", &self.default_release())
            .field("names", &self.names())
            .finish()
    }
}
