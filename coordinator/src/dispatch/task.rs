//! What an attempt is told of the ledger, which it never reads itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use mesh_state::{Attempt, Batch, BatchId, BatchState, Graph, Ledger, Shape, TableId, ViewMove, Work};
use mesh_time::Range;

/// The graph that a coordinator works on, and the ledger as it was when that was built.
#[derive(Debug, Default)]
pub struct Scope {
    pub graph: Graph,
    pub ledger: Ledger,
}

/// All that one attempt needs to know.
#[derive(Clone, Debug)]
pub struct Task {
    pub scope: Arc<Scope>,
    pub table: TableId,
    pub subject: String,
    pub gateway: Option<String>,
    pub batch: Batch,
    pub attempt: Attempt,
    /// From the first to the last time that the table has held.
    pub loaded: Option<Range>,
    /// The shapes of the table and its parents, or of the tables that views move to.
    pub shapes: BTreeMap<TableId, Arc<Shape>>,
    pub views: Vec<ViewMove>,
    /// What a `Clear` removes.
    pub dirty: Vec<Range>,
    /// The written batches that a finishing attempt covers, its own first.
    pub members: Vec<(BatchId, String)>,
    /// The batches that are written after its own, in the same transaction.
    pub followers: Vec<(Batch, Attempt)>,
}

impl Task {
    pub(super) fn new(
        ledger: &Ledger,
        scope: &Arc<Scope>,
        table: TableId,
        batch: &Batch,
        attempt: &Attempt,
    ) -> Task {
        let environment =
            ledger.environments.get(&scope.graph.environment).filter(|environment| environment.id == table);
        let views = environment.map(|environment| ledger.view_moves(environment)).unwrap_or_default();
        let shown = views.iter().filter_map(|change| ledger.versions.get(&change.to?)?.table);
        let reads = scope
            .graph
            .nodes
            .get(&table)
            .into_iter()
            .flat_map(|node| &node.version.reads)
            .map(|read| read.table);
        let shapes = shown
            .chain(reads)
            .chain([table])
            .filter_map(|table| Some((table, ledger.shapes.get(&table)?.clone())))
            .collect();
        let progress = ledger.progress(table);
        let grouped = progress.batches.iter().filter_map(|other| match &other.state {
            BatchState::Grouped(member, leader) if *leader == batch.id => {
                Some((other.id, member.token.clone()))
            }
            _ => None,
        });
        Task {
            scope: scope.clone(),
            table,
            subject: ledger.subject(table),
            gateway: ledger.tables.get(&table).and_then(|table| table.gateway.clone()),
            batch: batch.clone(),
            attempt: attempt.clone(),
            loaded: progress.loaded.hull(),
            shapes,
            views,
            dirty: if batch.work == Work::Clear { progress.dirty.ranges().to_vec() } else { Vec::new() },
            members: if attempt.finishing {
                [(batch.id, attempt.token.clone())].into_iter().chain(grouped).collect()
            } else {
                Vec::new()
            },
            followers: progress
                .followers(batch.id)
                .map(|(batch, attempt)| (batch.clone(), attempt.clone()))
                .collect(),
        }
    }
}
