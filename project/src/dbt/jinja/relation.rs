//! What Jinja sees of the warehouse: relations, their columns, and the results of queries.

use std::fmt;
use std::sync::Arc;

use mesh_sql::{Dialect, TableName};
use mesh_time::{Range, civil};
use minijinja::value::{Enumerator, Object, ObjectRepr, Tuple};
use minijinja::{ErrorKind, State, Value, context};
use serde::{Deserialize, Serialize};

use super::values::{Arguments, Outcome, fail, from_json, none};
use crate::Rows;

/// What `ref`, `source` and `this` give.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Relation {
    pub database: Option<String>,
    pub schema: Option<String>,
    pub identifier: Option<String>,
    /// `table`, `view` or `cte`.
    pub kind: Option<String>,
    /// The column that a microbatch model filters it on.
    pub event_time: Option<String>,
    /// SQL that is read in place of a table: DuckDB's external sources.
    pub location: Option<String>,
}

impl Relation {
    pub fn table_name(&self, dialect: Dialect) -> TableName {
        let part = |part: &Option<String>| part.as_ref().map(|part| dialect.normalize(part, true));
        let (schema, name) =
            (part(&self.schema).unwrap_or_default(), part(&self.identifier).unwrap_or_default());
        TableName { catalog: part(&self.database), schema, name }
    }

    pub fn sql(&self, dialect: Dialect) -> String {
        let parts = [&self.database, &self.schema, &self.identifier].into_iter().flatten();
        self.location
            .clone()
            .unwrap_or_else(|| parts.map(|part| dialect.ident(part)).collect::<Vec<_>>().join("."))
    }

    /// `batch` is the range of a microbatch model that reads it.
    pub fn value(self, dialect: Dialect, batch: Option<Range>) -> Value {
        Value::from_object(Shown { relation: self, dialect, batch })
    }

    pub fn from_value(value: &Value, dialect: Dialect) -> Outcome<Relation> {
        if let Some(shown) = value.downcast_object_ref::<Shown>() {
            return Ok(shown.relation.clone());
        }
        let name = TableName::parse(&value.to_string(), dialect).map_err(|error| fail(error.message))?;
        let schema = Some(name.schema).filter(|schema| !schema.is_empty());
        Ok(Relation { database: name.catalog, schema, identifier: Some(name.name), ..Relation::default() })
    }

    /// From `database`, `schema`, `identifier` and `type`.
    pub fn from_arguments(arguments: &Arguments) -> Relation {
        Relation {
            database: arguments.text(0, "database"),
            schema: arguments.text(1, "schema"),
            identifier: arguments.text(2, "identifier"),
            kind: arguments.text(3, "type"),
            ..Relation::default()
        }
    }
}

#[derive(Debug)]
struct Shown {
    relation: Relation,
    dialect: Dialect,
    batch: Option<Range>,
}

impl Object for Shown {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let relation = &self.relation;
        Some(match key.as_str()? {
            "database" => (&relation.database).into(),
            "schema" => (&relation.schema).into(),
            "identifier" | "name" | "table" => (&relation.identifier).into(),
            "type" => (&relation.kind).into(),
            "metadata" => context! { type => "BaseRelation" },
            key => (relation.kind.as_deref() == Some(key.strip_prefix("is_")?)).into(),
        })
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Str(&["database", "schema", "identifier"])
    }

    fn call_method(self: &Arc<Self>, _: &mut State, method: &str, arguments: &[Value]) -> Outcome {
        let arguments = Arguments::new(arguments);
        let mut relation = self.relation.clone();
        let parts = [
            ("database", &mut relation.database),
            ("schema", &mut relation.schema),
            ("identifier", &mut relation.identifier),
        ];
        match method {
            "render" => return Ok(self.relation.sql(self.dialect).into()),
            "quote" => {}
            "without_identifier" => relation.identifier = None,
            "information_schema" => {
                relation.database.take_if(|_| self.dialect == Dialect::DuckDb);
                (relation.schema, relation.identifier) =
                    (Some("information_schema".to_owned()), arguments.text(0, "view_name"));
            }
            "include" => {
                for (position, (name, part)) in parts.into_iter().enumerate() {
                    part.take_if(|_| {
                        arguments.get(position, name).is_some_and(|included| !included.is_true())
                    });
                }
            }
            "incorporate" | "replace_path" => {
                let path = arguments.keywords.get("path");
                for (name, part) in parts {
                    let given =
                        path.map_or(arguments.keywords.get(name).cloned(), |path| path.get_attr(name).ok());
                    if let Some(given) = given.filter(|given| !given.is_undefined()) {
                        *part = given.as_str().map(str::to_owned);
                    }
                }
                relation.kind = arguments.keywords.get("type").map(Value::to_string).or(relation.kind);
            }
            _ => return Err(ErrorKind::UnknownMethod.into()),
        }
        Ok(relation.value(self.dialect, self.batch))
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let table = self.relation.sql(self.dialect);
        let (Some(column), Some(batch)) = (&self.relation.event_time, self.batch) else {
            return f.write_str(&table);
        };
        let [start, end] = [batch.start, batch.end].map(|time| civil(time).strftime("%F %T%.f").to_string());
        write!(
            f,
            "(select * from {table} where {column} >= timestamp '{start}' and {column} < timestamp '{end}')"
        )?;
        // As with dbt, a model on Postgres can give the subquery no alias of its own.
        if self.dialect == Dialect::Postgres { f.write_str(" _dbt_et_filter") } else { Ok(()) }
    }
}

