//! The limits on how many attempts run at once.

use std::collections::BTreeMap;

use super::Claimer;
use crate::{JobId, Ledger, TableId};

/// The slots in use across all coordinators, kept up to date during one pass.
pub(super) struct Slots<'a> {
    default_gateway: &'a str,
    room: usize,
    by_gateway: BTreeMap<Option<String>, usize>,
    by_job: BTreeMap<JobId, u32>,
}

impl Slots<'_> {
    pub fn has_free(&self, claimer: &Claimer, gateway: Option<&str>) -> bool {
        let used = self.by_gateway.get(&gateway.map(String::from)).copied().unwrap_or_default();
        self.room > 0 && used < (claimer.slots)(gateway)
    }

    pub fn are_full(&self, claimer: &Claimer) -> bool {
        self.room == 0 || !claimer.graph.has_other_gateways && !self.has_free(claimer, None)
    }
}

impl Ledger {
    fn gateway_of(&self, slots: &Slots, table: TableId) -> Option<&str> {
        self.tables.get(&table)?.gateway.as_deref().filter(|gateway| *gateway != slots.default_gateway)
    }

    pub(super) fn slots_in_use<'a>(&self, claimer: &Claimer<'a>) -> Slots<'a> {
        let Claimer { room, default_gateway, .. } = *claimer;
        let mut slots = Slots { default_gateway, room, by_gateway: BTreeMap::new(), by_job: BTreeMap::new() };
        for (table, batch) in self.batches().filter(|(_, batch)| batch.running().is_some()) {
            self.count_slot(&mut slots, batch.jobs.first().copied().unwrap_or_default(), table);
        }
        slots
    }

    pub(super) fn has_slot(&self, claimer: &Claimer, slots: &Slots, job: JobId, table: TableId) -> bool {
        let gateway = self.gateway_of(slots, table);
        let running = self.progress(table).batches.iter().filter(|batch| batch.running().is_some()).count();
        let limit = claimer.graph.nodes.get(&table).and_then(|node| node.version.schedule.batch_concurrency);
        let cap = self.jobs.get(&job).and_then(|job| job.options.max_concurrency);
        slots.has_free(claimer, gateway)
            && limit.is_none_or(|limit| running < limit.max(1) as usize)
            && cap.is_none_or(|cap| slots.by_job.get(&job).copied().unwrap_or_default() < cap)
    }

    pub(super) fn take_slot(&self, slots: &mut Slots, job: JobId, table: TableId) {
        slots.room -= 1;
        self.count_slot(slots, job, table);
    }

    fn count_slot(&self, slots: &mut Slots, job: JobId, table: TableId) {
        *slots.by_gateway.entry(self.gateway_of(slots, table).map(String::from)).or_default() += 1;
        *slots.by_job.entry(job).or_default() += 1;
    }
}
