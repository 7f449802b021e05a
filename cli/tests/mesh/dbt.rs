//! dbt projects, beside real dbt.

use crate::cluster::{Node, via};
use crate::harness::{Engine, Project, port, python_program};

const SOURCES: &str =
    "sources: [{name: raw, schema: $S_raw, tables: [{name: orders, config: {event_time: at_time}}]}]";
const ORDERS: &str = "select * from {{ source('raw', 'orders') }}";

/// What the source holds at each run. Rows are added, changed and removed, and one key is NULL.
const ROUNDS: [(&str, &str); 3] = [
    ("2025-03-03", "(1, 'a', 10, '03-01'), (2, 'a', 20, '03-02'), (3, 'b', 30, '03-02')"),
    (
        "2025-03-05",
        "(1, 'a', 10, '03-01'), (2, 'c', 21, '03-03'), (4, 'b', 40, '03-04'), (5, 'b', 50, '03-04')",
    ),
    (
        "2025-03-07",
        "(2, 'c', 21, '03-03'), (4, 'd', 41, '03-05'), (5, 'b', 51, '03-04'), (6, NULL, 60, '03-06')",
    ),
];

impl Project {
    fn dbt(engine: Engine) -> Project {
        let project = Project::new(engine);
        let output = match engine {
            Engine::DuckDb => "type: duckdb, path: warehouse.duckdb".to_owned(),
            Engine::Postgres => format!(
                "type: postgres, host: 127.0.0.1, port: {}, user: mesh, pass: mesh, dbname: $S, threads: 4",
                port("POSTGRES")
            ),
            Engine::Spark => "type: spark, method: thrift, host: unused".to_owned(),
            _ => format!(
                "type: trino, host: 127.0.0.1, port: {}, user: mesh, database: iceberg, threads: 4",
                port("TRINO")
            ),
        };
        // Trino and Spark keep the config, for its state and its Connect server.
        if matches!(engine, Engine::DuckDb | Engine::Postgres) {
            project.remove("config.yaml");
        }
        project.write(
            "profiles.yml",
            &format!("shop: {{target: main, outputs: {{main: {{{output}, schema: $S}}}}}}"),
        );
        project.write(
            "dbt_project.yml",
            "name: shop\nprofile: shop\nflags: {send_anonymous_usage_stats: false}\n",
        );
        project.write("models/sources.yml", SOURCES);
        project
    }

    fn incremental(&self, name: &str, settings: &str) {
        let newer =
            "{% if is_incremental() %} where at_time > (select max(at_time) from {{ this }}) {% endif %}";
        let filter = if settings.contains("microbatch") { "" } else { newer };
        self.write(
            &format!("models/{name}.sql"),
            &format!("{{{{ config(materialized='incremental', {settings}) }}}}\n{ORDERS} {filter}"),
        );
    }

    fn load_orders(&self, rows: &str) {
        let columns = "id, shop, amount, CAST('2025-' || day || ' 12:00:00' AS TIMESTAMP) AS at_time";
        self.source("orders", &format!("SELECT {columns} FROM (VALUES {rows}) AS t (id, shop, amount, day)"));
    }

    fn sorted(&self, query: &str) -> Vec<String> {
        let mut rows = self.sql(query);
        rows.sort();
        rows
    }
}

const MICROBATCH: &str =
    "incremental_strategy='microbatch', event_time='at_time', begin='2025-03-01', batch_size='day'";

