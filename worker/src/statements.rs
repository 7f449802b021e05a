//! Runs a step's statements in its session. This is the same for every engine.

use std::sync::Arc;

use futures::TryStreamExt;
use mesh_proto::rows::to_text;
use mesh_proto::{Audit, Failure, FailureClass, Finding, LoadSource, Statement, Step, StepResult, Upload};
use mesh_sql::{Column, TableName};

use crate::engine::{Result, Session};
use crate::fence;
use crate::gateway::Gateway;

/// A sample is for reading, and is kept in state.
const MAX_SAMPLE_CELL_BYTES: usize = 300;
/// Small batches are put together, since each insert has a cost of its own.
const ROWS_PER_INSERT: usize = 16_384;

pub(crate) struct Run<'a> {
    pub gateway: &'a Arc<Gateway>,
    pub session: &'a mut dyn Session,
    pub upload: Option<Upload>,
}

/// The comment that names a step in the engine's query log.
pub(crate) fn comment(step: &Step) -> String {
    let mut text = format!("mesh {}", step.label);
    text.extend(step.tags.iter().map(|(key, value)| format!(" {key}={value}")));
    format!("/* {} */ ", text.replace(|c: char| !c.is_alphanumeric() && !" =._-:".contains(c), "_"))
}

impl Run<'_> {
    pub async fn step(mut self, step_id: &str, step: &Step) -> StepResult {
        let mut result = StepResult::default();
        let mut has_written = false;
        if let Err(mut failure) = self.statements(step_id, step, &mut result, &mut has_written).await {
            failure.settled = !step.writes() || (failure.settled && !has_written);
            result.failure = Some(self.gateway.redact(failure));
        }
        result
    }

    async fn statements(
        &mut self,
        step_id: &str,
        step: &Step,
        result: &mut StepResult,
        has_written: &mut bool,
    ) -> Result<()> {
        let warehouse = &self.gateway.warehouse;
        let mut audits_seen = 0;
        for statement in &step.statements {
            // Without a transaction, a load commits as it goes.
            let is_kept = statement.writes() && !warehouse.has_transactions();
            *has_written |= is_kept && matches!(statement, Statement::Load { .. });
            match statement {
                Statement::Execute(sql) | Statement::User(sql) => self.session.execute(sql).await?,
                Statement::FirstOf(choices) => self.first_of(choices).await?,
                Statement::Query(sql) => result.rows.extend(self.session.query(sql).await?.rows),
                Statement::Load { table, columns, source } => self.load(table, columns, source).await?,
                Statement::Check { sql, audits } => {
                    result.findings.extend(self.check(sql, audits, audits_seen).await?);
                    audits_seen += audits.len();
                    if result.is_blocked() {
                        return Ok(());
                    }
                }
            }
            let is_setting = matches!(statement, Statement::User(sql) if is_kept && mesh_proto::only_changes_session(sql, warehouse.dialect));
            *has_written |= is_kept && !is_setting;
        }
        if let Some(marker) = fence::marker(warehouse.dialect, step_id, step) {
            self.session.execute(&marker).await?;
        }
        self.session.commit().await
    }

    async fn first_of(&mut self, choices: &[String]) -> Result<()> {
        let mut outcome = Ok(());
        for sql in choices {
            outcome = self.session.execute(sql).await;
            if !outcome.as_ref().is_err_and(|failure| failure.settled) {
                break;
            }
        }
        outcome
    }

    async fn check(&mut self, sql: &str, audits: &[Audit], first_position: usize) -> Result<Vec<Finding>> {
        let cells = self.session.query(sql).await?.rows.concat();
        let counts: Option<Vec<u64>> = cells.iter().map(|cell| cell.as_ref()?.parse().ok()).collect();
        let counts = counts.filter(|counts| counts.len() == audits.len());
        let counts = counts
            .ok_or_else(|| Failure::permanent("the audit query did not give one count for each audit"))?;
        let mut findings = Vec::new();
        for (index, (audit, count)) in
            audits.iter().zip(counts).enumerate().filter(|(_, (_, count))| *count > 0)
        {
            let mut sample = self.session.query(&audit.sample).await?;
            for cell in sample.rows.iter_mut().flatten().flatten() {
                cell.truncate(cell.floor_char_boundary(MAX_SAMPLE_CELL_BYTES));
            }
            findings.push(Finding {
                audit: audit.name.clone(),
                position: first_position + index,
                blocking: audit.blocking,
                count,
                columns: sample.columns,
                sample: sample.rows,
            });
        }
        Ok(findings)
    }

    async fn load(&mut self, table: &TableName, columns: &[Column], source: &LoadSource) -> Result<()> {
        // Nothing has committed yet, or only into a table that is private to the attempt.
        let unsent = |failure| Failure { settled: true, ..failure };
        let mut batches = match source {
            LoadSource::Uploaded => {
                let lost = || unsent(Failure::new(FailureClass::Cancelled, "the step's rows were not sent"));
                self.upload.take().ok_or_else(lost)?
            }
            LoadSource::Python(call) => crate::python::rows(call, self.gateway.clone()),
        };
        let mut rows = Vec::new();
        while let Some(batch) = batches.try_next().await.map_err(|error| unsent(upload_failure(error)))? {
            if batch.num_columns() != columns.len() {
                let cause = format!(
                    "the rows have {} columns, and {table} takes {}",
                    batch.num_columns(),
                    columns.len()
                );
                return Err(unsent(Failure::permanent(cause)));
            }
            rows.extend(to_text(&batch)?);
            if rows.len() >= ROWS_PER_INSERT {
                self.session.insert(table, columns, std::mem::take(&mut rows)).await?;
            }
        }
        if rows.is_empty() { Ok(()) } else { self.session.insert(table, columns, rows).await }
    }
}

fn upload_failure(error: arrow::error::ArrowError) -> Failure {
    match error {
        arrow::error::ArrowError::IpcError(cause) => Failure::new(FailureClass::Passing, cause),
        arrow::error::ArrowError::ExternalError(cause) => Failure::permanent(cause.to_string()),
        other => other.into(),
    }
}
