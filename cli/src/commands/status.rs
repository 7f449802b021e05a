use console::style;
use mesh_coordinator::Result;
use mesh_coordinator::report::{Condition, ModelStatus, status};
use mesh_time::format_duration;

use crate::context::Context;
use crate::dates::date;
use crate::output::{cell, count, print, print_json, table};

/// In a larger project, models that are up to date are only counted.
const LISTED: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    /// The environment; prod unless the config says otherwise
    environment: Option<String>,
    /// The time to take for now
    #[arg(long, value_name = "TIME")]
    execution_time: Option<String>,
    /// List every model, also in a large project
    #[arg(long)]
    all: bool,
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let now = date("--execution-time", &args.execution_time, mesh_time::now(), mesh_time::parse_time)?;
    let (mut session, environment) = context.session_in(args.environment.as_deref())?;
    let slots = session.slots();
    let mut status =
        status(session.refresh().await?, &environment, now.unwrap_or_else(mesh_time::now), slots)?;
    if args.json {
        print_json(&status);
        return Ok(());
    }
    if !status.jobs.is_empty() {
        print(format!("{}\n", super::jobs::table_of(&status.jobs)));
    }
    for batches in [&status.running, &status.failed].into_iter().filter(|batches| !batches.is_empty()) {
        print(format!("{}\n", super::batches::table_of(&batches[..batches.len().min(LISTED)])));
    }
    let all = status.models.len();
    status.models.retain(|model| args.all || all <= LISTED || model.state != Condition::Ok);
    status.models.sort_by(|a, b| (a.state, &a.model).cmp(&(b.state, &b.model)));
    if !status.models.is_empty() {
        print(table(&["model", "state", "covers", "calendar", "detail"], status.models.iter().map(row)));
        print(style("calendar: # done  > running  o owed  x failed  . missing").dim());
    }
    if status.models.len() < all {
        print(format!(
            "{} up to date; --all lists them.",
            count(all - status.models.len(), "model is", "models are")
        ));
    }
    if status.failed.iter().any(|batch| batch.state == mesh_coordinator::report::Stage::Unsettled) {
        print("\n`mesh logs ID` shows why a batch is unsettled, and `mesh resolve ID` settles it.");
    } else if !status.failed.is_empty() {
        print("\n`mesh logs ID` shows why a batch failed, and `mesh retry` runs all failed ones again.");
    }
    Ok(())
}

fn row(model: &ModelStatus) -> Vec<String> {
    let state = match model.state {
        Condition::Failed => style("failed").red(),
        Condition::Paused => style("paused").yellow(),
        Condition::Running => style("running").cyan(),
        Condition::Waiting => style("waiting").yellow(),
        Condition::Queued => style("queued"),
        Condition::Late => style("late").yellow(),
        Condition::Ok => style("ok").green(),
    };
    let details = [
        (model.batches_left > 0).then(|| format!("{} left", count(model.batches_left, "batch", "batches"))),
        (!model.waiting_on.is_empty()).then(|| format!("waits for {}", model.waiting_on.join(", "))),
        (model.lag_ms > 0 && model.batches_left == 0)
            .then(|| format!("{} behind", format_duration(model.lag_ms))),
    ];
    let covers = model.covers.map(|range| range.to_string()).unwrap_or_default();
    vec![
        cell(&model.model),
        state.to_string(),
        covers,
        model.calendar.clone(),
        cell(&details.into_iter().flatten().collect::<Vec<_>>().join("; ")),
    ]
}
