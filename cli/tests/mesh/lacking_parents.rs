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

/// Lets only these days of a model be loaded, as `1, 2`.
fn add_signal(project: &Project, model: &str, days: &str) {
    let signal =
        "@signal()\ndef ready(batch, days: str):\n    return [i for i in batch if str(i[0].day) in days]";
    project.write("signals/__init__.py", &format!("from sqlmesh import signal\n\n{signal}\n"));
    project.edit(
        &format!("models/{model}.sql"),
        "start '",
        &format!("signals (ready(days := '{days}')), start '"),
    );
}

#[test]
fn a_plan_waits_for_a_late_ancestor_as_a_run_does() {
    for (parent, end) in [("a", ""), ("b", ""), ("a", "end '2030-01-01', ")] {
        let project = with_keyed_child();
        project.edit("models/keyed.sql", ".a ", &format!(".{parent} "));
        project.edit("models/a.sql", "start '", &format!("cron '0 6 * * *', {end}start '"));
        project.plan("2025-03-05T03:00");
        assert_eq!(days(&project), [3, 3, 3]);
        project.run("2025-03-05T07:00");
        assert_eq!(days(&project), [4, 4, 4], "{parent} {end}");
    }
}

#[test]
fn nothing_waits_for_a_parent_that_has_ended_or_not_begun() {
    for bounds in ["start '2025-03-01', end '2025-03-02'", "start '2025-03-05'"] {
        let project = with_keyed_child();
        project.edit("models/b.sql", "start '2025-03-01'", bounds);
        let both = format!("SELECT d, v FROM $S.b {IN_RANGE} AND v < 0 UNION ALL SELECT d, v FROM");
        project.edit("models/keyed.sql", "SELECT d, v FROM", &both);
        project.plan("2025-03-05");
        assert_eq!(days(&project)[2], 4, "{bounds}");
    }
}

#[test]
fn a_run_with_a_late_start_loads_what_a_unique_key_child_cannot_skip() {
    for (parent, loaded) in [("a", [7, 4, 7]), ("b", [7, 7, 7])] {
        let project = with_keyed_child();
        project.edit("models/keyed.sql", ".a ", &format!(".{parent} "));
        project.plan("2025-03-03");
        project.mesh("run --start 2025-03-06 --execution-time 2025-03-08");
        assert_eq!(days(&project), loaded);
    }
}

#[test]
fn a_plan_stops_a_unique_key_model_at_what_a_signal_holds_back() {
    for (model, loaded) in [("keyed", [4, 4, 1]), ("a", [3, 3, 1])] {
        let project = with_keyed_child();
        project.edit("models/keyed.sql", "unique_key d", "unique_key d, batch_size 1");
        add_signal(&project, model, "1, 3, 4");
        project.plan("2025-03-05");
        assert_eq!(days(&project), loaded, "{model}");
    }
}

#[test]
fn a_child_that_reads_all_of_its_parent_loads_nothing_that_a_signal_holds_back() {
    let project = with_keyed_child();
    project.edit("models/keyed.sql", IN_RANGE, "");
    project.plan("2025-03-03");
    add_signal(&project, "a", "1, 2, 4");
    project.plan("2025-03-03");
    project.run("2025-03-05");
    project.mesh("run --model $S.keyed --execution-time 2025-03-05");
    assert_eq!(days(&project)[0], 3);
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
