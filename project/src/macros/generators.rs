//! The built-in functions that write SQL. A new one is a function and a line in `GENERATORS`.

use mesh_sql::{Column, Dialect, TableName};

use super::functions::Arguments;
use super::{Expander, Expansion, condition};
use crate::{Error, Result, Stage, syntax};

type Generator = fn(&mut Expander, Arguments) -> Result<Expansion>;

pub(super) const GENERATORS: [(&str, Generator); 13] = [
    ("and", |expander, arguments| Ok(connect(expander, arguments, " AND "))),
    ("or", |expander, arguments| Ok(connect(expander, arguments, " OR "))),
    ("safe_add", |expander, arguments| null_safe(expander, arguments, " + ")),
    ("safe_sub", |expander, arguments| null_safe(expander, arguments, " - ")),
    ("safe_div", safe_div),
    ("star", star),
    ("union", union),
    ("pivot", pivot),
    ("generate_surrogate_key", surrogate_key),
    ("haversine_distance", haversine_distance),
    ("deduplicate", deduplicate),
    ("date_spine", date_spine),
    ("resolve_template", resolve_template),
];

impl Arguments {
    /// The arguments in the order of `parameters`, each of which is `name` or `name=default`.
    fn bind<const N: usize>(self, parameters: [&str; N]) -> Result<[String; N]> {
        let names = parameters.map(|parameter| parameter.split('=').next().unwrap_or(parameter));
        let mut values =
            parameters.map(|parameter| parameter.split_once('=').map(|(_, value)| value.to_owned()));
        if self.positional.len() > N {
            return Err(Error::new(format!("it takes at most {N} arguments: {}", names.join(", "))));
        }
        values.iter_mut().zip(self.positional).for_each(|(slot, value)| *slot = Some(value));
        for (name, value) in self.named {
            let at = names.iter().position(|known| name.eq_ignore_ascii_case(known));
            let unknown = || Error::new(format!("it has no argument `{name}`")).suggest(&name, names);
            values[at.ok_or_else(unknown)?] = Some(value);
        }
        match values.iter().position(Option::is_none) {
            Some(missing) => Err(Error::new(format!("the argument `{}` is missing", names[missing]))),
            None => Ok(values.map(Option::unwrap_or_default)),
        }
    }
}

fn is_true(sql: &str, dialect: Dialect) -> Result<bool> {
    Ok(condition::evaluate(sql, dialect)?.is_true())
}

fn connect(expander: &Expander, arguments: Arguments, connector: &str) -> Expansion {
    let conditions = arguments.positional.iter().filter(|condition| !syntax::is_null(condition));
    let conditions: Vec<String> =
        conditions.map(|condition| syntax::operand(condition, expander.dialect)).collect();
    Expansion::One(match &conditions[..] {
        [] => "TRUE".into(),
        [only] => only.clone(),
        _ => format!("({})", conditions.join(connector)),
    })
}

/// Counts NULL as 0, unless every value is NULL.
fn null_safe(expander: &Expander, arguments: Arguments, operator: &str) -> Result<Expansion> {
    let values = &arguments.positional;
    if values.is_empty() {
        return Err(Error::new("it needs at least one value"));
    }
    let nulls: Vec<_> =
        values.iter().map(|sql| format!("{} IS NULL", syntax::operand(sql, expander.dialect))).collect();
    let terms: Vec<_> = values.iter().map(|sql| format!("COALESCE({sql}, 0)")).collect();
    Ok(Expansion::One(format!(
        "CASE WHEN {} THEN NULL ELSE {} END",
        nulls.join(" AND "),
        terms.join(operator)
    )))
}

fn safe_div(expander: &mut Expander, arguments: Arguments) -> Result<Expansion> {
    let [numerator, denominator] = arguments.bind(["numerator", "denominator"])?;
    Ok(Expansion::One(format!(
        "({} / NULLIF({denominator}, 0))",
        syntax::operand(&numerator, expander.dialect)
    )))
}

