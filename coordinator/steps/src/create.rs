//! Schemas and tables, with their properties.

use mesh_connection::Warehouse;
use mesh_project::{Kind, Model, Rendered, Template};
use mesh_proto::{Statement, Step};
use mesh_sql::{Column, Dialect, TableName, tokenize};
use regex::Regex;

use crate::change::derived;
use crate::comments::{column_comments, comments, description};
use crate::format::{Format, Layout};
use crate::target::qualified;
use crate::write::generations;
use crate::{Result, Target, hooks, join, postgres, views};

/// Postgres silently cuts longer names, and so two tables could become one.
const MAX_POSTGRES_NAME_BYTES: usize = 63;

/// Creates the schema and the table, unless they exist. A view is replaced.
pub fn create(target: &Target, rendered: &Rendered) -> Result<Vec<Step>> {
    let (warehouse, dialect) = (target.warehouse, target.dialect());
    if !rendered.kind.has_table() {
        return Ok(Vec::new());
    }
    if dialect == Dialect::Postgres && target.table.name.len() > MAX_POSTGRES_NAME_BYTES {
        let cause = format!(
            "its table's name, {}, is longer than the 63 bytes that Postgres allows",
            target.table.name
        );
        return Err(target
            .error(cause, "shorten the model's name, or set physical_table_naming_convention: hash_md5"));
    }
    let is_view = matches!(rendered.kind, Kind::View { .. });
    let mut statements = Vec::new();
    if is_view {
        statements.extend(views::define(target, rendered));
    } else if !target.columns.is_empty() {
        target.in_range(mesh_time::Range::new(0, mesh_time::DAY), |column| target.ident(column))?;
        statements.extend(create_table(target, rendered)?);
    }

    // The first batch runs the user's statements too. Only a model that tells the two stages apart
    // gets them twice, and a view gets those that its query may need.
    let is_staged = mentions_stage(target.model);
    let is_needed = |sql: &&String| is_staged || is_view && hooks::is_repeatable(sql, dialect);
    let pre: Vec<String> = rendered.pre.iter().filter(is_needed).cloned().collect();
    let post = if is_staged { rendered.post.as_slice() } else { &[] };
    let schema = create_schema(warehouse, target.table);
    let user_steps = |label, all| hooks::user_steps(warehouse, target.gateway, label, all);
    if warehouse.has_transactions() {
        hooks::refuse_rollback(target, rendered)?;
        let all = [schema].into_iter().chain(hooks::statements(dialect, &pre)).chain(statements);
        return Ok(vec![target.step("create", all.chain(hooks::statements(dialect, post)).collect())]);
    }
    let session = hooks::session_properties(dialect, rendered);
    let step = |statements| Step { session: session.clone(), ..target.step("create", statements) };
    let mut steps = user_steps("pre-statement", &pre);
    statements.splice(..0, hooks::settings(dialect, &pre));
    if steps.is_empty() {
        statements.insert(0, schema)
    } else {
        steps.insert(0, step(vec![schema]))
    }
    steps.push(step(statements));
    steps.extend(user_steps("post-statement", post));
    Ok(steps)
}

fn mentions_stage(model: &Model) -> bool {
    let texts =
        model.pre_statements.iter().chain(&model.post_statements).filter_map(|template| match template {
            Template::Sql { text, .. } | Template::Jinja { text, .. } => Some(text),
            Template::Python { .. } | Template::Dbt(_) => None,
        });
    let macros = model
        .scope
        .python_modules
        .values()
        .map(|module| &module.source)
        .chain(model.scope.jinja_macros.values());
    texts.chain(macros).any(|text| text.to_lowercase().contains("runtime_stage"))
}

