//! The outline of a query: its CTEs, branches, clauses, output list and FROM sources.
//!
//! It reads one level of brackets at a time and leaves expressions as nodes, so syntax that it has
//! never met passes through unharmed. Judging whether the SQL is valid is left to the engine.

mod from;

pub(crate) use self::from::{Input, Join, Source, sources};
use crate::expression::{is_keyword, strip_casts};
use crate::tree::{Node, Nodes, follows, is_at, list, path_len};
use crate::{Dialect, TokenKind};

const SET_OPERATORS: [&str; 4] = ["union", "intersect", "except", "minus"];

/// Whether the contents of a bracket are a query.
pub(crate) fn is_query(nodes: Nodes) -> bool {
    match nodes {
        [first, ..] if first.is_any(&["select", "with", "from"]) => true,
        [first, second, ..] if first.is_any(&["values", "table", "pivot", "unpivot"]) => {
            second.is("(") || second.is_literal() || (second.is_name() && !is_keyword(second))
        }
        [first] => first.is("(") && is_query(&first.children),
        [first, second, ..] => {
            (second.is_any(&SET_OPERATORS) || second.is_any(&["order", "limit"])) && is_query(&first.children)
        }
        [] => false,
    }
}

pub(crate) struct Cte<'a> {
    pub name: &'a Node<'a>,
    pub columns: Option<&'a Node<'a>>,
    pub body: Nodes<'a>,
}

#[derive(Default)]
pub(crate) struct With<'a> {
    pub recursive: bool,
    pub ctes: Vec<Cte<'a>>,
}

/// Takes a leading WITH clause off `nodes`.
pub(crate) fn with<'a>(nodes: Nodes<'a>) -> (With<'a>, Nodes<'a>) {
    let mut with = With { recursive: is_at(nodes, 1, &["recursive"]), ctes: Vec::new() };
    if !is_at(nodes, 0, &["with"]) {
        return (with, nodes);
    }
    let mut rest = &nodes[1 + usize::from(with.recursive)..];
    while let Some(name) = rest.first().filter(|name| name.is_name() && !name.is_any(&["select", "from"])) {
        let body =
            (1..rest.len().min(9)).find(|&at| rest[at].is("(") && follows(rest, at, &["as", "materialized"]));
        let Some(body) = body else { break };
        let columns = Some(&rest[1]).filter(|node| node.is("("));
        with.ctes.push(Cte { name, columns, body: &rest[body].children });
        rest = &rest[body + 1..];
        if !is_at(rest, 0, &[","]) {
            break;
        }
        rest = &rest[1..];
    }
    let rest = if with.ctes.is_empty() { nodes } else { rest };
    (with, rest)
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SetOperator {
    UnionAll,
    Union,
    /// INTERSECT or EXCEPT.
    Compare,
}

/// One operand of a set operation, with the operator before it.
pub(crate) struct Branch<'a> {
    pub operator: SetOperator,
    pub by_name: bool,
    pub nodes: Nodes<'a>,
}

/// The operands of a query without its WITH. The last one holds the ORDER BY and LIMIT of all.
pub(crate) fn branches<'a>(nodes: Nodes<'a>) -> Vec<Branch<'a>> {
    let mut branches = Vec::new();
    let (mut operator, mut by_name, mut start) = (SetOperator::UnionAll, false, 0);
    for (at, node) in nodes.iter().enumerate() {
        if at < start || !is_set_operator(nodes, at) {
            continue;
        }
        branches.push(Branch { operator, by_name, nodes: &nodes[start..at] });
        let words = nodes[at + 1..].iter().take_while(|word| word.is_any(&["all", "distinct", "by", "name"]));
        start = at + 1 + words.count();
        by_name = nodes[start - 1].is("name");
        operator = match (node.is("union"), is_at(nodes, at + 1, &["all"])) {
            (true, true) => SetOperator::UnionAll,
            (true, false) => SetOperator::Union,
            (false, _) => SetOperator::Compare,
        };
    }
    branches.push(Branch { operator, by_name, nodes: &nodes[start..] });
    branches
}

