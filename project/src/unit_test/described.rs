//! Tables' columns as the warehouse types them. A model is described over no rows of its parents,
//! so nothing has to be built first.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use mesh_sql::{Column, Relation};

use super::data::literal_rows;
use super::{Engine, Suite};
use crate::analysis::Sample;
use crate::{RenderContext, Rows, Source, Stage, Tables, syntax};

/// `None` for a table that the engine cannot describe. A test then types its rows by their values.
type Known = HashMap<String, Option<Vec<Column>>>;
pub(super) type Cache = Mutex<Known>;

pub(super) struct Described<'a> {
    pub suite: &'a Suite<'a>,
    pub engine: Engine<'a>,
}

impl Described<'_> {
    fn known(&self) -> MutexGuard<'_, Known> {
        self.suite.described.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn describe(&self, key: &str) -> Option<Vec<Column>> {
        let dialect = self.engine.dialect;
        let of = |from: &str| self.engine.run(&format!("SELECT * FROM {from} AS described WHERE 1 = 0")).ok();
        let Some(model) = self.suite.project.get(key) else {
            let table = syntax::table_of_key(key)?;
            return Some(of(&table.sql(dialect))?.columns);
        };
        let context =
            RenderContext { engine: dialect, stage: Stage::Testing, ..Sample::new(model, self).context() };
        let rendered = model.render(&context).ok()?;
        let columns = match (rendered.columns, rendered.source) {
            (Some(declared), _) => declared,
            (None, Source::Query(query)) => of(&format!("(\n{query}\n)"))?.columns,
            (None, _) => return None,
        };
        Some(model.with_validity(columns))
    }
}

impl Tables for Described<'_> {
    fn resolve(&self, key: &str) -> Option<Relation> {
        self.suite.project.get(key)?;
        Some(Relation::Query(literal_rows(&self.columns(key)?, &[], self.engine.dialect)))
    }

    /// Ancestors come first, in a loop, since a chain of models may be deeper than the stack.
    fn columns(&self, key: &str) -> Option<Vec<Column>> {
        let mut waiting = vec![(key, false)];
        while let Some((key, is_ready)) = waiting.pop() {
            if is_ready {
                let columns = self.describe(key);
                self.known().insert(key.to_owned(), columns);
            } else if !self.known().contains_key(key) {
                // It is unknown to whatever names it meanwhile, such as its own hooks.
                self.known().insert(key.to_owned(), None);
                waiting.push((key, true));
                let parents =
                    self.suite.project.get(key).map(|model| model.parents.difference(&model.side_parents));
                waiting.extend(parents.into_iter().flatten().map(|parent| (parent.as_str(), false)));
            }
        }
        self.known().get(key)?.clone()
    }

    fn query(&self, sql: &str) -> Result<Rows, String> {
        (self.engine.query)(sql)
    }
}
