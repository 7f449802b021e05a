//! Values that engines, formats and time zones are known to lose or bend.

use crate::cluster::on_engines;
use crate::harness::{Engine, Project, administer};

const DAILY: &str = "kind INCREMENTAL_BY_TIME_RANGE (time_column d, batch_size 1)";

/// Rows of a day, as text, and a version.
fn days(rows: &str) -> String {
    format!("SELECT CAST(d AS date) AS d, v FROM (VALUES {rows}) AS days(d, v)")
}

on_engines!(a_restatement_changes_its_own_days_and_no_others);
fn a_restatement_changes_its_own_days_and_no_others(engine: Engine) {
    let project = Project::new(engine);
    project.configure("", "  start: 2025-03-01");
    project.source("days", &days("('2025-03-01', 1), ('2025-03-02', 1), ('2025-03-03', 1)"));
    let from = "FROM $S_raw.days WHERE d BETWEEN @start_date AND @end_date";
    project.model("daily", DAILY, &format!("SELECT d, v {from}"));
    // Each row is at midnight, the very end of the range before.
    project.model("midnights", DAILY, "SELECT CAST(d AS timestamp) AS d, v FROM $S_raw.days");
    let month = if engine == Engine::Iceberg { "month(d)" } else { "m" };
    project.model(
        "monthly",
        &format!("kind INCREMENTAL_BY_TIME_RANGE (time_column d, batch_size 1, partition_by_time_column false), partitioned_by {month}"),
        &format!("SELECT d, v, 3 AS m {from}"),
    );
    project.plan("2025-03-04");
    let rows = || {
        let select = |model| format!("SELECT '{model}' AS model, CAST(d AS date) AS d, v FROM $S.{model}");
        project.sql(&format!(
            "{} ORDER BY 1, 2",
            ["daily", "midnights", "monthly"].map(select).join(" UNION ALL ")
        ))
    };
    let in_each = |rows: &[&str]| -> Vec<String> {
        ["daily", "midnights", "monthly"]
            .iter()
            .flat_map(|model| rows.iter().map(move |row| format!("{model},2025-03-{row}")))
            .collect()
    };
    assert_eq!(rows(), in_each(&["01,1", "02,1", "03,1"]));

    project.source("days", &days("('2025-03-01', 2), ('2025-03-03', 2)"));
    project.mesh("plan --auto-apply --restate-model $S_raw.days --start 2025-03-01 --end 2025-03-02 --execution-time 2025-03-04");
    assert_eq!(rows(), in_each(&["01,2", "03,1"]));
}

on_engines!(time_columns_keep_every_row_in_any_zone_and_format);
fn time_columns_keep_every_row_in_any_zone_and_format(engine: Engine) {
    let mut project = Project::new(engine);
    project.set("TZ", "Asia/Kolkata");
    if engine == Engine::Postgres {
        administer(&format!("ALTER DATABASE {} SET timezone = 'Asia/Kolkata'", project.schema)).succeeded();
    }
    let zoned =
        if matches!(engine, Engine::Spark | Engine::Hive) { "timestamp" } else { "timestamp with time zone" };
    let hours: Vec<String> =
        (0..48).map(|hour| format!("('2025-02-0{} {:02}:00:00')", 1 + hour / 24, hour % 24)).collect();
    let hours =
        format!("SELECT CAST(h AS {zoned}) AS d, 1 AS n FROM (VALUES {}) AS hours(h)", hours.join(", "));
    project.model("hours", &format!("{DAILY}, start '2025-02-01'"), &hours);
    project.model(
        "texts",
        "kind INCREMENTAL_BY_TIME_RANGE (time_column (d, '%d/%m/%Y')), start '2025-01-30'",
        "SELECT d, 1 AS n FROM (VALUES ('29/01/2025'), ('30/01/2025'), ('31/01/2025'), ('01/02/2025'), ('02/02/2025'), ('03/02/2025')) AS t(d)",
    );
    project.model(
        "numbers",
        "kind INCREMENTAL_BY_TIME_RANGE (time_column (d, '%Y%m%d')), start '2025-01-31'",
        "SELECT d, 1 AS n FROM (VALUES (20250130), (20250131), (20250201), (20250203)) AS t(d)",
    );
    // Its batches are half a day, which a DATE cannot tell apart.
    project.model(
        "halves",
        "kind INCREMENTAL_BY_TIME_RANGE (time_column d, batch_size 12), cron '@hourly', start '2025-02-02'",
        "SELECT CAST(d AS date) AS d, n FROM $S.hours WHERE d BETWEEN @start_dt AND @end_dt",
    );
    project.plan("2025-02-03");
    let counts = ["hours", "texts", "numbers", "halves"]
        .map(|model| format!("(SELECT count(*) FROM $S.{model}) AS {model}"));
    assert_eq!(project.sql(&format!("SELECT {}", counts.join(", "))), ["48,4,2,24"]);
}

