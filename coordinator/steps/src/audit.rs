//! Audits, many to a query.

use std::collections::BTreeSet;

use mesh_project::RenderedAudit;
use mesh_proto::{Audit, Statement, Step};
use mesh_sql::tokenize;
use mesh_time::{Range, RangeSet};
use serde::{Deserialize, Serialize};

use crate::change::{Old, derived};
use crate::{Audits, Result, Target, join};

const SAMPLE_ROWS: usize = 5;
/// Each subquery adds stages to a Trino query, which may have only so many.
const MAX_SUBQUERIES: usize = 12;

/// A read-only step that audits what the table holds in a range.
pub fn audit(target: &Target, range: Range, audits: Audits) -> Result<Option<Step>> {
    let checks = checks(target, &stored(target, &target.sql(), range)?, audits)?;
    Ok((!checks.is_empty()).then(|| target.step("audit", checks)))
}

/// What a batch's audits read in `table`: its range, or all of it for other kinds.
pub(crate) fn stored(target: &Target, table: &str, range: Range) -> Result<String> {
    let in_range = target.in_range(range, |column| target.ident(column))?;
    Ok(in_range.map_or(table.to_owned(), |condition| format!("(SELECT * FROM {table} WHERE {condition})")))
}

/// The statements that run a model's audits on `this`.
pub(crate) fn checks(target: &Target, this: &str, audits: Audits) -> Result<Vec<Statement>> {
    if target.model.audits.is_empty() {
        return Ok(Vec::new());
    }
    Ok(check_statements(target, this, "", &audits(this)?))
}

/// One batch's audits, to be run with those of others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Audited {
    pub range: Range,
    pub audits: Vec<RenderedAudit>,
}

/// The audits that `keep` chooses, each with a row condition that holds only for its own batch's rows.
pub(crate) fn one_by_one(
    target: &Target,
    batches: &[&Audited],
    keep: impl Fn(&RenderedAudit) -> bool,
) -> Result<Vec<RenderedAudit>> {
    let mut audits = Vec::new();
    for batch in batches {
        let in_range = in_range(target, batch.range)?;
        audits.extend(batch.audits.iter().filter(|audit| keep(audit)).map(|audit| RenderedAudit {
            row_condition:
                audit.row_condition.as_ref().map(|condition| format!("{in_range} AND ({condition}\n)")),
            ..audit.clone()
        }));
    }
    Ok(audits)
}

/// Audits that tell only whether any of the batches has a finding, and so all block. A condition that
/// all have is counted once, which an engine plans far sooner than a count for each batch.
pub(crate) fn screen(target: &Target, batches: &[&Audited]) -> Result<Vec<RenderedAudit>> {
    let same =
        |a: &RenderedAudit, b: &RenderedAudit| a.row_condition == b.row_condition && a.ranks == b.ranks;
    let in_all = |audit: &&RenderedAudit| {
        shares_scan(target, audit)
            && batches.iter().all(|batch| batch.audits.iter().any(|other| same(audit, other)))
    };
    let mut audits: Vec<RenderedAudit> = batches[0].audits.iter().filter(in_all).cloned().collect();
    audits.extend(one_by_one(target, batches, |audit| !audits.iter().any(|common| same(audit, common)))?);
    audits.iter_mut().for_each(|audit| audit.blocking = true);
    Ok(audits)
}

/// A query for the table's rows in these ranges.
pub(crate) fn rows_within(target: &Target, ranges: &[Range]) -> Result<String> {
    let condition = merged(ranges.iter().copied()).condition(target, "target", "")?;
    Ok(format!("{} AS target WHERE {condition}", target.select(&target.sql())))
}

/// Adjacent ranges become one, which keeps conditions short.
pub(crate) fn merged(ranges: impl Iterator<Item = Range>) -> Old {
    Old::Ranges(ranges.collect::<RangeSet>().iter().collect())
}

