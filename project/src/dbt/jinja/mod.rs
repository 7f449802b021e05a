//! dbt's Jinja, on `minijinja`.
//!
//! A [`Run`] renders one template. It cannot reach the engine: a function that needs it stops the
//! run with a [`Question`], and the caller runs it again with the answers so far.

mod functions;
mod library;
mod modules;
mod relation;
pub mod scan;
mod values;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use mesh_sql::Dialect;
use mesh_time::{Millis, Range};
use minijinja::value::{Object, ObjectRepr};
use minijinja::{State, Value};
use serde::{Deserialize, Serialize};
use serde_json::Map;

pub use self::functions::is_secret;
pub use self::library::{BUILTIN, Code, Library, Macro, parse_macros};
pub use self::relation::Relation;
pub use self::values::environment;
use self::values::{Arguments, Outcome, fail, lock, mutable};
use crate::{Error, Result, Rows};

/// Each level costs a few frames of the interpreter, which are large.
const MAX_DEPTH: usize = 48;
const MAX_CALLS: usize = 200_000;

pub type Json = serde_json::Value;
pub type Settings = Map<String, Json>;

/// What is the same for every template of a project.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub dialect: Dialect,
    /// The root project's name, then those of the installed packages.
    pub packages: Vec<String>,
    /// Holds no credentials.
    pub target: Json,
    /// The packages to search for a namespace's macros, where the project lists them.
    pub dispatch: BTreeMap<String, Vec<String>>,
}

/// The definitions that a template can see.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    pub site: Arc<Site>,
    pub package: String,
    pub macros: Arc<Library>,
    pub vars: Arc<Settings>,
    /// Environment variables as they were at load. Any other is read when it is asked for.
    pub env: BTreeMap<String, Option<String>>,
    /// By [`Wanted::key`]. None while the project is parsed, when they are still being collected.
    pub relations: Option<BTreeMap<String, Relation>>,
    pub this: Option<Relation>,
    /// The `model` variable, with its `config`.
    pub node: Json,
    /// What a unit test makes macros return, by their names.
    #[serde(skip)]
    pub overrides: Settings,
}

impl Scope {
    /// The scope of a settings file, which has no macros and no model.
    pub fn bare(dialect: Dialect, target: Json, vars: Settings) -> Scope {
        Scope {
            site: Arc::new(Site {
                dialect,
                packages: vec![String::new()],
                target,
                dispatch: BTreeMap::new(),
            }),
            package: String::new(),
            macros: Arc::default(),
            vars: Arc::new(vars),
            env: BTreeMap::new(),
            relations: None,
            this: None,
            node: Json::Null,
            overrides: Settings::new(),
        }
    }
}

/// The arguments of a `ref` or a `source`.
#[derive(Clone, Debug, PartialEq)]
pub enum Wanted {
    Ref { package: Option<String>, name: String },
    Source { source: String, table: String },
}

impl Wanted {
    pub fn key(&self) -> String {
        match self {
            Wanted::Ref { package: None, name } => format!("ref('{name}')"),
            Wanted::Ref { package: Some(package), name } => format!("ref('{package}', '{name}')"),
            Wanted::Source { source, table } => format!("source('{source}', '{table}')"),
        }
    }
}

pub enum Question {
    Query(String),
    Columns(Relation),
    /// Any row says yes.
    Exists(Relation),
}

/// The circumstances of one render.
#[derive(Clone, Default)]
pub struct Occasion {
    /// dbt's `execute`: false while a project is parsed.
    pub execute: bool,
    pub incremental: bool,
    /// Set for a microbatch model.
    pub batch: Option<Range>,
    pub execution_time: Millis,
    /// Further variables, such as the blocks that `doc` reads.
    pub extra: Arc<Settings>,
    /// To the questions of the runs before, in order.
    pub answers: Vec<Arc<Rows>>,
}

/// What a run did, beside giving text.
#[derive(Default)]
pub struct Record {
    pub configs: Vec<Settings>,
    pub wanted: Vec<Wanted>,
    pub env: BTreeMap<String, Option<String>>,
    pub question: Option<Question>,
    pub read_clock: bool,
    answered: usize,
    results: BTreeMap<String, Value>,
    /// Set while a `return` unwinds.
    returned: Option<Value>,
    /// The innermost macro that an error came out of.
    failed_in: Option<String>,
    depth: usize,
    calls: usize,
}

struct Run {
    scope: Arc<Scope>,
    occasion: Occasion,
    record: Mutex<Record>,
}

