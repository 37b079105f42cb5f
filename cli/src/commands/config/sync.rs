//! `zabra config sync`.

use std::ffi::OsString;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use serde_json::json;
use zabra_config::{Snapshot, replace_file};

use super::files::within;
use super::read::Who;
use super::{OpenCentre, Target};
use crate::signals::until_signalled;

/// Lists the files that were written, so that a later run removes those and no others. No
/// published file can have this name.
const MANIFEST: &str = ".zabra-sync~";
const MAX_OUTPUT_BYTES: u64 = 64 << 10;

/// Keep files on disk current, and run a command after each change
///
/// Each file is replaced atomically, and one with secrets can be read by its owner only. The
/// command also runs at the start, and its result is the receipt. If it fails, the old files are
/// put back.
#[derive(clap::Args)]
pub struct Sync {
    #[arg(value_name = "APP/ENV[/NAME]")]
    target: Target,
    /// The folder to keep the files in; with NAME, a folder that exists or the file itself
    path: PathBuf,
    /// Exit after the current release
    #[arg(long)]
    once: bool,
    /// Fail if the environment has no release, rather than warn and write the files of `default`
    #[arg(long)]
    strict: bool,
    /// How long the command may take
    #[arg(long, default_value = "60s", value_name = "DURATION")]
    #[arg(value_parser = humantime::parse_duration)]
    reload_timeout: Duration,
    #[command(flatten)]
    who: Who,
    /// The reload command. It finds the release's number in ZABRA_CONFIG_RELEASE
    #[arg(last = true, value_name = "CMD")]
    reload: Vec<OsString>,
}

/// A file to write, or with no content to remove.
struct Change {
    path: PathBuf,
    content: Option<Vec<u8>>,
    is_private: bool,
}

impl Change {
    fn perform(&self) -> Result<()> {
        match &self.content {
            Some(content) => Ok(replace_file(&self.path, content, self.is_private)?),
            None if self.path.exists() => std::fs::remove_file(&self.path)
                .with_context(|| format!("cannot remove {:?}", self.path)),
            None => Ok(()),
        }
    }
}

impl Sync {
    pub(super) async fn run(self, centre: &OpenCentre) -> Result<()> {
        let mut stop = std::pin::pin!(until_signalled()?);
        let mut follower =
            self.who.config(centre, &self.target)?.follow(self.target.name.as_deref())?;
        // An earlier run may have ended between writing the files and reloading.
        let mut must_reload = true;
        loop {
            let snapshot = tokio::select! {
                snapshot = follower.next() => snapshot?,
                () = &mut stop => return Ok(()),
            };
            let release = snapshot.release();
            if release == 0 {
                let scope = &self.target.scope;
                ensure!(!self.strict, "{scope} has no release; check the name, or publish one");
                tracing::warn!(
                    "{scope} has no release, so it has only the files of `default`; check the name"
                );
            }
            let outcome = self.apply(&snapshot, must_reload).await;
            must_reload = outcome.is_err();
            let verdict = match outcome {
                Ok(()) => {
                    follower.applied(&snapshot);
                    "applied"
                }
                Err(error) => {
                    follower.rejected(&snapshot, format_args!("{error:#}"));
                    "rejected"
                }
            };
            let value = json!({"release": release, "default_release": snapshot.default_release(), "verdict": verdict});
            centre.output.print(format!("release {release} {verdict}"), value)?;
            if self.once {
                ensure!(
                    !must_reload,
                    "release {release} was not applied; the files are as they were"
                );
                return Ok(());
            }
        }
    }

    async fn apply(&self, snapshot: &Snapshot, must_reload: bool) -> Result<()> {
        let mut undo = Vec::new();
        let attempt = async {
            for change in self.wanted(snapshot)? {
                let old = read(&change.path)?;
                if old != change.content {
                    let permissions = change.path.metadata().ok().map(|it| it.permissions());
                    change.perform()?;
                    // Private until it has its old permissions, since it may hold a secret.
                    undo.push((Change { content: old, is_private: true, ..change }, permissions));
                }
            }
            if must_reload || !undo.is_empty() { self.reload(snapshot).await } else { Ok(()) }
        };
        let outcome = attempt.await;
        if let Err(error) = &outcome {
            let restored = undo.into_iter().rev().try_for_each(|(change, permissions)| {
                change.perform()?;
                permissions.map(|it| std::fs::set_permissions(&change.path, it)).transpose()?;
                anyhow::Ok(())
            });
            restored
                .with_context(|| format!("{error:#}; and the old files could not be put back"))?;
        }
        outcome
    }

    fn wanted(&self, snapshot: &Snapshot) -> Result<Vec<Change>> {
        let write = |name: &str, path| {
            let content = Some(snapshot.content(name)?.to_vec());
            Ok(Change { path, content, is_private: snapshot.has_secrets(name) })
        };
        if let Some(name) = &self.target.name {
            let is_folder =
                self.path.is_dir() || self.path.as_os_str().as_encoded_bytes().ends_with(b"/");
            return Ok(vec![write(
                name,
                if is_folder { self.path.join(name) } else { self.path.clone() },
            )?]);
        }
        let scope = &self.target.scope;
        ensure!(
            snapshot.release() + snapshot.default_release() > 0,
            "{scope} has no release; publish one"
        );
        let names = snapshot.names();
        let writes = names.iter().map(|name| write(name, within(&self.path, name)?));
        let mut changes = writes.collect::<Result<Vec<_>>>()?;
        let manifest = self.path.join(MANIFEST);
        let written = read(&manifest)?.unwrap_or_default();
        for name in String::from_utf8_lossy(&written).lines() {
            if let (false, Ok(path)) = (names.contains(&name), within(&self.path, name)) {
                changes.insert(0, Change { path, content: None, is_private: false });
            }
        }
        changes.push(Change {
            path: manifest,
            content: Some(names.join("\n").into()),
            is_private: false,
        });
        Ok(changes)
    }

    async fn reload(&self, snapshot: &Snapshot) -> Result<()> {
        let Some((program, arguments)) = self.reload.split_first() else { return Ok(()) };
        // A file, because a daemon that the command starts would hold a pipe open.
        let mut output = tempfile::tempfile()?;
        let mut child = tokio::process::Command::new(program)
            .args(arguments)
            .env("ZABRA_CONFIG_RELEASE", snapshot.release().to_string())
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?)
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot run {program:?}"))?;
        let late = |_| {
            anyhow!("{program:?} took over {}", humantime::format_duration(self.reload_timeout))
        };
        let status =
            tokio::time::timeout(self.reload_timeout, child.wait()).await.map_err(late)??;
        if status.success() {
            return Ok(());
        }
        let mut said = Vec::new();
        let length = output.stream_position()?;
        output.seek(SeekFrom::Start(length.saturating_sub(MAX_OUTPUT_BYTES)))?;
        output.take(MAX_OUTPUT_BYTES).read_to_end(&mut said)?;
        bail!("{program:?} ended with {status}: {}", String::from_utf8_lossy(&said).trim())
    }
}

fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    match std::fs::read(path) {
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            Ok(None)
        }
        content => content.map(Some).with_context(|| format!("cannot read {path:?}")),
    }
}
