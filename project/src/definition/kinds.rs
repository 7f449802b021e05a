//! Reads `kind NAME (...)`, and the settings that go with each kind.

use mesh_sql::Dialect;
use mesh_time::Cron;

use super::properties::expressions;
use super::{Library, Properties};
use crate::macros::Expander;
use crate::seed::Seed;
use crate::{Error, Kind, Model, OnChange, Result, Scd2, Scd2By, syntax};

const KINDS: [&str; 13] = [
    "FULL",
    "VIEW",
    "SEED",
    "EMBEDDED",
    "EXTERNAL",
    "CUSTOM",
    "INCREMENTAL_BY_TIME_RANGE",
    "INCREMENTAL_BY_UNIQUE_KEY",
    "INCREMENTAL_BY_PARTITION",
    "INCREMENTAL_UNMANAGED",
    "SCD_TYPE_2",
    "SCD_TYPE_2_BY_TIME",
    "SCD_TYPE_2_BY_COLUMN",
];

/// The kind, and the settings in its brackets that are left for [`read_settings`].
pub(super) fn read(
    model: &mut Properties,
    expander: &mut Expander,
    library: &Library,
) -> Result<(Kind, Properties)> {
    let dialect = model.dialect;
    let Some(property) = model.take("kind") else {
        return Ok((Kind::View { materialized: false }, Properties::new(dialect)));
    };
    let mut read = || {
        let text = if property.value.starts_with('@') {
            expander.expand(&property.value)?
        } else {
            property.value.clone()
        };
        let tokens = syntax::tokens(&text, dialect)?;
        let name = tokens.first().map(|name| name.value(dialect).to_uppercase()).unwrap_or_default();
        let mut settings = match tokens.get(syntax::next(&tokens, 1)) {
            None => Properties::new(dialect),
            Some(_) if syntax::inside(&tokens[1..]).is_none() => {
                return Err(Error::new("expected a comma after the kind"));
            }
            Some(_) => Properties::parse(&tokens, 1, property.line.unwrap_or(1), dialect)?,
        };
        settings.expand(expander, &["merge_filter", "when_matched"])?;
        Ok((kind(&name, &mut settings, library)?, settings))
    };
    // Lines within the value mean nothing when the value came from YAML or Python.
    read()
        .map_err(|error: Error| Error { line: property.line.map(|line| error.line.unwrap_or(line)), ..error })
}

fn kind(name: &str, settings: &mut Properties, library: &Library) -> Result<Kind> {
    let missing = |setting: &str, example: &str| {
        Error::new(format!("{name} needs `{setting}`"))
            .hint(format!("write: kind {name} ({setting} {example})"))
    };
    let unique_key = |settings: &mut Properties| {
        let key = settings.expressions("unique_key")?;
        if key.is_empty() {
            Err(settings.finish(name).err().unwrap_or_else(|| missing("unique_key", "id")))
        } else {
            Ok(key)
        }
    };
    settings.take("dialect");
    Ok(match name {
        "FULL" => Kind::Full,
        "EMBEDDED" => Kind::Embedded,
        "EXTERNAL" => Kind::External,
        "VIEW" => Kind::View { materialized: settings.flag("materialized")?.unwrap_or(false) },
        "INCREMENTAL_BY_PARTITION" => Kind::Partition,
        "INCREMENTAL_UNMANAGED" => {
            Kind::Unmanaged { insert_overwrite: settings.flag("insert_overwrite")?.unwrap_or(false) }
        }
        "INCREMENTAL_BY_TIME_RANGE" => {
            let (time_column, format) = settings
                .read("time_column", time_column)?
                .ok_or_else(|| missing("time_column", "event_date"))?;
            Kind::TimeRange {
                time_column,
                format: format.unwrap_or_else(|| library.time_column_format.clone()),
                partition_by_time_column: settings.flag("partition_by_time_column")?.unwrap_or(true),
            }
        }
        "INCREMENTAL_BY_UNIQUE_KEY" => Kind::UniqueKey {
            unique_key: unique_key(settings)?,
            when_matched: settings.read("when_matched", when_matched)?,
            merge_filter: settings.take("merge_filter").map(|filter| filter.value),
        },
        "SCD_TYPE_2" | "SCD_TYPE_2_BY_TIME" | "SCD_TYPE_2_BY_COLUMN" => {
            let updated_at = settings.column("updated_at_name")?;
            let by = if name.ends_with("COLUMN") {
                let columns =
                    settings.read("columns", expressions)?.ok_or_else(|| missing("columns", "[price]"))?;
                Scd2By::Column {
                    columns: Some(columns).filter(|columns| columns != &["*"]),
                    execution_time_as_valid_from: settings
                        .flag("execution_time_as_valid_from")?
                        .unwrap_or(false),
                    updated_at,
                }
            } else {
                Scd2By::Time {
                    updated_at: updated_at.unwrap_or_else(|| "updated_at".into()),
                    updated_at_as_valid_from: settings.flag("updated_at_as_valid_from")?.unwrap_or(false),
                }
            };
            Kind::Scd2(Scd2 {
                unique_key: unique_key(settings)?,
                valid_from: settings.column("valid_from_name")?.unwrap_or_else(|| "valid_from".into()),
                valid_to: settings.column("valid_to_name")?.unwrap_or_else(|| "valid_to".into()),
                time_data_type: settings.text("time_data_type").unwrap_or_else(|| "TIMESTAMP".into()),
                invalidate_hard_deletes: settings.flag("invalidate_hard_deletes")?.unwrap_or(false),
                by,
            })
        }
        "SEED" => {
            // Rows are streamed, so the size of a seed's batches makes no difference.
            settings.count("batch_size", 1)?;
            Kind::Seed(Seed {
                path: settings.text("path").ok_or_else(|| missing("path", "'../seeds/file.csv'"))?,
                settings: settings.read("csv_settings", crate::seed::CsvSettings::parse)?.unwrap_or_default(),
                ..Seed::default()
            })
        }
        "CUSTOM" => Kind::Custom {
            materialization: settings
                .text("materialization")
                .ok_or_else(|| missing("materialization", "'name'"))?,
            properties: settings.pairs("materialization_properties")?,
        },
        _ => {
            return Err(Error::new(format!("the kind {name} is not supported"))
                .hint(format!("the kinds are {}", KINDS.join(", ")))
                .suggest(name, KINDS));
        }
    })
}

