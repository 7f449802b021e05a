//! Every kind gives the same rows on every engine: a first load, an increment, and one with crashes.

use std::collections::BTreeSet;
use std::sync::mpsc;

use crate::cluster::{Direction, Node, on_engines, via};
use crate::harness::{Engine, Project, python_program, wait_until};

const VISITS: &str = "SELECT id, CAST(tier AS varchar(9)) AS tier, CAST(d AS date) AS d FROM (VALUES
    (1, 'gold', '2025-03-01'), (2, 'tin', '2025-03-01'),
    (1, 'silver', '2025-03-02'), (3, 'gold', '2025-03-02'),
    (2, 'gold', '2025-03-03'), (3, 'gold', '2025-03-03')) AS visits(id, tier, d)";
const TODAY: &str = "FROM $S_raw.visits WHERE d BETWEEN @start_date AND @end_date";
const AUDITS: &str = "audits (not_null(columns := (id)), unique_values(columns := (id)))";
const TIMES: [&str; 3] = ["2025-03-02 01:00:00", "2025-03-03 01:00:00", "2025-03-04 01:00:00"];

/// Each model, the columns to compare, and its rows after three days.
const EXPECTED: [(&str, &str, &str); 14] = [
    ("appended", "id tier", "1/gold 1/silver 2/gold 2/tin 3/gold 3/gold"),
    ("by_key", "id tier", "1/silver 2/gold 3/gold"),
    ("by_partition", "id tier", "1/silver 2/gold 2/tin 3/gold"),
    ("by_time", "id d", "1/03-01 1/03-02 2/03-01 2/03-03 3/03-02 3/03-03"),
    ("counted", "id visits", "1/2 2/2 3/2"),
    ("kept", "id price", "1/30 2/30 3/30"),
    ("outside", "id tier", "2/tin"),
    ("running", "d total", "03-01/2 03-02/4 03-03/6"),
    (
        "scd_column",
        "id tier valid_from valid_to",
        "1/gold/01-01/03-03 1/silver/03-03/- 2/gold/03-04/- 2/tin/01-01/03-04 3/gold/03-03/-",
    ),
    (
        "scd_time",
        "id tier valid_from valid_to",
        "1/gold/01-01/03-02 1/silver/03-02/03-04 2/gold/03-03/- 2/tin/01-01/03-03 3/gold/01-01/03-03 3/gold/03-03/-",
    ),
    ("shown", "id tier", "1/silver 2/gold 3/gold"),
    ("tiers", "tier price", "gold/30 silver/20 tin/10"),
    ("whole", "tier visits", "gold/4 silver/1 tin/1"),
    ("with_inline", "id d", "1/03-01 2/03-03 3/03-02 3/03-03"),
];

