//! Opening the state database, migrating it, and telling an outage from a refusal.

use sqlx::{AnyConnection, Connection, Row};

use super::{Location, SqlStore};
use crate::{Error, FORMAT, Result};

const MIGRATIONS: [&str; FORMAT as usize] = [include_str!("../../../migrations/0001.sql")];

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
    pub(super) async fn with<T>(
        &self,
        action: impl AsyncFnOnce(&mut AnyConnection) -> Result<T>,
    ) -> Result<T> {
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
}
