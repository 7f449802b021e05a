//! Whether a change to a query only adds output columns, so that what reads it need not be rebuilt.

use crate::expression::{Reference, references};
use crate::outline::{self, Clause, Item, Select, SetOperator, is_query};
use crate::tree::{self, Node, Nodes, each_level, follows, is_at, list, path_len, same, same_token};
use crate::{Dialect, TokenKind};

/// True only if `new` gives the rows and values that `old` gave, with or without further columns.
pub fn only_adds_columns(old: &str, new: &str, dialect: Dialect) -> bool {
    let (Ok(old), Ok(new)) = (tree::parse(old, dialect), tree::parse(new, dialect)) else { return false };
    let comparison = Comparison { dialect, old: &old, takes_whole_rows: takes_whole_rows(&new, dialect) };
    is_query(&old) && comparison.query(&old, &new, Place::Result)
}

/// Whether an expression in a SELECT list can turn one row into several, or none.
pub(crate) fn multiplies_rows(nodes: Nodes) -> bool {
    const NAMES: [&str; 5] = ["inline", "inline_outer", "stack", "unlist", "regexp_matches"];
    const PIECES: [&str; 8] =
        ["unnest", "explode", "generate_s", "_to_table", "_elements", "_each", "object_keys", "_recordset"];
    nodes.iter().enumerate().any(|(at, node)| {
        let called = || {
            let name = nodes[at - 1].text.to_ascii_lowercase();
            NAMES.contains(&&*name)
                || name == "jsonb_path_query"
                || PIECES.iter().any(|piece| name.contains(piece))
        };
        node.is_group()
            && !is_query(&node.children)
            && ((at > 0 && called()) || multiplies_rows(&node.children))
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Result,
    /// A CTE, or a query in FROM.
    Source,
}

struct Comparison<'a> {
    dialect: Dialect,
    old: Nodes<'a>,
    takes_whole_rows: bool,
}

impl Comparison<'_> {
    fn query(&self, old: Nodes, new: Nodes, place: Place) -> bool {
        let ((old_with, old), (new_with, new)) = (outline::with(old), outline::with(new));
        let ctes_hold = old_with.recursive == new_with.recursive
            && old_with.ctes.len() == new_with.ctes.len()
            && old_with.ctes.iter().zip(&new_with.ctes).all(|(old, new)| {
                same_token(old.name, new.name)
                    && match (old.columns, new.columns) {
                        (None, None) => self.query(old.body, new.body, Place::Source),
                        (Some(a), Some(b)) => same(&a.children, &b.children) && same(old.body, new.body),
                        _ => false,
                    }
            });
        let (old, new) = (outline::branches(old), outline::branches(new));
        if !ctes_hold || old.len() != new.len() {
            return false;
        }
        let paired_by_position = new.len() > 1;
        let mut expected = None;
        old.iter().zip(&new).all(|(a, b)| {
            let (before, after) = (Select::new(a.nodes), Select::new(b.nodes));
            let Some(added) = self.select(&before, &after, place) else { return false };
            let stacks = new.iter().all(|branch| branch.operator == SetOperator::UnionAll);
            (a.operator, a.by_name) == (b.operator, b.by_name)
                && (!paired_by_position || added.is_empty() || (stacks && !after.has_star()))
                && (!paired_by_position || same(before.head, after.head))
                && *expected.get_or_insert_with(|| added.clone()) == added
        })
    }

    /// The positions of the added items, if nothing else differs and they are harmless.
    fn select(&self, old: &Select, new: &Select, place: Place) -> Option<Vec<usize>> {
        let heads_hold = match (old.nested(), new.nested()) {
            (Some(old_query), Some(new_query)) if new.parts.is_empty() => {
                self.query(old_query, new_query, place)
            }
            _ => same(old.head, new.head),
        };
        let clauses_hold = old.parts.len() == new.parts.len()
            && old.parts.iter().zip(&new.parts).all(|(a, b)| {
                a.clause == b.clause
                    && match a.clause {
                        Clause::Select => true,
                        Clause::From => self.sources(a.body, b.body),
                        Clause::Limit | Clause::Other => {
                            same_token(a.keyword, b.keyword) && same(a.body, b.body)
                        }
                        _ => same_list(a.body, b.body),
                    }
            });
        let distinct_holds = old.distinct == new.distinct
            && same(old.distinct_on.unwrap_or_default(), new.distinct_on.unwrap_or_default());
        let mut kept = old.items.iter().peekable();
        let mut is_added = |item: &Item| kept.next_if(|old| self.same_item(old, item)).is_none();
        let added: Vec<_> = (0..new.items.len()).filter(|&at| is_added(&new.items[at])).collect();
        let holds = heads_hold && clauses_hold && distinct_holds && kept.next().is_none();
        (holds && added.iter().all(|&at| self.is_harmless(old, &new.items[at], at, place))).then_some(added)
    }

    fn same_item(&self, old: &Item, new: &Item) -> bool {
        same(old.expression, new.expression) && old.name(self.dialect) == new.name(self.dialect)
    }

    fn sources(&self, old: Nodes, new: Nodes) -> bool {
        old.len() == new.len()
            && old.iter().zip(new).enumerate().all(|(at, (a, b))| {
                let is_source = (at == 0 || follows(old, at, &["join", ","])) && is_query(&a.children);
                same_token(a, b)
                    && if is_source {
                        self.query(&a.children, &b.children, Place::Source)
                    } else {
                        same(&a.children, &b.children)
                    }
            })
    }

    fn is_harmless(&self, select: &Select, item: &Item, position: usize, place: Place) -> bool {
        let keys = || {
            let clauses =
                [Clause::Group, Clause::Order].into_iter().filter_map(|clause| select.clause(clause));
            clauses.chain(select.distinct_on)
        };
        let shifts =
            |node: &Node| node.is("all") || node.text.parse::<usize>().is_ok_and(|key| key > position);
        let moves_a_key = keys().any(|keys| names_positions(keys, &shifts));
        // With only constants beside it, an aggregate turns all rows into one.
        let may_aggregate = !select.has(Clause::Group)
            && select.has(Clause::From)
            && !select.has_star()
            && item.expression.iter().any(|node| node.is("("))
            && select.items.iter().all(|old| {
                references(old.expression, self.dialect).is_empty()
                    && !old.expression.iter().any(Node::is_group)
            });
        let name = item.name(self.dialect);
        let is_plain = path_len(item.nodes) == item.nodes.len() && place == Place::Result;
        let is_taken = select.items.iter().any(|old| name.is_some() && old.name(self.dialect) == name);
        let captures = !is_plain && name.as_ref().is_some_and(|name| self.may_capture(select, name, place));
        !(select.distinct
            || moves_a_key
            || may_aggregate
            || is_taken
            || captures
            || item.star().is_some()
            || multiplies_rows(item.expression)
            || (place == Place::Source && self.takes_whole_rows))
    }

    /// Whether an unqualified name in the old query could now mean the new column.
    fn may_capture(&self, select: &Select, name: &str, place: Place) -> bool {
        let mut found = false;
        let mut search = |level: Nodes| {
            let is_use = |at: usize| {
                !follows(level, at, &["."]) && level[at].name(self.dialect).as_deref() == Some(name)
            };
            found |= (0..level.len()).any(is_use);
        };
        match place {
            Place::Source => each_level(self.old, &mut search),
            Place::Result => select
                .parts
                .iter()
                .filter(|part| part.clause != Clause::From)
                .for_each(|part| each_level(part.body, &mut search)),
        }
        found
    }
}

