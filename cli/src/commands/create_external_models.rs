use std::sync::Arc;

use mesh_coordinator::{Error, Result};
use mesh_project::{Project, external};
use mesh_proto::{CallError, FailureClass};

use crate::context::Context;
use crate::output::{count, print};

#[derive(clap::Args)]
pub struct Args {
    /// Fail if a table cannot be described, rather than leave it out
    #[arg(long)]
    strict: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let config = Arc::new(context.config()?);
    let project = Project::load(&config)?;
    let warehouse = config.warehouse(config.gateway())?;
    let worker = context.dial(&config, &context.workers)?.any().await?;
    for root in &config.roots {
        let mut described = Vec::new();
        for table in external::tables(&project, root) {
            match worker
                .describe(config.gateway(), &[], &format!("SELECT * FROM {}", table.sql(warehouse.dialect)))
                .await
            {
                Ok(description) => described.push((table, description.columns)),
                Err(CallError::Engine(failure)) if failure.class != FailureClass::EngineDown => {
                    let message = format!("cannot describe {table}: {failure}");
                    if args.strict {
                        return Err(Error::Failed(message));
                    }
                    tracing::warn!("{message}");
                }
                Err(error) => return Err(error.into()),
            }
        }
        let path = external::write(root, &described, warehouse.dialect, warehouse.catalog.as_deref())?;
        let shown = path.strip_prefix(&config.root).unwrap_or(&path).display();
        print(format!("Described {} in {shown}.", count(described.len(), "table", "tables")));
    }
    Ok(())
}
