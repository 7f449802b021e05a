//! No child loses rows because its parent has not loaded them yet.

use crate::daily::{IN_RANGE, project};
use crate::harness::{Engine, Project};

/// The daily project, with a unique-key model `keyed` that reads `a` too.
fn with_keyed_child() -> Project {
    let project = project(Engine::DuckDb);
    let kind = "kind INCREMENTAL_BY_UNIQUE_KEY (unique_key d), start '2025-03-01'";
    project.model("keyed", kind, &format!("SELECT d, v FROM $S.a {IN_RANGE}"));
    project
}

/// Prod holds four days, and has then switched to an empty table of `a`.
fn with_empty_parent() -> Project {
    let project = with_keyed_child();
    project.plan("2025-03-05");
    project.edit("models/a.sql", "AS v", "AS v, 0 AS added");
    project.mesh("plan --auto-apply --skip-backfill --execution-time 2025-03-05");
    project
}

fn days(project: &Project) -> [usize; 3] {
    ["a", "b", "keyed"].map(|model| project.sql(&format!("SELECT d FROM $S.{model}")).len())
}

#[test]
fn a_plan_waits_for_a_late_parent_as_a_run_does() {
    let project = with_keyed_child();
    project.edit("models/a.sql", "start '", "cron '0 6 * * *', start '");
    project.plan("2025-03-05T03:00");
    assert_eq!(days(&project), [3, 3, 3]);
    project.run("2025-03-05T07:00");
    assert_eq!(days(&project), [4, 4, 4]);
}

#[test]
fn a_run_with_a_late_start_loads_what_a_unique_key_child_cannot_skip() {
    let project = with_keyed_child();
    project.plan("2025-03-03");
    project.mesh("run --start 2025-03-06 --execution-time 2025-03-08");
    assert_eq!(days(&project), [7, 4, 7]);
}

#[test]
fn restating_an_empty_parent_loads_it() {
    let project = with_empty_parent();
    project.set_source("2", "day = 2");
    project.mesh("run --model $S.a --start 2025-03-02 --end 2025-03-02 --execution-time 2025-03-05");
    assert_eq!([project.values("$S.b"), project.values("$S.keyed")], ["1,2,1,1"; 2]);
}

#[test]
fn restating_the_child_of_an_empty_parent_loads_what_it_reads() {
    for (child, parent_days) in [("b --start 2025-03-02 --end 2025-03-03", 2), ("keyed", 4)] {
        let project = with_empty_parent();
        project.mesh(&format!("run --model $S.{child} --execution-time 2025-03-05"));
        assert_eq!(days(&project), [parent_days, 4, 4], "{child}");
    }
}
