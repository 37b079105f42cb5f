//! Shows that the checks can fail: runs the simulator on a copy of the core, with one bug at a time.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, Result, bail, ensure};
use zabra_simulator::plants::{CHOICE, Plant, edit_source, repository};

/// How many seeds must pass on the edited copy when no bug is chosen.
const CONTROL_SEEDS: u64 = 200;

pub fn try_all(names: &[String], seeds: u64) -> Result<()> {
    let mut plants = Plant::all()?;
    if let Some(name) = names.iter().find(|name| !plants.iter().any(|plant| plant.name == **name)) {
        bail!("there is no plant {name}; see testing/simulator/plants for their names");
    }
    let simulator = build(&plants)?;
    if let Some(failure) = first_failure(&simulator, "", CONTROL_SEEDS)? {
        bail!("the copy fails with no bug chosen, so a catch would prove nothing: {failure}");
    }
    plants.retain(|plant| names.is_empty() || names.contains(&plant.name));
    let mut survivors = Vec::new();
    for Plant { name, .. } in &plants {
        match first_failure(&simulator, name, seeds)? {
            Some(failure) => println!("caught    {name}: {failure:.120}"),
            None => {
                println!("SURVIVED  {name}");
                survivors.push(name);
            }
        }
    }
    ensure!(survivors.is_empty(), "{survivors:?} survived {seeds} seeds; strengthen the simulator");
    Ok(())
}

/// Builds the simulator in an edited copy of the workspace.
fn build(plants: &[Plant]) -> Result<PathBuf> {
    // Kept between runs, so that the dependencies are built once.
    let copy = repository().join("target/plants");
    mirror(repository(), &copy).context("cannot copy the source")?;
    for (file, text) in edit_source(plants)? {
        fs::write(copy.join(file), text)?;
    }
    let status = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
        .args("build --profile simulation --package zabra-simulator --example simulate".split(' '))
        .current_dir(&copy)
        .env_remove("CARGO")
        .env("CARGO_TARGET_DIR", copy.join("target"))
        .env("CARGO_BUILD_BUILD_DIR", copy.join("target"))
        .status()?;
    ensure!(status.success(), "the edited copy does not build; correct the plant at fault");
    Ok(copy.join("target/simulation/examples/simulate"))
}

/// The first seed that fails, and why.
fn first_failure(simulator: &Path, plant: &str, seeds: u64) -> Result<Option<String>> {
    let run =
        Command::new(simulator).args(["seeds", &seeds.to_string()]).env(CHOICE, plant).output()?;
    let log = String::from_utf8_lossy(&run.stderr);
    let cause = log.lines().skip_while(|line| !line.contains("panicked at")).nth(1);
    let seed = log.lines().find_map(|line| line.strip_suffix(" failed; replay it with:"));
    Ok(seed.zip(cause).map(|(seed, cause)| format!("{seed}, {cause}")))
}

/// Copies the files that differ, so that an unchanged crate is not built again.
fn mirror(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let (source, target) = entry.map(|entry| (entry.path(), to.join(entry.file_name())))?;
        if source.ends_with("target") || source.ends_with(".git") {
            continue;
        }
        if source.is_dir() {
            mirror(&source, &target)?;
        } else {
            let content = fs::read(source)?;
            if fs::read(&target).ok().as_ref() != Some(&content) {
                fs::write(target, content)?;
            }
        }
    }
    Ok(())
}
