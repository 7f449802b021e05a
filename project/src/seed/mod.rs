//! Seeds: CSV files as tables.
//!
//! A model holds what is known about its file, not the text. Loading checks every cell, so a bad
//! one is reported with its line before anything is planned.

mod cells;
mod reader;
mod records;
mod text;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use mesh_sql::Column;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use cells::{Cells, Guess, Type};
pub use reader::CsvSettings;
pub(crate) use reader::Table;
pub use text::Pieces;
pub(crate) use text::pieces;

use crate::{Config, Error, Kind, Model, Result, files, fingerprint};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Seed {
    /// Relative to the project's root.
    pub path: String,
    pub settings: CsvSettings,
    /// Of the file's text.
    pub content_hash: String,
    /// Of each column's values, however they are spelled.
    pub column_hashes: BTreeMap<String, String>,
    /// The columns whose dates are written day, month, year.
    pub day_first: BTreeSet<String>,
    /// The types were inferred, so `NULL` in a text column means no value.
    pub inferred: bool,
}

/// The seed's text. Every piece that it gives is as it was when the model was loaded.
pub fn read_text(model: &Model, config: &Config) -> Result<Pieces<'static>> {
    let seed = of(model)?;
    let root = config.root_of(model);
    let path = root.join(&seed.path);
    let changed =
        Error::new("the file has changed since the project was read").in_file(&seed.path).hint("plan again");
    // The caller keeps pieces before it has seen the last one, so a first pass vouches for each.
    let whole = text::checked(pieces(&path)?, seed.content_hash.clone(), changed.clone());
    let hashes = whole.map(|piece| piece.map(fingerprint::digest)).collect::<Result<Vec<_>>>()?;
    let mut again = pieces(&path)?;
    Ok(Box::new(hashes.into_iter().map(move |hash| {
        let piece = again.next().transpose()?;
        piece.filter(|piece| fingerprint::digest(piece) == hash).ok_or_else(|| changed.clone())
    })))
}

/// The seed's columns, with types in the model's dialect.
pub fn columns(model: &Model) -> Vec<Column> {
    model.columns.clone().unwrap_or_default()
}

/// A seed's rows, read as they are asked for.
pub struct Rows<'a> {
    table: Table<'a>,
    /// For each column, where it is in the file and how its cells are read.
    readers: Vec<(usize, Cells)>,
}

impl<'a> Rows<'a> {
    /// Text other than the model's ends in an error, so that a part is never taken for the whole.
    pub fn open(model: &Model, text: Pieces<'a>) -> Result<Self> {
        let seed = of(model)?;
        let damaged = Error::new("the stored text of the seed is not whole")
            .in_file(&seed.path)
            .hint("give the model a new `stamp`, and plan again");
        Rows::of(seed, &columns(model), text::checked(text, seed.content_hash.clone(), damaged))
    }

    fn of(seed: &Seed, columns: &[Column], text: Pieces<'a>) -> Result<Self> {
        let mut table = Table::stream(text, &seed.settings)?;
        let reader = |column: &Column| {
            let kind = Type::of(&column.data_type);
            let cells = Cells {
                column: column.name.clone(),
                kind,
                bounds: cells::bounds(&column.data_type),
                day_first: seed.day_first.contains(&column.name),
                nulls: seed.settings.nulls(&column.name, seed.inferred, kind),
            };
            Ok((table.position(&column.name)?, cells))
        };
        Ok(Rows { readers: columns.iter().map(reader).collect::<Result<_>>()?, table })
    }

    /// Gives `take` each cell of the next row with its index in [`columns`], spelled so that a plain
    /// `CAST` from text is right. False when no row is left.
    pub fn read(&mut self, mut take: impl FnMut(usize, Option<Cow<str>>)) -> Result<bool> {
        let Some(row) = self.table.next_row()? else { return Ok(false) };
        for (index, (at, cells)) in self.readers.iter().enumerate() {
            take(index, cells.read(row.cell(*at)).map_err(|error| error.at_line(row.line()))?);
        }
        Ok(true)
    }
}

