//! One transaction of a dispatcher: it records what attempts have reported, and claims more.

use mesh_state::{Claimer, Coordinator, CoordinatorId, Ledger, Outlook};

use super::attempt::Message;
use super::dispatcher::Shift;
use super::mission::Course;
use super::{Ended, Mission};
use crate::Error;

/// What one transaction decided.
pub(super) struct Turn {
    pub course: Course,
    pub me: CoordinatorId,
    pub renewed: bool,
    pub accepted: Vec<bool>,
    pub ended: Vec<Ended>,
    pub taken_over: usize,
    /// `None` while this coordinator has attempts of its own.
    pub outlook: Option<Outlook>,
    pub lost_plan: Option<Error>,
}

impl Shift {
    /// It changes nothing but the ledger, since it may be rolled back.
    pub fn decide(
        &self,
        ledger: &mut Ledger,
        messages: &[Message],
        stopping: bool,
        new_id: CoordinatorId,
    ) -> mesh_state::Result<Turn> {
        let settings = &self.shared.settings;
        // Once it has been taken for dead, what its tasks know is stale for good, even if it gets
        // their attempts back. So it goes on as a stranger.
        let evicted = self.renewed.is_some() && !ledger.coordinators.contains(&self.me);
        let me = if evicted { new_id } else { self.me };
        let (mut course, mut ended, mut lost_plan) = (self.course.clone(), Vec::new(), None);
        let accepted =
            messages.iter().map(|message| !evicted && record(ledger, message, &mut ended)).collect();

        ledger.resign_ended(settings.has_ended);
        if self.halt.is_none() {
            match course.advance(ledger) {
                Err(error @ mesh_state::Error::Outdated(_)) => lost_plan = Some(error.into()),
                other => other?,
            }
        }
        if let (Some(_), Mission::Job { job, .. }) = (&lost_plan, &course.mission) {
            ledger.abandon_plan(*job);
        }
        let has_work = !course.jobs.is_empty() || course.strays;
        let due = self.renewed.is_none_or(|at| at.elapsed() >= settings.lease_ttl / 3);
        let renewed = has_work && (due || evicted || course.jobs != self.course.jobs);
        if renewed {
            let (host, jobs, workers) =
                (settings.host.clone(), course.jobs.clone(), self.shared.workers.names());
            ledger.renew(
                me,
                &Coordinator { host, pid: settings.pid, expires_at: 0, jobs, workers },
                settings.lease_ttl.as_millis() as i64,
            );
        }
        let attempts = |ledger: &Ledger| {
            ledger.batches().filter_map(|(_, batch)| batch.running()).filter(|a| a.owner == me).count()
        };
        let mut taken_over = 0;
        if has_work && lost_plan.is_none() && (!stopping || evicted) {
            let others = ledger
                .batches()
                .filter_map(|(_, batch)| batch.running())
                .filter(|attempt| attempt.owner != me);
            let capacity = self
                .shared
                .workers
                .room(others.filter_map(|attempt| Some(attempt.registered.as_ref()?.worker.as_str())));
            if self.shared.workers.any_up() {
                taken_over = ledger.take_over(me);
            }
            let slots =
                |gateway: Option<&str>| settings.slots.get(&gateway.map(String::from)).copied().unwrap_or(1);
            let room = if stopping { 0 } else { capacity.saturating_sub(attempts(ledger)) };
            ledger.claim(&Claimer {
                me,
                graph: &course.scope.graph,
                jobs: &course.jobs,
                room,
                default_gateway: &settings.default_gateway,
                slots: &slots,
                convoys: &self.convoys.sizes,
            });
        }
        ledger.finish_jobs(&course.jobs);
        let outlook =
            (attempts(ledger) == 0).then(|| match ledger.outlook(&course.scope.graph, &course.jobs) {
                _ if course.strays => Outlook::Working,
                Outlook::Done if course.is_pending(ledger) => Outlook::Working,
                outlook => outlook,
            });
        Ok(Turn { course, me, renewed, accepted, ended, taken_over, outlook, lost_plan })
    }
}

/// Writes one message into the ledger, and says whether it was its sender's to write.
fn record(ledger: &mut Ledger, message: &Message, ended: &mut Vec<Ended>) -> bool {
    match message {
        Message::Register { owner, report, registration, .. } => {
            ledger.register(*owner, report, registration)
        }
        Message::Swept { table, dropped } => {
            ledger.swept(*table, dropped);
            true
        }
        Message::End { owner, endings, findings, .. } => {
            let describe = |(ending, findings): (&mesh_state::Ending, &Vec<_>)| {
                let batch = ledger.progress(ending.report.table).batch(ending.report.batch)?;
                Some(Ended {
                    batch: batch.id,
                    subject: ledger.subject(ending.report.table),
                    work: batch.work,
                    range: ledger.shown_range(ending.report.table, batch),
                    attempt: batch.attempts,
                    took: ledger.now - batch.attempt()?.started_at,
                    outcome: ending.outcome.clone(),
                    findings: findings.clone(),
                })
            };
            let described: Vec<Ended> = endings.iter().zip(findings).filter_map(describe).collect();
            let accepted = ledger.complete(*owner, endings);
            ended.extend(described.into_iter().filter(|_| accepted));
            accepted
        }
    }
}
