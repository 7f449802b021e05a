//! The loop that owns the state connection.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mesh_proto::retry;
use mesh_state::{Batch, BatchId, CoordinatorId, JobId, Ledger, Outcome, Outlook, State, TableId, Work};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::attempt::{Driver, Message, Shared};
use super::convoy::Convoys;
use super::mission::Course;
use super::turn::Turn;
use super::{Event, Mission, Observer, Scope, Scripts, Settings, Task, Workers};
use crate::{Error, Result};

/// How often a coordinator with no news of its own looks for that of others.
const POLL: Duration = Duration::from_millis(100);

/// Ways to end early. All leave the rest owed.
#[derive(Clone, Debug, Default)]
pub struct Stop {
    /// Start nothing more, and let running batches finish.
    pub gently: CancellationToken,
    /// Stop running statements at the engine.
    pub now: CancellationToken,
    /// Leave at once, and let a successor adopt the statements that are running.
    pub hand_over: CancellationToken,
    /// Held while a dispatcher works. With no holder, the process can exit at once.
    pub working: TaskTracker,
}

pub struct Dispatcher {
    pub state: State,
    pub workers: Arc<Workers>,
    pub scripts: Arc<dyn Scripts>,
    pub settings: Settings,
    pub observer: Observer,
    pub stop: Stop,
}

/// How a mission ended.
#[derive(Clone, Debug)]
pub struct Summary {
    /// `Working` if it was stopped early.
    pub outlook: Outlook,
    pub scope: Arc<Scope>,
    pub jobs: BTreeSet<JobId>,
    /// The batches that this coordinator finished.
    pub finished: u64,
}

struct Running {
    table: TableId,
    owner: CoordinatorId,
    token: String,
    stop: CancellationToken,
    task: AbortHandle,
}

/// One mission's turns.
pub(super) struct Shift {
    pub shared: Arc<Shared>,
    pub course: Course,
    pub me: CoordinatorId,
    /// When its record was last written. `None` until it has work.
    pub renewed: Option<Instant>,
    running: BTreeMap<BatchId, Running>,
    tasks: JoinSet<()>,
    sweeping: BTreeSet<mesh_sql::TableName>,
    pub convoys: Convoys,
    random: fastrand::Rng,
    pub halt: Option<Error>,
    finished: u64,
}

impl Dispatcher {
    /// Works until the mission is done, stuck or stopped.
    pub async fn work(&mut self, mission: Mission) -> Result<Summary> {
        let _working = self.stop.working.token();
        let (messages, mut inbox) = mpsc::unbounded_channel();
        let mut random = fastrand::Rng::with_seed(self.settings.seed);
        self.settings.seed = random.u64(..);
        let (workers, scripts, store) =
            (self.workers.clone(), self.scripts.clone(), self.state.store().clone());
        let shared = Shared {
            settings: self.settings.clone(),
            workers,
            scripts,
            store,
            messages,
            written: Mutex::default(),
        };
        let mut shift = Shift {
            shared: Arc::new(shared),
            course: Course::new(mission),
            me: random.u64(1..1 << 53),
            renewed: None,
            running: BTreeMap::new(),
            tasks: JoinSet::new(),
            sweeping: BTreeSet::new(),
            convoys: Convoys::default(),
            random,
            halt: None,
            finished: 0,
        };
        let outlook = self.take_turns(&mut shift, &mut inbox).await;
        let (me, jobs) = (shift.me, &shift.course.jobs);
        if shift.renewed.is_some() && !matches!(&outlook, Err(Error::Unreachable(_))) {
            // Should this fail, the lease runs out by itself.
            _ = self.state.transact(|ledger| Ok((ledger.finish_jobs(jobs), ledger.resign(me)))).await;
        }
        (self.observer)(Event::Left);
        let outlook = outlook?;
        shift.halt.map_or(
            Ok(Summary {
                outlook,
                scope: shift.course.scope,
                jobs: shift.course.jobs,
                finished: shift.finished,
            }),
            Err,
        )
    }

