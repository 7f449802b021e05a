//! Single promises of the scheduler, shown on the simulated cluster with no random faults.

use std::time::Duration;

use mesh_coordinator::dispatch::Mission;
use mesh_state::{Class, Due, JobId, JobOptions, Outlook, PROD, Selection};
use mesh_time::{DAY, Range};
use tokio::time::sleep;

use crate::cluster::{Cluster, Safeguards};
use crate::commands::options;
use crate::on_paused_clock;
use crate::project::{FIRST_DAY, Model, Project, name};

const fn day(n: i64) -> i64 {
    (FIRST_DAY + n) * DAY
}

/// A cluster whose statements take one second, with prod loaded for `days`.
async fn deployed(models: Vec<Model>, days: i64) -> Cluster {
    let project = Project(models);
    let cluster = Cluster::new(1, project.clone(), true, 8, Safeguards::ALL);
    cluster.world().statement_millis = 1_000..1_001;
    assert_eq!(cluster.plan(&project, PROD, day(days)).await.unwrap().outlook, Outlook::Done);
    cluster.world().warehouse.started.clear();
    cluster.world().warehouse.peak = 0;
    cluster
}

/// The first days of the batches that began, counted from the project's first day.
fn started(cluster: &Cluster, model: &str) -> Vec<i64> {
    let world = &mut *cluster.world();
    let ledger = world.ledger().clone();
    world
        .warehouse
        .started
        .iter()
        .filter(|(table, _)| ledger.subject(*table) == model)
        .map(|(_, range)| range.start / DAY - FIRST_DAY)
        .collect()
}

#[test]
fn two_coordinators_share_the_work_within_batch_concurrency() {
    on_paused_clock(async {
        let mut model = Model::daily(FIRST_DAY, 1, &[]);
        model.schedule.batch_concurrency = Some(2);
        let cluster = deployed(vec![model], 1).await;
        let (a, b) = tokio::join!(cluster.run(PROD, day(41)), cluster.run(PROD, day(41)));
        assert_eq!([a.unwrap().outlook, b.unwrap().outlook], [Outlook::Done; 2]);
        assert_eq!(started(&cluster, "m0").len(), 40);
        assert_eq!(cluster.world().warehouse.peak, 2);
    });
}

#[test]
fn a_scheduled_batch_gets_the_next_free_slot() {
    on_paused_clock(async {
        let cluster = deployed(vec![Model::daily(FIRST_DAY, 2_000, &[])], 2_000).await;
        cluster.plan(&Project(vec![Model::daily(FIRST_DAY, 1, &[])]), PROD, day(2_000)).await;
        let job = cluster.restate(0, FIRST_DAY..FIRST_DAY + 2_000, options(day(2_000))).await.unwrap();
        let scheduled = async {
            sleep(Duration::from_millis(2_500)).await;
            let before = started(&cluster, "m0").len();
            assert_eq!(cluster.run(PROD, day(2_001)).await.unwrap().outlook, Outlook::Done);
            assert_eq!(started(&cluster, "m0")[before], 2_000);
        };
        tokio::select! { biased; () = scheduled => {}, _ = cluster.finish(job) => panic!("the restatement went first") }
    });
}

#[test]
fn cancelling_starts_nothing_more_and_children_follow_what_was_rewritten() {
    on_paused_clock(async {
        let cluster =
            deployed(vec![Model::daily(FIRST_DAY, 1, &[]), Model::daily(FIRST_DAY, 1, &[0])], 500).await;
        let job = cluster
            .restate(
                0,
                FIRST_DAY..FIRST_DAY + 500,
                JobOptions { max_concurrency: Some(1), ..options(day(500)) },
            )
            .await
            .unwrap();
        let cancel = async {
            sleep(Duration::from_millis(3_500)).await;
            cluster.decide(|ledger| ledger.cancel(job, "")).await.unwrap()
        };
        let (_, remainder) = tokio::join!(cluster.finish(job), cancel);
        assert!(remainder.is_some() && cluster.world().warehouse.running.is_empty());
        assert_eq!((started(&cluster, "m0"), started(&cluster, "m1")), (vec![0, 1, 2, 3], vec![]));
        cluster.run(PROD, day(500)).await;
        assert_eq!(
            (started(&cluster, "m0"), started(&cluster, "m1")),
            (vec![0, 1, 2, 3, 3], vec![0, 1, 2, 3])
        );
    });
}

