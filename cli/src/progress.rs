//! Shows a dispatcher's work on stderr: bars on a terminal, and plain or JSON lines elsewhere.

use std::collections::BTreeMap;
use std::io::{IsTerminal, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use mesh_coordinator::dispatch::{Ended, Event, Observer};
use mesh_coordinator::report::{describe_work, table_work};
use mesh_state::{Outcome, TableId, Work};
use mesh_time::{Range, format_duration};

use crate::context::LogFormat;
use crate::output::{count, finding, indent, printable};

const REDRAW: Duration = Duration::from_millis(200);
const MODEL_BARS: usize = 12;

#[derive(Default)]
struct Bars {
    all: MultiProgress,
    total: Option<ProgressBar>,
    models: BTreeMap<TableId, ProgressBar>,
    drawn: Option<Instant>,
}

pub fn observer(format: LogFormat) -> Observer {
    if format == LogFormat::Json {
        return Arc::new(log_json);
    }
    let bars = std::io::stderr().is_terminal().then(Mutex::<Bars>::default);
    Arc::new(move |event| match &bars {
        Some(bars) => bars.lock().unwrap_or_else(PoisonError::into_inner).show(&event),
        None => line(&event, true)
            .into_iter()
            .for_each(|line| _ = std::io::stderr().write_all(format!("{line}\n").as_bytes())),
    })
}

/// With `routine`, batches that went well get a line too.
fn line(event: &Event, routine: bool) -> Option<String> {
    let ended = match event {
        Event::Turn { .. } | Event::Left => return None,
        Event::TookOver(n) => {
            return Some(format!(
                "took over {} from a coordinator that has ended",
                count(*n, "batch", "batches")
            ));
        }
        Event::Warning(text) => return Some(format!("warning: {}", printable(text))),
        Event::Ended(ended) => ended,
    };
    let first_line = |text: &str| printable(text.lines().next().unwrap_or_default());
    let verdict = match &ended.outcome {
        Outcome::Done if ended.work == Work::Load && (routine || !ended.findings.is_empty()) => {
            format!("done in {}", format_duration(ended.took))
        }
        Outcome::Retry(fault, after) => format!(
            "attempt {} failed, again in {}: {}",
            ended.attempt,
            format_duration(*after),
            first_line(&fault.message)
        ),
        Outcome::Failed(fault) | Outcome::Held(fault) => {
            format!("failed (batch {}): {}", ended.batch, first_line(&fault.message))
        }
        _ => return None,
    };
    let findings = ended.findings.iter().map(|found| format!("\n{}", indent(&finding(found), 2)));
    Some(format!("{} {}: {verdict}{}", ended.subject, what(ended), findings.collect::<String>()))
}

fn what(ended: &Ended) -> String {
    describe_work(ended.work, (ended.range != Range::ALL).then(|| ended.range.into()))
}

fn log_json(event: Event) {
    match event {
        Event::Turn { .. } | Event::Left => {}
        Event::TookOver(batches) => tracing::warn!(batches, "took over"),
        Event::Warning(text) => tracing::warn!("{text}"),
        Event::Ended(ended) => {
            let (model, range, batch, attempt, took_ms) =
                (&ended.subject, what(ended), ended.batch, ended.attempt, ended.took);
            for found in &ended.findings {
                tracing::warn!(
                    model,
                    range,
                    batch,
                    audit = found.audit,
                    blocking = found.blocking,
                    rows = found.count,
                    "audit found rows"
                );
            }
            match &ended.outcome {
                Outcome::Done | Outcome::Shaped(_) => {
                    tracing::info!(model, range, batch, attempt, took_ms, "batch done")
                }
                Outcome::Retry(fault, _) => {
                    tracing::warn!(model, range, batch, attempt, error = fault.message, "attempt failed")
                }
                Outcome::Failed(fault) | Outcome::Held(fault) => {
                    tracing::error!(model, range, batch, attempt, error = fault.message, "batch failed")
                }
                Outcome::Written | Outcome::Stopped | Outcome::Suspended => {}
            }
        }
    }
}

impl Bars {
    fn show(&mut self, event: &Event) {
        if let Some(line) = line(event, false) {
            self.all.suspend(|| eprintln!("{line}"));
        }
        if matches!(event, Event::Left) {
            self.models.values().chain(&self.total).for_each(ProgressBar::finish_and_clear);
            *self = Bars::default();
        }
        let Event::Turn { ledger, scope, jobs } = event else { return };
        if jobs.is_empty() || self.drawn.is_some_and(|drawn| drawn.elapsed() < REDRAW) {
            return;
        }
        self.drawn = Some(Instant::now());
        let total = self.total.get_or_insert_with(|| {
            self.all.add(bar("all models", "{percent:>3}%  {elapsed}, about {eta} left"))
        });
        let (mut done, mut left) = (0, 0);
        for (table, node) in &scope.graph.nodes {
            let work = table_work(ledger, *table, jobs);
            (done, left) = (done + work.done, left + work.left);
            if work.left == 0 {
                self.models.remove(table).iter().for_each(ProgressBar::finish_and_clear);
            } else if self.models.contains_key(table) || work.running > 0 && self.models.len() < MODEL_BARS {
                let bar = self
                    .models
                    .entry(*table)
                    .or_insert_with(|| self.all.insert_before(total, bar(&node.version.model, "{msg}")));
                bar.set_length(work.done + work.left);
                bar.set_position(work.done);
                bar.set_message(if work.failed > 0 {
                    format!("{} failed", work.failed)
                } else {
                    format!("{} running", work.running)
                });
            }
        }
        total.set_length(done + left);
        total.set_position(done);
    }
}

fn bar(name: &str, tail: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!(
        "{{prefix:32!}} {{bar:28.green/dim}} {{pos:>6}}/{{len:6}} {tail}"
    ));
    ProgressBar::no_length()
        .with_style(style.expect("the template is fixed").progress_chars("━╸─"))
        .with_prefix(name.to_owned())
}
