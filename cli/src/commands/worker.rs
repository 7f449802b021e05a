use std::sync::Arc;
use std::time::Duration;

use mesh_coordinator::{Error, Result};
use mesh_worker::{ServeError, ServeOptions, Server, ServerTls};
use tokio::signal::unix::{SignalKind, signal};

use crate::context::{Context, duration, worker};

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve; beyond loopback this needs MESH_TOKEN and TLS
    #[arg(long, env = "MESH_LISTEN", default_value = "127.0.0.1:7070", value_name = "HOST:PORT")]
    listen: String,
    /// How many steps to run at once
    #[arg(long, env = "MESH_CAPACITY", default_value = "16", value_parser = clap::value_parser!(u16).range(1..), value_name = "N")]
    capacity: u16,
    /// The time from SIGTERM to exit; steps that would outlast it are stopped, and run again elsewhere
    #[arg(long, env = "MESH_GRACE", default_value = "25s", value_parser = duration, value_name = "TIME")]
    grace: Duration,
    /// Also serve /metrics and gRPC health here, with no TLS or token
    #[arg(long, env = "MESH_METRICS_LISTEN", value_name = "HOST:PORT")]
    metrics_listen: Option<String>,
    /// Serve beyond loopback without TLS, because a service mesh or VPN encrypts the traffic
    #[arg(long, env = "MESH_NETWORK_ENCRYPTS", value_parser = clap::builder::BoolishValueParser::new())]
    network_encrypts: bool,
    /// Drain and exit when the certificate's file changes, for a supervisor to start the worker again
    #[arg(long, env = "MESH_EXIT_ON_NEW_CERT", value_parser = clap::builder::BoolishValueParser::new())]
    exit_on_new_cert: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let config = context.config()?;
    // A wrong connection ends the worker now, instead of failing every step later.
    let engine = config.connection(config.gateway())?.address();
    if mesh_coordinator::forgets_its_tables(&config) {
        let cause = "a worker cannot serve an in-memory DuckDB: its tables would end with it, and state would not know";
        return Err(Error::Usage(format!(
            "{cause}\n  hint: give the connection a `database` file, or use another engine"
        )));
    }
    let identity = context.tls_cert.clone().zip(context.tls_key.clone());
    if identity.is_none() && (context.tls || context.tls_ca.is_some()) {
        let message = "a worker needs a certificate for TLS\n  hint: give --tls-cert and --tls-key";
        return Err(Error::Usage(message.into()));
    }
    let options = ServeOptions {
        listen: args.listen,
        token: context.token(),
        tls: identity.map(|(cert, key)| ServerTls { cert, key, client_ca: context.tls_ca.clone() }),
        network_encrypts: args.network_encrypts,
        grace: args.grace,
        metrics: args.metrics_listen,
    };
    let listen_for =
        |kind| signal(kind).map_err(|error| Error::Failed(format!("cannot listen for signals: {error}")));
    let (mut interrupt, mut terminate) =
        (listen_for(SignalKind::interrupt())?, listen_for(SignalKind::terminate())?);
    let shutdown = async {
        let watched = context.tls_cert.as_deref().filter(|_| args.exit_on_new_cert);
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {}, () = changes(watched) => {} }
    };

    let server = Server::bind(options).await.map_err(|error| Error::Usage(error.to_string()))?;
    let metrics = server.metrics_address().map(|address| address.to_string());
    tracing::info!(engine, capacity = args.capacity, metrics, "listening on {}", server.address());
    let served = server.serve(worker(Arc::new(config), args.capacity.into()), shutdown).await;
    served.map_err(|error: ServeError| Error::Failed(error.to_string()))
}

/// Ends when the file has other contents, and with no file never.
async fn changes(file: Option<&std::path::Path>) {
    let read = || file.and_then(|file| std::fs::read(file).ok());
    let first = read();
    while read().is_none_or(|now| Some(now) == first) {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    tracing::info!("the certificate has been renewed");
}
