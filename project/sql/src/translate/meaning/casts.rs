//! Casts that round, cut or refuse otherwise than DuckDB's.

use super::{Forms, LENIENT, typed};
use crate::expression::{cast, unwrap};
use crate::tree::{self, Nodes};
use crate::{Dialect, TokenKind};

const INTEGERS: [&str; 11] =
    ["tinyint", "byte", "smallint", "short", "int", "integer", "bigint", "long", "int2", "int4", "int8"];

pub(super) const POSTGRES_TEXT: &str = "CASE WHEN typeof(_a) = 'INTERVAL' THEN replace(CAST(_a AS TEXT), 'month', 'mon') \
    WHEN typeof(_a) IN ('DOUBLE', 'FLOAT') THEN regexp_replace(CAST(_a AS TEXT), '[.]0$', '') ELSE CAST(_a AS TEXT) END";

pub(super) const TRINO_DATE: &str = r"\s*[-+]?\d+-\d\d?-\d\d?\s*";
const TRINO_TIMESTAMP: &str = r"\s*[-+]?\d+-\d\d?-\d\d?( .*)?";

/// `call` is CAST or TRY_CAST, and its brackets.
pub(super) fn hide(forms: &mut Forms, call: Nodes) {
    let Some((operand, data_type @ [name, size @ ..])) = cast(call) else { return };
    let (from, is_lenient, span) = (forms.from, call[0].is("try_cast"), tree::span(operand));
    if is_lenient && from == Dialect::Spark {
        forms.wrap(tree::span(call), LENIENT);
    }
    let is_plain =
        matches!(operand, [only] if only.is("null") || only.text.bytes().all(|byte| byte.is_ascii_digit()));
    let is_decimal = name.is_any(&["decimal", "numeric", "dec"]);
    let refused = |what: &str| match is_lenient {
        true => "NULL".to_owned(),
        false => format!("error('Cannot cast ''' || _a || ''' to {what}')"),
    };
    match size {
        _ if operand.is_empty() => {}
        [] if is_decimal && from == Dialect::Postgres => {
            forms.rename(&call[0], &typed::numeric());
            forms.edits.replace(span.end..tree::span(data_type).end, "");
        }
        [] if is_decimal => {
            forms.edits.insert(name.end(), if from == Dialect::Trino { "(38, 0)" } else { "(10, 0)" })
        }
        _ if is_plain && !name.is_any(&["varchar", "character"]) => {}
        // As the digits that a double prints as, so 1.005 goes up.
        [places] if is_decimal && places.is("(") => {
            forms.wrap(span, "replace(replace(CAST({0} AS TEXT), 'true', '1'), 'false', '0')")
        }
        [] if name.is_any(&INTEGERS) => {
            let cast = if is_lenient { "TRY_CAST" } else { "CAST" };
            forms.wrap(span, &integer(from, cast, &refused("an integer")));
        }
        [] if name.is("date") && from == Dialect::Trino && !is_literal_of(operand, "9999-99-99") => {
            forms.wrap(span, &only_text_like(TRINO_DATE, &refused("a date")))
        }
        [] if name.is("timestamp") && from == Dialect::Trino => {
            let cast = if is_lenient { "TRY_CAST" } else { "CAST" };
            let value = match is_literal_of(operand, "9999-99-99 99:99:99.999999") {
                true => "{0}".into(),
                false => only_text_like(TRINO_TIMESTAMP, &refused("a timestamp")),
            };
            // Trino's has three places, unless it says otherwise.
            forms.wrap(span, &format!("CAST({cast}({value} AS TIMESTAMP) AS TIMESTAMP_MS)"))
        }
        // Text becomes a JSON string. It is `json_parse` that parses it.
        [] if name.is("json") && from == Dialect::Trino => forms.wrap(span, "to_json({0})"),
        [] if name.is("boolean") && from == Dialect::Trino => {
            let is_word = "typeof(_a) = 'VARCHAR' AND lower(CAST(_a AS TEXT)) IN ('yes', 'no', 'y', 'n')";
            forms.wrap(span, &format!("CASE WHEN {is_word} THEN {} ELSE _a END", refused("a boolean")));
        }
        [] if name.is_any(&["varchar", "string"]) && from != Dialect::Postgres => {
            forms.wrap(span, &text(from, operand))
        }
        [] if name.is_any(&["varchar", "text"]) && from == Dialect::Postgres => {
            forms.wrap(span, POSTGRES_TEXT)
        }
        [.., size] if name.is_any(&["varchar", "character"]) && from != Dialect::Spark => {
            if let [length] = &size.children[..]
                && length.kind == TokenKind::Number
            {
                let text = if from == Dialect::Trino { text(from, operand) } else { POSTGRES_TEXT.into() };
                forms.wrap(span, &format!("left({text}, {})", length.text));
            }
        }
        _ => {}
    }
}

