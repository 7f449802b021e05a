//! A batch on an engine without transactions. Its rows are staged and audited before one statement
//! publishes them, unless nothing is lost by writing them directly.

use mesh_project::Kind;
use mesh_proto::{LoadSource, Statement, Step, only_changes_session};
use mesh_sql::{Column, Dialect, TableName};

use super::generations::{Generation, digest};
use super::{Input, commit, load_columns, partitions, publish, query_rows, source_rows};
use crate::change::{Change, Old, new_rows};
use crate::create::{create_as, create_empty, replace_table};
use crate::drop::STAGING_PREFIX;
use crate::format::Layout;
use crate::{Batch, Deferred, Result, Script, Target, audit, hooks, views};

pub fn write(target: &Target, batch: &Batch) -> Result<Script> {
    let (rendered, dialect) = (batch.rendered, target.dialect());
    let mut writer = Writer {
        target,
        batch,
        script: Script::default(),
        settings: hooks::settings(dialect, &rendered.pre),
    };
    let input = Input::of(target, rendered);
    let pre = hooks::user_steps(target.warehouse, target.gateway, "pre-statement", &rendered.pre);
    // A load has no fence, so it must not be among the steps that one attempt can run twice.
    let is_load_first = matches!(input, Some(Input::Load(..))) && pre.iter().any(|step| !step.repeatable);
    let (before, after) = if is_load_first { (Vec::new(), pre) } else { (pre, Vec::new()) };
    writer.script.steps = before;
    match input {
        Some(Input::Query(query)) => writer.write(query_rows(target, batch, query)?, false)?,
        Some(Input::Load(source, declared)) => {
            let table = writer.load(load_columns(target, declared), source)?;
            writer.script.steps.extend(after);
            writer.write(source_rows(target, batch, &table)?, true)?;
        }
        None => {
            let statements = views::define(target, rendered);
            if !statements.is_empty() {
                writer.push(target.step("write", statements));
            }
            writer.audit(&audit::stored(target, &target.sql(), batch.range)?)?;
        }
    }

    let mut script = writer.script;
    let is_setting = |sql: &&String| only_changes_session(sql, dialect);
    let post: Vec<String> = rendered.pre.iter().filter(is_setting).chain(&rendered.post).cloned().collect();
    script.steps.extend(hooks::user_steps(target.warehouse, target.gateway, "post-statement", &post));
    for step in &mut script.steps {
        step.session.splice(..0, hooks::session_properties(dialect, rendered));
    }
    Ok(script)
}

struct Writer<'a> {
    target: &'a Target<'a>,
    batch: &'a Batch<'a>,
    script: Script,
    /// The user's statements that set up a session for the model's SQL.
    settings: Vec<Statement>,
}

