//! The life of a step: prepared, started, ended, and then remembered for a while.
//!
//! Each step has a task of its own, so it goes on when its caller leaves.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use mesh_connection::Connection;
use mesh_proto::{
    Batches, CallError, Description, Failure, FailureClass, Handle, Settled, Step, StepResult, Upload,
    WorkerApi, WorkerInfo,
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};
use tokio_util::sync::CancellationToken;

use crate::engine::{Session, Writer};
use crate::fence;
use crate::gateway::{Gateway, Gateways};
use crate::metrics::Metrics;
use crate::statements::{Run, comment};

/// A coordinator that has not started its step by now has died.
const START_LIMIT: Duration = Duration::from_secs(60);
/// How many results are kept for coordinators that lost theirs.
const RESULTS_KEPT: usize = 10_000;

/// Clones share their slots and engines.
#[derive(Clone)]
pub struct Worker(Arc<Shared>);

struct Shared {
    id: String,
    capacity: usize,
    slots: Arc<Semaphore>,
    is_draining: AtomicBool,
    gateways: Gateways,
    steps: Mutex<Steps>,
    metrics: Metrics,
}

#[derive(Default)]
struct Steps {
    by_id: HashMap<String, Entry>,
    /// Oldest first.
    ended: VecDeque<String>,
}

struct Entry {
    gateway: String,
    handle: Handle,
    /// Taken by the first caller of `run`.
    start: Option<oneshot::Sender<Option<Upload>>>,
    cancel: CancellationToken,
    result: watch::Receiver<Option<StepResult>>,
}

/// What a step's task owns.
struct Task {
    id: String,
    step: Step,
    gateway: Arc<Gateway>,
    session: Box<dyn Session>,
    slot: OwnedSemaphorePermit,
    start: oneshot::Receiver<Option<Upload>>,
    cancel: CancellationToken,
    result: watch::Sender<Option<StepResult>>,
}

impl Worker {
    /// `connect` gives the settings of a gateway by its name. At most `capacity` steps run at once.
    pub fn new(
        connect: impl Fn(&str) -> Result<Connection, String> + Send + Sync + 'static,
        capacity: usize,
    ) -> Worker {
        let capacity = capacity.clamp(1, 1 << 20);
        Worker(Arc::new(Shared {
            id: uuid::Uuid::new_v4().to_string(),
            capacity,
            slots: Arc::new(Semaphore::new(capacity)),
            is_draining: AtomicBool::new(false),
            gateways: Gateways::new(Box::new(connect)),
            steps: Mutex::default(),
            metrics: Metrics::new(capacity),
        }))
    }

    /// Takes no more steps, and waits for those that it has. Any that outlast `grace` are stopped at
    /// the engine. Then it closes its engines, which makes DuckDB write its file whole.
    pub async fn drain(&self, grace: Duration) {
        self.0.is_draining.store(true, Ordering::SeqCst);
        let all_slots = self.0.slots.acquire_many(self.0.capacity as u32);
        if tokio::time::timeout(grace, all_slots).await.is_err() {
            let unfinished = |(id, entry): (&String, &Entry)| {
                entry
                    .result
                    .borrow()
                    .is_none()
                    .then(|| (id.clone(), entry.gateway.clone(), entry.handle.clone()))
            };
            let steps: Vec<_> = self.steps().by_id.iter().filter_map(unfinished).collect();
            tracing::warn!(steps = steps.len(), "stopping the steps that outlasted the grace period");
            futures::future::join_all(
                steps.iter().map(|(id, gateway, handle)| self.settle(id, gateway, handle)),
            )
            .await;
        }
        self.0.gateways.close().await;
    }

    pub(crate) fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    pub(crate) fn running(&self) -> usize {
        let steps = self.steps();
        steps.by_id.len() - steps.ended.len()
    }

    fn steps(&self) -> MutexGuard<'_, Steps> {
        self.0.steps.lock().expect("nothing panics while it holds the steps")
    }

    async fn carry_out(self, task: Task) {
        let Task { id, step, gateway, mut session, slot, start, cancel, result: sender } = task;
        let cancelled = |message, settled| StepResult {
            failure: Some(Failure { settled, ..Failure::new(FailureClass::Cancelled, message) }),
            ..StepResult::default()
        };
        let started = cancel.run_until_cancelled(tokio::time::timeout(START_LIMIT, start)).await;
        let began = Instant::now();
        let result = match started {
            Some(Ok(Ok(upload))) => {
                let run = Run { gateway: &gateway, session: &mut *session, upload }.step(&id, &step);
                let result = cancel.run_until_cancelled(run).await;
                result.unwrap_or_else(|| cancelled("the step was stopped", false))
            }
            _ => cancelled("the step was dropped before it started", true),
        };
        session.close().await;
        if result.failure.is_some() {
            // The marker table may have gone with its schema.
            gateway.marker_tables.lock().await.clear();
        }
        self.0.metrics.step_ended(&step.label, &result, began.elapsed());
        let error = result.failure.as_ref().map(|failure| failure.to_string());
        tracing::debug!(step = id, label = step.label, tags = ?step.tags, took = ?began.elapsed(), error, "step ended");

        // The slot is free before the result is out, so that the caller's next step finds it.
        drop(gateway);
        let mut steps = self.steps();
        steps.ended.push_back(id);
        if steps.ended.len() > RESULTS_KEPT
            && let Some(oldest) = steps.ended.pop_front()
        {
            steps.by_id.remove(&oldest);
        }
        drop((steps, slot));
        sender.send_replace(Some(result));
    }

    /// Ends a step if it is this worker's own, and gives its result.
    async fn stop_own(&self, step_id: &str, handle: &Handle) -> Option<StepResult> {
        let (cancel, result) = {
            let steps = self.steps();
            let entry = steps.by_id.get(step_id).filter(|entry| entry.handle == *handle)?;
            (entry.cancel.clone(), entry.result.clone())
        };
        cancel.cancel();
        ended(result).await.ok()
    }
}

