//! Configuration files on disk.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use encoding_rs::Encoding;
use walkdir::WalkDir;

#[derive(clap::Args)]
pub struct Decoding {
    /// Convert the files to UTF-8 from this encoding, such as latin1, gbk or utf-16le
    #[arg(long, value_name = "LABEL", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
}

fn encoding(label: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(label.as_bytes()).context("no encoding has this name")
}

impl Decoding {
    pub fn convert(&self, name: &str, content: Vec<u8>) -> Result<Vec<u8>> {
        let Some(encoding) = self.encoding else { return Ok(content) };
        let (text, has_errors) = encoding.decode_with_bom_removal(&content);
        ensure!(!has_errors, "{name} is not in {}; check --encoding", encoding.name());
        let declared = text.strip_prefix("<?xml").and_then(|rest| rest.split_once("?>"));
        if declared
            .is_some_and(|(it, _)| it.contains("encoding") && !it.to_uppercase().contains("UTF-8"))
        {
            tracing::warn!(
                "{name} is now UTF-8, but declares another encoding; change its first line"
            );
        }
        Ok(text.into_owned().into_bytes())
    }
}

/// The files in `folder` and beneath it, by their names within it, in order. Hidden files and the
/// backups that editors make are left out.
pub fn files_in(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let is_shown = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with('.') || name.ends_with('~'))
    };
    let mut files = Vec::new();
    for entry in WalkDir::new(folder)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(is_shown)
    {
        let entry = entry.with_context(|| format!("cannot read {folder:?}"))?;
        if entry.depth() > 0 && !entry.file_type().is_dir() {
            let name = entry.path().strip_prefix(folder)?.to_string_lossy().into_owned();
            files.push((name, entry.into_path()));
        }
    }
    Ok(files)
}

/// Where the file `name` goes in `folder`. Whoever may publish can store any name.
pub fn within(folder: &Path, name: &str) -> Result<PathBuf> {
    let is_inside = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    ensure!(is_inside && !name.is_empty(), "the name {name:?} leads out of {folder:?}");
    Ok(folder.join(name))
}
