use mesh_project::Model;
use mesh_project::format::format;
use mesh_sql::{Dialect, TokenKind, tokenize};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const UNTIDY: &str = "-- Orders
MODEL(name shop.m,kind incremental_by_time_range(time_column id,lookback 2 -- late rows
),tags(a,b),audits(not_null(columns:=(id,n))));
@DEF(n,2);create table if not exists log(n int);
with a as(select id,x.end from shop.raw x where d between @start_ds and @end_ds and l@>m)
select id, -- The key
/* above */ @EACH([1,2],x->x as c_@{x}_y), count(*)filter(where id>1)as n,
case when aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa=1 then 'one' when bbbbbbbbbbbbbbbbbbbbbbbb=2 then 'two' else 'x' end as word
from a left join b on a.id=b.id and left(b.s,1)='x'
-- only some
where id in(select 1)or id is distinct from 2 group by 1,2 order by id desc limit 5;
JINJA_STATEMENT_BEGIN;  {{ 'kept   as is' }} JINJA_END;
";

const TIDY: &str = "-- Orders
MODEL (
  name shop.m,
  kind incremental_by_time_range (
    time_column id,
    lookback 2 -- late rows
  ),
  tags (a, b),
  audits (
    not_null(columns := (id, n))
  )
);

@DEF(n, 2);

create table if not exists log(n int);

WITH a AS (
  SELECT
    id,
    x.end
  FROM shop.raw x
  WHERE
    d BETWEEN @start_ds AND @end_ds
    AND l@>m
)
SELECT
  id, -- The key
  /* above */
  @EACH([1, 2], x->x as c_@{x}_y),
  count(*) filter(WHERE id > 1) AS n,
  CASE
    WHEN aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa = 1 THEN 'one'
    WHEN bbbbbbbbbbbbbbbbbbbbbbbb = 2 THEN 'two'
    ELSE 'x'
  END AS word
FROM a
LEFT JOIN b
  ON a.id = b.id
  AND LEFT(b.s, 1) = 'x'
-- only some
WHERE
  id IN (
    SELECT
      1
  )
  OR id IS DISTINCT FROM 2
GROUP BY
  1,
  2
ORDER BY
  id DESC
LIMIT 5;

JINJA_STATEMENT_BEGIN;  {{ 'kept   as is' }} JINJA_END;
";

#[test]
fn lays_out_a_file() {
    assert_eq!(format(UNTIDY, Dialect::DuckDb).unwrap(), TIDY);
    let [before, after] = [UNTIDY, TIDY].map(|text| Model::parse(text, Dialect::DuckDb).unwrap());
    assert_eq!((before.data_hash(), before.metadata_hash()), (after.data_hash(), after.metadata_hash()));
}

const FRAGMENTS: [&str; 44] = [
    "select ",
    "from ",
    "where ",
    "and ",
    "between ",
    "left ",
    "join ",
    "on ",
    "group by ",
    "union ",
    "with ",
    "as ",
    "case ",
    "when ",
    "end ",
    "distinct ",
    "(",
    "(",
    ")",
    ")",
    "[1]",
    ",",
    ",",
    ";",
    " ",
    "\n",
    "-- c\n",
    "/* d */",
    "a",
    "b ",
    ".",
    "1",
    "'s'",
    "=",
    "+",
    "-",
    "<",
    "*",
    "@",
    "@x",
    "@{x}",
    "@WHERE(",
    "a_very_long_name_that_fills_half_of_a_line ",
    "MODEL (",
];

#[test]
fn a_string_that_continues_on_the_next_line_stays_there() {
    let formatted = format("MODEL (name a.m);\nselect 'x'\n'y' as s", Dialect::Postgres).unwrap();
    assert!(formatted.ends_with("SELECT\n  'x'\n  'y' AS s\n"), "{formatted}");
}

fn comments(text: &str) -> Vec<&str> {
    let tokens = tokenize(text, Dialect::DuckDb).unwrap();
    tokens
        .iter()
        .filter(|token| token.kind == TokenKind::Comment)
        .map(|token| token.text.trim_end())
        .collect()
}

proptest! {
    // Set PROPTEST_CASES for a longer run.
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn formatting_keeps_comments_and_hashes_and_is_idempotent(parts in prop::collection::vec(prop::sample::select(&FRAGMENTS[..]), 0..24)) {
        let body = parts.concat();
        let closers = ")".repeat(body.matches('(').count().saturating_sub(body.matches(')').count()));
        let text = format!("MODEL (name a.m); @DEF(x, 1); select {body}{closers}");
        if let Ok(once) = format(&text, Dialect::DuckDb) {
            prop_assert_eq!(&format(&once, Dialect::DuckDb).unwrap(), &once);
            prop_assert_eq!(comments(&once), comments(&text));
            if let Ok(model) = Model::parse(&text, Dialect::DuckDb) {
                let after = Model::parse(&once, Dialect::DuckDb).unwrap();
                let sample = |model: &Model| mesh_sql::canonical(model.sample_query().unwrap(), Dialect::DuckDb);
                prop_assert_eq!((after.data_hash(), sample(&after)), (model.data_hash(), sample(&model)));
            }
        }
    }
}
