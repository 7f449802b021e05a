//! What a model's SQL sees when it is rendered: its range, its table, and its parents' tables.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use futures::TryStreamExt;
use mesh_connection::Warehouse;
use mesh_project::{Model, RenderContext, Rendered, Rows, Source, Stage, Tables};
use mesh_proto::{CallError, Failure};
use mesh_sql::{Column, Relation, TableName};
use mesh_state::Shape;
use mesh_time::{Millis, Range};
use serde_json::Value;

use crate::dispatch::Workers;
use crate::{Error, Result};

/// What stands for another model.
#[derive(Clone, Debug)]
pub enum Parent {
    Table(TableName, Option<Arc<Shape>>),
    Embedded(Arc<Model>),
    External(Arc<Model>),
    /// Its table does not have these columns yet, so it reads as no rows of their types.
    Empty(Vec<Column>),
}

#[derive(Clone)]
pub struct Scene {
    pub model: Arc<Model>,
    pub gateway: String,
    pub warehouse: Arc<Warehouse>,
    pub workers: Arc<Workers>,
    pub environment: String,
    pub this: TableName,
    pub range: Range,
    pub execution_time: Millis,
    pub stage: Stage,
    pub incremental: bool,
    pub parents: BTreeMap<String, Parent>,
}

impl Scene {
    pub fn context(&self) -> RenderContext<'_> {
        RenderContext {
            engine: self.warehouse.dialect,
            range: self.range,
            execution_time: self.execution_time,
            stage: self.stage,
            environment: &self.environment,
            this: &self.this,
            default_catalog: self.warehouse.catalog.as_deref(),
            incremental: self.incremental,
            tables: self,
        }
    }

    pub fn target<'a>(&'a self, columns: &'a [Column]) -> mesh_steps::Target<'a> {
        let Scene { warehouse, gateway, model, this, .. } = self;
        mesh_steps::Target { warehouse, gateway, model, table: this, columns }
    }

    /// Calls `action`, on a thread of its own if rendering may start Python or ask the engine.
    pub async fn with<T: Send + 'static>(
        self,
        action: impl FnOnce(&Scene) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let embedded = self
            .parents
            .values()
            .filter_map(|parent| if let Parent::Embedded(model) = parent { Some(model) } else { None });
        if embedded.chain([&self.model]).all(|model| model.is_cheap_to_render()) {
            return action(&self);
        }
        self.blocking(action).await
    }

    pub async fn blocking<T: Send + 'static>(
        self,
        action: impl FnOnce(&Scene) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let joined = tokio::task::spawn_blocking(move || action(&self)).await;
        joined.unwrap_or_else(|error| Err(Error::Failed(format!("rendering crashed: {error}"))))
    }

    pub fn render(&self) -> Result<Rendered> {
        // `resolve` cannot fail, so an embedded parent's error is found here, with its own file and line.
        for parent in self.model.parents.iter().filter_map(|key| self.parents.get(key)) {
            if let Parent::Embedded(model) = parent {
                Scene { model: model.clone(), ..self.clone() }.render()?;
            }
        }
        Ok(self.model.render(&self.context())?)
    }

    /// The types of the columns that the model's table needs, without running its query.
    pub async fn describe(&self) -> Result<(Rendered, Vec<Column>)> {
        let rendered =
            Scene { stage: Stage::Creating, incremental: false, ..self.clone() }.with(Scene::render).await?;
        let query = match (&rendered.columns, &rendered.source) {
            // Declared types are described too, so that they are spelled as the engine spells them.
            (Some(columns), _) => mesh_steps::empty_rows(self.warehouse.dialect, columns),
            (None, Source::Query(query)) => query.clone(),
            (None, Source::Nothing) => return Ok((rendered, Vec::new())),
            (None, _) => {
                return Err(Error::Usage(format!(
                    "{}: {} needs `columns`",
                    self.model.path,
                    self.model.key()
                )));
            }
        };
        let columns = self.columns_of(&query, &rendered.pre).await?;
        if let (true, Source::Query(query)) = (self.model.has_contract(), &rendered.source) {
            self.model.check_contract(&columns, &self.columns_of(query, &rendered.pre).await?)?;
        }
        Ok((rendered, mesh_steps::table_columns(&self.model, &self.warehouse, &columns)))
    }

    /// The statements in `pre` are run only for a query that fails without them.
    async fn columns_of(&self, query: &str, pre: &[String]) -> Result<Vec<Column>> {
        let described = match describe(&self.workers, &self.gateway, &[], query).await {
            Err(CallError::Engine(failure))
                if !pre.is_empty() && failure.class != mesh_proto::FailureClass::EngineDown =>
            {
                describe(&self.workers, &self.gateway, pre, query).await
            }
            other => other,
        };
        Ok(described?)
    }
}