#[test]
fn children_still_follow_when_the_remainder_is_cancelled_too() {
    on_paused_clock(async {
        let cluster =
            deployed(vec![Model::daily(FIRST_DAY, 1, &[]), Model::daily(FIRST_DAY, 1, &[0])], 5).await;
        let job = cluster.restate(0, FIRST_DAY + 2..FIRST_DAY + 3, options(day(5))).await.unwrap();
        let remainder = cancel_half_way(&cluster, job).await.unwrap();
        assert_eq!(cluster.decide(|ledger| ledger.cancel(remainder, "")).await, Some(None));
        cluster.run(PROD, day(5)).await;
        assert_eq!(started(&cluster, "m1"), [2]);
    });
}

#[test]
fn a_batch_that_read_what_a_cancelled_job_rewrote_runs_again() {
    on_paused_clock(async {
        let mut rolling = Model::daily(FIRST_DAY, 1, &[]);
        rolling.parents = vec![(0, Some(1))];
        let cluster = deployed(vec![Model::daily(FIRST_DAY, 1, &[]), rolling], 5).await;
        let restate = async {
            while started(&cluster, "m1").is_empty() {
                sleep(Duration::from_millis(50)).await;
            }
            let job = cluster.restate(0, FIRST_DAY + 4..FIRST_DAY + 5, options(day(6))).await.unwrap();
            cancel_half_way(&cluster, job).await
        };
        tokio::join!(cluster.run(PROD, day(6)), restate);
        cluster.run(PROD, day(6)).await;
        let mut days = started(&cluster, "m1");
        days.sort();
        assert_eq!(days, [4, 5, 5]);
    });
}

#[test]
fn a_run_with_a_late_start_skips_nothing_of_a_table_that_builds_on_itself() {
    on_paused_clock(async {
        let mut model = Model::daily(FIRST_DAY, 1, &[]);
        model.schedule.class = Class::Sequential;
        let cluster = deployed(vec![model], 2).await;
        let due = Due { options: options(day(5)), start: Some(day(4)), ..Due::default() };
        cluster.work(Mission::Run { environment: PROD.into(), due, models: None }).await;
        let mut days = started(&cluster, "m0");
        days.dedup();
        assert_eq!(days, [2, 3, 4]);
    });
}

/// Cancels a job during its first statement, and gives its remainder.
async fn cancel_half_way(cluster: &Cluster, job: JobId) -> Option<JobId> {
    let cancel = async {
        sleep(Duration::from_millis(500)).await;
        cluster.decide(|ledger| ledger.cancel(job, "")).await.unwrap()
    };
    tokio::join!(cluster.finish(job), cancel).1
}

#[test]
fn a_model_stops_after_a_few_identical_failures() {
    on_paused_clock(async {
        let cluster = deployed(vec![Model::daily(FIRST_DAY, 1, &[])], 1).await;
        cluster.world().broken = Range::ALL.into();
        assert_eq!(cluster.run(PROD, day(501)).await.unwrap().outlook, Outlook::Stuck);
        assert!((3..=7).contains(&started(&cluster, "m0").len()));
        cluster.world().broken = Default::default();
        assert_eq!(cluster.run(PROD, day(501)).await.unwrap().outlook, Outlook::Done);
    });
}

#[test]
fn a_failed_batch_holds_up_only_what_reads_it() {
    on_paused_clock(async {
        let mut rolling = Model::daily(FIRST_DAY, 1, &[]);
        rolling.parents = vec![(0, Some(2))];
        let cluster = deployed(vec![Model::daily(FIRST_DAY, 1, &[]), rolling], 1).await;
        cluster.world().broken = Range::new(day(3), day(4)).into();
        cluster.run(PROD, day(9)).await;
        let mut children = started(&cluster, "m1");
        children.sort();
        assert_eq!(children, [1, 2, 6, 7, 8]);
        cluster.world().broken = Default::default();
        let retried = cluster.decide(|ledger| ledger.retry(&Selection::All, "")).await.unwrap();
        assert_eq!(retried.len(), 1);
    });
}

#[test]
fn a_restatement_covers_a_rolling_window_newest_first() {
    on_paused_clock(async {
        let mut rolling = Model::daily(FIRST_DAY, 1, &[]);
        rolling.parents = vec![(0, Some(6))];
        let cluster = deployed(vec![Model::daily(FIRST_DAY, 1, &[]), rolling], 30).await;
        let options = JobOptions { newest_first: true, ..options(day(30)) };
        cluster.finish(cluster.restate(0, FIRST_DAY + 10..FIRST_DAY + 11, options).await.unwrap()).await;
        let mut children = started(&cluster, "m1");
        assert!(children[..4].iter().all(|day| *day >= 13));
        children.sort();
        assert_eq!(children, [10, 11, 12, 13, 14, 15, 16]);
    });
}

