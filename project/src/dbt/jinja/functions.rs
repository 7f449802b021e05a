//! The variables and functions that dbt gives every template.

use std::sync::Arc;

use md5::{Digest, Md5};
use mesh_time::Millis;
use minijinja::value::{Object, ObjectRepr, Tuple};
use minijinja::{State, Value, context};

use super::modules::{self, Moment, REGEX_FLAGS};
use super::relation::{self, Column, Unanswered};
use super::values::{Arguments, Outcome, fail, from_json, lock, none, pairs, to_json};
use super::{BUILTIN, Code, Question, Relation, Run, Wanted, scan};
use crate::Rows;

/// The version of dbt whose behaviour is followed.
const DBT_VERSION: &str = "1.11.0";

const FUNCTIONS: &[&str] = &[
    "adapter",
    "api",
    "builtins",
    "config",
    "doc",
    "env_var",
    "exceptions",
    "fromjson",
    "fromyaml",
    "is_incremental",
    "load_relation",
    "load_cached_relation",
    "load_result",
    "local_md5",
    "log",
    "modules",
    "print",
    "ref",
    "render",
    "return",
    "run_query",
    "set",
    "set_sql_header",
    "set_strict",
    "source",
    "statement",
    "tojson",
    "toyaml",
    "var",
    "zip",
    "zip_strict",
];

pub fn is_secret(env_var: &str) -> bool {
    env_var.starts_with("DBT_ENV_SECRET")
}

/// A function, or a namespace of them, by its dotted name.
#[derive(Debug)]
struct Function {
    run: Arc<Run>,
    name: String,
    /// The package of the code that named it.
    package: String,
}

impl Object for Function {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let key = key.as_str()?;
        let name = match &*self.name {
            "builtins" => key.to_owned(),
            "config" if !matches!(key, "get" | "require" | "meta_get" | "meta_require") => {
                return self.run.setting(key);
            }
            "modules.re"
                if let Some((.., bit)) =
                    REGEX_FLAGS.iter().find(|(short, long, _)| [*short, *long].contains(&key)) =>
            {
                return Some((*bit).into());
            }
            "modules.pytz" | "modules.datetime.timezone" if key.eq_ignore_ascii_case("utc") => {
                return Some("UTC".into());
            }
            name => format!("{name}.{key}"),
        };
        Some(Value::from_object(Function { run: self.run.clone(), name, package: self.package.clone() }))
    }

    fn call(self: &Arc<Self>, state: &mut State, arguments: &[Value]) -> Outcome {
        if let Some(value) = self.run.overridden(BUILTIN, &self.name) {
            return Ok(value);
        }
        let mut arguments = Arguments::new(arguments);
        if let Some(caller) = arguments.keywords.get_mut("caller")
            && (self.run.occasion.execute || self.name != "statement")
        {
            *caller = caller.call(state, &[])?;
        }
        match self.run.project_function(&self.name, &arguments, &self.package)? {
            Some(value) => Ok(value),
            None => self.run.other_function(&self.name, &arguments),
        }
    }
}

