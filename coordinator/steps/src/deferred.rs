//! Time-range batches that are audited and published together, where each statement is dear.

use mesh_proto::{Finding, Step, StepResult};
use mesh_sql::{Dialect, TableName};
use mesh_time::{Range, Unit};
use serde::{Deserialize, Serialize};

use crate::audit::Audited;
use crate::change::Change;
use crate::columns::base_type;
use crate::write::publish;
use crate::{Batch, Result, Target, audit, hooks, join};

/// By default, Trino fails a statement that writes more partitions.
const MAX_PARTITIONS: u64 = 100;

/// A batch that is written, and not yet audited or published.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deferred {
    #[serde(flatten)]
    own: Audited,
    /// Where its rows wait, unless they are in the table already.
    staging: Option<TableName>,
    partitioned_by: Vec<String>,
    session: Vec<(String, String)>,
}

impl Deferred {
    pub(crate) fn new(target: &Target, batch: &Batch, staging: Option<TableName>) -> Result<Deferred> {
        let this = match &staging {
            Some(table) => table.sql(target.dialect()),
            None => audit::stored(target, &target.sql(), batch.range)?,
        };
        Ok(Deferred {
            own: Audited { range: batch.range, audits: (batch.audits)(&this)? },
            staging,
            partitioned_by: batch.rendered.partitioned_by.clone(),
            session: hooks::session_properties(target.dialect(), batch.rendered),
        })
    }
}

/// The steps that audit all the batches. A step runs only if the one before it has a finding. Give the
/// last result to [`verdicts`].
pub fn audit_together(target: &Target, batches: &[&Deferred]) -> Result<Vec<Step>> {
    let audited: Vec<&Audited> = batches.iter().map(|batch| &batch.own).collect();
    let mut each = audit::one_by_one(target, &audited, |_| true)?;
    if each.is_empty() {
        return Ok(Vec::new());
    }
    // One batch's failure must not end the step for the others.
    each.iter_mut().for_each(|audit| audit.blocking = false);
    let screen = Some(audit::screen(target, &audited)?).filter(|screen| 2 * screen.len() < each.len());
    let (direct, staged): (Vec<&Deferred>, Vec<&Deferred>) =
        batches.iter().partition(|batch| batch.staging.is_none());
    let mut parts = Vec::new();
    if !staged.is_empty() {
        parts.push(staged_rows(target, &staged));
    }
    if !direct.is_empty() {
        parts.push(audit::rows_within(target, &ranges(&direct))?);
    }
    let rows = format!("({})", parts.join("\nUNION ALL\n"));
    let step = |audits: Vec<_>| {
        let checks = audit::check_batches(target, &rows, &ranges(batches), &audits)?;
        Ok(Step { session: batches[0].session.clone(), ..target.step("audit", checks) })
    };
    screen.into_iter().chain([each]).map(step).collect()
}

/// Each batch's findings, as if it had been audited alone.
pub fn verdicts(batches: &[&Deferred], result: &StepResult) -> Vec<Vec<Finding>> {
    let mut first = 0;
    let of_batch = |batch: &&Deferred| {
        let own = |finding: &Finding| {
            let position = finding.position.checked_sub(first)?;
            Some(Finding { position, blocking: batch.own.audits.get(position)?.blocking, ..finding.clone() })
        };
        let findings = result.findings.iter().filter_map(own).collect();
        first += batch.own.audits.len();
        findings
    };
    batches.iter().map(of_batch).collect()
}

/// Moves the staged batches into the table, in as few commits as the engine allows. The steps can be
/// repeated.
pub fn publish_together(target: &Target, batches: &[&Deferred]) -> Result<Vec<Step>> {
    let staged: Vec<&Deferred> = batches.iter().copied().filter(|batch| batch.staging.is_some()).collect();
    let mut steps = Vec::new();
    let mut open = 0;
    let fit_together = |previous: &&Deferred, next: &&Deferred| {
        open += most_partitions(target, previous);
        let fits = open + most_partitions(target, next) <= MAX_PARTITIONS;
        open *= u64::from(fits);
        fits
    };
    for group in staged.chunk_by(fit_together) {
        let change = Change::Replace(audit::merged(group.iter().map(|batch| batch.own.range)));
        for mut step in publish(target, &group[0].partitioned_by, &change, &staged_rows(target, group))? {
            step.session.splice(..0, group[0].session.clone());
            steps.push(step);
        }
    }
    Ok(steps)
}

/// The most partitions that a batch writes. Where that is not known, it is published alone.
fn most_partitions(target: &Target, batch: &Deferred) -> u64 {
    let Ok(Some(time)) = target.time_column() else { return MAX_PARTITIONS };
    let is_by_day = |partition: &String| {
        let function = partition.split_once('(').map(|(name, _)| name.trim().to_lowercase());
        let is_coarse = function.map_or(!base_type(&time.data_type).starts_with("timestamp"), |name| {
            ["day", "month", "year"].contains(&name.trim_end_matches('s'))
        });
        is_coarse && target.mentions(partition, time)
    };
    match target.partitions(&batch.partitioned_by) {
        _ if target.dialect() != Dialect::Trino => 0,
        Ok(partitions) if partitions.is_empty() => 0,
        Ok(partitions) if partitions.iter().all(is_by_day) => {
            target.model.unit.min(Unit::Day).count(batch.own.range)
        }
        _ => MAX_PARTITIONS,
    }
}

fn staged_rows(target: &Target, batches: &[&Deferred]) -> String {
    let tables = batches.iter().flat_map(|batch| &batch.staging);
    join(tables, "\nUNION ALL\n", |table| target.select(&table.sql(target.dialect())))
}

fn ranges(batches: &[&Deferred]) -> Vec<Range> {
    batches.iter().map(|batch| batch.own.range).collect()
}
