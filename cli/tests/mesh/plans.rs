//! Plans and virtual environments.

use serde_json::Value;

use crate::daily::{BY_DAY, IN_RANGE, deployed, project};
use crate::harness::{Engine, Project};

/// Each change as `model change category`.
fn changes(project: &Project, line: &str) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap_or("-").replace(&format!("{}.", project.schema), "");
    let plan = project.json(line);
    plan["changes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|c| format!("{} {} {}", text(&c["model"]), text(&c["change"]), text(&c["category"])))
        .collect()
}

fn dev_promote_revert_and_forward_only(engine: Engine) {
    let project = deployed(engine, 2);
    project.edit("models/a.sql", "v::INT AS v", "v::INT + 1 AS v");
    project
        .mesh("plan dev --auto-apply")
        .says("Directly modified")
        .says("(breaking)")
        .says("+SELECT d, v::INT + 1");
    assert_eq!([project.values("$S__dev.b"), project.values("$S.b")], ["2,2", "1,1"]);

    project.mesh("plan --auto-apply").says("ran 0 batches");
    assert_eq!(project.values("$S.b"), "2,2");
    project.edit("models/a.sql", "v::INT + 1 AS v", "v::INT AS v");
    project.mesh("plan --auto-apply").says("ran 0 batches");
    assert_eq!(project.values("$S.b"), "1,1");

    project.edit("models/b.sql", "SELECT d, v", "SELECT d, v * 10 AS v, 7 AS extra");
    project.mesh("plan preview --forward-only --auto-apply").says("(preview)");
    assert_eq!([project.values("$S__preview.b"), project.values("$S.b")], ["10", "1,1"]);
    project.mesh("plan --auto-apply").says("(forward-only)").says("ran 0 batches");
    project.run("2025-03-04");
    assert_eq!(project.sql("SELECT v, extra FROM $S.b ORDER BY d"), ["1,", "1,", "10,7"]);
}

#[test]
fn dev_promote_revert_and_forward_only_on_duckdb() {
    dev_promote_revert_and_forward_only(Engine::DuckDb);
}

#[test]
fn dev_promote_revert_and_forward_only_on_postgres() {
    dev_promote_revert_and_forward_only(Engine::Postgres);
}

#[test]
fn dev_promote_revert_and_forward_only_on_trino() {
    dev_promote_revert_and_forward_only(Engine::Iceberg);
}

#[test]
fn dev_promote_revert_and_forward_only_on_spark() {
    dev_promote_revert_and_forward_only(Engine::Spark);
}

#[test]
fn a_plan_asks_and_apply_takes_only_the_plan_that_was_shown() {
    let project = project(Engine::DuckDb);
    project.try_mesh("apply").exited(2).says("no plan is waiting");
    project
        .answer("plan --execution-time 2025-03-03", "n\n")
        .succeeded()
        .says("Apply - Backfill Tables")
        .says("4 batches");
    assert!(project.physical().is_empty());
    project.edit("models/b.sql", "SELECT d, v", "SELECT d, v + 1 AS v");
    project.try_mesh("apply").exited(5).says("have changed since");
    project.mesh("plan --execution-time 2025-03-03");
    project.mesh("apply");
    assert_eq!(project.values("shop.b"), "2,2");
    project.answer("plan dev", "y\n").succeeded().says("Apply - Virtual Update");
    assert_eq!(project.values("shop__dev.b"), "2,2");
}

#[test]
fn changes_get_their_categories() {
    let project = deployed(Engine::DuckDb, 2);
    project.model("star", "kind FULL", "SELECT * FROM $S.a");
    project.model("distinct_star", "kind FULL", "SELECT DISTINCT * FROM $S.a");
    project.model("below", "kind FULL", "SELECT v FROM $S.star");
    project.model("shown", "kind VIEW", "SELECT v FROM $S.a");
    project.plan("2025-03-03");
    project.edit("models/a.sql", "SELECT d,", "-- a comment\nselect\n  d ,");
    assert!(changes(&project, "plan").iter().all(|change| change.ends_with("metadata")));
    project.edit("models/a.sql", "AS v", "AS v, 1 AS one");
    let mut found = changes(&project, "plan");
    found.sort();
    let expected = [
        "a directly_modified non_breaking",
        "b indirectly_modified non_breaking",
        "below indirectly_modified non_breaking",
        "distinct_star directly_modified breaking",
        "shown indirectly_modified non_breaking",
        "star directly_modified non_breaking",
    ];
    assert_eq!(found, expected);
    project.plan("2025-03-03");
    assert_eq!(
        project.physical(),
        ["a", "a", "b", "below", "distinct_star", "distinct_star", "shown", "shown", "star", "star"]
    );
    assert_eq!(
        (project.batches_of("b"), project.sql("SELECT sum(one) FROM shop.star")),
        (2, vec!["2".into()])
    );
    project.run("2025-03-04");
    assert_eq!(
        (project.batches_of("b"), project.sql("SELECT count(*) FROM shop.shown")),
        (3, vec!["3".into()])
    );
}

