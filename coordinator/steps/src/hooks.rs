//! The user's own statements, before and after a write.

use mesh_connection::Warehouse;
use mesh_project::Rendered;
use mesh_proto::{Statement, Step, only_changes_session};
use mesh_sql::{Dialect, TokenKind, split_statements, tokenize};

/// The first words of a statement, in lower case.
fn opening(sql: &str, dialect: Dialect) -> Vec<String> {
    let tokens = tokenize(sql, dialect).unwrap_or_default();
    tokens.iter().filter(|token| !token.is_trivia()).take(8).map(|token| token.text.to_lowercase()).collect()
}

/// Whether running the statement twice does no more than running it once. In doubt, no.
pub(crate) fn is_repeatable(script: &str, dialect: Dialect) -> bool {
    parts(script, dialect).into_iter().all(|sql| is_harmless_twice(sql, dialect))
}

fn is_harmless_twice(sql: &str, dialect: Dialect) -> bool {
    const HARMLESS: &[&str] = &[
        "analyze", "comment", "grant", "revoke", "install", "load", "optimize", "refresh", "uncache",
        "vacuum", "pragma",
    ];
    let words = opening(sql, dialect);
    let has = |pair: [&str; 2]| words.windows(2).any(|window| window == pair);
    match words.first().map_or("", String::as_str) {
        "create" | "attach" if has(["or", "replace"]) || has(["not", "exists"]) => true,
        "drop" => has(["if", "exists"]),
        first => HARMLESS.contains(&first) || only_changes_session(sql, dialect),
    }
}

/// Whether a statement waits for all other writers of a table on Postgres, even with `IF NOT EXISTS`.
pub(crate) fn locks_out_writers(script: &str) -> bool {
    parts(script, Dialect::Postgres).into_iter().any(|sql| {
        let words = opening(sql, Dialect::Postgres);
        let words: Vec<&str> = words
            .iter()
            .map(String::as_str)
            .filter(|word| !["unique", "or", "replace"].contains(word))
            .collect();
        matches!(
            words.as_slice(),
            ["create" | "drop" | "alter", "index" | "trigger" | "policy", ..]
                | ["alter", "table", ..]
                | ["reindex" | "cluster", ..]
        )
    })
}

/// A step is a transaction already, and one that ended early would show half of a batch.
pub(crate) fn statements(dialect: Dialect, all: &[String]) -> impl Iterator<Item = Statement> {
    let controls_transaction = move |sql: &str| {
        let words = opening(sql, dialect);
        words.len() <= 2
            && words.first().is_some_and(|word| ["begin", "start", "commit", "end"].contains(&word.as_str()))
    };
    let each = all.iter().flat_map(move |script| parts(script, dialect));
    each.filter(move |sql| !controls_transaction(sql)).map(|sql| Statement::User(sql.to_owned()))
}

/// DuckDB and Postgres take several statements as one, as dbt's hooks often are.
fn parts(script: &str, dialect: Dialect) -> Vec<&str> {
    let parts = split_statements(script, dialect).ok();
    parts.filter(|_| matches!(dialect, Dialect::DuckDb | Dialect::Postgres)).unwrap_or(vec![script])
}

/// Steps for statements of the user's own. Each step repeats the earlier ones that set up its session.
pub fn user_steps(warehouse: &Warehouse, gateway: &str, label: &str, all: &[String]) -> Vec<Step> {
    let dialect = warehouse.dialect;
    let step = |statements: Vec<Statement>, sql: &[String]| Step {
        repeatable: sql.iter().all(|sql| is_repeatable(sql, dialect)),
        ..Step::new(gateway, label, statements)
    };
    if warehouse.has_transactions() {
        return Vec::from_iter((!all.is_empty()).then(|| step(statements(dialect, all).collect(), all)));
    }
    let own = |index: usize| {
        let sql = &all[index..=index];
        let statement =
            statements(dialect, sql).next().filter(|_| !only_changes_session(&sql[0], dialect))?;
        Some(step(settings(dialect, &all[..index]).into_iter().chain([statement]).collect(), sql))
    };
    (0..all.len()).filter_map(own).collect()
}

/// The statements that only set up a session.
pub(crate) fn settings(dialect: Dialect, all: &[String]) -> Vec<Statement> {
    all.iter().filter(|sql| only_changes_session(sql, dialect)).cloned().map(Statement::User).collect()
}

/// The model's session properties, with literals as plain text. Only Trino and Spark have them.
pub(crate) fn session_properties(dialect: Dialect, rendered: &Rendered) -> Vec<(String, String)> {
    let plain = |(key, sql): &(String, String)| match tokenize(sql, dialect).as_deref() {
        Ok([token]) if token.kind == TokenKind::String || token.is_name() => {
            (key.clone(), token.value(dialect))
        }
        _ => (key.clone(), sql.clone()),
    };
    let applies = matches!(dialect, Dialect::Trino | Dialect::Spark);
    rendered.session_properties.iter().filter(|_| applies).map(plain).collect()
}
