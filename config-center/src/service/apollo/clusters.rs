//! The environments that an Apollo client's cluster and data centre stand for.
//!
//! As in Apollo, a namespace is looked for in the cluster, then in the data centre, then in
//! `default`, and each app that is shared goes through that search by itself.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Deserialize;

use crate::service::failure::Reply;
use crate::service::feeds::Served;
use crate::service::{Caller, Shared};
use crate::shared::shares_of;
use crate::snapshot::Layer;
use crate::{Instance, Keys, Right, Scope, Snapshot};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Region {
    data_center: Option<String>,
}

pub struct Clusters {
    /// The app's cluster, and its data centre if that has a release.
    own: Vec<Arc<Served>>,
    /// The same of shared apps, where that may not be what the app's own states share.
    public: Vec<Arc<Served>>,
    /// Whether they hold every release made before they were read.
    pub is_fresh: bool,
}

pub struct Found {
    pub file: String,
    pub snapshot: Snapshot,
    /// The state that has all of it, if one does.
    pub state: Option<Arc<Served>>,
}

impl Clusters {
    pub async fn read(
        shared: &Shared,
        caller: &Caller,
        cluster: &Scope,
        region: Region,
    ) -> Reply<Self> {
        let (state, is_fresh) = shared.feeds().latest_in_any_case(cluster).await?;
        caller.require(Right::Read, state.scope())?;
        let mut clusters = Self { own: vec![state], public: Vec::new(), is_fresh };
        let centre = region.data_center.filter(|name| name != cluster.env());
        if centre.is_some() || !clusters.own[0].shared.is_empty() {
            Box::pin(clusters.add_others(shared, caller, cluster, centre.as_deref())).await?;
        }
        Ok(clusters)
    }

    async fn add_others(
        &mut self,
        shared: &Shared,
        caller: &Caller,
        cluster: &Scope,
        centre: Option<&str>,
    ) -> Reply<()> {
        let first = self.own[0].clone();
        let apps: BTreeSet<&str> = first.shared.keys().map(Scope::app).collect();
        let mut wanted = vec![(first.scope().app(), centre)];
        for app in apps {
            let has_cluster = |(scope, it): (&Scope, &Arc<crate::feed::LoadedHead>)| {
                scope.app() == app
                    && scope.env() == cluster.env()
                    && it.head.environment.latest() > 0
            };
            if centre.is_some() || !first.shared.iter().any(has_cluster) {
                wanted.extend([(app, Some(cluster.env())), (app, centre)]);
            }
        }
        for (app, env) in wanted {
            let scope = env.and_then(|env| Scope::new(app, env).ok());
            let Some(scope) = scope.filter(|scope| !scope.is_default()) else { continue };
            let (state, is_fresh) = shared.feeds().latest_in_any_case(&scope).await?;
            self.is_fresh &= is_fresh;
            if state.own.head.environment.latest() > 0 {
                caller.require(Right::Read, state.scope())?;
                if app == first.scope().app() {
                    self.own.push(state)
                } else {
                    self.public.push(state)
                }
            }
        }
        Ok(())
    }

    pub fn states(&self) -> impl Iterator<Item = &Arc<Served>> {
        self.own.iter().chain(&self.public)
    }

    /// The first file with one of the names `wanted`, or else with one in another case.
    pub fn find(
        &self,
        wanted: &[String],
        caller: &Caller,
        instance: &Instance,
        keys: &Keys,
    ) -> Reply<Option<Found>> {
        let is_wanted = |name: &str| wanted.iter().any(|it| it.eq_ignore_ascii_case(name));
        let has_it = |layer: &Layer| layer.files.keys().any(|name| is_wanted(name));
        let overrides = |state: &&Arc<Served>| {
            !state.scope().is_default() && has_it(&state.own.layer_for(Some(instance)))
        };
        let state = self.own.iter().find(overrides).unwrap_or(&self.own[0]);
        let mut snapshot = state.snapshot_for(caller, Right::Read, instance, keys)?;
        if !self.public.is_empty() {
            for share in shares_of(&snapshot.own, snapshot.base.as_deref()) {
                let app = share.scope.app();
                let mut public = self.public.iter().filter(|it| it.scope().app() == app);
                let Some(public) = public.find(overrides) else { continue };
                let layers = &mut snapshot.shared;
                layers.retain(|it| it.scope.app() != app || it.scope.is_default());
                let above = layers.iter().position(|it| it.scope.app() == app).map_or(0, |n| n + 1);
                layers.insert(above, share.take(&public.own.layer_for(Some(instance))));
            }
        }
        let names = snapshot.names();
        let exact = wanted.iter().find_map(|wanted| names.iter().find(|name| *name == wanted));
        let file =
            exact.or_else(|| names.iter().find(|name| is_wanted(name))).map(|it| (*it).to_owned());
        let state = self.public.is_empty().then(|| state.clone());
        Ok(file.map(|file| Found { file, snapshot, state }))
    }
}
