use std::collections::BTreeMap;
use std::path::PathBuf;

use async_trait::async_trait;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::{AnyConnection, Arguments, AssertSqlSafe, Connection, Row};
use tokio::sync::Mutex;

use super::{Changes, Decide, Delta, Pruning, Record, Store};
use crate::records::to_json;
use crate::{AttemptFilter, AttemptRecord, Error, Event, FORMAT, Result};

const MIGRATIONS: [&str; FORMAT as usize] = [include_str!("../../migrations/0001.sql")];
/// Rows in one statement. Both databases limit the number of parameters.
const CHUNK: usize = 256;
/// The driver copies a statement's values several times, and a seed's can be large.
const CHUNK_BYTES: usize = 2 << 20;

const REPLACE_RECORD: &str =
    "ON CONFLICT (kind, name) DO UPDATE SET revision = excluded.revision, body = excluded.body";
const REPLACE_ATTEMPT: &str = "ON CONFLICT (batch, token) \
    DO UPDATE SET body = excluded.body, journal = COALESCE(NULLIF(excluded.journal, ''), old.journal)";

/// Where the state database is.
#[derive(Clone)]
pub enum Location {
    /// A URL, which may hold a password.
    Postgres(String),
    File(PathBuf),
    Memory,
}

/// State in Postgres or SQLite, through one connection that is opened again after any error.
pub struct SqlStore {
    location: Location,
    connection: Mutex<Option<AnyConnection>>,
}

enum Value<'a> {
    Number(i64),
    Text(&'a str),
}

use Value::{Number, Text};

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        // Lost connections, shutdowns, full servers, timed-out transactions, and SQLite's "busy".
        let passing = |code: &str| {
            ["08", "53", "57", "25P03", "40"].iter().any(|c| code.starts_with(c) && code.len() == 5)
                || code.len() < 5 && code.parse::<u32>().is_ok_and(|code| code % 256 == 5)
        };
        match &error {
            sqlx::Error::Database(cause) if !cause.code().is_some_and(|code| passing(&code)) => {
                Error::Database(cause.message().into())
            }
            sqlx::Error::Configuration(_) | sqlx::Error::Tls(_) => Error::Database(error.to_string()),
            _ => Error::Unreachable(error.to_string()),
        }
    }
}

impl SqlStore {
    pub fn new(location: Location) -> Self {
        sqlx::any::install_default_drivers();
        Self { location, connection: Mutex::new(None) }
    }

    fn is_postgres(&self) -> bool {
        matches!(self.location, Location::Postgres(_))
    }

    /// Statements are written for Postgres. SQLite has no schemas.
    fn sql(&self, statement: &str) -> AssertSqlSafe<String> {
        AssertSqlSafe(if self.is_postgres() { statement.into() } else { statement.replace("mesh.", "") })
    }

    fn head(&self) -> String {
        let clock = match self.is_postgres() {
            true => "extract(epoch FROM clock_timestamp()) * 1000",
            false => "unixepoch('subsec') * 1000",
        };
        format!("format, revision, deleted_at, CAST({clock} AS BIGINT)")
    }

