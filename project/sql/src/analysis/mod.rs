//! The output columns of one query, and the table columns that each is computed from.

mod resolver;
mod scope;

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use self::resolver::Resolver;
use crate::outline::is_query;
use crate::tree::{self, Nodes};
use crate::{Dialect, Error, Result, TableName, TokenKind};

/// The column names of a table, where they are known. `*` stands for further ones that are not.
pub type Catalog<'a> = &'a dyn Fn(&TableName) -> Option<Vec<String>>;

/// A column of a table that the query reads. `*` stands for all of its columns.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Origin {
    pub table: TableName,
    pub column: String,
}

/// What something is computed from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inputs {
    pub origins: BTreeSet<Origin>,
    /// Why `origins` may be incomplete or too wide.
    pub doubts: BTreeSet<String>,
    /// Differs between two versions of a query if the computation does. Not stable across builds.
    pub digest: u64,
}

impl Inputs {
    fn add(&mut self, other: &Inputs) {
        self.origins.extend(other.origins.iter().cloned());
        self.doubts.extend(other.doubts.iter().cloned());
        self.mix(other.digest);
    }

    fn mix(&mut self, value: impl Hash) {
        let mut hasher = DefaultHasher::new();
        (self.digest, value).hash(&mut hasher);
        self.digest = hasher.finish();
    }

    fn mix_text(&mut self, nodes: Nodes) {
        for node in nodes {
            let text = if node.kind == TokenKind::Word {
                node.text.to_ascii_lowercase()
            } else {
                node.text.to_owned()
            };
            self.mix((text, node.children.len()));
            self.mix_text(&node.children);
        }
    }

    fn column(table: &TableName, column: &str) -> Inputs {
        let origin = Origin { table: table.clone(), column: column.to_owned() };
        let mut inputs = Inputs::default();
        inputs.mix(&origin);
        inputs.origins.insert(origin);
        inputs
    }

    fn doubt(why: String) -> Inputs {
        Inputs { doubts: BTreeSet::from([why]), ..Inputs::default() }
    }
}

/// A column of a query's result, or a run of columns whose names are not known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Output {
    /// None for a star, and for an expression that the engine will name.
    pub name: Option<String>,
    /// It is a `*` over something whose columns are not known. Its origins are then `*` too.
    pub is_star: bool,
    /// The names that a star leaves out.
    pub excluded: Vec<String>,
    pub inputs: Inputs,
    /// The last expression that computed it. None if it is a table's column, only passed along.
    pub expression: Option<String>,
    /// The type that it is cast to, as written.
    pub data_type: Option<String>,
    /// The comment beside or above it in the outermost SELECT.
    pub comment: Option<String>,
}

impl Output {
    fn star(inputs: Inputs) -> Output {
        Output { is_star: true, inputs, ..Output::default() }
    }

    /// One of the columns that a star stands for.
    fn narrowed(&self, column: &str) -> Output {
        let mut inputs = self.inputs.clone();
        let named = |origin: Origin| {
            if origin.column == "*" { Origin { column: column.to_owned(), ..origin } } else { origin }
        };
        inputs.origins = inputs.origins.into_iter().map(named).collect();
        inputs.mix(column);
        Output { name: Some(column.to_owned()), inputs, ..Output::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Analysis {
    pub outputs: Vec<Output>,
    /// What decides which rows there are: filters, join conditions, grouping and the like.
    pub rows: Inputs,
}

impl Analysis {
    /// The names of the result's columns, if every one is known.
    pub fn names(&self) -> Option<Vec<String>> {
        self.outputs.iter().map(|output| output.name.clone()).collect()
    }

    /// The column of this name, be it listed or one that a star may stand for.
    pub fn column(&self, name: &str) -> Option<Output> {
        scope::column(&self.outputs, name)
    }

    /// The tables of unknown columns whose gaining one could change the result.
    pub fn stars(&self) -> BTreeSet<&TableName> {
        let inputs = self.outputs.iter().map(|output| &output.inputs).chain([&self.rows]);
        inputs
            .flat_map(|inputs| &inputs.origins)
            .filter(|origin| origin.column == "*")
            .map(|origin| &origin.table)
            .collect()
    }
}

/// Analyses a query on its own: every table's columns are taken as unknown.
pub fn analyze(sql: &str, dialect: Dialect) -> Result<Analysis> {
    analyze_with(sql, dialect, &|_| None)
}

pub fn analyze_with(sql: &str, dialect: Dialect, catalog: Catalog) -> Result<Analysis> {
    let nodes = tree::parse(sql, dialect)?;
    if !is_query(&nodes) {
        return Err(Error::at(tree::span(&nodes).start, "this is not a query"));
    }
    let mut resolver = Resolver::new(sql, dialect, catalog);
    let outputs = resolver.query(&nodes, None, true);
    Ok(Analysis { outputs, rows: resolver.rows })
}

/// The SQL that can stand in for each star whose columns are all known, by the star's span.
pub(crate) fn star_expansions(
    sql: &str,
    nodes: Nodes,
    dialect: Dialect,
    catalog: Catalog,
) -> Vec<(Range<usize>, String)> {
    let mut resolver = Resolver::new(sql, dialect, catalog);
    resolver.expansions = Some(Vec::new());
    let start = nodes.iter().position(|node| node.is_any(&["with", "select"])).unwrap_or(0);
    resolver.query(if is_query(nodes) { nodes } else { &nodes[start..] }, None, false);
    resolver.expansions.unwrap_or_default()
}
