//! The child process that runs a project's Python.
//!
//! The child needs only what the user's code imports. Our own `sqlmesh` package and the
//! `mesh_host` that serves requests are in `packages/`; they are compiled into the binary and sent
//! down the child's standard input, so nothing is written to disk. Start with `host.rs`.

mod host;
pub mod pool;

use std::fmt;

use serde::Deserialize;
use serde_json::Value;

pub use host::{Answers, Host, Killer};

/// A failure in the user's code, with their traceback, or of the child itself.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Error {
    pub cause: String,
    pub hint: Option<String>,
    /// The innermost place in the user's own files.
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let (Some(file), Some(line)) = (&self.file, self.line) {
            write!(f, "{file}:{line}: ")?;
        }
        f.write_str(&self.cause)?;
        self.hint.iter().try_for_each(|hint| write!(f, "\n  hint: {hint}"))
    }
}

impl std::error::Error for Error {}

/// Runs a request in an idle child, or in a new one.
pub fn call(request: &Value, answers: Answers) -> Result<Value, Error> {
    let mut host = pool::take()?;
    let result = host.call(request, answers);
    pool::put_back(host);
    result
}

/// For requests during which Python has nothing to ask.
pub fn no_answers(question: &str, _: Value) -> Result<Value, String> {
    Err(format!("`{question}` is not available at this stage"))
}
