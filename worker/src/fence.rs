//! What a handle holds, and how a step that may still be running is settled from it.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use mesh_proto::{CallError, Evidence, Failure, FailureClass, Handle, Settled, Statement, Step, retry};
use mesh_sql::Dialect;
use serde::{Deserialize, Serialize};

use crate::engine::Writer;
use crate::gateway::Gateway;

/// Iceberg keeps snapshots at least this long, and markers are kept longer. After it, that there is
/// no evidence proves nothing.
const EVIDENCE_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
/// One call waits this long for a statement to end. Its caller then calls again.
const STOP_LIMIT: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct Fence {
    engine: serde_json::Value,
    /// Whether the engine's word on the fenced writes covers all that the step does.
    is_whole: bool,
    lookup: Option<Lookup>,
}

/// The step committed if the rows of `sql` hold `text`.
#[derive(Serialize, Deserialize)]
struct Lookup {
    sql: String,
    text: String,
    /// Seconds since 1970.
    expires: u64,
}

fn now() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

pub(crate) fn handle(
    gateway: &Gateway,
    step_id: &str,
    step: &Step,
    query_id: String,
    engine: serde_json::Value,
) -> Handle {
    let lookup = step.evidence.clone().map(|evidence| {
        let (sql, text) = match evidence {
            Evidence::Marker { table } => {
                let id = gateway.warehouse.dialect.string(step_id);
                (format!("SELECT step FROM {table} WHERE step = {id}"), step_id.to_owned())
            }
            Evidence::QueryIds { sql } => (sql, query_id.clone()),
            Evidence::Mentions { sql, text } => (sql, text),
        };
        Lookup { sql, text, expires: (now() + EVIDENCE_LIFETIME).as_secs() }
    });
    let is_fenced =
        |statement: &Statement| statement.writes() && !matches!(statement, Statement::Load { .. });
    let is_whole = gateway.warehouse.has_transactions() || step.statements.iter().all(is_fenced);
    Handle { query_id, fence: serde_json::json!(Fence { engine, is_whole, lookup }).to_string() }
}

pub(crate) async fn settle(
    gateway: &Arc<Gateway>,
    handle: &Handle,
    writer: Writer,
) -> Result<Settled, CallError> {
    let fence: Fence = mesh_proto::wire::decode(handle.fence.as_bytes())?;
    let stopped = tokio::time::timeout(STOP_LIMIT, gateway.engine.stop(fence.engine, writer)).await;
    let too_slow = |_| Err(Failure::new(FailureClass::Passing, "the engine may still run the statement"));
    let settled = stopped.unwrap_or_else(too_slow).map_err(|failure| gateway.redact(failure))?;
    match (settled, fence.lookup) {
        _ if !fence.is_whole => Ok(Settled::Unknown),
        (Settled::Unknown, Some(lookup)) => look_up(gateway, &lookup).await,
        _ => Ok(settled),
    }
}

async fn look_up(gateway: &Arc<Gateway>, lookup: &Lookup) -> Result<Settled, CallError> {
    let rows = match gateway.fetch_text(&lookup.sql).await {
        Err(CallError::Engine(Failure {
            class: FailureClass::Permanent | FailureClass::MissingTable,
            ..
        })) => {
            return Ok(Settled::Unknown);
        }
        rows => rows?,
    };
    Ok(if rows.iter().flatten().flatten().any(|cell| cell.contains(&lookup.text)) {
        Settled::Committed
    } else if now().as_secs() < lookup.expires {
        Settled::Stopped
    } else {
        Settled::Unknown
    })
}

/// Creates the step's marker table, if it has one, and drops old markers. Once a table is enough.
pub(crate) async fn ready_markers(gateway: &Arc<Gateway>, step: &Step) -> Result<(), CallError> {
    let Some(Evidence::Marker { table }) = &step.evidence else { return Ok(()) };
    let mut known = gateway.marker_tables.lock().await;
    if !known.contains(table) {
        let sql = format!(
            "CREATE TABLE IF NOT EXISTS {table} (step TEXT, written BIGINT); DELETE FROM {table} WHERE written < {}",
            now().saturating_sub(2 * EVIDENCE_LIFETIME).as_secs()
        );
        // Another worker may be creating it too.
        let is_passing = |error: &CallError| match error {
            CallError::Engine(failure) => {
                failure.class == FailureClass::Passing || failure.message.contains("42P07")
            }
            _ => false,
        };
        retry::while_passing(Duration::from_secs(10), is_passing, || gateway.fetch_text(&sql)).await?;
        known.insert(table.clone());
    }
    Ok(())
}

/// The statement that leaves the step's marker, if it has one.
pub(crate) fn marker(dialect: Dialect, step_id: &str, step: &Step) -> Option<String> {
    let Some(Evidence::Marker { table }) = &step.evidence else { return None };
    Some(format!("INSERT INTO {table} VALUES ({}, {})", dialect.string(step_id), now().as_secs()))
}
