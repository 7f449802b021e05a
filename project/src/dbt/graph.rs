//! What each `ref` and `source` means.

use std::collections::{BTreeMap, HashMap};

use super::jinja::{Relation, Wanted};
use super::loader::Workspace;
use super::node::Node;
use super::properties::SourceTable;
use crate::{Error, Result};

/// The enabled resources, once they have names.
pub struct Graph {
    pub nodes: Vec<Node>,
    pub sources: Vec<SourceTable>,
    by_name: HashMap<String, Vec<usize>>,
    by_source: HashMap<(String, String), usize>,
}

impl Graph {
    pub fn new(nodes: Vec<Node>, mut sources: Vec<SourceTable>) -> Result<Graph> {
        sources.retain(|table| table.enabled);
        let mut by_name: HashMap<String, Vec<usize>> = HashMap::new();
        for (at, node) in nodes.iter().enumerate() {
            let named = by_name.entry(node.name().to_owned()).or_default();
            if let Some(&first) = named.iter().find(|&&first| nodes[first].package == node.package) {
                let hint = format!("the other is {}", nodes[first].code.path);
                return Err(node.locate(
                    Error::new(format!("there are two resources named {}", node.name())).hint(hint),
                ));
            }
            named.push(at);
        }
        let by_source = sources
            .iter()
            .enumerate()
            .rev()
            .map(|(at, table)| ((table.source.clone(), table.entry.name.clone()), at))
            .collect();
        Ok(Graph { nodes, sources, by_name, by_source })
    }

    /// The position of the node that a `ref` in `package` means.
    pub fn find(&self, wanted: &Wanted, package: usize, workspace: &Workspace) -> Option<usize> {
        let Wanted::Ref { package: named_package, name } = wanted else { return None };
        let candidates = self.by_name.get(name)?.iter().copied();
        let fits = |at: &usize| {
            named_package
                .as_ref()
                .is_none_or(|name| *name == workspace.packages[self.nodes[*at].package].name)
        };
        candidates.filter(fits).min_by_key(|&at| (self.nodes[at].package != package, self.nodes[at].package))
    }

    pub fn relations(
        &self,
        wanted: &[Wanted],
        package: usize,
        workspace: &Workspace,
    ) -> Result<BTreeMap<String, Relation>> {
        let resolve = |wanted: &Wanted| {
            let (found, name) = match wanted {
                Wanted::Ref { name, .. } => {
                    (self.find(wanted, package, workspace).map(|at| &self.nodes[at].relation), name)
                }
                Wanted::Source { source, table } => (
                    self.by_source
                        .get(&(source.clone(), table.clone()))
                        .map(|&at| &self.sources[at].relation),
                    table,
                ),
            };
            let missing = || {
                let known = self
                    .by_name
                    .keys()
                    .chain(self.by_source.keys().map(|(_, table)| table))
                    .filter(|known| *known != name);
                Error::new(format!("{} names `{name}`, which does not exist or is disabled", wanted.key()))
                    .suggest(name, known.map(String::as_str))
            };
            Ok((wanted.key(), found.ok_or_else(missing)?.clone()))
        };
        wanted.iter().map(resolve).collect()
    }
}
