//! What a release may have, though its author should hear of it.

use super::check::Candidate;
use super::{Progress, Store};
use crate::error::Flaw;
use crate::{Format, Problem, Result, Scope, Snapshot, layout, secret};

const MAX_PER_KIND: usize = 20;

impl Candidate {
    pub fn warnings(&self) -> Vec<Problem> {
        let alone = Snapshot::alone(self.layer.clone(), &self.keys);
        let changed = self.changed.iter().filter(|name| self.layer.files.contains_key(*name));
        let of_file = |name: &String| {
            let content = alone.masked().content(name).unwrap_or_default();
            let mut flaws = doubts(name, &content);
            flaws.extend(other_profile(name, &self.layer.scope));
            flaws.extend(twin(name, self.layer.files.keys()));
            flaws.into_iter().map(|flaw| flaw.into_problem(name)).collect::<Vec<_>>()
        };
        changed.flat_map(of_file).collect()
    }
}

fn doubts(name: &str, content: &[u8]) -> Vec<Flaw> {
    let near_miss = |offset| {
        let message = "this looks like a secret's marker, but is published as plain text; write \
                       SECRET<<value>>, and change the secret if it has been released";
        Flaw::at_offset(content, offset, message)
    };
    let mut flaws: Vec<Flaw> =
        secret::near_misses(content).into_iter().take(MAX_PER_KIND).map(near_miss).collect();
    let is_binary = content.contains(&0) && !content.starts_with(b"\xff\xfe");
    match Format::of(name).parse(content) {
        Ok(document) => {
            let leaves = document.roots.iter().flat_map(|root| root.leaves());
            let ciphers =
                leaves.filter(|(_, it)| it.text().is_some_and(|it| it.starts_with("{cipher}")));
            let message = "zabra does not decrypt {cipher} values, so clients get this text; write \
                           the plain value as SECRET<<value>>";
            flaws.extend(ciphers.take(MAX_PER_KIND).map(|(_, node)| node.place.flaw(message)));
            flaws.extend(document.warnings);
        }
        Err(flaw) if Format::of(name) == Format::Text && !is_binary => {
            let message = "this is not UTF-8, which clients that read it as text expect; if it is \
                           text, publish it with its encoding, as in `--encoding latin1`";
            flaws.push(Flaw::new(flaw.line, message));
        }
        Err(_) => {}
    }
    flaws
}

fn other_profile(name: &str, scope: &Scope) -> Option<Flaw> {
    let profile = name.strip_prefix("application-")?.rsplit_once('.')?.0;
    let is_source = matches!(Format::of(name), Format::Yaml | Format::Properties);
    let message = format!(
        "Spring's route serves this to every reader of {scope}; if it is for the profile \
         {profile:?} only, publish it to `default`"
    );
    (is_source && !scope.is_default() && profile != scope.env()).then(|| Flaw::new(None, message))
}

fn twin<'a>(name: &str, others: impl IntoIterator<Item = &'a String>) -> Option<Flaw> {
    let other = others.into_iter().find(|it| *it != name && it.eq_ignore_ascii_case(name))?;
    let message = format!(
        "{name:?} differs from {other:?} only by case, which Apollo's clients and some file \
         systems ignore; keep one of them"
    );
    Some(Flaw::new(None, message))
}

impl Store {
    /// For an environment that is about to get its first release.
    pub(super) async fn twins_of(&self, scope: &Scope) -> Result<Vec<Problem>> {
        let apps = layout::names_under(&self.client, layout::HEADS).await?;
        let app = format!("{}/{}", layout::HEADS, scope.app());
        let envs = layout::names_under(&self.client, &app).await?;
        let twins = twin(scope.app(), &apps).into_iter().chain(twin(scope.env(), &envs));
        Ok(twins.map(|flaw| flaw.into_problem(&scope.to_string())).collect())
    }

    /// For a canary that is about to be promoted.
    pub(super) async fn untried(&self, scope: &Scope) -> Result<Option<Problem>> {
        let instances = self.rollout(scope).await?.instances;
        let any = |progress| instances.iter().any(|it| it.in_canary && it.progress == progress);
        let message = match any(Progress::Applied) || any(Progress::Fetched) {
            _ if any(Progress::Rejected) => "an instance has rejected this canary",
            true => return Ok(None),
            false => "this canary has reached no instance, so nothing has tried it",
        };
        Ok(Some(Flaw::new(None, message).into_problem(&scope.to_string())))
    }
}
