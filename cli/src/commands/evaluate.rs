use mesh_coordinator::Result;

use super::render::Target;
use crate::context::Context;
use crate::row_format::RowFormat;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// The most rows to print
    #[arg(long, default_value = "1000")]
    limit: u64,
    #[command(flatten)]
    format: RowFormat,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let (mut session, project, model, at, range) = args.target.open(context)?;
    args.format.print(session.evaluate(&project, &model, &at, range, args.limit).await?).await
}
