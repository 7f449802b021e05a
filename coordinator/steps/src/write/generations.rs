//! Tables of files that are not replaced by partition. Such a format can neither merge nor commit.
//!
//! So the "table" is a view of its latest generation. A change writes all rows to a new one, and then
//! repoints the view, which is one step in the catalog. The generation before stays for its readers
//! until the next change.

use mesh_project::Rendered;
use mesh_proto::rows::TextRows;
use mesh_proto::{Evidence, Statement, Step};
use mesh_sql::{Dialect, TableName};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::columns::empty_rows;
use crate::create::create_as;
use crate::expand::Expansion;
use crate::views::replace_view;
use crate::{Result, Target, join};

/// A short name that is safe in any catalog.
pub fn digest(text: &str) -> String {
    join(&Sha256::digest(text)[..10], "", |byte| format!("{byte:02x}"))
}

fn prefix(table: &TableName) -> String {
    format!("mesh__rows__{}__", digest(&table.name))
}

/// The view before there is any generation. One that exists is left as it is.
pub fn create(target: &Target) -> Statement {
    let (table, rows) = (target.sql(), empty_rows(target.dialect(), target.columns));
    Statement::FirstOf(vec![
        format!("SELECT * FROM {table} LIMIT 0"),
        format!("CREATE VIEW {table} AS {rows}"),
    ])
}

pub struct Generation {
    pub table: TableName,
}

impl Generation {
    pub fn new(target: &Target, id: &str) -> Generation {
        Generation { table: target.sibling(&(prefix(target.table) + &digest(id))) }
    }

    /// Drops all generations but the one that the view shows, and writes this one.
    pub fn write(&self, target: &Target, rendered: &Rendered, rows: &str) -> Result<[Step; 2]> {
        let queries =
            vec![Statement::Query(definition_if_view(target)), list(target.dialect(), target.table)];
        let tidy = Expansion::DropGenerations(Old {
            dialect: target.dialect(),
            table: target.table.clone(),
            keeps_shown: true,
        });
        Ok([
            tidy.after(target.step("find old rows", queries)),
            create_as(target, &self.table, Some(rendered), rows)?,
        ])
    }

    pub fn show(&self, target: &Target) -> Step {
        let rows = target.select(&self.table.sql(target.dialect()));
        let evidence = Evidence::Mentions { sql: definition(target), text: self.table.name.clone() };
        Step {
            evidence: Some(evidence),
            ..target.step("publish", replace_view(target.warehouse, target.table, &rows, None))
        }
    }
}

fn definition(target: &Target) -> String {
    let kind = if target.dialect() == Dialect::Spark { "TABLE" } else { "VIEW" };
    format!("SHOW CREATE {kind} {}", target.sql())
}

/// One cell, which on Trino is NULL if the table is a real one.
fn definition_if_view(target: &Target) -> String {
    let dialect = target.dialect();
    if dialect == Dialect::Spark {
        return definition(target);
    }
    let views = TableName::new(target.table.catalog.as_deref(), "information_schema", "views").sql(dialect);
    let [schema, name] = [&target.table.schema, &target.table.name].map(|name| dialect.string(name));
    format!("SELECT max(view_definition) FROM {views} WHERE table_schema = {schema} AND table_name = {name}")
}

fn list(dialect: Dialect, table: &TableName) -> Statement {
    let (schema, prefix) = (table.schema_sql(dialect), prefix(table));
    let anything = if dialect == Dialect::Spark { '*' } else { '%' };
    Statement::Query(format!("SHOW TABLES IN {schema} LIKE '{prefix}{anything}'"))
}

/// Drops all generations of a table that is gone.
pub fn drop_all(dialect: Dialect, gateway: &str, table: &TableName) -> Step {
    let expansion = Expansion::DropGenerations(Old { dialect, table: table.clone(), keeps_shown: false });
    expansion.after(Step::new(gateway, "find old rows", vec![list(dialect, table)]))
}

#[derive(Serialize, Deserialize)]
pub struct Old {
    dialect: Dialect,
    table: TableName,
    /// The first row is then the view's definition.
    keeps_shown: bool,
}

impl Old {
    pub fn drop_steps(&self, gateway: &str, rows: &TextRows) -> Vec<Step> {
        let (definition, listed) = rows.split_at(usize::from(self.keeps_shown).min(rows.len()));
        if definition == [[None]] {
            return vec![self.adopt(gateway)];
        }
        let is_shown = |name: &&String| definition.iter().flatten().flatten().any(|sql| sql.contains(*name));
        let prefix = prefix(&self.table);
        let names = listed.iter().flatten().flatten().filter(|name| name.starts_with(&prefix));
        let (shown, others): (Vec<_>, Vec<_>) = names.partition(is_shown);
        // Unless the definition was seen to name one, any of them might be in use.
        if self.keeps_shown && shown.is_empty() {
            return Vec::new();
        }
        let drop = |name: &String| {
            let table = TableName { name: name.clone(), ..self.table.clone() }.sql(self.dialect);
            Step::new(
                gateway,
                "drop old rows",
                vec![Statement::Execute(format!("DROP TABLE IF EXISTS {table}"))],
            )
        };
        others.into_iter().map(drop).collect()
    }

    /// Makes a real table, which was taken over from SQLMesh, its own first generation.
    fn adopt(&self, gateway: &str) -> Step {
        let first =
            TableName { name: prefix(&self.table) + "adopted", ..self.table.clone() }.sql(self.dialect);
        let table = self.table.sql(self.dialect);
        let rename = Statement::FirstOf(vec![
            format!("SELECT * FROM {first} LIMIT 0"),
            format!("ALTER TABLE {table} RENAME TO {first}"),
        ]);
        Step::new(
            gateway,
            "adopt",
            vec![rename, Statement::Execute(format!("CREATE VIEW {table} AS SELECT * FROM {first}"))],
        )
    }
}
