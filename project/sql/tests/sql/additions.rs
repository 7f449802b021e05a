use mesh_sql::{Dialect, only_adds_columns};

/// The new query has the text between `«` and `»`, and the old one does not.
fn holds(marked: &str) -> bool {
    let old: String = marked.split(['«', '»']).step_by(2).collect();
    only_adds_columns(&old, &marked.replace(['«', '»'], ""), Dialect::DuckDb)
}

#[test]
fn added_columns_leave_the_others_alone() {
    for marked in [
        "SELECT a«, b, c + 1 AS d» FROM t WHERE b > 0",
        "SELECT «'z' AS z, »a FROM t",
        "SELECT a, count(*) AS n«, sum(b) AS s» FROM t GROUP BY 1",
        "WITH c AS (SELECT a«, b» FROM t) SELECT * FROM c",
        "SELECT a«, x.b» FROM (SELECT a«, b» FROM t) AS x",
        "SELECT a«, 1 AS b» FROM t UNION ALL SELECT a«, 2 AS b» FROM u",
    ] {
        assert!(holds(marked), "{marked}");
    }
}

#[test]
fn anything_that_could_change_old_values_is_breaking() {
    for marked in [
        "SELECT a FROM t« WHERE b»",
        "SELECT a« + 1 AS a» FROM t",
        "SELECT DISTINCT a«, b» FROM t",
        "SELECT a, count(*) AS n«, b» FROM t GROUP BY ALL",
        "SELECT «max(b) AS b, »a FROM t GROUP BY a ORDER BY 1 LIMIT 1",
        "SELECT a«, b» FROM t UNION SELECT a«, b» FROM u",
        "SELECT a«, b» FROM t UNION ALL SELECT «b, »a FROM u",
        "SELECT a«, unnest(l) AS v» FROM t",
        "SELECT 1 AS one«, count(*) AS n» FROM t",
        "SELECT a«, -b AS b» FROM t ORDER BY b LIMIT 1",
        "WITH c AS (SELECT a«, b» FROM t) SELECT DISTINCT * FROM c",
        "WITH c AS (SELECT a«, b» FROM t) SELECT a FROM c NATURAL JOIN u",
        "WITH c AS (SELECT a«, b» FROM t) SELECT to_json(c) AS j FROM c",
        "WITH c AS (SELECT a«, b» FROM t) SELECT hash(c.*) AS h FROM c",
        "SELECT a FROM t WHERE EXISTS (SELECT a«, max(b) AS m» FROM u)",
    ] {
        assert!(!holds(marked), "{marked}");
    }
}
