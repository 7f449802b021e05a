//! A seed's rows on their way to a worker.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringBuilder};
use arrow::error::ArrowError;
use mesh_project::{Model, seed};
use mesh_proto::Upload;

/// A batch is full at either of these.
const BATCH_ROWS: usize = 8_192;
const BATCH_BYTES: usize = 1 << 20;

/// Columns of text. Reading stays only a few batches ahead of the worker.
pub fn upload(model: Arc<Model>, text: seed::Pieces<'static>) -> Upload {
    let (sender, mut receiver) = tokio::sync::mpsc::channel(2);
    tokio::task::spawn_blocking(move || {
        if let Err(error) = send_batches(&model, text, |batch| sender.blocking_send(Ok(batch)).is_ok()) {
            _ = sender.blocking_send(Err(error));
        }
    });
    Box::pin(futures::stream::poll_fn(move |context| receiver.poll_recv(context)))
}

/// Stops early when `send` gives false.
fn send_batches(
    model: &Model,
    text: seed::Pieces,
    send: impl Fn(RecordBatch) -> bool,
) -> Result<(), ArrowError> {
    let failure = |error: mesh_project::Error| ArrowError::CsvError(error.to_string());
    let mut rows = seed::Rows::open(model, text).map_err(failure)?;
    let names: Vec<String> = seed::columns(model).into_iter().map(|column| column.name).collect();
    loop {
        let mut columns: Vec<_> = names.iter().map(|_| StringBuilder::new()).collect();
        let (mut count, mut bytes, mut has_more) = (0, 0, true);
        while has_more && count < BATCH_ROWS && bytes < BATCH_BYTES {
            let read = rows.read(|index, cell| {
                bytes += cell.as_deref().map_or(0, str::len);
                columns[index].append_option(cell);
            });
            (has_more, count) = (read.map_err(failure)?, count + 1);
        }
        let arrays = columns.iter_mut().map(|column| Arc::new(column.finish()) as ArrayRef);
        let fields = names.iter().zip(arrays).map(|(name, array)| (name, array, true));
        if !(send(RecordBatch::try_from_iter_with_nullable(fields)?) && has_more) {
            return Ok(());
        }
    }
}
