//! Jinja blocks. They are rendered first, and `@` macros in the result are expanded afterwards.

use std::collections::BTreeMap;
use std::io;

use minijinja::value::Serde;
use minijinja::{Environment, Value};

use super::variables::Time;
use super::{Expander, MAX_EXPANSION_BYTES};
use crate::{Error, Result, dbt, syntax};

/// Jinja's instructions for one template: a few seconds' worth.
const FUEL: u64 = 5_000_000;

/// Jinja as Python programs know it, with a bound on its running time.
pub(crate) fn environment() -> Environment<'static> {
    let mut environment = dbt::jinja_environment();
    environment.set_fuel(Some(FUEL));
    environment.set_recursion_limit(100);
    environment
}

/// The cause alone. Only the caller knows what the template's lines are in the file.
pub(crate) fn jinja_error(error: &minijinja::Error) -> Error {
    let detail = error.detail().map(|detail| format!(": {detail}")).unwrap_or_default();
    Error::new(format!("Jinja: {}{detail}", error.kind()))
}

/// Stops a template once it has written too much.
struct Bounded(Vec<u8>);

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() < MAX_EXPANSION_BYTES {
            self.0.write(bytes)
        } else {
            Err(io::ErrorKind::StorageFull.into())
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Expander<'_> {
    pub(super) fn render_jinja(&mut self, text: &str, line: u32) -> Result<String> {
        let mut environment = environment();
        let to_value = |(name, value): (&String, _)| (name.clone(), Value::from(Serde(value)));
        let variables: BTreeMap<String, Value> = self.scope.variables.iter().map(to_value).collect();
        let gateway = variables.get("gateway").cloned().unwrap_or_default();
        let to_plain = |(name, sql): (&String, &String)| (name.clone(), self.jinja_value(sql));
        let blueprint: BTreeMap<String, Value> = self.model.scope.blueprint.iter().map(to_plain).collect();
        environment.add_function("gateway", move || gateway.clone());
        for (function, values) in [("var", variables), ("blueprint_var", blueprint)] {
            environment.add_function(function, move |name: &str, default: Option<Value>| {
                values.get(&name.to_lowercase()).cloned().or(default).unwrap_or(Value::from(()))
            });
        }

        let macros: String = self.scope.jinja_macros.values().map(String::as_str).collect();
        let source = dbt::prepare_jinja(&format!("{macros}{text}"));
        let mut output = Bounded(Vec::new());
        let rendered = environment
            .template_from_str(&source)
            .and_then(|template| template.render_captured_to(self.jinja_globals(), &mut output).map(drop));
        self.spend(output.0.len()).map_err(|error| error.at_line(line))?;
        rendered.map_err(|error| {
            let own_line = error.line().and_then(|at| at.checked_sub(1 + macros.matches('\n').count()));
            jinja_error(&error).at_line(line + own_line.unwrap_or(0) as u32)
        })?;
        String::from_utf8(output.0).map_err(Error::new)
    }

    fn jinja_globals(&self) -> Value {
        let mut globals = BTreeMap::from([
            ("this_model".to_owned(), Value::from(self.this.sql(self.dialect))),
            ("this_env".to_owned(), Value::from(self.context.environment)),
            ("runtime_stage".to_owned(), Value::from(self.context.stage.name())),
            ("default_catalog".to_owned(), Value::from(self.context.default_catalog)),
        ]);
        for name in Time::names() {
            globals.extend(Time::of(&name, self.context).map(|time| match time {
                Time::Number(number) => (name, self.jinja_value(&number)),
                Time::Text(text) | Time::Date(text) | Time::Zoned(text) | Time::Unzoned(text) => {
                    (name, text.into())
                }
            }));
        }
        for binding in &self.bindings {
            // An audit's arguments are SQL to paste, but the environment's names are lists to loop over.
            let value = match binding.name.as_str() {
                "schemas" | "views" => {
                    let items = syntax::items(&binding.sql, self.dialect).unwrap_or_default();
                    items.iter().map(|item| self.jinja_value(item)).collect()
                }
                _ => Value::from(binding.sql.as_str()),
            };
            globals.insert(binding.name.clone(), value);
        }
        Value::from_pairs(globals)
    }

    fn jinja_value(&self, sql: &str) -> Value {
        match serde_json::from_str::<serde_json::Value>(&sql.to_lowercase()) {
            Ok(value) if value.is_number() || value.is_boolean() => Value::from(Serde(value)),
            _ => Value::from(syntax::plain(sql, self.dialect)),
        }
    }
}
