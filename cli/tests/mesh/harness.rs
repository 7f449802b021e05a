//! A project in a temporary folder, with schemas of its own on a real engine, and `mesh` to run in it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    DuckDb,
    Postgres,
    Iceberg,
    Hive,
    Spark,
}

pub fn port(server: &str) -> u16 {
    let default = [("POSTGRES", 15432), ("TRINO", 18080), ("SPARK", 15102), ("SAIL", 15103)]
        .into_iter()
        .find(|(name, _)| *name == server);
    std::env::var(format!("MESH_TEST_{server}_PORT")).map_or(default.unwrap().1, |port| port.parse().unwrap())
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A program of the tests' Python environment, such as `python`, `sqlmesh` or `dbt`, with telemetry off.
pub fn python_program(name: &str) -> Command {
    let mut command = Command::new(python_folder().join(name));
    command.env("SQLMESH__DISABLE_ANONYMIZED_ANALYTICS", "true").env("DO_NOT_TRACK", "1");
    command
}

/// Where `scripts/services` installs things.
pub fn cache() -> PathBuf {
    std::env::var_os("MESH_CACHE")
        .map_or_else(|| std::env::home_dir().unwrap().join(".cache/mesh"), PathBuf::from)
}

fn python_folder() -> PathBuf {
    cache().join("python/bin")
}

pub fn postgres_connection(database: &str) -> String {
    format!(
        "{{type: postgres, host: 127.0.0.1, port: {}, user: mesh, password: mesh, database: {database}}}",
        port("POSTGRES")
    )
}

/// Polls until `condition` holds. The limit is generous, since it only ends a test that has failed.
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(900), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// In its files, arguments and SQL, `$S` stands for its own schema, and in results the reverse.
pub struct Project {
    folder: TempDir,
    pub engine: Engine,
    /// Also the name of its Postgres database, which holds its state unless the engine is DuckDB.
    pub schema: String,
    variables: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Project {
    pub fn new(engine: Engine) -> Project {
        let schema = if engine == Engine::DuckDb {
            "shop".into()
        } else {
            format!("t{:012x}", fastrand::u64(..1 << 48))
        };
        let project = Project { folder: TempDir::new().unwrap(), engine, schema, variables: Vec::new() };
        if engine != Engine::DuckDb {
            administer(&format!("CREATE DATABASE {}", project.schema)).succeeded();
        }
        project.configure("", "");
        project
    }

    /// A folder with no config.
    pub fn empty() -> Project {
        let project = Project::new(Engine::DuckDb);
        project.remove("config.yaml");
        project
    }

    /// Writes the config. `connection` is more keys, each after a comma, and `rest` more top-level YAML.
    pub fn configure(&self, connection: &str, rest: &str) {
        let trino = |catalog| {
            format!(
                "{{type: trino, host: 127.0.0.1, port: {}, user: mesh, http_scheme: http, catalog: {catalog}}}",
                port("TRINO")
            )
        };
        let (dialect, own) = match self.engine {
            Engine::DuckDb => ("duckdb", "{type: duckdb, database: warehouse.db}".into()),
            Engine::Postgres => ("postgres", postgres_connection(&self.schema)),
            Engine::Iceberg => ("trino", trino("iceberg")),
            Engine::Hive => ("trino", trino("hive")),
            Engine::Spark => {
                ("spark", format!("{{type: spark, remote: 'sc://127.0.0.1:{}'}}", port("SPARK")))
            }
        };
        let own = own.strip_suffix('}').unwrap();
        let state = if self.engine == Engine::DuckDb {
            String::new()
        } else {
            format!("    state_connection: {}\n", postgres_connection(&self.schema))
        };
        let gateway = format!(
            "gateways:\n  main:\n    connection: {own}{connection}}}\n{state}default_gateway: main\n"
        );
        self.write("config.yaml", &format!("{gateway}model_defaults:\n  dialect: {dialect}\n{rest}\n"));
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Sets an environment variable for every later command.
    pub fn set(&mut self, name: &str, value: &str) {
        self.variables.push((name.into(), value.into()));
    }

    pub fn write(&self, file: &str, text: &str) {
        let path = self.path().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text.replace("$S", &self.schema)).unwrap();
    }

    pub fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.path().join(file)).unwrap()
    }

    pub fn remove(&self, file: &str) {
        std::fs::remove_file(self.path().join(file)).unwrap();
    }

    /// Replaces text that the file must have.
    pub fn edit(&self, file: &str, old: &str, new: &str) {
        let (text, old) = (self.read(file), old.replace("$S", &self.schema));
        assert!(text.contains(&old), "{file} has no `{old}`");
        self.write(file, &text.replace(&old, new));
    }

    /// Writes the model `$S.name` to `models/name.sql`.
    pub fn model(&self, name: &str, properties: &str, query: &str) {
        self.write(
            &format!("models/{name}.sql"),
            &format!("MODEL (name $S.{name}, {properties});\n\n{query}\n"),
        );
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_mesh"));
        command
            .args(arguments.iter().map(|argument| argument.replace("$S", &self.schema)))
            .current_dir(self.path());
        command.env("MESH_PYTHON", python_folder().join("python")).env("NO_COLOR", "1");
        command.envs(self.variables.iter().cloned()).stdin(Stdio::null());
        command
    }

    /// Runs `mesh` with these arguments, however it ends.
    pub fn try_args(&self, arguments: &[&str]) -> Output {
        self.output(self.command(arguments).output().unwrap())
    }

    /// The same with one line of arguments, in which single quotes keep words together.
    pub fn try_mesh(&self, line: &str) -> Output {
        self.try_args(&words(line))
    }

    /// Runs `mesh`, which must succeed.
    #[track_caller]
    pub fn mesh(&self, line: &str) -> Output {
        self.try_mesh(line).succeeded()
    }

    /// Runs `mesh` with answers to its questions.
    pub fn answer(&self, line: &str, answers: &str) -> Output {
        self.write(".answers", answers);
        self.output(
            self.command(&words(line))
                .stdin(File::open(self.path().join(".answers")).unwrap())
                .output()
                .unwrap(),
        )
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.mesh(&format!("{line} --json")).stdout).unwrap()
    }

    /// Applies a plan for prod at this execution time.
    #[track_caller]
    pub fn plan(&self, time: &str) -> Output {
        self.mesh(&format!("plan --auto-apply --execution-time '{time}'"))
    }

    #[track_caller]
    pub fn run(&self, time: &str) -> Output {
        self.mesh(&format!("run --execution-time '{time}'"))
    }

    /// Runs any statement, and gives its rows as lines of CSV with no header.
    #[track_caller]
    pub fn sql(&self, statement: &str) -> Vec<String> {
        self.try_args(&["fetchdf", "--csv", statement])
            .succeeded()
            .stdout
            .lines()
            .skip(1)
            .map(String::from)
            .collect()
    }

    /// Starts `mesh` in the background.
    pub fn spawn(&self, line: &str) -> Process {
        self.start(self.command(&words(line)))
    }

    /// Starts any program in the background.
    pub fn start(&self, mut command: Command) -> Process {
        let log = self.path().join(format!(".log-{}", fastrand::u64(..)));
        let file = File::create(&log).unwrap();
        Process { child: command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap(), log }
    }

    fn output(&self, output: std::process::Output) -> Output {
        let text = |bytes: &[u8]| match self.engine {
            Engine::DuckDb => String::from_utf8_lossy(bytes).into_owned(),
            _ => String::from_utf8_lossy(bytes).replace(&self.schema, "$S"),
        };
        Output {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if self.engine != Engine::DuckDb {
            administer(&format!("DROP DATABASE {} WITH (FORCE)", self.schema));
        }
    }
}

