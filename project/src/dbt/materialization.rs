//! A node's materialization and settings, as a model's kind and properties.

use std::sync::Arc;

use mesh_sql::Dialect;
use mesh_time::{Cron, Unit};

use super::graph::Graph;
use super::jinja::{Json, Scope};
use super::loader::Workspace;
use super::node::{Node, Resource};
use super::settings::{Layered, column_name, items, members};
use super::template::{Role, Template};
use super::{contract, seed, snapshot};
use crate::{Body, Error, Kind, Model, OnChange, Result, yaml};

/// Settings of dbt and its adapters that would change what is stored, or where.
const UNSUPPORTED: [&str; 8] = [
    "dbt_valid_to_current",
    "location",
    "location_root",
    "buckets",
    "merge_clauses",
    "merge_on_using_columns",
    "merge_update_condition",
    "merge_update_set_expressions",
];

pub fn model(node: &Node, workspace: &Workspace, graph: &Graph) -> Result<Model> {
    let (config, dialect) = (&node.config, workspace.site.dialect);
    if let Some(key) = UNSUPPORTED.into_iter().find(|key| config.get(key).is_some()) {
        return Err(Error::new(format!("the setting `{key}` is not supported")));
    }
    let relations = graph.relations(&node.wanted, node.package, workspace)?;
    let kind = match node.resource {
        Resource::Seed => Kind::Seed(Default::default()),
        Resource::Snapshot => Kind::Scd2(snapshot::history(config, dialect)?),
        _ => kind(config, dialect)?,
    };
    let mut model = workspace.blank(node.relation.table_name(dialect), kind)?;
    (model.path, model.text) = (node.code.path.clone(), node.text.clone());
    let parents = relations.values().filter(|relation| relation.location.is_none());
    model.parents = parents
        .map(|relation| model.key_of(&relation.table_name(dialect)))
        .filter(|key| *key != model.key())
        .collect();
    describe(&mut model, node);
    store(&mut model, config)?;
    schedule(&mut model, config)?;

    let scope = Arc::new(Scope { relations: Some(relations), ..node.scope(workspace) });
    let hooks = |keys: &[&str], role| -> Result<Vec<_>> {
        let codes = keys.iter().flat_map(|key| node.hooks(key));
        let templates = codes.map(|code| Template::new(&code, &scope, role));
        // Outside an incremental model, `is_incremental()` is never true.
        let templates = templates.map(|template| {
            template.map(|template| if model.kind.is_incremental() { template } else { template.first_run() })
        });
        templates.map(|template| template.map(crate::Template::Dbt)).collect()
    };
    (model.pre_statements, model.post_statements) =
        (hooks(&["pre_hook", "sql_header"], Role::Hook)?, hooks(&["post_hook"], Role::PostHook)?);
    model.virtual_statements = grants(&model, config);
    if node.resource == Resource::Seed {
        seed::inspect(&mut model, config, &workspace.root.path)?;
        return Ok(model);
    }
    if config.enforces_contract() {
        model.columns = Some(contract::columns(node, dialect)?);
    }
    let role = match model.kind {
        Kind::TimeRange { .. } => Role::Microbatch,
        Kind::UniqueKey { .. } | Kind::Unmanaged { .. } => Role::Incremental,
        _ => Role::Query,
    };
    let mut query = Template::new(&node.code, &scope, role)?;
    model.reads_itself = role != Role::Query && query.reads(&model);
    if let Kind::Scd2(history) = &model.kind {
        query = snapshot::with_columns(query, history, config, dialect);
    }
    model.body = Body::Query(crate::Template::Dbt(query));
    exclude_from_merge(&mut model, config)?;
    if model.has_contract()
        && !model.outgrows_its_sample()
        && let Some(names) = output_names(&mut model)?
    {
        model.check_contracted_names(&names)?;
    }
    Ok(model)
}

