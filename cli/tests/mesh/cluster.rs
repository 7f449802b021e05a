//! Worker processes, and proxies through which a test can cut or tap their connections.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use tempfile::TempDir;

use crate::harness::{Engine, Process, Project, port, repository, wait_until};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Request,
    Reply,
}

/// Sees each piece of traffic. If it returns false, the piece is lost and every connection is cut.
type Tap = Box<dyn FnMut(Direction, &str) -> bool + Send>;

/// Forwards a port on loopback to another.
#[derive(Clone)]
pub struct Proxy(Arc<Forwarding>);

struct Forwarding {
    port: u16,
    target: AtomicU16,
    open: Mutex<Vec<TcpStream>>,
    tap: Mutex<Tap>,
}

impl Proxy {
    pub fn to(target: u16) -> Proxy {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Proxy(Arc::new(Forwarding {
            port: listener.local_addr().unwrap().port(),
            target: target.into(),
            open: Mutex::default(),
            tap: Mutex::new(Box::new(|_, _| true)),
        }));
        let own = proxy.clone();
        thread::spawn(move || listener.incoming().flatten().for_each(|client| own.connect(client)));
        proxy
    }

    /// Puts a proxy between the project's workers and its engine, which listens on `target`.
    pub fn before_engine(project: &mut Project, target: u16) -> Proxy {
        let proxy = Proxy::to(target);
        let (key, value) = match project.engine {
            Engine::Spark => ("REMOTE", format!("sc://127.0.0.1:{}", proxy.port())),
            _ => ("PORT", proxy.port().to_string()),
        };
        project.set(&format!("SQLMESH__GATEWAYS__MAIN__CONNECTION__{key}"), &value);
        proxy
    }

    pub fn port(&self) -> u16 {
        self.0.port
    }

    pub fn tap(&self, tap: impl FnMut(Direction, &str) -> bool + Send + 'static) {
        *self.0.tap.lock().unwrap() = Box::new(tap);
    }

    /// Breaks the connections that are open. New ones work.
    pub fn cut(&self) {
        for stream in self.0.open.lock().unwrap().drain(..) {
            _ = stream.shutdown(Shutdown::Both);
        }
    }

    /// Port 0 turns new connections away.
    pub fn point_at(&self, target: u16) {
        self.0.target.store(target, Ordering::SeqCst);
    }

    fn connect(&self, client: TcpStream) {
        let target = self.0.target.load(Ordering::SeqCst);
        let Some(server) = (target != 0).then(|| TcpStream::connect(("127.0.0.1", target)).ok()).flatten()
        else {
            return;
        };
        for (from, to, direction) in
            [(&client, &server, Direction::Request), (&server, &client, Direction::Reply)]
        {
            let (proxy, from, to) = (self.clone(), from.try_clone().unwrap(), to.try_clone().unwrap());
            _ = to.set_nodelay(true);
            thread::spawn(move || proxy.forward(from, to, direction));
        }
        let mut open = self.0.open.lock().unwrap();
        open.retain(|stream| stream.peer_addr().is_ok());
        open.extend([client, server]);
    }

    fn forward(&self, mut from: TcpStream, mut to: TcpStream, direction: Direction) {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if !(self.0.tap.lock().unwrap())(direction, &String::from_utf8_lossy(&buffer[..length])) {
                return self.cut();
            }
            if to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        _ = to.shutdown(Shutdown::Both);
    }
}

pub fn engine_port(engine: Engine) -> u16 {
    port(match engine {
        Engine::DuckDb | Engine::Postgres => "POSTGRES",
        Engine::Iceberg | Engine::Hive => "TRINO",
        Engine::Spark => "SPARK",
    })
}

/// A worker process. Coordinators reach it through a proxy, whose address outlives the process.
pub struct Node {
    pub process: Process,
    pub proxy: Proxy,
    options: String,
}

impl Node {
    pub fn start(project: &Project, options: &str) -> Node {
        let (process, port) = start_worker(project, options);
        Node { process, proxy: Proxy::to(port), options: options.to_owned() }
    }

    pub fn many(project: &Project, count: usize, options: &str) -> Vec<Node> {
        (0..count).map(|_| Node::start(project, options)).collect()
    }

