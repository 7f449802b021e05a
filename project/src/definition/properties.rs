//! The `name value` pairs of a `MODEL`, an `AUDIT` or a kind.

use mesh_sql::{Column, Dialect, Token, TokenKind};
use serde_json::{Map, Value};

use crate::macros::{Expander, constant_flag};
use crate::{Call, Error, Result, syntax, yaml};

/// The properties whose strings, in YAML and Python, hold SQL rather than text.
const SQL_VALUED: [&str; 17] = [
    "name",
    "kind",
    "partitioned_by",
    "clustered_by",
    "grain",
    "grains",
    "references",
    "depends_on",
    "unique_key",
    "time_column",
    "when_matched",
    "merge_filter",
    "columns",
    "time_data_type",
    "audits",
    "signals",
    "blueprints",
];
const NEVER_MACROS: [&str; 4] = ["cron", "auto_restatement_cron", "description", "owner"];
const PHRASES: [&str; 6] =
    ["enabled", "when_matched", "merge_filter", "time_data_type", "partitioned_by", "kind"];

/// Reading a property removes it, so that [`Properties::finish`] can refuse the rest.
#[derive(Clone)]
pub(crate) struct Properties {
    pub dialect: Dialect,
    pub line: Option<u32>,
    entries: Vec<Property>,
    asked: Vec<&'static str>,
}

#[derive(Clone)]
pub(crate) struct Property {
    pub name: String,
    /// SQL, with its line ends but without its comments.
    pub value: String,
    pub line: Option<u32>,
}

impl Property {
    pub fn locate(&self, error: Error) -> Error {
        Error { line: error.line.or(self.line), ..error }
    }
}

impl Properties {
    pub fn new(dialect: Dialect) -> Self {
        Properties { dialect, line: None, entries: Vec::new(), asked: Vec::new() }
    }

    /// Reads the brackets at or after `from`. The tokens start on `line`.
    pub fn parse(tokens: &[Token], from: usize, line: u32, dialect: Dialect) -> Result<Properties> {
        let (mut counted, mut line) = (tokens.iter().peekable(), line);
        let mut line_of = |token: &Token| {
            while let Some(before) = counted.next_if(|before| before.start < token.start) {
                line += before.text.matches('\n').count() as u32;
            }
            line
        };
        let inner =
            syntax::inside(&tokens[from..]).ok_or_else(|| Error::new("expected properties in brackets"))?;
        let mut properties = Properties { line: Some(line_of(&tokens[from])), ..Properties::new(dialect) };
        for part in syntax::split(inner, ",") {
            let line = line_of(&part[0]);
            let Some(name) = part[0].name(dialect).map(|name| name.to_lowercase()) else {
                return Err(
                    Error::new(format!("expected a property's name, found `{}`", part[0].text)).at_line(line)
                );
            };
            let value = syntax::trim(&part[1..]);
            let error = |cause: String| Err(Error::new(cause).at_line(line));
            match value.first() {
                None => return error(format!("`{name}` has no value")),
                Some(sign) if sign.is_any(&["=", ":=", ":"]) => {
                    return error(format!("write `{name} value`, with no `{}`", sign.text));
                }
                _ if properties.has(&name) => return error(format!("`{name}` is set twice")),
                _ if let Some(stray) = stray(value).filter(|_| !PHRASES.contains(&name.as_str())) => {
                    return error(format!("expected a comma between `{name}` and `{}`", stray.text));
                }
                _ => properties.entries.push(Property { name, value: syntax::join(value), line: Some(line) }),
            }
        }
        Ok(properties)
    }

    /// The same properties, as YAML or a Python decorator gives them.
    pub fn from_json(values: &Map<String, Value>, dialect: Dialect) -> Properties {
        let mut properties = Properties::new(dialect);
        for (name, value) in values.iter().filter(|(_, value)| !value.is_null()) {
            let name = name.to_lowercase();
            properties.entries.push(Property { value: to_sql(&name, value, dialect), name, line: None });
        }
        properties
    }

    pub fn has(&self, name: &str) -> bool {
        self.entries.iter().any(|entry| entry.name == name)
    }

    /// Where a property that has not been read yet stands.
    pub fn line_of(&self, name: &str) -> Option<u32> {
        self.entries.iter().find(|entry| entry.name == name).and_then(|entry| entry.line).or(self.line)
    }

    pub fn is_kind(&self, kind: &str) -> bool {
        let starts =
            |value: &str| value.get(..kind.len()).is_some_and(|start| start.eq_ignore_ascii_case(kind));
        self.entries.iter().any(|entry| entry.name == "kind" && starts(&entry.value))
    }

    pub fn set(&mut self, name: &str, value: String) {
        self.entries.retain(|entry| entry.name != name);
        self.entries.push(Property { name: name.to_owned(), value, line: self.line });
    }