#[test]
fn a_running_statement_is_adopted_when_its_coordinator_dies() {
    on_paused_clock(async {
        let cluster = deployed(vec![Model::daily(FIRST_DAY, 1, &[])], 1).await;
        cluster.world().statement_millis = 60_000..60_001;
        assert!(tokio::time::timeout(Duration::from_secs(5), cluster.run(PROD, day(2))).await.is_err());
        assert_eq!(cluster.run(PROD, day(2)).await.unwrap().outlook, Outlook::Done);
        assert_eq!(started(&cluster, "m0"), [1]);
        assert_eq!(cluster.world().ledger().totals().take_overs, 1);
    });
}

#[test]
fn the_statement_of_a_cancelled_job_is_stopped_when_its_coordinator_is_dead() {
    on_paused_clock(async {
        let cluster = deployed(vec![Model::daily(FIRST_DAY, 1, &[])], 1).await;
        cluster.world().statement_millis = 600_000..600_001;
        let job = cluster.restate(0, FIRST_DAY..FIRST_DAY + 1, options(day(1))).await.unwrap();
        assert!(tokio::time::timeout(Duration::from_secs(5), cluster.finish(job)).await.is_err());
        cluster.decide(|ledger| ledger.cancel(job, "")).await.unwrap();
        cluster.world().statement_millis = 1..2;
        tokio::time::timeout(Duration::from_secs(60), cluster.run(PROD, day(1))).await.unwrap();
        let ledger = cluster.world().ledger().clone();
        assert!(ledger.busy().next().is_none() && cluster.world().warehouse.running.is_empty());
        assert!(
            ledger.progress(*ledger.tables.iter().next().unwrap().0).done.covers(Range::new(day(0), day(1)))
        );
    });
}

#[test]
fn restating_one_day_a_thousand_times_grows_no_interval_state() {
    on_paused_clock(async {
        let cluster = deployed(vec![Model::daily(FIRST_DAY, 1, &[])], 5).await;
        cluster.world().statement_millis = 1..2;
        for _ in 0..1_000 {
            cluster
                .finish(cluster.restate(0, FIRST_DAY + 2..FIRST_DAY + 3, options(day(5))).await.unwrap())
                .await;
        }
        let ledger = cluster.world().ledger().clone();
        let progress = ledger.progress(*ledger.tables.iter().next().unwrap().0);
        assert_eq!(progress.done.ranges(), [Range::new(day(0), day(5))]);
        assert!(
            progress.debts.is_empty() && progress.batches.is_empty() && ledger.jobs.values().next().is_none()
        );

        let history = async || cluster.state().export().await.unwrap().attempts.len();
        assert!(history().await > 1_000);
        sleep(Duration::from_secs(31 * 24 * 3_600)).await;
        cluster.decide(|ledger| Ok(ledger.condemn(0, 1))).await;
        assert_eq!(history().await, 0);
    });
}

#[test]
fn a_child_follows_what_a_superseded_plan_rewrote() {
    on_paused_clock(async {
        let mut parent = Model::daily(FIRST_DAY, 1, &[]);
        parent.schedule.lookback = 1;
        let prod =
            Project(vec![parent, Model { parents: vec![(0, None)], ..Model::daily(FIRST_DAY, 1, &[]) }]);
        let cluster = deployed(prod.0.clone(), 3).await;
        let mut dev = prod.clone();
        dev.0[0].logic = 1;
        cluster.plan(&dev, "dev", day(3)).await.unwrap();
        cluster.world().warehouse.source.insert(FIRST_DAY + 2, 5);
        cluster.run(PROD, day(4)).await.unwrap();

        cluster.finish(cluster.restate(0, FIRST_DAY..FIRST_DAY + 1, options(day(4))).await.unwrap()).await;

        // The plan looks back on the parent's third day, and fails on its first before the child's turn.
        cluster.world().broken = Range::new(day(0), day(1)).into();
        assert_eq!(cluster.plan(&dev, "dev", day(4)).await.unwrap().outlook, Outlook::Stuck);
        cluster.world().broken = Default::default();
        cluster.plan(&dev, "dev", day(4)).await.unwrap();

        assert_last_is_current(&cluster, &dev, "dev", day(4));
    });
}

