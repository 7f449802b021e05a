//! What can be learnt about a model by rendering it once, with no engine.

use std::collections::BTreeSet;

use mesh_sql::{Column, Dialect, TableName, Token};
use mesh_time::{DAY, Millis, Range};

use crate::macros::Expander;
use crate::{
    Body, Error, Kind, Model, NoTables, RenderContext, Result, Stage, Tables, Template, audit, syntax,
};

/// 2001-02-03 to 2001-03-07, run on 2001-04-09. No two time macros agree, so a swap of them shows.
const SAMPLE_RANGE: Range = Range::new(11_356 * DAY, 11_388 * DAY);
const SAMPLE_EXECUTION: Millis = 11_421 * DAY + 3_723_000;

/// Part of a sample query, for people: its made-up times are named for what they stand for.
pub(crate) fn name_sample_times(sql: &str) -> String {
    let Range { start, end } = SAMPLE_RANGE;
    let times = [(start, "@start"), (end - 1, "@end"), (end, "@end"), (SAMPLE_EXECUTION, "@execution")];
    times.iter().fold(sql.to_owned(), |sql, (time, name)| {
        let opening = format!("'{}", mesh_time::civil(*time).date());
        let mut parts = sql.split(&opening);
        let first = parts.next().unwrap_or_default().to_owned();
        parts.fold(first, |text, part| text + name + part.split_once('\'').map_or(part, |(_, rest)| rest))
    })
}

/// The circumstances of a render while the project loads.
pub(crate) struct Sample<'a> {
    model: &'a Model,
    tables: &'a dyn Tables,
}

impl<'a> Sample<'a> {
    pub fn new(model: &'a Model, tables: &'a dyn Tables) -> Self {
        Sample { model, tables }
    }

    pub fn context(&self) -> RenderContext<'a> {
        RenderContext {
            engine: self.model.dialect,
            range: SAMPLE_RANGE,
            execution_time: SAMPLE_EXECUTION,
            stage: Stage::Loading,
            environment: "prod",
            this: &self.model.name,
            default_catalog: self.model.default_catalog.as_deref(),
            incremental: false,
            tables: self.tables,
        }
    }
}

impl Model {
    /// Fills in what follows from the templates: `sample_query`, `parents` and `reads_itself`.
    pub fn analyze(&mut self) -> Result<()> {
        self.analyze_with(&NoTables)
    }

    pub(crate) fn analyze_with(&mut self, tables: &dyn Tables) -> Result<()> {
        let context = Sample::new(self, tables).context();
        let mut expander = Expander::with_definitions(self, &context)?;
        let (mut read, mut beside) = (self.parents.clone(), BTreeSet::new());
        read.retain(|parent| !self.side_parents.contains(parent));
        let mut sample = None;
        if let Body::Query(template) = &self.body {
            let query = expander.template(template)?;
            single_query(&query, self.dialect).map_err(|error| template.locate(error))?;
            read.extend(self.tables_read(&query, self.dialect, template, !self.parents.is_empty())?);
            read.extend(expander.inspected.iter().filter(|key| **key != self.key()).cloned());
            sample = Some(query);
        }
        let inspected = expander.inspected.clone();
        for template in self.pre_statements.iter().chain(&self.post_statements) {
            beside.extend(self.tables_read(&expander.template(template)?, self.dialect, template, true)?);
        }
        for template in &self.virtual_statements {
            expander.template(template)?;
        }
        for audit in &self.audits {
            let sql = audit::sample(audit, &mut expander)?;
            let found = self.tables_read(&sql, audit.dialect, &Template::sql(""), true)?;
            if self.kind == Kind::Audit { &mut read } else { &mut beside }.extend(found);
        }

        let key = self.key();
        self.reads_itself |= read.remove(&key);
        self.side_parents =
            beside.into_iter().filter(|parent| *parent != key && !read.contains(parent)).collect();
        self.parents = read.union(&self.side_parents).cloned().collect();
        (self.sample_query, self.inspected) = (sample, inspected);
        self.read_column_comments();
        Ok(())
    }

    /// `forgiving` takes SQL whose tables cannot be told as reading none.
    fn tables_read(
        &self,
        sql: &str,
        dialect: Dialect,
        template: &Template,
        forgiving: bool,
    ) -> Result<Vec<String>> {
        match mesh_sql::table_references(sql, dialect) {
            Ok(found) => Ok(found
                .iter()
                .filter(|table| !table.is_target)
                .map(|table| self.key_of(&table.name))
                .collect()),
            Err(_) if forgiving => Ok(Vec::new()),
            Err(error) => {
                let line = template.line().map(|line| line + error.line(sql) as u32 - 1);
                let cause = format!("cannot tell which tables the query reads: {error}");
                Err(Error {
                    line,
                    ..Error::new(cause).hint("check the SQL, or list the tables under `depends_on`")
                })
            }
        }
    }