fn star(expander: &mut Expander, arguments: Arguments) -> Result<Expansion> {
    let dialect = expander.dialect;
    let [relation, alias, exclude, prefix, suffix, _, except] = arguments.bind([
        "relation",
        "alias=",
        "exclude=",
        "prefix=",
        "suffix=",
        "quote_identifiers=TRUE",
        "except_=",
    ])?;
    let table = match alias.as_str() {
        "" => dialect.ident(&TableName::parse(&relation, dialect)?.name),
        alias => dialect.ident(&syntax::column_name(alias, dialect)?),
    };
    let Some(columns) = expander.columns_of(&relation)? else {
        return Ok(Expansion::One(format!("{table}.*")));
    };
    let excluded = syntax::items(if exclude.is_empty() { &except } else { &exclude }, dialect)?;
    let excluded =
        excluded.iter().map(|name| syntax::column_name(name, dialect)).collect::<Result<Vec<_>>>()?;
    let (prefix, suffix) = (syntax::plain(&prefix, dialect), syntax::plain(&suffix, dialect));
    let kept = columns.iter().filter(|column| !excluded.contains(&dialect.normalize(&column.name, true)));
    let select = |name: &str| {
        format!("{table}.{} AS {}", dialect.ident(name), dialect.ident(&format!("{prefix}{name}{suffix}")))
    };
    Ok(Expansion::Many(kept.map(|column| select(&column.name)).collect()))
}

/// `@UNION([condition,] ['ALL' | 'DISTINCT',] tables...)`, over the columns that all the tables share.
fn union(expander: &mut Expander, arguments: Arguments) -> Result<Expansion> {
    let dialect = expander.dialect;
    let mut rest = &arguments.positional[..];
    let mut all_tables = true;
    if let Some(Ok(condition::Value::Bool(holds))) =
        rest.first().map(|first| condition::evaluate(first, dialect))
    {
        (all_tables, rest) = (holds, &rest[1..]);
    }
    let mut operator = "UNION ALL";
    if let Some(mode) = rest.first().filter(|mode| syntax::is_string(mode, dialect)) {
        operator = match syntax::plain(mode, dialect).to_lowercase().as_str() {
            "all" => "UNION ALL",
            "distinct" => "UNION",
            _ => return Err(Error::new(format!("expected 'ALL' or 'DISTINCT', found {mode}"))),
        };
        rest = &rest[1..];
    }
    let columns = rest.iter().map(|table| expander.columns_of(table)).collect::<Result<Vec<_>>>()?;
    let list = match columns.into_iter().collect::<Option<Vec<_>>>().as_deref() {
        None => "*".into(),
        Some([]) => return Err(Error::new("it needs at least one table")),
        Some([first, others @ ..]) => {
            // Only the engine knows the types.
            let loading = expander.context.stage == Stage::Loading;
            let same = |a: &Column, b: &Column| a == b || (loading && a.name == b.name);
            let shared = first.iter().filter(|a| others.iter().all(|other| other.iter().any(|b| same(a, b))));
            shared.map(|column| dialect.ident(&column.name)).collect::<Vec<_>>().join(", ")
        }
    };
    if list.is_empty() {
        return Err(Error::new("the tables share no column of the same name and type"));
    }
    let tables = rest.iter().take(if all_tables { rest.len() } else { 1 });
    let selects: Vec<String> = tables.map(|table| format!("SELECT {list} FROM {table}")).collect();
    Ok(Expansion::One(selects.join(&format!(" {operator} "))))
}

