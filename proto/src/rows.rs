//! Rows as text, for the small results that a coordinator reads.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use futures::TryStreamExt;

use crate::{Batches, CallError, Failure};

/// `None` is SQL's NULL.
pub type TextRows = Vec<Vec<Option<String>>>;

/// Dates and times in the forms that SQL casts read.
pub const SQL_FORMATS: FormatOptions<'static> = FormatOptions::new()
    .with_datetime_format(Some("%Y-%m-%d %H:%M:%S%.f"))
    .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
    .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f%:z"));

pub fn to_text(batch: &RecordBatch) -> Result<TextRows, ArrowError> {
    let mut rows = vec![Vec::with_capacity(batch.num_columns()); batch.num_rows()];
    for column in batch.columns() {
        let formatter = ArrayFormatter::try_new(column, &SQL_FORMATS)?;
        let nulls = column.logical_nulls();
        for (index, row) in rows.iter_mut().enumerate() {
            let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(index));
            row.push(is_valid.then(|| formatter.value(index).try_to_string()).transpose()?);
        }
    }
    Ok(rows)
}

/// A batch whose columns are all text.
pub fn from_text(
    names: impl IntoIterator<Item = impl Into<String>>,
    rows: &[Vec<Option<String>>],
) -> Result<RecordBatch, ArrowError> {
    let fields: Vec<Field> = names.into_iter().map(|name| Field::new(name, DataType::Utf8, true)).collect();
    let column = |index: usize| -> ArrayRef {
        Arc::new(rows.iter().map(|row| row.get(index).and_then(Option::as_deref)).collect::<StringArray>())
    };
    let columns = (0..fields.len()).map(column).collect();
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)
}

/// Reads a whole result.
pub async fn collect_text(mut batches: Batches) -> Result<TextRows, CallError> {
    let mut rows = Vec::new();
    while let Some(batch) = batches.try_next().await? {
        rows.extend(to_text(&batch).map_err(Failure::from)?);
    }
    Ok(rows)
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Failure {
        Failure::permanent(error.to_string())
    }
}