fn every_materialization() -> Project {
    let project = Project::dbt(Engine::DuckDb);
    project.incremental("keyed", "unique_key='id'");
    project.incremental("appended", "incremental_strategy='append'");
    project.incremental("merged", "incremental_strategy='merge', unique_key='id'");
    project.incremental(
        "partly_merged",
        "incremental_strategy='merge', unique_key='id', merge_update_columns=['amount', 'at_time']",
    );
    project.incremental("replaced", "incremental_strategy='delete+insert', unique_key=['shop']");
    project.incremental("batched", MICROBATCH);
    project.write("seeds/shops.csv", "shop,opened,share,open\na,2020-01-31,0.5,true\nb,,1,false\n,,,\n");
    project.write("models/named.sql", "{{ config(materialized='ephemeral') }} select * from {{ ref('keyed') }} left join {{ ref('shops') }} using (shop)");
    project.write(
        "models/crossed.sql",
        "select id, opened, share, open, {{ dbt.datediff('opened', 'at_time', 'week') }} as weeks, {{ dbt.hash('id') }} as hashed,
           {{ dbt.last_day('at_time', 'quarter') }} as closes, {{ dbt.split_part(\"'x-' || shop\", \"'-'\", -1) }} as part
         from {{ ref('named') }}",
    );
    project.write(
        "models/pivoted.sql",
        "{{ config(materialized='table', schema='marts', post_hook='delete from {{ this }} where id = 2') }}
         -- depends_on: {{ ref('shops') }}
         {% set shops = run_query('select shop from ' ~ ref('shops') ~ ' where shop is not null order by 1').columns[0].values() if execute else [] %}
         select id {% for shop in shops %}, sum(amount) filter (shop = '{{ shop }}') as {{ shop }}{% endfor %} from {{ ref('merged') }} group by id",
    );
    let snapshot = |name: &str, settings: &str| {
        format!(
            "{{% snapshot {name} %}}{{{{ config(unique_key='id', {settings}) }}}} {ORDERS} {{% endsnapshot %}}\n"
        )
    };
    let checked = "strategy='check', check_cols=['amount'], hard_deletes='invalidate'";
    project.write(
        "snapshots/orders.sql",
        &(snapshot("by_time", "strategy='timestamp', updated_at='at_time'") + &snapshot("by_check", checked)),
    );
    project
}

#[test]
fn every_materialization_gives_dbts_rows_over_three_runs() {
    let (ours, theirs) = (every_materialization(), every_materialization());
    ours.mesh("init -t dbt .");
    let tables = [
        "keyed",
        "appended",
        "merged",
        "partly_merged",
        "replaced",
        "batched",
        "shops",
        "crossed",
        "by_time",
    ];
    let mut queries = tables.map(|table| format!("SELECT * FROM shop.{table}")).to_vec();
    queries.push("SELECT * FROM shop_marts.pivoted".into());
    // Its times are those of the run.
    queries.push(
        "SELECT id, shop, amount, dbt_valid_to IS NULL, dbt_valid_from = dbt_updated_at FROM shop.by_check"
            .into(),
    );
    // dbt takes its batches from the clock, so they are named: the new days and one before.
    for ((now, rows), start) in ROUNDS.into_iter().zip(["2025-03-01", "2025-03-02", "2025-03-04"]) {
        theirs.load_orders(rows);
        let built = python_program("dbt")
            .args(["build", "--event-time-start", start, "--event-time-end", now])
            .current_dir(theirs.path())
            .output()
            .unwrap();
        assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stdout));
        ours.load_orders(rows);
        _ = if now == ROUNDS[0].0 { ours.plan(now) } else { ours.run(now) };
        for query in &queries {
            let expected = theirs.sorted(query);
            assert!(!expected.is_empty(), "{query}");
            assert_eq!(ours.sorted(query), expected, "{query} on {now}");
        }
    }
}

fn strategies_hold_on(engine: Engine) {
    let project = Project::dbt(engine);
    project.incremental("merged", "incremental_strategy='merge', unique_key='id'");
    project.incremental("overwritten", "incremental_strategy='insert_overwrite', partition_by='shop'");
    project.incremental("batched", MICROBATCH);
    project.write(
        "models/crossed.sql",
        "{% set day = \"date '2025-03-01'\" %}
         select {{ dbt.datediff(day, dbt.dateadd('quarter', 1, day), 'day') }} as days, {{ dbt.datediff(day, \"date '2026-01-01'\", 'month') }} as months,
           {{ dbt.last_day(day, 'month') }} as closes, {{ dbt.right(dbt.hash(1), 4) }} as hashed, {{ dbt.split_part(\"'a-b'\", \"'-'\", 2) }} as part",
    );
    project.write(
        "models/tests.yml",
        "models: [{name: merged, columns: [{name: id, tests: [unique, not_null]}]}]",
    );
    project.load_orders(ROUNDS[0].1);
    project.plan(ROUNDS[0].0);
    project.load_orders(ROUNDS[1].1);
    project.run(ROUNDS[1].0);
    let amounts = |table: &str| project.sorted(&format!("SELECT amount FROM $S.{table}")).join(" ");
    assert_eq!(
        [amounts("merged"), amounts("overwritten"), amounts("batched")],
        ["10 21 30 40 50", "10 20 21 40 50", "10 21 40 50"]
    );
    assert_eq!(
        project
            .sql("SELECT CAST(days AS INT), CAST(months AS INT) AS m, closes, hashed, part FROM $S.crossed"),
        ["92,10,2025-03-31,849b,b"]
    );
}

#[test]
fn strategies_hold_on_duckdb() {
    strategies_hold_on(Engine::DuckDb);
}

#[test]
fn strategies_hold_on_postgres() {
    strategies_hold_on(Engine::Postgres);
}

#[test]
fn strategies_hold_on_trino() {
    strategies_hold_on(Engine::Iceberg);
}

#[test]
fn strategies_hold_on_spark() {
    strategies_hold_on(Engine::Spark);
}

#[test]
fn an_append_that_is_killed_after_its_commit_is_not_repeated() {
    let project = Project::dbt(Engine::Postgres);
    let wait =
        "DO $$ BEGIN WHILE EXISTS (SELECT FROM public.gate) LOOP PERFORM pg_sleep(0.02); END LOOP; END $$";
    project.write(
        "models/log.sql",
        &format!("{{{{ config(materialized='incremental', post_hook='{wait}') }}}} {ORDERS}"),
    );
    project.load_orders(ROUNDS[0].1);
    project.sql("CREATE TABLE gate (closed int)");
    project.plan("2025-03-03");

    project.sql("INSERT INTO gate VALUES (1)");
    let mut workers = Node::many(&project, 1, "");
    let coordinator =
        project.spawn(&format!("run --execution-time 2025-03-04 --lease-ttl 2s {}", via(&workers)));
    project.until(
        "EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep')",
    );
    drop(coordinator);
    project.sql("DELETE FROM gate");
    project.until("(SELECT count(*) FROM $S.log) = 6");
    workers[0].end("KILL");

    project.run("2025-03-04");
    assert_eq!(project.sql("SELECT count(*) FROM $S.log"), ["6"]);
    assert_eq!(project.json("status --execution-time 2025-03-04")["models"][0]["state"], "ok");
}

#[test]
fn a_failing_test_keeps_its_rows_unpublished_unless_it_only_warns() {
    let project = Project::dbt(Engine::DuckDb);
    project.write("models/orders.sql", &format!("{{{{ config(materialized='table') }}}} {ORDERS}"));
    project.write(
        "models/tests.yml",
        "models: [{name: orders, columns: [{name: shop, tests: [{not_null: {severity: error}}]}]}]",
    );
    project.load_orders(ROUNDS[0].1);
    project.plan("2025-03-03");
    project.load_orders(ROUNDS[2].1);
    project.try_mesh("run --execution-time 2025-03-04").exited(3).says("not_null_orders_shop");
    assert_eq!(project.sql("SELECT count(*) FROM shop.orders"), ["3"]);

    project.edit("models/tests.yml", "error", "warn");
    project.plan("2025-03-04");
    project.run("2025-03-05").says("not_null_orders_shop");
    assert_eq!(project.sql("SELECT count(*) FROM shop.orders"), ["4"]);
}

#[test]
fn a_model_whose_columns_come_from_its_parents_rows_is_built_after_them() {
    let project = Project::dbt(Engine::DuckDb);
    project.write("seeds/names.csv", "name\nx\ny\n");
    project.write(
        "models/wide.sql",
        "{{ config(materialized='table') }} -- {{ ref('names') }}
         select 0 as id {% for row in run_query('select name from ' ~ ref('names')) if execute %}, 1 as {{ row.name }}{% endfor %}",
    );
    project.write("models/child.sql", "select x + y as both_of_them from {{ ref('wide') }}");
    project.plan("2025-03-03");
    assert_eq!(project.sql("SELECT * FROM shop.child"), ["2"]);
}

const UNIT_TESTS: &str = r#"unit_tests:
  - name: adds_up
    model: totals
    overrides: {macros: {is_incremental: false}}
    given:
      - input: ref('staged')
        rows: [{shop: a, amount: 1}, {shop: a, amount: 2}, {shop: b, amount: 5}]
    expect: {format: csv, fixture: totals}
  - name: takes_only_what_is_new
    model: totals
    overrides:
      macros: {is_incremental: true, label: "'mocked'"}
      vars: {factor: 10}
      env_vars: {BONUS: '7'}
    given:
      - {input: ref('staged'), format: csv, rows: "shop,amount,at_time\na,1,2025-03-01\na,2,2025-03-03"}
      - {input: this, rows: [{latest: 2025-03-02}]}
    expect:
      rows: [{total: 27, label: mocked, latest: '2025-03-03 00:00:00'}]
  - name: reads_a_source
    model: staged
    given:
      - {input: "source('raw', 'orders')", format: sql, fixture: orders}
    expect: {format: sql, rows: select 9 as id}
"#;

fn with_unit_tests(engine: Engine) -> Project {
    let project = Project::dbt(engine);
    project.load_orders(ROUNDS[0].1);
    project.write("macros/label.sql", "{% macro label(text) %}'{{ text }}'{% endmacro %}");
    project.write("models/staged.sql", ORDERS);
    project.write(
        "models/totals.sql",
        "{{ config(materialized='incremental') }}
         select shop, sum(amount) * {{ var('factor', 1) }} + {{ env_var('BONUS', '0') }} as total,
           max(at_time) as latest, {{ label('real') }} as label from {{ ref('staged') }}
         {% if is_incremental() %} where at_time > (select max(latest) from {{ this }}) {% endif %}
         group by shop order by shop",
    );
    project.write("models/tests.yml", UNIT_TESTS);
    project.write("tests/fixtures/totals.csv", "shop,total\nb,5\na,3\n");
    project.write("tests/fixtures/orders.sql", "select 9 as id");
    project
}

fn unit_tests_run_before_anything_is_built(engine: Engine) {
    let project = with_unit_tests(engine);
    project.plan("2025-03-03").says("Passed 3 tests");
    project.edit("models/totals.sql", "sum(amount)", "max(amount)");
    let failed = project.try_mesh("plan --auto-apply").exited(1);
    failed.says("1 of 3 tests failed").says("models/tests.yml:2: adds_up");
}

#[test]
fn unit_tests_run_before_anything_is_built_on_duckdb() {
    unit_tests_run_before_anything_is_built(Engine::DuckDb);
}

#[test]
fn unit_tests_run_before_anything_is_built_on_postgres() {
    unit_tests_run_before_anything_is_built(Engine::Postgres);
}

#[test]
fn unit_tests_run_before_anything_is_built_on_trino() {
    unit_tests_run_before_anything_is_built(Engine::Iceberg);
}

#[test]
fn unit_tests_run_before_anything_is_built_on_spark() {
    unit_tests_run_before_anything_is_built(Engine::Spark);
}

#[test]
fn dbt_passes_the_same_unit_tests() {
    let project = with_unit_tests(Engine::DuckDb);
    for command in ["run", "test"] {
        let output = python_program("dbt").arg(command).current_dir(project.path()).output().unwrap();
        let log = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && (command == "run" || log.contains("PASS=3")), "{log}");
    }
}

fn a_contract_holds_a_query_to_its_types_and_names(engine: Engine) {
    let project = Project::dbt(engine);
    project.write(
        "models/contract.yml",
        "models: [{name: m, config: {contract: {enforced: true}}, columns: [
           {name: n, data_type: int}, {name: s, data_type: varchar(5)}, {name: x, data_type: 'numeric(9, 2)'}]}]",
    );
    project.write("models/m.sql", "{{ config(materialized='table') }} select * from {{ ref('base') }}");
    let plan = |columns: &str| {
        project.write("models/base.sql", &format!("select {columns}, cast('a' as text) as s, 1.5 as x"));
        project.try_mesh("plan --auto-apply --execution-time 2025-03-03")
    };
    plan("cast('1' as text) as n").exited(1).says("models/m.sql").says("the column `n` is");
    plan("1 as n, 2 as extra").exited(1).says("`extra` is in the query, and not in the enforced contract");
    plan("1 as n").succeeded();
    assert_eq!(project.sql("SELECT * FROM $S.m"), ["1,a,1.50"]);
}

#[test]
fn a_contract_holds_a_query_to_its_types_and_names_on_duckdb() {
    a_contract_holds_a_query_to_its_types_and_names(Engine::DuckDb);
}

#[test]
fn a_contract_holds_a_query_to_its_types_and_names_on_postgres() {
    a_contract_holds_a_query_to_its_types_and_names(Engine::Postgres);
}

#[test]
fn a_contract_holds_a_query_to_its_types_and_names_on_trino() {
    a_contract_holds_a_query_to_its_types_and_names(Engine::Iceberg);
}

#[test]
fn a_contract_holds_a_query_to_its_types_and_names_on_spark() {
    a_contract_holds_a_query_to_its_types_and_names(Engine::Spark);
}
