//! Apollo's export: `.../ENV/APP+CLUSTER+NAMESPACE` becomes `APP/CLUSTER/NAMESPACE`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use serde::Deserialize;
use zabra_config::limits::MAX_SHARED_APPS;
use zabra_config::{Format, SHARED_FILE, Scope};

use super::Plan;

/// A namespace is exported with much about each item, so this is far above what a file may hold.
const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_EXPORT_BYTES: usize = 1 << 30;
const DEFAULT: &str = "default";

/// A line of a namespace. One with no key is a comment, or blank.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Item {
    key: String,
    value: String,
    comment: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Declaration {
    app_id: String,
    name: String,
    format: String,
    #[serde(default, alias = "public")]
    is_public: bool,
}

pub fn read_bounded(file: impl Read) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    let length = file.take(MAX_FILE_BYTES + 1).read_to_end(&mut content)?;
    ensure!(length as u64 <= MAX_FILE_BYTES, "it is over {MAX_FILE_BYTES} bytes");
    Ok(content)
}

pub fn unzip(path: &Path) -> Result<BTreeMap<String, Vec<u8>>> {
    let archive = zip::ZipArchive::new(std::fs::File::open(path)?);
    let mut archive =
        archive.with_context(|| format!("{path:?} is neither a folder nor a zip file"))?;
    let (mut files, mut total) = (BTreeMap::new(), 0);
    for index in 0..archive.len() {
        let file = archive.by_index(index)?;
        // An export from Windows has its separators.
        let name = file.name().replace('\\', "/");
        if !name.ends_with('/') {
            let content = read_bounded(file).with_context(|| format!("cannot read {name:?}"))?;
            total += content.len();
            ensure!(total <= MAX_EXPORT_BYTES, "{path:?} is too large; export fewer environments");
            files.insert(name, content);
        }
    }
    Ok(files)
}

pub fn is_namespace(path: &str) -> bool {
    parts(path).is_some()
}

/// Apollo's environment, the app, the cluster and the namespace.
fn parts(path: &str) -> Option<[&str; 4]> {
    let mut folders = path.rsplit('/');
    let [app, cluster, name] = folders.next()?.split('+').collect::<Vec<_>>()[..] else {
        return None;
    };
    Some([folders.next().unwrap_or_default(), app, cluster, name])
}

pub fn plan(
    files: &BTreeMap<String, Vec<u8>>,
    wanted: Option<&str>,
    plan: &mut Plan,
) -> Result<()> {
    let envs: BTreeSet<&str> = files.keys().filter_map(|path| Some(parts(path)?[0])).collect();
    let mut chosen = envs.iter().filter(|env| wanted.is_none_or(|it| it.eq_ignore_ascii_case(env)));
    let chosen = chosen.next().filter(|_| chosen.next().is_none());
    let chosen = chosen.with_context(|| {
        format!("the export has the environments {envs:?}; choose one with --env")
    })?;
    let (mut namespaces, mut public) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
    for (path, content) in files {
        match parts(path) {
            Some([env, ..]) if env != *chosen => {}
            // A namespace is in every cluster, and has no items where it was never released.
            Some(_) if content.is_empty() => {}
            Some([_, app, cluster, name]) => match serde_json::from_slice::<Vec<Item>>(content) {
                Ok(items) if items.iter().all(|item| item.key.is_empty()) => {}
                Ok(items) => drop(namespaces.insert((app, cluster, name), (path, items))),
                Err(error) => plan.leave_out(path, format!("it is not a list of items: {error}")),
            },
            None if path.ends_with(".appnamespace.metadata") => {
                match serde_json::from_slice(content) {
                    Ok(Declaration { app_id, name, format, is_public: true }) => {
                        let suffix = if format == "properties" { ".properties" } else { "" };
                        public.entry(app_id).or_default().push(name + suffix);
                    }
                    Ok(_) => {}
                    Err(error) => plan.leave_out(path, error),
                }
            }
            None if path.ends_with(".metadata") => {}
            None => plan.leave_out(path, "it is no part of Apollo's export"),
        }
    }
    for (&(app, cluster, name), (path, items)) in &namespaces {
        let is_properties = Format::of(name) == Format::Properties;
        if let Some((_, beneath)) =
            namespaces.get(&(app, DEFAULT, name)).filter(|_| cluster != DEFAULT)
        {
            let keys = beneath.iter().map(|item| &item.key).filter(|key| !key.is_empty());
            let added: Vec<_> = keys.filter(|key| items.iter().all(|it| it.key != **key)).collect();
            if !added.is_empty() {
                tracing::warn!(
                    "unlike in Apollo, {path:?} also gets these keys of `default`: {added:?}"
                );
            } else if !is_properties && Format::of(name) != Format::Text {
                tracing::warn!(
                    "unlike in Apollo, {path:?} also gets any keys that only `default` has"
                );
            }
        }
        let content = match is_properties {
            true => items.iter().map(line).collect(),
            false => items.iter().map(|item| &*item.value).collect::<String>(),
        };
        plan.put(path, (app, cluster, name), content.into_bytes());
    }
    public.retain(|owner, _| namespaces.keys().any(|(app, ..)| app == owner));
    let apps: BTreeSet<&str> = files.keys().filter_map(|path| Some(parts(path)?[1])).collect();
    apps.into_iter().for_each(|app| share(app, &public, plan));
    tracing::warn!("an export has unreleased edits too, and no gray rules, access keys or history");
    Ok(())
}

/// In Apollo any app may read any public namespace.
fn share(app: &str, public: &BTreeMap<String, Vec<String>>, plan: &mut Plan) {
    let own = Scope::new(app, DEFAULT).ok().and_then(|scope| plan.environments.get(&scope));
    let mut owners: Vec<_> = public.iter().filter(|(owner, _)| *owner != app).collect();
    owners.sort_by_key(|(_, names)| {
        !own.is_some_and(|own| names.iter().any(|it| own.contains_key(it)))
    });
    for (owner, _) in owners.split_off(owners.len().min(MAX_SHARED_APPS)) {
        plan.leave_out(
            app,
            format!("it can share {MAX_SHARED_APPS} apps, and {owner} is one more"),
        );
    }
    let lines: String =
        owners.iter().map(|(owner, names)| format!("{owner} {}\n", names.join(" "))).collect();
    if !lines.is_empty() {
        plan.put("public namespaces", (app, DEFAULT, SHARED_FILE), lines.into_bytes());
    }
}

fn line(Item { key, value, comment }: &Item) -> String {
    let escape = |text: &str, special: &str| -> String {
        let last = text.len().saturating_sub(1);
        let escape = |(offset, c): (usize, char)| match c {
            _ if c.is_control() => format!("\\u{:04x}", u32::from(c)),
            ' ' if offset == 0 || offset == last => "\\ ".to_owned(),
            _ if special.contains(c) => format!("\\{c}"),
            _ => c.to_string(),
        };
        text.char_indices().map(escape).collect()
    };
    let comments = comment.split(['\r', '\n']).filter(|line| !line.is_empty());
    let comments = comments.map(|line| format!("# {}\n", line.trim_start_matches(['#', ' '])));
    let entry =
        (!key.is_empty()).then(|| format!("{}={}\n", escape(key, "\\ =:#!"), escape(value, "\\")));
    comments.chain(entry).collect()
}
