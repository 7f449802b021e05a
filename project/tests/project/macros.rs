use mesh_project::{Model, Source};
use mesh_sql::Dialect;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::fixture::{in_batch, load, query, refusal, render};

fn parse(body: &str) -> mesh_project::Result<Model> {
    Model::parse(&format!("MODEL (name demo.m, kind FULL);\n{body}"), Dialect::DuckDb)
}

#[track_caller]
fn check(body: &str, expected: &str) {
    assert_eq!(query(&parse(body).unwrap()), expected);
}

#[test]
fn time_macros_end_one_microsecond_before_the_bound() {
    for (name, value) in [
        ("start_ds", "'2025-03-01'"),
        ("END_DS", "'2025-03-02'"),
        ("start_ts", "'2025-03-01 00:00:00'"),
        ("end_ts", "'2025-03-02 23:59:59.999999'"),
        ("end_tstz", "'2025-03-02 23:59:59.999999+00:00'"),
        ("end_date", "CAST('2025-03-02' AS DATE)"),
        ("start_dt", "CAST('2025-03-01 00:00:00+00:00' AS TIMESTAMPTZ)"),
        ("latest_dtntz", "CAST('2025-03-09 03:30:00' AS TIMESTAMP)"),
        ("start_epoch", "1740787200.0"),
        ("end_epoch", "1740959999.999"),
        ("end_millis", "1740959999999"),
        ("execution_hour", "3"),
        ("execution_time", "CAST('2025-03-09 03:30:00' AS TIMESTAMP)"),
        ("model_name", "'demo.m'"),
        ("schema", "'demo'"),
        ("runtime_stage", "'evaluating'"),
    ] {
        check(&format!("SELECT @{name} AS x"), &format!("SELECT {value} AS x"));
    }
}

#[test]
fn trino_keeps_the_microseconds_of_the_end() {
    let model = Model::parse("MODEL (name a.b); SELECT @end_dt AS x", Dialect::Trino).unwrap();
    assert!(query(&model).contains("TIMESTAMP(6) WITH TIME ZONE"));
}

#[test]
fn strings_comments_and_operators_are_left_alone() {
    check(
        "SELECT 'a@b.c' AS x /* @nope */, l @> m AS y, @ -1 AS z",
        "SELECT 'a@b.c' AS x /* @nope */, l @> m AS y, @ -1 AS z",
    );
    check("@DEF(n, -1); SELECT 1-@n AS x -- last", "SELECT 1- -1 AS x");
}