fn same_list(a: Nodes, b: Nodes) -> bool {
    let trimmed = |nodes: Nodes| nodes.len() - usize::from(nodes.last().is_some_and(|last| last.is(",")));
    same(&a[..trimmed(a)], &b[..trimmed(b)])
}

/// Whether a GROUP BY or ORDER BY has a key, perhaps inside ROLLUP, that is a position and passes `test`.
fn names_positions(keys: Nodes, test: &impl Fn(&Node) -> bool) -> bool {
    list(keys).any(|key| {
        let groups = key[0].is_any(&["(", "rollup", "cube", "grouping"]);
        test(&key[0]) || (groups && key.iter().any(|node| names_positions(&node.children, test)))
    })
}

/// Whether anything in the query depends on how many columns a source has.
fn takes_whole_rows(nodes: Nodes, dialect: Dialect) -> bool {
    let mut found =
        tree::any(nodes, &|node| node.is_any(&["natural", "pivot", "unpivot", "columns", "table", "#"]));
    each_level(nodes, &mut |level| {
        if !is_query(level) {
            // A star as an argument, but for `count(*)`, is a whole row.
            let mut calls = level.windows(2).filter(|pair| !pair[0].is("count"));
            found |= calls.any(|pair| is_at(&pair[1].children, 0, &["*"]))
                || level.last().is_some_and(|last| last.is("*") && level.len() > 1);
            return;
        }
        let (with, body) = outline::with(level);
        found |= with.ctes.iter().any(|cte| cte.columns.is_some());
        let branches = outline::branches(body);
        for branch in &branches {
            let select = Select::new(branch.nodes);
            let sources = outline::sources(select.clause(Clause::From).unwrap_or_default());
            let by_position = |clause| {
                let is_position = |node: &Node| node.is("all") || node.kind == TokenKind::Number;
                select.clause(clause).is_some_and(|keys| names_positions(keys, &is_position))
            };
            let compares_rows = select.distinct
                || branches.len() > 1
                || by_position(Clause::Group)
                || by_position(Clause::Order);
            let is_row = |reference: &Reference| match reference {
                Reference::Column([name]) => sources
                    .iter()
                    .any(|source| source.qualifier().is_some_and(|alias| same_token(alias, name))),
                _ => false,
            };
            let mut expressions = select.parts.iter().filter(|part| part.clause != Clause::From);
            found |= (select.has_star() && compares_rows)
                || sources.iter().any(|source| !source.columns.is_empty())
                || select.items.iter().any(|item| {
                    item.star().is_none()
                        && item
                            .expression
                            .windows(2)
                            .any(|pair| !pair[0].is("count") && is_at(&pair[1].children, 0, &["*"]))
                })
                || expressions.any(|part| references(part.body, dialect).iter().any(is_row));
        }
    });
    found
}
