//! The columns that a table gets, and how two lists of them differ.

use mesh_connection::Warehouse;
use mesh_project::{Kind, Model};
use mesh_sql::{Column, Dialect, translate_type};
use regex::Regex;
use serde::{Deserialize, Serialize};
use std::sync::LazyLock;

use crate::format::Format;
use crate::join;

/// A type's name in lower case, without its arguments.
pub(crate) fn base_type(data_type: &str) -> String {
    data_type.split(['(', '<']).next().unwrap_or_default().trim().to_lowercase()
}

pub(crate) fn is_text(data_type: &str) -> bool {
    let names = ["text", "string", "varchar", "character varying", "char", "character", "bpchar"];
    names.contains(&base_type(data_type).as_str()) && !data_type.ends_with(']')
}

/// A query with these columns and no rows.
pub fn empty_rows(dialect: Dialect, columns: &[Column]) -> String {
    let null =
        |column: &Column| format!("CAST(NULL AS {}) AS {}", column.data_type, dialect.ident(&column.name));
    format!("SELECT {} WHERE 1 = 0", join(columns, ", ", null))
}

/// The columns of a model's table, from those of its query as the engine describes them.
pub fn table_columns(model: &Model, warehouse: &Warehouse, query_columns: &[Column]) -> Vec<Column> {
    let dialect = warehouse.dialect;
    let mut columns = query_columns.to_vec();
    if let Kind::Scd2(scd2) = &model.kind {
        let data_type = &scd2.time_data_type;
        let data_type =
            translate_type(data_type, model.dialect, dialect).unwrap_or_else(|_| data_type.clone());
        for name in [&scd2.valid_from, &scd2.valid_to] {
            if !columns.iter().any(|column| dialect.normalize(&column.name, true) == *name) {
                columns.push(Column::new(name, &data_type));
            }
        }
    }
    let is_view = matches!(model.kind, Kind::View { .. } | Kind::Embedded);
    let format = Format::of(warehouse, model, &model.name).ok().filter(|_| !is_view);
    let storable =
        |column: Column| Column { data_type: storable(&column.data_type, dialect, format), ..column };
    columns.into_iter().map(storable).collect()
}

/// The nearest type that the format can store.
fn storable(data_type: &str, dialect: Dialect, format: Option<Format>) -> String {
    /// A type's name counts only where a type ends, since a field of a row may have the same name.
    static TRINO_TYPE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?i)\b(varchar|char|timestamp|time|smallint|tinyint|unknown)(?:\(\d+\))?( with time zone)?([,)]|$)";
        Regex::new(pattern).expect("the pattern is fixed")
    });
    match (dialect, data_type) {
        (Dialect::DuckDb, "\"NULL\"" | "NULL") => return "INTEGER".to_owned(),
        (Dialect::Spark, "void") => return "string".to_owned(),
        (Dialect::Trino, _) => {}
        _ => return data_type.to_owned(),
    }
    let stored = |found: &regex::Captures| {
        let zone = found.get(2).map_or("", |zone| zone.as_str());
        let name = match (found[1].to_lowercase().as_str(), format) {
            ("unknown", _) | ("varchar" | "char", Some(_)) => "varchar",
            ("smallint" | "tinyint", Some(Format::Iceberg)) => "integer",
            ("time", Some(Format::Iceberg)) => "time(6)",
            ("timestamp", Some(Format::Files)) => return format!("timestamp(3){}", &found[3]),
            ("timestamp", Some(Format::Delta)) if !zone.is_empty() => "timestamp(3)",
            ("timestamp", Some(_)) => "timestamp(6)",
            _ => return found[0].to_owned(),
        };
        format!("{name}{zone}{}", &found[3])
    };
    TRINO_TYPE.replace_all(data_type, stored).into_owned()
}

