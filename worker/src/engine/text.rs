//! Rows for engines that send and take them as text.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use mesh_proto::Failure;
use mesh_proto::rows::{TextRows, from_text};
use mesh_sql::{Column, Dialect, TableName};

use super::Result;

/// Trino refuses statements of more than a million characters.
const MAX_VALUES_BYTES: usize = 800_000;

/// Parses the cells whose type Arrow has. The rest stay text. Each field's metadata has its `sql_type`.
pub fn typed_batch(columns: &[Column], rows: &TextRows) -> Result<RecordBatch> {
    let text = from_text(columns.iter().map(|column| &column.name), rows)?;
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let (mut fields, mut arrays) = (Vec::new(), Vec::new());
    for (column, cells) in columns.iter().zip(text.columns()) {
        let data_type = arrow_type(&column.data_type.to_lowercase());
        arrays.push(cast_with_options(cells, &data_type, &strict).map_err(|error| {
            let name = &column.name;
            Failure::permanent(format!("cannot read column `{name}`: {error}\n  hint: cast it to text"))
        })?);
        let metadata = HashMap::from([("sql_type".to_owned(), column.data_type.to_lowercase())]);
        fields.push(Field::new(&column.name, data_type, true).with_metadata(metadata));
    }
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
}

fn arrow_type(sql_type: &str) -> DataType {
    let (name, rest) = sql_type.split_once(['(', ' ']).unwrap_or((sql_type, ""));
    let timestamp = |zoned: bool| DataType::Timestamp(TimeUnit::Microsecond, zoned.then(|| "UTC".into()));
    match name {
        "bool" | "boolean" => DataType::Boolean,
        "int2" | "smallint" | "tinyint" => DataType::Int16,
        "int4" | "integer" => DataType::Int32,
        "int8" | "bigint" => DataType::Int64,
        "float4" | "real" => DataType::Float32,
        "float8" | "double" => DataType::Float64,
        "date" => DataType::Date32,
        "timestamptz" => timestamp(true),
        "timestamp" => timestamp(rest.ends_with("with time zone")),
        "decimal" => decimal_type(rest).unwrap_or(DataType::Utf8),
        _ => DataType::Utf8,
    }
}

fn decimal_type(arguments: &str) -> Option<DataType> {
    let (precision, scale) = arguments.strip_suffix(')')?.split_once(',')?;
    Some(DataType::Decimal128(precision.trim().parse().ok()?, scale.trim().parse().ok()?))
}

/// `INSERT ... VALUES` statements, each of a size that the engine takes. `parse` gives the SQL that
/// turns a text expression into a type.
pub fn insert_statements(
    dialect: Dialect,
    table: &TableName,
    columns: &[Column],
    rows: &TextRows,
    parse: fn(&str, &str) -> String,
) -> Vec<String> {
    let list = |each: &dyn Fn(String, &Column) -> String| {
        columns.iter().map(|column| each(dialect.ident(&column.name), column)).collect::<Vec<_>>().join(", ")
    };
    let names = list(&|name, _| name);
    let parsed = list(&|name, column| parse(&name, &column.data_type));
    let literal =
        |cell: &Option<String>| cell.as_ref().map_or("NULL".to_owned(), |text| dialect.string(text));
    let mut chunks: Vec<String> = Vec::new();
    for row in rows {
        let tuple = format!("({})", row.iter().map(literal).collect::<Vec<_>>().join(","));
        match chunks.last_mut() {
            Some(chunk) if chunk.len() + tuple.len() < MAX_VALUES_BYTES => chunk.extend([",", &tuple]),
            _ => chunks.push(tuple),
        }
    }
    let table = table.sql(dialect);
    let insert = |values| {
        format!("INSERT INTO {table} ({names}) SELECT {parsed} FROM (VALUES {values}) AS t({names})")
    };
    chunks.into_iter().map(insert).collect()
}

/// Whether a type's values are written as JSON when they are text.
pub fn is_nested(sql_type: &str) -> bool {
    ["array", "map", "row", "struct"].iter().any(|name| sql_type.to_lowercase().starts_with(name))
}
