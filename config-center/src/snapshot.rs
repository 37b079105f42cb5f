//! The files that one instance sees at one moment.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;
use zabra_core::Bytes;

use crate::error::Flaw;
use crate::format::document::Node;
use crate::format::{schema_subject, typed};
use crate::{Error, Format, Keys, Result, SHARED_FILE, Scope, secret};

/// Files by name, as stored: with their secrets sealed.
pub(crate) type Files = BTreeMap<String, Bytes>;

/// The files of one release of one environment.
pub(crate) struct Layer {
    pub scope: Scope,
    pub release: u64,
    pub is_canary: bool,
    pub files: Files,
}

/// A whole release of an environment, laid over a whole release of `default`, and those over
/// whole releases of the apps that it [shares](SHARED_FILE). Clones are cheap.
#[derive(Clone)]
pub struct Snapshot {
    pub(crate) own: Arc<Layer>,
    pub(crate) base: Option<Arc<Layer>>,
    /// The lowest first.
    pub(crate) shared: Vec<Arc<Layer>>,
    /// With none, secrets are masked.
    pub(crate) keys: Option<Keys>,
}

impl Snapshot {
    pub(crate) fn alone(own: Arc<Layer>, keys: &Keys) -> Self {
        Self { own, base: None, shared: Vec::new(), keys: Some(keys.clone()) }
    }

    /// The number of the environment's release; 0 if it has none.
    pub fn release(&self) -> u64 {
        self.own.release
    }

    /// The number of the release of `default` beneath it; 0 if there is none.
    pub fn default_release(&self) -> u64 {
        self.base.as_ref().map_or(0, |base| base.release)
    }

    /// Whether any of the releases is a canary.
    pub fn is_canary(&self) -> bool {
        self.layers().any(|layer| layer.is_canary)
    }

    /// The names of the files in order, without the schemas and the list of shared apps.
    pub fn names(&self) -> Vec<&str> {
        let names = self.all_names().into_iter();
        names.filter(|name| schema_subject(name).is_none() && *name != SHARED_FILE).collect()
    }

    /// The same files with each secret shown as `MASKED<<id>>`. This needs no key.
    pub fn masked(&self) -> Self {
        Self { keys: None, ..self.clone() }
    }

    /// The environment's own files, without `default` or shared settings beneath them.
    pub fn without_default(&self) -> Self {
        Self { base: None, shared: Vec::new(), ..self.clone() }
    }

    /// Whether the file holds a secret.
    pub fn has_secrets(&self, name: &str) -> bool {
        self.sources(name).iter().any(|(_, stored)| !secret::sealed_in(stored).is_empty())
    }

    /// A file's content: byte for byte as published, or, where it overlays another, the text of
    /// that with the overlay's values written in.
    ///
    /// # Errors
    /// [`Error::NoFile`]; [`Error::Key`] if it holds a secret that the keys do not open.
    pub fn content(&self, name: &str) -> Result<Bytes> {
        let content = Format::of(name).overlay_all(self.texts(name)?);
        content.map(Bytes::from).map_err(|flaw| self.refusal(name, flaw))
    }

    /// A file's values as a `T`.
    ///
    /// The dotted keys of properties fill nested fields, their text is read as the field's
    /// type, lists are split at commas, and an empty value is `None`. A text file is a `String`.
    ///
    /// # Errors
    /// As for [`content`](Self::content); [`Error::Invalid`] if the values do not fit `T`.
    pub fn parse<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let parsed = typed::read(Format::of(name), &self.values(name)?);
        parsed.map_err(|message| self.refusal(name, Flaw::new(None, message)))
    }

    pub(crate) fn values(&self, name: &str) -> Result<Node> {
        let values = Format::of(name).values(&self.texts(name)?, self.own.scope.env());
        values.map_err(|flaw| self.refusal(name, flaw))
    }

    /// The values with their order lost.
    pub(crate) fn value(&self, name: &str) -> Result<Value> {
        Ok(self.values(name)?.to_value())
    }

    pub(crate) fn all_names(&self) -> BTreeSet<&str> {
        self.layers().flat_map(|layer| layer.files.keys()).map(String::as_str).collect()
    }

    /// The stored files that make up `name`, the lowest first.
    pub(crate) fn sources(&self, name: &str) -> Vec<(&Scope, &Bytes)> {
        let sources =
            self.layers().filter_map(|layer| Some((&layer.scope, layer.files.get(name)?)));
        match Format::of(name) == Format::Text || schema_subject(name).is_some() {
            true => sources.last().into_iter().collect(),
            false => sources.collect(),
        }
    }

    /// `message` without any secret of these files.
    pub(crate) fn scrub(&self, message: String) -> String {
        secret::scrub(message, self.secrets().into_iter())
    }

    /// The values of the secrets that the keys open.
    pub(crate) fn secrets(&self) -> Vec<String> {
        let Some(keys) = &self.keys else { return Vec::new() };
        let files = self.layers().flat_map(|it| it.files.values().map(|file| (file, &it.scope)));
        let secrets = files.flat_map(|(stored, scope)| secret::behind_masks(stored, keys, scope));
        secrets.map(|(_, plain)| plain).collect()
    }

    /// The lowest first.
    pub(crate) fn layers(&self) -> impl Iterator<Item = &Arc<Layer>> {
        self.shared.iter().chain(&self.base).chain([&self.own])
    }

    /// The numbers of all its releases.
    pub(crate) fn edition(&self) -> Vec<u64> {
        self.layers().map(|layer| layer.release).collect()
    }

    /// This, and what it has of each shared app. Each gets a receipt.
    pub(crate) fn by_app(&self) -> impl Iterator<Item = Self> {
        let apps = self.shared.chunk_by(|a, b| a.scope.app() == b.scope.app());
        [self.clone()].into_iter().chain(apps.filter_map(|layers| Self::of(layers, None)))
    }

    /// The inverse of [`layers`](Self::layers).
    pub(crate) fn of(layers: &[Arc<Layer>], keys: Option<Keys>) -> Option<Self> {
        let mut shared = layers.to_vec();
        let own = shared.pop()?;
        let base = shared.pop_if(|layer| layer.scope.app() == own.scope.app());
        Some(Self { own, base, shared, keys })
    }

    pub(crate) fn has_same_files(&self, other: &Self) -> bool {
        self.layers().map(|it| &it.files).eq(other.layers().map(|it| &it.files))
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

    pub(crate) fn refusal(&self, name: &str, flaw: Flaw) -> Error {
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
