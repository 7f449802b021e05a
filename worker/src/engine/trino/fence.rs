//! Stops a registered statement, whether or not its writer has started it.

use std::time::Duration;

use mesh_proto::Settled;
use reqwest::Method;
use serde::Deserialize;

use super::protocol::{Http, Registration, is_gone, is_interruption};
use crate::engine::Result;

const POLL: Duration = Duration::from_millis(100);
/// Hive commits after the last task has ended, and a cancel does not wait for that.
const COMMIT_IN_FLIGHT: Duration = Duration::from_secs(2);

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

pub async fn stop(http: &Http, registration: &Registration) -> Result<Settled> {
    let path = format!("/v1/query/{}", registration.id);
    // Unlike a cancel by query id, this also stops a query that has not started.
    let was_registered = !is_gone(&http.call(Method::DELETE, &registration.path).await?);
    loop {
        let response = http.call(Method::GET, &path).await?;
        if is_gone(&response) {
            // Trino forgets a registration no later than its query, so this one never started.
            return Ok(if was_registered { Settled::Stopped } else { Settled::Unknown });
        }
        let info: QueryInfo = response.json().await.map_err(|error| http.unreachable(error))?;
        match info.state.as_str() {
            "FINISHED" => return Ok(Settled::Committed),
            "FAILED" if info.final_query_info => {
                if info.error_code.is_some_and(|code| is_interruption(&code.name)) {
                    tokio::time::sleep(COMMIT_IN_FLIGHT).await;
                }
                return Ok(Settled::Unknown);
            }
            "FAILED" => {}
            _ => drop(http.call(Method::DELETE, &path).await?),
        }
        tokio::time::sleep(POLL).await;
    }
}
