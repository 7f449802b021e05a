//! The shapes that `MODEL (...)` and macros share: brackets, lists, pairs and literals.

use mesh_sql::{Dialect, Token, TokenKind};
use serde_json::Value;

use crate::{Error, Result};

/// `text` starts on line `line` of its file.
pub(crate) fn tokens_at(text: &str, dialect: Dialect, line: u32) -> Result<Vec<Token<'_>>> {
    mesh_sql::tokenize(text, dialect)
        .map_err(|error| Error::new(&error).at_line(line + error.line(text) as u32 - 1))
}

pub(crate) fn tokens(text: &str, dialect: Dialect) -> Result<Vec<Token<'_>>> {
    Ok(mesh_sql::tokenize(text, dialect)?)
}

pub(crate) fn significant(text: &str, dialect: Dialect) -> Result<Vec<Token<'_>>> {
    Ok(mesh_sql::significant(text, dialect)?)
}

/// 1 for an opening bracket, -1 for a closing one.
pub(crate) fn nesting(token: &Token) -> isize {
    match token.text {
        "(" | "[" | "{" => 1,
        ")" | "]" | "}" => -1,
        _ => 0,
    }
}

/// The index of the bracket that closes the one at `open`.
pub(crate) fn closing(tokens: &[Token], open: usize) -> Result<usize> {
    let mut depth = 0;
    let length = tokens[open..].iter().position(|token| {
        depth += nesting(token);
        depth == 0
    });
    length
        .map(|length| open + length)
        .ok_or_else(|| Error::new(format!("a `{}` is never closed", tokens[open].text)))
}

/// The index of the first token from `from` on that is neither space nor a comment.
pub(crate) fn next(tokens: &[Token], from: usize) -> usize {
    from + tokens.iter().skip(from).take_while(|token| token.is_trivia()).count()
}

pub(crate) fn trim<'t, 's>(tokens: &'t [Token<'s>]) -> &'t [Token<'s>] {
    let end = tokens.iter().rposition(|token| !token.is_trivia()).map_or(0, |last| last + 1);
    &tokens[next(tokens, 0).min(end)..end]
}

/// The parts between separators that are outside brackets, trimmed. Empty parts are left out.
pub(crate) fn split<'t, 's>(tokens: &'t [Token<'s>], separator: &str) -> Vec<&'t [Token<'s>]> {
    let mut depth = 0;
    let parts = tokens.split(|token| {
        depth += nesting(token);
        depth == 0 && token.text == separator
    });
    parts.map(trim).filter(|part| !part.is_empty()).collect()
}

/// The tokens' text without comments.
pub(crate) fn join(tokens: &[Token]) -> String {
    trim(tokens).iter().map(|token| if token.kind == TokenKind::Comment { " " } else { token.text }).collect()
}

/// What is inside `(...)`, `[...]`, `ARRAY[...]` or `ARRAY(...)`, if the tokens are just that.
pub(crate) fn inside<'t, 's>(tokens: &'t [Token<'s>]) -> Option<&'t [Token<'s>]> {
    let tokens = trim(tokens);
    let open = if tokens.first()?.is("array") { next(tokens, 1) } else { 0 };
    let whole = tokens.get(open)?.is_any(&["(", "["]) && closing(tokens, open).ok()? == tokens.len() - 1;
    whole.then(|| &tokens[open + 1..tokens.len() - 1])
}

/// The members of a list. Anything else is a list of one.
pub(crate) fn items(text: &str, dialect: Dialect) -> Result<Vec<String>> {
    let tokens = tokens(text, dialect)?;
    Ok(split(inside(&tokens).unwrap_or(&tokens), ",").into_iter().map(join).collect())
}

/// The name and the value in `name := value` or `name = value`.
pub(crate) fn pair<'t, 's>(tokens: &'t [Token<'s>], dialect: Dialect) -> Option<(String, &'t [Token<'s>])> {
    let sign = tokens.iter().position(|token| token.is_any(&[":=", "=", "=>"]))?;
    let name = trim(&tokens[..sign]);
    let is_part =
        |token: &Token| token.is_name() || token.kind == TokenKind::String || token.is_any(&[".", "-"]);
    let value = trim(&tokens[sign + 1..]);
    let valid = !name.is_empty() && name.iter().all(is_part) && !value.is_empty();
    valid.then(|| (name.iter().map(|token| token.value(dialect)).collect(), value))
}

