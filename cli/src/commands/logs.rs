use console::style;
use mesh_coordinator::Result;
use mesh_coordinator::report::{describe_work, logs};
use mesh_time::format_duration;

use crate::context::Context;
use crate::output::{finding, indent, print, print_json, printable};

#[derive(clap::Args)]
pub struct Args {
    /// The batch, as `mesh batches` lists it
    id: u64,
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let attempts = logs(&*context.session()?.store(), args.id).await?;
    if args.json {
        print_json(&attempts);
        return Ok(());
    }
    for log in attempts {
        let took = log.took_ms.map(|took| format!(" after {}", format_duration(took))).unwrap_or_default();
        print(
            style(format!(
                "{} {}, attempt {}: {}{took}",
                log.model,
                describe_work(log.work, log.range),
                log.attempt,
                log.outcome
            ))
            .bold(),
        );
        print(format!("  started {}, with the execution time {}", log.started_at, log.execution_time));
        for step in log.steps {
            let facts = [
                step.took_ms.map(format_duration),
                step.worker.map(|w| format!("worker {w}")),
                step.query_id.map(|id| format!("query {id}")),
            ];
            let facts: Vec<String> = facts.into_iter().flatten().collect();
            print(format!(
                "  {} ({})",
                style(&step.label).cyan(),
                if facts.is_empty() { "not finished".into() } else { facts.join(", ") }
            ));
            print(indent(&printable(&step.sql), 4));
            step.audits.iter().for_each(|found| print(indent(&finding(found), 2)));
        }
        log.error
            .iter()
            .for_each(|error| print(indent(&format!("{} {}", style("error:").red(), printable(error)), 2)));
        print("");
    }
    Ok(())
}
