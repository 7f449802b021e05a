//! Random faults on real processes, and then a count of every row. `scripts/chaos` runs the long form.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::cluster::{Node, PrivatePostgres, Proxy, engine_port, most_at_once, on_engines, via};
use crate::harness::{Engine, Process, Project, port};

const FIRST_DAY: &str = "2020-01-01";
const DAYS_IN_SOURCE: i64 = 30_000;
const ROWS_A_DAY: i64 = 3;
const LIMIT: usize = 2;
const LEASE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillWorker,
    DrainWorker,
    FreezeWorker,
    CutWorker,
    CutEngine,
    KillCoordinator,
    FreezeCoordinator,
    RestartPostgres,
}

const FAULTS: [Fault; 8] = {
    use Fault::*;
    [
        KillWorker,
        DrainWorker,
        FreezeWorker,
        CutWorker,
        CutEngine,
        KillCoordinator,
        FreezeCoordinator,
        RestartPostgres,
    ]
};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(format!("MESH_CHAOS_{name}")).map_or(default, |text| text.parse().unwrap())
}

struct Chaos {
    project: Project,
    /// It holds the state, and the tables too if it is the engine.
    postgres: PrivatePostgres,
    engine: Proxy,
    nodes: Vec<Node>,
    coordinators: Vec<Process>,
    /// How many days are due.
    days: i64,
    random: fastrand::Rng,
}

fn day(index: i64) -> String {
    mesh_time::format_time(mesh_time::parse_time(FIRST_DAY, 0).unwrap() + index * mesh_time::DAY)
}

fn write_models(project: &Project) {
    let (numbers, date, clock) = match project.engine {
        Engine::Postgres => ("generate_series(0, $N - 1) AS t(n)", "DATE '$D' + n / 3", "(SELECT slot())"),
        Engine::Spark => (
            "range($N) AS t(n)",
            "date_add(DATE '$D', CAST(n / 3 AS int))",
            "CAST(reflect('java.lang.System', 'currentTimeMillis') AS double) / 1000",
        ),
        _ => (
            "(SELECT a * 100 + b AS n FROM UNNEST(sequence(0, $N / 100 - 1)) AS x(a), UNNEST(sequence(0, 99)) AS y(b))",
            "date_add('day', n / 3, DATE '$D')",
            "0",
        ),
    };
    let query = format!("SELECT n, {date} AS d FROM {numbers}");
    project.source(
        "events",
        &query.replace("$N", &(DAYS_IN_SOURCE * ROWS_A_DAY).to_string()).replace("$D", FIRST_DAY),
    );
    if project.engine == Engine::Postgres {
        // Each statement holds one of two locks until it ends, whether or not it commits.
        project.sql(
            "CREATE SEQUENCE over_limit; CREATE FUNCTION slot() RETURNS int LANGUAGE sql AS $$
               SELECT CASE WHEN pg_try_advisory_xact_lock(1) THEN 0 WHEN pg_try_advisory_xact_lock(2) THEN 0
                 ELSE nextval('over_limit') END FROM pg_sleep(0.4) $$",
        );
        // Its batches travel in convoys.
        project.model(
            "quick",
            "kind INCREMENTAL_BY_TIME_RANGE (time_column t, batch_size 1), cron '@hourly', audits (not_null(columns := (t)))",
            "SELECT @start_dt AS t FROM pg_sleep(0.01)",
        );
    }
    let began = if project.engine == Engine::Spark { "CAST(now() AS double)" } else { "0" };
    let in_batch = "WHERE d BETWEEN @start_date AND @end_date";
    project.model(
        "a",
        &format!("kind INCREMENTAL_BY_TIME_RANGE (time_column d, batch_size 1, batch_concurrency {LIMIT}), audits (not_null(columns := (n)))"),
        &format!("SELECT n, d, {began} AS began, {clock} AS seen FROM $S_raw.events {in_batch}"),
    );
    project.model(
        "b",
        "kind INCREMENTAL_BY_TIME_RANGE (time_column d, batch_size 2)",
        &format!("SELECT n, d FROM $S.a {in_batch}"),
    );
    project.model(
        "appended",
        "kind INCREMENTAL_UNMANAGED",
        &format!("SELECT n, d FROM $S_raw.events {in_batch}"),
    );
    project.model(
        "summed",
        "kind INCREMENTAL_BY_UNIQUE_KEY (unique_key k, when_matched (WHEN MATCHED THEN UPDATE SET target.total = target.total + source.total))",
        &format!("SELECT 1 AS k, sum(n) AS total FROM $S_raw.events {in_batch}"),
    );
}

