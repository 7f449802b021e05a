//! The user's own statements, before and after a write.

use mesh_connection::Warehouse;
use mesh_project::Rendered;
use mesh_proto::{Statement, Step, only_changes_session};
use mesh_sql::{Dialect, TokenKind, significant, split_statements, tokenize};

use crate::{Result, Target};

/// The first words of a statement, in lower case.
fn opening(sql: &str, dialect: Dialect) -> Vec<String> {
    let tokens = significant(sql, dialect).unwrap_or_default();
    tokens.iter().take(8).map(|token| token.text.to_lowercase()).collect()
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
    let each = all.iter().flat_map(move |script| parts(script, dialect));
    each.filter(move |sql| !begins_or_commits(sql, dialect)).map(|sql| Statement::User(sql.to_owned()))
}

fn begins_or_commits(sql: &str, dialect: Dialect) -> bool {
    // Spark's `BEGIN` can also open a block of statements.
    const NEXT: [&str; 8] = [";", "work", "transaction", "and", "isolation", "read", "not", "deferrable"];
    let words = opening(sql, dialect);
    words.first().is_some_and(|verb| ["begin", "start", "commit", "end"].contains(&verb.as_str()))
        && words.get(1).is_none_or(|next| NEXT.contains(&next.as_str()))
}

/// Postgres would go on to commit nothing, with no error, and the batch would count as done.
pub(crate) fn refuse_rollback(target: &Target, rendered: &Rendered) -> Result<()> {
    let dialect = target.dialect();
    let abandons = |sql: &&str| match opening(sql, dialect).as_slice() {
        [verb, next, ..] if verb == "prepare" => next == "transaction",
        [verb, rest @ ..] => {
            ["rollback", "abort"].contains(&verb.as_str()) && !rest.iter().any(|word| word == "to")
        }
        [] => false,
    };
    let mut all = rendered.pre.iter().chain(&rendered.post).flat_map(|script| parts(script, dialect));
    all.find(abandons).map_or(Ok(()), |sql| {
        Err(target.error(
            format!("`{sql}` would abandon the transaction that writes its rows"),
            "remove it; on Postgres, SAVEPOINT and ROLLBACK TO undo statements of your own",
        ))
    })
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
