use std::path::Path;

use mesh_connection::{Connection, Error, Warehouse};
use serde_json::{Value, json};

const CANARY: &str = "can@ry/ +&#%pw";

fn parse(value: Value) -> Result<Connection, Error> {
    Connection::parse(&value, Path::new("/project"))
}

#[test]
fn a_duckdb_file_is_relative_to_the_project_and_names_the_catalog() {
    let Ok(Connection::DuckDb(duckdb)) = parse(json!({"type": "duckdb", "database": "data/Shop.v2.db"}))
    else {
        panic!("not DuckDB");
    };
    assert_eq!(duckdb.file(), Some(Path::new("/project/data/Shop.v2.db")));
    assert_eq!(duckdb.warehouse.catalog.as_deref(), Some("shop"));
}

#[test]
fn the_first_duckdb_catalog_is_the_default() {
    let connection = parse(json!({"type": "duckdb", "catalogs": {"z": ":memory:", "a": "a.db"}})).unwrap();
    assert_eq!(connection.warehouse().catalog.as_deref(), Some("z"));
    assert_eq!(connection.address(), ":memory:");
}

#[test]
fn postgres_settings_stay_text_and_the_password_never_prints() {
    let value = json!({
        "type": "postgres", "host": "db", "port": "6543", "user": "a b@c", "password": CANARY,
        "database": "x/y?", "role": "loader", "sslmode": "verify-full",
    });
    let Ok(Connection::Postgres(postgres)) = parse(value) else { panic!("not Postgres") };
    let options = postgres.connect_options();
    assert_eq!((options.get_host(), options.get_port()), ("db", 6543));
    assert_eq!((options.get_username(), options.get_database()), ("a b@c", Some("x/y?")));
    assert_eq!(options.get_options(), Some("-c role=loader"));
    assert!(!format!("{postgres:?} {}", postgres.url()).contains("ry/"));
}

#[test]
fn a_warehouse_needs_no_host_or_credentials() {
    let value = json!({"type": "trino", "catalog": "lake", "concurrent_tasks": 9, "method": "basic"});
    let warehouse = Warehouse::parse(&value, Path::new("")).unwrap();
    assert_eq!((warehouse.catalog.as_deref(), warehouse.concurrent_tasks), (Some("lake"), 9));
}

#[test]
fn a_spark_token_turns_on_tls_beyond_loopback() {
    let value = json!({"type": "spark", "config": {"spark.remote": "sc://spark.internal/;token=a+b%3D"}});
    let Ok(Connection::Spark(spark)) = parse(value) else { panic!("not Spark") };
    assert!(spark.tls && spark.config.is_empty());
    assert_eq!((spark.port, spark.token.unwrap().expose()), (15002, "a+b="));
}

#[test]
fn wrong_settings_are_named_with_a_way_out() {
    let trino = |key: &str, value: Value| {
        let mut settings = json!({"type": "trino", "host": "t", "user": "u", "catalog": "c"});
        settings[key] = value;
        settings
    };
    for (value, expected) in [
        (json!({"type": "snowflake"}), "duckdb, postgres, trino and spark"),
        (json!({"type": "duckdb", "databse": "x"}), "did you mean `database`?"),
        (json!({"type": "duckdb", "concurrent_tasks": 0}), "at least 1"),
        (json!({"type": "spark", "config": {"spark.master": "local"}}), "start-connect-server.sh"),
        (json!({"type": "spark", "remote": CANARY}), "sc://host:15002"),
        (trino("port", json!(CANARY)), "up to 65535"),
        (trino("method", json!("kerberos")), "jwt and certificate"),
        (trino("timezone", json!("Asia/Kolkata")), "sessions run in UTC"),
    ] {
        let message = parse(value).unwrap_err().to_string();
        assert!(message.contains(expected) && !message.contains(CANARY), "{message}");
    }
}

#[test]
fn settings_with_no_effect_are_listed() {
    let value = json!({"type": "postgres", "pre_ping": true, "keepalives_idle": 5, "host": "h"});
    assert_eq!(Connection::unused_settings(&value), ["pre_ping", "keepalives_idle"]);
}
