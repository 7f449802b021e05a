//! Spark, over Spark Connect. Each step has a new session, because an old one caches stale file lists.
//!
//! The fence is the session and an operation id for each write, chosen before anything is sent. The
//! server takes an id only once, so a successor can use it up before a stalled writer does.

mod protocol;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use mesh_proto::rows::{TextRows, to_text};
use mesh_proto::{Batches, Failure, FailureClass, Settled, Step, only_changes_session};
use mesh_sql::{Column, Dialect, TableName};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::text::{insert_statements, is_nested};
use super::{Answer, Engine, Prepared, Result, Session, Writer, fenced_writes, read_fence, settled_together};
use protocol::{Operation, Remote, Server, SessionId, new_id};

const SQL: Dialect = Dialect::Spark;
/// What a successor selects under a write's id. It tells later ones that the write never ran.
const USED_UP: &str = "mesh: this write was fenced";

/// How long a write that shows no tasks is given, before it is interrupted anyway.
const PLANNING: Duration = Duration::from_secs(20);
/// How long the server keeps an ended operation, which may be the only evidence that it committed.
const REMEMBERED: Duration = Duration::from_secs(300);

pub struct Spark(Arc<Server>);

#[derive(Serialize, Deserialize)]
struct Fence {
    session: SessionId,
    operations: Vec<String>,
}

impl Spark {
    pub fn new(settings: mesh_connection::Spark) -> Result<Spark> {
        Ok(Spark(Arc::new(Server::new(settings)?)))
    }

    async fn open(&self, properties: &[(String, String)], comment: &str) -> Result<Statements> {
        let remote = Remote::open(&self.0, properties).await?;
        Ok(Statements {
            remote,
            comment: comment.to_owned(),
            writes: VecDeque::new(),
            is_writing: false,
            linger: Duration::ZERO,
        })
    }
}

#[async_trait]
impl Engine for Spark {
    async fn prepare(&self, step: &Step, comment: &str) -> Result<Prepared> {
        let mut session = self.open(&step.session, comment).await?;
        session.writes = fenced_writes(step, SQL).into_iter().map(|sql| (sql.to_owned(), new_id())).collect();
        if !step.repeatable && step.evidence.is_none() {
            session.linger = REMEMBERED;
        }
        let operations: Vec<String> = session.writes.iter().map(|(_, id)| id.clone()).collect();
        let query_id = operations.last().cloned().unwrap_or_default();
        let fence = json!(Fence { session: session.remote.id.clone(), operations });
        Ok(Prepared { session: Box::new(session), query_id, fence })
    }

    async fn stop(&self, fence: Value, _: Writer) -> Result<Settled> {
        let Fence { session, operations } = read_fence(fence)?;
        let remote = Remote { server: self.0.clone(), id: session };
        let mut outcomes = Vec::new();
        // The last goes first, so that the writer cannot move on to one that is not yet used up.
        for id in operations.iter().rev() {
            outcomes.push(stop_write(&remote, id).await?);
        }
        remote.release().await?;
        Ok(settled_together(&outcomes))
    }

    async fn describe(&self, pre: &[String], query: &str) -> Result<Vec<Column>> {
        // Wide structs would be cut short.
        let properties = [("spark.sql.debug.maxToStringFields".to_owned(), "10000".to_owned())];
        let mut session = self.open(&properties, "").await?;
        for sql in pre.iter().filter(|sql| only_changes_session(sql, SQL)) {
            session.query(sql).await?;
        }
        let rows = session.query(&format!("DESCRIBE QUERY {query}")).await?.rows;
        let column =
            |row: Vec<Option<String>>| Some(Column::new(row.first()?.as_ref()?, row.get(1)?.as_ref()?));
        Ok(rows.into_iter().filter_map(column).collect())
    }

    async fn fetch(&self, sql: &str) -> Result<Batches> {
        let session = self.open(&[], "").await?;
        let mut operation = Operation::new(&session.remote, new_id(), Some(sql));
        let first = operation.next_batch().await?;
        let rest = stream::try_unfold((operation, session), |(mut operation, session)| async move {
            Ok::<_, Failure>(operation.next_batch().await?.map(|batch| (batch, (operation, session))))
        });
        Ok(stream::iter(first.map(Ok)).chain(rest).err_into().boxed())
    }
}

