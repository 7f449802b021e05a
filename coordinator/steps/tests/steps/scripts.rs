//! Snapshots of the SQL, so that a change to it is seen in review.

use mesh_proto::Step;
use mesh_sql::Dialect;

use crate::case::{BY_TIME, Case, march};

const KINDS: [&str; 6] = [
    BY_TIME,
    "kind FULL",
    "kind INCREMENTAL_UNMANAGED",
    "kind INCREMENTAL_BY_PARTITION, partitioned_by d",
    "kind INCREMENTAL_BY_UNIQUE_KEY (unique_key id)",
    "kind SCD_TYPE_2_BY_COLUMN (unique_key id, columns [v])",
];

fn describe(step: &Step) -> String {
    let notes = [
        (!step.repeatable, ", once only"),
        (step.evidence.is_some(), ", with evidence"),
        (step.expands(), ", expands"),
    ];
    let notes: String = notes.into_iter().filter_map(|(holds, note)| holds.then_some(note)).collect();
    let statements = step
        .sql()
        .split(";\n")
        .map(|sql| sql.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect::<Vec<_>>();
    format!("-- {}{notes}\n{}\n", step.label, statements.join(";\n"))
}

#[test]
fn each_kind_on_each_layout() {
    for (dialect, format) in
        [(Dialect::Postgres, "native"), (Dialect::Trino, "iceberg"), (Dialect::Spark, "parquet")]
    {
        let script = |kind: &str| {
            let audits = if kind == BY_TIME { ", audits (not_null(columns := (id)))" } else { "" };
            let case =
                Case::new(dialect, format, &format!("{kind}{audits}"), "SELECT id, v, d FROM raw.events");
            format!("## {kind}\n{}", case.steps(march(1), "1").iter().map(describe).collect::<String>())
        };
        insta::assert_snapshot!(format!("{dialect}_{format}"), KINDS.map(script).join("\n"));
    }
}
