//! What went wrong in a piece of SQL, and where.

pub type Result<T> = std::result::Result<T, Error>;

/// Displays as its cause alone: only the caller knows which file the SQL came from.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub message: String,
    /// The byte in the SQL at which the trouble starts.
    pub offset: Option<usize>,
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Error {
        Error { message: message.into(), offset: None }
    }

    pub(crate) fn at(offset: usize, message: impl Into<String>) -> Error {
        Error { message: message.into(), offset: Some(offset) }
    }

    /// The line of `sql` that the error points at, counted from 1.
    pub fn line(&self, sql: &str) -> usize {
        1 + sql.bytes().take(self.offset.unwrap_or(0)).filter(|&byte| byte == b'\n').count()
    }
}
