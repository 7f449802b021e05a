//! An operator who steers work at random, whatever else is going on.

use std::collections::BTreeMap;
use std::time::Duration;

use mesh_state::{Ledger, PROD, Restatement, Selection};
use mesh_time::{DAY, Millis, Range};
use tokio::time::sleep;

use crate::cluster::Cluster;
use crate::commands::options;
use crate::project::{FIRST_DAY, Project, Rows, name};

/// Seeds from here on have such an operator.
pub const FIRST_SEED: u64 = 1_000_000;

/// Gives up to three commands, soon after one another. Those that are refused change nothing.
pub async fn steer(cluster: Cluster, mut random: fastrand::Rng, models: usize, time: Millis) {
    for _ in 0..random.u8(..4) {
        sleep(Duration::from_millis(random.u64(..1_500))).await;
        let job = random.choice(open_jobs(cluster.world().ledger())).unwrap_or_default();
        let (model, first) = (name(random.usize(..models)), random.i64(FIRST_DAY + 17..time / DAY));
        let subject = if random.bool() { Selection::Job(job) } else { Selection::Model(model.clone()) };
        let restatement = Restatement {
            environment: if random.bool() { PROD } else { "dev" }.into(),
            models: [model].into(),
            windows: BTreeMap::new(),
            range: Range::new(first * DAY, (first + random.i64(1..5)) * DAY),
            options: options(time),
        };
        let command = random.u8(..12);
        let give = |ledger: &mut Ledger| match command {
            0..=4 => ledger.cancel(job, ""),
            5 => ledger.set_paused(&subject, true, "").map(|()| None),
            6 => resume_all(ledger).map(|()| None),
            7 => ledger.retry(&Selection::All, "").map(|_| None),
            8 => ledger.invalidate("dev", "").map(|()| None),
            _ => ledger.restate(&restatement).map(Some),
        };
        if let Some(started) = cluster.decide(give).await.flatten().filter(|_| random.bool()) {
            cluster.finish(started).await;
        }
    }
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
