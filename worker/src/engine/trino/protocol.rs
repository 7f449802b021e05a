//! Trino's client protocol, on the message types of `trino-rust-client`.
//!
//! That crate's `Client` is not used. It is one mutable session with a connection pool of its own, and
//! has no way to send a time zone, roles, extra headers or a client certificate.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use mesh_connection::TrinoAuth;
use mesh_proto::rows::TextRows;
use mesh_proto::{Failure, FailureClass, causes, retry};
use mesh_sql::Column;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Certificate, Identity, Method, RequestBuilder, Response, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use trino_rust_client::{QueryError, QueryResult, QueryResultData, Row};
use url::form_urlencoded;

use crate::engine::Result;

/// How long a running query's results are asked for again, before the engine counts as down.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Http {
    client: reqwest::Client,
    connection: mesh_connection::Trino,
}

/// What a session is in Trino: headers that go with each new statement.
#[derive(Clone)]
pub struct Settings {
    user: String,
    catalog: String,
    schema: Option<String>,
    properties: BTreeMap<String, String>,
    roles: BTreeMap<String, String>,
    pub tags: Vec<String>,
}

/// A statement that Trino knows and has not started.
#[derive(Serialize, Deserialize)]
pub struct Registration {
    pub id: String,
    /// A GET of this path starts it, and a DELETE cancels it. Neither needs credentials.
    pub path: String,
}

impl Http {
    pub fn new(connection: mesh_connection::Trino) -> Result<Http> {
        let read = |path: &Path| {
            std::fs::read(path)
                .map_err(|error| Failure::permanent(format!("cannot read {}: {error}", path.display())))
        };
        let invalid =
            |error: reqwest::Error| Failure::permanent(format!("Trino's TLS settings: {}", causes(&error)));
        let mut headers = HeaderMap::new();
        for (name, value) in &connection.headers {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.expose()).ok());
            headers.extend([
                header.ok_or_else(|| Failure::permanent(format!("`{name}` is not a valid header")))?
            ]);
        }
        let mut builder = reqwest::Client::builder()
            .default_headers(headers)
            .user_agent(concat!("mesh/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(10))
            .timeout(Duration::from_secs(120))
            .tls_danger_accept_invalid_certs(!connection.verify);
        if let Some(ca) = &connection.ca {
            builder = builder.tls_certs_only(Certificate::from_pem_bundle(&read(ca)?).map_err(invalid)?);
        } else if connection.url.scheme() == "http" {
            // Reading the system's certificates is slow, and they are of no use here.
            builder = builder.tls_certs_only([]);
        }
        if let TrinoAuth::Certificate { certificate, key } = &connection.auth {
            let pem = [read(certificate)?, read(key)?].join(&b'\n');
            builder = builder.identity(Identity::from_pem(&pem).map_err(invalid)?);
        }
        Ok(Http { client: builder.build().map_err(invalid)?, connection })
    }

    pub fn settings(&self, properties: &[(String, String)]) -> Settings {
        let connection = &self.connection;
        let mut properties: BTreeMap<_, _> = connection.session.iter().chain(properties).cloned().collect();
        let user = properties.remove("authorization").or(connection.impersonation_user.clone());
        let role = |(catalog, role): &(String, String)| match role.as_str() {
            "ALL" | "NONE" => (catalog.clone(), role.clone()),
            _ if role.starts_with("ROLE{") => (catalog.clone(), role.clone()),
            _ => (catalog.clone(), format!("ROLE{{{role}}}")),
        };
        Settings {
            user: user.unwrap_or_else(|| connection.user.clone()),
            catalog: connection.warehouse.catalog.clone().unwrap_or_default(),
            schema: None,
            properties,
            roles: connection.roles.iter().map(role).collect(),
            tags: Vec::new(),
        }
    }

    /// Only the configured server is ever called, whatever host its replies name.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let connection = &self.connection;
        let request =
            self.client.request(method, format!("{}{path}", connection.url.origin().ascii_serialization()));
        match &connection.auth {
            TrinoAuth::Basic(password) => request.basic_auth(&connection.user, Some(password.expose())),
            TrinoAuth::Jwt(token) => request.bearer_auth(token.expose()),
            TrinoAuth::None | TrinoAuth::Certificate { .. } => request,
        }
    }

    /// A request about a query that is already registered. It can be repeated.
    pub async fn call(&self, method: Method, path: &str) -> Result<Response> {
        let user = self.connection.impersonation_user.as_ref().unwrap_or(&self.connection.user);
        self.send(self.request(method, path).header("X-Trino-User", user)).await
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().await.map_err(|error| self.unreachable(error))?;
        let status = response.status();
        let class = match status.as_u16() {
            200..300 | 404 | 410 => return Ok(response),
            429 | 500..600 => FailureClass::EngineDown,
            _ => FailureClass::Permanent,
        };
        let text = response.text().await.unwrap_or_default();
        let text = text.lines().next().unwrap_or_default();
        Err(Failure::new(class, format!("Trino answered {status}: {text:.300}")))
    }

    pub fn unreachable(&self, error: reqwest::Error) -> Failure {
        let is_builder = error.is_builder();
        // The URL would let its reader cancel the query.
        let cause = causes(&error.without_url());
        let class = if is_builder || cause.contains("certificate") {
            FailureClass::Permanent
        } else {
            FailureClass::EngineDown
        };
        let origin = self.connection.url.origin().ascii_serialization();
        Failure::new(class, format!("cannot reach Trino at {origin}: {cause}"))
    }

    pub async fn register(&self, settings: &Settings, sql: &str) -> Result<Registration> {
        let encoded = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let mut request = self
            .request(Method::POST, "/v1/statement")
            .header("X-Trino-User", &settings.user)
            .header("X-Trino-Source", &self.connection.source)
            .header("X-Trino-Catalog", &settings.catalog)
            .header("X-Trino-Time-Zone", "UTC")
            .header("X-Trino-Client-Capabilities", "PARAMETRIC_DATETIME")
            .header(
                "X-Trino-Client-Tags",
                settings.tags.join(",").replace(|c: char| !c.is_ascii_graphic(), "_"),
            );
        if let Some(schema) = &settings.schema {
            request = request.header("X-Trino-Schema", schema);
        }
        for (header, pairs) in [("X-Trino-Session", &settings.properties), ("X-Trino-Role", &settings.roles)]
        {
            for (key, value) in pairs {
                request = request.header(header, format!("{}={}", encoded(key), encoded(value)));
            }
        }
        let page = self.read_page(self.send(request.body(sql.to_owned())).await?).await?;
        match (page.error, page.next_uri) {
            (None, Some(uri)) => Ok(Registration { id: page.id, path: path_of(&uri)? }),
            (Some(error), _) => Err(failure(error, &page.id)),
            (None, None) => Err(Failure::permanent("Trino ran a statement without queueing it first")),
        }
    }

    async fn read_page(&self, response: Response) -> Result<QueryResult<Row>> {
        if !response.status().is_success() {
            return Err(Failure::new(FailureClass::Passing, "Trino no longer knows the query"));
        }
        let body = response.bytes().await.map_err(|error| self.unreachable(error))?;
        serde_json::from_slice(&body)
            .map_err(|error| Failure::permanent(format!("Trino's reply was not understood: {error}")))
    }
}