impl Run {
    pub(super) fn global(self: &Arc<Self>, name: &str, package: &str) -> Option<Value> {
        let (scope, occasion) = (&self.scope, &self.occasion);
        Some(match name {
            "execute" => occasion.execute.into(),
            "this" => scope.this.clone()?.value(self.dialect(), None),
            "target" => from_json(&scope.site.target),
            "project_name" => (&scope.site.packages[0]).into(),
            "schema" | "database" => from_json(scope.node.get(name).unwrap_or(&scope.site.target[name])),
            "model" => {
                let batch = occasion.batch.map(|batch| {
                    let id = mesh_time::civil(batch.start).strftime("%Y%m%dT%H").to_string();
                    context! { id, event_time_start => Moment::zoned(batch.start), event_time_end => Moment::zoned(batch.end) }
                });
                minijinja::value::merge_maps([context! { batch }, from_json(&scope.node)])
            }
            "flags" => context! { FULL_REFRESH => false, STORE_FAILURES => false, WHICH => "run" },
            "dbt_version" => DBT_VERSION.into(),
            "run_started_at" | "invocation_id" if let Some(value) = self.overridden(BUILTIN, name) => value,
            "run_started_at" => Moment::zoned(self.now()),
            // Every batch of a job, and every retry of one, gets the same id.
            "invocation_id" => {
                let hex = crate::fingerprint::digest(self.now().to_le_bytes());
                [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..32]].join("-").into()
            }
            "graph" | "results" | "selected_resources" | "invocation_args_dict" if !occasion.execute => {
                Value::from_object(Unanswered)
            }
            "graph" | "results" | "selected_resources" | "invocation_args_dict" => {
                fail(format!("dbt's `{name}` variable is not supported")).into()
            }
            _ if FUNCTIONS.contains(&name) => Value::from_object(Function {
                run: self.clone(),
                name: name.to_owned(),
                package: package.to_owned(),
            }),
            _ => from_json(occasion.extra.get(name)?),
        })
    }

    fn now(&self) -> Millis {
        lock(&self.record).read_clock = true;
        self.occasion.execution_time
    }

    fn setting(&self, key: &str) -> Option<Value> {
        let record = lock(&self.record);
        let given =
            record.configs.iter().rev().find_map(|config| config.get(key)).filter(|_| !self.occasion.execute);
        given.or(self.scope.node["config"].get(key)).map(from_json)
    }

    /// The functions that read the project or the warehouse.
    fn project_function(
        self: &Arc<Self>,
        name: &str,
        arguments: &Arguments,
        package: &str,
    ) -> Outcome<Option<Value>> {
        let (dialect, execute) = (self.dialect(), self.occasion.execute);
        let text = |position, name| arguments.need(position, name).map(Value::to_string);
        let relation = || Relation::from_value(arguments.need(0, "relation")?, dialect);
        Ok(Some(match name {
            "ref" if arguments.text(2, "v").or(arguments.text(2, "version")).is_some() => {
                return Err(fail("model versions are not supported"));
            }
            "ref" => self.relation(match arguments.text(1, "name") {
                Some(name) => Wanted::Ref { package: arguments.text(0, "package"), name },
                None => Wanted::Ref { package: None, name: text(0, "name")? },
            })?,
            "source" => self.relation(Wanted::Source {
                source: text(0, "source_name")?,
                table: text(1, "table_name")?,
            })?,
            "is_incremental" => self.occasion.incremental.into(),
            "var" => self.var(&text(0, "name")?, arguments.get(1, "default"))?,
            "var.has_var" => self.scope.vars.contains_key(&text(0, "name")?).into(),
            "env_var" => self.env_var(&text(0, "name")?, arguments.get(1, "default"))?,
            "config" | "set_sql_header" => {
                let mut settings = arguments
                    .positional
                    .first()
                    .filter(|_| name == "config")
                    .map_or(Ok(Vec::new()), pairs)?;
                let key = |key: &str| Value::from(if key == "caller" { "sql_header" } else { key });
                settings.extend(arguments.keywords.iter().map(|(name, value)| (key(name), value.clone())));
                let settings = settings
                    .iter()
                    .map(|(key, value)| Ok((key.to_string(), to_json(value)?)))
                    .collect::<Outcome<_>>()?;
                lock(&self.record).configs.push(settings);
                "".into()
            }
            "config.get" | "config.require" | "config.meta_get" | "config.meta_require" => {
                let key = text(0, "name")?;
                let in_meta =
                    || self.setting("meta")?.get_attr(&key).ok().filter(|value| !value.is_undefined());
                match if name.contains("meta") { in_meta() } else { self.setting(&key).or_else(in_meta) } {
                    None if execute && name.ends_with("require") => {
                        return Err(fail(format!("the setting `{key}` is required")));
                    }
                    found => found.or(arguments.get(1, "default").cloned()).unwrap_or(none()),
                }
            }
            "doc" => {
                let name = arguments.positional.last().map(Value::to_string).unwrap_or_default();
                let block = self.occasion.extra.get("_docs").and_then(|docs| docs.get(&name));
                from_json(block.ok_or_else(|| fail(format!("there is no docs block named `{name}`")))?)
            }
            "render" => self.render(&Code::new(text(0, "text")?, "", 1), package, Vec::new())?,
            "adapter.type" => dialect.name().into(),
            "adapter.quote" => dialect.ident(&text(0, "identifier")?).into(),
            "adapter.dispatch" => {
                let (name, namespace) = (text(0, "macro_name")?, arguments.text(1, "macro_namespace"));
                let found = self.dispatch(&name, namespace.as_deref(), package);
                found
                    .ok_or_else(|| fail(format!("there is no macro {dialect}__{name} or default__{name}")))?
            }
            "api.Relation.create" => Relation::from_arguments(arguments).value(dialect, None),
            "api.Relation.add_ephemeral_prefix" => text(0, "name")?.into(),
            "api.Column" | "api.Column.create" | "api.Column.from_description" => {
                Value::from_object(Column {
                    column: mesh_sql::Column::new(text(0, "column")?, text(1, "dtype")?),
                    dialect,
                })
            }
            "api.Column.translate_type" => mesh_sql::translate_type(&text(0, "dtype")?, dialect, dialect)
                .map_err(|error| fail(error.message))?
                .into(),
            "load_result" => lock(&self.record)
                .results
                .get(&text(0, "name")?)
                .cloned()
                .unwrap_or(if execute { none() } else { Value::from_object(Unanswered) }),
            "statement" if !execute => "".into(),
            "run_query" | "adapter.get_columns_in_relation" if !execute => Value::from_object(Unanswered),
            "adapter.get_relation" | "adapter.load_relation" | "load_relation" | "load_cached_relation"
                if !execute =>
            {
                none()
            }
            "statement" => {
                let answer = self.ask(Question::Query(text(usize::MAX, "caller")?))?;
                lock(&self.record)
                    .results
                    .insert(arguments.text(0, "name").unwrap_or_default(), relation::result(&answer));
                "".into()
            }
            "run_query" => {
                relation::result(&*self.ask(Question::Query(text(0, "sql")?))?).get_attr("table")?
            }
            "adapter.get_columns_in_relation" => {
                let answer = self.ask(Question::Columns(relation()?))?;
                answer
                    .columns
                    .iter()
                    .map(|column| Value::from_object(Column { column: column.clone(), dialect }))
                    .collect()
            }
            "adapter.get_relation" | "adapter.load_relation" | "load_relation" | "load_cached_relation" => {
                let mut relation = if name == "adapter.get_relation" {
                    Relation::from_arguments(arguments)
                } else {
                    relation()?
                };
                relation.kind.get_or_insert("table".to_owned());
                if self.ask(Question::Exists(relation.clone()))?.rows.is_empty() {
                    none()
                } else {
                    relation.value(dialect, None)
                }
            }
            _ => return Ok(None),
        }))
    }

    fn other_function(&self, name: &str, arguments: &Arguments) -> Outcome {
        let first = || arguments.need(0, "value");
        let or_default = |parsed: Option<serde_json::Value>| {
            parsed.map_or(arguments.get(1, "default").cloned().unwrap_or(none()), |json| from_json(&json))
        };
        Ok(match name {
            "return" => {
                lock(&self.record).returned = Some(first()?.clone());
                return Err(fail("return"));
            }
            "log" | "print" | "exceptions.warn" => "".into(),
            "exceptions.raise_compiler_error"
            | "exceptions.raise_database_error"
            | "exceptions.raise_not_implemented" => {
                return Err(fail(arguments.need(0, "msg")?.to_string().trim()));
            }
            // JSON is YAML too.
            "tojson" | "toyaml" => python_json(&to_json(first()?)?).into(),
            "fromjson" => or_default(serde_json::from_str(&first()?.to_string()).ok()),
            "fromyaml" => or_default(crate::yaml::parse(&first()?.to_string()).ok()),
            "local_md5" => Md5::digest(first()?.to_string())
                .iter()
                .map(|byte| format!("{byte:02x}"))
                .collect::<String>()
                .into(),
            // Sorted, so that equal sets are equal lists.
            "set" | "set_strict" => {
                first()?.try_iter()?.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
            }
            "zip" | "zip_strict" => {
                let mut lists =
                    arguments.positional.iter().map(Value::try_iter).collect::<Outcome<Vec<_>>>()?;
                let row = || {
                    lists
                        .iter_mut()
                        .map(Iterator::next)
                        .collect::<Option<Vec<_>>>()
                        .filter(|row| !row.is_empty())
                };
                std::iter::from_fn(row).map(|row| Value::from(Tuple::from(row))).collect()
            }
            _ => {
                let found = name
                    .strip_prefix("modules.")
                    .map_or(Ok(None), |name| modules::call(name, arguments, || self.now()))?;
                match found {
                    Some(value) => value,
                    // It may be in a branch that is never run for real.
                    None if !self.occasion.execute => Value::from_object(Unanswered),
                    None => return Err(fail(format!("dbt's `{name}` is not supported"))),
                }
            }
        })
    }

    fn relation(&self, wanted: Wanted) -> Outcome {
        let Some(relations) = &self.scope.relations else {
            let (Wanted::Ref { name, .. } | Wanted::Source { table: name, .. }) = &wanted;
            let relation =
                Relation { identifier: Some(name.clone()), ..self.scope.this.clone().unwrap_or_default() };
            lock(&self.record).wanted.push(wanted);
            return Ok(relation.value(self.dialect(), None));
        };
        let key = wanted.key();
        let relation = relations.get(&key).ok_or_else(|| {
            fail(format!("{key} is not reached while the project is parsed; add `-- depends_on: {{{{ {key} }}}}` at the top"))
        })?;
        Ok(relation.clone().value(self.dialect(), self.occasion.batch))
    }

    fn var(self: &Arc<Self>, name: &str, default: Option<&Value>) -> Outcome {
        match self.scope.vars.get(name) {
            Some(serde_json::Value::String(text)) if scan::has_jinja(text) => {
                self.render(&Code::new(text, "", 1), &self.scope.package, Vec::new())
            }
            Some(value) => Ok(from_json(value)),
            // As with dbt, a model that is disabled may lack its variables.
            None if self.scope.relations.is_none() && self.scope.this.is_some() => {
                Ok(default.cloned().unwrap_or(none()))
            }
            None => default.cloned().ok_or_else(|| {
                fail(format!("the variable `{name}` is not set in dbt_project.yml, and has no default"))
            }),
        }
    }

    /// Only a profile's scope holds the variables that are secret.
    fn env_var(&self, name: &str, default: Option<&Value>) -> Outcome {
        if is_secret(name) && !self.scope.env.contains_key(name) {
            return Err(fail(format!("{name} is a secret, and can be read only in profiles.yml")));
        }
        let value = self.scope.env.get(name).cloned().unwrap_or_else(|| std::env::var(name).ok());
        lock(&self.record).env.insert(name.to_owned(), value.clone());
        value
            .map(Value::from)
            .or(default.cloned())
            .ok_or_else(|| fail(format!("the environment variable {name} is not set")))
    }

    fn ask(&self, question: Question) -> Outcome<Arc<Rows>> {
        let mut record = lock(&self.record);
        record.answered += 1;
        self.occasion.answers.get(record.answered - 1).cloned().ok_or_else(|| {
            record.question = Some(question);
            fail("the engine has to be asked")
        })
    }
}

/// JSON with Python's spacing, since it may end up in a table.
fn python_json(json: &serde_json::Value) -> String {
    let member =
        |(key, value): (&String, _)| format!("{}: {}", serde_json::Value::from(&**key), python_json(value));
    match json {
        serde_json::Value::Array(items) => {
            format!("[{}]", items.iter().map(python_json).collect::<Vec<_>>().join(", "))
        }
        serde_json::Value::Object(members) => {
            format!("{{{}}}", members.iter().map(member).collect::<Vec<_>>().join(", "))
        }
        scalar => scalar.to_string(),
    }
}
