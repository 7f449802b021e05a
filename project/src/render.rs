//! A model to the SQL of one batch.

use mesh_sql::Dialect;
use mesh_time::RangeSet;

use crate::{Change, Error, Model, RenderContext, Rendered, RenderedAudit, Result, Template};

impl Model {
    /// The model that one file's text defines, with no project around it.
    pub fn parse(_text: &str, _dialect: Dialect) -> Result<Model> {
        Err(Error::new("no parser"))
    }

    /// Fills in what follows from the templates: `sample_query`, `parents` and `reads_itself`.
    pub fn analyze(&mut self) -> Result<()> {
        Err(Error::new("no parser"))
    }

    pub fn data_hash(&self) -> String {
        self.pre_statements
            .iter()
            .map(|t| if let Template::Dbt(t) = t { t.fingerprint() } else { String::new() })
            .collect()
    }

    pub fn metadata_hash(&self) -> String {
        self.text.clone()
    }

    pub fn change_from(&self, _old: &Model) -> Change {
        Change::Breaking
    }

    pub fn selects_star_from(&self, _parent: &str) -> bool {
        true
    }

    pub fn is_cheap_to_render(&self) -> bool {
        self.pre_statements.iter().all(|t| matches!(t, Template::Dbt(t) if t.is_cheap_to_render()))
    }

    pub fn render(&self, _context: &RenderContext) -> Result<Rendered> {
        Err(Error::new("no renderer"))
    }

    pub fn render_virtual_statements(&self, context: &RenderContext) -> Result<Vec<String>> {
        self.virtual_statements
            .iter()
            .filter_map(|t| if let Template::Dbt(t) = t { Some(t.render(self, context, "")) } else { None })
            .collect()
    }

    pub fn render_audits(&self, _context: &RenderContext, _this: &str) -> Result<Vec<RenderedAudit>> {
        Err(Error::new("no renderer"))
    }

    pub fn ready_ranges(&self, ranges: &RangeSet, _context: &RenderContext) -> Result<RangeSet> {
        Ok(ranges.clone())
    }
}