impl std::fmt::Debug for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("run")
    }
}

/// The text that `code` renders to, or the value that it returns.
pub fn render(code: &Code, scope: &Arc<Scope>, occasion: Occasion) -> (Result<Json>, Record) {
    let run = Arc::new(Run { scope: scope.clone(), occasion, record: Mutex::default() });
    let outcome = run.render(code, &scope.package, Vec::new()).and_then(|value| values::to_json(&value));
    let mut record = std::mem::take(&mut *lock(&run.record));
    let outcome = outcome.map_err(|error| {
        let cause = cause_of(&error);
        let place = record.failed_in.take().map(|place| format!(" (in {place})")).unwrap_or_default();
        Error::new(cause + &place).in_file(&code.path).at_line(code.line_of(&error))
    });
    (outcome, record)
}

fn cause_of(error: &minijinja::Error) -> String {
    error.detail().map_or_else(|| error.kind().to_string(), str::to_owned)
}

/// Renders the strings in YAML, but for those under the `verbatim` keys. A string that is one
/// expression takes its value's type.
pub fn render_settings(
    value: &mut Json,
    scope: &Arc<Scope>,
    extra: &Arc<Settings>,
    verbatim: &[&str],
) -> Result<()> {
    match value {
        Json::String(text) if scan::has_jinja(text) => {
            let code =
                scan::sole_expression(text).map_or(text.clone(), |code| format!("{{{{ return({code}) }}}}"));
            let occasion =
                Occasion { execution_time: mesh_time::now(), extra: extra.clone(), ..Occasion::default() };
            *value = render(&Code::new(code, "", 1), scope, occasion)
                .0
                .map_err(|error| Error::new(error.cause))?;
        }
        Json::Array(items) => {
            items.iter_mut().try_for_each(|item| render_settings(item, scope, extra, verbatim))?
        }
        Json::Object(members) => {
            let mut rendered =
                members.iter_mut().filter(|(key, _)| !verbatim.contains(&key.trim_start_matches('+')));
            rendered.try_for_each(|(_, member)| render_settings(member, scope, extra, verbatim))?;
        }
        _ => {}
    }
    Ok(())
}

impl Run {
    fn dialect(&self) -> Dialect {
        self.scope.site.dialect
    }

    fn render(self: &Arc<Self>, code: &Code, package: &str, locals: Vec<(String, Value)>) -> Outcome {
        {
            let mut record = lock(&self.record);
            if record.depth == MAX_DEPTH || record.calls == MAX_CALLS {
                return Err(fail(format!(
                    "macros may nest {MAX_DEPTH} deep and be called {MAX_CALLS} times, and no more"
                )));
            }
            (record.depth, record.calls) = (record.depth + 1, record.calls + 1);
        }
        let rendered =
            code.render(Value::from_object(Frame { run: self.clone(), package: package.to_owned(), locals }));
        let mut record = lock(&self.record);
        record.depth -= 1;
        record.returned.take().map_or(rendered.map(Value::from), Ok)
    }

    /// The value that a unit test gives a macro, with or without its package's name.
    fn overridden(&self, package: &str, name: &str) -> Option<Value> {
        let overrides = Some(&self.scope.overrides).filter(|overrides| !overrides.is_empty())?;
        // dbt's cross-database macros are found already dispatched.
        let name = name.split_once("__").filter(|_| package == BUILTIN).map_or(name, |(_, name)| name);
        overrides.get(&format!("{package}.{name}")).or(overrides.get(name)).map(values::from_json)
    }

    /// The macro that a bare name means, to code of `package`.
    fn find(self: &Arc<Self>, name: &str, package: &str) -> Option<Value> {
        let scope = &self.scope;
        [&scope.package, &scope.site.packages[0], package, BUILTIN]
            .into_iter()
            .find_map(|package| self.find_in(package, name))
    }

    fn find_in(self: &Arc<Self>, package: &str, name: &str) -> Option<Value> {
        let macros = &self.scope.macros;
        match macros.get(package, name) {
            Some(found) => Some(Value::from_object(Bound { run: self.clone(), found: found.clone() })),
            // Each of dbt's cross-database macros only dispatches.
            None if package == BUILTIN && macros.get(BUILTIN, &format!("default__{name}")).is_some() => {
                self.dispatch(name, Some(BUILTIN), BUILTIN)
            }
            None => None,
        }
    }