    async fn take_turns(
        &mut self,
        shift: &mut Shift,
        inbox: &mut mpsc::UnboundedReceiver<Message>,
    ) -> Result<Outlook> {
        let (mut messages, mut waiting, mut outage, mut started) = (Vec::new(), Vec::new(), None, false);
        loop {
            if self.stop.hand_over.is_cancelled() {
                shift.tasks.shutdown().await;
                return Err(Error::Interrupted);
            }
            let stopping =
                shift.halt.is_some() || self.stop.now.is_cancelled() || self.stop.gently.is_cancelled();
            let new_id = shift.random.u64(1..1 << 53);
            let turn = match self
                .state
                .transact_quickly(|ledger| shift.decide(ledger, &messages, stopping, new_id))
                .await
            {
                Ok(turn) => turn,
                // The commit may have happened, so the same messages go in again. All are safe to repeat.
                Err(error @ mesh_state::Error::Unreachable(_)) if started => {
                    let (since, failures) = outage.get_or_insert((Instant::now(), 0));
                    *failures += 1;
                    if since.elapsed() >= self.settings.patience || self.stop.now.is_cancelled() {
                        return Err(error.into());
                    }
                    sleep(retry::delay((*failures).min(4), shift.random.f64())).await;
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            (outage, started) = (None, true);
            let outlook = self.follow_up(shift, turn, std::mem::take(&mut messages));
            while let Some(joined) = shift.tasks.try_join_next() {
                if let Some(panic) = joined.err().and_then(|error| error.try_into_panic().ok()) {
                    std::panic::resume_unwind(panic);
                }
            }
            let idle = shift.running.is_empty() && shift.sweeping.is_empty();
            match outlook {
                Some(outlook) if idle && (outlook != Outlook::Working || stopping) => return Ok(outlook),
                None if idle && shift.halt.is_some() => return Ok(Outlook::Working),
                _ => {}
            }
            if idle && !self.workers.any_up() && !stopping {
                // The first turn shows that there is work, and only then are workers dialled.
                match tokio::time::timeout(POLL, self.workers.ready()).await {
                    Ok(Ok(())) => continue,
                    Ok(Err(error)) => shift.halt = Some(error.into()),
                    Err(_) => {}
                }
            } else {
                _ = self.workers.check();
                if waiting.is_empty() {
                    _ = tokio::time::timeout(POLL, inbox.recv_many(&mut waiting, 1)).await;
                }
                waiting.extend(std::iter::from_fn(|| inbox.try_recv().ok()));
                messages = next_turn(&mut waiting);
            }
        }
    }

    /// Acts on what a turn has made durable.
    fn follow_up(&self, shift: &mut Shift, turn: Turn, messages: Vec<Message>) -> Option<Outlook> {
        let ledger = self.state.ledger();
        (shift.course, shift.me) = (turn.course, turn.me);
        shift.renewed = if turn.renewed { Some(Instant::now()) } else { shift.renewed };
        shift.halt = shift.halt.take().or(turn.lost_plan);
        let mut littered = BTreeSet::new();
        for (message, accepted) in messages.into_iter().zip(turn.accepted) {
            match message {
                Message::Register { reply, .. } => _ = reply.send(accepted),
                Message::Swept { dropped, .. } => {
                    dropped.iter().for_each(|name| _ = shift.sweeping.remove(name))
                }
                Message::End { owner, batch, lap, halt, .. } if owner == shift.me => {
                    if let Some(Running { table, .. }) = shift.running.remove(&batch) {
                        littered.insert(table);
                        shift.convoys.learn(table, lap, &self.settings);
                    }
                    shift.halt = shift.halt.take().or(halt);
                }
                Message::End { .. } => {}
            }
        }
        for ended in &turn.ended {
            shift.finished += u64::from(ended.work == Work::Load && ended.outcome == Outcome::Done);
            (self.observer)(Event::Ended(ended));
        }
        if turn.taken_over > 0 {
            (self.observer)(Event::TookOver(turn.taken_over));
        }
        shift.reconcile(ledger, &self.stop);
        littered.into_iter().for_each(|table| shift.sweep(ledger, table, &self.observer));
        (self.observer)(Event::Turn { ledger, scope: &shift.course.scope, jobs: &shift.course.jobs });
        turn.outlook
    }
}

impl Shift {
    /// Makes the tasks match the attempts that state says this coordinator owns.
    fn reconcile(&mut self, ledger: &Ledger, stop: &Stop) {
        let me = self.me;
        self.running.retain(|id, running| {
            let batch = ledger.progress(running.table).batch(*id);
            let owned = batch.filter(|batch| {
                batch
                    .running()
                    .is_some_and(|a| a.owner == me && (running.owner, &running.token) == (me, &a.token))
            });
            match owned {
                None => running.task.abort(),
                Some(batch) if is_cancelled(batch) => running.stop.cancel(),
                Some(_) => {}
            }
            owned.is_some()
        });
        // After a halt, an attempt with no task is one that could not be settled: it waits for a successor.
        for (table, batch) in ledger.batches().filter(|_| self.halt.is_none()) {
            let Some(attempt) =
                batch.running().filter(|a| a.owner == me && !self.running.contains_key(&batch.id))
            else {
                continue;
            };
            let stop = stop.now.child_token();
            if is_cancelled(batch) {
                stop.cancel();
            }
            let driver = Driver {
                shared: self.shared.clone(),
                task: Task::new(ledger, &self.course.scope, table, batch, attempt),
                stop: stop.clone(),
                started: Instant::now(),
                random: self.random.fork(),
                endings: Vec::new(),
                findings: Vec::new(),
                lap: None,
                halt: None,
            };
            let task = self.tasks.spawn(driver.drive());
            self.running
                .insert(batch.id, Running { table, owner: me, token: attempt.token.clone(), stop, task });
        }
    }

    /// Drops the staging tables of ended attempts. What fails is left to the janitor.
    fn sweep(&mut self, ledger: &Ledger, table: TableId, observer: &Observer) {
        let litter = ledger.progress(table).litter.iter();
        let names: Vec<_> = litter
            .filter(|name| self.halt.is_none() && self.sweeping.insert((*name).clone()))
            .cloned()
            .collect();
        let Some(gateway) =
            ledger.tables.get(&table).map(|table| table.gateway.clone()).filter(|_| !names.is_empty())
        else {
            return;
        };
        let (shared, observer, mut random) = (self.shared.clone(), observer.clone(), self.random.fork());
        self.tasks.spawn(async move {
            let result = match shared.scripts.drop_staging(gateway.as_deref(), &names).await {
                Ok(steps) => shared.workers.run_unleased(&steps, &mut random).await,
                Err(error) => Err(error),
            };
            if let Err(error) = &result {
                observer(Event::Warning(&format!("a staging table is left for the janitor: {error}")));
            }
            _ = shared
                .messages
                .send(Message::Swept { table: if result.is_ok() { table } else { 0 }, dropped: names });
        });
    }
}

/// Takes all registrations, and only some of many completions. Batches that end together would else
/// each wait for all the others, and then end together again.
fn next_turn(waiting: &mut Vec<Message>) -> Vec<Message> {
    let (most, mut ends) = ((waiting.len() / 4).max(32), 0);
    let fits = |message: &mut Message| {
        let is_end = matches!(message, Message::End { .. });
        ends += usize::from(is_end);
        !is_end || ends <= most
    };
    waiting.extract_if(.., fits).collect()
}

/// Its jobs have ended, and it has not gone so far that it must be seen through.
fn is_cancelled(batch: &Batch) -> bool {
    batch.jobs.is_empty() && batch.running().is_some_and(|attempt| !attempt.resumed && !attempt.finishing)
}
