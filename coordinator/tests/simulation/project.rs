//! Random projects, their proposals, and the rows that a serial run would give them.

use std::collections::BTreeMap;

use mesh_sql::TableName;
use mesh_state::{
    Class, Ledger, Proposal, Proposed, Release, Schedule, Storage, Table, TableChoice, Version,
};
use mesh_time::{Cron, DAY, Millis, Offset, Unit, Window};

/// 2025-01-01, as a day.
pub const FIRST_DAY: i64 = 20_089;
/// The value of a row that fails its audit.
pub const BAD: i64 = -1;

pub type Rows = Vec<(i64, i64)>;

#[derive(Clone, Debug)]
pub struct Model {
    pub schedule: Schedule,
    /// Earlier models, each with the days before its own that a row reads. `None` is an unproven window.
    pub parents: Vec<(usize, Option<i64>)>,
    /// Counts the edits that change its rows.
    pub logic: i64,
    /// Counts those that only add a column.
    pub columns: i64,
}

#[derive(Clone, Debug)]
pub struct Project(pub Vec<Model>);

pub fn name(model: usize) -> String {
    format!("m{model}")
}

pub fn view(environment: &str, model: usize) -> TableName {
    TableName::new(None, environment, &name(model))
}

impl Model {
    pub fn daily(start: i64, batch_size: u32, parents: &[usize]) -> Model {
        let schedule = Schedule { start: start * DAY, batch_size: Some(batch_size), ..Schedule::default() };
        Model {
            schedule,
            parents: parents.iter().map(|parent| (*parent, Some(0))).collect(),
            logic: 0,
            columns: 0,
        }
    }

    /// A row of a time-range model, from its parents' rows.
    pub fn value(logic: i64, day: i64, source: i64, parents: &[(&Rows, Option<i64>)]) -> i64 {
        if parents.is_empty() {
            return if source == BAD { BAD } else { source * 7 + logic };
        }
        let read = parents.iter().flat_map(|(rows, back)| {
            rows.iter().filter(move |(d, _)| (day - back.unwrap_or(0)..=day).contains(d))
        });
        read.fold(logic, |sum, (day, value)| (sum + (day % 97 + 1) * (value + 2)) % 1_000_003)
    }
}

impl Project {
    pub fn random(random: &mut fastrand::Rng) -> Project {
        let mut models: Vec<Model> = Vec::new();
        for at in 0..random.usize(2..6) {
            let ranged: Vec<usize> =
                (0..at).filter(|parent| models[*parent].schedule.class == Class::TimeRange).collect();
            let mut model = Model::daily(FIRST_DAY + random.i64(18..23), random.u32(1..5), &[]);
            let windows = [Some(0), Some(0), Some(2), Some(6), Some(1_000), None];
            model.parents = ranged
                .iter()
                .filter(|p| Some(*p) == ranged.last() || random.bool())
                .map(|p| (*p, None))
                .collect();
            model.parents.iter_mut().for_each(|(_, window)| *window = windows[random.usize(..windows.len())]);
            let schedule = &mut model.schedule;
            schedule.batch_concurrency = random.bool().then(|| random.u32(1..4));
            match if at == 0 { 9 } else { random.u8(..9) } {
                0 => (schedule.class, schedule.disable_restatement) = (Class::Sequential, true),
                1 => schedule.class = Class::Sequential,
                2 => schedule.class = Class::Whole,
                3 => (schedule.unit, schedule.cron) = (Unit::Month, Cron::parse("@monthly", None).unwrap()),
                4 => schedule.cron = Cron::parse("0 18 * * *", None).unwrap(),
                5 => schedule.reads_itself = true,
                9 => schedule.lookback = 1,
                _ => {}
            }
            models.push(model);
        }
        Project(models)
    }

    /// The project that an environment has, told by its definitions.
    pub fn deployed(&self, ledger: &Ledger, release: &Release) -> Project {
        let mut project = self.clone();
        for (at, model) in project.0.iter_mut().enumerate() {
            (model.logic, model.columns) = edits(&ledger.version_in(release, &name(at)).unwrap().definition);
        }
        project
    }

