//! The commands that make a release.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use zabra_config::{Audience, Draft, Error, Preview, Progress, Published, Scope, Terms};

use super::files::{Decoding, files_in};
use super::inspect::{print_diffs, print_instance};
use super::{OpenCentre, Target, one_line, warn};
use crate::input::read_value;

#[derive(clap::Args)]
pub struct Conditions {
    /// Why, for the history
    #[arg(long, short = 'm', value_name = "TEXT")]
    pub comment: Option<String>,
    /// Go ahead only if this is still the latest release; 0 for none
    #[arg(long, value_name = "RELEASE")]
    pub base: Option<u64>,
    #[command(flatten)]
    pub waiting: Waiting,
}

#[derive(clap::Args)]
pub struct Waiting {
    /// Wait for every instance's receipt, and fail if one rejects the release or does not answer
    #[arg(long)]
    wait: bool,
    /// How long --wait waits
    #[arg(long, default_value = "30s", value_name = "DURATION", requires = "wait")]
    #[arg(value_parser = humantime::parse_duration)]
    timeout: Duration,
}

impl Conditions {
    pub fn terms(&self) -> Terms {
        let terms = Terms::new().comment(self.comment.clone().unwrap_or_default());
        self.base.into_iter().fold(terms, Terms::based_on)
    }
}

/// Prints the release or the proposal that was made, and gives the release.
pub(super) fn print_outcome(
    centre: &OpenCentre,
    scope: &Scope,
    outcome: zabra_config::Result<Published>,
) -> Result<Option<Published>> {
    if let Err(proposed @ Error::Proposed { proposal }) = &outcome {
        warn(scope, &proposal.warnings);
        centre.output.print(proposed, serde_json::json!({"proposal": proposal}))?;
        return Ok(None);
    }
    let published = outcome?;
    let number = published.release.number;
    let text = match &published.release.audience {
        _ if !published.is_new => format!("{scope} is unchanged, at release {number}"),
        Some(audience) => format!("{scope} release {number} is out as a canary for {audience}"),
        None => format!("{scope} is at release {number}"),
    };
    warn(scope, &published.warnings);
    centre.output.print(text, &published)?;
    Ok(Some(published))
}

pub(super) fn print_preview(centre: &OpenCentre, preview: Preview) -> Result<()> {
    print_diffs(centre.output, &preview.changes)?;
    preview.warnings.iter().for_each(|it| tracing::warn!("{}", one_line(&it.to_string())));
    let problems = preview.problems;
    if problems.is_empty() { Ok(()) } else { Err(Error::Invalid { problems }.into()) }
}

