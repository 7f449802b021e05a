//! A model to the SQL of one batch: expand macros, translate, then resolve tables.

use mesh_sql::{Column, Dialect, Relation, TableName};
use mesh_time::RangeSet;

use crate::analysis::{single_query, statements};
use crate::macros::Expander;
use crate::{
    Body, Error, Hooks, Kind, Model, RenderContext, Rendered, RenderedAudit, Result, Scd2By, Source, Stage,
    Template, audit, python, syntax,
};

impl Model {
    /// False when rendering starts Python or may query the engine.
    pub fn is_cheap_to_render(&self) -> bool {
        let query = if let Body::Query(template) = &self.body { Some(template) } else { None };
        let mut templates = (query.into_iter())
            .chain(self.pre_statements.iter().chain(&self.post_statements).chain(&self.virtual_statements))
            .chain(self.audits.iter().filter_map(|audit| audit.query.as_ref()));
        self.scope.python_names.is_empty()
            && self.inspected.is_empty()
            && templates.all(|template| !matches!(template, Template::Dbt(dbt) if !dbt.is_cheap_to_render()))
    }

    /// Blocks while Python or the engine answers.
    pub fn render(&self, context: &RenderContext) -> Result<Rendered> {
        self.with_expander(context, |expander| {
            let pre = expander.statements(&self.pre_statements)?;
            let source = match (&self.body, &self.kind) {
                (Body::Query(template), _) => {
                    let sql = expander.template(template)?;
                    let query =
                        single_query(&sql, self.dialect).and_then(|query| expander.finish(query, &|_| None));
                    Source::Query(query.map_err(|error| template.locate(error))?)
                }
                (Body::Python { entry }, _) => Source::Python(python::model_call(expander, entry)?),
                (Body::None, Kind::Seed(_)) => Source::Seed,
                (Body::None, _) => Source::Nothing,
            };
            let rendered = Rendered {
                kind: expander.kind()?,
                source,
                pre,
                post: expander.statements(&self.post_statements)?,
                columns: self.declared_columns(context.engine)?,
                partitioned_by: expander.expressions(&self.partitioned_by)?,
                clustered_by: expander.expressions(&self.clustered_by)?,
                physical_properties: expander.properties(&self.physical_properties)?,
                virtual_properties: expander.properties(&self.virtual_properties)?,
                session_properties: expander.properties(&self.session_properties)?,
            };
            python::materialize(expander, rendered)
        })
    }

    pub fn render_virtual_statements(&self, context: &RenderContext) -> Result<Vec<String>> {
        self.with_expander(context, |expander| expander.statements(&self.virtual_statements))
    }

    /// `this` is the rows to audit, as SQL that can follow FROM and has no alias.
    pub fn render_audits(&self, context: &RenderContext, this: &str) -> Result<Vec<RenderedAudit>> {
        self.audits
            .iter()
            .map(|audit| audit::render(self, audit, context, this).map_err(|error| self.locate(error)))
            .collect()
    }

    /// The part of `ranges` that every signal says is ready.
    pub fn ready_ranges(&self, ranges: &RangeSet, context: &RenderContext) -> Result<RangeSet> {
        let mut signals = self.signals.iter();
        self.with_expander(context, |expander| {
            signals.try_fold(ranges.clone(), |ready, signal| python::signal(expander, signal, &ready))
        })
    }

    pub(crate) fn declared_columns(&self, engine: Dialect) -> Result<Option<Vec<Column>>> {
        let translate = |column: &Column| {
            Ok(Column::new(&column.name, mesh_sql::translate_type(&column.data_type, self.dialect, engine)?))
        };
        self.columns.as_ref().map(|columns| columns.iter().map(translate).collect()).transpose()
    }

    fn with_expander<T>(
        &self,
        context: &RenderContext,
        work: impl FnOnce(&mut Expander) -> Result<T>,
    ) -> Result<T> {
        Expander::with_definitions(self, context)
            .and_then(|mut expander| work(&mut expander))
            .map_err(|error| self.locate(error))
    }

    fn locate(&self, error: Error) -> Error {
        if self.path.is_empty() { error } else { error.in_file(&self.path) }
    }
}

impl Hooks {
    /// The statements of the context's stage, given the environment's views.
    pub fn render(&self, context: &RenderContext, views: &[TableName]) -> Result<Vec<String>> {
        let Hooks(model) = self;
        let list = |mut names: Vec<String>| {
            names.sort();
            names.dedup();
            syntax::literal(&names.into(), model.dialect)
        };
        model.with_expander(context, |expander| {
            expander.bind("schemas", list(views.iter().map(|view| view.schema.clone()).collect()));
            expander.bind("views", list(views.iter().map(TableName::to_string).collect()));
            let before = context.stage == Stage::BeforeAll;
            expander.statements(if before { &model.pre_statements } else { &model.post_statements })
        })
    }
}

