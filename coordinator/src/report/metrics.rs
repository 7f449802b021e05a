//! Prometheus metrics, read from state.

use mesh_state::Ledger;
use mesh_time::Millis;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use super::{Condition, JobReport, Stage, Status, Time, status};

type ByModel = Family<[(&'static str, String); 2], Gauge>;

/// The OpenMetrics text for one environment at `now`.
pub fn metrics(ledger: &Ledger, environment: &str, now: Millis) -> String {
    // Before the first plan there are no models, which is no outage.
    let empty = || Status {
        environment: environment.into(),
        now: Time(now),
        jobs: Vec::new(),
        running: Vec::new(),
        failed: Vec::new(),
        models: Vec::new(),
    };
    let (status, totals) = (status(ledger, environment, now, 1).unwrap_or_else(|_| empty()), ledger.totals());
    let owed = |job: &JobReport| job.batches_total - job.batches_done;
    let mut registry = Registry::with_prefix("mesh");
    let unsettled = status.failed.iter().filter(|batch| batch.state == Stage::Unsettled).count() as u64;
    for (name, help, value) in [
        ("backlog_batches", "Batches that jobs owe", status.jobs.iter().map(owed).sum()),
        (
            "attended_backlog_batches",
            "The part of them that a coordinator works on now",
            status.jobs.iter().filter(|job| job.state == "running").map(owed).sum(),
        ),
        ("running_batches", "Batches that hold a lease", status.running.len() as u64),
        ("failed_batches", "Batches that wait for a retry", status.failed.len() as u64 - unsettled),
        ("unsettled_batches", "Batches that wait for `mesh resolve`", unsettled),
        (
            "abandoned_jobs",
            "Jobs that no coordinator works on",
            status.jobs.iter().filter(|job| job.state == "abandoned").count() as u64,
        ),
    ] {
        registry.register(name, help, ConstGauge::new(value as i64));
    }
    for (name, help, value) in [
        ("batches", "Batches that were finished", totals.batches as f64),
        ("batch_seconds", "Time from claim to completion of those batches", totals.batch_millis as f64 / 1e3),
        ("retries", "Attempts that ended with a passing error", totals.retries as f64),
        ("failures", "Attempts that failed their batch", totals.failures as f64),
        ("take_overs", "Attempts taken over from an expired coordinator", totals.take_overs as f64),
    ] {
        registry.register(name, help, ConstCounter::new(value));
    }
    let (lag, backlog, failed) = (ByModel::default(), ByModel::default(), ByModel::default());
    for model in &status.models {
        let name = model.model.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let labels = [("environment", environment.to_string()), ("model", name)];
        lag.get_or_create(&labels).set(model.lag_ms / 1_000);
        backlog.get_or_create(&labels).set(model.batches_left as i64);
        failed.get_or_create(&labels).set((model.state == Condition::Failed).into());
    }
    registry.register(
        "model_lag_seconds",
        "From the first interval that is due and not done, to the last that is due",
        lag,
    );
    registry.register("model_backlog_batches", "Batches that the model owes", backlog);
    registry.register("model_failed", "1 if a batch of the model has failed", failed);
    let mut text = String::new();
    encode(&mut text, &registry).expect("a string takes any text");
    text
}
