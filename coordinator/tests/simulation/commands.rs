//! What users do, all at once and at random: run, plan, restate, cancel, resolve, clean up.

use std::time::Duration;

use mesh_coordinator::dispatch::{Mission, Summary};
use mesh_state::{
    Due, FaultKind, JobId, JobKind, JobOptions, Ledger, PROD, Restatement, Selection, Verdict as Word,
};
use mesh_time::{DAY, HOUR, Millis, Range};
use tokio::time::{sleep, timeout};

use crate::cluster::{Cluster, Phase, Safeguards, TTL};
use crate::operator;
use crate::project::{BAD, FIRST_DAY, Project, name, view};
use crate::scripts::step;
use crate::warehouse::Operation;

#[derive(Debug, PartialEq)]
pub struct Verdict {
    pub violations: Vec<String>,
    pub faults: u64,
    pub commits: u64,
    pub convoys: u64,
}

pub fn options(execution_time: Millis) -> JobOptions {
    JobOptions { execution_time, ..JobOptions::default() }
}

impl Cluster {
    pub async fn run(&self, environment: &str, time: Millis) -> Option<Summary> {
        let due = Due { options: options(time), ..Due::default() };
        self.work(Mission::Run { environment: environment.into(), due, models: None }).await
    }

    pub async fn work(&self, mission: Mission) -> Option<Summary> {
        self.coordinate(async |dispatcher| dispatcher.work(mission).await.ok()).await?
    }

    pub async fn finish(&self, job: JobId) -> Option<Summary> {
        self.work(Mission::Job { job, tables: None }).await
    }

    /// Other commands get their turn between making the plan and applying it.
    pub async fn plan(&self, project: &Project, environment: &str, time: Millis) -> Option<Summary> {
        let proposal =
            project.propose(self.world().ledger(), environment, (environment != PROD).then_some(20_000));
        sleep(Duration::from_millis(300)).await;
        self.finish(self.decide(|ledger| ledger.begin_plan(&proposal, options(time))).await?).await
    }

    pub async fn restate(
        &self,
        model: usize,
        days: std::ops::Range<i64>,
        options: JobOptions,
    ) -> Option<JobId> {
        let range = Range::new(days.start * DAY, days.end * DAY);
        self.decide(|ledger| {
            ledger.restate(&Restatement {
                environment: PROD.into(),
                models: [name(model)].into(),
                windows: Default::default(),
                range,
                options,
            })
        })
        .await
    }

    pub async fn decide<T: Send>(
        &self,
        decide: impl FnOnce(&mut Ledger) -> mesh_state::Result<T> + Send,
    ) -> Option<T> {
        self.state().transact(decide).await.ok()
    }

    async fn janitor(&self, salt: u64) {
        for (_, job) in self.decide(|ledger| Ok(ledger.retire_environments(""))).await.unwrap() {
            self.finish(job).await;
        }
        for table in self.decide(|ledger| Ok(ledger.condemn(0, salt))).await.unwrap() {
            // The DROP comes late.
            sleep(Duration::from_millis(salt % 2_000)).await;
            let drop = [step(vec![Operation::Drop(table.name.to_string())], None)];
            if self
                .coordinate(async |dispatcher| {
                    dispatcher
                        .workers
                        .run_unleased(&drop, &mut fastrand::Rng::with_seed(dispatcher.settings.seed))
                        .await
                })
                .await
                == Some(Ok(()))
            {
                self.decide(|ledger| {
                    ledger.dropped(&table);
                    Ok(())
                })
                .await;
            }
        }
    }

    /// An operator who looks at the warehouse, and tells the truth.
    pub async fn resolve(&self) {
        let ledger = self.world().ledger().clone();
        for (_, batch) in ledger
            .batches()
            .filter(|(_, batch)| batch.fault().is_some_and(|fault| fault.kind == FaultKind::Unsettled))
        {
            let step = &batch.attempt().unwrap().registered.as_ref().unwrap().step;
            let committed = matches!(self.world().steps[step].phase, Phase::Ended { committed: true, .. });
            self.decide(|ledger| {
                ledger.resolve(batch.id, if committed { Word::Committed } else { Word::NotCommitted }, "")
            })
            .await;
        }
    }
}