    async fn connect(&self) -> Result<AnyConnection> {
        let url = match &self.location {
            Location::Postgres(url) => url.clone(),
            Location::File(path) => {
                // If this fails, so does opening the file.
                _ = path.parent().map(std::fs::create_dir_all);
                let path = path
                    .to_string_lossy()
                    .replace('%', "%25")
                    .replace('?', "%3F")
                    .replace('#', "%23")
                    .replace(' ', "%20");
                format!("sqlite://{path}?mode=rwc")
            }
            Location::Memory => "sqlite::memory:".into(),
        };
        let opening = tokio::time::timeout(std::time::Duration::from_secs(15), AnyConnection::connect(&url));
        let mut connection =
            opening.await.map_err(|_| Error::Unreachable("no answer within 15s".into()))??;
        let setup = match self.is_postgres() {
            // A coordinator that freezes while it holds the lock must not stop the others. And with
            // many leases in a record, the default compression takes a third of the server's time.
            true => {
                "SET idle_in_transaction_session_timeout = '10s'; SET client_min_messages = error; \
                 SET plan_cache_mode = force_generic_plan; \
                 DO $$ BEGIN SET default_toast_compression = lz4; EXCEPTION WHEN OTHERS THEN END $$"
            }
            false => "PRAGMA busy_timeout = 30000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL",
        };
        // SQLite does not wait for its turn when several processes switch a new file to WAL at once.
        let mut tries = 0;
        while let Err(error) = sqlx::raw_sql(setup).execute(&mut connection).await.map_err(Error::from) {
            tries += 1;
            if self.is_postgres() || tries > 500 || !matches!(error, Error::Unreachable(_)) {
                return Err(error);
            }
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        if self.format(&mut connection).await? < FORMAT {
            self.migrate(&mut connection).await?;
        }
        Ok(connection)
    }

    async fn format(&self, connection: &mut AnyConnection) -> Result<i64> {
        let exists = match self.is_postgres() {
            true => "SELECT 1 FROM pg_catalog.pg_tables WHERE schemaname = 'mesh' AND tablename = 'head'",
            false => "SELECT 1 FROM sqlite_master WHERE name = 'head'",
        };
        if sqlx::raw_sql(exists).fetch_all(&mut *connection).await?.is_empty() {
            return Ok(0);
        }
        Ok(self
            .fetch(connection, "SELECT format FROM mesh.head", [])
            .await?
            .first()
            .map_or(Ok(0), |row| row.try_get(0))?)
    }

    /// Safe to run twice at once: the second waits for the lock, and finds nothing left to do.
    async fn migrate(&self, connection: &mut AnyConnection) -> Result<()> {
        let begin = match self.is_postgres() {
            true => {
                "BEGIN; SELECT 1 FROM pg_advisory_xact_lock(1835365224); \
                 DO $$ BEGIN IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'mesh') \
                 THEN CREATE SCHEMA mesh; END IF; END $$"
            }
            false => "BEGIN IMMEDIATE",
        };
        sqlx::raw_sql(begin).execute(&mut *connection).await?;
        let from = self.format(connection).await?;
        for (at, migration) in MIGRATIONS.iter().enumerate().skip(from as usize) {
            let script = format!("{migration}; UPDATE mesh.head SET format = {}", at + 1);
            sqlx::raw_sql(self.sql(&script)).execute(&mut *connection).await?;
        }
        sqlx::raw_sql("COMMIT").execute(connection).await?;
        Ok(())
    }

    /// The connection leaves its slot while in use, so a caller that fails or is dropped half-way
    /// leaves no open transaction behind.
    async fn with<T>(&self, action: impl AsyncFnOnce(&mut AnyConnection) -> Result<T>) -> Result<T> {
        let mut slot = self.connection.lock().await;
        let mut connection = match slot.take() {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let patience = std::time::Duration::from_secs(120);
        let result = tokio::time::timeout(patience, action(&mut connection)).await;
        let value = result.map_err(|_| Error::Unreachable("no answer within 2m".into()))??;
        *slot = Some(connection);
        Ok(value)
    }

    async fn fetch<'a>(
        &self,
        connection: &mut AnyConnection,
        statement: &str,
        values: impl IntoIterator<Item = Value<'a>>,
    ) -> Result<Vec<AnyRow>> {
        let mut arguments = AnyArguments::default();
        for value in values {
            let added = match value {
                Number(number) => arguments.add(number),
                Text(text) => arguments.add(text.to_string()),
            };
            added.map_err(|error| Error::Database(error.to_string()))?;
        }
        Ok(sqlx::query_with(self.sql(statement), arguments).fetch_all(connection).await?)
    }

    /// Runs `statement` for all rows, with `{}` standing for a list of them.
    async fn for_rows<const N: usize>(
        &self,
        connection: &mut AnyConnection,
        statement: &str,
        mut rows: Vec<[Value<'_>; N]>,
    ) -> Result<Vec<AnyRow>> {
        let mut found = Vec::new();
        while !rows.is_empty() {
            let mut bytes = 0;
            let fitting = rows.iter().take(CHUNK).take_while(|row| {
                bytes += row
                    .iter()
                    .map(|value| if let Text(text) = value { text.len() } else { 0 })
                    .sum::<usize>();
                bytes <= CHUNK_BYTES
            });
            let count = fitting.count().max(1);
            let chunk: Vec<_> = rows.drain(..count).flatten().collect();
            let list = placeholders::<N>(0, count);
            found.extend(self.fetch(connection, &statement.replace("{}", &list), chunk).await?);
        }
        Ok(found)
    }

    async fn delta(&self, connection: &mut AnyConnection, head: &AnyRow, known: i64) -> Result<Delta> {
        let (format, revision, deleted_at): (i64, i64, i64) =
            (head.try_get(0)?, head.try_get(1)?, head.try_get(2)?);
        if format > FORMAT {
            return Err(Error::TooNew(format));
        }
        // A revision that went back means that the database was restored.
        let mut delta = Delta {
            revision,
            now: head.try_get(3)?,
            complete: known < deleted_at || known > revision,
            records: Vec::new(),
        };
        if revision != known {
            let after = if delta.complete { -1 } else { known };
            let changed = "SELECT kind, name, body FROM mesh.records WHERE revision > $1";
            for row in self.fetch(connection, changed, [Number(after)]).await? {
                delta.records.push(Record {
                    kind: row.try_get(0)?,
                    key: row.try_get(1)?,
                    body: Some(row.try_get(2)?),
                });
            }
        }
        Ok(delta)
    }

    async fn apply(&self, connection: &mut AnyConnection, revision: i64, mut changes: Changes) -> Result<()> {
        let (kept, deleted): (Vec<_>, Vec<_>) =
            changes.records.iter().partition(|record| record.body.is_some());
        let upsert = format!("INSERT INTO mesh.records VALUES {{}} {REPLACE_RECORD}");
        self.for_rows(connection, &upsert, kept.iter().map(|record| record_row(record, revision)).collect())
            .await?;
        let rows = deleted.iter().map(|record| [Text(&record.kind), Text(&record.key)]);
        self.for_rows(
            connection,
            "DELETE FROM mesh.records WHERE (kind, name) IN (VALUES {})",
            rows.collect(),
        )
        .await?;

        let attempts = Attempts::of(std::mem::take(&mut changes.attempts));
        let upsert = format!("INSERT INTO mesh.attempts AS old VALUES {{}} {REPLACE_ATTEMPT}");
        self.for_rows(connection, &upsert, attempts.rows()).await?;

        let events: Vec<(i64, String)> =
            changes.events.iter().map(|event| (event.at, to_json(event))).collect();
        let rows = events
            .iter()
            .zip(0..)
            .map(|((at, body), position)| [Number(revision), Number(position), Number(*at), Text(body)]);
        self.for_rows(connection, "INSERT INTO mesh.events VALUES {}", rows.collect()).await?;
        let rows = changes.documents.iter().map(|(key, body)| [Text(key), Text(body)]);
        self.for_rows(
            connection,
            "INSERT INTO mesh.documents VALUES {} ON CONFLICT (name) DO NOTHING",
            rows.collect(),
        )
        .await?;
        if let Some(pruning) = &changes.pruning {
            self.prune(connection, pruning).await?;
        }
        let deletion = if deleted.is_empty() { String::new() } else { format!(", deleted_at = {revision}") };
        let commit = format!("UPDATE mesh.head SET revision = {revision}{deletion}; COMMIT");
        sqlx::raw_sql(self.sql(&commit)).execute(connection).await?;
        Ok(())
    }

    async fn prune(&self, connection: &mut AnyConnection, pruning: &Pruning) -> Result<()> {
        for key in &pruning.documents {
            let documents = "DELETE FROM mesh.documents WHERE name = $1 OR name LIKE $1 || '/%'";
            self.fetch(connection, documents, [Text(key)]).await?;
        }
        let open: Vec<String> = pruning.open_batches.iter().chain(&[0]).map(u64::to_string).collect();
        let attempts = format!(
            "DELETE FROM mesh.attempts WHERE (started_at < $1 OR batch < $2) AND batch NOT IN ({})",
            open.join(",")
        );
        self.fetch(connection, &attempts, [Number(pruning.before), Number(pruning.before_batch as i64)])
            .await?;
        self.fetch(connection, "DELETE FROM mesh.events WHERE happened_at < $1", [Number(pruning.before)])
            .await?;
        Ok(())
    }

    async fn first_row(&self, connection: &mut AnyConnection, script: &str) -> Result<AnyRow> {
        let row = sqlx::raw_sql(self.sql(script)).fetch_all(connection).await?.pop();
        row.ok_or_else(|| Error::Corrupt("mesh.head is empty".into()))
    }
}

/// `($1,$2),($3,$4)`, for `rows` of N values that follow `before` others.
fn placeholders<const N: usize>(before: usize, rows: usize) -> String {
    let row = |at: usize| (1..=N).map(|n| format!("${}", before + at * N + n)).collect::<Vec<_>>().join(",");
    (0..rows).map(|at| format!("({})", row(at))).collect::<Vec<_>>().join(",")
}

fn record_row(record: &Record, revision: i64) -> [Value<'_>; 4] {
    [
        Text(&record.kind),
        Text(&record.key),
        Number(revision),
        Text(record.body.as_deref().unwrap_or_default()),
    ]
}

/// The last word on each attempt, since one statement cannot write a row twice, with its JSON and journal.
struct Attempts(BTreeMap<(u64, String), (AttemptRecord, String, String)>);

impl Attempts {
    fn of(all: Vec<AttemptRecord>) -> Self {
        let mut attempts: BTreeMap<_, (AttemptRecord, String, String)> = BTreeMap::new();
        for mut attempt in all {
            let key = (attempt.batch, attempt.token.clone());
            let journal =
                attempt.journal.take().or_else(|| Some(attempts.remove(&key)?.2)).unwrap_or_default();
            let body = to_json(&attempt);
            attempts.insert(key, (attempt, body, journal));
        }
        Self(attempts)
    }

    fn rows(&self) -> Vec<[Value<'_>; 6]> {
        let rows = self.0.values().map(|(a, body, journal)| {
            [
                Number(a.batch as i64),
                Text(&a.token),
                Text(&a.model),
                Number(a.started_at),
                Text(body),
                Text(journal),
            ]
        });
        rows.collect()
    }
}

fn parse<T: serde::de::DeserializeOwned>(row: &AnyRow) -> Result<T> {
    serde_json::from_str(&row.try_get::<String, _>(0)?).map_err(|error| Error::Corrupt(error.to_string()))
}

#[async_trait]
impl Store for SqlStore {
    async fn read(&self, known: i64) -> Result<Delta> {
        let begin =
            if self.is_postgres() { "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY" } else { "BEGIN" };
        self.with(async |connection| {
            let head = self
                .first_row(connection, &format!("{begin}; SELECT {} FROM mesh.head", self.head()))
                .await?;
            let delta = self.delta(connection, &head, known).await?;
            sqlx::raw_sql("COMMIT").execute(connection).await?;
            Ok(delta)
        })
        .await
    }

    async fn write(&self, known: i64, decide: &mut Decide<'_>) -> Result<()> {
        let lock = match self.is_postgres() {
            true => format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT {} FROM mesh.head FOR UPDATE",
                self.head()
            ),
            false => format!("BEGIN IMMEDIATE; SELECT {} FROM mesh.head", self.head()),
        };
        self.with(async |connection| {
            let head = self.first_row(connection, &lock).await?;
            let delta = self.delta(connection, &head, known).await?;
            let revision = delta.revision + 1;
            let changes = decide(delta);
            if changes.is_empty() {
                sqlx::raw_sql("ROLLBACK").execute(connection).await?;
                return Ok(());
            }
            self.apply(connection, revision, changes).await
        })
        .await
    }

    fn writes_optimistically(&self) -> bool {
        self.is_postgres()
    }

    async fn write_unless_changed(&self, known: i64, changes: Changes) -> Result<Option<mesh_time::Millis>> {
        let Changes { records, attempts, events, documents, pruning } = changes;
        let is_plain = events.is_empty()
            && documents.is_empty()
            && pruning.is_none()
            && records.iter().all(|r| r.body.is_some());
        if !is_plain || records.is_empty() || records.len() + attempts.len() > 8 * CHUNK {
            return Ok(None);
        }
        let attempts = Attempts::of(attempts);
        let attempts = attempts.rows();
        let mut statement = format!(
            "WITH head AS (UPDATE mesh.head SET revision = $1 + 1 WHERE revision = $1 AND format = {FORMAT} RETURNING {}), \
             records AS (INSERT INTO mesh.records SELECT new.* FROM head, (VALUES {}) AS new {REPLACE_RECORD})",
            self.head(),
            placeholders::<4>(1, records.len())
        );
        if !attempts.is_empty() {
            let rows = placeholders::<6>(1 + 4 * records.len(), attempts.len());
            statement += &format!(
                ", attempts AS (INSERT INTO mesh.attempts AS old SELECT new.* FROM head, (VALUES {rows}) AS new {REPLACE_ATTEMPT})"
            );
        }
        statement += " SELECT * FROM head";
        let records = records.iter().flat_map(|record| record_row(record, known + 1));
        let values: Vec<Value> =
            [Number(known)].into_iter().chain(records).chain(attempts.into_iter().flatten()).collect();
        let head = self.with(async |connection| self.fetch(connection, &statement, values).await).await?;
        Ok(head.first().map(|head| head.try_get(3)).transpose()?)
    }

    async fn documents(&self, keys: Option<&[String]>) -> Result<Vec<(String, String)>> {
        let rows = self.with(async |connection| match keys {
            Some(keys) => {
                let rows = keys.iter().map(|key| [Text(key)]).collect();
                self.for_rows(connection, "SELECT name, body FROM mesh.documents WHERE name IN ({})", rows)
                    .await
            }
            None => self.fetch(connection, "SELECT name, body FROM mesh.documents ORDER BY name", []).await,
        });
        rows.await?.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }

    async fn attempts(&self, filter: &AttemptFilter) -> Result<Vec<AttemptRecord>> {
        let (journal, condition, value) = match (&filter.batch, &filter.model) {
            (Some(batch), _) => ("journal", "batch = $1", Number(*batch as i64)),
            (None, Some(model)) => ("''", "model = $1", Text(model)),
            (None, None) => ("''", "batch > $1", Number(0)),
        };
        let query = format!(
            "SELECT body, {journal} FROM mesh.attempts WHERE {condition} ORDER BY batch DESC, started_at DESC LIMIT $2"
        );
        let limit = Number(filter.limit.min(i64::MAX as usize) as i64);
        let rows = self.with(async |connection| self.fetch(connection, &query, [value, limit]).await).await?;
        let read = |row: &AnyRow| {
            Ok(AttemptRecord {
                journal: Some(row.try_get::<String, _>(1)?).filter(|j| !j.is_empty()),
                ..parse(row)?
            })
        };
        rows.iter().map(read).collect()
    }

    async fn events(&self, limit: usize) -> Result<Vec<Event>> {
        let query = "SELECT body FROM mesh.events ORDER BY revision DESC, position DESC LIMIT $1";
        let limit = Number(limit.min(i64::MAX as usize) as i64);
        self.with(async |connection| self.fetch(connection, query, [limit]).await)
            .await?
            .iter()
            .map(parse)
            .collect()
    }
}
