//! Applies blueprints, defaults and macros to a definition, and reads its properties.

use std::borrow::Cow;
use std::collections::BTreeMap;

use mesh_sql::{Dialect, TableName};
use mesh_time::{Cron, Unit};

use super::properties::{self, Properties};
use super::{Definition, Library, audits, kinds};
use crate::analysis::Sample;
use crate::macros::Expander;
use crate::{Body, Error, Kind, Model, NoTables, Result, Scope, Template, seed, syntax, yaml};

const MAX_BLUEPRINTS: usize = 10_000;
/// Their macros may name the batch or the table, so they are expanded with each render.
const RENDERED_LATER: [&str; 6] =
    ["kind", "audits", "signals", "physical_properties", "virtual_properties", "session_properties"];

impl Model {
    /// The model that one file's text defines, with no project around it.
    pub fn parse(text: &str, dialect: Dialect) -> Result<Model> {
        let library = Library::new(dialect);
        let models =
            Definition::parse("", text, dialect)?.map(|definition| library.build(&definition)).transpose()?;
        models.into_iter().flatten().next().ok_or_else(|| Error::new("the text defines no model"))
    }
}

impl Library {
    pub fn blank(&self, name: TableName, kind: Kind, dialect: Dialect) -> Model {
        let (project, default_catalog) = (self.project.clone(), self.default_catalog.clone());
        Model { project, default_catalog, ..Model::new(name, kind, dialect) }
    }

    /// One model for each blueprint, less those that are not enabled.
    pub fn build(&self, definition: &Definition) -> Result<Vec<Model>> {
        let mut properties = definition.properties.clone();
        let mut stub = self.blank(TableName::new(None, "", "model"), Kind::Full, definition.dialect);
        let blueprints = properties.read("blueprints", |value, _| self.blueprints(value, &stub))?;
        let mut models = Vec::new();
        for blueprint in blueprints.unwrap_or_else(|| vec![BTreeMap::new()]) {
            stub.scope.blueprint = blueprint;
            models.extend(self.build_one(definition, properties.clone(), &stub)?);
        }
        Ok(models)
    }

    fn blueprints(&self, value: &str, stub: &Model) -> Result<Vec<BTreeMap<String, String>>> {
        let dialect = stub.dialect;
        let sample = Sample::new(stub, &NoTables);
        let context = sample.context();
        let mut expander = Expander::new(stub, &context);
        expander.scope = &self.scope;
        let mut list = expander.expand(value)?;
        // A macro gives the blueprints themselves, with no brackets around them all.
        let lone = |items: &[String]| items.first().is_some_and(|first| !first.starts_with(['(', '[']));
        let mut items = syntax::items(&list, dialect)?;
        if lone(&items) && value.starts_with('@') {
            list = format!("({list})");
            items = syntax::items(&list, dialect)?;
        }
        if items.len() > MAX_BLUEPRINTS {
            return Err(Error::new(format!("there are more than {MAX_BLUEPRINTS}")));
        }
        let variables = |item: &String| {
            Ok(syntax::pairs(item, dialect)?
                .into_iter()
                .map(|(name, value)| (name.to_lowercase(), value))
                .collect())
        };
        items.iter().map(variables).collect()
    }

