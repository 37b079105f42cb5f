//! The commands that look at releases and receipts.

use anyhow::{Result, ensure};
use zabra_config::{FileDiff, InstanceStatus, Kind, Progress, Scope};

use super::{OpenCentre, Target, one_line, time};
use crate::output::Output;

/// List the files of every app, or those under APP or APP/ENV
#[derive(clap::Args)]
pub struct List {
    #[arg(value_name = "APP[/ENV]")]
    prefix: Option<String>,
}

impl List {
    pub(super) async fn run(self, centre: &OpenCentre) -> Result<()> {
        let prefix = self.prefix.map(|prefix| format!("{}/", prefix.trim_end_matches('/')));
        for environment in centre.store.environments().await? {
            let (scope, Some(release)) = (&environment.scope, &environment.stable) else {
                continue;
            };
            for name in release.files.keys() {
                let path = format!("{scope}/{name}");
                if prefix.as_ref().is_none_or(|prefix| path.starts_with(prefix)) {
                    let value = serde_json::json!({
                        "app": scope.app(), "env": scope.env(), "name": name, "release": release.number,
                    });
                    centre.output.print(path, value)?;
                }
            }
        }
        Ok(())
    }
}

/// List the kept releases, newest first; with NAME, those that changed it
#[derive(clap::Args)]
pub struct History {
    #[arg(value_name = "APP/ENV[/NAME]")]
    target: Target,
}

impl History {
    pub(super) async fn run(self, centre: &OpenCentre) -> Result<()> {
        let Target { scope, name } = &self.target;
        let history = centre.store.history(scope).await?;
        ensure!(!history.is_empty(), "{scope} has no releases; `zabra config ls` shows what has");
        for release in history.iter().filter(|it| name.iter().all(|name| it.changed.contains(name)))
        {
            let kind = match (&release.audience, release.source) {
                (Some(audience), _) => format!("canary for {audience}"),
                (_, Some(source)) if release.kind == Kind::Rollback => {
                    format!("rollback to {source}")
                }
                _ => release.kind.name().to_owned(),
            };
            let others = [("written", &release.writer), ("approved", &release.approver)];
            let others = others
                .iter()
                .filter_map(|(did, who)| Some(format!(", {did} by {}", who.as_ref()?)));
            let kind = kind + &others.collect::<String>();
            let (number, time, files) =
                (release.number, time(release.time), release.changed.join(","));
            let line = format!(
                "{number}  {time}  {}  {kind}  {files}  {}",
                release.author, release.comment
            );
            centre.output.print(one_line(line.trim_end()), release)?;
        }
        Ok(())
    }
}

/// Compare two releases, or two environments. Secrets are masked
#[derive(clap::Args)]
pub struct Diff {
    #[arg(value_name = "APP/ENV[/NAME]")]
    target: Target,
    /// The earlier release [default: the one before the last change]
    from: Option<u64>,
    /// The later release [default: the latest]
    to: Option<u64>,
    /// Compare the values with those of this environment instead
    #[arg(long, conflicts_with = "from")]
    env: Option<String>,
}

impl Diff {
    pub(super) async fn run(self, centre: &OpenCentre) -> Result<()> {
        let (store, scope) = (&centre.store, &self.target.scope);
        let mut diffs = match &self.env {
            Some(env) => store.compare(scope, &Scope::new(scope.app(), env)?).await?,
            None => {
                let history = store.history(scope).await?;
                ensure!(
                    !history.is_empty(),
                    "{scope} has no releases; `zabra config ls` shows what has"
                );
                let last_change = history
                    .iter()
                    .position(|it| it.changed.iter().any(|name| self.target.includes(name)));
                // A promotion has its canary's files, so it is the stable release before that differs.
                let (last, earlier) = history.split_at(last_change.unwrap_or(0) + 1);
                let is_abort = last.last().is_some_and(|release| release.kind == Kind::Abort);
                let before =
                    earlier.iter().find(|release| is_abort || release.kind != Kind::Canary);
                let from = self.from.or(before.map(|release| release.number));
                ensure!(
                    from.is_some() || history.last().is_some_and(|oldest| oldest.number == 1),
                    "the release before that change is no longer kept; give FROM, or 0 for no files"
                );
                let from = from.unwrap_or(0);
                store.diff(scope, from, self.to.unwrap_or(history[0].number)).await?
            }
        };
        diffs.retain(|diff| self.target.includes(&diff.name));
        print_diffs(centre.output, &diffs)
    }
}

