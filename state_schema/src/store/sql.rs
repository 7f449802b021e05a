//! The ledger and its history as rows, in Postgres or SQLite.

mod connection;

use std::collections::BTreeMap;
use std::path::PathBuf;

use async_trait::async_trait;
use futures::TryStreamExt;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::{AnyConnection, Arguments, AssertSqlSafe, Row};
use tokio::sync::Mutex;

use super::{Changes, Decide, Delta, Pruning, Record, Store};
use crate::records::to_json;
use crate::{AttemptFilter, AttemptRecord, Error, Event, FORMAT, Result};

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
        rows: Vec<[Value<'_>; N]>,
    ) -> Result<Vec<AnyRow>> {
        let (mut rows, mut found) = (rows.into_iter(), Vec::new());
        while rows.len() > 0 {
            let mut bytes = 0;
            let fitting = rows.as_slice().iter().take(CHUNK).take_while(|row| {
                bytes += row
                    .iter()
                    .map(|value| if let Text(text) = value { text.len() } else { 0 })
                    .sum::<usize>();
                bytes <= CHUNK_BYTES
            });
            let count = fitting.count().max(1);
            let chunk: Vec<_> = rows.by_ref().take(count).flatten().collect();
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
            // Row by row, since these may be all records.
            let mut rows = sqlx::query(self.sql(changed)).bind(after).fetch(connection);
            while let Some(row) = rows.try_next().await? {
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

    async fn write_unless_changed(&self, known: i64, changes: Changes) -> Result<Option<mesh_time::Millis>> {
        // Postgres writes a few records and attempts in one statement, and so in one round trip.
        let Changes { records, attempts, events, documents, pruning } = &changes;
        let is_plain = events.is_empty()
            && documents.is_empty()
            && pruning.is_none()
            && records.iter().all(|r| r.body.is_some());
        if !self.is_postgres()
            || !is_plain
            || records.is_empty()
            || records.len() + attempts.len() > 8 * CHUNK
        {
            return super::lock_and_compare(self, known, changes).await;
        }
        let Changes { records, attempts, .. } = changes;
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
        rows.await?.into_iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }

    async fn attempts(&self, filter: &AttemptFilter) -> Result<Vec<AttemptRecord>> {
        let (condition, value) = match (&filter.batch, &filter.model) {
            (Some(batch), _) => ("batch = $1", Number(*batch as i64)),
            (None, Some(model)) => ("model = $1", Text(model)),
            (None, None) => ("batch > $1", Number(0)),
        };
        let journal = if filter.journals { "journal" } else { "''" };
        let query = format!(
            "SELECT body, {journal} FROM mesh.attempts WHERE {condition} ORDER BY batch DESC, started_at DESC LIMIT $2"
        );
        let limit = Number(filter.limit.min(i64::MAX as usize) as i64);
        let rows = self.with(async |connection| self.fetch(connection, &query, [value, limit]).await).await?;
        let read = |row: AnyRow| {
            Ok(AttemptRecord {
                journal: Some(row.try_get::<String, _>(1)?).filter(|j| !j.is_empty()),
                ..parse(&row)?
            })
        };
        rows.into_iter().map(read).collect()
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
