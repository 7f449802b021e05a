//! What is checked of a plan before it is shown.

use std::collections::BTreeSet;

use mesh_project::{Kind, OnChange};
use mesh_steps::Target;

use super::Session;
use super::draft::Draft;
use crate::plan::{Outline, Plan};
use crate::scripts::altered_columns;
use crate::{Error, Result};

impl Session {
    /// Asks signals and checks schema changes, with reads only, and says how much work the plan is.
    pub async fn check(&mut self, plan: &mut Plan) -> Result<Outline> {
        let mut draft = self.draft(plan)?;
        for (table, progress) in draft.ledger.busy() {
            let version = draft.version_of(table).filter(|version| version.schedule.has_signals);
            if let Some((version, debt)) = version.zip(progress.debt(draft.job)) {
                let at = (&draft.ledger, &draft.release, plan.request.environment.as_str());
                let held = self.withheld(version, debt.owed.clone(), at, plan.request.execution_time).await?;
                plan.proposal
                    .release
                    .withheld
                    .extend((!held.is_empty()).then(|| (version.model.clone(), held)));
            }
        }
        if !plan.proposal.release.withheld.is_empty() {
            draft = self.draft(plan)?;
        }
        self.check_alterations(&mut draft, plan).await?;
        plan.warnings.extend(self.lost_day_warnings(&mut draft, plan).await);
        let mut outline = Outline::of(&draft.ledger, draft.job, self.slots());
        outline.is_empty &= self.ledger().environment(&plan.request.environment).is_some_and(|environment| {
            let (now, next) = (&environment.release, &draft.release);
            (&now.models, &now.hooks, now.start) == (&next.models, &next.hooks, next.start)
                && environment.shown.iter().cloned().eq(next.views().collect::<BTreeSet<_>>())
        });
        Ok(outline)
    }

    /// Holds forward-only changes to their table's format, `on_destructive_change` and `on_additive_change`.
    async fn check_alterations(&self, draft: &mut Draft, plan: &mut Plan) -> Result<()> {
        let altered: Vec<_> = plan
            .changes
            .iter()
            .filter(|change| change.alters)
            .filter_map(|change| change.new.clone())
            .collect();
        // What reads an altered table is built only after the switch, so it is checked now.
        let mut checked: BTreeSet<String> = altered.iter().map(|model| model.key()).collect();
        for model in plan.models.iter().filter(|model| model.is_cheap_to_render()) {
            if model.parents.iter().any(|parent| checked.contains(parent)) {
                checked.insert(model.key());
            }
        }
        self.describe_draft(draft, plan, checked).await?;
        for model in altered.iter().filter(|model| !matches!(model.kind, Kind::View { .. } | Kind::Seed(_))) {
            let ledger = self.ledger();
            let table = ledger.prod().and_then(|prod| ledger.version_in(prod, &model.key())?.table);
            let Some((old, new)) =
                table.and_then(|table| ledger.shapes.get(&table)).zip(draft.columns(&model.key()))
            else {
                continue;
            };
            let (gateway, warehouse) = self.scripts.warehouse(model.gateway.as_deref()).await?;
            let change = mesh_steps::schema_change(
                &warehouse,
                &old.columns,
                &altered_columns(model, &old.columns, new.to_vec()),
            );
            let target = Target {
                warehouse: &warehouse,
                gateway: &gateway,
                model,
                table: &model.name,
                columns: &old.columns,
            };
            mesh_steps::check_alter(&target, &change)?;
            let allowed = plan.request.allow_destructive.contains(&model.key());
            let destructive = (change.is_destructive() && !allowed)
                .then_some(("on_destructive_change", model.on_destructive_change));
            let additive =
                (!change.added.is_empty()).then_some(("on_additive_change", model.on_additive_change));
            for (setting, reaction) in destructive.into_iter().chain(additive) {
                let text = format!(
                    "{}: the forward-only change to {} {}",
                    model.path,
                    model.key(),
                    in_words(&change)
                );
                let flag = if setting == "on_destructive_change" {
                    format!("pass --allow-destructive-model {}, or ", model.key())
                } else {
                    String::new()
                };
                match reaction {
                    OnChange::Error => {
                        return Err(Error::Usage(format!(
                            "{text}\n  hint: {flag}set `{setting}` to warn or allow"
                        )));
                    }
                    OnChange::Warn => plan.warnings.push(text),
                    OnChange::Allow | OnChange::Ignore => {}
                }
            }
        }
        Ok(())
    }
}

fn in_words(change: &mesh_steps::SchemaChange) -> String {
    let added = change.added.iter().map(|column| format!("adds {}", column.name));
    let dropped = change.dropped.iter().map(|column| format!("drops {}", column.name));
    let retyped = change
        .retyped
        .iter()
        .map(|(old, new)| format!("turns {} from {} into {}", old.name, old.data_type, new.data_type));
    dropped.chain(retyped).chain(added).collect::<Vec<_>>().join(", ")
}
