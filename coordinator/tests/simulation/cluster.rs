//! Workers, coordinators' processes and the network between them, with their faults.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use mesh_coordinator::dispatch::{Dispatcher, Fixed, Settings, Stop, Workers};
use mesh_proto::{
    Batches, CallError, Description, Failure, FailureClass, Handle, Settled, Step, StepResult, Upload,
    WorkerApi, WorkerInfo,
};
use mesh_state::store::{Decide, Delta, MemoryStore, Store};
use mesh_state::{AttemptFilter, AttemptRecord, Event, Ledger, State};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::project::{FIRST_DAY, Project, Rows};
use crate::scripts::FakeScripts;
use crate::trace::Trace;
use crate::warehouse::{Statement, Warehouse};

pub const TTL: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub struct Safeguards {
    /// Settling a step stops it at the engine.
    pub fence: bool,
    /// A transaction sees the leases that other coordinators hold.
    pub lease_check: bool,
}

impl Safeguards {
    pub const ALL: Safeguards = Safeguards { fence: true, lease_check: true };
}

pub enum Phase {
    Prepared,
    Running(Vec<Rows>),
    Ended { committed: bool, result: StepResult },
}

pub struct Submitted {
    statement: Statement,
    /// The worker that knows it, in which of its lives.
    worker: (usize, u32),
    pub phase: Phase,
    ended: CancellationToken,
}

pub struct World {
    pub random: fastrand::Rng,
    pub warehouse: Warehouse,
    pub steps: BTreeMap<String, Submitted>,
    /// The chance of a fault at each call.
    pub hazard: f64,
    pub faults: u64,
    pub slots: usize,
    pub convoy_time: Duration,
    /// The convoys that have started.
    pub convoys: u64,
    pub statement_millis: std::ops::Range<u64>,
    /// Statements that touch these days fail for good.
    pub broken: mesh_time::RangeSet,
    /// The engine refuses to stop any step.
    pub unstoppable: bool,
    safeguards: Safeguards,
    /// Each worker's life, and when it answers again.
    workers: Vec<(u32, Instant)>,
    watcher: State,
    trace: Option<Trace>,
}

#[derive(Clone)]
pub struct Cluster {
    world: Arc<Mutex<World>>,
    store: Arc<MemoryStore>,
    scripts: Arc<FakeScripts>,
}

/// One coordinator's process, as its calls to state and to workers find it.
#[derive(Clone)]
struct Process {
    cluster: Cluster,
    killed: CancellationToken,
    wakes: Arc<Mutex<Instant>>,
}

impl World {
    pub fn ledger(&mut self) -> &Ledger {
        self.watcher.refresh().now_or_never().unwrap().unwrap()
    }

    fn trace(&mut self) {
        if let Some(trace) = &mut self.trace {
            trace.show(self.watcher.refresh().now_or_never().unwrap().unwrap(), &self.warehouse.source);
        }
    }

    fn strikes(&mut self, weight: f64) -> bool {
        let struck = self.random.f64() < self.hazard * weight;
        self.faults += u64::from(struck);
        struck
    }

    fn a_while(&mut self) -> Duration {
        Duration::from_millis(self.random.u64(100..3 * TTL.as_millis() as u64))
    }

    /// Ends a step that has not ended, with or without its commit.
    fn end(&mut self, id: &str, failure: Option<Failure>) {
        self.ledger();
        let step = self.steps.get_mut(id).unwrap();
        let result = match (&step.phase, failure) {
            (Phase::Ended { .. }, _) => return,
            (Phase::Running(inputs), None) => {
                self.warehouse.commit(&step.statement, inputs, self.watcher.ledger())
            }
            (_, failure) => StepResult {
                failure: failure.or(Some(Failure::new(FailureClass::Cancelled, "cancelled"))),
                ..StepResult::default()
            },
        };
        self.warehouse.running.remove(id);
        step.phase = Phase::Ended { committed: result.failure.is_none() && !result.is_blocked(), result };
        step.ended.cancel();
    }
}

