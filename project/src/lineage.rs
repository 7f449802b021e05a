//! Column lineage across models: where a column comes from, where it goes, and what a change reaches.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::fmt;
use std::sync::Arc;

use mesh_sql::{Analysis, Inputs, Output, analyze_with, tokenize};
use serde::Serialize;

use crate::analysis::name_sample_times;
use crate::{Error, Kind, Model, Result, Scd2By, seed};

/// Stands for columns whose names are not known.
const ANY: &str = "*";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ColumnId {
    pub table: String,
    pub column: String,
}

impl fmt::Display for ColumnId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.table, self.column)
    }
}

impl Serialize for ColumnId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Upstream,
    Downstream,
}

/// One column on a path.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Hop {
    pub table: String,
    pub column: String,
    /// None when the column is only passed along, or is a source.
    pub expression: Option<String>,
    /// The columns that it is computed from, or downstream, those computed from it.
    pub next: Vec<ColumnId>,
    /// Why `next` may be incomplete or too wide.
    pub doubts: Vec<String>,
}

impl Hop {
    pub fn id(&self) -> ColumnId {
        ColumnId { table: self.table.clone(), column: self.column.clone() }
    }
}

/// The analysed queries of a set of models.
pub struct Lineage {
    nodes: Vec<Node>,
    positions: HashMap<String, usize>,
    /// The positions of the models that read each table.
    children: HashMap<String, Vec<usize>>,
}

struct Node {
    model: Arc<Model>,
    /// None for a seed or an external table. The error says why the model cannot be followed.
    analysis: Option<Result<Analysis, String>>,
    columns: Vec<String>,
}

impl Lineage {
    /// `models` have parents before children, as a [`Project`](crate::Project) has them.
    pub fn new(models: &[Arc<Model>]) -> Lineage {
        let mut lineage = Lineage { nodes: Vec::new(), positions: HashMap::new(), children: HashMap::new() };
        for (position, model) in models.iter().enumerate() {
            let node = lineage.node_of(model.clone());
            lineage.nodes.push(node);
            lineage.positions.insert(model.key(), position);
            model
                .parents
                .iter()
                .for_each(|parent| lineage.children.entry(parent.clone()).or_default().push(position));
        }
        lineage
    }

    fn node_of(&self, model: Arc<Model>) -> Node {
        let catalog = |table: &_| self.node(&model.key_of(table)).map(|node| node.columns.clone());
        let analysis = match (&model.kind, model.sample_query()) {
            (Kind::Seed(_) | Kind::External, _) => None,
            (_, Some(query)) => {
                Some(analyze_with(query, model.dialect, &catalog).map_err(|error| error.message))
            }
            (_, None) => Some(Err(format!("{} has no SQL that can be read without running it", model.name))),
        };
        let declared = if matches!(model.kind, Kind::Seed(_)) {
            Some(seed::columns(&model))
        } else {
            model.columns.clone()
        };
        let mut columns: Vec<_> = match (declared, &analysis) {
            (Some(columns), _) => {
                columns.into_iter().map(|column| model.dialect.normalize(&column.name, true)).collect()
            }
            (None, Some(Ok(analysis))) => analysis
                .outputs
                .iter()
                .map(|output| output.name.as_deref().unwrap_or(ANY).to_owned())
                .collect(),
            (None, _) => vec![ANY.to_owned()],
        };
        if model.outgrows_its_sample() {
            columns.push(ANY.to_owned());
        }
        if let Kind::Scd2(scd2) = &model.kind {
            columns.extend([scd2.valid_from.clone(), scd2.valid_to.clone()]);
        }
        let mut seen = BTreeSet::new();
        columns.retain(|column| seen.insert(column.clone()));
        Node { model, analysis, columns }
    }

    fn node(&self, table: &str) -> Option<&Node> {
        self.positions.get(table).map(|&position| &self.nodes[position])
    }

