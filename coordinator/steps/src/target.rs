//! The table that steps are about, and SQL over its columns.

use mesh_connection::Warehouse;
use mesh_project::Model;
use mesh_proto::{Statement, Step};
use mesh_sql::{Column, Dialect, TableName, significant, tokenize};

use crate::{Error, Result, join};

#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub warehouse: &'a Warehouse,
    pub gateway: &'a str,
    pub model: &'a Model,
    pub table: &'a TableName,
    /// The table's columns, with the engine's types.
    pub columns: &'a [Column],
}

/// A table's name in SQL.
pub(crate) fn name_sql(warehouse: &Warehouse, table: &TableName) -> String {
    qualified(warehouse, table).sql(warehouse.dialect)
}

/// DuckDB finds `shop.orders` ambiguous in a file named `shop`, so there the catalog is spelled out.
pub(crate) fn qualified(warehouse: &Warehouse, table: &TableName) -> TableName {
    let is_ambiguous =
        warehouse.dialect == Dialect::DuckDb && warehouse.catalog.as_ref() == Some(&table.schema);
    let catalog = table.catalog.clone().or_else(|| warehouse.catalog.clone().filter(|_| is_ambiguous));
    TableName { catalog, ..table.clone() }
}

impl Target<'_> {
    pub(crate) fn dialect(&self) -> Dialect {
        self.warehouse.dialect
    }

    pub(crate) fn sql(&self) -> String {
        name_sql(self.warehouse, self.table)
    }

    /// Another table in the same schema.
    pub(crate) fn sibling(&self, name: &str) -> TableName {
        TableName { name: name.to_owned(), ..qualified(self.warehouse, self.table) }
    }

    pub(crate) fn step(&self, label: &str, statements: Vec<Statement>) -> Step {
        Step::new(self.gateway, label, statements)
    }

    pub(crate) fn error(&self, cause: impl std::fmt::Display, hint: &str) -> Error {
        Error(format!("{}: {}: {cause}\n  hint: {hint}", self.model.path, self.model.name))
    }

    /// DuckDB and Spark keep the case of a name, and ignore it.
    pub(crate) fn find(&self, name: &str) -> Option<&Column> {
        let loosely = |column: &&Column| self.dialect().normalize(&column.name, true) == name;
        self.columns.iter().find(|column| column.name == name).or_else(|| self.columns.iter().find(loosely))
    }

    /// The column that a property of the model names.
    pub(crate) fn column(&self, name: &str, property: &str) -> Result<&Column> {
        self.find(name).ok_or_else(|| {
            let hint = format!("its columns are {}", join(self.columns, ", ", |column| column.name.clone()));
            self.error(format!("{property} names `{name}`, which the model does not have"), &hint)
        })
    }

    /// The column that is the whole of `expression`, if it is one.
    pub(crate) fn bare_column(&self, expression: &str) -> Option<&Column> {
        match tokenize(expression.trim(), self.dialect()).ok()?.as_slice() {
            [token] => self.find(&token.name(self.dialect())?),
            _ => None,
        }
    }

    pub(crate) fn mentions(&self, expression: &str, column: &Column) -> bool {
        let tokens = tokenize(expression, self.dialect()).unwrap_or_default();
        tokens
            .iter()
            .filter_map(|token| token.name(self.dialect()))
            .any(|name| self.find(&name) == Some(column))
    }

    pub(crate) fn ident(&self, column: &Column) -> String {
        self.dialect().ident(&column.name)
    }

    pub(crate) fn names(&self) -> String {
        join(self.columns, ", ", |column| self.ident(column))
    }

    pub(crate) fn names_in(&self, alias: &str) -> String {
        join(self.columns, ", ", |column| format!("{alias}.{}", self.ident(column)))
    }

    /// All rows of `relation`, which has the table's columns.
    pub(crate) fn select(&self, relation: &str) -> String {
        format!("SELECT {} FROM {relation}", self.names())
    }

    pub(crate) fn insert(&self, table: &str, rows: &str) -> String {
        format!("INSERT INTO {table} ({})\n{rows}", self.names())
    }

    /// `expression`, with the table's columns in it read from `alias`.
    pub(crate) fn qualify(&self, expression: &str, alias: &str) -> String {
        let Ok(words) = significant(expression, self.dialect()) else { return expression.to_owned() };
        let mut sql = expression.to_owned();
        for (index, word) in words.iter().enumerate().rev() {
            let is_type_or_field = index > 0 && words[index - 1].is_any(&[".", "::", "as"]);
            let is_call = words.get(index + 1).is_some_and(|next| next.is("("));
            if !is_type_or_field
                && !is_call
                && word.name(self.dialect()).is_some_and(|name| self.find(&name).is_some())
            {
                sql.insert_str(word.start, &format!("{alias}."));
            }
        }
        if words.len() > 1 { format!("({sql})") } else { sql }
    }
}
