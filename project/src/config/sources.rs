//! Where settings come from: files, `env_var`, `.env` and `SQLMESH__` variables.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use minijinja::value::{Object, ObjectRepr};
use serde_json::{Map, Value};

use crate::{Error, Result, dbt, files, macros, python, yaml};

pub(crate) const FILES: [&str; 4] = ["config.yaml", "config.yml", "sqlmesh.yaml", "sqlmesh.yml"];
/// An unset variable's name stands between these, until something uses the value.
const UNSET: (&str, &str) = ("__unset_env_var__", "__end__");
/// Stands for a value that could break out of its YAML scalar, while the YAML is parsed.
const HELD: (&str, &str) = ("__held_env_var__", "__end__");

/// Environment variables by name.
pub type Variables = BTreeMap<String, String>;

/// One folder's settings, merged. They hold credentials, so they do not print.
#[derive(Clone, Default)]
pub(super) struct Settings {
    pub values: Map<String, Value>,
    pub file: String,
    text: String,
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Settings({})", self.file)
    }
}

impl Settings {
    /// Later sources win: the user's own config, the project's, then the environment.
    pub fn read(folder: &Path, gateway: Option<&str>, environment: &Variables) -> Result<Settings> {
        let mut environment = environment.clone();
        for (name, value) in dotenv(&folder.join(".env"))? {
            environment.entry(name).or_insert(value);
        }
        let home = environment.get("SQLMESH_HOME").map(PathBuf::from);
        let home = home.or_else(|| environment.get("HOME").map(|home| Path::new(home).join(".sqlmesh")));
        let yaml_in = |folder: &Path| FILES.iter().map(|name| folder.join(name)).find(|path| path.is_file());
        let (own_yaml, own_python, dbt_project) =
            (yaml_in(folder), folder.join("config.py"), folder.join("dbt_project.yml"));

        let mut values = Value::Object(Map::new());
        let mut settings = Settings { file: files::shown(&dbt_project), ..Settings::default() };
        for path in home.as_deref().and_then(yaml_in).iter().chain(&own_yaml) {
            (settings.file, settings.text) = (files::shown(path), files::read(path)?);
            merge(
                &mut values,
                parse(&settings.text, &environment).map_err(|error| error.in_file(&settings.file))?,
            );
        }
        // A dbt project's config.py only points SQLMesh at the dbt files.
        if own_python.is_file() && !dbt_project.is_file() {
            (settings.file, settings.text) = (files::shown(&own_python), String::new());
            merge(
                &mut values,
                python::config(folder, &environment).map_err(|error| error.in_file(&settings.file))?,
            );
        } else if own_yaml.is_none() && !dbt_project.is_file() {
            return Err(Error::new(format!("there is no project in {}", folder.display()))
                .hint("it needs a config.yaml, config.py or dbt_project.yml; name another folder with -p, or start one with `mesh init`"));
        }
        if dbt_project.is_file() {
            values = dbt::settings(folder, gateway, values, &environment)?;
        }
        for (name, value) in &environment {
            if let Some(path) = name.strip_prefix("SQLMESH__") {
                let nest = |value, key: &str| Value::Object(Map::from_iter([(key.to_lowercase(), value)]));
                merge(&mut values, path.rsplit("__").fold(Value::from(value.as_str()), nest));
            }
        }
        settings.values = values.as_object().cloned().unwrap_or_default();
        Ok(settings)
    }

    /// Places an error at the deepest of the nested `keys`.
    pub fn locate(&self, keys: &[&str], error: Error) -> Error {
        Error { line: yaml::line_of(&self.text, keys), ..error }.in_file(&self.file)
    }
}

/// Keys match in any case, since `SQLMESH__` variables have only one.
pub(crate) fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            for (key, value) in over {
                match base.iter_mut().find(|(known, _)| known.eq_ignore_ascii_case(&key)) {
                    Some((_, known)) => merge(known, value),
                    None => drop(base.insert(key, value)),
                }
            }
        }
        (_, Value::Null) => {}
        (base, over) => *base = over,
    }
}