impl Waiting {
    pub(super) async fn finish(
        &self,
        centre: &OpenCentre,
        scope: &Scope,
        outcome: zabra_config::Result<Published>,
    ) -> Result<()> {
        let published = print_outcome(centre, scope, outcome)?;
        if !self.wait {
            return Ok(());
        }
        let published =
            published.context("nothing is out yet; give --wait to `zabra config approve`")?;
        let (release, number) = (&published.release, published.release.number);
        let rollout = centre.store.wait(scope, release, self.timeout).await?;
        if let Some(abort) = rollout.abort_of(release) {
            let said = |it: &&zabra_config::InstanceStatus| {
                it.receipt.reason.is_some() || it.receipt.last_rejection.is_some()
            };
            rollout.instances.iter().filter(said).try_for_each(|it| print_instance(centre, it))?;
            bail!("{} aborted the canary: {}", one_line(&abort.author), one_line(&abort.comment));
        }
        let awaited: Vec<_> = rollout.awaited(release).collect();
        awaited.iter().try_for_each(|status| print_instance(centre, status))?;
        if awaited.is_empty() {
            tracing::warn!("no instance that gives receipts is there to take release {number}");
        }
        let count = |progress| awaited.iter().filter(|status| status.progress == progress).count();
        ensure!(
            rollout.has_applied(release),
            "of {} instances, {} rejected release {number} and {} did not answer in time; \
             it stays out until it is rolled back or aborted",
            awaited.len(),
            count(Progress::Rejected),
            count(Progress::Pending),
        );
        Ok(())
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Canary")]
pub struct Rules {
    /// Release to the instances with this label. May be repeated
    #[arg(long, value_name = "LABEL")]
    canary_label: Vec<String>,
    /// Release to the instances at this address or range. May be repeated
    #[arg(long, value_name = "IP[/BITS]")]
    canary_address: Vec<String>,
    /// Release to this share of the instances
    #[arg(long, value_name = "PERCENT")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=100))]
    canary_percent: Option<u8>,
    /// Abort the canary as soon as an instance rejects it
    #[arg(long)]
    auto_abort: bool,
}

impl Rules {
    pub fn apply(self, draft: Draft) -> Draft {
        self.audience().into_iter().fold(draft, Draft::canary)
    }

    fn audience(self) -> Option<Audience> {
        let audience = Audience::new().percent(self.canary_percent.unwrap_or(0));
        let audience = self.canary_label.into_iter().fold(audience, Audience::label);
        let audience = self.canary_address.into_iter().fold(audience, Audience::address);
        Some(audience.auto_abort(self.auto_abort)).filter(|audience| *audience != Audience::new())
    }
}

/// Release a file, or several files or a folder at once
///
/// In any file, SECRET<<value>> marks a value to be encrypted. NAME.schema.json is the JSON Schema
/// that NAME must meet.
#[derive(clap::Args)]
pub struct Publish {
    #[arg(value_name = "APP/ENV[/NAME]")]
    target: Target,
    /// With NAME one file, or - for stdin. Without it files and folders, which keep their names
    #[arg(value_name = "FILE", required = true)]
    sources: Vec<PathBuf>,
    /// Remove the environment's other files
    #[arg(long)]
    prune: bool,
    /// Check the files and print the diff, without releasing them
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    #[command(flatten)]
    decoding: Decoding,
    #[command(flatten)]
    conditions: Conditions,
    #[command(flatten)]
    rules: Rules,
}

impl Publish {
    pub(super) async fn run(self, centre: &OpenCentre) -> Result<()> {
        let mut draft = if self.prune { Draft::new().remove_others() } else { Draft::new() };
        for (name, path) in self.files()? {
            let content = self.decoding.convert(&name, read_value(&path)?)?;
            draft = draft.put(name, content);
        }
        let (scope, draft) = (&self.target.scope, self.rules.apply(draft));
        if self.dry_run {
            return print_preview(centre, centre.store.preview(scope, &draft).await?);
        }
        let outcome = centre.store.publish(scope, &draft, &self.conditions.terms()).await;
        self.conditions.waiting.finish(centre, scope, outcome).await
    }

    fn files(&self) -> Result<Vec<(String, PathBuf)>> {
        let scope = &self.target.scope;
        match (&self.target.name, &self.sources[..]) {
            (Some(name), [file]) if !file.is_dir() => {
                return Ok(vec![(name.clone(), file.clone())]);
            }
            (Some(_), _) => {
                bail!("a name takes one file; publish a folder or several files to {scope}")
            }
            (None, _) => {}
        }
        let mut files: Vec<(String, PathBuf)> = Vec::new();
        for source in &self.sources {
            ensure!(source != "-", "stdin has no name; publish it to {scope}/NAME");
            let name = source.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let found =
                if source.is_dir() { files_in(source)? } else { vec![(name, source.clone())] };
            ensure!(!found.is_empty(), "{source:?} has no files; check the path");
            for (name, path) in found {
                ensure!(
                    files.iter().all(|it| it.0 != name),
                    "two files are called {name:?}; give one"
                );
                files.push((name, path));
            }
        }
        Ok(files)
    }
}

/// Release an environment without one of its files
#[derive(clap::Args)]
pub struct Remove {
    #[arg(value_name = "APP/ENV/NAME")]
    target: Target,
    #[command(flatten)]
    conditions: Conditions,
}

impl Remove {
    pub(super) async fn run(self, centre: &OpenCentre) -> Result<()> {
        let (scope, draft) = (&self.target.scope, Draft::new().remove(self.target.file()?));
        let outcome = centre.store.publish(scope, &draft, &self.conditions.terms()).await;
        self.conditions.waiting.finish(centre, scope, outcome).await
    }
}

/// Release the files of an earlier release again, or just one of them
#[derive(clap::Args)]
pub struct Rollback {
    #[arg(value_name = "APP/ENV[/NAME]")]
    target: Target,
    /// The release to go back to [default: the last one that differs]
    release: Option<u64>,
    /// The same as RELEASE
    #[arg(long, conflicts_with = "release", value_name = "RELEASE")]
    to: Option<u64>,
    #[command(flatten)]
    conditions: Conditions,
}

impl Rollback {
    pub(super) async fn run(self, centre: &OpenCentre) -> Result<()> {
        let (Target { scope, name }, to) = (&self.target, self.release.or(self.to));
        let terms = self.conditions.terms();
        let outcome = match name {
            Some(name) => centre.store.rollback_file(scope, name, to, &terms).await,
            None => centre.store.rollback(scope, to, &terms).await,
        };
        self.conditions.waiting.finish(centre, scope, outcome).await
    }
}

/// Widen or end a canary. `publish --canary-label` and its like start one
#[derive(clap::Subcommand)]
pub enum Canary {
    /// Release the canary's files to every instance
    Promote(Step),
    /// Take the canary's instances back to the stable files
    Abort(Step),
    /// Add instances to the canary
    Widen {
        #[command(flatten)]
        step: Step,
        #[command(flatten)]
        rules: Rules,
    },
}

#[derive(clap::Args)]
pub struct Step {
    #[arg(value_name = "APP/ENV")]
    scope: Scope,
    #[command(flatten)]
    conditions: Conditions,
}

impl Canary {
    pub(super) async fn run(self, centre: &OpenCentre) -> Result<()> {
        let store = &centre.store;
        let (outcome, step) = match self {
            Self::Promote(step) => {
                (store.promote(&step.scope, &step.conditions.terms()).await, step)
            }
            Self::Abort(step) => (store.abort(&step.scope, &step.conditions.terms()).await, step),
            Self::Widen { step, rules } => {
                let more = rules
                    .audience()
                    .context("give --canary-label, --canary-address or --canary-percent")?;
                (store.widen(&step.scope, &more, &step.conditions.terms()).await, step)
            }
        };
        step.conditions.waiting.finish(centre, &step.scope, outcome).await
    }
}
