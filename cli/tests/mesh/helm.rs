//! The chart: installed into a real API server, and its containers run as local processes.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use serde_json::Value;

use crate::cluster::{PrivatePostgres, free_port};
use crate::faults::gated;
use crate::harness::{Process, Project, cache, repository, wait_until};

const WORKERS: &str = "shop-mesh-workers.data.svc";

fn program(name: &str, arguments: &str) -> Command {
    let mut command = Command::new(cache().join("kubernetes/bin").join(name));
    command.args(arguments.split_whitespace()).current_dir(repository());
    command
}

/// What it prints, or else its error.
fn output(command: &mut Command) -> Result<String, String> {
    let output = command.output().expect("`scripts/services install kubernetes` installs it");
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() {
        Ok(text(output.stdout))
    } else {
        Err(text(output.stderr) + &text(output.stdout))
    }
}

fn render(options: &str) -> Result<Vec<Value>, String> {
    let arguments = format!("template shop helm --namespace data --kube-version 1.30.0 {options}");
    Ok(serde_saphyr::from_multiple(&output(&mut program("helm", &arguments))?).unwrap())
}

fn curl(url: &str, options: &[&str]) -> Result<String, String> {
    output(
        Command::new("curl")
            .args(["--silent", "--show-error", "--fail-with-body", "--noproxy", "*", url])
            .args(options),
    )
}

/// Writes `ca.crt`, and for each folder a `tls.crt` and `tls.key` with that name.
fn certify(names: &[(&Path, &str)]) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "test authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    for (folder, name) in names {
        let key = KeyPair::generate().unwrap();
        let cert = CertificateParams::new([name.to_string()]).unwrap().signed_by(&key, &authority).unwrap();
        fs::create_dir_all(folder).unwrap();
        for (file, pem) in
            [("ca.crt", authority.pem()), ("tls.crt", cert.pem()), ("tls.key", key.serialize_pem())]
        {
            fs::write(folder.join(file), pem).unwrap();
            fs::set_permissions(folder.join(file), fs::Permissions::from_mode(0o600)).unwrap();
        }
    }
}