/// Runs a statement in the Postgres server's own database.
pub fn administer(statement: &str) -> Output {
    let project = Project::empty();
    project.write(
        "config.yaml",
        &format!(
            "gateways:\n  main:\n    connection: {}\nmodel_defaults:\n  dialect: postgres\n",
            postgres_connection("mesh")
        ),
    );
    project.try_args(&["fetchdf", "--csv", statement])
}

fn words(line: &str) -> Vec<&str> {
    line.split('\'')
        .enumerate()
        .flat_map(|(at, part)| if at % 2 == 1 { vec![part] } else { part.split_whitespace().collect() })
        .collect()
}

impl Output {
    #[track_caller]
    pub fn succeeded(self) -> Output {
        self.exited(0)
    }

    #[track_caller]
    pub fn exited(self, code: i32) -> Output {
        assert_eq!(self.code, code, "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// Either stream must hold this text.
    #[track_caller]
    pub fn says(self, text: &str) -> Output {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no `{text}` in\nstdout:\n{}\nstderr:\n{}",
            self.stdout,
            self.stderr
        );
        self
    }
}

/// A `mesh` in the background, which is killed when this is dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// All that it has written so far, to either stream.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap()).into_owned()
    }

    /// Sends a signal, such as `TERM` or `STOP`.
    pub fn signal(&self, name: &str) {
        assert!(
            Command::new("kill")
                .args([&format!("-{name}"), &self.child.id().to_string()])
                .status()
                .unwrap()
                .success()
        );
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn wait(mut self) -> Output {
        wait_until("mesh ends", || self.has_ended());
        Output {
            code: self.child.wait().unwrap().code().unwrap_or(-1),
            stdout: String::new(),
            stderr: self.log(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
