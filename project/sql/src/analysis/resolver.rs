//! The walk through a query that carries each column's inputs from its tables to its result.

use std::ops::Range;

use super::scope::{Scope, column, combine, renamed, whole_row};
use super::{Catalog, Inputs, Output};
use crate::expression::{Reference, references, strip_casts};
use crate::outline::{self, Clause, Input, Item, Join, Select, SetOperator, Source, Star};
use crate::tree::{self, Nodes, is_at, list, names, path, path_len};
use crate::{Dialect, TableName, TokenKind, tokenize};

/// Stars over self-joins double the columns at each step, so a short query can have any number.
const MAX_COLUMNS: usize = 10_000;

pub(super) struct Resolver<'r> {
    sql: &'r str,
    dialect: Dialect,
    catalog: Catalog<'r>,
    ctes: Vec<(String, Vec<Output>)>,
    pub rows: Inputs,
    pub expansions: Option<Vec<(Range<usize>, String)>>,
}

impl<'r> Resolver<'r> {
    pub fn new(sql: &'r str, dialect: Dialect, catalog: Catalog<'r>) -> Resolver<'r> {
        Resolver { sql, dialect, catalog, ctes: Vec::new(), rows: Inputs::default(), expansions: None }
    }

    pub fn query(&mut self, nodes: Nodes, outer: Option<&Scope>, outermost: bool) -> Vec<Output> {
        let in_scope = self.ctes.len();
        let (with, body) = outline::with(nodes);
        for cte in &with.ctes {
            let name = cte.name.name(self.dialect).unwrap_or_default();
            let columns = cte.columns.map(|columns| names(columns, self.dialect)).unwrap_or_default();
            let branches = outline::branches(cte.body);
            let recurs = with.recursive && branches.len() > 1;
            let first = if recurs { branches[0].nodes } else { cte.body };
            let outputs = renamed(self.query(first, outer, false), &columns);
            self.ctes.push((name, outputs));
            // Each round lets a column's inputs travel once more around the recursion.
            for _ in 0..if recurs && in_scope < 8 { 2 } else { usize::from(recurs) } {
                let outputs = renamed(self.query(cte.body, outer, false), &columns);
                let last = self.ctes.len() - 1;
                self.ctes[last].1 = outputs;
            }
        }
        let mut outputs = Vec::new();
        let branches = outline::branches(body);
        for (index, branch) in branches.iter().enumerate() {
            let next = self.select(branch.nodes, outer, outermost && index == 0, branches.len() > 1);
            if index == 0 {
                outputs = next;
                continue;
            }
            combine(&mut outputs, next, branch.by_name);
            self.rows.mix((branch.operator as u8, branch.by_name));
            if branch.operator != SetOperator::UnionAll {
                self.rows.add(&whole_row(&outputs).inputs);
            }
        }
        self.ctes.truncate(in_scope);
        outputs
    }

    fn select(&mut self, nodes: Nodes, outer: Option<&Scope>, outermost: bool, in_set: bool) -> Vec<Output> {
        let select = Select::new(nodes);
        let (sources, visible, merged, aliases, windows) = Default::default();
        let mut scope = Scope { outer, sources, visible, merged, aliases, windows };
        if let Some(inner) = select.nested() {
            select.parts.iter().for_each(|part| self.rows.mix_text(part.body));
            return self.query(inner, outer, outermost);
        }
        match select.head {
            [] => {}
            [word, rows @ ..] if word.is("values") => return self.values(rows, &scope),
            [word, name @ ..] if word.is("table") => return self.table(path(name, self.dialect)),
            _ => return vec![self.opaque(nodes, "the columns of a PIVOT are not followed")],
        }
        for source in outline::sources(select.clause(Clause::From).unwrap_or_default()) {
            self.join(&source, &mut scope);
        }
        for window in list(select.clause(Clause::Window).unwrap_or_default()) {
            scope
                .windows
                .extend(window[0].name(self.dialect).map(|name| (name, &window[window.len() - 1..])));
        }
        let mut outputs = Vec::new();
        if !select.has(Clause::Select) {
            outputs.extend(scope.visible.iter().map(|&at| scope.at(at).clone()));
        }
        for item in &select.items {
            if outputs.len() > MAX_COLUMNS {
                break;
            }
            if let Some(star) = item.star() {
                outputs.extend(self.star(item, &star, &scope));
                continue;
            }
            let mut output = self.item(item, &scope);
            output.comment = if outermost { comment(self.sql, nodes, item, self.dialect) } else { None };
            if item.alias.is_some() {
                scope.aliases.push(output.clone());
            }
            outputs.push(output);
        }
        if outputs.len() > MAX_COLUMNS {
            return vec![self.opaque(nodes, "a query has more than 10,000 columns")];
        }
        self.row_inputs(&select, &outputs, &scope, in_set);
        outputs
    }

    fn row_inputs(&mut self, select: &Select, outputs: &[Output], scope: &Scope, in_set: bool) {
        let limited = select.has(Clause::Limit) || select.distinct_on.is_some();
        let parts = select.parts.iter().filter(|part| match part.clause {
            Clause::Select | Clause::From | Clause::Window | Clause::Other => false,
            Clause::Order => limited && !in_set,
            _ => true,
        });
        for body in parts.map(|part| part.body).chain(select.distinct_on) {
            let inputs = self.expression(body, scope);
            self.rows.add(&inputs);
            for key in list(body) {
                let position =
                    key[0].text.parse::<usize>().ok().filter(|_| key.len() == 1 || key[1].is_name());
                if let Some(output) = position.and_then(|position| outputs.get(position.checked_sub(1)?)) {
                    self.rows.add(&output.inputs);
                }
            }
        }
        if select.distinct || select.clause(Clause::Group).is_some_and(|keys| is_at(keys, 0, &["all"])) {
            self.rows.add(&whole_row(outputs).inputs);
        }
    }

    fn values(&mut self, rows: Nodes, scope: &Scope) -> Vec<Output> {
        let mut outputs: Vec<Output> = Vec::new();
        for row in list(rows) {
            let cells = if row[0].is("(") { &row[0].children } else { row };
            for (index, cell) in list(cells).enumerate() {
                outputs.resize_with(outputs.len().max(index + 1), Output::default);
                outputs[index].inputs.add(&self.expression(cell, scope));
            }
        }
        outputs
    }

    fn table(&mut self, parts: Vec<String>) -> Vec<Output> {
        if let [name] = &parts[..]
            && let Some((_, outputs)) = self.ctes.iter().rev().find(|(cte, _)| cte == name)
        {
            return outputs.clone();
        }
        let Some(table) = TableName::from_parts(parts) else {
            return vec![Output::star(Inputs::doubt("a table's name has more than three parts".to_owned()))];
        };
        let output = |name: String| match Inputs::column(&table, &name) {
            inputs if name == "*" => Output::star(inputs),
            inputs => Output { inputs, name: Some(name), ..Output::default() },
        };
        (self.catalog)(&table).unwrap_or_else(|| vec!["*".to_owned()]).into_iter().map(output).collect()
    }

    /// Columns that may come from anything that `nodes` read.
    fn opaque(&mut self, nodes: Nodes, why: &str) -> Output {
        let mut inputs = Inputs::doubt(why.to_owned());
        inputs.mix_text(nodes);
        for table in crate::tables::find(nodes, self.dialect) {
            inputs.add(&whole_row(&self.table(table.name.parts().map(str::to_owned).collect())).inputs);
        }
        self.rows.add(&inputs);
        Output::star(inputs)
    }

    fn join(&mut self, source: &Source, scope: &mut Scope) {
        let columns: Vec<_> = source.columns.iter().filter_map(|column| column.name(self.dialect)).collect();
        let mut outputs = match source.input {
            Input::Named(name) => {
                self.rows.mix_text(name);
                self.table(source.path(self.dialect))
            }
            Input::Query(query) => self.query(query, Some(scope), false),
            Input::Other(call) => {
                let mut inputs = self.expression(call, scope);
                self.rows.add(&inputs);
                let expression = Some(self.sql[tree::span(call)].to_owned());
                if columns.is_empty() && inputs.origins.is_empty() {
                    inputs.doubts.insert(format!("the columns of {} are not known", call[0].text));
                }
                vec![
                    Output { is_star: columns.is_empty(), inputs, expression, ..Output::default() };
                    columns.len().max(1)
                ]
            }
        };
        self.rows.mix((source.join as u8, source.natural));
        self.rows.mix_text(source.suffix);
        if source.is_reshaped() {
            let mut inputs = whole_row(&outputs).inputs;
            self.rows.add(&inputs);
            inputs.doubts.insert("the columns of a PIVOT are not followed".to_owned());
            let kept = |output: &Output| {
                !output.is_star && !tree::any(source.suffix, &|node| node.name(self.dialect) == output.name)
            };
            outputs.retain(kept);
            outputs.push(Output::star(inputs));
        }
        let outputs = renamed(outputs, &columns);
        let mut shared = source.using.map(|columns| names(columns, self.dialect)).unwrap_or_default();
        if source.natural {
            shared.extend(
                outputs
                    .iter()
                    .filter_map(|output| output.name.clone())
                    .filter(|name| scope.known(name).is_some()),
            );
            let all = scope.sources.iter().flat_map(|(_, outputs)| outputs).chain(&outputs);
            all.filter(|output| output.is_star).for_each(|star| self.rows.add(&star.inputs));
        }
        let is_shared = |output: &Output| output.name.as_ref().is_some_and(|name| shared.contains(name));
        let index = scope.sources.len();
        let added = (0..outputs.len()).filter(|&at| source.join != Join::Filter && !is_shared(&outputs[at]));
        let added: Vec<_> = added.map(|at| (Some(index), at)).collect();
        for (position, name) in shared.iter().enumerate() {
            let mut merged = scope.resolve(std::slice::from_ref(name));
            merged.name = Some(name.clone());
            merged.inputs.add(&column(&outputs, name).unwrap_or_default().inputs);
            self.rows.add(&merged.inputs);
            // DuckDB leaves a shared column where it was. The others move it to the front.
            let was = scope.visible.iter().position(|&at| scope.at(at).name == merged.name);
            let place = was.filter(|_| self.dialect == Dialect::DuckDb).unwrap_or(position);
            was.map(|was| scope.visible.remove(was));
            scope.visible.insert(place.min(scope.visible.len()), (None, scope.merged.len()));
            scope.merged.push(merged);
        }
        scope.visible.extend(added);
        scope.sources.push((source.qualifier().and_then(|name| name.name(self.dialect)), outputs));
        let condition = self.expression(source.on, scope);
        self.rows.add(&condition);
    }

    fn item(&mut self, item: &Item, scope: &Scope) -> Output {
        let (name, nodes) = (item.name(self.dialect), item.expression);
        if name.is_some() && path_len(nodes) == nodes.len() && !references(nodes, self.dialect).is_empty() {
            return Output { name, ..scope.resolve(&path(nodes, self.dialect)) };
        }
        let expression = Some(self.sql[tree::span(nodes)].to_owned());
        let data_type = strip_casts(nodes).1.map(|data_type| self.sql[tree::span(data_type)].to_owned());
        let mut output = Output {
            name,
            inputs: self.expression(nodes, scope),
            expression,
            data_type,
            ..Output::default()
        };
        let mut picks_columns = false;
        tree::each_level(nodes, &mut |level| {
            picks_columns |= level.windows(2).any(|pair| pair[0].is("columns") && pair[1].is("("))
        });
        if picks_columns {
            scope.visible.iter().for_each(|&at| output.inputs.add(&scope.at(at).inputs));
            output.inputs.doubts.insert("COLUMNS(...) is not followed".to_owned());
            output.is_star = output.name.is_none();
        }
        if crate::additions::multiplies_rows(nodes) {
            self.rows.add(&output.inputs);
        }
        output
    }

    fn star(&mut self, item: &Item, star: &Star, scope: &Scope) -> Vec<Output> {
        let dialect = self.dialect;
        let qualifier = star.qualifier.and_then(|name| name.name(dialect));
        let spell = |source: Option<&String>, output: &Output| {
            let name = dialect.ident(output.name.as_ref()?);
            Some(source.map_or_else(|| name.clone(), |source| format!("{}.{name}", dialect.ident(source))))
        };
        let mut columns: Vec<(Output, Option<String>)> = match &qualifier {
            None => {
                let source =
                    |at: (Option<usize>, usize)| at.0.and_then(|source| scope.sources[source].0.as_ref());
                scope
                    .visible
                    .iter()
                    .map(|&at| (scope.at(at).clone(), spell(source(at), scope.at(at))))
                    .collect()
            }
            Some(name) => match scope.source(name) {
                Some(outputs) => {
                    outputs.iter().map(|output| (output.clone(), spell(Some(name), output))).collect()
                }
                None => {
                    let mut inputs = scope.resolve(std::slice::from_ref(name)).inputs;
                    inputs.doubts.insert(format!("the fields of {name} are not known"));
                    vec![(Output::star(inputs), None)]
                }
            },
        };
        for modifier in star.modifiers.chunks(2) {
            let [word, operand] = modifier else { continue };
            if !word.is_any(&["exclude", "except", "replace", "rename"]) {
                let mut inputs =
                    whole_row(&columns.iter().map(|(output, _)| output.clone()).collect::<Vec<_>>()).inputs;
                inputs.doubts.insert(format!("`* {}` is not followed", word.text));
                return vec![Output::star(inputs)];
            }
            for entry in
                list(if operand.is_group() { &operand.children } else { &modifier[1..] }).map(Item::new)
            {
                let old = if word.is("replace") {
                    entry.name(dialect)
                } else {
                    Item::new(entry.expression).name(dialect)
                };
                let text = self.sql[tree::span(entry.nodes)].to_owned();
                let new = word.is_any(&["replace", "rename"]).then(|| (self.item(&entry, scope), Some(text)));
                let place =
                    columns.iter().position(|(output, _)| output.name == old).unwrap_or(columns.len());
                columns.retain(|(output, _)| output.name != old || output.is_star);
                columns
                    .iter_mut()
                    .filter(|(output, _)| output.is_star)
                    .for_each(|(star, _)| star.excluded.extend(old.clone()));
                if let Some(new) = new {
                    columns.insert(place.min(columns.len()), new);
                }
            }
        }
        let (outputs, spellings): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        if let Some(expansions) = &mut self.expansions
            && let Some(spellings) = spellings.into_iter().collect::<Option<Vec<_>>>()
        {
            expansions.push((tree::span(item.nodes), spellings.join(", ")));
        }
        outputs
    }

    fn expression(&mut self, nodes: Nodes, scope: &Scope) -> Inputs {
        let mut inputs = Inputs::default();
        inputs.mix_text(nodes);
        let mut pending = references(nodes, self.dialect);
        let mut windows: Vec<_> = scope.windows.iter().collect();
        while let Some(reference) = pending.pop() {
            match reference {
                Reference::Column(name) => inputs.add(&scope.resolve(&path(name, self.dialect)).inputs),
                Reference::Query(query) => {
                    inputs.add(&whole_row(&self.query(query, Some(scope), false)).inputs)
                }
                Reference::Row(name) => {
                    let outputs = name.name(self.dialect).and_then(|name| scope.source(&name));
                    inputs.add(&whole_row(outputs.unwrap_or_default()).inputs);
                }
                Reference::Window(name) => {
                    let name = name.name(self.dialect);
                    if let Some(at) = windows.iter().position(|(window, _)| Some(window) == name.as_ref()) {
                        let definition = windows.swap_remove(at).1;
                        inputs.mix_text(definition);
                        pending.extend(definition[0].children.first().map(Reference::Window));
                        pending.extend(references(definition, self.dialect).into_iter().filter(
                            |found| !matches!(found, Reference::Column([first]) if scope.windows.iter().any(|(window, _)| first.is(window))),
                        ));
                    }
                }
            }
        }
        inputs
    }
}

/// The last comment on the line where an item ends, or else the last on a line of its own above it.
fn comment(sql: &str, select: Nodes, item: &Item, dialect: Dialect) -> Option<String> {
    let span = tree::span(item.nodes);
    let from = select
        .iter()
        .rev()
        .find(|node| node.end() <= span.start && !node.is(","))
        .map_or(span.start, |node| node.end());
    let to = select
        .iter()
        .find(|node| node.start >= span.end && !node.is(","))
        .map_or(sql.len(), |node| node.start);
    let (before, after) = (&sql[from..span.start], &sql[span.end..to]);
    let (before, after) = (tokenize(before, dialect).ok()?, tokenize(after, dialect).ok()?);
    let on_line = |token: &&crate::Token| {
        token.is_trivia() && !(token.kind == TokenKind::Space && token.text.contains('\n')) || token.is(",")
    };
    let beside = after.iter().take_while(on_line);
    let above = before.iter().skip_while(on_line);
    above
        .chain(beside)
        .filter(|token| token.kind == TokenKind::Comment)
        .last()
        .map(|token| token.value(dialect))
}
