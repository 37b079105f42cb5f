//! `zabra import` and `zabra export`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::json;
use zabra_core::server::image::Image;
use zabra_zookeeper_compat::export::export;
use zabra_zookeeper_compat::import::Source;

use crate::output::{self, Output};

/// Fill an empty data directory from ZooKeeper's files
///
/// Stop ZooKeeper, then run this for every server with the same files. They are only read.
/// Clients keep their sessions if zabra serves on the same addresses within their timeout.
#[derive(clap::Args)]
pub struct Import {
    /// ZooKeeper's dataDir
    #[arg(value_name = "ZK_DATA_DIR")]
    source: PathBuf,
    /// ZooKeeper's dataLogDir, if it had one
    #[arg(long, value_name = "DIR")]
    zk_log_dir: Option<PathBuf>,
    /// The zabra server's data directory
    #[arg(long, env = "ZABRA_DATA_DIR", value_name = "DIR")]
    data_dir: PathBuf,
    /// The zabra server's log directory [default: the data directory]
    #[arg(long, env = "ZABRA_LOG_DIR", value_name = "DIR")]
    log_dir: Option<PathBuf>,
    /// Take the newest snapshot without the logs, and so lose the writes since it
    #[arg(long, conflicts_with = "zk_log_dir")]
    snapshot_only: bool,
    /// Accept a tree that does not match the digest in ZooKeeper's log
    #[arg(long)]
    ignore_digest: bool,
    /// Take logs without a snapshot for the whole history, as ZooKeeper's snapshot.trust.empty does
    #[arg(long, conflicts_with = "snapshot_only")]
    trust_empty_snapshot: bool,
    /// Let no client resume its session. Ephemeral nodes then go after one session timeout
    #[arg(long)]
    drop_sessions: bool,
    #[command(flatten)]
    output: Output,
}

impl Import {
    pub async fn run(self) -> Result<()> {
        let log_dir = self.log_dir.as_ref().unwrap_or(&self.data_dir);
        for source in [&self.source].into_iter().chain(&self.zk_log_dir) {
            for target in [&self.data_dir, log_dir] {
                ensure!(
                    !is_within(target, source),
                    "{target:?} is within ZooKeeper's {source:?}, which is never changed; \
                     give zabra a directory of its own"
                );
            }
        }
        let source = Source {
            data_dir: self.source,
            log_dir: self.zk_log_dir,
            is_snapshot_only: self.snapshot_only,
            ignores_digest: self.ignore_digest,
            trusts_empty_snapshot: self.trust_empty_snapshot,
            drops_sessions: self.drop_sessions,
        };
        let mut progress = None;
        let imported = source.read(|file, done, total| {
            progress.take();
            progress = Some(output::progress(&format!("reading {file:?} ({}/{total})", done + 1)));
        })?;
        drop(progress);
        imported.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));

        let (zxid, is_verified) = (imported.zxid, imported.is_verified);
        let (snapshot, transactions) = (imported.snapshot.clone(), imported.transactions);
        let resumable = imported.sessions.iter().filter(|it| it.password.is_some()).count();
        let progress = output::progress(&format!("writing {} nodes", imported.nodes.len()));
        let summary = imported.into_image().install(&self.data_dir, log_dir)?;
        drop(progress);
        let (nodes, sessions, digest) = (summary.nodes, summary.sessions, summary.digest);
        let check = if is_verified { "verified" } else { "not verified" };
        self.output.print(
            format!(
                "imported {nodes} nodes and {sessions} sessions up to zxid {zxid}, \
                 {check} by ZooKeeper's digest"
            ),
            json!({
                "nodes": nodes, "sessions": sessions, "zookeeper_zxid": zxid,
                "snapshot": snapshot.to_string_lossy(), "transactions": transactions,
                "is_verified": is_verified, "digest": digest, "resumable_sessions": resumable,
            }),
        )
    }
}

/// Write a backup as files that ZooKeeper starts from
///
/// Run it for every ZooKeeper server with the same backup, and add each one's myid.
#[derive(clap::Args)]
pub struct Export {
    /// A file from `zabra backup`
    backup: PathBuf,
    /// ZooKeeper's dataDir, which must hold no data
    #[arg(long, value_name = "DIR")]
    zk_data_dir: PathBuf,
    #[command(flatten)]
    output: Output,
}

impl Export {
    pub async fn run(self) -> Result<()> {
        let progress = output::progress("reading and verifying the backup");
        let image = Image::from_snapshot_file(&self.backup)?;
        let (summary, sessions) = (image.summary(), Vec::from_iter(image.sessions()));
        let exported = export(image.nodes(), &sessions, summary.zxid, &self.zk_data_dir)?;
        drop(progress);
        exported.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let (nodes, sessions, file) = (summary.nodes, summary.sessions, exported.snapshot);
        self.output.print(
            format!("exported {nodes} nodes and {sessions} sessions to {}", file.display()),
            json!({
                "nodes": nodes, "sessions": sessions, "zookeeper_zxid": exported.zxid,
                "snapshot": file.to_string_lossy(), "warnings": exported.warnings,
            }),
        )
    }
}

/// Whether writing in `target`, which need not exist yet, would change `source`.
fn is_within(target: &Path, source: &Path) -> bool {
    let target = std::path::absolute(target).unwrap_or_default();
    let existing = target.ancestors().find_map(|ancestor| ancestor.canonicalize().ok());
    existing
        .zip(source.canonicalize().ok())
        .is_some_and(|(target, source)| target.starts_with(source))
}
