//! What a command acts on: an environment, or one of its files.

use std::str::FromStr;

use anyhow::{Context as _, Result, bail};
use zabra_config::Scope;

/// `APP/ENV`, or `APP/ENV/NAME`.
#[derive(Clone)]
pub struct Target {
    pub scope: Scope,
    pub name: Option<String>,
}

impl Target {
    pub fn file(&self) -> Result<&str> {
        self.name.as_deref().with_context(|| format!("name a file, as in {}/app.yaml", self.scope))
    }

    pub fn includes(&self, name: &str) -> bool {
        self.name.as_ref().is_none_or(|wanted| wanted == name)
    }
}

impl FromStr for Target {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (app, env, name) = match text.splitn(3, '/').collect::<Vec<_>>()[..] {
            [app, env] | [app, env, ""] => (app, env, None),
            [app, env, name] => (app, env, Some(name.to_owned())),
            _ => bail!("write APP/ENV or APP/ENV/NAME, as in shop/prod/app.yaml"),
        };
        Ok(Self { scope: Scope::new(app, env)?, name })
    }
}
