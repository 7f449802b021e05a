//! Making a plan from files and state, and applying it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use mesh_project::{Kind, Model, Project, seed};
use mesh_state::{Ledger, PROD, Release};
use rayon::prelude::*;

use super::{Conclusion, Session};
use crate::definitions::{key_of, key_of_piece};
use crate::plan::{Inputs, Plan, Request, decide};
use crate::{Error, Result};

type Keyed = Vec<(Arc<Model>, String)>;

impl Session {
    /// Compares the project with the environment. Nothing is touched, in state or in the warehouse.
    pub async fn plan(&mut self, project: &Project, request: &Request) -> Result<Plan> {
        let keyed: Keyed = project.models.par_iter().map(|model| (model.clone(), key_of(model))).collect();
        keyed.iter().for_each(|(model, key)| self.scripts.definitions.insert(key.clone(), model.clone()));
        if self.refresh().await?.salt() == 0 {
            let salt = fastrand::u64(1..1 << 53);
            self.state()
                .transact(|ledger| {
                    ledger.season(salt);
                    Ok(())
                })
                .await?;
        }
        let ledger = self.ledger();
        let releases: Vec<&Release> = [&request.environment, PROD]
            .iter()
            .filter_map(|name| ledger.environment(name))
            .map(|e| &e.release)
            .collect();
        let stored = releases
            .iter()
            .flat_map(|release| release.versions())
            .map(|version| ledger.versions[&version].definition.as_str());
        self.scripts.definitions.load(stored.collect::<Vec<_>>()).await?;

        let (models, hooks) = self.with_deployed(project, keyed, request, releases.first().copied())?;
        let stored = |key: &str| self.scripts.definitions.cached(key);
        let mut plan = decide(&Inputs {
            ledger,
            config: &self.config,
            request,
            models: &models,
            stored: &stored,
            hooks,
        })?;
        plan.warnings.extend(project.warnings.iter().cloned());
        let removed: BTreeSet<&String> =
            plan.changes.iter().filter(|change| change.new.is_none()).map(|change| &change.model).collect();
        let was_built = |name: &&String| {
            releases
                .first()
                .and_then(|release| ledger.version_in(release, name))
                .is_some_and(|v| v.table.is_some())
        };
        for model in plan.models.iter().filter(|_| !removed.is_empty()) {
            if let Some(parent) =
                model.parents.iter().filter(|parent| removed.contains(parent)).find(was_built)
            {
                return Err(Error::Usage(format!(
                    "{}: {} reads {parent}, which this plan removes\n  hint: change or remove {} too",
                    model.path,
                    model.key(),
                    model.key()
                )));
            }
        }
        Ok(plan)
    }