    /// A table is kept when its logic, and that of its ancestors, is one that has been seen.
    pub fn propose(&self, ledger: &Ledger, environment: &str, ttl: Option<Millis>) -> Proposal {
        let (mut logics, mut models) = (Vec::<String>::new(), Vec::new());
        for (at, model) in self.0.iter().enumerate() {
            logics.push(format!(
                "{}({})",
                model.logic,
                model.parents.iter().map(|(parent, _)| &*logics[*parent]).collect::<String>()
            ));
            let fingerprint = format!("{}:{}:{}", name(at), logics[at], model.columns);
            let seen = ledger
                .versions
                .values()
                .find(|version| version.fingerprint == fingerprint)
                .and_then(|version| version.table);
            let base = ledger.prod().and_then(|prod| ledger.version_in(prod, &name(at))?.table);
            let table = Table {
                model: name(at),
                name: TableName::new(None, "physical", &format!("{fingerprint}:{}", ledger.salt())),
                storage: Storage::Table,
                gateway: None,
                inherited: base.map(|table| ledger.progress(table).loaded.clone()).unwrap_or_default(),
                condemned: false,
            };
            let version = Version {
                model: name(at),
                definition: format!("{}-{}", model.logic, model.columns),
                shape: fingerprint.clone(),
                fingerprint,
                schedule: model.schedule.clone(),
                ..Version::default()
            };
            let window = |back: i64| Window {
                start: (back < 1_000).then_some(Offset { months: 0, millis: -back * DAY }),
                ..Window::SAME
            };
            let parents =
                model.parents.iter().map(|(parent, back)| (name(*parent), back.map(window))).collect();
            models.push(Proposed {
                version,
                table: seen.map_or(TableChoice::New(table), TableChoice::Keep),
                parents,
                view: Some(view(environment, at)),
            });
        }
        let made_from =
            ledger.environment(environment).map_or(0, |environment| environment.release.generation);
        Proposal {
            environment: environment.into(),
            release: Release { made_from, ttl, ..Release::default() },
            salt: ledger.salt(),
            models,
        }
    }

    /// Each model's rows, computed once and in order from the source as it is now.
    pub fn serial_run(&self, source: &BTreeMap<i64, i64>, time: Millis) -> Vec<Rows> {
        let (mut tables, mut arrived) = (Vec::<Rows>::new(), Vec::<i64>::new());
        for Model { schedule, parents, logic, .. } in &self.0 {
            let due = schedule.unit.floor(schedule.cron.last_tick(time)) / DAY;
            let start = schedule.unit.floor(schedule.start) / DAY;
            let read = parents.iter().filter(|(_, back)| back.is_some()).map(|(parent, _)| arrived[*parent]);
            let complete = read.fold(due, i64::min).max(start);
            arrived.push(complete);
            let days = start..if schedule.class == Class::Sequential { complete } else { due };
            let parents: Vec<_> = parents.iter().map(|(parent, back)| (&tables[*parent], *back)).collect();
            let rows = compute(schedule.class, *logic, days, source, &parents);
            tables.push(rows);
        }
        tables
    }
}

pub fn edits(definition: &str) -> (i64, i64) {
    let (logic, columns) = definition.split_once('-').unwrap();
    (logic.parse().unwrap(), columns.parse().unwrap())
}

/// What a model's query gives for some days.
pub fn compute(
    class: Class,
    logic: i64,
    days: std::ops::Range<i64>,
    source: &BTreeMap<i64, i64>,
    parents: &[(&Rows, Option<i64>)],
) -> Rows {
    match class {
        Class::TimeRange => days
            .map(|day| (day, Model::value(logic, day, source.get(&day).copied().unwrap_or(0), parents)))
            .collect(),
        // Late rows never reset it, so it tells only which days its parents had.
        Class::Sequential => {
            let having = |day| {
                parents
                    .iter()
                    .filter(|(rows, back)| back.is_some() && rows.iter().any(|(d, _)| *d == day))
                    .count()
            };
            days.map(|day| (day, logic + 100 * having(day) as i64)).collect()
        }
        _ => vec![(
            0,
            logic + parents.iter().flat_map(|(rows, _)| rows.iter()).map(|(_, value)| value).sum::<i64>(),
        )],
    }
}
