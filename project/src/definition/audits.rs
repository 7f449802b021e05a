//! `AUDIT (...)` blocks, and their uses in a model's `audits (...)`.

use mesh_sql::{Dialect, TableName};

use super::file::cut;
use super::{Library, Piece, Properties, Role};
use crate::{Audit, Call, Error, Kind, Model, Result, Template, audit, syntax, yaml};

#[derive(Clone)]
pub(crate) struct AuditDefinition {
    /// Its arguments are the defaults.
    pub audit: Audit,
    pub skip: bool,
    pub line: u32,
    /// For a standalone audit, the properties that it shares with models.
    pub standalone: Option<Properties>,
    pub text: String,
}

impl AuditDefinition {
    pub fn parse_file(text: &str, default: Dialect) -> Result<Vec<AuditDefinition>> {
        let (dialect, mut pieces) = cut(text, default)?;
        pieces.retain(|piece| piece.role != Role::Comment);
        let (mut rest, mut audits) = (pieces.iter(), Vec::new());
        while let Some(piece) = rest.next() {
            if piece.role != Role::Audit {
                return Err(Error::new("expected AUDIT (name ...); before this").at_line(piece.line));
            }
            // The first audit's dialect is only how the file was cut.
            audits.push(AuditDefinition::read(text, piece, &mut rest, dialect).map(|mut definition| {
                if !piece.header(text, dialect).is_ok_and(|(properties, _)| properties.has("dialect")) {
                    definition.audit.dialect = default;
                }
                definition
            })?);
        }
        Ok(audits)
    }

    /// Takes the audit's query from `rest`, and any `@DEF` before it.
    pub(super) fn read(
        file: &str,
        header: &Piece,
        rest: &mut std::slice::Iter<Piece>,
        dialect: Dialect,
    ) -> Result<Self> {
        let (mut properties, _) = header.header(file, dialect)?;
        let name = properties.text("name").ok_or_else(|| properties.error("the audit has no `name`"))?;
        let first = rest.clone().next();
        let last = rest.find(|piece| !piece.template(file).is_definition(dialect));
        let Some((first, last)) =
            first.zip(last.filter(|last| matches!(last.role, Role::Query | Role::JinjaQuery | Role::Call)))
        else {
            return Err(properties
                .error(format!("the audit {name} has no query"))
                .hint("a SELECT must follow AUDIT (...);"));
        };
        let query = match last.role {
            Role::JinjaQuery => last.template(file),
            _ => Template::Sql { text: file[first.span.start..last.span.end].to_owned(), line: first.line },
        };
        let standalone = properties.flag("standalone")?.unwrap_or(false);
        let blocking = properties.flag("blocking")?.unwrap_or(!standalone);
        if standalone && blocking {
            return Err(properties.error("a standalone audit cannot be blocking"));
        }
        let arguments =
            properties.pairs("defaults")?.into_iter().map(|(name, value)| (name.to_lowercase(), value));
        let audit = Audit {
            name: name.to_lowercase(),
            arguments: arguments.collect(),
            blocking,
            dialect: properties.dialect()?.unwrap_or(dialect),
            query: Some(query),
        };
        let skip = properties.flag("skip")?.unwrap_or(false);
        if !standalone {
            properties.skip(&["description", "formatting"]);
            properties.finish("AUDIT")?;
        }
        let text = file[header.span.start..last.span.end].to_owned();
        Ok(AuditDefinition {
            audit,
            skip,
            line: header.line,
            standalone: standalone.then_some(properties),
            text,
        })
    }

    /// A standalone audit, as a model with no table.
    pub fn to_model(&self, path: &str, library: &Library) -> Result<Option<Model>> {
        let Some(mut properties) = self.standalone.clone().filter(|_| !self.skip) else { return Ok(None) };
        let mut model =
            library.blank(TableName::new(None, "", &self.audit.name), Kind::Audit, self.audit.dialect);
        let mut defaults = Properties::from_json(&library.defaults, model.dialect);
        super::build::read_schedule(&mut model, &mut properties, &mut defaults)?;
        super::build::read_notes(&mut model, &mut properties, &mut defaults)?;
        properties.finish("AUDIT")?;
        (model.path, model.text, model.audits) =
            (path.to_owned(), self.text.clone(), vec![self.audit.clone()]);
        library.complete(model, &library.scope).map(Some)
    }
}

/// The audit that a model asks for. `None` if it is switched off.
pub(super) fn resolve(
    call: Call,
    inline: &[AuditDefinition],
    library: &Library,
    dialect: Dialect,
) -> Result<Option<Audit>> {
    let defined =
        inline.iter().find(|own| own.audit.name == call.name).or_else(|| library.audits.get(&call.name));
    let mut audit = match (defined, call.name.strip_suffix("_non_blocking")) {
        (Some(definition), _) if definition.skip => return Ok(None),
        (Some(definition), _) if definition.standalone.is_some() => {
            return Err(Error::new(format!("{} is a standalone audit, so no model can list it", call.name)));
        }
        (Some(definition), _) => definition.audit.clone(),
        (None, stem) if audit::is_built_in(stem.unwrap_or(&call.name)) => Audit {
            name: call.name.clone(),
            arguments: Vec::new(),
            blocking: stem.is_none(),
            dialect,
            query: None,
        },
        (None, _) => {
            let own =
                inline.iter().chain(library.audits.values()).map(|definition| definition.audit.name.as_str());
            return Err(Error::new(format!("the audit {} is not defined", call.name))
                .hint("define it with AUDIT (...) in audits/, or below the model's query")
                .suggest(&call.name, own.chain(audit::built_in_names())));
        }
    };
    for (name, value) in call.arguments {
        if name == "blocking" {
            let blocking = yaml::boolean(&syntax::plain(&value, dialect));
            audit.blocking = blocking.ok_or_else(|| Error::new("`blocking` is true or false"))?;
        } else {
            audit.arguments.retain(|(default, _)| *default != name);
            audit.arguments.push((name, value));
        }
    }
    Ok(Some(audit))
}
