//! The `mesh` binary: arguments in, text out. The work is done by [`mesh_coordinator::Session`].
//! Data goes to stdout, and progress and errors to stderr. Start at `commands/mod.rs`.

mod commands;
mod context;
mod dates;
mod output;
mod progress;
mod row_format;
mod row_source;
mod ui;
mod webhook;

use std::process::ExitCode;

use clap::Parser;
use mesh_coordinator::Error;

use crate::context::{Context, LogFormat};

/// It replaces `malloc` too, where DuckDB spends a fifth of its time on small batches.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs SQLMesh and dbt projects, on one machine or across a cluster.
#[derive(Parser)]
#[command(name = "mesh", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten)]
    context: Context,
}

fn main() -> ExitCode {
    let Cli { command, context } = Cli::parse();
    let filter = tracing_subscriber::EnvFilter::try_from_env("MESH_LOG")
        .unwrap_or_else(|_| "warn,mesh=info,sqlx=off".into());
    let logs =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_target(false);
    match context.log_format {
        LogFormat::Text => logs.with_ansi(console::colors_enabled_stderr()).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
    // A coordinator only passes messages, which costs least on one thread.
    let mut runtime = match command.coordinates() {
        true => tokio::runtime::Builder::new_current_thread(),
        false => tokio::runtime::Builder::new_multi_thread(),
    };
    let runtime = runtime.enable_all().build().expect("the process can start threads");
    let result = runtime.block_on(command.run(&context));
    runtime.block_on(context.close());
    runtime.shutdown_background();
    let Err(error) = result else { return ExitCode::SUCCESS };
    match context.log_format {
        LogFormat::Text => eprintln!(
            "{} {}",
            console::style("error:").for_stderr().red().bold(),
            output::printable(&error.to_string())
        ),
        LogFormat::Json => tracing::error!("{error}"),
    }
    ExitCode::from(match error {
        Error::Failed(_) => 1,
        Error::Usage(_) => 2,
        Error::Audit(_) => 3,
        Error::Unreachable(_) => 4,
        Error::Outdated(_) => 5,
        Error::Interrupted => 130,
    })
}
