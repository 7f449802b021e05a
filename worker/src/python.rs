//! The rows of a Python model, from a child process.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field};
use arrow::error::ArrowError;
use futures::{StreamExt, TryStreamExt};
use mesh_proto::rows::to_text;
use mesh_proto::{Batches, CallError, Failure, Upload};
use mesh_python::{Killer, pool};
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use crate::gateway::Gateway;

/// Whichever end takes the killer first decides: the stream kills the child, and the model keeps it.
#[derive(Clone)]
struct KillOnDrop(Arc<Mutex<Option<Killer>>>);

impl KillOnDrop {
    fn disarm(&self) -> Option<Killer> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.disarm().map(|killer| killer.kill());
    }
}

/// Batches of text columns. Python waits while one is unread, and is killed if the stream is dropped early.
pub(crate) fn rows(call: &str, gateway: Arc<Gateway>) -> Upload {
    let call = serde_json::from_str(call).map_err(failure);
    let start = async move {
        let call: Value = call?;
        let mut host = tokio::task::spawn_blocking(pool::take).await.map_err(failure)?.map_err(failure)?;
        let guard = KillOnDrop(Arc::new(Mutex::new(Some(host.killer()))));
        let own_guard = guard.clone();
        let (sender, receiver) = mpsc::channel(1);
        let runtime = Handle::current();
        tokio::task::spawn_blocking(move || {
            let mut open = futures::stream::empty().boxed();
            let mut answer = |question: &str, about: Value| match (question, about) {
                ("stream" | "more", sql) => runtime
                    .block_on(async {
                        if let Some(sql) = sql.as_str() {
                            open = gateway.clone().fetch(sql).await?;
                        }
                        next_part(&mut open).await
                    })
                    .map_err(|error| error.to_string()),
                ("rows", columns) => sender
                    .blocking_send(batch(columns))
                    .map(|()| Value::Null)
                    .map_err(|_| "the batch was stopped".into()),
                (_, sql) => runtime
                    .block_on(fetch(&gateway, sql.as_str().unwrap_or_default()))
                    .map_err(|error| error.to_string()),
            };
            match host.call_without_timeout(&call, &mut answer) {
                Ok(_) if own_guard.disarm().is_some() => pool::put_back(host),
                Ok(_) => {}
                // Nobody listens if the step has ended already.
                Err(error) => drop(sender.blocking_send(Err(failure(error)))),
            }
        });
        Ok::<_, ArrowError>(ReceiverStream::new(receiver).inspect(move |_| {
            let _held = &guard;
        }))
    };
    futures::stream::once(start).try_flatten().boxed()
}

fn failure(error: impl std::error::Error + Send + Sync + 'static) -> ArrowError {
    ArrowError::ExternalError(Box::new(error))
}

fn batch(columns: Value) -> Result<RecordBatch, ArrowError> {
    let array = |cells: &Value| -> ArrayRef {
        Arc::new(cells.as_array().into_iter().flatten().map(Value::as_str).collect::<StringArray>())
    };
    let columns = columns.as_array().into_iter().flatten().enumerate();
    RecordBatch::try_from_iter(columns.map(|(position, cells)| (position.to_string(), array(cells))))
}

/// It runs beside the step, on another connection, and so sees only committed rows.
async fn fetch(gateway: &Arc<Gateway>, sql: &str) -> Result<Value, CallError> {
    let mut batches = gateway.clone().fetch(sql).await?;
    let (mut columns, mut rows) = (Vec::new(), Vec::new());
    while let Some(batch) = batches.try_next().await? {
        columns = columns_of(&batch);
        rows.extend(to_text(&batch).map_err(Failure::from)?.into_iter().map(Value::from));
    }
    Ok(Value::from_iter([("columns", columns), ("rows", rows)]))
}

/// One batch of a query that the model gave in place of rows.
async fn next_part(batches: &mut Batches) -> Result<Value, CallError> {
    let Some(batch) = batches.try_next().await? else { return Ok(json!({"columns": [], "rows": []})) };
    Ok(json!({"columns": columns_of(&batch), "rows": to_text(&batch).map_err(Failure::from)?, "more": true}))
}

fn columns_of(batch: &RecordBatch) -> Vec<Value> {
    let fields = batch.schema_ref().fields().iter();
    fields.map(|field| json!({"name": field.name(), "data_type": sql_type(field)})).collect()
}

/// Close enough for Python to tell how to read the text.
fn sql_type(field: &Field) -> &str {
    match field.data_type() {
        _ if let Some(named) = field.metadata().get("sql_type") => named,
        data_type if data_type.is_integer() => "bigint",
        // It is what DuckDB's sums of integers arrive as.
        DataType::Decimal128(38, 0) => "hugeint",
        data_type if data_type.is_floating() => "double",
        data_type if data_type.is_numeric() => "decimal",
        data_type if data_type.is_nested() => "nested",
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => {
            "blob"
        }
        DataType::Boolean => "boolean",
        DataType::Date32 | DataType::Date64 => "date",
        DataType::Timestamp(_, None) => "timestamp",
        DataType::Timestamp(_, Some(_)) => "timestamptz",
        _ => "text",
    }
}
