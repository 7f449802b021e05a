//! Taking over what SQLMesh has deployed, from the file that `sqlmesh state export` writes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use md5::{Digest, Md5};
use mesh_project::{Body, Kind, Model, Project, Scd2, Template, seed};
use mesh_sql::{Dialect, TableName, canonical};
use mesh_state::{Adopted, Class, PROD, Shape, Storage, Table, TableChoice};
use mesh_time::{Range, RangeSet};
use serde::Deserialize;
use serde_json::Value;

use super::Session;
use crate::plan::{Plan, Request};
use crate::{Error, Result};

#[derive(Deserialize)]
pub struct SqlmeshExport {
    metadata: Metadata,
    snapshots: Vec<Snapshot>,
    environments: BTreeMap<String, Wrapped>,
}

#[derive(Deserialize)]
struct Metadata {
    importable: bool,
}

#[derive(Deserialize)]
struct Snapshot {
    name: String,
    fingerprint: Value,
    node: Value,
    #[serde(default)]
    intervals: RangeSet,
    #[serde(default)]
    dev_intervals: RangeSet,
    #[serde(default)]
    pending_restatement_intervals: RangeSet,
}

#[derive(Deserialize)]
struct Wrapped {
    environment: Environment,
}

#[derive(Deserialize)]
struct Environment {
    finalized_ts: Option<i64>,
    snapshots: Vec<Entry>,
    /// Those that have views. `None` is all of them.
    promoted_snapshot_ids: Option<Vec<Named>>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

#[derive(Deserialize)]
struct Entry {
    name: String,
    fingerprint: Value,
    version: String,
    dev_version: Option<String>,
    physical_schema: String,
    table_naming_convention: Option<String>,
    #[serde(default)]
    forward_only: bool,
}

/// A model as an environment has it deployed.
struct Deployed<'a> {
    model: Arc<Model>,
    entry: &'a Entry,
    snapshot: &'a Snapshot,
}

#[derive(Clone, Debug, Default)]
pub struct TakeOver {
    /// Each with its number of models.
    pub environments: Vec<(String, usize)>,
    /// Dev environments that were left out, each with the reason.
    pub left_out: Vec<(String, String)>,
}

impl Session {
    /// Adopts environments, tables and intervals where they are. Only reads reach the warehouse.
    pub async fn take_over(&mut self, project: &Project, export: &SqlmeshExport) -> Result<TakeOver> {
        if !export.metadata.importable {
            return Err(refusal(
                "the export holds local files only, and no state",
                "export again without --local",
            ));
        }
        if self.refresh().await?.environments.values().next().is_some() {
            return Err(refusal(
                "this state has environments already",
                "take over into an empty `state_connection`",
            ));
        }
        let prod = export
            .environments
            .get(PROD)
            .ok_or_else(|| refusal("the export has no prod", "export all environments"))?;
        let mut result = TakeOver::default();
        result
            .environments
            .push((PROD.into(), self.take_environment(project, export, PROD, &prod.environment).await?));
        for (name, wrapped) in export.environments.iter().filter(|(name, _)| *name != PROD) {
            match self.take_environment(project, export, name, &wrapped.environment).await {
                Ok(models) => result.environments.push((name.clone(), models)),
                Err(Error::Usage(why)) => {
                    result.left_out.push((name.clone(), why.lines().next().unwrap_or_default().into()))
                }
                Err(error) => return Err(error),
            }
        }
        Ok(result)
    }

    async fn take_environment(
        &mut self,
        project: &Project,
        export: &SqlmeshExport,
        name: &str,
        environment: &Environment,
    ) -> Result<usize> {
        if environment.finalized_ts.is_none() {
            return Err(refusal(
                format!("the last plan for '{name}' did not finish"),
                "finish it with SQLMesh, and export again",
            ));
        }
        let deployed = environment
            .snapshots
            .iter()
            .map(|entry| self.deployed_model(project, export, entry, name == PROD));
        let deployed: BTreeMap<String, Deployed> =
            deployed.map(|one| one.map(|one| (one.model.key(), one))).collect::<Result<_>>()?;
        let mut as_deployed = Project::new(deployed.values().map(|one| one.model.clone()).collect())?;
        as_deployed.hooks = project.hooks.clone();
        let starts = deployed
            .iter()
            .filter_map(|(key, one)| Some((key.clone(), one.snapshot.intervals.hull()?.start)))
            .collect();
        let mut plan =
            self.plan(&as_deployed, &Request { starts, ..Request::at(name, mesh_time::now()) }).await?;
        let in_prod = &export.environments[PROD].environment.snapshots;
        let tables = self.adopt_tables(&mut plan, &deployed, environment, in_prod).await?;
        let (documents, by) = (self.documents(&plan).await?, self.by.clone());
        let adopt = |ledger: &mut mesh_state::Ledger| {
            documents.into_iter().for_each(|(key, body)| ledger.put_document(key, body));
            ledger.adopt(&plan.proposal, &tables, &by)
        };
        self.state().transact(adopt).await?;
        Ok(deployed.len())
    }

