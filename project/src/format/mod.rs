//! Lays out model and audit files. Only space and the case of reserved words change.

mod nodes;
mod printer;

use std::path::{Path, PathBuf};

use mesh_sql::{Dialect, canonical};

use crate::definition::{Piece, Role, cut};
use crate::{Config, Error, Result, files, syntax};

/// A bracket or a CASE that is wider than this, with its indent, is broken into lines.
const WIDTH: usize = 80;
const MAX_PASSES: usize = 8;

/// A file whose layout differs from the standard one.
pub struct Change {
    pub path: PathBuf,
    formatted: String,
}

impl Change {
    pub fn write(&self) -> Result<()> {
        files::write(&self.path, &self.formatted)
    }
}

/// Looks at the SQL models and audits under `only`, or at all of them.
pub fn changes(config: &Config, only: &[PathBuf]) -> Result<Vec<Change>> {
    let absolute =
        |path: &PathBuf| path.canonicalize().map_err(|error| Error::new(error).in_file(path.display()));
    let only = only.iter().map(absolute).collect::<Result<Vec<_>>>()?;
    let mut changes = Vec::new();
    for root in config.roots.iter().filter(|root| !root.is_dbt) {
        let by_default = root.model_defaults.get("formatting").is_none_or(|formatting| formatting != false);
        for folder in ["audits", "models"] {
            let mut paths = files::find(&root.path, folder, &["sql"], &root.ignored)?;
            paths.retain(|path| only.is_empty() || only.iter().any(|wanted| path.starts_with(wanted)));
            for path in paths {
                changes.extend(
                    change(&path, root.dialect, by_default)
                        .map_err(|error| error.in_file(files::shown(&path)))?,
                );
            }
        }
    }
    Ok(changes)
}

fn change(path: &Path, dialect: Dialect, by_default: bool) -> Result<Option<Change>> {
    let text = files::read(path)?;
    let (dialect, pieces) = cut(&text, dialect)?;
    let header = pieces.iter().find(|piece| matches!(piece.role, Role::Model | Role::Audit));
    let wanted =
        header.map(|header| header.header(&text, dialect)?.0.flag("formatting")).transpose()?.flatten();
    let formatted = if wanted.unwrap_or(by_default) { format(&text, dialect)? } else { text.clone() };
    Ok((formatted != text).then(|| Change { path: path.to_owned(), formatted }))
}

/// One file's text in the standard layout. Jinja blocks stay as they are.
pub fn format(text: &str, default: Dialect) -> Result<String> {
    // A line break can part two symbols that were taken for one operator, so a second pass may differ.
    let mut formatted = text.to_owned();
    for _ in 0..MAX_PASSES {
        let again = lay_out(&formatted, default)?;
        if again == std::mem::replace(&mut formatted, again.clone()) {
            break;
        }
    }
    Ok(formatted)
}

fn lay_out(text: &str, default: Dialect) -> Result<String> {
    let (dialect, pieces) = cut(text, default)?;
    let mut output = String::new();
    for (at, piece) in pieces.iter().enumerate() {
        let sql = &text[piece.span.clone()];
        let ending = match piece.role {
            Role::Comment => "\n",
            Role::Query if at + 1 == pieces.len() => "\n",
            Role::VirtualBegin => ";\n",
            _ => ";\n\n",
        };
        match piece.role {
            Role::JinjaQuery => output.push_str(&format!("JINJA_QUERY_BEGIN;{sql}JINJA_END")),
            Role::JinjaStatement => output.push_str(&format!("JINJA_STATEMENT_BEGIN;{sql}JINJA_END")),
            _ => output.push_str(&statement(sql, piece, dialect, ending.starts_with(';'))?),
        }
        output.push_str(ending);
    }
    output.truncate(output.trim_end().len());
    Ok(if output.is_empty() { output } else { output + "\n" })
}

fn statement(sql: &str, piece: &Piece, dialect: Dialect, is_followed: bool) -> Result<String> {
    let tokens = syntax::tokens(sql, dialect)?;
    let nodes = nodes::read(&tokens).map_err(|error| error.at_line(piece.line))?;
    let text = printer::print(&nodes, piece.role, is_followed);
    if canonical(&text, dialect) != canonical(sql, dialect) {
        return Err(Error::new("this statement cannot be laid out without changing it")
            .at_line(piece.line)
            .hint("add `formatting false` to the model"));
    }
    Ok(text)
}