fn pivot(expander: &mut Expander, arguments: Arguments) -> Result<Expansion> {
    let dialect = expander.dialect;
    let [column, values, alias, aggregate, comparison, prefix, suffix, then, otherwise, quote, distinct] =
        arguments.bind([
            "column",
            "values",
            "alias=TRUE",
            "agg=SUM",
            "cmp='='",
            "prefix=",
            "suffix=",
            "then_value=1",
            "else_value=0",
            "quote=TRUE",
            "distinct=FALSE",
        ])?;
    let [aggregate, comparison, prefix, suffix] =
        [aggregate, comparison, prefix, suffix].map(|text| syntax::plain(&text, dialect));
    let distinct = if is_true(&distinct, dialect)? { "DISTINCT " } else { "" };
    let (alias, quote) = (is_true(&alias, dialect)?, is_true(&quote, dialect)?);
    let select = |value: String| {
        let case = format!("CASE WHEN {column} {comparison} {value} THEN {then} ELSE {otherwise} END");
        let name = dialect.normalize(&format!("{prefix}{}{suffix}", syntax::plain(&value, dialect)), quote);
        let alias = if alias { format!(" AS {}", dialect.ident(&name)) } else { String::new() };
        format!("{aggregate}({distinct}{case}){alias}")
    };
    Ok(Expansion::Many(syntax::items(&values, dialect)?.into_iter().map(select).collect()))
}

/// The separator and the stand-in for NULL are SQLMesh's, so that keys in existing tables still match.
fn surrogate_key(expander: &mut Expander, mut arguments: Arguments) -> Result<Expansion> {
    let dialect = expander.dialect;
    let fields = std::mem::take(&mut arguments.positional);
    let [function] = arguments.bind(["hash_function=MD5"])?;
    if fields.is_empty() {
        return Err(Error::new("it needs at least one field"));
    }
    let text = dialect.text_type();
    let part = |field| format!("COALESCE(CAST({field} AS {text}), '_sqlmesh_surrogate_key_null_')");
    let joined = fields.iter().map(part).collect::<Vec<_>>().join(" || '|' || ");
    let function = syntax::plain(&function, dialect).to_uppercase();
    Ok(Expansion::One(match (dialect, function.as_str()) {
        (Dialect::Trino, _) => format!("LOWER(TO_HEX({function}(TO_UTF8({joined}))))"),
        (Dialect::Spark, "SHA256" | "SHA512") => format!("SHA2({joined}, {})", &function[3..]),
        (Dialect::Postgres, "SHA256" | "SHA512") => {
            format!("ENCODE({function}(CONVERT_TO({joined}, 'UTF8')), 'hex')")
        }
        _ => format!("{function}({joined})"),
    }))
}

fn haversine_distance(expander: &mut Expander, arguments: Arguments) -> Result<Expansion> {
    let [lat1, lon1, lat2, lon2, unit] = arguments.bind(["lat1", "lon1", "lat2", "lon2", "unit=mi"])?;
    let per_mile = match syntax::plain(&unit, expander.dialect).as_str() {
        "mi" => "1.0",
        "km" => "1.60934",
        _ => return Err(Error::new(format!("the unit is 'mi' or 'km', not {unit}"))),
    };
    let haversine = |from: &str, to: &str| format!("POWER(SIN(RADIANS((({to}) - ({from})) / 2)), 2)");
    let (latitudes, longitudes) = (haversine(&lat1, &lat2), haversine(&lon1, &lon2));
    let sum = format!("{latitudes} + COS(RADIANS({lat1})) * COS(RADIANS({lat2})) * {longitudes}");
    Ok(Expansion::One(format!("(7922 * ASIN(SQRT({sum})) * {per_mile})")))
}

