use mesh_coordinator::report::{Span, status};
use mesh_coordinator::{Result, RunRequest};
use mesh_time::{Range, RangeSet};
use serde_json::json;

use crate::context::Context;
use crate::dates::Dates;
use crate::output::{cell, print, print_json, table};

#[derive(clap::Args)]
pub struct Args {
    /// The environment; prod unless the config says otherwise
    environment: Option<String>,
    #[command(flatten)]
    dates: Dates,
    #[arg(long, visible_alias = "model", value_name = "SELECTOR")]
    select_model: Vec<String>,
    /// Do not ask signals which intervals are ready
    #[arg(long)]
    no_signals: bool,
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let times = args.dates.parse()?;
    let (mut session, environment) = context.session_in(args.environment.as_deref())?;
    let mut models = status(session.refresh().await?, &environment, times.execution_time, 1)?.models;
    if !args.select_model.is_empty() {
        let selected = session.select(&environment, &args.select_model).await?;
        models.retain(|model| selected.contains(&model.model));
    }
    let request = RunRequest { environment, execution_time: times.execution_time, ..RunRequest::default() };
    let withheld = if args.no_signals { Default::default() } else { session.due(&request).await?.withheld };
    let checked = models.into_iter().map(|model| {
        let missing: RangeSet = model
            .missing
            .iter()
            .map(|span| Range::new(span.start.0, span.end.0).intersect(times.range()))
            .collect();
        let held = withheld.iter().find(|(table, _)| session.ledger().subject(**table) == model.model);
        let ready = held.map_or(missing.clone(), |(_, held)| missing.minus(held));
        (model.model, missing, ready)
    });
    if args.json {
        let spans = |set: RangeSet| set.iter().map(Span::from).collect::<Vec<_>>();
        let all = checked.map(|(model, missing, ready)| json!({ "model": model, "missing": spans(missing), "ready": spans(ready) }));
        print_json(&all.collect::<Vec<_>>());
        return Ok(());
    }
    print(table(
        &["model", "missing", "ready"],
        checked.map(|(model, missing, ready)| vec![cell(&model), missing.to_string(), ready.to_string()]),
    ));
    Ok(())
}