#[test]
fn a_kept_child_gets_the_late_rows_that_its_ancestor_found_in_dev() {
    for child in [1, 2, 3] {
        on_paused_clock(async {
            let mut project = Project(vec![Model::daily(FIRST_DAY, 1, &[])]);
            project.0[0].schedule.lookback = 1;
            project.0.extend((0..child).map(|parent| Model::daily(FIRST_DAY, 1, &[parent])));
            let cluster = deployed(project.0.clone(), 3).await;
            project.0[..child].iter_mut().for_each(|ancestor| ancestor.columns = 1);
            cluster.plan(&project, "dev", day(3)).await.unwrap();
            cluster.world().warehouse.source.insert(FIRST_DAY + 2, 5);
            let only_ancestors = Mission::Run {
                environment: "dev".into(),
                due: Due { options: options(day(6)), ..Due::default() },
                models: Some([name(child - 1)].into()),
            };
            cluster.work(only_ancestors).await.unwrap();

            cluster.plan(&project, PROD, day(6)).await.unwrap();
            cluster.run(PROD, day(6)).await.unwrap();
            assert_last_is_current(&cluster, &project, PROD, day(6));
            assert_eq!(
                started(&cluster, &name(child)).into_iter().min(),
                Some(2),
                "the days before are kept"
            );
        });
    }
}

#[test]
fn coordinators_that_die_share_a_table_with_hundreds_of_leases() {
    on_paused_clock(async {
        let project = Project(vec![Model::daily(FIRST_DAY, 1, &[]), Model::daily(FIRST_DAY, 1, &[0])]);
        let cluster = deployed(project.0.clone(), 1).await;
        {
            let world = &mut *cluster.world();
            (world.slots, world.hazard, world.convoy_time) = (24, 0.01, Duration::from_secs(60));
        }
        let shelves = async || {
            cluster
                .state()
                .export()
                .await
                .unwrap()
                .records
                .iter()
                .filter(|record| record.kind == "shelf")
                .count()
        };
        let run = || cluster.run(PROD, day(900));
        let midway = async {
            sleep(Duration::from_secs(4)).await;
            assert!(shelves().await > 4);
        };
        tokio::join!(run(), run(), run(), midway);
        assert!(cluster.world().faults > 0);
        cluster.world().hazard = 0.0;
        sleep(4 * crate::cluster::TTL).await;
        run().await.unwrap();
        assert_last_is_current(&cluster, &project, PROD, day(900));
        assert_eq!(cluster.world().warehouse.violations, [""; 0]);
        assert_eq!(shelves().await, 0);
    });
}

#[test]
fn a_convoy_that_cannot_be_stopped_ends_the_run_and_waits_for_an_operator() {
    on_paused_clock(async {
        let project = Project(vec![Model::daily(FIRST_DAY, 1, &[]), Model::daily(FIRST_DAY, 1, &[0])]);
        let cluster = deployed(project.0.clone(), 1).await;
        {
            let world = &mut *cluster.world();
            (world.slots, world.convoy_time, world.unstoppable) = (1, Duration::from_secs(10), true);
        }
        let stall = async {
            for (convoys, millis) in [(1, 1_000_000), (2, 1_000)] {
                while cluster.world().convoys < convoys {
                    sleep(Duration::from_millis(100)).await;
                }
                sleep(Duration::from_millis(500)).await;
                cluster.world().statement_millis = millis..millis + 1;
            }
        };
        let run = tokio::time::timeout(Duration::from_secs(900), cluster.run(PROD, day(20)));
        let (summary, ()) = tokio::join!(run, stall);
        assert_eq!(summary.expect("the run should end").unwrap().outlook, Outlook::Stuck);

        sleep(Duration::from_secs(2_000)).await;
        cluster.resolve().await;
        assert_eq!(cluster.run(PROD, day(20)).await.unwrap().outlook, Outlook::Done);
        assert_last_is_current(&cluster, &project, PROD, day(20));
    });
}

#[test]
fn the_janitor_removes_a_seed_whose_plan_never_began() {
    on_paused_clock(async {
        let cluster = deployed(vec![Model::daily(FIRST_DAY, 1, &[])], 1).await;
        let store = |ledger: &mut mesh_state::Ledger| {
            // `0-0` is the deployed model's definition.
            ["0-0/0", "lost/0", "lost/1"]
                .into_iter()
                .for_each(|key| ledger.put_document(key.into(), "id".into()));
            Ok(())
        };
        cluster.decide(store).await;
        for (hours, kept) in [(1, 3), (24, 1)] {
            sleep(Duration::from_secs(hours * 3_600)).await;
            cluster.decide(|ledger| Ok(ledger.condemn(0, 1))).await;
            assert_eq!(cluster.state().export().await.unwrap().documents.len(), kept);
        }
    });
}

#[track_caller]
fn assert_last_is_current(cluster: &Cluster, project: &Project, environment: &str, time: i64) {
    let warehouse = &cluster.world().warehouse;
    let last = project.0.len() - 1;
    let mut rows = warehouse.tables[&warehouse.views[&format!("{environment}.m{last}")]].clone();
    rows.sort();
    assert_eq!(rows, project.serial_run(&warehouse.source, time)[last]);
}
