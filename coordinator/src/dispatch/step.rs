//! One step, from choosing its worker until it can never write again.

use std::sync::Arc;
use std::time::Duration;

use mesh_proto::{CallError, Failure, FailureClass, Handle, Settled, Step, StepResult, Upload};
use mesh_state::{Fault, FaultKind, Registration, Report};
use tokio::time::{Instant, sleep, sleep_until};

use super::attempt::Driver;
use super::workers::{Seat, probe};
use super::{Entry, Workers};
use crate::Error;

pub(super) enum StepEnd {
    Ran(StepResult),
    /// None of it took effect.
    NotRun(Setback),
    /// It has ended, and may have taken effect.
    InDoubt(Setback),
    /// It may still be running, and no worker will ever be able to stop it.
    Unsettled(Fault),
    /// The attempt is another coordinator's now, or its step could not be settled. It keeps its lease.
    Abandoned(Option<Error>),
}

#[derive(Clone, Debug)]
pub(super) struct Setback {
    pub cause: Cause,
    pub fault: Fault,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Cause {
    Passing,
    Permanent,
    /// Stopped on request, or by a draining worker.
    Interrupted,
    /// The cluster is gone, so the coordinator gives up.
    Halt(Error),
}

impl Setback {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, fault: Fault::new(FaultKind::Error, message) }
    }
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        Self::new(
            if matches!(error, Error::Unreachable(_)) { Cause::Halt(error) } else { Cause::Permanent },
            message,
        )
    }
}

impl From<&Failure> for Setback {
    fn from(failure: &Failure) -> Self {
        let cause = match failure.class {
            FailureClass::Permanent | FailureClass::MissingTable => Cause::Permanent,
            FailureClass::Passing | FailureClass::EngineDown => Cause::Passing,
            FailureClass::Cancelled => Cause::Interrupted,
        };
        let mut setback = Setback::new(cause, &failure.message);
        setback.fault.query_id = failure.query_id.clone();
        setback
    }
}

impl Driver {
    /// Prepares a step, makes its handle durable, and only then runs it.
    pub(super) async fn run_step(&mut self, entry: &mut Entry, report: Report) -> StepEnd {
        let rows = match entry.step.needs_rows() {
            true => match self.shared.scripts.rows(&self.task).await {
                Ok(rows) => Some(rows),
                Err(error) => return StepEnd::NotRun(error.into()),
            },
            false => None,
        };
        let workers = self.shared.workers.clone();
        let prepared = tokio::select! {
            biased;
            () = self.stop.cancelled() => return StepEnd::NotRun(Setback::new(Cause::Interrupted, "stopped")),
            () = sleep_until(self.started + self.timeout()) => return StepEnd::NotRun(self.timed_out()),
            prepared = prepare(&workers, &entry.step, &mut self.random) => prepared,
        };
        let (seat, step, handle) = match prepared {
            Ok(prepared) => prepared,
            Err(CallError::Engine(failure)) if failure.class != FailureClass::EngineDown => {
                return StepEnd::NotRun((&failure).into());
            }
            Err(error) => return StepEnd::NotRun(Error::from(error).into()),
        };
        let registration = Registration {
            step,
            worker: seat.address.clone(),
            query_id: handle.query_id,
            handle: handle.fence,
        };
        if !self.register(report, registration.clone()).await {
            return StepEnd::Abandoned(None);
        }
        self.watch(entry, &registration, Some(seat), rows).await
    }

    /// Waits for a step that another coordinator started, if its worker is still there.
    pub(super) async fn adopt_step(&mut self, entry: &mut Entry, registration: &Registration) -> StepEnd {
        let workers = self.shared.workers.clone();
        let seat = workers.seat_on(&registration.worker).filter(|_| !entry.step.needs_rows());
        self.watch(entry, registration, seat, None).await
    }

    async fn watch(
        &mut self,
        entry: &mut Entry,
        at: &Registration,
        seat: Option<Seat<'_>>,
        rows: Option<Upload>,
    ) -> StepEnd {
        let started = Instant::now();
        let reply = match &seat {
            Some(seat) => tokio::select! {
                biased;
                reply = wait_for(&self.shared.workers, seat, &at.step, rows) => reply,
                () = self.stop.cancelled() => Err(Setback::new(Cause::Interrupted, "stopped")),
                () = sleep_until(self.started + self.timeout()) => Err(self.timed_out()),
            },
            None => {
                Err(Setback::new(Cause::Passing, "its coordinator ended, and its worker cannot be asked"))
            }
        };
        drop(seat);
        let mut end = match reply {
            Ok(result) => match &result.failure {
                None => StepEnd::Ran(result),
                Some(failure) if failure.settled => StepEnd::NotRun(failure.into()),
                Some(failure) => self.settle(&entry.step, at, failure.into()).await,
            },
            Err(setback) => self.settle(&entry.step, at, setback).await,
        };
        (entry.worker, entry.query_id) =
            (Some(at.worker.clone()), Some(at.query_id.clone()).filter(|id| !id.is_empty()));
        (entry.took, entry.error) = (Some(started.elapsed().as_millis() as i64), None);
        match &mut end {
            StepEnd::Ran(result) => {
                self.shared.workers.engine_answered();
                entry.findings = result.findings.clone();
            }
            StepEnd::NotRun(setback) | StepEnd::InDoubt(setback) => {
                entry.error = Some(setback.fault.message.clone());
                setback.fault.worker = Some(at.worker.clone());
                setback.fault.query_id = setback.fault.query_id.take().or(entry.query_id.clone());
            }
            StepEnd::Unsettled(_) | StepEnd::Abandoned(_) => {}
        }
        end
    }