    fn children(&self, table: &str) -> impl Iterator<Item = usize> + '_ {
        self.children.get(table).into_iter().flatten().copied()
    }

    /// A table's columns. `*` stands for those whose names are not known.
    pub fn columns(&self, table: &str) -> Vec<String> {
        if let Some(node) = self.node(table) {
            return node.columns.clone();
        }
        // Of a table that is no model, only the columns that are read are known.
        let mut read = BTreeSet::new();
        for node in self.children(table).map(|child| &self.nodes[child]) {
            if let Some(Ok(analysis)) = &node.analysis {
                let inputs = analysis.outputs.iter().map(|output| &output.inputs).chain([&analysis.rows]);
                read.extend(
                    inputs
                        .flat_map(|inputs| node.origins(inputs))
                        .filter(|id| id.table == table)
                        .map(|id| id.column),
                );
            }
        }
        read.into_iter().collect()
    }

    /// The type that a model's query casts a column to.
    pub fn cast_type(&self, table: &str, column: &str) -> Option<String> {
        self.node(table)?.output(column)?.data_type
    }

    /// Whether `table` is a model, or is read by one.
    pub fn knows(&self, table: &str) -> bool {
        self.positions.contains_key(table) || self.children.contains_key(table)
    }

    /// The column that a user names, in any case.
    pub fn find(&self, table: &str, column: &str) -> Result<ColumnId> {
        let columns = self.columns(table);
        let id = |column: &str| ColumnId { table: table.to_owned(), column: column.to_owned() };
        let exact = columns.iter().find(|known| *known == column);
        match exact.or_else(|| columns.iter().find(|known| known.eq_ignore_ascii_case(column))) {
            Some(known) => Ok(id(known)),
            None if self.node(table).is_none() || columns.iter().any(|known| known == ANY) => {
                Ok(id(&column.to_lowercase()))
            }
            None => Err(Error::new(format!("{table} has no column `{column}`"))
                .hint(format!("its columns are {}", columns.join(", ")))
                .suggest(column, columns.iter().map(String::as_str))),
        }
    }

    /// Every column on the way from `start`, each once, nearest first. The first is `start` itself.
    pub fn trace(&self, start: &ColumnId, direction: Direction) -> Vec<Hop> {
        let mut seen = BTreeSet::from([start.clone()]);
        let mut pending = VecDeque::from([start.clone()]);
        let mut path = Vec::new();
        while let Some(id) = pending.pop_front() {
            let mut hop = self.upstream(&id);
            if direction == Direction::Downstream {
                (hop.next, hop.doubts) = self.downstream(&id);
            }
            pending.extend(hop.next.iter().filter(|next| seen.insert((*next).clone())).cloned());
            path.push(hop);
        }
        path
    }

    /// The columns that an upstream path starts from: those of tables and seeds, and those that an
    /// earlier model makes from nothing.
    pub fn sources(&self, path: &[Hop]) -> Vec<ColumnId> {
        let is_stored = |hop: &Hop| self.node(&hop.table).is_none_or(|node| node.analysis.is_none());
        let ends =
            path.iter().enumerate().filter(|(at, hop)| hop.next.is_empty() && (*at > 0 || is_stored(hop)));
        ends.map(|(_, hop)| hop.id()).collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn upstream(&self, id: &ColumnId) -> Hop {
        let (table, column) = (id.table.clone(), id.column.clone());
        let mut hop = Hop { table, column, expression: None, next: Vec::new(), doubts: Vec::new() };
        let Some(node) = self.node(&id.table) else { return hop };
        if matches!(&node.model.kind, Kind::Scd2(scd2) if [&scd2.valid_from, &scd2.valid_to].contains(&&id.column))
        {
            hop.doubts.push(format!("the kind of {} sets it, from the history of its rows", id.table));
        } else if let Some(output) = node.output(&id.column) {
            hop.next = node.origins(&output.inputs).filter(|next| next != id).collect();
            hop.doubts = output.inputs.doubts.into_iter().collect();
            hop.expression = output.expression.as_deref().map(name_sample_times);
        } else if let Some(Err(why)) = &node.analysis {
            hop.doubts.push(why.clone());
        } else if node.analysis.is_some() && !node.model.outgrows_its_sample() {
            hop.doubts.push(format!("the query of {} has no column of this name", id.table));
        }
        if node.model.outgrows_its_sample() {
            hop.doubts.push(format!("part of the SQL of {} is not known until it runs", id.table));
        }
        hop
    }

    fn downstream(&self, id: &ColumnId) -> (Vec<ColumnId>, Vec<String>) {
        let (mut next, mut doubts) = (Vec::new(), Vec::new());
        for node in self.children(&id.table).map(|child| &self.nodes[child]) {
            if let Some(Err(why)) = &node.analysis {
                doubts.push(why.clone());
            }
            let columns = node.computed_from(id).into_iter();
            next.extend(columns.map(|column| ColumnId { table: node.model.key(), column }));
        }
        (next, doubts)
    }

    /// The columns of each downstream model whose values may differ, now that `old` has been
    /// replaced by the model of its name. A change to which rows there are reaches every column.
    pub fn reached_by(&self, old: &Model) -> BTreeMap<String, Vec<String>> {
        let key = old.key();
        let Some(new) = self.node(&key) else { return BTreeMap::new() };
        // None is every column.
        let mut reached =
            HashMap::from([(key.clone(), new.changed_from(&self.node_of(Arc::new(old.clone()))))]);
        let mut pending: BTreeSet<usize> = self.children(&key).collect();
        let mut found = BTreeMap::new();
        while let Some(position) = pending.pop_first() {
            let node = &self.nodes[position];
            let mut parents =
                node.model.parents.iter().filter_map(|parent| Some((parent, reached.get(parent)?)));
            let columns = parents.try_fold(BTreeSet::new(), |mut columns, (table, changed)| {
                for column in changed.as_ref()? {
                    let id = ColumnId { table: table.clone(), column: column.clone() };
                    let Some(Ok(analysis)) = &node.analysis else { return None };
                    if node.reads(&analysis.rows, &id) {
                        return None;
                    }
                    columns.extend(node.computed_from(&id));
                }
                Some(columns)
            });
            let columns = columns.filter(|columns| !node.keeps_rows_by(columns));
            if columns.as_ref().is_some_and(BTreeSet::is_empty) {
                continue;
            }
            let key = node.model.key();
            found.insert(
                key.clone(),
                columns.as_ref().map_or(node.columns.clone(), |columns| columns.iter().cloned().collect()),
            );
            pending.extend(self.children(&key).filter(|&child| child > position));
            reached.insert(key, columns);
        }
        found
    }
}

