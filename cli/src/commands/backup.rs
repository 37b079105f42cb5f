//! `zabra backup` and `zabra restore`.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use serde_json::json;
use tempfile::NamedTempFile;
use zabra_core::server::image::{Image, Summary};
use zabra_core::{Client, Error};

use crate::connection::ClientArgs;
use crate::output::{self, Output};

/// A copy comes from one server, so it starts again when the session moves to another.
const ATTEMPTS: u32 = 5;

/// Copy a live ensemble's data to a file, as of one moment, and verify the copy
///
/// The file is replaced only once the copy has been verified. Where the servers have a
/// `super_digest`, log in as that user.
#[derive(clap::Args)]
pub struct Backup {
    /// The file to write
    file: PathBuf,
    /// Read a stopped server's files instead, as when the majority is lost
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// That server's log directory [default: the data directory]
    #[arg(long, value_name = "DIR", requires = "data_dir")]
    log_dir: Option<PathBuf>,
    #[command(flatten)]
    client: ClientArgs,
}

impl Backup {
    pub async fn run(self) -> Result<()> {
        let file = self.file.canonicalize().or_else(|_| std::path::absolute(&self.file))?;
        // The copy gets its name by a rename, which would replace a device or a pipe too.
        ensure!(
            !file.exists() || file.is_file(),
            "{:?} is not a regular file; name a file to write",
            self.file
        );
        let directory = file.parent().context("name a file to write")?;
        let cannot_write = || format!("cannot write {file:?}");
        let interrupted = crate::signals::until_signalled()?;
        let draft = tokio::select! {
            draft = self.make_draft(directory) => draft?,
            () = interrupted => bail!("interrupted; {file:?} was not changed"),
        };
        draft.as_file().sync_all().with_context(cannot_write)?;
        let progress = output::progress("verifying the copy");
        let summary = Image::from_snapshot_file(draft.path())?.summary();
        drop(progress);
        draft.persist(&file).with_context(cannot_write)?;
        File::open(directory).and_then(|opened| opened.sync_all()).with_context(cannot_write)?;
        if self.data_dir.is_some() {
            tracing::warn!(
                "this is one server's data, up to zxid {}. Writes that the others acknowledged after \
                 that are missing, and its last few may never have been acknowledged. If another \
                 server survived, back that up too, and keep the higher zxid",
                summary.zxid
            );
        }
        print_summary(self.client.output, &self.file, &summary)
    }

    async fn make_draft(&self, directory: &Path) -> Result<NamedTempFile> {
        let Some(data_dir) = &self.data_dir else {
            return self.client.with_client(async |client| download(client, directory).await).await;
        };
        let _progress = output::progress("reading the server's files");
        let image = Image::from_server_files(data_dir, self.log_dir.as_ref().unwrap_or(data_dir))?;
        let mut draft = new_draft(directory)?;
        image.chunks().try_for_each(|chunk| draft.write_all(&chunk))?;
        Ok(draft)
    }
}

fn new_draft(directory: &Path) -> Result<NamedTempFile> {
    NamedTempFile::new_in(directory).with_context(|| format!("cannot write in {directory:?}"))
}

async fn download(client: &Client, directory: &Path) -> Result<NamedTempFile> {
    let mut attempt = 1;
    loop {
        let mut draft = new_draft(directory)?;
        let Err(error) = copy(client, &mut draft, output::progress("copying")).await else {
            return Ok(draft);
        };
        match error.downcast_ref() {
            Some(Error::Denied { .. }) => {
                bail!("only the superuser may take a backup; set ZABRA_LOGIN to its user:password")
            }
            Some(_) if attempt < ATTEMPTS => tracing::warn!(%error, "the copy was cut short"),
            _ => return Err(error),
        }
        attempt += 1;
    }
}

async fn copy(client: &Client, draft: &mut NamedTempFile, progress: ProgressBar) -> Result<()> {
    progress
        .set_style(indicatif::ProgressStyle::with_template("{msg}: {bytes} at {bytes_per_sec}")?);
    for index in 0.. {
        let Some(chunk) = client.backup_chunk(index).await? else { break };
        progress.wrap_write(&mut *draft).write_all(&chunk)?;
    }
    Ok(())
}

/// Fill an empty data directory from a backup
///
/// Run it for every server, with the same file, before starting any. Together they form a new
/// ensemble, which the old one's servers cannot join.
#[derive(clap::Args)]
pub struct Restore {
    /// A file from `zabra backup`, or a snapshot from a data directory
    file: PathBuf,
    /// The server's data directory
    #[arg(long, env = "ZABRA_DATA_DIR", value_name = "DIR")]
    data_dir: PathBuf,
    /// The server's log directory [default: the data directory]
    #[arg(long, env = "ZABRA_LOG_DIR", value_name = "DIR")]
    log_dir: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

impl Restore {
    pub async fn run(self) -> Result<()> {
        let progress = output::progress("reading and verifying the backup");
        let image = Image::from_snapshot_file(&self.file)?;
        drop(progress);
        let progress = output::progress(&format!("writing {} nodes", image.summary().nodes));
        let summary =
            image.install(&self.data_dir, self.log_dir.as_ref().unwrap_or(&self.data_dir))?;
        drop(progress);
        tracing::warn!(
            "ID counters are back where the backup found them; advance each one past the IDs \
             issued since, before anyone draws from it"
        );
        print_summary(self.output, &self.data_dir, &summary)
    }
}

/// Prints what the snapshot at `path` holds.
pub fn print_summary(output: Output, path: &Path, summary: &Summary) -> Result<()> {
    let Summary { zxid, nodes, sessions, data_bytes, digest, version, .. } = summary;
    let path = path.to_string_lossy();
    output.print(
        format!("{path}: {nodes} nodes, {data_bytes} bytes of data and {sessions} sessions at zxid {zxid}"),
        json!({
            "path": path, "kind": "snapshot", "zxid": zxid, "nodes": nodes,
            "sessions": sessions, "data_bytes": data_bytes, "digest": digest, "version": version,
        }),
    )
}
