use std::error::Error;
use std::fmt;

use serde::{Deserialize, Serialize};

/// Why a call to a worker gave no result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum CallError {
    /// It is full or draining. This costs no attempt.
    #[error("the worker has no free slot")]
    Busy,
    /// The call or its reply was lost, so it may have taken effect.
    #[error("the worker is unreachable: {0}")]
    Unreachable(String),
    /// A wrong token, a step that it does not understand, or a gateway that it lacks.
    #[error("the worker refused the call: {0}")]
    Refused(String),
    /// It never prepared the step, has restarted, or has dropped or forgotten it.
    #[error("the worker does not know the step")]
    UnknownStep,
    #[error(transparent)]
    Engine(#[from] Failure),
}

/// An engine's error.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub class: FailureClass,
    pub message: String,
    pub query_id: Option<String>,
    /// True only if the step wrote nothing and never will. Otherwise it must be settled.
    pub settled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureClass {
    /// It would fail again: bad SQL, bad data, no permission.
    Permanent,
    /// It may well pass next time: a commit conflict, a deadlock, a full queue.
    Passing,
    /// Its worker stopped it, to drain or to settle it.
    Cancelled,
    /// The engine could not be reached, or is restarting.
    EngineDown,
    /// A table or view that it names does not exist.
    MissingTable,
}

impl Failure {
    /// A failure that is not known to be settled.
    pub fn new(class: FailureClass, message: impl Into<String>) -> Failure {
        Failure { class, message: message.into(), query_id: None, settled: false }
    }

    pub fn permanent(message: impl Into<String>) -> Failure {
        Failure::new(FailureClass::Permanent, message)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.query_id.iter().try_for_each(|id| write!(f, " (query {id})"))
    }
}

impl Error for Failure {}

/// An error with its causes. Network libraries keep the useful part in the innermost.
pub fn causes(error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |&error| error.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
