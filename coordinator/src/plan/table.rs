//! Which table a model gets: one that it had, prod's to alter, a preview, or a new one.

use mesh_project::{Kind, Model};
use mesh_state::{Proposed, Storage, Table, TableChoice, Version};
use mesh_time::Window;

use super::categorize::{Fate, can_alter};
use super::decide::{Inputs, Planner, hash};
use crate::{Error, Result};

impl Planner<'_> {
    /// Chooses the table, and fills in what follows from that for the version.
    pub(super) fn table(
        &self,
        model: &Model,
        version: &mut Version,
        fate: Fate,
        old: Option<&Version>,
        in_prod: Option<&Version>,
        parents: &[(String, Option<Window>)],
    ) -> Result<TableChoice> {
        let Inputs { ledger, config, .. } = self.inputs;
        let Some(storage) = storage_of(model) else { return Ok(TableChoice::None) };
        let plain_name = config.naming.dev_only && self.to_prod;
        let keep = |version: &mut Version, kept: &Version| {
            (version.shape, version.forward_only) = (kept.shape.clone(), kept.forward_only);
            kept.table.map(TableChoice::Keep)
        };
        // The table as it is now is what that version made it. Else going back to it is an ALTER.
        let intact = |seen: &&Version| {
            seen.table.is_some_and(|table| {
                let current = ledger
                    .is_in_prod(table)
                    .then(|| ledger.version_of(table).map(|version| &version.shape))
                    .flatten();
                current
                    .or(ledger.shapes.get(&table).map(|shape| &shape.key))
                    .is_none_or(|current| *current == seen.shape)
                    && (!plain_name || ledger.tables[&table].name == model.name)
            })
        };
        let holds_history = storage == Storage::Table && !matches!(model.kind, Kind::Seed(_)) || plain_name;
        let prod_table = in_prod.and_then(|prod| prod.table);
        // Only prod's table can be altered. Where dev has built its own, it builds another.
        let on_prod_table = old.is_some_and(|old| old.table == prod_table);
        let fate = if fate == Fate::Alter && !on_prod_table { Fate::Rebuild } else { fate };
        // Prod's history must never be swapped for another table that once had this definition.
        let stays = holds_history
            && on_prod_table
            && (fate == Fate::Alter || fate == Fate::Keep && model.forward_only);
        let seen = self.seen.get(&(version.fingerprint.as_str(), version.preview)).copied();
        let seen = seen.filter(|seen| !stays || seen.preview || seen.table == prod_table);
        let unchanged = [old, in_prod]
            .into_iter()
            .flatten()
            .find(|old| old.fingerprint == version.fingerprint && !version.preview);
        // A view names its parents' tables, so it is kept only while they are.
        let same_parents = |kept: &&Version| {
            let kept_table = |table| kept.reads.iter().any(|read| read.table == table);
            storage != Storage::View
                || plain_name
                || self
                    .tables_read(parents)
                    .iter()
                    .all(|choice| matches!(choice, TableChoice::Keep(table) if kept_table(*table)))
        };
        let reusable =
            unchanged.into_iter().chain(seen).chain(old.filter(|_| fate == Fate::Keep && !version.preview));
        let reusable = reusable.filter(intact).find(same_parents);
        if let Some(choice) = reusable.and_then(|kept| keep(version, kept)) {
            return Ok(choice);
        }

        let reverted = seen.is_some_and(|seen| seen.table == prod_table);
        let altered = in_prod.filter(|_| holds_history && (fate != Fate::Rebuild || reverted || plain_name));
        if let Some((prod, table)) = altered.and_then(|prod| Some((prod, prod.table?))) {
            version.forward_only = true;
            if self.to_prod {
                if prod.definition != version.definition && !can_alter(&*self.stored(prod)?, model) {
                    let (path, name) = (&model.path, &version.model);
                    return Err(Error::Usage(format!(
                        "{path}: the table of {name} cannot be altered to its new kind\n  hint: give the model a new name"
                    )));
                }
                return Ok(TableChoice::Keep(table));
            }
            version.preview = true;
            if let Some(choice) = self
                .seen
                .get(&(version.fingerprint.as_str(), true))
                .copied()
                .and_then(|kept| keep(version, kept))
            {
                return Ok(choice);
            }
        }

        // Views over different tables must not share a name.
        let over: Vec<String> = self
            .tables_read(parents)
            .into_iter()
            .filter(|_| storage == Storage::View)
            .map(|choice| self.name_of(choice))
            .collect();
        let salt = ledger.salt().to_string();
        let digest =
            hash([salt.as_str(), &version.fingerprint].into_iter().chain(over.iter().map(String::as_str)));
        let number = u64::from_str_radix(&digest[..10], 16).unwrap_or_default().to_string();
        let name = match (plain_name, model.physical_version.as_ref().filter(|_| !version.preview)) {
            (true, _) => model.name.clone(),
            (false, pinned) => config.naming.table(&model.name, pinned.unwrap_or(&number), version.preview),
        };
        if plain_name
            && ledger.tables.iter().any(|(id, table)| table.name == name && ledger.shapes.contains(id))
        {
            let cause = format!("{}: {name} still holds the rows of a model that was removed", model.path);
            return Err(Error::Usage(format!("{cause}\n  hint: `mesh janitor --ignore-ttl` drops it")));
        }
        let replaced = old.or(in_prod).and_then(|old| old.table);
        Ok(TableChoice::New(Table {
            model: version.model.clone(),
            name,
            storage,
            gateway: model.gateway.clone(),
            inherited: replaced.map(|table| ledger.progress(table).loaded.clone()).unwrap_or_default(),
            condemned: false,
        }))
    }

    /// The tables of the parents, looking through those that have none.
    fn tables_read<'s>(&'s self, parents: &'s [(String, Option<Window>)]) -> Vec<&'s TableChoice> {
        let tables = |parent: &'s Proposed| {
            if parent.table == TableChoice::None {
                self.tables_read(&parent.parents)
            } else {
                vec![&parent.table]
            }
        };
        self.parents(parents).flat_map(tables).collect()
    }

    fn name_of(&self, choice: &TableChoice) -> String {
        match choice {
            TableChoice::None => String::new(),
            TableChoice::Keep(table) => self.inputs.ledger.tables[table].name.to_string(),
            TableChoice::New(table) => table.name.to_string(),
        }
    }
}

pub(crate) fn storage_of(model: &Model) -> Option<Storage> {
    match model.kind {
        Kind::Embedded | Kind::External => None,
        Kind::View { .. } => Some(Storage::View),
        Kind::Audit => Some(Storage::Nothing),
        _ => Some(Storage::Table),
    }
}
