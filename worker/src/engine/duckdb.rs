//! DuckDB, in this process. A step is one transaction.
//!
//! The file's lock is the fence: while this process has the database open, no other can write to it.

#[cfg(loads_duckdb_late)]
mod library;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use duckdb::{Connection, InterruptHandle};
use futures::{StreamExt, stream};
use mesh_connection::{Attachment, Extension};
use mesh_proto::rows::{TextRows, from_text, to_text};
use mesh_proto::{Batches, Failure, FailureClass, Settled, Step};
use mesh_sql::{Column, Dialect, TableName};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::{Answer, Engine, Prepared, Result, Session, Writer, has_user_statements};

const SQL: Dialect = Dialect::DuckDb;
/// Users open the file with their own clients, and those before 2.0 cannot read its format.
const STORAGE_VERSION: &str = "v1.5.0";

#[derive(Clone)]
pub struct DuckDb(Arc<Database>);

struct Database {
    root: Mutex<Connection>,
    idle: Mutex<Vec<Connection>>,
    catalog: String,
    /// Runs on each new connection.
    setup: String,
}

impl DuckDb {
    pub async fn open(settings: mesh_connection::DuckDb) -> Result<DuckDb> {
        #[cfg(loads_duckdb_late)]
        library::load()?;
        blocking(move || {
            let root = Connection::open_in_memory()?;
            let set = |(key, value): &(String, mesh_connection::Secret)| {
                format!("SET {} = {}", SQL.ident(key), SQL.string(value.expose()))
            };
            let mut statements: Vec<String> = settings.extensions.iter().map(load_extension).collect();
            // By default a large write holds five row groups in memory before any reaches the file.
            statements.push("SET write_buffer_row_group_count = 1".to_owned());
            statements.extend(settings.config.iter().map(set));
            statements.extend(settings.secrets.iter().map(|(name, options)| {
                let options = options.iter().map(|(key, value)| (key.as_str(), value.expose()));
                format!("CREATE SECRET {} ({})", SQL.ident(name), option_list(options))
            }));
            statements.extend(settings.catalogs.iter().map(attach));
            statements.iter().try_for_each(|sql| root.execute_batch(sql))?;

            // Some options belong to the connection, and cannot be told from the others by name.
            let is_local = |key: &str| {
                let sql = "SELECT 1 FROM duckdb_settings() WHERE name ILIKE ? AND scope = 'LOCAL'";
                root.query_row(sql, [key], |_| Ok(())).is_ok()
            };
            let catalog = settings.catalogs[0].name.clone();
            let mut setup = vec![format!("USE {}", SQL.ident(&catalog))];
            setup.push("SET lambda_syntax = 'ENABLE_SINGLE_ARROW'".to_owned());
            setup.extend(settings.config.iter().filter(|(key, _)| is_local(key)).map(set));
            setup.push("SET TimeZone = 'UTC'".to_owned());
            let (root, setup) = (Mutex::new(root), setup.join(";"));
            Ok(DuckDb(Arc::new(Database { root, idle: Mutex::default(), catalog, setup })))
        })
        .await
    }

    fn connect(&self) -> duckdb::Result<Connection> {
        let connection = self.0.root.lock().expect("cloning does not panic").try_clone()?;
        connection.execute_batch(&self.0.setup)?;
        Ok(connection)
    }

    fn idle(&self) -> std::sync::MutexGuard<'_, Vec<Connection>> {
        self.0.idle.lock().expect("the list is only pushed to and popped")
    }
}

fn load_extension(extension: &Extension) -> String {
    let name = SQL.string(&extension.name);
    let force = if extension.force_install { "FORCE " } else { "" };
    let from = match &extension.repository {
        Some(url) if url.contains('/') => format!(" FROM {}", SQL.string(url)),
        Some(alias) => format!(" FROM {}", SQL.ident(alias)),
        None if ["icu", "json", "parquet"].contains(&extension.name.as_str()) => {
            return format!("LOAD {name}");
        }
        None => String::new(),
    };
    format!("{force}INSTALL {name}{from}; LOAD {name}")
}