impl Node {
    fn output(&self, column: &str) -> Option<Output> {
        self.analysis.as_ref()?.as_ref().ok()?.column(column)
    }

    fn origins<'a>(&'a self, inputs: &'a Inputs) -> impl Iterator<Item = ColumnId> + 'a {
        inputs
            .origins
            .iter()
            .map(|origin| ColumnId { table: self.model.key_of(&origin.table), column: origin.column.clone() })
    }

    fn reads(&self, inputs: &Inputs, id: &ColumnId) -> bool {
        let mut origins = inputs
            .origins
            .iter()
            .filter(|origin| origin.column == id.column || origin.column == ANY || id.column == ANY);
        origins.any(|origin| self.model.key_of(&origin.table) == id.table)
    }

    /// The names of the outputs that `id` goes into.
    fn computed_from(&self, id: &ColumnId) -> BTreeSet<String> {
        let Some(Ok(analysis)) = &self.analysis else { return BTreeSet::new() };
        let name = |output: &Output| match &output.name {
            None if output.is_star && self.origins(&output.inputs).any(|origin| origin.column == ANY) => {
                let passes = !output.excluded.contains(&id.column)
                    && self.output(&id.column).is_some_and(|own| self.reads(&own.inputs, id));
                passes.then(|| id.column.clone())
            }
            name => Some(name.as_deref().unwrap_or(ANY).to_owned()),
        };
        analysis.outputs.iter().filter(|output| self.reads(&output.inputs, id)).filter_map(name).collect()
    }

    /// Whether the kind looks at one of `columns` to decide which rows the table holds.
    fn keeps_rows_by(&self, columns: &BTreeSet<String>) -> bool {
        let deciding: Vec<&String> = match &self.model.kind {
            Kind::TimeRange { time_column, .. } => vec![time_column],
            Kind::UniqueKey { unique_key, .. } => unique_key.iter().collect(),
            Kind::Scd2(scd2) => match &scd2.by {
                Scd2By::Time { updated_at, .. } => scd2.unique_key.iter().chain([updated_at]).collect(),
                Scd2By::Column { columns: Some(compared), updated_at, .. } => {
                    scd2.unique_key.iter().chain(compared).chain(updated_at).collect()
                }
                Scd2By::Column { columns: None, .. } => return !columns.is_empty(),
            },
            _ => return false,
        };
        let dialect = self.model.dialect;
        let names = |sql: &String| {
            let tokens = tokenize(sql, dialect).unwrap_or_default();
            tokens.iter().filter_map(|token| token.name(dialect)).any(|name| columns.contains(&name))
        };
        columns.contains(ANY) || deciding.into_iter().any(|sql| columns.contains(sql) || names(sql))
    }

    /// The columns that are new, gone or computed differently since `old`. None is all of them.
    fn changed_from(&self, old: &Node) -> Option<BTreeSet<String>> {
        let (Some(Ok(before)), Some(Ok(after))) = (&old.analysis, &self.analysis) else { return None };
        let (a, b) = (&old.model, &self.model);
        let rest_holds = (&a.kind, &a.columns, &a.stamp) == (&b.kind, &b.columns, &b.stamp)
            && (&a.pre_statements, &a.post_statements) == (&b.pre_statements, &b.post_statements);
        let digest = |node: &Node, column: &str| node.output(column).map(|output| output.inputs.digest);
        let columns = old.columns.iter().chain(&self.columns);
        let changed = columns.filter(|column| digest(old, column) != digest(self, column)).cloned().collect();
        (rest_holds && before.rows.digest == after.rows.digest && !self.keeps_rows_by(&changed))
            .then_some(changed)
    }
}
