//! Plans that overlap with another plan, a run or the janitor.

use crate::daily::deployed;
use crate::harness::{Engine, Project, wait_until};

/// Batches of `a` wait for as long as the gate table has a row.
fn gated() -> Project {
    let mut project = deployed(Engine::Postgres, 2);
    project.set("MESH_LEASE_TTL", "2s");
    project.sql("CREATE TABLE $S_raw.gate AS SELECT 1 AS closed");
    project.sql("CREATE FUNCTION $S_raw.pass() RETURNS int VOLATILE LANGUAGE plpgsql AS 'BEGIN WHILE EXISTS (SELECT FROM $S_raw.gate) LOOP PERFORM pg_sleep(0.05); END LOOP; RETURN 1; END'");
    project.edit("models/a.sql", "v::INT AS v", "v::INT + $S_raw.pass() AS v");
    project
}

fn wait_for_a_batch(project: &Project) {
    wait_until("a batch runs", || {
        project.json("status")["running"].as_array().unwrap().iter().any(|batch| batch["work"] == "load")
    });
}

#[test]
fn of_two_plans_one_wins_and_the_other_must_plan_again() {
    let project = gated();
    let slow = project.spawn("plan --auto-apply");
    wait_for_a_batch(&project);
    project.edit("models/a.sql", "$S_raw.pass()", "5");
    project.mesh("plan --auto-apply");
    slow.wait().exited(5).says("run `mesh plan` again");
    assert_eq!(project.values("$S.b"), "6,6");
}

#[test]
fn a_long_backfill_catches_up_and_never_blocks_run() {
    let project = gated();
    let plan = project.spawn("plan --auto-apply --execution-time 2025-03-03");
    wait_for_a_batch(&project);
    project.run("2025-03-05");
    project.mesh("janitor --ignore-ttl");
    assert_eq!(project.values("$S.b"), "1,1,1,1");
    project.sql("DELETE FROM $S_raw.gate");
    plan.wait().succeeded();
    assert_eq!(project.values("$S.b"), "2,2,2,2");
}

#[test]
fn a_killed_plan_is_finished_by_the_next_run_whatever_the_janitor_does() {
    let project = gated();
    let plan = project.spawn("plan --auto-apply --execution-time 2025-03-03");
    wait_for_a_batch(&project);
    drop(plan);
    wait_until("its lease ends", || project.json("jobs")["jobs"][0]["state"] == "abandoned");
    project.mesh("janitor --ignore-ttl");
    assert_eq!(project.values("$S.b"), "1,1");
    project.sql("DELETE FROM $S_raw.gate");
    project.run("2025-03-04");
    assert_eq!(project.values("$S.b"), "2,2,2");

    // A view of the user's own keeps the old table from being dropped.
    let old = project.sql("SELECT schemaname || '.' || tablename FROM pg_tables WHERE tablename LIKE '%b\\_\\_%' AND schemaname LIKE 'sqlmesh%'");
    old.iter().enumerate().for_each(|(at, table)| {
        _ = project.sql(&format!("CREATE VIEW $S_raw.mine{at} AS SELECT * FROM {table}"))
    });
    project.try_mesh("janitor --ignore-ttl").exited(1).says("could not drop");
    project.run("2025-03-05");
    assert_eq!(project.values("$S.b"), "2,2,2,2");
}
