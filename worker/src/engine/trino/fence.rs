//! Stops a registered statement, whether or not its writer has started it.

use std::time::{Duration, Instant};

use mesh_proto::Settled;
use mesh_sql::tokenize;
use reqwest::Method;
use serde::{Deserialize, Serialize};

use super::SQL;
use super::protocol::{Http, Registration, is_gone, is_interruption};
use crate::engine::{Result, Writer};

const POLL: Duration = Duration::from_millis(200);
/// Hive commits after the last task has ended, and a cancel does not wait for that.
const COMMIT_IN_FLIGHT: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub struct Write {
    pub registration: Registration,
    pub effect: Effect,
}

/// Trino cancels a statement only after dispatching it, and by then one that needs no tasks has often
/// taken effect, though it ends as cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// It is done by tasks, so a cancel stops it.
    Cancellable,
    /// It only creates what is missing or drops what is condemned, and does no harm if it comes late.
    Harmless,
    /// Only the end of its registration stops it, after Trino's `query.client.timeout`.
    Immediate,
}

impl Effect {
    /// `is_clean_up` is for a step that drops tables whose names will never be used again.
    pub fn of(sql: &str, is_clean_up: bool) -> Effect {
        let mut tokens = tokenize(sql, SQL).unwrap_or_default();
        tokens.retain(|token| !token.is_trivia());
        let opens_with = |words: &[&str]| tokens.iter().take(1).any(|token| token.is_any(words));
        let within = |count: usize, word: &str| tokens.iter().take(count).any(|token| token.is(word));
        let is_create_as = opens_with(&["create"]) && within(4, "table") && within(usize::MAX, "as");
        let is_table_drop = is_clean_up && opens_with(&["drop"]) && within(2, "table");
        if is_create_as
            || opens_with(&["insert", "merge", "update", "delete", "select", "refresh", "analyze"])
            || opens_with(&["alter"]) && within(8, "execute")
        {
            Effect::Cancellable
        } else if opens_with(&["comment"])
            || within(5, "exists") && (opens_with(&["create"]) || is_table_drop)
        {
            Effect::Harmless
        } else {
            Effect::Immediate
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct QueryInfo {
    state: String,
    /// Every task has ended. A cancelled query is `FAILED` before that.
    final_query_info: bool,
    error_code: Option<ErrorCode>,
}

#[derive(Deserialize)]
struct ErrorCode {
    name: String,
}

async fn look_up(http: &Http, id: &str) -> Result<Option<QueryInfo>> {
    let response = http.call(Method::GET, &format!("/v1/query/{id}")).await?;
    if is_gone(&response) { Ok(None) } else { response.json().await.map_err(|error| http.unreachable(error)) }
}

pub async fn stop(http: &Http, Write { registration, effect }: &Write, writer: Writer) -> Result<Settled> {
    let Registration { id, path } = registration;
    let (began, mut was_registered, mut has_started) = (Instant::now(), false, false);
    // The last request of a writer that has ended may still be on its way.
    let can_start = || writer == Writer::Unknown || began.elapsed() < COMMIT_IN_FLIGHT;
    loop {
        // A statement that a cancel would only race is left to finish, which shows what it did.
        let before = if *effect == Effect::Cancellable { None } else { look_up(http, id).await? };
        has_started |= before.is_some();
        let is_left = before.is_some_and(|info| info.state != "QUEUED");
        // Unlike a cancel by query id, this also reaches a query that has not started.
        let is_registered = is_left || !is_gone(&http.call(Method::DELETE, path).await?);
        was_registered |= is_registered;
        match look_up(http, id).await? {
            None if has_started => return Ok(Settled::Unknown),
            None if is_registered && *effect == Effect::Immediate && can_start() => {}
            // Trino forgets a registration no later than its query, so this one never started.
            None if was_registered => return Ok(Settled::Stopped),
            None => return Ok(Settled::Unknown),
            Some(info) if info.state == "FINISHED" => return Ok(Settled::Committed),
            Some(info) if info.state == "FAILED" && info.final_query_info => {
                if info.error_code.is_some_and(|code| is_interruption(&code.name)) {
                    tokio::time::sleep(COMMIT_IN_FLIGHT).await;
                }
                return Ok(Settled::Unknown);
            }
            Some(_) => has_started = true,
        }
        tokio::time::sleep(POLL).await;
    }
}

#[cfg(test)]
mod tests {
    use super::Effect::{self, Cancellable, Harmless, Immediate};

    #[test]
    fn statements_that_change_only_the_catalog_cannot_be_cancelled() {
        for (sql, effect) in [
            ("/* note */ MERGE INTO t USING s ON true WHEN MATCHED THEN DELETE", Cancellable),
            ("CREATE OR REPLACE TABLE t WITH (format = 'ORC') AS SELECT 1 AS n", Cancellable),
            ("ALTER TABLE c.s.t EXECUTE optimize", Cancellable),
            ("CREATE TABLE IF NOT EXISTS t (n int)", Harmless),
            ("DROP TABLE IF EXISTS t", Immediate),
            ("DROP VIEW IF EXISTS v", Immediate),
            ("CREATE OR REPLACE VIEW v AS SELECT * FROM t", Immediate),
            ("ALTER TABLE t DROP COLUMN IF EXISTS n", Immediate),
        ] {
            assert_eq!(Effect::of(sql, false), effect, "{sql}");
        }
        assert_eq!(Effect::of("DROP TABLE IF EXISTS t", true), Harmless);
    }
}
