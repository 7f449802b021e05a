use mesh_coordinator::Result;
use mesh_coordinator::report::{JobReport, events, jobs};
use serde_json::json;

use crate::context::Context;
use crate::output::{cell, print, print_json, table};

#[derive(clap::Args)]
pub struct Args {
    /// Only this job
    id: Option<u64>,
    /// Change how many of the job's batches run at once; 0 lifts its cap
    #[arg(long, requires = "id", value_name = "N")]
    max_concurrency: Option<u32>,
    /// How many past actions to list
    #[arg(long, default_value = "20")]
    limit: usize,
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let mut session = context.session()?;
    if let Some((job, cap)) = args.id.zip(args.max_concurrency) {
        session.limit(job, Some(cap).filter(|cap| *cap > 0)).await?;
    }
    let slots = session.slots();
    let (mut jobs, mut history) =
        (jobs(session.refresh().await?, slots), events(&*session.store(), args.limit).await?);
    jobs.retain(|job| args.id.is_none_or(|id| id == job.id));
    history.retain(|event| args.id.is_none() || args.id == event.job);
    if args.json {
        print_json(&json!({ "jobs": jobs, "history": history }));
        return Ok(());
    }
    print(if jobs.is_empty() { "No job is open.".into() } else { table_of(&jobs) });
    let rows = history.iter().rev().map(|event| {
        vec![
            event.at.to_string(),
            cell(&event.by),
            event.action.clone(),
            event.job.map(|id| id.to_string()).unwrap_or_default(),
            cell(&event.detail),
        ]
    });
    if !history.is_empty() {
        print(format!("\n{}", table(&["when", "who", "action", "job", "detail"], rows)));
    }
    Ok(())
}

pub fn table_of(jobs: &[JobReport]) -> String {
    let row = |job: &JobReport| {
        vec![
            job.id.to_string(),
            job.state.into(),
            job.environment.clone(),
            format!("{}/{}", job.batches_done, job.batches_total),
            job.max_concurrency.map_or(job.running.to_string(), |cap| format!("{} of {cap}", job.running)),
            job.failed.to_string(),
            job.time_left_ms.map(mesh_time::format_duration).unwrap_or_default(),
            cell(&job.by),
            cell(&job.description),
        ]
    };
    table(
        &["job", "state", "environment", "batches", "running", "failed", "time left", "by", "what"],
        jobs.iter().map(row),
    )
}
