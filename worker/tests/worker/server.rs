//! A worker across the network.

use std::net::SocketAddr;
use std::path::Path;

use arrow::error::ArrowError;
use futures::{StreamExt, stream};
use mesh_connection::Secret;
use mesh_proto::rows::{collect_text, from_text};
use mesh_proto::wire::{MAX_MESSAGE_BYTES, PrepareRequest, worker_client::WorkerClient};
use mesh_proto::{
    CallError, Client, ClientOptions, ClientTls, FailureClass, LoadSource, Statement, WorkerApi,
};
use mesh_sql::{Column, Dialect};
use mesh_worker::{ServeError, ServeOptions, Server, ServerTls};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::bench::{Bench, GATEWAY, step};

/// Gives the addresses for calls and for metrics.
async fn serve(bench: &Bench, options: ServeOptions) -> (SocketAddr, SocketAddr) {
    let any_port = "127.0.0.1:0".to_owned();
    let server = Server::bind(ServeOptions { listen: any_port.clone(), metrics: Some(any_port), ..options })
        .await
        .unwrap();
    let addresses = (server.address(), server.metrics_address().unwrap());
    tokio::spawn(server.serve(bench.worker.clone(), std::future::pending()));
    addresses
}

fn client(address: SocketAddr, options: ClientOptions) -> Client {
    Client::new(&address.to_string(), "localhost", &options).unwrap()
}

fn token(text: &str) -> Option<Secret> {
    Some(Secret::new(text))
}

#[tokio::test]
async fn calls_and_rows_need_the_token_and_say_so() {
    let bench = Bench::new(Dialect::DuckDb).await;
    let (address, metrics) =
        serve(&bench, ServeOptions { token: token("right"), ..Default::default() }).await;
    for (token, cause) in [(None, "token is missing"), (token("wrong"), "token is wrong")] {
        let client = client(address, ClientOptions { token, ..Default::default() });
        for error in [client.info().await.err(), client.fetch(GATEWAY, "SELECT 1").await.err()] {
            assert!(matches!(&error, Some(CallError::Refused(why)) if why.contains(cause)), "{error:?}");
        }
    }
    let client = client(address, ClientOptions { token: token("right"), ..Default::default() });
    client.prepare("a", &step(Vec::new())).await.unwrap();
    client.run("a", None).await.unwrap();

    let page = reqwest::get(format!("http://{metrics}/metrics")).await.unwrap().text().await.unwrap();
    assert!(page.contains("mesh_worker_wrong_tokens_total 4"), "{page}");
    assert!(page.contains(r#"mesh_worker_steps_total{step="write",outcome="ok"} 1"#), "{page}");
    let channel = tonic::transport::Endpoint::new(format!("http://{metrics}")).unwrap().connect_lazy();
    let health = HealthClient::new(channel).check(HealthCheckRequest::default()).await.unwrap();
    assert_eq!(health.get_ref().status(), ServingStatus::Serving);
}

#[tokio::test]
async fn beyond_loopback_it_needs_a_token_and_tls() {
    let public = ServeOptions { listen: "0.0.0.0:0".to_owned(), token: token(" "), ..Default::default() };
    assert!(matches!(Server::bind(public.clone()).await, Err(ServeError::NoToken(_))));
    assert!(matches!(
        Server::bind(ServeOptions { token: token("t"), ..public }).await,
        Err(ServeError::NoTls(_))
    ));
}

/// Writes a new authority, and a certificate from it for `localhost`.
fn certify(folder: &Path) -> ClientTls {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let cert = CertificateParams::new(["localhost".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    let write =
        |name: &str, pem: String| std::fs::write(folder.join(name), pem).ok().map(|()| folder.join(name));
    let (ca, cert, key) =
        (write("ca", authority.pem()), write("cert", cert.pem()), write("key", key.serialize_pem()));
    ClientTls { ca, cert, key, server_name: None }
}

#[tokio::test]
async fn mutual_tls_admits_only_its_own_authority() {
    let (bench, folders) =
        (Bench::new(Dialect::DuckDb).await, [(); 2].map(|()| tempfile::tempdir().unwrap()));
    let (ours, theirs) = (certify(folders[0].path()), certify(folders[1].path()));
    let tls = ServerTls {
        cert: ours.cert.clone().unwrap(),
        key: ours.key.clone().unwrap(),
        client_ca: ours.ca.clone(),
    };
    let (address, _) = serve(&bench, ServeOptions { tls: Some(tls), ..Default::default() }).await;
    for (tls, is_admitted) in [
        (Some(ours.clone()), true),
        (Some(ClientTls { cert: None, key: None, ..ours.clone() }), false),
        (Some(ClientTls { ca: ours.ca.clone(), ..theirs.clone() }), false),
        (Some(ClientTls { ca: theirs.ca.clone(), ..ours.clone() }), false),
        (None, false),
    ] {
        let info = client(address, ClientOptions { tls, ..Default::default() }).info().await;
        assert_eq!(info.is_ok(), is_admitted, "{info:?}");
    }
}

#[tokio::test]
async fn rows_travel_both_ways_and_a_cut_upload_loads_nothing() {
    let bench = Bench::new(Dialect::DuckDb).await;
    let client = client(serve(&bench, ServeOptions::default()).await.0, ClientOptions::default());
    let columns = vec![Column::new("n", "bigint")];
    let load =
        step(vec![Statement::Load { table: bench.table.clone(), columns, source: LoadSource::Uploaded }]);
    let numbers = || from_text(["n"], &(0..20_000).map(|n| vec![Some(n.to_string())]).collect::<Vec<_>>());

    client.prepare("cut", &load).await.unwrap();
    let cut = stream::iter([numbers(), Err(ArrowError::CsvError("line 9 is short".to_owned()))]);
    let failure = client.run("cut", Some(cut.boxed())).await.unwrap().failure.unwrap();
    assert!(failure.class == FailureClass::Permanent && failure.message.contains("line 9"), "{failure}");

    client.prepare("whole", &load).await.unwrap();
    assert_eq!(
        client.run("whole", Some(stream::iter([numbers(), numbers()]).boxed())).await.unwrap().failure,
        None
    );
    let fetched = client.fetch(GATEWAY, &format!("SELECT * FROM {}", bench.table)).await.unwrap();
    assert_eq!(collect_text(fetched).await.unwrap().len(), 40_000);
    let missing = client.fetch(GATEWAY, "SELECT * FROM missing").await.err();
    assert!(
        matches!(missing, Some(CallError::Engine(failure)) if failure.class == FailureClass::MissingTable)
    );
}

#[tokio::test]
async fn a_step_that_is_unknown_in_part_or_too_large_is_refused() {
    let bench = Bench::new(Dialect::DuckDb).await;
    let (address, _) = serve(&bench, ServeOptions::default()).await;
    let mut newer = serde_json::json!(step(Vec::new()));
    newer["rehearsal"] = true.into();
    let request = PrepareRequest { step_id: "a".to_owned(), step: newer.to_string().into() };
    let status =
        WorkerClient::connect(format!("http://{address}")).await.unwrap().prepare(request).await.unwrap_err();
    assert!(matches!(status.into(), CallError::Refused(why) if why.contains("upgrade workers")));

    let huge = step(vec![Statement::Execute(" ".repeat(MAX_MESSAGE_BYTES))]);
    let refusal = client(address, ClientOptions::default()).prepare("b", &huge).await;
    assert!(matches!(&refusal, Err(CallError::Refused(why)) if why.contains("too large")), "{refusal:?}");
}
