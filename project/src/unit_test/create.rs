//! Writes a test from real rows: the inputs come from the warehouse, and the outputs from the model.

use std::path::PathBuf;

use mesh_sql::Column;
use serde_json::{Map, Value, json};

use super::data::scalar;
use super::run::{Trial, ctes, select_cte};
use super::{Engine, Suite, UnitTest};
use crate::seed::is_numeric;
use crate::{Config, Error, Project, Result, Rows, files, yaml};

#[derive(Clone, Debug, Default)]
pub struct NewTest {
    pub model: String,
    /// For each table that the model reads, its name and a query for some of its rows.
    pub queries: Vec<(String, String)>,
    pub variables: Vec<(String, String)>,
    pub name: Option<String>,
    /// Relative to `tests/`.
    pub path: Option<PathBuf>,
    pub overwrite: bool,
    pub include_ctes: bool,
}

/// Returns the file that it wrote.
pub fn create(
    config: &Config,
    project: &Project,
    new: &NewTest,
    warehouse: Engine,
    engine: Engine,
) -> Result<PathBuf> {
    let model = project.find(&new.model)?;
    let root = config.root_of(model);
    let name = new
        .name
        .clone()
        .unwrap_or_else(|| format!("test_{}", model.name.name.replace(|c: char| !c.is_alphanumeric(), "_")));
    let mut path = root.join("tests").join(new.path.clone().unwrap_or_else(|| PathBuf::from(&name)));
    if !path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml") {
        path.add_extension("yaml");
    }
    if path.exists() && !new.overwrite {
        return Err(Error::new("the file exists already")
            .in_file(files::shown(&path))
            .hint("pass --overwrite to replace it"));
    }

    let mut inputs = Map::new();
    for (table, sql) in &new.queries {
        let found = warehouse
            .run(sql)
            .map_err(|error| Error::new(format!("the query for {table} failed: {}", error.cause)))?;
        let typed = |column: &Column| {
            Ok((
                column.name.clone(),
                mesh_sql::translate_type(&column.data_type, warehouse.dialect, engine.dialect)?,
            ))
        };
        let columns: Value = found.columns.iter().map(typed).collect::<Result<_>>()?;
        inputs.insert(table.clone(), json!({"columns": columns, "rows": to_yaml(found)}));
    }
    let mut body =
        Map::from_iter([("model".to_owned(), model.key().into()), ("inputs".to_owned(), inputs.into())]);
    if !new.variables.is_empty() {
        body.insert(
            "vars".into(),
            new.variables.iter().map(|(name, value)| (name.clone(), scalar(value))).collect(),
        );
    }

    let mut suite = Suite::new(project);
    suite.learn_columns();
    let mut test = UnitTest {
        name,
        model: model.key(),
        gateway: None,
        path,
        line: 1,
        root: root.to_owned(),
        body,
        text: "".into(),
        variant: None,
    };
    let sql = Trial::new(&suite, &test, engine)?.sql().map_err(|error| {
        match error.cause.split_once("no input for ") {
            Some((_, key)) => Error::new(format!("there is no query for {key}"))
                .hint(format!("add --query {key} 'SELECT * FROM {key} LIMIT 3'")),
            None => error,
        }
    })?;
    let mut outputs = json!({"query": to_yaml(engine.run(&sql)?)});
    for cte in ctes(&sql, engine.dialect).0.into_iter().filter(|_| new.include_ctes) {
        outputs["ctes"][&cte] = to_yaml(engine.run(&select_cte(&sql, &cte, engine.dialect)?)?);
    }
    test.body.insert("outputs".into(), outputs);
    files::write(&test.path, &serde_saphyr::to_string(&json!({&test.name: test.body})).map_err(Error::new)?)?;
    Ok(test.path)
}

fn to_yaml(Rows { columns, rows }: Rows) -> Value {
    let cell = |(column, value): (&Column, Value)| {
        let is_bare = is_numeric(&column.data_type) || column.data_type.to_lowercase().starts_with("bool");
        (column.name.clone(), if is_bare && !value.is_null() { scalar(&yaml::plain(&value)) } else { value })
    };
    rows.into_iter().map(|row| columns.iter().zip(row).map(cell).collect::<Value>()).collect()
}
