//! `profiles.yml` as gateways: one for each target.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use mesh_sql::Dialect;
use serde_json::json;

use super::jinja::{self, Json, Scope, Settings, scan};
use crate::config::{Variables, merge, unset};
use crate::{Error, Result, files, yaml};

/// They say nothing about how to reach the engine, or what a query gives.
const NO_EFFECT: [&str; 11] = [
    "schema",
    "threads",
    "retries",
    "keep_open",
    "disable_transactions",
    "keepalives_idle",
    "prepared_statements_enabled",
    "suppress_cert_warning",
    "connect_retries",
    "retry_all",
    "client_tags",
];

/// Completes the settings of a folder that has a `dbt_project.yml`, in the shape of a `config.yaml`.
/// What `own` says wins.
pub(crate) fn settings(
    root: &Path,
    gateway: Option<&str>,
    own: Json,
    environment: &Variables,
) -> Result<Json> {
    let project_file = root.join("dbt_project.yml");
    let project = yaml::read(&project_file)?;
    let name = environment.get("DBT_PROFILE").map_or(project["profile"].clone(), |name| json!(name));
    let name = yaml::plain(&rendered(name, environment)?);
    let path = profiles_file(root, environment)?;
    let text = files::read(&path)?;
    let locate = |keys: &[&str], error: Error| {
        Error { line: yaml::line_of(&text, keys), ..error }.in_file(files::shown(&path))
    };
    let profiles = yaml::parse(&text).map_err(|error| error.in_file(files::shown(&path)))?;
    let Some(outputs) = profiles[&name]["outputs"].as_object() else {
        let error = Error::new(format!("there is no profile `{name}` with `outputs`"))
            .hint("dbt_project.yml names it, under `profile`");
        return Err(locate(&[&name], error));
    };

    let from_environment =
        ["SQLMESH__DEFAULT_GATEWAY", "DBT_TARGET"].into_iter().find_map(|name| environment.get(name));
    let asked = gateway.or(from_environment.map(String::as_str)).or(own["default_gateway"].as_str());
    let default = rendered(profiles[&name].get("target").cloned().unwrap_or(json!("default")), environment)?;
    let wanted = asked.map_or(yaml::plain(&default), str::to_owned);
    let Some((target, output)) = outputs.iter().find(|(target, _)| target.eq_ignore_ascii_case(&wanted))
    else {
        let known = outputs.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        let error = Error::new(format!("the profile `{name}` has no target `{wanted}`"))
            .hint(format!("its targets are: {known}"));
        return Err(locate(&[&name, "outputs"], error));
    };
    let place = |error| locate(&[&name, "outputs", target], error);
    let holds_secret = |key: &str| {
        scan::mentions(&yaml::plain(&output[key])).env_vars.iter().any(|name| jinja::is_secret(name))
    };
    let output = rendered(output.clone(), environment).map_err(place)?;
    let shown = |key| Some(&output[key]).filter(|_| !holds_secret(key));
    let dialect: Dialect = yaml::plain(&output["type"])
        .parse()
        .map_err(|error| place(Error::new(format!("the adapter {error}"))))?;
    let mut connection = connection(dialect, &output);
    merge(&mut connection, own["gateways"][target]["connection"].clone());
    if dialect == Dialect::Spark
        && connection.get("remote").is_none()
        && connection["config"].get("spark.remote").is_none()
    {
        let hint = format!(
            "mesh reaches Spark over Spark Connect: in sqlmesh.yaml, set gateways.{target}.connection.remote to sc://host:15002"
        );
        return Err(place(Error::new("this target names no Spark Connect server").hint(hint)));
    }
    let catalog = mesh_connection::Warehouse::parse(
        &json!({"type": dialect, "database": connection["database"], "catalogs": connection["catalogs"], "catalog": connection["catalog"]}),
        root,
    );
    let catalog = catalog.map_err(|error| place(Error::new(error.cause).hint(error.hint)))?.catalog;
    let schema = output.get("schema").cloned().or((dialect == Dialect::DuckDb).then(|| json!("main")));
    let variable = json!({
        "name": target, "target_name": target, "profile_name": name, "type": dialect,
        "schema": schema.ok_or_else(|| place(Error::new("this target has no `schema`")))?,
        "database": catalog, "dbname": catalog, "catalog": catalog,
        "threads": output["threads"], "host": shown("host"), "port": shown("port"), "user": shown("user"), "path": shown("path"),
    });
    let mut settings = json!({"project": rendered(project["name"].clone(), environment)?, "gateways": {target: {"connection": connection}}});
    merge(&mut settings, own);
    merge(
        &mut settings,
        json!({"default_gateway": target, "dbt": {"target": variable}, "model_defaults": {"dialect": dialect}}),
    );
    Ok(settings)
}

