//! The steps of each kind on the fake warehouse, shaped like those of the real engines.

use async_trait::async_trait;
use mesh_coordinator::Result;
use mesh_coordinator::dispatch::{Journal, Scripts, Task};
use mesh_proto::rows::TextRows;
use mesh_proto::{Finding, Step, StepResult, Upload};
use mesh_sql::TableName;
use mesh_state::{Class, Shape, Work};
use mesh_time::{Range, Unit};
use serde_json::{Value, json};

use crate::project::{Project, edits, name};
use crate::warehouse::{Operation, Query, Statement};

pub struct FakeScripts {
    pub project: Project,
    pub transactions: bool,
}

pub fn step(operations: Vec<Operation>, lease: Option<(u64, Vec<Range>)>) -> Step {
    let reads = operations.iter().all(|operation| matches!(operation, Operation::Audit(_)));
    let text = json!(Statement { operations, lease }).to_string();
    Step::new(
        "",
        "",
        vec![if reads { mesh_proto::Statement::Query(text) } else { mesh_proto::Statement::Execute(text) }],
    )
}

fn table_name(task: &Task, table: u64) -> String {
    task.scope.ledger.tables[&table].name.to_string()
}

/// Where each written batch's rows are.
fn parts(written: &[&Value]) -> Vec<(String, Range)> {
    written.iter().map(|value| serde_json::from_value((*value).clone()).unwrap()).collect()
}

impl FakeScripts {
    fn load(&self, task: &Task) -> Journal {
        let (graph, ledger, range) = (&task.scope.graph, &task.scope.ledger, task.batch.range);
        let node = &graph.nodes[&task.table];
        let model = &self.project.0[node.version.model[1..].parse::<usize>().unwrap()];
        let parent = |at: usize| {
            table_name(task, ledger.version_in(graph.release_for(node), &name(at)).unwrap().table.unwrap())
        };
        let parents = model.parents.iter().map(|(at, back)| (parent(*at), *back)).collect();
        let query =
            Query { class: model.schedule.class, logic: edits(&node.version.definition).0, range, parents };
        let table =
            task.attempt.rebuild.as_ref().map_or_else(|| table_name(task, task.table), ToString::to_string);
        let leased = |operations| step(operations, Some((task.table, vec![range])));
        let (insert, delete) = (Operation::Insert(table.clone(), query.clone()), |range| {
            Operation::Delete(table.clone(), range)
        });
        match query.class {
            Class::TimeRange if self.transactions => {
                let followers = task.followers.iter().map(|(batch, attempt)| (batch, attempt));
                let (mut operations, mut ranges) = (Vec::new(), Vec::new());
                for (batch, attempt) in [(&task.batch, &task.attempt)].into_iter().chain(followers) {
                    let range = batch.range;
                    operations.extend((!attempt.first).then(|| delete(range)));
                    operations.push(Operation::Insert(table.clone(), Query { range, ..query.clone() }));
                    ranges.push(range);
                }
                operations
                    .push(Operation::Audit(ranges.iter().map(|range| (table.clone(), *range)).collect()));
                let step = step(operations, Some((task.table, ranges)));
                Journal { can_join_convoy: !model.schedule.reads_itself, ..Journal::of(vec![step]) }
            }
            Class::TimeRange if task.attempt.direct => {
                let steps = (!task.attempt.first)
                    .then(|| leased(vec![delete(range)]))
                    .into_iter()
                    .chain([leased(vec![insert])]);
                Journal { deferred: Some(json!((&table, range))), ..Journal::of(steps.collect()) }
            }
            Class::TimeRange => {
                let staging = TableName::new(None, "staging", &task.attempt.token);
                let stage = leased(vec![Operation::Insert(staging.to_string(), query)]);
                Journal {
                    deferred: Some(json!((staging.to_string(), range))),
                    staging: vec![staging],
                    ..Journal::of(vec![stage])
                }
            }
            Class::Sequential => {
                let append = leased(
                    task.batch
                        .reset
                        .then(|| Operation::Reset(table.clone()))
                        .into_iter()
                        .chain([insert])
                        .collect(),
                );
                // The step after it makes a retry go on from the middle.
                Journal::of(vec![
                    Step { repeatable: task.batch.reset, ..append },
                    leased(vec![Operation::Create(table.clone())]),
                ])
            }
            _ => Journal::of(vec![leased(vec![Operation::Reset(table.clone()), insert])]),
        }
    }
}

#[async_trait]
impl Scripts for FakeScripts {
    async fn journal(&self, task: &Task) -> Result<Journal> {
        let chore = |operation| step(vec![operation], Some((task.table, Vec::new())));
        Ok(match task.batch.work {
            Work::Load => self.load(task),
            Work::Shape => {
                let key = task.scope.graph.nodes[&task.table].version.shape.clone();
                let shape = Shape { key, lease_unit: Some(Unit::Day), ..Shape::default() };
                Journal {
                    shape: Some(shape),
                    ..Journal::of(vec![chore(Operation::Create(table_name(task, task.table)))])
                }
            }
            Work::Swap => {
                let (from, into) =
                    (task.attempt.rebuild.as_ref().unwrap().to_string(), table_name(task, task.table));
                Journal::of(vec![step(
                    vec![Operation::Reset(into.clone()), Operation::Copy { from, into }],
                    Some((task.table, Vec::new())),
                )])
            }
            Work::Clear => Journal::of(
                task.dirty
                    .iter()
                    .map(|range| chore(Operation::Delete(table_name(task, task.table), *range)))
                    .collect(),
            ),
            Work::Views => {
                let target = |version| table_name(task, task.scope.ledger.versions[&version].table.unwrap());
                let steps = task
                    .views
                    .iter()
                    .map(|change| chore(Operation::View(change.view.to_string(), change.to.map(target))));
                Journal { views: task.views.clone(), ..Journal::of(steps.collect()) }
            }
        })
    }

    async fn rows(&self, _: &Task) -> Result<Upload> {
        unreachable!("no step here uploads rows")
    }

    fn expand(&self, _: &Step, _: &TextRows) -> Result<Vec<Step>> {
        unreachable!("no step here expands")
    }

    async fn audit(&self, task: &Task, written: &[&Value]) -> Result<Vec<Step>> {
        Ok(vec![step(vec![Operation::Audit(parts(written))], Some((task.table, Vec::new()))); 2])
    }

    fn verdicts(&self, written: &[&Value], result: &StepResult) -> Result<Vec<Vec<Finding>>> {
        Ok((0..written.len())
            .map(|at| result.findings.iter().filter(|finding| finding.position == at).cloned().collect())
            .collect())
    }

    async fn publish(&self, task: &Task, written: &[&Value]) -> Result<Vec<Step>> {
        let (table, parts) = (table_name(task, task.table), parts(written));
        let staged = parts.iter().filter(|(from, _)| *from != table);
        let replace = staged.flat_map(|(from, range)| {
            [
                Operation::Delete(table.clone(), *range),
                Operation::Copy { from: from.clone(), into: table.clone() },
            ]
        });
        let operations: Vec<Operation> = replace.collect();
        let lease = Some((task.table, parts.iter().map(|(_, range)| *range).collect()));
        Ok((!operations.is_empty()).then(|| step(operations, lease)).into_iter().collect())
    }

    async fn drop_staging(&self, _: Option<&str>, tables: &[TableName]) -> Result<Vec<Step>> {
        Ok(vec![step(tables.iter().map(|table| Operation::Drop(table.to_string())).collect(), None)])
    }
}
