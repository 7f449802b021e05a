//! Tells `MESH_WEBHOOK_URL` of work that failed, in the form that Slack's incoming webhooks take.

use std::time::Duration;

use mesh_coordinator::Error;

pub async fn report(command: &str, error: &Error) {
    let Some(url) = std::env::var("MESH_WEBHOOK_URL").ok().filter(|url| !url.is_empty()) else { return };
    if !matches!(error, Error::Failed(_) | Error::Audit(_) | Error::Unreachable(_)) {
        return;
    }
    // Slack reads these three as markup, with which an error's text could mention a whole channel.
    let cause: String = error.to_string().chars().take(3_000).collect();
    let cause = cause.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace("```", "'''");
    let body = serde_json::json!({ "text": format!("`mesh {command}` failed\n```{cause}```") });
    let sent = reqwest::Client::new().post(url).timeout(Duration::from_secs(10)).json(&body).send().await;
    if let Err(error) = sent.and_then(reqwest::Response::error_for_status) {
        // The URL is the webhook's secret.
        tracing::warn!("the webhook was not told: {}", error.without_url());
    }
}
