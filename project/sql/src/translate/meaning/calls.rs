//! Calls whose DuckDB SQL depends on how their arguments are written.

use super::{Forms, LENIENT, Refused, casts, each, functions, patterns, typed};
use crate::Dialect::{DuckDb, Postgres, Spark, Trino};
use crate::expression::{call_end, operand_end};
use crate::tree::{self, Node, Nodes, follows, is_at};
use crate::{Dialect, TokenKind};

/// Where each call starts.
fn starts(level: Nodes) -> impl Iterator<Item = usize> {
    (0..level.len()).filter(move |at| {
        level[*at].kind == TokenKind::Word
            && is_at(level, at + 1, &["("])
            && !follows(level, *at, &[".", "as"])
    })
}

/// What stays a call. An aggregate may go on with FILTER or OVER, so a form goes around or inside it.
pub(super) fn in_place(forms: &mut Forms, level: Nodes) -> Refused {
    for at in starts(level) {
        let (name, whole) = (&level[at], tree::span(&level[at..call_end(level, at)]));
        match (forms.from, &*name.text.to_ascii_lowercase()) {
            (from, "avg") => {
                forms.wrap(whole, &typed::average(from));
                forms.edits.replace(name.span(), "AVG");
            }
            (Postgres, "sum") => {
                let inside = &level[at + 1].children;
                let value = &inside[usize::from(is_at(inside, 0, &["distinct", "all"]))..];
                if value.is_empty() {
                    continue;
                }
                let sign = operand_end(value, 0, Postgres);
                let is_difference = sign + 1 < value.len()
                    && value[sign].is("-")
                    && operand_end(value, sign + 1, Postgres) == value.len();
                if is_difference {
                    forms.edits.replace(value[sign].span(), ",");
                }
                forms.wrap(tree::span(value), &typed::summand(is_difference));
            }
            (Spark, "collect_set" | "collect_list" | "array_agg") => {
                forms.wrap(whole, "coalesce(list_filter({0}, lambda _x: _x IS NOT NULL), [])")
            }
            (
                Spark,
                "tinyint" | "smallint" | "int" | "bigint" | "float" | "double" | "string" | "boolean",
            ) => {
                forms.edits.replace(name.span(), "CAST");
                forms.edits.insert(whole.end - 1, format!(" AS {}", name.text));
            }
            (Spark | Trino, "count_if") => forms.wrap(whole, "coalesce({0}, 0)"),
            (Postgres | Trino, "corr") => forms.wrap(whole, "nullif({0}, CAST('NaN' AS DOUBLE))"),
            (Spark, "percentile") => forms.edits.replace(name.span(), "quantile_cont"),
            (Spark, "max_by") => forms.edits.replace(name.span(), "arg_max_null"),
            (Spark, "min_by") => forms.edits.replace(name.span(), "arg_min_null"),
            _ => {}
        }
    }
    Ok(())
}

pub(super) fn calls(forms: &mut Forms, level: Nodes) -> Refused {
    for at in starts(level) {
        if level[at].is_any(&["cast", "try_cast"]) {
            casts::hide(forms, &level[at..at + 2]);
        } else if let Some(template) = template(forms, &level[at..at + 2])? {
            forms.rename(&level[at], &template);
        }
    }
    Ok(())
}

fn string(argument: Nodes, from: Dialect) -> Option<String> {
    match argument {
        [text] if text.kind == TokenKind::String => Some(text.value(from)),
        _ => None,
    }
}

