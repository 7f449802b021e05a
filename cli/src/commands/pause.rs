use mesh_coordinator::{Result, Session};
use mesh_state::Selection;
use serde_json::json;

use crate::context::Context;
use crate::output::{print, print_json};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("subject").args(["job", "model"]).required(true))]
pub struct Args {
    #[command(flatten)]
    subject: Subject,
}

/// A job or a model.
#[derive(clap::Args)]
pub struct Subject {
    /// The job, as `mesh jobs` lists it, or a model's name
    job: Option<String>,
    #[arg(long, conflicts_with = "job")]
    model: Option<String>,
    #[arg(long)]
    pub json: bool,
}

impl Subject {
    pub async fn selection(&self, session: &mut Session) -> Result<Selection> {
        session.refresh().await?;
        Ok(
            match (
                self.job.as_ref().and_then(|job| job.parse().ok()),
                self.job.as_ref().or(self.model.as_ref()),
            ) {
                (Some(job), _) => Selection::Job(job),
                (None, Some(model)) => Selection::Model(session.model_name(model)?),
                (None, None) => Selection::All,
            },
        )
    }
}

pub async fn run(Args { subject }: Args, context: &Context) -> Result<()> {
    let mut session = context.session()?;
    let selection = subject.selection(&mut session).await?;
    session.pause(&selection).await?;
    let name = subject.job.or(subject.model).unwrap_or_default();
    match subject.json {
        true => print_json(&json!({ "paused": name })),
        false => print(format!("Paused. Running batches finish; `mesh resume {name}` goes on.")),
    }
    Ok(())
}
