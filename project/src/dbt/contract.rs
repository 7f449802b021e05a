//! Enforced contracts: a model's query must give the columns that its YAML promises.

use mesh_sql::{Column, Dialect};

use super::jinja::Json;
use super::node::Node;
use super::settings::items;
use crate::{Body, Error, Kind, Model, Result, Template, yaml};

/// dbt's Postgres adapter takes the types of each list for one.
const ALIKE_ON_POSTGRES: [&[&str]; 3] = [
    &["text", "character varying", "character", "bpchar", "name"],
    &["smallint", "integer"],
    &["real", "double precision"],
];

pub fn columns(node: &Node, dialect: Dialect) -> Result<Vec<Column>> {
    let column = |column: &Json| {
        let name = dialect.normalize(&yaml::plain(&column["name"]), column["quote"] == true);
        let data_type = column["data_type"]
            .as_str()
            .ok_or_else(|| Error::new(format!("the `contract` gives {name} no data_type")))?;
        Ok(Column::new(name, data_type))
    };
    items(node.property("columns")).map(column).collect()
}

impl Model {
    /// Whether its query must have its `columns`, and is not merely cast to them.
    pub fn has_contract(&self) -> bool {
        self.columns.is_some()
            && matches!(self.body, Body::Query(Template::Dbt(_)))
            && !matches!(self.kind, Kind::Scd2(_))
    }

    /// Both lists are as the engine describes them. Lengths and precisions are not compared.
    pub fn check_contract(&self, promised: &[Column], given: &[Column]) -> Result<()> {
        let names: Vec<_> = given.iter().map(|column| column.name.clone()).collect();
        self.check_contracted_names(&names).map_err(|error| error.in_file(&self.path))?;
        for Column { name, data_type: found } in given {
            let promised = promised.iter().find(|column| column.name.eq_ignore_ascii_case(name));
            if let Some(Column { data_type: wanted, .. }) = promised
                && family(wanted, self.dialect) != family(found, self.dialect)
            {
                let cause = format!(
                    "the column `{name}` is {found} in the query, and {wanted} in the enforced contract"
                );
                return Err(Error::new(cause).in_file(&self.path).hint("cast it, or change its `data_type`"));
            }
        }
        Ok(())
    }

    pub(super) fn check_contracted_names(&self, given: &[String]) -> Result<()> {
        let promised: Vec<_> = self.columns.iter().flatten().map(|column| column.name.clone()).collect();
        for (names, others, fault) in [
            (given, &promised[..], "is in the query, and not in the enforced contract"),
            (&promised[..], given, "is in the enforced contract, and not in the query"),
        ] {
            if let Some(name) =
                names.iter().find(|name| !others.iter().any(|other| other.eq_ignore_ascii_case(name)))
            {
                return Err(Error::new(format!("the column `{name}` {fault}")));
            }
        }
        Ok(())
    }
}

/// A type without what it has in brackets.
fn family(data_type: &str, dialect: Dialect) -> String {
    let before = data_type.split(['(', '<']).next().unwrap_or_default();
    let after = data_type.rfind([')', '>']).map_or("", |end| &data_type[end + 1..]);
    let name = format!("{before}{after}").to_lowercase();
    match dialect {
        Dialect::Postgres
            if let Some(alike) = ALIKE_ON_POSTGRES.iter().find(|list| list.contains(&&*name)) =>
        {
            alike[0].to_owned()
        }
        Dialect::Spark if matches!(&*name, "varchar" | "char") => "string".to_owned(),
        _ => name,
    }
}
