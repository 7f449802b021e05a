//! Finding the tables that a statement names, and putting others in their place.

use std::ops::Range;

use crate::outline::{self, Clause, Input, clause_at, is_query};
use crate::tree::{self, Edits, Nodes, each_level, follows, is_at, path, path_len};
use crate::{Dialect, Error, Relation, Result, TableName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableRef {
    pub name: TableName,
    /// The bytes of the name, without its alias.
    pub span: Range<usize>,
    /// The statement writes, creates or alters the table, rather than reading it.
    pub is_target: bool,
    /// It has no alias, in a place that allows one.
    takes_alias: bool,
}

/// Every mention of a table in any statements, in order. Names of CTEs are left out.
pub fn table_references(sql: &str, dialect: Dialect) -> Result<Vec<TableRef>> {
    Ok(find(&tree::parse(sql, dialect)?, dialect))
}

pub(crate) fn find(nodes: Nodes, dialect: Dialect) -> Vec<TableRef> {
    let mut finder = Finder { dialect, ctes: Vec::new(), found: Vec::new() };
    for statement in nodes.split(|node| node.is(";")) {
        finder.statement(statement);
    }
    finder.found.sort_by_key(|table| table.span.start);
    finder.found.dedup_by_key(|table| table.span.start);
    finder.found
}

struct Finder {
    dialect: Dialect,
    /// The CTEs that are in scope.
    ctes: Vec<String>,
    found: Vec<TableRef>,
}

impl Finder {
    fn statement(&mut self, nodes: Nodes) {
        let outer = self.ctes.len();
        let verb = |verbs| is_at(nodes, 0, verbs);
        let start = (0..nodes.len())
            .find(|&at| nodes[at].is("with") && !outline::with(&nodes[at..]).0.ctes.is_empty());
        let (head, nodes) = nodes.split_at(start.unwrap_or(0));
        let (with, body) = outline::with(nodes);
        let names: Vec<_> = with.ctes.iter().filter_map(|cte| cte.name.name(self.dialect)).collect();
        if with.recursive {
            self.ctes.extend(names.iter().cloned());
        }
        for (cte, name) in with.ctes.iter().zip(names) {
            self.statement(cte.body);
            self.ctes.push(name);
        }
        for part in [head, body] {
            self.target(part);
            if !verb(&["revoke", "copy", "show"]) {
                self.reads(part);
            }
            self.brackets(part);
        }
        self.ctes.truncate(outer);
    }

    fn brackets(&mut self, nodes: Nodes) {
        for (at, node) in nodes.iter().enumerate().filter(|(_, node)| node.is_group()) {
            if is_query(&node.children) && !follows(nodes, at, &["trim"]) {
                self.statement(&node.children);
            } else {
                self.brackets(&node.children);
            }
        }
    }

    fn reads(&mut self, nodes: Nodes) {
        let has_using = is_at(nodes, 0, &["delete", "merge"]);
        let is_using = |at: usize| has_using && nodes[at].is("using") && !follows(nodes, at, &["."]);
        for at in 0..nodes.len() {
            let starts_branch = at == 0 || follows(nodes, at, &["union", "all", "intersect", "except", "as"]);
            if nodes[at].is_any(&["table", "pivot", "unpivot"]) && starts_branch {
                self.add(&nodes[at + 1..], false, false);
            }
            if !(nodes[at].is("from") && matches!(clause_at(nodes, at), Some((Clause::From, _)))
                || is_using(at))
            {
                continue;
            }
            let ends = |end: usize| {
                clause_at(nodes, end).is_some()
                    || (nodes[end].is_any(&["union", "intersect", "except", "minus"])
                        && !follows(nodes, end, &["."]))
                    || (has_using && nodes[end].is("when"))
                    || (nodes[end].is("on") && is_at(nodes, end + 1, &["conflict"]))
            };
            let end = (at + 1..nodes.len()).find(|&end| ends(end)).unwrap_or(nodes.len());
            if is_using(at)
                && !is_query(nodes.get(at + 1).map_or(&[], |node| &node.children))
                && is_at(nodes, at + 1, &["("])
            {
                continue;
            }
            for source in outline::sources(&nodes[at + 1..end]) {
                if let Input::Named(name) = source.input {
                    // An alias comes after a version, and on Spark after a sample.
                    let misplaced = is_at(source.suffix, 0, &["for", "version", "timestamp"])
                        || (self.dialect == Dialect::Spark && is_at(source.suffix, 0, &["tablesample"]));
                    self.add(name, false, source.alias.is_none() && !misplaced);
                }
            }
        }
    }

    /// The table that a statement other than a query acts on.
    fn target(&mut self, nodes: Nodes) {
        const OBJECTS: [&str; 2] = ["table", "view"];
        let Some(verb) = nodes.first() else { return };
        let after =
            |words: &[&str], within: usize| nodes.iter().take(within).position(|node| node.is_any(words));
        let is_index = after(&["index", "trigger", "policy"], 4).is_some();
        let keyword = if verb.is_any(&["grant", "revoke"]) || (verb.is("create") && is_index) {
            after(&["on"], nodes.len())
                .filter(|&on| !is_at(nodes, on + 1, &["schema", "database", "all", "function"]))
        } else if verb.is_any(&["insert", "merge", "delete"]) {
            after(&["into", "overwrite", "from"], 4)
        } else if verb.is_any(&["create", "alter", "drop", "comment", "refresh", "cache", "msck", "lock"]) {
            after(&["table", "view", "column"], 6)
        } else {
            let verbs =
                ["update", "truncate", "analyze", "vacuum", "optimize", "describe", "copy", "cluster"];
            verb.is_any(&verbs).then_some(0)
        };
        let Some(keyword) = keyword else { return };
        let is_filler = |at: &usize| {
            let fillers = ["if", "not", "exists", "only", "full", "analyze", "verbose", "concurrently"];
            (is_at(nodes, *at, &OBJECTS) || is_at(nodes, *at, &fillers)) && !is_at(nodes, at + 1, &["."])
        };
        let name = &nodes[keyword + 1 + (keyword + 1..).take_while(is_filler).count()..];
        let column = if nodes[keyword].is("column") { 2 } else { 0 };
        self.add(&name[..path_len(name).saturating_sub(column)], true, false);
    }

    fn add(&mut self, nodes: Nodes, is_target: bool, takes_alias: bool) {
        let nodes = &nodes[..path_len(nodes)];
        let parts = path(nodes, self.dialect);
        if matches!(&parts[..], [name] if self.ctes.contains(name)) {
            return;
        }
        if let Some(name) = TableName::from_parts(parts) {
            self.found.push(TableRef { name, span: tree::span(nodes), is_target, takes_alias });
        }
    }
}

/// Replaces each table for which `resolve` has an answer, and leaves all other text as it is.
///
/// Columns that are qualified by the old name, as `orders.id` or `shop.orders.id`, keep working.
pub fn replace_tables(
    sql: &str,
    dialect: Dialect,
    resolve: &dyn Fn(&TableName) -> Option<Relation>,
) -> Result<String> {
    let nodes = tree::parse(sql, dialect)?;
    let tables = find(&nodes, dialect);
    let mut edits = Edits::default();
    for table in &tables {
        let Some(relation) = resolve(&table.name) else { continue };
        let mut text = relation.sql(dialect);
        let mentions = if table.takes_alias || table.is_target {
            mentions(&nodes, table, &tables, dialect)
        } else {
            Vec::new()
        };
        let qualifier = match &relation {
            Relation::Query(_) if table.is_target => {
                return Err(Error::at(table.span.start, format!("{} has no table to write to", table.name)));
            }
            Relation::Table(physical) if table.is_target => physical.name.clone(),
            // Without their schemas, `a.orders` and `b.orders` would have one alias.
            _ if mentions.iter().all(|mention| mention.qualified)
                && tables.iter().any(|other| {
                    other.takes_alias && other.name.name == table.name.name && other.name != table.name
                }) =>
            {
                table.name.parts().collect::<Vec<_>>().join("__")
            }
            _ => table.name.name.clone(),
        };
        let qualifier = dialect.ident(&qualifier);
        if table.takes_alias && (!mentions.is_empty() || matches!(relation, Relation::Query(_))) {
            text = format!("{text} AS {qualifier}");
        }
        edits.replace(table.span.clone(), text);
        for mention in
            mentions.into_iter().filter(|mention| mention.qualified || (table.is_target && mention.qualifies))
        {
            edits.replace(mention.span, qualifier.clone());
        }
    }
    Ok(edits.apply(sql))
}

/// A use of a table's name outside FROM.
struct Mention {
    span: Range<usize>,
    /// It has the schema in front.
    qualified: bool,
    /// It has a column behind.
    qualifies: bool,
}

fn mentions(nodes: Nodes, table: &TableRef, tables: &[TableRef], dialect: Dialect) -> Vec<Mention> {
    let mut mentions = Vec::new();
    let wanted = &table.name;
    each_level(nodes, &mut |level| {
        let is_named = |at: usize, name: &str| {
            level[at].text.len().abs_diff(name.len()) <= 2 && level[at].name(dialect).as_deref() == Some(name)
        };
        for at in (0..level.len()).filter(|&at| is_named(at, &wanted.name)) {
            if tables.iter().any(|table| table.span.contains(&level[at].start)) {
                continue;
            }
            let mut first = at;
            while first >= 2 && level[first - 1].is(".") {
                first -= 2;
            }
            let qualifies = is_at(level, at + 1, &["."]);
            let catalog_fits =
                at - first == 2 || wanted.catalog.as_ref().is_none_or(|catalog| is_named(first, catalog));
            let qualified = first < at && qualifies && is_named(at - 2, &wanted.schema) && catalog_fits;
            if first == at || qualified {
                mentions.push(Mention { span: tree::span(&level[first..=at]), qualified, qualifies });
            }
        }
    });
    mentions
}
