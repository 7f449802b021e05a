use mesh_project::{Change, Kind, Project, RenderContext, Source};
use mesh_sql::Dialect;
use mesh_time::Window;

use crate::fixture::{config, folder, in_batch, load, query, refusal};

const PROJECT: &str = "name: shop\nprofile: shop\nvars: {rate: 2, utils: {rate: 3}}\n";
const PROFILE: &str = "shop: {target: dev, outputs: {dev: {type: duckdb, schema: shop}}}";

/// Later files replace earlier ones.
fn with<'a>(files: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    [&[("dbt_project.yml", PROJECT), ("profiles.yml", PROFILE), ("models/base.sql", "select 1 as id")], files]
        .concat()
}

fn project(files: &[(&str, &str)]) -> Project {
    load(&with(files)).unwrap_or_else(|error| panic!("{error}"))
}

/// What `select <jinja>` renders to, from state.
fn select(jinja: &str, macros: &str) -> String {
    let project = project(&[("models/m.sql", &format!("select {jinja}")), ("macros/m.sql", macros)]);
    query(project.get("shop.m").unwrap()).replacen("select ", "", 1)
}

#[test]
fn jinja_behaves_as_pythons_does() {
    for (jinja, expected) in [
        (
            "{% set a = [] %}{% for n in range(3) %}{% do a.append(n) %}{% endfor %}{{ a | join('+') }}",
            "0+1+2",
        ),
        (
            "{% set d = {'a': []} %}{% do d.a.extend([1]) %}{% do d.update(b=2) %}\"{{ d }}\"",
            "\"{'a': [1], 'b': 2}\"",
        ),
        (
            "{{ 'a_b'.split('_')[1].upper() }}, {{ '7'.zfill(3) }}, {{ none }}, {{ true }}",
            "B, 007, None, True",
        ),
        (
            "{{ var('rate') }}, {{ var('other', 5) }}, {{ env_var('MESH_NEVER_SET', 6) }}, {{ target.name }}",
            "2, 5, 6, dev",
        ),
        ("{{ modules.re.sub('(a+)b', '\\\\1c', 'AAB', flags=modules.re.I) }}", "AAc"),
        ("'{{ (run_started_at - modules.datetime.timedelta(days=9)).strftime('%F') }}'", "'2025-02-28'"),
        ("{{ dbt.dateadd('quarter', 1, 'd') }}", "(d + interval '3 months' * cast(1 as bigint))"),
        (
            "'{{ run_started_at.astimezone(modules.pytz.timezone('Asia/Kolkata')) }}'",
            "'2025-03-09 09:00:00+05:30'",
        ),
        ("{% raw %}'{% do x %}'{% endraw %}", "'{% do x %}'"),
    ] {
        assert_eq!(select(jinja, ""), expected);
    }
}

#[test]
fn macros_return_values_and_dispatch_by_adapter() {
    let macros = "
        {% macro pair(a, b=a * 2) %}{{ return([a, b] + varargs) }} never {% endmacro %}
        {% macro name() %}{{ return(adapter.dispatch('name')()) }}{% endmacro %}
        {% macro default__name() %}any{% endmacro %}
        {% macro duckdb__name() -%} duck {%- endmacro %}
        {% macro duckdb__type_string() %}mine{% endmacro %}
        {% macro twice() %}{{ caller() }}{{ caller() }}{% endmacro %}";
    let jinja = "{{ pair(1) | sum }}, {{ pair(1, 1, 5) | sum }}, {{ shop.name() }}, {{ dbt.hash('x') }}, {% call twice() %}a{% endcall %}";
    assert_eq!(select(jinja, macros), "3, 7, duck, md5(cast(x as mine)), aa");
}

