use mesh_connection::Connection;
use mesh_project::{Config, Project};
use mesh_sql::{Dialect, TableName};

use crate::fixture::{config, folder, refusal};

const GATEWAYS: &str = r#"
gateways:
  Local:
    connection: {type: duckdb, database: dev.db, pre_ping: true}
    variables: {size: 2}
  prod:
    connection:
      type: postgres
      host: "{{ env_var('HOST', 'localhost') }}"
      port: {{ env_var('PORT', 5432) }}
      user: u
      password: {{ env_var('PASSWORD') }}
      database: d
  cloud:
    connection: {type: snowflake, account: "{{ env_var('ACCOUNT') }}"}
variables: {size: 1, key: "{{ env_var('KEY') }}"}
linter: {enabled: true}
"#;

fn password(config: &Config) -> String {
    let Connection::Postgres(settings) = config.connection("prod").unwrap() else { panic!() };
    settings.password.unwrap().expose().to_owned()
}

#[test]
fn an_unset_variable_is_an_error_only_where_it_is_used() {
    let folder =
        folder(&[("config.yaml", GATEWAYS), ("models/m.sql", "MODEL (name a.m); SELECT @size AS n")]);
    let config = config(folder.path(), &[]).unwrap();
    assert_eq!((config.gateway(), config.warehouse("prod").unwrap().dialect), ("local", Dialect::Postgres));
    assert_eq!(config.no_effect, ["gateways.local.connection.pre_ping", "linter"]);
    assert_eq!(Project::load(&config).unwrap().models[0].sample_query(), Some("SELECT 2 AS n"));

    let error = config.connection("prod").unwrap_err();
    assert_eq!((error.line, error.cause.contains("PASSWORD is not set")), (Some(12), true));
    assert!(config.warehouse("cloud").unwrap_err().to_string().contains("duckdb, postgres, trino and spark"));
    assert!(
        refusal(&[("config.yaml", GATEWAYS), ("models/m.sql", "MODEL (name a.m); SELECT @key")])
            .contains("KEY is not set")
    );
}

#[test]
fn a_password_stays_text_and_never_prints() {
    let folder = folder(&[("config.yaml", GATEWAYS)]);
    for secret in ["a: \"b\" #c\\n'", "007", "1e3", "null", "[x", "12345"] {
        let config = config(folder.path(), &[("PASSWORD", secret)]).unwrap();
        assert_eq!(password(&config), secret);
    }
    assert!(!format!("{:?}", config(folder.path(), &[("PASSWORD", "canary")]).unwrap()).contains("canary"));
    assert!(!refusal(&[("config.yaml", "gateways:\n  a: {password: canary, [\n")]).contains("canary"));
}

#[test]
fn the_environment_overrides_the_file() {
    let folder = folder(&[("config.yaml", GATEWAYS), (".env", "# local\nexport PASSWORD='from file'\n")]);
    assert_eq!(password(&config(folder.path(), &[]).unwrap()), "from file");
    let overrides =
        [("SQLMESH__DEFAULT_GATEWAY", "prod"), ("SQLMESH__GATEWAYS__PROD__CONNECTION__PASSWORD", "p")];
    let config = config(folder.path(), &overrides).unwrap();
    assert_eq!((config.gateway(), password(&config).as_str()), ("prod", "p"));
}