pub(crate) fn create_schema(warehouse: &Warehouse, table: &TableName) -> Statement {
    let dialect = warehouse.dialect;
    if dialect == Dialect::Postgres {
        return postgres::create_schema(&table.schema);
    }
    let matches = |(pattern, _): &&(String, String)| {
        Regex::new(&format!("^(?:{pattern})")).is_ok_and(|pattern| pattern.is_match(&table.schema))
    };
    let location = warehouse.schema_locations.iter().find(matches).map_or(String::new(), |(_, location)| {
        let catalog = warehouse.catalog_of(table).unwrap_or_default();
        let location = location.replace("@{schema_name}", &table.schema).replace("@{catalog_name}", catalog);
        format!(" WITH (location = {})", dialect.string(&location))
    });
    let schema = qualified(warehouse, table).schema_sql(dialect);
    Statement::Execute(format!("CREATE SCHEMA IF NOT EXISTS {schema}{location}"))
}

fn create_table(target: &Target, rendered: &Rendered) -> Result<Vec<Statement>> {
    let layout = target.layout(&rendered.partitioned_by)?;
    if layout == Layout::Generations {
        return Ok(vec![generations::create(target)]);
    }
    let is_inline = layout != Layout::Transaction;
    let columns = stored_order(target, rendered)?;
    let definitions = join(&columns, ",\n  ", |column| {
        let comment = description(target.warehouse, target.model, Some(column)).filter(|_| is_inline);
        let comment = comment.map_or(String::new(), |text| format!(" COMMENT {text}"));
        format!("{} {}{comment}", target.ident(column), column.data_type)
    });
    let sql = format!(
        "CREATE TABLE IF NOT EXISTS {} (\n  {definitions}\n){}",
        target.sql(),
        properties(target, Some(rendered))?
    );
    let mut statements = vec![Statement::Execute(sql)];
    if !is_inline {
        statements.extend(comments(target.warehouse, target.model, "TABLE", &target.sql(), target.columns));
    }
    Ok(statements)
}

/// Hive wants its partition columns last.
fn stored_order(target: &Target, rendered: &Rendered) -> Result<Vec<Column>> {
    let is_files = target.format()? == Format::Files;
    let last = if is_files { target.partition_columns(&rendered.partitioned_by)? } else { Vec::new() };
    Ok(target.columns.iter().filter(|column| !last.contains(column)).chain(&last).cloned().collect())
}

/// A step that creates `table` from a query. Without `rendered` it is a plain staging table.
pub(crate) fn create_as(
    target: &Target,
    table: &TableName,
    rendered: Option<&Rendered>,
    rows: &str,
) -> Result<Step> {
    let (name, properties) = (table.sql(target.dialect()), properties(target, rendered)?);
    let sql = match rendered {
        Some(rendered) => {
            let names = join(&stored_order(target, rendered)?, ", ", |column| target.ident(column));
            format!(
                "CREATE TABLE IF NOT EXISTS {name}{properties} AS\nSELECT {names} FROM {}",
                derived(rows, "mesh_rows")
            )
        }
        None => format!("CREATE TABLE {name}{properties} AS\n{rows}"),
    };
    // A cancelled try at the same name can have left files behind. This overwrites them.
    let overwrite = ("spark.sql.legacy.allowNonEmptyLocationInCTAS".to_owned(), "true".to_owned());
    let session = Vec::from_iter((target.dialect() == Dialect::Spark).then_some(overwrite));
    Ok(Step { session, ..target.step("stage", vec![Statement::Execute(sql)]) })
}

pub(crate) fn create_empty(target: &Target, table: &TableName, columns: &[Column]) -> Result<Statement> {
    let columns = join(columns, ", ", |column| format!("{} {}", target.ident(column), column.data_type));
    let (name, properties) = (table.sql(target.dialect()), properties(target, None)?);
    Ok(Statement::Execute(format!("CREATE TABLE {name} ({columns}){properties}")))
}

