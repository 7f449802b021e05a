//! Each expression in `dialects/` runs on its real engine and, transpiled, on DuckDB.
//!
//! They must give one value. After `-- fails`, both must give an error. After `-- refused:`, the
//! engine gives a value, and DuckDB an error with those words.

use serde_json::Value;

use crate::cluster::on_engines;
use crate::harness::{Engine, Output, Project};

const ROW: &str = "(SELECT 7 AS n, CAST(7 AS BIGINT) AS big, CAST(2.01 AS DECIMAL(10, 2)) AS price,
    CAST(2.5 AS DOUBLE) AS half, 'a-b-c' AS s, DATE '2025-03-02' AS d, TIMESTAMP '2025-03-02 10:20:30.25' AS ts) AS t";
const COLUMNS_AT_ONCE: usize = 25;

fn evaluate(project: &Project, dialect: &str, expressions: &[&str]) -> Output {
    let columns: Vec<_> = expressions.iter().enumerate().map(|(at, sql)| format!("{sql} AS v{at}")).collect();
    project.model("m", &format!("dialect {dialect}"), &format!("SELECT {} FROM {ROW}", columns.join(",\n")));
    project.try_mesh("evaluate $S.m --json")
}

/// Without what only the type's spelling adds: a zone, midnight, and zeros at the end of a fraction.
fn plain(value: &Value) -> String {
    let text = value.as_str().map_or(value.to_string(), String::from);
    let mut text = text.trim_end_matches("+00:00").trim_end_matches('Z');
    if text.contains('.') {
        text = text.trim_end_matches('0').trim_end_matches('.');
    }
    text.trim_end_matches("T00:00:00").trim_end_matches(" 00:00:00").into()
}

/// A quotient has 15 places on DuckDB.
fn agree(real: &str, local: &str) -> bool {
    let numbers = real.parse::<f64>().ok().zip(local.parse::<f64>().ok());
    real == local || numbers.is_some_and(|(real, local)| (real - local).abs() <= 2e-15 * real.abs().max(1.0))
}

on_engines!(expressions_keep_their_values_on_duckdb: postgres = Postgres, trino = Iceberg, spark = Spark);
fn expressions_keep_their_values_on_duckdb(engine: Engine) {
    let (dialect, own) = match engine {
        Engine::Postgres => ("postgres", include_str!("dialects/postgres.txt")),
        Engine::Spark => ("spark", include_str!("dialects/spark.txt")),
        _ => ("trino", include_str!("dialects/trino.txt")),
    };
    let (real, local) = (Project::new(engine), Project::new(Engine::DuckDb));
    let lines = include_str!("dialects/every.txt").lines().chain(own.lines());
    let (errors, values): (Vec<_>, Vec<_>) = lines.partition(|line| line.contains(" -- "));

    let mut differences = Vec::new();
    for some in values.chunks(COLUMNS_AT_ONCE) {
        let [real, local] = [&real, &local].map(|project| -> Value {
            serde_json::from_str(&evaluate(project, dialect, some).succeeded().stdout).unwrap()
        });
        for (at, sql) in some.iter().enumerate() {
            let [real, local] = [&real, &local].map(|rows| plain(rows[0].get(format!("v{at}")).unwrap()));
            if !agree(&real, &local) {
                differences.push(format!("{sql} is {real}, but {local} on DuckDB"));
            }
        }
    }
    for (sql, outcome) in errors.iter().filter_map(|line| line.split_once(" -- ")) {
        let [real, local] = [&real, &local].map(|project| evaluate(project, dialect, &[sql]));
        let words = outcome.strip_prefix("refused: ");
        let is_mistranslated = words.is_none()
            && ["Binder Error", "Parser Error"].iter().any(|kind| local.stderr.contains(kind));
        if (real.code == 0) != words.is_some()
            || !local.stderr.contains(words.unwrap_or("error"))
            || is_mistranslated
        {
            differences.push(format!("{sql} gives {real:?}, and on DuckDB {local:?}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
