//! The files of a new project.

use std::path::{Path, PathBuf};

use mesh_sql::Dialect;

use crate::{Error, Result, files};

/// What a new project starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Starter {
    /// A config and three models, with an audit and a test.
    Example(Dialect),
    /// A config and empty folders.
    Empty(Dialect),
    /// A config beside an existing dbt project.
    Dbt,
}

macro_rules! starter {
    ($($path:literal),*) => { [$(($path, include_str!(concat!("../starter/", $path)))),*] };
}

const EXAMPLE: [(&str, &str); 6] = starter![
    "models/raw_orders.sql",
    "models/orders.sql",
    "models/customer_totals.sql",
    "seeds/raw_orders.csv",
    "audits/amounts_are_positive.sql",
    "tests/test_customer_totals.yaml"
];
const FOLDERS: [&str; 5] = ["audits", "macros", "models", "seeds", "tests"];

const POSTGRES: &str = r#"      type: postgres
      host: "{{ env_var('PGHOST', 'localhost') }}"
      port: {{ env_var('PGPORT', '5432') }}
      user: "{{ env_var('PGUSER', 'postgres') }}"
      password: "{{ env_var('PGPASSWORD', '') }}"
      database: "{{ env_var('PGDATABASE', 'postgres') }}"
"#;
const TRINO: &str = r#"      type: trino
      host: "{{ env_var('TRINO_HOST', 'localhost') }}"
      port: {{ env_var('TRINO_PORT', '8080') }}
      http_scheme: http
      user: "{{ env_var('TRINO_USER', 'mesh') }}"
      catalog: "{{ env_var('TRINO_CATALOG', 'iceberg') }}"
"#;
const SPARK: &str = r#"      type: spark
      config:
        spark.remote: "{{ env_var('SPARK_REMOTE', 'sc://localhost:15002') }}"
"#;
const DBT: &str = "# Models and connections come from dbt_project.yml and profiles.yml.
model_defaults:
  # When `mesh run` finds a model due. `mesh run --ignore-cron` runs all of them now.
  cron: '@daily'
";

fn config(engine: Dialect) -> String {
    let state = format!(
        "    # Where mesh records what is loaded and who is loading it.\n    state_connection:\n{POSTGRES}"
    );
    let connections = match engine {
        Dialect::DuckDb => "      type: duckdb\n      database: db.db\n".to_owned(),
        Dialect::Postgres => format!("{POSTGRES}{state}"),
        Dialect::Trino => format!("{TRINO}{state}"),
        Dialect::Spark => format!("{SPARK}{state}"),
    };
    format!(
        "gateways:\n  {engine}:\n    connection:\n{connections}\ndefault_gateway: {engine}\n\n\
         model_defaults:\n  dialect: {engine}\n  start: 2025-01-01\n"
    )
}

/// Writes the files and returns their paths. If any of them exists, it writes none.
pub fn write(folder: &Path, starter: Starter) -> Result<Vec<PathBuf>> {
    let (config, example): (String, &[_]) = match starter {
        Starter::Example(engine) => (config(engine), &EXAMPLE),
        Starter::Empty(engine) => (config(engine), &[]),
        Starter::Dbt if folder.join("dbt_project.yml").is_file() => (DBT.to_owned(), &[]),
        Starter::Dbt => {
            return Err(Error::new(format!("there is no dbt_project.yml in {}", folder.display()))
                .hint("run this in the root of a dbt project"));
        }
    };
    let config_file = if starter == Starter::Dbt { "sqlmesh.yaml" } else { "config.yaml" };
    let contents = [&[(config_file, config.as_str())], example].concat();
    let others = crate::config::FILES.into_iter().chain(["config.py"]);
    if let Some(taken) = contents
        .iter()
        .map(|(name, _)| *name)
        .chain(others)
        .map(|name| folder.join(name))
        .find(|path| path.exists())
    {
        return Err(Error::new("the file exists already")
            .in_file(files::shown(&taken))
            .hint("start the project in another folder"));
    }
    let unwritable = |error| Error::new(format!("cannot write to {}: {error}", folder.display()));
    for name in FOLDERS.iter().filter(|_| starter != Starter::Dbt) {
        std::fs::create_dir_all(folder.join(name)).map_err(unwritable)?;
    }
    let write =
        |(name, text): &(&str, &str)| std::fs::write(folder.join(name), text).map(|()| folder.join(name));
    contents.iter().map(write).collect::<Result<_, _>>().map_err(unwritable)
}
