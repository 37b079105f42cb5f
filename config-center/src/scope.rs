//! The names of apps, environments and files.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::limits::MAX_NAME_BYTES;
use crate::{Error, Result};

pub(crate) const DEFAULT_ENV: &str = "default";
/// The app whose files every Spring application gets beneath its own.
pub(crate) const SPRING_APP: &str = "application";

/// One environment of one app, written `APP/ENV`. Releases are numbered within it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Scope {
    app: String,
    env: String,
}

impl Scope {
    /// The environment `env` of `app`.
    ///
    /// # Errors
    /// [`Error::BadInput`] unless both are made of letters, digits, `.`, `_` and `-`.
    pub fn new(app: &str, env: &str) -> Result<Self> {
        check_name("app name", app)?;
        check_name("environment name", env)?;
        Ok(Self { app: app.to_owned(), env: env.to_owned() })
    }

    /// The app's name.
    pub fn app(&self) -> &str {
        &self.app
    }

    /// The environment's name.
    pub fn env(&self) -> &str {
        &self.env
    }

    pub(crate) fn is_default(&self) -> bool {
        self.env == DEFAULT_ENV
    }

    /// The environment that this one overlays.
    pub(crate) fn base(&self) -> Option<Self> {
        (!self.is_default()).then(|| Self { app: self.app.clone(), env: DEFAULT_ENV.to_owned() })
    }

    /// The environments that its readers read, the lower first.
    pub(crate) fn with_base(&self) -> impl Iterator<Item = Self> + use<> {
        self.base().into_iter().chain([self.clone()])
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}/{}", self.app, self.env))
    }
}

impl FromStr for Scope {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split('/').collect::<Vec<_>>()[..] {
            [app, env] | [app, env, ""] => Self::new(app, env),
            _ => Err(Error::bad("environment", text, "write APP/ENV, as in shop/prod")),
        }
    }
}

/// Names become parts of paths in the tree, in URLs and on disk, so they are kept plain.
pub(crate) fn check_name(what: &'static str, name: &str) -> Result<()> {
    let is_plain = |c: char| c.is_alphanumeric() || matches!(c, '.' | '_' | '-');
    if name.len() > MAX_NAME_BYTES {
        return Err(Error::bad(what, name, format!("shorten it to {MAX_NAME_BYTES} bytes")));
    }
    if !name.chars().all(is_plain) || zabra_core::path::validate_name(name).is_err() {
        return Err(Error::bad(what, name, "make it of letters, digits, `.`, `_` and `-`"));
    }
    Ok(())
}

/// A file's name may have folders, as in `nginx/site.conf`.
pub(crate) fn check_file_name(name: &str) -> Result<()> {
    if name.len() > MAX_NAME_BYTES {
        return check_name("file name", name);
    }
    name.split('/').try_for_each(|part| check_name("file name", part))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_plain() {
        assert_eq!("商店/prod-1/".parse::<Scope>().unwrap().to_string(), "商店/prod-1");
        for text in ["shop", "shop/", "a/b/c", "../x", "a b/c", "a/*", "a/<b>"] {
            assert!(text.parse::<Scope>().is_err(), "{text}");
        }
        assert!(check_file_name("nginx/site.conf").is_ok());
        for name in ["", "/a", "a/", "a//b", "../a", "a/./b", "a\\b"] {
            assert!(check_file_name(name).is_err(), "{name}");
        }
    }
}