impl Cluster {
    pub fn new(
        seed: u64,
        project: Project,
        transactions: bool,
        workers: usize,
        safeguards: Safeguards,
    ) -> Cluster {
        let store = Arc::new(MemoryStore::starting_at(FIRST_DAY * mesh_time::DAY));
        let world = World {
            random: fastrand::Rng::with_seed(seed),
            warehouse: Warehouse::default(),
            steps: BTreeMap::new(),
            hazard: 0.0,
            faults: 0,
            slots: 4,
            convoy_time: Duration::ZERO,
            convoys: 0,
            statement_millis: 10..600,
            broken: Default::default(),
            unstoppable: false,
            safeguards,
            workers: vec![(0, Instant::now()); workers],
            watcher: State::new(store.clone()),
            trace: (crate::number("MESH_SIMULATION_SEED") == Some(seed)).then(Trace::default),
        };
        Cluster {
            world: Arc::new(Mutex::new(world)),
            store,
            scripts: Arc::new(FakeScripts { project, transactions }),
        }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    /// State with no faults, as an operator's short command has it.
    pub fn state(&self) -> State {
        State::new(self.store.clone())
    }

    /// Runs a coordinator, and gives `None` if it is killed.
    pub async fn coordinate<T>(&self, command: impl AsyncFnOnce(&mut Dispatcher) -> T) -> Option<T> {
        let process = Process {
            cluster: self.clone(),
            killed: CancellationToken::new(),
            wakes: Arc::new(Mutex::new(Instant::now())),
        };
        let (count, seed, slots, convoy_time) = {
            let mut world = self.world();
            (world.workers.len(), world.random.u64(..), world.slots, world.convoy_time)
        };
        let workers = (0..count).map(|at| {
            (format!("w{at}"), Arc::new(Link { process: process.clone(), worker: at }) as Arc<dyn WorkerApi>)
        });
        let settings = Settings {
            lease_ttl: TTL,
            patience: 10 * TTL,
            convoy_time,
            convoy_after: 1,
            seed,
            slots: [(None, slots)].into(),
            ..Settings::default()
        };
        let mut dispatcher = Dispatcher {
            state: State::new(Arc::new(process.clone())),
            workers: Workers::new(Fixed(workers.collect()), settings.patience),
            scripts: self.scripts.clone(),
            settings,
            observer: Arc::new(|_| {}),
            stop: Stop::default(),
        };
        process.killed.run_until_cancelled(command(&mut dispatcher)).await
    }

    /// Starts a prepared step. From here on it needs no worker and no coordinator.
    fn start(&self, id: &str) {
        let world = &mut *self.world();
        world.ledger();
        let Some(step) = world.steps.get_mut(id).filter(|step| matches!(step.phase, Phase::Prepared)) else {
            return;
        };
        step.phase =
            Phase::Running(world.warehouse.start(id, &step.statement, world.watcher.ledger(), world.slots));
        let broken = step
            .statement
            .lease
            .iter()
            .flat_map(|(_, ranges)| ranges)
            .any(|range| world.broken.overlaps(*range));
        let long = if world.strikes(1.0) { world.a_while() } else { Duration::ZERO };
        let takes = Duration::from_millis(world.random.u64(world.statement_millis.clone())) + long;
        let conflict = world.strikes(1.0).then(|| Failure::new(FailureClass::Passing, "commit conflict"));
        let (cluster, id, failure) =
            (self.clone(), id.to_owned(), conflict.or(broken.then(|| Failure::permanent("no such column"))));
        tokio::spawn(async move {
            sleep(takes).await;
            cluster.world().end(&id, failure);
        });
    }
}

impl Process {
    /// Any call's start and end: the process may die or freeze here.
    async fn point(&self) {
        let delay = {
            let mut world = self.cluster.world();
            if world.strikes(0.03) {
                self.killed.cancel();
            } else if world.strikes(0.03) {
                *self.wakes.lock().unwrap() = Instant::now() + world.a_while();
            }
            Duration::from_millis(world.random.u64(..3))
        };
        let wakes = *self.wakes.lock().unwrap();
        sleep_until(wakes.max(Instant::now()) + delay).await;
        if self.killed.is_cancelled() {
            std::future::pending::<()>().await;
        }
    }

    fn lose(&self) -> mesh_state::Result<()> {
        if self.cluster.world().strikes(0.2) {
            Err(mesh_state::Error::Unreachable("lost".into()))
        } else {
            Ok(())
        }
    }
}

#[async_trait]
impl Store for Process {
    async fn read(&self, known: i64) -> mesh_state::Result<Delta> {
        self.cluster.store.read(known).await
    }

    async fn write(&self, known: i64, decide: &mut Decide<'_>) -> mesh_state::Result<()> {
        self.point().await;
        self.lose()?;
        let blind = !self.cluster.world().safeguards.lease_check && known >= 0;
        let mut decide = |mut delta: Delta| {
            delta.records.retain(|record| !blind || delta.complete || record.kind != "progress");
            decide(delta)
        };
        self.cluster.store.write(known, &mut decide).await?;
        self.cluster.world().trace();
        self.point().await;
        self.lose()
    }