impl Tables for Scene {
    fn resolve(&self, key: &str) -> Option<Relation> {
        Some(match self.parents.get(key)? {
            Parent::Table(name, _) => Relation::Table(name.clone()),
            Parent::External(_) => return None,
            Parent::Empty(columns) => {
                Relation::Query(mesh_steps::empty_rows(self.warehouse.dialect, columns))
            }
            Parent::Embedded(model) => match model.render(&self.context()).ok()?.source {
                Source::Query(query) => Relation::Query(query),
                _ => return None,
            },
        })
    }

    fn columns(&self, key: &str) -> Option<Vec<Column>> {
        match self.parents.get(key)? {
            Parent::Table(_, shape) => Some(shape.as_ref()?.columns.clone()),
            Parent::Empty(columns) => Some(columns.clone()),
            Parent::Embedded(model) | Parent::External(model) => {
                let typed = |column: &Column| {
                    let data_type =
                        mesh_sql::translate_type(&column.data_type, model.dialect, self.warehouse.dialect);
                    Some(Column::new(&column.name, data_type.ok()?))
                };
                model.columns.as_ref()?.iter().map(typed).collect()
            }
        }
    }

    fn query(&self, sql: &str) -> Result<Rows, String> {
        tokio::runtime::Handle::current()
            .block_on(fetch_rows(&self.workers, &self.gateway, sql))
            .map_err(|error| error.to_string())
    }
}

/// The columns that a query has after the statements in `pre`.
pub async fn describe(
    workers: &Arc<Workers>,
    gateway: &str,
    pre: &[String],
    query: &str,
) -> Result<Vec<Column>, CallError> {
    let describing = workers.read(|api| {
        let (gateway, pre, query) = (gateway.to_owned(), pre.to_vec(), query.to_owned());
        async move { api.describe(&gateway, &pre, &query).await }
    });
    Ok(describing.await?.columns)
}

/// A whole result. Every value is text, so that no digit is lost.
async fn fetch_rows(workers: &Arc<Workers>, gateway: &str, sql: &str) -> Result<Rows, CallError> {
    let mut batches = workers.any().await?.fetch(gateway, sql).await?;
    let mut rows = Rows::default();
    while let Some(batch) = batches.try_next().await? {
        let fields = batch.schema_ref().fields().iter();
        rows.columns = fields.map(|field| Column::new(field.name(), sql_type(field))).collect();
        let text = mesh_proto::rows::to_text(&batch).map_err(Failure::from)?;
        rows.rows.extend(text.into_iter().map(|row| row.into_iter().map(Value::from).collect()));
    }
    Ok(rows)
}

fn sql_type(field: &Field) -> String {
    match field.data_type() {
        DataType::Boolean => "BOOLEAN".into(),
        DataType::Date32 | DataType::Date64 => "DATE".into(),
        DataType::Timestamp(_, None) => "TIMESTAMP".into(),
        DataType::Timestamp(_, Some(_)) => "TIMESTAMP WITH TIME ZONE".into(),
        DataType::Decimal128(precision, scale) => format!("DECIMAL({precision},{scale})"),
        other if other.is_integer() => "BIGINT".into(),
        other if other.is_floating() => "DOUBLE".into(),
        // Postgres's has no limit on its digits, so it travels as text.
        _ if field.metadata().get("sql_type").is_some_and(|named| named == "numeric") => "NUMERIC".into(),
        _ => "VARCHAR".into(),
    }
}
