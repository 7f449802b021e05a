use mesh_sql::Dialect::{DuckDb, Postgres, Spark, Trino};
use mesh_sql::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[test]
fn canonical_text_is_pinned() {
    let sql =
        "SELECT /* a */ Id::INT, 'It''s' AS \"Name\", -- b\n  1.5E3,\nFROM Shop.Orders WHERE x>=@start_ds;";
    assert_eq!(
        canonical(sql, DuckDb),
        "select id :: int , 'It''s' as \"Name\" , 1.5E3 from shop . orders where x >= @ start_ds"
    );
}

#[test]
fn statements_do_not_split_inside_strings_or_comments() {
    let script = "a ';' ; /* ; /* ; */ */ b $x$ ; $x$;\n-- only a comment\n; c";
    assert_eq!(split_statements(script, Postgres).unwrap(), ["a ';'", "/* ; /* ; */ */ b $x$ ; $x$", "c"]);
}

#[test]
fn an_unclosed_string_is_reported_at_its_line() {
    let sql = "SELECT 1,\n'oops";
    let error = tokenize(sql, Trino).unwrap_err();
    assert_eq!((error.line(sql), &*error.message), (2, "this string is never closed"));
}

#[test]
fn only_postgres_keeps_the_case_of_quoted_names() {
    assert_eq!(
        TableName::parse("Lake.\"My Shop\".Orders", Postgres).unwrap().to_string(),
        "lake.My Shop.orders"
    );
    assert_eq!(TableName::parse("`A`.B", Spark).unwrap().sql(Spark), "`a`.`b`");
    assert!(TableName::parse("a.b.c.d", DuckDb).is_err() && TableName::parse("a b", DuckDb).is_err());
}

#[test]
fn deep_nesting_is_refused_and_the_limit_fits_the_stack() {
    let nested =
        |depth| format!("SELECT * FROM {}a.b{}", "(SELECT * FROM ".repeat(depth), ") AS t".repeat(depth));
    assert!(analyze(&nested(128), DuckDb).is_ok());
    assert!(only_adds_columns(&nested(128), &nested(128), DuckDb));
    assert_eq!(
        table_references(&nested(129), DuckDb).unwrap_err().message,
        "brackets nest more than 128 deep"
    );
}

fn soup() -> impl Strategy<Value = String> {
    let words = "select from where with as on using join left lateral view union all by name group order limit qualify \
        distinct over window interval case end between and cast exclude replace values table insert into delete merge \
        pivot recursive a b t d.t 1 '2' , , . * :: -> = < : - ; (a) (1,2) () [] (select) (select*from(t)) {a:b}";
    let words: Vec<_> = words.split_whitespace().collect();
    proptest::collection::vec(proptest::sample::select(words), 0..14).prop_map(|words| words.join(" "))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn tokens_join_back_into_the_text(sql in "[a-cé1eEr.$'\"`\\\\/*\n @:>-]{0,12}") {
        for dialect in Dialect::ALL {
            if let Ok(tokens) = tokenize(&sql, dialect) {
                prop_assert_eq!(&tokens.iter().map(|token| token.text).collect::<String>(), &sql);
                prop_assert!(tokens.iter().all(|token| token.value(dialect).len() <= token.text.len()));
            }
        }
    }

    #[test]
    fn quoted_text_stays_one_token(text in "[a'\"`\\\\${}\n;-]{0,8}") {
        for dialect in Dialect::ALL {
            for quoted in [dialect.string(&text), dialect.ident(&text)] {
                let tokens = tokenize(&quoted, dialect).unwrap();
                prop_assert_eq!(tokens.iter().map(|token| token.value(dialect)).collect::<Vec<_>>(), [&*text]);
            }
        }
    }

    #[test]
    fn nonsense_never_panics(start in "(select |select * from |)", soup in soup()) {
        let sql = start + &soup;
        for dialect in [DuckDb, Spark] {
            prop_assert_eq!(&replace_tables(&sql, dialect, &|_| None).unwrap(), &sql);
            let _ = replace_tables(&sql, dialect, &|name| Some(Relation::Table(name.clone())));
            let _ = (analyze(&sql, dialect), translate(&sql, dialect, dialect), column_bounds(&sql, dialect, &|_| true, "a"));
            only_adds_columns(&sql, &sql.replacen("select", "select z,", 1), dialect);
        }
    }
}