async fn ended(mut result: watch::Receiver<Option<StepResult>>) -> Result<StepResult, CallError> {
    let result = result.wait_for(Option::is_some).await;
    result.ok().and_then(|result| result.clone()).ok_or(CallError::UnknownStep)
}

#[async_trait]
impl WorkerApi for Worker {
    async fn info(&self) -> Result<WorkerInfo, CallError> {
        Ok(WorkerInfo {
            id: self.0.id.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            capacity: self.0.capacity,
            running: self.running(),
            draining: self.0.is_draining.load(Ordering::SeqCst),
            engine: self.0.gateways.engine_names(),
        })
    }

    async fn prepare(&self, step_id: &str, step: &Step) -> Result<Handle, CallError> {
        let slot = self.0.slots.clone().try_acquire_owned().ok();
        let Some(slot) = slot.filter(|_| !self.0.is_draining.load(Ordering::SeqCst)) else {
            self.0.metrics.busy.inc();
            return Err(CallError::Busy);
        };
        let unstarted = |error| match error {
            CallError::Engine(failure) => Failure { settled: true, ..failure }.into(),
            other => other,
        };
        let gateway = self.0.gateways.get(&step.gateway).await.map_err(unstarted)?;
        fence::ready_markers(&gateway, step).await.map_err(unstarted)?;
        let prepared = gateway.engine.prepare(step, &comment(step)).await;
        let prepared = prepared.map_err(|failure| unstarted(gateway.redact(failure).into()))?;
        let handle = fence::handle(&gateway, step_id, step, prepared.query_id, prepared.fence);

        let (cancel, (start, started), (result, awaited)) =
            (CancellationToken::new(), oneshot::channel(), watch::channel(None));
        let entry = Entry {
            gateway: step.gateway.clone(),
            handle: handle.clone(),
            start: Some(start),
            cancel: cancel.clone(),
            result: awaited,
        };
        match self.steps().by_id.entry(step_id.to_owned()) {
            std::collections::hash_map::Entry::Vacant(vacant) => vacant.insert(entry),
            _ => return Err(CallError::Refused(format!("the step id {step_id} has been used before"))),
        };
        let (id, step, session) = (step_id.to_owned(), step.clone(), prepared.session);
        tokio::spawn(self.clone().carry_out(Task {
            id,
            step,
            gateway,
            session,
            slot,
            start: started,
            cancel,
            result,
        }));
        Ok(handle)
    }

    async fn run(&self, step_id: &str, rows: Option<Upload>) -> Result<StepResult, CallError> {
        let (start, result) = {
            let mut steps = self.steps();
            let entry = steps.by_id.get_mut(step_id).ok_or(CallError::UnknownStep)?;
            (entry.start.take(), entry.result.clone())
        };
        if let Some(start) = start {
            // If the task has given up, its result says so.
            start.send(rows).ok();
        }
        ended(result).await
    }

    async fn settle(&self, step_id: &str, gateway: &str, handle: &Handle) -> Result<Settled, CallError> {
        let gateway = self.0.gateways.get(gateway).await?;
        let settled = match self.stop_own(step_id, handle).await {
            None => fence::settle(&gateway, handle, Writer::Unknown).await?,
            Some(StepResult { failure: Some(Failure { settled: true, .. }), .. }) => Settled::Stopped,
            Some(StepResult { failure: Some(_), .. }) => {
                fence::settle(&gateway, handle, Writer::Ended).await?
            }
            Some(result) if !result.is_blocked() => Settled::Committed,
            Some(_) if gateway.warehouse.has_transactions() => Settled::Stopped,
            Some(_) => Settled::Unknown,
        };
        self.0.metrics.settled(settled);
        tracing::debug!(step = step_id, query = handle.query_id, ?settled, "step settled");
        Ok(settled)
    }

    async fn describe(&self, gateway: &str, pre: &[String], query: &str) -> Result<Description, CallError> {
        let gateway = self.0.gateways.get(gateway).await?;
        let mut columns = gateway.engine.describe(pre, query).await;
        // The statements may name the very table that is about to be created.
        if columns.is_err() && !pre.is_empty() {
            columns = gateway.engine.describe(&[], query).await.or(columns);
        }
        Ok(Description { columns: columns.map_err(|failure| gateway.redact(failure))? })
    }

    async fn fetch(&self, gateway: &str, sql: &str) -> Result<Batches, CallError> {
        self.0.gateways.get(gateway).await?.fetch(sql).await
    }
}
