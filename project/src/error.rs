//! The one error type: a cause, where it is, and what to do about it.

use std::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Displays as `file:line: cause`, then the hint on a line of its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub file: Option<String>,
    pub line: Option<u32>,
    pub cause: String,
    pub hint: Option<String>,
}

impl Error {
    pub fn new(cause: impl fmt::Display) -> Self {
        Self { file: None, line: None, cause: cause.to_string(), hint: None }
    }

    /// Names the file, unless a more precise caller already has.
    pub fn in_file(mut self, file: impl fmt::Display) -> Self {
        self.file.get_or_insert_with(|| file.to_string());
        self
    }

    /// Names the line, unless a more precise caller already has.
    pub fn at_line(mut self, line: u32) -> Self {
        self.line.get_or_insert(line);
        self
    }

    pub fn hint(mut self, hint: impl fmt::Display) -> Self {
        self.hint = Some(hint.to_string());
        self
    }

    /// Hints at the known name that `name` is probably a misspelling of, if there is one.
    pub fn suggest<'a>(self, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let name = name.to_lowercase();
        let nearest = known
            .into_iter()
            .map(|candidate| (strsim::damerau_levenshtein(&name, &candidate.to_lowercase()), candidate))
            .min();
        match nearest {
            Some((distance, candidate)) if distance <= (name.len() / 4).max(2) => {
                self.hint(format!("did you mean `{candidate}`?"))
            }
            _ => self,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{file}:{line}: ")?,
            (Some(file), None) => write!(f, "{file}: ")?,
            (None, Some(line)) => write!(f, "line {line}: ")?,
            (None, None) => {}
        }
        f.write_str(&self.cause)?;
        match &self.hint {
            Some(hint) => write!(f, "\n  hint: {hint}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Error {}

impl From<mesh_sql::Error> for Error {
    fn from(error: mesh_sql::Error) -> Self {
        Error::new(error)
    }
}

impl From<mesh_time::Error> for Error {
    fn from(error: mesh_time::Error) -> Self {
        Error::new(error.cause).hint(error.hint)
    }
}

impl From<mesh_python::Error> for Error {
    fn from(error: mesh_python::Error) -> Self {
        Error { file: error.file, line: error.line, cause: error.cause, hint: error.hint }
    }
}
