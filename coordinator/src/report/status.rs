//! What each model of an environment holds, owes and waits for.

use std::collections::BTreeSet;

use mesh_state::{Class, Due, Graph, JobId, Ledger, Progress, Release, Schedule, TableId, Ticks};
use mesh_time::{Millis, Range, RangeSet};
use serde::Serialize;

use super::{BatchReport, JobReport, Span, Stage, Time, spans, table_work};
use crate::Result;

const CALENDAR_WIDTH: i64 = 40;

#[derive(Clone, Debug, Serialize)]
pub struct Status {
    pub environment: String,
    pub now: Time,
    pub jobs: Vec<JobReport>,
    pub running: Vec<BatchReport>,
    pub failed: Vec<BatchReport>,
    pub models: Vec<ModelStatus>,
}

/// The most pressing comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Failed,
    Paused,
    Running,
    /// It owes batches, and a parent holds them up.
    Waiting,
    /// It owes batches that nothing holds up.
    Queued,
    /// Intervals are due that no job owes.
    Late,
    Ok,
}

#[derive(Clone, Debug, Serialize)]
pub struct ModelStatus {
    pub model: String,
    pub state: Condition,
    pub waiting_on: Vec<String>,
    pub done: Vec<Span>,
    /// Due and not done, be it owed or not.
    pub missing: Vec<Span>,
    pub done_through: Option<Time>,
    /// From the first interval that is due and not done, to the last that is due.
    pub lag_ms: Millis,
    pub batches_done: u64,
    pub batches_left: u64,
    /// The range that the calendar covers.
    pub covers: Option<Span>,
    pub calendar: String,
}

/// The status at `now`. Jobs and batches are those of all environments, since they share slots.
pub fn status(ledger: &Ledger, environment: &str, now: Millis, slots: usize) -> Result<Status> {
    let release = match (ledger.require_environment(environment), planned(ledger, environment)) {
        (Ok(environment), _) => &environment.release,
        (Err(_), Some(planned)) => planned,
        (Err(error), None) => return Err(error.into()),
    };
    let models = model_statuses(ledger, environment, release, now, |_, _, status| status);
    let open = ledger.batches().map(|(table, batch)| BatchReport::open(ledger, table, batch));
    let (failed, running) =
        open.filter(|batch| batch.state != Stage::Queued).partition(BatchReport::has_failed);
    Ok(Status {
        environment: environment.into(),
        now: Time(now),
        jobs: super::jobs(ledger, slots),
        running,
        failed,
        models,
    })
}

/// The release that an unfinished plan is filling for an environment.
pub(super) fn planned<'a>(ledger: &'a Ledger, environment: &str) -> Option<&'a Release> {
    let jobs = ledger.jobs.values().filter(|job| job.environment == environment);
    jobs.filter_map(|job| job.release.as_ref()).last()
}

/// A report on each of a release's own tables, parents first.
pub(super) fn model_statuses<T>(
    ledger: &Ledger,
    environment: &str,
    release: &Release,
    now: Millis,
    report: impl Fn(TableId, &Schedule, ModelStatus) -> T,
) -> Vec<T> {
    let graph = Graph::new(ledger, environment, release);
    let (mut ticks, jobs) = (Ticks::at(now), ledger.jobs.iter().map(|(id, _)| *id).collect());
    let own = graph
        .order
        .iter()
        .map(|table| (*table, &graph.nodes[table].version))
        .filter(|(table, _)| ledger.has_table(release, *table));
    own.map(|(table, version)| {
        report(table, &version.schedule, model_status(ledger, &graph, table, &jobs, &mut ticks))
    })
    .collect()
}

fn model_status(
    ledger: &Ledger,
    graph: &Graph,
    table: TableId,
    jobs: &BTreeSet<JobId>,
    ticks: &mut Ticks,
) -> ModelStatus {
    let (node, progress) = (&graph.nodes[&table], ledger.progress(table));
    let schedule = &node.version.schedule;
    let wanted = ledger.wanted_by_run(graph, table, &Due::default(), ticks);
    let wanted = Range::new(wanted.start, schedule.unit.floor(wanted.end));
    let missing = RangeSet::from(wanted).minus(&progress.done);
    let work = table_work(ledger, table, jobs);
    let owing: Vec<JobId> = jobs.iter().copied().filter(|job| progress.owes(*job)).collect();
    let waits: BTreeSet<String> = owing
        .iter()
        .flat_map(|job| ledger.waits(*job, table, node))
        .map(|wait| ledger.subject(wait.parent))
        .collect();
    let paused = ledger.paused_models().contains(&node.version.model)
        || !owing.is_empty() && owing.iter().all(|job| ledger.jobs[job].paused);
    let covers = progress
        .done
        .union(&progress.outstanding())
        .union(&wanted.into())
        .hull()
        .filter(|_| schedule.class != Class::Once)
        // A restatement passes through a FULL model for any range, also before its start.
        .map(|all| all.intersect(schedule.rendered_range(all, progress.loaded.hull())));
    ModelStatus {
        model: node.version.model.clone(),
        state: match () {
            () if work.failed > 0 => Condition::Failed,
            () if paused => Condition::Paused,
            () if work.running > 0 => Condition::Running,
            () if !waits.is_empty() => Condition::Waiting,
            () if progress.is_busy() => Condition::Queued,
            () if !missing.is_empty() => Condition::Late,
            () => Condition::Ok,
        },
        waiting_on: waits.into_iter().collect(),
        done: spans(schedule, &progress.done),
        missing: missing.iter().filter(|_| schedule.class != Class::Once).map(Span::from).collect(),
        done_through: covers.and(progress.done.hull()).map(|done| Time(done.end)),
        lag_ms: missing
            .hull()
            .filter(|_| schedule.class != Class::Once)
            .map_or(0, |missing| wanted.end - missing.start),
        batches_done: work.done,
        batches_left: work.left,
        covers: covers.map(Span::from),
        calendar: covers.map(|range| calendar(progress, schedule, range)).unwrap_or_default(),
    }
}

/// One character for each stretch of `range`: `x` failed, `>` running, `o` owed, `.` missing, `#` done.
pub fn calendar(progress: &Progress, schedule: &Schedule, range: Range) -> String {
    let intervals = schedule.unit.count(range) as i64;
    let (start, cells, outstanding) =
        (schedule.unit.floor(range.start), intervals.min(CALENDAR_WIDTH), progress.outstanding());
    let cell = |at: i64| {
        let cell = Range::new(
            schedule.unit.add(start, at * intervals / cells),
            schedule.unit.add(start, (at + 1) * intervals / cells),
        );
        let here = || progress.loads().filter(|batch| batch.range.overlaps(cell));
        match () {
            () if here().any(|batch| batch.fault().is_some()) => 'x',
            () if here().any(|batch| batch.attempt().is_some()) => '>',
            () if outstanding.overlaps(cell) => 'o',
            () if progress.done.covers(cell) => '#',
            () => '.',
        }
    };
    (0..cells).map(cell).collect()
}
