use mesh_coordinator::Result;

use crate::context::Context;
use crate::row_format::RowFormat;

#[derive(clap::Args)]
pub struct Args {
    /// The statement, in the engine's dialect
    sql: String,
    #[command(flatten)]
    format: RowFormat,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let config = std::sync::Arc::new(context.config()?);
    let rows = mesh_coordinator::fetch(&config, &context.workers_alone(&config).await?, &args.sql).await?;
    args.format.print(rows).await
}