/// Whether the operand is a string that is a date or more of `shape`, where 9 is any digit.
fn is_literal_of(operand: Nodes, shape: &str) -> bool {
    let [only] = operand else { return false };
    let text = only.text.trim_matches('\'').replace(|c: char| c.is_ascii_digit(), "9");
    only.kind == TokenKind::String && text.len() >= 10 && shape.starts_with(&text)
}

/// DuckDB reads more spellings than Trino, whose TRY_CAST makes NULL of the others.
pub(super) fn only_text_like(pattern: &str, refused: &str) -> String {
    format!(
        "CASE WHEN typeof(_a) = 'VARCHAR' AND NOT regexp_full_match(CAST(_a AS TEXT), '{pattern}') THEN {refused} ELSE _a END"
    )
}

/// Trino writes as many places as the type has. DuckDB's types do not say, so without a cast that does,
/// they are Trino's default of three, or six where the value needs them.
fn time_text(from: Dialect, operand: Nodes) -> String {
    let bare = "regexp_replace(CAST(_a AS TEXT), '[+]00$', '')";
    if from == Dialect::Spark {
        return format!("WHEN typeof(_a) LIKE 'TIMESTAMP%ZONE' THEN {bare}");
    }
    let places = match (cast(unwrap(operand)), operand) {
        (Some((_, [name, size, ..])), _) if name.is("timestamp") => {
            size.children.first().and_then(|places| places.text.parse::<u8>().ok()).map(usize::from)
        }
        (_, [word, text]) if word.is("timestamp") => Some(
            text.text
                .split_once('.')
                .map_or(0, |(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count()),
        ),
        _ => None,
    };
    let length = match places {
        Some(0) => "19".into(),
        Some(places) => (20 + places).to_string(),
        None => "CASE WHEN length(_t) > 23 THEN 26 ELSE 23 END".into(),
    };
    format!(
        "WHEN typeof(_a) LIKE 'TIMESTAMP%' THEN invoke(lambda _t: rpad(_t || CASE WHEN length(_t) = 19 THEN '.' ELSE '' END, {length}, '0'), {bare}) \
         || CASE WHEN typeof(_a) LIKE '%ZONE' THEN ' UTC' ELSE '' END \
         WHEN typeof(_a) = 'JSON' THEN json_extract_string(CAST(_a AS TEXT), '$') \
         WHEN typeof(_a) = 'INTERVAL' THEN error('An interval as text would differ from Trino''s; use date_diff')"
    )
}

/// Trino writes every double as `2.5E0`, and Spark the very large and small ones.
fn text(from: Dialect, operand: Nodes) -> String {
    let times = time_text(from, operand);
    let range =
        if from == Dialect::Spark { " AND _x <> 0 AND (abs(_x) >= 1e7 OR abs(_x) < 1e-3)" } else { "" };
    let shortest = "list_filter(list_transform(range(1, 17), lambda _n: printf('%.' || _n || 'E', _x)), \
        lambda _s: CAST(_s AS DOUBLE) = _x)[1]";
    format!(
        "CASE {times} WHEN typeof(_a) IN ('DOUBLE', 'FLOAT') THEN coalesce(invoke(lambda _x: CASE WHEN isfinite(_x){range} \
         THEN regexp_replace({shortest}, 'E[+]?(-?)0?', 'E\\1') END, TRY_CAST(CAST(_a AS TEXT) AS DOUBLE)), CAST(_a AS TEXT)) \
         ELSE CAST(_a AS TEXT) END"
    )
}

fn integer(from: Dialect, cast: &str, refused: &str) -> String {
    let whole = if from == Dialect::Trino { r"[-+]?\d+" } else { r"\s*[-+]?\d+\s*" };
    let float = |function: &str| {
        format!(
            "WHEN typeof(_a) IN ('DOUBLE', 'FLOAT') THEN {cast}({function}(TRY_CAST(_a AS DOUBLE)) AS BIGINT)"
        )
    };
    let others = match from {
        Dialect::Trino => float("round"),
        // A decimal goes through text, since a double would round a long one.
        Dialect::Spark => format!(
            "{} WHEN typeof(_a) LIKE 'DEC%' THEN {cast}(regexp_replace(CAST(_a AS TEXT), '[.].*', '.0') AS BIGINT) \
             WHEN typeof(_a) LIKE 'TIMESTAMP%' THEN CAST(floor(epoch(TRY_CAST(_a AS TIMESTAMPTZ))) AS BIGINT)",
            float("trunc")
        ),
        _ => String::new(),
    };
    format!(
        "CASE WHEN typeof(_a) = 'VARCHAR' AND NOT regexp_full_match(CAST(_a AS TEXT), '{whole}') THEN {refused} \
         {others} ELSE {cast}(_a AS BIGINT) END"
    )
}
