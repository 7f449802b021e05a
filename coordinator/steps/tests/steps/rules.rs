//! Leases, repeatability, shared audits and refusals.

use mesh_connection::Warehouse;
use mesh_proto::{Finding, StepResult};
use mesh_sql::{Column, Dialect};
use mesh_steps::{
    audit_together, expand, lease_unit, publish_together, schema_change, table_columns, verdicts,
    written_range,
};
use mesh_time::{HOUR, Range, Unit};

use crate::case::{BY_TIME, Case, march};

const QUERY: &str = "SELECT id, v, d FROM raw.events";

#[test]
fn a_lease_covers_what_the_statements_replace() {
    let unpartitioned = "kind INCREMENTAL_BY_TIME_RANGE (time_column d, partition_by_time_column false)";
    for (format, properties, unit) in [
        ("iceberg", format!("{BY_TIME}, cron '@hourly'"), Some(Unit::Day)),
        ("iceberg", unpartitioned.to_owned(), Some(Unit::Day)),
        ("hive", format!("{BY_TIME}, partitioned_by v"), Some(Unit::Day)),
        ("hive", format!("{unpartitioned}, partitioned_by v"), None),
        ("hive", unpartitioned.to_owned(), None),
        ("iceberg", "kind FULL".to_owned(), None),
    ] {
        let case = Case::new(Dialect::Trino, format, &properties, QUERY);
        assert_eq!(lease_unit(&case.model, &case.warehouse, &case.columns), unit, "{format}: {properties}");
    }
    let case = Case::new(Dialect::Trino, "iceberg", &format!("{BY_TIME}, cron '@hourly'"), QUERY);
    let hour = Range::new(march(1).start + HOUR, march(1).start + 2 * HOUR);
    assert_eq!(written_range(&case.model, &case.columns, hour), march(1));
}

#[test]
fn a_time_format_must_name_one_interval() {
    for (format, unit) in [
        ("%Y", Some(Unit::Year)),
        ("%b %y", Some(Unit::Month)),
        ("%Y-%j", Some(Unit::Day)),
        ("%-d/%-m/%Y", Some(Unit::Day)),
        ("%F %T", Some(Unit::Day)),
        ("%Y-%U", None),
        ("%G%V", None),
        ("%x", None),
        ("%m-%d", None),
        ("%Y-%d", None),
        ("%F %I", None),
    ] {
        let kind = format!("kind INCREMENTAL_BY_TIME_RANGE (time_column (d, '{format}'))");
        let mut case = Case::new(Dialect::DuckDb, "native", &kind, QUERY);
        case.columns[2].data_type = "VARCHAR".to_owned();
        assert_eq!(lease_unit(&case.model, &case.warehouse, &case.columns), unit, "{format}");
        assert_eq!(
            (case.create().is_ok(), case.script(march(1), "1").is_ok()),
            (unit.is_some(), unit.is_some()),
            "{format}"
        );
    }
}

#[test]
fn only_statements_that_are_harmless_twice_can_be_repeated() {
    for (statement, repeatable) in [
        ("CREATE INDEX IF NOT EXISTS i ON @this_model (d)", true),
        ("GRANT SELECT ON @this_model TO reader", true),
        ("INSERT INTO log.loads VALUES (1)", false),
        ("UPDATE log.loads SET n = n + 1", false),
    ] {
        let steps = Case::new(Dialect::Postgres, "native", BY_TIME, &format!("{QUERY};\n{statement};"))
            .steps(march(1), "1");
        assert_eq!(
            (steps[0].repeatable, steps[0].evidence.is_none()),
            (repeatable, repeatable),
            "{statement}"
        );
    }
}

#[test]
fn no_statement_of_the_users_ends_a_batchs_transaction() {
    let case =
        |dialect, statement: &str| Case::new(dialect, "native", BY_TIME, &format!("{QUERY};\n{statement};"));
    for dialect in [Dialect::Postgres, Dialect::DuckDb] {
        let plain = case(dialect, "").steps(march(1), "1").remove(0).statements;
        for left_out in
            ["COMMIT", "END WORK", "COMMIT AND CHAIN", "commit work and no chain", "BEGIN READ WRITE"]
        {
            assert_eq!(case(dialect, left_out).steps(march(1), "1")[0].statements, plain, "{left_out}");
        }
        for refused in ["ROLLBACK", "abort", "ROLLBACK WORK AND CHAIN", "PREPARE TRANSACTION 'x'"] {
            let case = case(dialect, refused);
            for error in [case.create().unwrap_err(), case.script(march(1), "1").unwrap_err()] {
                assert!(error.to_string().contains("would abandon the transaction"), "{error}");
            }
        }
    }
    let steps = case(Dialect::Postgres, "SAVEPOINT s; ROLLBACK TO SAVEPOINT s").steps(march(1), "1");
    assert!(steps[0].sql().contains("ROLLBACK TO SAVEPOINT s"));
}

