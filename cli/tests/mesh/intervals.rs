//! Which intervals are due, and how they are cut into batches.

use crate::harness::{Engine, Project};

/// A model with one row a day, which tells the first day of the batch that wrote it.
fn calendar(project: &Project, name: &str, kind: &str, properties: &str) {
    let query = "SELECT d::DATE AS d, @start_ds AS batch FROM generate_series(@start_date, @end_date, INTERVAL 1 DAY) AS days(d)";
    project.model(
        name,
        &format!("kind INCREMENTAL_BY_TIME_RANGE (time_column d{kind}), {properties}"),
        query,
    );
}

/// The days of each batch of the model since `seen`, as in `1-3 / 4`.
fn new_batches(project: &Project, model: &str, seen: &mut u64) -> String {
    let batches = project.json(&format!("batches --model shop.{model}"));
    let new: Vec<_> =
        batches.as_array().unwrap().iter().filter(|batch| batch["id"].as_u64().unwrap() > *seen).collect();
    *seen = new.last().map_or(*seen, |batch| batch["id"].as_u64().unwrap());
    let days = new.iter().map(|batch| {
        let day = |side: &str| batch["range"][side].as_str().unwrap()[8..10].parse::<u32>().unwrap();
        if day("start") + 1 == day("end") {
            day("start").to_string()
        } else {
            format!("{}-{}", day("start"), day("end") - 1)
        }
    });
    days.collect::<Vec<_>>().join(" / ")
}

#[test]
fn batches_follow_the_cron_the_batch_size_and_the_lookback() {
    let models = [
        ("daily", "", "", ["1-8", "", "9", "10-13"]),
        ("sized", ", batch_size 3", "", ["1-3 / 4-6 / 7-8", "", "9", "10-12 / 13"]),
        (
            "back",
            ", lookback 2, batch_size 2",
            "",
            ["1-2 / 3-4 / 5-6 / 7-8", "", "7-8 / 9", "8-9 / 10-11 / 12-13"],
        ),
        ("late", "", ", cron '0 6 * * *'", ["1-7", "8", "", "9-12"]),
        ("weekly", "", ", cron '@weekly'", ["1-6", "", "", "7-13"]),
    ];
    let project = Project::new(Engine::DuckDb);
    models.iter().for_each(|(name, kind, cron, _)| {
        calendar(&project, name, kind, &format!("start '2024-01-01'{cron}"))
    });
    let mut seen = [0; 5];
    for (step, time) in ["2024-01-09 03:30", "2024-01-09 09:30", "2024-01-10 03:30", "2024-01-14 00:00"]
        .into_iter()
        .enumerate()
    {
        if step == 0 {
            project.plan(time)
        } else {
            project.run(time)
        };
        for ((name, _, _, expected), seen) in models.iter().zip(&mut seen) {
            assert_eq!(new_batches(&project, name, seen), expected[step], "{name} at {time}");
        }
    }
    assert_eq!(project.sql("SELECT count(*), count(DISTINCT d) FROM shop.back"), ["13,13"]);
}

#[test]
fn a_plan_stops_where_prod_has_got_to() {
    let project = Project::new(Engine::DuckDb);
    calendar(&project, "a", "", "start '2024-01-01'");
    project.plan("2024-01-05");
    project.plan("2024-01-20").says("No changes");
    calendar(&project, "b", "", "start '2024-01-01'");
    project.edit("models/a.sql", "AS batch", "AS batch, 1 AS one");
    project.plan("2024-01-20");
    assert_eq!(
        project.sql("SELECT (SELECT max(d) FROM shop.a), (SELECT max(d) FROM shop.b)"),
        ["2024-01-04,2024-01-04"]
    );
    project.mesh("plan --auto-apply --run --execution-time 2024-01-20");
    assert_eq!(project.sql("SELECT count(*) FROM shop.b"), ["19"]);
}

#[test]
fn a_lookback_adds_no_work_when_nothing_is_missing() {
    let project = Project::new(Engine::DuckDb);
    calendar(&project, "a", ", lookback 3", "start '2025-03-01', cron '0 9 * * *'");
    project.plan("2025-03-10 10:00");
    project.run("2025-03-10 11:00").says("Nothing is due");
}