/// The batch and change settings. Those of `outside`, the model's own properties, mean the same.
pub(super) fn read_settings(
    model: &mut Model,
    inside: &mut Properties,
    outside: &mut Properties,
    defaults: &mut Properties,
) -> Result<()> {
    if !model.kind.is_incremental() {
        if let Some(setting) =
            ["batch_size", "batch_concurrency"].into_iter().find_map(|name| outside.take(name))
        {
            return Err(setting.locate(Error::new(format!(
                "a {} model has no `{}`",
                model.kind.name(),
                setting.name
            ))));
        }
        return inside.finish(model.kind.name());
    }
    let mut either = |name| match (inside.count(name, 1)?, outside.count(name, 1)?) {
        (Some(inner), Some(outer)) if inner != outer => Err(inside
            .error(format!("`{name}` is {inner} in the kind and {outer} outside it"))
            .hint("keep one of them")),
        (inner, outer) => Ok(inner.or(outer)),
    };
    model.batch_size = either("batch_size")?;
    model.batch_concurrency = either("batch_concurrency")?;
    if matches!(model.kind, Kind::TimeRange { .. } | Kind::Custom { .. }) {
        model.batch_concurrency = model.batch_concurrency.or(defaults.count("batch_concurrency", 1)?);
        model.auto_restatement_intervals = inside.count("auto_restatement_intervals", 1)?;
    } else if model.batch_concurrency.is_some_and(|limit| limit > 1) {
        return Err(inside
            .error(format!("the batches of {} run in order, one at a time", model.kind.name()))
            .hint("remove `batch_concurrency`"));
    }
    model.lookback = inside.count("lookback", 0)?.unwrap_or(0);
    model.forward_only = inside.flag("forward_only")?.unwrap_or(model.forward_only);
    model.disable_restatement = inside.flag("disable_restatement")?.unwrap_or(model.disable_restatement);
    let zone = model.cron.zone();
    model.auto_restatement_cron =
        inside.parsed("auto_restatement_cron", |text| Ok(Cron::parse(text, zone)?))?;
    for (name, policy) in [
        ("on_destructive_change", &mut model.on_destructive_change),
        ("on_additive_change", &mut model.on_additive_change),
    ] {
        *policy = inside.parsed(name, on_change)?.or(defaults.parsed(name, on_change)?).unwrap_or(*policy);
    }
    inside.finish(model.kind.name())
}

fn on_change(text: &str) -> Result<OnChange> {
    serde_json::from_value(text.to_lowercase().into())
        .map_err(|_| Error::new(format!("expected error, warn, allow or ignore, found `{text}`")))
}

fn when_matched(value: &str, dialect: Dialect) -> Result<String> {
    let tokens = syntax::tokens(value, dialect)?;
    let clauses = syntax::join(syntax::inside(&tokens).unwrap_or(&tokens));
    if !syntax::significant(&clauses, dialect)?.first().is_some_and(|first| first.is_any(&["when", "@"])) {
        return Err(Error::new("expected (WHEN MATCHED THEN UPDATE SET target.column = source.column)"));
    }
    Ok(clauses)
}

/// `column` or `(column, 'format')`.
fn time_column(value: &str, dialect: Dialect) -> Result<(String, Option<String>)> {
    match &syntax::items(value, dialect)?[..] {
        [column] => Ok((syntax::column_name(column, dialect)?, None)),
        [column, format] => Ok((
            syntax::column_name(column, dialect)?,
            Some(strftime(&syntax::plain(format, dialect), dialect)?),
        )),
        _ => Err(Error::new("expected a column, or (column, 'format')")),
    }
}

/// A time format, which a model writes in its own dialect.
fn strftime(format: &str, dialect: Dialect) -> Result<String> {
    let spellings: &[(&str, &str)] = match dialect {
        Dialect::Trino => &[("%i", "%M"), ("%s", "%S")],
        _ if format.contains('%') => &[],
        Dialect::Spark => &[
            ("yyyy", "%Y"),
            ("yy", "%y"),
            ("MM", "%m"),
            ("dd", "%d"),
            ("HH", "%H"),
            ("mm", "%M"),
            ("ss", "%S"),
            ("'", ""),
        ],
        _ => &[
            ("YYYY", "%Y"),
            ("YY", "%y"),
            ("MM", "%m"),
            ("DD", "%d"),
            ("HH24", "%H"),
            ("MI", "%M"),
            ("SS", "%S"),
        ],
    };
    let upper = dialect == Dialect::Postgres && !format.contains('%');
    let start = if upper { format.to_uppercase() } else { format.to_owned() };
    let pattern = spellings.iter().fold(start, |pattern, (from, to)| pattern.replace(from, to));
    let sample = jiff::fmt::strtime::format(&pattern, jiff::civil::DateTime::default());
    if sample.is_ok_and(|sample| sample != pattern) {
        return Ok(pattern);
    }
    Err(Error::new(format!("`{format}` is not a time format")).hint("write it like '%Y-%m-%d'"))
}