#[test]
fn a_model_that_queries_the_engine_renders_from_state_with_its_macros() {
    let macros = "
        {% macro asked(table) %}{{ return(run_query('select 1 from ' ~ table).columns[0].values()[0] if execute) }}{% endmacro %}
        {% macro unused() %}{% endmacro %}";
    let sql = "select '{{ asked(ref('base')) }}', {{ adapter.get_columns_in_relation(ref('base')) | map(attribute='name') | join(', ') }}";
    let project = project(&[("models/m.sql", sql), ("macros/m.sql", macros)]);
    let model = project.get("shop.m").unwrap();
    assert_eq!(query(model), r#"select 'select 1 from "physical"."base"', id, name, day"#);
    assert!(!model.is_cheap_to_render() && model.parents.contains("shop.base"));
    assert!(!serde_json::to_string(model).unwrap().contains("unused"));
}

#[test]
fn settings_layer_from_folders_to_files_and_the_root_overrides_packages() {
    let root = format!(
        "{PROJECT}models:\n  shop: {{+tags: all, marts: {{+materialized: table, +schema: marts}}}}\n  utils: {{+materialized: table}}"
    );
    let project = project(&[
        ("dbt_project.yml", &root),
        ("models/marts/a.sql", "{{ config(alias='b', tags=['own']) }} select * from {{ ref('theirs') }}"),
        (
            "models/marts/a.yml",
            "models: [{name: a, description: '{{ doc(\"about\") }}', config: {tags: yaml}}]",
        ),
        ("models/docs.md", "{% docs about %}All of it.{% enddocs %}"),
        ("models/off.sql", "{{ config(enabled=false) }} select {{ var('unset') }}"),
        ("dbt_packages/utils/dbt_project.yml", "name: utils\nvars: {rate: 1}"),
        (
            "dbt_packages/utils/models/theirs.sql",
            "{{ config(materialized='view') }} select {{ var('rate') }} as r",
        ),
    ]);
    let (ours, theirs) = (project.get("shop_marts.b").unwrap(), project.get("shop.theirs").unwrap());
    assert_eq!(
        (&ours.kind, ours.tags.join(" "), ours.description.as_deref()),
        (&Kind::Full, "all yaml own".to_owned(), Some("All of it."))
    );
    assert_eq!((&theirs.kind, &*query(theirs), project.models.len()), (&Kind::Full, "select 3 as r", 3));
}

#[test]
fn is_incremental_follows_the_table() {
    let sql = "{{ config(materialized='incremental') }} select 1 {% if is_incremental() %}from {{ this }}{% endif %};";
    let project = project(&[("models/m.sql", sql)]);
    let model = project.get("shop.m").unwrap();
    let later =
        in_batch(Dialect::DuckDb, |context| model.render(&RenderContext { incremental: true, ..*context }));
    assert_eq!(later.unwrap().source, Source::Query(r#"select 1 from "physical"."this""#.to_owned()));
    assert_eq!((&*query(model), model.reads_itself), ("select 1", true));
}

#[test]
fn a_microbatch_reads_only_its_batch_of_a_parent() {
    let settings = "{{ config(materialized='incremental', incremental_strategy='microbatch', event_time='ts', begin='2025-01-01', batch_size='day') }}";
    let (parent, child) =
        (format!("{settings} select 1 as ts"), format!("{settings} select ts from {{{{ ref('a') }}}}"));
    let project = project(&[("models/a.sql", &parent), ("models/b.sql", &child)]);
    let child = project.get("shop.b").unwrap();
    assert_eq!(child.window(project.get("shop.a").unwrap()), Ok(Window::SAME));
    assert!(
        query(child).ends_with(
            "where ts >= timestamp '2025-03-01 00:00:00' and ts < timestamp '2025-03-03 00:00:00')"
        )
    );
}

#[test]
fn an_edit_is_judged_by_the_sql_that_it_renders_to() {
    let change = |old: &str, new: &str| {
        let [old, new] = [old, new].map(|sql| project(&[("models/m.sql", sql)]));
        new.get("shop.m").unwrap().change_from(old.get("shop.m").unwrap())
    };
    assert_eq!(change("select 2 as a", "{# why #}\nSELECT {{ var('rate') }} AS a"), Change::Metadata);
    assert_eq!(change("select 2 as a", "select 2 as a, 3 as b"), Change::NonBreaking);
    let branch =
        "{{ config(materialized='incremental') }} select 1 as a {% if is_incremental() %}where N{% endif %}";
    assert_eq!(change(branch, &branch.replace('N', "false")), Change::Breaking);
    let hidden = "select 1 as a {% if execute %}where {{ run_query('select N')[0][0] }}{% endif %}";
    assert_eq!(change(hidden, &hidden.replace('N', "false")), Change::Breaking);
}

#[test]
fn a_test_audits_the_last_model_that_it_reads_or_stands_alone() {
    let schema = "
sources: [{name: raw, tables: [{name: t, columns: [{name: id, tests: [not_null]}]}]}]
models:
  - name: base
    columns: [{name: id, tests: [{relationships: {to: ref('child'), field: id}}]}]
  - name: child
    columns:
      - name: id
        data_tests:
          - unique: {config: {severity: warn}}
          - not_null: {error_if: '>10'}
          - relationships: {arguments: {to: ref('base'), field: id}}";
    let project = project(&[
        ("models/child.sql", "select * from {{ ref('base') }}"),
        ("models/schema.yml", schema),
        ("tests/same.sql", "select * from {{ ref('base') }} except select * from {{ ref('child') }}"),
    ]);
    let audits = project.models.iter().flat_map(|model| {
        model.audits.iter().map(|audit| format!("{}: {} {}", model.name, audit.name, audit.blocking))
    });
    let mut audits: Vec<_> = audits.collect();
    audits.sort();
    assert_eq!(
        audits,
        [
            "not_null_t_id: not_null_t_id true",
            "relationships_base_id: relationships_base_id true",
            "shop.child: not_null_child_id true",
            "shop.child: not_null_child_id_warning false",
            "shop.child: relationships_child_id true",
            "shop.child: same true",
            "shop.child: unique_child_id false",
        ]
    );
}

#[test]
fn what_is_not_supported_is_an_error_with_its_file_and_line() {
    let macros = "{% macro fails() %}\n{{ exceptions.raise_compiler_error('no') }}{% endmacro %}{% macro loops() %}{{ loops() }}{% endmacro %}";
    let cases = [
        ("models/m.sql", "\n{{ config(materialized='external') }} select 1"),
        ("models/m.sql", "{{ config(materialized='incremental',\n incremental_strategy='mine') }} select 1"),
        ("models/m.sql", "select *\nfrom {{ ref('bsae') }}"),
        ("models/m.sql", "select\n\n{{ var('unset') }}"),
        ("models/m.sql", "select\n{{ fails() }}"),
        ("models/m.sql", "select {{ loops() }}"),
        ("models/m.sql", "select\n{% if %}"),
        ("models/m.sql", "select {{ graph.nodes }}"),
        ("models/m.sql", "select '{{ env_var('DBT_ENV_SECRET_KEY', '') }}'"),
        ("models/m.sql", "select 1 {% do adapter.drop_relation(this) %}"),
        ("models/m.py", "def model(dbt, session): ..."),
        ("models/s.yml", "models:\n  - name: base\n    versions: [{v: 1}]"),
        (
            "models/s.yml",
            "models:\n  - name: base\n    columns:\n      - name: id\n        tests:\n          - uniq",
        ),
        (
            "snapshots/s.sql",
            "{% snapshot s %}\n{{ config(unique_key='id', strategy='mine') }} select 1{% endsnapshot %}",
        ),
        ("packages.yml", "packages: [{package: dbt-labs/dbt_utils}]"),
        ("profiles.yml", "shop:\n  target: dev\n  outputs:\n    dev: {type: snowflake}"),
    ];
    insta::assert_snapshot!(cases.map(|file| refusal(&with(&[("macros/m.sql", macros), file]))).join("\n"));
}

#[test]
fn incremental_settings_neither_double_nor_erase_rows() {
    let model = |settings: &str| {
        let sql = format!("{{{{ config(materialized='incremental', {settings}) }}}} select 1 as id, 2 as n");
        project(&[("models/m.sql", &sql)]).get("shop.m").unwrap().clone()
    };
    assert_eq!(model("full_refresh=true").kind, Kind::Full);
    assert_eq!(
        model("unique_key='id, coalesce(n, 0)'").kind,
        model("unique_key=['id', 'coalesce(n, 0)']").kind
    );
    let settings =
        ["", "unique_key='id'", "disable_restatement=false, full_refresh=false", "disable_restatement=false"];
    assert_eq!(settings.map(|settings| model(settings).disable_restatement), [true, true, true, false]);
}

const CONTRACT: (&str, &str) = (
    "models/m.yml",
    "models: [{name: m, config: {contract: {enforced: true}}, columns: [{name: a, data_type: int, constraints: [{type: not_null}]}]}]",
);

#[test]
fn a_contract_checks_names_and_ignores_the_settings_of_tests() {
    assert_eq!(
        refusal(&with(&[CONTRACT, ("models/m.sql", "select 1 as a,\n2 as extra")])),
        "models/m.sql:2: the column `extra` is in the query, and not in the enforced contract"
    );
    let audits = |settings: &str| {
        let root = format!("{PROJECT}data_tests: {{{settings}}}");
        let project = project(&[CONTRACT, ("models/m.sql", "select 1 as A"), ("dbt_project.yml", &root)]);
        project.get("shop.m").unwrap().audits.clone()
    };
    let plain = audits("");
    assert!(plain[0].blocking);
    for settings in ["+severity: warn", "+enabled: false", "+where: a > 0", "+error_if: '>9'"] {
        assert_eq!(audits(settings), plain, "{settings}");
    }
}

#[test]
fn what_would_be_ignored_or_fail_late_is_reported_at_load() {
    let asks = "{% if execute %}{% set r = run_query('select adapter.x(1)') %}\n";
    let merge = "{{ config(materialized='incremental', incremental_strategy='merge', unique_key='id',";
    let microbatch = "{{ config(materialized='incremental', incremental_strategy='microbatch',";
    let macros = ("macros/m.sql", "{% macro nodes() %}\n\n{{ graph.nodes }}{% endmacro %}");
    for (start, rest, expected) in [
        (
            asks,
            "{% do adapter.drop_relation(this) %}{% endif %}",
            "models/m.sql:2: dbt's `adapter.drop_relation`",
        ),
        (asks, "{{ nodes() }}{% endif %}", "macros/m.sql:3: dbt's `graph`"),
        (merge, "merge_update_columns=['n'], merge_exclude_columns=['id']) }}", "cannot both be set"),
        (microbatch, "full_refresh=true) }}", "cannot be true on a microbatch"),
    ] {
        let error = refusal(&with(&[macros, ("models/m.sql", &format!("{start}{rest} select 1 as id"))]));
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_unit_test_that_cannot_be_read_is_refused_and_one_of_no_model_is_left_out() {
    let test = |rest: &str| format!("unit_tests:\n  - {{name: u, {rest}}}");
    for (rest, expected) in [
        ("", "the unit test u has no `expect`"),
        ("expect: {format: csv, fixture: gone}", "there is no gone.csv under tests/fixtures"),
        ("expect: {format: xml, rows: x}", "the `format` is dict, csv or sql, not `xml`"),
        (
            "expect: {}, given: [{input: base}]",
            "an `input` is a ref(...), a source(...) or `this`, not `base`",
        ),
    ] {
        let error = refusal(&with(&[("models/u.yml", &test(&format!("model: base, {rest}")))]));
        assert_eq!(error, format!("models/u.yml:2: {expected}"));
    }
    let warnings = project(&[("models/u.yml", &test("model: gone"))]).warnings;
    assert_eq!(warnings, ["models/u.yml:2: u is left out: no enabled model is named gone"]);
}

#[test]
fn a_profile_needs_its_password_only_to_connect() {
    let profile = "shop: {target: live, outputs: {live: {type: postgres, host: db, user: u, dbname: d, schema: s, threads: 7,
        port: \"{{ env_var('PORT') | as_number }}\", password: \"{{ env_var('DBT_ENV_SECRET_PASSWORD') }}\"}}}";
    let folder = folder(&with(&[("profiles.yml", profile), ("config.yaml", "")]));
    let without = config(folder.path(), &[("PORT", "5433")]).unwrap();
    assert_eq!(without.warehouse("live").unwrap().concurrent_tasks, 7);
    assert!(without.connection("live").unwrap_err().cause.contains("DBT_ENV_SECRET_PASSWORD is not set"));

    let with = config(folder.path(), &[("PORT", "5433"), ("DBT_ENV_SECRET_PASSWORD", "canary")]).unwrap();
    assert!(with.connection("live").is_ok());
    assert!(!format!("{with:?}{:?}", Project::load(&with).unwrap()).contains("canary"));
}
