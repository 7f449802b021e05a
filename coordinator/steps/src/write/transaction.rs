//! A batch on DuckDB or Postgres: the user's statements, the write and the audits, in one transaction.

use mesh_project::Kind;
use mesh_proto::{Evidence, LoadSource, Statement, Step};
use mesh_sql::{Column, Dialect, TableName};

use super::{Input, delete, load_columns, query_rows, source_rows};
use crate::change::{Change, Old, new_rows};
use crate::columns::empty_rows;
use crate::target::qualified;
use crate::{Batch, Result, Target, audit, hooks, views};

/// Where steps that cannot be repeated leave word that they committed.
const MARKERS: &str = "mesh__commits";

pub fn write(target: &Target, batch: &Batch) -> Result<Step> {
    let (rendered, dialect) = (batch.rendered, target.dialect());
    hooks::refuse_rollback(target, rendered)?;
    let mut writer = Writer {
        target,
        statements: hooks::statements(dialect, &rendered.pre).collect(),
        temporary: Vec::new(),
    };
    let mut repeatable =
        rendered.pre.iter().chain(&rendered.post).all(|sql| hooks::is_repeatable(sql, dialect));
    if let Some(input) = Input::of(target, rendered) {
        let change = Change::of(target, batch)?;
        repeatable &= change.is_repeatable(target);
        // Two batches that have both written, and then wait for each other, would deadlock.
        if dialect == Dialect::Postgres && rendered.post.iter().any(|sql| hooks::locks_out_writers(sql)) {
            writer.execute(format!("LOCK TABLE {} IN SHARE ROW EXCLUSIVE MODE", target.sql()));
        }
        writer.write(batch, &change, input)?;
    }
    let mut statements = writer.finish();
    statements.extend(views::define(target, rendered));
    statements.extend(hooks::statements(dialect, &rendered.post));
    statements.extend(audit::checks(
        target,
        &audit::stored(target, &target.sql(), batch.range)?,
        batch.audits,
    )?);
    let label = if rendered.kind.has_table() { "write" } else { "audit" };
    let evidence = (!repeatable && rendered.kind.has_table())
        .then(|| Evidence::Marker { table: target.sibling(MARKERS).sql(dialect) });
    Ok(Step { repeatable, evidence, ..target.step(label, statements) })
}

struct Writer<'a> {
    target: &'a Target<'a>,
    statements: Vec<Statement>,
    temporary: Vec<String>,
}

impl Writer<'_> {
    fn write(&mut self, batch: &Batch, change: &Change, input: Input) -> Result<()> {
        let target = self.target;
        let is_scd2 = matches!(batch.rendered.kind, Kind::Scd2(_));
        let source = match input {
            Input::Load(source @ LoadSource::Uploaded, declared)
                if load_columns(target, declared) == target.columns =>
            {
                let (table, columns) = (qualified(target.warehouse, target.table), target.columns.to_vec());
                self.statements
                    .extend([delete(target, &Old::All, "")?, Statement::Load { table, columns, source }]);
                return Ok(());
            }
            // Python may query the table from another session, so its rows come before any lock.
            Input::Load(source, declared) => {
                source_rows(target, batch, &self.load(load_columns(target, declared), source))?
            }
            Input::Query(query) if is_scd2 => self.keep("mesh_source", &query_rows(target, batch, query)?),
            Input::Query(query) => query_rows(target, batch, query)?,
        };
        let mut rows = new_rows(target, batch, &source)?;
        match change {
            Change::Merge(merge) => {
                self.execute(merge.statement(target, &rows));
                return Ok(());
            }
            Change::Append => {}
            Change::Replace(Old::Ranges(_)) if batch.untouched => {}
            Change::Replace(old) => {
                let needs_old_rows = *old == Old::All && target.model.reads_itself && !batch.reset;
                if needs_old_rows || matches!(old, Old::Open(_) | Old::Matching(_)) {
                    rows = self.keep("mesh_rows", &rows);
                }
                self.statements.push(delete(target, old, &rows)?);
            }
        }
        self.execute(target.insert(&target.sql(), &rows));
        Ok(())
    }

    fn execute(&mut self, sql: String) {
        self.statements.push(Statement::Execute(sql));
    }

    /// Runs a query once, and gives one that reads its rows.
    fn keep(&mut self, name: &str, rows: &str) -> String {
        self.execute(format!("CREATE TEMP TABLE {name} AS\n{rows}"));
        self.temporary.push(name.to_owned());
        format!("SELECT * FROM {name}")
    }

    /// Gives the name of a temporary table with the loaded rows.
    fn load(&mut self, columns: Vec<Column>, source: LoadSource) -> String {
        const NAME: &str = "mesh_loaded";
        self.keep(NAME, &empty_rows(self.target.dialect(), &columns));
        let table = match self.target.dialect() {
            Dialect::Postgres => TableName::new(None, "pg_temp", NAME),
            _ => TableName::new(Some("temp"), "main", NAME),
        };
        self.statements.push(Statement::Load { table, columns, source });
        NAME.to_owned()
    }

    fn finish(mut self) -> Vec<Statement> {
        let drops = self.temporary.iter().map(|name| Statement::Execute(format!("DROP TABLE {name}")));
        self.statements.extend(drops);
        self.statements
    }
}
