//! `zabra inspect`.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::json;
use zabra_core::Zxid;
use zabra_core::protocol::Change;
use zabra_core::protocol::codec::Cbor;
use zabra_core::server::image::{Image, ImageError};
use zabra_core::server::state::entry::{Entry, Txn};
use zabra_core::server::storage::OpenError;
use zabra_core::server::storage::format::{FileKind, Flaw, HEADER_BYTES};
use zabra_core::server::storage::meta::{META_FILE, Meta};
use zabra_core::server::storage::segment::SegmentReader;

use super::backup::print_summary;
use crate::output::{self, Output};

/// Verify and describe a log, a snapshot, a backup, or all of them in a directory
///
/// It changes nothing, needs no server, and fails if any file is damaged.
#[derive(clap::Args)]
pub struct Inspect {
    /// The files or directories
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Also print each entry of a log. Values and passwords are left out
    #[arg(long)]
    entries: bool,
    #[command(flatten)]
    output: Output,
}

impl Inspect {
    pub async fn run(self) -> Result<()> {
        let mut flawed = 0;
        for path in &self.paths {
            let files = files_at(path).with_context(|| format!("cannot read {path:?}"))?;
            for (file, ends_at) in files {
                let Err(error) = self.inspect(&file, ends_at) else { continue };
                let flaw = error.downcast::<Flaw>().with_context(|| format!("at {file:?}"))?;
                let (path, error) = (file.to_string_lossy(), flaw.to_string());
                self.output.print(
                    format!("{path}: BAD: {error}"),
                    json!({ "path": path, "error": error }),
                )?;
                flawed += 1;
            }
        }
        ensure!(flawed == 0, "{flawed} of the files cannot be used");
        Ok(())
    }

    fn inspect(&self, path: &Path, ends_at: Option<Zxid>) -> Result<()> {
        let mut header = Vec::new();
        File::open(path)?.take(HEADER_BYTES as u64).read_to_end(&mut header)?;
        let is = |kind: FileKind| !matches!(kind.strip_header(&header), Err(Flaw::Damaged(_)));
        if is(FileKind::SNAPSHOT) {
            let image = Image::from_snapshot_file(path).map_err(|error| match error {
                ImageError::Storage(OpenError::Unreadable { flaw, .. }) => anyhow!(flaw),
                error => anyhow!(error),
            })?;
            print_summary(self.output, path, &image.summary())
        } else if is(FileKind::LOG) {
            self.inspect_log(&path.to_string_lossy(), &fs::read(path)?, ends_at)
        } else if is(FileKind::META) {
            self.print_meta(&path.to_string_lossy(), Meta::parse(&fs::read(path)?)?)
        } else {
            bail!(Flaw::damaged("it does not start as any zabra file does"))
        }
    }

    fn inspect_log(&self, path: &str, content: &[u8], ends_at: Option<Zxid>) -> Result<()> {
        let mut reader = SegmentReader::new(content)?;
        let (mut count, mut first, mut last) = (0u64, None, None::<Zxid>);
        for encoded in &mut reader {
            let entry = Entry::from_cbor(encoded).map_err(Flaw::from)?;
            if let Some(last) = last.filter(|last| *last != entry.previous) {
                bail!(Flaw::damaged(format!("entry {} does not follow {last}", entry.zxid)));
            }
            (count, first, last) = (count + 1, first.or(Some(entry.zxid)), Some(entry.zxid));
            if self.entries {
                let (Entry { zxid, time_ms, .. }, action) = (&entry, describe(&entry.txn));
                let text = format!("{zxid} {} {action}", output::time(*time_ms));
                self.output
                    .print(text, json!({ "zxid": zxid, "time": time_ms, "action": action }))?;
            }
        }
        reader.check_tail()?;
        if let Some((last, next)) = last.zip(ends_at).filter(|(last, next)| last < next) {
            bail!(Flaw::damaged(format!("the entries after {last}, up to {next}, are missing")));
        }
        let is_torn = reader.is_torn();
        let span = first.zip(last).map(|(first, last)| format!(", {first} to {last}"));
        let tail =
            if is_torn { ", then a write that was cut short and never acknowledged" } else { "" };
        self.output.print(
            format!("{path}: {count} log entries{}{tail}", span.unwrap_or_default()),
            json!({
                "path": path, "kind": "log", "entries": count,
                "first": first, "last": last, "is_torn": is_torn,
            }),
        )
    }

    fn print_meta(&self, path: &str, meta: Meta) -> Result<()> {
        let Meta { server, accepted_epoch, current_epoch, is_repairing, version, .. } = meta;
        let cluster = meta.cluster.map(|cluster| format!("{:016x}", cluster.0));
        self.output.print(
            format!(
                "{path}: server {} of cluster {}, in epoch {current_epoch}, at version {version}{}",
                server.map_or("unset".to_owned(), |id| id.to_string()),
                cluster.as_deref().unwrap_or("unset"),
                if is_repairing { ", awaiting repair" } else { "" },
            ),
            json!({
                "path": path, "kind": "meta", "server": server, "cluster": cluster,
                "accepted_epoch": accepted_epoch, "current_epoch": current_epoch,
                "is_repairing": is_repairing, "version": version,
            }),
        )
    }
}

/// The file at `path`, or a directory's own files in the order they were written. A log that
/// another follows comes with the zxid at which it must end.
fn files_at(path: &Path) -> Result<Vec<(PathBuf, Option<Zxid>)>> {
    if !fs::metadata(path)?.is_dir() {
        return Ok(vec![(path.to_owned(), None)]);
    }
    let names =
        fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let names = names.collect::<Result<Vec<_>>>()?;
    let meta = names.iter().filter(|name| *name == META_FILE).cloned();
    let snapshots = FileKind::SNAPSHOT.keys(&names).into_iter();
    let others = meta.chain(snapshots.map(|key| FileKind::SNAPSHOT.name(key)));
    let mut own: Vec<_> = others.map(|name| (path.join(name), None)).collect();
    let logs = FileKind::LOG.keys(&names);
    for (index, key) in logs.iter().enumerate() {
        let next = logs.get(index + 1).filter(|next| next.lineage == key.lineage);
        own.push((path.join(FileKind::LOG.name(*key)), next.map(|next| next.zxid)));
    }
    ensure!(!own.is_empty(), "it holds no zabra files; give a server's data or log directory");
    Ok(own)
}

fn describe(txn: &Txn) -> String {
    match txn {
        Txn::Begin { .. } => "begin an epoch".to_owned(),
        Txn::Attach(attach) => match attach.resumes {
            Some(session) => format!("resume session {session} on server {}", attach.origin),
            None => format!("open a session on server {}", attach.origin),
        },
        Txn::Close { session } => format!("close session {session}"),
        Txn::Closing { session, nodes } => {
            format!("delete {nodes} nodes of closing session {session}")
        }
        Txn::Members { version, members } => {
            format!("set version {version}, voters {:?} and members {members}", members.voter_ids())
        }
        Txn::Reap { path } => format!("reap {path:?}"),
        Txn::Write(write) => {
            let steps: Vec<String> = write.changes.iter().map(describe_change).collect();
            format!("session {}: {}", write.session, steps.join(", "))
        }
    }
}

fn describe_change(change: &Change) -> String {
    let verb = match change {
        Change::Create { .. } => "create",
        Change::Set { .. } => "set",
        Change::Delete { .. } => "delete",
        Change::Check { .. } => "check",
        Change::Add { .. } => "add to",
        Change::SetAcl { .. } => "set the ACL of",
        Change::Fail { .. } => return "a refused step".to_owned(),
    };
    format!("{verb} {:?}", change.path())
}
