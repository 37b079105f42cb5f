//! `zabra config import`.

mod apollo;
mod spring;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde_json::json;
use zabra_config::{Draft, Error, Problem, Scope, Terms};

use super::files::{Decoding, files_in};
use super::release::print_outcome;
use super::{OpenCentre, one_line, warn};

/// Bring in a Spring Cloud Config repository, or Apollo's export
///
/// It prints where each file goes, and warns of what will differ. If a file cannot be carried
/// over, it imports the others, names that one, and fails. Importing again is safe.
#[derive(clap::Args)]
pub struct Import {
    /// A checkout of the repository, or Apollo's zip file or a folder unpacked from it
    path: PathBuf,
    /// Spring: a name to take for a profile's, as in orders-NAME.yml. May be repeated
    #[arg(long, value_name = "NAME")]
    profile: Vec<String>,
    /// Spring: a name to take for an app's, though it looks like APP-PROFILE. May be repeated
    #[arg(long, value_name = "NAME")]
    app: Vec<String>,
    /// Apollo: which of its environments to import, such as PRO, if the export has several
    #[arg(long)]
    env: Option<String>,
    /// Check the files and print where they would go, without releasing them
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    decoding: Decoding,
}

/// Each file by its name here, with its name at its source and its content.
type Files = BTreeMap<String, (String, Vec<u8>)>;

#[derive(Default)]
struct Plan {
    environments: BTreeMap<Scope, Files>,
    /// What cannot be carried over, and why.
    left_out: Vec<String>,
}

impl Plan {
    fn put(&mut self, origin: &str, (app, env, name): (&str, &str, &str), content: Vec<u8>) {
        let files = match Scope::new(app, env) {
            Ok(scope) => self.environments.entry(scope).or_default(),
            Err(error) => return self.leave_out(origin, error),
        };
        match files.get(name).map(|(other, _)| format!("{other} is {app}/{env}/{name} already")) {
            Some(clash) => self.leave_out(origin, clash),
            None => drop(files.insert(name.to_owned(), (origin.to_owned(), content))),
        }
    }

    fn leave_out(&mut self, origin: &str, why: impl std::fmt::Display) {
        self.left_out.push(one_line(&format!("{origin}: {why}")));
    }
}

impl Import {
    pub(super) async fn run(self, centre: &OpenCentre) -> Result<()> {
        let mut plan = Plan::default();
        let files = self.read(&mut plan)?;
        match files.keys().any(|name| apollo::is_namespace(name)) {
            true => apollo::plan(&files, self.env.as_deref(), &mut plan)?,
            false => spring::plan(files, &self, &mut plan),
        }
        let mut environments = Vec::from_iter(std::mem::take(&mut plan.environments));
        ensure!(
            !environments.is_empty() || !plan.left_out.is_empty(),
            "{:?} has no files; check the path",
            self.path
        );
        environments.sort_by_key(|(scope, _)| scope.env() != "default");
        for (scope, files) in environments {
            match self.release(centre, &scope, files, &mut plan).await {
                Err(error) if !matches!(error.downcast_ref(), Some(Error::Client(_))) => {
                    plan.leave_out(&scope.to_string(), error);
                }
                outcome => outcome?,
            }
        }
        if !plan.left_out.is_empty() {
            bail!("these could not be carried over:\n{}", plan.left_out.join("\n"));
        }
        Ok(())
    }

    fn read(&self, plan: &mut Plan) -> Result<BTreeMap<String, Vec<u8>>> {
        if self.path.is_file() {
            return apollo::unzip(&self.path);
        }
        let mut files = BTreeMap::new();
        for (name, path) in files_in(&self.path)? {
            match apollo::read_bounded(std::fs::File::open(path)?)
                .and_then(|it| self.decoding.convert(&name, it))
            {
                Ok(content) => drop(files.insert(name, content)),
                Err(error) => plan.leave_out(&name, error),
            }
        }
        Ok(files)
    }

    /// Releases the files that pass their checks.
    async fn release(
        &self,
        centre: &OpenCentre,
        scope: &Scope,
        mut files: Files,
        plan: &mut Plan,
    ) -> Result<()> {
        let (draft, warnings) = loop {
            if files.is_empty() {
                return Ok(());
            }
            let draft =
                files.iter().fold(Draft::new(), |draft, (name, (_, it))| draft.put(name, &**it));
            let faults: Vec<(String, String)> = match centre.store.preview(scope, &draft).await {
                Ok(preview) if preview.problems.is_empty() => break (draft, preview.warnings),
                Ok(preview) => {
                    preview.problems.iter().map(|it| (it.file.clone(), at_line(it))).collect()
                }
                Err(Error::BadInput { text, reason, .. }) => {
                    let named = files.keys().filter(|name| {
                        name.starts_with(&text) || name.split('/').any(|it| it == text)
                    });
                    named.map(|name| (name.clone(), format!("bad name: {reason}"))).collect()
                }
                Err(error) => return Err(error.into()),
            };
            let count = files.len();
            for (name, fault) in &faults {
                files
                    .remove(name)
                    .into_iter()
                    .for_each(|(origin, _)| plan.leave_out(&origin, fault));
            }
            ensure!(files.len() < count, "{}", faults.first().map_or("it was refused", |it| &it.1));
        };
        for (name, (origin, _)) in &files {
            let value =
                json!({"from": origin, "app": scope.app(), "env": scope.env(), "name": name});
            centre.output.print(one_line(&format!("{origin} -> {scope}/{name}")), value)?;
        }
        if self.dry_run {
            warn(scope, &warnings);
            return Ok(());
        }
        let outcome = centre.store.publish(scope, &draft, &Terms::new().comment("Imported")).await;
        print_outcome(centre, scope, outcome).map(drop)
    }
}

fn at_line(Problem { line, message, .. }: &Problem) -> String {
    line.map_or(message.clone(), |line| format!("line {line}: {message}"))
}