fn kind(config: &Layered, dialect: Dialect) -> Result<Kind> {
    let unique_key = config.unique_key(dialect)?;
    let default =
        if matches!(dialect, Dialect::DuckDb | Dialect::Postgres) { "delete+insert" } else { "append" };
    let strategy = config
        .text("incremental_strategy")
        .filter(|strategy| strategy != "default")
        .unwrap_or(default.to_owned());
    let predicates = [config.list("incremental_predicates"), config.list("predicates")].concat();
    Ok(match (config.text("materialized").as_deref().unwrap_or("view"), &*strategy) {
        ("view", _) => Kind::View { materialized: false },
        ("materialized_view", _) => Kind::View { materialized: true },
        ("table", _) => Kind::Full,
        ("ephemeral", _) => Kind::Embedded,
        ("incremental", _) if config.flag("full_refresh")? == Some(true) => {
            if strategy == "microbatch" {
                return Err(Error::new("`full_refresh` cannot be true on a microbatch model")
                    .hint("restate the model to load it again, or make it a table"));
            }
            Kind::Full
        }
        ("incremental", "append") => Kind::Unmanaged { insert_overwrite: false },
        ("incremental", "merge" | "delete+insert") if unique_key.is_empty() => {
            Kind::Unmanaged { insert_overwrite: false }
        }
        ("incremental", "merge" | "delete+insert") => {
            let updated = config.list("merge_update_columns");
            let filter =
                predicates.iter().map(|predicate| format!("({predicate})")).collect::<Vec<_>>().join(" AND ");
            let filter =
                filter.replace("DBT_INTERNAL_DEST", "target").replace("DBT_INTERNAL_SOURCE", "source");
            if strategy == "delete+insert" && !predicates.is_empty() {
                return Err(Error::new(
                    "`incremental_predicates` are supported only with the `merge` strategy",
                ));
            }
            Kind::UniqueKey {
                unique_key,
                when_matched: (strategy == "merge" && !updated.is_empty()).then(|| update(&updated)),
                merge_filter: Some(filter).filter(|filter| !filter.is_empty()),
            }
        }
        ("incremental", "insert_overwrite") => Kind::Unmanaged { insert_overwrite: true },
        ("incremental", "microbatch") => {
            let time_column = column_name(&config.need("event_time", "a `microbatch` model")?, dialect);
            Kind::TimeRange {
                time_column,
                format: "%Y-%m-%d".to_owned(),
                partition_by_time_column: config.get("partition_by").is_none(),
            }
        }
        ("incremental", other) => {
            let hint = "the strategies are append, merge, delete+insert, insert_overwrite and microbatch";
            return Err(Error::new(format!("the incremental strategy `{other}` is not supported")).hint(hint));
        }
        (other, _) => {
            let hint = "the materializations are view, table, ephemeral, incremental and materialized_view";
            return Err(Error::new(format!("the materialization `{other}` is not supported")).hint(hint));
        }
    })
}

/// The names of the query's columns, where its text tells all of them.
fn output_names(model: &mut Model) -> Result<Option<Vec<String>>> {
    model.analyze()?;
    Ok(model.sample_query().and_then(|sql| mesh_sql::analyze(sql, model.dialect).ok()?.names()))
}

fn update(columns: &[String]) -> String {
    let assignments: Vec<_> =
        columns.iter().map(|column| format!("target.{column} = source.{column}")).collect();
    format!("WHEN MATCHED THEN UPDATE SET {}", assignments.join(", "))
}

/// `merge_exclude_columns` says what to leave, so the rest must be known.
fn exclude_from_merge(model: &mut Model, config: &Layered) -> Result<()> {
    let (excluded, dialect) = (config.list("merge_exclude_columns"), model.dialect);
    let merges =
        model.kind.is_incremental() && config.text("incremental_strategy").as_deref() == Some("merge");
    if excluded.is_empty() || !merges {
        return Ok(());
    }
    if !config.list("merge_update_columns").is_empty() {
        return Err(Error::new("`merge_update_columns` and `merge_exclude_columns` cannot both be set"));
    }
    let mut names = output_names(model)?.ok_or_else(|| {
        Error::new("`merge_exclude_columns` needs a query that names all of its columns")
            .hint("list them, or use merge_update_columns")
    })?;
    names.retain(|name| !excluded.iter().any(|excluded| excluded.eq_ignore_ascii_case(name)));
    if let Kind::UniqueKey { when_matched, .. } = &mut model.kind {
        *when_matched = Some(update(&names.iter().map(|name| dialect.ident(name)).collect::<Vec<_>>()));
    }
    Ok(())
}

fn describe(model: &mut Model, node: &Node) {
    let text =
        |value: &Json| value.as_str().map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
    model.description = text(node.property("description"));
    let described = |column: &Json| {
        Some((column_name(&text(&column["name"])?, model.dialect), text(&column["description"])?))
    };
    model.column_descriptions = items(node.property("columns")).filter_map(described).collect();
    model.owner = node.config.text("owner").or_else(|| text(&node.config.get("meta")?["owner"]));
    model.tags = node.config.list("tags");
    model.stamp = node.config.text("stamp");
}