/// `call` is a name and its brackets.
fn template(forms: &mut Forms, call: Nodes) -> Refused<Option<String>> {
    let (from, name, inside) = (forms.from, call[0].text.to_ascii_lowercase(), &call[1].children);
    let arguments: Vec<_> = tree::list(inside).collect();
    if name.starts_with("regexp_") {
        arguments
            .get(1)
            .and_then(|text| string(text, from))
            .map_or(Ok(()), |text| patterns::refuse_lookaround(&text))?;
    }
    let dated = |fields| {
        let literal = string(arguments[1], from).ok_or(format!("the pattern of {name} must be a literal"))?;
        patterns::date(&literal, fields).map(|pattern| DuckDb.string(&pattern))
    };
    let count = arguments.len();
    Ok(Some(match (from, &*name, &arguments[..]) {
        (_, "substr" | "substring", _) => return Ok(substring(forms, inside)),
        (_, "extract", [[unit, word, _, ..]]) if word.is("from") => {
            return Ok(date_part(from, &unit.value(from), "DECIMAL(18, 0)").inspect(|_| {
                forms.edits.replace(unit.start..word.end(), "");
            }));
        }
        (Postgres | Spark, "date_part", [[unit], _]) if unit.kind == TokenKind::String => {
            let Some(template) = date_part(from, &unit.value(from), "DOUBLE") else { return Ok(None) };
            let template = template.replace("{0}", "{1}");
            if from == Postgres { format!("CAST({template} AS DOUBLE)") } else { template }
        }
        (Postgres | Spark, "round", [_, [places]]) if places.kind == TokenKind::Number => {
            typed::rounding(places.text)
        }
        (Postgres, "date_trunc", [_, _]) => typed::truncated_time(),
        (Postgres, "to_char", [_, _]) => format!("strftime({{0}}, {})", dated(patterns::POSTGRES)?),
        (Postgres, "to_date", [_, _]) => {
            format!("CAST(strptime({{0}}, {}) AS DATE)", dated(patterns::POSTGRES)?)
        }
        (Postgres, "to_timestamp", [_, _]) => {
            format!("CAST(strptime({{0}}, {}) AS TIMESTAMPTZ)", dated(patterns::POSTGRES)?)
        }
        (Trino, "date_format", [_, _]) => format!("strftime({{0}}, {})", dated(patterns::MYSQL)?),
        (Trino, "date_parse", [_, _]) => format!("strptime({{0}}, {})", dated(patterns::MYSQL)?),
        (Trino, "format_datetime", [_, _]) => format!("strftime({{0}}, {})", dated(patterns::JAVA)?),
        (_, "trim" | "ltrim" | "rtrim" | "btrim", [text])
            if !text.iter().any(|node| node.is_any(&["from", "both", "leading", "trailing"])) =>
        {
            let space = if from == Trino {
                "' ' || chr(9) || chr(10) || chr(11) || chr(12) || chr(13)"
            } else {
                "' '"
            };
            format!("{}(CAST({{0}} AS TEXT), {space})", name.trim_start_matches('b'))
        }
        (Postgres, "format", [pattern, ..]) => {
            if string(pattern, from)
                .is_none_or(|pattern| pattern.replace("%%", "").replace("%s", "").contains('%'))
            {
                return Err("FORMAT takes only a literal pattern, with %s".into());
            }
            let values: String =
                (1..count).map(|at| format!(", coalesce(CAST({{{at}}} AS TEXT), '')")).collect();
            format!("printf({{0}}{values})")
        }
        (Trino, "format", [pattern, ..]) | (Spark, "format_string" | "printf", [pattern, ..]) => {
            let java = string(pattern, from).ok_or(format!("the pattern of {name} must be a literal"))?;
            let (own, values) = patterns::java_format(&java)?;
            forms.edits.replace(tree::span(pattern), from.string(&own));
            format!("printf({{0}}{values})")
        }
        (Trino, "date", [_]) => {
            let refused = "error('Cannot cast ''' || _a || ''' to a date')";
            format!("CAST({} AS DATE)", casts::only_text_like(casts::TRINO_DATE, refused))
        }
        (Spark, "date_trunc", [unit, _]) => {
            let short = [("mm", "month"), ("dd", "day"), ("yy", "year"), ("yyyy", "year")];
            let written = string(unit, from).unwrap_or_default().to_lowercase();
            if let Some((_, long)) = short.iter().find(|(short, _)| *short == written) {
                forms.edits.replace(tree::span(unit), from.string(long));
            }
            return Ok(None);
        }
        (Postgres, "concat", [_, ..]) => {
            let text = format!(
                "CASE WHEN typeof(_a) = 'BOOLEAN' THEN left(CAST(_a AS TEXT), 1) ELSE {} END",
                casts::POSTGRES_TEXT
            );
            for argument in arguments.iter().filter(|argument| string(argument, from).is_none()) {
                forms.wrap(tree::span(argument), &text);
            }
            return Ok(None);
        }
        (Trino, "concat", [_, ..]) => each(count, " || "),
        (Trino, "greatest" | "least", [_, _, ..]) => {
            let (nulls, all) = (each(count, " IS NULL OR "), each(count, ", "));
            format!("CASE WHEN {nulls} IS NULL THEN NULL ELSE {name}({all}) END")
        }
        (Spark | Trino, "regexp_replace", [_, _, with]) if !with.iter().any(|node| node.is("->")) => {
            match string(with, from) {
                Some(java) => {
                    forms.edits.replace(tree::span(with), from.string(&patterns::replacement(&java)?));
                    "regexp_replace({0}, {1}, {2}, 'g')".into()
                }
                None => r"regexp_replace({0}, {1}, regexp_replace({2}, '\$(\d)', '\\\1', 'g'), 'g')".into(),
            }
        }
        (Spark | Trino, "transform", [_, [parameter, arrow, ..]])
            if parameter.is_name() && arrow.is("->") =>
        {
            "list_transform({0}, {1})".into()
        }
        (Spark, "regexp_replace", [_, _, _, _]) => {
            return Err("REGEXP_REPLACE cannot start at a position".into());
        }
        (Spark, "hash" | "xxhash64", _) => return Err(format!("{name} would give other numbers; use md5")),
        (Spark, "sha2", [_, [bits]]) if bits.is("256") => "sha256({0})".into(),
        (Spark, "timestampdiff" | "datediff" | "date_diff", [[unit], _, _])
            if unit.kind == TokenKind::Word =>
        {
            forms.edits.replace(unit.span(), from.string(unit.text));
            "date_sub({0}, CAST({1} AS TIMESTAMP), CAST({2} AS TIMESTAMP))".into()
        }
        (Spark, "concat_ws", [_, _, ..]) => {
            let list = "CASE WHEN typeof(_x) LIKE '%]' THEN TRY_CAST(_x AS TEXT[]) \
                WHEN typeof(_x) LIKE 'TIMESTAMP%ZONE' THEN [replace(CAST(_x AS TEXT), '+00', '')] ELSE [CAST(_x AS TEXT)] END";
            let lists: Vec<_> = (1..count).map(|at| format!("invoke(lambda _x: {list}, {{{at}}})")).collect();
            format!("coalesce(array_to_string(flatten([{}]), {{0}}), left({{0}}, 0))", lists.join(", "))
        }
        (Spark, "named_struct", _) if count % 2 == 0 => {
            let field = |(at, pair): (usize, &[Nodes])| {
                let key = string(pair[0], from).filter(|key| !key.contains(['{', '}']));
                let key = key.ok_or("the names in NAMED_STRUCT must be plain literals")?;
                Ok(format!("{} := {{{}}}", DuckDb.ident(&key), 2 * at + 1))
            };
            let fields = arguments.chunks(2).enumerate().map(field).collect::<Refused<Vec<_>>>()?;
            format!("struct_pack({})", fields.join(", "))
        }
        (Spark, "try_divide", [_, _]) => {
            format!("invoke(lambda _a, _b: {}, {{0}}, nullif({{1}}, 0))", typed::division(from, None))
        }
        _ if let Some(template) = functions::template(from, &name, count) => template.into(),
        (Spark, ..) if name.starts_with("try_") => {
            forms.wrap(tree::span(call), LENIENT);
            return Ok(None);
        }
        _ => return Ok(None),
    }))
}

