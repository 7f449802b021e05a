//! Small forms that SQLMesh's parser takes in any dialect, respelled in place for the engine.

use crate::expression::{cast, operand_start, type_len, unwrap};
use crate::filters::TimePart;
use crate::outline::{self, Select, clause_at};
use crate::token::ends_list;
use crate::tree::{self, Edits, Node, Nodes, each_level, follows, is_at};
use crate::{Dialect, TokenKind};

/// Whether there is a form that the engine lacks and that no edit in place can replace.
pub(super) fn needs_transpiling(nodes: Nodes, dialect: Dialect) -> bool {
    dialect == Dialect::Trino && tree::any(nodes, &|node| node.is("ilike"))
}

/// `sql` as valid `dialect`. `engine` is where it will run in the end.
pub(super) fn rewrite(sql: &str, nodes: Nodes, dialect: Dialect, engine: Dialect) -> String {
    let mut edits = Edits::default();
    each_level(nodes, &mut |level| {
        casts(level, dialect, engine, &mut edits);
        name_cast_columns(level, engine, &mut edits);
        for (at, node) in level.iter().enumerate() {
            let calls = is_at(level, at + 1, &["("]) && !follows(level, at, &["."]);
            match node.kind {
                // Only Postgres would tell the cases apart.
                TokenKind::QuotedIdent if engine == Dialect::Postgres && dialect != engine => {
                    edits.replace(node.span(), dialect.ident(&node.name(dialect).unwrap_or_default()));
                }
                TokenKind::Symbol
                    if node.is(",") && (dialect, engine) != (Dialect::DuckDb, Dialect::DuckDb) =>
                {
                    let next = level.get(at + 1);
                    if ends_list(next.map(|next| &**next))
                        || (clause_at(level, at + 1).is_some() && !is_at(level, at + 1, &["select"]))
                    {
                        edits.replace(node.span(), " ");
                    }
                }
                TokenKind::Symbol
                    if node.is("==") && matches!(dialect, Dialect::Postgres | Dialect::Trino) =>
                {
                    edits.replace(node.span(), "=");
                }
                TokenKind::String
                    if dialect == Dialect::Spark
                        && follows(level, at, &["as"])
                        && level[0].is_any(&["select", "with"]) =>
                {
                    edits.replace(node.span(), dialect.ident(&node.value(dialect)));
                }
                TokenKind::Word if node.is("interval") => interval(&level[at + 1..], dialect, &mut edits),
                TokenKind::Word if calls && node.is_any(&["ifnull", "nvl"]) => {
                    edits.replace(node.span(), "COALESCE")
                }
                TokenKind::Word if calls && node.is("if") && dialect == Dialect::Postgres => {
                    case_for_if(node, &level[at + 1], &mut edits);
                }
                _ => {}
            }
        }
    });
    edits.apply(sql)
}

fn case_for_if(name: &Node, call: &Node, edits: &mut Edits) {
    let commas: Vec<_> = call.children.iter().filter(|node| node.is(",")).collect();
    if matches!(commas.len(), 1 | 2) {
        edits.replace(name.start..call.start + 1, "(CASE WHEN ");
        commas.iter().zip([" THEN ", " ELSE "]).for_each(|(comma, word)| edits.replace(comma.span(), word));
        edits.replace(call.end() - 1..call.end(), " END)");
    }
}

fn casts(level: Nodes, dialect: Dialect, engine: Dialect, edits: &mut Edits) {
    // The start and end of the cast just read, which the next `::` may take as its operand.
    let mut last = None;
    for (at, node) in level.iter().enumerate() {
        if node.is("(") && follows(level, at, &["cast", "try_cast"]) {
            cast(&level[at - 1..=at]).inspect(|(_, name)| data_type(name, dialect, edits));
        }
        if !node.is("::") || at == 0 {
            continue;
        }
        let end = at + 1 + type_len(&level[at + 1..]);
        data_type(&level[at + 1..end], dialect, edits);
        // On the way to DuckDB, `meaning` looks for casts in the one spelling.
        if matches!(
            (dialect, engine),
            (Dialect::Trino | Dialect::Spark, _) | (Dialect::Postgres, Dialect::DuckDb)
        ) {
            let start = last
                .filter(|(_, last_end)| *last_end == at)
                .map_or_else(|| operand_start(level, at), |(start, _)| start);
            edits.insert(
                level[start].start,
                if start > 0 && level[start - 1].end() == level[start].start { " CAST(" } else { "CAST(" },
            );
            edits.replace(node.span(), " AS ");
            edits.insert(level[end - 1].end(), ")");
            last = Some((start, end));
        }
    }
}

