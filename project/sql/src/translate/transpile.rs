//! The only use of the `polyglot-sql` transpiler.

use std::thread;

use polyglot_sql::{DialectType, TranspileOptions};

use crate::expression::cast;
use crate::tree::{self, Nodes, each_level, is_at};
use crate::{Dialect, Error, Result, TokenKind};

/// It needs tens of kilobytes for each level of nesting.
const STACK_BYTES: usize = 256 << 20;
const MAX_CASES: i32 = 64;

pub(super) fn statements(sql: &str, from: Dialect, to: Dialect) -> Result<String> {
    let run = || {
        let dialect = polyglot_sql::Dialect::get(dialect_type(from));
        dialect
            .transpile_with(sql, dialect_type(to), TranspileOptions::strict())
            .map_err(|error| error.to_string())
    };
    let outcome = thread::scope(|scope| {
        let worker = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, run);
        worker.map_err(|error| error.to_string())?.join().map_err(|_| "the transpiler crashed".to_owned())?
    });
    outcome.map(|statements| statements.join(";\n")).map_err(|cause| refusal(None, from, to, &cause))
}

pub(super) fn data_type(text: &str, from: Dialect, to: Dialect) -> Result<String> {
    let query = statements(&format!("SELECT CAST(x AS {text})"), from, to)?;
    let nodes = tree::parse(&query, to)?;
    let data_type =
        nodes.get(1..3).and_then(cast).map(|(_, data_type)| query[tree::span(data_type)].to_owned());
    data_type.ok_or_else(|| refusal(None, from, to, &format!("it has no type like {text}")))
}

/// Refuses the forms that the transpiler accepts and gets wrong.
pub(super) fn refuse_known_faults(nodes: Nodes, from: Dialect, to: Dialect) -> Result<()> {
    let mut fault = None;
    each_level(nodes, &mut |level| {
        let mut cases = 0;
        for (at, node) in level.iter().enumerate() {
            cases += i32::from(node.is("case")) - i32::from(node.is("end"));
            let is_pattern =
                |node: &tree::Node| node.kind == TokenKind::String && !is_plain_pattern(&node.value(from));
            let cause = if cases > MAX_CASES {
                "CASE nests more than 64 deep"
            } else if node.is("distinct")
                && is_at(level, at + 1, &["on"])
                && matches!(to, Dialect::Trino | Dialect::Spark)
            {
                "DISTINCT ON would keep other rows; use QUALIFY ROW_NUMBER() OVER (...) = 1"
            } else if from == Dialect::Spark
                && node.is_any(&["date_format", "to_date", "to_timestamp", "from_unixtime", "unix_timestamp"])
                && level
                    .get(at + 1)
                    .and_then(|call| tree::list(&call.children).nth(1))
                    .is_some_and(|format| format.iter().any(is_pattern))
            {
                "only yyyy, MM, dd, HH, mm and ss carry over in a date pattern"
            } else {
                continue;
            };
            fault.get_or_insert_with(|| refusal(Some(node.start), from, to, cause));
        }
    });
    fault.map_or(Ok(()), Err)
}

fn is_plain_pattern(pattern: &str) -> bool {
    let rest = ["yyyy", "MM", "dd", "HH", "mm", "ss"]
        .iter()
        .fold(pattern.to_owned(), |rest, field| rest.replacen(field, "", 1));
    !rest.contains(char::is_alphabetic)
}

pub(super) fn refusal(offset: Option<usize>, from: Dialect, to: Dialect, cause: &str) -> Error {
    Error { message: format!("this {from} SQL cannot be translated to {to}: {cause}"), offset }
}

fn dialect_type(dialect: Dialect) -> DialectType {
    match dialect {
        Dialect::DuckDb => DialectType::DuckDB,
        Dialect::Postgres => DialectType::PostgreSQL,
        Dialect::Trino => DialectType::Trino,
        Dialect::Spark => DialectType::Spark,
    }
}