    /// Adds what is deployed and not up for change: other projects' models, and unselected ones.
    fn with_deployed(
        &self,
        project: &Project,
        keyed: Keyed,
        request: &Request,
        base: Option<&Release>,
    ) -> Result<(Keyed, BTreeMap<String, String>)> {
        let loaded =
            |name: &str| name.is_empty() || self.config.roots.iter().any(|root| root.project == name);
        let mut hooks: BTreeMap<String, String> =
            base.iter().flat_map(|base| base.hooks.clone()).filter(|(project, _)| !loaded(project)).collect();
        hooks.extend(
            project
                .hooks
                .iter()
                .map(|hooks| (hooks.0.project.clone(), serde_json::to_string(hooks).expect("plain data"))),
        );
        let deployed =
            base.iter().flat_map(|base| base.versions()).map(|version| &self.ledger().versions[&version]);
        let deployed = deployed.filter(|version| !request.select.is_empty() || !loaded(&version.project));
        let deployed = deployed.filter_map(|version| {
            Some((self.scripts.definitions.cached(&version.definition)?, version.definition.clone()))
        });
        let mut chosen: BTreeMap<String, (Arc<Model>, String)> =
            deployed.map(|entry| (entry.0.key(), entry)).collect();
        if chosen.is_empty() && request.select.is_empty() {
            return Ok((keyed, hooks));
        }
        let mut selected: BTreeSet<String> = keyed.iter().map(|(model, _)| model.key()).collect();
        if !request.select.is_empty() {
            // A deleted model can be selected too, to remove it.
            let deleted = chosen
                .values()
                .filter(|(model, _)| project.get(&model.key()).is_none())
                .map(|(model, _)| model.clone());
            selected = Project::new(project.models.iter().cloned().chain(deleted).collect())?
                .select(&request.select)?;
            // A parent that was never deployed has no older definition to stand in for it.
            for model in project.models.iter().rev() {
                if selected.contains(&model.key()) {
                    selected
                        .extend(model.parents.iter().filter(|parent| !chosen.contains_key(*parent)).cloned());
                }
            }
            chosen.retain(|name, (model, _)| !selected.contains(name) || !loaded(&model.project));
        }
        chosen.extend(
            keyed.into_iter().map(|entry| (entry.0.key(), entry)).filter(|(name, _)| selected.contains(name)),
        );
        let ordered = Project::new(chosen.values().map(|(model, _)| model.clone()).collect())?;
        Ok((ordered.models.iter().filter_map(|model| chosen.remove(&model.key())).collect(), hooks))
    }

    /// Backfills, and then promotes. Killed at any point, it is finished by the next command.
    pub async fn apply(&mut self, plan: &Plan) -> Result<Conclusion> {
        if let Some(change) = plan.changes.iter().find(|change| change.needs_category) {
            return Err(Error::Usage(format!(
                "the change to {} has no category\n  hint: plan on a terminal and answer, or let mesh categorize",
                change.model
            )));
        }
        self.run_new_audits(plan).await?;
        let documents = self.documents(plan).await?;
        let options =
            self.job_options(format!("plan {}", plan.request.environment), plan.request.execution_time);
        let has_ended = self.dispatcher.settings.has_ended;
        let begin = |ledger: &mut Ledger| {
            documents.into_iter().for_each(|(key, body)| ledger.put_document(key, body));
            ledger.resign_ended(has_ended);
            ledger.begin_plan(&plan.proposal, options)
        };
        let job = self.state().transact(begin).await?;
        self.finish_job(job, None).await
    }

    /// The definitions and seeds that state does not have yet, for the transaction that begins the plan.
    /// Seeds that would make it large are stored here, in transactions of their own.
    pub(super) async fn documents(&mut self, plan: &Plan) -> Result<Vec<(String, Arc<str>)>> {
        const SEED_BYTES_AT_ONCE: usize = 2 << 20;
        let known: BTreeSet<&str> =
            self.ledger().versions.values().map(|version| version.definition.as_str()).collect();
        let keys = plan.proposal.models.iter().map(|proposed| &proposed.version.definition);
        let new: Vec<_> =
            plan.models.iter().zip(keys).filter(|(_, key)| !known.contains(key.as_str())).collect();
        let (mut documents, mut bytes) = (Vec::new(), 0);
        for (model, key) in new.iter().filter(|(model, _)| matches!(model.kind, Kind::Seed(_))) {
            for (at, piece) in seed::read_text(model, &self.config)?.enumerate() {
                let piece: Arc<str> = piece?.into();
                bytes += piece.len();
                documents.push((key_of_piece(key, at), piece));
                if bytes >= SEED_BYTES_AT_ONCE {
                    let store = |ledger: &mut Ledger| {
                        documents.drain(..).for_each(|(key, body)| ledger.put_document(key, body));
                        Ok(())
                    };
                    self.state().transact(store).await?;
                    bytes = 0;
                }
            }
        }
        let definition = |model| serde_json::to_string(model).expect("plain data").into();
        documents.par_extend(new.into_par_iter().map(|(model, key)| (key.clone(), definition(model))));
        Ok(documents)
    }
}
