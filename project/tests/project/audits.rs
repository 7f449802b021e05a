use mesh_project::{Model, RenderedAudit};
use mesh_sql::Dialect;

use crate::fixture::{in_batch, load};

fn audits(model: &Model, engine: Dialect) -> Vec<RenderedAudit> {
    in_batch(engine, |context| model.render_audits(context, "batch")).unwrap()
}

#[test]
fn row_audits_give_their_condition_in_the_engines_dialect() {
    let text = r#"MODEL (name a.m, audits (
        not_null_non_blocking(columns := (a, "B c"), condition := d = 1 OR d = 2),
        match_regex_pattern_list(column := a, patterns := ['^\d']),
        unique_values(columns := a, blocking := false),
    )); SELECT * FROM t"#;
    let found = audits(&Model::parse(text, Dialect::DuckDb).unwrap(), Dialect::Spark);
    let repeated = format!("{} > 1", found[2].ranks[0].0);
    let summary: Vec<_> =
        found.iter().map(|audit| (audit.blocking, audit.row_condition.as_deref())).collect();
    assert_eq!(
        summary,
        [
            (false, Some("(`a` IS NULL OR `b c` IS NULL) AND (d = 1 OR d = 2)")),
            (true, Some(r"NOT (REGEXP_LIKE(`a`, '^\\d'))")),
            (false, Some(repeated.as_str())),
        ]
    );
}

#[test]
fn custom_audits_take_arguments_and_see_the_batch() {
    let definitions = "
        AUDIT (name above, defaults (least = 0)); @DEF(twice, @least * 2); SELECT * FROM @this_model AS t WHERE @column < @twice;
        AUDIT (name by_name); SELECT * FROM a.m;
        AUDIT (name with_history); SELECT * FROM @this_model JOIN a.m AS past USING (id) JOIN shop.other USING (id);
        AUDIT (name off, skip true); SELECT 1;";
    let model = "MODEL (name a.m, kind FULL, audits (above(column := n), above(column := n, least := 5), by_name, with_history, off)); SELECT 1";
    let project = load(&[("audits/all.sql", definitions), ("models/m.sql", model)]).unwrap();
    let queries: Vec<String> =
        audits(&project.models[0], Dialect::DuckDb).into_iter().map(|audit| audit.query).collect();
    let [default, given, by_name, with_history] = &queries[..] else { panic!("{queries:?}") };
    assert!(default.ends_with(") AS t WHERE n < 0 * 2") && given.ends_with("n < 5 * 2"), "{default}");
    assert!(queries.iter().all(|query| query.contains("FROM batch")) && !by_name.contains("physical"));
    assert!(
        with_history.contains(r#""physical"."this" AS past"#)
            && with_history.contains(r#""physical"."other""#)
    );
    assert!(project.models[0].parents.contains("shop.other"));
}
