//! A dbt model, hook or test, with all that it needs to render from state.

use std::collections::BTreeSet;
use std::sync::Arc;

use mesh_sql::{Dialect, TokenKind, canonical, tokenize};
use mesh_time::{DAY, Range};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::answers::{answer, only_reads};
use super::jinja::{self, BUILTIN, Code, Library, Occasion, Question, Record, Scope, Settings, scan};
use crate::{Body, Error, Model, RenderContext, Result, Rows, Stage, fingerprint, yaml};

const MAX_QUESTIONS: usize = 500;
const HIDDEN: &str = " is_incremental ";

/// The batch that a microbatch model is rendered for, to tell whether its SQL has changed.
const SAMPLE_BATCH: Range = Range::new(11_356 * DAY, 11_357 * DAY);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Query,
    /// A query that is also rendered with `is_incremental()` true.
    Incremental,
    Microbatch,
    /// Statements. Those that it gives to `run_query` to change something come first.
    Hook,
    /// A hook that runs after its model is written, though it is rendered before.
    PostHook,
}

impl Role {
    fn is_hook(self) -> bool {
        matches!(self, Role::Hook | Role::PostHook)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Template {
    /// Its SQL was known at load, as most is.
    Fixed { dialect: Dialect, sql: String, incremental: Option<String> },
    /// Its SQL depends on the batch, the time or the warehouse.
    Live(Box<Live>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Live {
    code: Code,
    scope: Arc<Scope>,
    role: Role,
    asks_engine: bool,
    fingerprint: String,
    /// SQL to put before and after what the code gives.
    around: [String; 2],
}

impl Template {
    /// Renders `code` as far as it can be with no engine. `scope` may hold the whole project's definitions.
    pub(super) fn new(code: &Code, scope: &Arc<Scope>, role: Role) -> Result<Template> {
        let dialect = scope.site.dialect;
        let mut seen = Record::default();
        let mut samples = Vec::new();
        for incremental in [false, true].into_iter().take(if role == Role::Query { 1 } else { 2 }) {
            let batch = (role == Role::Microbatch).then_some(SAMPLE_BATCH);
            let occasion = Occasion {
                execute: true,
                incremental,
                batch,
                execution_time: SAMPLE_BATCH.end,
                ..Occasion::default()
            };
            let (sql, mut record) = jinja::render(code, scope, occasion);
            if record.question.is_none() {
                samples.push(text(sql?, role, dialect));
            }
            seen.question = seen.question.or(record.question);
            seen.read_clock |= record.read_clock;
            seen.env.append(&mut record.env);
        }
        let asks_engine = seen.question.is_some();
        let mentions = |word| code.mentions().words.contains(word);
        let varies = asks_engine
            || seen.read_clock
            || (role.is_hook() && mentions("schemas"))
            || (role == Role::Microbatch && mentions("batch"));
        if !varies && role != Role::Microbatch {
            let incremental = samples.get(1).filter(|incremental| **incremental != samples[0]).cloned();
            return Ok(Template::Fixed { dialect, sql: samples.swap_remove(0), incremental });
        }
        let scope = narrowed(code, scope, seen);
        if asks_engine {
            refuse_unsupported(code, &scope)?;
        }
        let fingerprint = if varies {
            let macros: Vec<_> =
                scope.macros.iter().map(|found| (&found.package, &found.name, &found.code.text)).collect();
            let inputs = json!([
                code.text,
                macros,
                scope.vars,
                scope.env,
                scope.relations,
                scope.site.target["name"],
                scope.node["config"]["meta"]
            ]);
            compared("", Some(&fingerprint::digest(inputs.to_string())), dialect)
        } else {
            compared(
                &samples[0],
                Some(&*samples[1]).filter(|incremental| *incremental != samples[0]),
                dialect,
            )
        };
        Ok(Template::Live(Box::new(Live {
            code: code.clone(),
            scope: Arc::new(scope),
            role,
            asks_engine,
            fingerprint,
            around: Default::default(),
        })))
    }

    pub(super) fn fixed(sql: String, dialect: Dialect) -> Template {
        Template::Fixed { dialect, sql, incremental: None }
    }

    /// The template with `is_incremental()` always false.
    pub(super) fn first_run(mut self) -> Template {
        if let Template::Fixed { incremental, .. } = &mut self {
            *incremental = None;
        }
        self
    }

    /// The template of a query that has this one inside it.
    pub(super) fn wrapped(mut self, before: &str, after: &str) -> Template {
        match &mut self {
            Template::Fixed { sql, incremental, .. } => {
                incremental.iter_mut().chain([sql]).for_each(|sql| *sql = format!("{before}{sql}{after}"));
            }
            Template::Live(live) => {
                live.around = [format!("{before}{}", live.around[0]), format!("{}{after}", live.around[1])];
                live.fingerprint = format!("{before}{}{after}", live.fingerprint);
            }
        }
        self
    }

    /// Whether it may read its model's own table when `is_incremental()` is true.
    pub(super) fn reads(&self, model: &Model) -> bool {
        match self {
            Template::Fixed { incremental, .. } => {
                incremental.as_ref().is_some_and(|sql| reads_own_table(sql, model))
            }
            Template::Live(live) => {
                let codes = live.scope.macros.iter().map(|found| &found.code).chain([&live.code]);
                codes.into_iter().any(|code| code.mentions().words.contains("this"))
            }
        }
    }

    /// SQL in the model's dialect, with tables named as in the project. `schemas` lists the
    /// environment's, as SQL strings.
    pub(crate) fn render(&self, model: &Model, context: &RenderContext, schemas: &str) -> Result<String> {
        match self {
            Template::Fixed { sql, incremental, .. } => {
                Ok(incremental.as_ref().filter(|_| context.incremental).unwrap_or(sql).clone())
            }
            Template::Live(live) => {
                Ok(format!("{}{}{}", live.around[0], live.render(model, context, schemas)?, live.around[1]))
            }
        }
    }

    /// Whatever can change the SQL: it goes into the hashes.
    pub(crate) fn fingerprint(&self) -> String {
        match self {
            Template::Fixed { dialect, sql, incremental } => compared(sql, incremental.as_deref(), *dialect),
            Template::Live(live) => live.fingerprint.clone(),
        }
    }

    pub(crate) fn is_cheap_to_render(&self) -> bool {
        !matches!(self, Template::Live(live) if live.asks_engine)
    }
}

impl Model {
    /// Whether the query that runs may read what its sample does not.
    pub(crate) fn outgrows_its_sample(&self) -> bool {
        let Body::Query(crate::Template::Dbt(Template::Live(live))) = &self.body else { return false };
        live.asks_engine || (live.role == Role::Microbatch && live.fingerprint.contains(HIDDEN))
    }
}

/// What a model's sample query does not show goes after the word `is_incremental`. An edit is
/// non-breaking only if all from that word on is unchanged.
fn compared(shown: &str, hidden: Option<&str>, dialect: Dialect) -> String {
    let hidden = hidden.map(|sql| format!("{HIDDEN}{}", canonical(sql, dialect)));
    canonical(shown, dialect) + &hidden.unwrap_or_default()
}

/// A query loses its last semicolon, so that it can be wrapped.
fn text(rendered: serde_json::Value, role: Role, dialect: Dialect) -> String {
    let mut sql = yaml::plain(&rendered);
    if !role.is_hook() && sql.contains(';') {
        let last = tokenize(&sql, dialect).unwrap_or_default().into_iter().rfind(|token| !token.is_trivia());
        sql.truncate(last.filter(|token| token.is(";")).map_or(sql.len(), |token| token.start));
    }
    sql.trim().to_owned()
}

/// Code after a query is not run at load, so it is read instead. Installed packages are left out:
/// they are full of branches for other adapters.
fn refuse_unsupported(code: &Code, scope: &Scope) -> Result<()> {
    let own = scope.macros.iter().filter(|found| found.package == scope.site.packages[0]);
    for code in [code].into_iter().chain(own.map(|found| &found.code)) {
        if let Some((name, line)) = scan::unsupported(&code.text) {
            let error = Error::new(format!("dbt's `{name}` is not supported"));
            return Err(error.in_file(&code.path).at_line(code.line + line - 1));
        }
    }
    Ok(())
}

/// The part of `scope` that `code` could use, whichever branches it takes.
fn narrowed(code: &Code, scope: &Scope, seen: Record) -> Scope {
    let (mut macros, mut vars, mut env) = (Library::default(), Settings::new(), seen.env);
    let mut words = BTreeSet::new();
    let mut pending = vec![code.mentions().clone()];
    while let Some(mentions) = pending.pop() {
        for word in mentions.words.iter().filter(|word| words.insert((*word).clone())) {
            for found in scope.macros.named_by(word, scope.site.dialect.name()) {
                pending.push(found.code.mentions().clone());
                if found.package != BUILTIN && macros.get(&found.package, &found.name).is_none() {
                    macros.insert(found.clone());
                }
            }
        }
        for (name, value) in
            scope.vars.iter().filter(|(name, _)| mentions.any_var || mentions.vars.contains(*name))
        {
            if vars.insert(name.clone(), value.clone()).is_none() {
                pending.push(Arc::new(scan::mentions(&yaml::plain(value))));
            }
        }
        let named = mentions.env_vars.iter().filter(|name| !jinja::is_secret(name));
        env.extend(named.map(|name| (name.clone(), std::env::var(name).ok())));
    }
    vars.sort_keys();
    let mut site = (*scope.site).clone();
    let is_used =
        |key: &String| words.contains(key) || ["name", "type", "schema", "database"].contains(&key.as_str());
    site.target.as_object_mut().into_iter().for_each(|target| target.retain(|key, _| is_used(key)));
    Scope { site: Arc::new(site), macros: Arc::new(macros), vars: Arc::new(vars), env, ..scope.clone() }
}

impl Live {
    fn render(&self, model: &Model, context: &RenderContext, schemas: &str) -> Result<String> {
        let schemas =
            tokenize(schemas, model.dialect)?.into_iter().filter(|token| token.kind == TokenKind::String);
        let schemas: Vec<_> = schemas.map(|token| token.value(model.dialect)).collect();
        let mut occasion = Occasion {
            execute: !(self.asks_engine && context.stage == Stage::Loading),
            incremental: context.incremental && self.role != Role::Query && model.kind.is_incremental(),
            batch: (self.role == Role::Microbatch).then_some(context.range),
            execution_time: context.execution_time,
            extra: Arc::new(Settings::from_iter([("schemas".to_owned(), json!(schemas))])),
            answers: Vec::new(),
        };
        let mut writes = String::new();
        while occasion.answers.len() <= MAX_QUESTIONS {
            let (sql, record) = jinja::render(&self.code, &self.scope, occasion.clone());
            let answer = match record.question {
                None if !occasion.execute && !self.role.is_hook() => {
                    // With no answers, it may give anything at all.
                    let sql = sql.map(|sql| text(sql, self.role, model.dialect)).ok();
                    let is_query = |sql: &String| mesh_sql::analyze(sql, model.dialect).is_ok();
                    return Ok(sql.filter(is_query).unwrap_or("SELECT *".to_owned()));
                }
                None => return Ok(writes + &text(sql?, self.role, model.dialect)),
                Some(Question::Query(sql)) if !only_reads(&sql, model.dialect) && self.role.is_hook() => {
                    writes.push_str(&format!("{sql}\n;\n"));
                    Ok(Rows::default())
                }
                Some(_) if !writes.is_empty() => {
                    Err("a hook cannot query what it has just changed; make it two hooks".to_owned())
                }
                Some(Question::Query(sql)) if self.role == Role::PostHook && reads_own_table(&sql, model) => {
                    let cause = "a post-hook is rendered before its model is written, so it cannot query it";
                    Err(format!("{cause}; do that in its SQL"))
                }
                Some(question) => answer(question, model, context),
            };
            // The run that asked stopped with an error that knows the line.
            let place = sql.err().unwrap_or_else(|| Error::new(""));
            occasion.answers.push(Arc::new(answer.map_err(|cause| Error { cause, ..place })?));
        }
        Err(Error::new(format!("a template may query the engine {MAX_QUESTIONS} times, and no more"))
            .in_file(&self.code.path))
    }
}

fn reads_own_table(sql: &str, model: &Model) -> bool {
    let tables = mesh_sql::table_references(sql, model.dialect).unwrap_or_default();
    tables.iter().any(|table| model.key_of(&table.name) == model.key())
}
