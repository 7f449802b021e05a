//! A worker's Prometheus metrics.

use std::time::Duration;

use mesh_proto::{FailureClass, Settled, StepResult};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type Labels = Vec<(&'static str, String)>;

pub(crate) struct Metrics {
    registry: Registry,
    steps: Family<Labels, Counter>,
    seconds: Family<Labels, Histogram, fn() -> Histogram>,
    settles: Family<Labels, Counter>,
    running: Gauge,
    pub busy: Counter,
    pub wrong_tokens: Counter,
}

impl Metrics {
    pub fn new(capacity: usize) -> Metrics {
        let mut metrics = Metrics {
            registry: Registry::default(),
            steps: Family::default(),
            seconds: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.01, 4.0, 11))),
            settles: Family::default(),
            running: Gauge::default(),
            busy: Counter::default(),
            wrong_tokens: Counter::default(),
        };
        let slots: Gauge = Gauge::default();
        slots.set(capacity as i64);
        let registry = metrics.registry.sub_registry_with_prefix("mesh_worker");
        registry.register("steps", "Steps that have ended", metrics.steps.clone());
        registry.register("step_seconds", "How long steps ran", metrics.seconds.clone());
        registry.register(
            "settles",
            "Steps that were stopped or looked up for a coordinator",
            metrics.settles.clone(),
        );
        registry.register("running", "Steps that hold a slot", metrics.running.clone());
        registry.register("capacity", "Slots", slots);
        registry.register("busy", "Steps turned away for want of a slot", metrics.busy.clone());
        registry.register("wrong_tokens", "Calls refused for their token", metrics.wrong_tokens.clone());
        metrics
    }

    pub fn step_ended(&self, label: &str, result: &StepResult, took: Duration) {
        let outcome = match result.failure.as_ref().map(|failure| failure.class) {
            None if result.is_blocked() => "audit_failed",
            None => "ok",
            Some(FailureClass::Permanent | FailureClass::MissingTable) => "failed",
            Some(FailureClass::Passing) => "passing_error",
            Some(FailureClass::Cancelled) => "cancelled",
            Some(FailureClass::EngineDown) => "engine_down",
        };
        let step = ("step", label.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
        self.seconds.get_or_create(&vec![step.clone()]).observe(took.as_secs_f64());
        self.steps.get_or_create(&vec![step, ("outcome", outcome.to_owned())]).inc();
    }

    pub fn settled(&self, settled: Settled) {
        self.settles.get_or_create(&vec![("outcome", format!("{settled:?}").to_lowercase())]).inc();
    }

    pub fn encode(&self, running: usize) -> String {
        self.running.set(running as i64);
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .expect("a String takes any text");
        text
    }
}
