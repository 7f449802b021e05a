//! Seeds: CSV files as tables.
//!
//! A model holds what is known about its file, not the text. Loading checks every cell, so a bad
//! one is reported with its line before anything is planned.

mod cells;
mod reader;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use mesh_sql::Column;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use cells::{Cells, Guess, Type};
pub use reader::CsvSettings;
pub(crate) use reader::Table;

use crate::{Config, Error, Kind, Model, Result, files, fingerprint};

pub(crate) const MAX_SEED_BYTES: u64 = 256 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Seed {
    /// Relative to the project's root.
    pub path: String,
    pub settings: CsvSettings,
    /// Of the file's text.
    pub content_hash: String,
    /// The length of that text.
    #[serde(default)]
    pub bytes: usize,
    /// Of each column's values, however they are spelled.
    pub column_hashes: BTreeMap<String, String>,
    /// The columns whose dates are written day, month, year.
    pub day_first: BTreeSet<String>,
    /// The types were inferred, so `NULL` in a text column means no value.
    pub inferred: bool,
}

/// The seed's text, as it was when the model was loaded.
pub fn read_text(model: &Model, config: &Config) -> Result<String> {
    let seed = of(model)?;
    let root = config
        .roots
        .iter()
        .find(|root| root.project == model.project)
        .map_or(&config.root, |root| &root.path);
    let text = files::read_up_to(&root.join(&seed.path), MAX_SEED_BYTES)?;
    if fingerprint::digest(&text) != seed.content_hash {
        return Err(Error::new("the file has changed since the project was read")
            .in_file(&seed.path)
            .hint("plan again"));
    }
    Ok(text)
}

/// The seed's columns, with types in the model's dialect.
pub fn columns(model: &Model) -> Vec<Column> {
    model.columns.clone().unwrap_or_default()
}

/// Cells in the order of [`columns`], spelled so that a plain `CAST` from text is right.
pub fn rows<'a>(
    model: &Model,
    text: &'a str,
) -> impl Iterator<Item = Result<Vec<Option<String>>>> + Send + use<'a> {
    let opened = of(model).and_then(|seed| {
        let table = Table::open(text, &seed.settings)?;
        Ok((readers(seed, &columns(model), &table)?, table, seed.path.clone()))
    });
    let (opened, failure) = match opened {
        Ok(opened) => (Some(opened), None),
        Err(error) => (None, Some(Err(error))),
    };
    let rows = opened.into_iter().flat_map(|(readers, mut table, path)| {
        std::iter::from_fn(move || {
            let row = table.next_row().transpose()?.and_then(|row| {
                let cells = readers.iter().map(|(at, cells)| cells.read(row.cell(*at)));
                cells.collect::<Result<_>>().map_err(|error| error.at_line(row.line()))
            });
            Some(row.map_err(|error| error.in_file(&path)))
        })
    });
    failure.into_iter().chain(rows)
}

fn of(model: &Model) -> Result<&Seed> {
    match &model.kind {
        Kind::Seed(seed) => Ok(seed),
        _ => Err(Error::new(format!("{} is not a seed", model.name))),
    }
}

/// For each column, where it is in the file and how its cells are read.
fn readers(seed: &Seed, columns: &[Column], table: &Table) -> Result<Vec<(usize, Cells)>> {
    let reader = |column: &Column| {
        let kind = Type::of(&column.data_type);
        let cells = Cells {
            column: column.name.clone(),
            kind,
            day_first: seed.day_first.contains(&column.name),
            nulls: seed.settings.nulls(&column.name, seed.inferred, kind),
        };
        Ok((table.position(&column.name)?, cells))
    };
    columns.iter().map(reader).collect()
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
    let text = files::read_up_to(&path, MAX_SEED_BYTES)?;
    (seed.content_hash, seed.bytes) = (fingerprint::digest(&text), text.len());
    let in_seed = |error: Error| Error { file: Some(files::shown(&path)), ..error }.at_line(1);
    survey(model, &mut seed, &text).map_err(in_seed)?;

    let columns = columns(model);
    let mut hashers = vec![Sha256::new(); columns.len()];
    model.kind = Kind::Seed(seed.clone());
    for row in rows(model, &text) {
        for (cell, hasher) in row.map_err(in_seed)?.into_iter().zip(&mut hashers) {
            hasher.update(cell.as_ref().map_or(u64::MAX, |cell| cell.len() as u64).to_le_bytes());
            hasher.update(cell.unwrap_or_default());
        }
    }
    seed.column_hashes = columns
        .into_iter()
        .map(|column| column.name)
        .zip(hashers.into_iter().map(fingerprint::finish))
        .collect();
    model.kind = Kind::Seed(seed);
    Ok(())
}

/// One pass over the file, for the types of undeclared columns and the order of day and month.
fn survey(model: &mut Model, seed: &mut Seed, text: &str) -> Result<()> {
    let mut table = Table::open(text, &seed.settings)?;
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
        } else if guess.day_first(&column.name)? {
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
