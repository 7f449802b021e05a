use std::path::PathBuf;

use mesh_coordinator::{Error, Result};
use mesh_project::init::{self, Starter};
use mesh_sql::Dialect;

use crate::context::Context;
use crate::output::print;

/// A word like these is an engine that is not built, and not the name of a folder.
const OTHER_ENGINES: [&str; 14] = [
    "athena",
    "azuresql",
    "bigquery",
    "clickhouse",
    "databricks",
    "fabric",
    "gcp_postgres",
    "motherduck",
    "mssql",
    "mysql",
    "redshift",
    "risingwave",
    "snowflake",
    "tsql",
];

#[derive(clap::Args)]
pub struct Args {
    /// The engine (duckdb, postgres, trino or spark; duckdb by default), the folder, or both
    #[arg(value_name = "ENGINE|DIR", num_args = 0..=2)]
    words: Vec<String>,
    /// What to start with: default (an example), empty, dbt, or the example for an engine
    #[arg(short, long, default_value = "default")]
    template: String,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let template = args.template.to_lowercase();
    let (mut engine, mut folder) = (template.parse::<Dialect>().ok(), None);
    for word in args.words.iter().chain([&template]) {
        if OTHER_ENGINES.contains(&word.to_lowercase().as_str()) {
            return Err(Error::Usage(format!(
                "{word} is not supported\n  hint: the engines are duckdb, postgres, trino and spark"
            )));
        }
    }
    for word in &args.words {
        match word.parse::<Dialect>() {
            Ok(named) if engine.is_none_or(|engine| engine == named) => engine = Some(named),
            Err(_) if folder.is_none() => folder = Some(PathBuf::from(word)),
            _ => {
                return Err(Error::Usage(format!(
                    "`{word}` is one word too many\n  hint: write `mesh init ENGINE DIR`"
                )));
            }
        }
    }
    let engine = engine.unwrap_or(Dialect::DuckDb);
    let starter = match template.as_str() {
        "dbt" => Starter::Dbt,
        "empty" => Starter::Empty(engine),
        name if name == "default" || name.parse::<Dialect>().is_ok() => Starter::Example(engine),
        name => {
            return Err(Error::Usage(format!(
                "there is no template `{name}`\n  hint: use default, empty, dbt or an engine's name"
            )));
        }
    };
    let folder = folder.or_else(|| context.paths.first().cloned()).unwrap_or_default();
    for path in init::write(&folder, starter)? {
        print(format!("Wrote {}", path.display()));
    }
    let there = if folder.components().all(|part| part.as_os_str() == ".") {
        String::new()
    } else {
        format!(" in {}", folder.display())
    };
    let first = if engine == Dialect::DuckDb { "" } else { "check the connections in config.yaml, then " };
    print(format!("\nNext, {first}run `mesh plan`{there}."));
    Ok(())
}
