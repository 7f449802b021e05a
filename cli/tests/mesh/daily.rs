//! The project that most tests start from: a source with one row a day in March 2025, a daily model
//! `a` that reads it, and `b` that reads `a`.

use crate::harness::{Engine, Project};

pub const BY_DAY: &str = "kind INCREMENTAL_BY_TIME_RANGE (time_column d, batch_size 1), start '2025-03-01'";
pub const IN_RANGE: &str = "WHERE d BETWEEN @start_date AND @end_date";

pub fn project(engine: Engine) -> Project {
    let project = Project::new(engine);
    let days: Vec<String> = (1..=31).map(|day| format!("(DATE '2025-03-{day:02}', '1')")).collect();
    project.sql("CREATE SCHEMA $S_raw");
    project.sql(&format!(
        "CREATE TABLE $S_raw.source AS SELECT d, CAST(v AS TEXT) AS v FROM (VALUES {}) AS days(d, v)",
        days.join(", ")
    ));
    project.model("a", BY_DAY, &format!("SELECT d, v::INT AS v FROM $S_raw.source {IN_RANGE}"));
    project.model("b", BY_DAY, &format!("SELECT d, v FROM $S.a {IN_RANGE}"));
    project
}

/// The same, with prod loaded for this many days.
pub fn deployed(engine: Engine, days: u32) -> Project {
    let project = project(engine);
    project.plan(&format!("2025-03-{:02}", days + 1));
    project
}

impl Project {
    /// Each day's `v`, as in `1,1,2`.
    #[track_caller]
    pub fn values(&self, table: &str) -> String {
        self.sql(&format!("SELECT v FROM {table} ORDER BY d")).join(",")
    }

    /// Sets the source's `v` on the days of March that meet a condition on `day`.
    pub fn set_source(&self, value: &str, condition: &str) {
        self.sql(&format!(
            "UPDATE $S_raw.source SET v = '{value}' WHERE {}",
            condition.replace("day", "EXTRACT(DAY FROM d)")
        ));
    }

    /// How many batches have computed rows of the model so far.
    pub fn batches_of(&self, model: &str) -> usize {
        self.json(&format!("batches --limit 10000 --model $S.{model}")).as_array().unwrap().len()
    }

    /// The physical tables and views of the models, without their versions.
    pub fn physical(&self) -> Vec<String> {
        let names = self.sql("SELECT table_name FROM information_schema.tables WHERE table_schema = 'sqlmesh__$S' AND table_name NOT LIKE 'mesh%' ORDER BY 1");
        names.iter().map(|name| name.split("__").nth(1).unwrap().to_owned()).collect()
    }
}
