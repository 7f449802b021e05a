use std::fs::File;
use std::io::BufWriter;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use mesh_coordinator::{Error, Result};
use mesh_project::Project;
use mesh_state::Backup;

use crate::context::Context;
use crate::output::{confirm, count, print};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write the whole state to a file
    Export {
        #[arg(short, long, value_name = "FILE")]
        output_file: PathBuf,
        /// Has no effect: an export never asks
        #[arg(long, hide = true)]
        no_confirm: bool,
    },
    /// Restore such a file, or take over what `sqlmesh state export` wrote
    Import {
        #[arg(short, long, value_name = "FILE")]
        input_file: PathBuf,
        /// Do not ask first
        #[arg(long)]
        no_confirm: bool,
    },
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let mut session = context.session()?;
    let in_file =
        |path: &PathBuf, error: &dyn std::fmt::Display| Error::Usage(format!("{}: {error}", path.display()));
    match args.action {
        Action::Export { output_file, .. } => {
            let backup = session.state().export().await?;
            write(&backup, &output_file).map_err(|error| in_file(&output_file, &error))?;
            print(format!("Wrote {}.", output_file.display()));
        }
        Action::Import { input_file, no_confirm } => {
            let file = std::fs::read_to_string(&input_file).map_err(|error| in_file(&input_file, &error))?;
            let text = file.trim_start_matches('\u{feff}');
            let ours = serde_json::from_str::<Kind>(text)
                .map_err(|error| in_file(&input_file, &error))?
                .mesh_state_format
                .is_some();
            let question =
                if ours { "Replace the state in" } else { "Take over SQLMesh's environments into" };
            if !no_confirm && !confirm(&format!("{question} {}?", session.state_address()?)) {
                return Err(Error::Usage(
                    "nothing was imported\n  hint: answer y, or pass --no-confirm".into(),
                ));
            }
            if ours {
                let (backup, by) = (
                    serde_json::from_str(text).map_err(|error| in_file(&input_file, &error))?,
                    session.by.clone(),
                );
                drop(file);
                session.state().import(backup, fastrand::u64(1..1 << 53), &by).await?;
                print("Restored. Run `mesh plan`, to point the views at the tables that the backup knows.");
                return Ok(());
            }
            let export = serde_json::from_str(text).map_err(|error| in_file(&input_file, &error))?;
            let taken = session.take_over(&Project::load(&session.config)?, &export).await?;
            taken.environments.iter().for_each(|(name, models)| {
                print(format!("Took over '{name}', with {}.", count(*models, "model", "models")))
            });
            taken.left_out.iter().for_each(|(name, why)| {
                session.warn(&format!("'{name}' was left out, and `mesh plan {name}` builds it again: {why}"))
            });
        }
    }
    Ok(())
}

fn write(backup: &Backup, path: &Path) -> std::io::Result<()> {
    // A failed write must not destroy the last backup.
    let partial = path.with_added_extension("partial");
    // It holds samples of rows, and handles that can stop statements.
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
    let mut buffer = BufWriter::with_capacity(1 << 20, file);
    serde_json::to_writer_pretty(&mut buffer, backup)?;
    buffer.into_inner()?.sync_all()?;
    std::fs::rename(&partial, path)
}

/// Tells a backup of ours from SQLMesh's export.
#[derive(serde::Deserialize)]
struct Kind {
    mesh_state_format: Option<i64>,
}
