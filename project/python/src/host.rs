//! One child, and the conversation with it: a JSON document a line, in each direction.
//!
//! While it works on a request the child may ask questions, as `{"ask", "about"}`. Each gets a
//! `{"value"}` or an `{"error"}`, and so does the request in the end.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::Error;

/// Answers the child's questions. An `Err` is raised in the user's code.
pub type Answers<'a> = &'a mut dyn FnMut(&str, Value) -> Result<Value, String>;

/// How long a macro, a signal or an import may go without a word, unless `MESH_PYTHON_TIMEOUT` says.
const PATIENCE: Duration = Duration::from_secs(600);

macro_rules! packages {
    ($($path:literal),* $(,)?) => { [$(($path, include_str!(concat!("../packages/", $path)))),*] };
}

const BOOT: &str = include_str!("../packages/mesh_host/boot.py");
const SOURCES: &[(&str, &str)] = &packages![
    "mesh_host/__init__.py",
    "mesh_host/calls.py",
    "mesh_host/channel.py",
    "mesh_host/coerce.py",
    "mesh_host/discover.py",
    "mesh_host/fetch.py",
    "mesh_host/frames.py",
    "mesh_host/importer.py",
    "mesh_host/reach.py",
    "mesh_host/registry.py",
    "mesh_host/serve.py",
    "mesh_host/text.py",
    "sqlmesh/__init__.py",
    "sqlmesh/core/__init__.py",
    "sqlmesh/core/config.py",
    "sqlmesh/core/context.py",
    "sqlmesh/core/macros.py",
    "sqlmesh/core/materialization.py",
    "sqlmesh/core/model.py",
    "sqlmesh/core/signal.py",
    "sqlmesh/utils/__init__.py",
    "sqlmesh/utils/date.py",
    "sqlmesh/utils/errors.py",
    "sqlmesh/utils/pydantic.py"
];

pub struct Host {
    child: Killer,
    input: ChildStdin,
    lines: Receiver<String>,
    patience: Duration,
}

/// Ends the child from any thread.
#[derive(Clone)]
pub struct Killer(Arc<Mutex<Child>>);

#[derive(Deserialize)]
struct Message {
    ask: Option<String>,
    #[serde(default, alias = "about")]
    value: Value,
    error: Option<Error>,
}

impl Killer {
    fn child(&self) -> MutexGuard<'_, Child> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Says how the child ended, which may have been before this.
    pub fn kill(&self) -> String {
        let mut child = self.child();
        child
            .kill()
            .and_then(|()| child.wait())
            .map_or_else(|error| error.to_string(), |status| status.to_string())
    }
}

impl Host {
    /// Starts `MESH_PYTHON`, or else the `python3` on the path.
    pub fn start() -> Result<Host, Error> {
        let program = std::env::var("MESH_PYTHON").unwrap_or_else(|_| "python3".into());
        let unstartable = |error: std::io::Error| Error {
            cause: format!("the project has Python code, and `{program}` cannot be started: {error}"),
            hint: Some("activate the project's environment, or set MESH_PYTHON to its interpreter".into()),
            ..Error::default()
        };
        let mut command = Command::new(&program);
        command.args(["-B", "-c", BOOT]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().map_err(unstartable)?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("both pipes were asked for");
        let (sender, lines) = sync_channel(0);
        let read = move || {
            BufReader::new(output).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        };
        let seconds = std::env::var("MESH_PYTHON_TIMEOUT").ok().and_then(|text| text.parse().ok());
        let patience = seconds.map_or(PATIENCE, Duration::from_secs);
        let mut host = Host { child: Killer(Arc::new(Mutex::new(child))), input, lines, patience };
        std::thread::Builder::new().name("python".into()).spawn(read).map_err(unstartable)?;
        host.send(
            &SOURCES
                .iter()
                .map(|(path, source)| (path.to_string(), json!(source)))
                .collect::<Map<_, _>>()
                .into(),
        )?;
        host.receive(patience)?;
        Ok(host)
    }

    pub fn killer(&self) -> Killer {
        self.child.clone()
    }

    pub(crate) fn is_alive(&self) -> bool {
        matches!(self.child.child().try_wait(), Ok(None))
    }

    pub fn call(&mut self, request: &Value, answers: Answers) -> Result<Value, Error> {
        self.converse(request, answers, self.patience)
    }

    /// For a model, whose time is bounded by its step's timeout instead.
    pub fn call_without_timeout(&mut self, request: &Value, answers: Answers) -> Result<Value, Error> {
        self.converse(request, answers, Duration::MAX)
    }

    fn converse(&mut self, request: &Value, answers: Answers, patience: Duration) -> Result<Value, Error> {
        self.send(request)?;
        loop {
            let message = self.receive(patience)?;
            let Some(question) = message.ask else { return message.error.map_or(Ok(message.value), Err) };
            self.send(&match answers(&question, message.value) {
                Ok(value) => json!({"value": value}),
                Err(cause) => json!({"error": cause}),
            })?;
        }
    }

    fn send(&mut self, message: &Value) -> Result<(), Error> {
        self.input.write_all(format!("{message}\n").as_bytes()).map_err(|_| self.ended())
    }

    fn receive(&mut self, patience: Duration) -> Result<Message, Error> {
        loop {
            match self.lines.recv_timeout(patience) {
                Ok(line) if let Ok(message) = serde_json::from_str(&line) => return Ok(message),
                // Whatever a wrapper script or a site hook printed before the host took over.
                Ok(line) => eprintln!("{line}"),
                Err(RecvTimeoutError::Disconnected) => return Err(self.ended()),
                Err(RecvTimeoutError::Timeout) => {
                    self.child.kill();
                    return Err(Error {
                        cause: format!("Python gave no answer in {} seconds", patience.as_secs()),
                        hint: Some("look for an endless loop, or raise MESH_PYTHON_TIMEOUT".into()),
                        ..Error::default()
                    });
                }
            }
        }
    }

    fn ended(&self) -> Error {
        Error {
            cause: format!("Python ended before it answered ({})", self.child.kill()),
            hint: Some(
                "it may have run out of memory or crashed in an extension; anything it printed is in the log"
                    .into(),
            ),
            ..Error::default()
        }
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.child.kill();
    }
}