    fn build_one(&self, definition: &Definition, mut own: Properties, stub: &Model) -> Result<Option<Model>> {
        let dialect = definition.dialect;
        let sample = Sample::new(stub, &NoTables);
        let context = sample.context();
        let mut expander = Expander::new(stub, &context);
        expander.scope = &self.scope;
        let gateway = own.read("gateway", |value, _| {
            let name = syntax::plain(&expander.expand(value)?, dialect).to_lowercase();
            let unknown = || Error::new(format!("the config has no gateway `{name}`"));
            let known = self.gateways.keys().map(String::as_str);
            Ok((name.clone(), self.gateways.get(&name).ok_or_else(|| unknown().suggest(&name, known))?))
        })?;
        let scope = match &gateway {
            Some((_, gateway)) => {
                Cow::Owned(Scope { variables: gateway.variables.clone(), ..self.scope.clone() })
            }
            None => Cow::Borrowed(&self.scope),
        };
        expander.scope = &scope;

        let mut defaults = Properties::from_json(&self.defaults, dialect);
        if !own.has("kind") && matches!(definition.body, Body::Python { .. }) {
            own.set("kind", "FULL".into());
        }
        if let Some(kind) = defaults.take("kind").filter(|_| !own.has("kind")) {
            own.set("kind", kind.value);
        }
        own.expand(&mut expander, &RENDERED_LATER)?;
        defaults.expand(&mut expander, &[&RENDERED_LATER[..], &STATEMENT_DEFAULTS].concat())?;
        if !own.flag("enabled")?.or(defaults.flag("enabled")?).unwrap_or(true) {
            return Ok(None);
        }

        let (kind, mut settings) = kinds::read(&mut own, &mut expander, self)?;
        let mut model = self.blank(self.name(definition, &mut own)?, kind, dialect);
        if let Some((name, gateway)) = gateway {
            model.gateway_catalog =
                gateway.catalog.clone().filter(|catalog| self.default_catalog.as_ref() != Some(catalog));
            model.gateway = Some(name);
        }
        model.name = model.qualify(model.name.clone());
        model.scope.blueprint = stub.scope.blueprint.clone();
        (model.path, model.text) = (definition.path.clone(), definition.text.clone());
        model.description = definition.description.clone();

        read_schedule(&mut model, &mut own, &mut defaults)?;
        read_notes(&mut model, &mut own, &mut defaults)?;
        read_table(&mut model, &mut own, &mut defaults)?;
        kinds::read_settings(&mut model, &mut settings, &mut own, &mut defaults)?;
        self.read_checks(&mut model, definition, &mut own, &mut defaults)?;
        own.finish("MODEL")?;
        self.read_body(&mut model, definition)
            .map_err(|error| Error { line: error.line.or(own.line), ..error })?;
        let model = self.complete(model, &scope)?;
        super::columns::check(&model, &definition.properties)?;
        Ok(Some(model))
    }

    /// Keeps what the model uses of `scope`, and analyses it.
    pub fn complete(&self, mut model: Model, scope: &Scope) -> Result<Model> {
        self.narrow(&mut model, scope)?;
        // A misspelt name gets its suggestion from the whole scope.
        model.analyze().map_err(|error| {
            let wide = Scope { blueprint: model.scope.blueprint.clone(), ..scope.clone() };
            Model { scope: wide, ..model.clone() }.analyze().err().unwrap_or(error)
        })?;
        Ok(model)
    }

    fn name(&self, definition: &Definition, own: &mut Properties) -> Result<TableName> {
        let parse = |value: &str, dialect| {
            let text = if syntax::is_string(value, dialect) {
                syntax::plain(value, dialect)
            } else {
                value.to_owned()
            };
            Ok(TableName::parse(&text, dialect)?)
        };
        if let Some(name) = own.read("name", parse)? {
            return Ok(name);
        }
        let stem = definition.path.rsplit_once('.').map_or("", |(stem, _)| stem);
        let parts: Vec<String> =
            stem.split('/').skip(1).map(|part| definition.dialect.normalize(part, false)).collect();
        let inferred = TableName::from_parts(parts[parts.len().saturating_sub(3)..].to_vec())
            .filter(|_| self.infer_names);
        inferred.ok_or_else(|| own.error("the model has no `name`").hint("write it as schema.table"))
    }

    fn read_checks(
        &self,
        model: &mut Model,
        definition: &Definition,
        own: &mut Properties,
        defaults: &mut Properties,
    ) -> Result<()> {
        let line = own.line_of("audits");
        let inherited = if model.kind.has_table() { defaults.calls("audits")? } else { Vec::new() };
        for call in inherited.into_iter().chain(own.calls("audits")?) {
            let audit = audits::resolve(call, &definition.inline_audits, self, model.dialect)
                .and_then(|audit| audit.map(|audit| crate::audit::check(&audit).map(|()| audit)).transpose());
            model.audits.extend(audit.map_err(|error| Error { line, ..error })?);
        }
        model.signals = own.calls("signals")?;
        Ok(())
    }

