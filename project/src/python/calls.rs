//! Calls of macros, models, signals and materializations, while a model is rendered.

use std::collections::BTreeMap;

use mesh_sql::TableName;
use mesh_time::{Range, RangeSet};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::decode;
use crate::macros::{Arguments, Expander};
use crate::{Call, Error, Kind, Rendered, Result, Source, Stage, syntax, yaml};

/// Everything that Python code can see of the render.
fn request(expander: &Expander, task: &str, entry: &str) -> Result<Value> {
    let (model, context, scope) = (expander.model, expander.context, expander.scope);
    let name = scope
        .python_names
        .get(entry)
        .ok_or_else(|| Error::new(format!("the model does not carry `{entry}`")))?;
    let locals: BTreeMap<&str, &str> =
        expander.bindings.iter().map(|binding| (binding.name.as_str(), binding.sql.as_str())).collect();
    Ok(json!({
        "task": task,
        "entry": entry,
        "module": name.module,
        "modules": scope.python_modules,
        "dialect": expander.dialect,
        "engine": context.engine,
        "stage": context.stage,
        "environment": context.environment,
        "start": context.range.start,
        "end": context.range.end,
        "execution_time": context.execution_time,
        "default_catalog": model.gateway_catalog.as_deref().or(model.default_catalog.as_deref()),
        "model": model.key(),
        "parents": model.parents,
        "this": expander.this.sql(expander.dialect),
        "variables": scope.variables,
        "blueprint": model.scope.blueprint,
        "locals": locals,
    }))
}

/// Sends a request with `details` added, and answers Python's questions until it is done.
fn call<T: DeserializeOwned>(expander: &mut Expander, task: &str, entry: &str, details: Value) -> Result<T> {
    let mut request = request(expander, task, entry)?;
    details.as_object().into_iter().flatten().for_each(|(key, value)| request[key] = value.clone());
    let mut answer = |question: &str, subject: Value| -> Result<Value> {
        let subject = yaml::plain(&subject);
        Ok(match question {
            "columns" => json!(expander.columns_of(&subject)?),
            "resolve" => {
                json!(table_sql(expander, &TableName::parse(&subject, expander.dialect)?, expander.dialect))
            }
            _ => json!(expander.context.tables.query(&subject).map_err(Error::new)?),
        })
    };
    decode(mesh_python::call(&request, &mut |question, subject| {
        answer(question, subject).map_err(|error| error.to_string())
    })?)
}

fn table_sql(expander: &Expander, table: &TableName, dialect: mesh_sql::Dialect) -> String {
    expander.resolve(table).map_or_else(|| table.sql(dialect), |relation| relation.sql(dialect))
}

pub(crate) fn call_macro(expander: &mut Expander, name: &str, arguments: &Arguments) -> Result<Vec<String>> {
    call(
        expander,
        "macro",
        &format!("@{name}"),
        json!({"arguments": arguments.positional, "named": arguments.named}),
    )
}

/// The SQL that a model with `is_sql=True` returns.
pub(crate) fn query(expander: &mut Expander, entry: &str) -> Result<String> {
    call(expander, "query", entry, Value::Null)
}

/// A call that a worker can run with no further questions but queries.
pub(crate) fn model_call(expander: &Expander, entry: &str) -> Result<String> {
    let (model, engine) = (expander.model, expander.context.engine);
    let mut request = request(expander, "model", entry)?;
    let table = |key: &String| {
        let name = syntax::table_of_key(key)?;
        Some((key.clone(), Value::from(table_sql(expander, &name, engine))))
    };
    request["tables"] = model.parents.iter().chain([&model.key()]).filter_map(table).collect();
    request["columns"] = json!(model.declared_columns(engine)?);
    Ok(request.to_string())
}

pub(crate) fn signal(expander: &mut Expander, signal: &Call, ranges: &RangeSet) -> Result<RangeSet> {
    let unit = expander.model.unit;
    let named = signal
        .arguments
        .iter()
        .map(|(name, sql)| Ok((name, expander.expand(sql)?)))
        .collect::<Result<Vec<_>>>()?;
    let mut ready = RangeSet::new();
    for range in ranges.iter() {
        let starts = std::iter::successors(Some(range.start), |start| Some(unit.add(unit.floor(*start), 1)));
        let interval = |start| (start, unit.add(unit.floor(start), 1).min(range.end));
        let batch: Vec<_> = starts.take_while(|start| *start < range.end).map(interval).collect();
        let answer: Vec<(i64, i64)> = call(
            expander,
            "signal",
            &format!("signal:{}", signal.name),
            json!({"batch": batch, "named": named}),
        )?;
        ready.extend(answer.into_iter().map(Range::from));
    }
    Ok(ready.intersect(ranges))
}

/// What a custom materialization asked its adapter to do. A query of `None` is the model's own rows.
#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
enum Action {
    Execute { sql: String },
    Replace { query: Option<String> },
    Append { query: Option<String> },
    Merge { query: Option<String>, unique_key: Vec<String> },
}

/// Turns a custom kind into a built-in one, with the class's other statements around it.
pub(crate) fn materialize(expander: &mut Expander, mut rendered: Rendered) -> Result<Rendered> {
    let Kind::Custom { materialization, properties } = &expander.model.kind else { return Ok(rendered) };
    rendered.kind = Kind::Full;
    if expander.context.stage != Stage::Evaluating {
        return Ok(rendered);
    }
    let details = json!({
        "table": expander.context.this.sql(expander.context.engine),
        "query": if let Source::Query(query) = &rendered.source { Some(query) } else { None },
        "properties": properties,
        "grains": expander.model.grains,
        "is_first_insert": !expander.context.incremental,
    });
    let actions: Vec<Action> = call(
        expander,
        "materialize",
        &format!("materialization:{}", materialization.to_lowercase()),
        details,
    )?;
    let (mut write, mut after) = (None, Vec::new());
    for action in actions {
        let next = match action {
            Action::Execute { sql } => {
                if write.is_some() { &mut after } else { &mut rendered.pre }.push(sql);
                continue;
            }
            Action::Replace { query } => (Kind::Full, query),
            Action::Append { query } => (Kind::Unmanaged { insert_overwrite: false }, query),
            Action::Merge { query, unique_key } => {
                (Kind::UniqueKey { unique_key, when_matched: None, merge_filter: None }, query)
            }
        };
        if write.replace(next).is_some() {
            return Err(Error::new(format!(
                "the materialization `{materialization}` writes the table twice in one batch"
            ))
            .hint("use adapter.execute for all but one of the writes"));
        }
    }
    rendered.post.splice(0..0, after);
    (rendered.kind, rendered.source) = match write {
        Some((kind, query)) => (kind, query.map_or(rendered.source, Source::Query)),
        None => (Kind::Unmanaged { insert_overwrite: false }, Source::Nothing),
    };
    Ok(rendered)
}