fn deduplicate(expander: &mut Expander, arguments: Arguments) -> Result<Expansion> {
    let dialect = expander.dialect;
    let [relation, partition_by, order_by] = arguments.bind(["relation", "partition_by", "order_by"])?;
    let keys = syntax::items(&partition_by, dialect)?.join(", ");
    let order = syntax::items(&order_by, dialect)?
        .into_iter()
        .map(|item| expander.expand(&syntax::plain(&item, dialect)));
    let order = order.collect::<Result<Vec<_>>>()?.join(", ");
    if keys.is_empty() || order.is_empty() {
        return Err(Error::new("`partition_by` and `order_by` each need at least one item"));
    }
    let rank = format!("ROW_NUMBER() OVER (PARTITION BY {keys} ORDER BY {order})");
    Ok(Expansion::One(match dialect {
        Dialect::DuckDb => format!("SELECT * FROM {relation} QUALIFY {rank} = 1"),
        Dialect::Postgres => {
            format!("SELECT DISTINCT ON ({keys}) * FROM {relation} ORDER BY {keys}, {order}")
        }
        Dialect::Trino | Dialect::Spark => {
            let named = TableName::parse(&relation, dialect).is_ok_and(|table| !table.schema.is_empty());
            let columns = if named { expander.columns_of(&relation)? } else { None };
            let names = columns
                .map(|columns| columns.iter().map(|column| dialect.ident(&column.name)).collect::<Vec<_>>());
            let list = names.map_or("*".into(), |names| names.join(", "));
            format!("SELECT {list} FROM (SELECT *, {rank} AS _w FROM {relation}) AS _t WHERE _w = 1")
        }
    }))
}

fn date_spine(expander: &mut Expander, arguments: Arguments) -> Result<Expansion> {
    let dialect = expander.dialect;
    let [part, start, end] = arguments.bind(["datepart", "start_date", "end_date"])?;
    let part = syntax::plain(&part, dialect).to_lowercase();
    let (count, unit) = match part.as_str() {
        "day" => (1, "DAY"),
        "week" => (7, "DAY"),
        "month" => (1, "MONTH"),
        "quarter" => (3, "MONTH"),
        "year" => (1, "YEAR"),
        _ => return Err(Error::new(format!("expected day, week, month, quarter or year, found `{part}`"))),
    };
    let day = |sql: &str| {
        let text = syntax::is_string(sql, dialect).then(|| syntax::plain(sql, dialect));
        text.map(|text| mesh_time::parse_time(&text, 0)).transpose()
    };
    if day(&start)?.zip(day(&end)?).is_some_and(|(start, end)| start > end) {
        return Err(Error::new(format!("the start {start} is after the end {end}")));
    }
    let name = format!("date_{part}");
    let series = format!("CAST({start} AS DATE), CAST({end} AS DATE), INTERVAL '{count}' {unit}");
    Ok(Expansion::One(match dialect {
        Dialect::DuckDb | Dialect::Postgres => {
            format!("SELECT CAST({name} AS DATE) AS {name} FROM GENERATE_SERIES({series}) AS spine({name})")
        }
        Dialect::Trino => format!("SELECT {name} FROM UNNEST(SEQUENCE({series})) AS spine({name})"),
        Dialect::Spark => format!("SELECT EXPLODE(SEQUENCE({series})) AS {name}"),
    }))
}

/// Fills in the parts of the physical table's name.
fn resolve_template(expander: &mut Expander, arguments: Arguments) -> Result<Expansion> {
    let (dialect, this) = (expander.dialect, expander.context.this);
    let [template, mode] = arguments.bind(["template", "mode=literal"])?;
    let catalog = this.catalog.as_deref().or(expander.context.default_catalog).unwrap_or_default();
    let text = syntax::plain(&template, dialect)
        .replace("@{catalog_name}", catalog)
        .replace("@{schema_name}", &this.schema)
        .replace("@{table_name}", &this.name);
    if !syntax::plain(&mode, dialect).eq_ignore_ascii_case("table") {
        return Ok(Expansion::One(dialect.string(&text)));
    }
    let parts = text.split('.').filter(|part| !part.is_empty());
    Ok(Expansion::One(
        parts.map(|part| dialect.ident(part.trim_matches(['"', '`']))).collect::<Vec<_>>().join("."),
    ))
}
