//! The workers that a coordinator dials, and which of them has room.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::{FuturesUnordered, StreamExt};
use mesh_proto::rows::TextRows;
use mesh_proto::{CallError, FailureClass, Step, StepResult, WorkerApi, WorkerInfo, retry};
use serde::Serialize;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::Discover;

/// How long workers or an engine that have never answered are waited for.
const FIRST_PATIENCE: Duration = Duration::from_secs(3);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Serialize)]
pub struct WorkerStatus {
    pub address: String,
    #[serde(flatten)]
    pub info: Option<WorkerInfo>,
    pub error: Option<String>,
}

struct Member {
    api: Arc<dyn WorkerApi>,
    /// `None` until it is first asked.
    health: Option<Result<WorkerInfo, CallError>>,
    /// The steps that this coordinator, and that others, have on it.
    mine: usize,
    others: usize,
    busy_until: Instant,
}

impl Member {
    fn capacity(&self) -> usize {
        if let Some(Ok(info @ WorkerInfo { draining: false, .. })) = &self.health { info.capacity } else { 0 }
    }
}

struct Pool {
    members: BTreeMap<String, Member>,
    lookup_error: Option<CallError>,
    /// When a worker was last known to take work, or before any has, when one was first needed.
    seen: Option<(Instant, bool)>,
    looked_at: Option<Instant>,
}

pub struct Workers {
    discover: Box<dyn Discover>,
    patience: Duration,
    pool: Mutex<Pool>,
    changed: Notify,
    engine_seen: AtomicBool,
}

/// A place on a worker, counted as taken until it is dropped.
pub(super) struct Seat<'a> {
    workers: &'a Workers,
    pub address: String,
    pub api: Arc<dyn WorkerApi>,
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        if let Some(member) = self.workers.lock().members.get_mut(&self.address) {
            member.mine = member.mine.saturating_sub(1);
        }
        self.workers.changed.notify_one();
    }
}

impl Workers {
    pub fn new(discover: impl Discover + 'static, patience: Duration) -> Arc<Workers> {
        let pool = Pool { members: BTreeMap::new(), lookup_error: None, seen: None, looked_at: None };
        let (pool, engine_seen) = (Mutex::new(pool), AtomicBool::new(false));
        Arc::new(Workers {
            discover: Box::new(discover),
            patience,
            pool,
            changed: Notify::new(),
            engine_seen,
        })
    }

    fn lock(&self) -> MutexGuard<'_, Pool> {
        self.pool.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn names(&self) -> Vec<String> {
        self.discover.names()
    }

    /// Looks the workers up again, and asks each how it is.
    pub async fn survey(&self) -> Vec<WorkerStatus> {
        let found = self.discover.addresses().await;
        let mut probes = FuturesUnordered::new();
        {
            let pool = &mut *self.lock();
            pool.lookup_error = found.as_ref().err().cloned();
            if let Ok(found) = &found {
                pool.members.retain(|address, member| {
                    member.mine > 0 || found.iter().any(|(known, _)| known == address)
                });
            }
            for (address, name) in found
                .iter()
                .flatten()
                .filter(|(address, _)| !pool.members.contains_key(address))
                .collect::<Vec<_>>()
            {
                match self.discover.dial(address, name) {
                    Ok(api) => {
                        _ = pool.members.insert(
                            address.clone(),
                            Member { api, health: None, mine: 0, others: 0, busy_until: Instant::now() },
                        )
                    }
                    Err(error) => pool.lookup_error = Some(error),
                }
            }
            for (address, api) in
                pool.members.iter().map(|(address, member)| (address.clone(), member.api.clone()))
            {
                probes.push(async move { (address, probe(api.as_ref()).await) });
            }
        }
        let mut all = Vec::new();
        while let Some((address, health)) = probes.next().await {
            if let Some(member) = self.lock().members.get_mut(&address) {
                member.health = Some(health.clone());
            }
            self.changed.notify_waiters();
            all.push(WorkerStatus {
                address,
                error: health.as_ref().err().map(ToString::to_string),
                info: health.ok(),
            });
        }
        let lookup = self.lock().lookup_error.clone();
        all.extend(lookup.map(|error| WorkerStatus {
            address: self.names().join(","),
            info: None,
            error: Some(error.to_string()),
        }));
        all.sort_by(|a, b| a.address.cmp(&b.address));
        all
    }

