//! Carrying a release to another environment, and removing environments.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};
use serde_json::json;
use zabra_config::{Error, Scope};

use super::inspect::{print_diffs, print_instance};
use super::release::{Conditions, Rules, print_preview};
use super::{OpenCentre, Target};

/// Give an environment the files of another, after printing the diff
///
/// They replace its own files, and their secrets are sealed for it, which takes --key-file. On a
/// terminal it asks first.
#[derive(clap::Args)]
pub struct Promote {
    #[arg(value_name = "APP/FROM[/NAME]")]
    from: Target,
    #[arg(value_name = "APP/TO")]
    to: Scope,
    /// The release to carry [default: the stable one]
    #[arg(long)]
    release: Option<u64>,
    /// Print the diff only
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    conditions: Conditions,
    #[command(flatten)]
    rules: Rules,
}

impl Promote {
    pub(super) async fn run(mut self, centre: &OpenCentre) -> Result<()> {
        let (store, Target { scope: from, name }, to) = (&centre.store, &self.from, &self.to);
        let stable = store.environment(from).await?.stable.map(|release| release.number);
        let release = self.release.or(stable);
        let draft = store.promotion(from, release, name.as_deref(), to).await?;
        let draft = self.rules.apply(draft);
        let preview = store.preview(to, &draft).await?;
        if self.dry_run {
            return print_preview(centre, preview);
        }
        print_diffs(centre.output, &preview.changes)?;
        if !preview.problems.is_empty() {
            return Err(Error::Invalid { problems: preview.problems }.into());
        }
        let goes_ahead = self.yes
            || preview.changes.is_empty()
            || ask(&format!("Release this to {to}?"))?.unwrap_or(true);
        ensure!(goes_ahead, "nothing was released");
        // What is released is the diff that was shown.
        self.conditions.base.get_or_insert(preview.base);
        let source = format!("Promoted from {from}, release {}", release.unwrap_or(0));
        self.conditions.comment.get_or_insert(source);
        let outcome = store.publish(to, &draft, &self.conditions.terms()).await;
        self.conditions.waiting.finish(centre, to, outcome).await
    }
}

/// Remove an environment or an app with its history, after naming the instances that read it
#[derive(clap::Args)]
pub struct Delete {
    #[arg(value_name = "APP[/ENV]")]
    target: String,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

impl Delete {
    pub(super) async fn run(self, centre: &OpenCentre) -> Result<()> {
        let target = &self.target;
        // `shop/` may be `shop/$ENV` with the variable unset, so it is no name for the app.
        let scope = target.contains('/').then(|| target.parse::<Scope>()).transpose()?;
        let (app, env) = scope.as_ref().map_or((&**target, None), |it| (it.app(), Some(it.env())));
        let readers = centre.store.readers(app, env).await?;
        readers.iter().try_for_each(|status| print_instance(centre, status))?;
        let facts = format!("instances that read {target}: {}", readers.len());
        let is_confirmed =
            self.yes || ask(&format!("{facts}. Delete it with its history?"))? == Some(true);
        ensure!(
            is_confirmed,
            "{facts}; nothing was deleted. To delete it with its history, give --yes"
        );
        centre.store.delete(app, env).await?.iter().try_for_each(|scope| {
            centre.output.print(format!("{scope} is deleted"), json!({"deleted": scope}))
        })
    }
}

/// `None` if there is no terminal to ask on.
fn ask(question: &str) -> Result<Option<bool>> {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Ok(None);
    }
    write!(io::stderr(), "{question} [y/N] ")?;
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(Some(matches!(&*answer.trim().to_lowercase(), "y" | "yes")))
}