#[test]
fn unsafe_values_are_refused() {
    for (options, cause) in [
        ("--set state.type=duckdb", "embedded state"),
        ("--set state.host=", "embedded state"),
        ("--set tls.enabled=false", "keep tls.enabled"),
        ("--set worker.replica=3", "replica"),
    ] {
        let error = render(&format!("--values helm/ci/minimal-values.yaml {options}")).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn it_installs_into_a_real_api_server_and_its_pods_are_restricted() {
    let project = Project::empty();
    let (folder, [client, peer, api]) = (project.path().display(), [(); 3].map(|()| free_port()));
    certify(&[(project.path(), "127.0.0.1")]);
    project.write("kubeconfig", "");
    project.write("tokens.csv", "test-token,admin,1,system:masters\n");
    let _etcd = project.start(program(
        "etcd",
        &format!(
            "--data-dir {folder}/etcd --unsafe-no-fsync --listen-client-urls http://127.0.0.1:{client}
             --advertise-client-urls http://127.0.0.1:{client} --listen-peer-urls http://127.0.0.1:{peer}"
        ),
    ));
    let mut server = project.start(program(
        "kube-apiserver",
        &format!(
            "--etcd-servers http://127.0.0.1:{client} --bind-address 127.0.0.1 --secure-port {api}
             --advertise-address 127.0.0.1 --endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24
             --tls-cert-file {folder}/tls.crt --tls-private-key-file {folder}/tls.key
             --token-auth-file {folder}/tokens.csv --service-account-issuer mesh-test
             --service-account-key-file {folder}/tls.crt --service-account-signing-key-file {folder}/tls.key"
        ),
    ));
    let (url, ca) = (format!("https://127.0.0.1:{api}"), format!("{folder}/ca.crt"));
    let call = |path: &str, options: &[&str]| {
        curl(
            &format!("{url}{path}"),
            &[&["--cacert", &ca, "--oauth2-bearer", "test-token"], options].concat(),
        )
    };
    wait_until("the API server is ready", || {
        assert!(!server.has_ended(), "{}", server.log());
        call("/readyz", &[]).is_ok()
    });
    let post = |path: &str, body: Value| {
        call(
            path,
            &["--include", "--header", "Content-Type: application/json", "--data-raw", &body.to_string()],
        )
        .unwrap()
    };
    let labels = serde_json::json!({"pod-security.kubernetes.io/warn": "restricted"});
    post("/api/v1/namespaces", serde_json::json!({"metadata": {"name": "data", "labels": labels}}));

    // This server has no controllers to finish a hook, and no operators' resource types.
    let values = "--values helm/ci/everything-values.yaml --set metrics.serviceMonitor=false,metrics.alerts=false,tls.issuerRef=null";
    let connection = format!(
        "--kube-apiserver {url} --kube-ca-file {ca} --kube-token test-token --kubeconfig {folder}/kubeconfig"
    );
    for action in ["install", "upgrade"] {
        let command =
            program("helm", &format!("{action} shop helm --namespace data --no-hooks {values} {connection}"));
        let log = project.start(command).wait().succeeded().stderr;
        assert!(log.contains("STATUS: deployed") && !log.contains("PodSecurity"), "{log}");
    }
    for job in ["migrate", "restatement"] {
        let only =
            format!("{values} --values helm/ci/restatement-values.yaml --show-only templates/{job}.yaml");
        let reply = post(
            "/apis/batch/v1/namespaces/data/jobs?fieldValidation=Strict",
            render(&only).unwrap().remove(0),
        );
        assert!(!reply.contains("PodSecurity"), "{reply}");
    }
    let deployments: Value =
        serde_json::from_str(&call("/apis/apps/v1/namespaces/data/deployments", &[]).unwrap()).unwrap();
    assert_eq!(deployments["items"].as_array().unwrap().len(), 3);
}

/// Plays the kubelet. A Secret is a folder of files, and a pod has a loopback address.
struct Kubelet<'a> {
    project: &'a Project,
    manifests: Vec<Value>,
    subnet: String,
}

impl Kubelet<'_> {
    fn address(&self, pod: u8) -> String {
        format!("{}.{pod}", self.subnet)
    }

    /// Makes the headless Service's name resolve to these pods.
    fn publish(&self, pods: &[u8]) {
        let lines: String = pods.iter().map(|pod| format!("{} {WORKERS}\n", self.address(*pod))).collect();
        self.project.write("hosts.new", &format!("127.0.0.1 localhost\n{lines}"));
        fs::rename(self.project.path().join("hosts.new"), self.project.path().join("hosts")).unwrap();
    }

    fn spec(&self, component: &str) -> &Value {
        let templates = self.manifests.iter().flat_map(|manifest| {
            ["/spec/template", "/spec/jobTemplate/spec/template"].map(|path| manifest.pointer(path))
        });
        let is_it =
            |template: &&Value| template["metadata"]["labels"]["app.kubernetes.io/component"] == component;
        &templates.flatten().find(is_it).unwrap()["spec"]
    }

    fn start(&self, component: &str, pod: u8) -> Process {
        let spec = self.spec(component);
        let (container, secrets) = (&spec["containers"][0], self.project.path().join("secrets"));
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let secret = |name: &Value| secrets.join(name.as_str().unwrap());
        let local = |text: &Value| {
            let mut text = text.as_str().unwrap().replace("$(POD_IP)", &self.address(pod));
            for mount in list(&container["volumeMounts"]) {
                let volume = list(&spec["volumes"])
                    .into_iter()
                    .find(|volume| volume["name"] == mount["name"])
                    .unwrap();
                if let Some(name) = volume.pointer("/secret/secretName") {
                    text = text.replace(mount["mountPath"].as_str().unwrap(), secret(name).to_str().unwrap());
                }
            }
            text
        };
        let mut variables = BTreeMap::new();
        for source in list(&container["envFrom"]) {
            for file in fs::read_dir(secret(&source["secretRef"]["name"])).unwrap().flatten() {
                variables.insert(
                    file.file_name().into_string().unwrap(),
                    fs::read_to_string(file.path()).unwrap(),
                );
            }
        }
        for variable in list(&container["env"]) {
            let value = match (variable.get("value"), variable.pointer("/valueFrom/secretKeyRef")) {
                (Some(value), _) => local(value),
                (_, Some(key)) => {
                    fs::read_to_string(secret(&key["name"]).join(key["key"].as_str().unwrap())).unwrap()
                }
                _ => self.address(pod),
            };
            variables.insert(variable["name"].as_str().unwrap().to_owned(), value);
        }
        let mut command = self.project.command(&[]);
        command.args(list(&container["args"]).iter().map(local)).current_dir("/").env_clear().envs(variables);
        command
            .env("LD_PRELOAD", "libnss_wrapper.so")
            .env("NSS_WRAPPER_HOSTS", self.project.path().join("hosts"));
        self.project.start(command)
    }

    /// Waits for a page of a pod.
    fn page(&self, pod: u8, port: u16, path: &str) -> String {
        let get = || curl(&format!("http://{}:{port}{path}", self.address(pod)), &[]);
        wait_until(path, || get().is_ok());
        get().unwrap()
    }
}

