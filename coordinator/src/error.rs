use mesh_proto::{CallError, FailureClass};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each variant has an exit code of its own.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// A wrong model, setting, date or flag. Nothing was changed.
    #[error("{0}")]
    Usage(String),
    /// Work failed or was left undone.
    #[error("{0}")]
    Failed(String),
    /// The only failures are blocking audits.
    #[error("{0}")]
    Audit(String),
    /// Workers, the engine or the state database gave no answer.
    #[error("{0}")]
    Unreachable(String),
    /// Another plan won.
    #[error("{0}")]
    Outdated(String),
    #[error("interrupted: the work stays owed\n  hint: `mesh resume` or the next `mesh run` finishes it")]
    Interrupted,
}

impl From<mesh_state::Error> for Error {
    fn from(error: mesh_state::Error) -> Self {
        let message = error.to_string();
        match error {
            mesh_state::Error::Unreachable(_) | mesh_state::Error::Database(_) => Error::Unreachable(message),
            mesh_state::Error::Outdated(_) => Error::Outdated(message),
            mesh_state::Error::Refused(_) => Error::Usage(message),
            mesh_state::Error::TooNew(_) | mesh_state::Error::Corrupt(_) => Error::Failed(message),
        }
    }
}

impl From<mesh_project::Error> for Error {
    fn from(error: mesh_project::Error) -> Self {
        Error::Usage(error.to_string())
    }
}

impl From<mesh_time::Error> for Error {
    fn from(error: mesh_time::Error) -> Self {
        Error::Usage(error.to_string())
    }
}

impl From<mesh_sql::Error> for Error {
    fn from(error: mesh_sql::Error) -> Self {
        Error::Usage(error.to_string())
    }
}

impl From<mesh_steps::Error> for Error {
    fn from(error: mesh_steps::Error) -> Self {
        Error::Usage(error.to_string())
    }
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Engine(failure) if failure.class == FailureClass::EngineDown => {
                Error::Unreachable(format!(
                    "the engine is unreachable: {failure}\n  hint: check `connection`, and that the engine is up"
                ))
            }
            CallError::Engine(failure) => Error::Failed(failure.to_string()),
            // The worker has said what to do.
            CallError::Refused(ref why) if why.contains("hint:") => Error::Unreachable(error.to_string()),
            other => {
                Error::Unreachable(format!("{other}\n  hint: `mesh workers` shows which workers answer"))
            }
        }
    }
}
