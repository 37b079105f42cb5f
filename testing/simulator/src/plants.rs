//! Real protocol bugs, kept as edits to the source, which the simulator must catch.
//!
//! Each file in the folder `plants` has a line that says what the bug is, the path of a source
//! file, and then `--- replace`, the old text, `--- with` and the new text. The new text
//! behaves as the old unless `PLANTED` is true, so one build of an edited copy holds every bug.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// The root of the source that this was built from.
pub fn repository() -> &'static Path {
    let simulator = Path::new(env!("CARGO_MANIFEST_DIR"));
    simulator.ancestors().nth(2).expect("the simulator is inside the workspace")
}

/// The environment variable that tells an edited copy which bug to have.
pub const CHOICE: &str = "ZABRA_PLANT";

/// Each source file that `plants` edit, from the repository's root, and its edited text.
pub fn edit_source(plants: &[Plant]) -> io::Result<BTreeMap<PathBuf, String>> {
    let read = |file: &Path| fs::read_to_string(repository().join(file));
    let root = PathBuf::from("core/src/lib.rs");
    let choice = format!(
        "static PLANT: std::sync::LazyLock<String> =
            std::sync::LazyLock::new(|| std::env::var({CHOICE:?}).unwrap_or_default());"
    );
    let mut files = BTreeMap::from([(root.clone(), read(&root)? + &choice)]);
    for plant in plants {
        let source = files.remove(&plant.file).map_or_else(|| read(&plant.file), Ok)?;
        files.insert(plant.file.clone(), plant.apply(&source)?);
    }
    Ok(files)
}

/// One bug.
pub struct Plant {
    /// Its file's name, without the extension.
    pub name: String,
    file: PathBuf,
    old: String,
    new: String,
}

impl Plant {
    /// Reads every plant, in order of name.
    pub fn all() -> io::Result<Vec<Self>> {
        let files = fs::read_dir(repository().join("testing/simulator/plants"))?;
        let mut plants =
            files.map(|file| Self::read(&file?.path())).collect::<io::Result<Vec<_>>>()?;
        plants.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(plants)
    }

    /// `source` with the bug in it. Fails unless the old text is there exactly once.
    fn apply(&self, source: &str) -> io::Result<String> {
        let source = source.replace("\r\n", "\n");
        let is_chosen = format!("crate::PLANT.eq({:?})", self.name);
        match source.matches(&self.old).count() {
            1 => Ok(source.replace(&self.old, &self.new.replace("PLANTED", &is_chosen))),
            count => Err(io::Error::other(format!(
                "the text that {0} replaces is in {1} {count} times; update {0}.plant",
                self.name,
                self.file.display()
            ))),
        }
    }

    fn read(path: &Path) -> io::Result<Self> {
        let text = fs::read_to_string(path)?.replace("\r\n", "\n");
        let parse = || {
            let (head, edit) = text.split_once("\n--- replace\n")?;
            let (old, new) = edit.split_once("\n--- with\n")?;
            Some(Self {
                name: path.file_stem()?.to_str()?.to_owned(),
                file: head.trim().lines().next_back()?.trim().into(),
                old: old.trim().to_owned(),
                new: new.trim().to_owned(),
            })
        };
        let flaw = || format!("{} needs the lines `--- replace` and `--- with`", path.display());
        parse().ok_or_else(|| io::Error::other(flaw()))
    }
}