impl Chaos {
    fn new(engine: Engine, seed: u64) -> Chaos {
        let (mut project, postgres) =
            (Project::new(engine), PrivatePostgres::new(tempfile::tempdir().unwrap(), ""));
        project.configure(", concurrent_tasks: 3", &format!("  start: {FIRST_DAY}"));
        project.edit(
            "config.yaml",
            &format!("port: {},", port("POSTGRES")),
            &format!("port: {},", postgres.port),
        );
        project.edit("config.yaml", "database: $S", "database: mesh");
        project.set("MESH_LEASE_TTL", &format!("{}s", LEASE.as_secs()));
        let target = if engine == Engine::Postgres { postgres.port } else { engine_port(engine) };
        let engine = Proxy::before_engine(&mut project, target);
        write_models(&project);
        project.plan(&day(1));
        let nodes = Node::many(&project, 3, "--grace 2s");
        Chaos {
            project,
            postgres,
            engine,
            nodes,
            coordinators: Vec::new(),
            days: 1,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    fn run_line(&self) -> String {
        format!("run --skip-janitor --execution-time {} {}", day(self.days), via(&self.nodes))
    }

    /// Keeps two coordinators at work for a while. When one has finished, more days fall due.
    fn work_for(&mut self, time: Duration) {
        let started = Instant::now();
        while started.elapsed() < time || self.coordinators.len() < 2 {
            let ended: Vec<_> =
                self.coordinators.extract_if(.., |process| process.has_ended()).map(Process::wait).collect();
            for output in &ended {
                // It may start while Postgres is down, and is then right to say so.
                assert!([0, 4].contains(&output.code), "a coordinator gave up:\n{}", output.stderr);
            }
            if self.coordinators.len() < 2 {
                let has_finished = self.days == 1 || ended.iter().any(|output| output.code == 0);
                let line = if has_finished && self.days > 10 && self.random.u8(..4) == 0 {
                    let start = self.random.i64(0..self.days - 10);
                    format!(
                        "{} --model $S.a --start {} --end {}",
                        self.run_line(),
                        day(start),
                        day(start + 2)
                    )
                } else {
                    self.days = (self.days + 4 * i64::from(has_finished)).min(DAYS_IN_SOURCE);
                    self.run_line()
                };
                self.coordinators.push(self.project.spawn(&line));
            }
            sleep(Duration::from_millis(50));
        }
    }

    fn inject(&mut self, fault: Fault) {
        let (node, coordinator) = (self.random.usize(..self.nodes.len()), self.random.usize(..2));
        // Some pauses outlast the lease, and some do not.
        let pause = LEASE.mul_f64(0.3 + 2.0 * self.random.f64());
        match fault {
            Fault::KillWorker => self.nodes[node].restart(&self.project, "KILL"),
            Fault::DrainWorker => self.nodes[node].restart(&self.project, "TERM"),
            Fault::CutWorker => self.nodes[node].proxy.cut(),
            Fault::CutEngine => self.engine.cut(),
            Fault::KillCoordinator => drop(self.coordinators.remove(coordinator)),
            Fault::FreezeWorker => {
                self.nodes[node].process.signal("STOP");
                self.work_for(pause);
                self.nodes[node].process.signal("CONT");
            }
            Fault::FreezeCoordinator => {
                let frozen = self.coordinators.remove(coordinator);
                frozen.signal("STOP");
                self.work_for(pause);
                frozen.signal("CONT");
                self.coordinators.push(frozen);
            }
            Fault::RestartPostgres => self.postgres.crash_and_recover(),
        }
    }

    fn check(mut self) -> i64 {
        for coordinator in std::mem::take(&mut self.coordinators) {
            let output = coordinator.wait();
            assert!([0, 4].contains(&output.code), "a coordinator gave up:\n{}", output.stderr);
        }
        // The leases of coordinators that were killed must run out before their jobs are adopted.
        crate::harness::wait_until("nothing is owed", || {
            self.project.mesh(&self.run_line());
            let batches = self.project.json("batches --limit 0");
            batches.as_array().unwrap().is_empty()
        });
        let (project, rows) = (&self.project, self.days * ROWS_A_DAY);
        for model in ["a", "b", "appended"] {
            let found =
                project.sql(&format!("SELECT count(*), count(DISTINCT n), max(n) + 1 FROM $S.{model}"));
            assert_eq!(found, [format!("{rows},{rows},{rows}")], "{model}");
        }
        assert_eq!(project.sql("SELECT total FROM $S.summed"), [(rows * (rows - 1) / 2).to_string()]);
        if project.engine == Engine::Postgres {
            let hours = self.days * 24;
            assert_eq!(
                project.sql("SELECT count(*), count(DISTINCT t) FROM $S.quick"),
                [format!("{hours},{hours}")]
            );
        }
        let spans = match project.engine {
            Engine::Postgres => "SELECT 0, 1 FROM over_limit, generate_series(0, 9) WHERE is_called",
            Engine::Spark => "SELECT min(began), max(seen) FROM $S.a GROUP BY d",
            _ => {
                "SELECT to_unixtime(started), to_unixtime(\"end\") FROM system.runtime.queries
                 WHERE started IS NOT NULL AND regexp_like(query, '^/. mesh (write|stage) [^/]*model=$S[.]a ')"
            }
        };
        assert!(most_at_once(&project.sql(spans)) <= LIMIT);
        rows
    }
}

on_engines!(no_row_is_lost_or_doubled: postgres = Postgres, trino = Iceberg, spark = Spark);
fn no_row_is_lost_or_doubled(engine: Engine) {
    let (seed, least_faults) = (setting("SEED", 1), setting("FAULTS", FAULTS.len() as u64));
    let duration = Duration::from_secs(setting("SECONDS", 12));
    let mut chaos = Chaos::new(engine, seed);
    let (started, mut counts, mut faults) = (Instant::now(), BTreeMap::new(), FAULTS);
    while started.elapsed() < duration || counts.values().sum::<u64>() < least_faults {
        chaos.random.shuffle(&mut faults);
        for fault in faults {
            let calm = duration.div_f64(least_faults as f64).mul_f64(1.5 * chaos.random.f64());
            chaos.work_for(calm);
            chaos.inject(fault);
            *counts.entry(fault).or_default() += 1;
        }
    }
    let (seconds, faults) = (started.elapsed().as_secs(), counts.values().sum::<u64>());
    let rows = chaos.check();
    println!(
        "{engine:?}, seed {seed}: {faults} faults in {seconds} s, and each of {rows} rows once in every table: {counts:?}"
    );
}
