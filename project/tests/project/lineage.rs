use mesh_project::{Direction, Lineage, Project};

use crate::fixture::load;

const ORDERS: &str = "SELECT id, customer, cents / 100 AS amount FROM raw.orders";

fn shop(orders: &str) -> Project {
    let model =
        |name: &str, query: &str| (format!("models/{name}.sql"), format!("MODEL (name s.{name}); {query}"));
    let files = [
        model("orders", orders),
        model("copy", "SELECT * FROM s.orders"),
        model("totals", "SELECT customer, sum(amount) AS total FROM s.copy GROUP BY 1"),
        model("big", "SELECT id FROM s.orders WHERE amount > 100"),
        model("open", "SELECT * EXCLUDE (secret), 1 AS one FROM raw.people"),
    ];
    load(&files.each_ref().map(|(path, text)| (&**path, &**text))).unwrap()
}

fn path(lineage: &Lineage, table: &str, column: &str, direction: Direction) -> String {
    let path = lineage.trace(&lineage.find(table, column).unwrap(), direction);
    path.iter().map(|hop| hop.id().to_string()).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_column_is_followed_across_models_both_ways() {
    let lineage = Lineage::new(&shop(ORDERS).models);
    assert_eq!(
        path(&lineage, "s.totals", "Total", Direction::Upstream),
        "s.totals.total s.copy.amount s.orders.amount raw.orders.cents"
    );
    assert_eq!(
        path(&lineage, "raw.orders", "cents", Direction::Downstream),
        "raw.orders.cents s.orders.amount s.copy.amount s.totals.total"
    );
    assert_eq!(lineage.find("s.totals", "totl").unwrap_err().hint.unwrap(), "did you mean `total`?");
}

#[test]
fn a_star_over_an_unknown_table_passes_on_any_name_that_it_does_not_exclude() {
    let lineage = Lineage::new(&shop(ORDERS).models);
    assert_eq!(path(&lineage, "s.open", "email", Direction::Upstream), "s.open.email raw.people.email");
    assert_eq!(path(&lineage, "raw.people", "email", Direction::Downstream), "raw.people.email s.open.email");
    assert_eq!(path(&lineage, "raw.people", "secret", Direction::Downstream), "raw.people.secret");
}

#[test]
fn a_change_to_a_key_or_a_time_column_reaches_every_column() {
    for kind in ["INCREMENTAL_BY_UNIQUE_KEY (unique_key abs(k))", "INCREMENTAL_BY_TIME_RANGE (time_column k)"]
    {
        let project = |parent: &str| {
            let parent = format!("MODEL (name s.a); SELECT {parent} FROM raw.t");
            let child = format!("MODEL (name s.b, kind {kind}); SELECT k, v FROM s.a");
            load(&[("models/a.sql", &parent), ("models/b.sql", &child)]).unwrap()
        };
        let old = project("k, v");
        let reached = |new| Lineage::new(&project(new).models).reached_by(old.get("s.a").unwrap());
        assert_eq!(reached("k + 1 AS k, v")["s.b"], ["k", "v"]);
        assert_eq!(reached("k, v + 1 AS v")["s.b"], ["v"]);
    }
}

#[test]
fn a_column_that_the_query_does_not_give_is_in_doubt() {
    let history = "MODEL (name s.a, kind SCD_TYPE_2_BY_TIME (unique_key id)); SELECT * FROM raw.t";
    let declared = "MODEL (name s.b, columns (id INT, lost INT)); SELECT id FROM raw.t";
    let lineage =
        Lineage::new(&load(&[("models/a.sql", history), ("models/b.sql", declared)]).unwrap().models);
    let doubts = |table, column| {
        lineage.trace(&lineage.find(table, column).unwrap(), Direction::Upstream).remove(0).doubts
    };
    assert_eq!(doubts("s.a", "valid_from"), ["the kind of s.a sets it, from the history of its rows"]);
    assert_eq!(doubts("s.b", "lost"), ["the query of s.b has no column of this name"]);
    assert!(doubts("s.b", "id").is_empty());
}

#[test]
fn a_change_reaches_the_columns_computed_from_it_and_all_that_it_filters() {
    let old = shop(ORDERS);
    let reached =
        |new: &str| format!("{:?}", Lineage::new(&shop(new).models).reached_by(old.get("s.orders").unwrap()));
    assert_eq!(
        reached(&ORDERS.replace("100", "10")),
        r#"{"s.big": ["id"], "s.copy": ["amount"], "s.totals": ["total"]}"#
    );
    assert_eq!(reached(&ORDERS.replace("id,", "id, 1 AS more,")), r#"{"s.copy": ["more"]}"#);
    assert_eq!(
        reached(&format!("{ORDERS} WHERE paid")),
        r#"{"s.big": ["id"], "s.copy": ["id", "customer", "amount"], "s.totals": ["customer", "total"]}"#
    );
}