    /// Points the proposal at SQLMesh's tables, each of which must exist.
    async fn adopt_tables(
        &self,
        plan: &mut Plan,
        deployed: &BTreeMap<String, Deployed<'_>>,
        environment: &Environment,
        in_prod: &[Entry],
    ) -> Result<BTreeMap<TableName, Adopted>> {
        let (mut tables, mut previews) = (BTreeMap::new(), BTreeSet::new());
        let plain_names = self.config.naming.dev_only;
        for proposed in &mut plan.proposal.models {
            let Deployed { model, entry, snapshot } = &deployed[&proposed.version.model];
            let unchanged =
                in_prod.iter().any(|prod| prod.name == entry.name && prod.fingerprint == entry.fingerprint);
            let preview = !unchanged
                && (plain_names
                    || entry.forward_only
                    || model.parents.iter().any(|parent| previews.contains(parent)));
            previews.extend(preview.then(|| model.key()));
            if plan.request.environment != PROD
                && !unchanged
                && !matches!(model.body, Body::Query(Template::Sql { .. }) | Body::None)
            {
                return Err(refusal(
                    format!("the code of {} cannot be compared with prod's", model.key()),
                    "plan it again",
                ));
            }
            let Some(storage) = crate::plan::storage_of(model) else { continue };
            let (gateway, warehouse) = self.scripts.warehouse(model.gateway.as_deref()).await?;
            let name = if plain_names && !preview {
                model.name.clone()
            } else {
                entry.table_name(model, preview, warehouse.catalog.as_deref())
            };
            let mut columns = Vec::new();
            if storage != Storage::Nothing {
                let all = format!("SELECT * FROM {}", name.sql(warehouse.dialect));
                columns = self.describe(Some(&gateway), &all).await.map_err(|error| match error {
                    Error::Failed(cause) => refusal(
                        format!("the table of {} cannot be read: {cause}", model.key()),
                        "use the gateway that SQLMesh deployed to",
                    ),
                    other => other,
                })?;
            }
            let done = match proposed.version.schedule.class {
                _ if preview => snapshot.dev_intervals.clone(),
                Class::Once if !snapshot.intervals.is_empty() => Range::ALL.into(),
                _ => snapshot.intervals.minus(&snapshot.pending_restatement_intervals),
            };
            let version = &mut proposed.version;
            (version.shape, version.preview, version.forward_only) =
                (name.to_string(), preview, preview && entry.forward_only);
            let lease_unit = mesh_steps::lease_unit(model, &warehouse, &columns);
            tables.insert(
                name.clone(),
                Adopted { shape: Shape { key: version.shape.clone(), columns, lease_unit }, done },
            );
            let (gateway, inherited) = (model.gateway.clone(), RangeSet::new());
            proposed.table = TableChoice::New(Table {
                model: model.key(),
                name,
                storage,
                gateway,
                inherited,
                condemned: false,
            });
            let shown = environment
                .promoted_snapshot_ids
                .as_ref()
                .is_none_or(|shown| shown.iter().any(|one| one.name == entry.name));
            let has_view =
                shown && model.kind.has_table() && !(plain_names && plan.request.environment == PROD);
            proposed.view = has_view.then(|| self.config.naming.view(&model.name, &plan.request.environment));
        }
        Ok(tables)
    }