/// How and where the table is stored.
fn store(model: &mut Model, config: &Layered) -> Result<()> {
    if config.get("partition_by").is_some_and(Json::is_object) {
        return Err(Error::new("`partition_by` is a column or a list of them"));
    }
    model.partitioned_by = config.list("partition_by");
    model.clustered_by = config.list("clustered_by");
    match config.text("file_format").map(|format| format.to_lowercase()) {
        Some(format) if ["iceberg", "delta", "hudi"].contains(&&*format) => model.table_format = Some(format),
        format => model.storage_format = format,
    }
    // Trino's properties are SQL already, and Spark's are plain text.
    for (name, value) in config.get("properties").into_iter().flat_map(members) {
        let sql = yaml::plain(value);
        let strings = || {
            let tokens = mesh_sql::tokenize(&sql, model.dialect).unwrap_or_default().into_iter();
            tokens
                .filter(|token| token.kind == mesh_sql::TokenKind::String)
                .map(|token| token.value(model.dialect))
                .collect::<Vec<_>>()
        };
        match &*name.to_lowercase() {
            "partitioning" | "partitioned_by" => model.partitioned_by = strings(),
            "format" => model.storage_format = strings().pop(),
            _ => model.physical_properties.push((name.clone(), sql)),
        }
    }
    for (name, value) in
        ["tblproperties", "options"].into_iter().filter_map(|key| config.get(key)).flat_map(members)
    {
        model.physical_properties.push((name.clone(), model.dialect.string(&yaml::plain(value))));
    }
    Ok(())
}

/// When the model runs, and what an edit does to its table.
fn schedule(model: &mut Model, config: &Layered) -> Result<()> {
    if let Kind::TimeRange { .. } = model.kind {
        model.unit = match &*config.need("batch_size", "a `microbatch` model")? {
            "hour" => Unit::Hour,
            "day" => Unit::Day,
            "month" => Unit::Month,
            "year" => Unit::Year,
            other => {
                return Err(Error::new(format!("`batch_size` is hour, day, month or year, not `{other}`")));
            }
        };
        if model.unit == Unit::Hour && model.cron == Cron::default() {
            model.cron = Cron::parse("@hourly", None)?;
        }
        model.start = Some(config.need("begin", "a `microbatch` model")?);
        (model.batch_size, model.lookback) = (Some(1), config.count("lookback")?.unwrap_or(1));
        model.batch_concurrency = (config.flag("concurrent_batches")? == Some(false)).then_some(1);
    }
    if let Some(cron) = config.text("cron") {
        model.cron = Cron::parse(&cron, None)?;
        model.unit = if model.kind.time_column().is_some() { model.unit } else { model.cron.unit()? };
    }
    model.start = model
        .start
        .take()
        .map(|start| mesh_time::parse_time(&start, mesh_time::now()).map(|_| start))
        .transpose()?;
    if !model.kind.is_incremental() {
        return Ok(());
    }
    // As with dbt, an edit keeps the table, and so does a refresh of a parent.
    let is_snapshot = matches!(model.kind, Kind::Scd2(_));
    model.forward_only = config.flag("forward_only")?.unwrap_or(true);
    let is_restatable =
        config.flag("disable_restatement")? == Some(false) && config.flag("full_refresh")?.is_none();
    model.disable_restatement = is_snapshot || (model.kind.time_column().is_none() && !is_restatable);
    let default = if is_snapshot { "append_new_columns" } else { "ignore" };
    (model.on_additive_change, model.on_destructive_change) =
        match config.text("on_schema_change").as_deref().unwrap_or(default) {
            "ignore" => (OnChange::Ignore, OnChange::Ignore),
            "fail" => (OnChange::Error, OnChange::Error),
            "append_new_columns" => (OnChange::Allow, OnChange::Ignore),
            "sync_all_columns" => (OnChange::Allow, OnChange::Allow),
            other => {
                let hint = "use ignore, fail, append_new_columns or sync_all_columns";
                return Err(Error::new(format!("`on_schema_change` cannot be `{other}`")).hint(hint));
            }
        };
    Ok(())
}

/// Readers use an environment's views, so that is where access is given. DuckDB has no users.
fn grants(model: &Model, config: &Layered) -> Vec<crate::Template> {
    let dialect = model.dialect;
    let privileges = config
        .get("grants")
        .filter(|_| dialect != Dialect::DuckDb && model.kind.has_table())
        .into_iter()
        .flat_map(members);
    let statements = privileges.flat_map(|(privilege, grantees)| {
        let privilege = privilege.trim_start_matches('+');
        items(grantees).map(move |grantee| {
            format!("GRANT {privilege} ON {} TO {}", model.name.sql(dialect), yaml::plain(grantee))
        })
    });
    statements.map(|sql| crate::Template::Dbt(Template::fixed(sql, dialect))).collect()
}
