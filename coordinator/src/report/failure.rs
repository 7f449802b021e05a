//! A failed batch, in words.

use mesh_state::{Graph, Ledger, TableId};

use super::{BatchReport, Stage, table_work};

/// Names the batch, its cause, what waits for it, and the next step.
pub fn failure_text(ledger: &Ledger, graph: &Graph, table: TableId, batch: &BatchReport) -> String {
    let worker = batch.worker.as_ref().map(|worker| format!(", worker {worker}")).unwrap_or_default();
    let query = batch.query_id.as_ref().map(|id| format!(" (query {id})")).unwrap_or_default();
    let cause = batch.error.as_deref().unwrap_or_default().replace('\n', "\n    ");
    let mut text = format!(
        "{} failed for {} (attempt {}{worker})\n  cause: {cause}{query}",
        batch.model,
        batch.what(),
        batch.attempts
    );
    let jobs = ledger.jobs.iter().map(|(id, _)| *id).collect();
    let below = graph.with_descendants([table].into()).into_iter().filter(|other| *other != table);
    let waiting: Vec<u64> =
        below.map(|other| table_work(ledger, other, &jobs).left).filter(|left| *left > 0).collect();
    if !waiting.is_empty() {
        let count = |n: u64, one: &str, many: &str| format!("{n} {}", if n == 1 { one } else { many });
        let (batches, models) =
            (count(waiting.iter().sum(), "batch", "batches"), count(waiting.len() as u64, "model", "models"));
        text += &format!("\n  waiting downstream: {batches} of {models}");
    }
    let next = match batch.state {
        Stage::Unsettled => {
            format!("look at the table, then `mesh resolve {} --committed` or `--not-committed`", batch.id)
        }
        _ if batch.work == mesh_state::Work::Views => {
            format!("if a table already has a view's name, rename or drop it; then `mesh retry {}`", batch.id)
        }
        _ => format!("`mesh retry {}` runs it again", batch.id),
    };
    text + &format!("\n  hint: `mesh logs {}` shows the SQL; {next}", batch.id)
}
