//! Renders a model over a test's inputs, and runs it.

use std::cell::RefCell;
use std::collections::HashMap;

use mesh_python::Host;
use mesh_sql::{Column, Dialect, Relation, TableName, Token, TokenKind};
use mesh_time::{DAY, Millis, Range};
use serde_json::{Value, json};

use super::compare::{Expectation, compare};
use super::data::{Data, Row, literal_rows};
use super::described::Described;
use super::{Engine, Suite, UnitTest};
use crate::columns::UNKNOWN;
use crate::{Error, Kind, Model, RenderContext, Result, Rows, Source, Stage, Tables, syntax, yaml};

/// The model under test, with its inputs in place of its parents.
pub(super) struct Trial<'a> {
    suite: &'a Suite<'a>,
    engine: Engine<'a>,
    model: &'a Model,
    is_dbt: bool,
    inputs: HashMap<String, (String, Vec<Column>)>,
    variables: Vec<(String, Value)>,
    range: Range,
    execution_time: Option<Millis>,
    /// The first thing that went wrong while a table was resolved.
    failure: RefCell<Option<Error>>,
}

pub(super) fn check(suite: &Suite, test: &UnitTest, engine: Engine) -> Result<()> {
    let outputs = test.body.get("outputs").and_then(Value::as_object).cloned().unwrap_or_default();
    if let Some(key) =
        outputs.keys().find(|key| !["query", "ctes", "rows", "partial"].contains(&key.as_str()))
    {
        return Err(Error::new(format!("`outputs` has no `{key}`"))
            .suggest(key, ["query", "ctes", "rows", "partial"]));
    }
    let ctes = outputs.get("ctes").and_then(Value::as_object).into_iter().flatten();
    let expected: Vec<_> = (ctes.map(|(name, rows)| (Some(name.as_str()), rows)))
        .chain(outputs.get("query").or(outputs.get("rows")).map(|rows| (None, rows)))
        .collect();
    if expected.is_empty() {
        return Err(Error::new("the test expects nothing").hint("list rows under `outputs:` and `query:`"));
    }
    let trial = Trial::new(suite, test, engine)?;
    let sql = trial.sql()?;
    let partial = outputs.get("partial").is_some_and(|partial| partial == true);
    for (cte, rows) in expected {
        let data = Data::read(rows, test)?;
        let sql = cte.map_or_else(|| Ok(sql.clone()), |name| select_cte(&sql, name, engine.dialect))?;
        let expectation = Expectation {
            some_columns: partial || data.partial,
            some_rows: partial && cte.is_none() && outputs.contains_key("rows"),
            ordered: !test.is_dbt() && is_ordered(&sql, engine.dialect),
            data,
        };
        let named = |error: Error| Error {
            cause: format!("the CTE {}: {}", cte.unwrap_or_default(), error.cause),
            ..error
        };
        compare(expectation, engine.run(&sql)?, engine)
            .map_err(|error| if cte.is_some() { named(error) } else { error })?;
    }
    Ok(())
}

impl Engine<'_> {
    pub(super) fn run(&self, sql: &str) -> Result<Rows> {
        (self.query)(sql).map_err(Error::new)
    }
}