fn attach(catalog: &Attachment) -> String {
    let mut location = catalog.location.expose().to_owned();
    let mut options: Vec<(&str, &str)> =
        catalog.options.iter().map(|(k, v)| (k.as_str(), v.as_str())).collect();
    match (catalog.kind.as_str(), &catalog.file) {
        ("duckdb", Some(file)) if !file.exists() => options.push(("storage_version", STORAGE_VERSION)),
        ("duckdb", _) => {}
        ("ducklake", _) => location = format!("ducklake:{}", location.trim_start_matches("ducklake:")),
        (kind, _) => options.push(("type", kind)),
    }
    options.extend(catalog.read_only.then_some(("read_only", "true")));
    let options = if options.is_empty() { String::new() } else { format!(" ({})", option_list(options)) };
    // The catalog `memory` is there from the start.
    let condition = if catalog.name == "memory" && catalog.file.is_none() { "IF NOT EXISTS " } else { "" };
    format!("ATTACH {condition}{} AS {}{options}", SQL.string(&location), SQL.ident(&catalog.name))
}

fn option_list<'a>(options: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let option = |(key, value)| format!("{} {}", SQL.ident(key), SQL.string(value));
    options.into_iter().map(option).collect::<Vec<_>>().join(", ")
}

#[async_trait]
impl Engine for DuckDb {
    async fn prepare(&self, step: &Step, _: &str) -> Result<Prepared> {
        let (engine, idle) = (self.clone(), self.idle().pop());
        let connection = match idle {
            Some(connection) => connection,
            None => blocking(move || engine.connect()).await?,
        };
        let session = Transaction {
            engine: self.clone(),
            interrupt: connection.interrupt_handle(),
            connection: Arc::new(tokio::sync::Mutex::new(connection)),
            held_back: vec!["BEGIN".to_owned()],
            is_committed: false,
            is_reusable: !has_user_statements(step),
        };
        Ok(Prepared { session: Box::new(session), query_id: String::new(), fence: Value::Null })
    }

    async fn stop(&self, _: Value, _: Writer) -> Result<Settled> {
        Ok(Settled::Unknown)
    }

    async fn describe(&self, pre: &[String], query: &str) -> Result<Vec<Column>> {
        let (engine, pre, sql) = (self.clone(), pre.to_vec(), format!("DESCRIBE {query}"));
        blocking(move || {
            let connection = engine.connect()?;
            connection.execute_batch("BEGIN")?;
            pre.iter().try_for_each(|sql| connection.execute_batch(sql))?;
            let column = |row: &duckdb::Row| Ok(Column { name: row.get(0)?, data_type: row.get(1)? });
            connection.prepare(&sql)?.query_map([], column)?.collect()
        })
        .await
    }

    async fn fetch(&self, sql: &str) -> Result<Batches> {
        let (engine, sql) = (self.clone(), sql.to_owned());
        let (sender, mut receiver) = mpsc::channel(2);
        tokio::task::spawn_blocking(move || {
            let emit = |batch| sender.blocking_send(Ok(batch)).is_ok();
            if let Err(error) = engine.connect().and_then(|connection| read(&connection, &sql, emit)) {
                sender.blocking_send(Err(failure(error))).ok();
            }
        });
        let first = receiver.recv().await.transpose()?;
        let rest = ReceiverStream::new(receiver);
        Ok(stream::iter(first.map(Ok)).chain(rest).map(|batch| Ok(batch?)).boxed())
    }
}

/// Gives `emit` at least one batch, until it returns false.
fn read(connection: &Connection, sql: &str, mut emit: impl FnMut(RecordBatch) -> bool) -> duckdb::Result<()> {
    let mut statement = connection.prepare(sql)?;
    let mut batches = statement.stream_arrow([])?;
    let mut next = Some(batches.next().unwrap_or_else(|| Ok(RecordBatch::new_empty(batches.get_schema()))));
    while next.transpose()?.is_some_and(&mut emit) {
        next = batches.next();
    }
    Ok(())
}

struct Transaction {
    engine: DuckDb,
    /// Locked for as long as a thread is working on it.
    connection: Arc<tokio::sync::Mutex<Connection>>,
    interrupt: Arc<InterruptHandle>,
    held_back: Vec<String>,
    is_committed: bool,
    is_reusable: bool,
}