/// `value` as a column's type. The cast neither cuts text short nor rounds a time up into the next range.
pub(crate) fn cast(dialect: Dialect, value: &str, data_type: &str) -> String {
    match dialect {
        Dialect::Postgres if is_text(data_type) => match base_type(data_type).as_str() {
            "char" | "character" => format!("CAST({value} AS bpchar)"),
            unbounded => format!("CAST({value} AS {unbounded})"),
        },
        Dialect::Trino if data_type.starts_with("timestamp(3)") => {
            let exact = data_type.replace("(3)", "(9)");
            format!("CAST(date_trunc('millisecond', CAST({value} AS {exact})) AS {data_type})")
        }
        _ => format!("CAST({value} AS {data_type})"),
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SchemaChange {
    pub added: Vec<Column>,
    pub dropped: Vec<Column>,
    /// Each as it is, and as it will be.
    pub retyped: Vec<(Column, Column)>,
}

impl SchemaChange {
    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.only_adds()
    }

    pub(crate) fn only_adds(&self) -> bool {
        self.dropped.is_empty() && self.retyped.is_empty()
    }

    /// Whether any stored value could be lost.
    pub fn is_destructive(&self) -> bool {
        !self.dropped.is_empty()
            || self.retyped.iter().any(|(from, to)| !widens(&from.data_type, &to.data_type))
    }

    /// `columns` after the change, in the order that the table will have them.
    pub(crate) fn apply(&self, columns: &[Column]) -> Vec<Column> {
        let kept = columns.iter().filter(|column| !self.dropped.contains(column));
        let new_type =
            |column| self.retyped.iter().find(|(from, _)| from == column).map_or(column, |(_, to)| to);
        kept.map(new_type).chain(&self.added).cloned().collect()
    }
}

/// Both lists must have types as the engine spells them.
pub fn schema_change(warehouse: &Warehouse, from: &[Column], to: &[Column]) -> SchemaChange {
    let name = |column: &Column| warehouse.dialect.normalize(&column.name, true);
    let among = |columns: &[Column], column: &Column| {
        columns.iter().find(|other| name(other) == name(column)).cloned()
    };
    let spelling = |column: &Column| {
        let text = column.data_type.to_lowercase().replace(" without time zone", "").replace(' ', "");
        text.replace("timestamptz", "timestampwithtimezone")
    };
    let pairs = from.iter().filter_map(|old| Some((old.clone(), among(to, old)?)));
    SchemaChange {
        added: to.iter().filter(|new| among(from, new).is_none()).cloned().collect(),
        dropped: from.iter().filter(|old| among(to, old).is_none()).cloned().collect(),
        retyped: pairs.filter(|(old, new)| spelling(old) != spelling(new)).collect(),
    }
}

/// Whether `to` holds every value of `from`.
pub(crate) fn widens(from: &str, to: &str) -> bool {
    const LADDERS: [&[&str]; 2] = [
        &["tinyint", "smallint", "int", "integer", "bigint", "hugeint"],
        &["real", "float", "double", "double precision"],
    ];
    let arguments = |data_type: &str| -> Vec<u32> {
        data_type.split(['(', ',', ')']).filter_map(|part| part.trim().parse().ok()).collect()
    };
    let (old, new) = (base_type(from), base_type(to));
    let is_exact = |name: &str| matches!(name, "decimal" | "numeric");
    match (arguments(from).as_slice(), arguments(to).as_slice()) {
        _ if from.ends_with(']') || to.ends_with(']') => false,
        (_, []) if is_text(from) && is_text(to) || is_exact(&old) && new == "numeric" => true,
        ([short], [long]) if is_text(from) && is_text(to) => short <= long,
        ([digits, scale], [new_digits, new_scale]) if is_exact(&old) && is_exact(&new) => {
            scale <= new_scale && digits + new_scale <= new_digits + scale
        }
        _ => LADDERS
            .iter()
            .any(|ladder| ladder.iter().skip_while(|name| **name != old).any(|name| *name == new)),
    }
}