impl Expander<'_> {
    /// Expanded SQL in the engine's dialect, with its tables resolved. `special` has the first word on each.
    pub(crate) fn finish(
        &self,
        sql: &str,
        special: &dyn Fn(&TableName) -> Option<Relation>,
    ) -> Result<String> {
        let (tables, engine) = (self.context.tables, self.context.engine);
        let names = |table: &TableName| {
            Some(tables.columns(&self.model.key_of(table))?.into_iter().map(|column| column.name).collect())
        };
        let sql = mesh_sql::translate_with(sql, self.dialect, engine, &names)?;
        Ok(mesh_sql::replace_tables(&sql, engine, &|table| special(table).or_else(|| self.resolve(table)))?)
    }

    pub(crate) fn resolve(&self, table: &TableName) -> Option<Relation> {
        // The engine may tell cases apart where the model's dialect does not.
        let key = self.dialect.normalize(&self.model.key_of(table), true);
        if key == self.model.key() && self.model.kind.has_table() && self.context.stage != Stage::Testing {
            return Some(Relation::Table(self.context.this.clone()));
        }
        self.context.tables.resolve(&key)
    }

    fn statements(&mut self, templates: &[Template]) -> Result<Vec<String>> {
        let mut finished = Vec::new();
        for template in templates {
            let sql = self.template(template)?;
            for statement in statements(&sql, self.dialect)? {
                finished.push(self.finish(statement, &|_| None).map_err(|error| template.locate(error))?);
            }
        }
        Ok(finished)
    }

    /// Part of a statement, translated within `before` and then cut out again after the word `marker`.
    fn fragment(&self, before: &str, marker: &str, sql: &str) -> Result<String> {
        let whole = self.finish(&format!("{before} {sql}"), &|_| None)?;
        let found = whole.find(marker).map(|at| whole[at + marker.len()..].trim().to_owned());
        found.ok_or_else(|| Error::new(format!("cannot translate `{sql}` to {}", self.context.engine)))
    }

    /// An expression that has been expanded, in the engine's dialect.
    pub(crate) fn expression(&self, sql: &str) -> Result<String> {
        let (dialect, engine) = (self.dialect, self.context.engine);
        match syntax::significant(sql, dialect)?[..] {
            [_] if dialect == engine => Ok(sql.to_owned()),
            [token]
                if let Some(name) =
                    token.name(dialect).filter(|_| !token.is_any(&["true", "false", "null"])) =>
            {
                Ok(engine.ident(&name))
            }
            _ => self.finish(sql, &|_| None),
        }
    }

    fn expressions(&self, list: &[String]) -> Result<Vec<String>> {
        // A partition transform is no function, so it must keep its name.
        let one = |sql: &String| {
            if sql.contains('(') && !sql.contains("::") { self.requote(sql) } else { self.expression(sql) }
        };
        list.iter().map(one).collect()
    }

    /// The same tokens, with names and strings quoted as the engine does it.
    fn requote(&self, sql: &str) -> Result<String> {
        let (dialect, engine) = (self.dialect, self.context.engine);
        let spell = |token: mesh_sql::Token| match token.kind {
            mesh_sql::TokenKind::String => engine.string(&token.value(dialect)),
            mesh_sql::TokenKind::QuotedIdent => engine.ident(&token.value(dialect)),
            _ => token.text.to_owned(),
        };
        Ok(syntax::tokens(sql, dialect)?.into_iter().map(spell).collect())
    }

    fn properties(&mut self, properties: &[(String, String)]) -> Result<Vec<(String, String)>> {
        let mut rendered = Vec::new();
        for (name, value) in properties {
            let value = self.expand(value)?;
            if !syntax::is_null(&value) {
                rendered.push((name.clone(), self.requote(&value)?));
            }
        }
        Ok(rendered)
    }

    fn kind(&mut self) -> Result<Kind> {
        let mut kind = self.model.kind.clone();
        let translate = |expander: &Self, list: &mut Vec<String>| {
            list.iter_mut().try_for_each(|sql| expander.expression(sql).map(|translated| *sql = translated))
        };
        match &mut kind {
            Kind::UniqueKey { unique_key, when_matched, merge_filter } => {
                translate(self, unique_key)?;
                if let Some(sql) = merge_filter {
                    let expanded = self.expand(sql)?;
                    *sql = self.expression(&expanded)?;
                }
                if let Some(sql) = when_matched {
                    let expanded = self.expand(sql)?;
                    *sql = self.fragment(
                        "MERGE INTO t AS target USING s AS source ON 1 = 1",
                        "1 = 1",
                        &expanded,
                    )?;
                }
            }
            Kind::Scd2(history) => {
                translate(self, &mut history.unique_key)?;
                history.time_data_type =
                    mesh_sql::translate_type(&history.time_data_type, self.dialect, self.context.engine)?;
                if let Scd2By::Column { columns: Some(columns), .. } = &mut history.by {
                    translate(self, columns)?;
                }
            }
            _ => {}
        }
        Ok(kind)
    }
}