/// SQLMesh names `id::INT` after its column, and of the engines only Postgres does.
fn name_cast_columns(level: Nodes, engine: Dialect, edits: &mut Edits) {
    if engine == Dialect::Postgres || !level.iter().any(|node| node.is_any(&["::", "cast", "try_cast"])) {
        return;
    }
    for branch in outline::branches(level) {
        for item in Select::new(branch.nodes).items {
            if item.alias.is_none()
                && cast(unwrap(item.expression)).is_some()
                && let Some(name) = item.name_node()
            {
                edits.append(tree::span(item.nodes).end, format!(" AS {}", name.text));
            }
        }
    }
}

/// Respells the type names that `dialect` does not know, nested ones too.
pub(super) fn data_type(nodes: Nodes, dialect: Dialect, edits: &mut Edits) {
    for (at, node) in nodes.iter().enumerate() {
        data_type(&node.children, dialect, edits);
        let precision = node.is("double") && is_at(nodes, at + 1, &["precision"]);
        let next = nodes.get(at + 1 + usize::from(precision));
        let is_field = next.is_some_and(|next| next.is_name() || next.is(":"));
        if node.kind != TokenKind::Word || is_field {
            continue;
        }
        let sized = next.is_some_and(|next| next.is("("));
        let name = match (dialect, &*node.text.to_ascii_lowercase()) {
            (Dialect::DuckDb, _) => continue,
            (Dialect::Postgres, "double") if !precision => "DOUBLE PRECISION",
            (Dialect::Postgres, "string") => "TEXT",
            (Dialect::Postgres, "tinyint") => "SMALLINT",
            (Dialect::Postgres, "binary" | "varbinary" | "blob") => "BYTEA",
            (Dialect::Postgres | Dialect::Trino, "long") => "BIGINT",
            (_, "datetime") => "TIMESTAMP",
            (Dialect::Postgres, _) => continue,
            (_, "bool") => "BOOLEAN",
            (_, "int4") => "INTEGER",
            (_, "int8") => "BIGINT",
            (_, "float8") => "DOUBLE",
            (Dialect::Trino, "text" | "string") => "VARCHAR",
            (Dialect::Trino, "float" | "float4") => "REAL",
            (Dialect::Trino, "numeric") => "DECIMAL",
            (Dialect::Trino, "binary" | "blob" | "bytea") => "VARBINARY",
            (Dialect::Trino, "timestamptz") => {
                edits.insert(next.filter(|_| sized).unwrap_or(node).end(), " WITH TIME ZONE");
                "TIMESTAMP"
            }
            (Dialect::Spark, "text" | "varchar") if !sized => "STRING",
            (Dialect::Spark, "double") if precision => "DOUBLE",
            (Dialect::Spark, "timestamptz") => "TIMESTAMP",
            (Dialect::Spark, "varbinary" | "blob" | "bytea") => "BINARY",
            _ => continue,
        };
        edits.replace(tree::span(&nodes[at..=at + usize::from(precision)]), name);
    }
}

/// `nodes` follow the word INTERVAL.
fn interval(nodes: Nodes, dialect: Dialect, edits: &mut Edits) {
    // As a negative variable gives it. Of the engines, only Spark takes that without quotes.
    if let [minus, count, unit, ..] = nodes
        && dialect != Dialect::Spark
        && minus.is("-")
        && count.kind == TokenKind::Number
        && TimePart::parse(unit.text).is_some()
    {
        return edits.replace(minus.start..count.end(), format!("'-{}'", count.text));
    }
    if !matches!(dialect, Dialect::Postgres | Dialect::Trino) || is_at(nodes, 2, &["to"]) {
        return;
    }
    let (text, length) = match nodes {
        [count, unit, ..] if count.is_literal() && TimePart::parse(unit.text).is_some() => {
            (format!("{} {}", count.value(dialect), unit.text), 2)
        }
        [text, ..] if text.kind == TokenKind::String && dialect == Dialect::Trino => (text.value(dialect), 1),
        _ => return,
    };
    let Some((count, unit)) = text.split_once(' ') else { return };
    let (Ok(count), Some(part)) = (count.parse::<i32>(), TimePart::parse(unit)) else { return };
    let (count, unit) = match part {
        TimePart::Week => (i64::from(count) * 7, "DAY"),
        TimePart::Quarter => (i64::from(count) * 3, "MONTH"),
        TimePart::Microsecond | TimePart::Millisecond => return,
        _ => (count.into(), unit.trim_end_matches(['s', 'S'])),
    };
    edits.replace(tree::span(&nodes[..length]), format!("'{count}' {unit}"));
}