#[derive(Debug)]
pub struct Column {
    pub column: mesh_sql::Column,
    pub dialect: Dialect,
}

impl Column {
    /// The type's name, and the numbers in its brackets.
    fn parts(&self) -> (String, Vec<i64>) {
        let (name, sizes) = self.column.data_type.split_once('(').unwrap_or((&self.column.data_type, ""));
        (
            name.trim().to_lowercase(),
            sizes.split([',', ')']).filter_map(|size| size.trim().parse().ok()).collect(),
        )
    }

    fn is(&self, family: &str) -> Option<bool> {
        let names = match family {
            "string" => "text,varchar,character varying,character,char,string",
            "integer" => {
                "tinyint,smallint,int,integer,bigint,hugeint,int2,int4,int8,utinyint,usmallint,uinteger,ubigint"
            }
            "float" => "real,float,float4,float8,double,double precision",
            "numeric" => "numeric,decimal",
            "number" => return Some(self.is("integer")? || self.is("float")? || self.is("numeric")?),
            _ => return None,
        };
        let name = self.parts().0;
        Some(names.split(',').any(|known| known == name))
    }
}

impl Object for Column {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let size = |family, at: usize| {
            Value::from(self.parts().1.get(at).copied().filter(|_| self.is(family) == Some(true)))
        };
        Some(match key.as_str()? {
            "name" | "column" => (&self.column.name).into(),
            "quoted" => self.dialect.ident(&self.column.name).into(),
            "dtype" | "data_type" => (&self.column.data_type).into(),
            "char_size" => size("string", 0),
            "numeric_precision" => size("numeric", 0),
            "numeric_scale" => size("numeric", 1),
            _ => return None,
        })
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Str(&["column", "dtype"])
    }

    fn call_method(self: &Arc<Self>, _: &mut State, method: &str, _: &[Value]) -> Outcome {
        match method.strip_prefix("is_").and_then(|family| self.is(family)) {
            Some(answer) => Ok(answer.into()),
            None if method == "string_size" => Ok(self.parts().1.first().copied().unwrap_or(256).into()),
            None => Err(ErrorKind::UnknownMethod.into()),
        }
    }
}

/// A sequence that can also be read by name: a row, a column, the columns, or a whole result.
#[derive(Debug, Default)]
struct Record {
    items: Vec<Value>,
    names: Arc<[String]>,
    attributes: Vec<(&'static str, Value)>,
}

impl Object for Record {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let Some(name) = key.as_str() else { return self.items.get(key.as_usize()?).cloned() };
        let attribute = self.attributes.iter().find(|(known, _)| *known == name).map(|(_, value)| value);
        attribute.or_else(|| self.items.get(self.names.iter().position(|known| known == name)?)).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.items.len())
    }

    fn call_method(self: &Arc<Self>, _: &mut State, method: &str, arguments: &[Value]) -> Outcome {
        let pairs = || self.names.iter().zip(&self.items);
        Ok(match (method, arguments) {
            ("values", []) => Tuple::from(self.items.clone()).into(),
            ("keys", []) => self.names.iter().collect(),
            ("items", []) => {
                pairs().map(|(name, item)| Value::from(Tuple::from([name.into(), item.clone()]))).collect()
            }
            ("dict", []) => Value::from_pairs(pairs()),
            ("get", [name, default @ ..]) => {
                self.get_value(name).or(default.first().cloned()).unwrap_or(none())
            }
            ("print_table", _) => none(),
            _ => return Err(ErrorKind::UnknownMethod.into()),
        })
    }
}

/// What `load_result` gives. Its `table` is what `run_query` gives.
pub fn result(answer: &Rows) -> Value {
    let names: Arc<[String]> = answer.columns.iter().map(|column| column.name.clone()).collect();
    let record = |items, names: &Arc<[String]>, attributes| {
        Value::from_object(Record { items, names: names.clone(), attributes })
    };
    let rows: Vec<_> = answer
        .rows
        .iter()
        .map(|row| record(row.iter().map(from_json).collect(), &names, Vec::new()))
        .collect();
    let column = |(index, name): (usize, &String)| {
        let cells = answer.rows.iter().filter_map(|row| row.get(index)).map(from_json).collect();
        record(cells, &Arc::default(), vec![("name", name.into())])
    };
    let columns = record(names.iter().enumerate().map(column).collect(), &names, Vec::new());
    let attributes =
        vec![("columns", columns), ("rows", rows.clone().into()), ("column_names", names.iter().collect())];
    context! { data => rows.clone(), table => record(rows, &Arc::default(), attributes), response => "OK" }
}

/// The answer to a query while a project is parsed. It is empty, and so is anything asked of it.
#[derive(Debug)]
pub struct Unanswered;

impl Object for Unanswered {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Iterable
    }

    fn get_value(self: &Arc<Self>, _: &Value) -> Option<Value> {
        Some(Value::from_object(Unanswered))
    }

    fn call_method(self: &Arc<Self>, _: &mut State, _: &str, _: &[Value]) -> Outcome {
        Ok(Value::from_object(Unanswered))
    }

    fn render(self: &Arc<Self>, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ok(())
    }
}
