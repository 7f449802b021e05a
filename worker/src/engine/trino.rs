//! Trino. Posting a statement only registers it, and the first request for its results starts it.
//! So every write of a step is registered when the step is prepared, and the fence is their addresses.

mod fence;
mod protocol;

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use mesh_proto::rows::TextRows;
use mesh_proto::{Batches, Failure, Settled, Statement, Step, only_changes_session};
use mesh_sql::{Column, Dialect, TableName};
use serde_json::{Value, json};

use super::text::{insert_statements, is_nested, typed_batch};
use super::{Answer, Engine, Prepared, Result, Session, Writer, fenced_writes, read_fence, settled_together};
use fence::{Effect, Write};
use protocol::{Http, Query, Registration, Settings};

const SQL: Dialect = Dialect::Trino;

pub struct Trino(Arc<Http>);

impl Trino {
    pub fn new(settings: mesh_connection::Trino) -> Result<Trino> {
        Ok(Trino(Arc::new(Http::new(settings)?)))
    }

    /// The settings that the user's `SET SESSION` and `USE` statements lead to.
    async fn settings_after(
        &self,
        properties: &[(String, String)],
        statements: Vec<&String>,
    ) -> Result<Settings> {
        let mut settings = self.0.settings(properties);
        for sql in statements.into_iter().filter(|sql| only_changes_session(sql, SQL)) {
            let mut query = Query::start(&self.0, &settings, sql).await?;
            query.finish().await?;
            settings.apply(&query.changes);
        }
        Ok(settings)
    }
}

#[async_trait]
impl Engine for Trino {
    async fn prepare(&self, step: &Step, comment: &str) -> Result<Prepared> {
        let by_user = step.statements.iter().filter_map(|statement| match statement {
            Statement::User(sql) => Some(sql),
            _ => None,
        });
        let mut settings = self.settings_after(&step.session, by_user.collect()).await?;
        settings.tags = step.tags.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let statements = fenced_writes(step, SQL);
        let mut writes = Vec::new();
        for sql in &statements {
            let registration = self.0.register(&settings, &format!("{comment}{sql}")).await?;
            writes.push(Write { registration, effect: Effect::of(sql, step.label == "drop") });
        }
        let query_id = writes.last().map(|last| last.registration.id.clone()).unwrap_or_default();
        let fence = json!(writes);
        let writes = statements
            .into_iter()
            .map(str::to_owned)
            .zip(writes.into_iter().map(|write| write.registration))
            .collect();
        let session = Statements { http: self.0.clone(), settings, comment: comment.to_owned(), writes };
        Ok(Prepared { session: Box::new(session), query_id, fence })
    }

    async fn stop(&self, fence: Value, writer: Writer) -> Result<Settled> {
        let writes: Vec<Write> = read_fence(fence)?;
        let outcomes =
            futures::future::try_join_all(writes.iter().map(|write| fence::stop(&self.0, write, writer)))
                .await?;
        Ok(settled_together(&outcomes))
    }

    async fn describe(&self, pre: &[String], query: &str) -> Result<Vec<Column>> {
        let settings = self.settings_after(&[], pre.iter().collect()).await?;
        let mut query =
            Query::start(&self.0, &settings, &format!("SELECT * FROM ({query}\n) LIMIT 0")).await?;
        query.finish().await?;
        Ok(query.columns.clone())
    }

    async fn fetch(&self, sql: &str) -> Result<Batches> {
        let sql = sql.trim_end().trim_end_matches(';');
        let mut query = Query::start(&self.0, &self.0.settings(&[]), sql).await?;
        let first = query.next_rows().await?.unwrap_or_default();
        if query.columns.is_empty() {
            return Ok(stream::empty().boxed());
        }
        let first = typed_batch(&query.columns, &first);
        let rest = stream::try_unfold(query, |mut query| async move {
            let Some(rows) = query.next_rows().await? else { return Ok::<_, Failure>(None) };
            Ok(Some((typed_batch(&query.columns, &rows)?, query)))
        });
        Ok(stream::iter([first]).chain(rest).err_into().boxed())
    }
}

struct Statements {
    http: Arc<Http>,
    settings: Settings,
    comment: String,
    writes: VecDeque<(String, Registration)>,
}

#[async_trait]
impl Session for Statements {
    async fn execute(&mut self, sql: &str) -> Result<()> {
        // What is not registered changes only the session, and ran when the step was prepared.
        let Some(position) = self.writes.iter().position(|(registered, _)| registered == sql) else {
            return Ok(());
        };
        let (_, registration) = self.writes.remove(position).expect("it was just found");
        Query::fenced(&self.http, registration).finish().await.map(drop)
    }

    async fn query(&mut self, sql: &str) -> Result<Answer> {
        let mut query = Query::start(&self.http, &self.settings, &format!("{}{sql}", self.comment)).await?;
        let rows = query.finish().await?;
        Ok(Answer { columns: query.columns.iter().map(|column| column.name.clone()).collect(), rows })
    }

    async fn insert(&mut self, table: &TableName, columns: &[Column], rows: TextRows) -> Result<()> {
        let parse = |text: &str, sql_type: &str| match is_nested(sql_type) {
            true => format!("CAST(json_parse({text}) AS {sql_type})"),
            false => format!("CAST({text} AS {sql_type})"),
        };
        for sql in insert_statements(SQL, table, columns, &rows, parse) {
            self.query(&sql).await?;
        }
        Ok(())
    }
}
