//! What the end of a mission means for whoever asked for it.

use mesh_state::{Event, Outlook};

use super::Session;
use crate::dispatch::Summary;
use crate::report::{BatchReport, failure_text};
use crate::{Error, Result};

/// More failures than this are counted, not spelled out.
const SPELLED_OUT: usize = 5;

/// Work that ended with no failure.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
pub struct Conclusion {
    /// The batches that this process finished.
    pub batches: u64,
    /// There was work, even if others did all of it.
    pub had_work: bool,
    /// Why some of it is still owed.
    pub left_owed: Option<String>,
}

impl Conclusion {
    pub fn and(self, other: Conclusion) -> Conclusion {
        let (batches, had_work) = (self.batches + other.batches, self.had_work || other.had_work);
        Conclusion { batches, had_work, left_owed: self.left_owed.or(other.left_owed) }
    }
}

impl Summary {
    pub(super) fn is_about(&self, event: &Event) -> bool {
        event.job.is_some_and(|job| self.jobs.contains(&job))
    }
}

impl Session {
    /// The latest jobs that were cancelled or superseded. They are no concern of a mission that had no work.
    pub(super) async fn ended_early(&self, summary: &Summary) -> Result<Vec<Event>> {
        let mut events = if summary.jobs.is_empty() { Vec::new() } else { self.store().events(100).await? };
        events.retain(|event| matches!(event.action.as_str(), "cancel" | "superseded"));
        Ok(events)
    }

    pub(super) async fn conclude(&self, summary: &Summary) -> Result<Conclusion> {
        let (ledger, graph) = (self.ledger(), &summary.scope.graph);
        if self.dispatcher.stop.now.is_cancelled() && summary.outlook != Outlook::Done {
            return Err(Error::Interrupted);
        }
        let views = ledger.environments.get(&graph.environment).map(|environment| environment.id);
        let in_scope = ledger.batches().filter(|(table, batch)| {
            batch.fault().is_some() && (graph.nodes.contains_key(table) || Some(*table) == views)
        });
        let (own, others): (Vec<_>, Vec<_>) = in_scope.partition(|(_, batch)| {
            batch.jobs.is_empty() || batch.jobs.iter().any(|job| summary.jobs.contains(job))
        });
        // Another job's failure counts where it is what holds this one up.
        let failed = if own.is_empty() && summary.outlook == Outlook::Stuck { others } else { own };
        let failed: Vec<_> = failed
            .into_iter()
            .map(|(table, batch)| (table, BatchReport::open(ledger, table, batch)))
            .collect();
        if !failed.is_empty() {
            let mut texts: Vec<String> = failed
                .iter()
                .take(SPELLED_OUT)
                .map(|(table, batch)| failure_text(ledger, graph, *table, batch))
                .collect();
            if failed.len() > SPELLED_OUT {
                texts.push(format!(
                    "{} more batches failed\n  hint: `mesh batches --failed` lists them all",
                    failed.len() - SPELLED_OUT
                ));
            }
            let stopped = ledger.busy().filter(|(_, p)| {
                p.debts.iter().any(|d| d.is_open() && d.is_stopped() && summary.jobs.contains(&d.job))
            });
            texts.extend(stopped.map(|(table, _)| {
                format!(
                    "{} was stopped, since its batches keep failing in the same way",
                    ledger.subject(table)
                )
            }));
            let text = texts.join("\nerror: ");
            return Err(if failed.iter().all(|(_, batch)| batch.audit_failed) {
                Error::Audit(text)
            } else {
                Error::Failed(text)
            });
        }
        if let Some(event) = self.ended_early(summary).await?.iter().find(|event| summary.is_about(event)) {
            let how = if event.action == "cancel" { "cancelled" } else { "superseded" };
            return Err(Error::Failed(format!(
                "job {} was {how} by {}",
                event.job.unwrap_or_default(),
                event.by
            )));
        }
        let paused: Vec<String> =
            ledger.jobs.iter().filter(|(_, job)| job.paused).map(|(id, _)| id.to_string()).collect();
        let is_paused = !paused.is_empty() || !ledger.paused_models().is_empty();
        if !paused.is_empty() && summary.outlook == Outlook::Done {
            self.warn(&format!("job {} is paused, and still owes batches", paused.join(", ")));
        }
        let left_owed = match summary.outlook {
            Outlook::Done => None,
            Outlook::Working => Some("time is up; `mesh resume` or the next `mesh run` goes on"),
            Outlook::Stuck if is_paused => Some("a model or job is paused; `mesh status` shows which"),
            Outlook::Stuck => {
                let cause = "some batches are still owed, and wait for a job that nobody works on";
                return Err(Error::Failed(format!(
                    "{cause}\n  hint: `mesh status` shows which; `mesh resume` finishes it"
                )));
            }
        };
        Ok(Conclusion {
            batches: summary.finished,
            had_work: !summary.jobs.is_empty(),
            left_owed: left_owed.map(String::from),
        })
    }
}
