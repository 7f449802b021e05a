use mesh_sql::Dialect::{DuckDb, Postgres, Spark, Trino};
use mesh_sql::*;

fn run(sql: &str, from: Dialect, to: Dialect) -> String {
    let catalog =
        |table: &TableName| (table.name == "known").then(|| ["id", "n", "secret"].map(String::from).into());
    translate_with(sql, from, to, &catalog).unwrap_or_else(|error| format!("error: {error}"))
}

#[test]
fn valid_text_is_left_exactly_as_written() {
    let sql = "select a ,b -- why\n  from s.t where c = '::text' and d > interval '1' day";
    for dialect in Dialect::ALL {
        assert_eq!(run(sql, dialect, dialect), sql);
    }
}

#[test]
fn forgiven_forms_are_respelled_in_place() {
    let cases = [
        (DuckDb, "SELECT id::INT, CAST(t.n AS TEXT), * EXCEPT (x), FROM t"),
        (
            Trino,
            "SELECT t.id::INT, (a + b)::TEXT::DOUBLE PRECISION c, sum(x) OVER (ORDER BY y)::FLOAT s, FROM t",
        ),
        (
            Trino,
            "SELECT CASE WHEN a THEN 1 END::BOOL AS b, -l[1]::TIMESTAMPTZ AS z, CAST(r AS ROW(text TEXT)) AS r",
        ),
        (
            Trino,
            "SELECT d - INTERVAL 2 WEEK AS a, d + INTERVAL '3 days' AS b FROM t GROUP BY a, b, ORDER BY 1",
        ),
        (Trino, "SELECT * EXCEPT (secret) REPLACE (n + 1 AS n) FROM s.known"),
        (Trino, "SELECT * EXCEPT (secret) FROM s.unknown"),
        (Trino, "SELECT a FROM t WHERE b ILIKE 'x%'"),
        (Trino, "SELECT * FROM s.known k QUALIFY row_number() OVER (PARTITION BY id ORDER BY n) = 1"),
        (
            Postgres,
            "SELECT DISTINCT t.a, rank() OVER (ORDER BY b) AS r FROM t QUALIFY r = 1 ORDER BY t.a LIMIT 3",
        ),
        (Postgres, "SELECT a::DOUBLE, ifnull(b, 0)::STRING AS b, if(c, 1, 2) AS c FROM t"),
        (Spark, "SELECT a::TEXT, b::ARRAY<VARCHAR> AS b, * EXCLUDE (c) FROM t"),
    ];
    let shown = cases.map(|(dialect, sql)| format!("{dialect}: {sql}\n{}\n", run(sql, dialect, dialect)));
    insta::assert_snapshot!(shown.join("\n"));
}

#[test]
fn other_dialects_are_transpiled_or_refused() {
    let cases = [
        (
            DuckDb,
            Trino,
            "SELECT id::INT, strftime(d, '%Y-%m') AS m, a / 2 AS h FROM s.t WHERE d > DATE '2025-01-01' - INTERVAL 1 DAY",
        ),
        (
            DuckDb,
            Postgres,
            "SELECT \"Id\", n::DOUBLE AS n FROM s.t QUALIFY row_number() OVER (ORDER BY d DESC) = 1",
        ),
        (DuckDb, Spark, "SELECT a || 'it''s \\' AS b, a / 2 AS h FROM \"s\".\"t\""),
        (
            Spark,
            DuckDb,
            "SELECT date_format(d, 'yyyy-MM-dd') AS ds, \"text\" AS t, date_sub(d, 1) AS y FROM `s`.`t`",
        ),
        (
            Trino,
            DuckDb,
            "SELECT CAST(a AS DOUBLE) / 2 AS h, date_add('day', -1, d) AS y, cardinality(l) AS n FROM s.t",
        ),
        (Spark, DuckDb, "SELECT x::DATE, max(0) AS \"country code\" FROM t WHERE d > e - INTERVAL 1 DAY"),
        (Spark, DuckDb, "`a b` > 0 AND size(l) = 1"),
        (Spark, DuckDb, "SELECT date_format(d, 'EEEE') AS day FROM s.t"),
        (Postgres, Trino, "SELECT DISTINCT ON (a) a, b FROM s.t ORDER BY a, b DESC"),
    ];
    let shown = cases.map(|(from, to, sql)| format!("{from} to {to}: {sql}\n{}\n", run(sql, from, to)));
    insta::assert_snapshot!(shown.join("\n"));
}

#[test]
fn forty_nested_casts_do_not_overflow_the_stack() {
    let sql = format!("SELECT {}x{} AS y", "CAST(".repeat(40), " AS BIGINT)".repeat(40));
    assert_eq!(run(&sql, DuckDb, Trino), sql);
}

#[test]
fn deep_nesting_is_refused_before_it_is_transpiled() {
    let sql = format!("SELECT {}1{}", "CASE WHEN a THEN ".repeat(20_000), " END".repeat(20_000));
    assert!(run(&sql, Spark, DuckDb).ends_with("CASE nests more than 64 deep"));
}

#[test]
fn types_get_the_engines_spelling() {
    for (text, from, to, expected) in [
        ("TEXT", Trino, Trino, "VARCHAR"),
        ("decimal(10, 2)", Trino, Trino, "decimal(10, 2)"),
        ("TEXT", DuckDb, Spark, "STRING"),
        ("DOUBLE", DuckDb, Postgres, "DOUBLE PRECISION"),
        ("INT[]", DuckDb, Trino, "ARRAY(INTEGER)"),
        ("STRING", Spark, DuckDb, "TEXT"),
    ] {
        assert_eq!(translate_type(text, from, to).unwrap(), expected);
    }
}