impl Writer<'_> {
    /// `is_fixed` says that `source` gives the same rows each time that it is read.
    fn write(&mut self, mut source: String, is_fixed: bool) -> Result<()> {
        let (target, batch) = (self.target, self.batch);
        let partitioned_by = &batch.rendered.partitioned_by;
        let (change, layout) = (Change::of(target, batch)?, target.layout(partitioned_by)?);
        if self.can_defer(&layout) {
            return self.defer(&layout, &source);
        }
        let is_read_once = match (&layout, &change) {
            _ if matches!(batch.rendered.kind, Kind::Scd2(_)) => false,
            (Layout::Generations, change) => {
                !matches!(change, Change::Merge(_) | Change::Replace(Old::Matching(_)))
            }
            _ if !target.model.audits.is_empty() => false,
            (Layout::Partitions(_), change) => matches!(change, Change::Replace(Old::Matching(_))),
            (_, change) => !matches!(change, Change::Replace(Old::Matching(_))),
        };
        // Which of several rows for a key is kept can differ between two reads, so it is chosen first.
        let is_scd2 = matches!(batch.rendered.kind, Kind::Scd2(_));
        if is_scd2 && !is_fixed {
            source = format!("SELECT * FROM {}", self.stage("source", &source)?.sql(target.dialect()));
        }
        let mut rows = new_rows(target, batch, &source)?;
        let needs_staging =
            if is_scd2 { layout == Layout::Commit && !target.model.audits.is_empty() } else { !is_read_once };
        if needs_staging && !(is_fixed && rows == source) {
            rows = target.select(&self.stage("rows", &rows)?.sql(target.dialect()));
        }

        let outcome = change.outcome(target, &rows)?;
        let mut steps = if layout == Layout::Generations {
            let generation = Generation::new(target, batch.attempt);
            let [tidy, write] = generation.write(target, batch.rendered, &outcome)?;
            self.script.steps.push(tidy);
            self.push(write);
            self.audit(&audit::stored(target, &generation.table.sql(target.dialect()), batch.range)?)?;
            vec![generation.show(target)]
        } else {
            let is_range = matches!(change, Change::Replace(Old::Ranges(_)));
            self.audit(&format!("({}\n)", if is_range { &rows } else { &outcome }))?;
            match (&layout, &change) {
                (Layout::Commit, Change::Replace(Old::All)) => replace_table(target, batch.rendered, &rows)?,
                _ => publish(target, partitioned_by, &change, &rows)?,
            }
        };
        if !change.is_repeatable(target) {
            steps[0].repeatable = false;
            steps[0].evidence = steps[0].evidence.take().or_else(|| commit::evidence(target));
        }
        steps.into_iter().for_each(|step| self.push(step));
        Ok(())
    }

    fn can_defer(&self, layout: &Layout) -> bool {
        let (target, rendered) = (self.target, self.batch.rendered);
        let is_plain = rendered.post.is_empty() && self.script.steps.iter().all(|step| step.repeatable);
        // On Spark such statements can define views and functions that the audits use.
        let needs_session = target.dialect() == Dialect::Spark && !self.settings.is_empty();
        let shares_partitions = |columns: &[Column]| {
            target.time_column().ok().flatten().is_some_and(|time| !columns.contains(time))
        };
        let is_independent = match layout {
            Layout::Partitions(columns) => !shares_partitions(columns),
            other => *other == Layout::Commit,
        };
        matches!(rendered.kind, Kind::TimeRange { .. })
            && !target.model.reads_itself
            && is_plain
            && !needs_session
            && is_independent
    }

    fn defer(&mut self, layout: &Layout, rows: &str) -> Result<()> {
        let (target, batch) = (self.target, self.batch);
        let has_audits = !target.model.audits.is_empty();
        let staging = if batch.untouched && !(batch.visible && has_audits) {
            let step = match layout {
                Layout::Commit => {
                    target.step("write", vec![Statement::Execute(target.insert(&target.sql(), rows))])
                }
                _ => partitions::overwrite(target, rows),
            };
            self.push(Step { label: "write".to_owned(), ..step });
            None
        } else {
            Some(self.stage("rows", rows)?)
        };
        if staging.is_none() && !has_audits {
            return Ok(());
        }
        self.script.deferred = Some(Deferred::new(target, batch, staging)?);
        Ok(())
    }

    /// Adds a step that may hold the model's own SQL.
    fn push(&mut self, mut step: Step) {
        step.statements.splice(..0, self.settings.clone());
        self.script.steps.push(step);
    }

    fn audit(&mut self, this: &str) -> Result<()> {
        let checks = audit::checks(self.target, this, self.batch.audits)?;
        if !checks.is_empty() {
            self.push(self.target.step("audit", checks));
        }
        Ok(())
    }

    fn staging_table(&mut self, purpose: &str) -> TableName {
        let table =
            self.target.sibling(&format!("{STAGING_PREFIX}{}__{purpose}", digest(self.batch.attempt)));
        self.script.staging.push(table.clone());
        table
    }

    fn stage(&mut self, purpose: &str, rows: &str) -> Result<TableName> {
        let table = self.staging_table(purpose);
        let mut step = create_as(self.target, &table, None, rows)?;
        if self.script.steps.iter().any(|step| !step.repeatable) {
            let drop = format!("DROP TABLE IF EXISTS {}", table.sql(self.target.dialect()));
            step.statements.insert(0, Statement::Execute(drop));
        }
        self.push(step);
        Ok(table)
    }

    /// Gives the name of a table with the loaded rows.
    fn load(&mut self, columns: Vec<Column>, source: LoadSource) -> Result<String> {
        let table = self.staging_table("loaded");
        let (name, create) = (table.sql(self.target.dialect()), create_empty(self.target, &table, &columns)?);
        self.script
            .steps
            .push(self.target.step("load", vec![create, Statement::Load { table, columns, source }]));
        Ok(name)
    }
}
