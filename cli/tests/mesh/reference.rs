//! The same projects and edits through SQLMesh and through `mesh`.

use std::collections::BTreeMap;

use crate::harness::{Engine, Project, python_program, repository};
use crate::language::{AUDITS, ROWS};

const NOW: &str = "2025-03-05";

fn sqlmesh(task: &str, project: &Project, time: &str) {
    let script = repository().join("cli/tests/mesh/reference.py");
    let output = python_program("python")
        .arg(script)
        .args([task, ".", time])
        .current_dir(project.path())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

/// Every view of a schema, with its columns' names and its rows.
fn contents(project: &Project, schema: &str) -> Vec<String> {
    let views = project.sql(&format!(
        "SELECT table_name FROM information_schema.tables WHERE table_schema = '{schema}' ORDER BY 1"
    ));
    let dump = |view: &String| {
        project.mesh(&format!("fetchdf --csv 'SELECT * FROM {schema}.{view} ORDER BY ALL'")).stdout
    };
    views.iter().map(|view| format!("{view}\n{}", dump(view))).collect()
}

#[test]
fn the_project_that_sqlmesh_init_writes_gives_the_same_rows() {
    let (theirs, ours) = (Project::empty(), Project::empty());
    for project in [&theirs, &ours] {
        sqlmesh("init", project, "now");
    }
    sqlmesh("apply", &theirs, "now");
    ours.plan("now").says("Passed 1 test");
    let expected = contents(&theirs, "sqlmesh_example");
    assert_eq!(expected.len(), 3);
    assert_eq!(contents(&ours, "sqlmesh_example"), expected);
}

fn with_macros() -> Project {
    let project = Project::new(Engine::DuckDb);
    project.configure("", "  start: 2025-03-01\nvariables: {sizes: [1, 2], unit: km, wide: true}");
    project.write("seeds/points.csv", "id,x,y,Kind,ok\n1,1.5,2,a,True\n1,2.5,,b,False\n2,,3,a,True\n");
    project.write("macros/text.sql", "{% macro shout(column) %}UPPER({{ column }}){% endmacro %}");
    project.model(
        "points",
        "kind SEED (path '../seeds/points.csv'), columns (id INT, x DOUBLE, y INT, kind TEXT, ok BOOLEAN)",
        "",
    );
    project.write(
        "macros/sums.py",
        "from sqlglot import exp\nfrom sqlmesh import macro\n\n@macro()\ndef as_text(evaluator, a):\n    return f'{a} + 1'\n\n\
         @macro()\ndef as_tree(evaluator, a):\n    return exp.Add(this=a, expression=exp.Literal.number(1))\n",
    );
    for (name, query) in [
        (
            "pasted",
            "@DEF(three, 1 + 2); @DEF(next, id + 1); @DEF(minus, -2); @DEF(triple, v -> v * 3); @DEF(more, v -> v + 1);
             SELECT @three * 3 AS a, 10 - @next AS b, @triple(id + 1) AS c, @more(id) * 3 AS d, @EACH([id + 1], v -> v * 3 AS e),
             @REDUCE([id, 5], (p, q) -> p + q) * 3 AS f, @IF(TRUE, id + 1, 0) * 3 AS g, @VAR('absent', id + 1) * 3 AS h,
             @as_text(id) * 3 AS i, @as_tree(id) * 3 AS j, @SQL('id + 1') * 3 AS k FROM shop.points",
        ),
        (
            "grouped",
            "@DEF(three, 1 + 2); @DEF(part, id + 0.6); @DEF(minus, -2); @DEF(triple, v -> v * 3);
             SELECT @part::TEXT AS a, @minus::TEXT AS b, @part ^ 2 AS c, 2 ^ @three AS d, @EVAL(@three * 3) AS e,
             @IF(@three * 3 = 9, 'nine', 'seven') AS f, @EVAL(@triple(1 + 2)) AS g, @IF(TRUE, id + 1, 0)::TEXT AS h,
             [@FILTER([1 + 2, 7], v -> v * 3 = 9)] AS i, @EACH([id + 1], v -> v::TEXT AS j) FROM shop.points",
        ),
        (
            "loops",
            "SELECT @EACH(@sizes, n -> id * n AS times_@n), @REDUCE(@FILTER([1, 2, 3], n -> n > 1), (a, b) -> a * b) AS product FROM shop.points",
        ),
        (
            "choices",
            "@DEF(big, @EVAL(1 + 1)); SELECT id, @IF(@wide AND @unit = 'km', kind), @IF(NOT @wide, x), @VAR('absent', 5) AS v FROM shop.points @WHERE(@big > 1) id < @big @LIMIT(FALSE) 1",
        ),
        (
            "maths",
            "SELECT @SAFE_ADD(x, y) AS a, @SAFE_SUB(x, y) AS s, @SAFE_DIV(x + 1, id - 1) AS d, ROUND(@HAVERSINE_DISTANCE(x, y, 1, 1, @unit), 6) AS h FROM shop.points",
        ),
        (
            "keys",
            "SELECT @GENERATE_SURROGATE_KEY(id, y) AS k, @GENERATE_SURROGATE_KEY(kind, hash_function := 'SHA256') AS s FROM shop.points",
        ),
        (
            "starred",
            "SELECT @STAR(shop.points, p, [x], 'p_', '_s') FROM shop.points AS p WHERE @OR(id = 2, NULL, @AND(ok, y = 2))",
        ),
        (
            "pivoted",
            "SELECT id, @PIVOT(kind, ['a', 'b'], agg := 'MAX', then_value := x) FROM shop.points GROUP BY id",
        ),
        ("united", "@UNION('distinct', shop.points, shop.latest)"),
        ("latest", "@DEDUPLICATE(shop.points, [id], ['x DESC'])"),
        ("spine", "SELECT * FROM (@DATE_SPINE('month', '2025-01-01', '2025-03-01'))"),
        (
            "times",
            "SELECT @execution_ds AS a, @execution_ts AS b, @execution_date AS c, @execution_tstz AS d, @execution_millis::BIGINT AS e, @execution_hour AS f",
        ),
        (
            "jinja",
            "JINJA_QUERY_BEGIN;\nSELECT {{ shout('kind') }} AS k{% for n in var('sizes') %}, {{ n }} AS n{{ loop.index }}{% endfor %} FROM shop.points;\nJINJA_END;",
        ),
    ] {
        project.model(name, "kind FULL", query);
    }
    project
}

#[test]
fn built_in_macros_give_the_same_rows() {
    let (theirs, ours) = (with_macros(), with_macros());
    sqlmesh("apply", &theirs, NOW);
    ours.plan(NOW);
    let expected = contents(&theirs, "shop");
    assert_eq!(expected.len(), 14);
    for (found, expected) in contents(&ours, "shop").iter().zip(&expected) {
        assert_eq!(found, expected);
    }
}

/// Arguments beyond those of [`AUDITS`], which reach bounds, conditions and NULLs.
const FURTHER_AUDITS: [&str; 12] = [
    "not_null(columns := (gap), condition := n > 2 OR n = 1)",
    "forall(criteria := (gap = '' OR n > 3))",
    "accepted_values(column := word, is_in := ('aa', NULL))",
    "accepted_range(column := n, min_v := 2, inclusive := false, condition := half = 1)",
    "accepted_range(column := n, min_v := NULL, max_v := 2)",
    "string_length_between(column := gap, min_v := 1)",
    "unique_values(columns := (gap))",
    "unique_combination_of_columns(columns := (gap, half))",
    "number_of_rows(threshold := 0, condition := n > 3)",
    "mutually_exclusive_ranges(lower_bound_column := half, upper_bound_column := n)",
    "z_score(column := n, threshold := 1, condition := n < 3)",
    "chi_square(column_a := word, column_b := half, critical_value := 1, dependent := false)",
];

#[test]
fn built_in_audits_give_the_same_verdicts() {
    let both = AUDITS.iter().flat_map(|(audit, from, to)| [audit.to_string(), audit.replacen(from, to, 1)]);
    let audits: Vec<String> = both.chain(FURTHER_AUDITS.map(String::from)).collect();
    let calls: Vec<String> = audits.iter().map(|audit| audit.replacen('(', "_non_blocking(", 1)).collect();
    let nulls = "UNION ALL BY NAME SELECT NULL AS n FROM range(2)";
    let project = Project::new(Engine::DuckDb);
    for (name, rest) in [
        ("plain", String::new()),
        ("empty", "WHERE FALSE".into()),
        ("single", "WHERE n = 2".into()),
        ("twice", "CROSS JOIN range(2)".into()),
        ("some_nulls", nulls.into()),
        ("only_nulls", format!("WHERE FALSE {nulls}")),
    ] {
        project.model(name, &format!("kind FULL, audits ({})", calls.join(",\n")), &format!("{ROWS} {rest}"));
    }
    project.plan(NOW);
    let ours = project.json("audit");
    sqlmesh("audited", &project, NOW);
    let theirs: BTreeMap<String, Vec<Option<u64>>> =
        serde_json::from_str(&project.read("audited.json")).unwrap();
    assert_eq!((theirs.len(), ours.as_array().unwrap().len()), (6, 6));

    let mut disagreements = Vec::new();
    for result in ours.as_array().unwrap() {
        let (model, findings) = (result["model"].as_str().unwrap(), result["findings"].as_array().unwrap());
        assert_eq!(theirs[model].len(), audits.len());
        for (at, (audit, expected)) in audits.iter().zip(&theirs[model]).enumerate() {
            let finding = findings.iter().find(|finding| finding["position"] == at);
            let found = finding.map_or(0, |finding| finding["count"].as_u64().unwrap());
            let agrees = match audit.split('(').next().unwrap() {
                // SQLMesh's query for this one is not valid SQL.
                "kl_divergence" => expected.is_none(),
                // Which of two equal ranges is its last one is chance.
                "mutually_exclusive_ranges" => expected.map(|count| count > 0) == Some(found > 0),
                _ => *expected == Some(found),
            };
            if !agrees {
                disagreements.push(format!("{model}: {audit} finds {found}, not {expected:?}"));
            }
        }
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
}

/// A seed, then a time-range model, which has three children and a grandchild.
fn to_edit() -> Project {
    let project = Project::new(Engine::DuckDb);
    project.configure("", "  start: 2025-03-01\nvariables: {least: 0, spare: 0}");
    project.write("seeds/sales.csv", "id,amount,day\n1,5,2025-03-01\n2,7,2025-03-02\n");
    project.write("audits/sane.sql", "AUDIT (name sane); SELECT * FROM @this_model WHERE id < 0");
    project.write("macros/text.sql", "{% macro bonus() %}1{% endmacro %}");
    project.model("sales", "kind SEED (path '../seeds/sales.csv')", "");
    project.model(
        "daily",
        "kind INCREMENTAL_BY_TIME_RANGE (time_column day, batch_size 9), owner ops, audits (sane)",
        "SELECT id, amount * 2 AS doubled, day::DATE AS day FROM shop.sales\nWHERE amount > @least AND day::DATE BETWEEN @start_date AND @end_date",
    );
    project.model(
        "totals",
        "kind FULL",
        "WITH d AS (SELECT id, day FROM shop.daily)\nSELECT day, COUNT(*) AS n FROM d GROUP BY ALL",
    );
    project.model("copy", "kind FULL", "SELECT * FROM shop.daily");
    project.model(
        "keyed",
        "kind INCREMENTAL_BY_UNIQUE_KEY (unique_key id)",
        "SELECT DISTINCT id, day FROM shop.daily",
    );
    project.model("shown", "kind VIEW", "SELECT id FROM shop.keyed");
    project.model(
        "last",
        "kind FULL",
        "JINJA_QUERY_BEGIN; SELECT day, n + {{ bonus() }} AS n FROM shop.totals, shop.shown; JINJA_END;",
    );
    project.model(
        "history",
        "kind SCD_TYPE_2_BY_COLUMN (unique_key id, columns [amount])",
        "SELECT id, amount FROM shop.sales",
    );
    project
}

const DAILY: &str = "models/daily.sql";
const TOTALS: &str = "models/totals.sql";
const KEYED: &str = "models/keyed.sql";

/// A file, some text in it, and what takes its place.
type Edit = (&'static str, &'static str, &'static str);

const EDITS: [Edit; 48] = [
    (TOTALS, "kind FULL", "kind INCREMENTAL_BY_UNIQUE_KEY (unique_key day)"),
    (DAILY, "SELECT id,", "select\n    ID ,"),
    (DAILY, "SELECT id,", "SELECT id, /* The key */"),
    (DAILY, "MODEL", "-- Sales by day\nMODEL"),
    (DAILY, "owner ops", "owner finance"),
    (DAILY, "owner ops", "tags (a, b)"),
    (DAILY, "owner ops", "description 'Sales'"),
    (DAILY, "owner ops", "column_descriptions (id = 'The key')"),
    (DAILY, "owner ops", "grain id"),
    (DAILY, "owner ops", "cron '0 6 * * *'"),
    (DAILY, "owner ops", "cron '@hourly'"),
    (DAILY, "owner ops", "end '2030-01-01'"),
    (DAILY, "owner ops", "stamp 'again'"),
    (DAILY, "owner ops", "partitioned_by (day, id)"),
    (DAILY, "owner ops", "storage_format parquet"),
    (DAILY, "owner ops", "physical_properties (level = 1)"),
    (DAILY, "owner ops", "session_properties (threads = 1)"),
    (DAILY, "(sane)", "(sane, not_null(columns := id))"),
    (DAILY, "batch_size 9", "batch_size 1, batch_concurrency 2"),
    (DAILY, "batch_size 9", "lookback 1"),
    (DAILY, "batch_size 9", "disable_restatement true"),
    (DAILY, "SELECT id,", "SELECT id, 1 AS one,"),
    (DAILY, "AS day FROM", "AS day, amount FROM"),
    (DAILY, "SELECT id,", "SELECT id, SUM(amount) OVER () AS whole,"),
    (DAILY, "SELECT id,", "SELECT id, UNNEST([1, 2]) AS copy,"),
    (DAILY, " amount * 2 AS doubled,", ""),
    (DAILY, "AS doubled", "AS twice"),
    (DAILY, "* 2", "* 3"),
    (DAILY, "amount * 2 AS", "CAST(amount * 2 AS DOUBLE) AS"),
    (DAILY, "amount >", "amount >="),
    (DAILY, "SELECT", "SELECT DISTINCT"),
    (DAILY, "shop.sales", "shop.sales CROSS JOIN (SELECT 1 AS other)"),
    (DAILY, "@end_date", "@end_date LIMIT 1"),
    (DAILY, "@end_date", "@end_date;\nCREATE INDEX IF NOT EXISTS by_id ON @this_model (id)"),
    (DAILY, "@end_date", "@end_date;\nON_VIRTUAL_UPDATE_BEGIN; SELECT 1; ON_VIRTUAL_UPDATE_END"),
    (TOTALS, "GROUP BY ALL", "GROUP BY ALL HAVING n > 0"),
    (TOTALS, "GROUP BY ALL", "GROUP BY ALL UNION ALL SELECT NULL, 0"),
    (TOTALS, "name shop.totals,", "name shop.totals, depends_on (shop.copy),"),
    ("models/copy.sql", "name shop.copy", "name shop.renamed"),
    ("models/shown.sql", "SELECT id", "SELECT id, day AS seen"),
    ("models/shown.sql", "keyed", "keyed WHERE id > 1"),
    ("models/history.sql", "amount FROM", "amount, day FROM"),
    ("seeds/sales.csv", "2,7", "2,8"),
    (
        "seeds/sales.csv",
        "day\n1,5,2025-03-01\n2,7,2025-03-02",
        "day,till\n1,5,2025-03-01,a\n2,7,2025-03-02,b",
    ),
    ("audits/sane.sql", "< 0", "< 1"),
    ("macros/text.sql", "1", "2"),
    ("config.yaml", "least: 0", "least: 1"),
    ("config.yaml", "spare: 0", "spare: 1"),
];

/// Edits that can change what descendants read, and that SQLMesh lets pass. Each has the tables that only we rebuild.
const STRICTER: [(Edit, &[&str]); 5] = [
    ((TOTALS, "COUNT(*) AS n", "COUNT(*) AS n, MAX(id) AS top"), &["shop.last"]),
    ((KEYED, "DISTINCT id,", "DISTINCT id, doubled,"), &["shop.last"]),
    ((KEYED, "unique_key id", "unique_key (id, day)"), &["shop.last"]),
    ((TOTALS, "SELECT day,", "SELECT day, id,"), &["shop.last"]),
    ((TOTALS, "GROUP BY ALL", "GROUP BY ALL;\nDELETE FROM @this_model WHERE n > 1"), &["shop.last"]),
];

#[test]
fn edits_rebuild_the_same_tables() {
    let (theirs, ours) = (to_edit(), to_edit());
    let cases: Vec<(Edit, &[&str])> = EDITS.iter().map(|edit| (*edit, &[][..])).chain(STRICTER).collect();
    theirs.write(
        "edits.json",
        &serde_json::to_string(&cases.iter().map(|(edit, _)| edit).collect::<Vec<_>>()).unwrap(),
    );
    sqlmesh("rebuilt", &theirs, NOW);
    let answers: Vec<Vec<String>> = serde_json::from_str(&theirs.read("rebuilt.json")).unwrap();
    assert_eq!(answers.len(), cases.len());

    ours.plan(NOW);
    let mut disagreements = Vec::new();
    for (((file, old, new), only_ours), mut expected) in cases.into_iter().zip(answers) {
        let original = ours.read(file);
        ours.edit(file, old, new);
        let plan = ours.json(&format!("plan --execution-time {NOW}"));
        ours.write(file, &original);
        let backfills = plan["work"]["backfills"].as_array().unwrap().iter();
        let mut found: Vec<&str> = backfills
            .map(|work| work["model"].as_str().unwrap())
            .filter(|model| *model != "shop.shown")
            .collect();
        expected.extend(only_ours.iter().map(|model| model.to_string()));
        found.sort();
        expected.sort();
        if found != expected {
            disagreements.push(format!("{file}: `{old}` to `{new}`: {found:?}, not {expected:?}"));
        }
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
}
