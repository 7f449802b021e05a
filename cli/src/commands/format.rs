use std::path::PathBuf;

use mesh_coordinator::{Error, Result};

use crate::context::Context;
use crate::output::{count, print};

#[derive(clap::Args)]
pub struct Args {
    /// Only these files or folders
    files: Vec<PathBuf>,
    /// Change nothing, and fail if a file would change
    #[arg(long)]
    check: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let config = context.config()?;
    let changes = mesh_project::format::changes(&config, &args.files)?;
    for change in &changes {
        if !args.check {
            change.write()?;
        }
        print(change.path.strip_prefix(&config.root).unwrap_or(&change.path).display());
    }
    let files = count(changes.len(), "file", "files");
    match changes.len() {
        0 => print("Every file is formatted."),
        _ if args.check => {
            return Err(Error::Failed(format!("{files} would change\n  hint: run `mesh format`")));
        }
        _ => print(format!("Formatted {files}.")),
    }
    Ok(())
}
