//! `lineage` and `dag`, which need no engine.

use serde_json::json;

use crate::browser::Browser;
use crate::harness::{Engine, Project};

fn shop() -> Project {
    let project = Project::new(Engine::DuckDb);
    project.model(
        "orders",
        "kind FULL",
        "SELECT o.id, o.cents * r.rate AS amount FROM raw.orders o JOIN raw.rates r USING (currency)",
    );
    project.model(
        "totals",
        "kind FULL",
        "WITH o AS (SELECT * FROM shop.orders) SELECT sum(amount) AS total, count(*) AS n FROM o",
    );
    project.model("unsure", "kind FULL", "SELECT name FROM raw.a, raw.b");
    project
}

#[test]
fn lineage_names_the_sources_and_the_path() {
    let project = shop();
    let trace = project.json("lineage shop.totals total");
    assert_eq!(trace["sources"], json!(["raw.orders.cents", "raw.rates.rate"]));
    assert_eq!(trace["path"][1]["expression"], "o.cents * r.rate");
    assert_eq!(
        project.json("lineage raw.rates rate --downstream")["downstream"],
        json!(["shop.orders.amount", "shop.totals.total"])
    );
    insta::assert_snapshot!(
        project.mesh("lineage shop.totals").stdout + &project.mesh("lineage shop.unsure name").stdout
    );
    project.try_mesh("lineage shop.totals totl").exited(2).says("did you mean `total`?");
    assert!(!project.path().join("warehouse.db").exists());
}

#[test]
fn a_plan_names_the_columns_that_a_change_reaches() {
    let project = Project::new(Engine::DuckDb);
    project.model("a", "kind FULL", "SELECT 1 AS x, 2 AS y");
    project.model("b", "kind FULL", "SELECT x AS from_x, y AS from_y FROM shop.a");
    project.plan("2025-03-01");
    project.edit("models/a.sql", "2 AS y", "3 AS y");
    let shown = project.answer("plan --execution-time 2025-03-01", "n\n").says("from_y");
    assert!(!shown.stdout.contains("from_x"), "{}", shown.stdout);
}

#[test]
fn dag_writes_graphviz_or_a_page_that_needs_nothing_else() {
    let project = shop();
    project.write("models/odd.sql", "MODEL (name shop.\"</script>\"); SELECT * FROM shop.totals");
    project.mesh("dag").says("Wrote dag.gv");
    assert!(project.read("dag.gv").contains("\"shop.orders\" -> \"shop.totals\";"));

    project.mesh("dag graph.html --select-model shop.totals+");
    let mut browser = Browser::open(&format!("file://{}/graph.html", project.path().display()));
    browser.click(".node a", "totals");
    browser.see(".node.selected", "totals");
    assert_eq!(browser.texts(".node strong"), ["orders", "totals", "</script>"]);
    assert_eq!(browser.requests.len(), 1);
}