fn is_set_operator(nodes: Nodes, at: usize) -> bool {
    nodes[at].is_any(&SET_OPERATORS)
        && !follows(nodes, at, &[".", "as"])
        && nodes.get(at + 1).is_some_and(|next| {
            next.is_any(&["all", "distinct", "by", "select", "values", "table"])
                || (next.is("from") && !nodes[at].is("minus"))
                || (next.is("(") && is_query(&next.children))
        })
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Clause {
    Select,
    From,
    Where,
    Group,
    Having,
    Window,
    Qualify,
    Order,
    /// LIMIT, OFFSET, FETCH or USING SAMPLE: something that keeps only some rows.
    Limit,
    Other,
}

/// The clause that starts at `at`, and how many words name it.
pub(crate) fn clause_at(nodes: Nodes, at: usize) -> Option<(Clause, usize)> {
    let node = &nodes[at];
    if node.kind != TokenKind::Word || follows(nodes, at, &["."]) {
        return None;
    }
    let next_is = |words| is_at(nodes, at + 1, words);
    // Some engines allow columns named `limit`, `offset` and `qualify`.
    let has_operand = || {
        let operand = |next: &Node| {
            next.kind == TokenKind::Number
                || next.is_any(&["(", "not", "case", "all"])
                || (next.is_name() && !is_keyword(next))
        };
        !follows(nodes, at, &["as", "with"]) && nodes.get(at + 1).is_some_and(operand)
    };
    let compares = || follows(nodes, at, &["distinct"]) && follows(nodes, at - 1, &["is", "not"]);
    Some(match node.text.len() {
        4 if node.is("from") && !compares() => (Clause::From, 1),
        5 if node.is("where") => (Clause::Where, 1),
        5 if node.is("group") && next_is(&["by"]) => (Clause::Group, 2),
        5 if node.is("order") && next_is(&["by"]) => (Clause::Order, 2),
        5 if node.is("fetch") && next_is(&["first", "next"]) => (Clause::Limit, 1),
        5 if node.is("using") && next_is(&["sample"]) => (Clause::Limit, 2),
        6 if node.is("select") => (Clause::Select, 1),
        6 if node.is("having") => (Clause::Having, 1),
        6 if node.is("window") && is_at(nodes, at + 2, &["as"]) => (Clause::Window, 1),
        5 | 6 if node.is_any(&["limit", "offset"]) && has_operand() => (Clause::Limit, 1),
        7 if node.is("qualify") && has_operand() => (Clause::Qualify, 1),
        _ if node.is_any(&["cluster", "distribute", "sort"]) && next_is(&["by"]) => (Clause::Other, 2),
        _ if node.is("returning") => (Clause::Other, 1),
        _ => return None,
    })
}

pub(crate) struct Part<'a> {
    pub clause: Clause,
    pub keyword: &'a Node<'a>,
    pub body: Nodes<'a>,
}

/// One branch of a query, cut into clauses.
pub(crate) struct Select<'a> {
    /// What comes before any clause: a query in brackets, VALUES, or something not understood.
    pub head: Nodes<'a>,
    pub parts: Vec<Part<'a>>,
    pub distinct: bool,
    pub distinct_on: Option<Nodes<'a>>,
    pub items: Vec<Item<'a>>,
}

impl<'a> Select<'a> {
    pub fn new(nodes: Nodes<'a>) -> Select<'a> {
        let starts: Vec<_> = (0..nodes.len()).filter_map(|at| Some((at, clause_at(nodes, at)?))).collect();
        let end_of = |index: usize| starts.get(index).map_or(nodes.len(), |(at, _)| *at);
        let parts = starts.iter().enumerate().map(|(index, &(at, (clause, words)))| Part {
            clause,
            keyword: &nodes[at],
            body: nodes.get(at + words..end_of(index + 1)).unwrap_or_default(),
        });
        let (head, parts) = (&nodes[..end_of(0)], parts.collect());
        let mut select = Select { head, parts, distinct: false, distinct_on: None, items: Vec::new() };
        let outputs = match select.clause(Clause::Select).unwrap_or_default() {
            [distinct, on, keys, rest @ ..] if distinct.is("distinct") && on.is("on") => {
                select.distinct_on = Some(&keys.children);
                rest
            }
            [first, rest @ ..] if first.is_any(&["distinct", "all"]) => {
                select.distinct = first.is("distinct");
                rest
            }
            outputs => outputs,
        };
        select.items = list(outputs).map(Item::new).collect();
        select
    }

    pub fn part(&self, clause: Clause) -> Option<&Part<'a>> {
        self.parts.iter().find(|part| part.clause == clause)
    }

