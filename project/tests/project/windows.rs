use mesh_project::Model;
use mesh_sql::Dialect;
use mesh_time::{DAY, HOUR, Offset};

fn model(name: &str, properties: &str, query: &str) -> Model {
    let text =
        format!("MODEL (name {name}, kind INCREMENTAL_BY_TIME_RANGE (time_column d), {properties}); {query}");
    Model::parse(&text, Dialect::DuckDb).unwrap()
}

/// The window on `s.p` as `start..end`, or `?` when it is not known.
fn window(cron: &str, query: &str) -> String {
    let shown = |offset: Option<Offset>| match offset {
        None => String::new(),
        Some(Offset { months: 0, millis }) if millis % DAY == 0 => format!("{}d", millis / DAY),
        Some(Offset { months: 0, millis }) => format!("{}h", millis / HOUR),
        Some(Offset { months, millis }) => format!("{months}m{}d", millis / DAY),
    };
    let (child, parent) =
        (model("s.c", &format!("cron '{cron}'"), query), model("s.p", "cron '@hourly'", "SELECT 1 AS d"));
    child
        .window(&parent)
        .map_or("?".to_owned(), |window| format!("{}..{}", shown(window.start), shown(window.end)))
}

#[test]
fn bounds_built_from_the_batch_give_a_window() {
    for (cron, filter, expected) in [
        ("@daily", "d BETWEEN @start_ds AND @end_ds AND x > 0", "0d..0d"),
        ("@daily", "d >= @start_dt AND d <= @end_dt", "0d..0d"),
        ("@daily", "d::DATE = @end_date", "0d..0d"),
        ("@daily", "@start_date <= p.d AND d < @end_date + INTERVAL 1 DAY", "0d..0d"),
        ("@daily", "d BETWEEN @start_date - INTERVAL '6 days' AND @end_date", "-6d..0d"),
        ("@daily", "d BETWEEN @start_date - 1 AND date_add(@end_date, INTERVAL 2 DAY)", "-1d..2d"),
        ("@daily", "d >= '2020-01-01' AND d <= @end_ts", "..0d"),
        ("@daily", "d BETWEEN @start_date - INTERVAL 1 MONTH AND @end_date", "-1m0d..0d"),
        ("@daily", "d BETWEEN date_trunc('month', @start_date) AND @end_date", "-30d..0d"),
        ("@monthly", "date_trunc('month', d) BETWEEN @start_date AND @end_date", "0d..3d"),
        ("@hourly", "d BETWEEN @start_ts AND @end_ts", "0d..0d"),
        ("@hourly", "CAST(d AS DATE) BETWEEN @start_ds AND @end_ds", "-23h..1d"),
        ("@daily", "d BETWEEN @start_ds AND @end_ds OR x", "?"),
        ("@daily", "NOT d BETWEEN @start_ds AND @end_ds", "?"),
        ("@daily", "other BETWEEN @start_ds AND @end_ds", "?"),
        ("@daily", "d AT TIME ZONE 'Asia/Tokyo' BETWEEN @start_ts AND @end_ts", "?"),
        ("@daily", "d <= @execution_ds", "?"),
    ] {
        assert_eq!(window(cron, &format!("SELECT d FROM s.p WHERE {filter}")), expected, "{filter}");
    }
}

#[test]
fn a_filter_counts_only_where_nothing_under_it_sees_other_rows() {
    for (query, expected) in [
        (
            "WITH a AS (SELECT * FROM s.p), b AS (SELECT d AS day FROM a GROUP BY 1) SELECT 1 AS d FROM b WHERE day IN_BATCH",
            "0d..0d",
        ),
        ("SELECT d FROM (SELECT d FROM s.p UNION ALL SELECT d FROM s.q) WHERE d IN_BATCH", "0d..0d"),
        ("SELECT o.d FROM s.o LEFT JOIN s.p ON p.d = o.d WHERE o.d IN_BATCH", "0d..0d"),
        ("SELECT o.d FROM s.o LEFT JOIN s.p ON p.id = o.id AND p.d IN_BATCH", "0d..0d"),
        ("SELECT p.d FROM s.p LEFT JOIN s.o ON p.d IN_BATCH", "?"),
        ("SELECT o.d FROM s.o JOIN s.p USING (id) WHERE o.d IN_BATCH", "?"),
        ("SELECT d FROM (SELECT d, lag(x) OVER (ORDER BY d) AS y FROM s.p) WHERE d IN_BATCH", "?"),
        ("SELECT d FROM (SELECT d FROM s.p LIMIT 9) WHERE d IN_BATCH", "?"),
        ("SELECT d FROM (SELECT max(d) AS d FROM s.p GROUP BY id) WHERE d IN_BATCH", "?"),
        ("SELECT d FROM s.p WHERE d IN_BATCH AND x > (SELECT avg(x) FROM s.p)", "?"),
        ("WITH a AS (SELECT * FROM s.p) SELECT a.d FROM a, a AS b WHERE a.d IN_BATCH", "?"),
        ("DELETE FROM s.log USING s.p; SELECT d FROM s.p WHERE d IN_BATCH", "?"),
    ] {
        assert_eq!(
            window("@daily", &query.replace("IN_BATCH", "BETWEEN @start_ds AND @end_ds")),
            expected,
            "{query}"
        );
    }
}

#[test]
fn a_parent_with_post_statements_is_read_whole() {
    let parent =
        model("s.p", "cron '@daily'", "SELECT 1 AS d; DELETE FROM @this_model WHERE d < '2020-01-01'");
    let child = model("s.c", "cron '@daily'", "SELECT d FROM s.p WHERE d BETWEEN @start_ds AND @end_ds");
    assert_eq!(
        child.window(&parent).unwrap_err(),
        "s.p has post-statements, which may change any of its rows"
    );
}
