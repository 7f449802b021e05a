//! An operator who steers work at random, whatever else is going on.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use mesh_coordinator::dispatch::Mission;
use mesh_state::{Due, Ledger, PROD, Proposal, Restatement, Selection, TableChoice, Version};
use mesh_time::{DAY, Millis, Range};
use tokio::time::sleep;

use crate::cluster::Cluster;
use crate::commands::options;
use crate::project::{FIRST_DAY, Project, Rows, name};

/// Seeds from here on have such an operator.
pub const FIRST_SEED: u64 = 1_000_000;
/// From here on, models whose batches build on each other also read their parents by the day.
pub const WINDOWED_SEED: u64 = 2 * FIRST_SEED;

/// Gives up to three commands, soon after one another. Those that are refused change nothing.
pub async fn steer(cluster: Cluster, mut random: Rng, project: Project, time: Millis) {
    for _ in 0..random.u8(..4) {
        sleep(Duration::from_millis(random.u64(..1_500))).await;
        let environment = if random.bool() { PROD } else { "dev" };
        let (model, first) = (random.usize(..project.0.len()), random.i64(FIRST_DAY + 17..time / DAY));
        let range = Range::new(first * DAY, (first + random.i64(1..12)) * DAY);
        let job = random.choice(open_jobs(cluster.world().ledger())).unwrap_or_default();
        let subject = if random.bool() { Selection::Job(job) } else { Selection::Model(name(model)) };
        let restatement = Restatement {
            environment: environment.into(),
            models: [name(model)].into(),
            windows: BTreeMap::new(),
            range,
            options: options(time),
        };
        let mut proposal = forward_only(&project, model, cluster.world().ledger());
        proposal.release.effective_from = random.bool().then_some(range.start);
        proposal.release.skip_backfill = random.u8(..3) == 0;
        let command = random.u8(..16);
        let give = |ledger: &mut Ledger| match command {
            0..=4 => ledger.cancel(job, ""),
            5 => ledger.set_paused(&subject, true, "").map(|()| None),
            6 => resume_all(ledger).map(|()| None),
            7 => ledger.retry(&Selection::All, "").map(|_| None),
            8 => ledger.invalidate("dev", "").map(|()| None),
            9..=11 => ledger.restate(&restatement).map(Some),
            _ => ledger.begin_plan(&proposal, options(time)).map(Some),
        };
        if command >= 14 {
            // A table that may not be rebuilt never gets rows from before its first.
            let may_skip = !project.0.iter().any(|model| model.schedule.disable_restatement);
            let start = (random.bool() && may_skip).then_some(range.start);
            let end = random.bool().then_some(range.end);
            let due = Due { options: options(time), start, end, ..Due::default() };
            let models = random.bool().then(|| [name(model)].into());
            cluster.work(Mission::Run { environment: environment.into(), due, models }).await;
        } else if let Some(started) = cluster.decide(give).await.flatten().filter(|_| random.u8(..3) > 0) {
            cluster.finish(started).await;
        }
    }
}

/// A plan for prod that adds a column to one model, in place if prod's table has the same logic.
fn forward_only(project: &Project, model: usize, ledger: &Ledger) -> Proposal {
    let mut project = project.clone();
    project.0[model].columns += if model == 0 { 0 } else { 3 };
    let mut proposal = project.propose(ledger, PROD, None);
    let proposed = &mut proposal.models[model];
    let logic = |version: &Version| version.fingerprint.rsplit_once(':').unwrap().0.to_owned();
    let base = ledger.prod().and_then(|prod| ledger.version_in(prod, &name(model)));
    if let Some(base) = base.filter(|base| logic(base) == logic(&proposed.version)) {
        proposed.table = TableChoice::Keep(base.table.unwrap());
    }
    proposal
}

fn open_jobs(ledger: &Ledger) -> Vec<u64> {
    ledger.jobs.iter().map(|(id, _)| *id).collect()
}

pub fn resume_all(ledger: &mut Ledger) -> mesh_state::Result<()> {
    let models = ledger.paused_models().iter().cloned().map(Selection::Model);
    let all: Vec<Selection> = models.chain(open_jobs(ledger).into_iter().map(Selection::Job)).collect();
    all.iter().try_for_each(|paused| ledger.set_paused(paused, false, ""))
}

/// The source as the first model last read it. After a cancel that need not be the source as it is,
/// and all other models must still agree with it. That holds only while each edit of the first model is
/// a breaking one, since children that keep their rows may have read another table of it.
pub fn source_read(project: &Project, first_model: &Rows) -> BTreeMap<i64, i64> {
    first_model.iter().map(|(day, value)| (*day, (value - project.0[0].logic) / 7)).collect()
}