#[test]
fn the_user_can_choose_the_category() {
    let project = deployed(Engine::DuckDb, 2);
    project.edit("models/a.sql", "v::INT AS v", "v::INT + 1 AS v");
    project
        .try_mesh("plan --no-auto-categorization --no-prompts --auto-apply")
        .exited(2)
        .says("has no category");
    project.answer("plan --no-auto-categorization", "what\n2\ny\n").succeeded().says("[2] [Non-breaking]");
    assert_eq!([project.values("shop.a"), project.values("shop.b")], ["2,2", "1,1"]);
}

#[test]
fn dev_can_take_a_few_days_and_prod_fills_in_the_rest() {
    let project = deployed(Engine::DuckDb, 9);
    project.edit("models/b.sql", "SELECT d, v", "SELECT d, v + 1 AS v");
    project.model("monthly", "kind FULL, cron '@monthly'", "SELECT count(*) AS n FROM $S.b");
    project.mesh("plan dev --auto-apply --start 2025-03-04 --end 2025-03-06");
    assert_eq!(
        (project.values("shop__dev.b"), project.sql("SELECT n FROM shop__dev.monthly")),
        ("2,2,2".into(), vec!["3".into()])
    );
    project.try_mesh("fetchdf 'SELECT * FROM shop__dev.a'").exited(1);
    project.mesh("plan dev --auto-apply --start 2025-03-04 --end 2025-03-06 --include-unmodified");
    assert_eq!(project.sql("SELECT count(*) FROM shop__dev.a"), ["9"]);
    project.try_mesh("plan --auto-apply --start 2025-03-04").exited(2).says("without its history");
    project.plan("2025-03-10");
    assert_eq!((project.values("shop.b").len(), project.batches_of("b")), (17, 9 + 9));
    assert_eq!(
        project.sql("SELECT n FROM shop.monthly"),
        ["9"],
        "prod must not show what was computed from a sample"
    );
}

#[test]
fn a_selection_takes_only_its_own_changes() {
    let project = deployed(Engine::DuckDb, 2);
    project.edit("models/a.sql", "v::INT AS v", "v::INT + 1 AS v");
    project.edit("models/b.sql", "SELECT d, v", "SELECT d, v * 10 AS v");
    project.model("c", "kind FULL, tags [finance]", "SELECT 1 AS one");
    assert_eq!(changes(&project, "plan --select-model tag:finance"), ["c added -"]);
    assert_eq!(changes(&project, "plan --select-model +shop.b").len(), 2);
    project.try_mesh("plan --select-model shop.nothing").exited(2);
    project.mesh("plan --auto-apply --select-model shop.a");
    assert_eq!(project.values("shop.b"), "2,2");
}

#[test]
fn a_skipped_backfill_is_left_to_run() {
    let project = project(Engine::DuckDb);
    project.mesh("plan --auto-apply --skip-backfill --execution-time 2025-03-03");
    assert_eq!(project.values("shop.b"), "");
    project.run("2025-03-03");
    assert_eq!(project.values("shop.b"), "1,1");
}

#[test]
fn rows_of_a_failed_plan_never_show() {
    let project = project(Engine::Iceberg);
    project.edit("models/a.sql", "start '", "audits (not_null(columns := (v))), start '");
    project.edit("models/a.sql", "v::INT AS v", "IF(day(d) = 2, NULL, 1) AS v");
    project.try_mesh("plan --auto-apply --execution-time 2025-03-03").exited(3);
    project.mesh("plan --auto-apply --skip-backfill --execution-time 2025-03-03");
    assert_eq!(project.values("$S.a"), "1");
}

#[test]
fn a_destructive_change_is_refused_before_anything_is_touched() {
    let project = deployed(Engine::DuckDb, 3);
    project.edit("models/a.sql", "v::INT AS v", "v::INT AS v, 1 AS one");
    project.edit("models/b.sql", "SELECT d, v", "SELECT d, one AS w");
    project
        .try_mesh("plan --forward-only --auto-apply")
        .exited(2)
        .says("drops v, adds w")
        .says("--allow-destructive-model shop.b");
    assert_eq!(project.sql("SELECT * FROM shop.a ORDER BY d LIMIT 1"), ["2025-03-01,1"]);
    project.try_mesh("plan --effective-from 2025-03-03").exited(2);
    project.mesh(
        "plan --forward-only --auto-apply --allow-destructive-model shop.b --effective-from 2025-03-03",
    );
    assert_eq!(
        project.sql("SELECT * FROM shop.b ORDER BY d"),
        ["2025-03-01,", "2025-03-02,", "2025-03-03,1"]
    );
    assert_eq!(project.physical(), ["a", "b"]);
}

