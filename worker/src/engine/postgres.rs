//! Postgres. A step is one transaction, and takes two round trips unless it has audits.
//!
//! The transaction's id is the fence: any session can end the backend that holds it, and then read
//! whether it committed. A session never reconnects.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use mesh_proto::rows::TextRows;
use mesh_proto::{Batches, Failure, FailureClass, Settled, Step};
use mesh_sql::{Column, Dialect, TableName};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sqlx::postgres::{PgColumn, PgConnectOptions, PgConnection, PgDatabaseError, PgRow, PgSeverity};
use sqlx::{
    AssertSqlSafe, Column as _, ConnectOptions, Either, Executor, Row, SqlSafeStr, Statement, TypeInfo,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::text::typed_batch;
use super::{Answer, Engine, Prepared, Result, Session, Writer, has_user_statements, read_fence};

const SQL: Dialect = Dialect::Postgres;
const ROWS_PER_BATCH: usize = 4096;
/// Changes at each restart, crash recovery and fail-over.
const EPOCH: &str = "concat(pg_postmaster_start_time(), pg_stat_get_bgwriter_stat_reset_time())";

#[derive(Clone)]
pub struct Postgres(Arc<Pool>);

struct Pool {
    options: PgConnectOptions,
    connect_timeout: Duration,
    idle: Mutex<Vec<Link>>,
}

/// A connection, and the server's epoch when it was opened.
struct Link {
    connection: PgConnection,
    epoch: String,
}

#[derive(Serialize, Deserialize)]
struct Fence {
    pid: u32,
    transaction: u64,
    epoch: String,
}

impl Postgres {
    pub fn new(settings: &mesh_connection::Postgres) -> Postgres {
        let options = settings.connect_options().disable_statement_logging();
        Postgres(Arc::new(Pool {
            options,
            connect_timeout: settings.connect_timeout,
            idle: Mutex::default(),
        }))
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Link>> {
        self.0.idle.lock().expect("the list is only pushed to and popped")
    }

    async fn connect(&self) -> Result<Link> {
        let Pool { options, connect_timeout, .. } = &*self.0;
        let connecting = tokio::time::timeout(*connect_timeout, options.connect()).await;
        let connection = connecting.unwrap_or_else(|timeout| Err(sqlx::Error::Io(timeout.into())));
        let connection = connection.map_err(|error| {
            let (cause, host, port) = (failure(error), options.get_host(), options.get_port());
            Failure { message: format!("cannot connect to {host}:{port}: {}", cause.message), ..cause }
        })?;
        let mut link = Link { connection, epoch: String::new() };
        [link.epoch] = link.row(format!("SET client_min_messages = error; SELECT {EPOCH}")).await?;
        Ok(link)
    }

    /// Starts a transaction, on a new connection if the idle ones have died.
    async fn begin(&self) -> Result<(Link, [String; 2])> {
        loop {
            let idle = self.idle().pop();
            let is_new = idle.is_none();
            let mut link = match idle {
                Some(link) => link,
                None => self.connect().await?,
            };
            let begin = link.row("BEGIN; SELECT pg_backend_pid(), pg_current_xact_id()".to_owned());
            match tokio::time::timeout(self.0.connect_timeout, begin).await {
                Ok(Ok(row)) => return Ok((link, row)),
                Ok(Err(failure)) if is_new => return Err(failure),
                Err(_) if is_new => {
                    return Err(Failure::new(FailureClass::EngineDown, "Postgres does not answer"));
                }
                _ => self.idle().clear(),
            }
        }
    }
}

impl Link {
    /// Runs several statements in one round trip, and gives the rows of the last.
    async fn run(&mut self, sql: String) -> Result<Answer> {
        let mut results = self.connection.fetch_many(sqlx::raw_sql(AssertSqlSafe(sql)));
        let (mut current, mut last) = (Answer::default(), Answer::default());
        while let Some(result) = results.try_next().await.map_err(failure)? {
            match result {
                Either::Left(_) => last = std::mem::take(&mut current),
                Either::Right(row) => {
                    if current.rows.is_empty() {
                        current.columns =
                            row.columns().iter().map(|column| column.name().to_owned()).collect();
                    }
                    current.rows.push(cells(&row)?);
                }
            }
        }
        Ok(last)
    }

    async fn row<const N: usize>(&mut self, sql: String) -> Result<[String; N]> {
        let mut cells = self.run(sql).await?.rows.into_iter().flatten();
        Ok(std::array::from_fn(|_| cells.next().flatten().unwrap_or_default()))
    }

    async fn send_rows(
        &mut self,
        sql: String,
        sender: &mpsc::Sender<Result<arrow::array::RecordBatch>>,
    ) -> Result<()> {
        let columns_of = |columns: &[PgColumn]| -> Vec<Column> {
            columns.iter().map(|column| Column::new(column.name(), column.type_info().name())).collect()
        };
        let mut columns = Vec::new();
        let mut chunks =
            self.connection.fetch(sqlx::raw_sql(AssertSqlSafe(sql.clone()))).try_chunks(ROWS_PER_BATCH);
        while let Some(rows) = chunks.try_next().await.map_err(|error| failure(error.1))? {
            let text: TextRows = rows.iter().map(cells).collect::<Result<_>>()?;
            if columns.is_empty() {
                columns = columns_of(rows[0].columns());
                keep_infinite_times_as_text(&mut columns, &text);
            }
            if sender.send(typed_batch(&columns, &text)).await.is_err() {
                break;
            }
        }
        drop(chunks);
        // Only rows carry column names. A script cannot be prepared, and then has none.
        if columns.is_empty()
            && let Ok(statement) = self.connection.prepare(AssertSqlSafe(sql).into_sql_str()).await
            && !statement.columns().is_empty()
        {
            sender.send(typed_batch(&columns_of(statement.columns()), &Vec::new())).await.ok();
        }
        Ok(())
    }
}

/// Arrow's dates and times have no infinity. A result's types are fixed by its first batch.
fn keep_infinite_times_as_text(columns: &mut [Column], rows: &TextRows) {
    for (index, column) in columns.iter_mut().enumerate() {
        if rows.iter().any(|row| matches!(row[index].as_deref(), Some("infinity" | "-infinity"))) {
            column.data_type = "text".to_owned();
        }
    }
}

fn cells(row: &PgRow) -> Result<Vec<Option<String>>> {
    (0..row.len()).map(|index| row.try_get_unchecked(index).map_err(failure)).collect()
}

#[async_trait]
impl Engine for Postgres {
    async fn prepare(&self, step: &Step, comment: &str) -> Result<Prepared> {
        let (link, [pid, transaction]) = self.begin().await?;
        let unexpected = |_| Failure::permanent("the server gave no transaction id");
        let fence = Fence {
            pid: pid.parse().map_err(unexpected)?,
            transaction: transaction.parse().map_err(unexpected)?,
            epoch: link.epoch.clone(),
        };
        let session = Transaction {
            engine: self.clone(),
            link,
            comment: comment.to_owned(),
            held_back: String::new(),
            is_committed: false,
            is_reusable: !has_user_statements(step),
        };
        Ok(Prepared {
            session: Box::new(session),
            query_id: format!("xid {transaction}"),
            fence: json!(fence),
        })
    }

    async fn stop(&self, fence: Value, _: Writer) -> Result<Settled> {
        let Fence { pid, transaction, epoch } = read_fence(fence)?;
        let mut link = self.connect().await?;
        // A backend that has gone on to another transaction is left alone. Only the user that signed
        // in may end its own backends, so the configured role is put aside.
        let terminate = format!(
            "SET ROLE NONE; SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity \
             WHERE pid = {pid} AND backend_xid = '{transaction}'::xid8::xid"
        );
        while link.row(terminate.clone()).await? != ["0"] {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        // An id that never reached the disk is given out again after a crash.
        let is_same_id = link.epoch == epoch;
        match link.row(format!("SELECT pg_xact_status('{transaction}')")).await {
            Ok([status]) if status == "aborted" => Ok(Settled::Stopped),
            Ok([status]) if status == "committed" && is_same_id => Ok(Settled::Committed),
            Ok([status]) if status == "in progress" && is_same_id => Err(Failure::new(
                FailureClass::Passing,
                format!("transaction {transaction} has not ended yet"),
            )),
            Err(failure) if failure.class != FailureClass::Permanent => Err(failure),
            _ => Ok(Settled::Unknown),
        }
    }

    async fn describe(&self, pre: &[String], query: &str) -> Result<Vec<Column>> {
        let (mut link, _) = self.begin().await?;
        let sql = format!(
            "{}\n;CREATE TEMP VIEW mesh_described AS {query}\n;\
             SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute \
             WHERE attrelid = 'mesh_described'::regclass AND attnum > 0 ORDER BY attnum",
            pre.join("\n;")
        );
        let rows = link.run(sql).await?.rows;
        link.run("ROLLBACK".to_owned()).await?;
        self.idle().push(link);
        let column = |row: Vec<Option<String>>| Some(Column::new(row[0].as_ref()?, row[1].as_ref()?));
        Ok(rows.into_iter().filter_map(column).collect())
    }

    async fn fetch(&self, sql: &str) -> Result<Batches> {
        let (mut link, sql) = (self.connect().await?, sql.to_owned());
        let (sender, mut receiver) = mpsc::channel(2);
        tokio::spawn(async move {
            if let Err(failure) = link.send_rows(sql, &sender).await {
                sender.send(Err(failure)).await.ok();
            }
            sqlx::Connection::close(link.connection).await.ok();
        });
        let first = receiver.recv().await.transpose()?;
        Ok(stream::iter(first.map(Ok)).chain(ReceiverStream::new(receiver)).err_into().boxed())
    }
}

struct Transaction {
    engine: Postgres,
    link: Link,
    comment: String,
    held_back: String,
    is_committed: bool,
    is_reusable: bool,
}

#[async_trait]
impl Session for Transaction {
    async fn execute(&mut self, sql: &str) -> Result<()> {
        self.held_back.extend([sql, "\n;"]);
        Ok(())
    }

    async fn query(&mut self, sql: &str) -> Result<Answer> {
        let held_back = std::mem::take(&mut self.held_back);
        self.link.run(format!("{}{held_back}{sql}", self.comment)).await
    }

    async fn insert(&mut self, table: &TableName, columns: &[Column], rows: TextRows) -> Result<()> {
        if !self.held_back.is_empty() {
            self.query("").await?;
        }
        let names: Vec<String> = columns.iter().map(|column| SQL.ident(&column.name)).collect();
        let sql =
            format!("{}COPY {} ({}) FROM STDIN (FORMAT csv)", self.comment, table.sql(SQL), names.join(", "));
        let mut copy = self.link.connection.copy_in_raw(&sql).await.map_err(failure)?;
        copy.send(csv(&rows).as_bytes()).await.map_err(failure)?;
        copy.finish().await.map(drop).map_err(failure)
    }

    async fn commit(&mut self) -> Result<()> {
        self.query("COMMIT").await?;
        self.is_committed = true;
        Ok(())
    }

    async fn close(self: Box<Self>) {
        // A connection that is dropped rolls back.
        if self.is_committed && self.is_reusable {
            self.engine.idle().push(self.link);
        }
    }
}

/// Rows as COPY reads them. NULL is an empty field with no quotes.
fn csv(rows: &TextRows) -> String {
    let mut csv = String::new();
    for row in rows {
        for (at, cell) in row.iter().enumerate() {
            csv.push_str(if at > 0 { "," } else { "" });
            // A quote is doubled, by closing one part and opening the next.
            cell.iter().flat_map(|text| text.split('"')).for_each(|part| csv.extend(["\"", part, "\""]));
        }
        csv.push('\n');
    }
    csv
}

fn failure(error: sqlx::Error) -> Failure {
    let Some(database) =
        error.as_database_error().and_then(|error| error.try_downcast_ref::<PgDatabaseError>())
    else {
        let class = match &error {
            // A certificate that is not trusted is reported as invalid data.
            sqlx::Error::Io(io) if io.kind() == std::io::ErrorKind::InvalidData => FailureClass::Permanent,
            sqlx::Error::Io(_) | sqlx::Error::Protocol(_) => FailureClass::EngineDown,
            _ => FailureClass::Permanent,
        };
        return Failure::new(class, format!("Postgres: {error}"));
    };
    let code = database.code();
    let class = match (code, &code[..code.len().min(2)]) {
        ("42P01", _) => FailureClass::MissingTable,
        // `statement_timeout` has this code too.
        ("57014", _) => FailureClass::Passing,
        (_, "08" | "57") => FailureClass::EngineDown,
        ("55P03" | "25P03" | "25006", _) | (_, "40" | "53") => FailureClass::Passing,
        // Two sessions that create or replace the same thing collide in the system catalogs.
        ("23505", _) if database.schema() == Some("pg_catalog") => FailureClass::Passing,
        // A schema that another session has just created can be missing from this one's cache.
        ("42P06" | "42710" | "3F000", _) => FailureClass::Passing,
        ("XX000", _) if database.message().contains("concurrently") => FailureClass::Passing,
        _ => FailureClass::Permanent,
    };
    let mut message = format!("Postgres {code}: {}", database.message());
    message.extend(database.detail().map(|detail| format!(" ({detail})")));
    message.extend(database.hint().map(|hint| format!("\n  hint: {hint}")));
    // A fatal error can arrive after the commit.
    Failure { settled: database.severity() == PgSeverity::Error, ..Failure::new(class, message) }
}
