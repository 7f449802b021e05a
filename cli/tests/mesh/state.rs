//! The state database: migrations, backups, older formats, and taking over from SQLMesh.

use crate::daily::{BY_DAY, IN_RANGE, deployed, project};
use crate::harness::{Engine, Project, administer, port, python_program, repository};

#[test]
fn migrations_can_run_at_once_and_a_newer_format_is_refused() {
    for engine in [Engine::DuckDb, Engine::Postgres] {
        let project = Project::new(engine);
        let all: Vec<_> = (0..6).map(|_| project.spawn("migrate")).collect();
        all.into_iter().for_each(|one| _ = one.wait().succeeded().says("format 1"));
    }
    let project = deployed(Engine::Postgres, 1);
    project.sql("UPDATE mesh.head SET format = format + 1");
    project.try_mesh("run --execution-time 2025-03-05").exited(1).says("upgrade mesh");
    assert_eq!(project.values("$S.a"), "1");
}

#[test]
fn a_backup_restores_whole_and_doubles_no_row() {
    let project = project(Engine::Postgres);
    project.model(
        "log",
        "kind INCREMENTAL_UNMANAGED, batch_size 1",
        &format!("SELECT d, v FROM $S.a {IN_RANGE}"),
    );
    project.plan("2025-03-03");
    project.mesh("state export -o backup.json");
    let before = (project.json("batches"), project.json("environments"));
    project.run("2025-03-04");

    project.sql("DROP SCHEMA mesh CASCADE");
    project.answer("state import -i backup.json", "n\n").exited(2);
    project.mesh("state import -i backup.json --no-confirm");
    assert_eq!((project.json("batches"), project.json("environments")), before);
    project.plan("2025-03-03");
    project.try_mesh("run --execution-time 2025-03-05").exited(1).says("restored from a backup");
    let held = || project.json("batches --failed")[0]["id"].clone();
    project.try_mesh("retry").exited(2).says("mesh resolve");
    project.try_mesh(&format!("resolve {} --committed", held())).exited(1);
    project.mesh(&format!("resolve {} --not-committed", held()));
    assert_eq!(["$S.a", "$S.b", "$S.log"].map(|table| project.values(table)), ["1,1,1,1"; 3]);
}

#[test]
fn a_restatement_with_no_end_loads_nothing_ahead_after_a_restore() {
    let project = deployed(Engine::DuckDb, 2);
    project.mesh("state export -o backup.json");
    project.mesh("state import -i backup.json --no-confirm");
    project.mesh("run --model $S.a --execution-time 2025-03-03 --max-duration 20s");
    assert_eq!(project.values("$S.a"), "1,1");
}

#[test]
fn a_backup_keeps_every_attempt_of_a_long_history_with_its_sql() {
    for engine in [Engine::DuckDb, Engine::Postgres] {
        let project = project(engine);
        // More rows than one statement writes.
        project.model(
            "hours",
            &format!("{BY_DAY}, cron '@hourly'"),
            &format!("SELECT d::TIMESTAMP AS d FROM $S.a {IN_RANGE}"),
        );
        project.set_source("n/a", "day = 14");
        project.try_mesh("plan --auto-apply --execution-time 2025-03-15").exited(1);
        let failed = project.json("batches --failed")[0]["id"].clone();
        project.set_source("1", "true");
        project.mesh("retry");
        let history = || (project.json("batches --limit 1000"), project.json(&format!("logs {failed}")));
        let before = history();
        assert_eq!(before.0.as_array().unwrap().len(), 14 * 26);
        assert!(before.1[1]["steps"][0]["sql"].as_str().unwrap().contains("2025-03-14"));

        project.mesh("state export -o backup.json");
        match engine {
            Engine::DuckDb => project.remove("warehouse.db.mesh.sqlite"),
            _ => _ = project.sql("DROP SCHEMA mesh CASCADE"),
        }
        project.mesh("state import -i backup.json --no-confirm");
        assert_eq!(history(), before);
    }
}

/// `fixtures/format-1` holds a project, and SQL dumps of the state and warehouse that format 1 made
/// of it: prod, a dev environment, and a restatement with a failed batch. Never change them.
#[test]
fn state_of_the_first_format_opens_whole() {
    let (mut project, fixture) =
        (Project::new(Engine::Postgres), repository().join("cli/tests/fixtures/format-1"));
    // The database's name is part of each definition.
    administer("DROP DATABASE IF EXISTS fixture_database WITH (FORCE)").succeeded();
    administer(&format!("ALTER DATABASE {} RENAME TO fixture_database", project.schema)).succeeded();
    project.schema = "fixture_database".into();
    project.configure("", "");
    for file in walk(&fixture) {
        let text = std::fs::read_to_string(fixture.join(&file)).unwrap();
        project.write(&file, &text);
    }
    let url = format!("postgres://mesh@127.0.0.1:{}/{}", port("POSTGRES"), project.schema);
    let restore = async {
        sqlx::raw_sql(sqlx::AssertSqlSafe(project.read("dump.sql")))
            .execute(&sqlx::PgPool::connect(&url).await?)
            .await
    };
    tokio::runtime::Runtime::new().unwrap().block_on(restore).unwrap();
    assert_eq!(project.json("environments").as_array().unwrap().len(), 2);
    assert_eq!(project.json("plan --execution-time 2025-03-04")["changes"], serde_json::json!([]));
    project.mesh(&format!("logs {}", project.json("batches --failed")[0]["id"])).says("n/a");
    project.sql("UPDATE raw.source SET v = '2'");
    project.mesh("run --skip-janitor --execution-time 2025-03-05");
    assert_eq!(["shop.a", "shop.b", "shop.keyed"].map(|table| project.values(table)), ["2,2,2,2"; 3]);
    project.mesh("run dev --execution-time 2025-03-05");
    assert_eq!(project.values("shop__dev.b"), "20,20,20,20");
}