fn path_of(uri: &str) -> Result<String> {
    let url = url::Url::parse(uri).map_err(|_| Failure::permanent("Trino's reply has an invalid nextUri"))?;
    Ok(url[url::Position::BeforePath..].to_owned())
}

impl Settings {
    /// Takes in the headers by which Trino reports `SET SESSION`, `SET ROLE` and `USE`.
    pub fn apply(&mut self, changes: &HeaderMap) {
        for (name, value) in changes {
            let text = String::from_utf8_lossy(value.as_bytes()).into_owned();
            let pair = form_urlencoded::parse(value.as_bytes()).into_owned();
            match name.as_str() {
                "x-trino-set-catalog" => self.catalog = text,
                "x-trino-set-schema" => self.schema = Some(text),
                "x-trino-set-session" => self.properties.extend(pair),
                "x-trino-set-role" => self.roles.extend(pair),
                "x-trino-clear-session" => drop(self.properties.remove(&text)),
                _ => {}
            }
        }
    }
}

/// A statement whose results are being read.
pub struct Query {
    http: Arc<Http>,
    id: String,
    next: Option<String>,
    /// A fenced query is stopped through its fence. Any other is cancelled when it is dropped.
    is_fenced: bool,
    pub columns: Vec<Column>,
    /// The headers of the last reply.
    pub changes: HeaderMap,
}

impl Query {
    pub fn fenced(http: &Arc<Http>, Registration { id, path }: Registration) -> Query {
        let (columns, changes) = Default::default();
        Query { http: http.clone(), id, next: Some(path), is_fenced: true, columns, changes }
    }

