//! Turns each block of Rust in the README and the manual into a doctest, so that none can rot.
//!
//! A reader sees all of a block, so it cannot have rustdoc's hidden lines. One without a `main`
//! becomes the body of a function that has a `client`, and the stand-ins below.

use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs, io};

/// The reader's own code, which the blocks call.
const STAND_INS: &str = "
async fn call(_address: &str) -> std::io::Result<()> { Ok(()) }
async fn compute_shard() {}
async fn make_thumbnail(_image: &[u8]) {}
async fn migrate() {}
fn route_to(_master: Option<zabra_core::Bytes>) {}
async fn schedule_jobs(_database: &str, _token: u64) {}
async fn send_orders(_token: u64) {}
async fn write_report(_token: u64) {}";

const OPENING: &str =
    "async fn block(client: zabra_core::Client) -> Result<(), Box<dyn std::error::Error>> {";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../README.md\ncargo::rerun-if-changed=../docs");
    let pages = fs::read_dir("../docs")?.map(|entry| entry.map(|entry| entry.path()));
    let mut pages = pages.collect::<io::Result<Vec<_>>>()?;
    pages.push("../README.md".into());
    pages.retain(|page| page.extension().is_some_and(|extension| extension == "md"));
    pages.sort();

    let mut tests = String::new();
    for page in pages {
        let name = page.with_extension("").to_string_lossy()["../".len()..].to_lowercase();
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let text = fs::read_to_string(&page)?;
        let mut lines = text.lines().zip(1..);
        while let Some((_, number)) = lines.find(|(line, _)| line.trim().starts_with("```rust")) {
            let block =
                lines.by_ref().map(|(line, _)| line).take_while(|line| line.trim() != "```");
            let mut code = block.collect::<Vec<_>>().join("\n");
            if !code.contains("fn main(") {
                code = format!("{STAND_INS}\n{OPENING}\n{code}\nOk(()) }}");
            }
            let test = format!("```no_run\n{code}\n```");
            writeln!(tests, "#[doc = {test:?}]\nmod {name}_line_{number} {{}}")?;
        }
    }
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("manual.rs"), tests)?)
}
