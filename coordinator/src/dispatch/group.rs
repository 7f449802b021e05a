//! Auditing and publishing written batches together. Every step here can be repeated, so a
//! successor only has to settle the last one, and the batches are as they were.

use std::sync::PoisonError;

use mesh_proto::{Statement, Step, StepResult};
use mesh_state::{Ending, Outcome, Report};
use serde_json::Value;
use tokio::time::sleep;

use super::attempt::{Driver, audit_fault};
use super::step::{Cause, Setback, StepEnd};
use super::{Entry, Journal};
use crate::Error;

/// `None` when the attempt is abandoned.
type Trouble = Option<Setback>;

impl Driver {
    pub(super) async fn finish_group(&mut self) {
        let mut journals = Vec::new();
        for (batch, token) in self.task.members.clone() {
            let cached = self.shared.written.lock().unwrap_or_else(PoisonError::into_inner).remove(&token);
            // Only the stored journal has the step that another coordinator has started.
            match cached.filter(|_| batch != self.task.batch.id || self.task.attempt.registered.is_none()) {
                Some(journal) => journals.push(journal),
                None => match self.stored_journal(batch, &token).await {
                    Ok(journal) => journals.push(journal),
                    Err(error) => return self.halt = Some(error),
                },
            }
        }
        if let Some((registration, mut entry)) =
            self.task.attempt.registered.clone().zip(journals[0].finish.last().cloned())
        {
            match self.adopt_step(&mut entry, &registration).await {
                StepEnd::Abandoned(halt) => return self.halt = halt,
                StepEnd::Unsettled(fault) => return self.halt = Some(Error::Unreachable(fault.message)),
                _ => {}
            }
        }
        let mut outcomes = vec![Outcome::Written; journals.len()];
        let known = self.task.scope.graph.nodes.contains_key(&self.task.table);
        let mut groups: Vec<Vec<usize>> = known.then(|| (0..journals.len()).collect()).into_iter().collect();
        while let Some(group) = groups.pop() {
            match self.audit_and_publish(&group, &mut journals, &mut outcomes).await {
                Ok(()) => {}
                Err(None) => return,
                Err(Some(setback)) => {
                    let open: Vec<usize> =
                        group.into_iter().filter(|at| outcomes[*at] == Outcome::Written).collect();
                    match setback.cause {
                        // One batch's rows may be the cause, and each gets the verdict it would get alone.
                        Cause::Permanent if open.len() > 1 => {
                            groups.extend(open.into_iter().rev().map(|at| vec![at]))
                        }
                        Cause::Permanent | Cause::Passing => open
                            .into_iter()
                            .for_each(|at| outcomes[at] = Outcome::Failed(setback.fault.clone())),
                        Cause::Interrupted => break,
                        Cause::Halt(error) => {
                            self.halt = Some(error);
                            break;
                        }
                    }
                }
            }
        }
        for (((batch, token), journal), outcome) in
            self.task.members.iter().cloned().zip(journals).zip(outcomes)
        {
            let report = Report {
                batch,
                token,
                ..self.report(&journal, journal.entries.len(), Some(journal.to_json()))
            };
            self.findings.push(journal.findings());
            self.endings.push(Ending { report, outcome });
        }
    }

    async fn audit_and_publish(
        &mut self,
        group: &[usize],
        journals: &mut [Journal],
        outcomes: &mut [Outcome],
    ) -> Result<(), Trouble> {
        let scripts = self.shared.scripts.clone();
        let trouble = |error: Error| Some(Setback::from(error));
        let deferred: Vec<Value> =
            journals.iter().map(|journal| journal.deferred.clone().unwrap_or_default()).collect();
        let mut passed: Vec<usize> = group.to_vec();
        let written: Vec<&Value> = group.iter().map(|at| &deferred[*at]).collect();
        let mut audited = None;
        for step in scripts.audit(&self.task, &written).await.map_err(trouble)? {
            let (_, result) = audited.insert(self.run_shared(vec![step], &mut journals[0]).await?);
            if result.findings.is_empty() {
                break;
            }
        }
        if let Some((entry, result)) = audited {
            for (at, findings) in group.iter().zip(scripts.verdicts(&written, &result).map_err(trouble)?) {
                if findings.iter().any(|finding| finding.blocking) {
                    outcomes[*at] = Outcome::Failed(audit_fault(&entry, &findings));
                    passed.retain(|other| other != at);
                }
                let own =
                    if *at == 0 || !findings.is_empty() { entry.clone() } else { self.pointer_to(&entry) };
                journals[*at].finish.push(Entry { findings, ..own });
            }
        }
        if !passed.is_empty() {
            let written: Vec<&Value> = passed.iter().map(|at| &deferred[*at]).collect();
            let steps = scripts.publish(&self.task, &written).await.map_err(trouble)?;
            let last =
                if steps.is_empty() { None } else { Some(self.run_shared(steps, &mut journals[0]).await?.0) };
            for at in passed {
                journals[at].finish.extend(
                    last.iter().map(|last| if at == 0 { last.clone() } else { self.pointer_to(last) }),
                );
                outcomes[at] = Outcome::Done;
            }
        }
        Ok(())
    }

    /// A shared step's SQL covers every batch, so only the first one's history keeps it.
    pub(super) fn pointer_to(&self, entry: &Entry) -> Entry {
        let text = format!("-- shared with other batches: `mesh logs {}` shows it", self.task.batch.id);
        let step = Step::new(&entry.step.gateway, &entry.step.label, vec![Statement::Query(text)]);
        let (worker, query_id, took) = (entry.worker.clone(), entry.query_id.clone(), entry.took);
        Entry { worker, query_id, took, ..step.into() }
    }

    /// Runs steps to their end, all of them again after a passing failure. Returns the first one's
    /// entry, and the last one's result.
    async fn run_shared(
        &mut self,
        steps: Vec<Step>,
        leader: &mut Journal,
    ) -> Result<(Entry, StepResult), Trouble> {
        let mut setbacks = 0;
        'again: loop {
            let mut waiting: Vec<Step> = steps.iter().rev().cloned().collect();
            let (mut first, mut last) = (None, StepResult::default());
            while let Some(step) = waiting.pop() {
                let mut entry = self.tagged(step);
                leader.finish.push(entry.clone());
                let report = self.report(leader, leader.entries.len(), Some(leader.to_json()));
                leader.finish.pop();
                match self.run_step(&mut entry, report).await {
                    StepEnd::Ran(result) => last = result,
                    StepEnd::Abandoned(halt) => {
                        self.halt = halt;
                        return Err(None);
                    }
                    StepEnd::Unsettled(fault) => {
                        self.halt = Some(Error::Unreachable(fault.message));
                        return Err(None);
                    }
                    StepEnd::NotRun(setback) | StepEnd::InDoubt(setback) => {
                        setbacks += 1;
                        if setback.cause != Cause::Passing || setbacks > self.shared.settings.max_setbacks {
                            leader.finish.push(entry);
                            return Err(Some(setback));
                        }
                        sleep(self.delay(setbacks)).await;
                        continue 'again;
                    }
                }
                if entry.step.expands() {
                    let more = self
                        .shared
                        .scripts
                        .expand(&entry.step, &last.rows)
                        .map_err(|error| Some(error.into()))?;
                    waiting.extend(more.into_iter().rev());
                }
                first.get_or_insert(entry);
            }
            return Ok((first.unwrap_or_default(), last));
        }
    }
}
