//! What a step does on each engine.

use futures::{StreamExt, TryStreamExt, stream};
use mesh_proto::rows::from_text;
use mesh_proto::{Audit, CallError, FailureClass, LoadSource, Statement, WorkerApi};
use mesh_sql::{Column, Dialect, TableName};
use serde_json::json;

use crate::bench::{Bench, GATEWAY, on_engines, settings, step, unique, worker_for};

on_engines!(errors_are_classed);
async fn errors_are_classed(bench: Bench) {
    for (rows, class) in [
        ("SELECT misspelt".to_owned(), FailureClass::Permanent),
        ("SELECT CAST(x AS bigint) FROM (SELECT 'n/a' || '' AS x) AS t".to_owned(), FailureClass::Permanent),
        (format!("SELECT n FROM {}.missing", bench.table.schema), FailureClass::MissingTable),
    ] {
        let failure = bench.run(vec![bench.insert(&rows)]).await.failure.unwrap();
        assert_eq!(failure.class, class, "{failure}");
        assert!(failure.settled || rows.contains("n/a"), "{failure}");
    }
}

on_engines!(a_blocking_audit_rolls_the_step_back: duckdb = DuckDb, postgres = Postgres);
async fn a_blocking_audit_rolls_the_step_back(bench: Bench) {
    let table = &bench.table;
    let check = |blocking| Statement::Check {
        sql: format!("SELECT count(*) FROM {table} WHERE n < 0"),
        audits: vec![Audit {
            name: "positive".into(),
            blocking,
            sample: format!("SELECT n FROM {table} WHERE n < 0"),
        }],
    };
    let blocked = bench.run(vec![bench.insert("VALUES (1), (-2)"), check(true)]).await;
    assert!(blocked.is_blocked());
    assert_eq!(
        (blocked.findings[0].count, &blocked.findings[0].sample),
        (1, &vec![vec![Some("-2".to_owned())]])
    );
    assert_eq!(bench.numbers().await, [""; 0]);

    assert_eq!(bench.run(vec![bench.insert("VALUES (-3)"), check(false)]).await.findings.len(), 1);
    assert_eq!(bench.numbers().await, ["-3"]);
}

on_engines!(loaded_text_stays_as_written);
async fn loaded_text_stays_as_written(bench: Bench) {
    let (text, format) =
        if bench.dialect == Dialect::Spark { ("string", " USING parquet") } else { ("varchar", "") };
    let types =
        [("id", "bigint"), ("note", text), ("amount", "decimal(19,2)"), ("flag", "boolean"), ("day", "date")];
    let table = TableName { name: "loaded".into(), ..bench.table.clone() };
    let definitions = types.map(|(name, data_type)| format!("{name} {data_type}")).join(", ");
    bench.rows(&format!("CREATE TABLE {table} ({definitions}){format}")).await;
    let expected = [
        "1||NULL|NULL|NULL",
        "9007199254740993|it's \"a\", \\.\n${x} é|12345678901234567.89|true|2025-03-01",
    ];
    let cells = |row: &str| row.split('|').map(|cell| (cell != "NULL").then(|| cell.to_owned())).collect();
    let batch = from_text(types.map(|(name, _)| name), &expected.map(cells));

    let (id, columns) = (unique(), types.map(|(name, data_type)| Column::new(name, data_type)).to_vec());
    let load = Statement::Load { table: table.clone(), columns, source: LoadSource::Uploaded };
    bench.worker.prepare(&id, &step(vec![load])).await.unwrap();
    assert_eq!(bench.worker.run(&id, Some(stream::iter([batch]).boxed())).await.unwrap().failure, None);
    assert_eq!(bench.rows(&format!("SELECT * FROM {table} ORDER BY id")).await, expected);
}

on_engines!(described_types_can_make_a_table);
async fn described_types_can_make_a_table(bench: Bench) {
    let query = format!(
        "SELECT n, CAST(n AS decimal(9,2)) AS price, DATE '2025-03-01' AS d FROM {} -- end",
        bench.table
    );
    let columns = bench.worker.describe(GATEWAY, &[], &query).await.unwrap().columns;
    let spelled =
        |column: &Column| format!("{} {}", column.name, column.data_type.to_lowercase().replace(' ', ""));
    let described: Vec<_> =
        columns.iter().map(|column| spelled(column).replace("numeric", "decimal")).collect();
    assert_eq!(described, ["n bigint", "price decimal(9,2)", "d date"]);
}

