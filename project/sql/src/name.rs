//! Names of tables and columns.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Dialect, Error, Result, significant};

/// A table's name, in normalized parts. `schema` is empty when the name was written without one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub catalog: Option<String>,
    pub schema: String,
    pub name: String,
}

impl TableName {
    pub fn new(catalog: Option<&str>, schema: &str, name: &str) -> TableName {
        TableName { catalog: catalog.map(str::to_owned), schema: schema.to_owned(), name: name.to_owned() }
    }

    /// Reads `name`, `schema.name` or `catalog.schema.name`, each part quoted or not.
    pub fn parse(text: &str, dialect: Dialect) -> Result<TableName> {
        let invalid = || Error::new(format!("`{text}` is not a table name; write it as schema.table"));
        let tokens = significant(text, dialect).map_err(|_| invalid())?;
        let parts: Option<Vec<String>> = tokens
            .split(|token| token.is("."))
            .map(|part| if let [token] = part { token.name(dialect) } else { None })
            .collect();
        parts.and_then(TableName::from_parts).ok_or_else(invalid)
    }

    /// From one to three parts that are already normalized.
    pub fn from_parts(mut parts: Vec<String>) -> Option<TableName> {
        if parts.len() > 3 || parts.iter().any(String::is_empty) {
            return None;
        }
        let name = parts.pop()?;
        let schema = parts.pop().unwrap_or_default();
        Some(TableName { catalog: parts.pop(), schema, name })
    }

    /// The name without its catalog, if that is the default one.
    pub fn relative_to(mut self, default_catalog: Option<&str>) -> TableName {
        if self.catalog.as_deref() == default_catalog {
            self.catalog = None;
        }
        self
    }

    /// The name with every part quoted.
    pub fn sql(&self, dialect: Dialect) -> String {
        self.parts().map(|part| dialect.ident(part)).collect::<Vec<_>>().join(".")
    }

    /// The quoted name of the schema, with its catalog.
    pub fn schema_sql(&self, dialect: Dialect) -> String {
        match &self.catalog {
            Some(catalog) => format!("{}.{}", dialect.ident(catalog), dialect.ident(&self.schema)),
            None => dialect.ident(&self.schema),
        }
    }

    pub fn parts(&self) -> impl DoubleEndedIterator<Item = &str> {
        let schema = Some(self.schema.as_str()).filter(|schema| !schema.is_empty());
        self.catalog.as_deref().into_iter().chain(schema).chain([self.name.as_str()])
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.parts().collect::<Vec<_>>().join("."))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub data_type: String,
}

impl Column {
    pub fn new(name: impl Into<String>, data_type: impl Into<String>) -> Column {
        Column { name: name.into(), data_type: data_type.into() }
    }
}

/// What stands in for a table that a query names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Relation {
    Table(TableName),
    /// A query, without parentheses.
    Query(String),
}

impl Relation {
    /// SQL that can follow FROM, given an alias.
    pub fn sql(&self, dialect: Dialect) -> String {
        match self {
            Relation::Table(name) => name.sql(dialect),
            // The query may end in a line comment.
            Relation::Query(query) => format!("({query}\n)"),
        }
    }
}