on_engines!(a_null_key_has_one_open_version);
fn a_null_key_has_one_open_version(engine: Engine) {
    let project = Project::new(engine);
    project.model(
        "tiers",
        "kind SCD_TYPE_2_BY_COLUMN (unique_key id, columns [tier]), start '2025-03-01', columns (id bigint, tier int)",
        "SELECT id, tier FROM (VALUES (1, 1), (NULL, 2)) AS t(id, tier)",
    );
    project.plan("2025-03-02");
    project.run("2025-03-03");
    assert_eq!(project.sql("SELECT tier FROM $S.tiers ORDER BY 1"), ["1", "2"]);
}

on_engines!(seeds_keys_and_history_keep_their_values);
fn seeds_keys_and_history_keep_their_values(engine: Engine) {
    let project = Project::new(engine);
    project.configure("", "  start: 2025-03-01");
    project.write(
        "seeds/odd.csv",
        "code,flag,big,exact\n00420,,9007199254740993,12345678901234567.89\nNA,true,,0.10\n",
    );
    project.model("odd", "kind SEED (path '../seeds/odd.csv'), columns (code text, flag boolean, big bigint, exact decimal(19, 2))", "");
    let today = "WHERE CAST(d AS date) BETWEEN @start_date AND @end_date";
    project.model(
        "tiers",
        "kind SCD_TYPE_2_BY_COLUMN (unique_key id, columns [tier])",
        &format!("SELECT id, tier FROM (VALUES (1, NULL, '2025-03-01'), (1, 'gold', '2025-03-02')) AS t(id, tier, d) {today}"),
    );
    project.model(
        "stores",
        "kind INCREMENTAL_BY_UNIQUE_KEY (unique_key (region, store))",
        &format!(
            "SELECT region, store, v FROM (VALUES ('east', 7, 1, '2025-03-01'), ('east', 8, 1, '2025-03-01'),
               ('west', 7, 1, '2025-03-01'), ('west', 8, 1, '2025-03-01'),
               ('east', 8, 2, '2025-03-02'), ('west', 7, 2, '2025-03-02')) AS t(region, store, v, d) {today}"
        ),
    );
    project.plan("2025-03-02");
    project.run("2025-03-03");
    assert_eq!(
        project.sql("SELECT * FROM $S.odd ORDER BY code"),
        ["00420,,9007199254740993,12345678901234567.89", "NA,true,,0.10"]
    );
    assert_eq!(
        project.sql("SELECT coalesce(tier, 'NULL') FROM $S.tiers ORDER BY valid_from"),
        ["NULL", "gold"]
    );
    assert_eq!(
        project.sql("SELECT * FROM $S.stores ORDER BY 1, 2"),
        ["east,7,1", "east,8,2", "west,7,2", "west,8,1"]
    );
}

#[test]
fn postgres_views_survive_changes_to_what_they_read() {
    let project = Project::new(Engine::Postgres);
    let kind = "kind INCREMENTAL_BY_TIME_RANGE (time_column d, forward_only true, on_destructive_change allow), start '2025-03-01'";
    project.model("a", kind, "SELECT @start_date AS d, 1 AS n, 'x' AS old");
    project.model("b", "kind VIEW", "SELECT d, upper(old) AS shout FROM $S.a");
    project.plan("2025-03-02");
    project.sql("CREATE VIEW mine AS SELECT sum(n) AS total FROM $S.a; GRANT SELECT ON mine, $S.a TO PUBLIC");

    project.model("a", kind, "SELECT @start_date AS d, 2::bigint AS n");
    project.model("b", "kind VIEW", "SELECT d FROM $S.a");
    project.plan("2025-03-02");
    project.run("2025-03-03");
    assert_eq!(project.sql("SELECT total, (SELECT count(*) FROM $S.b) FROM mine"), ["3,2"]);
    let granted = "SELECT table_name FROM information_schema.table_privileges WHERE grantee = 'PUBLIC' AND table_name IN ('a', 'mine')";
    assert_eq!(project.sql(granted).len(), 2);
}

#[test]
fn a_real_hive_table_becomes_its_first_generation_and_old_ones_are_dropped() {
    let project = Project::new(Engine::Hive);
    project.model("a", "kind INCREMENTAL_UNMANAGED, start '2025-03-01'", "SELECT day(@start_date) AS n");
    project.plan("2025-03-02");
    let tables = || project.sql("SHOW TABLES FROM sqlmesh__$S");
    let name = tables().into_iter().find(|name| name.starts_with("$S")).unwrap();
    project.sql(&format!("DROP VIEW sqlmesh__$S.{name}"));
    project.sql(&format!("CREATE TABLE sqlmesh__$S.{name} AS SELECT BIGINT '7' AS n"));
    project.run("2025-03-03");
    project.run("2025-03-04");
    assert_eq!(project.sql("SELECT n FROM $S.a ORDER BY n"), ["2", "3", "7"]);
    assert_eq!(tables().len(), 3, "the view, its generation and the one before");
}

#[test]
fn csv_tells_null_from_the_empty_string() {
    let project = Project::new(Engine::DuckDb);
    let query = r#"SELECT NULL AS a, '' AS b, 'x,"y"' AS c, 'z' AS d"#;
    assert_eq!(project.sql(query), [r#","","x,""y""",z"#]);
}