    fn read_body(&self, model: &mut Model, definition: &Definition) -> Result<()> {
        let statements = |name: &str, own: &[Template]| -> Vec<Template> {
            let listed =
                self.defaults.get(name).and_then(|list| list.as_array()).filter(|_| model.kind.has_table());
            listed
                .into_iter()
                .flatten()
                .map(|text| Template::from_setting(&yaml::plain(text)))
                .chain(own.iter().cloned())
                .collect()
        };
        let [pre, post, on_virtual_update] = STATEMENT_DEFAULTS;
        (model.pre_statements, model.post_statements, model.virtual_statements) = (
            statements(pre, &definition.pre_statements),
            statements(post, &definition.post_statements),
            statements(on_virtual_update, &definition.virtual_statements),
        );
        model.body = definition.body.clone();
        let kind = model.kind.name();
        match (&model.kind, &model.body) {
            (Kind::External, _) => model.body = Body::None,
            (Kind::Seed(_), Body::None) => seed::inspect(model, &self.root)?,
            (Kind::Seed(_), _) => return Err(Error::new("a SEED model cannot have a query")),
            (_, Body::None) => {
                return Err(Error::new("the model has no query").hint("a SELECT must follow MODEL (...);"));
            }
            (Kind::View { .. } | Kind::Embedded, Body::Python { .. }) => {
                return Err(Error::new(format!("a Python model that returns rows cannot be {kind}")));
            }
            (_, Body::Python { .. }) if model.columns.is_none() => {
                return Err(Error::new("a Python model needs `columns`")
                    .hint("for example: columns={\"id\": \"int\"}"));
            }
            (Kind::Partition, _) if model.partitioned_by.is_empty() => {
                return Err(Error::new(format!("{kind} needs `partitioned_by`")));
            }
            _ => {}
        }
        Ok(())
    }
}

const STATEMENT_DEFAULTS: [&str; 3] = ["pre_statements", "post_statements", "on_virtual_update"];

impl Template {
    /// A statement from the config or from Python, which may be a Jinja block.
    pub(crate) fn from_setting(text: &str) -> Template {
        match super::pieces(text, Dialect::DuckDb).as_deref() {
            Ok([piece]) if piece.role == super::Role::JinjaStatement => piece.template(text),
            _ => Template::sql(text),
        }
    }
}

pub(super) fn read_schedule(
    model: &mut Model,
    own: &mut Properties,
    defaults: &mut Properties,
) -> Result<()> {
    let zone = own.text("cron_tz").or(defaults.text("cron_tz"));
    let cron = |text: &str| Ok(Cron::parse(text, zone.as_deref())?);
    model.cron = match own.parsed("cron", cron)?.or(defaults.parsed("cron", cron)?) {
        Some(cron) => cron,
        None => cron("@daily").map_err(|error: Error| Error { line: own.line, ..error })?,
    };
    let unit = |text: &str| Ok(text.parse::<Unit>()?);
    let stated = own.parsed("interval_unit", unit)?.or(defaults.parsed("interval_unit", unit)?);
    model.allow_partials = own.flag("allow_partials")?.or(defaults.flag("allow_partials")?).unwrap_or(false);
    model.unit = match (stated, model.cron.unit()) {
        (Some(unit), Ok(ticks)) if ticks.shortest() < unit.shortest() && !model.allow_partials => {
            return Err(own
                .error(format!("the cron `{}` ticks more often than the interval unit, {unit}", model.cron))
                .hint("set `allow_partials true`, or use a smaller `interval_unit`"));
        }
        (Some(unit), _) | (None, Ok(unit)) => unit,
        (None, Err(error)) => return Err(Error { line: own.line, ..error.into() }),
    };
    let now = mesh_time::now();
    let time = |text: &str| Ok(mesh_time::parse_time(text, now).map(|_| text.to_owned())?);
    model.start = own.parsed("start", time)?.or(defaults.parsed("start", time)?);
    let line = own.line_of("end");
    model.end = own.parsed("end", time)?;
    if let (Some(start), Some(end)) = (&model.start, &model.end)
        && mesh_time::parse_time(start, now)? >= mesh_time::parse_end(end, now)?
    {
        let error = Error::new(format!("the start, {start}, is not before the end, {end}"));
        return Err(Error { line, ..error.hint("move one of them; a date as `end` includes that day") });
    }
    Ok(())
}

