//! Prints what each transaction changed, for following one seed.

use std::collections::BTreeMap;

use mesh_state::{Ledger, Progress};
use mesh_time::{DAY, RangeSet};

use crate::project::FIRST_DAY;

#[derive(Default)]
pub struct Trace(BTreeMap<String, String>);

impl Trace {
    pub fn show(&mut self, ledger: &Ledger, source: &BTreeMap<i64, i64>) {
        let tables = ledger
            .tables
            .iter()
            .map(|(id, table)| (format!("table {id} {}", table.name.name), describe(ledger.progress(*id))));
        let environments = ledger.environments.iter().map(|(name, environment)| {
            let tables = environment.release.versions().filter_map(|version| ledger.versions[&version].table);
            (format!("environment {name}"), format!("{:?}", tables.collect::<Vec<_>>()))
        });
        let jobs = ledger.jobs.iter().map(|(id, job)| format!("{id} {} {}", job.kind, job.environment));
        let source = source.iter().map(|(day, value)| format!("{}={value}", day - FIRST_DAY));
        let rest = [("jobs".to_owned(), list(jobs)), ("source".to_owned(), list(source))];
        for (subject, text) in tables.chain(environments).chain(rest) {
            if self.0.insert(subject.clone(), text.clone()).as_ref() != Some(&text) {
                println!("{} {subject}: {text}", ledger.now - FIRST_DAY * DAY);
            }
        }
    }
}

fn describe(progress: &Progress) -> String {
    let debts = progress.debts.iter().map(|debt| format!("{} {}", debt.job, days(&debt.owed)));
    let batches = progress.batches.iter().map(|batch| {
        format!("{} {:?} {}", days(&batch.range.into()), batch.jobs, &format!("{:?}", batch.state)[..4])
    });
    format!("done {}; owed {}; batches {}", days(&progress.done), list(debts), list(batches))
}

fn days(ranges: &RangeSet) -> String {
    list(
        ranges
            .iter()
            .map(|range| format!("{}..{}", range.start / DAY - FIRST_DAY, range.end / DAY - FIRST_DAY)),
    )
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
