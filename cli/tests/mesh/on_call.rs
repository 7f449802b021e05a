//! The on-call operator's commands, exit codes and alerts.

use std::io::{BufRead, BufReader, Read, Write};

use serde_json::json;

use crate::daily::{IN_RANGE, deployed, project};
use crate::harness::{Engine, Project, port, wait_until};

#[test]
fn the_runbook_leads_from_the_alert_to_the_repair() {
    let mut project = deployed(Engine::DuckDb, 0);
    project.set("MESH_USER", "operator");
    project.set_source("<!channel>", "day = 4");

    let hook = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    project.set("MESH_WEBHOOK_URL", &format!("http://{}/hook", hook.local_addr().unwrap()));
    let run = project.spawn("run --execution-time 2025-03-07");
    let mut request = BufReader::new(hook.accept().unwrap().0);
    let head: Vec<String> =
        request.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let mut body =
        vec![0; head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap().parse().unwrap()];
    request.read_exact(&mut body).unwrap();
    request.get_mut().write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").unwrap();
    let alert = serde_json::from_slice::<serde_json::Value>(&body).unwrap()["text"].to_string();
    assert!(alert.contains("shop.a failed for 2025-03-04") && alert.contains("&lt;!channel&gt;"), "{alert}");
    run.wait().exited(1);
    project.set("MESH_WEBHOOK_URL", "");

    project
        .mesh("status --execution-time 2025-03-08")
        .says("###x##.")
        .says("###o##.")
        .says("waits for shop.a");
    project
        .mesh("metrics")
        .says("mesh_failed_batches 1")
        .says("mesh_backlog_batches 2")
        .says("model=\"shop.a\"} 1");
    let missing = &project.json("check_intervals --execution-time 2025-03-07 --model shop.b")[0]["missing"];
    assert_eq!(missing, &json!([{"start": "2025-03-04T00:00:00Z", "end": "2025-03-05T00:00:00Z"}]));
    let failed = project.json("batches --failed");
    let id = &failed[0]["id"];
    assert_eq!((failed.as_array().unwrap().len(), &failed[0]["worker"]), (1, &json!("embedded")));
    project.mesh(&format!("logs {id}")).says("INSERT INTO").says("<!channel>");

    project.try_mesh(&format!("retry {id}")).exited(1);
    project.set_source("1", "true");
    project.mesh("retry --model shop.a").says("ran 2 batches");
    let batches = project.json("batches --model shop.a");
    assert_eq!(
        batches
            .as_array()
            .unwrap()
            .iter()
            .map(|batch| batch["attempts"].as_u64().unwrap())
            .collect::<Vec<_>>(),
        [1, 1, 1, 3, 1, 1]
    );
    assert_eq!(project.json(&format!("logs {id}")).as_array().unwrap().len(), 3);
    assert_eq!(project.values("shop.b"), "1,1,1,1,1,1");
    project.mesh("retry").says("No batch has failed");
    let history = project.json("jobs")["history"].clone();
    assert!(history.as_array().unwrap().iter().any(|event| event["action"] == "retry" && event["by"].as_str().unwrap().starts_with("operator@")));
}

#[test]
fn a_paused_model_and_its_children_wait() {
    let project = deployed(Engine::DuckDb, 1);
    project.try_mesh("pause shop.aa").exited(2).says("did you mean `shop.a`");
    project.mesh("pause --model shop.a");
    project.run("2025-03-04").says("paused");
    assert_eq!(project.json("status")["models"][0]["state"], "paused");
    assert_eq!(project.values("shop.b"), "1");
    project.mesh("resume shop.a");
    assert_eq!(project.values("shop.b"), "1,1,1");
}

/// Thirty days that take a fifth of a second each to restate.
fn slow() -> Project {
    let mut project = project(Engine::Postgres);
    project.set("MESH_LEASE_TTL", "2s");
    project.edit("models/a.sql", "v::INT AS v", "v::INT + length(pg_sleep((v::INT - 1) * 0.2)::TEXT) AS v");
    project.plan("2025-03-31");
    project.set_source("2", "true");
    project
}

fn job(project: &Project, ready: impl Fn(&serde_json::Value) -> bool) -> serde_json::Value {
    let mut job = json!(null);
    wait_until("the job gets there", || {
        job = project.json("jobs")["jobs"][0].clone();
        job.is_object() && ready(&job)
    });
    job
}

