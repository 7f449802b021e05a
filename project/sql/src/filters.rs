//! The bounds that a query puts on one column of a table, everywhere that it reads the table.
//!
//! A filter counts only if rows outside it can have no effect on the result. It is carried down
//! through CTEs and subqueries until something that looks at other rows stops it.

use std::collections::BTreeSet;

use crate::expression::{Reference, cast, conjuncts, is_keyword, references, unwrap};
use crate::outline::{self, Clause, Input, Join, Select, SetOperator, Source, is_query};
use crate::tree::{self, Node, Nodes, is_at, list, path, path_len};
use crate::{Dialect, TableName, TokenKind, tables};

/// A CTE is followed once for each of its readers, which a small query can make very many.
const MAX_VISITS: usize = 2_000;
const MAX_NESTING: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimePart {
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
}

impl TimePart {
    pub(crate) fn parse(word: &str) -> Option<TimePart> {
        Some(match word.to_ascii_lowercase().trim_end_matches('s') {
            "microsecond" => TimePart::Microsecond,
            "millisecond" => TimePart::Millisecond,
            "second" => TimePart::Second,
            "minute" => TimePart::Minute,
            "hour" => TimePart::Hour,
            "day" => TimePart::Day,
            "week" => TimePart::Week,
            "month" => TimePart::Month,
            "quarter" => TimePart::Quarter,
            "year" => TimePart::Year,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shift {
    Add(i64, TimePart),
    Floor(TimePart),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    AtLeast,
    AtMost,
    Below,
}

/// `column comparison literal`, after the literal has been through `shifts`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bound {
    /// The column is rounded down to this before it is compared.
    pub floor: Option<TimePart>,
    pub comparison: Comparison,
    pub literal: String,
    pub shifts: Vec<Shift>,
}

/// For each time that `sql` reads a table for which `is_table` holds, the bounds on its `column`.
/// The error says why they cannot be told.
pub fn column_bounds(
    sql: &str,
    dialect: Dialect,
    is_table: &dyn Fn(&TableName) -> bool,
    column: &str,
) -> Result<Vec<Vec<Bound>>, String> {
    let nodes = tree::parse(sql, dialect).map_err(|error| error.message)?;
    let wanted = tables::find(&nodes, dialect).into_iter().filter(|table| is_table(&table.name));
    let wanted: BTreeSet<usize> = wanted.map(|table| table.span.start).collect();
    let mut walk = Walk {
        dialect,
        column,
        unseen: wanted.clone(),
        wanted,
        ctes: Vec::new(),
        visits: 0,
        nesting: 0,
        reads: Vec::new(),
    };
    walk.query(&nodes, &[])?;
    if walk.unseen.is_empty() {
        Ok(walk.reads)
    } else {
        Err("it is read in a way that is not followed".to_owned())
    }
}

#[derive(Clone, PartialEq)]
struct ColumnName {
    qualifier: Option<String>,
    name: String,
}

#[derive(Clone, PartialEq)]
struct Filter {
    column: ColumnName,
    bound: Bound,
}

struct Walk<'a> {
    dialect: Dialect,
    column: &'a str,
    /// The offsets of the references to the table.
    wanted: BTreeSet<usize>,
    unseen: BTreeSet<usize>,
    /// The CTEs in scope, and whether each keeps its body's column names.
    ctes: Vec<(String, Nodes<'a>, bool)>,
    visits: usize,
    nesting: usize,
    reads: Vec<Vec<Bound>>,
}

impl<'a> Walk<'a> {
    /// `filters` are on the query's output columns.
    fn query(&mut self, nodes: Nodes<'a>, filters: &[Filter]) -> Result<(), String> {
        (self.visits, self.nesting) = (self.visits + 1, self.nesting + 1);
        if self.visits > MAX_VISITS || self.nesting > MAX_NESTING {
            return Err("the query is too intricate to follow".to_owned());
        }
        let in_scope = self.ctes.len();
        let (with, body) = outline::with(nodes);
        for cte in &with.ctes {
            let transparent = cte.columns.is_none() && !with.recursive;
            self.ctes.push((cte.name.name(self.dialect).unwrap_or_default(), cte.body, transparent));
        }
        let branches = outline::branches(body);
        let selects: Vec<_> = branches.iter().map(|branch| Select::new(branch.nodes)).collect();
        let limited = selects.last().is_some_and(|select| select.has(Clause::Limit));
        let names = |select: &Select| {
            select.items.iter().map(|item| item.name(self.dialect)).collect::<Option<Vec<_>>>()
        };
        let lined_up = selects.len() == 1
            || selects.iter().all(|select| names(select).is_some() && names(select) == names(&selects[0]));
        let stacked = branches.iter().all(|branch| branch.operator != SetOperator::Compare);
        let filters = if lined_up && stacked && !limited { filters } else { &[] };
        for select in &selects {
            self.select(select, filters)?;
        }
        self.ctes.truncate(in_scope);
        self.nesting -= 1;
        Ok(())
    }

    fn select(&mut self, select: &Select<'a>, inherited: &[Filter]) -> Result<(), String> {
        if let Some(inner) = select.nested() {
            return self.query(inner, inherited);
        }
        let sources = outline::sources(select.clause(Clause::From).unwrap_or_default());
        let mut filters: Vec<_> =
            inherited.iter().filter_map(|filter| self.below(select, &sources, filter)).collect();
        let conditions = conjuncts(select.clause(Clause::Where).unwrap_or_default());
        let understood = sources.iter().all(|source| source.join != Join::Ordered && !source.bracketed);
        for (index, source) in sources.iter().enumerate() {
            // An ON clause drops rows of the side that its join does not preserve.
            let restricts = |(at, other): &(usize, &Source)| match other.join {
                Join::Inner => *at >= index,
                Join::Left | Join::Filter => *at == index,
                Join::Right => *at > index,
                Join::Full | Join::Ordered => false,
            };
            let joins =
                sources.iter().enumerate().filter(restricts).flat_map(|(_, other)| conjuncts(other.on));
            let conditions: Vec<_> = conditions.iter().copied().chain(joins).collect();
            let shared = filters.len();
            filters.extend(conditions.iter().flat_map(|condition| self.filters(condition)));
            let implied: Vec<_> =
                conditions.iter().flat_map(|condition| self.implied(condition, &filters)).collect();
            let qualifier = source.qualifier().and_then(|name| name.name(self.dialect));
            let plain = understood
                && source.columns.is_empty()
                && source.suffix.len() <= 2
                && !is_at(source.suffix, 1, &["("]);
            let own = filters.drain(shared..).collect::<Vec<_>>();
            let own = own.iter().chain(&filters).chain(&implied);
            let own = own.filter(|filter| {
                plain && (filter.column.qualifier.is_none() || filter.column.qualifier == qualifier)
            });
            self.source(source, &own.cloned().collect::<Vec<_>>())?;
        }
        let expressions =
            select.parts.iter().filter(|part| part.clause != Clause::From).map(|part| part.body);
        for expression in expressions.chain(sources.iter().map(|source| source.on)) {
            for reference in references(expression, self.dialect) {
                if let Reference::Query(query) = reference {
                    self.query(query, &[])?;
                }
            }
        }
        Ok(())
    }

    fn source(&mut self, source: &Source<'a>, filters: &[Filter]) -> Result<(), String> {
        match source.input {
            Input::Query(query) => self.query(query, filters),
            Input::Named(name) if self.wanted.contains(&name[0].start) => {
                self.unseen.remove(&name[0].start);
                let own = filters.iter().filter(|filter| filter.column.name == self.column);
                self.reads.push(own.map(|filter| filter.bound.clone()).collect());
                Ok(())
            }
            Input::Named(name) => {
                let name = path(name, self.dialect);
                let Some(at) = self.ctes.iter().rposition(|(cte, ..)| name.len() == 1 && *cte == name[0])
                else {
                    return Ok(());
                };
                // A CTE sees only those before it.
                let later = self.ctes.split_off(at);
                self.query(later[0].1, if later[0].2 { filters } else { &[] })?;
                self.ctes.extend(later);
                Ok(())
            }
            Input::Other(call) => {
                references(call, self.dialect).into_iter().try_for_each(|reference| match reference {
                    Reference::Query(query) => self.query(query, &[]),
                    _ => Ok(()),
                })
            }
        }
    }

    /// A filter on an output of `select`, as a filter on its input.
    fn below(&self, select: &Select, sources: &[Source], filter: &Filter) -> Option<Filter> {
        let has = |clause, words: &[&str]| {
            tree::any(select.clause(clause).unwrap_or_default(), &|node| node.is_any(words))
        };
        if select.has(Clause::Qualify)
            || select.distinct_on.is_some()
            || has(Clause::Select, &["over"])
            || has(Clause::Group, &["rollup", "cube", "sets"])
        {
            return None;
        }
        let name = &filter.column.name;
        let mut givers = select
            .items
            .iter()
            .filter(|item| item.star().is_some() || item.name(self.dialect).as_ref() == Some(name));
        let item = givers.next().filter(|_| givers.next().is_none())?;
        let Some(star) = item.star() else {
            let (column, floor) = self.column_of(item.expression)?;
            let floor = if floor.is_some() && filter.bound.floor.is_some() && floor != filter.bound.floor {
                return None;
            } else {
                floor.or(filter.bound.floor)
            };
            return Some(Filter { column, bound: Bound { floor, ..filter.bound.clone() } });
        };
        let qualifier = star.qualifier.and_then(|qualifier| qualifier.name(self.dialect));
        let certain = star.modifiers.is_empty() && (qualifier.is_some() || sources.len() == 1);
        certain.then(|| Filter {
            column: ColumnName { qualifier, name: name.clone() },
            bound: filter.bound.clone(),
        })
    }

    /// What `a = b` passes from the filters on either column to the other.
    fn implied(&self, condition: Nodes, filters: &[Filter]) -> Vec<Filter> {
        let sides = condition
            .iter()
            .position(|node| node.is("="))
            .and_then(|at| Some((self.column_of(&condition[..at])?, self.column_of(&condition[at + 1..])?)));
        let Some(((a, None), (b, None))) = sides else { return Vec::new() };
        let passed = |from: &ColumnName, to: &ColumnName| {
            let on_from = filters.iter().filter(|filter| filter.column == *from);
            on_from
                .map(|filter| Filter { column: to.clone(), bound: filter.bound.clone() })
                .collect::<Vec<_>>()
        };
        [passed(&a, &b), passed(&b, &a)].concat()
    }

    fn filters(&self, condition: Nodes) -> Vec<Filter> {
        use Comparison::{AtLeast, AtMost, Below};
        let filter = |column, comparison, value| {
            let ((column, floor), (literal, shifts)) = (self.column_of(column)?, self.time_of(value)?);
            Some(Filter { column, bound: Bound { floor, comparison, literal, shifts } })
        };
        let Some(at) =
            condition.iter().position(|node| node.is_any(&["between", "=", "==", "<", "<=", ">", ">="]))
        else {
            return Vec::new();
        };
        let (left, right) = (&condition[..at], &condition[at + 1..]);
        if condition[at].is("between") {
            let Some(and) = right.iter().position(|node| node.is("and")) else { return Vec::new() };
            let (low, high) = (&right[..and], &right[and + 1..]);
            // `x BETWEEN a AND b IS FALSE` has no bound on either side.
            if right.iter().any(|node| node.is_any(&["is", "or", "xor", "=", "<>", "!="])) {
                return Vec::new();
            }
            return [filter(left, AtLeast, low), filter(left, AtMost, high)].into_iter().flatten().collect();
        }
        let (forward, backward): (&[_], &[_]) = match condition[at].text {
            "<" => (&[Below], &[AtLeast]),
            "<=" => (&[AtMost], &[AtLeast]),
            ">" => (&[AtLeast], &[Below]),
            ">=" => (&[AtLeast], &[AtMost]),
            _ => (&[AtLeast, AtMost], &[AtLeast, AtMost]),
        };
        let forward = forward.iter().map(|&comparison| filter(left, comparison, right));
        forward.chain(backward.iter().map(|&comparison| filter(right, comparison, left))).flatten().collect()
    }

    /// A column, perhaps cast or truncated.
    fn column_of(&self, nodes: Nodes) -> Option<(ColumnName, Option<TimePart>)> {
        let (mut nodes, mut floor) = (unwrap(nodes), None);
        while let Some((operand, part)) = self.rounding(nodes) {
            if part.is_some() && floor.is_some() && part != floor {
                return None;
            }
            (nodes, floor) = (unwrap(operand), floor.or(part));
        }
        let mut parts = path(nodes, self.dialect);
        let name = parts.pop().filter(|_| path_len(nodes) == nodes.len() && !is_keyword(&nodes[0]))?;
        Some((ColumnName { qualifier: parts.pop(), name }, floor))
    }

    /// The operand of a cast or function that keeps a time as it is, or rounds it down.
    fn rounding<'n>(&self, nodes: Nodes<'n>) -> Option<(Nodes<'n>, Option<TimePart>)> {
        if let Some((operand, data_type)) = cast(nodes) {
            let zoned_or_not =
                data_type.first()?.is_any(&["timestamp", "timestamptz", "timestamp_ntz", "datetime"]);
            let is_date = data_type.len() == 1 && data_type[0].is("date");
            return (zoned_or_not || is_date).then_some((operand, is_date.then_some(TimePart::Day)));
        }
        let (name, arguments) = call(nodes)?;
        match arguments[..] {
            [operand] if name.is_any(&["date", "to_date"]) => Some((operand, Some(TimePart::Day))),
            [[unit], operand] if name.is("date_trunc") => {
                Some((operand, Some(TimePart::parse(&unit.value(self.dialect))?)))
            }
            _ => None,
        }
    }

    /// A string literal and the fixed steps that are applied to it.
    fn time_of(&self, nodes: Nodes) -> Option<(String, Vec<Shift>)> {
        let (mut nodes, mut shifts) = (unwrap(nodes), Vec::new());
        loop {
            let is_sign = |at: usize| nodes[at].is_any(&["+", "-"]) && !nodes[at - 1].is("interval");
            let (operand, shift) = if let Some(at) = (1..nodes.len()).rev().find(|&at| is_sign(at)) {
                let (count, part) = self.interval(&nodes[at + 1..])?;
                (&nodes[..at], Some(Shift::Add(if nodes[at].is("-") { -count } else { count }, part)))
            } else if let Some((operand, part)) = self.rounding(nodes) {
                (operand, part.map(Shift::Floor))
            } else if let Some((name, arguments)) = call(nodes) {
                let sign = if name.is("date_sub") { -1 } else { 1 };
                let (operand, (count, part)) = match arguments[..] {
                    [operand, count] if name.is("add_months") => {
                        (operand, (integer(count)?, TimePart::Month))
                    }
                    [operand, count] if name.is_any(&["date_add", "date_sub"]) => {
                        (operand, self.interval(count)?)
                    }
                    [[unit], count, operand] if name.is_any(&["date_add", "dateadd", "timestampadd"]) => {
                        (operand, (integer(count)?, TimePart::parse(&unit.value(self.dialect))?))
                    }
                    _ => return None,
                };
                (operand, Some(Shift::Add(sign * count, part)))
            } else {
                let (literal, prefix) =
                    nodes.split_last().filter(|(last, _)| last.kind == TokenKind::String)?;
                let types =
                    ["date", "timestamp", "timestamptz", "timestamp_ntz", "with", "without", "time", "zone"];
                shifts.extend(is_at(prefix, 0, &["date"]).then_some(Shift::Floor(TimePart::Day)));
                shifts.reverse();
                return prefix
                    .iter()
                    .all(|word| word.is_any(&types))
                    .then(|| (literal.value(self.dialect), shifts));
            };
            shifts.extend(shift);
            nodes = unwrap(operand);
        }
    }

    /// `INTERVAL 7 DAY`, `INTERVAL '7' DAY`, `INTERVAL '7 days'`, or a bare number of days.
    fn interval(&self, nodes: Nodes) -> Option<(i64, TimePart)> {
        let nodes = unwrap(nodes);
        let text = match nodes {
            [word, text] if word.is("interval") => text.value(self.dialect),
            [text, cast, word] if word.is("interval") && cast.is("::") => text.value(self.dialect),
            [word, count, unit] if word.is("interval") && count.kind == TokenKind::String => {
                format!("{} {}", count.value(self.dialect), unit.text)
            }
            [word, count @ .., unit] if word.is("interval") => format!("{} {}", integer(count)?, unit.text),
            _ => return Some((integer(nodes)?, TimePart::Day)),
        };
        let (count, unit) = text.trim().split_once(' ')?;
        Some((count.parse::<i32>().ok()?.into(), TimePart::parse(unit.trim())?))
    }
}

fn call<'n>(nodes: Nodes<'n>) -> Option<(&'n Node<'n>, Vec<Nodes<'n>>)> {
    let [name, arguments] = nodes else { return None };
    (name.is_name() && arguments.is("(") && !is_query(&arguments.children))
        .then(|| (name, list(&arguments.children).collect()))
}

fn integer(nodes: Nodes) -> Option<i64> {
    match unwrap(nodes) {
        [number] => number.text.parse::<i32>().ok().map(i64::from),
        [minus, number] if minus.is("-") => integer(std::slice::from_ref(number)).map(|number| -number),
        _ => None,
    }
}
