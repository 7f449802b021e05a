use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use console::style;
use mesh_connection::Connection;
use mesh_coordinator::{Error, Result};
use mesh_project::unit_test::{Engine, Suite};
use mesh_project::{Config, Project, Rows};
use mesh_proto::rows::collect_text;
use mesh_proto::{CallError, WorkerApi};
use mesh_sql::Dialect;
use mesh_worker::Worker;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use crate::context::Context;
use crate::output::{count, print, printable};

#[derive(clap::Args)]
pub struct Args {
    /// Files or folders of tests, FILE::TEST, or the names of tests or models; all tests with none
    tests: Vec<String>,
    /// Run only the tests whose file or name matches this pattern
    #[arg(short = 'k', long = "match", value_name = "PATTERN")]
    patterns: Vec<String>,
    /// List the tests that pass too
    #[arg(short, long)]
    verbose: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let config = context.config()?;
    let project = Project::load(&config)?;
    let mut suite = Suite::load(&config, &project)?;
    suite.select(&args.tests, &args.patterns)?;
    print(run_suite(&config, &suite, args.verbose).await?.unwrap_or_else(|| "There are no tests.".into()));
    Ok(())
}

/// Runs all the tests, as `plan` does before it looks at state. It writes only to stderr.
pub async fn run_all(config: &Config, project: &Project) -> Result<()> {
    if let Some(summary) = run_suite(config, &Suite::load(config, project)?, false).await? {
        tracing::info!("{summary}");
    }
    Ok(())
}

/// The summary, if there were tests and all of them passed.
async fn run_suite(config: &Config, suite: &Suite<'_>, verbose: bool) -> Result<Option<String>> {
    suite.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let mut by_gateway: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for test in &suite.tests {
        by_gateway.entry(test.gateway.as_deref().unwrap_or(config.gateway())).or_default().push(test);
    }
    let (mut failures, mut engines) = (Vec::new(), Vec::new());
    for (gateway, tests) in by_gateway {
        let (worker, source) = test_engine(config, gateway)?;
        for test in tests {
            match source.with(|engine| suite.run(test, engine)) {
                Ok(()) if verbose => print(format!("{} {}", style("ok").green(), printable(&test.name))),
                Ok(()) => {}
                Err(error) => failures.push(error.to_string()),
            }
        }
        worker.drain(Duration::ZERO).await;
        engines.push(source.dialect.name());
    }
    engines.dedup();
    let tests = count(suite.tests.len(), "test", "tests");
    if !failures.is_empty() {
        return Err(Error::Failed(format!(
            "{} of {tests} failed\n\n{}",
            failures.len(),
            failures.join("\n\n")
        )));
    }
    Ok((!engines.is_empty()).then(|| format!("Passed {tests} on {}.", engines.join(" and "))))
}

/// A worker of its own on the gateway's `test_connection`, or else on a DuckDB in memory.
pub fn test_engine(config: &Config, gateway: &str) -> Result<(Arc<Worker>, RowSource)> {
    let in_memory = || Connection::parse(&json!({"type": "duckdb"}), &config.root);
    let connection = config.test_connection(gateway)?.map_or_else(in_memory, Ok);
    let connection = connection.map_err(|error| Error::Usage(error.to_string()))?;
    let dialect = connection.warehouse().dialect;
    let worker = Arc::new(Worker::new(move |_| Ok(connection.clone()), 1));
    Ok((worker.clone(), RowSource { worker, gateway: gateway.to_owned(), dialect }))
}

/// Answers the queries of code that cannot await.
pub struct RowSource {
    pub worker: Arc<dyn WorkerApi>,
    pub gateway: String,
    pub dialect: Dialect,
}

impl RowSource {
    pub fn with<T>(&self, work: impl FnOnce(Engine) -> T) -> T {
        let query = |sql: &str| Handle::current().block_on(self.rows(sql)).map_err(|error| error.to_string());
        block_in_place(|| work(Engine { dialect: self.dialect, query: &query }))
    }

    async fn rows(&self, sql: &str) -> Result<Rows, CallError> {
        let rows = collect_text(self.worker.fetch(&self.gateway, sql).await?).await?;
        let columns = self.worker.describe(&self.gateway, &[], sql).await?.columns;
        Ok(Rows {
            columns,
            rows: rows.into_iter().map(|row| row.into_iter().map(Value::from).collect()).collect(),
        })
    }
}