#[test]
fn the_ci_connection_applies_to_ci_alone() {
    let folder = folder(&[("config.yaml", GATEWAYS)]);
    let environment =
        [("SQLMESH__DEFAULT_GATEWAY", "prod"), ("SQLMESH_CI_CONNECTION", r#"{"type": "duckdb"}"#)];
    let engine = |name| {
        config(folder.path(), &environment)
            .unwrap()
            .for_environment(name)
            .unwrap()
            .warehouse("prod")
            .unwrap()
            .dialect
    };
    assert_eq!((engine("ci"), engine("dev")), (Dialect::DuckDb, Dialect::Postgres));
}

#[test]
fn wrong_settings_are_refused_with_their_line() {
    for (text, expected) in [
        (
            "project: a\nmodel_default: {}",
            "2: there is no setting `model_default`\n  hint: did you mean `model_defaults`?",
        ),
        (
            "model_defaults:\n  dialect: duckdb\n  strat: 2025-01-01",
            "3: there is no setting `model_defaults.strat`",
        ),
        ("model_defaults:\n  start: someday", "2: "),
        (
            "gateway_managed_virtual_layer: true",
            "1: the setting `gateway_managed_virtual_layer` is not supported",
        ),
        (
            "gateways:\n  local: {}\ndefault_gateway: locl",
            "1: there is no gateway `locl`\n  hint: did you mean `local`?",
        ),
        ("plan:\n  auto_apply: maybe", "2: `plan.auto_apply` must be true or false"),
        ("snapshot_ttl: 1 week ago", "1: `1 week ago` lies in the past"),
        ("a: 1\na: 2", "2: this is not valid YAML"),
    ] {
        let error = refusal(&[("config.yaml", text)]);
        assert!(error.starts_with(&format!("config.yaml:{expected}")), "{error}");
    }
}

#[test]
fn naming_settings_shape_tables_and_views() {
    let model = TableName::new(None, "shop", "orders");
    let names = |text: &str| {
        let config = config(folder(&[("config.yaml", text)]).path(), &[]).unwrap();
        format!(
            "{} {} {}",
            config.naming.table(&model, "7", true),
            config.naming.view(&model, "prod"),
            config.naming.view(&model, "dev")
        )
    };
    assert_eq!(names(""), "sqlmesh__shop.shop__orders__7__dev shop.orders shop__dev.orders");
    assert_eq!(
        names(
            "physical_schema_mapping: {'^sh': hidden}\nphysical_table_naming_convention: table_only\nenvironment_suffix_target: table"
        ),
        "hidden.orders__7__dev shop.orders shop.orders__dev"
    );
    assert!(names("environment_suffix_target: catalog").ends_with(" memory__dev.shop.orders"));
}

#[test]
fn long_names_keep_their_versions_apart_on_postgres() {
    let config =
        config(folder(&[("config.yaml", GATEWAYS)]).path(), &[("SQLMESH__DEFAULT_GATEWAY", "prod")]).unwrap();
    let [one, two] = ["1", "2"]
        .map(|version| config.naming.table(&TableName::new(None, "s", &"n".repeat(70)), version, true).name);
    assert!(one != two && one.len() == 63);

    let view = |name: &str, environment| {
        let model =
            mesh_project::Model::parse(&format!("MODEL (name {name}); SELECT 1"), Dialect::Postgres).unwrap();
        config.naming.check_view(&model, environment).is_ok()
    };
    let long = "n".repeat(60);
    assert!(view(&format!("{long}.m"), "prod") && !view(&format!("{long}.m"), "dev"));
    assert!(!view(&format!("s.{long}_long"), "prod"));
}

#[test]
fn several_projects_share_one_graph_and_keep_their_own_variables() {
    let first = folder(&[
        ("config.yaml", "project: one\nvariables: {v: 1}"),
        ("models/a.sql", "MODEL (name x.z); SELECT @v AS v"),
    ]);
    let second = folder(&[
        ("config.yaml", "project: two\nvariables: {v: 2}"),
        ("models/a.sql", "MODEL (name x.a); SELECT @v FROM x.z"),
    ]);
    let config =
        Config::load_with(&[second.path().into(), first.path().into()], None, &Default::default()).unwrap();
    let project = Project::load(&config).unwrap();
    let found: Vec<_> =
        project.models.iter().map(|model| (model.project.as_str(), model.sample_query().unwrap())).collect();
    assert_eq!(found, [("one", "SELECT 1 AS v"), ("two", "SELECT 2 FROM x.z")]);
}