    /// Starts a survey if one is due, and fails once no worker has taken work for too long.
    pub(super) fn check(self: &Arc<Self>) -> Result<(), CallError> {
        let (now, pool) = (Instant::now(), &mut *self.lock());
        let all_up = !pool.members.is_empty() && pool.members.values().all(|member| member.capacity() > 0);
        if pool.looked_at.is_none_or(|at| now - at >= Duration::from_millis(if all_up { 3_000 } else { 500 }))
        {
            pool.looked_at = Some(now);
            let workers = self.clone();
            tokio::spawn(async move { workers.survey().await });
        }
        if pool.members.values().any(|member| member.capacity() > 0) {
            pool.seen = Some((now, true));
            return Ok(());
        }
        let (since, ever) = *pool.seen.get_or_insert((now, false));
        let errors: Vec<_> = pool
            .members
            .iter()
            .filter_map(|(address, m)| Some((address, m.health.as_ref()?.as_ref().err()?)))
            .collect();
        let all_refuse = errors.len() == pool.members.len()
            && errors.iter().all(|(_, error)| matches!(error, CallError::Refused(_)));
        let asking = pool.members.values().any(|member| member.health.is_none());
        let waited_out = !asking && now - since >= if ever { self.patience } else { FIRST_PATIENCE };
        match (errors.first(), &pool.lookup_error) {
            (Some((address, CallError::Refused(why))), _) if all_refuse => {
                Err(CallError::Refused(format!("{address}: {why}")))
            }
            (None, Some(error @ CallError::Refused(_))) => Err(error.clone()),
            _ if !waited_out => Ok(()),
            (Some((address, CallError::Unreachable(why))), _) => {
                Err(CallError::Unreachable(format!("{address}: {why}")))
            }
            (Some((_, error)), _) => Err((*error).clone()),
            (None, error) => {
                Err(error.clone().unwrap_or(CallError::Unreachable("every worker is draining".into())))
            }
        }
    }

    /// Waits until some worker takes work.
    pub(super) async fn ready(self: &Arc<Self>) -> Result<(), CallError> {
        self.seat(false).await.map(drop)
    }

    pub(super) fn any_up(&self) -> bool {
        self.lock().members.values().any(|member| member.capacity() > 0)
    }

