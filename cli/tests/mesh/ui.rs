//! The web page, in a real browser.

use std::io::{Read, Write};

use crate::browser::Browser;
use crate::harness::{Engine, Process, Project, wait_until};

const NOW: &str = "2025-03-11";

fn serve(project: &Project) -> (Process, String) {
    let mut process = project.spawn("ui --port 0");
    let address = |log: String| Some(log.split_once("http://")?.1.split_once('\n')?.0.to_owned());
    wait_until("the page is served", || process.has_ended() || address(process.log()).is_some());
    let address = address(process.log()).unwrap_or_else(|| panic!("{}", process.log()));
    (process, address)
}

/// Ten days of orders, and their totals. No order may be negative.
fn shop(engine: Engine, cents: &str) -> Project {
    let project = Project::new(engine);
    project.source("orders", "SELECT n AS id, DATE '2025-03-01' + CAST(n AS INT) AS day, 100 AS cents FROM generate_series(0, 9) AS t (n)");
    let daily = "kind INCREMENTAL_BY_TIME_RANGE (time_column day, batch_size 1, batch_concurrency 1), start '2025-03-01'";
    let in_batch = "WHERE day BETWEEN @start_date AND @end_date";
    project.model(
        "orders",
        &format!("{daily}, owner sales, description 'One row <b>an order</b>', audits (forall(criteria := (amount >= 0)))"),
        &format!("SELECT id, day, {cents} / 100 AS amount FROM $S_raw.orders {in_batch}"),
    );
    project.model(
        "totals",
        daily,
        &format!("SELECT day, sum(amount) AS total FROM $S.orders {in_batch} GROUP BY day"),
    );
    project
}

#[test]
fn a_column_is_traced_to_where_it_comes_from_and_where_it_goes() {
    let project = shop(Engine::DuckDb, "cents");
    let (_server, address) = serve(&project);
    let mut browser = Browser::open(&format!("http://{address}"));
    browser.see(".node", "totals");
    browser.press(&["/", "s", "a", "l", "e", "s", "Enter"]);
    browser.see(".panel .description", "One row <b>an order</b>");
    browser.click(".columns a", "amount");
    browser.see(".trace", "shop_raw.orders.cents");
    assert_eq!(browser.texts(".node a.column"), ["cents", "amount", "total"]);
    assert_eq!(browser.texts("path.trace").len(), 2);

    let shared = browser.evaluate("location.href");
    browser.visit("about:blank");
    browser.visit(shared.as_str().unwrap());
    browser.see(".trace", "shop.totals.total");
    assert!(
        browser.requests.iter().all(|url| url.starts_with(&format!("http://{address}/"))),
        "{:?}",
        browser.requests
    );
}

#[test]
fn a_backfill_advances_on_the_board_and_can_be_paused_and_resumed() {
    let project = shop(Engine::Postgres, "cents * public.pass(day)");
    project.sql(
        "CREATE TABLE gate AS SELECT DATE '2025-03-04' AS d;
         CREATE FUNCTION pass(day date) RETURNS int LANGUAGE plpgsql AS $$ BEGIN
           WHILE day >= (SELECT d FROM public.gate) LOOP PERFORM pg_sleep(0.02); END LOOP; RETURN 1;
         END $$",
    );
    let (_server, address) = serve(&project);
    let mut browser = Browser::open(&format!("http://{address}/#board"));
    browser.see(".empty", "Nothing is deployed here");
    let plan = project.spawn(&format!("plan --auto-apply --execution-time {NOW}"));
    let orders = ".name[data-model$=orders]";
    browser.see(&format!("{orders}[data-state=running]"), "3/10");
    project.sql("UPDATE gate SET d = '2025-03-08'");
    browser.see(orders, "7/10");

    browser.click("#tabs a", "Jobs");
    browser.see(".job", "14 of 20 batches");
    browser.click(".job button", "Pause");
    browser.see(".job .badge", "paused");
    assert_eq!(project.json("status")["jobs"][0]["state"], "paused");
    project.sql("UPDATE gate SET d = '2026-01-01'");
    browser.click(".job button", "Resume");
    browser.see(".empty", "No job is open");
    drop(plan);
    assert_eq!(project.sql("SELECT count(*) FROM $S.totals"), ["10"]);
}

#[test]
fn a_failed_batch_shows_its_rows_and_is_retried_and_a_range_is_restated() {
    let project = shop(Engine::DuckDb, "cents");
    project.sql("UPDATE shop_raw.orders SET cents = -700 WHERE id = 4");
    project.try_mesh(&format!("plan --auto-apply --execution-time {NOW}")).exited(3);
    let (_server, address) = serve(&project);
    let start = mesh_time::parse_time("2025-03-01", 0).unwrap();
    let mut browser =
        Browser::open(&format!("http://{address}/#board?zoom={start}_{}", start + 10 * mesh_time::DAY));
    browser.see(".failures", "1 batch failed");
    let ([_, y, _, height], [x, _, width, _]) =
        (browser.see(".name[data-state=failed]", "shop.orders"), browser.see(".tracks", ""));
    let fifth_day = (x + width * 0.45, y + height / 2.0);
    browser.drag(fifth_day, fifth_day);
    browser.see(".panel .description", "2025-03-05");
    browser.see(".attempt td", "-7");
    browser.see(".attempt pre.sql", "shop_raw.orders");

    project.sql("UPDATE shop_raw.orders SET cents = 700 WHERE id = 4");
    browser.click(".panel button", "Retry");
    browser.see(".panel > .row .badge", "done");
    assert_eq!(browser.texts(".attempt summary strong"), ["Attempt 2", "Attempt 1"]);
    // The page lets go of DuckDB's file once its work is done.
    let total = |expected: &str| {
        let ask =
            || project.try_args(&["fetchdf", "--csv", "SELECT sum(total)::INT AS n FROM shop.totals"]).stdout;
        wait_until("the totals are there", || {
            project.json("status")["jobs"] == serde_json::json!([]) && ask() == format!("n\n{expected}\n")
        });
    };
    total("16");

    project.sql("UPDATE shop_raw.orders SET cents = 200");
    browser.evaluate("document.querySelector('.tracks').focus()");
    browser.press(&["ArrowRight", "Shift+ArrowRight", "Enter"]);
    browser.see(".panel .description", "2025-03-06 to 2025-03-07");
    browser.see(".preview", "4 batches of 2 models");
    browser.click(".panel button", "Start the restatement");
    browser.see(".toast", "The restatement has started");
    total("18");
}

