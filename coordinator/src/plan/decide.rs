//! Models and an environment in, a proposal out.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use mesh_project::{Categorize, Config, Kind, Lineage, Model};
use mesh_state::{Class, Ledger, PROD, Proposal, Proposed, Release, Schedule, TableChoice, Version};
use mesh_time::{Cron, Millis, Unit, Window, format_time, parse_time};
use rayon::prelude::*;
use sha2::{Digest, Sha256};

use super::categorize::{Effect, Facts, Fate, Verdict, categorize};
use super::{Category, ChangeKind, ModelChange, Plan, Request};
use crate::definitions::data_part;
use crate::{Error, Result};

pub struct Inputs<'a> {
    pub ledger: &'a Ledger,
    pub config: &'a Config,
    pub request: &'a Request,
    /// Parents first, each with the key of its definition.
    pub models: &'a [(Arc<Model>, String)],
    /// The stored definitions of the target environment and of prod that differ from these.
    pub stored: &'a (dyn Fn(&str) -> Option<Arc<Model>> + Sync),
    pub hooks: BTreeMap<String, String>,
}

pub(super) struct Planner<'a> {
    pub inputs: &'a Inputs<'a>,
    pub to_prod: bool,
    /// What categories are worked out against.
    base: &'a Release,
    /// The latest version of each fingerprint, for real tables and for previews.
    pub seen: HashMap<(&'a str, bool), &'a Version>,
    positions: HashMap<String, usize>,
    proposed: Vec<Proposed>,
    effects: Vec<Effect>,
    default_starts: BTreeMap<(Cron, Unit), Millis>,
}

pub fn decide(inputs: &Inputs) -> Result<Plan> {
    let Inputs { ledger, config, request, models, .. } = inputs;
    models.iter().try_for_each(|(model, _)| config.naming.check_view(model, &request.environment))?;
    let (nothing, to_prod) = (Release::default(), request.environment == PROD);
    let prod = ledger.prod().unwrap_or(&nothing);
    let target = ledger.environment(&request.environment).map(|environment| &environment.release);
    let shown = target.filter(|_| to_prod || !config.plan.always_recreate_environment).unwrap_or(prod);
    // A preview is no base for anything: its rows are a sample.
    let base = if shown.versions().any(|version| ledger.versions[&version].preview) { prod } else { shown };
    let mut planner = Planner {
        inputs,
        to_prod,
        base,
        seen: ledger.versions.values().map(|v| ((v.fingerprint.as_str(), v.preview), &**v)).collect(),
        positions: models.iter().enumerate().map(|(at, (model, _))| (model.key(), at)).collect(),
        proposed: Vec::with_capacity(models.len()),
        effects: Vec::with_capacity(models.len()),
        default_starts: BTreeMap::new(),
    };
    let windows: Vec<_> = models.par_iter().map(|(model, _)| planner.windows(model)).collect();
    let mut changes = Vec::new();
    for ((model, key), parents) in models.iter().zip(windows) {
        let verdict = planner.place(model, key, parents)?;
        changes.extend(planner.change(model, verdict.as_ref(), shown));
    }
    for name in shown.models.keys().filter(|name| !planner.positions.contains_key(*name)) {
        let old = ledger.version_in(shown, name).and_then(|version| (inputs.stored)(&version.definition));
        let (model, change) = (name.clone(), ChangeKind::Removed);
        changes.push(ModelChange {
            model,
            change,
            category: None,
            needs_category: false,
            reaches: BTreeMap::new(),
            alters: false,
            old,
            new: None,
        });
    }
    planner.add_views(target, prod);
    let models: Vec<Arc<Model>> = models.iter().map(|(model, _)| model.clone()).collect();
    let lineage = std::cell::LazyCell::new(|| Lineage::new(&models));
    for change in changes.iter_mut().filter(|change| change.change == ChangeKind::DirectlyModified) {
        change.reaches = change.old.as_ref().map(|old| lineage.reached_by(old)).unwrap_or_default();
    }
    drop(lineage);
    let expires = config
        .environment_ttl
        .as_ref()
        .filter(|_| !to_prod && !config.pinned_environments.contains(&request.environment));
    let release = Release {
        made_from: target.map_or(0, |target| target.generation),
        start: request.start.or(target.and_then(|target| target.start)).filter(|_| !to_prod),
        end: request.end,
        effective_from: request.effective_from,
        skip_backfill: request.skip_backfill,
        ttl: expires.map(|ttl| crate::session::parse_ttl(ttl)).transpose()?,
        hooks: inputs.hooks.clone(),
        ..Release::default()
    };
    let compared_with = if target.is_some() && std::ptr::eq(shown, target.unwrap_or(prod)) {
        &request.environment
    } else {
        PROD
    };
    Ok(Plan {
        request: (*request).clone(),
        proposal: Proposal {
            environment: request.environment.clone(),
            release,
            salt: ledger.salt(),
            models: planner.proposed,
        },
        compared_with: compared_with.into(),
        changes,
        models,
        warnings: Vec::new(),
    })
}

