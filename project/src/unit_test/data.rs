//! The rows that a test gives or expects, and those rows as SQL.

use std::collections::BTreeMap;

use mesh_sql::{Column, Dialect};
use serde_json::{Map, Value};

use super::UnitTest;
use crate::columns::UNKNOWN;
use crate::seed::{CsvSettings, Table};
use crate::{Error, Result, files, macros, syntax, yaml};

const KEYS: [&str; 7] = ["rows", "query", "columns", "partial", "format", "path", "csv_settings"];

/// Column names are in lower case.
pub(super) type Row = Map<String, Value>;

#[derive(Default)]
pub(super) struct Data {
    pub rows: Vec<Row>,
    /// In place of `rows`, in the test engine's dialect.
    pub query: Option<String>,
    pub columns: Vec<Column>,
    pub partial: bool,
}

/// A test file may use `{{ var('name') }}`.
pub(super) fn with_variables(text: &str, variables: &BTreeMap<String, Value>) -> Result<String> {
    if !text.contains("{{") || !text.contains("var(") {
        return Ok(text.to_owned());
    }
    let (mut jinja, variables) = (macros::jinja_environment(), variables.clone());
    jinja.add_function("var", move |name: &str, default: Option<minijinja::Value>| {
        variables.get(&name.to_lowercase()).map(|value| minijinja::value::Serde(value).into()).or(default)
    });
    jinja.render_str(text, minijinja::Value::from(())).map_err(|error| macros::jinja_error(&error))
}

impl Data {
    /// A list of rows, or a map that says where they are.
    pub fn read(value: &Value, test: &UnitTest) -> Result<Data> {
        let Some(map) = value.as_object() else { return Ok(Data { rows: rows(value)?, ..Data::default() }) };
        if let Some(key) = map.keys().find(|key| !KEYS.contains(&key.as_str())) {
            return Err(Error::new(format!("`{key}` is not a way to give rows"))
                .hint("list them under `rows:`")
                .suggest(key, KEYS));
        }
        let file = map.get("path").map(|path| files::read(&test.root.join(yaml::plain(path)))).transpose()?;
        let query = map.get("query").map(|sql| yaml::plain(sql).trim().trim_end_matches(';').to_owned());
        let rows =
            match (map.get("format").and_then(Value::as_str).unwrap_or("yaml"), file, map.get("rows")) {
                (_, None, None) if query.is_some() => Vec::new(),
                _ if query.is_some() => return Err(Error::new("give either `query` or rows, not both")),
                (_, None, None) => {
                    return Err(Error::new("there is no `rows`, `path` or `query`")
                        .hint("for no rows, write `rows: []`"));
                }
                ("csv", Some(text), _) => csv_rows(&text, &value["csv_settings"])?,
                ("csv", None, Some(text)) => csv_rows(&yaml::plain(text), &value["csv_settings"])?,
                ("yaml", Some(text), _) => {
                    yaml::parse(&text).and_then(|file| rows(file.get("rows").unwrap_or(&file)))?
                }
                ("yaml", None, Some(listed)) => rows(listed)?,
                (other, ..) => return Err(Error::new(format!("the format is yaml or csv, not `{other}`"))),
            };
        let columns = value["columns"].as_object().into_iter().flatten();
        let columns = columns
            .map(|(name, data_type)| Column::new(name.to_lowercase(), yaml::plain(data_type)))
            .collect();
        Ok(Data { rows, query, columns, partial: value["partial"] == true })
    }

    /// The names that any row has, in the order in which they first appear.
    pub fn names(&self) -> Vec<String> {
        let names: indexmap::IndexSet<&String> = self.rows.iter().flat_map(Row::keys).collect();
        names.into_iter().cloned().collect()
    }

    /// The table's columns. A type comes from the test, or else from the model, or else from the values.
    pub fn typed(&self, known: Vec<Column>, test: &UnitTest, dialect: Dialect) -> Vec<Column> {
        let mut columns = known;
        let untyped = self.names().into_iter().map(|name| Column::new(name, UNKNOWN));
        for column in self.columns.iter().cloned().chain(untyped) {
            match columns.iter_mut().find(|known| known.name.to_lowercase() == column.name) {
                Some(known) if column.data_type != UNKNOWN => known.data_type = column.data_type,
                Some(_) => {}
                None => columns.push(column),
            }
        }
        for column in columns.iter_mut().filter(|column| column.data_type == UNKNOWN) {
            let name = column.name.to_lowercase();
            let values: Vec<&Value> =
                self.rows.iter().filter_map(|row| row.get(&name)).filter(|value| !value.is_null()).collect();
            let inferred = infer(&values, |text| test.text.contains(&format!("{name}: {text}")));
            column.data_type = inferred
                .and_then(|name| mesh_sql::translate_type(name, Dialect::DuckDb, dialect).ok())
                .unwrap_or(UNKNOWN.into());
        }
        columns
    }
}