fn every_kind(engine: Engine) -> Project {
    let project = Project::new(engine);
    project.configure(", concurrent_tasks: 1", "  start: 2025-03-01");
    project.source("visits", VISITS);
    let today = format!("SELECT id, tier, d {TODAY}");
    let by_time = "kind INCREMENTAL_BY_TIME_RANGE (time_column d)";
    project.model("by_time", &format!("{by_time}, description 'A visit''s day', {AUDITS}"), &today);
    project.model("by_key", &format!("kind INCREMENTAL_BY_UNIQUE_KEY (unique_key id), {AUDITS}"), &today);
    project.model("by_partition", "kind INCREMENTAL_BY_PARTITION, partitioned_by tier", &today);
    project.model("appended", "kind INCREMENTAL_UNMANAGED", &today);
    project.model(
        "counted",
        "kind INCREMENTAL_BY_UNIQUE_KEY (unique_key id, merge_filter source.visits > 0, when_matched (
           WHEN MATCHED AND source.visits > 9 THEN DELETE
           WHEN MATCHED THEN UPDATE SET target.visits = target.visits + source.visits))",
        &format!("SELECT id, 1 AS visits {TODAY}"),
    );
    project.model(
        "scd_time",
        "kind SCD_TYPE_2_BY_TIME (unique_key id, invalidate_hard_deletes true), audits (not_null(columns := (valid_from)))",
        &format!("SELECT id, tier, CAST(d AS timestamp) AS updated_at {TODAY}"),
    );
    project.model(
        "scd_column",
        "kind SCD_TYPE_2_BY_COLUMN (unique_key id, columns [tier])",
        &format!("SELECT id, tier {TODAY}"),
    );
    project.model(
        "running",
        &format!("{by_time}, columns (d date, total bigint)"),
        &format!(
            "SELECT today.d, today.n + coalesce(earlier.total, 0) AS total
             FROM (SELECT d, count(*) AS n {TODAY} GROUP BY d) AS today
             CROSS JOIN (SELECT max(total) AS total FROM $S.running WHERE d < @start_date) AS earlier"
        ),
    );
    project.model(
        "whole",
        "kind FULL, audits (not_null(columns := (tier)))",
        "SELECT tier, count(*) AS visits FROM $S.by_time GROUP BY tier",
    );
    project.model("shown", &format!("kind VIEW, {AUDITS}"), "SELECT id, tier FROM $S.by_key");
    project.model(
        "kept",
        "kind VIEW (materialized true)",
        "SELECT v.id, max(t.price) AS price FROM $S_raw.visits AS v JOIN $S.tiers AS t ON t.tier = v.tier GROUP BY v.id",
    );
    project.model("inline", "kind EMBEDDED", "SELECT id, d FROM $S.by_time WHERE tier = 'gold'");
    project.model(
        "with_inline",
        by_time,
        "SELECT id, d FROM $S.inline WHERE d BETWEEN @start_date AND @end_date",
    );
    project.write(
        "external_models.yaml",
        "- name: $S_raw.visits\n  columns: {id: int, tier: varchar(9), d: date}\n  audits: [{name: not_null, columns: '[id]'}]\n",
    );
    project.model(
        "outside",
        "kind FULL",
        "SELECT @STAR($S_raw.visits, exclude := [d]) FROM $S_raw.visits WHERE tier = 'tin'",
    );
    project.write("seeds/tiers.csv", "tier,price\ngold,30\nsilver,20\ntin,10\n");
    project.model("tiers", "kind SEED (path '../seeds/tiers.csv')", "");
    project
}

/// Each model's rows in the form of [`EXPECTED`], from one query.
fn rows(project: &Project, models: &[(&str, &str, &str)]) -> Vec<String> {
    let text = project.engine.text_type();
    let cell = |name: &str| match name {
        "d" | "valid_from" | "valid_to" => format!("coalesce(substr(CAST({name} AS {text}), 6, 5), '-')"),
        _ => format!("CAST({name} AS {text})"),
    };
    let select = |(model, columns, _): &(&str, &str, &str)| {
        let cells: Vec<String> = columns.split(' ').map(cell).collect();
        format!("SELECT '{model}' AS model, {} AS cells FROM $S.{model}", cells.join(" || '/' || "))
    };
    let mut lines = project.sql(&models.iter().map(select).collect::<Vec<_>>().join(" UNION ALL "));
    lines.sort();
    let of_model = |(model, ..): &(&str, &str, &str)| {
        let cells = lines.iter().filter_map(|line| line.strip_prefix(&format!("{model},")));
        format!("{model}: {}", cells.collect::<Vec<_>>().join(" "))
    };
    models.iter().map(of_model).collect()
}

fn assert_rows(project: &Project, models: &[(&str, &str, &str)]) {
    let expected: Vec<String> = models.iter().map(|(model, _, rows)| format!("{model}: {rows}")).collect();
    assert_eq!(rows(project, models).join("\n"), expected.join("\n"));
}