fn dotenv(path: &Path) -> Result<Variables> {
    let text = if path.is_file() { files::read(path)? } else { String::new() };
    let assignment = |line: &str| {
        let (name, value) = line.trim().trim_start_matches("export ").split_once('=')?;
        let value = value.trim();
        let quoted =
            ['"', '\''].into_iter().find_map(|quote| Some(value.strip_prefix(quote)?.rsplit_once(quote)?.0));
        let value = quoted.unwrap_or_else(|| value.split(" #").next().unwrap_or(value).trim_end());
        (!name.starts_with('#')).then(|| (name.trim().to_owned(), value.to_owned()))
    };
    Ok(text.lines().filter_map(assignment).collect())
}

/// What `env_var` gives for a variable that is not set. It is false, and prints as a marker.
#[derive(Debug)]
struct Unset(String);

impl Object for Unset {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn is_true(self: &Arc<Self>) -> bool {
        false
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&unset(&self.0))
    }
}

/// Renders the file as Jinja, then reads it as YAML.
fn parse(text: &str, environment: &Variables) -> Result<Value> {
    let held = Arc::new(Mutex::new(Vec::new()));
    let rendered = if text.contains("{{") || text.contains("{%") {
        render(text, environment, &held)?
    } else {
        text.to_owned()
    };
    let mut values = yaml::parse(&rendered)?;
    release(&mut values, &held.lock().unwrap_or_else(PoisonError::into_inner));
    match values {
        Value::Object(_) | Value::Null => Ok(values),
        _ => Err(Error::new("the config must be a map of settings").at_line(1)),
    }
}

fn render(text: &str, environment: &Variables, held: &Arc<Mutex<Vec<String>>>) -> Result<String> {
    use minijinja::Value;
    let mut jinja = macros::jinja_environment();
    let (variables, user) = (environment.clone(), environment.get("USER").cloned().unwrap_or_default());
    jinja.add_function("user", move || user.clone());
    jinja.add_function(
        "env_var",
        move |name: String, default: Option<Value>, named: minijinja::value::Kwargs| {
            let default = default.or(named.get::<Option<Value>>("default")?);
            let value = variables.get(&name).map(Value::from).or(default);
            Ok::<_, minijinja::Error>(value.unwrap_or_else(|| Value::from_object(Unset(name))))
        },
    );
    let (variables, held) = (environment.clone(), held.clone());
    jinja.set_formatter(move |output, state, value| {
        let from_environment = value.as_str().filter(|text| variables.values().any(|known| known == text));
        let reads_back = |text: &str| {
            text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '.')
                && yaml::parse(text).is_ok_and(|parsed| !parsed.is_null() && yaml::plain(&parsed) == text)
        };
        let Some(text) = from_environment.filter(|text| !reads_back(text)) else {
            return minijinja::escape_formatter(output, state, value);
        };
        let mut held = held.lock().unwrap_or_else(PoisonError::into_inner);
        held.push(text.to_owned());
        Ok(write!(output, "{}{}{}", HELD.0, held.len() - 1, HELD.1)?)
    });
    jinja
        .render_str(text, Value::from(()))
        .map_err(|error| Error { line: error.line().map(|line| line as u32), ..macros::jinja_error(&error) })
}

fn release(value: &mut Value, held: &[String]) {
    let fill = |text: &str| {
        held.iter().enumerate().fold(text.to_owned(), |text, (at, value)| {
            text.replace(&format!("{}{at}{}", HELD.0, HELD.1), value)
        })
    };
    match value {
        Value::String(text) if text.contains(HELD.0) => *text = fill(text),
        Value::Array(items) => items.iter_mut().for_each(|item| release(item, held)),
        Value::Object(map) => {
            map.values_mut().for_each(|item| release(item, held));
            *map = std::mem::take(map).into_iter().map(|(key, item)| (fill(&key), item)).collect();
        }
        _ => {}
    }
}

/// What stands for a variable that is not set.
pub(crate) fn unset(name: &str) -> String {
    format!("{}{name}{}", UNSET.0, UNSET.1)
}

/// Refuses a value that needs an unset environment variable. `user` is what the value is for.
pub(crate) fn require_set(value: &Value, user: &str) -> Result<()> {
    let text = value.to_string();
    match text.split_once(UNSET.0).and_then(|(_, rest)| rest.split_once(UNSET.1)) {
        Some((name, _)) => {
            Err(Error::new(format!("the environment variable {name} is not set, and {user} needs it"))
                .hint(format!("export it, or give a default: env_var('{name}', 'value')")))
        }
        None => Ok(()),
    }
}