fn rows(value: &Value) -> Result<Vec<Row>> {
    let malformed = || {
        Error::new("rows must be a list of maps")
            .hint("write each as `- column: value`, or add `format: csv`")
    };
    let row = |row: &Value| {
        Ok(row
            .as_object()
            .ok_or_else(malformed)?
            .iter()
            .map(|(name, cell)| (name.to_lowercase(), cell.clone()))
            .collect())
    };
    value.as_array().ok_or_else(malformed)?.iter().map(row).collect()
}

fn csv_rows(text: &str, settings: &Value) -> Result<Vec<Row>> {
    let mut csv = CsvSettings::default();
    for (name, value) in settings.as_object().into_iter().flatten() {
        csv.set(name, &yaml::plain(value))?;
    }
    let mut table = Table::open(text, &csv)?;
    let names: Vec<String> = table.names().map(str::to_lowercase).collect();
    let names: Vec<_> =
        names.into_iter().map(|name| table.position(&name).map(|at| (name, at))).collect::<Result<_>>()?;
    let mut rows = Vec::new();
    while let Some(row) = table.next_row()? {
        rows.push(names.iter().map(|(name, at)| (name.clone(), scalar(row.cell(*at)))).collect());
    }
    Ok(rows)
}

/// Text as the number or boolean that it spells, where that loses nothing.
pub(super) fn scalar(text: &str) -> Value {
    match serde_json::from_str::<Value>(&text.to_lowercase()) {
        _ if text.is_empty() => Value::Null,
        Ok(Value::Bool(value)) => value.into(),
        Ok(Value::Number(number)) if number.is_i64() || text.len() <= 16 || number.to_string() == text => {
            number.into()
        }
        _ => text.into(),
    }
}

/// `is_bare` tells whether YAML had the text without quotes, as it does a date.
fn infer(values: &[&Value], is_bare: impl Fn(&str) -> bool) -> Option<&'static str> {
    let all = |test: &dyn Fn(&Value) -> bool| values.iter().all(|value| test(value));
    let is_time = |value: &Value| {
        value.as_str().is_some_and(|text| text.len() >= 10 && text.parse::<jiff::civil::DateTime>().is_ok())
    };
    let first = values.first()?;
    Some(match first {
        _ if all(&Value::is_boolean) => "BOOLEAN",
        _ if all(&|value| value.as_i64().is_some_and(|number| i32::try_from(number).is_ok())) => "INT",
        _ if all(&Value::is_i64) => "BIGINT",
        _ if all(&Value::is_number) => "DOUBLE",
        Value::String(text) if all(&is_time) && is_bare(text) => {
            if all(&|value| yaml::plain(value).len() == 10) { "DATE" } else { "TIMESTAMP" }
        }
        Value::Array(_) | Value::Object(_) => return None,
        _ => "TEXT",
    })
}

/// A query that gives the rows, with NULL where one lacks a column.
pub(super) fn literal_rows(columns: &[Column], rows: &[Row], dialect: Dialect) -> String {
    let cell = |row: &Row, column: &Column| {
        let value = row.get(&column.name.to_lowercase()).unwrap_or(&Value::Null);
        let is_nested = value.is_array() || value.is_object();
        let as_text = column.data_type.to_lowercase().starts_with("json") || !(is_nested || value.is_null());
        match column.data_type.as_str() {
            UNKNOWN => literal(value, dialect),
            data_type if as_text && !value.is_null() => {
                format!("CAST({} AS {data_type})", dialect.string(&yaml::plain(value)))
            }
            data_type => format!("CAST({} AS {data_type})", literal(value, dialect)),
        }
    };
    let tuple = |row: &Row| {
        format!("({})", columns.iter().map(|column| cell(row, column)).collect::<Vec<_>>().join(", "))
    };
    let names: Vec<String> = columns.iter().map(|column| dialect.ident(&column.name)).collect();
    let (tuples, filter) = match rows {
        [] => (tuple(&Row::new()), " WHERE FALSE"),
        _ => (rows.iter().map(tuple).collect::<Vec<_>>().join(", "), ""),
    };
    format!("SELECT * FROM (VALUES {tuples}) AS given({}){filter}", names.join(", "))
}

/// Lists are arrays, and maps are structs.
fn literal(value: &Value, dialect: Dialect) -> String {
    let list = |items: Vec<String>| items.join(", ");
    match value {
        Value::Array(items) => {
            let items = list(items.iter().map(|item| literal(item, dialect)).collect());
            if dialect == Dialect::Spark { format!("ARRAY({items})") } else { format!("ARRAY[{items}]") }
        }
        Value::Object(map) => {
            let fields = |sign: &str| {
                list(
                    map.iter()
                        .map(|(key, item)| {
                            format!("{}{sign} {}", dialect.string(key), literal(item, dialect))
                        })
                        .collect(),
                )
            };
            match dialect {
                Dialect::DuckDb => format!("{{{}}}", fields(":")),
                Dialect::Spark => format!("NAMED_STRUCT({})", fields(",")),
                _ => format!("ROW({})", list(map.values().map(|item| literal(item, dialect)).collect())),
            }
        }
        _ => syntax::literal(value, dialect),
    }
}