/// Runs a command on the last day. Each model's worker is killed once, after its write commits and before it says so.
fn with_crashes(project: &Project, command: &str) -> BTreeSet<String> {
    let mut nodes = Node::many(project, 1, "");
    let (crash, crashes) = mpsc::channel();
    let (proxy, mut seen, mut writing) = (nodes[0].proxy.clone(), BTreeSet::new(), None);
    nodes[0].proxy.tap(move |direction, text| {
        let is_write = text.contains(r#""label":"write""#) || text.contains(r#""label":"publish""#);
        if direction == Direction::Request && is_write {
            let model = text.split(r#""model":""#).nth(1).and_then(|rest| rest.split('"').next());
            writing = model.map(String::from).filter(|model| seen.insert(model.clone()));
        }
        let Some(model) =
            writing.take_if(|_| direction == Direction::Reply && text.contains(r#""findings""#))
        else {
            return true;
        };
        proxy.point_at(0);
        crash.send(model).is_err()
    });
    let mut run = project.spawn(&format!("{command} --execution-time '{}' {}", TIMES[2], via(&nodes)));
    let mut crashed = BTreeSet::new();
    wait_until("the run ends", || {
        for model in crashes.try_iter() {
            nodes[0].restart(project, "KILL");
            crashed.insert(model.rsplit('.').next().unwrap().to_owned());
        }
        run.has_ended()
    });
    run.wait().succeeded();
    crashed
}

on_engines!(every_kind_loads_increments_and_survives_a_crash);
fn every_kind_loads_increments_and_survives_a_crash(engine: Engine) {
    let project = every_kind(engine);
    project.plan(TIMES[0]);
    project.run(TIMES[1]);
    let crashed = with_crashes(&project, "run");
    let unharmed: Vec<_> =
        EXPECTED.iter().map(|(model, ..)| *model).filter(|model| !crashed.contains(*model)).collect();
    assert!(unharmed.iter().all(|model| *model == "tiers"), "{unharmed:?} had no crash");
    assert_rows(&project, &EXPECTED);

    // Only a plan loads a seed.
    project.edit("seeds/tiers.csv", "tin,10", "tin,10\nlead,5");
    assert!(with_crashes(&project, "plan --auto-apply").contains("tiers"));
    assert_rows(&project, &[("tiers", "tier price", "gold/30 lead/5 silver/20 tin/10")]);
}

#[test]
fn sqlmesh_gives_the_same_rows_on_duckdb() {
    let project = every_kind(Engine::DuckDb);
    // SQLMesh has no `when_matched` on DuckDB.
    project.remove("models/counted.sql");
    let script = format!(
        "from sqlmesh import Context\nfirst, *later = {TIMES:?}\ncontext = Context(paths='.')\n\
         context.plan(auto_apply=True, no_prompts=True, execution_time=first)\n\
         for time in later: assert not context.run(execution_time=time, skip_janitor=True).is_failure"
    );
    let output = python_program("python").args(["-c", &script]).current_dir(project.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    assert_rows(
        &project,
        &EXPECTED.into_iter().filter(|(model, ..)| *model != "counted").collect::<Vec<_>>(),
    );
}

on_engines!(rows_that_fail_an_audit_never_show_and_columns_can_be_added);
fn rows_that_fail_an_audit_never_show_and_columns_can_be_added(engine: Engine) {
    let project = Project::new(engine);
    project.configure("", "  start: 2025-03-01");
    project.source("visits", VISITS);
    let audit = "audits (not_accepted_values(column := tier, is_in := ('silver')))";
    let kinds = [
        ("by_time", "INCREMENTAL_BY_TIME_RANGE (time_column d, forward_only true)"),
        ("by_key", "INCREMENTAL_BY_UNIQUE_KEY (unique_key id, forward_only true)"),
        ("whole", "FULL"),
    ];
    for (name, kind) in kinds {
        project.model(
            name,
            &format!("kind {kind}, {audit}"),
            &format!("SELECT id, tier, d {}", TODAY.replace("BETWEEN @start_date AND", "=")),
        );
    }
    project.plan(TIMES[0]);
    project.try_mesh(&format!("run --execution-time '{}'", TIMES[1])).exited(3).says("silver");
    assert_rows(&project, &kinds.map(|(name, _)| (name, "id tier", "1/gold 2/tin")));

    for (name, _) in kinds {
        let file = format!("models/{name}.sql");
        project.edit(&file, "'silver'", "'lead'");
        project.edit(&file, "tier, d FROM", "tier, d, id * 10 AS score FROM");
    }
    project.plan(TIMES[1]);
    project.run(TIMES[1]);
    assert_rows(
        &project,
        &[
            ("by_time", "id coalesce(score,0)", "1/0 1/10 2/0 3/30"),
            ("by_key", "id coalesce(score,0)", "1/10 2/0 3/30"),
        ],
    );
}