    /// The local model, if it is what was deployed. In dev, a different query is taken from the export.
    fn deployed_model<'a>(
        &self,
        project: &Project,
        export: &'a SqlmeshExport,
        entry: &'a Entry,
        is_prod: bool,
    ) -> Result<Deployed<'a>> {
        let snapshot = export
            .snapshots
            .iter()
            .find(|snapshot| snapshot.name == entry.name && snapshot.fingerprint == entry.fingerprint);
        let snapshot = snapshot.ok_or_else(|| {
            refusal(format!("the export lacks the snapshot of {}", entry.name), "export again")
        })?;
        let same_commit = "check out the commit that prod runs, with -p for each of its projects";
        let named = TableName::parse(&entry.name, Dialect::DuckDb)
            .ok()
            .map(|name| name.relative_to(snapshot.node["default_catalog"].as_str()));
        let local =
            named.and_then(|name| project.get(&name.to_string())).or_else(|| project.find(&entry.name).ok());
        let local = local.ok_or_else(|| {
            refusal(format!("{} is deployed, and no file defines it", entry.name), same_commit)
        })?;
        let differs = |what: &str| {
            refusal(
                format!("{}: {what} of {} is not the one that is deployed", local.path, local.key()),
                same_commit,
            )
        };
        let (node, mut model) = (&snapshot.node, local.clone());
        if node["kind"]["name"].as_str().is_some_and(|kind| kind != local.kind.name()) {
            return Err(differs("the kind"));
        }
        let time_column = node["kind"]["time_column"]["column"]
            .as_str()
            .map(|column| column.trim_matches(['"', '`']).to_lowercase());
        if time_column
            .zip(local.kind.time_column())
            .is_some_and(|(theirs, ours)| theirs != ours.to_lowercase())
        {
            return Err(differs("the time column"));
        }
        let keys = match &local.kind {
            Kind::UniqueKey { unique_key, .. } | Kind::Scd2(Scd2 { unique_key, .. }) => unique_key.as_slice(),
            _ => &[],
        };
        let theirs = node["kind"]["unique_key"].as_array().into_iter().flatten().filter_map(Value::as_str);
        if letters(theirs) != letters(keys.iter().map(String::as_str)) {
            return Err(differs("the unique key"));
        }
        if node["stamp"].as_str() != local.stamp.as_deref() {
            return Err(differs("the stamp"));
        }
        if let (Kind::Seed(_), Some(content)) =
            (&local.kind, node["seed"]["content"].as_str().filter(|content| !content.is_empty()))
            && !content
                .trim_start_matches('\u{feff}')
                .lines()
                .eq(seed::read_text(local, &self.config)?.collect::<Result<String, _>>()?.lines())
        {
            return Err(differs("the seed"));
        }
        if let (Body::Query(Template::Sql { text, .. }), Some(query)) =
            (&local.body, node["query"]["sql"].as_str())
            && canonical(text, local.dialect) != canonical(query, local.dialect)
        {
            if is_prod {
                return Err(differs("the query"));
            }
            let edited = Arc::make_mut(&mut model);
            (edited.text, edited.body) =
                (edited.text.replace(text.as_str(), query), Body::Query(Template::sql(query)));
            edited.analyze()?;
        }
        Ok(Deployed { model, entry, snapshot })
    }
}

impl Entry {
    /// Versions are often inherited, so the name is built from the entry and never from the files.
    fn table_name(&self, model: &Model, preview: bool, catalog: Option<&str>) -> TableName {
        let plain = |text: &str| text.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "_");
        let (version, suffix) = if preview {
            (self.dev_version.as_ref().unwrap_or(&self.version), "__dev")
        } else {
            (&self.version, "")
        };
        let short = format!("{}__{version}{suffix}", plain(&model.name.name));
        let long = format!("{}__{short}", plain(&model.name.schema));
        let name = match self.table_naming_convention.as_deref() {
            Some("table_only") => short,
            Some("hash_md5") => {
                let whole =
                    TableName::new(model.name.catalog.as_deref().or(catalog), &self.physical_schema, &long);
                let digest: String =
                    Md5::digest(whole.to_string()).iter().map(|byte| format!("{byte:02x}")).collect();
                format!("sqlmesh_md5__{digest}{suffix}")
            }
            _ => long,
        };
        TableName::new(model.name.catalog.as_deref(), &self.physical_schema, &name)
    }
}

/// SQL without its quotes, layout and case, which the two tools write differently.
fn letters<'a>(parts: impl Iterator<Item = &'a str>) -> String {
    parts
        .flat_map(str::chars)
        .filter(|c| c.is_alphanumeric() || *c == '_')
        .flat_map(char::to_lowercase)
        .collect()
}

fn refusal(cause: impl std::fmt::Display, hint: &str) -> Error {
    Error::Usage(format!("{cause}\n  hint: {hint}"))
}
