//! Expands `@` macros on tokens, so that the rest of the user's text stays as it is.
//!
//! Every value is SQL text in the template's dialect. `splice.rs` walks the tokens, `variables.rs` has
//! the variables, `functions.rs` the built-in functions, and `condition.rs` evaluates conditions.

mod condition;
mod functions;
mod generators;
mod jinja;
mod splice;
mod variables;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use mesh_sql::{Column, Dialect, TableName};
use regex::{Captures, Regex};

pub(crate) use functions::Arguments;
pub(crate) use jinja::{environment as jinja_environment, jinja_error};

use crate::{Error, Model, RenderContext, Result, Scope, Stage, Template, python, syntax};

const MAX_DEPTH: usize = 64;
/// The most SQL that the macros of one model may write, counting each intermediate result.
const MAX_EXPANSION_BYTES: usize = 32 << 20;
/// What a call costs of that, so that calls which write nothing end too.
const CALL_COST: usize = 64;

/// A variable's name within a string or a quoted name.
static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"@\{(\w+)\}|@(\w+)").expect("a valid pattern"));

/// The macros that stand for a clause's keyword, and drop the clause when their condition is false.
const CLAUSES: [(&str, &str); 7] = [
    ("with", "WITH"),
    ("join", "JOIN"),
    ("where", "WHERE"),
    ("group_by", "GROUP BY"),
    ("having", "HAVING"),
    ("order_by", "ORDER BY"),
    ("limit", "LIMIT"),
];

pub(crate) struct Expander<'a> {
    pub model: &'a Model,
    pub scope: &'a Scope,
    pub context: &'a RenderContext<'a>,
    pub dialect: Dialect,
    /// What `@this_model` stands for.
    pub this: &'a TableName,
    /// The keys of the tables whose columns a macro asked for.
    pub inspected: BTreeSet<String>,
    pub bindings: Vec<Binding>,
    functions: BTreeMap<String, Lambda>,
    /// The text is a condition, or the argument of `@EVAL`.
    evaluating: bool,
    depth: usize,
    spent: usize,
}

pub(crate) struct Binding {
    pub name: String,
    pub sql: String,
    /// A lambda's parameter, which needs no `@`.
    bare: bool,
}

#[derive(Clone)]
struct Lambda {
    parameters: Vec<String>,
    body: String,
}

/// What a macro function gives.
pub(crate) enum Expansion {
    One(String),
    /// Spliced into the list around it. An empty one takes its comma with it.
    Many(Vec<String>),
}

impl Expansion {
    fn into_items(self) -> Vec<String> {
        match self {
            Expansion::One(sql) if sql.is_empty() => Vec::new(),
            Expansion::One(sql) => vec![sql],
            Expansion::Many(items) => items,
        }
    }
}

impl<'a> Expander<'a> {
    pub fn new(model: &'a Model, context: &'a RenderContext<'a>) -> Self {
        Expander {
            model,
            scope: &model.scope,
            context,
            dialect: model.dialect,
            this: context.this,
            inspected: BTreeSet::new(),
            bindings: Vec::new(),
            functions: BTreeMap::new(),
            evaluating: false,
            depth: 0,
            spent: 0,
        }
    }

    /// An expander that knows every `@DEF` of the model, wherever in the file it stands.
    pub fn with_definitions(model: &'a Model, context: &'a RenderContext<'a>) -> Result<Self> {
        let mut expander = Expander::new(model, context);
        for template in model.pre_statements.iter().chain(&model.post_statements) {
            if template.is_definition(model.dialect) {
                expander.template(template)?;
            }
        }
        Ok(expander)
    }

    pub fn bind(&mut self, name: &str, sql: String) {
        self.bindings.push(Binding { name: name.to_lowercase(), sql, bare: false });
    }