impl<'a> Trial<'a> {
    pub fn new(suite: &'a Suite<'a>, test: &'a UnitTest, engine: Engine<'a>) -> Result<Trial<'a>> {
        let model = test.variant.as_ref().map_or_else(|| suite.project.find(&test.model), Ok)?;
        let (inputs, failure) = (HashMap::new(), RefCell::new(None));
        let mut trial = Trial {
            suite,
            engine,
            model,
            is_dbt: test.is_dbt(),
            inputs,
            variables: Vec::new(),
            range: Range::new(0, DAY),
            execution_time: None,
            failure,
        };
        let now = mesh_time::now();
        for (name, value) in test.body.get("vars").and_then(Value::as_object).into_iter().flatten() {
            let text = yaml::plain(value);
            match name.to_lowercase().as_str() {
                "start" => trial.range.start = mesh_time::parse_time(&text, now)?,
                "end" => trial.range.end = mesh_time::parse_end(&text, now)?,
                "execution_time" | "latest" => {
                    trial.execution_time = Some(mesh_time::parse_time(&text, now)?)
                }
                name => trial.variables.push((name.to_owned(), value.clone())),
            }
        }
        for (name, rows) in test.body.get("inputs").and_then(Value::as_object).into_iter().flatten() {
            let key = trial.model.key_of(&TableName::parse(name, trial.model.dialect)?);
            let in_input =
                |error: Error| Error { cause: format!("the input {name}: {}", error.cause), ..error };
            Data::read(rows, test).and_then(|data| trial.give(key, data, test)).map_err(in_input)?;
        }
        if trial.model.reads_itself && !trial.inputs.contains_key(&test.model) {
            trial.give(test.model.clone(), Data::default(), test)?;
        }
        Ok(trial)
    }

    fn known_columns(&self, key: &str) -> Option<Vec<Column>> {
        match self.is_dbt {
            true => Described { suite: self.suite, engine: self.engine }.columns(key),
            false => self.suite.columns.get(key, self.engine.dialect),
        }
    }

    fn give(&mut self, key: String, data: Data, test: &UnitTest) -> Result<()> {
        let dialect = self.engine.dialect;
        let mut columns = data.typed(self.known_columns(&key).unwrap_or_default(), test, dialect);
        let sql = match &data.query {
            Some(query) => {
                let given =
                    self.engine.run(&format!("SELECT * FROM ({query}\n) AS given WHERE FALSE"))?.columns;
                let is_given =
                    |column: &Column| given.iter().any(|other| other.name.eq_ignore_ascii_case(&column.name));
                let others = given.iter().filter(|other| {
                    !columns.iter().any(|known| known.name.eq_ignore_ascii_case(&other.name))
                });
                columns.extend(others.cloned().collect::<Vec<_>>());
                let select = |column: &Column| {
                    let name = dialect.ident(&column.name);
                    let value = if is_given(column) { name.as_str() } else { "NULL" };
                    match column.data_type.as_str() {
                        UNKNOWN => format!("{value} AS {name}"),
                        data_type => format!("CAST({value} AS {data_type}) AS {name}"),
                    }
                };
                format!(
                    "SELECT {} FROM ({query}\n) AS given",
                    columns.iter().map(select).collect::<Vec<_>>().join(", ")
                )
            }
            None if columns.is_empty() => {
                return Err(Error::new(format!("the columns of {key} are not known"))
                    .hint("give it a row, or list its `columns`"));
            }
            None => literal_rows(&columns, &data.rows, dialect),
        };
        self.inputs.insert(key, (sql, columns));
        Ok(())
    }

    /// A query that gives the model's rows.
    pub fn sql(&self) -> Result<String> {
        self.sql_of(self.model)
    }

    fn sql_of(&self, model: &Model) -> Result<String> {
        let is_embedded =
            |key: &String| self.suite.project.get(key).is_some_and(|parent| parent.kind == Kind::Embedded);
        let mut needed = model.parents.difference(&model.side_parents);
        if let Some(key) = needed.find(|key| !self.inputs.contains_key(*key) && !is_embedded(key)) {
            let hint = format!("list its rows under `{}:`", if self.is_dbt { "given" } else { "inputs" });
            return Err(Error::new(format!("the test has no input for {key}")).hint(hint));
        }
        let dialect = self.engine.dialect;
        let mut model = model.clone();
        model.scope.variables.extend(self.variables.iter().cloned());
        let rendered = model.render(&RenderContext {
            engine: dialect,
            range: self.range,
            execution_time: self.execution_time.unwrap_or(0),
            stage: Stage::Testing,
            environment: "prod",
            this: &model.name,
            default_catalog: model.default_catalog.as_deref(),
            incremental: false,
            tables: self,
        });
        let rendered = self.failure.take().map_or(rendered, Err)?;
        match (rendered.source, rendered.columns) {
            (Source::Query(sql), _) => {
                self.execution_time.map_or(Ok(sql.clone()), |time| freeze_clock(&sql, time, dialect))
            }
            (Source::Python(call), Some(columns)) => {
                Ok(literal_rows(&columns, &self.python_rows(&call, &columns)?, dialect))
            }
            _ => Err(Error::new(format!("a {} model has no query to test", model.kind.name()))),
        }
    }

    fn python_rows(&self, call: &str, columns: &[Column]) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        let mut answer = |question: &str, about: Value| {
            if question != "rows" {
                return (self.engine.query)(&yaml::plain(&about)).map(|rows| json!(rows));
            }
            let row = |at: usize| {
                columns
                    .iter()
                    .enumerate()
                    .map(|(n, column)| (column.name.to_lowercase(), about[n][at].clone()))
                    .collect()
            };
            rows.extend((0..about[0].as_array().map_or(0, Vec::len)).map(row));
            Ok(Value::Null)
        };
        Host::start()?.call(&serde_json::from_str(call).map_err(Error::new)?, &mut answer)?;
        Ok(rows)
    }
}

