//! The SQL dialects, and how each quotes names and values.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Error;

/// A SQL dialect. It also names the engine that speaks it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    DuckDb,
    Postgres,
    Trino,
    Spark,
}

impl Dialect {
    pub const ALL: [Dialect; 4] = [Dialect::DuckDb, Dialect::Postgres, Dialect::Trino, Dialect::Spark];

    pub fn name(self) -> &'static str {
        match self {
            Dialect::DuckDb => "duckdb",
            Dialect::Postgres => "postgres",
            Dialect::Trino => "trino",
            Dialect::Spark => "spark",
        }
    }

    /// The type of text of any length.
    pub fn text_type(self) -> &'static str {
        if self == Dialect::Spark { "STRING" } else { "VARCHAR" }
    }

    /// `name` as a quoted identifier.
    pub fn ident(self, name: &str) -> String {
        match self {
            Dialect::Spark => format!("`{}`", name.replace('`', "``")),
            _ => format!("\"{}\"", name.replace('"', "\"\"")),
        }
    }

    /// `value` as a string literal.
    pub fn string(self, value: &str) -> String {
        match self {
            // Spark substitutes `${...}` before it parses, even inside a literal.
            Dialect::Spark => {
                format!("'{}'", value.replace('\\', "\\\\").replace('\'', "\\'").replace("${", "$\\{"))
            }
            // An E string means the same whatever `standard_conforming_strings` is.
            Dialect::Postgres if value.contains('\\') => {
                format!("E'{}'", value.replace('\\', "\\\\").replace('\'', "''"))
            }
            _ => format!("'{}'", value.replace('\'', "''")),
        }
    }

    /// The one spelling of an identifier, given without its quotes. Only Postgres tells cases apart.
    pub fn normalize(self, ident: &str, quoted: bool) -> String {
        match self {
            Dialect::Postgres if quoted => ident.to_owned(),
            Dialect::Postgres | Dialect::DuckDb => ident.to_ascii_lowercase(),
            Dialect::Trino | Dialect::Spark => ident.to_lowercase(),
        }
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Dialect {
    type Err = Error;

    fn from_str(text: &str) -> Result<Dialect, Error> {
        let name = text.trim().to_ascii_lowercase();
        let name = if name == "postgresql" { "postgres" } else { &name };
        Dialect::ALL.into_iter().find(|dialect| dialect.name() == name).ok_or_else(|| {
            Error::new(format!("`{text}` is not supported; use duckdb, postgres, trino or spark"))
        })
    }
}
