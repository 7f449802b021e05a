//! One attempt, from its claim to its outcome.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use mesh_proto::{Finding, retry};
use mesh_state::store::Store;
use mesh_state::{
    AttemptFilter, BatchId, CoordinatorId, Ending, Fault, FaultKind, Outcome, Registration, Report, Work,
};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::convoy::Lap;
use super::step::{Cause, Setback, StepEnd};
use super::{Entry, Journal, Scripts, Settings, Task, Workers};
use crate::{Error, Result};

/// What all attempts of one coordinator share.
pub(super) struct Shared {
    pub settings: Settings,
    pub workers: Arc<Workers>,
    pub scripts: Arc<dyn Scripts>,
    pub store: Arc<dyn Store>,
    pub messages: mpsc::UnboundedSender<Message>,
    /// The journals of batches that this coordinator wrote and that wait to be finished.
    pub written: Mutex<BTreeMap<String, Journal>>,
}

/// From an attempt to the loop that owns the state connection.
pub(super) enum Message {
    Register {
        owner: CoordinatorId,
        report: Report,
        registration: Registration,
        reply: oneshot::Sender<bool>,
    },
    /// With no endings the attempt keeps its lease, for a successor.
    End {
        owner: CoordinatorId,
        batch: BatchId,
        endings: Vec<Ending>,
        findings: Vec<Vec<Finding>>,
        lap: Option<Lap>,
        halt: Option<Error>,
    },
    Swept {
        table: u64,
        dropped: Vec<mesh_sql::TableName>,
    },
}

pub(super) struct Driver {
    pub shared: Arc<Shared>,
    pub task: Task,
    pub stop: CancellationToken,
    pub started: Instant,
    pub random: fastrand::Rng,
    pub endings: Vec<Ending>,
    pub findings: Vec<Vec<Finding>>,
    pub lap: Option<Lap>,
    pub halt: Option<Error>,
}

impl Driver {
    pub async fn drive(mut self) {
        if self.task.attempt.finishing {
            self.finish_group().await
        } else {
            self.run_journal().await
        }
        let Driver { task, endings, findings, lap, halt, shared, .. } = self;
        _ = shared.messages.send(Message::End {
            owner: task.attempt.owner,
            batch: task.batch.id,
            endings,
            findings,
            lap,
            halt,
        });
    }

    async fn run_journal(&mut self) {
        let (mut position, mut registered) =
            (self.task.attempt.position, self.task.attempt.registered.clone());
        let fresh = position == 0 && registered.is_none();
        let loaded = if fresh {
            self.write_journal().await
        } else {
            self.stored_journal(self.task.batch.id, &self.task.attempt.token).await.map_err(Setback::from)
        };
        let mut journal = match loaded {
            Ok(journal) => journal,
            Err(setback) if fresh => {
                let outcome = self.outcome_of(setback);
                return self.conclude(Journal::default(), 0, outcome);
            }
            Err(setback) => return self.halt = Some(Error::Unreachable(setback.fault.message)),
        };
        let (mut stored, mut setbacks) = (!fresh, 0);
        let outcome = loop {
            let Some(mut entry) = journal.entries.get(position).cloned() else {
                break self.outcome_when_done(&journal);
            };
            let end = match registered.take() {
                Some(registration) => self.adopt_step(&mut entry, &registration).await,
                None => {
                    let text = (!std::mem::replace(&mut stored, true)).then(|| journal.to_json());
                    self.run_step(&mut entry, self.report(&journal, position, text)).await
                }
            };
            journal.entries[position] = entry;
            let (entry, restart) = (&journal.entries[position], journal.restart_point(position));
            let setback = match end {
                StepEnd::Abandoned(halt) => return self.halt = halt,
                StepEnd::Unsettled(fault) => break Outcome::Held(fault),
                StepEnd::Ran(result) if result.is_blocked() => {
                    Setback { cause: Cause::Permanent, fault: audit_fault(entry, &result.findings) }
                }
                StepEnd::Ran(result) => {
                    match entry.step.expands().then(|| self.shared.scripts.expand(&entry.step, &result.rows))
                    {
                        Some(Err(error)) => error.into(),
                        more => {
                            position += 1;
                            let more = more
                                .into_iter()
                                .flatten()
                                .flatten()
                                .map(|step| Entry { expanded: true, ..self.tagged(step) });
                            let before = journal.entries.len();
                            journal.entries.splice(position..position, more);
                            stored &= journal.entries.len() == before;
                            continue;
                        }
                    }
                }
                StepEnd::InDoubt(setback) if !entry.step.repeatable => {
                    let message = format!(
                        "its `{}` step cannot be repeated, and nothing shows whether it committed: {}",
                        entry.step.label, setback.fault.message
                    );
                    break Outcome::Held(Fault { kind: FaultKind::Unsettled, message, ..setback.fault });
                }
                StepEnd::NotRun(setback) | StepEnd::InDoubt(setback) => setback,
            };
            if restart == 0 {
                break self.outcome_of(setback);
            }
            // A step that cannot be repeated has committed, so this attempt must see the batch through.
            journal.rewind(restart);
            (position, stored, setbacks) = (restart, false, setbacks + 1);
            match setback.cause {
                Cause::Passing if setbacks <= self.shared.settings.max_setbacks => {
                    sleep(self.delay(setbacks)).await
                }
                Cause::Passing | Cause::Permanent => break Outcome::Held(setback.fault),
                Cause::Interrupted => break Outcome::Suspended,
                Cause::Halt(error) => {
                    self.halt = Some(error);
                    break Outcome::Suspended;
                }
            }
        };
        self.conclude(journal, position, outcome);
    }