async fn stop_write(remote: &Remote, id: &str) -> Result<Settled> {
    let has = |failure: &Failure, error_class| failure.message.contains(error_class);
    let use_up = format!("SELECT {}", SQL.string(USED_UP));
    let mut ended = read(Operation::new(remote, id.to_owned(), Some(&use_up))).await;
    if ended.as_ref().is_err_and(|failure| has(failure, "OPERATION_ALREADY_EXISTS")) {
        let operation = Operation::new(remote, id.to_owned(), None);
        let has_tasks = operation.has_tasks.clone();
        // Spark honours one interrupt, and loses one that comes while it is planning.
        let interrupt = async {
            tokio::time::timeout(PLANNING, has_tasks.notified()).await.ok();
            remote.interrupt().await?;
            std::future::pending().await
        };
        ended = tokio::select! {
            ended = read(operation) => ended,
            failed = interrupt => return failed,
        };
    }
    match ended {
        Ok(answer) if answer.rows == [[Some(USED_UP.to_owned())]] => Ok(Settled::Stopped),
        Ok(_) => Ok(Settled::Committed),
        // Somebody else is watching it, or the call never got there: it may still be running.
        Err(failure) if failure.class == FailureClass::EngineDown || has(&failure, "INVALID_CURSOR") => {
            Err(failure)
        }
        Err(failure) if failure.query_id.is_none() => Err(failure),
        // It was cancelled or failed, perhaps after its commit, or its session is no more.
        Err(_) => Ok(Settled::Unknown),
    }
}

async fn read(mut operation: Operation) -> Result<Answer> {
    let mut answer = Answer::default();
    while let Some(batch) = operation.next_batch().await? {
        answer.columns = batch.schema().fields().iter().map(|field| field.name().clone()).collect();
        answer.rows.extend(to_text(&batch)?);
    }
    Ok(answer)
}

struct Statements {
    remote: Remote,
    comment: String,
    /// Each write, with its operation id.
    writes: VecDeque<(String, String)>,
    /// A write has been sent, and was not seen to end.
    is_writing: bool,
    /// How long the session stays after its step.
    linger: Duration,
}

impl Statements {
    async fn run(&self, id: String, sql: &str) -> Result<Answer> {
        read(Operation::new(&self.remote, id, Some(&format!("{}{sql}", self.comment)))).await
    }
}

#[async_trait]
impl Session for Statements {
    async fn execute(&mut self, sql: &str) -> Result<()> {
        let position = self.writes.iter().position(|(write, _)| write == sql);
        let id = position.and_then(|position| self.writes.remove(position)).map_or_else(new_id, |(_, id)| id);
        self.is_writing = true;
        let result = self.run(id, sql).await;
        self.is_writing = result.as_ref().is_err_and(|failure| !failure.settled);
        result.map(drop)
    }

    async fn query(&mut self, sql: &str) -> Result<Answer> {
        self.run(new_id(), sql).await
    }

    async fn insert(&mut self, table: &TableName, columns: &[Column], rows: TextRows) -> Result<()> {
        let parse = |text: &str, sql_type: &str| match is_nested(sql_type) {
            true => format!("from_json({text}, {}, map('mode', 'FAILFAST'))", SQL.string(sql_type)),
            false => format!("CAST({text} AS {sql_type})"),
        };
        for sql in insert_statements(SQL, table, columns, &rows, parse) {
            self.query(&sql).await?;
        }
        Ok(())
    }
}

impl Drop for Statements {
    fn drop(&mut self) {
        // Releasing does not wait for a write, and would leave its successor no way to.
        if let (false, Ok(runtime)) = (self.is_writing, tokio::runtime::Handle::try_current()) {
            let (remote, linger) = (self.remote.clone(), self.linger);
            runtime.spawn(async move {
                tokio::time::sleep(linger).await;
                remote.release().await.ok()
            });
        }
    }
}
