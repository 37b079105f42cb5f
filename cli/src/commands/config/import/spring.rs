//! A Spring Cloud Config repository: `APP-PROFILE.yml` becomes `APP/PROFILE/APP.yml`.

use std::collections::{BTreeMap, BTreeSet};

use zabra_config::Format;

use super::{Import, Plan};

/// The app that lies beneath every Spring application.
const SHARED: &str = "application";
const USUAL_PROFILES: [&str; 12] = [
    "default",
    "dev",
    "development",
    "docker",
    "local",
    "prod",
    "production",
    "qa",
    "stage",
    "staging",
    "test",
    "uat",
];

pub fn plan(files: BTreeMap<String, Vec<u8>>, options: &Import, plan: &mut Plan) {
    let stems = files.keys().filter(|path| !path.contains('/')).filter_map(|path| source(path));
    let names = Names::new(stems.map(|(stem, _)| stem).collect(), options);
    for (path, content) in &files {
        let (folder, file) = path.rsplit_once('/').unwrap_or(("", path));
        let owner = source(file).and_then(|(stem, end)| match folder {
            "" => Some((names.split(stem), end)),
            // As with the search path `{application}`.
            _ if !folder.contains('/') => [folder, SHARED]
                .into_iter()
                .find_map(|name| Some(((folder, name, profile_after(name, stem)?), end))),
            _ => None,
        });
        match owner {
            // Beside `APP.yml` it is for those who name no profile, which its name must go on saying.
            Some(((app, _, Some("default")), _)) => plan.put(path, (app, "default", file), content.clone()),
            Some(((app, name, profile), end)) => {
                plan.put(path, (app, profile.unwrap_or("default"), &format!("{name}.{end}")), content.clone());
            }
            None if folder.is_empty() && Format::of(file) != Format::Text => plan.leave_out(
                path,
                "here its values would reach every app as properties; move it to a folder, or publish it to the app that reads it",
            ),
            None => {
                if source(file).is_some() || (file.starts_with(SHARED) && file.ends_with(".xml")) {
                    tracing::warn!("{path:?} is served as a file, and not as properties");
                }
                plan.put(path, (SHARED, "default", path), content.clone());
            }
        }
    }
}

/// The stem and the extension of a file that Spring takes properties from.
fn source(file: &str) -> Option<(&str, &str)> {
    file.rsplit_once('.').filter(|_| matches!(Format::of(file), Format::Yaml | Format::Properties))
}

/// The profile in `stem`, if that is a file of `name`.
fn profile_after<'a>(name: &str, stem: &'a str) -> Option<Option<&'a str>> {
    match stem.strip_prefix(name)? {
        "" => Some(None),
        rest => rest.strip_prefix('-').map(Some),
    }
}

/// To Spring `api-gateway` is an app, and also the profile `gateway` of `api`. Here it must be
/// one of them, which the other names in the repository decide.
struct Names<'a> {
    stems: BTreeSet<&'a str>,
    apps: BTreeSet<&'a str>,
    profiles: BTreeSet<&'a str>,
}

impl<'a> Names<'a> {
    fn new(stems: BTreeSet<&'a str>, options: &'a Import) -> Self {
        let of_shared = stems.iter().filter_map(|stem| profile_after(SHARED, stem)?);
        let given = options.profile.iter().map(String::as_str);
        let profiles = of_shared.chain(given).chain(USUAL_PROFILES).collect();
        let mut names =
            Self { apps: options.app.iter().map(String::as_str).collect(), stems, profiles };
        // What is a profile of one app is one of any.
        let mut guesses = Vec::new();
        for stem in &names.stems {
            let (app, _, Some(profile)) = names.split(stem) else { continue };
            guesses.extend((!names.profiles.contains(profile)).then_some((app, profile)));
        }
        for (app, profile) in guesses {
            tracing::warn!(
                "{app}-{profile} is taken for a profile of {app}; if it is an app, give --app"
            );
            names.profiles.insert(profile);
        }
        for stem in &names.stems {
            let (app, _, profile) = names.split(stem);
            let is_alone =
                names.stems.iter().filter(|it| profile_after(app, it).is_some()).count() == 1;
            if profile.is_some() && is_alone && app != SHARED && !names.apps.contains(app) {
                tracing::warn!(
                    "{stem} is taken for a profile of {app}, which has no other file; if it is an app, give --app"
                );
            }
        }
        names
    }

    /// The app, the name of its files, and the profile.
    fn split(&self, stem: &'a str) -> (&'a str, &'a str, Option<&'a str>) {
        let cuts = || stem.match_indices('-').map(|(at, _)| (&stem[..at], &stem[at + 1..]));
        let has_profiles =
            |app: &str| self.stems.iter().any(|it| profile_after(app, it).flatten().is_some());
        let known = cuts().find(|(_, profile)| self.profiles.contains(profile));
        let guessed = cuts().rfind(|(app, _)| self.stems.contains(app) || self.apps.contains(app));
        let (app, profile) = match (known, guessed) {
            _ if self.apps.contains(stem) => (stem, None),
            (Some((app, profile)), _) => (app, Some(profile)),
            (None, Some((app, profile))) if !has_profiles(stem) => (app, Some(profile)),
            _ => (stem, None),
        };
        (app, app, profile)
    }
}
