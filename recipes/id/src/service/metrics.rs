//! What the service tells Prometheus.

use std::time::UNIX_EPOCH;

use axum::http::StatusCode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::generators::Kind;
use crate::Layout;

type Labels = Vec<(&'static str, String)>;

pub(super) struct Metrics {
    pub registry: Registry,
    issued: Family<Labels, Counter>,
    refused: Family<Labels, Counter>,
    ends: Family<Labels, Gauge>,
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("zabra_id");
        let (issued, refused, ends) = (Family::default(), Family::default(), Family::default());
        registry.register("issued", "IDs given out", issued.clone());
        registry.register("refused", "Requests refused, by HTTP status", refused.clone());
        registry.register("end_timestamp_seconds", "When the time bits run out", ends.clone());
        Self { registry, issued, refused, ends }
    }

    /// Starts reporting on a name, and gives its count of IDs.
    pub fn add_name(&self, kind: Kind, name: &str, layout: Option<Layout>) -> Counter {
        let labels = vec![("kind", kind.name().to_owned()), ("name", name.to_owned())];
        if let Some(layout) = layout {
            let end = layout.end().duration_since(UNIX_EPOCH).unwrap_or_default();
            self.ends.get_or_create(&labels).set(end.as_secs().cast_signed());
        }
        self.issued.get_or_create(&labels).clone()
    }

    pub fn count_refusal(&self, status: StatusCode) {
        self.refused.get_or_create(&vec![("status", status.as_str().to_owned())]).inc();
    }
}