pub(super) fn print_diffs(output: Output, diffs: &[FileDiff]) -> Result<()> {
    diffs
        .iter()
        .try_for_each(|file| output.print(unified(&file.name, file.change, &file.diff), file))
}

/// A reviewer must see what a file holds, so nothing in it may move the cursor.
pub(super) fn unified(name: &str, change: &str, diff: &str) -> String {
    let side = |prefix, absent| match change == absent {
        true => "/dev/null".to_owned(),
        false => format!("{prefix}/{}", one_line(name)),
    };
    let line = |line: &str| {
        let (text, end) = line.strip_suffix('\r').map_or((line, ""), |text| (text, "\r"));
        text.split('\t').map(one_line).collect::<Vec<_>>().join("\t") + end
    };
    let body = diff.split_terminator('\n').map(line).collect::<Vec<_>>().join("\n");
    format!("--- {}\n+++ {}\n{body}", side("a", "added"), side("b", "removed"))
}

/// List the instances, and what each did with the release that is meant for it
#[derive(clap::Args)]
pub struct Status {
    #[arg(value_name = "APP/ENV[/NAME]")]
    target: Target,
}

impl Status {
    pub(super) async fn run(self, centre: &OpenCentre) -> Result<()> {
        let mut rollout = centre.store.rollout(&self.target.scope).await?;
        rollout
            .instances
            .retain(|it| it.receipt.file.iter().all(|name| self.target.includes(name)));
        if !centre.output.json {
            let environment = &rollout.environment;
            let stable = environment.stable.as_ref().map_or(0, |release| release.number);
            let canary = environment.canary.iter().filter_map(|release| {
                Some(format!(
                    ", with release {} as a canary for {}",
                    release.number,
                    release.audience.as_ref()?
                ))
            });
            let (canary, count) = (canary.collect::<String>(), rollout.instances.len());
            eprintln!(
                "{} is at release {stable}{}; instances: {count}",
                environment.scope,
                one_line(&canary)
            );
        }
        rollout.instances.iter().try_for_each(|status| print_instance(centre, status))
    }
}

pub(super) fn print_instance(centre: &OpenCentre, status: &InstanceStatus) -> Result<()> {
    let InstanceStatus { scope, receipt, .. } = status;
    let progress = match status.progress {
        Progress::Applied => "applied",
        Progress::Rejected => "rejected",
        Progress::Fetched => "fetched",
        _ => "pending",
    };
    let mut line = format!("{}  {progress}  release {}", receipt.instance.name, receipt.release);
    if receipt.default_release > 0 {
        line += &format!(" on default {}", receipt.default_release);
    }
    line += &format!("  {scope}/{}  {}", receipt.file.as_deref().unwrap_or("*"), receipt.protocol);
    if let Some(running) = receipt.running {
        line += &format!("  runs release {}", running.release);
        line.extend(
            (running.default_release > 0)
                .then(|| format!(" on default {}", running.default_release)),
        );
    }
    if receipt.blamed.iter().any(|blamed| *blamed != scope.to_string()) {
        line += &format!("  because of {}", receipt.blamed.join(", "));
    }
    let earlier = receipt
        .last_rejection
        .as_ref()
        .map(|it| format!("rejected release {} earlier: {}", it.release, it.reason));
    let notes = [
        status.in_canary.then_some("canary"),
        status.note.as_deref(),
        receipt.reason.as_deref(),
        earlier.as_deref(),
    ];
    for note in notes.into_iter().flatten() {
        line += &format!("  {note}");
    }
    centre.output.print(one_line(&line), status)
}
