//! Text, tables, JSON and questions on the terminal.

use std::io::{IsTerminal, Write};

use console::{Alignment, measure_text_width, pad_str, style};
use mesh_coordinator::Conclusion;
use mesh_proto::Finding;
use serde::Serialize;

/// Writes to stdout. A reader that has gone, such as `head`, is no error.
pub fn print(text: impl std::fmt::Display) {
    _ = writeln!(std::io::stdout().lock(), "{text}");
}

pub fn print_json(value: &impl Serialize) {
    print(serde_json::to_string_pretty(value).expect("reports are plain data"));
}

/// Text from an engine or a row must not be able to drive the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}

pub fn count(n: impl TryInto<u64>, one: &str, many: &str) -> String {
    let n = n.try_into().unwrap_or(u64::MAX);
    format!("{n} {}", if n == 1 { one } else { many })
}

pub fn indent(text: &str, by: usize) -> String {
    text.lines().map(|line| format!("{:by$}{line}", "")).collect::<Vec<_>>().join("\n")
}

/// Aligned columns under a header. A cell is one line.
pub fn table<H: AsRef<str>>(header: &[H], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let header = header.iter().map(|name| style(printable(name.as_ref())).bold().to_string()).collect();
    let rows: Vec<Vec<String>> = [header].into_iter().chain(rows).collect();
    let widths: Vec<usize> = (0..rows[0].len())
        .map(|at| rows.iter().map(|row| row.get(at).map_or(0, |c| measure_text_width(c))).max().unwrap_or(0))
        .collect();
    let line = |row: &Vec<String>| {
        let cells: Vec<_> = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| pad_str(cell, *width, Alignment::Left, None))
            .collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// A value of unknown origin, as one cell.
pub fn cell(text: &str) -> String {
    printable(text).replace('\n', "\\n").replace('\t', "\\t")
}

pub fn text_table<H: AsRef<str>>(header: &[H], rows: &[Vec<Option<String>>]) -> String {
    table(
        header,
        rows.iter().map(|row| row.iter().map(|value| value.as_deref().map_or("NULL".into(), cell)).collect()),
    )
}

/// An audit's verdict, with some of the rows that it found.
pub fn finding(finding: &Finding) -> String {
    let kind = if finding.blocking { "audit" } else { "non-blocking audit" };
    let head = format!("{kind} {} found {}", finding.audit, count(finding.count, "row", "rows"));
    if finding.sample.is_empty() {
        head
    } else {
        format!("{head}\n{}", indent(&text_table(&finding.columns, &finding.sample), 2))
    }
}

/// What a command that ran batches says at its end.
pub fn print_conclusion(conclusion: &Conclusion, json: bool, if_idle: &str) {
    match conclusion {
        _ if json => print_json(conclusion),
        Conclusion { had_work: false, .. } => print(if_idle),
        Conclusion { batches, left_owed: None, .. } => {
            print(format!("Done: ran {}.", count(*batches, "batch", "batches")))
        }
        Conclusion { batches, left_owed: Some(why), .. } => {
            print(format!("Ran {}, and the rest stays owed: {why}.", count(*batches, "batch", "batches")))
        }
    }
}

/// One line from the user, or `None` at the end of input.
pub fn ask(question: &str) -> Option<String> {
    eprint!("{question} ");
    let mut answer = String::new();
    let read = std::io::stdin().read_line(&mut answer).ok().filter(|bytes| *bytes > 0);
    if !std::io::stdin().is_terminal() {
        eprintln!();
    }
    read.map(|_| answer.trim().to_lowercase())
}

pub fn confirm(question: &str) -> bool {
    ask(&format!("{question} [y/n]:")).is_some_and(|answer| matches!(answer.as_str(), "y" | "yes"))
}
