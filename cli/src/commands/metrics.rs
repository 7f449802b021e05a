use std::sync::Arc;

use axum::http::{StatusCode, header};
use mesh_coordinator::report::metrics;
use mesh_coordinator::{Error, Result, Session};
use tokio::sync::Mutex;

use crate::context::Context;
use crate::output::print;

#[derive(clap::Args)]
pub struct Args {
    /// The environment; prod unless the config says otherwise
    environment: Option<String>,
    /// Serve /metrics here, instead of printing once
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let (mut session, environment) = context.session_in(args.environment.as_deref())?;
    let Some(address) = args.listen else {
        print(read(&mut session, &environment).await?.trim_end());
        return Ok(());
    };
    let session = Arc::new(Mutex::new(session));
    let scrape = async move || match read(&mut *session.lock().await, &environment).await {
        Ok(text) => {
            Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
        }
        Err(error) => Err((StatusCode::SERVICE_UNAVAILABLE, error.to_string())),
    };
    let cannot = |error| Error::Usage(format!("cannot listen on {address}: {error}"));
    let listener = tokio::net::TcpListener::bind(&address).await.map_err(cannot)?;
    tracing::info!("serving metrics on {}", listener.local_addr().map_err(cannot)?);
    axum::serve(listener, axum::Router::new().route("/metrics", axum::routing::get(scrape)))
        .await
        .map_err(cannot)
}

async fn read(session: &mut Session, environment: &str) -> Result<String> {
    Ok(metrics(session.refresh().await?, environment, mesh_time::now()))
}