#[test]
fn a_change_that_the_format_cannot_make_is_refused_before_prod_takes_it() {
    let project = deployed(Engine::Hive, 1);
    project.edit("models/b.sql", "SELECT d, v", "SELECT d, v AS w");
    project
        .try_mesh("plan --forward-only --auto-apply --allow-destructive-model $S.b")
        .exited(2)
        .says("cannot lose a column");
    project.run("2025-03-03");
    assert_eq!(project.values("$S.b"), "1,1");
}

#[test]
fn a_new_model_can_read_a_column_that_the_same_plan_adds_forward_only() {
    let project = deployed(Engine::DuckDb, 2);
    project.edit("models/a.sql", "batch_size 1", "batch_size 1, forward_only true");
    project.plan("2025-03-03");
    project.edit("models/a.sql", "v::INT AS v", "v::INT AS v, 5 AS five");
    project.model("c", BY_DAY, &format!("SELECT d, coalesce(five, 0) AS v FROM $S.a {IN_RANGE}"));
    project.plan("2025-03-03");
    project.run("2025-03-04");
    assert_eq!(project.values("shop.c"), "0,0,5");
}

#[test]
fn models_can_be_deleted_and_renamed() {
    let project = deployed(Engine::DuckDb, 2);
    let a = project.read("models/a.sql");
    project.remove("models/a.sql");
    project.try_mesh("plan").exited(2).says("shop.b reads shop.a, which this plan removes");
    project.write("models/a.sql", &a);
    project.edit("models/b.sql", "$S.b", "$S.renamed");
    assert_eq!(changes(&project, "plan dev"), ["renamed added -", "b removed -"]);
    project.mesh("plan dev --auto-apply");
    assert_eq!(project.values("shop.b"), "1,1");
    project.plan("2025-03-03");
    project.try_mesh("fetchdf 'SELECT * FROM shop.b'").exited(1);
    assert_eq!(project.values("shop.renamed"), "1,1");
}

#[test]
fn the_janitor_removes_only_what_nothing_refers_to() {
    let project = deployed(Engine::DuckDb, 2);
    project.edit("models/b.sql", "SELECT d, v", "SELECT d, v + 1 AS v");
    project.mesh("plan dev --auto-apply");
    assert_eq!(project.json("environments")[1]["modified"][0], "shop.b");
    project.mesh("janitor --ignore-ttl");
    assert_eq!(project.physical(), ["a", "b", "b"]);
    project.try_mesh("invalidate prod").exited(2);
    project.mesh("invalidate dev");
    project.run("2025-03-03");
    assert_eq!(project.json("environments").as_array().unwrap().len(), 1);
    assert_eq!(
        project.sql("SELECT count(*) FROM information_schema.schemata WHERE schema_name = 'shop__dev'"),
        ["0"]
    );
    assert_eq!(project.physical(), ["a", "b", "b"], "a table outlives its last use by its TTL");
    project.mesh("janitor --ignore-ttl").says("Dropped");
    assert_eq!((project.physical(), project.values("shop.b")), (vec!["a".into(), "b".into()], "1,1".into()));
    project.mesh("plan --auto-apply").says("ran 2 batches");
}

#[test]
fn naming_settings_and_hooks_apply() {
    let project = project(Engine::DuckDb);
    let hooks = "before_all: ['CREATE TABLE IF NOT EXISTS calls (env TEXT)']\nafter_all: ['INSERT INTO calls SELECT @this_env']";
    project.configure("", &format!("environment_suffix_target: table\nphysical_table_naming_convention: table_only\nphysical_schema_mapping: {{'^shop$': vault}}\n{hooks}"));
    project.plan("2025-03-02");
    project.mesh("plan dev --auto-apply");
    project.run("2025-03-02");
    project.run("2025-03-03");
    assert_eq!(project.values("shop.b__dev"), "1,1");
    assert_eq!(
        project.sql(
            "SELECT table_name[:3] FROM information_schema.tables WHERE table_schema = 'vault' ORDER BY 1"
        ),
        ["a__", "b__"]
    );
    assert_eq!(project.sql("SELECT env FROM calls"), ["prod", "dev", "prod"]);
}

