//! A seed's column types, as dbt infers them. Unlike SQLMesh, it recognizes dates.

use std::path::Path;

use jiff::civil::{Date, DateTime};
use mesh_sql::Column;

use super::settings::{Layered, members};
use crate::seed::{self, Seed, Table};
use crate::{Kind, Model, Result, yaml};

type Fits = fn(&str) -> bool;

/// A column takes the first type that all of its cells fit.
const TYPES: [(&str, Fits); 7] = [
    ("INTEGER", |cell| cell.parse::<i32>().is_ok()),
    ("BIGINT", |cell| cell.parse::<i64>().is_ok()),
    ("DOUBLE", |cell| cell.parse::<f64>().is_ok_and(f64::is_finite)),
    ("DATE", |cell| cell.len() == 10 && cell.parse::<Date>().is_ok()),
    ("TIMESTAMP", |cell| cell.contains('-') && cell.trim_end_matches('Z').parse::<DateTime>().is_ok()),
    ("BOOLEAN", |cell| cell.eq_ignore_ascii_case("true") || cell.eq_ignore_ascii_case("false")),
    ("TEXT", |_| true),
];

pub fn inspect(model: &mut Model, config: &Layered, root: &Path) -> Result<()> {
    let mut seed = Seed { path: format!("$root/{}", model.path), ..Seed::default() };
    seed.settings.keeps_empty_rows = true;
    if let Some(delimiter) = config.text("delimiter") {
        seed.settings.set("delimiter", &delimiter)?;
    }
    let mut table = Table::stream(seed::pieces(&root.join(&model.path))?, &seed.settings)?;
    let names: Vec<String> = table.names().map(str::to_owned).collect();
    let mut fits = vec![[true; TYPES.len()]; names.len()];
    while let Some(row) = table.next_row()? {
        for (at, fits) in fits.iter_mut().enumerate() {
            let cell = row.cell(at).trim();
            if !cell.is_empty() && !cell.eq_ignore_ascii_case("null") {
                fits.iter_mut().zip(TYPES).for_each(|(fits, (_, test))| *fits = *fits && test(cell));
            }
        }
    }
    let (dialect, quoted) = (model.dialect, config.flag("quote_columns")?.unwrap_or(true));
    let column = |(name, fits): (&String, [bool; TYPES.len()])| {
        let declared = config
            .get("column_types")
            .into_iter()
            .flat_map(members)
            .find(|(declared, _)| declared.eq_ignore_ascii_case(name));
        let inferred = TYPES.iter().zip(fits).find(|(_, fits)| *fits).map_or("TEXT", |((name, _), _)| name);
        // Macros such as `unpivot` make values of the names, so their case is kept.
        Column::new(
            if quoted { name.clone() } else { dialect.normalize(name, false) },
            declared.map_or(inferred.to_owned(), |(_, data_type)| yaml::plain(data_type)),
        )
    };
    model.columns = Some(names.iter().zip(fits).map(column).collect());
    model.kind = Kind::Seed(seed);
    seed::inspect(model, root)
}
