//! `QUALIFY` and `* EXCLUDE`, rewritten for the engines that lack them.

use crate::analysis::{Catalog, star_expansions};
use crate::expression::{Reference, references};
use crate::outline::{self, Clause, Select};
use crate::tree::{self, Edits, Nodes, each_level, follows};
use crate::{Dialect, Error, Result};

/// None if there is nothing to rewrite. The result is still in `from`.
pub(super) fn rewrite(
    sql: &str,
    nodes: Nodes,
    from: Dialect,
    to: Dialect,
    catalog: Catalog,
) -> Result<Option<String>> {
    let words: &[&str] = if to == Dialect::DuckDb {
        &["except"]
    } else {
        &["qualify", "exclude", "except", "replace", "rename"]
    };
    if !tree::any(nodes, &|node| node.is_any(words)) {
        return Ok(None);
    }
    let mut sql = stars(sql, nodes, from, to, catalog)?;
    // One at a time, since a query that is wrapped may hold another.
    let qualified = selects(nodes).iter().filter(|select| select.has(Clause::Qualify)).count();
    for _ in 0..if to == Dialect::DuckDb { 0 } else { qualified } {
        let nodes = tree::parse(&sql, from)?;
        let Some(select) = selects(&nodes).into_iter().rfind(|select| select.has(Clause::Qualify)) else {
            break;
        };
        let wrapped = qualify(&sql, &select, from, to)?;
        drop(select);
        sql = wrapped;
    }
    Ok(Some(sql))
}

fn selects<'a>(nodes: Nodes<'a>) -> Vec<Select<'a>> {
    let mut selects = Vec::new();
    each_level(nodes, &mut |level| {
        let branches = level.split(|node| node.is(";")).flat_map(outline::branches);
        selects.extend(branches.map(|branch| Select::new(branch.nodes)));
    });
    selects
}

fn stars(sql: &str, nodes: Nodes, from: Dialect, to: Dialect, catalog: Catalog) -> Result<String> {
    let mut edits = Edits::default();
    let mut expansions = None;
    for select in selects(nodes) {
        for (item, star) in select.items.iter().filter_map(|item| Some((item, item.star()?))) {
            let only_excludes = matches!(star.modifiers, [word, names] if word.is_any(&["exclude", "except"]) && names.is("("));
            if to == Dialect::DuckDb {
                star.modifiers
                    .iter()
                    .filter(|word| word.is("except"))
                    .for_each(|word| edits.replace(word.span(), "EXCLUDE"));
                continue;
            }
            if !select.has(Clause::Qualify) && (star.modifiers.is_empty() || star.modifiers[0].is("as")) {
                continue;
            }
            let span = tree::span(item.nodes);
            let expansions = expansions.get_or_insert_with(|| star_expansions(sql, nodes, from, catalog));
            match expansions.iter().find(|(star, _)| *star == span) {
                Some((_, columns)) => edits.replace(span, columns),
                None if to == Dialect::Spark && only_excludes && !select.has(Clause::Qualify) => {
                    edits.replace(star.modifiers[0].span(), "EXCEPT");
                }
                None => {
                    let form =
                        star.modifiers.first().map_or("QUALIFY".to_owned(), |word| word.text.to_uppercase());
                    let message =
                        format!("{to} has no {form}, and the columns of this `*` are not known; list them");
                    return Err(Error::at(span.start, message));
                }
            }
        }
    }
    Ok(edits.apply(sql))
}

/// Computes the condition as one more column, and filters on it in a query around this one.
fn qualify(sql: &str, select: &Select, from: Dialect, to: Dialect) -> Result<String> {
    let (Some(head), Some(clause), Some(last), None) =
        (select.part(Clause::Select), select.part(Clause::Qualify), select.items.last(), select.distinct_on)
    else {
        return Err(Error::new(format!("{to} has no QUALIFY; filter in a query around this one")));
    };
    let mut edits = Edits::default();
    let mut names = Vec::new();
    for (index, item) in select.items.iter().enumerate() {
        names.push(item.name_node().map_or_else(|| format!("_col_{index}"), |name| name.text.to_owned()));
        if item.alias.is_none() {
            edits.insert(tree::span(item.nodes).end, format!(" AS {}", names[index]));
        }
    }
    edits.insert(
        tree::span(last.nodes).end,
        format!(", ({}) AS _qualify", without_aliases(sql, select, clause.body, from)),
    );
    let distinct = if select.distinct { "DISTINCT " } else { "" };
    let opening = head.keyword.start..select.items[0].nodes[0].start;
    edits.replace(opening, format!("SELECT {distinct}{} FROM (SELECT ", names.join(", ")));
    let window = select.part(Clause::Window).filter(|window| window.keyword.start > clause.keyword.start);
    let end = tree::span(window.unwrap_or(clause).body).end;
    let window = window.map_or("", |window| &sql[window.keyword.start..end]);
    edits.replace(clause.keyword.start..end, format!("{window}) AS _qualified WHERE _qualify"));
    // The tables' aliases are out of sight of the ORDER BY now.
    for reference in references(select.clause(Clause::Order).unwrap_or_default(), from) {
        if let Reference::Column(column) = reference
            && let Some(index) = select.items.iter().position(|item| tree::same(item.expression, column))
        {
            edits.replace(tree::span(column), &names[index]);
        }
    }
    Ok(edits.apply(sql))
}

/// The text of a condition, with the expressions that its names stand for in the SELECT list.
fn without_aliases(sql: &str, select: &Select, condition: Nodes, dialect: Dialect) -> String {
    let mut edits = Edits::default();
    for reference in references(condition, dialect) {
        let Reference::Column([name]) = reference else { continue };
        let Some(item) =
            select.items.iter().find(|item| item.alias.is_some() && item.name(dialect) == name.name(dialect))
        else {
            continue;
        };
        // In `lower(email) AS email` the name is also a column of the input, and that comes first.
        let mut shadows = false;
        each_level(item.expression, &mut |level| {
            shadows |= (0..level.len())
                .any(|at| level[at].name(dialect) == name.name(dialect) && !follows(level, at + 2, &["("]));
        });
        if !shadows {
            edits.replace(name.span(), format!("({})", &sql[tree::span(item.expression)]));
        }
    }
    edits.apply_within(sql, tree::span(condition))
}
