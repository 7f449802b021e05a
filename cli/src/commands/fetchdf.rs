use mesh_coordinator::Result;

use crate::context::Context;
use crate::output::RowFormat;

#[derive(clap::Args)]
pub struct Args {
    /// The statement, in the engine's dialect
    sql: String,
    #[command(flatten)]
    format: RowFormat,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let config = std::sync::Arc::new(context.config()?);
    if let Ok(mesh_connection::Connection::DuckDb(duckdb)) = config.connection(config.gateway())
        && duckdb.file().is_some_and(|file| !file.exists())
    {
        // Opening it would create it, and hide from state that it had gone missing.
        context.session()?.refresh().await?;
    }
    let rows = mesh_coordinator::fetch(&config, &context.dial(&config, &context.workers)?, &args.sql).await?;
    args.format.print(rows).await
}
