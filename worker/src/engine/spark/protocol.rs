//! Sessions and reattachable operations of Spark Connect.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use mesh_proto::{Failure, FailureClass, causes, retry};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tonic::metadata::{AsciiMetadataKey, AsciiMetadataValue, MetadataMap};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Extensions, Request, Status, Streaming};

use super::SQL;
use crate::engine::Result;
use wire::spark_connect_service_client::SparkConnectServiceClient;
use wire::{config_request, execute_plan_request};

mod wire {
    tonic::include_proto!("spark.connect");
}

const MAX_MESSAGE_BYTES: usize = 128 << 20;
/// Errors come with stack traces, in headers.
const MAX_HEADER_BYTES: u32 = 1 << 20;
/// How many times in a row a broken stream is reattached, before the engine counts as down.
const MAX_REATTACHES: u32 = 6;

/// gRPC servers hang up on clients that ping more often than every five minutes.
const PING_INTERVAL: Duration = Duration::from_secs(310);
/// For calls that run no statement.
const CALL_LIMIT: Duration = Duration::from_secs(60);

async fn in_time<T>(
    call: impl Future<Output = std::result::Result<T, Status>>,
) -> std::result::Result<T, Status> {
    tokio::time::timeout(CALL_LIMIT, call)
        .await
        .unwrap_or_else(|_| Err(Status::deadline_exceeded("it does not answer")))
}

pub fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

pub struct Server {
    client: SparkConnectServiceClient<Channel>,
    headers: MetadataMap,
    settings: mesh_connection::Spark,
}

impl Server {
    pub fn new(settings: mesh_connection::Spark) -> Result<Server> {
        let invalid =
            |error: tonic::transport::Error| Failure::permanent(format!("Spark: {}", causes(&error)));
        let scheme = if settings.tls { "https" } else { "http" };
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{}:{}", settings.host, settings.port))
            .map_err(invalid)?
            .connect_timeout(Duration::from_secs(10))
            .tcp_keepalive(Some(Duration::from_secs(30)))
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(CALL_LIMIT)
            .http2_max_header_list_size(MAX_HEADER_BYTES);
        if settings.tls {
            let tls = match &settings.ca {
                Some(ca) => {
                    let unreadable =
                        |error| Failure::permanent(format!("cannot read {}: {error}", ca.display()));
                    ClientTlsConfig::new()
                        .ca_certificate(Certificate::from_pem(std::fs::read(ca).map_err(unreadable)?))
                }
                None => ClientTlsConfig::new().with_native_roots(),
            };
            endpoint = endpoint.tls_config(tls).map_err(invalid)?;
        }
        let token =
            settings.token.iter().map(|token| ("authorization", format!("Bearer {}", token.expose())));
        let others = settings.headers.iter().map(|(key, value)| (key.as_str(), value.expose().to_owned()));
        let mut headers = MetadataMap::new();
        for (key, value) in token.chain(others) {
            let (Ok(name), Ok(value)) =
                (key.parse::<AsciiMetadataKey>(), value.parse::<AsciiMetadataValue>())
            else {
                return Err(Failure::permanent(format!("Spark's `{key}` cannot be sent as a header")));
            };
            headers.insert(name, value);
        }
        let client = SparkConnectServiceClient::new(endpoint.connect_lazy())
            .max_decoding_message_size(MAX_MESSAGE_BYTES);
        Ok(Server { client, headers, settings })
    }

    fn request<T>(&self, message: T) -> Request<T> {
        Request::from_parts(self.headers.clone(), Extensions::default(), message)
    }

    /// The failure has a `query_id` only if it is Spark's own word on the operation.
    fn failure(&self, status: &Status, operation: Option<&str>) -> Failure {
        let address = format!("{}:{}", self.settings.host, self.settings.port);
        if let Some(source) = std::error::Error::source(status) {
            let cause = causes(source);
            let class = if cause.contains("certificate") {
                FailureClass::Permanent
            } else {
                FailureClass::EngineDown
            };
            return Failure::new(class, format!("cannot reach Spark at {address}: {cause}"));
        }
        match status.code() {
            Code::Unauthenticated | Code::PermissionDenied | Code::Unimplemented => {
                Failure::permanent(format!("Spark at {address} refused the call: {}", status.message()))
            }
            Code::Unavailable | Code::Cancelled | Code::DeadlineExceeded | Code::ResourceExhausted => {
                Failure::new(FailureClass::EngineDown, format!("Spark at {address}: {}", status.message()))
            }
            _ => Failure { query_id: operation.map(str::to_owned), ..sql_failure(status) },
        }
    }
}

