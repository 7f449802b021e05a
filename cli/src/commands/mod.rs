//! One module for each command, with its `Args` and its `run`.

mod apply;
mod audit;
mod batches;
mod cancel;
mod check_intervals;
mod completions;
mod create_external_models;
mod create_test;
mod dag;
mod diff;
mod environments;
mod evaluate;
mod fetchdf;
mod format;
mod info;
mod init;
mod invalidate;
mod janitor;
mod jobs;
mod lineage;
mod logs;
mod metrics;
mod migrate;
mod pause;
mod plan;
mod render;
mod resolve;
mod resume;
mod retry;
mod run;
mod state;
mod status;
mod table_diff;
mod test;
mod ui;
mod worker;
mod workers;

use mesh_coordinator::Result;

use crate::context::Context;

macro_rules! commands {
    ($($(#[$attribute:meta])* $variant:ident => $module:ident,)*) => {
        #[derive(clap::Subcommand)]
        #[command(rename_all = "snake_case")]
        pub enum Command {
            $($(#[$attribute])* $variant($module::Args),)*
        }

        impl Command {
            pub async fn run(self, context: &Context) -> Result<()> {
                let (name, result) = match self {
                    $(Command::$variant(args) => (stringify!($module), Box::pin($module::run(args, context)).await),)*
                };
                if let (Err(error), "plan" | "apply" | "run" | "retry" | "resume" | "resolve") = (&result, name) {
                    crate::webhook::report(name, error).await;
                }
                result
            }
        }
    };
}

commands! {
    /// Start a project
    Init => init,
    /// Show what the files change in an environment, and apply it
    Plan => plan,
    /// Apply the plan that was last shown
    Apply => apply,
    /// Load the intervals that are due
    Run => run,
    /// Show what is running, failed, late, paused or waiting
    Status => status,
    /// List batches, with their attempts and errors
    Batches => batches,
    /// Show every attempt of a batch: SQL, timings, error and failing rows
    Logs => logs,
    /// Run failed batches again, then what was waiting for them
    Retry => retry,
    /// Settle a batch whose last step may or may not have committed
    Resolve => resolve,
    /// List open jobs and who did what, or change a job's concurrency
    Jobs => jobs,
    /// End a job, and stop its statements
    Cancel => cancel,
    /// Start no more batches of a job or a model
    Pause => pause,
    /// Go on with paused or abandoned work
    Resume => resume,
    /// Serve coordinators, and run their steps on the engine
    Worker => worker,
    /// Ask each worker how it is
    Workers => workers,
    /// List the intervals that are due and not done
    CheckIntervals => check_intervals,
    /// Run a statement, and print its rows
    Fetchdf => fetchdf,
    /// Show how the files differ from an environment
    Diff => diff,
    /// Print a model's SQL as the engine would get it
    Render => render,
    /// Print a model's rows, and write nothing
    Evaluate => evaluate,
    /// Run audits on what the tables hold
    Audit => audit,
    /// Run the unit tests
    Test => test,
    /// Write a unit test from real rows
    CreateTest => create_test,
    /// List the columns of source tables in external_models.yaml
    CreateExternalModels => create_external_models,
    /// Lay out the SQL files
    Format => format,
    /// Compare a model's rows in two environments
    TableDiff => table_diff,
    /// Follow a column to its sources, or to all that is computed from it
    Lineage => lineage,
    /// Write the graph of the models, as Graphviz or as one HTML file
    Dag => dag,
    /// Serve a web page for models, lineage and backfills
    Ui => ui,
    /// List the environments
    Environments => environments,
    /// Let the janitor remove an environment
    Invalidate => invalidate,
    /// Remove expired environments and unused tables
    Janitor => janitor,
    /// Show the project, its connections, and the settings that have no effect
    Info => info,
    /// Create or upgrade the state's schema
    Migrate => migrate,
    /// Back up or restore state, or take over SQLMesh's
    State => state,
    /// Print or serve Prometheus metrics from state
    Metrics => metrics,
    /// Print a shell's completion script
    Completions => completions,
}

impl Command {
    /// It hands out batches, and never blocks.
    pub fn coordinates(&self) -> bool {
        matches!(
            self,
            Command::Plan(_) | Command::Apply(_) | Command::Run(_) | Command::Retry(_) | Command::Resume(_)
        )
    }
}
