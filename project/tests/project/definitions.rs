use mesh_project::init::{self, Starter};
use mesh_project::{Kind, Model, OnChange, Project, Scd2, Scd2By, Stage};
use mesh_sql::{Column, Dialect, TableName};
use mesh_time::Unit;

use crate::fixture::{config, in_batch, load, query, refusal, render};

fn with(properties: &str) -> Model {
    Model::parse(&format!("MODEL (name shop.m, {properties}); SELECT * FROM raw.t"), Dialect::DuckDb).unwrap()
}

fn keys(project: &Project) -> Vec<String> {
    project.models.iter().map(|model| model.key()).collect()
}

#[test]
fn reads_every_part_of_a_file() {
    let text = "\u{feff}-- Orders; one a row.\r\nmodel (\r\n  NAME Shop.Orders, kind incremental_by_time_range (time_column (Day, '%d/%m/%Y'), lookback 2, -- late\r\n),
        batch_size 30, batch_concurrency 2, cron '30 2 * * *', cron_tz 'Europe/Madrid', start '2025-01-01', end '2025-12-31',
        owner 'data-team', stamp v2, tags [a, 'b c'], grain (id, day), storage_format PARQUET, partitioned_by (day, bucket(4, id)),
        clustered_by id, physical_properties (format = 'x', 'a.b' = @start_ds), depends_on (raw.extra),
        audits (NOT_NULL(columns = [id]), own),
    );
    CREATE TABLE IF NOT EXISTS log (n INT);
    SELECT id, -- The key
      day FROM shop.raw JOIN shop.orders USING (id);
    INSERT INTO log SELECT COUNT(*) FROM shop.other;
    ON_VIRTUAL_UPDATE_BEGIN; GRANT SELECT ON @this_model TO r; ON_VIRTUAL_UPDATE_END;
    AUDIT (name own, blocking false); SELECT * FROM @this WHERE id < 0;";
    let project = load(&[("models/Orders.SQL", text)]).unwrap();
    let model = project.find("SHOP.\"orders\"").unwrap();
    let kind = Kind::TimeRange {
        time_column: "day".into(),
        format: "%d/%m/%Y".into(),
        partition_by_time_column: true,
    };
    assert_eq!(
        (&model.kind, model.lookback, model.batch_size, model.batch_concurrency),
        (&kind, 2, Some(30), Some(2))
    );
    assert_eq!((model.cron.zone(), model.unit), (Some("Europe/Madrid"), Unit::Day));
    assert_eq!(model.description.as_deref(), Some("Orders; one a row."));
    assert_eq!(model.column_descriptions["id"], "The key");
    assert_eq!(
        (&model.tags, &model.grains),
        (&vec!["a".into(), "b c".into()], &vec![vec!["id".into(), "day".into()]])
    );
    assert_eq!(model.parents.iter().collect::<Vec<_>>(), ["raw.extra", "shop.other", "shop.raw"]);
    assert!(model.reads_itself);
    assert_eq!(model.audits.iter().map(|audit| audit.blocking).collect::<Vec<_>>(), [true, false]);

    let rendered = render(model);
    assert!(query(model).contains(r#"JOIN "physical"."this""#));
    assert_eq!((rendered.pre.len(), rendered.post.len()), (1, 1));
    assert_eq!(rendered.partitioned_by, ["day", "bucket(4, id)"]);
    assert_eq!(rendered.physical_properties[0], ("a.b".into(), "'2025-03-01'".into()));
    let granted = in_batch(Dialect::DuckDb, |context| model.render_virtual_statements(context)).unwrap();
    assert_eq!(granted, [r#"GRANT SELECT ON "physical"."this" TO r"#]);
}

#[test]
fn reads_every_kind() {
    assert_eq!(with("owner x").kind, Kind::View { materialized: false });
    assert_eq!(with("kind VIEW (materialized TRUE)").kind, Kind::View { materialized: true });
    assert_eq!(with("kind EMBEDDED").kind, Kind::Embedded);
    assert_eq!(with("kind EXTERNAL").sample_query(), None);
    assert!(with("kind INCREMENTAL_BY_PARTITION, partitioned_by id").forward_only);
    assert!(with("kind INCREMENTAL_UNMANAGED").disable_restatement);

    let merge = with(
        "kind INCREMENTAL_BY_UNIQUE_KEY (unique_key (a, b), merge_filter target.d > @start_ds, on_destructive_change warn,
         when_matched (WHEN MATCHED THEN UPDATE SET target.n = source.n, target.m = 1))",
    );
    assert_eq!(merge.on_destructive_change, OnChange::Warn);
    let expected = Kind::UniqueKey {
        unique_key: vec!["a".into(), "b".into()],
        when_matched: Some("WHEN MATCHED THEN UPDATE SET target.n = source.n, target.m = 1".into()),
        merge_filter: Some("target.d > '2025-03-01'".into()),
    };
    assert_eq!(render(&merge).kind, expected);

    let history = with(
        "kind SCD_TYPE_2_BY_COLUMN (unique_key id, columns *, valid_to_name Until, invalidate_hard_deletes true)",
    );
    let expected = Scd2 {
        unique_key: vec!["id".into()],
        valid_from: "valid_from".into(),
        valid_to: "until".into(),
        time_data_type: "TIMESTAMP".into(),
        invalidate_hard_deletes: true,
        by: Scd2By::Column { columns: None, execution_time_as_valid_from: false, updated_at: None },
    };
    assert_eq!((history.kind, history.forward_only), (Kind::Scd2(expected), true));
}

#[test]
fn a_time_format_is_read_in_the_models_dialect() {
    for (dialect, written) in
        [("spark", "yyyy-MM-dd HH:mm"), ("postgres", "YYYY-MM-DD HH24:MI"), ("trino", "%Y-%m-%d %H:%i")]
    {
        let model = with(&format!(
            "dialect {dialect}, kind INCREMENTAL_BY_TIME_RANGE (time_column (t, '{written}'))"
        ));
        assert!(
            matches!(model.kind, Kind::TimeRange { format, .. } if format == "%Y-%m-%d %H:%M"),
            "{dialect}"
        );
    }
}

#[test]
fn declared_types_may_hold_commas() {
    let columns =
        with("dialect spark, columns (a DECIMAL(9, 2), `B c` MAP<STRING, ARRAY<INT>>,)").columns.unwrap();
    assert_eq!(columns, [Column::new("a", "DECIMAL(9, 2)"), Column::new("b c", "MAP<STRING, ARRAY<INT>>")]);
}

#[test]
fn mistakes_give_file_line_cause_and_hint() {
    for (properties, expected) in [
        ("kidn FULL", "3: `kidn` is not a property of MODEL\n  hint: did you mean `kind`?"),
        ("kind FUL", "3: the kind FUL is not supported\n  hint: did you mean `FULL`?"),
        ("kind FULL\n  owner x", "3: expected a comma after the kind"),
        ("owner x\n  cron '@daily'", "3: expected a comma between `owner` and `cron`"),
        ("kind INCREMENTAL_BY_TIME_RANGE", "3: INCREMENTAL_BY_TIME_RANGE needs `time_column`"),
        (
            "kind INCREMENTAL_BY_TIME_RANGE (\n time_column d,\n batch_size 0)",
            "5: batch_size: expected a whole number, at least 1",
        ),
        (
            "kind INCREMENTAL_BY_TIME_RANGE (time_column d, batch_size 1), batch_size 2",
            "3: `batch_size` is 1 in the kind and 2 outside",
        ),
        ("kind FULL (lookback 1)", "3: `lookback` is not a property of FULL"),
        ("start '2025-02-30'", "3: start: "),
        (
            "start '2025-03-02',\n  end '2025-03-01'",
            "4: the start, 2025-03-02, is not before the end, 2025-03-01\n  hint: ",
        ),
        (
            "kind INCREMENTAL_BY_TIME_RANGE (time_column dya)",
            "3: `time_column` names the column `dya`, which the model does not have\n  hint: did you mean `day`?",
        ),
        (
            "kind INCREMENTAL_BY_UNIQUE_KEY (unique_key (day, other))",
            "3: `unique_key` names the column `other`",
        ),
        ("kind FULL,\n  partitioned_by month", "4: `partitioned_by` names the column `month`"),
        ("audits (not_null(columns := (day, id)))", "3: the audit not_null names the column `id`"),
        ("cron 'often'", "3: cron: "),
        ("dialect snowflake", "3: dialect: the dialect `snowflake` is not supported"),
        (
            "audits (not_nul(columns := a))",
            "3: the audit not_nul is not defined\n  hint: did you mean `not_null`?",
        ),
        (
            "audits (not_null(column := a))",
            "3: the audit not_null has no argument `column`\n  hint: did you mean `columns`?",
        ),
        ("grants (select = ['r'])", "3: `grants` is not supported"),
        ("signals (ready())", " the signal `ready` is not defined"),
        ("owner 'x", "3: this string is never closed"),
        ("tags (a", "1: this `(` is never closed"),
    ] {
        let error = refusal(&[(
            "models/m.sql",
            &format!("MODEL (\n  name a.m,\n  {properties}\n);\nSELECT 1 AS day"),
        )]);
        assert!(error.starts_with(&format!("models/m.sql:{expected}")), "{error}");
    }
    assert!(
        refusal(&[("models/m.sql", "MODEL (name a.m)\nSELECT 1")])
            .starts_with("models/m.sql:1: expected `;`")
    );
    assert!(
        refusal(&[("models/m.sql", "MODEL (name a.m);\nSELECT 1;\nSELECT 2")])
            .starts_with("models/m.sql:3: a model can have only one")
    );
}

#[test]
fn a_cycle_is_named_unless_only_an_audit_closes_it() {
    let (b, c) = (
        ("models/b.sql", "MODEL (name x.b); SELECT * FROM x.a"),
        ("models/c.sql", "MODEL (name x.c); SELECT * FROM x.b"),
    );
    let error = refusal(&[("models/a.sql", "MODEL (name x.a); SELECT * FROM x.c"), b, c]);
    assert!(error.starts_with("models/a.sql: the models form a cycle: x.a -> x.c -> x.b -> x.a"), "{error}");
    let audited = "MODEL (name x.a, audits (z)); SELECT 1 AS n; AUDIT (name z); SELECT * FROM x.c";
    assert_eq!(keys(&load(&[("models/a.sql", audited), b, c]).unwrap()), ["x.a", "x.b", "x.c"]);
    assert!(refusal(&[b, ("models/again.sql", b.1)]).contains("two models named x.b"));
}

#[test]
fn blueprints_make_a_model_each() {
    let listed = "MODEL (name @{shop}.sales, enabled @on AND 1 = 1, blueprints ((shop := east, on := true, tax := 0.2), (shop := 'west', on := false)));
                  SELECT @tax AS tax, @BLUEPRINT_VAR('fee', 0) AS fee FROM @{shop}_raw.sales";
    let looped = "MODEL (name loop.t_@{n}, blueprints @EACH([1, 2], x -> (n := x))); SELECT @n AS n";
    let project = load(&[("models/a.sql", listed), ("models/b.sql", looped)]).unwrap();
    assert_eq!(keys(&project), ["east.sales", "loop.t_1", "loop.t_2"]);
    assert_eq!(query(&project.models[0]), r#"SELECT 0.2 AS tax, 0 AS fee FROM "east_raw".sales"#);
}

#[test]
fn defaults_apply_where_they_fit() {
    let config = "
model_naming: {infer_names: true}
ignore_patterns: ['old/*.sql']
before_all: ['CREATE SCHEMA IF NOT EXISTS log_@{this_env}']
after_all: [\"@EACH(@schemas, s -> GRANT USAGE ON SCHEMA @{s} TO r)\"]
model_defaults:
  kind: FULL
  cron: '@hourly'
  start: 2025-01-01
  partitioned_by_: [ds]
  physical_properties: {a: 1, b: x}
  audits: ['not_null(columns := id)']
";
    let project = load(&[
        ("config.yaml", config),
        ("models/old/broken.sql", "nonsense"),
        ("models/s/dated.sql", "MODEL (physical_properties (a = NONE)); SELECT 1 AS id, 2 AS ds"),
        ("models/s/star.sql", "MODEL (cron '@daily'); SELECT * FROM s.dated"),
        ("models/s/undated.sql", "MODEL (); SELECT 1 AS id"),
    ])
    .unwrap();
    let [dated, star, undated] = &project.models[..] else { panic!("{:?}", keys(&project)) };
    assert_eq!(
        (&dated.kind, dated.unit, star.unit, dated.audits.len()),
        (&Kind::Full, Unit::Hour, Unit::Day, 1)
    );
    assert_eq!(dated.physical_properties, [("b".to_owned(), "'x'".to_owned())]);
    assert_eq!([dated, star, undated].map(|model| model.partitioned_by.len()), [1, 1, 0]);

    let views =
        [TableName::new(None, "s", "a"), TableName::new(None, "t", "a"), TableName::new(None, "s", "b")];
    let hooks = |stage| {
        in_batch(Dialect::DuckDb, |context| {
            project.hooks[0].render(&mesh_project::RenderContext { stage, ..*context }, &views)
        })
        .unwrap()
    };
    assert_eq!(hooks(Stage::BeforeAll), [r#"CREATE SCHEMA IF NOT EXISTS "log_prod""#]);
    assert_eq!(
        hooks(Stage::AfterAll),
        [r#"GRANT USAGE ON SCHEMA "s" TO r"#, r#"GRANT USAGE ON SCHEMA "t" TO r"#]
    );
}

#[test]
fn external_models_and_standalone_audits_join_the_graph() {
    let listing = "
- name: '\"memory\".\"raw\".\"people\"'
  columns: {id: int, zip: text}
  audits:
    - {name: accepted_range, column: zip, min_v: \"'0'\"}
- {name: raw.elsewhere, gateway: prod}
";
    let project = load(&[
        ("external_models.yaml", listing),
        ("audits/a.sql", "AUDIT (name fresh, standalone true, cron '@hourly'); SELECT * FROM a.m"),
        ("models/m.sql", "MODEL (name a.m); SELECT @STAR(raw.people, exclude := [zip]) FROM raw.people"),
    ])
    .unwrap();
    assert_eq!(keys(&project), ["raw.people", "a.m", "fresh"]);
    assert_eq!(project.models[0].audits[0].arguments[1], ("min_v".to_owned(), "'0'".to_owned()));
    assert_eq!(project.models[1].sample_query(), Some(r#"SELECT "people"."id" AS "id" FROM raw.people"#));
    assert!(project.models[1].selects_star_from("raw.people"));
    assert_eq!((&project.models[2].kind, project.models[2].audits[0].blocking), (&Kind::Audit, false));
}

#[test]
fn selectors_follow_the_graph() {
    let project = load(&[
        ("models/a.sql", "MODEL (name x.a); SELECT 1 AS n"),
        ("models/b.sql", "MODEL (name x.b, tags (Daily)); SELECT * FROM x.a"),
        ("models/c.sql", "MODEL (name y.c); SELECT * FROM x.b"),
        ("models/d.sql", "MODEL (name y.d); SELECT * FROM x.a"),
    ])
    .unwrap();
    let select =
        |selector: &str| project.select(&[selector.to_owned()]).map(|keys| Vec::from_iter(keys).join(" "));
    for (selector, expected) in [
        ("X.B", "x.b"),
        ("+y.c", "x.a x.b y.c"),
        ("+tag:dai*+", "x.a x.b y.c"),
        ("x.a+ & ^y.*", "x.a x.b"),
        ("(y.c | x.b) & y.*", "y.c"),
    ] {
        assert_eq!(select(selector).unwrap(), expected);
    }
    assert!(select("x.e").unwrap_err().hint.unwrap().starts_with("did you mean"));
    assert!(["tag:none", "(x.a", "+", "git:main"].iter().all(|selector| select(selector).is_err()));
}

#[test]
fn a_timestamp_between_dates_gets_a_warning() {
    let warning = |filter: &str, data_type| {
        let text = format!(
            "MODEL (name a.m, kind INCREMENTAL_BY_TIME_RANGE (time_column t)); SELECT t FROM s WHERE {filter}"
        );
        Model::parse(&text, Dialect::DuckDb).unwrap().lost_day_warning(&[Column::new("t", data_type)])
    };
    assert!(warning("s.t BETWEEN @start_ds AND @end_ds", "TIMESTAMP").unwrap().contains("@start_dt"));
    assert_eq!(warning("t BETWEEN @start_ds AND @end_ds", "DATE"), None);
    assert_eq!(warning("t::DATE BETWEEN @start_ds AND @end_ds", "TIMESTAMP"), None);
    assert_eq!(warning("t BETWEEN @start_dt AND @end_dt", "TIMESTAMP"), None);
}

#[test]
fn the_starter_project_loads_for_every_engine_and_is_never_overwritten() {
    for engine in Dialect::ALL {
        let folder = tempfile::tempdir().unwrap();
        init::write(folder.path(), Starter::Example(engine)).unwrap();
        let config = config(folder.path(), &[]).unwrap();
        assert_eq!(config.connection(config.gateway()).unwrap().warehouse().dialect, engine);
        assert_eq!(config.state_connection().unwrap().is_some(), engine != Dialect::DuckDb);
        assert_eq!(
            keys(&Project::load(&config).unwrap()),
            ["shop.raw_orders", "shop.orders", "shop.customer_totals"]
        );
        assert!(init::write(folder.path(), Starter::Empty(engine)).unwrap_err().cause.contains("exists"));
    }
}