#[test]
fn environments_show_how_they_differ_and_a_job_can_be_cancelled() {
    let project = shop(Engine::DuckDb, "cents");
    project.plan(NOW);
    project.edit("models/totals.sql", "sum(amount)", "max(amount)");
    project.mesh(&format!("plan dev --auto-apply --execution-time {NOW}"));
    project.sql("UPDATE shop_raw.orders SET cents = -700 WHERE id = 4");
    project.try_mesh(&format!("run --model shop.orders --execution-time {NOW}")).exited(3);
    let (_server, address) = serve(&project);
    let mut browser = Browser::open(&format!("http://{address}/#environments"));
    browser.click(".changes a", "shop.totals");
    browser.see(".diff .added", "max(amount)");

    browser.click("#tabs a", "Jobs");
    browser.click(".job button", "Cancel job");
    browser.click("dialog button", "Cancel job");
    browser.see(".toast", "is cancelled");
    assert!(
        project.json("status")["jobs"]
            .as_array()
            .unwrap()
            .iter()
            .all(|job| job["kind"] != "restatement" || job["failed"] == 0)
    );
}

#[test]
fn an_unfinished_environment_is_listed_and_the_board_follows_a_pasted_link() {
    let project = shop(Engine::DuckDb, "-cents");
    project.try_mesh(&format!("plan dev --auto-apply --execution-time {NOW}")).exited(3);
    project.mesh("environments").says("its first plan is unfinished");
    let (_server, address) = serve(&project);
    let mut browser = Browser::open(&format!("http://{address}/#environments"));
    browser.see(".card", "Its first plan is unfinished");
    browser.click(".card a", "Backfills");
    browser.see(".corner", "2 models");

    let start = mesh_time::parse_time("2025-03-07", 0).unwrap();
    browser
        .visit(&format!("http://{address}/#board?env=dev&q=totals&zoom={start}_{}", start + mesh_time::DAY));
    browser.see(".corner", "1 model");
    let ([_, y, _, height], [x, _, width, _]) = (browser.see(".name", "totals"), browser.see(".tracks", ""));
    let near_the_left = (x + width * 0.1, y + height / 2.0);
    browser.drag(near_the_left, near_the_left);
    browser.see("footer [role=status]", "shop.totals, 2025-03-07");
}

fn status(address: &str, request: &str, headers: &str) -> u16 {
    let mut stream = std::net::TcpStream::connect(address).unwrap();
    let body = r#"{"job": 1}"#;
    write!(
        stream,
        "{request} HTTP/1.1\r\n{headers}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    let mut line = [0; 12];
    stream.read_exact(&mut line).unwrap();
    String::from_utf8_lossy(&line[9..]).parse().unwrap()
}

#[test]
fn other_sites_can_neither_read_nor_act() {
    let project = Project::new(Engine::DuckDb);
    let (_server, address) = serve(&project);
    let (own, json) = (format!("Host: {address}"), "Content-Type: application/json");
    assert_eq!(status(&address, "GET /api/jobs", &own), 200);
    assert_eq!(status(&address, "GET /api/jobs", "Host: elsewhere.test"), 403);
    assert_eq!(
        status(&address, "POST /api/cancel", &format!("{own}\r\n{json}\r\nOrigin: http://elsewhere.test")),
        403
    );
    assert_eq!(status(&address, "POST /api/cancel", &format!("{own}\r\nContent-Type: text/plain")), 415);
    assert_eq!(status(&address, "GET /api/cancel", &own), 405);
    // It gets as far as finding that there is no such job.
    assert_eq!(
        status(&address, "POST /api/cancel", &format!("{own}\r\n{json}\r\nOrigin: http://{address}")),
        400
    );
}

#[test]
fn beyond_loopback_it_needs_a_token_and_the_page_asks_for_it() {
    let mut project = Project::new(Engine::DuckDb);
    // The port is taken, so that this never listens beyond loopback even if the check fails.
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    project
        .try_mesh(&format!("ui --host 0.0.0.0 --port {}", taken.local_addr().unwrap().port()))
        .exited(2)
        .says("MESH_UI_TOKEN");
    project.set("MESH_UI_TOKEN", "abc");
    let (_server, address) = serve(&project);
    assert_eq!(status(&address, "GET /api/jobs", "Host: mesh.test\r\nAuthorization: Bearer abd"), 401);
    assert_eq!(status(&address, "GET /api/jobs", "Host: mesh.test\r\nAuthorization: Bearer abc"), 200);
    let mut browser = Browser::open(&format!("http://{address}/#workers"));
    browser.see(".empty", "This page needs a token");
    browser.press(&["a", "b", "c", "Enter"]);
    browser.see(".empty", "No workers are in use");
}