#[test]
fn prod_can_do_without_views() {
    let project = project(Engine::DuckDb);
    project.configure("", "virtual_environment_mode: dev_only");
    project.plan("2025-03-03");
    project.edit("models/b.sql", "SELECT d, v", "SELECT d, v + 1 AS v");
    project.mesh("plan dev --auto-apply --start 2025-03-01");
    assert_eq!([project.values("shop__dev.b"), project.values("shop.b")], ["2,2", "1,1"]);
    project.mesh("plan --auto-apply --run --execution-time 2025-03-04");
    assert_eq!(project.values("shop.b"), "1,1,2");
    assert_eq!(
        project.sql("SELECT DISTINCT table_type FROM information_schema.tables WHERE table_schema = 'shop'"),
        ["BASE TABLE"]
    );
}

#[test]
fn several_projects_plan_together_or_alone() {
    let project = Project::empty();
    let database = project.path().join("warehouse.db");
    for (name, query) in [("one", "SELECT 1 AS v"), ("two", "SELECT v * 10 AS v FROM one.m")] {
        let connection = format!("{{type: duckdb, database: '{}'}}", database.display());
        project.write(&format!("{name}/config.yaml"), &format!("project: {name}\ngateways: {{main: {{connection: {connection}}}}}\nmodel_defaults: {{dialect: duckdb}}"));
        project.write(&format!("{name}/models/m.sql"), &format!("MODEL (name {name}.m, kind FULL); {query}"));
    }
    project.mesh("-p one -p two plan --auto-apply");
    project.edit("one/models/m.sql", "1 AS v", "2 AS v");
    project.mesh("-p one plan --auto-apply").says("two.m");
    assert_eq!(project.mesh("-p two fetchdf --csv 'SELECT v FROM two.m'").stdout, "v\n20\n");
}

/// What a model's file is, by its two edit counters: one changes its rows, and one adds a column.
fn generated(project: &Project, edits: &[(u32, u32)]) {
    let kinds = [BY_DAY, BY_DAY, "kind VIEW", "kind EMBEDDED", "kind FULL", BY_DAY];
    let from = ["$S_raw.source", "$S.m0", "$S.m1", "$S.m0", "$S.m2", "$S.m3"];
    for (at, (logic, columns)) in edits.iter().enumerate() {
        let extra: String = (0..*columns).map(|n| format!(", {n} AS c{at}_{n}")).collect();
        let (rest, filter) = (
            if at == 1 { ", * EXCLUDE (d, v)" } else { "" },
            if kinds[at] == BY_DAY { IN_RANGE } else { "" },
        );
        project.model(
            &format!("m{at}"),
            kinds[at],
            &format!("SELECT d, v::INT * 3 + {logic} AS v{rest}{extra} FROM {} {filter}", from[at]),
        );
    }
}

#[test]
fn after_random_edits_every_environment_equals_a_fresh_build() {
    let start = || {
        let project = project(Engine::DuckDb);
        ["models/a.sql", "models/b.sql"].iter().for_each(|file| project.remove(file));
        project
    };
    let rows = |project: &Project, schema: &str| {
        let each =
            [0, 1, 2, 4, 5].map(|at| format!("SELECT {at} AS m, t::TEXT AS r FROM {schema}.m{at} AS t"));
        project.sql(&format!("{} ORDER BY ALL", each.join(" UNION ALL ")))
    };
    for seed in 0..4 {
        let (mut random, project, mut day) = (fastrand::Rng::with_seed(seed), start(), 3);
        let mut edits = vec![(0, 0); 6];
        let mut environments = std::collections::BTreeMap::from([("prod", edits.clone())]);
        generated(&project, &edits);
        project.plan("2025-03-03");
        for _ in 0..25 {
            let (at, environment) = (random.usize(..6), ["prod", "one", "two"][random.usize(..3)]);
            match random.u8(..8) {
                0 | 1 => edits[at].0 = random.u32(..3),
                2 | 3 => edits[at].1 = random.u32(..3),
                // Promotes, or reverts to, what some environment has.
                4 => edits = environments.values().nth(random.usize(..environments.len())).unwrap().clone(),
                5 => _ = project.mesh("janitor --ignore-ttl"),
                _ => {
                    day += 1;
                    project.run(&format!("2025-03-{day:02}"));
                }
            }
            generated(&project, &edits);
            project.mesh(&format!(
                "plan {environment} --auto-apply --include-unmodified --execution-time 2025-03-{day:02}"
            ));
            environments.insert(environment, edits.clone());
        }
        for (environment, edits) in environments {
            project.mesh(&format!("run {environment} --execution-time 2025-03-{day:02}"));
            let fresh = start();
            generated(&fresh, &edits);
            fresh.plan(&format!("2025-03-{day:02}"));
            let schema = if environment == "prod" { "shop".into() } else { format!("shop__{environment}") };
            assert_eq!(rows(&project, &schema), rows(&fresh, "shop"), "seed {seed}, {environment}");
        }
    }
}