    fn conclude(&mut self, journal: Journal, position: usize, outcome: Outcome) {
        let went_well = outcome == Outcome::Done && journal.can_join_convoy && journal.findings().is_empty();
        self.lap =
            went_well.then(|| Lap { batches: 1 + self.task.followers.len(), took: self.started.elapsed() });
        if !self.task.followers.is_empty() {
            return self.end_convoy(journal, position, outcome);
        }
        self.end(&journal, position, outcome);
        if journal.deferred.is_some() && matches!(self.endings[0].outcome, Outcome::Written) {
            self.shared
                .written
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .insert(self.task.attempt.token.clone(), journal);
        }
    }

    async fn write_journal(&self) -> Result<Journal, Setback> {
        let graph = &self.task.scope.graph;
        let known = match self.task.batch.work {
            Work::Views => graph.release().generation == self.task.attempt.version,
            _ => graph.nodes.get(&self.task.table).is_some_and(|node| node.id == self.task.attempt.version),
        };
        if !known {
            return Err(Setback::new(Cause::Interrupted, "it was claimed for another version"));
        }
        let mut journal = self.shared.scripts.journal(&self.task).await?;
        journal.entries =
            std::mem::take(&mut journal.entries).into_iter().map(|entry| self.tagged(entry.step)).collect();
        Ok(journal)
    }

    pub async fn stored_journal(&self, batch: BatchId, token: &str) -> Result<Journal> {
        let filter = AttemptFilter::of_batch(batch);
        let unreachable = |error: &mesh_state::Error| matches!(error, mesh_state::Error::Unreachable(_));
        let attempts = retry::while_passing(self.shared.settings.patience, unreachable, || {
            self.shared.store.attempts(&filter)
        })
        .await?;
        let text =
            attempts.into_iter().find(|attempt| attempt.token == token).and_then(|attempt| attempt.journal);
        let journal = text.and_then(|text| serde_json::from_str(&text).ok());
        journal.ok_or_else(|| {
            Error::Failed(format!(
                "the journal of batch {batch} is missing from state, or is of a newer mesh"
            ))
        })
    }

    /// Names the batch in the engine's query log.
    pub fn tagged(&self, mut step: mesh_proto::Step) -> Entry {
        step.tag("model", &self.task.subject);
        step.tag("batch", self.task.batch.id.to_string());
        step.tag("attempt", self.task.batch.attempts.to_string());
        if self.task.batch.work == Work::Load && !self.task.attempt.finishing {
            step.tag("range", self.task.batch.range.to_string());
        }
        if !self.task.followers.is_empty() {
            step.tag("followers", self.task.followers.len().to_string());
        }
        step.into()
    }

    fn outcome_when_done(&self, journal: &Journal) -> Outcome {
        match (&journal.deferred, &journal.shape) {
            (Some(_), _) => Outcome::Written,
            (None, Some(shape)) => Outcome::Shaped(shape.clone()),
            (None, None) => Outcome::Done,
        }
    }

    /// What becomes of a batch that can start again from its first step.
    fn outcome_of(&mut self, setback: Setback) -> Outcome {
        let setbacks = self.task.batch.setbacks + 1;
        match setback.cause {
            Cause::Passing if setbacks <= self.shared.settings.max_setbacks => {
                Outcome::Retry(setback.fault, self.delay(setbacks).as_millis() as i64)
            }
            Cause::Passing | Cause::Permanent => Outcome::Failed(setback.fault),
            Cause::Interrupted => Outcome::Stopped,
            Cause::Halt(error) => {
                self.halt = Some(error);
                Outcome::Stopped
            }
        }
    }

    pub fn delay(&mut self, setbacks: u32) -> Duration {
        retry::delay(setbacks, self.random.f64())
    }

    pub fn report(&self, journal: &Journal, position: usize, text: Option<String>) -> Report {
        let Task { table, batch, attempt, .. } = &self.task;
        let (staging, views) = (journal.staging.clone(), journal.views.clone());
        Report {
            table: *table,
            batch: batch.id,
            token: attempt.token.clone(),
            position,
            journal: text,
            staging,
            views,
        }
    }

    pub fn end(&mut self, journal: &Journal, position: usize, outcome: Outcome) {
        self.endings
            .push(Ending { report: self.report(journal, position, Some(journal.to_json())), outcome });
        self.findings.push(journal.findings());
    }

    pub async fn register(&self, report: Report, registration: Registration) -> bool {
        let (reply, answer) = oneshot::channel();
        _ = self.shared.messages.send(Message::Register {
            owner: self.task.attempt.owner,
            report,
            registration,
            reply,
        });
        answer.await.unwrap_or(false)
    }
}

pub(super) fn audit_fault(entry: &Entry, findings: &[Finding]) -> Fault {
    let describe = |finding: &Finding| {
        format!(
            "audit {} found {} {}",
            finding.audit,
            finding.count,
            if finding.count == 1 { "row" } else { "rows" }
        )
    };
    let message =
        findings.iter().filter(|finding| finding.blocking).map(describe).collect::<Vec<_>>().join(", ");
    Fault { kind: FaultKind::Audit, message, worker: entry.worker.clone(), query_id: entry.query_id.clone() }
}
