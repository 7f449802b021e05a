//! A worker on the network: its listeners, TLS, token, health and drain.

mod calls;
mod flight;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use axum::http::header::CONTENT_TYPE;
use mesh_connection::Secret;
use mesh_proto::causes;
use mesh_proto::wire::MAX_MESSAGE_BYTES;
use mesh_proto::wire::worker_server::WorkerServer;
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, Identity, ServerTlsConfig};
use tonic::{Request, Status};
use tonic_health::ServingStatus;

use crate::Worker;

/// The health service that says whether the process works. The unnamed one fails during a drain.
const LIVENESS: &str = "liveness";
/// How long the last replies get to leave.
const LAST_REPLIES: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServeOptions {
    /// `host:port`. Port 0 picks a free one.
    pub listen: String,
    pub token: Option<Secret>,
    pub tls: Option<ServerTls>,
    /// The operator's word that the network encrypts, as a service mesh does.
    pub network_encrypts: bool,
    /// The time from the shutdown signal to the exit. Steps get four fifths of it.
    pub grace: Duration,
    /// `host:port` for `/metrics` and for gRPC health without TLS, which probes cannot speak.
    pub metrics: Option<String>,
}

/// Paths are of PEM files.
#[derive(Clone, Debug, PartialEq)]
pub struct ServerTls {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// If set, clients need a certificate from this authority.
    pub client_ca: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("a worker runs any SQL, so it will not listen on {0} without a token\n  hint: set MESH_TOKEN")]
    NoToken(SocketAddr),
    #[error(
        "a worker will not listen on {0} without TLS\n  \
         hint: give --tls-cert and --tls-key, or --network-encrypts if a service mesh or VPN does that"
    )]
    NoTls(SocketAddr),
    #[error("cannot listen on {0}: {1}\n  hint: give a free address of this machine, as HOST:PORT")]
    Listen(String, std::io::Error),
    #[error("cannot read {0}: {1}")]
    Read(PathBuf, std::io::Error),
    #[error("cannot serve: {}", causes(.0))]
    Transport(#[from] tonic::transport::Error),
}

/// A worker whose ports are open.
pub struct Server {
    listener: TcpListener,
    metrics: Option<TcpListener>,
    builder: tonic::transport::Server,
    options: ServeOptions,
}

/// Serves until `shutdown` resolves, and then drains.
pub async fn serve(
    worker: Worker,
    options: ServeOptions,
    shutdown: impl Future<Output = ()>,
) -> Result<(), ServeError> {
    Server::bind(options).await?.serve(worker, shutdown).await
}

impl Server {
    pub async fn bind(mut options: ServeOptions) -> Result<Server, ServeError> {
        options.token = options
            .token
            .map(|token| Secret::new(token.expose().trim()))
            .filter(|token| !token.expose().is_empty());
        let cannot_listen = |error| ServeError::Listen(options.listen.clone(), error);
        let addresses: Vec<SocketAddr> =
            tokio::net::lookup_host(&options.listen).await.map_err(cannot_listen)?.collect();
        if let Some(&public) = addresses.iter().find(|address| !address.ip().is_loopback()) {
            if options.token.is_none() {
                return Err(ServeError::NoToken(public));
            } else if options.tls.is_none() && !options.network_encrypts {
                return Err(ServeError::NoTls(public));
            }
        }
        // The pings end the uploads of a coordinator that has frozen or been cut off.
        let mut builder =
            tonic::transport::Server::builder().http2_keepalive_interval(Some(Duration::from_secs(30)));
        if let Some(tls) = &options.tls {
            builder = builder.tls_config(tls.config()?)?;
        }
        let listener = TcpListener::bind(addresses.as_slice()).await.map_err(cannot_listen)?;
        let metrics = match &options.metrics {
            Some(address) => Some(
                TcpListener::bind(address)
                    .await
                    .map_err(|error| ServeError::Listen(address.clone(), error))?,
            ),
            None => None,
        };
        Ok(Server { listener, metrics, builder, options })
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.local_addr().expect("a bound socket has an address")
    }

    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.metrics.as_ref()?.local_addr().ok()
    }

    pub async fn serve(
        mut self,
        worker: Worker,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), ServeError> {
        let (health, health_service) = tonic_health::server::health_reporter();
        health.set_service_status(LIVENESS, ServingStatus::Serving).await;
        let stop = CancellationToken::new();
        let _stop_on_return = stop.clone().drop_guard();
        if let Some(listener) = self.metrics {
            let routes = Routes::from(metrics_page(worker.clone())).add_service(health_service.clone());
            let mut builder = tonic::transport::Server::builder().accept_http1(true);
            let incoming = TcpIncoming::from(listener);
            tokio::spawn(
                builder
                    .add_routes(routes)
                    .serve_with_incoming_shutdown(incoming, stop.clone().cancelled_owned()),
            );
        }

        let gate = token_gate(worker.clone(), self.options.token);
        let calls =
            WorkerServer::new(calls::Calls(worker.clone())).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let rows = FlightServiceServer::new(flight::Rows(worker.clone()))
            .max_decoding_message_size(MAX_MESSAGE_BYTES);
        let serving = self
            .builder
            .add_service(health_service)
            .add_service(InterceptedService::new(calls, gate.clone()))
            .add_service(InterceptedService::new(rows, gate))
            .serve_with_incoming_shutdown(
                TcpIncoming::from(self.listener).with_nodelay(Some(true)),
                stop.cancelled(),
            );
        let draining = async {
            shutdown.await;
            tracing::info!(running = worker.running(), "draining");
            health.set_service_status("", ServingStatus::NotServing).await;
            let grace = self.options.grace;
            // What cannot be stopped in time is settled by a coordinator, as after a crash.
            tokio::time::timeout(grace.max(5 * LAST_REPLIES) - LAST_REPLIES, worker.drain(grace * 4 / 5))
                .await
                .ok();
            stop.cancel();
            tokio::time::sleep(LAST_REPLIES).await;
        };
        tokio::select! {
            served = serving => Ok(served?),
            () = draining => Ok(()),
        }
    }
}

impl ServerTls {
    fn config(&self) -> Result<ServerTlsConfig, ServeError> {
        let read =
            |path: &Path| std::fs::read(path).map_err(|error| ServeError::Read(path.to_owned(), error));
        let identity = Identity::from_pem(read(&self.cert)?, read(&self.key)?);
        let config = ServerTlsConfig::new().identity(identity).timeout(Duration::from_secs(10));
        Ok(match &self.client_ca {
            Some(ca) => config.client_ca_root(Certificate::from_pem(read(ca)?)),
            None => config,
        })
    }
}

fn token_gate(
    worker: Worker,
    token: Option<Secret>,
) -> impl FnMut(Request<()>) -> Result<Request<()>, Status> + Clone {
    let expected = token.map(|token| format!("Bearer {}", token.expose()));
    move |request| {
        let Some(expected) = &expected else { return Ok(request) };
        let given = request.metadata().get("authorization").map(|value| value.as_bytes());
        if given.is_some_and(|given| given.ct_eq(expected.as_bytes()).into()) {
            return Ok(request);
        }
        worker.metrics().wrong_tokens.inc();
        let cause = if given.is_some() { "the token is wrong" } else { "the token is missing" };
        Err(Status::unauthenticated(format!("{cause}\n  hint: set MESH_TOKEN to the workers' token")))
    }
}

fn metrics_page(worker: Worker) -> axum::Router {
    let page = async move || {
        let content_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
        ([(CONTENT_TYPE, content_type)], worker.metrics().encode(worker.running()))
    };
    axum::Router::new().route("/metrics", axum::routing::get(page))
}
