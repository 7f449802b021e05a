//! Results whose type depends on the operands' types, such as quotients, of which DuckDB makes doubles.

use crate::Dialect;

/// A quotient has no more places than this, but on Trino. More would leave a product of two no room.
const PLACES: usize = 15;

/// A number as it is written.
#[derive(Clone, Copy)]
pub(super) struct Literal<'a>(pub &'a str);

impl Literal<'_> {
    fn precision(self) -> usize {
        self.0.trim_start_matches('0').bytes().filter(u8::is_ascii_digit).count()
    }

    /// 2 for `100` and for `100.0`.
    fn power_of_ten(self) -> Option<usize> {
        let (whole, fraction) = self.0.split_once('.').unwrap_or((self.0, ""));
        let zeros = whole.strip_prefix('1')?;
        zeros.bytes().chain(fraction.bytes()).all(|digit| digit == b'0').then_some(zeros.len())
    }
}

/// One of `cases`, with that case's own type, which CASE would unify with the others'. Each is a
/// pattern for the text `types`, and a value.
fn by_type(types: &str, cases: &[(&str, &str)], otherwise: &str) -> String {
    let (mut fields, mut choice) = (String::new(), String::new());
    for (at, (pattern, value)) in cases.iter().enumerate() {
        let holds = format!("regexp_matches({types}, '{pattern}')");
        fields += &format!("t{at} := CASE WHEN {holds} THEN {value} END, ");
        choice += &format!("WHEN {holds} THEN 't{at}' ");
    }
    format!("struct_extract(struct_pack({fields}t := {otherwise}), CASE {choice}ELSE 't' END)")
}

/// `typeof` of a bare NULL is not known while DuckDB plans, and that of a list of it is.
fn type_of(value: &str) -> String {
    format!("replace(typeof([{value}]), '[]', '')")
}

fn scale_of(value: &str) -> String {
    format!(r"CAST('0' || regexp_extract(typeof([{value}]), ',(\d+)', 1) AS INT)")
}

/// `text` as a decimal. A structure of `from_json` is the one place where a type can be computed.
fn as_decimal(text: &str, scale: &str) -> String {
    format!(r#"cast_to_type({text}, from_json('null', '"DECIMAL(38,' || ({scale}) || ')"'))"#)
}

pub(super) fn division(from: Dialect, divisor: Option<Literal>) -> String {
    let (a, b) = (scale_of("_a"), scale_of("_b"));
    let scale = match (from, divisor.and_then(Literal::power_of_ten)) {
        (Dialect::Trino, _) => format!("greatest({a}, {b})"),
        (Dialect::Spark, _) => {
            let of_type = r"CASE typeof([_b]) WHEN 'INTEGER[]' THEN 10 ELSE coalesce(TRY_CAST(regexp_extract(typeof([_b]), '\d+') AS INT), 20) END";
            let precision = divisor.map_or(of_type.into(), |divisor| divisor.precision().to_string());
            format!("least({PLACES}, greatest(6, {a} + {precision} + 1))")
        }
        (_, Some(zeros)) => format!("least({PLACES}, {a} + {zeros})"),
        (_, None) => PLACES.to_string(),
    };
    // In whole units of one more place than is kept. A double stands in for what is past 38 digits.
    let units = format!(
        "coalesce(TRY_CAST(_a || 'e' || ({scale} + 1 + {b}) AS HUGEINT) // TRY_CAST(_b || 'e' || {b} AS HUGEINT), \
         CAST(TRY_CAST(_a AS DOUBLE) / TRY_CAST(_b AS DOUBLE) * pow(10, {scale} + 1) AS HUGEINT))"
    );
    let unit = as_decimal(&format!("'1e-' || {scale}"), &scale);
    let decimal = format!("CAST(round({units}, -1) // 10 AS DECIMAL(38, 0)) * {unit}");
    let whole = "cast_to_type(TRY_CAST(_a AS HUGEINT) // TRY_CAST(_b AS HUGEINT), _a * 1)";
    let cases = [
        (r"^(\w*INT(EGER)?|DEC\S+) DEC|^DEC\S+ \w*INT(EGER)?$", &*decimal),
        (r"^\w*INT(EGER)? \w*INT(EGER)?$", whole),
    ];
    let strict = "CASE WHEN TRY_CAST(_b AS DOUBLE) = 0 AND _a IS NOT NULL THEN error('Division by zero') ELSE _a / _b END";
    let types = "replace(typeof([_a]) || ' ' || typeof([_b]), '[]', '')";
    match from {
        Dialect::Spark => by_type(types, &cases[..1], strict),
        Dialect::Trino => by_type(types, &cases, "_a / _b"),
        _ => by_type(types, &cases, strict),
    }
}

/// Of a whole call of AVG.
pub(super) fn average(from: Dialect) -> String {
    let (pattern, scale) = match from {
        Dialect::Trino => ("^DEC", scale_of("_b")),
        Dialect::Spark => ("^DEC", format!("least({PLACES}, {} + 4)", scale_of("_b"))),
        _ => ("^DEC|INT(EGER)?$", PLACES.to_string()),
    };
    let body = by_type(&type_of("_b"), &[(pattern, &as_decimal("CAST(_a AS TEXT)", &scale))], "_a");
    format!("invoke(lambda _a, _b: {body}, {{0}}, {{max}})")
}

/// What Postgres's SUM adds: of a BIGINT it is a NUMERIC. A difference of dates is no BIGINT there.
pub(super) fn summand(is_difference: bool) -> String {
    let value = if is_difference { "(_a - _b)" } else { "_a" };
    let types = format!("{} || ' ' || {}", type_of("_a"), type_of(value));
    by_type(&types, &[(r"INT(EGER)? (BIG|HUGE)INT$", &format!("TRY_CAST({value} AS DECIMAL(38, 0))"))], value)
}

/// Postgres's NUMERIC with no scale, which keeps the places of its operand.
pub(super) fn numeric() -> String {
    let scale = format!(
        "CASE WHEN regexp_matches(typeof([_a]), '^DEC|INT') THEN {} ELSE {PLACES} END",
        scale_of("_a")
    );
    as_decimal("CAST(_a AS TEXT)", &scale)
}

/// Postgres truncates a date as a timestamp with a zone.
pub(super) fn truncated_time() -> String {
    let time = by_type(&type_of("_b"), &[("^DATE$", "TRY_CAST(_b AS TIMESTAMPTZ)")], "_b");
    format!("date_trunc(_a, {time})")
}

/// A double is rounded as the digits that it prints as, so 1.005 goes up.
pub(super) fn rounding(places: &str) -> String {
    let exact = format!("round(TRY_CAST(CAST(_a AS TEXT) AS DECIMAL(38, 18)), {places})");
    let double = format!("coalesce(CAST(CAST({exact} AS TEXT) AS DOUBLE), _a)");
    by_type(&type_of("_a"), &[("DOUBLE", &double)], &format!("round(_a, {places})"))
}