impl Tables for Trial<'_> {
    fn resolve(&self, key: &str) -> Option<Relation> {
        if let Some((sql, _)) = self.inputs.get(key) {
            return Some(Relation::Query(sql.clone()));
        }
        let embedded = self
            .suite
            .project
            .get(key)
            .filter(|model| model.kind == Kind::Embedded && key != self.model.key())?;
        self.sql_of(embedded).map(Relation::Query).map_err(|error| self.failure.replace(Some(error))).ok()
    }

    fn columns(&self, key: &str) -> Option<Vec<Column>> {
        self.inputs.get(key).map(|(_, columns)| columns.clone()).or_else(|| self.known_columns(key))
    }

    fn query(&self, sql: &str) -> Result<Rows, String> {
        (self.engine.query)(sql)
    }
}

/// The tokens outside all brackets. A bracket is represented by its closing token.
fn outer_tokens(sql: &str, dialect: Dialect) -> Vec<Token<'_>> {
    let mut depth = 0;
    let mut tokens = syntax::significant(sql, dialect).unwrap_or_default();
    tokens.retain(|token| {
        depth += syntax::nesting(token);
        depth == 0
    });
    tokens
}

fn is_ordered(sql: &str, dialect: Dialect) -> bool {
    outer_tokens(sql, dialect).array_windows().any(|[order, by]| order.is("order") && by.is("by"))
}

/// The names of a query's own CTEs, and where their definitions end.
pub(super) fn ctes(sql: &str, dialect: Dialect) -> (Vec<String>, usize) {
    let tokens = outer_tokens(sql, dialect);
    let (mut names, mut end) = (Vec::new(), 0);
    for (at, [before, token]) in tokens.array_windows().enumerate().take_while(|_| tokens[0].is("with")) {
        if before.is_any(&["with", "recursive", ","]) && !token.is("recursive") {
            names.extend(token.name(dialect));
        }
        if token.is(")") && before.is_any(&["as", "materialized"]) {
            end = token.end();
            if !tokens.get(at + 2).is_some_and(|next| next.is(",")) {
                break;
            }
        }
    }
    (names, end)
}

pub(super) fn select_cte(sql: &str, name: &str, dialect: Dialect) -> Result<String> {
    let (names, end) = ctes(sql, dialect);
    match names.iter().find(|known| known.eq_ignore_ascii_case(name)) {
        Some(known) => Ok(format!("{} SELECT * FROM {}", &sql[..end], dialect.ident(known))),
        None => Err(Error::new(format!("the query has no CTE named {name}"))
            .suggest(name, names.iter().map(String::as_str))),
    }
}

/// Makes `CURRENT_DATE`, `NOW()` and their like give the test's execution time.
fn freeze_clock(sql: &str, time: Millis, dialect: Dialect) -> Result<String> {
    let tokens = syntax::tokens(sql, dialect)?;
    let moment = mesh_time::civil(time);
    let (mut frozen, mut at) = (String::new(), 0);
    while let Some(token) = tokens.get(at) {
        let is_called = matches!(tokens[at + 1..], [open, close, ..] if open.is("(") && close.is(")"));
        let is_free = token.kind == TokenKind::Word && !(at > 0 && tokens[at - 1].is("."));
        let value = match token.text.to_lowercase().as_str() {
            word if !is_free || (!is_called && ["now", "today"].contains(&word)) => None,
            "current_date" | "today" => Some(format!("CAST('{}' AS DATE)", moment.date())),
            "current_time" => Some(format!("CAST('{}' AS TIME)", moment.time())),
            "current_timestamp" | "now" => {
                Some(format!("CAST('{} {}' AS TIMESTAMP)", moment.date(), moment.time()))
            }
            _ => None,
        };
        frozen.push_str(value.as_deref().unwrap_or(token.text));
        at += if value.is_some() && is_called { 3 } else { 1 };
    }
    Ok(frozen)
}
