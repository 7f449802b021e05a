use std::path::Path;

use mesh_project::{
    Config, Model, Project, RenderContext, Rendered, Result, Rows, Source, Stage, Tables, Variables,
};
use mesh_sql::{Column, Dialect, Relation, TableName};
use mesh_time::Range;
use tempfile::TempDir;

pub const CONFIG: &str = "model_defaults:\n  dialect: duckdb\n";

/// A folder of files, with a plain config unless one is given.
pub fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let plain = files.iter().all(|(name, _)| !name.starts_with("config."));
    for (name, text) in files.iter().chain(plain.then_some(&("config.yaml", CONFIG))) {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    folder
}

pub fn config(folder: &Path, environment: &[(&str, &str)]) -> Result<Config> {
    let environment: Variables =
        environment.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    Config::load_with(&[folder.to_owned()], None, &environment)
}

pub fn load(files: &[(&str, &str)]) -> Result<Project> {
    Project::load(&config(folder(files).path(), &[])?)
}

/// The error of loading, with the folder's random name left out.
pub fn refusal(files: &[(&str, &str)]) -> String {
    let folder = folder(files);
    let error = config(folder.path(), &[]).and_then(|config| Project::load(&config)).map(drop).unwrap_err();
    error.to_string().replace(&format!("{}/", folder.path().canonicalize().unwrap().display()), "")
}

/// Every table in the schema `shop` is a model, with the columns `id`, `name` and `day`.
struct Shop;

impl Tables for Shop {
    fn resolve(&self, key: &str) -> Option<Relation> {
        key.strip_prefix("shop.").map(|name| Relation::Table(TableName::new(None, "physical", name)))
    }

    fn columns(&self, key: &str) -> Option<Vec<Column>> {
        let columns = [("id", "INT"), ("name", "TEXT"), ("day", "DATE")];
        key.starts_with("shop.").then(|| columns.map(|(name, data_type)| Column::new(name, data_type)).into())
    }

    fn query(&self, sql: &str) -> Result<Rows, String> {
        Ok(Rows { columns: vec![Column::new("asked", "TEXT")], rows: vec![vec![sql.into()]] })
    }
}

/// The batch of 1 and 2 March 2025, run on the 9th at 03:30.
pub fn in_batch<T>(engine: Dialect, work: impl FnOnce(&RenderContext) -> T) -> T {
    let time = |text| mesh_time::parse_time(text, 0).unwrap();
    work(&RenderContext {
        engine,
        range: Range::new(time("2025-03-01"), time("2025-03-03")),
        execution_time: time("2025-03-09 03:30:00"),
        stage: Stage::Evaluating,
        environment: "prod",
        this: &TableName::new(None, "physical", "this"),
        default_catalog: None,
        incremental: false,
        tables: &Shop,
    })
}

/// Renders the model as state would give it back.
pub fn render(model: &Model) -> Rendered {
    let stored: Model = serde_json::from_str(&serde_json::to_string(model).unwrap()).unwrap();
    assert_eq!(&stored, model);
    in_batch(model.dialect, |context| stored.render(context)).unwrap()
}

pub fn query(model: &Model) -> String {
    let Source::Query(sql) = render(model).source else { panic!("{} has no query", model.name) };
    sql.split_whitespace().collect::<Vec<_>>().join(" ")
}
