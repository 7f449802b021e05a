//! Which column a name means, among the relations in sight.

use super::{Inputs, Output};
use crate::tree::Nodes;

/// The relations that a SELECT can see.
pub(super) struct Scope<'s> {
    pub outer: Option<&'s Scope<'s>>,
    /// Each with its qualifier.
    pub sources: Vec<(Option<String>, Vec<Output>)>,
    /// What `*` gives: positions in `sources`, or None for one of `merged`.
    pub visible: Vec<(Option<usize>, usize)>,
    /// The columns that USING joins have made one.
    pub merged: Vec<Output>,
    /// The outputs so far, which later expressions may name.
    pub aliases: Vec<Output>,
    pub windows: Vec<(String, Nodes<'s>)>,
}

impl Scope<'_> {
    pub fn at(&self, (source, index): (Option<usize>, usize)) -> &Output {
        source.map_or_else(|| &self.merged[index], |source| &self.sources[source].1[index])
    }

    pub fn source(&self, qualifier: &str) -> Option<&[Output]> {
        let own = self.sources.iter().find(|(name, _)| name.as_deref() == Some(qualifier));
        own.map(|(_, outputs)| &outputs[..]).or_else(|| self.outer?.source(qualifier))
    }

    /// A column that is certain to exist, in this scope or one around it.
    pub fn known(&self, name: &str) -> Option<&Output> {
        named(self.merged.iter().rev().chain(self.sources.iter().flat_map(|(_, outputs)| outputs)), name)
    }

    fn unqualified(&self, name: &str) -> Option<Output> {
        if let Some(output) = self.known(name).or_else(|| named(&self.aliases, name)) {
            return Some(output.clone());
        }
        if let Some(outputs) =
            self.source(name).filter(|outputs| outputs.iter().all(|output| !output.is_star))
        {
            return Some(whole_row(outputs));
        }
        from_stars(self.sources.iter().flat_map(|(_, outputs)| outputs), name)
            .or_else(|| self.outer?.unqualified(name))
    }

    /// `a.b.c` may be a schema, table and column; a table, column and field; or a column and fields.
    pub fn resolve(&self, path: &[String]) -> Output {
        let qualified = (0..path.len().saturating_sub(1).min(3))
            .find_map(|at| Some((self.source(&path[at])?, &path[at + 1])));
        let found = match qualified {
            Some((outputs, name)) => column(outputs, name),
            None => self.unqualified(&path[0]),
        };
        let inputs = || Inputs::doubt(format!("no table in the query has a column {}", path.join(".")));
        found.unwrap_or_else(|| Output { inputs: inputs(), ..Output::default() })
    }
}

pub(super) fn named<'o>(outputs: impl IntoIterator<Item = &'o Output>, name: &str) -> Option<&'o Output> {
    outputs.into_iter().find(|output| output.name.as_deref() == Some(name))
}

pub(super) fn column(outputs: &[Output], name: &str) -> Option<Output> {
    named(outputs, name).cloned().or_else(|| from_stars(outputs.iter(), name))
}

fn from_stars<'o>(outputs: impl Iterator<Item = &'o Output>, name: &str) -> Option<Output> {
    let mut stars =
        outputs.filter(|output| output.is_star && !output.excluded.iter().any(|left| left == name));
    let mut found = stars.next()?.narrowed(name);
    for other in stars {
        found.inputs.add(&other.narrowed(name).inputs);
        found
            .inputs
            .doubts
            .insert(format!("{name} could be in any of several tables whose columns are not known"));
    }
    Some(found)
}

pub(super) fn whole_row(outputs: &[Output]) -> Output {
    let mut row = Output::default();
    outputs.iter().for_each(|output| row.inputs.add(&output.inputs));
    row
}

/// Applies a list of column aliases.
pub(super) fn renamed(mut outputs: Vec<Output>, columns: &[String]) -> Vec<Output> {
    if let Some(first) = outputs.iter().take(columns.len()).position(|output| output.is_star) {
        let mut unknown = whole_row(&outputs.split_off(first));
        unknown
            .inputs
            .doubts
            .insert("columns are renamed by position, and their order is not known".to_owned());
        outputs.resize(columns.len(), unknown);
    }
    outputs.iter_mut().zip(columns).for_each(|(output, name)| output.name = Some(name.clone()));
    outputs
}

/// Adds the inputs of a further branch of a set operation.
pub(super) fn combine(outputs: &mut Vec<Output>, next: Vec<Output>, by_name: bool) {
    let lined_up =
        outputs.len() == next.len() && outputs.iter().zip(&next).all(|(a, b)| a.is_star == b.is_star);
    for (index, output) in outputs.iter_mut().enumerate() {
        if lined_up && !by_name {
            output.inputs.add(&next[index].inputs);
            continue;
        }
        let found = match &output.name {
            Some(name) => column(&next, name),
            None => Some(whole_row(&next)),
        };
        output.inputs.add(&found.unwrap_or_default().inputs);
        if !by_name {
            output
                .inputs
                .doubts
                .insert("a UNION pairs columns by position, and their order is not known".to_owned());
        }
    }
    if by_name {
        let new: Vec<_> =
            next.into_iter().filter(|other| outputs.iter().all(|output| output.name != other.name)).collect();
        outputs.extend(new);
    }
}