impl Planner<'_> {
    fn windows(&self, model: &Model) -> Vec<(String, Option<Window>)> {
        let parents = model
            .parents
            .iter()
            .filter_map(|name| Some((name, &self.inputs.models[*self.positions.get(name)?].0)));
        let ranged = |parent: &Model| model.kind.is_incremental() && parent.kind.time_column().is_some();
        parents
            .map(|(name, parent)| (name.clone(), ranged(parent).then(|| model.window(parent).ok()).flatten()))
            .collect()
    }

    pub fn parents<'s>(
        &'s self,
        parents: &'s [(String, Option<Window>)],
    ) -> impl Iterator<Item = &'s Proposed> {
        parents.iter().map(|(name, _)| &self.proposed[self.positions[name]])
    }

    /// Gives a model its version and table. There is no verdict on one that is new or unchanged.
    fn place(
        &mut self,
        model: &Arc<Model>,
        key: &str,
        parents: Vec<(String, Option<Window>)>,
    ) -> Result<Option<Verdict>> {
        let Inputs { ledger, config, request, .. } = self.inputs;
        let name = model.key();
        // An external table's rows do not change by being declared.
        let counted = self
            .parents(&parents)
            .filter(|p| self.inputs.models[self.positions[&p.version.model]].0.kind != Kind::External);
        // Without its name, two models with one text would share a table.
        let fingerprint = hash(
            [name.as_str(), data_part(key)]
                .into_iter()
                .chain(counted.map(|parent| parent.version.fingerprint.as_str())),
        );
        let old = ledger.version_in(self.base, &name).map(|old| &**old);
        let in_prod = ledger.prod().and_then(|prod| ledger.version_in(prod, &name)).map(|version| &**version);
        let previewed =
            self.seen.get(&(fingerprint.as_str(), true)).filter(|preview| preview.unused_since.is_none());
        let pinned = model.physical_version.is_some() || config.naming.dev_only && self.to_prod;

        let verdict = old.filter(|old| old.fingerprint != fingerprint).map(|old| {
            let edited =
                (data_part(&old.definition) != data_part(key)).then(|| self.stored(old)).transpose()?;
            let repinned = edited.as_ref().is_some_and(|old| old.physical_version != model.physical_version);
            let effects = parents.iter().map(|(name, _)| (name.as_str(), self.effects[self.positions[name]]));
            categorize(&Facts {
                model,
                edited_from: edited.as_deref(),
                parents: effects.collect(),
                chosen: request.categories.get(&name).copied(),
                automatic: if request.no_auto_categorization {
                    Categorize::Off
                } else {
                    config.categorize(model)
                },
                forward_only: request.forward_only
                    || pinned && !repinned
                    || previewed.is_some_and(|preview| preview.forward_only),
            })
        });
        let verdict = verdict.transpose()?;
        let effect = match (old, &verdict) {
            _ if model.kind == Kind::External => {
                Effect { category: None, widened: old.is_some_and(|old| old.definition != key) }
            }
            (None, _) => Effect { category: Some(Category::Breaking), widened: true },
            (_, verdict) => verdict.as_ref().map(|verdict| verdict.effect).unwrap_or_default(),
        };

        let reads_preview = self.parents(&parents).any(|parent| parent.version.preview);
        let mut version = Version {
            model: name,
            project: model.project.clone(),
            definition: key.into(),
            shape: fingerprint.clone(),
            fingerprint,
            table: None,
            schedule: schedule(model),
            reads: Vec::new(),
            preview: reads_preview,
            forward_only: false,
            unused_since: None,
        };
        let fate = verdict
            .as_ref()
            .map_or(if old.is_some() { Fate::Keep } else { Fate::Rebuild }, |verdict| verdict.fate);
        let table = self.table(model, &mut version, fate, old, in_prod, &parents)?;
        version.schedule.start = self.start(model, &version, old, &parents)?;
        self.proposed.push(Proposed { version, table, parents, view: None });
        self.effects.push(effect);
        Ok(verdict)
    }

    pub fn stored(&self, version: &Version) -> Result<Arc<Model>> {
        (self.inputs.stored)(&version.definition).ok_or_else(|| {
            Error::Failed(format!("the definition of {} is missing from state", version.model))
        })
    }

    /// The model's own start, else its parents', else one period back. A relative one is fixed now.
    fn start(
        &mut self,
        model: &Model,
        version: &Version,
        old: Option<&Version>,
        parents: &[(String, Option<Window>)],
    ) -> Result<Millis> {
        let Inputs { ledger, request, config, .. } = self.inputs;
        let time = request.execution_time;
        let period_back = *self.default_starts.entry((model.cron.clone(), model.unit)).or_insert_with(|| {
            let tick = model.cron.last_tick(time);
            model.unit.floor(model.cron.last_tick(tick - 1)).min(model.unit.last_whole(tick).start)
        });
        let tables = self
            .parents(parents)
            .filter(|parent| parent.table != TableChoice::None || !parent.parents.is_empty());
        let inherited = tables.map(|parent| parent.version.schedule.start).min();
        let start = match (&model.start, old) {
            (Some(_), Some(old)) if old.definition == version.definition => old.schedule.start,
            (Some(start), _) => parse_time(start, time)
                .map_err(|error| Error::Usage(format!("{}: start: {error}", model.path)))?,
            (None, _) => {
                let earlier =
                    old.map(|old| old.schedule.start).or(request.starts.get(&version.model).copied());
                let own = inherited.or(earlier).or(request.start).unwrap_or(period_back);
                own.min(request.start.unwrap_or(own))
            }
        };
        let cuts_history =
            request.start.is_some_and(|asked| model.unit.floor(asked) > start) && model.kind.is_incremental();
        if self.to_prod && cuts_history && old.is_none_or(|old| old.fingerprint != version.fingerprint) {
            return Err(Error::Usage(format!(
                "{} starts on {}, so with --start prod would show it without its history\n  hint: use --start in a dev environment, or with --restate-model",
                version.model,
                format_time(start)
            )));
        }
        if !version.preview || !version.forward_only {
            return Ok(start);
        }
        // A preview shows the last interval, unless more is asked for.
        let earlier =
            self.seen.get(&(version.fingerprint.as_str(), true)).map(|preview| preview.schedule.start);
        let reached = ledger
            .prod()
            .and_then(|prod| ledger.progress(ledger.version_in(prod, &version.model)?.table?).loaded.hull());
        let shown = i64::from(config.plan.enable_preview != Some(false));
        let last =
            reached.map_or(period_back, |reached| model.unit.add(model.unit.floor(reached.end), -shown));
        Ok(request.start.or(request.effective_from).or(earlier).unwrap_or(last).max(start))
    }

    /// How the model that was just placed differs from the environment that the user sees.
    fn change(&self, model: &Arc<Model>, verdict: Option<&Verdict>, shown: &Release) -> Option<ModelChange> {
        let Proposed { version, table, .. } = self.proposed.last()?;
        let old = self.inputs.ledger.version_in(shown, &version.model);
        let change = match old {
            None => ChangeKind::Added,
            Some(old) if data_part(&old.definition) != data_part(&version.definition) => {
                ChangeKind::DirectlyModified
            }
            Some(old)
                if old.fingerprint != version.fingerprint
                    && verdict.is_some_and(|verdict| verdict.direct) =>
            {
                ChangeKind::DirectlyModified
            }
            Some(old) if old.fingerprint != version.fingerprint => ChangeKind::IndirectlyModified,
            Some(old) if old.definition != version.definition => ChangeKind::MetadataUpdated,
            Some(_) => return None,
        };
        let alters = version.forward_only
            && (version.preview
                || matches!(table, TableChoice::Keep(id) if self.inputs.ledger.version_of(*id).is_some_and(|now| now.shape != version.shape)));
        let category = match change {
            ChangeKind::Added => None,
            ChangeKind::MetadataUpdated => Some(Category::Metadata),
            _ if alters => Some(Category::ForwardOnly),
            _ => verdict.and_then(|verdict| verdict.effect.category),
        };
        let needs_category =
            verdict.is_some_and(|verdict| verdict.needs_category) && !matches!(table, TableChoice::Keep(_));
        let old = old.and_then(|old| (self.inputs.stored)(&old.definition));
        Some(ModelChange {
            model: version.model.clone(),
            change,
            category,
            needs_category,
            reaches: BTreeMap::new(),
            alters,
            old,
            new: Some(model.clone()),
        })
    }

    /// Prod has a view of every table. Dev has one of what differs from prod, and keeps those it has.
    fn add_views(&mut self, target: Option<&Release>, prod: &Release) {
        let Inputs { ledger, config, request, models, .. } = self.inputs;
        let differs = |proposed: &Proposed| {
            let version = &proposed.version;
            ledger.version_in(prod, &version.model).is_none_or(|prod| {
                (&prod.fingerprint, &prod.definition) != (&version.fingerprint, &version.definition)
            })
        };
        let same_as_prod = !self.proposed.iter().any(differs) && prod.models.len() == models.len();
        let all = self.to_prod || request.include_unmodified || same_as_prod && target.is_none();
        for (proposed, (model, _)) in self.proposed.iter_mut().zip(models.iter()) {
            let had = target
                .and_then(|target| target.models.get(&proposed.version.model))
                .is_some_and(|entry| entry.view.is_some());
            if model.kind.has_table()
                && !(config.naming.dev_only && self.to_prod)
                && (all || had || differs(proposed))
            {
                proposed.view = Some(config.naming.view(&model.name, &request.environment));
            }
        }
    }
}

