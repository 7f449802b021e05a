use std::time::Duration;

use mesh_coordinator::{Result, RunRequest};

use super::plan::Pace;
use crate::context::{Context, duration};
use crate::dates::Dates;
use crate::output::print_conclusion;

#[derive(clap::Args)]
pub struct Args {
    /// The environment; prod unless the config says otherwise
    environment: Option<String>,
    #[command(flatten)]
    dates: Dates,
    /// Compute this model's range again, and what its descendants made of it
    #[arg(long, value_name = "SELECTOR", conflicts_with = "select_model")]
    model: Vec<String>,
    #[command(flatten)]
    pace: Pace,
    /// Fill gaps only in these models and their ancestors
    #[arg(long, value_name = "SELECTOR")]
    select_model: Vec<String>,
    /// Load up to now, and not only to the last cron tick
    #[arg(long)]
    ignore_cron: bool,
    /// After this long, start nothing more, and leave the rest owed
    #[arg(long, env = "MESH_MAX_DURATION", value_parser = duration, value_name = "TIME")]
    max_duration: Option<Duration>,
    /// Do not clean up afterwards
    #[arg(long)]
    skip_janitor: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let times = args.dates.parse()?;
    let (mut session, environment) = context.session_in(args.environment.as_deref())?;
    if let Some(limit) = args.max_duration {
        let stop = session.stop().gently.clone();
        tokio::spawn(async move {
            tokio::time::sleep(limit).await;
            stop.cancel();
        });
    }
    let conclusion = if args.model.is_empty() {
        let Args { ignore_cron, select_model: select, skip_janitor, .. } = args;
        let (start, end, execution_time) = (times.start, times.end, times.execution_time);
        session
            .run(&RunRequest { environment, execution_time, start, end, ignore_cron, select, skip_janitor })
            .await?
    } else {
        let request = args.pace.restatement(&mut session, &environment, &args.model, times).await?;
        session.outline_restatement(&request)?.1.iter().for_each(|warning| session.warn(warning));
        let job = session.start_restatement(&request).await?;
        session.finish_job(job, None).await?
    };
    print_conclusion(&conclusion, args.json, "Nothing is due.");
    Ok(())
}
