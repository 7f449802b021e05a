use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::{Ledger, PROD, Release, TableId, Version, VersionId};

/// The tables that one coordinator writes, and the version that it writes each with.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub environment: String,
    pub nodes: BTreeMap<TableId, Node>,
    /// Parents first.
    pub order: Vec<TableId>,
    pub(crate) has_other_gateways: bool,
    own: Release,
    prod: Release,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub id: VersionId,
    pub version: Arc<Version>,
    /// The table is prod's, and is written as prod defines it, from prod's parents. Nothing that
    /// is only in dev, or only planned, may reach prod's rows.
    pub from_prod: bool,
}

impl Graph {
    pub fn new(ledger: &Ledger, environment: &str, release: &Release) -> Graph {
        let prod = ledger.prod().cloned().unwrap_or_default();
        let mut graph =
            Graph { environment: environment.into(), own: release.clone(), prod, ..Graph::default() };
        let mut waiting: Vec<VersionId> = release.versions().collect();
        // Own versions first: a parent that prod pulls in must not replace one of them.
        waiting.reverse();
        let mut pulled = Vec::new();
        while let Some(id) = waiting.pop().or_else(|| pulled.pop()) {
            let Some(own) = ledger.versions.get(&id) else { continue };
            let Some(table) = own.table.filter(|table| !graph.nodes.contains_key(table)) else { continue };
            let in_prod = ledger.is_in_prod(table).then(|| ledger.links().version[&table]);
            // A plan for prod may bring its own audits and settings, since those change no rows.
            let only_metadata =
                |prod: &Version| environment == PROD && prod.shape == own.shape && prod.reads == own.reads;
            let node = match in_prod.map(|id| (id, &ledger.versions[&id])) {
                Some((prod_id, prod)) if prod_id == id || !only_metadata(prod) => {
                    Node { id: prod_id, version: prod.clone(), from_prod: true }
                }
                _ => Node { id, version: own.clone(), from_prod: false },
            };
            if node.from_prod {
                pulled.extend(
                    node.version.reads.iter().filter_map(|read| ledger.links().version.get(&read.table)),
                );
            }
            graph.nodes.insert(table, node);
        }
        graph.order = graph.sorted();
        graph.has_other_gateways = graph.order.iter().any(|table| ledger.tables[table].gateway.is_some());
        graph
    }

    /// The release that resolves the names in a node's SQL.
    pub fn release_for(&self, node: &Node) -> &Release {
        if node.from_prod { &self.prod } else { &self.own }
    }

    pub fn release(&self) -> &Release {
        &self.own
    }

    /// The generations that the graph was built from. It is outdated once they move.
    pub fn generations(&self) -> (u64, u64) {
        (self.own.generation, self.prod.generation)
    }

    /// `tables` and all that they read.
    pub fn with_ancestors(&self, mut tables: BTreeSet<TableId>) -> BTreeSet<TableId> {
        for table in self.order.iter().rev() {
            if tables.contains(table) {
                tables.extend(self.nodes[table].version.reads.iter().map(|read| read.table));
            }
        }
        tables
    }

    /// `tables` and all that read them.
    pub fn with_descendants(&self, mut tables: BTreeSet<TableId>) -> BTreeSet<TableId> {
        for table in &self.order {
            if self.nodes[table].version.reads.iter().any(|read| tables.contains(&read.table)) {
                tables.insert(*table);
            }
        }
        tables
    }

    /// Keeps only these tables.
    pub fn retain(&mut self, tables: &BTreeSet<TableId>) {
        self.nodes.retain(|table, _| tables.contains(table));
        self.order.retain(|table| tables.contains(table));
    }

    fn sorted(&self) -> Vec<TableId> {
        let (mut order, mut seen) = (Vec::with_capacity(self.nodes.len()), BTreeSet::new());
        let mut stack: Vec<(TableId, bool)> = self.nodes.keys().rev().map(|table| (*table, false)).collect();
        while let Some((table, parents_placed)) = stack.pop() {
            if parents_placed {
                order.push(table);
            } else if let Some(node) = self.nodes.get(&table).filter(|_| seen.insert(table)) {
                stack.push((table, true));
                stack.extend(node.version.reads.iter().map(|read| (read.table, false)));
            }
        }
        order
    }
}