#[test]
fn batches_share_one_audit_query_and_one_commit_and_keep_their_own_verdicts() {
    let audits = "audits (not_null(columns := (id)), unique_values(columns := (id), blocking := false))";
    let case = Case::new(Dialect::Trino, "iceberg", &format!("{BY_TIME}, {audits}"), QUERY);
    let deferred = [1, 2, 3].map(|day| case.script(march(day), &day.to_string()).unwrap().deferred.unwrap());
    let batches = deferred.each_ref();
    let steps = audit_together(&case.target(), &batches).unwrap();
    let counts: Vec<_> =
        steps.iter().map(|step| (step.statements.len(), step.sql().matches("count(").count())).collect();
    assert_eq!(counts, [(1, 2), (1, 6)], "a screen, and then each batch's counts");
    let publish = publish_together(&case.target(), &batches).unwrap();
    assert!(
        publish.len() == 1
            && publish[0].sql().contains(r#">= DATE '2025-03-01' AND target."d" < DATE '2025-03-04'"#)
    );

    let findings = [2, 5].map(|position| Finding { position, count: 1, ..Finding::default() }).to_vec();
    let found = verdicts(&batches, &StepResult { findings, ..StepResult::default() });
    let blocking: Vec<Vec<bool>> =
        found.iter().map(|all| all.iter().map(|finding| finding.blocking).collect()).collect();
    assert_eq!(blocking, [vec![], vec![true], vec![false]]);
}

#[test]
fn a_shared_commit_stays_within_trinos_limit_of_partitions() {
    for (properties, commits) in [("", 2), (", partitioned_by day(d)", 2), (", partitioned_by v", 20)] {
        let case = Case::new(Dialect::Trino, "iceberg", &format!("{BY_TIME}{properties}"), QUERY);
        let week = |index: i64| {
            case.script(march(7 * index).hull(march(7 * index + 6)), &index.to_string())
                .unwrap()
                .deferred
                .unwrap()
        };
        let weeks: Vec<_> = (0..20).map(week).collect();
        assert_eq!(
            publish_together(&case.target(), &weeks.iter().collect::<Vec<_>>()).unwrap().len(),
            commits
        );
    }
}

#[test]
fn old_generations_are_dropped_only_when_the_shown_one_is_known() {
    let steps = Case::new(Dialect::Spark, "parquet", "kind FULL", QUERY).steps(march(1), "1");
    let prefix = steps[0].sql().split('\'').nth(1).unwrap().replace('*', "");
    let dropped = |definition: &str| {
        let rows = [definition.to_owned(), format!("{prefix}old"), format!("{prefix}shown")]
            .map(|cell| vec![Some(cell)]);
        expand(&steps[0], &rows.to_vec()).unwrap().iter().map(|step| step.sql()).collect::<Vec<_>>()
    };
    assert_eq!(
        dropped(&format!("SELECT * FROM {prefix}shown")),
        [format!("DROP TABLE IF EXISTS `p`.`{prefix}old`")]
    );
    assert_eq!(dropped("something else"), [""; 0]);
}

#[test]
fn a_change_of_type_is_destructive_unless_it_widens() {
    for (from, to, is_destructive) in [
        ("integer", "bigint", false),
        ("bigint", "integer", true),
        ("character varying(5)", "text", false),
        ("varchar(9)", "varchar(5)", true),
        ("decimal(9,2)", "decimal(12,4)", false),
        ("decimal(9,2)", "decimal(9,4)", true),
        ("bigint", "double", true),
        ("timestamp without time zone", "TIMESTAMP", false),
    ] {
        let change = schema_change(
            &Warehouse::new(Dialect::Postgres),
            &[Column::new("c", from)],
            &[Column::new("c", to)],
        );
        assert_eq!(change.is_destructive(), is_destructive, "{from} to {to}");
    }
}

#[test]
fn types_become_ones_that_the_format_can_store() {
    let described =
        [Column::new("c", "row(time varchar(3), at timestamp(0) with time zone, n array(tinyint))")];
    for (format, stored) in [
        ("iceberg", "row(time varchar, at timestamp(6) with time zone, n array(integer))"),
        ("hive", "row(time varchar, at timestamp(3), n array(tinyint))"),
    ] {
        let case = Case::new(Dialect::Trino, format, "kind FULL", QUERY);
        assert_eq!(table_columns(&case.model, &case.warehouse, &described)[0].data_type, stored);
    }
}

#[test]
fn what_cannot_be_written_right_is_refused() {
    for (format, properties, cause) in [
        ("memory", "kind FULL", "whose format is memory"),
        ("iceberg", "kind INCREMENTAL_BY_TIME_RANGE (time_column day)", "time_column names `day`"),
        ("iceberg", "kind INCREMENTAL_BY_TIME_RANGE (time_column v)", "'%Y%m%d'"),
        ("iceberg", "kind INCREMENTAL_BY_UNIQUE_KEY (unique_key key)", "unique_key names `key`"),
        ("iceberg", "kind INCREMENTAL_BY_PARTITION, partitioned_by bucket(id, 4)", "one by one"),
        ("hive", "kind FULL, partitioned_by month(d)", "only Iceberg partitions by expressions"),
        (
            "iceberg",
            "kind INCREMENTAL_BY_UNIQUE_KEY (unique_key id, when_matched (WHEN MATCHED THEN UPDATE SET target.w = 1))",
            "when_matched",
        ),
    ] {
        // With `*`, only the engine knows the columns, so loading the model cannot check them.
        let case = Case::new(Dialect::Trino, format, properties, "SELECT * FROM raw.source");
        let error = case.create().and_then(|_| case.script(march(1), "1")).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
