//! A plan as text and as JSON.

use console::style;
use mesh_coordinator::Explanation;
use mesh_coordinator::plan::{ChangeKind, Outline, Plan};
use mesh_time::format_duration;
use serde_json::{Value, json};

use crate::output::{count, indent, print, printable, table};

/// Longer lists end with a count. `--json` has them whole.
const LISTED: usize = 100;
const REACHED: usize = 10;

pub fn print_changes(plan: &Plan, with_diffs: bool) {
    let (environment, base) = (&plan.request.environment, &plan.compared_with);
    let new = plan.proposal.release.made_from == 0;
    print(match (new, plan.changes.is_empty()) {
        (true, _) if environment == base => format!("'{environment}' will be created."),
        (true, true) => format!("'{environment}' will be created, the same as '{base}'."),
        (true, false) => format!("'{environment}' will be created. Differences from '{base}':"),
        (false, true) => format!("No changes: the files match '{base}'."),
        (false, false) => format!("Differences from '{base}':"),
    });
    for (kind, title) in [
        (ChangeKind::Added, "Added"),
        (ChangeKind::Removed, "Removed"),
        (ChangeKind::DirectlyModified, "Directly modified"),
        (ChangeKind::IndirectlyModified, "Indirectly modified"),
        (ChangeKind::MetadataUpdated, "Metadata updated"),
    ] {
        let changes: Vec<_> = plan.changes.iter().filter(|change| change.change == kind).collect();
        if !changes.is_empty() {
            print(format!("\n{}", style(format!("{title}:")).bold()));
        }
        for change in changes.iter().take(LISTED) {
            let category = change.category.filter(|_| kind != ChangeKind::MetadataUpdated);
            print(format!(
                "  {}{}",
                printable(&change.model),
                category.map(|category| format!(" ({category})")).unwrap_or_default()
            ));
            if let Some(diff) = change.diff().filter(|_| with_diffs) {
                print(indent(&coloured(&diff), 4));
            }
            for (model, columns) in change.reaches.iter().take(REACHED) {
                print(printable(&format!("    reaches {model}: {}", columns.join(", "))));
            }
            if change.reaches.len() > REACHED {
                print(format!("    and {} more models", change.reaches.len() - REACHED));
            }
        }
        print_rest(changes.len());
    }
}

pub fn coloured(diff: &str) -> String {
    let line = |line: &str| match line.chars().next() {
        Some('+') => style(line).green().to_string(),
        Some('-') => style(line).red().to_string(),
        Some('@') => style(line).cyan().to_string(),
        _ => line.to_owned(),
    };
    printable(&diff.replace('\r', "")).lines().map(line).collect::<Vec<_>>().join("\n")
}

pub fn print_work(outline: &Outline, warnings: &[String], explanations: &[Explanation]) {
    if !outline.backfills.is_empty() {
        let time =
            outline.expected_ms.map(|time| format!(", about {}", format_duration(time))).unwrap_or_default();
        print(format!(
            "\n{} {}{time}",
            style("To backfill:").bold(),
            count(outline.batches, "batch", "batches")
        ));
        let rows = outline.backfills.iter().take(LISTED).map(|backfill| {
            let ranges =
                if backfill.ranges.is_empty() { "all rows".into() } else { backfill.owed.to_string() };
            vec![
                printable(&backfill.model),
                match () {
                    () if backfill.preview => format!("{ranges} (preview)"),
                    () if backfill.replaces_all_rows => format!("{ranges} (replaces all rows)"),
                    () => ranges,
                },
                backfill.batches.to_string(),
            ]
        });
        print(indent(&table(&["model", "range", "batches"], rows), 2));
        print_rest(outline.backfills.len());
    }
    for explanation in explanations {
        let batch = explanation.first_batch.map(|range| format!(", first batch {range}")).unwrap_or_default();
        print(format!("\n{}", style(format!("-- {}{batch}", explanation.subject)).bold()));
        explanation
            .waits
            .iter()
            .for_each(|(parent, why)| print(format!("-- waits for all of {parent}: {why}")));
        explanation.steps.iter().for_each(|(label, sql)| print(format!("-- {label}\n{};", printable(sql))));
    }
    warnings
        .iter()
        .for_each(|warning| eprintln!("{} {}", style("warning:").for_stderr().yellow(), printable(warning)));
}

fn print_rest(all: usize) {
    if all > LISTED {
        print(format!("  and {} more", all - LISTED));
    }
}

pub fn plan_json(plan: &Plan, outline: &Outline, explanations: &[Explanation]) -> Value {
    let changes = plan.changes.iter().map(|change| {
        let mut value = json!(change);
        value["diff"] = json!(change.diff());
        value
    });
    json!({
        "environment": plan.request.environment,
        "compared_with": plan.compared_with,
        "has_changes": !outline.is_empty,
        "changes": changes.collect::<Vec<_>>(),
        "work": outline,
        "warnings": plan.warnings,
        "explain": explanations,
    })
}
