use mesh_coordinator::Result;
use mesh_coordinator::report::{BatchReport, batches};

use crate::context::Context;
use crate::output::{cell, print, print_json, table};

#[derive(clap::Args)]
pub struct Args {
    /// Only those that wait for `retry` or `resolve`
    #[arg(long)]
    failed: bool,
    #[arg(long)]
    model: Option<String>,
    /// How many finished batches to list, the latest ones
    #[arg(long, default_value = "100")]
    limit: usize,
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let mut session = context.session()?;
    session.refresh().await?;
    let model = args.model.map(|name| session.model_name(&name)).transpose()?;
    let batches =
        batches(session.ledger(), &*session.store(), model.as_deref(), args.failed, args.limit).await?;
    match (args.json, batches.is_empty()) {
        (true, _) => print_json(&batches),
        (false, true) => print(if args.failed { "No batch has failed." } else { "No batches." }),
        (false, false) => print(table_of(&batches)),
    }
    Ok(())
}

pub fn table_of(batches: &[BatchReport]) -> String {
    let row = |batch: &BatchReport| {
        let error = batch.error.as_deref().and_then(|error| error.lines().next()).unwrap_or_default();
        vec![
            batch.id.to_string(),
            cell(&batch.model),
            batch.what(),
            format!("{:?}", batch.state).to_lowercase(),
            batch.attempts.to_string(),
            batch.took_ms.map(mesh_time::format_duration).unwrap_or_default(),
            batch.worker.clone().unwrap_or_default(),
            cell(batch.query_id.as_deref().unwrap_or_default()),
            console::truncate_str(&cell(error), 120, "…").into_owned(),
        ]
    };
    table(
        &["batch", "model", "range", "state", "attempts", "took", "worker", "query", "error"],
        batches.iter().map(row),
    )
}
