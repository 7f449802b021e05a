//! A model with a table, and a batch of it.

use mesh_connection::Warehouse;
use mesh_project::{Model, NoTables, RenderContext, Stage};
use mesh_proto::Step;
use mesh_sql::{Column, Dialect, TableName};
use mesh_steps::{Batch, Result, Script, Target};
use mesh_time::{DAY, Range, parse_time};

pub const BY_TIME: &str = "kind INCREMENTAL_BY_TIME_RANGE (time_column d)";

pub struct Case {
    pub warehouse: Warehouse,
    pub model: Model,
    pub table: TableName,
    pub columns: Vec<Column>,
}

pub fn march(day: i64) -> Range {
    let start = parse_time("2025-03-01", 0).unwrap() + (day - 1) * DAY;
    Range::new(start, start + DAY)
}

impl Case {
    /// The model has the columns `id`, `v` and `d`. `format` is its catalog's.
    pub fn new(dialect: Dialect, format: &str, properties: &str, body: &str) -> Case {
        let warehouse = Warehouse {
            table_format: Some(format.to_owned()),
            catalog: Some("lake".to_owned()),
            ..Warehouse::new(dialect)
        };
        let model = Model::parse(&format!("MODEL (name s.m, {properties});\n{body}"), dialect).unwrap();
        let columns = [("id", "integer"), ("v", "integer"), ("d", "date")]
            .map(|(name, data_type)| Column::new(name, data_type));
        let columns = mesh_steps::table_columns(&model, &warehouse, &columns);
        Case { warehouse, model, table: TableName::new(None, "p", "t"), columns }
    }

    pub fn target(&self) -> Target<'_> {
        let Case { warehouse, model, table, columns } = self;
        Target { warehouse, gateway: "main", model, table, columns }
    }

    fn context(&self, range: Range) -> RenderContext<'_> {
        RenderContext {
            engine: self.warehouse.dialect,
            range,
            execution_time: range.end,
            stage: Stage::Evaluating,
            environment: "prod",
            this: &self.table,
            default_catalog: None,
            incremental: true,
            tables: &NoTables,
        }
    }

    pub fn create(&self) -> Result<Vec<Step>> {
        mesh_steps::create(&self.target(), &self.model.render(&self.context(march(1)))?)
    }

    /// A batch for a table that an environment shows.
    pub fn script(&self, range: Range, attempt: &str) -> Result<Script> {
        let context = self.context(range);
        let batch = Batch {
            attempt,
            range,
            execution_time: range.end,
            rendered: &self.model.render(&context)?,
            visible: true,
            untouched: false,
            reset: false,
            audits: &|this| Ok(self.model.render_audits(&context, this)?),
        };
        mesh_steps::write(&self.target(), &batch)
    }

    /// All the steps of a batch that is audited and published alone.
    pub fn steps(&self, range: Range, attempt: &str) -> Vec<Step> {
        let Script { mut steps, deferred, .. } = self.script(range, attempt).unwrap();
        if let Some(deferred) = &deferred {
            steps.extend(mesh_steps::audit_together(&self.target(), &[deferred]).unwrap());
            steps.extend(mesh_steps::publish_together(&self.target(), &[deferred]).unwrap());
        }
        steps
    }
}