/// A list of `name = value`.
pub(crate) fn pairs(text: &str, dialect: Dialect) -> Result<Vec<(String, String)>> {
    let tokens = tokens(text, dialect)?;
    let to_pair = |part| match pair(part, dialect) {
        Some((name, value)) => Ok((name, join(value))),
        None => Err(Error::new(format!("expected `name := value`, found `{}`", join(part)))),
    };
    split(inside(&tokens).unwrap_or(&tokens), ",").into_iter().map(to_pair).collect()
}

/// A string or a name without its quotes. Other SQL stays as it is.
pub(crate) fn plain(text: &str, dialect: Dialect) -> String {
    match significant(text, dialect).as_deref() {
        Ok([token]) => token.value(dialect),
        _ => text.trim().to_owned(),
    }
}

/// The normalized name of one column, given as a name or as a string.
pub(crate) fn column_name(text: &str, dialect: Dialect) -> Result<String> {
    match significant(text, dialect)?[..] {
        [token] if token.is_name() || token.kind == TokenKind::String => {
            Ok(dialect.normalize(&token.value(dialect), token.kind == TokenKind::QuotedIdent))
        }
        _ => Err(Error::new(format!("expected a column's name, found `{text}`"))),
    }
}

pub(crate) fn is_string(text: &str, dialect: Dialect) -> bool {
    matches!(significant(text, dialect).as_deref(), Ok([token]) if token.kind == TokenKind::String)
}

pub(crate) fn is_null(text: &str) -> bool {
    text.is_empty() || text.eq_ignore_ascii_case("null")
}

/// An expression that can stand beside any operator.
pub(crate) fn operand(text: &str, dialect: Dialect) -> String {
    let mut depth = 0;
    let mut outer = significant(text, dialect).unwrap_or_default();
    outer.retain(|token| {
        depth += nesting(token);
        depth == 0 && nesting(token) == 0
    });
    let single =
        outer.len() <= 1 && !outer.iter().any(|token| token.is("not") || token.kind == TokenKind::Symbol);
    let path = outer.iter().skip(1).step_by(2).all(|token| token.is(".")) && outer.len() > 2;
    if single || path { text.to_owned() } else { format!("({text})") }
}

/// A value from YAML or Python as SQL. Lists are tuples, and `{"$sql": text}` is SQL already.
pub(crate) fn literal(value: &Value, dialect: Dialect) -> String {
    let list = |items: Vec<String>| items.join(", ");
    match value {
        Value::Null => "NULL".into(),
        Value::Bool(true) => "TRUE".into(),
        Value::Bool(false) => "FALSE".into(),
        Value::Number(number) => number.to_string(),
        Value::String(text) => dialect.string(text),
        Value::Array(items) => {
            format!("({})", list(items.iter().map(|item| literal(item, dialect)).collect()))
        }
        Value::Object(map) if let Some(Value::String(sql)) = map.get("$sql") => sql.clone(),
        Value::Object(map) => {
            let keys = list(map.keys().map(|key| dialect.string(key)).collect());
            let values = list(map.values().map(|value| literal(value, dialect)).collect());
            match dialect {
                Dialect::DuckDb | Dialect::Trino => format!("MAP(ARRAY[{keys}], ARRAY[{values}])"),
                Dialect::Spark => format!("MAP_FROM_ARRAYS(ARRAY({keys}), ARRAY({values}))"),
                Dialect::Postgres => format!("CAST({} AS JSONB)", dialect.string(&value.to_string())),
            }
        }
    }
}

/// The dialect that a project names. Close relatives are read as the engine that descends from them.
pub(crate) fn dialect(name: &str) -> Result<Dialect> {
    let name = name.split(',').next().unwrap_or(name).trim().to_lowercase();
    match name.as_str() {
        "duckdb" => Ok(Dialect::DuckDb),
        "postgres" | "postgresql" => Ok(Dialect::Postgres),
        "trino" | "presto" | "athena" => Ok(Dialect::Trino),
        "spark" | "spark2" | "hive" | "databricks" => Ok(Dialect::Spark),
        _ => Err(Error::new(format!("the dialect `{name}` is not supported"))
            .hint("the dialects are duckdb, postgres, trino and spark")
            .suggest(&name, Dialect::ALL.map(Dialect::name))),
    }
}

/// The table that a model's or a source's key names.
pub(crate) fn table_of_key(key: &str) -> Option<mesh_sql::TableName> {
    mesh_sql::TableName::from_parts(key.split('.').map(str::to_owned).collect())
}
