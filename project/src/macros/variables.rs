//! What `@name` stands for.

use mesh_sql::Dialect;
use mesh_time::Millis;

use super::Expander;
use crate::{Error, RenderContext, syntax};

const MOMENTS: [&str; 4] = ["start", "end", "execution", "latest"];
const FORMS: [&str; 9] = ["ds", "ts", "tstz", "date", "dt", "dtntz", "epoch", "millis", "hour"];
const BUILT_IN: [&str; 8] = [
    "this_model",
    "this_env",
    "runtime_stage",
    "default_catalog",
    "this",
    "model_name",
    "schema",
    "execution_time",
];

/// A time variable's text, and what kind of SQL value it is.
pub(super) enum Time {
    Text(String),
    Number(String),
    Date(String),
    Zoned(String),
    Unzoned(String),
}

impl Time {
    /// The value of a name like `start_ds`.
    pub fn of(name: &str, context: &RenderContext) -> Option<Time> {
        let (moment, form) = name.split_once('_')?;
        // The end is inclusive: one microsecond before the bound.
        let (millis, micros): (Millis, i64) = match moment {
            "start" => (context.range.start, 0),
            "end" => (context.range.end - 1, 999),
            "execution" | "latest" => (context.execution_time, 0),
            _ => return None,
        };
        let time = mesh_time::civil(millis);
        let date = || time.date().to_string();
        let timestamp = |zone: &str| {
            let seconds = time.strftime("%H:%M:%S");
            match millis.rem_euclid(1000) * 1000 + micros {
                0 => format!("{} {seconds}{zone}", time.date()),
                fraction => format!("{} {seconds}.{fraction:06}{zone}", time.date()),
            }
        };
        Some(match form {
            "ds" => Time::Text(date()),
            "ts" => Time::Text(timestamp("")),
            "tstz" => Time::Text(timestamp("+00:00")),
            "date" => Time::Date(date()),
            "dt" => Time::Zoned(timestamp("+00:00")),
            "dtntz" => Time::Unzoned(timestamp("")),
            "epoch" => Time::Number(format!("{:?}", millis as f64 / 1000.0)),
            "millis" => Time::Number(millis.to_string()),
            "hour" => Time::Number(time.hour().to_string()),
            _ => return None,
        })
    }

    pub fn names() -> impl Iterator<Item = String> {
        MOMENTS.iter().flat_map(|moment| FORMS.map(|form| format!("{moment}_{form}")))
    }

    fn sql(self, dialect: Dialect) -> String {
        // Trino's default precision would round the end up to the next day.
        let (text, data_type) = match (self, dialect) {
            (Time::Text(text), _) => return format!("'{text}'"),
            (Time::Number(number), _) => return number,
            (Time::Date(text), _) => (text, "DATE"),
            (Time::Zoned(text), Dialect::Trino) => (text, "TIMESTAMP(6) WITH TIME ZONE"),
            (Time::Unzoned(text), Dialect::Trino) => (text, "TIMESTAMP(6)"),
            (Time::Zoned(text), Dialect::DuckDb | Dialect::Postgres) => (text, "TIMESTAMPTZ"),
            (Time::Zoned(text) | Time::Unzoned(text), _) => (text, "TIMESTAMP"),
        };
        format!("CAST('{text}' AS {data_type})")
    }
}

impl Expander<'_> {
    /// Local names come first, then SQLMesh's own, a blueprint's, the config's, and our extra spellings.
    pub(super) fn variable(&self, name: &str) -> Option<String> {
        let name = name.to_lowercase();
        if let Some(binding) = self.bindings.iter().rfind(|binding| binding.name == name) {
            return Some(binding.sql.clone());
        }
        let (context, dialect) = (self.context, self.dialect);
        match name.as_str() {
            "this_model" => return Some(self.this.sql(dialect)),
            "this_env" => return Some(dialect.string(context.environment)),
            "runtime_stage" => return Some(dialect.string(context.stage.name())),
            "default_catalog" => return Some(syntax::literal(&context.default_catalog.into(), dialect)),
            _ => {}
        }
        Time::of(&name, context)
            .map(|time| time.sql(dialect))
            .or_else(|| self.model.scope.blueprint.get(&name).cloned())
            .or_else(|| self.scope.variables.get(&name).map(|value| syntax::literal(value, dialect)))
            .or_else(|| match name.as_str() {
                "this" => Some(self.this.sql(dialect)),
                "model_name" => Some(dialect.string(&self.model.key())),
                "schema" => Some(dialect.string(&self.model.name.schema)),
                "execution_time" => self.variable("execution_dtntz"),
                _ => None,
            })
    }

    pub(super) fn undefined(&self, name: &str) -> Error {
        let times: Vec<String> = Time::names().collect();
        let known = (times.iter())
            .chain(self.scope.variables.keys())
            .chain(self.model.scope.blueprint.keys())
            .chain(self.bindings.iter().map(|binding| &binding.name));
        Error::new(format!("the macro variable @{name} is not defined"))
            .hint("define it under `variables` in the config, or with @DEF")
            .suggest(name, known.map(String::as_str).chain(BUILT_IN))
    }
}
