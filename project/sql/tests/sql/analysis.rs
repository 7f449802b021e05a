use mesh_sql::Dialect::{DuckDb, Spark};
use mesh_sql::*;

/// Tables `s.a (id, x, d)` and `s.b (id, y)` are known. A `?` marks a doubt.
fn lineage(sql: &str, dialect: Dialect) -> String {
    let catalog = |table: &TableName| match &*table.name {
        "a" => Some(["id", "x", "d"].map(String::from).into()),
        "b" => Some(["id", "y"].map(String::from).into()),
        _ => None,
    };
    let show = |output: &Output| {
        let origins =
            output.inputs.origins.iter().map(|origin| format!("{}.{}", origin.table.name, origin.column));
        let doubt = if output.inputs.doubts.is_empty() { "" } else { "?" };
        format!("{}={}{doubt}", output.name.as_deref().unwrap_or("_"), origins.collect::<Vec<_>>().join("+"))
    };
    analyze_with(sql, dialect, &catalog).unwrap().outputs.iter().map(show).collect::<Vec<_>>().join(" ")
}

#[test]
fn columns_that_double_at_each_step_end_in_a_doubt() {
    let steps: String = (0..40).map(|n| format!(", c{} AS (SELECT * FROM c{n} l, c{n} r)", n + 1)).collect();
    let found = lineage(&format!("WITH c0 AS (SELECT x FROM s.a){steps} SELECT * FROM c40"), DuckDb);
    assert!(found.starts_with("_=a.x?"), "{}", &found[..20]);
}

#[test]
fn columns_are_followed_to_their_tables() {
    for (sql, expected) in [
        (
            "WITH c AS (SELECT id, x + 1 AS z FROM s.a) SELECT z, y FROM c JOIN s.b ON c.id = b.id",
            "z=a.x y=b.y",
        ),
        ("SELECT * FROM s.a JOIN s.b USING (id)", "id=a.id+b.id x=a.x d=a.d y=b.y"),
        ("SELECT * EXCLUDE (id) REPLACE (x + id AS x) FROM s.a", "x=a.id+a.x d=a.d"),
        ("SELECT x AS v FROM s.a UNION ALL SELECT y FROM s.b", "v=a.x+b.y"),
        ("SELECT x FROM s.a UNION ALL BY NAME SELECT y, id AS x FROM s.b", "x=a.x+b.id y=b.y"),
        (
            "SELECT sum(x) OVER w AS s FROM s.a WINDOW w AS (PARTITION BY id ORDER BY d DESC NULLS LAST)",
            "s=a.d+a.id+a.x",
        ),
        ("SELECT (SELECT max(y) FROM s.b WHERE b.id = a.id) top FROM s.a", "top=b.y"),
        ("SELECT x * 2 AS twice, twice + id AS more FROM s.a", "twice=a.x more=a.id+a.x"),
        ("SELECT p, q FROM (SELECT x, d FROM s.a) AS t (p, q)", "p=a.x q=a.d"),
        ("SELECT v FROM s.a, unnest(a.x) AS t (v)", "v=a.x"),
        (
            "WITH RECURSIVE r AS (SELECT x AS n FROM s.a UNION ALL SELECT n + y FROM r, s.b) SELECT n FROM r",
            "n=a.x+b.y",
        ),
        (
            "WITH c AS (SELECT * FROM s.u) SELECT k::INT, c.address.city, count(*) FROM c",
            "k=u.k city=u.address _=",
        ),
        ("SELECT k, u.* FROM s.u, s.v", "k=u.k+v.k? _=u.*"),
        ("SELECT nope FROM s.a", "nope=?"),
        ("FROM s.b", "id=b.id y=b.y"),
    ] {
        assert_eq!(lineage(sql, DuckDb), expected, "{sql}");
    }
    assert_eq!(lineage("SELECT i, v FROM s.a LATERAL VIEW posexplode(x) t AS i, v", Spark), "i=a.x v=a.x");
}

#[test]
fn syntax_is_not_taken_for_columns() {
    for expression in [
        "extract(year FROM c)",
        "c + INTERVAL 1 day",
        "CAST(c AS timestamp with time zone) AT TIME ZONE 'UTC'",
        "CASE WHEN c IS NOT NULL THEN DATE '2025-01-01' ELSE current_date END",
        "sum(c) FILTER (WHERE c > 0) OVER (ORDER BY c ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW)",
        "list_transform(c, item -> item + 1)",
        "{key: c, 'other': struct_pack(k := c)}",
        "date_diff(day, c, c)::double precision",
        "c -> 'key' NOT IN ('a')",
    ] {
        assert_eq!(lineage(&format!("SELECT {expression} v FROM s.u"), DuckDb), "v=u.c", "{expression}");
    }
}

#[test]
fn comments_describe_the_column_beside_or_below_them() {
    let sql =
        "SELECT -- the query\n  a, -- first\n  -- second\n  b::INT,\n  c /* third */,\n  d\n-- not d\nFROM t";
    let outputs = analyze(sql, DuckDb).unwrap().outputs;
    let comments: Vec<_> = outputs.iter().map(|output| output.comment.as_deref()).collect();
    assert_eq!(comments, [Some("first"), Some("second"), Some("third"), None]);
    assert_eq!(outputs[1].data_type.as_deref(), Some("INT"));
}

#[test]
fn a_star_counts_only_where_a_new_column_would_show() {
    let stars = |sql| analyze(sql, DuckDb).unwrap().stars().len();
    assert_eq!(stars("WITH c AS (SELECT * FROM s.u) SELECT * FROM c"), 1);
    assert_eq!(stars("SELECT k FROM (SELECT DISTINCT * FROM s.u)"), 1);
    assert_eq!(stars("SELECT k, count(*) FROM (SELECT * FROM s.u) GROUP BY k"), 0);
}