    /// Accepts properties that have no effect.
    pub fn skip(&mut self, names: &[&'static str]) {
        self.entries.retain(|entry| !names.contains(&entry.name.as_str()));
        self.asked.extend(names);
    }

    /// Expands macros in all but the properties that are rendered later. NULL unsets one.
    pub fn expand(&mut self, expander: &mut Expander, later: &[&str]) -> Result<()> {
        for entry in self.entries.iter_mut().filter(|entry| !later.contains(&entry.name.as_str())) {
            entry.value = expander.expand(&entry.value).map_err(|error| entry.locate(error))?;
        }
        self.entries.retain(|entry| !syntax::is_null(&entry.value));
        Ok(())
    }

    pub fn take(&mut self, name: &'static str) -> Option<Property> {
        self.asked.push(name);
        let at = self.entries.iter().position(|entry| entry.name == name)?;
        Some(self.entries.remove(at))
    }

    pub fn read<T>(
        &mut self,
        name: &'static str,
        parse: impl FnOnce(&str, Dialect) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(property) = self.take(name) else { return Ok(None) };
        let named =
            |error: Error| property.locate(Error { cause: format!("{name}: {}", error.cause), ..error });
        parse(&property.value, self.dialect).map(Some).map_err(named)
    }

    /// Reads a string or a bare word.
    pub fn parsed<T>(
        &mut self,
        name: &'static str,
        parse: impl FnOnce(&str) -> Result<T>,
    ) -> Result<Option<T>> {
        self.read(name, |value, dialect| parse(&syntax::plain(value, dialect)))
    }

    pub fn text(&mut self, name: &'static str) -> Option<String> {
        self.take(name).map(|property| syntax::plain(&property.value, self.dialect))
    }

    pub fn flag(&mut self, name: &'static str) -> Result<Option<bool>> {
        self.read(name, |sql, dialect| {
            let flag = yaml::boolean(&syntax::plain(sql, dialect)).or_else(|| constant_flag(sql, dialect));
            flag.ok_or_else(|| Error::new(format!("expected true or false, found `{sql}`")))
        })
    }

    pub fn count(&mut self, name: &'static str, least: u32) -> Result<Option<u32>> {
        self.parsed(name, |text| {
            let count = text.parse().ok().filter(|count| *count >= least);
            count.ok_or_else(|| {
                Error::new(format!("expected a whole number, at least {least}, found `{text}`"))
            })
        })
    }

    pub fn column(&mut self, name: &'static str) -> Result<Option<String>> {
        self.read(name, syntax::column_name)
    }

    /// A list of SQL expressions, in which a string is a column's name.
    pub fn expressions(&mut self, name: &'static str) -> Result<Vec<String>> {
        Ok(self.read(name, expressions)?.unwrap_or_default())
    }

    pub fn pairs(&mut self, name: &'static str) -> Result<Vec<(String, String)>> {
        Ok(self.read(name, syntax::pairs)?.unwrap_or_default())
    }

    pub fn calls(&mut self, name: &'static str) -> Result<Vec<Call>> {
        let calls = |value: &str, dialect| {
            syntax::items(value, dialect)?.iter().map(|item| call(item, dialect)).collect()
        };
        Ok(self.read(name, calls)?.unwrap_or_default())
    }

    pub fn dialect(&mut self) -> Result<Option<Dialect>> {
        self.parsed("dialect", syntax::dialect)
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error { line: self.line, ..Error::new(cause) }
    }

    /// Refuses a property that nothing has read. `owner` is what it is not a property of.
    pub fn finish(&self, owner: &str) -> Result<()> {
        let Some(unknown) = self.entries.first() else { return Ok(()) };
        let error = Error::new(format!("`{}` is not a property of {owner}", unknown.name));
        Err(unknown.locate(error.suggest(&unknown.name, self.asked.iter().copied())))
    }
}

/// A word that follows a whole value, which means that a comma is missing.
fn stray<'t, 's>(value: &'t [Token<'s>]) -> Option<&'t Token<'s>> {
    let mut depth = 0;
    let mut previous = &value[0];
    let ends_value = |token: &Token| token.kind != TokenKind::Symbol || syntax::nesting(token) < 0;
    for token in value.iter().skip(1).filter(|token| !token.is_trivia()) {
        depth += syntax::nesting(previous);
        let apart = previous.end() < token.start && !token.is("as") && !previous.is("as");
        if depth == 0 && apart && token.kind == TokenKind::Word && ends_value(previous) {
            return Some(token);
        }
        previous = token;
    }
    None
}

pub(super) fn expressions(value: &str, dialect: Dialect) -> Result<Vec<String>> {
    let to_sql = |item: String| match syntax::is_string(&item, dialect) {
        true => Ok(dialect.ident(&syntax::column_name(&item, dialect)?)),
        false => Ok(item),
    };
    syntax::items(value, dialect)?.into_iter().map(to_sql).collect()
}

