use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use mesh_time::Millis;
use tokio::time::Instant;

use super::{Decide, Delta, Record, Store};
use crate::{AttemptFilter, AttemptRecord, BatchId, Event, Result};

/// State on tokio's clock, with no thread or socket, so that a simulation is deterministic.
pub struct MemoryStore {
    started: (Instant, Millis),
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    revision: i64,
    deleted_at: i64,
    records: BTreeMap<(String, String), (i64, String)>,
    attempts: BTreeMap<(BatchId, Millis, String), AttemptRecord>,
    events: Vec<Event>,
    documents: BTreeMap<String, String>,
}

impl MemoryStore {
    pub fn starting_at(now: Millis) -> Self {
        Self { started: (Instant::now(), now), contents: Mutex::default() }
    }

    fn lock(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn delta(&self, contents: &Contents, known: i64) -> Delta {
        let complete = known < contents.deleted_at;
        let changed = contents.records.iter().filter(|(_, (revision, _))| complete || *revision > known);
        let records = changed.map(|((kind, key), (_, body))| Record {
            kind: kind.clone(),
            key: key.clone(),
            body: Some(body.clone()),
        });
        let now = self.started.1 + self.started.0.elapsed().as_millis() as Millis;
        Delta { revision: contents.revision, now, complete, records: records.collect() }
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn read(&self, known: i64) -> Result<Delta> {
        Ok(self.delta(&self.lock(), known))
    }

    async fn write(&self, known: i64, decide: &mut Decide<'_>) -> Result<()> {
        let contents = &mut *self.lock();
        let changes = decide(self.delta(contents, known));
        if changes.is_empty() {
            return Ok(());
        }
        contents.revision += 1;
        for Record { kind, key, body } in changes.records {
            if let Some(body) = body {
                contents.records.insert((kind, key), (contents.revision, body));
            } else {
                contents.records.remove(&(kind, key));
                contents.deleted_at = contents.revision;
            }
        }
        for mut attempt in changes.attempts {
            let key = (attempt.batch, attempt.started_at, attempt.token.clone());
            attempt.journal = attempt.journal.or_else(|| contents.attempts.remove(&key)?.journal);
            contents.attempts.insert(key, attempt);
        }
        contents.events.extend(changes.events);
        contents.documents.extend(changes.documents.into_iter().map(|(key, body)| (key, body.to_string())));
        if let Some(pruning) = changes.pruning {
            contents
                .documents
                .retain(|key, _| !pruning.documents.contains(key.split('/').next().unwrap_or(key)));
            let old = |attempt: &AttemptRecord| {
                attempt.started_at < pruning.before || attempt.batch < pruning.before_batch
            };
            contents
                .attempts
                .retain(|_, attempt| !old(attempt) || pruning.open_batches.contains(&attempt.batch));
            contents.events.retain(|event| event.at >= pruning.before);
        }
        Ok(())
    }

    async fn documents(&self, keys: Option<&[String]>) -> Result<Vec<(String, String)>> {
        let contents = self.lock();
        let chosen = contents.documents.iter().filter(|(key, _)| keys.is_none_or(|keys| keys.contains(key)));
        Ok(chosen.map(|(key, body)| (key.clone(), body.clone())).collect())
    }

    async fn attempts(&self, filter: &AttemptFilter) -> Result<Vec<AttemptRecord>> {
        let contents = self.lock();
        let chosen = contents.attempts.values().rev().filter(|attempt| {
            filter.batch.is_none_or(|batch| batch == attempt.batch)
                && filter.model.as_ref().is_none_or(|model| *model == attempt.model)
        });
        let shown = |attempt: &AttemptRecord| AttemptRecord {
            journal: attempt.journal.clone().filter(|_| filter.journals),
            ..attempt.clone()
        };
        Ok(chosen.take(filter.limit).map(shown).collect())
    }

    async fn events(&self, limit: usize) -> Result<Vec<Event>> {
        Ok(self.lock().events.iter().rev().take(limit).cloned().collect())
    }
}
