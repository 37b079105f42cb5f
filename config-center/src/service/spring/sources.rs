//! Which files a Spring application gets, and which of them wins.

use std::cmp::Reverse;
use std::sync::Arc;

use serde::Serialize;
use zabra_core::Bytes;

use super::values::{self, Properties};
use crate::format::document::Node;
use crate::format::profile;
use crate::scope::{DEFAULT_ENV, SPRING_APP};
use crate::service::failure::{Failure, Reply};
use crate::service::feeds::audit_reveal;
use crate::service::{Caller, Shared};
use crate::snapshot::Layer;
use crate::{Error, Format, Instance, Result, Right, Scope, Snapshot};

const MAX_APPS: usize = 8;
const MAX_PROFILES: usize = 16;

#[derive(Serialize)]
pub struct Source {
    pub name: String,
    pub source: Properties,
}

/// The releases that one request reads.
pub struct Files<'a> {
    shared: &'a Shared,
    caller: &'a Caller,
    /// The names that files are looked for under. In each of these lists, the last wins.
    names: Vec<&'a str>,
    profiles: Vec<String>,
    snapshots: Vec<Snapshot>,
}

/// One file, or one part of a file that has several.
struct Part {
    layer: Arc<Layer>,
    file: String,
    name: String,
    root: Node,
}

impl<'a> Files<'a> {
    pub(super) async fn read(
        shared: &'a Shared,
        caller: &'a Caller,
        instance: &Instance,
        apps: &[&'a str],
        profiles: &[&str],
    ) -> Reply<Self> {
        if !(1..=MAX_APPS).contains(&apps.len()) || profiles.len() > MAX_PROFILES {
            let message = format!("give 1 to {MAX_APPS} apps and at most {MAX_PROFILES} profiles");
            return Err(Failure::bad_request(message));
        }
        let beneath = [SPRING_APP].into_iter().filter(|it| !apps.contains(it));
        let names = beneath.chain(apps.iter().copied()).collect();
        let profiles = profiles.iter().map(|it| (*it).to_owned()).collect();
        let mut files = Self { shared, caller, names, profiles, snapshots: Vec::new() };
        if files.profiles.is_empty() {
            files.profiles.push(DEFAULT_ENV.to_owned());
        }
        files.load(instance, apps).await?;
        let profiles = files.expanded_profiles()?;
        if profiles != files.profiles {
            files.profiles = profiles;
            files.load(instance, apps).await?;
        }
        Ok(files)
    }

    /// Spring applications name profiles for many purposes, so one that the token may not read is
    /// passed over if it is empty.
    async fn load(&mut self, instance: &Instance, asked: &[&str]) -> Reply<()> {
        let Self { shared, caller, .. } = *self;
        let mut envs: Vec<&str> = self.profiles.iter().map(String::as_str).collect();
        envs.retain(|env| *env != DEFAULT_ENV);
        envs.extend(envs.is_empty().then_some(DEFAULT_ENV));
        self.snapshots.clear();
        for app in &self.names {
            let default = Scope::new(app, DEFAULT_ENV)?;
            if !asked.contains(app) && !caller.may(Right::Read, &default) {
                continue;
            }
            caller.require(Right::Read, &default)?;
            for env in &envs {
                let scope = Scope::new(app, env)?;
                let state = shared.feeds().latest(&scope).await?.0;
                let snapshot = state.snapshot(Some(instance), &shared.keys);
                for layer in snapshot.layers().filter(|layer| layer.release > 0) {
                    caller.require(Right::Read, &layer.scope)?;
                }
                if caller.may(Right::Read, &scope) {
                    shared.fetchers.record(instance, "spring", None, &snapshot);
                }
                self.snapshots.push(snapshot);
            }
        }
        Ok(())
    }

    /// With those that `spring.profiles.include` and `spring.profiles.group` bring in.
    fn expanded_profiles(&self) -> Result<Vec<String>> {
        let may_expand = |stored: &Bytes| stored.windows(8).any(|word| word == b"profiles");
        let has_any = self.layers().iter().any(|layer| layer.files.values().any(may_expand));
        // As in Spring, a request for no profile leaves that to the client's next one.
        if !has_any || self.profiles[0] == DEFAULT_ENV {
            return Ok(self.profiles.clone());
        }
        let parts = self.parts()?;
        let leaves: Vec<_> = parts.iter().map(|part| part.root.leaves()).collect();
        let list = |key: &str| {
            let mut lists = leaves.iter().map(|leaves| profile::list(leaves, key));
            lists.find(|list| !list.is_empty()).unwrap_or_default()
        };
        let mut pending = [list("spring.profiles.include"), self.profiles.clone()].concat();
        pending.reverse();
        let mut profiles = Vec::new();
        while let Some(next) = pending.pop().filter(|_| profiles.len() < 2 * MAX_PROFILES) {
            if !profiles.contains(&next) && Scope::new(SPRING_APP, &next).is_ok() {
                pending.extend(list(&format!("spring.profiles.group.{next}")).into_iter().rev());
                profiles.push(next);
            }
        }
        Ok(profiles)
    }

    /// Each release once, those of an app that wins later.
    fn layers(&self) -> Vec<&Arc<Layer>> {
        let shared = self.snapshots.iter().flat_map(|it| &it.shared);
        let own = self.snapshots.iter().flat_map(|it| it.base.iter().chain([&it.own]));
        let (beneath, own): (Vec<_>, Vec<_>) = own.partition(|it| it.scope.app() == SPRING_APP);
        let mut layers: Vec<&Arc<Layer>> = Vec::new();
        for layer in beneath.into_iter().chain(shared).chain(own).filter(|it| it.release > 0) {
            if !layers.iter().any(|it| it.scope == layer.scope && it.files == layer.files) {
                layers.push(layer);
            }
        }
        layers
    }

    pub fn version(&self) -> Option<String> {
        let releases: Vec<_> =
            self.layers().iter().rev().map(|it| it.release.to_string()).collect();
        (!releases.is_empty()).then(|| releases.join("."))
    }

    /// How a file's name ranks, and the profile in it: `shop-dev.yml` is `shop`'s, for `dev`.
    fn classify<'n>(&self, app: &str, file: &'n str) -> (usize, Option<&'n str>) {
        let stem = file.rsplit_once('.').map_or(file, |(stem, _)| stem);
        let names = (1..).zip(
            [app]
                .into_iter()
                .filter(|it| !self.names.contains(it))
                .chain(self.names.iter().copied()),
        );
        let matches = names.filter_map(|(rank, name)| match stem.strip_prefix(name)? {
            "" => Some((name.len(), rank, None)),
            rest => Some((name.len(), rank, Some(rest.strip_prefix('-')?))),
        });
        matches.max().map_or((0, None), |(_, rank, profile)| (rank, profile))
    }