#[test]
fn a_killed_restatement_goes_on_and_repeats_no_finished_batch() {
    let project = slow();
    let restatement = project.spawn("run --model $S.a --max-concurrency 1 --newest-first");
    let id = job(&project, |job| job["batches_done"].as_u64() >= Some(2))["id"].clone();
    drop(restatement);
    assert!(project.values("$S.a").starts_with('1') && project.values("$S.a").ends_with('2'));
    project.mesh(&format!("jobs {id} --max-concurrency 4")).says("of 4");
    project.mesh("resume");
    assert_eq!((project.values("$S.b"), project.batches_of("a")), (["2"; 30].join(","), 60));
}

#[test]
fn a_job_can_be_paused_limited_in_time_and_cancelled() {
    let project = slow();
    project.mesh("run --model $S.a --max-concurrency 1 --max-duration 1s").says("the rest stays owed");
    let id = job(&project, |job| job["state"] == "abandoned")["id"].clone();
    project.mesh(&format!("pause {id}"));
    let before = project.values("$S.a");
    project.run("2025-03-31");
    assert_eq!(project.values("$S.a"), before);

    let resumed = project.spawn(&format!("resume {id}"));
    job(&project, |job| job["state"] == "running" && job["batches_done"].as_u64() >= Some(1));
    project.mesh(&format!("cancel {id}"));
    resumed.wait().exited(1).says("was cancelled by");
    project.run("2025-03-31");
    assert!(project.values("$S.a").starts_with('2') && project.values("$S.a").ends_with('1'));
    assert_eq!(project.values("$S.a"), project.values("$S.b"));
}

#[test]
fn a_run_that_waits_behind_a_cancelled_rebuild_loads_it_in_order() {
    let project = project(Engine::Postgres);
    let kind = "kind INCREMENTAL_BY_UNIQUE_KEY (unique_key k, batch_size 1), start '2025-03-01'";
    let slow = "v::INT + length(pg_sleep((v::INT - 1) * 600)::TEXT)";
    let query = format!("SELECT d, EXTRACT(DAY FROM d)::INT % 3 AS k, {slow} AS v FROM $S_raw.source");
    project.model("keyed", kind, &format!("{query} {IN_RANGE}"));
    project.plan("2025-03-05");
    project.set_source("2", "day = 2");
    let restatement = project.spawn("run --model $S.keyed --execution-time 2025-03-05");
    let sleepers = "SELECT count(*) FROM pg_stat_activity WHERE datname = '$S' AND wait_event = 'PgSleep'";
    wait_until("the second day is being rebuilt", || project.sql(sleepers) == ["1"]);
    let id = job(&project, |_| true)["id"].clone();
    project.set_source("1", "true");
    let run = project.spawn("run --execution-time 2025-03-07");
    wait_until("the run waits", || project.json("jobs")["jobs"][1].is_object());

    // It must not depend on seeing the cancelled batch before that has stopped.
    run.signal("STOP");
    project.mesh(&format!("cancel {id}"));
    restatement.wait().exited(1);
    run.signal("CONT");
    run.wait().succeeded();
    let days = project.sql("SELECT EXTRACT(DAY FROM d)::INT FROM $S.keyed ORDER BY d");
    assert_eq!(days, ["4", "5", "6"]);
}

#[test]
fn a_batch_has_a_timeout_and_ctrl_c_leaves_the_work_owed() {
    let project = slow();
    project.set_source("3000", "day = 1");
    let sleepers = || {
        project.sql("SELECT count(*) FROM pg_stat_activity WHERE datname = '$S' AND wait_event = 'PgSleep'")
    };
    project
        .try_mesh("run --model $S.a --end 2025-03-01 --batch-timeout 1s")
        .exited(1)
        .says("longer than its timeout");
    assert_eq!(sleepers(), ["0"]);
    let retry = project.spawn("retry");
    wait_until("the statement runs", || sleepers() == ["1"]);
    retry.signal("INT");
    retry.wait().exited(130).says("stays owed");
    assert_eq!(sleepers(), ["0"]);
    project.set_source("2", "true");
    project.run("2025-03-31");
    assert!(project.values("$S.b").starts_with("2,1"));
}