    /// Sends a signal that ends the worker, and waits until it has.
    pub fn end(&mut self, signal: &str) {
        self.process.signal(signal);
        wait_until("the worker ends", || self.process.has_ended());
        self.proxy.point_at(0);
    }

    pub fn restart(&mut self, project: &Project, signal: &str) {
        self.end(signal);
        self.revive(project);
    }

    /// Starts a new worker in place of one that has ended.
    pub fn revive(&mut self, project: &Project) {
        let (process, port) = start_worker(project, &self.options);
        self.process = process;
        self.proxy.point_at(port);
    }
}

fn start_worker(project: &Project, options: &str) -> (Process, u16) {
    let mut process = project.spawn(&format!("worker --listen 127.0.0.1:0 {options}"));
    let port_in = |log: String| log.split_once("listening on 127.0.0.1:")?.1.split_once(' ')?.0.parse().ok();
    wait_until("the worker listens", || process.has_ended() || port_in(process.log()).is_some());
    let port = port_in(process.log()).unwrap_or_else(|| panic!("the worker ended:\n{}", process.log()));
    (process, port)
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A Postgres server of a test's own, with the database `mesh`.
pub struct PrivatePostgres {
    folder: TempDir,
    options: String,
    pub port: u16,
}

impl PrivatePostgres {
    pub fn new(folder: TempDir, options: &str) -> PrivatePostgres {
        let postgres = PrivatePostgres { folder, options: options.to_owned(), port: free_port() };
        postgres.start();
        postgres
    }

    pub fn crash_and_recover(&self) {
        assert!(self.control("stop", &["immediate"]));
        self.start();
    }

    fn start(&self) {
        wait_until("Postgres starts", || self.control("start", &[&self.port.to_string(), &self.options]));
    }

    fn control(&self, action: &str, arguments: &[&str]) -> bool {
        let mut command = Command::new(repository().join("scripts/services"));
        command.args(["private-postgres", action]).arg(self.folder.path()).args(arguments);
        command.output().unwrap().status.success()
    }
}

impl Drop for PrivatePostgres {
    fn drop(&mut self) {
        self.control("stop", &["immediate"]);
    }
}

/// The option that sends a command's work to these workers.
pub fn via(nodes: &[Node]) -> String {
    let addresses: Vec<String> =
        nodes.iter().map(|node| format!("127.0.0.1:{}", node.proxy.port())).collect();
    format!("--workers {}", addresses.join(","))
}

impl Engine {
    pub fn text_type(self) -> &'static str {
        if self == Engine::Spark { "string" } else { "varchar" }
    }
}

impl Project {
    /// Creates the table `$S_raw.name` from a query, in place of any that is there.
    pub fn source(&self, name: &str, query: &str) {
        let format = if self.engine == Engine::Spark { " USING parquet" } else { "" };
        self.sql("CREATE SCHEMA IF NOT EXISTS $S_raw");
        self.sql(&format!("DROP TABLE IF EXISTS $S_raw.{name}"));
        self.sql(&format!("CREATE TABLE $S_raw.{name}{format} AS {query}"));
    }

    /// Waits until a query gives `true`.
    pub fn until(&self, condition: &str) {
        wait_until(condition, || self.sql(&format!("SELECT {condition}")) == ["true"]);
    }
}

/// The most of these spans that hold at one time. Each is a line of CSV: its start, and its end.
pub fn most_at_once(spans: &[String]) -> usize {
    let bounds = |line: &String| line.split(',').map(|time| time.parse().unwrap()).collect::<Vec<f64>>();
    let spans: Vec<_> = spans.iter().map(bounds).collect();
    let holding = |time: f64| spans.iter().filter(|span| span[0] <= time && time < span[1]).count();
    spans.iter().map(|span| holding(span[0])).max().unwrap_or(0)
}

/// Makes a module with a test for each engine, from a function of an engine.
macro_rules! on_engines {
    ($test:ident: $($name:ident = $engine:ident),+) => {
        mod $test {
            $(#[test]
            fn $name() {
                super::$test(crate::harness::Engine::$engine);
            })+
        }
    };
    ($test:ident) => {
        on_engines!($test: duckdb = DuckDb, postgres = Postgres, iceberg = Iceberg, hive = Hive, spark = Spark);
    };
}
pub(crate) use on_engines;
