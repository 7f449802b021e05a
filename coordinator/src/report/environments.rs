//! The environments, and how each differs from prod.

use std::collections::BTreeMap;

use mesh_state::{Ledger, PROD, Release};
use mesh_time::Millis;
use serde::Serialize;

use super::Time;

#[derive(Clone, Debug, Serialize)]
pub struct EnvironmentReport {
    pub name: String,
    /// Its first plan has not finished, so it has no views yet, and is not compared with prod.
    pub unfinished: bool,
    pub generation: u64,
    pub models: usize,
    pub updated_at: Time,
    pub expires_at: Option<Time>,
    /// How it differs from prod.
    pub added: Vec<String>,
    pub removed: Vec<String>,
    pub modified: Vec<String>,
}

/// Prod comes first.
pub fn environments(ledger: &Ledger) -> Vec<EnvironmentReport> {
    let mut reports = BTreeMap::new();
    for job in ledger.jobs.values() {
        let report = |release| unfinished(&job.environment, release, job.created_at);
        reports.extend(job.release.as_ref().map(|release| (&job.environment, report(release))));
    }
    let nothing = Release::default();
    let prod = ledger.prod().unwrap_or(&nothing);
    for (name, environment) in ledger.environments.iter().filter(|(_, environment)| !environment.retired) {
        let own = &environment.release;
        let only_in = |one: &Release, other: &Release| {
            one.models.keys().filter(|model| !other.models.contains_key(*model)).cloned().collect()
        };
        let differs = |model: &&String| {
            let identity = |release| {
                ledger.version_in(release, model).map(|version| (&version.fingerprint, &version.definition))
            };
            prod.models.contains_key(*model) && identity(own) != identity(prod)
        };
        let report = EnvironmentReport {
            unfinished: false,
            generation: own.generation,
            expires_at: environment.expires_at.map(Time),
            added: only_in(own, prod),
            removed: only_in(prod, own),
            modified: own.models.keys().filter(differs).cloned().collect(),
            ..unfinished(name, own, environment.updated_at)
        };
        reports.insert(name, report);
    }
    let mut reports: Vec<_> = reports.into_values().collect();
    reports.sort_by_key(|report| report.name != PROD);
    reports
}

fn unfinished(name: &str, release: &Release, updated_at: Millis) -> EnvironmentReport {
    EnvironmentReport {
        name: name.into(),
        unfinished: true,
        generation: 0,
        models: release.models.len(),
        updated_at: Time(updated_at),
        expires_at: None,
        added: Vec::new(),
        removed: Vec::new(),
        modified: Vec::new(),
    }
}