#[test]
fn loops_and_functions() {
    check("SELECT @EACH([1, 2], x -> x * 2 AS c_@x)", r#"SELECT 1 * 2 AS "c_1", 2 * 2 AS "c_2""#);
    check(
        "SELECT @EACH(['a', 'b c'], x -> t.x = x AS x)",
        r#"SELECT t.x = 'a' AS "a", t.x = 'b c' AS "b c""#,
    );
    check("SELECT @EACH([(1, a), (2, b)], (n, c) -> n AS c)", "SELECT 1 AS a, 2 AS b");
    check("SELECT @REDUCE(@FILTER([1, 2, 3, 4], x -> x % 2 = 0), (a, b) -> a + b) AS x", "SELECT 2 + 4 AS x");
    check("SELECT @EACH(@FILTER([(1, 2)], p -> TRUE), (a, b) -> a + b) AS x", "SELECT 1 + 2 AS x");
    check("@DEF(twice, x -> x * 2); SELECT @twice(@TWICE(n)) AS x", "SELECT n * 2 * 2 AS x");
    check("SELECT @k AS x; @DEF(k, @EVAL(7 / 2 + 1))", "SELECT 4.5 AS x");
    check(
        "@DEF(c, 'id'); SELECT @SQL('max(@c)') AS @{c}_max, @'of @c' AS y",
        r#"SELECT max(id) AS "id_max", 'of id' AS y"#,
    );
}

#[test]
fn what_expands_to_nothing_takes_its_comma() {
    check("SELECT @IF(FALSE, a), b, @IF(1 > 2, c), @IF('x' IN ('x'), d, e), @IF(NULL, f)", "SELECT b , d");
    check("SELECT @EACH([], x -> x), b", "SELECT b");
}

#[test]
fn clause_operators_keep_or_drop_their_clause() {
    let body = "@WITH(@on) w AS (SELECT 1 AS a) SELECT a FROM t LEFT OUTER @JOIN(@on) u ON LEFT(t.a, 1) = u.a \
                @WHERE(@on) a > (SELECT 1 WHERE TRUE) @GROUP_BY(@on) a @HAVING(@on) a > 1 @ORDER_BY(@on) a @LIMIT(@on) 5";
    check(&format!("@DEF(on, FALSE); {body}"), "SELECT a FROM t");
    check(
        &format!("@DEF(on, TRUE); {body}"),
        "WITH w AS (SELECT 1 AS a) SELECT a FROM t LEFT OUTER JOIN u ON LEFT(t.a, 1) = u.a \
         WHERE a > (SELECT 1 WHERE TRUE) GROUP BY a HAVING a > 1 ORDER BY a LIMIT 5",
    );
}

#[test]
fn generators_write_sql() {
    check("SELECT @SAFE_DIV(a + b, c) AS x", "SELECT ((a + b) / NULLIF(c, 0)) AS x");
    check("SELECT 12 / @SAFE_DIV(6, 2)::int AS x", "SELECT 12 / (6 / NULLIF(2, 0))::int AS x");
    check("SELECT @AND(a OR b, NULL, c) AS x", "SELECT ((a OR b) AND c) AS x");
    check(
        "SELECT @STAR(shop.items, i, exclude := [name], prefix := 'i_') FROM shop.items AS i",
        r#"SELECT "i"."id" AS "i_id", "i"."day" AS "i_day" FROM "physical"."items" AS i"#,
    );
    check(
        "SELECT @PIVOT(size, ['s'], suffix := '_n')",
        r#"SELECT SUM(CASE WHEN size = 's' THEN 1 ELSE 0 END) AS "s_n""#,
    );
    check(
        "SELECT @resolve_template('s3://b/@{schema_name}/@{table_name}') AS x",
        "SELECT 's3://b/physical/this' AS x",
    );
    let union = parse("@UNION('distinct', shop.a, shop.b)").unwrap();
    assert_eq!(union.parents, ["shop.a".to_owned(), "shop.b".to_owned()].into());
    assert!(query(&union).contains(r#" UNION SELECT "id", "name", "day" FROM "physical"."b""#));
}

#[test]
fn a_statement_can_depend_on_the_stage() {
    let model = parse(
        "SELECT 1 AS a; @IF(@runtime_stage = 'creating', DROP TABLE x);
         @IF(@runtime_stage = 'evaluating', UPDATE @this_model SET a = 1, b = 2);",
    );
    assert_eq!(render(&model.unwrap()).post, [r#"UPDATE "physical"."this" SET a = 1, b = 2"#]);
}

#[test]
fn variables_stay_text_and_only_used_ones_are_kept() {
    let config = r#"
model_defaults: {dialect: spark}
variables: {Note: 'it''s \ "so"', sizes: [1, 2], schema: mine, unused: 1}
"#;
    let sql = "MODEL (name @{schema}.m); SELECT @note AS a, 1 IN @sizes AS b, @schema AS c, @VAR('no', 3) AS d -- @unused";
    let project = load(&[("config.yaml", config), ("models/m.sql", sql)]).unwrap();
    let model = project.get("mine.m").unwrap();
    let note = Dialect::Spark.string(r#"it's \ "so""#);
    assert_eq!(query(model), format!("SELECT {note} AS a, 1 IN (1, 2) AS b, 'mine' AS c, 3 AS d"));
    assert_eq!(model.scope.variables.keys().collect::<Vec<_>>(), ["note", "schema", "sizes"]);
}

#[test]
fn jinja_uses_macro_files_and_then_expands_macros() {
    let macros = "{% macro pair(c) %}{{ one(c) }}, 2{% endmacro %}\n{% macro one(c) %}{{ c.upper() }}{% endmacro %}{% macro idle() %}{% endmacro %}";
    let sql = "MODEL (name a.m);\nJINJA_QUERY_BEGIN;\n{# don't #}SELECT {{ pair('x') }} AS b, '{{ start_ds }}' AS c, {{ var('n', 5) }} AS d, @end_ds AS e FROM shop.t;\nJINJA_END;";
    let project = load(&[("macros/m.sql", macros), ("models/m.sql", sql)]).unwrap();
    let model = &project.models[0];
    assert!(query(model).starts_with(
        r#"SELECT X, 2 AS b, '2025-03-01' AS c, 5 AS d, '2025-03-02' AS e FROM "physical"."t""#
    ));
    assert_eq!(model.scope.jinja_macros.len(), 2);
}

#[test]
fn jinja_lists_can_grow() {
    let body = "{% set parts = [] %}{% for n in [1, 2] %}{% do parts.append(n) %}{% endfor %}SELECT {{ parts | join(' + ') }} AS n";
    check(&format!("JINJA_QUERY_BEGIN; {body}; JINJA_END;"), "SELECT 1 + 2 AS n");
}

#[test]
fn another_dialect_is_translated_before_tables_are_resolved() {
    let model = Model::parse(
        "MODEL (name a.m, dialect hive); SELECT `id`::INT AS `a b` FROM shop.t",
        Dialect::DuckDb,
    )
    .unwrap();
    let Source::Query(sql) = in_batch(Dialect::DuckDb, |context| model.render(context)).unwrap().source
    else {
        panic!()
    };
    assert!(sql.contains(r#"AS "a b" FROM "physical"."t""#), "{sql}");
}

#[test]
fn mistakes_name_their_line() {
    let config = "variables: {region: eu}";
    let at = |body: &str| {
        refusal(&[
            ("config.yaml", config),
            ("models/m.sql", &format!("MODEL (name a.m);\n\nSELECT\n  {body}")),
        ])
    };
    assert_eq!(
        at("@regoin"),
        "models/m.sql:4: the macro variable @regoin is not defined\n  hint: did you mean `region`?"
    );
    assert_eq!(
        at("@safe_dvi(1, 2)"),
        "models/m.sql:4: the macro @safe_dvi does not exist\n  hint: did you mean `safe_div`?"
    );
    assert!(at("@IF(a > 1, 2)").starts_with("models/m.sql:4: cannot evaluate `a > 1`"));
    assert_eq!(at("@SAFE_DIV(1)"), "models/m.sql:4: @SAFE_DIV: the argument `denominator` is missing");
}

#[test]
fn runaway_macros_are_refused() {
    let error = |body: &str| parse(body).unwrap_err().cause;
    assert!(error("@DEF(f, x -> @f(x)); SELECT @f(1)").contains("nested more than 64"));
    assert!(
        error(&format!("SELECT {}1{}", "@IF(TRUE, ".repeat(500), ")".repeat(500)))
            .contains("nested more than 64")
    );
    assert!(
        error(&format!("SELECT @IF({}1{}, 1)", "(".repeat(5000), ")".repeat(5000)))
            .contains("cannot evaluate")
    );
    let doubling = format!("@DEF(d, x -> x + x + x + x); SELECT {}1{}", "@d(".repeat(30), ")".repeat(30));
    assert!(error(&doubling).contains("limit of 32 MiB"));
    let endless = "JINJA_QUERY_BEGIN; {% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %} JINJA_END;";
    assert!(error(endless).contains("fuel"));
    let endless = "JINJA_QUERY_BEGIN; {% for a in range(9999) %}{{ 'x' * 999999 }}{% endfor %} JINJA_END;";
    assert!(error(endless).contains("limit of 32 MiB"));
}

const FRAGMENTS: [&str; 72] = [
    "MODEL (",
    "AUDIT (",
    "name a.b",
    "kind ",
    "FULL",
    "SEED (",
    "SCD_TYPE_2_BY_COLUMN (",
    "INCREMENTAL_BY_TIME_RANGE (",
    "time_column ",
    "unique_key ",
    "columns ",
    "audits ",
    "not_null",
    "blueprints ",
    "grains ",
    "cron ",
    "dialect spark",
    "physical_properties ",
    "(",
    "(",
    ")",
    ")",
    ")",
    "[",
    "]",
    "{",
    "}",
    ",",
    ", ",
    ";",
    " ",
    "\n",
    "'",
    "'%Y'",
    "\"",
    "`",
    "--",
    "/*",
    "*/",
    "@",
    "@x",
    "@{x}",
    "@DEF(x, ",
    "@IF(",
    "@EACH(",
    "@REDUCE(",
    "@FILTER(",
    "@EVAL(",
    "@SQL(",
    "@WHERE(",
    "@JOIN(",
    "@STAR(",
    "@UNION(",
    "@PIVOT(",
    "@DATE_SPINE(",
    "x",
    "x -> ",
    " := ",
    "=",
    "-",
    "%",
    "1",
    "9223372036854775807",
    "é",
    "SELECT ",
    " FROM t ",
    "TRUE",
    " NOT ",
    "CASE WHEN ",
    "JINJA_QUERY_BEGIN;",
    "JINJA_END;",
    "ON_VIRTUAL_UPDATE_BEGIN;",
];

/// Closes the brackets, so that most inputs get past the first check.
fn balanced(parts: Vec<&str>) -> String {
    let text = parts.concat();
    let open = text.matches('(').count().saturating_sub(text.matches(')').count());
    text + &")".repeat(open)
}

proptest! {
    // Set PROPTEST_CASES for a longer run.
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_text_makes_the_parsers_panic(
        header in prop::collection::vec(prop::sample::select(&FRAGMENTS[..]), 0..8).prop_map(balanced),
        body in prop::collection::vec(prop::sample::select(&FRAGMENTS[..]), 0..12).prop_map(balanced),
        dialect in prop::sample::select(&Dialect::ALL[..]),
    ) {
        for text in [format!("MODEL (name a.m, {header}); SELECT 1"), format!("MODEL (name a.m); @DEF(x, 1); SELECT {body}"), body] {
            match Model::parse(&text, dialect) {
                Ok(model) => {
                    prop_assert_eq!(model.change_from(&model), mesh_project::Change::Metadata);
                    drop(in_batch(model.dialect, |context| model.render(context)));
                }
                Err(error) => prop_assert!(!error.cause.is_empty()),
            }
        }
    }
}
