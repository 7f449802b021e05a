use mesh_coordinator::Result;
use mesh_state::Selection;

use crate::context::Context;
use crate::output::print_conclusion;

#[derive(clap::Args)]
pub struct Args {
    /// The batch; with no argument, all that failed
    id: Option<u64>,
    /// This model's failed batches
    #[arg(long, conflicts_with = "id")]
    model: Option<String>,
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let mut session = context.session()?;
    session.refresh().await?;
    let selection = match (args.id, args.model) {
        (Some(id), _) => Selection::Batch(id),
        (None, Some(name)) => Selection::Model(session.model_name(&name)?),
        (None, None) => Selection::All,
    };
    print_conclusion(&session.retry(&selection).await?, args.json, "No batch has failed.");
    Ok(())
}