fn walk(folder: &std::path::Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).unwrap().map(Result::unwrap);
    let files = entries.flat_map(|entry| {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            walk(&entry.path()).iter().map(|file| format!("{name}/{file}")).collect()
        } else {
            vec![name]
        }
    });
    files.collect()
}

#[track_caller]
fn sqlmesh(project: &Project, arguments: &[&str]) {
    let output = python_program("sqlmesh").args(arguments).current_dir(project.path()).output().unwrap();
    assert!(
        output.status.success(),
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
}

#[test]
fn a_deployment_of_every_kind_on_trino_is_taken_over_with_no_batch_recomputed() {
    let project = project(Engine::Iceberg);
    let (read, start) = (format!("SELECT d, v FROM $S.a {IN_RANGE}"), "start '2025-03-01'");
    let latest = format!(
        "SELECT 1 AS id, CAST(max(d) AS TIMESTAMP(6)) AS updated_at, CAST(max(day(d)) AS INT) AS v FROM $S.a {IN_RANGE}"
    );
    project.edit("models/a.sql", "batch_size 1", "batch_size 9");
    project.model("b", &BY_DAY.replace("batch_size 1", "forward_only true"), &read);
    project.model("keyed", &format!("kind INCREMENTAL_BY_UNIQUE_KEY (unique_key d), {start}"), &read);
    project.model("parts", &format!("kind INCREMENTAL_BY_PARTITION, partitioned_by d, {start}"), &read);
    project.model("log", &format!("kind INCREMENTAL_UNMANAGED, {start}"), &read);
    project.model("by_time", "kind SCD_TYPE_2_BY_TIME (unique_key id, time_data_type TIMESTAMP(6))", &latest);
    project.model(
        "by_column",
        "kind SCD_TYPE_2_BY_COLUMN (unique_key id, columns [v], time_data_type TIMESTAMP(6))",
        &latest,
    );
    project.model("inner", "kind EMBEDDED", "SELECT d, v FROM $S.a");
    project.model("whole", "kind FULL", "SELECT d, v FROM $S.\"inner\"");
    project.model("shown", "kind VIEW", "SELECT d, v FROM $S.b");
    project.model("seeded", "kind SEED (path '../seeded.csv')", "");
    project.edit("models/inner.sql", "$S.inner", "$S.\"inner\"");
    project.write("seeded.csv", "d,v\n1,1\n");
    sqlmesh(&project, &["plan", "--auto-apply", "--execution-time", "2025-03-03"]);
    project.edit("models/b.sql", "SELECT d, v", "SELECT d, v + 1 AS v");
    sqlmesh(&project, &["plan", "--auto-apply", "--execution-time", "2025-03-03"]);
    sqlmesh(&project, &["state", "export", "-o", "export.json", "--no-confirm"]);

    let a = project.read("models/a.sql");
    project.edit("models/a.sql", "v::INT", "v::INT + 1");
    project
        .try_mesh("state import -i export.json --no-confirm")
        .exited(2)
        .says("the query of $S.a is not the one that is deployed");
    project.write("models/a.sql", &a);
    project.mesh("state import -i export.json --no-confirm").says("Took over 'prod'");
    assert_eq!(project.json("plan --execution-time 2025-03-03")["has_changes"], false);
    project.run("2025-03-03").says("Nothing is due");

    project.run("2025-03-04");
    let batches = project.json("batches");
    for batch in batches.as_array().unwrap() {
        let is_whole = batch["model"] == "$S.whole" || batch["model"] == "$S.shown";
        let start = (!is_whole).then_some("2025-03-03T00:00:00Z");
        assert_eq!(batch["range"]["start"].as_str(), start, "{batch}");
    }
    assert_eq!(
        ["a", "keyed", "parts", "log", "whole"].map(|model| project.values(&format!("$S.{model}"))),
        ["1,1,1"; 5]
    );
    assert_eq!(project.values("$S.shown"), "1,1,2");
    for history in ["by_time", "by_column"] {
        assert_eq!(
            project.sql(&format!("SELECT v, valid_to IS NULL FROM $S.{history} ORDER BY v")),
            ["2,false", "3,true"]
        );
    }
}

#[test]
fn dev_environments_are_taken_over_and_unsound_exports_are_refused() {
    let project = project(Engine::Postgres);
    project.configure("", "physical_table_naming_convention: hash_md5");
    sqlmesh(&project, &["plan", "--auto-apply", "--execution-time", "2025-03-03"]);
    project.edit("models/b.sql", "SELECT d, v", "SELECT d, v + 1 AS v");
    sqlmesh(&project, &["plan", "dev", "--auto-apply"]);
    sqlmesh(&project, &["state", "export", "-o", "export.json", "--no-confirm"]);
    project.edit("models/b.sql", "SELECT d, v + 1 AS v", "SELECT d, v");

    let export = project.read("export.json");
    for (old, new, cause) in [
        ("\"importable\": true", "\"importable\": false", "local files only"),
        ("finalized_ts", "other", "did not finish"),
        ("sqlmesh__", "gone__", "cannot be read"),
    ] {
        project.write("unsound.json", &export.replace(old, new));
        project.try_mesh("state import -i unsound.json --no-confirm").exited(2).says(cause);
    }
    project.mesh("state import -i export.json --no-confirm").says("Took over 'dev'");
    project.edit("models/b.sql", "SELECT d, v", "SELECT d, v + 1 AS v");
    project.mesh("plan --auto-apply").says("ran 0 batches");
    assert_eq!(project.values("$S.b"), "2,2");
}