#[test]
fn each_day_is_loaded_once_across_clock_changes() {
    for (start, month, days) in [("2025-03-27", "2025-03", 28..=31), ("2025-10-23", "2025-10", 24..=28)] {
        let project = Project::new(Engine::DuckDb);
        calendar(&project, "a", "", &format!("start '{start}', cron '30 2 * * *', cron_tz 'Europe/Madrid'"));
        project.plan(start);
        for (day, time) in
            days.clone().flat_map(|day| ["00:45", "01:15", "01:45", "12:00"].map(|time| (day, time)))
        {
            project.run(&format!("{month}-{day} {time}"));
        }
        let expected: Vec<String> = (days.start() - 1..*days.end()).map(|day| day.to_string()).collect();
        assert_eq!(new_batches(&project, "a", &mut 0), expected.join(" / "));
    }
}

#[test]
fn a_weekly_model_has_nothing_to_do_before_its_first_sunday() {
    let project = Project::new(Engine::DuckDb);
    calendar(&project, "a", "", "start '2025-03-03', cron '@weekly'");
    project.plan("2025-03-06");
    assert_eq!(project.sql("SELECT count(*) FROM shop.a"), ["0"]);
    project.run("2025-03-09");
    assert_eq!(project.sql("SELECT count(*) FROM shop.a"), ["6"]);
}

#[test]
fn a_model_starts_with_its_parents_or_one_period_back_and_stops_at_its_end() {
    let project = Project::new(Engine::DuckDb);
    calendar(&project, "a", "", "start '2025-03-01', end '2025-03-04'");
    calendar(&project, "alone", "", "cron '@daily'");
    project.model(
        "b",
        "kind INCREMENTAL_BY_TIME_RANGE (time_column d)",
        "SELECT d FROM $S.a WHERE d BETWEEN @start_date AND @end_date",
    );
    project.plan("2025-03-10");
    assert_eq!(project.sql("SELECT min(d), max(d) FROM shop.b"), ["2025-03-01,2025-03-04"]);
    assert_eq!(project.sql("SELECT d FROM shop.alone"), ["2025-03-09"]);
}

#[test]
fn a_partial_interval_is_loaded_again_until_it_is_whole() {
    let project = Project::new(Engine::DuckDb);
    let hours = "SELECT t FROM generate_series(TIMESTAMP '2025-03-01', TIMESTAMP '2025-03-09', INTERVAL 1 HOUR) AS hours(t) WHERE t BETWEEN @start_dt AND @end_dt";
    project.model(
        "a",
        "kind INCREMENTAL_BY_TIME_RANGE (time_column t), start '2025-03-01', allow_partials true",
        hours,
    );
    project.plan("2025-03-02");
    for (time, rows) in [("2025-03-02 06:00", "30"), ("2025-03-02 10:00", "34"), ("2025-03-03 01:00", "49")] {
        project.mesh(&format!("run --ignore-cron --execution-time '{time}'"));
        assert_eq!(project.sql("SELECT count(*) FROM shop.a"), [rows]);
    }
}

#[test]
fn a_plan_of_decades_of_five_minute_intervals_says_how_much_work_it_is() {
    let project = Project::new(Engine::DuckDb);
    (0..100).for_each(|n| {
        calendar(&project, &format!("m{n}"), ", batch_size 1", "start '1990-01-01', cron '*/5 * * * *'")
    });
    let plan = project.json("plan --execution-time 2025-01-01");
    assert_eq!(plan["work"]["batches"], 100 * 12_784 * 288);
}

#[test]
fn run_needs_no_model_files() {
    let project = Project::new(Engine::DuckDb);
    calendar(&project, "a", "", "start '2025-03-01'");
    project.plan("2025-03-03");
    project.write("models/a.sql", "MODEL (broken");
    project.run("2025-03-06");
    assert_eq!(project.sql("SELECT count(*) FROM shop.a"), ["5"]);
}
