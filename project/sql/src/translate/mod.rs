//! From the SQL that a model is written in to the SQL that an engine runs.

mod clauses;
mod forgiven;
mod meaning;
mod transpile;

use crate::analysis::Catalog;
use crate::{Dialect, Result, tree};

/// `sql`, written in `from`, as `to` runs it.
///
/// Within one dialect the text is kept, but for the forms that SQLMesh forgives and the engine does
/// not, such as `x::int` on Trino. Between dialects it is transpiled, or refused where that is
/// known to change its meaning.
pub fn translate(sql: &str, from: Dialect, to: Dialect) -> Result<String> {
    translate_with(sql, from, to, &|_| None)
}

/// As [`translate`]. `catalog` is asked only to spell out a star that the engine cannot run as written.
pub fn translate_with(sql: &str, from: Dialect, to: Dialect, catalog: Catalog) -> Result<String> {
    let nodes = tree::parse(sql, from)?;
    if let Some(rewritten) = clauses::rewrite(sql, &nodes, from, to, catalog)? {
        return forms(&rewritten, &tree::parse(&rewritten, from)?, from, to);
    }
    forms(sql, &nodes, from, to)
}

fn forms(sql: &str, nodes: tree::Nodes, from: Dialect, to: Dialect) -> Result<String> {
    if from != to || forgiven::needs_transpiling(nodes, to) {
        transpile::refuse_known_faults(nodes, from, to)?;
        let valid = forgiven::rewrite(sql, nodes, from, to);
        let transpiled = if to == Dialect::DuckDb {
            let (hidden, forms) = meaning::hide(&valid, from)?;
            forms.spell_out(&transpile::statements(&hidden, from, to)?)?
        } else {
            transpile::statements(&valid, from, to)?
        };
        return Ok(forgiven::rewrite(&transpiled, &tree::parse(&transpiled, to)?, to, to));
    }
    Ok(forgiven::rewrite(sql, nodes, from, to))
}

/// A type's name, written in `from`, as `to` spells it.
pub fn translate_type(text: &str, from: Dialect, to: Dialect) -> Result<String> {
    let mut edits = tree::Edits::default();
    forgiven::data_type(&tree::parse(text, from)?, from, &mut edits);
    let text = edits.apply(text);
    if from == to { Ok(text) } else { translate_type(&transpile::data_type(&text, from, to)?, to, to) }
}
