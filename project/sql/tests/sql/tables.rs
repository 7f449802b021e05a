use mesh_sql::Dialect::{DuckDb, Spark};
use mesh_sql::*;

fn tables(sql: &str, dialect: Dialect) -> String {
    table_references(sql, dialect)
        .unwrap()
        .iter()
        .map(|table| table.name.to_string())
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn tables_are_found_wherever_they_are_read() {
    for (sql, expected) in [
        (
            "SELECT (SELECT 1 FROM s.a), extract(year FROM d), trim(FROM x) FROM s.b, c.s.c WHERE x IS DISTINCT FROM y.z",
            "s.a s.b c.s.c",
        ),
        ("WITH a AS (SELECT * FROM a), b AS (SELECT * FROM a) SELECT * FROM b JOIN s.b USING (id)", "a s.b"),
        ("WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT * FROM r", ""),
        ("SELECT * FROM (WITH x AS (SELECT 1) SELECT * FROM x) AS t, x", "x"),
        (
            "SELECT * FROM (s.a LEFT JOIN s.b ON left(x, 1) = y) CROSS JOIN LATERAL (FROM s.c), unnest(l), 'f.csv'",
            "s.a s.b s.c",
        ),
        ("SELECT 1 FROM s.a UNION ALL (SELECT 2 FROM s.b) EXCEPT TABLE s.c ORDER BY 1, x", "s.a s.b s.c"),
        ("SELECT limit, offset FROM s.a WHERE EXISTS (SELECT 1 FROM s.b) GROUP BY a, b", "s.a s.b"),
        ("PIVOT s.a ON year USING sum(n)", "s.a"),
        ("FROM s.a SELECT x, y", "s.a"),
        (
            "INSERT INTO s.log (a, b) WITH x AS (FROM s.a) SELECT * FROM x ON CONFLICT DO UPDATE SET a = 1, b = 2",
            "s.log s.a",
        ),
        ("DELETE FROM s.a USING s.b WHERE true; UPDATE s.c SET x = 1, y = 2 FROM s.d", "s.a s.b s.c s.d"),
        ("MERGE INTO s.a t USING s.b u ON t.k = u.k WHEN MATCHED THEN UPDATE SET x = 1, y = 2", "s.a s.b"),
        (
            "CREATE UNIQUE INDEX IF NOT EXISTS i ON s.a (x); COMMENT ON COLUMN s.b.x IS 'c'; ANALYZE s.c",
            "s.a s.b s.c",
        ),
        ("GRANT SELECT ON TABLE s.a TO r; REVOKE ALL ON s.b FROM r; GRANT USAGE ON SCHEMA s TO r", "s.a s.b"),
    ] {
        assert_eq!(tables(sql, DuckDb), expected, "{sql}");
    }
    assert_eq!(tables("SELECT * FROM s.a LATERAL VIEW posexplode(l) t AS i, v WHERE true", Spark), "s.a");
}

#[test]
fn replacing_keeps_qualified_columns_working() {
    let resolve = |table: &TableName| match &*table.schema {
        "raw" => None,
        "inline" => Some(Relation::Query("SELECT 1 -- one".to_owned())),
        schema => Some(Relation::Table(TableName::new(None, "p", &format!("{schema}_1")))),
    };
    for (sql, expected) in [
        (
            "SELECT 'shop.orders' FROM shop.orders o, raw.x",
            r#"SELECT 'shop.orders' FROM "p"."shop_1" o, raw.x"#,
        ),
        (
            "SELECT orders.id, Shop.Orders.n FROM shop.orders",
            r#"SELECT orders.id, "orders".n FROM "p"."shop_1" AS "orders""#,
        ),
        (
            "SELECT a.t.x, b.t.x FROM a.t, b.t",
            r#"SELECT "a__t".x, "b__t".x FROM "p"."a_1" AS "a__t", "p"."b_1" AS "b__t""#,
        ),
        ("SELECT * FROM inline.t", "SELECT * FROM (SELECT 1 -- one\n) AS \"t\""),
        ("DELETE FROM shop.orders WHERE orders.id = 1", r#"DELETE FROM "p"."shop_1" WHERE "shop_1".id = 1"#),
    ] {
        assert_eq!(replace_tables(sql, DuckDb, &resolve).unwrap(), expected);
    }
}