    /// Takes in how many steps other coordinators have on each worker, and returns the places left.
    pub(super) fn room<'a>(&self, others: impl Iterator<Item = &'a str>) -> usize {
        let members = &mut self.lock().members;
        members.values_mut().for_each(|member| member.others = 0);
        for address in others {
            members.get_mut(address).into_iter().for_each(|member| member.others += 1);
        }
        members.values().map(|member| member.capacity().saturating_sub(member.others)).sum()
    }

    /// A place on the worker with the most room. Only steps need a free one.
    pub(super) async fn seat(self: &Arc<Self>, needs_slot: bool) -> Result<Seat<'_>, CallError> {
        loop {
            let changed = self.changed.notified();
            self.check()?;
            let now = Instant::now();
            let best = {
                let pool = self.lock();
                let open = pool.members.iter().filter(|(_, m)| {
                    m.capacity() > 0 && (!needs_slot || m.mine < m.capacity() && m.busy_until <= now)
                });
                open.min_by_key(|(_, m)| ((m.mine + m.others) * 1_000 / m.capacity(), m.busy_until))
                    .map(|(address, _)| address.clone())
            };
            if let Some(seat) = best.and_then(|address| self.seat_on(&address)) {
                return Ok(seat);
            }
            _ = timeout(Duration::from_millis(20), changed).await;
        }
    }

    /// The worker at `address`, unless it has stopped answering.
    pub(super) fn answering(&self, address: &str) -> Option<Arc<dyn WorkerApi>> {
        let pool = self.lock();
        pool.members
            .get(address)
            .filter(|member| matches!(member.health, Some(Ok(_))))
            .map(|member| member.api.clone())
    }

    pub(super) fn seat_on(&self, address: &str) -> Option<Seat<'_>> {
        let mut pool = self.lock();
        let member = pool.members.get_mut(address)?;
        member.mine += 1;
        // Among equals the one that was chosen longest ago is next, so that work spreads.
        member.busy_until = member.busy_until.max(Instant::now());
        Some(Seat { workers: self, address: address.into(), api: member.api.clone() })
    }

    /// Keeps new steps from a worker that is full, or until it answers again.
    pub(super) fn avoid(&self, address: &str, error: &CallError) {
        if let Some(member) = self.lock().members.get_mut(address) {
            match error {
                CallError::Busy => member.busy_until = Instant::now() + Duration::from_millis(10),
                CallError::Unreachable(_) | CallError::Refused(_) => member.health = Some(Err(error.clone())),
                CallError::UnknownStep | CallError::Engine(_) => {}
            }
        }
    }

    /// Makes a call that is safe to repeat, until some worker and the engine answer it.
    pub(super) async fn insist<T>(
        self: &Arc<Self>,
        needs_slot: bool,
        mut call: impl FnMut(Arc<dyn WorkerApi>) -> BoxFuture<'static, Result<T, CallError>>,
    ) -> Result<(Seat<'_>, T), CallError> {
        let (mut failing_since, mut failures) = (None, 0);
        loop {
            let seat = self.seat(needs_slot).await?;
            let error = match call(seat.api.clone()).await {
                Ok(value) => return Ok((seat, value)),
                Err(error) => error,
            };
            self.avoid(&seat.address, &error);
            drop(seat);
            let patience = match &error {
                CallError::Busy => continue,
                CallError::Refused(_) => FIRST_PATIENCE,
                CallError::Engine(failure)
                    if failure.class == FailureClass::EngineDown
                        && !self.engine_seen.load(Ordering::Relaxed) =>
                {
                    FIRST_PATIENCE
                }
                CallError::Engine(failure)
                    if matches!(failure.class, FailureClass::Permanent | FailureClass::MissingTable) =>
                {
                    return Err(error);
                }
                _ => self.patience,
            };
            if failing_since.get_or_insert_with(Instant::now).elapsed() >= patience {
                return Err(error);
            }
            if matches!(error, CallError::Engine(_)) {
                failures += 1;
                sleep(retry::delay(failures.min(5), 0.5)).await;
            }
        }
    }

    /// From here on, an engine that is down is waited for: it may be restarting.
    pub(super) fn engine_answered(&self) {
        self.engine_seen.store(true, Ordering::Relaxed);
    }

    /// Any worker that takes work, for a call that must not be repeated.
    pub async fn any(self: &Arc<Self>) -> Result<Arc<dyn WorkerApi>, CallError> {
        Ok(self.seat(false).await?.api.clone())
    }

    /// Makes a call that only reads.
    pub async fn read<T, F: Future<Output = Result<T, CallError>> + Send + 'static>(
        self: &Arc<Self>,
        mut call: impl FnMut(Arc<dyn WorkerApi>) -> F,
    ) -> Result<T, CallError> {
        let (_, value) = self.insist(false, |api| Box::pin(call(api))).await?;
        self.engine_answered();
        Ok(value)
    }

    /// Runs steps that write no model's rows, such as the drops of dead tables, each at most once.
    pub async fn run_unleased(
        self: &Arc<Self>,
        steps: &[Step],
        random: &mut fastrand::Rng,
    ) -> crate::Result<()> {
        let mut waiting: Vec<Step> = steps.iter().rev().cloned().collect();
        while let Some(step) = waiting.pop() {
            let result = self.run_once(&step, random).await?;
            if step.expands() {
                waiting.extend(mesh_steps::expand(&step, &result.rows)?.into_iter().rev());
            }
        }
        Ok(())
    }

    /// Runs one step with no lease and no second try.
    pub async fn run_once(
        self: &Arc<Self>,
        step: &Step,
        random: &mut fastrand::Rng,
    ) -> Result<StepResult, CallError> {
        let (seat, id, _) = super::step::prepare(self, step, random).await?;
        let mut result = seat.api.run(&id, None).await?;
        result.failure.take().map_or(Ok(result), |failure| Err(failure.into()))
    }

    /// The rows of a small query, as text.
    pub async fn query(self: &Arc<Self>, gateway: &str, sql: &str) -> Result<TextRows, CallError> {
        self.read(|api| {
            let (gateway, sql) = (gateway.to_owned(), sql.to_owned());
            async move { mesh_proto::rows::collect_text(api.fetch(&gateway, &sql).await?).await }
        })
        .await
    }
}

pub(super) async fn probe(api: &dyn WorkerApi) -> Result<WorkerInfo, CallError> {
    let silent = |_| Err(CallError::Unreachable(format!("no answer within {}s", PROBE_TIMEOUT.as_secs())));
    timeout(PROBE_TIMEOUT, api.info()).await.unwrap_or_else(silent)
}