    fn timeout(&self) -> Duration {
        self.shared.settings.timeout(!self.task.followers.is_empty())
    }

    fn timed_out(&self) -> Setback {
        let limit = mesh_time::format_duration(self.timeout().as_millis() as i64);
        let message = match self.task.followers.len() {
            0 => format!("the batch ran longer than its timeout of {limit}"),
            more => format!("with {more} other batches it ran longer than {limit}, so each runs alone"),
        };
        Setback::new(Cause::Permanent, message)
    }

    /// A timeout, a cancel, a dead worker and a lost reply all end here: a lease fences state, but
    /// only the engine can fence a statement.
    async fn settle(&self, step: &Step, at: &Registration, setback: Setback) -> StepEnd {
        let handle = Handle { query_id: at.query_id.clone(), fence: at.handle.clone() };
        // Its own worker is asked first: only that can stop a read, and knows what it will never start.
        let own = self.shared.workers.answering(&at.worker);
        let settling = async {
            if let Some(api) = own
                && let Ok(settled) = api.settle(&at.step, &step.gateway, &handle).await
            {
                return Ok(settled);
            }
            let anyone = self.shared.workers.insist(false, |api| {
                let (id, gateway, handle) = (at.step.clone(), step.gateway.clone(), handle.clone());
                Box::pin(async move { api.settle(&id, &gateway, &handle).await })
            });
            anyone.await.map(|(_, settled)| settled)
        };
        let settled = match settling.await {
            Ok(settled) => settled,
            Err(
                error @ (CallError::Refused(_)
                | CallError::Engine(Failure { class: FailureClass::Permanent, .. })),
            ) => {
                let message =
                    format!("its `{}` step may still be running, and cannot be stopped: {error}", step.label);
                return StepEnd::Unsettled(Fault::new(FaultKind::Unsettled, message));
            }
            Err(error) => return StepEnd::Abandoned(Some(error.into())),
        };
        match settled {
            _ if !step.writes() => StepEnd::NotRun(setback),
            Settled::Stopped => StepEnd::NotRun(setback),
            // Its rows are lost with its reply, and the steps after it depend on them.
            Settled::Committed if !step.expands() => StepEnd::Ran(StepResult::default()),
            Settled::Committed | Settled::Unknown => StepEnd::InDoubt(setback),
        }
    }
}

pub(super) async fn prepare<'a>(
    workers: &'a Arc<Workers>,
    step: &Step,
    random: &mut fastrand::Rng,
) -> Result<(Seat<'a>, String, Handle), CallError> {
    let step = Arc::new(step.clone());
    let preparing = workers.insist(true, |api| {
        let (id, step) = (format!("{:032x}", random.u128(..)), step.clone());
        Box::pin(async move { api.prepare(&id, &step).await.map(|handle| (id, handle)) })
    });
    preparing.await.map(|(seat, (id, handle))| (seat, id, handle))
}

/// Runs a step, and attaches to it again when only the connection broke.
async fn wait_for(
    workers: &Workers,
    seat: &Seat<'_>,
    step: &str,
    mut rows: Option<Upload>,
) -> Result<StepResult, Setback> {
    let uploads = rows.is_some();
    let mut quick_failures = 0;
    loop {
        let called = Instant::now();
        let error = match seat.api.run(step, rows.take()).await {
            Ok(result) => return Ok(result),
            Err(CallError::Engine(failure)) => {
                return Ok(StepResult { failure: Some(failure), ..StepResult::default() });
            }
            Err(error) => error,
        };
        quick_failures = if called.elapsed() < Duration::from_secs(1) { quick_failures + 1 } else { 0 };
        if matches!(error, CallError::Unreachable(_)) && !uploads && quick_failures < 3 {
            sleep(Duration::from_millis(100)).await;
            if probe(seat.api.as_ref()).await.is_ok() {
                continue;
            }
        }
        workers.avoid(&seat.address, &error);
        return Err(Setback::new(Cause::Passing, error.to_string()));
    }
}
