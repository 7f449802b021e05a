use mesh_project::{Change, Model};
use mesh_sql::Dialect;

use crate::fixture::load;

const BASE: &str = "MODEL (name a.m, kind INCREMENTAL_BY_TIME_RANGE (time_column d, batch_size 2), owner x);
SELECT id, d FROM a.parent WHERE d BETWEEN @start_ds AND @end_ds";

fn parse(text: &str) -> Model {
    Model::parse(text, Dialect::DuckDb).unwrap()
}

#[test]
fn each_edit_has_its_category() {
    for (from, to, expected) in [
        ("SELECT id,", "select\n  ID, -- the key\n", Change::Metadata),
        (
            "owner x",
            "owner y, tags (t), cron '0 6 * * *', start '2020-01-01', audits (not_null(columns := id))",
            Change::Metadata,
        ),
        ("batch_size 2", "batch_size 9, forward_only true", Change::Metadata),
        ("name a.m", "name a.other", Change::Metadata),
        ("id,", "id, 1 AS n,", Change::NonBreaking),
        ("owner x", "stamp v2, partitioned_by id", Change::NonBreaking),
        ("@end_ds", "@end_ds; CREATE INDEX i ON @this_model (id)", Change::NonBreaking),
        ("@end_ds", "@end_ds; DELETE FROM @this_model WHERE id = 1", Change::Breaking),
        ("SELECT id,", "SELECT", Change::Breaking),
        ("id,", "DISTINCT id, 1 AS n,", Change::Breaking),
        ("@start_ds", "@end_ds", Change::Breaking),
        ("@end_ds", "@execution_ds", Change::Breaking),
        ("@end_ds", "@IF(@runtime_stage = 'loading', @end_ds, @start_ds)", Change::Breaking),
        ("batch_size 2", "lookback 1", Change::Breaking),
        ("owner x", "cron '@hourly'", Change::NonBreaking),
    ] {
        let (old, new) = (parse(BASE), parse(&BASE.replace(from, to)));
        assert_eq!(new.change_from(&old), expected, "{to}");
        assert_eq!(new.data_hash() == old.data_hash(), expected == Change::Metadata, "{to}");
        assert!(expected != Change::Metadata || new.metadata_hash() != old.metadata_hash(), "{to}");
    }
}

#[test]
fn layout_changes_neither_hash() {
    let (old, new) = (parse(BASE), parse(&BASE.replace(", ", " ,\n\t").replace("FROM", "\nfrom")));
    assert_eq!((old.data_hash(), old.metadata_hash()), (new.data_hash(), new.metadata_hash()));
}

#[test]
fn a_variable_counts_where_it_is_used() {
    let sql = "MODEL (name a.m, audits (number_of_rows(threshold := @least))); SELECT @EACH(@columns, c -> 1 AS c) WHERE @size > 0";
    let with = |variables: &str| {
        load(&[("config.yaml", &format!("variables: {{{variables}}}")), ("models/m.sql", sql)])
            .unwrap()
            .models
            .remove(0)
    };
    let old = with("size: 1, least: 1, columns: [a]");
    assert_eq!(with("size: 2, least: 1, columns: [a]").change_from(&old), Change::Breaking);
    assert_eq!(with("size: 1, least: 1, columns: [a, b]").change_from(&old), Change::NonBreaking);
    let stricter = with("size: 1, least: 2, columns: [a]");
    assert_eq!(
        (stricter.change_from(&old), stricter.metadata_hash() == old.metadata_hash()),
        (Change::Metadata, false)
    );
    assert_eq!(with("size: 1, least: 1, columns: [a], other: 1"), old);
}

#[test]
fn a_seed_may_gain_columns_but_not_rows() {
    let seed = |csv| {
        load(&[("models/s.sql", "MODEL (name a.s, kind SEED (path '$root/s.csv'))"), ("s.csv", csv)])
            .unwrap()
            .models
            .remove(0)
    };
    assert_eq!(seed("a,b\n1,2\n").change_from(&seed("a\n1\n")), Change::NonBreaking);
    assert_eq!(seed("a\n1\n2\n").change_from(&seed("a\n1\n")), Change::Breaking);
}

/// If this fails, an upgrade would rebuild every user's tables.
#[test]
fn data_hashes_never_change() {
    let hashes = [
        BASE,
        "MODEL (name a.m, kind SCD_TYPE_2_BY_COLUMN (unique_key id, columns [a]), columns (id INT, a TEXT), stamp s); SELECT 1, 'a'",
        "MODEL (name a.m, kind INCREMENTAL_BY_UNIQUE_KEY (unique_key id), physical_properties (a = 1)); SET x = 1; SELECT 1 AS id",
        "MODEL (name a.m); JINJA_QUERY_BEGIN; SELECT {{ 1 + 1 }} AS n; JINJA_END;",
    ]
    .map(|text| parse(text).data_hash());
    assert_eq!(
        hashes,
        [
            "a1045989de0b07559b141dd660166cb5",
            "6b8803b7561d568dfbb79f49e94f0408",
            "789fdb0e27a07499b75184b93f5d26d8",
            "ab45f205066e072107d01c25a574cac2"
        ]
    );
}