/// From a positive position, every engine gives the same.
fn substring(forms: &mut Forms, inside: Nodes) -> Option<String> {
    let separates = |node: &Node| node.is_any(&[",", "from", "for"]);
    let arguments: Vec<_> = inside.split(separates).collect();
    let template = match arguments.get(1)? {
        [number] if number.text.parse::<u64>().is_ok_and(|number| number > 0) => return None,
        _ if inside.iter().find(|node| separates(node))?.is("for") => return None,
        [text] if forms.from == Postgres && text.kind == TokenKind::String && arguments.len() == 2 => {
            let has_group = text.text.replace(r"\(", "").replace("(?", "").contains('(');
            format!(
                "CASE WHEN regexp_matches(_a, _b) THEN regexp_extract(_a, _b, {}) END",
                u8::from(has_group)
            )
        }
        _ => functions::template(forms.from, "substr", arguments.len())?.into(),
    };
    inside.iter().filter(|node| separates(node)).for_each(|node| forms.edits.replace(node.span(), ","));
    Some(template)
}

/// `whole` is the type that Postgres gives a part with no fraction.
fn date_part(from: Dialect, unit: &str, whole: &str) -> Option<String> {
    let fraction = |factor: &str| format!("CAST(microsecond({{0}}) AS DECIMAL(9, 0)) * {factor}");
    Some(match (from, &*unit.to_ascii_lowercase()) {
        (Postgres | Spark, "second" | "seconds") => fraction("0.000001"),
        (Postgres, "millisecond" | "milliseconds") => fraction("0.001"),
        (Postgres, "epoch") => "CAST(epoch({0}) AS DECIMAL(24, 6))".into(),
        (Postgres, unit) if unit.bytes().all(|byte| byte.is_ascii_lowercase()) => {
            format!("CAST(date_part('{unit}', {{0}}) AS {whole})")
        }
        (Trino, "dow" | "day_of_week") | (Spark, "dow_iso" | "dayofweek_iso") => "isodow({0})".into(),
        (Spark, "dow" | "dayofweek") => "dayofweek({0}) + 1".into(),
        _ => return None,
    })
}