pub async fn simulate(seed: u64, safeguards: Safeguards) -> Verdict {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut project = Project::random(&mut random);
    let in_order = project.0.iter_mut().filter(|model| model.schedule.class == mesh_state::Class::Sequential);
    for (_, window) in in_order.flat_map(|model| &mut model.parents) {
        *window = (seed >= operator::WINDOWED_SEED).then_some(0);
    }
    let transactions = random.bool();
    // Many small batches make for convoys.
    for model in project.0.iter_mut().filter(|model| model.schedule.class == mesh_state::Class::TimeRange) {
        model.schedule.batch_size =
            model.schedule.batch_size.map(|size| if transactions { size.div_ceil(3) } else { size });
    }
    let cluster = Cluster::new(seed, project.clone(), transactions, random.usize(1..4), safeguards);
    cluster.world().slots = random.usize(1..6);
    cluster.world().hazard = [0.003, 0.01, 0.03][random.usize(..3)];
    // With the shorter time, a statement that a fault slows down outlasts its convoy's limit.
    cluster.world().convoy_time = Duration::from_millis(if random.u8(..3) == 0 { 400 } else { 5_000 });
    let (mut today, has_operator) = (FIRST_DAY + 27, seed >= operator::FIRST_SEED);
    let mut commands = tokio::task::JoinSet::new();
    for turn in 0..random.usize(8..20) {
        let (here, time) = (cluster.clone(), today * DAY + random.i64(0..24) * HOUR);
        let environment = if turn == 0 || random.bool() { PROD } else { "dev" };
        if has_operator {
            commands.spawn_local(operator::steer(cluster.clone(), random.fork(), project.clone(), time));
        }
        match if turn == 0 { 0 } else { random.u8(..12) } {
            0..=2 => {
                let edited = random.usize(..project.0.len());
                // Few values, so that some edits are reverts.
                *(if random.bool() || has_operator && edited == 0 {
                    &mut project.0[edited].logic
                } else {
                    &mut project.0[edited].columns
                }) = random.i64(..3).rem_euclid(3);
                let project = project.clone();
                commands.spawn_local(async move { drop(here.plan(&project, environment, time).await) });
            }
            3..=6 => {
                if random.bool() {
                    // Late rows arrive for the day that the lookback covers.
                    cluster.world().warehouse.source.insert(today - 1, turn as i64);
                    today += random.i64(1..3);
                }
                let time = time.max(today * DAY);
                commands.spawn_local(async move { drop(here.run(environment, time).await) });
            }
            7..=9 => {
                let first = random.i64(FIRST_DAY + 17..today);
                let (days, cancels) = (first..first + random.i64(1..5), random.u8(..4) == 0);
                let value = if random.u8(..4) == 0 { BAD } else { turn as i64 };
                let options = JobOptions {
                    newest_first: random.bool(),
                    max_concurrency: random.bool().then_some(2),
                    ..options(time)
                };
                let Some(job) = cluster.restate(0, days.clone(), options).await else { continue };
                cluster.world().warehouse.source.extend(days.filter(|_| !cancels).map(|day| (day, value)));
                let canceller = cluster.clone();
                commands.spawn_local(async move { drop(here.finish(job).await) });
                commands.spawn_local(async move {
                    sleep(Duration::from_millis(900)).await;
                    canceller.decide(|ledger| if cancels { ledger.cancel(job, "") } else { Ok(None) }).await;
                });
            }
            10 => {
                _ = commands
                    .spawn_local(async move { here.janitor(seed * 1_000 + 777 * turn as u64 + 1).await })
            }
            _ => cluster.resolve().await,
        }
        sleep(Duration::from_millis(random.u64(..if turn == 0 { 20_000 } else { 4_000 }))).await;
    }
    let settle = async {
        commands.join_all().await;
        heal(&cluster, &project, (today + 1) * DAY + 20 * HOUR, has_operator).await
    };
    let mut violations =
        timeout(Duration::from_secs(3_600), settle).await.unwrap_or(vec!["it never came to rest".into()]);
    let world = &mut *cluster.world();
    violations.splice(..0, world.warehouse.violations.drain(..));
    Verdict { violations, faults: world.faults, commits: world.warehouse.commits, convoys: world.convoys }
}

/// With no more faults, repairs the source, finishes all jobs, and compares every environment's rows.
async fn heal(cluster: &Cluster, project: &Project, time: Millis, had_operator: bool) -> Vec<String> {
    cluster.world().hazard = 0.0;
    sleep(4 * TTL).await;
    cluster.decide(operator::resume_all).await;
    let bad: Vec<i64> = cluster
        .world()
        .warehouse
        .source
        .iter()
        .filter(|(_, value)| **value == BAD)
        .map(|(day, _)| *day)
        .collect();
    cluster.world().warehouse.source.extend(bad.iter().map(|day| (*day, 0)));
    for day in bad {
        cluster.restate(0, day..day + 1, options(time)).await;
    }
    if cluster.world().ledger().prod().is_none() {
        cluster.plan(project, PROD, time).await;
    }
    for _ in 0..4 {
        cluster.resolve().await;
        cluster.decide(|ledger| ledger.retry(&Selection::All, "")).await;
        let ledger = cluster.world().ledger().clone();
        for (job, _) in
            ledger.jobs.iter().filter(|(_, job)| matches!(job.kind, JobKind::Plan | JobKind::Janitor))
        {
            cluster.finish(*job).await;
        }
        cluster.run(PROD, time).await;
        cluster.run("dev", time).await;
    }
    // A FULL model sees what came late at its next tick.
    cluster.run(PROD, time + DAY).await;
    cluster.run("dev", time + DAY).await;

    let world = &mut *cluster.world();
    let ledger = world.ledger().clone();
    let mut violations: Vec<String> = ledger
        .jobs
        .iter()
        .map(|(id, job)| format!("job {id} never ended: {job:?} {:?}", ledger.busy().collect::<Vec<_>>()))
        .collect();
    violations.extend(ledger.prod().is_none().then(|| "prod was never promoted".into()));
    for (environment, stored) in ledger.environments.iter() {
        let shown = |model| {
            let table = world.warehouse.views.get(&view(environment, model).to_string());
            (table, table.and_then(|table| world.warehouse.tables.get(table)).cloned().unwrap_or_default())
        };
        let deployed = project.deployed(&ledger, &stored.release);
        let read = had_operator.then(|| operator::source_read(&deployed, &shown(0).1));
        let expected = deployed.serial_run(read.as_ref().unwrap_or(&world.warehouse.source), time + DAY);
        for (model, expected) in expected.into_iter().enumerate() {
            let (table, mut rows) = shown(model);
            rows.sort();
            if rows != expected {
                let wrong: Vec<_> = rows.iter().filter(|row| !expected.contains(row)).collect();
                violations.push(format!("{environment}.m{model} has {} rows for {}, and these are wrong: {wrong:?} {table:?} {:?}", rows.len(), expected.len(), project.0[model]));
            }
        }
    }
    violations
}