    /// Zero or more statements, in the template's dialect and with tables named as written.
    pub fn template(&mut self, template: &Template) -> Result<String> {
        match template {
            Template::Sql { text, line } => self.expand_from(text, Some(*line)),
            Template::Jinja { text, line } => {
                let sql = self.render_jinja(text, *line)?;
                self.expand(&sql).map_err(|error| error.at_line(*line))
            }
            Template::Python { entry } => {
                let sql = python::query(self, entry)?;
                self.expand(&sql)
            }
            Template::Dbt(template) => {
                let schemas = self.bindings.iter().find(|binding| binding.name == "schemas");
                template.render(self.model, self.context, schemas.map_or("", |binding| &binding.sql))
            }
        }
    }

    pub fn expand(&mut self, text: &str) -> Result<String> {
        self.expand_from(text, None)
    }

    /// Fills in the variables that `text` names. An `@` before anything else stays, as in an address.
    fn interpolate(&mut self, text: &str) -> Result<String> {
        let mut room = MAX_EXPANSION_BYTES.saturating_sub(self.spent);
        let filled = PLACEHOLDER.replace_all(text, |found: &Captures| {
            let name = found.get(1).or(found.get(2)).map_or("", |name| name.as_str());
            let value = if room > 0 { self.variable(name) } else { None };
            let value = value.map_or_else(|| found[0].to_owned(), |sql| syntax::plain(&sql, self.dialect));
            room = room.saturating_sub(value.len());
            value
        });
        self.spend(filled.len())?;
        Ok(filled.into_owned())
    }

    fn nested<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return Err(Error::new(format!("macros are nested more than {MAX_DEPTH} deep"))
                .hint("look for a macro that calls itself"));
        }
        self.spend(CALL_COST)?;
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.spent += bytes;
        if self.spent >= MAX_EXPANSION_BYTES {
            return Err(Error::new(format!(
                "macros expand past the limit of {} MiB",
                MAX_EXPANSION_BYTES >> 20
            )));
        }
        Ok(())
    }

    /// A table's columns, with types in the engine's dialect. `None` while they cannot be known.
    pub fn columns_of(&mut self, table: &str) -> Result<Option<Vec<Column>>> {
        let name = TableName::parse(table, self.dialect)?;
        let key = if name == *self.this { self.model.key() } else { self.model.key_of(&name) };
        let (tables, engine) = (self.context.tables, self.context.engine);
        self.inspected.insert(key.clone());
        let known = tables.columns(&key);
        if known.is_some() || self.context.stage == Stage::Loading {
            return Ok(known);
        }
        if key == self.model.key()
            && let Some(columns) = self.model.written_columns(engine)
        {
            return Ok(Some(columns));
        }
        let probe = match tables.resolve(&key) {
            Some(relation) => format!("SELECT * FROM {} AS probe LIMIT 0", relation.sql(engine)),
            None if key == self.model.key() => {
                format!("SELECT * FROM {} LIMIT 0", self.context.this.sql(engine))
            }
            None => format!("SELECT * FROM {} LIMIT 0", name.sql(engine)),
        };
        let rows = tables
            .query(&probe)
            .map_err(|cause| Error::new(format!("cannot find the columns of {key}: {cause}")))?;
        Ok(Some(rows.columns))
    }
}

/// The truth of a constant expression, such as `'a' = 'a'`.
pub(crate) fn constant_flag(sql: &str, dialect: Dialect) -> Option<bool> {
    match condition::evaluate(sql, dialect) {
        Ok(condition::Value::Bool(flag)) => Some(flag),
        _ => None,
    }
}

impl Template {
    /// Whether this is a `@DEF`, which writes no SQL itself.
    pub(crate) fn is_definition(&self, dialect: Dialect) -> bool {
        let Template::Sql { text, .. } = self else { return false };
        let tokens = syntax::significant(text, dialect).unwrap_or_default();
        matches!(tokens[..], [sign, name, ..] if sign.is("@") && name.is("def"))
    }
}
