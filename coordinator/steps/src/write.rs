//! The steps of one batch.

mod commit;
pub(crate) mod generations;
pub(crate) mod partitions;
mod staged;
mod transaction;

use mesh_project::{Kind, OnChange, Rendered, RenderedAudit, Source};
use mesh_proto::{LoadSource, Statement, Step};
use mesh_sql::{Column, TableName};
use mesh_time::{Millis, Range};

use crate::change::{Change, Old, derived};
use crate::columns::{cast, empty_rows};
use crate::format::Layout;
use crate::scd2::source_columns;
use crate::{Deferred, Result, Target, convoy, join};

/// Renders a model's audits, given the SQL that stands for its rows after FROM.
pub type Audits<'a> = &'a dyn Fn(&str) -> Result<Vec<RenderedAudit>>;

#[derive(Clone, Copy)]
pub struct Batch<'a> {
    /// Unique for ever. It names the staging tables.
    pub attempt: &'a str,
    /// See [`written_range`](crate::written_range).
    pub range: Range,
    pub execution_time: Millis,
    pub rendered: &'a Rendered,
    /// An environment shows the table.
    pub visible: bool,
    /// A time-range table certainly holds no rows of the range.
    pub untouched: bool,
    /// The batch replaces all rows of a table that otherwise builds on them.
    pub reset: bool,
    pub audits: Audits<'a>,
}

/// It can start again from its first step, as a new attempt, unless a step that is not repeatable has
/// committed. After that it can start again from the next step.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Script {
    pub steps: Vec<Step>,
    /// To be recorded before the steps run, and dropped after the attempt, however it ends.
    pub staging: Vec<TableName>,
    /// What is left to do after the steps.
    pub deferred: Option<Deferred>,
    pub can_join_convoy: bool,
}

pub fn write(target: &Target, batch: &Batch) -> Result<Script> {
    if !target.warehouse.has_transactions() {
        return staged::write(target, batch);
    }
    let step = transaction::write(target, batch)?;
    Ok(Script {
        can_join_convoy: convoy::can_join(target, batch, &step),
        steps: vec![step],
        ..Script::default()
    })
}

/// Removes the rows that unfinished batches may have left in a range. Other kinds leave none.
pub fn clear(target: &Target, range: Range) -> Result<Vec<Step>> {
    if target.time_column()?.is_none() {
        return Ok(Vec::new());
    }
    let old = Old::Ranges(vec![range]);
    let partitioned_by = target.own_partitions();
    match target.layout(&partitioned_by)? {
        Layout::Transaction | Layout::Commit => {
            Ok(vec![target.step("clear", vec![delete(target, &old, "")?])])
        }
        Layout::Partitions(_) => publish(
            target,
            &partitioned_by,
            &Change::Replace(old),
            &empty_rows(target.dialect(), target.columns),
        ),
        Layout::Generations => Ok(Vec::new()),
    }
}

/// The steps that commit a change to a table that is changed in place and has no transactions.
pub(crate) fn publish(
    target: &Target,
    partitioned_by: &[String],
    change: &Change,
    rows: &str,
) -> Result<Vec<Step>> {
    match (target.layout(partitioned_by)?, change) {
        (Layout::Partitions(columns), Change::Replace(old)) => {
            partitions::replace(target, &columns, old, rows)
        }
        _ => Ok(vec![
            target.step("publish", vec![Statement::Execute(commit::statement(target, change, rows)?)]),
        ]),
    }
}

fn delete(target: &Target, old: &Old, rows: &str) -> Result<Statement> {
    // Trino takes no alias here.
    let name = target.dialect().ident(&target.table.name);
    let (alias, clause) =
        if target.warehouse.has_transactions() { ("target", " AS target") } else { (name.as_str(), "") };
    Ok(Statement::Execute(match old {
        Old::All => format!("DELETE FROM {}", target.sql()),
        _ => format!("DELETE FROM {}{clause} WHERE {}", target.sql(), old.condition(target, alias, rows)?),
    }))
}

/// Where a batch's rows come from.
enum Input<'a> {
    Query(&'a str),
    Load(LoadSource, &'a [Column]),
}

impl<'a> Input<'a> {
    /// `None` if the batch has no rows to write.
    fn of(target: &Target<'a>, rendered: &'a Rendered) -> Option<Input<'a>> {
        let columns = rendered.columns.as_deref().unwrap_or(target.columns);
        match &rendered.source {
            _ if matches!(rendered.kind, Kind::View { .. }) || !rendered.kind.has_table() => None,
            Source::Query(query) => Some(Input::Query(query)),
            Source::Seed => Some(Input::Load(LoadSource::Uploaded, columns)),
            Source::Python(call) => Some(Input::Load(LoadSource::Python(call.clone()), columns)),
            Source::Nothing => None,
        }
    }
}

/// Loaded columns, with the table's types where it has them.
fn load_columns(target: &Target, declared: &[Column]) -> Vec<Column> {
    declared.iter().map(|column| target.find(&column.name).unwrap_or(column).clone()).collect()
}

/// The model's rows in `relation`, with the table's types and only those of the batch's range.
fn source_rows(target: &Target, batch: &Batch, relation: &str) -> Result<String> {
    let given = given_columns(target, batch.rendered);
    let value = |column: &Column| {
        let is_given =
            given.as_ref().is_none_or(|names| names.iter().any(|name| target.find(name) == Some(column)));
        cast(
            target.dialect(),
            &if is_given { target.ident(column) } else { "NULL".to_owned() },
            &column.data_type,
        )
    };
    let columns = source_columns(target, batch.rendered);
    let list = join(&columns, ", ", |column| format!("{} AS {}", value(column), target.ident(column)));
    let filter =
        target.in_range(batch.range, value)?.map_or(String::new(), |condition| format!(" WHERE {condition}"));
    Ok(format!("SELECT {list} FROM {relation}{filter}"))
}

/// The columns that the model gives, where its table may have kept others that it gave before.
fn given_columns(target: &Target, rendered: &Rendered) -> Option<Vec<String>> {
    match (&rendered.columns, &rendered.source) {
        _ if target.model.on_destructive_change != OnChange::Ignore => None,
        (Some(columns), _) => Some(columns.iter().map(|column| column.name.clone()).collect()),
        (None, Source::Query(query)) => mesh_sql::analyze(query, target.dialect()).ok()?.names(),
        (None, _) => None,
    }
}

fn query_rows(target: &Target, batch: &Batch, query: &str) -> Result<String> {
    source_rows(target, batch, &derived(query, "mesh_query"))
}
