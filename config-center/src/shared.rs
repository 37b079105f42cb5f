//! The file in which an environment names the apps whose settings it shares.

use std::sync::Arc;

use crate::error::Flaw;
use crate::format::{decode, schema_subject};
use crate::limits::MAX_SHARED_APPS;
use crate::scope::check_file_name;
use crate::snapshot::Layer;
use crate::{Error, Scope};

/// The file that names the apps whose files lie beneath an environment's own.
///
/// Each line is `APP` for all of its files, or `APP NAME...` for some. A later line wins.
pub const SHARED_FILE: &str = "zabra.shared";

/// One line of that file.
pub(crate) struct Share {
    /// The shared app's environment that has the name of the reader's.
    pub scope: Scope,
    names: Vec<String>,
}

impl Share {
    pub fn names(&self, name: &str) -> bool {
        let subject = schema_subject(name).unwrap_or(name);
        name != SHARED_FILE && (self.names.is_empty() || self.names.iter().any(|it| it == subject))
    }

    /// The part of one of the shared app's releases that is taken.
    pub fn take(&self, layer: &Layer) -> Arc<Layer> {
        let mut files = layer.files.clone();
        files.retain(|name, _| self.names(name));
        Arc::new(Layer { scope: layer.scope.clone(), files, ..*layer })
    }
}

/// What the readers of `own` share. Its own file replaces that of `default`.
pub(crate) fn shares_of(own: &Layer, base: Option<&Layer>) -> Vec<Share> {
    let content = [own].into_iter().chain(base).find_map(|layer| layer.files.get(SHARED_FILE));
    content.and_then(|content| parse(content, &own.scope).ok()).unwrap_or_default()
}

pub(crate) fn parse(content: &[u8], reader: &Scope) -> Result<Vec<Share>, Flaw> {
    let mut shares: Vec<Share> = Vec::new();
    for (number, line) in (1..).zip(decode(content)?.lines()) {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        let Some(app) = words.next() else { continue };
        let bad = |error: Error| Flaw::new(number, format!("write APP, or APP NAME...: {error}"));
        let scope = Scope::new(app, reader.env()).map_err(bad)?;
        let names: Vec<String> = words.map(str::to_owned).collect();
        names.iter().try_for_each(|name| check_file_name(name)).map_err(bad)?;
        if scope == *reader || shares.iter().any(|share| share.scope == scope) {
            return Err(Flaw::new(number, format!("{app} is read already; remove this line")));
        }
        if shares.len() == MAX_SHARED_APPS {
            return Err(Flaw::new(number, format!("name at most {MAX_SHARED_APPS} apps")));
        }
        shares.push(Share { scope, names });
    }
    Ok(shares)
}
