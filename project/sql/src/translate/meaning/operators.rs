//! Division, pattern matching, JSON paths and subscripts.

use super::typed::{self, Literal};
use super::{Forms, Refused};
use crate::expression::{cast, is_keyword, operand_end, operand_start, starts_operand, unwrap};
use crate::tree::{self, Node, Nodes, follows, is_at};
use crate::{Dialect, TokenKind};

/// Each `/` takes the whole product before it.
pub(super) fn divisions(forms: &mut Forms, level: Nodes) -> Refused {
    let mut at = 0;
    while at < level.len() {
        if !starts_operand(level, at) {
            at += 1;
            continue;
        }
        let (start, mut calls) = (at, String::new());
        let mut is_float = false;
        loop {
            let end = operand_end(level, at, forms.from);
            let operand = &level[at..end];
            if let Some(case) = operand.iter().position(|node| node.is("case")) {
                divisions(forms, &operand[case + 1..])?;
            }
            is_float |= is_a_float(operand, forms.from);
            if at > start && level[at - 1].is_any(&["/", "div"]) {
                let template = quotient(forms.from, &level[at - 1], operand, is_float);
                calls = format!(" {}({calls}", forms.name(&template));
                forms.edits.replace(level[at - 1].span(), ",");
                forms.edits.insert(level[end - 1].end(), ")");
            }
            let goes_on = is_at(level, end, &["*", "/", "%"])
                || (forms.from == Dialect::Spark && is_at(level, end, &["div"]));
            at = end;
            if !goes_on || end + 1 == level.len() {
                break;
            }
            at += 1;
        }
        forms.edits.insert(level[start].start, calls);
    }
    Ok(())
}

fn quotient(from: Dialect, operator: &Node, divisor: Nodes, is_float: bool) -> String {
    match divisor {
        _ if operator.is("div") => "CAST(trunc({0} // {1}) AS BIGINT)".into(),
        _ if is_float && from == Dialect::Trino => "{0} / {1}".into(),
        // On doubles this is `/`, but that it refuses a zero.
        _ if is_float => "{0} // {1}".into(),
        [number] if number.kind == TokenKind::Number => typed::division(from, Some(Literal(number.text))),
        _ => typed::division(from, None),
    }
}

/// Whether the text alone shows it. Postgres is left out, where the other operand may be an interval.
fn is_a_float(operand: Nodes, from: Dialect) -> bool {
    from != Dialect::Postgres
        && cast(unwrap(operand)).is_some_and(|(_, name)| is_at(name, 0, &["double", "real", "float"]))
}

/// Postgres's own spellings and defaults in LIKE and its relatives.
pub(super) fn matches(forms: &mut Forms, level: Nodes) -> Refused {
    for (at, node) in level.iter().enumerate().filter(|(at, _)| *at + 1 < level.len()) {
        if forms.from != Dialect::Postgres {
            break;
        } else if node.is("similar") && is_at(level, at + 1, &["to"]) {
            return Err("SIMILAR TO has other wildcards there; use LIKE or ~".into());
        } else if node.is_any(&["like", "ilike"]) && starts_operand(level, at + 1) {
            let mut end = operand_end(level, at + 1, forms.from);
            while is_at(level, end, &["||"]) && end + 1 < level.len() {
                end = operand_end(level, end + 1, forms.from);
            }
            let is_plain =
                matches!(&level[at + 1..end], [text] if text.is_literal() && !text.text.contains('\\'));
            if !is_plain && !is_at(level, end, &["escape"]) && follows_operand(level, at) {
                forms.edits.insert(level[end - 1].end(), r" ESCAPE '\'");
            }
        } else if let Some(length) = folded_match(&level[at..]).filter(|length| at + length < level.len()) {
            let end = operand_end(level, at + length, forms.from);
            let star = level[at + length - 1].end();
            forms.edits.replace(star - 1..star, " ");
            forms.wrap(tree::span(&level[at + length..end]), "'(?i)' || {0}");
        }
    }
    Ok(())
}

/// Postgres's `j #>> '{a,0}'`, as `j -> 'a' ->> 0`.
pub(super) fn json_paths(forms: &mut Forms, level: Nodes) -> Refused {
    for at in
        (0..level.len()).filter(|at| forms.from == Dialect::Postgres && level[*at].text.starts_with('#'))
    {
        let symbols =
            level[at..].iter().take_while(|node| node.text.bytes().all(|byte| b"#>".contains(&byte)));
        let (operator, end) =
            symbols.fold((String::new(), at), |(text, end), node| (text + node.text, end + 1));
        let Some(last) = operator.strip_prefix("#>").map(|rest| format!("->{rest}")) else { continue };
        let path = level.get(end).filter(|path| path.kind == TokenKind::String && !path.text.contains('"'));
        let path = path.ok_or("the path after #> must be a plain literal, like '{a,b}'")?.value(forms.from);
        let keys: Vec<_> = path.trim_matches(['{', '}']).split(',').map(str::trim).collect();
        let step = |(index, key): (usize, &&str)| {
            let key = if key.parse::<i32>().is_ok() { key.to_string() } else { forms.from.string(key) };
            format!(" {} {key}", if index + 1 == keys.len() { &last } else { "->" })
        };
        let steps: String = keys.iter().enumerate().map(step).collect();
        forms.edits.replace(tree::span(&level[at..=end]), steps);
    }
    Ok(())
}

/// False in `CREATE TABLE t (LIKE u)`.
fn follows_operand(level: Nodes, at: usize) -> bool {
    at > 0 && !follows(level, at, &[","])
}

/// How many nodes `~*` or `!~*` takes at the start.
fn folded_match(nodes: Nodes) -> Option<usize> {
    match nodes {
        [operator, ..] if operator.is_any(&["~*", "!~*"]) => Some(1),
        [tilde, star, ..] if tilde.is_any(&["~", "!~"]) && star.is("*") => Some(2),
        _ => None,
    }
}

/// Spark counts from 0, and it and Trino refuse an index outside the array. A map's key is left alone.
pub(super) fn subscripts(forms: &mut Forms, level: Nodes) -> Refused {
    let index =
        if forms.from == Dialect::Spark { "TRY_CAST(_b AS BIGINT) + 1" } else { "TRY_CAST(_b AS BIGINT)" };
    let outside = match forms.from {
        Dialect::Postgres => "NULL",
        _ => "error('The index ' || _b || ' is outside the array')",
    };
    let template = format!(
        "_a[CASE WHEN typeof(_a) NOT LIKE '%]' THEN _b \
         WHEN {index} NOT BETWEEN 1 AND len(TRY_CAST(_a AS TEXT[])) THEN {outside} ELSE cast_to_type({index}, _b) END]"
    );
    for at in (0..level.len()).filter(|at| is_subscript(level, *at)) {
        let (node, call) = (&level[at], forms.name(&template));
        forms.edits.insert(level[operand_start(level, at)].start, format!(" {call}("));
        forms.edits.replace(node.start..node.start + 1, ", ");
        forms.edits.replace(node.end() - 1..node.end(), ")");
    }
    Ok(())
}

/// A text key is a map's or a struct's, and means the same on DuckDB. So does a slice.
fn is_subscript(level: Nodes, at: usize) -> bool {
    let is_operand =
        |node: &Node| node.is_group() || (node.is_name() && !is_keyword(node) && !node.is("array"));
    let inside = &level[at].children;
    level[at].is("[")
        && at > 0
        && is_operand(&level[at - 1])
        && tree::list(inside).count() == 1
        && !inside.iter().any(|node| node.is(":"))
        && !matches!(&inside[..], [key] if key.kind == TokenKind::String)
}
