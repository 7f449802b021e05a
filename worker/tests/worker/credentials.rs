//! TLS and credentials towards Trino and Spark. The test servers have neither, so a proxy ends the TLS
//! and reads the credentials.

use std::path::Path;
use std::sync::{Arc, Mutex};

use mesh_proto::rows::collect_text;
use mesh_proto::{CallError, FailureClass, WorkerApi};
use mesh_sql::Dialect;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;

use crate::bench::{GATEWAY, port, settings, worker_for};

/// Writes its certificate to `ca.pem`. Gives its port, and all that clients have sent.
async fn tls_proxy(folder: &Path, dialect: Dialect) -> (u16, Arc<Mutex<String>>) {
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    std::fs::write(folder.join("ca.pem"), own.cert.pem()).unwrap();
    let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
    let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![own.cert.der().clone()], key)
        .unwrap();
    config.alpn_protocols =
        vec![if dialect == Dialect::Spark { b"h2".to_vec() } else { b"http/1.1".to_vec() }];
    let (acceptor, listener) =
        (TlsAcceptor::from(Arc::new(config)), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (own_port, sent) = (listener.local_addr().unwrap().port(), Arc::new(Mutex::new(String::new())));
    let log = sent.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let Ok(client) = acceptor.accept(client).await else { continue };
            let (mut requests, mut to_client) = tokio::io::split(client);
            let (mut replies, mut to_server) =
                TcpStream::connect(("127.0.0.1", port(dialect))).await.unwrap().into_split();
            tokio::spawn(async move { tokio::io::copy(&mut replies, &mut to_client).await });
            let log = log.clone();
            tokio::spawn(async move {
                let mut bytes = Vec::with_capacity(1 << 16);
                while requests.read_buf(&mut bytes).await.is_ok_and(|length| length > 0) {
                    let text = String::from_utf8_lossy(&bytes).into_owned();
                    log.lock().unwrap().push_str(&text);
                    // Trino refuses a password that comes without TLS.
                    let plain = text.replace("authorization:", "x-authorization:");
                    let forwarded = if dialect == Dialect::Trino { plain.as_bytes() } else { &bytes };
                    to_server.write_all(forwarded).await.ok();
                    bytes.clear();
                }
            });
        }
    });
    (own_port, sent)
}

async fn select_one(settings: &Value, folder: &Path) -> Result<usize, CallError> {
    Ok(collect_text(worker_for(settings, folder, 1).fetch(GATEWAY, "SELECT 1").await?).await?.len())
}

fn is_distrust(result: Result<usize, CallError>) -> bool {
    matches!(result, Err(CallError::Engine(failure)) if failure.class == FailureClass::Permanent && failure.message.contains("certificate"))
}

#[tokio::test]
async fn trino_gets_a_password_or_a_jwt_with_every_request_over_verified_tls() {
    let folder = tempfile::tempdir().unwrap();
    let (port, sent) = tls_proxy(folder.path(), Dialect::Trino).await;
    for (method, key, header) in
        [("basic", "password", "Basic bWVzaDpjYW5hcnk="), ("jwt", "jwt_token", "Bearer canary")]
    {
        let mut settings = settings(Dialect::Trino);
        for (key, value) in [
            ("port", json!(port)),
            ("http_scheme", json!("https")),
            ("method", json!(method)),
            (key, json!("canary")),
        ] {
            settings[key] = value;
        }
        assert!(is_distrust(select_one(&settings, folder.path()).await));
        settings["cert"] = json!("ca.pem");
        assert_eq!(select_one(&settings, folder.path()).await, Ok(1));
        let sent = std::mem::take(&mut *sent.lock().unwrap());
        assert_eq!(sent.matches(header).count(), sent.matches(" HTTP/1.1").count(), "{sent}");
    }
}

#[tokio::test]
async fn spark_is_reached_over_verified_tls() {
    let folder = tempfile::tempdir().unwrap();
    let (port, sent) = tls_proxy(folder.path(), Dialect::Spark).await;
    let mut settings =
        json!({"type": "spark", "remote": format!("sc://127.0.0.1:{port}/;use_ssl=true;token=canary")});
    assert!(is_distrust(select_one(&settings, folder.path()).await));
    settings["cert"] = json!("ca.pem");
    assert_eq!(select_one(&settings, folder.path()).await, Ok(1));
    assert!(sent.lock().unwrap().contains("SELECT 1"));
}

#[tokio::test]
async fn spark_gets_its_token_as_a_bearer() {
    let (listener, (sender, mut headers)) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), tokio::sync::mpsc::unbounded_channel());
    let settings =
        json!({"type": "spark", "remote": format!("sc://{}/;token=canary", listener.local_addr().unwrap())});
    let refuse = async move |sent: axum::http::HeaderMap| {
        sender.send(sent).unwrap();
        axum::http::StatusCode::UNAUTHORIZED
    };
    let routes = tonic::service::Routes::from(axum::Router::new().fallback(refuse));
    let incoming = tonic::transport::server::TcpIncoming::from(listener);
    tokio::spawn(tonic::transport::Server::builder().add_routes(routes).serve_with_incoming(incoming));
    assert!(
        select_one(&settings, Path::new(".")).await.unwrap_err().to_string().contains("refused the call")
    );
    assert_eq!(headers.recv().await.unwrap()["authorization"], "Bearer canary");
}