fn of(model: &Model) -> Result<&Seed> {
    match &model.kind {
        Kind::Seed(seed) => Ok(seed),
        _ => Err(Error::new(format!("{} is not a seed", model.name))),
    }
}

/// Finds the model's file, infers what is not declared, and checks and hashes every cell.
pub(crate) fn inspect(model: &mut Model, root: &Path) -> Result<()> {
    let mut seed = of(model)?.clone();
    seed.path = locate(&model.path, &seed.path).display().to_string();
    let path = root.join(&seed.path);
    if !path.is_file() {
        return Err(Error::new(format!("the seed file {} does not exist", files::shown(&path)))
            .hint("the path starts at the model's folder, or at the project's with $root/"));
    }
    let in_seed = |error: Error| Error { file: Some(files::shown(&path)), ..error }.at_line(1);
    // Both passes must read one text, which the first one hashes.
    let mut whole = Sha256::new();
    let text = pieces(&path)?.inspect(|piece| whole.update(piece.as_deref().unwrap_or_default()));
    survey(model, &mut seed, Box::new(text)).map_err(in_seed)?;
    seed.content_hash = fingerprint::finish(whole);

    let columns = columns(model);
    let mut hashers = vec![Sha256::new(); columns.len()];
    let changed = Error::new("the file changed while it was read").hint("try again");
    let text = text::checked(pieces(&path)?, seed.content_hash.clone(), changed);
    let mut rows = Rows::of(&seed, &columns, text).map_err(in_seed)?;
    let mut hash = |index: usize, cell: Option<Cow<str>>| {
        hashers[index].update(cell.as_ref().map_or(u64::MAX, |cell| cell.len() as u64).to_le_bytes());
        hashers[index].update(cell.as_deref().unwrap_or_default());
    };
    while rows.read(&mut hash).map_err(in_seed)? {}
    seed.column_hashes = columns
        .into_iter()
        .map(|column| column.name)
        .zip(hashers.into_iter().map(fingerprint::finish))
        .collect();
    model.kind = Kind::Seed(seed);
    Ok(())
}

/// One pass over the file, for the types of undeclared columns and the order of day and month.
fn survey(model: &mut Model, seed: &mut Seed, text: Pieces) -> Result<()> {
    let mut table = Table::stream(text, &seed.settings)?;
    seed.inferred = model.columns.is_none();
    let named = table.names().map(|name| Column::new(model.dialect.normalize(name, false), ""));
    let mut columns = model.columns.clone().unwrap_or_else(|| named.collect());
    let mut guesses = Vec::new();
    for column in &columns {
        let kind = if seed.inferred { None } else { Some(Type::of(&column.data_type)) };
        guesses.push((
            table.position(&column.name)?,
            Guess::new(kind, seed.settings.nulls(&column.name, true, Type::Number)),
        ));
    }
    while let Some(row) = table.next_row()? {
        guesses.iter_mut().for_each(|(at, guess)| guess.see(row.cell(*at), || row.line()));
    }
    for (column, (_, guess)) in columns.iter_mut().zip(guesses) {
        if seed.inferred {
            column.data_type = guess.data_type(model.dialect).into();
        } else if seed.settings.day_first.map_or_else(|| guess.day_first(&column.name), Ok)? {
            seed.day_first.insert(column.name.clone());
        }
    }
    model.columns = Some(columns);
    Ok(())
}

/// A seed's path from the project's root.
fn locate(model_path: &str, written: &str) -> PathBuf {
    let written = written.replace('\\', "/");
    let whole = match written.strip_prefix("$root/") {
        Some(from_root) => PathBuf::from(from_root),
        None => Path::new(model_path).with_file_name(written),
    };
    let mut path = PathBuf::new();
    for part in whole.components() {
        match part {
            Component::ParentDir if path.file_name().is_some() => drop(path.pop()),
            Component::CurDir => {}
            _ => path.push(part),
        }
    }
    path
}

pub(crate) fn is_numeric(data_type: &str) -> bool {
    matches!(Type::of(data_type), Type::Integer | Type::Number)
}
