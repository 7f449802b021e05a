//! An engine whose statements run on, and commit, whatever becomes of whoever sent them. It checks
//! the invariants at each start and commit.

use std::collections::BTreeMap;

use mesh_proto::{Finding, StepResult};
use mesh_state::{Class, Ledger, TableId};
use mesh_time::{DAY, Range};
use serde::{Deserialize, Serialize};

use crate::project::{BAD, Rows, compute};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Query {
    pub class: Class,
    pub logic: i64,
    pub range: Range,
    pub parents: Vec<(String, Option<i64>)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Operation {
    Create(String),
    /// Creates the table, or empties it.
    Reset(String),
    Drop(String),
    Delete(String, Range),
    Insert(String, Query),
    Copy {
        from: String,
        into: String,
    },
    /// A finding for each of these ranges that holds a bad row.
    Audit(Vec<(String, Range)>),
    View(String, Option<String>),
}

/// One atomic statement, or one transaction.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Statement {
    pub operations: Vec<Operation>,
    /// The table that its lease is on, and the ranges of it that it writes.
    pub lease: Option<(TableId, Vec<Range>)>,
}

#[derive(Default)]
pub struct Warehouse {
    pub source: BTreeMap<i64, i64>,
    pub tables: BTreeMap<String, Rows>,
    pub views: BTreeMap<String, String>,
    pub running: BTreeMap<String, Statement>,
    pub violations: Vec<String>,
    pub commits: u64,
    /// The most statements that ran at once, and the order in which writes began.
    pub peak: usize,
    pub started: Vec<(TableId, Range)>,
}

fn within(range: Range, day: i64) -> bool {
    (range.start..range.end).contains(&(day * DAY))
}

impl Warehouse {
    /// Checks that the statement may start, and reads its input as it is at this moment.
    pub fn start(&mut self, id: &str, statement: &Statement, ledger: &Ledger, slots: usize) -> Vec<Rows> {
        if let Some((table, ranges)) = &statement.lease {
            let mut attempts = ledger.progress(*table).batches.iter().filter_map(|batch| batch.running());
            self.require(
                attempts.any(|a| a.registered.as_ref().is_some_and(|r| r.step == id)),
                "a write began before its handle was durable",
                statement,
            );
            let same_table = || {
                self.running
                    .values()
                    .filter_map(|other| other.lease.as_ref())
                    .filter(|(other, _)| other == table)
            };
            let overlaps = same_table()
                .flat_map(|(_, theirs)| theirs)
                .any(|theirs| ranges.iter().any(|own| own.overlaps(*theirs)));
            let limit = ledger
                .version_of(*table)
                .and_then(|version| version.schedule.batch_concurrency)
                .unwrap_or(u32::MAX);
            let (on_table, on_gateway) = (
                same_table().count() as u32 + 1,
                self.running.values().filter(|other| other.lease.is_some()).count() + 1,
            );
            self.require(!overlaps, "two writers are on one range", statement);
            self.require(on_table <= limit && on_gateway <= slots, "a limit was passed", statement);
            self.check_not_done(statement, ledger);
            self.peak = self.peak.max(on_gateway);
            self.started.extend(ranges.iter().map(|range| (*table, *range)));
        }
        self.running.insert(id.into(), statement.clone());
        let read = |operation: &Operation| {
            let Operation::Insert(_, query) = operation else { return Rows::new() };
            let none = Rows::new();
            let parents: Vec<_> = query
                .parents
                .iter()
                .map(|(name, back)| (self.tables.get(name).unwrap_or(&none), *back))
                .collect();
            compute(
                query.class,
                query.logic,
                query.range.start / DAY..query.range.end / DAY,
                &self.source,
                &parents,
            )
        };
        statement.operations.iter().map(read).collect()
    }

    /// Applies all of the statement, or with a blocking finding none of it.
    pub fn commit(&mut self, statement: &Statement, inputs: &[Rows], ledger: &Ledger) -> StepResult {
        let (mut tables, mut result) = (self.tables.clone(), StepResult::default());
        for (operation, input) in statement.operations.iter().zip(inputs) {
            let mut names = Vec::new();
            match operation {
                Operation::Create(name) => _ = tables.entry(name.clone()).or_default(),
                Operation::Reset(name) => _ = tables.insert(name.clone(), Rows::new()),
                Operation::Drop(name) => _ = tables.remove(name),
                Operation::Delete(name, range) => {
                    names.push(name);
                    tables.entry(name.clone()).or_default().retain(|(day, _)| !within(*range, *day));
                }
                Operation::Insert(name, query) => {
                    names.extend(
                        query
                            .parents
                            .iter()
                            .map(|(parent, _)| parent)
                            .chain([name])
                            .filter(|name| name.starts_with("physical.m") && !name.contains("rebuild")),
                    );
                    tables.entry(name.clone()).or_default().extend(input);
                }
                Operation::Copy { from, into } => {
                    names.extend([from, into]);
                    let rows = tables.get(from).cloned().unwrap_or_default();
                    tables.entry(into.clone()).or_default().extend(rows);
                }
                Operation::Audit(parts) => {
                    let bad = |(name, range): &(String, Range)| {
                        tables
                            .get(name)
                            .into_iter()
                            .flatten()
                            .any(|(day, value)| within(*range, *day) && *value == BAD)
                    };
                    let found = parts.iter().enumerate().filter(|(_, part)| bad(part));
                    result.findings.extend(found.map(|(position, _)| Finding {
                        position,
                        blocking: true,
                        count: 1,
                        ..Finding::default()
                    }));
                }
                Operation::View(view, Some(table)) => {
                    names.push(table);
                    self.views.insert(view.clone(), table.clone());
                }
                Operation::View(view, None) => _ = self.views.remove(view),
            }
            self.require(
                names.iter().all(|name| self.tables.contains_key(*name)),
                "a table that is in use is missing",
                statement,
            );
        }
        if !result.is_blocked() {
            self.check_not_done(statement, ledger);
            self.check_readers(&tables, statement);
            self.tables = tables;
            self.commits += 1;
        }
        result
    }

    fn check_not_done(&mut self, statement: &Statement, ledger: &Ledger) {
        let Some((table, ranges)) = &statement.lease else { return };
        self.require(
            !ranges.iter().any(|range| ledger.progress(*table).done.overlaps(*range)),
            "a done range has a writer",
            statement,
        );
    }

    /// What any view shows has no bad row and no doubled one, and loses no day.
    fn check_readers(&mut self, next: &BTreeMap<String, Rows>, statement: &Statement) {
        for table in self.views.values().cloned().collect::<Vec<_>>() {
            let Some(rows) = next.get(&table) else {
                return self.require(false, "a table that a view shows was dropped", statement);
            };
            let days: std::collections::BTreeSet<i64> = rows.iter().map(|(day, _)| *day).collect();
            let whole = self.tables.get(&table).into_iter().flatten().all(|(day, _)| days.contains(day));
            self.require(days.len() == rows.len(), "a reader sees a doubled row", statement);
            self.require(
                rows.iter().all(|(_, value)| *value != BAD),
                "a reader sees a row that failed its audit",
                statement,
            );
            self.require(whole, "a reader sees a gap", statement);
        }
    }

    fn require(&mut self, holds: bool, violation: &str, statement: &Statement) {
        if !holds {
            self.violations.push(format!("{violation}: {statement:?}"));
        }
    }
}