fn profiles_file(root: &Path, environment: &Variables) -> Result<PathBuf> {
    let home = environment.get("HOME").map(|home| Path::new(home).join(".dbt"));
    let folders = match environment.get("DBT_PROFILES_DIR") {
        Some(folder) => vec![PathBuf::from(folder)],
        None => [root.to_owned()].into_iter().chain(home).collect(),
    };
    folders.iter().map(|folder| folder.join("profiles.yml")).find(|path| path.is_file()).ok_or_else(|| {
        Error::new("there is no profiles.yml")
            .hint("put it beside dbt_project.yml or in ~/.dbt, or name its folder with DBT_PROFILES_DIR")
    })
}

/// A value that needs an unset variable becomes an error only when it is used, since a coordinator
/// has no need of the engine's password.
fn rendered(mut value: Json, environment: &Variables) -> Result<Json> {
    match &mut value {
        Json::Object(members) => {
            for member in members.values_mut() {
                *member = rendered(member.take(), environment)?;
            }
        }
        Json::Array(items) => {
            *items = items.drain(..).map(|item| rendered(item, environment)).collect::<Result<_>>()?
        }
        Json::String(text) if scan::has_jinja(text) => {
            let named = scan::mentions(text).env_vars.into_iter();
            let env = named.map(|name| (name.clone(), environment.get(&name).cloned())).collect();
            let scope = Arc::new(Scope { env, ..Scope::bare(Dialect::DuckDb, Json::Null, Settings::new()) });
            if let Err(error) = jinja::render_settings(&mut value, &scope, &Arc::default(), &[]) {
                let missing =
                    scope.env.iter().find(|(name, value)| value.is_none() && error.cause.contains(*name));
                return missing.map(|(name, _)| json!(unset(name))).ok_or(error);
            }
        }
        _ => {}
    }
    Ok(value)
}

/// A key that is not known here is passed on, for the connection's own parser to take or refuse.
fn connection(dialect: Dialect, output: &Json) -> Json {
    let mut connection = Settings::new();
    for (key, value) in
        output.as_object().into_iter().flatten().filter(|(key, _)| !NO_EFFECT.contains(&key.as_str()))
    {
        let key = match (dialect, key.as_str()) {
            (Dialect::DuckDb, "path" | "database" | "attach") => continue,
            (Dialect::DuckDb, "settings" | "config_options") => "connector_config",
            (Dialect::Postgres, "dbname") => "database",
            (Dialect::Postgres, "pass") => "password",
            (Dialect::Trino, "database") => "catalog",
            (Dialect::Trino, "cert") if value.is_boolean() => "verify",
            (Dialect::Spark, "server_side_parameters") => "config",
            (Dialect::Spark, "type" | "remote") => key,
            // The rest is about Thrift and ODBC.
            (Dialect::Spark, _) => continue,
            (_, key) => key,
        };
        merge(connection.entry(key).or_insert(Json::Null), value.clone());
    }
    if dialect == Dialect::DuckDb {
        let path = output["path"].as_str().unwrap_or(":memory:");
        let stem =
            |path: &str| Path::new(path).file_stem().unwrap_or_default().to_string_lossy().replace(':', "");
        let mut catalogs = Settings::from_iter([(stem(path), json!(path))]);
        for attached in output["attach"].as_array().into_iter().flatten() {
            let name = attached.get("alias").map_or(stem(&yaml::plain(&attached["path"])), yaml::plain);
            let mut entry = json!({"type": "duckdb"});
            merge(&mut entry, attached.clone());
            entry.as_object_mut().map(|entry| entry.shift_remove("alias"));
            catalogs.insert(name, entry);
        }
        let (key, value) =
            if catalogs.len() == 1 { ("database", json!(path)) } else { ("catalogs", catalogs.into()) };
        connection.insert(key.to_owned(), value);
    }
    if dialect == Dialect::Trino && output["method"].as_str().is_none_or(|method| method == "none") {
        connection.entry("http_scheme").or_insert(json!("http"));
    }
    if let Some(threads) = output.get("threads").filter(|_| dialect != Dialect::DuckDb) {
        connection.insert("concurrent_tasks".to_owned(), threads.clone());
    }
    connection.into()
}
