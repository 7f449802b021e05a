//! Changes the columns of a table that keeps its rows. Every step can be repeated.

use mesh_project::Rendered;
use mesh_proto::{Statement, Step};
use mesh_sql::{Column, Dialect};

use crate::columns::{cast, widens};
use crate::format::Layout;
use crate::write::generations::Generation;
use crate::{Result, SchemaChange, Target, join, postgres};

/// `target` has the columns as they are now.
pub fn alter(target: &Target, change: &SchemaChange, rendered: &Rendered) -> Result<Vec<Step>> {
    if change.is_empty() {
        return Ok(Vec::new());
    }
    check_alter(target, change)?;
    let columns = change.apply(target.columns);
    let altered = Target { columns: &columns, ..*target };
    let statements = match altered.layout(&rendered.partitioned_by)? {
        Layout::Generations => return rewrite(&altered, change, rendered),
        Layout::Transaction => in_transaction(target, change),
        Layout::Commit | Layout::Partitions(_) => one_by_one(target, change),
    };
    Ok(vec![target.step("alter", statements)])
}

/// Refuses a change that the table's format cannot make. A plan asks this before it touches anything.
pub fn check_alter(target: &Target, change: &SchemaChange) -> Result<()> {
    // These formats find a column in old files by its name or place, and read it as its new type.
    if !change.only_adds() && matches!(target.layout(&target.own_partitions())?, Layout::Partitions(_)) {
        return Err(target.error(
            "a Hive or Parquet table cannot lose a column, or change its type, in place",
            "plan the change without forward-only, or set on_destructive_change ignore",
        ));
    }
    Ok(())
}

fn add(target: &Target, column: &Column) -> String {
    format!("ADD COLUMN IF NOT EXISTS {} {}", target.ident(column), column.data_type)
}

fn drop(target: &Target, column: &Column) -> String {
    format!("DROP COLUMN IF EXISTS {}", target.ident(column))
}

fn in_transaction(target: &Target, change: &SchemaChange) -> Vec<Statement> {
    let table = target.sql();
    let retype = |(_, to): &(Column, Column)| {
        let name = target.ident(to);
        format!(
            "ALTER COLUMN {name} TYPE {} USING {}",
            to.data_type,
            cast(target.dialect(), &name, &to.data_type)
        )
    };
    // Columns are added first, since a table cannot be left with none.
    let actions = (change.added.iter().map(|column| add(target, column)))
        .chain(change.dropped.iter().map(|column| drop(target, column)))
        .chain(change.retyped.iter().map(retype));
    let statements = actions.map(|action| format!("ALTER TABLE {table} {action}"));
    match postgres::helper(target.warehouse) {
        Some(helper) if !change.only_adds() => {
            vec![helper, postgres::alter_table(&table, &join(statements, "; ", |sql| sql))]
        }
        _ => statements.map(Statement::Execute).collect(),
    }
}

fn one_by_one(target: &Target, change: &SchemaChange) -> Vec<Statement> {
    let (table, is_spark) = (target.sql(), target.dialect() == Dialect::Spark);
    let alter = |action: String| format!("ALTER TABLE {table} {action}");
    let add = |column: &Column| match target.ident(column) {
        name if is_spark => Statement::FirstOf(vec![
            format!("SELECT {name} FROM {table} LIMIT 0"),
            alter(format!("ADD COLUMNS ({name} {})", column.data_type)),
        ]),
        _ => Statement::Execute(alter(add(target, column))),
    };
    let drop = |column: &Column| Statement::Execute(alter(drop(target, column)));
    let mut statements: Vec<_> =
        change.added.iter().map(add).chain(change.dropped.iter().map(drop)).collect();
    for (from, to) in &change.retyped {
        if widens(&from.data_type, &to.data_type) {
            let verb = if is_spark { "TYPE" } else { "SET DATA TYPE" };
            statements.push(Statement::Execute(alter(format!(
                "ALTER COLUMN {} {verb} {}",
                target.ident(to),
                to.data_type
            ))));
        } else {
            statements.extend([drop(from), add(to)]);
        }
    }
    statements
}

fn rewrite(altered: &Target, change: &SchemaChange, rendered: &Rendered) -> Result<Vec<Step>> {
    let values = join(altered.columns, ", ", |column| {
        let name = altered.ident(column);
        let value = if change.added.contains(column) { "NULL" } else { &name };
        format!("{} AS {name}", cast(altered.dialect(), value, &column.data_type))
    });
    let generation = Generation::new(altered, &format!("{change:?}"));
    let mut steps =
        generation.write(altered, rendered, &format!("SELECT {values} FROM {}", altered.sql()))?.to_vec();
    steps.push(generation.show(altered));
    Ok(steps)
}
