//! A query's rows on stdout: as a table, CSV or JSON.

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use futures::TryStreamExt;
use mesh_coordinator::{Error, Result};
use mesh_proto::Batches;
use mesh_proto::rows::to_text;

use crate::output::{print, text_table};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    #[default]
    Table,
    Csv,
    Json,
}

#[derive(Clone, clap::Args)]
pub struct RowFormat {
    /// How rows are written
    #[arg(long, default_value = "table")]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with_all = ["format", "csv"])]
    json: bool,
    /// The same as --format csv
    #[arg(long, conflicts_with = "format")]
    csv: bool,
}

impl RowFormat {
    /// CSV and JSON are written as the rows arrive, so any number fits in memory.
    pub async fn print(&self, mut batches: Batches) -> Result<()> {
        let format = if self.json {
            Format::Json
        } else if self.csv {
            Format::Csv
        } else {
            self.format
        };
        let (mut names, mut held, mut written) = (None, Vec::new(), 0);
        while let Some(batch) = batches.try_next().await? {
            let first = names.is_none();
            let names: &Vec<String> = names.get_or_insert_with(|| {
                batch.schema().fields().iter().map(|field| field.name().clone()).collect()
            });
            let rows = to_text(&batch).map_err(|error| Error::Failed(error.to_string()))?;
            let mut out = std::io::BufWriter::new(std::io::stdout().lock());
            let result = match format {
                Format::Table => {
                    held.extend(rows);
                    Ok(())
                }
                Format::Csv => write_csv(&mut out, first.then_some(names), &rows),
                Format::Json => write_json(&mut out, &batch, &rows, &mut written),
            };
            match result.and_then(|()| out.flush()) {
                Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => return Ok(()),
                result => result.map_err(|error| Error::Failed(format!("cannot write the rows: {error}")))?,
            }
        }
        match (format, names) {
            (Format::Table, Some(names)) => print(text_table(&names, &held)),
            (Format::Json, _) => print(if written == 0 { "[]" } else { "\n]" }),
            _ => {}
        }
        Ok(())
    }
}

/// As in Postgres's COPY, NULL is an empty field, and the empty string is `""`.
fn write_csv(
    out: &mut impl Write,
    header: Option<&Vec<String>>,
    rows: &[Vec<Option<String>>],
) -> std::io::Result<()> {
    let header = header.map(|names| names.iter().cloned().map(Some).collect());
    for row in header.iter().chain(rows) {
        for (at, value) in row.iter().enumerate() {
            out.write_all(if at == 0 { b"" } else { b"," })?;
            match value {
                Some(text) if text.is_empty() || text.contains([',', '"', '\n', '\r']) => {
                    write!(out, "\"{}\"", text.replace('"', "\"\""))?
                }
                plain => out.write_all(plain.as_deref().unwrap_or_default().as_bytes())?,
            }
        }
        writeln!(out)?;
    }
    Ok(())
}

/// Numbers keep every digit, since they are copied as text and never pass through a float.
fn write_json(
    out: &mut impl Write,
    batch: &RecordBatch,
    rows: &[Vec<Option<String>>],
    written: &mut usize,
) -> std::io::Result<()> {
    let schema = batch.schema();
    for row in rows {
        write!(out, "{}\n  {{", if *written == 0 { "[" } else { "," })?;
        for (at, (field, value)) in schema.fields().iter().zip(row).enumerate() {
            write!(
                out,
                "{}{}: ",
                if at == 0 { "" } else { ", " },
                serde_json::Value::from(field.name().as_str())
            )?;
            let plain = field.data_type().is_numeric() || *field.data_type() == DataType::Boolean;
            match value {
                Some(text) if plain && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() => {
                    write!(out, "{text}")?
                }
                value => serde_json::to_writer(&mut *out, value)?,
            }
        }
        write!(out, "}}")?;
        *written += 1;
    }
    Ok(())
}