on_engines!(results_have_columns_even_when_empty_and_are_in_utc);
async fn results_have_columns_even_when_empty_and_are_in_utc(bench: Bench) {
    let batches = bench.worker.fetch(GATEWAY, &format!("SELECT n FROM {}", bench.table)).await.unwrap();
    let batches: Vec<_> = batches.try_collect().await.unwrap();
    assert_eq!(batches[0].schema().field(0).name(), "n");
    let zoned = if bench.dialect == Dialect::Spark { "timestamp" } else { "timestamp with time zone" };
    let midnight = bench.rows(&format!("SELECT CAST('2025-03-01 00:00:00' AS {zoned})")).await;
    assert_eq!(midnight, ["2025-03-01 00:00:00+00:00"]);
}

#[tokio::test]
async fn infinite_postgres_times_arrive() {
    let bench = Bench::new(Dialect::Postgres).await;
    assert_eq!(bench.rows("SELECT 'infinity'::date, '-infinity'::timestamptz").await, ["infinity|-infinity"]);
}

#[tokio::test]
async fn trino_results_of_any_type_arrive() {
    let bench = Bench::new(Dialect::Trino).await;
    let sql = "SELECT X'6869', ARRAY[1, 2], CAST(ROW(1, 'a') AS ROW(i int, s varchar)), MAP(ARRAY['k'], ARRAY[1]), nan()";
    assert_eq!(bench.rows(sql).await, [r#"aGk=|[1,2]|[1,"a"]|{"k":1}|NaN"#]);
}

on_engines!(a_users_setting_lasts_for_its_step_alone: postgres = Postgres, trino = Trino, spark = Spark, duckdb = DuckDb);
async fn a_users_setting_lasts_for_its_step_alone(bench: Bench) {
    let verb = if bench.dialect == Dialect::Postgres { "SET search_path TO" } else { "USE" };
    let insert = Statement::Execute("INSERT INTO numbers VALUES (1)".to_owned());
    let setting = Statement::User(format!("{verb} {}", bench.table.schema));
    assert_eq!(bench.run(vec![setting, insert.clone()]).await.failure, None);
    assert!(bench.run(vec![insert]).await.failure.is_some());
    assert_eq!(bench.numbers().await, ["1"]);
}

#[tokio::test]
async fn a_step_runs_once_however_many_callers_attach() {
    let (bench, id) = (Bench::new(Dialect::DuckDb).await, unique());
    assert_eq!(bench.worker.run(&id, None).await, Err(CallError::UnknownStep));
    bench.worker.prepare(&id, &step(vec![bench.insert("VALUES (1)")])).await.unwrap();
    let (first, second) = tokio::join!(bench.worker.run(&id, None), bench.worker.run(&id, None));
    assert_eq!((&first, &second), (&bench.worker.run(&id, None).await, &first));
    assert_eq!(bench.numbers().await, ["1"]);
}

#[tokio::test]
async fn a_full_worker_is_busy_until_a_step_ends() {
    let (bench, empty) = (Bench::new(Dialect::DuckDb).await, step(Vec::new()));
    bench.worker.prepare("a", &empty).await.unwrap();
    bench.worker.prepare("b", &empty).await.unwrap();
    assert_eq!(bench.worker.prepare("c", &empty).await, Err(CallError::Busy));
    bench.worker.run("a", None).await.unwrap();
    bench.worker.prepare("c", &empty).await.unwrap();
}

on_engines!(an_engine_that_is_down_is_named_without_the_password on servers);
async fn an_engine_that_is_down_is_named_without_the_password(bench: Bench) {
    // A socket that is bound and does not listen refuses connections.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let (address, mut settings) = (socket.local_addr().unwrap(), settings(bench.dialect));
    if bench.dialect == Dialect::Spark {
        settings["remote"] = json!(format!("sc://{address}/;token=canary-password"));
    } else {
        (settings["port"], settings["password"]) = (json!(address.port()), json!("canary-password"));
    }
    let worker = worker_for(&settings, ".".as_ref(), 1);
    let Err(CallError::Engine(failure)) = worker.prepare("a", &step(vec![bench.slow_insert()])).await else {
        panic!("the engine answered");
    };
    assert_eq!((failure.class, failure.settled), (FailureClass::EngineDown, true));
    assert!(
        failure.message.contains(&address.to_string()) && !failure.message.contains("canary"),
        "{failure}"
    );
}