#[test]
fn a_user_statement_is_not_repeated_without_the_operators_word() {
    let project = deployed(Engine::Iceberg, 0);
    project.remove("models/b.sql");
    project.sql("CREATE TABLE $S_raw.calls (n INT)");
    project.edit(
        "models/a.sql",
        "SELECT",
        "@IF(@runtime_stage = 'evaluating', INSERT INTO $S_raw.calls VALUES (1));\nSELECT",
    );
    project.plan("2025-03-01");
    project.set_source("n/a", "day = 1");
    project.try_mesh("run --execution-time 2025-03-02").exited(1);
    project.try_mesh("retry").exited(1);
    assert_eq!(project.sql("SELECT count(*) FROM $S_raw.calls"), ["1"]);
    project.set_source("1", "day = 1");
    project.mesh(&format!("resolve {} --start-over", project.json("batches --failed")[0]["id"]));
    assert_eq!(
        (project.sql("SELECT count(*) FROM $S_raw.calls"), project.values("$S.a")),
        (vec!["2".into()], "1".into())
    );
}

#[test]
fn bad_usage_changes_nothing_and_says_what_to_do() {
    let project = project(Engine::DuckDb);
    project.try_mesh("run").exited(2).says("`mesh plan prod` creates it");
    project.try_mesh("invalidate dev").exited(2).says("`mesh environments` lists");
    project
        .try_mesh("plan --start 01/02/2025")
        .exited(2)
        .says("--start: '01/02/2025' is not a date")
        .says("hint:");
    project.try_mesh("plan dev --start 2025-03-02 --end 2025-03-01").exited(2);
    project.try_mesh("plan --lease-ttl soon").exited(2).says("30s");
    project.try_mesh("plan --workers nowhere").exited(2).says("HOST:PORT");
    project.edit("models/a.sql", "$S_raw.source", "$S.b");
    project.try_mesh("plan --auto-apply").exited(2).says("cycle").says("shop.a").says("shop.b");
    assert!(project.physical().is_empty());
    project.write("config.yaml", "gateways: {main: {connection: {type: trino, host: 127.0.0.1, user: u, catalog: c}}}\nmodel_defaults: {dialect: trino}");
    project.try_mesh("status").exited(2).says("needs a `state_connection`");
}

#[test]
fn a_missing_database_is_an_error_and_never_an_empty_table() {
    let project = deployed(Engine::DuckDb, 2);
    project.remove("warehouse.db");
    for line in ["fetchdf 'SELECT 1'", "run"] {
        project.try_mesh(line).exited(1).says("warehouse.db is missing");
    }
}

#[test]
fn an_unreachable_cluster_has_its_own_exit_code_and_leaks_no_password() {
    let project = deployed(Engine::Postgres, 1);
    // Bound and never listened on, so that nothing else can take the port.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let closed = closed.local_addr().unwrap().port();
    project
        .try_mesh(&format!("run --execution-time 2025-03-03 --workers 127.0.0.1:{closed}"))
        .exited(4)
        .says(&closed.to_string());
    project.try_mesh(&format!("workers --workers 127.0.0.1:{closed}")).exited(4).says("down");

    let config = project.read("config.yaml").replace("password: mesh", "password: canary-7");
    let mut said = String::new();
    for (broken, cause) in [(1, "the engine is unreachable"), (2, "the state database is unreachable")] {
        project.write(
            "config.yaml",
            &config.replacen(&port("POSTGRES").to_string(), &closed.to_string(), broken),
        );
        for line in ["run --execution-time 2025-03-03", "info"] {
            said += &format!("{:?}", project.try_mesh(line).exited(4).says(cause));
        }
    }
    project.write("config.yaml", &config);
    project.set_source("n/a", "day = 3");
    said += &format!(
        "{:?}",
        project
            .try_mesh("run --execution-time 2025-03-04 --log-format json")
            .exited(1)
            .says("\"level\":\"ERROR\"")
    );
    project.mesh("state export -o state.json");
    assert!(!said.contains("canary") && !project.read("state.json").contains("canary"));
    assert_eq!(project.values("$S.a"), "1,1");
}

#[test]
fn fetchdf_prints_tables_csv_and_json() {
    let project = Project::new(Engine::DuckDb);
    let query =
        "SELECT 9007199254740993::BIGINT AS n, 'a,\"b' AS t, NULL::DATE AS d, 12345678901234567.89 AS x";
    let printed = |format| project.try_args(&["fetchdf", "--format", format, query]).succeeded().stdout;
    assert_eq!(printed("csv"), "n,t,d,x\n9007199254740993,\"a,\"\"b\",,12345678901234567.89\n");
    assert_eq!(
        printed("json"),
        "[\n  {\"n\": 9007199254740993, \"t\": \"a,\\\"b\", \"d\": null, \"x\": 12345678901234567.89}\n]\n"
    );
    assert_eq!(
        printed("table"),
        "n                 t     d     x\n9007199254740993  a,\"b  NULL  12345678901234567.89\n"
    );
    project.mesh("completions bash").says("check_intervals");
}