    pub fn clause(&self, clause: Clause) -> Option<Nodes<'a>> {
        self.part(clause).map(|part| part.body)
    }

    pub fn has(&self, clause: Clause) -> bool {
        self.part(clause).is_some()
    }

    /// The query inside, when the branch is one in brackets.
    pub fn nested(&self) -> Option<Nodes<'a>> {
        if let [group] = self.head { group.is("(").then_some(&group.children) } else { None }
    }

    pub fn has_star(&self) -> bool {
        !self.has(Clause::Select) || self.items.iter().any(|item| item.star().is_some())
    }
}

/// A member of a SELECT list.
pub(crate) struct Item<'a> {
    pub nodes: Nodes<'a>,
    pub expression: Nodes<'a>,
    pub alias: Option<&'a Node<'a>>,
}

pub(crate) struct Star<'a> {
    pub qualifier: Option<&'a Node<'a>>,
    /// EXCLUDE, REPLACE and the like.
    pub modifiers: Nodes<'a>,
}

impl<'a> Item<'a> {
    pub fn new(nodes: Nodes<'a>) -> Item<'a> {
        let (expression, alias) = match nodes {
            _ if star(nodes).is_some() => (nodes, None),
            [expression @ .., word, alias] if word.is("as") && !alias.is_group() => (expression, Some(alias)),
            [alias, colon, expression @ ..] if alias.is_name() && colon.is(":") => (expression, Some(alias)),
            [.., _, alias] if has_bare_alias(nodes) => (&nodes[..nodes.len() - 1], Some(alias)),
            _ => (nodes, None),
        };
        Item { nodes, expression, alias }
    }

    pub fn star(&self) -> Option<Star<'a>> {
        star(self.nodes)
    }

    /// The node that names the output: the alias, or the column itself under any casts.
    pub fn name_node(&self) -> Option<&'a Node<'a>> {
        self.alias.or_else(|| {
            let column = strip_casts(self.expression).0;
            column
                .last()
                .filter(|last| path_len(column) == column.len() && (column.len() > 1 || !is_keyword(last)))
        })
    }

    pub fn name(&self, dialect: Dialect) -> Option<String> {
        self.name_node().map(|node| node.name(dialect).unwrap_or_else(|| node.value(dialect)))
    }
}

fn star<'a>(nodes: Nodes<'a>) -> Option<Star<'a>> {
    let length = path_len(nodes);
    let at = if length > 0 && is_at(nodes, length, &["."]) { length + 1 } else { 0 };
    is_at(nodes, at, &["*"])
        .then(|| Star { qualifier: at.checked_sub(2).map(|at| &nodes[at]), modifiers: &nodes[at + 1..] })
}

fn has_bare_alias(nodes: Nodes) -> bool {
    let [.., before, last] = nodes else { return false };
    let ends_operand = before.is_group()
        || before.is_literal()
        || before.is_any(&["end", "null", "true", "false", "current_date", "current_timestamp"])
        || (before.is_name() && !is_keyword(before) && !before.is_any(&["over", "collate"]));
    let ends_type = (last.is("zone") && before.is("time")) || last.is_any(&["precision", "varying"]);
    let is_unit = (3..=4).any(|back| nodes.len() >= back && nodes[nodes.len() - back].is("interval"))
        && !before.is_name()
        && crate::filters::TimePart::parse(last.text).is_some();
    let names_zone = before.is("zone")
        && follows(nodes, nodes.len() - 2, &["time"])
        && nodes.len() > 3
        && nodes[nodes.len() - 4].is("at");
    last.is_name() && !is_keyword(last) && ends_operand && !(ends_type || is_unit || names_zone)
}