    async fn documents(&self, keys: Option<&[String]>) -> mesh_state::Result<Vec<(String, String)>> {
        self.cluster.store.documents(keys).await
    }

    async fn attempts(&self, filter: &AttemptFilter) -> mesh_state::Result<Vec<AttemptRecord>> {
        self.point().await;
        self.cluster.store.attempts(filter).await
    }

    async fn events(&self, limit: usize) -> mesh_state::Result<Vec<Event>> {
        self.cluster.store.events(limit).await
    }
}

/// From one process to one worker.
struct Link {
    process: Process,
    worker: usize,
}

impl Link {
    /// A request or a reply crosses: the worker may die or freeze, and the message may be lost.
    async fn cross(&self) -> Result<(), CallError> {
        self.process.point().await;
        let mut world = self.process.cluster.world();
        if world.strikes(0.2) {
            let (dies, back) = (world.random.bool(), Instant::now() + world.a_while());
            let (life, answers) = &mut world.workers[self.worker];
            (*life, *answers) = (*life + u32::from(dies), back);
        }
        if world.workers[self.worker].1 > Instant::now() || world.strikes(0.5) {
            Err(CallError::Unreachable("lost".into()))
        } else {
            Ok(())
        }
    }

    async fn call<T>(&self, action: impl FnOnce(&mut World) -> T) -> Result<T, CallError> {
        self.cross().await?;
        let value = action(&mut self.process.cluster.world());
        self.cross().await.map(|()| value)
    }
}

#[async_trait]
impl WorkerApi for Link {
    async fn info(&self) -> Result<WorkerInfo, CallError> {
        self.call(|_| WorkerInfo { capacity: 4, ..WorkerInfo::default() }).await
    }

    async fn prepare(&self, id: &str, step: &Step) -> Result<Handle, CallError> {
        let statement = serde_json::from_str(&step.sql()).unwrap();
        self.call(|world| {
            let worker = (self.worker, world.workers[self.worker].0);
            world.convoys += u64::from(step.tags.contains_key("followers"));
            world.steps.insert(
                id.into(),
                Submitted { statement, worker, phase: Phase::Prepared, ended: CancellationToken::new() },
            );
            Handle { query_id: id.into(), fence: id.into() }
        })
        .await
    }

    async fn run(&self, id: &str, _: Option<Upload>) -> Result<StepResult, CallError> {
        let cluster = &self.process.cluster;
        let known = |world: &World| world.steps[id].worker == (self.worker, world.workers[self.worker].0);
        if let Err(error) = self.cross().await {
            // A frozen worker finds the request when it wakes.
            let wakes = cluster.world().workers[self.worker].1;
            let lives = known(&cluster.world());
            let (cluster, id) = (cluster.clone(), id.to_owned());
            tokio::spawn(async move {
                sleep_until(wakes).await;
                lives.then(|| cluster.start(&id))
            });
            return Err(error);
        }
        if !known(&cluster.world()) {
            return Err(CallError::UnknownStep);
        }
        cluster.start(id);
        let ended = cluster.world().steps[id].ended.clone();
        while tokio::time::timeout(Duration::from_millis(400), ended.cancelled()).await.is_err() {
            self.cross().await?;
        }
        self.cross().await?;
        match &cluster.world().steps[id].phase {
            Phase::Ended { result, .. } => Ok(result.clone()),
            _ => unreachable!("it has ended"),
        }
    }

    async fn settle(&self, id: &str, _: &str, _: &Handle) -> Result<Settled, CallError> {
        if self.process.cluster.world().unstoppable {
            return Err(CallError::Engine(Failure::new(FailureClass::Permanent, "permission denied")));
        }
        self.call(|world| {
            if world.safeguards.fence {
                let commits_after_the_cancel = world.random.bool();
                world.end(
                    id,
                    (!commits_after_the_cancel).then(|| Failure::new(FailureClass::Cancelled, "cancelled")),
                );
            }
            match matches!(world.steps[id].phase, Phase::Ended { committed: true, .. }) {
                _ if world.strikes(10.0) => Settled::Unknown,
                true => Settled::Committed,
                false => Settled::Stopped,
            }
        })
        .await
    }

    async fn describe(&self, _: &str, _: &[String], _: &str) -> Result<Description, CallError> {
        unreachable!("the fake scripts describe nothing")
    }

    async fn fetch(&self, _: &str, _: &str) -> Result<Batches, CallError> {
        unreachable!("the fake scripts fetch nothing")
    }
}