/// What standalone audits have too.
pub(super) fn read_notes(model: &mut Model, own: &mut Properties, defaults: &mut Properties) -> Result<()> {
    let dialect = model.dialect;
    model.description = own.text("description").or(model.description.take());
    model.owner = own.text("owner").or(defaults.text("owner"));
    model.stamp = own.text("stamp");
    let names = |value: &str, dialect| {
        Ok(syntax::items(value, dialect)?.iter().map(|item| syntax::plain(item, dialect)).collect())
    };
    model.tags = own.read("tags", names)?.unwrap_or_default();
    let tables = |value: &str, _| -> Result<Vec<TableName>> {
        let name = |item: String| {
            if syntax::is_string(&item, dialect) { syntax::plain(&item, dialect) } else { item }
        };
        syntax::items(value, dialect)?
            .into_iter()
            .map(|item| Ok(TableName::parse(&name(item), dialect)?))
            .collect()
    };
    model.parents =
        own.read("depends_on", tables)?.unwrap_or_default().iter().map(|table| model.key_of(table)).collect();
    // These steer SQLMesh's optimizer, formatter and linter, and none can change a row.
    own.skip(&["dialect", "optimize_query", "formatting", "ignored_rules", "retention", "project"]);
    Ok(())
}

fn read_table(model: &mut Model, own: &mut Properties, defaults: &mut Properties) -> Result<()> {
    let dialect = model.dialect;
    model.columns = own.read("columns", properties::columns)?.filter(|columns| !columns.is_empty());
    for (name, text) in own.pairs("column_descriptions")? {
        model.column_descriptions.insert(dialect.normalize(&name, false), syntax::plain(&text, dialect));
    }
    let grain = |value: &str, dialect| -> Result<Vec<String>> {
        let name = |item: String| syntax::column_name(&item, dialect).unwrap_or(item);
        Ok(syntax::items(value, dialect)?.into_iter().map(name).collect())
    };
    let grains = |value: &str, dialect| {
        syntax::items(value, dialect)?.iter().map(|item| grain(item, dialect)).collect()
    };
    model.grains = own.read("grains", grains)?.unwrap_or_default();
    model.grains.extend(own.read("grain", grain)?);
    model.references = own.expressions("references")?;
    model.partitioned_by = own.expressions("partitioned_by")?;
    model.clustered_by = own.expressions("clustered_by")?;
    model.physical_version = own.text("physical_version");
    if model.physical_version.is_some() && !model.kind.is_incremental() {
        return Err(own.error("only a forward-only model can pin its `physical_version`"));
    }
    let lower = |text: String| text.to_lowercase();
    model.storage_format = own.text("storage_format").or(defaults.text("storage_format")).map(lower);
    model.table_format = own.text("table_format").or(defaults.text("table_format")).map(lower);
    if let Some(properties) = own.take("table_properties") {
        own.set("physical_properties", properties.value);
    }
    for (name, merged) in [
        ("physical_properties", &mut model.physical_properties),
        ("virtual_properties", &mut model.virtual_properties),
        ("session_properties", &mut model.session_properties),
    ] {
        let all: BTreeMap<String, String> =
            defaults.pairs(name)?.into_iter().chain(own.pairs(name)?).collect();
        merged.extend(
            all.into_iter()
                .filter(|(_, value)| !value.eq_ignore_ascii_case("none") && !syntax::is_null(value)),
        );
    }
    for (name, hint) in [
        ("grants", "put GRANT statements between ON_VIRTUAL_UPDATE_BEGIN; and ON_VIRTUAL_UPDATE_END;"),
        ("physical_schema_override", "use `physical_schema_mapping` in the config"),
    ] {
        if let Some(property) = own.take(name) {
            return Err(property.locate(Error::new(format!("`{name}` is not supported")).hint(hint)));
        }
    }
    Ok(())
}