    /// Comments in the SELECT list describe columns, unless `column_descriptions` does.
    fn read_column_comments(&mut self) {
        let commented = self.sample_query().filter(|sql| sql.contains("--") || sql.contains("/*"));
        let Some(sql) = commented.filter(|_| self.column_descriptions.is_empty()) else { return };
        let outputs =
            mesh_sql::analyze(sql, self.dialect).map(|analysis| analysis.outputs).unwrap_or_default();
        self.column_descriptions =
            outputs.into_iter().filter_map(|output| output.name.zip(output.comment)).collect();
    }

    /// As `sample_query`, for another range.
    pub fn query_for(&self, range: Range) -> Result<Option<String>> {
        let Body::Query(template) = &self.body else { return Ok(None) };
        let context = RenderContext { range, ..Sample::new(self, &NoTables).context() };
        Expander::with_definitions(self, &context)?.template(template).map(Some)
    }

    /// Whether the model gains a column when this parent does. True in doubt.
    pub fn selects_star_from(&self, parent: &str) -> bool {
        let Some(sql) = self.sample_query().filter(|_| self.parents.contains(parent)) else { return false };
        let is_parent = |table: &&TableName| self.key_of(table) == parent;
        self.inspected.contains(parent)
            || mesh_sql::analyze(sql, self.dialect)
                .map_or(true, |analysis| analysis.stars().iter().any(is_parent))
    }

    /// The columns that the query compares with the date of a batch's last day.
    pub fn day_bounded_columns(&self) -> Vec<String> {
        let Body::Query(Template::Sql { text, .. }) = &self.body else { return Vec::new() };
        let tokens = syntax::significant(text, self.dialect).unwrap_or_default();
        let uncast = (1..tokens.len()).filter(|&at| !tokens[at - 1].is("::"));
        uncast.filter_map(|at| compared_with_last_day(&tokens[at..])?.name(self.dialect)).collect()
    }

    /// A warning when such a column is a timestamp. Of two `columns` with one name, the first counts.
    pub fn lost_day_warning(&self, columns: &[Column]) -> Option<String> {
        let named = |name: String| columns.iter().find(|column| column.name.eq_ignore_ascii_case(&name));
        let mut bounded = self.day_bounded_columns().into_iter().filter_map(named);
        let column = bounded.find(|column| {
            ["timestamp", "datetime"].iter().any(|name| column.data_type.to_lowercase().starts_with(name))
        })?;
        Some(format!(
            "{}: `{}` is a timestamp, so comparing it with a date drops each batch's last day after midnight; \
             filter it with BETWEEN @start_dt AND @end_dt",
            self.name, column.name
        ))
    }
}

/// The column in `column BETWEEN @start AND @end_ds` or `column <= @end_ds`.
fn compared_with_last_day<'t, 's>(tokens: &'t [Token<'s>]) -> Option<&'t Token<'s>> {
    let (column, sign, end, rest) = match tokens {
        [column, between, _, _, and, sign, end, rest @ ..] if between.is("between") && and.is("and") => {
            (column, sign, end, rest)
        }
        [column, operator, sign, end, rest @ ..] if operator.is("<=") => (column, sign, end, rest),
        _ => return None,
    };
    let shifted = rest.first().is_some_and(|next| next.is_any(&["+", "||"]));
    (sign.is("@") && end.is_any(&["end_ds", "end_date"]) && !shifted).then_some(column)
}

/// The statements of expanded SQL, without the comments after each.
pub(crate) fn statements(sql: &str, dialect: Dialect) -> Result<Vec<&str>> {
    if !sql.contains([';', '-', '/']) {
        return Ok(Some(sql.trim()).filter(|sql| !sql.is_empty()).into_iter().collect());
    }
    let tokens = syntax::tokens(sql, dialect)?;
    Ok(syntax::split(&tokens, ";")
        .iter()
        .map(|part| &sql[part[0].start..part[part.len() - 1].end()])
        .collect())
}

pub(crate) fn single_query(sql: &str, dialect: Dialect) -> Result<&str> {
    match statements(sql, dialect)?[..] {
        [query] => Ok(query),
        [] => Err(Error::new("the query expands to nothing")),
        _ => Err(Error::new("the query expands to more than one statement")),
    }
}

impl Template {
    fn line(&self) -> Option<u32> {
        match self {
            Template::Sql { line, .. } | Template::Jinja { line, .. } => Some(*line),
            _ => None,
        }
    }

    pub(crate) fn locate(&self, error: Error) -> Error {
        Error { line: error.line.or(self.line()), ..error }
    }
}