    /// The first wins. As in Spring, a later profile beats an earlier one, whatever the app; then
    /// an app beats those beneath it, its own name beats `application`, and properties beat YAML.
    fn parts(&self) -> Result<Vec<Part>> {
        let active: Vec<&str> = self.profiles.iter().map(String::as_str).collect();
        let rank_of = |profile: &str| active.iter().rposition(|it| *it == profile).map(|n| n + 1);
        let (layers, mut ranked) = (self.layers(), Vec::new());
        for layer in &layers {
            let alone = Snapshot::alone((*layer).clone(), &self.shared.keys);
            let (app, env) = (layer.scope.app(), layer.scope.env());
            let app_rank = layers.iter().position(|it| it.scope.app() == app);
            let env_rank = rank_of(env).filter(|_| env != DEFAULT_ENV).unwrap_or(0);
            // A shared app lies wholly beneath, as it does for other clients.
            let tier = if self.names.contains(&app) { Some(usize::MAX) } else { app_rank };
            let is_source = |file: &&str| Format::of(file) != Format::Text && !file.contains('/');
            for file in alone.names().into_iter().filter(is_source) {
                let (name_rank, profile) = self.classify(app, file);
                // A file in another environment was put there for that one, whatever its name.
                let file_rank =
                    profile.map_or(Some(0), rank_of).or((env != DEFAULT_ENV).then_some(0));
                let Some(file_rank) = file_rank else { continue };
                let kind_rank =
                    [".yaml", ".yml", ".properties"].iter().position(|it| file.ends_with(it));
                let rank =
                    (tier, env_rank.max(file_rank), app_rank, env_rank, name_rank, kind_rank);
                // Java takes a source for a profile's only if its name has `-PROFILE`.
                let name = if env == DEFAULT_ENV {
                    format!("{app}/{file}")
                } else {
                    format!("{app}-{env}/{file}")
                };
                let parsed = Format::of(file).parse(&alone.content(file)?);
                let roots = parsed.map_err(|flaw| alone.refusal(file, flaw))?.roots;
                let has_several = roots.len() > 1;
                for (index, root) in roots.into_iter().enumerate().rev() {
                    let name = if has_several {
                        format!("{name} (document #{index})")
                    } else {
                        name.clone()
                    };
                    if profile::applies(&root, &active) {
                        ranked.push((
                            rank,
                            Part { layer: (*layer).clone(), file: file.to_owned(), name, root },
                        ));
                    }
                }
            }
        }
        ranked.sort_by_key(|(rank, _)| Reverse(*rank));
        Ok(ranked.into_iter().map(|(_, part)| part).collect())
    }

    pub fn reveal_sources(&self) -> Reply<Vec<Source>> {
        let source = |Part { layer, file, name, root }| {
            let alone = Snapshot::alone(layer, &self.shared.keys);
            if alone.has_secrets(&file) {
                audit_reveal(self.caller, &alone.own.scope, &file);
            }
            Source { name, source: values::flatten(Format::of(&file), &root) }
        };
        Ok(self.parts()?.into_iter().map(source).collect())
    }

    /// As in Spring, `site-prod.conf` stands in for `site.conf`, and here the first profile wins.
    pub fn reveal_file(&self, name: &str) -> Reply<Bytes> {
        let dot = name.rfind('.').filter(|dot| !name[*dot..].contains('/'));
        let (stem, end) = name.split_at(dot.unwrap_or(name.len()));
        let variants = self.profiles.iter().map(|profile| match profile.as_str() {
            DEFAULT_ENV => name.to_owned(),
            profile => format!("{stem}-{profile}{end}"),
        });
        for name in variants.chain([name.to_owned()]) {
            let having = self.snapshots.iter().filter(|it| !it.sources(&name).is_empty());
            let is_profiles =
                |it: &&Snapshot| !it.own.scope.is_default() && it.own.files.contains_key(&name);
            if let Some(snapshot) = having.max_by_key(is_profiles) {
                if snapshot.has_secrets(&name) {
                    audit_reveal(self.caller, &snapshot.own.scope, &name);
                }
                return Ok(snapshot.content(&name)?);
            }
        }
        let scope =
            Scope::new(self.names[self.names.len() - 1], &self.profiles[self.profiles.len() - 1])?;
        Err(Error::NoFile { scope, name: name.to_owned() }.into())
    }
}