impl Transaction {
    /// Runs what was held back and then `action`, in one trip to another thread.
    async fn then<T: Send + 'static>(
        &mut self,
        action: impl FnOnce(&Connection) -> duckdb::Result<T> + Send + 'static,
    ) -> Result<T> {
        let connection = self.connection.clone().lock_owned().await;
        let statements = std::mem::take(&mut self.held_back);
        blocking(move || {
            statements.iter().try_for_each(|sql| connection.execute_batch(sql))?;
            action(&connection)
        })
        .await
    }
}

#[async_trait]
impl Session for Transaction {
    async fn execute(&mut self, sql: &str) -> Result<()> {
        self.held_back.push(sql.to_owned());
        Ok(())
    }

    async fn query(&mut self, sql: &str) -> Result<Answer> {
        let (sql, mut batches) = (sql.to_owned(), Vec::new());
        let collect = move |connection: &Connection| {
            read(connection, &sql, |batch| {
                batches.push(batch);
                true
            })?;
            Ok(batches)
        };
        let mut answer = Answer::default();
        for batch in self.then(collect).await? {
            answer.columns = batch.schema().fields().iter().map(|field| field.name().clone()).collect();
            answer.rows.extend(to_text(&batch)?);
        }
        Ok(answer)
    }

    async fn insert(&mut self, table: &TableName, columns: &[Column], rows: TextRows) -> Result<()> {
        let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
        let batch = from_text(&names, &rows)?;
        let catalog = table.catalog.clone().unwrap_or_else(|| self.engine.0.catalog.clone());
        let TableName { schema, name, .. } = table.clone();
        let columns = columns.to_vec();
        self.then(move |connection| {
            let names: Vec<&str> = names.iter().map(String::as_str).collect();
            // The appender casts text to each column's type.
            let mut appender =
                connection.appender_with_columns_to_catalog_and_db(&name, &catalog, &schema, &names)?;
            appender.append_record_batch(batch)?;
            appender.flush()
        })
        .await
        .map_err(|failure| name_uncastable(failure, &columns))
    }

    async fn commit(&mut self) -> Result<()> {
        self.then(|connection| connection.execute_batch("COMMIT")).await?;
        self.is_committed = true;
        Ok(())
    }

    async fn close(self: Box<Self>) {
        // An interrupt between two statements is lost, so it is repeated.
        while self.connection.try_lock().is_err() {
            self.interrupt.interrupt();
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        // A connection that is dropped rolls back.
        if let Some(connection) = Arc::into_inner(self.connection)
            && self.is_committed
            && self.is_reusable
        {
            self.engine.idle().push(connection.into_inner());
        }
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> duckdb::Result<T> + Send + 'static) -> Result<T> {
    let result = tokio::task::spawn_blocking(work).await;
    result.map_err(|error| Failure::permanent(format!("DuckDB: {error}")))?.map_err(failure)
}

/// The appender reports a value that it cannot cast as a mismatch of types, by the column's number.
fn name_uncastable(mut failure: Failure, columns: &[Column]) -> Failure {
    let number = failure.message.rsplit_once("got VARCHAR for column ").map(|(_, number)| number);
    if let Some(column) = number.and_then(|number| columns.get(number.parse::<usize>().ok()?)) {
        failure.message = format!("the column `{}` has a value that is no {}", column.name, column.data_type);
    }
    failure
}

fn failure(error: duckdb::Error) -> Failure {
    let mut message = format!("DuckDB {error}");
    let kind = message.split_once(" Error:").map_or("", |(kind, _)| kind.trim_start_matches("DuckDB "));
    let settled = !matches!(kind, "FATAL" | "IO");
    let class = match kind {
        "Catalog" if message.contains("Table with name") && message.contains("does not exist") => {
            FailureClass::MissingTable
        }
        "TransactionContext" if message.to_lowercase().contains("conflict") => FailureClass::Passing,
        "INTERRUPT" => FailureClass::Cancelled,
        "IO" if message.contains("Could not set lock") => {
            message.push_str("\n  hint: only one process can have a DuckDB file open; close the other");
            FailureClass::EngineDown
        }
        _ => FailureClass::Permanent,
    };
    Failure { settled, ..Failure::new(class, message) }
}