    fn dispatch(self: &Arc<Self>, name: &str, namespace: Option<&str>, caller: &str) -> Option<Value> {
        let site = &self.scope.site;
        let packages: Vec<&str> = match namespace {
            Some(namespace) if let Some(order) = site.dispatch.get(namespace) => {
                order.iter().map(String::as_str).collect()
            }
            Some(namespace) => vec![&site.packages[0], namespace],
            None => vec![&self.scope.package, &site.packages[0], caller, BUILTIN],
        };
        let names = [format!("{}__{name}", site.dialect), format!("default__{name}")];
        let found = packages
            .into_iter()
            .find_map(|package| names.iter().find_map(|name| self.scope.macros.get(package, name)))?;
        Some(Value::from_object(Bound { run: self.clone(), found: found.clone() }))
    }
}

/// The variables of one template or one call of a macro.
#[derive(Debug)]
struct Frame {
    run: Arc<Run>,
    package: String,
    locals: Vec<(String, Value)>,
}

impl Object for Frame {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let (run, name) = (&self.run, key.as_str()?);
        let local = self.locals.iter().find(|(local, _)| local == name).map(|(_, value)| value.clone());
        // A project may wrap `ref` and `source` in macros of its own.
        let wrapper = || matches!(name, "ref" | "source").then(|| run.find(name, &self.package)).flatten();
        let package = || {
            let exists = name == BUILTIN || run.scope.site.packages.iter().any(|package| package == name);
            exists.then(|| Value::from_object(Package { run: run.clone(), name: name.to_owned() }))
        };
        let context = || (name == "context").then(|| Value::from_dyn_object(self.clone()));
        local
            .or_else(wrapper)
            .or_else(|| run.global(name, &self.package))
            .or_else(package)
            .or_else(|| run.find(name, &self.package))
            .or_else(context)
    }
}

#[derive(Debug)]
struct Package {
    run: Arc<Run>,
    name: String,
}

impl Object for Package {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let name = key.as_str()?;
        self.run
            .find_in(&self.name, name)
            .or_else(|| (self.name == BUILTIN).then(|| self.run.global(name, BUILTIN)).flatten())
    }

    fn is_true(self: &Arc<Self>) -> bool {
        true
    }

    fn call_method(self: &Arc<Self>, state: &mut State, method: &str, arguments: &[Value]) -> Outcome {
        match self.get_value(&method.into()) {
            Some(found) => found.call(state, arguments),
            None if method == "get" => Err(minijinja::ErrorKind::UnknownMethod.into()),
            None => Err(fail(format!("there is no macro {}.{method}", self.name))),
        }
    }
}

#[derive(Debug)]
struct Bound {
    run: Arc<Run>,
    found: Arc<Macro>,
}

impl Object for Bound {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn call(self: &Arc<Self>, state: &mut State, arguments: &[Value]) -> Outcome {
        let Macro { package, name, parameters, code } = &*self.found;
        if let Some(value) = self.run.overridden(package, name) {
            return Ok(value);
        }
        let Arguments { mut positional, mut keywords } = Arguments::new(arguments);
        let mut locals = Vec::new();
        // A call block belongs to the caller's template, so it is run before this one starts.
        if let Some(caller) = keywords.shift_remove("caller") {
            let text = caller.call(state, &[])?;
            locals.push(("caller".to_owned(), Value::from_function(move || text.clone())));
        }
        let surplus = positional.split_off(parameters.len().min(positional.len()));
        let mut positional = positional.into_iter();
        for parameter in parameters {
            let value = positional.next().or_else(|| keywords.shift_remove(parameter));
            locals.push((parameter.clone(), mutable(value.unwrap_or_default())));
        }
        if !surplus.is_empty() && !code.text.contains("varargs") {
            return Err(fail(format!("the macro {name} takes no more than {} arguments", parameters.len())));
        }
        if let Some(keyword) = keywords.keys().next().filter(|_| !code.text.contains("kwargs")) {
            return Err(fail(format!("the macro {name} takes no argument `{keyword}`")));
        }
        locals.extend([
            ("varargs".to_owned(), surplus.into()),
            ("kwargs".to_owned(), mutable(Value::from_pairs(keywords))),
        ]);
        self.run.render(code, package, locals).map_err(|error| {
            if package != BUILTIN {
                let place = || format!("the macro {name}, at {}:{}", code.path, code.line_of(&error));
                lock(&self.run.record).failed_in.get_or_insert_with(place);
            }
            // A fresh error takes the line of the call.
            fail(cause_of(&error))
        })
    }
}
