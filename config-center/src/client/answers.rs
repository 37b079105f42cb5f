//! One instance's answers to releases, as receipts for its app and for each that it shares.

use std::collections::HashMap;
use std::sync::Arc;

use zabra_core::Client;

use crate::limits::MAX_COMMENT_BYTES;
use crate::receipt::Reporter;
use crate::snapshot::Layer;
use crate::{Receipt, Rejection, Running, Scope, Snapshot, Verdict, secret};

const CUT: &str = "[cut] ...";

#[derive(Default)]
pub struct Answers {
    /// The receipt of an instance that has judged nothing, once it is known who the instance is.
    pub blank: Option<Receipt>,
    pub reporters: HashMap<Scope, Reporter>,
    /// What the instance uses.
    pub running: Option<Snapshot>,
    /// What instances outside any canary use. One that starts in a canary may have had it.
    pub stable: Option<Snapshot>,
    /// The releases that the last rejection was put down to, while it stands.
    blamed: Vec<Arc<Layer>>,
    last_rejection: Option<(Snapshot, String)>,
}

impl Answers {
    pub fn apply(&mut self, client: &Client, snapshot: &Snapshot) {
        self.running = Some(snapshot.clone());
        self.blamed.clear();
        self.report(client, snapshot, None);
    }

    /// Gives the reason as it was reported, and the receipt for each app.
    pub fn reject(
        &mut self,
        client: &Client,
        snapshot: &Snapshot,
        reason: &str,
    ) -> (String, Vec<(Scope, Receipt)>) {
        // A program that fails may print what it still runs as well as what it was given.
        let secrets =
            self.running.iter().chain(&self.stable).chain([snapshot]).flat_map(Snapshot::secrets);
        let plain = anstream::adapter::strip_str(reason).to_string();
        let reason = end_of(secret::scrub(plain, secrets));
        self.blamed = self.suspects(snapshot);
        self.last_rejection = Some((snapshot.clone(), reason.clone()));
        let receipts = self.report(client, snapshot, Some(&reason));
        (reason, receipts)
    }

    /// A release that was blamed keeps the blame while it is out. Otherwise it falls on those that
    /// the instance does not run; for one that runs none, on the canaries.
    fn suspects(&self, snapshot: &Snapshot) -> Vec<Arc<Layer>> {
        let is_same = |a: &Layer, b: &Layer| a.scope == b.scope && a.files == b.files;
        let is_blamed = |layer: &Layer| self.blamed.iter().any(|it| is_same(it, layer));
        let still_stands = snapshot.layers().any(|layer| is_blamed(layer));
        let suspects = snapshot.layers().filter(|layer| match &self.running {
            _ if still_stands => is_blamed(layer),
            Some(running) => !running.layers().any(|it| is_same(it, layer)),
            None => layer.is_canary,
        });
        suspects.cloned().collect()
    }

    fn report(
        &mut self,
        client: &Client,
        snapshot: &Snapshot,
        reason: Option<&str>,
    ) -> Vec<(Scope, Receipt)> {
        let Some(blank) = &self.blank else { return Vec::new() };
        let verdict = if reason.is_some() { Verdict::Rejected } else { Verdict::Applied };
        let receipt = |part: Snapshot| {
            let scope = part.own.scope.clone();
            let same_part = |of: &Snapshot| of.by_app().find(|it| it.own.scope == scope);
            let running = self.running.as_ref().filter(|_| reason.is_some()).and_then(same_part);
            let last_rejection = self.last_rejection.as_ref().and_then(|(rejected, reason)| {
                let part = same_part(rejected)?;
                let (release, default_release) = (part.release(), part.default_release());
                Some(Rejection { release, default_release, reason: reason.clone() })
            });
            let receipt = Receipt {
                reason: reason.map(str::to_owned),
                running: running.map(|it| Running {
                    release: it.release(),
                    default_release: it.default_release(),
                }),
                blamed: self.blamed.iter().map(|layer| layer.scope.to_string()).collect(),
                last_rejection: last_rejection.filter(|_| reason.is_none()),
                ..blank.clone().on(&part, verdict)
            };
            (scope, receipt)
        };
        let receipts: Vec<_> = snapshot.by_app().map(receipt).collect();
        self.reporters.retain(|scope, _| receipts.iter().any(|(it, _)| it == scope));
        for (scope, receipt) in &receipts {
            let start = || Reporter::start(client, scope, vec![receipt.clone()]);
            self.reporters.entry(scope.clone()).or_insert_with(start).report(vec![receipt.clone()]);
        }
        receipts
    }
}

/// A program says last what went wrong.
fn end_of(text: String) -> String {
    if text.len() <= MAX_COMMENT_BYTES {
        return text;
    }
    [CUT, &text[text.ceil_char_boundary(text.len() + CUT.len() - MAX_COMMENT_BYTES)..]].concat()
}