/// `(name TYPE, ...)`. A type may have commas between angle brackets.
pub(super) fn columns(value: &str, dialect: Dialect) -> Result<Vec<Column>> {
    let tokens = syntax::tokens(value, dialect)?;
    let mut depth = 0;
    let parts = syntax::inside(&tokens).unwrap_or(&tokens).split(|token| {
        depth += syntax::nesting(token) + isize::from(token.is("<")) - isize::from(token.is(">"));
        depth == 0 && token.is(",")
    });
    let mut columns: Vec<Column> = Vec::new();
    for part in parts.map(syntax::trim).filter(|part| !part.is_empty()) {
        let name = syntax::column_name(part[0].text, dialect)?;
        let data_type = syntax::plain(&syntax::join(&part[1..]), dialect);
        if data_type.is_empty() {
            return Err(Error::new(format!("`{name}` has no type")));
        }
        if columns.iter().any(|column| column.name == name) {
            return Err(Error::new(format!("`{name}` is listed twice")));
        }
        columns.push(Column::new(name, data_type));
    }
    Ok(columns)
}

/// `name` or `name(argument := value, ...)`.
fn call(text: &str, dialect: Dialect) -> Result<Call> {
    let tokens = syntax::tokens(text, dialect)?;
    let (name, rest) = tokens.split_first().ok_or_else(|| Error::new("expected a name"))?;
    let is_name = name.is_name() || name.kind == TokenKind::String;
    if !is_name || (!rest.is_empty() && syntax::inside(rest).is_none()) {
        return Err(Error::new(format!("expected `name` or `name(argument := value)`, found `{text}`")));
    }
    let arguments = syntax::pairs(&syntax::join(rest), dialect)?;
    let arguments = arguments.into_iter().map(|(name, value)| (name.to_lowercase(), value)).collect();
    Ok(Call { name: name.value(dialect).to_lowercase(), arguments })
}

/// A property's value as it would be written in `MODEL (...)`.
fn to_sql(name: &str, value: &Value, dialect: Dialect) -> String {
    let bracket = |parts: Vec<String>| format!("({})", parts.join(", "));
    let pairs = |map: &Map<String, Value>, sql: &dyn Fn(&Value) -> String| {
        bracket(map.iter().map(|(key, value)| format!("{} := {}", dialect.string(key), sql(value))).collect())
    };
    let literal = |value: &Value| match value {
        Value::String(text) if text.starts_with('@') => text.clone(),
        Value::String(text) if text.contains("@{") => format!("@{}", dialect.string(text)),
        _ => syntax::literal(value, dialect),
    };
    match (name, value) {
        (_, Value::Object(map)) if map.contains_key("$sql") => literal(value),
        (_, Value::String(text)) if SQL_VALUED.contains(&name) => text.clone(),
        (_, Value::String(text)) if NEVER_MACROS.contains(&name) => dialect.string(text),
        ("kind", Value::Object(map)) => {
            let settings = map.iter().filter(|(key, value)| *key != "name" && !value.is_null());
            let settings = settings.map(|(key, value)| format!("{key} {}", to_sql(key, value, dialect)));
            format!(
                "{} {}",
                map.get("name").map(yaml::plain).unwrap_or_default(),
                bracket(settings.collect())
            )
        }
        ("time_column", Value::Object(map)) => {
            let column = map.get("column").map(|column| to_sql(name, column, dialect));
            bracket(
                column
                    .into_iter()
                    .chain(map.get("format").filter(|format| !format.is_null()).map(literal))
                    .collect(),
            )
        }
        ("columns", Value::Object(map)) => {
            let column = |(name, data_type): (&String, &Value)| {
                let quoted = name.starts_with(['"', '`', '@']);
                let name = if quoted { name.clone() } else { dialect.string(name) };
                format!("{name} {}", to_sql("columns", data_type, dialect))
            };
            bracket(map.iter().map(column).collect())
        }
        // An audit is `[name, {arguments}]` in Python, and `{name, arguments...}` in YAML, where they are SQL.
        ("audits" | "signals", Value::Array(call))
            if let [Value::String(name), Value::Object(arguments)] = &call[..] =>
        {
            format!("{name}{}", pairs(arguments, &literal))
        }
        ("audits" | "signals", Value::Object(map)) => {
            let mut arguments = map.clone();
            let name = arguments.shift_remove("name").as_ref().map(yaml::plain).unwrap_or_default();
            format!("{name}{}", pairs(&arguments, &|value| to_sql("columns", value, dialect)))
        }
        ("column_descriptions", Value::Object(map)) => {
            pairs(map, &|value| dialect.string(&yaml::plain(value)))
        }
        (_, Value::Object(map)) => pairs(map, &literal),
        (_, Value::Array(items)) => bracket(items.iter().map(|item| to_sql(name, item, dialect)).collect()),
        _ => literal(value),
    }
}
