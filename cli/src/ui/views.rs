//! What the page reads of the state: the same reports that the commands print.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use axum::extract::{Query, State};
use mesh_coordinator::report::{self, BatchReport, Stage};
use mesh_state::{BatchId, Ledger};
use serde::Deserialize;
use serde_json::json;

use super::{Answer, Shared};

const MOST_LISTED: usize = 100;
const MOST_FAILURES_ON_BOARD: usize = 5;
const MOST_RECENT_BATCHES: usize = 500;

fn open_batches(ledger: &Ledger) -> impl Iterator<Item = BatchReport> {
    ledger.batches().map(|(table, batch)| BatchReport::open(ledger, table, batch))
}

/// Asked for every second. With no state to be had, the files can still be shown.
pub async fn summary(State(app): Shared) -> Answer {
    let mut session = app.session.lock().await;
    let state_error = session.refresh().await.err().map(|error| error.to_string());
    let (revision, ledger) = (session.state().revision(), session.ledger());
    let live = ledger.environments.iter().filter(|(_, environment)| !environment.retired);
    let generations: BTreeMap<_, _> =
        live.map(|(name, environment)| (name, environment.release.generation)).collect();
    let planned = ledger.jobs.values().filter(|job| job.release.is_some()).map(|job| &job.environment);
    let environments: BTreeSet<_> =
        generations.keys().copied().chain(planned).chain([&app.default_environment]).collect();
    let named =
        session.config.roots.first().map(|root| root.project.as_str()).filter(|name| !name.is_empty());
    Ok(Json(json!({
        "project": named.or(session.config.root.file_name().and_then(|name| name.to_str())),
        "environment": app.default_environment,
        "environments": environments,
        "generations": generations,
        "revision": revision,
        "jobs": ledger.jobs.values().count(),
        "running": ledger.batches().filter(|(_, batch)| batch.running().is_some()).count(),
        "failed": ledger.batches().filter(|(_, batch)| batch.fault().is_some()).count(),
        "notices": app.background.notices(),
        "state_error": state_error,
    })))
}

#[derive(Deserialize)]
pub struct OfEnvironment {
    env: String,
}

pub async fn board(State(app): Shared, Query(OfEnvironment { env }): Query<OfEnvironment>) -> Answer {
    let (session, now) = (app.session().await?, mesh_time::now());
    let (ledger, rows) = (session.ledger(), report::board(session.ledger(), &env, now));
    let shown: BTreeSet<BatchId> = rows.iter().flat_map(|row| &row.batches).map(|batch| batch.id).collect();
    let is_here = |batch: &BatchReport| {
        shown.contains(&batch.id)
            || batch.job.and_then(|job| ledger.jobs.get(&job)).is_some_and(|job| job.environment == env)
    };
    let failed: Vec<_> = open_batches(ledger).filter(BatchReport::has_failed).filter(is_here).collect();
    Ok(Json(json!({
        "now": now,
        "rows": rows,
        "failed_count": failed.len(),
        "failed": failed[..failed.len().min(MOST_FAILURES_ON_BOARD)],
    })))
}

#[derive(Deserialize)]
pub struct OfBatch {
    id: BatchId,
}

pub async fn batch(State(app): Shared, Query(OfBatch { id }): Query<OfBatch>) -> Answer {
    let session = app.session().await?;
    let open = open_batches(session.ledger()).find(|batch| batch.id == id);
    let attempts = match report::logs(&*session.store(), id).await {
        Err(mesh_coordinator::Error::Usage(_)) if open.is_some() => Vec::new(),
        attempts => attempts?,
    };
    Ok(Json(json!({"open": open, "attempts": attempts})))
}

#[derive(Deserialize)]
pub struct OfModel {
    model: String,
}

pub async fn batches(State(app): Shared, Query(OfModel { model }): Query<OfModel>) -> Answer {
    let session = app.session().await?;
    Ok(Json(json!(
        report::batches(session.ledger(), &*session.store(), Some(&model), false, MOST_RECENT_BATCHES)
            .await?
    )))
}

pub async fn jobs(State(app): Shared) -> Answer {
    let session = app.session().await?;
    let ledger = session.ledger();
    let is_running = |batch: &BatchReport| matches!(batch.state, Stage::Running | Stage::Written);
    Ok(Json(json!({
        "jobs": report::jobs(ledger, session.slots()),
        "running": open_batches(ledger).filter(is_running).take(MOST_LISTED).collect::<Vec<_>>(),
        "failed": open_batches(ledger).filter(BatchReport::has_failed).take(MOST_LISTED).collect::<Vec<_>>(),
        "events": report::events(&*session.store(), MOST_LISTED / 4).await?,
    })))
}

/// Those that this process was given, and those that any coordinator is using.
pub async fn workers(State(app): Shared) -> Answer {
    let session = app.session().await?;
    let dialled = session.ledger().coordinators.values().flat_map(|coordinator| &coordinator.workers);
    let names: Vec<_> =
        dialled.chain(&app.context.workers).cloned().collect::<BTreeSet<_>>().into_iter().collect();
    let workers = app.context.dial(&session.config, &names)?;
    drop(session);
    Ok(Json(if names.is_empty() { json!([]) } else { json!(workers.survey().await) }))
}

pub async fn environments(State(app): Shared) -> Answer {
    Ok(Json(json!(report::environments(app.session().await?.ledger()))))
}
