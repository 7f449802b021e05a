//! A worker across the network.

use std::path::{Path, PathBuf};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow_flight::decode::{DecodedPayload, FlightDataDecoder};
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::{FlightData, FlightDescriptor, Ticket};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, future, stream};
use mesh_connection::Secret;
use prost::Message;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Request, Status};

use crate::wire::worker_client::WorkerClient;
use crate::wire::{self, END_OF_UPLOAD, MAX_MESSAGE_BYTES, decode, encode};
use crate::{
    Batches, CallError, Description, Failure, Handle, Settled, Step, StepResult, Upload, WorkerApi,
    WorkerInfo, causes,
};

#[derive(Clone, Debug, PartialEq)]
pub struct ClientOptions {
    pub token: Option<Secret>,
    pub tls: Option<ClientTls>,
    /// Calls to a worker that is frozen or cut off fail within this time.
    pub patience: Duration,
}

impl Default for ClientOptions {
    fn default() -> ClientOptions {
        ClientOptions { token: None, tls: None, patience: Duration::from_secs(30) }
    }
}

/// Paths are of PEM files.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClientTls {
    /// The authority to trust, instead of the system's.
    pub ca: Option<PathBuf>,
    /// With `key`, the client's own certificate, for mutual TLS.
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// The name in the workers' certificate, when it is not the host that was dialled.
    pub server_name: Option<String>,
}

#[derive(Clone)]
struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert("authorization", value.clone());
        }
        Ok(request)
    }
}

#[derive(Clone)]
pub struct Client {
    worker: WorkerClient<InterceptedService<Channel, Bearer>>,
    flight: FlightServiceClient<InterceptedService<Channel, Bearer>>,
}

impl Client {
    /// Connects on first use, and again after a failure. `address` is `ip:port`, and `host` is the
    /// name that resolved to it.
    pub fn new(address: &str, host: &str, options: &ClientOptions) -> Result<Client, CallError> {
        let refused = |error: tonic::transport::Error| CallError::Refused(causes(&error));
        let scheme = if options.tls.is_some() { "https" } else { "http" };
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))
            .map_err(refused)?
            .connect_timeout(options.patience)
            .http2_keep_alive_interval(options.patience / 3)
            .keep_alive_timeout(options.patience * 2 / 3)
            .keep_alive_while_idle(true);
        if let Some(tls) = &options.tls {
            endpoint = endpoint.tls_config(tls.config(host)?.timeout(options.patience)).map_err(refused)?;
        }
        let channel = endpoint.connect_lazy();
        let bearer = Bearer(options.token.as_ref().map(bearer).transpose()?);
        Ok(Client {
            worker: WorkerClient::with_interceptor(channel.clone(), bearer.clone())
                .max_decoding_message_size(MAX_MESSAGE_BYTES),
            flight: FlightServiceClient::with_interceptor(channel, bearer)
                .max_decoding_message_size(MAX_MESSAGE_BYTES),
        })
    }

    async fn upload(&self, step_id: &str, rows: Upload) -> Result<StepResult, CallError> {
        let first = FlightData::new().with_descriptor(FlightDescriptor::new_cmd(step_id.to_owned()));
        let last = FlightData::new().with_app_metadata(END_OF_UPLOAD);
        // An error ends the stream without its last message, so the worker rolls back.
        let (report, mut problems) = tokio::sync::mpsc::unbounded_channel();
        let messages = stream::once(future::ok(first))
            .chain(FlightDataEncoderBuilder::new().build(rows.map_err(FlightError::from)))
            .chain(stream::once(future::ok(last)))
            .scan((), move |(), message| {
                future::ready(message.map_err(|error| report.send(error.to_string())).ok())
            });
        let reply = self.flight.clone().do_put(messages).await?.into_inner().message().await?;
        let reply = reply.ok_or_else(|| CallError::Unreachable("the upload got no reply".to_owned()))?;
        let mut result: StepResult = decode(&reply.app_metadata)?;
        if let (Some(failure), Ok(problem)) = (&mut result.failure, problems.try_recv()) {
            *failure = Failure { settled: failure.settled, ..Failure::permanent(problem) };
        }
        Ok(result)
    }
}

fn bearer(token: &Secret) -> Result<AsciiMetadataValue, CallError> {
    let mut value = AsciiMetadataValue::try_from(format!("Bearer {}", token.expose().trim()))
        .map_err(|_| CallError::Refused("the token must be one line of printable ASCII".to_owned()))?;
    value.set_sensitive(true);
    Ok(value)
}

impl ClientTls {
    fn config(&self, host: &str) -> Result<ClientTlsConfig, CallError> {
        let read = |path: &Path| {
            std::fs::read(path)
                .map_err(|error| CallError::Refused(format!("cannot read {}: {error}", path.display())))
        };
        let config = ClientTlsConfig::new().domain_name(self.server_name.as_deref().unwrap_or(host));
        let config = match &self.ca {
            Some(ca) => config.ca_certificate(Certificate::from_pem(read(ca)?)),
            None => config.with_native_roots(),
        };
        match (&self.cert, &self.key) {
            (Some(cert), Some(key)) => Ok(config.identity(Identity::from_pem(read(cert)?, read(key)?))),
            (None, None) => Ok(config),
            _ => Err(CallError::Refused("a TLS certificate and its key must be given together".to_owned())),
        }
    }
}

#[async_trait]
impl WorkerApi for Client {
    async fn info(&self) -> Result<WorkerInfo, CallError> {
        decode(&self.worker.clone().info(wire::InfoRequest {}).await?.get_ref().json)
    }

    async fn prepare(&self, step_id: &str, step: &Step) -> Result<Handle, CallError> {
        let request = wire::PrepareRequest { step_id: step_id.to_owned(), step: encode(step) };
        decode(&self.worker.clone().prepare(request).await?.get_ref().json)
    }

    async fn run(&self, step_id: &str, rows: Option<Upload>) -> Result<StepResult, CallError> {
        if let Some(rows) = rows {
            return self.upload(step_id, rows).await;
        }
        let request = wire::RunRequest { step_id: step_id.to_owned() };
        decode(&self.worker.clone().run(request).await?.get_ref().json)
    }

    async fn settle(&self, step_id: &str, gateway: &str, handle: &Handle) -> Result<Settled, CallError> {
        let (step_id, gateway) = (step_id.to_owned(), gateway.to_owned());
        let request = wire::SettleRequest { step_id, gateway, handle: encode(handle) };
        decode(&self.worker.clone().settle(request).await?.get_ref().json)
    }

    async fn describe(&self, gateway: &str, pre: &[String], query: &str) -> Result<Description, CallError> {
        let (gateway, query) = (gateway.to_owned(), query.to_owned());
        let request = wire::DescribeRequest { gateway, pre: pre.to_vec(), query };
        decode(&self.worker.clone().describe(request).await?.get_ref().json)
    }

    async fn fetch(&self, gateway: &str, sql: &str) -> Result<Batches, CallError> {
        let request = wire::FetchRequest { gateway: gateway.to_owned(), sql: sql.to_owned() };
        let messages = self.flight.clone().do_get(Ticket::new(request.encode_to_vec())).await?.into_inner();
        // Flight drops empty batches, so the schema stands in for one.
        let batches = FlightDataDecoder::new(messages.map_err(FlightError::from)).try_filter_map(|message| {
            future::ok(match message.payload {
                DecodedPayload::Schema(schema) => Some(RecordBatch::new_empty(schema)),
                DecodedPayload::RecordBatch(batch) => Some(batch),
                DecodedPayload::None => None,
            })
        });
        Ok(batches.map_err(CallError::from).boxed())
    }
}
