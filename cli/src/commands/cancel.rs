use mesh_coordinator::Result;
use serde_json::json;

use super::pause::Subject;
use crate::context::Context;
use crate::output::{print, print_json};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("subject").args(["job", "model"]).required(true))]
pub struct Args {
    #[command(flatten)]
    subject: Subject,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let mut session = context.session()?;
    let selection = args.subject.selection(&mut session).await?;
    let (cancelled, remainders) = session.cancel(&selection).await?;
    if let Err(error) = session.await_stop(cancelled[0]).await {
        session.warn(&format!("its statements may still run, until the next run stops them: {error}"));
    }
    if args.subject.json {
        print_json(&json!({ "cancelled": cancelled, "remainders": remainders }));
        return Ok(());
    }
    cancelled.iter().for_each(|job| {
        print(format!("Job {job} is cancelled. Ranges that it had not begun keep their rows."))
    });
    for job in remainders {
        print(format!(
            "Children still owe the ranges that it rewrote, as job {job}: `mesh resume {job}` or the next run computes them."
        ));
    }
    Ok(())
}
