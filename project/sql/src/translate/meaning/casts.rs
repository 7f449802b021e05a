//! Casts that round, cut or refuse otherwise than DuckDB's.

use super::{Forms, LENIENT, typed};
use crate::expression::cast;
use crate::tree::{self, Nodes};
use crate::{Dialect, TokenKind};

const INTEGERS: [&str; 11] =
    ["tinyint", "byte", "smallint", "short", "int", "integer", "bigint", "long", "int2", "int4", "int8"];

pub(super) const POSTGRES_TEXT: &str = "CASE WHEN typeof(_a) = 'INTERVAL' THEN replace(CAST(_a AS TEXT), 'month', 'mon') \
    WHEN typeof(_a) IN ('DOUBLE', 'FLOAT') THEN regexp_replace(CAST(_a AS TEXT), '[.]0$', '') ELSE CAST(_a AS TEXT) END";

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
        // Trino's has three places, unless it says otherwise.
        [] if name.is("timestamp") && from == Dialect::Trino && !is_lenient => {
            forms.wrap(span, "CAST(CAST({0} AS TIMESTAMP) AS TIMESTAMP_MS)")
        }
        [] if name.is("boolean") && from == Dialect::Trino => {
            let is_word = "typeof(_a) = 'VARCHAR' AND lower(CAST(_a AS TEXT)) IN ('yes', 'no', 'y', 'n')";
            forms.wrap(span, &format!("CASE WHEN {is_word} THEN {} ELSE _a END", refused("a boolean")));
        }
        [] if name.is_any(&["varchar", "string"]) && from != Dialect::Postgres => {
            forms.wrap(span, &text(from))
        }
        [] if name.is_any(&["varchar", "text"]) && from == Dialect::Postgres => {
            forms.wrap(span, POSTGRES_TEXT)
        }
        [.., size] if name.is_any(&["varchar", "character"]) && from != Dialect::Spark => {
            if let [length] = &size.children[..]
                && length.kind == TokenKind::Number
            {
                forms.wrap(span, &format!("left(CAST({{0}} AS TEXT), {})", length.text));
            }
        }
        _ => {}
    }
}

/// Trino writes every double as `2.5E0`, and Spark the very large and small ones.
fn text(from: Dialect) -> String {
    let range =
        if from == Dialect::Spark { " AND _x <> 0 AND (abs(_x) >= 1e7 OR abs(_x) < 1e-3)" } else { "" };
    let shortest = "list_filter(list_transform(range(1, 17), lambda _n: printf('%.' || _n || 'E', _x)), \
        lambda _s: CAST(_s AS DOUBLE) = _x)[1]";
    format!(
        "CASE WHEN typeof(_a) = 'DOUBLE' THEN coalesce(invoke(lambda _x: CASE WHEN isfinite(_x){range} \
         THEN regexp_replace({shortest}, 'E[+]?(-?)0?', 'E\\1') END, TRY_CAST(_a AS DOUBLE)), CAST(_a AS TEXT)) \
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
