//! One model's change: its category, and what that means for its table.

use mesh_project::{Categorize, Change, Kind, Model};
use mesh_sql::significant;

use super::Category;
use crate::{Error, Result};

/// How a parent changed.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Effect {
    /// `None` if no row or column of it can differ.
    pub category: Option<Category>,
    /// It has columns that it had not.
    pub widened: bool,
}

pub(super) struct Facts<'a> {
    pub model: &'a Model,
    /// Its last definition, if its own data part changed.
    pub edited_from: Option<&'a Model>,
    pub parents: Vec<(&'a str, Effect)>,
    pub chosen: Option<Change>,
    pub automatic: Categorize,
    /// By flag, or because dev previewed this very change as forward-only.
    pub forward_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Keep,
    /// Keep the table and alter it.
    Alter,
    Rebuild,
}

pub(super) struct Verdict {
    pub effect: Effect,
    pub fate: Fate,
    /// Its own query changed, if only by what `*` stands for.
    pub direct: bool,
    pub needs_category: bool,
}

/// The verdict on a model whose fingerprint changed.
pub(super) fn categorize(facts: &Facts) -> Result<Verdict> {
    let Facts { model, edited_from, parents, .. } = facts;
    let upstream = parents.iter().filter_map(|(_, effect)| effect.category).max();
    let starred = parents.iter().any(|(parent, effect)| effect.widened && model.selects_star_from(parent));
    let found = edited_from.map(|old| model.change_from(old).max(Change::NonBreaking));
    let found = found
        .max(starred.then(|| if star_decides_rows(model) { Change::Breaking } else { Change::NonBreaking }));
    let whole_rows = parents.iter().any(|(_, effect)| effect.widened) && names_whole_rows(model);
    let found = found.max(whole_rows.then_some(Change::Breaking));
    let own = found.map(|found| facts.chosen.unwrap_or(found));

    let same_storage = edited_from.is_none_or(|old| can_alter(old, model));
    let has_history = model.forward_only && edited_from.is_some_and(|old| old.forward_only);
    if (facts.forward_only || has_history) && !same_storage && model.kind.is_incremental() {
        return Err(Error::Usage(format!(
            "{}: the kind, time column or partitioning of {} changed, which cannot be forward-only\n  hint: to build a new table and lose its history, plan without --forward-only and with `forward_only false` in its kind",
            model.path,
            model.key()
        )));
    }
    // Nothing reaches it if it is unchanged and its parents only gained columns that it does not read.
    let reached = own.is_some() || upstream != Some(Category::NonBreaking);
    let forward = (facts.forward_only || model.forward_only) && same_storage && reached
        || own.is_none() && upstream == Some(Category::ForwardOnly);
    let (category, fate) = match own {
        _ if forward => (Category::ForwardOnly, Fate::Alter),
        Some(Change::Breaking) => (Category::Breaking, Fate::Rebuild),
        // With no changed parent to blame, a parent was added or removed. In doubt it is breaking.
        _ if upstream == Some(Category::Breaking) || own.is_none() && upstream.is_none() => {
            (Category::Breaking, Fate::Rebuild)
        }
        Some(_) => (Category::NonBreaking.max(upstream.unwrap_or(Category::NonBreaking)), Fate::Rebuild),
        None => (Category::NonBreaking, Fate::Keep),
    };
    let unsure = match facts.automatic {
        Categorize::Full => false,
        Categorize::Semi => found == Some(Change::Breaking),
        Categorize::Off => true,
    };
    let needs_category = edited_from.is_some() && !forward && facts.chosen.is_none() && unsure;
    let widened = starred || edited_from.is_some_and(|old| model.may_have_other_columns(old));
    Ok(Verdict {
        effect: Effect { category: Some(category), widened },
        fate,
        direct: own.is_some(),
        needs_category,
    })
}

/// Whether a table that was built for `old` can hold the rows of `new`.
pub(super) fn can_alter(old: &Model, new: &Model) -> bool {
    old.kind.has_table() == new.kind.has_table()
        && matches!(old.kind, Kind::View { .. }) == matches!(new.kind, Kind::View { .. })
        && matches!(old.kind, Kind::Seed(_)) == matches!(new.kind, Kind::Seed(_))
        && matches!(old.kind, Kind::Scd2(_)) == matches!(new.kind, Kind::Scd2(_))
        && old.kind.time_column() == new.kind.time_column()
        && (&old.partitioned_by, &old.table_format, &old.gateway)
            == (&new.partitioned_by, &new.table_format, &new.gateway)
}

/// Whether a table's name or alias stands alone as a value, as in `to_json(t)`.
fn names_whole_rows(model: &Model) -> bool {
    let words = significant(model.sample_query().unwrap_or_default(), model.dialect).unwrap_or_default();
    let mut relations = Vec::new();
    for start in (1..words.len()).filter(|at| words[at - 1].is_any(&["FROM", "JOIN"])) {
        let last =
            (start..words.len()).step_by(2).find(|at| words.get(at + 1).is_none_or(|next| !next.is(".")));
        let names = words[last.unwrap_or(start)..].iter().filter(|word| !word.is("AS")).take(2);
        relations.extend(names.take_while(|word| word.is_name()).filter_map(|word| word.name(model.dialect)));
    }
    words.windows(3).any(|around| {
        around[0].is_any(&["(", ",", "SELECT"])
            && !around[2].is_any(&[".", "("])
            && around[1].name(model.dialect).is_some_and(|name| relations.contains(&name))
    })
}

/// Whether a further column under `*` could change which rows come out, or what their values are.
fn star_decides_rows(model: &Model) -> bool {
    let Some(words) = model.sample_query().and_then(|sql| significant(sql, model.dialect).ok()) else {
        return true;
    };
    words.iter().any(|word| {
        word.is_any(&["DISTINCT", "UNION", "INTERSECT", "NATURAL", "PIVOT", "UNPIVOT", "COLUMNS", "STRUCT"])
    }) || words.windows(2).any(|pair| {
        pair[0].is("BY") && (pair[1].is("ALL") || pair[1].kind == mesh_sql::TokenKind::Number)
            || pair[0].is("EXCEPT") && !pair[1].is("(")
    })
}
