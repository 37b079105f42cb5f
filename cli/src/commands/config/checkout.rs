//! Configuration kept in git, as a folder of `APP/ENV/NAME`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, Result, ensure};
use serde_json::json;
use zabra_config::{Environment, Error, Scope, replace_file};

use super::centre::{Centre, Files, describe};
use super::files::{files_in, within};
use super::inspect::unified;
use super::warn;
use crate::input::read_value;
use crate::output::Output;

const DRIFT: u8 = 3;

#[derive(clap::Args)]
pub struct Checkout {
    /// A folder that holds APP/ENV/NAME
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Go through the HTTP service at this address, with the token in --login
    #[arg(long, env = "ZABRA_CONFIG_URL")]
    pub url: Option<String>,
}

/// Release whatever in a folder differs from what is out
///
/// Each environment in the folder gets exactly its files there, in one release or proposal.
#[derive(clap::Args)]
pub struct Apply {
    #[command(flatten)]
    pub checkout: Checkout,
    /// Print the differences, change nothing, and exit with 3 if there are any
    #[arg(long)]
    check: bool,
    /// Delete the environments of the folder's apps that the folder lacks
    #[arg(long)]
    prune: bool,
    /// Why, for the history
    #[arg(long, short = 'm', value_name = "TEXT", default_value = "")]
    comment: String,
}

impl Apply {
    pub async fn run(self, centre: &Centre<'_>, output: Output) -> Result<ExitCode> {
        let present = centre.environments().await?;
        let wanted = self.read(&present)?;
        let (mut pending, mut has_drift) = (Vec::from_iter(&wanted), false);
        pending.sort_by_key(|(scope, _)| scope.env() != "default");
        // A change may pass its schema only once another environment has changed.
        let mut failures = loop {
            let (count, mut failures) = (pending.len(), Vec::new());
            for (scope, files) in std::mem::take(&mut pending) {
                match self.apply_one(centre, output, scope, files).await {
                    Ok(differs) => has_drift |= differs,
                    Err(error) => {
                        failures.push(format!("{scope}: {error:#}"));
                        pending.push((scope, files));
                    }
                }
            }
            if self.check || pending.is_empty() || pending.len() == count {
                break failures;
            }
        };
        let is_extra = |it: &&Scope| {
            !wanted.contains_key(it) && wanted.keys().any(|other| other.app() == it.app())
        };
        let mut extras: Vec<&Scope> = present.iter().map(|it| &it.scope).filter(is_extra).collect();
        extras.sort_by_key(|scope| scope.env() == "default");
        for scope in extras {
            if !self.prune {
                tracing::warn!(
                    "{scope} is not in the folder, and is left alone; --prune deletes it"
                );
            } else if self.check {
                has_drift = true;
                output.print(format!("{scope} is not in the folder"), json!({"extra": scope}))?;
            } else if failures.is_empty() {
                match centre.delete(scope).await {
                    Ok(()) => {
                        output.print(format!("{scope} is deleted"), json!({"deleted": scope}))?
                    }
                    Err(error) => failures.push(format!("{scope}: {error:#}")),
                }
            }
        }
        ensure!(failures.is_empty(), "{}", failures.join("\n"));
        Ok(if self.check && has_drift { DRIFT.into() } else { ExitCode::SUCCESS })
    }

    /// Says whether the environment differed.
    async fn apply_one(
        &self,
        centre: &Centre<'_>,
        output: Output,
        scope: &Scope,
        files: &Files,
    ) -> Result<bool> {
        let (app, env) = (scope.app(), scope.env());
        let comparison = centre.compare(scope, files).await?;
        for file in comparison.changes.iter().filter(|_| self.check) {
            let value = json!({"app": app, "env": env, "name": file.name, "change": file.change, "diff": file.diff});
            output.print(
                unified(&format!("{scope}/{}", file.name), &file.change, &file.diff),
                value,
            )?;
        }
        if !comparison.problems.is_empty() {
            return Err(Error::Invalid { problems: comparison.problems }.into());
        }
        if comparison.changes.is_empty() || self.check {
            return Ok(!comparison.changes.is_empty());
        }
        let mut made = centre.replace(scope, files, comparison.base, &self.comment).await?;
        let (text, warnings) = describe(scope, made.clone())?;
        warn(scope, &warnings);
        (made["app"], made["env"]) = (app.into(), env.into());
        output.print(text, made).map(|()| true)
    }

    fn read(&self, present: &[Environment]) -> Result<BTreeMap<Scope, Files>> {
        let folder = &self.checkout.folder;
        let mut wanted: BTreeMap<Scope, Files> = BTreeMap::new();
        for (name, path) in files_in(folder)? {
            match name.splitn(3, '/').collect::<Vec<_>>()[..] {
                [app, env, name] => {
                    let scope =
                        Scope::new(app, env).with_context(|| format!("cannot use {path:?}"))?;
                    wanted.entry(scope).or_default().insert(name.to_owned(), read_value(&path)?);
                }
                [_, _] => tracing::warn!("{path:?} is in no environment's folder, and is left out"),
                _ => {}
            }
        }
        // A hidden file counts if it is published, as `.env` may be.
        for Environment { scope, stable, .. } in present {
            for name in stable.iter().flat_map(|release| release.files.keys()) {
                let path = within(folder, &format!("{scope}/{name}"))?;
                if path.is_file() && !wanted.get(scope).is_some_and(|it| it.contains_key(name)) {
                    wanted
                        .entry(scope.clone())
                        .or_default()
                        .insert(name.clone(), read_value(&path)?);
                }
            }
        }
        ensure!(!wanted.is_empty(), "{folder:?} has no APP/ENV/NAME; check the path");
        Ok(wanted)
    }
}

/// Write the stable files of every environment to a folder, with their secrets sealed
#[derive(clap::Args)]
pub struct Export {
    #[command(flatten)]
    pub checkout: Checkout,
    /// Remove the files in an environment's folder that the environment does not have
    #[arg(long)]
    prune: bool,
}

impl Export {
    pub async fn run(self, centre: &Centre<'_>, output: Output) -> Result<ExitCode> {
        for Environment { scope, .. } in centre.environments().await? {
            let files = centre.files(&scope).await?;
            let folder = within(&self.checkout.folder, &scope.to_string())?;
            let found = if folder.is_dir() { files_in(&folder)? } else { Vec::new() };
            for (_, path) in found.iter().filter(|(name, _)| !files.contains_key(name)) {
                match self.prune {
                    true => std::fs::remove_file(path)
                        .with_context(|| format!("cannot remove {path:?}"))?,
                    false => tracing::warn!("{path:?} is not in {scope}; --prune removes it"),
                }
            }
            for (name, content) in &files {
                replace_file(&within(&folder, name)?, content, false)?;
                let value = json!({"app": scope.app(), "env": scope.env(), "name": name});
                output.print(super::one_line(&format!("{scope}/{name}")), value)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