fn sql_failure(status: &Status) -> Failure {
    let text = status.message();
    let has = |words: &[&str]| words.iter().any(|word| text.contains(word));
    let state = text.split_once("SQLSTATE: ").and_then(|(_, rest)| rest.get(..2));
    // The details name the exception's classes. Analysis comes before anything is written.
    let is_analysis = String::from_utf8_lossy(status.details()).contains("AnalysisException");
    let class = if has(&["TABLE_OR_VIEW_NOT_FOUND", "SCHEMA_NOT_FOUND"]) {
        FailureClass::MissingTable
    } else if has(&[
        "OPERATION_CANCELED",
        "SPARK_JOB_CANCELLED",
        "INVALID_CURSOR",
        "_ALREADY_EXISTS",
        "HiveException",
        "PATH_NOT_FOUND",
    ]) {
        FailureClass::Passing
    } else if is_analysis
        || status.code() == Code::InvalidArgument
        || matches!(state, Some("42" | "22" | "21" | "23" | "0A" | "P0"))
    {
        FailureClass::Permanent
    } else {
        FailureClass::Passing
    };
    // The query plan or stack trace that follows is too long to be of use.
    let summary = text.split(['\n']).take_while(|line| !line.starts_with(['\'', '+', '\t'])).take(8);
    let message = format!("Spark {}", summary.collect::<Vec<_>>().join("\n").trim_end());
    Failure { settled: is_analysis && class != FailureClass::Passing, ..Failure::new(class, message) }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SessionId {
    user: String,
    client: String,
    /// Without this, a server that has forgotten the session would silently open a new one.
    server: Option<String>,
}

/// A session on the server.
#[derive(Clone)]
pub struct Remote {
    pub server: Arc<Server>,
    pub id: SessionId,
}

impl Remote {
    pub async fn open(server: &Arc<Server>, properties: &[(String, String)]) -> Result<Remote> {
        let settings = &server.settings;
        let id = SessionId { user: settings.user.clone(), client: new_id(), server: None };
        let mut remote = Remote { server: server.clone(), id };
        let configured = settings.config.iter().map(|(key, value)| (key.as_str(), value.expose()));
        let pairs = configured
            .chain(properties.iter().map(|(key, value)| (key.as_str(), value.as_str())))
            .chain([("spark.sql.session.timeZone", "UTC")]);
        let pairs: Vec<_> = pairs.collect();
        let mut reply = remote.set(&pairs).await;
        // A config that was written to launch Spark has keys that only the server's operator can set.
        if reply.as_ref().is_err_and(|failure| failure.message.contains("CANNOT_MODIFY")) {
            for pair in pairs {
                reply = remote.set(&[pair]).await;
                reply.clone().map(drop).or_else(|failure| {
                    match failure.message.contains("CANNOT_MODIFY") {
                        true => Ok(()),
                        false => Err(failure),
                    }
                })?;
            }
        }
        remote.id.server = Some(reply?).filter(|id| !id.is_empty());
        if let Some(catalog) = settings.warehouse.catalog.as_ref().filter(|name| *name != "spark_catalog") {
            super::read(Operation::new(
                &remote,
                new_id(),
                Some(&format!("SET CATALOG {}", SQL.ident(catalog))),
            ))
            .await?;
        }
        Ok(remote)
    }

    fn user(&self) -> Option<wire::UserContext> {
        Some(wire::UserContext { user_id: self.id.user.clone() })
    }

    /// Gives the server's own id of the session.
    async fn set(&self, pairs: &[(&str, &str)]) -> Result<String> {
        let pair = |(key, value): &(&str, &str)| config_request::KeyValue {
            key: key.to_string(),
            value: Some(value.to_string()),
        };
        let set = config_request::Set { pairs: pairs.iter().map(pair).collect() };
        let request = self.server.request(wire::ConfigRequest {
            session_id: self.id.client.clone(),
            user_context: self.user(),
            operation: Some(config_request::Operation { set: Some(set) }),
            observed_session_id: None,
        });
        let reply = in_time(self.server.client.clone().config(request)).await;
        Ok(reply.map_err(|status| self.server.failure(&status, None))?.into_inner().server_side_session_id)
    }

    pub async fn interrupt(&self) -> Result<()> {
        let request = self.server.request(wire::InterruptRequest {
            session_id: self.id.client.clone(),
            user_context: self.user(),
            interrupt_type: 1,
            observed_session_id: self.id.server.clone(),
        });
        in_time(self.server.client.clone().interrupt(request))
            .await
            .map(drop)
            .map_err(|status| self.server.failure(&status, None))
    }

    pub async fn release(&self) -> Result<()> {
        let request =
            wire::ReleaseSessionRequest { session_id: self.id.client.clone(), user_context: self.user() };
        match in_time(self.server.client.clone().release_session(self.server.request(request))).await {
            Err(status) if !status.message().contains("INVALID_HANDLE.SESSION") => {
                Err(self.server.failure(&status, None))
            }
            _ => Ok(()),
        }
    }
}

/// One statement. Only the server's `result_complete` means that it succeeded: streams also end when
/// they grow old or a connection breaks, and are then reattached.
pub struct Operation {
    remote: Remote,
    id: String,
    /// The statement, until it has been sent. It is never sent twice.
    unsent: Option<String>,
    responses: Option<Streaming<wire::ExecutePlanResponse>>,
    last_response: Option<String>,
    batches: VecDeque<RecordBatch>,
    is_complete: bool,
    /// Notified when the server reports that the statement has tasks running.
    pub has_tasks: Arc<Notify>,
}

impl Operation {
    /// With no `sql`, attaches to an operation that somebody else started.
    pub fn new(remote: &Remote, id: String, sql: Option<&str>) -> Operation {
        Operation {
            remote: remote.clone(),
            id,
            unsent: sql.map(str::to_owned),
            responses: None,
            last_response: None,
            batches: VecDeque::new(),
            is_complete: false,
            has_tasks: Arc::default(),
        }
    }

    pub async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let mut breaks = 0;
        while self.batches.is_empty() && !self.is_complete {
            match self.next_response().await {
                Ok(None) => breaks = 0,
                Ok(Some(response)) => {
                    self.last_response = Some(response.response_id);
                    self.is_complete = response.result_complete.is_some();
                    if response.execution_progress.is_some_and(|progress| progress.num_inflight_tasks > 0) {
                        self.has_tasks.notify_one();
                    }
                    if let Some(batch) = response.arrow_batch {
                        self.take_in(&batch.data)?;
                    }
                }
                Err(status) => {
                    let failure = self.remote.server.failure(&status, Some(&self.id));
                    breaks += 1;
                    if breaks > 1 && failure.message.contains("OPERATION_NOT_FOUND") {
                        return Err(Failure::new(
                            FailureClass::EngineDown,
                            "the statement never reached Spark",
                        ));
                    } else if failure.class != FailureClass::EngineDown || breaks > MAX_REATTACHES {
                        return Err(failure);
                    }
                    tokio::time::sleep(retry::delay(breaks, 0.5)).await;
                }
            }
        }
        Ok(self.batches.pop_front())
    }

    fn take_in(&mut self, data: &[u8]) -> Result<()> {
        let reader = StreamReader::try_new(data, None)?;
        let empty = RecordBatch::new_empty(reader.schema());
        self.batches = reader.collect::<std::result::Result<_, _>>()?;
        if self.batches.is_empty() {
            self.batches.push_back(empty);
        }
        // A command's result has no columns.
        self.batches.retain(|batch| batch.num_columns() > 0);
        Ok(())
    }

    async fn next_response(&mut self) -> std::result::Result<Option<wire::ExecutePlanResponse>, Status> {
        let mut responses = match self.responses.take() {
            Some(responses) => responses,
            None => self.attach().await?,
        };
        let response = responses.message().await?;
        self.responses = response.is_some().then_some(responses);
        Ok(response)
    }

    async fn attach(&mut self) -> std::result::Result<Streaming<wire::ExecutePlanResponse>, Status> {
        use execute_plan_request::{Plan, ReattachOptions, Relation, RequestOption, Sql};
        let Remote { server, id: session } = &self.remote;
        let mut client = server.client.clone();
        let responses = match self.unsent.take() {
            Some(query) => {
                let request = wire::ExecutePlanRequest {
                    session_id: session.client.clone(),
                    user_context: self.remote.user(),
                    plan: Some(Plan { root: Some(Relation { sql: Some(Sql { query }) }) }),
                    request_options: vec![RequestOption {
                        reattach_options: Some(ReattachOptions { reattachable: true }),
                    }],
                    operation_id: Some(self.id.clone()),
                    observed_session_id: session.server.clone(),
                };
                client.execute_plan(server.request(request)).await?
            }
            None => {
                let request = wire::ReattachExecuteRequest {
                    session_id: session.client.clone(),
                    user_context: self.remote.user(),
                    operation_id: self.id.clone(),
                    last_response_id: self.last_response.clone(),
                    observed_session_id: session.server.clone(),
                };
                client.reattach_execute(server.request(request)).await?
            }
        };
        Ok(responses.into_inner())
    }
}