fn schedule(model: &Model) -> Schedule {
    Schedule {
        class: match model.kind {
            Kind::TimeRange { .. } => Class::TimeRange,
            Kind::Seed(_) => Class::Once,
            Kind::Full | Kind::View { .. } | Kind::Audit | Kind::Embedded | Kind::External => Class::Whole,
            Kind::UniqueKey { .. }
            | Kind::Partition
            | Kind::Unmanaged { .. }
            | Kind::Scd2(_)
            | Kind::Custom { .. } => Class::Sequential,
        },
        cron: model.cron.clone(),
        unit: model.unit,
        start: 0,
        end: model.end.clone(),
        allow_partials: model.allow_partials,
        batch_size: model.batch_size,
        batch_concurrency: model.batch_concurrency,
        lookback: model.lookback,
        reads_itself: model.reads_itself,
        forward_only: model.forward_only,
        disable_restatement: model.disable_restatement,
        auto_restatement: model
            .auto_restatement_cron
            .clone()
            .map(|cron| (cron, model.auto_restatement_intervals)),
        inspects_parents: !model.is_cheap_to_render(),
        has_signals: !model.signals.is_empty(),
    }
}

/// Part of the stored format: a change here would rebuild every warehouse.
pub(super) fn hash<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update(part);
        hasher.update([0]);
    }
    hasher.finalize()[..12].iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_fingerprint_hash_is_pinned() {
        assert_eq!(super::hash(["a", "b"]), "8fb20ef63ced4145fc2e983f");
    }
}