/// Replaces all rows of an Iceberg or Delta table. The first step is the commit.
pub(crate) fn replace_table(target: &Target, rendered: &Rendered, rows: &str) -> Result<Vec<Step>> {
    let table = target.sql();
    if target.dialect() == Dialect::Spark {
        let sql = format!("INSERT OVERWRITE {table} ({})\n{rows}", target.names());
        let session = vec![("spark.sql.sources.partitionOverwriteMode".to_owned(), "static".to_owned())];
        return Ok(vec![Step { session, ..target.step("publish", vec![Statement::Execute(sql)]) }]);
    }
    let sql = format!("CREATE OR REPLACE TABLE {table}{} AS\n{rows}", properties(target, Some(rendered))?);
    let mut steps = vec![target.step("publish", vec![Statement::Execute(sql)])];
    let comments: Vec<_> = column_comments(target.warehouse, target.model, &table, target.columns).collect();
    steps.extend((!comments.is_empty()).then(|| target.step("comment", comments)));
    Ok(steps)
}

/// The clauses between a table's columns and its query.
fn properties(target: &Target, rendered: Option<&Rendered>) -> Result<String> {
    let (dialect, format, model) = (target.dialect(), target.format()?, target.model);
    if format == Format::Native {
        return Ok(String::new());
    }
    let storage = model.storage_format.as_ref().map(|name| name.to_lowercase());
    let storage = storage.filter(|name| !["iceberg", "delta", "hive"].contains(&name.as_str()));
    let (mut partitions, mut clusters, mut pairs) = (Vec::new(), Vec::new(), Vec::new());
    if let Some(rendered) = rendered {
        if format != Format::Iceberg {
            target.partition_columns(&rendered.partitioned_by)?;
        }
        partitions = target.partitions(&rendered.partitioned_by)?;
        clusters.clone_from(&rendered.clustered_by);
        pairs.clone_from(&rendered.physical_properties);
    }
    let comment = description(target.warehouse, model, None).filter(|_| rendered.is_some());
    let comment = comment.map_or(String::new(), |text| format!(" COMMENT {text}"));
    let clause = |keyword: &str, items: Vec<String>| match items.is_empty() {
        true => String::new(),
        false => format!(" {keyword} ({})", items.join(", ")),
    };

    if dialect == Dialect::Spark {
        let provider = match format {
            Format::Iceberg => "iceberg",
            Format::Delta => "delta",
            _ => storage.as_deref().unwrap_or("parquet"),
        };
        let file_format = storage.iter().filter(|_| format == Format::Iceberg);
        pairs.extend(file_format.map(|name| ("write.format.default".to_owned(), dialect.string(name))));
        clusters.retain(|_| format == Format::Delta && partitions.is_empty());
        let pairs = pairs.iter().map(|(key, value)| format!("{} = {value}", dialect.string(key))).collect();
        let clauses = [
            clause("PARTITIONED BY", partitions),
            clause("CLUSTER BY", clusters),
            comment,
            clause("TBLPROPERTIES", pairs),
        ];
        return Ok(format!(" USING {}{}", dialect.ident(provider), clauses.concat()));
    }
    let array = |items: &[String]| {
        let item = |sql: &String| match (format, tokenize(sql, dialect).as_deref()) {
            (Format::Files | Format::Delta, Ok([name])) => {
                dialect.string(&name.name(dialect).unwrap_or_default())
            }
            _ => dialect.string(sql),
        };
        (!items.is_empty()).then(|| format!("ARRAY[{}]", join(items, ", ", item)))
    };
    let own = [
        (
            "format",
            storage.filter(|_| format != Format::Delta).map(|name| dialect.string(&name.to_uppercase())),
        ),
        (if format == Format::Iceberg { "partitioning" } else { "partitioned_by" }, array(&partitions)),
        ("sorted_by", array(&clusters).filter(|_| format == Format::Iceberg)),
    ];
    for (key, value) in own {
        if let Some(value) = value.filter(|_| !pairs.iter().any(|(given, _)| given == key)) {
            pairs.push((key.to_owned(), value));
        }
    }
    let pairs = pairs.iter().map(|(key, value)| format!("{} = {value}", dialect.ident(key))).collect();
    Ok(comment + &clause("WITH", pairs))
}