    pub async fn start(http: &Arc<Http>, settings: &Settings, sql: &str) -> Result<Query> {
        let mut query = Query::fenced(http, http.register(settings, sql).await?);
        query.is_fenced = false;
        Ok(query)
    }

    /// The next page that has rows, or `None` once the statement has succeeded.
    pub async fn next_rows(&mut self) -> Result<Option<TextRows>> {
        while let Some(path) = &self.next {
            let is_down = |failure: &Failure| failure.class == FailureClass::EngineDown;
            let get = || async {
                let response = self.http.call(Method::GET, path).await?;
                Ok((response.headers().clone(), self.http.read_page(response).await?))
            };
            let with_id = |failure| Failure { query_id: Some(self.id.clone()), ..failure };
            let (headers, page) = retry::while_passing(PATIENCE, is_down, get).await.map_err(with_id)?;
            self.changes.extend(headers);
            self.next = page.next_uri.as_deref().map(path_of).transpose()?;
            if let Some(error) = page.error {
                return Err(failure(error, &self.id));
            }
            if let Some(columns) = page.columns {
                self.columns =
                    columns.into_iter().map(|column| Column::new(column.name, column.ty)).collect();
            }
            if let Some(QueryResultData::Direct(rows)) = page.data {
                return Ok(Some(
                    rows.into_iter().map(|row| row.into_json().into_iter().map(text).collect()).collect(),
                ));
            }
        }
        Ok(None)
    }

    pub async fn finish(&mut self) -> Result<TextRows> {
        let mut all = Vec::new();
        while let Some(rows) = self.next_rows().await? {
            all.extend(rows);
        }
        Ok(all)
    }
}

impl Drop for Query {
    fn drop(&mut self) {
        let unfinished = self.next.take().filter(|_| !self.is_fenced);
        if let (Some(path), Ok(runtime)) = (unfinished, tokio::runtime::Handle::try_current()) {
            let http = self.http.clone();
            runtime.spawn(async move { http.call(Method::DELETE, &path).await.ok() });
        }
    }
}

fn text(value: Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text),
        other => Some(other.to_string()),
    }
}

/// Whether the error ended the query from outside, and so may have raced its commit.
pub fn is_interruption(error_name: &str) -> bool {
    let names = ["USER_CANCELED", "ADMINISTRATIVELY_KILLED", "ADMINISTRATIVELY_PREEMPTED", "ABANDONED_QUERY"];
    names.contains(&error_name) || error_name == "EXCEEDED_TIME_LIMIT"
}

fn failure(error: QueryError, query_id: &str) -> Failure {
    let name = error.error_name.as_str();
    let class = match (name, error.error_type.as_str()) {
        // These count as attempts, or a watchdog that kills the query would be fought for ever.
        ("USER_CANCELED" | "ADMINISTRATIVELY_KILLED", _) => FailureClass::Passing,
        ("TABLE_NOT_FOUND" | "SCHEMA_NOT_FOUND", _) => FailureClass::MissingTable,
        ("SERVER_STARTING_UP" | "SERVER_SHUTTING_DOWN" | "NO_NODES_AVAILABLE", _) => FailureClass::EngineDown,
        ("ABANDONED_QUERY" | "TRANSACTION_CONFLICT" | "ADMINISTRATIVELY_PREEMPTED", _) => {
            FailureClass::Passing
        }
        // Another writer got there first, between the check for IF NOT EXISTS and the write.
        ("ALREADY_EXISTS" | "SCHEMA_ALREADY_EXISTS", _) => FailureClass::Passing,
        ("QUERY_TEXT_TOO_LARGE" | "COMPILER_ERROR" | "HIVE_INVALID_PARTITION_VALUE", _) => {
            FailureClass::Permanent
        }
        (_, "USER_ERROR") => FailureClass::Permanent,
        _ => FailureClass::Passing,
    };
    let is_too_wide = name.ends_with("TOO_MANY_OPEN_PARTITIONS");
    let hint =
        if is_too_wide { "\n  hint: give the model a smaller batch_size, or coarser partitions" } else { "" };
    Failure {
        class,
        message: format!("Trino {name}: {}{hint}", error.message),
        query_id: Some(query_id.to_owned()),
        settled: error.error_type == "USER_ERROR" && !is_interruption(name),
    }
}

/// Whether the server answered that it has no such query.
pub fn is_gone(response: &Response) -> bool {
    matches!(response.status(), StatusCode::NOT_FOUND | StatusCode::GONE)
}