#[test]
fn its_containers_backfill_over_tls_while_workers_come_and_go() {
    let mut project = gated(", batch_concurrency 1");
    let (secrets, state) = (project.path().join("secrets"), tempfile::tempdir().unwrap());
    let [worker, client] = ["mesh-worker-tls", "mesh-client-tls"].map(|name| secrets.join(name));
    certify(&[(&worker, WORKERS), (&client, "coordinator"), (state.path(), "localhost")]);
    let state =
        PrivatePostgres::new(state, "-c ssl=on -c ssl_cert_file=../tls.crt -c ssl_key_file=../tls.key");
    for file in ["mesh-token/token", "mesh-state/password", "mesh-ui/token", "engine/ENGINE_PASSWORD"] {
        project.write(&format!("secrets/{file}"), &format!("the canary in {file}"));
    }
    // Only workers can fill in the engine's password, and the state is a new one.
    project.edit("config.yaml", "password: mesh", "password: \"{{ env_var('ENGINE_PASSWORD') }}\"");
    project.edit("models/a.sql", "start '2025-01-01'", "start '2025-01-01', end '2025-01-20'");
    project.set("ENGINE_PASSWORD", "any");
    project.set("SQLMESH__GATEWAYS__MAIN__STATE_CONNECTION__PORT", &state.port.to_string());
    project.set("SQLMESH__GATEWAYS__MAIN__STATE_CONNECTION__DATABASE", "mesh");

    let [grpc, metrics] = [(); 2].map(|()| free_port());
    let values = [
        format!("project.gateway=main,project.path={},worker.engineSecret=engine", project.path().display()),
        format!("state.host=localhost,state.port={},state.caSecret=mesh-client-tls", state.port),
        format!(
            "worker.port={grpc},worker.metricsPort={metrics},metrics.port={metrics},ui.enabled=true,ui.port={metrics}"
        ),
        format!(
            "restatement.models={{{}.a}},restatement.start=2025-01-03,restatement.end=2025-01-04",
            project.schema
        ),
    ];
    let manifests = render(&format!("--set {}", values.join(" --set "))).unwrap();
    let kubelet = Kubelet {
        project: &project,
        manifests,
        subnet: format!("127.{}.{}", fastrand::u8(1..), fastrand::u8(..)),
    };
    kubelet.publish(&[1]);
    kubelet.start("migrate", 9).wait().succeeded();
    project.plan("2025-01-02");

    let first = kubelet.start("workers", 1);
    kubelet.page(1, metrics, "/metrics");
    project.gate("2025-01-10");
    let run = kubelet.start("run", 9);
    project.until_waiting(1);
    let later = [2, 3].map(|pod| kubelet.start("workers", pod));
    kubelet.publish(&[2, 3]);
    first.signal("TERM");
    wait_until("the first worker drains", || first.log().contains("draining"));
    project.gate("");
    let logs = [first, run].map(|process| process.wait().succeeded().stderr);
    kubelet.start("restate", 9).wait().succeeded();
    assert_eq!(project.sql("SELECT count(*), count(DISTINCT d) FROM $S.a"), ["20,20"]);
    assert!(
        [2, 3]
            .iter()
            .any(|pod| kubelet.page(*pod, metrics, "/metrics").contains(r#"step="write",outcome="ok""#))
    );
    assert!(!logs.into_iter().chain(later.iter().map(Process::log)).any(|log| log.contains("canary")));

    let _servers = [kubelet.start("metrics", 4), kubelet.start("ui", 5)];
    kubelet.page(5, metrics, "/healthz");
    let served = kubelet.page(4, metrics, "/metrics") + &kubelet.page(2, metrics, "/metrics");
    let alerts = fs::read_to_string(repository().join("helm/alerts.yaml")).unwrap();
    let names =
        alerts.split(|c: char| !c.is_ascii_alphabetic() && c != '_').filter(|word| word.starts_with("mesh_"));
    for name in names {
        assert!(
            served.contains(name.trim_end_matches("_total")),
            "an alert reads {name}, which is not served"
        );
    }
}