/// The statements that run audits on `rows`, which holds the batches of these ranges.
pub(crate) fn check_batches(
    target: &Target,
    rows: &str,
    ranges: &[Range],
    audits: &[RenderedAudit],
) -> Result<Vec<Statement>> {
    let case = |(at, range): (usize, &Range)| Ok(format!("WHEN {} THEN {at}", in_range(target, *range)?));
    let cases = ranges.iter().enumerate().map(case).collect::<Result<Vec<_>>>()?.join(" ");
    Ok(check_statements(target, rows, &format!("CASE {cases} END, "), audits))
}

fn in_range(target: &Target, range: Range) -> Result<String> {
    Ok(target.in_range(range, |column| target.ident(column))?.unwrap_or_default())
}

/// Whether the audit can be counted in a scan that it shares with others.
pub(crate) fn shares_scan(target: &Target, audit: &RenderedAudit) -> bool {
    let has_subquery =
        |sql| tokenize(sql, target.dialect()).map_or(true, |all| all.iter().any(|token| token.is("select")));
    audit.row_condition.as_ref().is_some_and(|condition| !has_subquery(condition))
}

/// Counts the failing rows of `audits`, in their order. Their row conditions are on `this`.
/// Where that holds several batches, `batch` is an expression that tells them apart, and a comma.
fn check_statements(target: &Target, this: &str, batch: &str, audits: &[RenderedAudit]) -> Vec<Statement> {
    let mut subqueries = 0;
    let is_full = |audit: &RenderedAudit| {
        let is_subquery = !shares_scan(target, audit);
        subqueries += usize::from(is_subquery);
        is_subquery && subqueries % MAX_SUBQUERIES == 0
    };
    audits.split_inclusive(is_full).map(|audits| check(target, this, batch, audits)).collect()
}

fn check(target: &Target, this: &str, batch: &str, audits: &[RenderedAudit]) -> Statement {
    let (scanned, others): (Vec<_>, Vec<_>) =
        audits.iter().enumerate().partition(|(_, audit)| shares_scan(target, audit));
    let count = |index: usize, condition: &str| {
        format!("count(CASE WHEN {condition}\n THEN 1 END) AS failed_{index}")
    };
    let mut parts = Vec::new();
    if !scanned.is_empty() {
        let counts = join(&scanned, ", ", |(index, audit)| {
            count(*index, audit.row_condition.as_deref().unwrap_or_default())
        });
        let ranks: BTreeSet<_> = scanned.iter().flat_map(|(_, audit)| &audit.ranks).collect();
        let ranks = join(ranks, ", ", |(name, value)| {
            format!("ROW_NUMBER() OVER (PARTITION BY {batch}{value} ORDER BY {value}) AS {name}")
        });
        let rows =
            if ranks.is_empty() { this } else { &format!("(SELECT *, {ranks} FROM {this} AS mesh_all)") };
        parts.push(format!("SELECT {counts} FROM {rows} AS mesh_audited"));
    }
    if !others.is_empty() {
        let counts = join(&others, ", ", |(index, _)| count(*index, &format!("mesh_audit = {index}")));
        let failing = |(index, audit): &(usize, &RenderedAudit)| {
            format!("SELECT {index} AS mesh_audit FROM {}", derived(&audit.query, "mesh_failing"))
        };
        parts.push(format!(
            "SELECT {counts} FROM {}",
            derived(&join(&others, "\nUNION ALL\n", failing), "mesh_audited")
        ));
    }
    let sql = match parts.as_slice() {
        [rows, others] => {
            let counts = join(0..audits.len(), ", ", |index| format!("failed_{index}"));
            format!(
                "SELECT {counts} FROM {} CROSS JOIN {}",
                derived(rows, "mesh_rows"),
                derived(others, "mesh_others")
            )
        }
        _ => parts.concat(),
    };
    let audit = |audit: &RenderedAudit| Audit {
        name: audit.name.clone(),
        blocking: audit.blocking,
        sample: format!("SELECT * FROM {} LIMIT {SAMPLE_ROWS}", derived(&audit.query, "mesh_failing")),
    };
    Statement::Check { sql, audits: audits.iter().map(audit).collect() }
}
