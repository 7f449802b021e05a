//! Functions whose DuckDB SQL follows from their name alone. A new one is a line in `FUNCTIONS`.

use crate::Dialect::{self, Postgres, Spark, Trino};

/// The dialects, the names, the number of arguments and the template.
type Function = (&'static [Dialect], &'static str, usize, &'static str);

pub(super) fn template(from: Dialect, name: &str, arguments: usize) -> Option<&'static str> {
    let is_it = |(dialects, names, count, _): &&Function| {
        dialects.contains(&from) && *count == arguments && names.split(' ').any(|known| known == name)
    };
    FUNCTIONS.iter().find(is_it).map(|(.., template)| *template)
}

#[rustfmt::skip]
const FUNCTIONS: &[Function] = &[
    // Numbers
    (&[Postgres], "div", 2, "CAST(trunc({0} // {1}) AS DECIMAL(38, 0))"),
    (&[Postgres], "round", 1, "CASE WHEN typeof(_a) IN ('DOUBLE', 'FLOAT') THEN cast_to_type(round_even(CAST(_a AS DOUBLE), 0), round(_a)) ELSE round(_a) END"),
    (&[Postgres], "sqrt", 1, "CASE WHEN _a < 0 THEN error('No square root of ' || _a) ELSE sqrt(_a) END"),
    (&[Postgres], "ln", 1, "CASE WHEN _a <= 0 THEN error('No logarithm of ' || _a) ELSE ln(_a) END"),
    (&[Postgres], "log log10", 1, "CASE WHEN _a <= 0 THEN error('No logarithm of ' || _a) ELSE log10(_a) END"),
    (&[Postgres], "power pow", 2, "CASE WHEN _a < 0 AND _b <> trunc(_b) THEN error('No such power of ' || _a) ELSE pow(_a, _b) END"),
    (&[Spark], "ln log", 1, "ln(CASE WHEN _a > 0 THEN _a END)"),
    (&[Spark], "log10", 1, "log10(CASE WHEN _a > 0 THEN _a END)"),
    (&[Spark], "log2", 1, "log2(CASE WHEN _a > 0 THEN _a END)"),
    (&[Spark], "pmod", 2, "CASE WHEN _a % _b < 0 THEN (_a % _b + _b) % _b ELSE _a % _b END"),
    (&[Spark], "bround", 1, "round_even({0}, 0)"),
    (&[Spark], "bround", 2, "round_even({0}, {1})"),
    // Text
    (&[Postgres], "length char_length", 1, "CAST(length({0}) AS INTEGER)"),
    (&[Postgres], "substr substring", 2, "substr(_a, CASE WHEN _b < 1 THEN 1 ELSE _b END)"),
    (&[Postgres], "substr substring", 3, "CASE WHEN _b < 1 THEN substr(_a, 1, CASE WHEN _b + _c < 1 THEN 0 ELSE _b + _c - 1 END) ELSE substr(_a, _b, _c) END"),
    (&[Trino], "substr substring", 2, "substr(_a, CASE WHEN _b = 0 OR -_b > length(_a) THEN length(_a) + 1 ELSE _b END)"),
    (&[Trino], "substr substring", 3, "substr(_a, _b, CASE WHEN _b = 0 OR -_b > length(_a) OR _c < 0 THEN 0 ELSE _c END)"),
    (&[Spark], "substr substring", 2, "substr(_a, CASE WHEN _b = 0 OR -_b > length(_a) THEN 1 ELSE _b END)"),
    (&[Spark], "substr substring", 3, "CASE WHEN -_b > length(_a) THEN substr(_a, 1, greatest(_b + _c + length(_a), _c * 0)) \
        ELSE substr(_a, CASE WHEN _b = 0 THEN 1 ELSE _b END, greatest(_c, _c * 0)) END"),
    (&[Spark], "left", 2, "left(_a, greatest(_b, _b * 0))"),
    (&[Spark], "right", 2, "right(_a, greatest(_b, _b * 0))"),
    (&[Postgres], "btrim", 2, "trim({0}, {1})"),
    (&[Trino], "replace", 3, "CASE WHEN _b = '' THEN _c || regexp_replace(_a, '(?s).', '\\0' || _c, 'g') ELSE replace(_a, _b, _c) END"),
    (&[Trino], "lpad", 3, "CASE WHEN _b < 0 THEN error('No text has the length ' || _b) ELSE lpad(_a, CAST(_b AS INT), _c) END"),
    (&[Trino], "rpad", 3, "CASE WHEN _b < 0 THEN error('No text has the length ' || _b) ELSE rpad(_a, CAST(_b AS INT), _c) END"),
    (&[Spark], "lpad", 2, "lpad({0}, {1}, ' ')"),
    (&[Spark], "rpad", 2, "rpad({0}, {1}, ' ')"),
    (&[Spark], "regexp_extract_all", 2, "regexp_extract_all({0}, {1}, 1)"),
    (&[Spark], "isnull", 1, "{0} IS NULL"),
    (&[Spark], "isnotnull", 1, "{0} IS NOT NULL"),
    (&[Spark], "ltrim", 2, "ltrim({1}, {0})"),
    (&[Spark], "rtrim", 2, "rtrim({1}, {0})"),
    (&[Spark], "upper ucase", 1, "upper(replace({0}, 'ß', 'SS'))"),
    (&[Spark], "lower lcase", 1, "lower(replace({0}, 'İ', 'i' || chr(775)))"),
    (&[Postgres, Trino], "upper", 1, "replace(upper({0}), 'ẞ', 'ß')"),
    (&[Trino], "split_part", 3, "CASE WHEN _c < 1 THEN error('The index of a part starts at 1') ELSE string_split(_a, _b)[_c] END"),
    (&[Spark], "substring_index", 3, "array_to_string(CASE WHEN _c < 0 THEN string_split(_a, _b)[_c:] ELSE string_split(_a, _b)[:_c] END, {1})"),
    (&[Spark], "get_json_object", 2, "CASE WHEN json_valid(_a) THEN _a ->> _b END"),
    (&[Trino], "json_extract_scalar", 2, "CASE WHEN json_valid(_a) THEN CASE WHEN json_type(_a, _b) NOT IN ('ARRAY', 'OBJECT') THEN _a ->> _b END END"),
    (&[Trino], "json_parse", 1, "CAST({0} AS JSON)"),
    (&[Trino], "to_hex", 1, "hex({0})"),
    (&[Trino], "md5", 1, "unhex(md5({0}))"),
    (&[Trino], "sha1", 1, "unhex(sha1({0}))"),
    (&[Trino], "sha256", 1, "unhex(sha256({0}))"),
    // Dates
    (&[Spark], "dayofweek", 1, "dayofweek(CAST({0} AS DATE)) + 1"),
    (&[Spark], "weekday", 1, "isodow(CAST({0} AS DATE)) - 1"),
    (&[Spark], "unix_timestamp to_unix_timestamp", 1, "CAST(floor(epoch(CAST({0} AS TIMESTAMPTZ))) AS BIGINT)"),
    (&[Spark], "trunc", 2, "CAST(date_trunc(CASE lower(_b) WHEN 'mm' THEN 'month' WHEN 'yyyy' THEN 'year' WHEN 'yy' THEN 'year' ELSE _b END, CAST(_a AS DATE)) AS DATE)"),
    (&[Spark], "months_between", 2, "invoke(lambda _a, _b: round(date_diff('month', _b, _a) + CASE \
        WHEN day(_a) = day(_b) OR (day(_a) = day(last_day(_a)) AND day(_b) = day(last_day(_b))) THEN 0 \
        ELSE (floor(epoch(_a - date_trunc('month', _a))) - floor(epoch(_b - date_trunc('month', _b)))) / (31 * 86400) END, 8), \
        CAST({0} AS TIMESTAMP), CAST({1} AS TIMESTAMP))"),
    (&[Spark], "date_add dateadd", 2, "CAST({0} AS DATE) + CAST({1} AS INTEGER)"),
    (&[Spark], "date_sub", 2, "CAST({0} AS DATE) - CAST({1} AS INTEGER)"),
    (&[Spark], "add_months", 2, "CAST(CAST({0} AS DATE) + to_months(CAST({1} AS INTEGER)) AS DATE)"),
    (&[Spark], "from_utc_timestamp", 2, "CAST(timezone({1}, CAST({0} AS TIMESTAMPTZ)) AS TIMESTAMPTZ)"),
    (&[Spark], "to_utc_timestamp", 2, "timezone({1}, CAST({0} AS TIMESTAMP))"),
    (&[Trino], "millisecond", 1, "millisecond({0}) % 1000"),
    (&[Trino], "year_of_week yow", 1, "isoyear({0})"),
    (&[Trino], "dow", 1, "isodow({0})"),
    (&[Trino], "date_add", 3, "cast_to_type(_c + CAST('1 ' || _a AS INTERVAL) * _b, _c)"),
    (&[Trino], "date_trunc", 2, "cast_to_type(date_trunc({0}, {1}), {1})"),
    (&[Trino], "date_diff", 3, "date_sub({0}, {1}, {2})"),
    // Arrays and maps
    (&[Postgres], "array_length", 2, "nullif(array_length({0}, {1}), 0)"),
    (&[Postgres], "jsonb_array_length", 1, "json_array_length({0})"),
    (&[Trino], "array_max", 1, "CASE WHEN list_count(_a) = len(_a) THEN list_max(_a) END"),
    (&[Trino], "array_min", 1, "CASE WHEN list_count(_a) = len(_a) THEN list_min(_a) END"),
    (&[Spark], "sort_array", 1, "list_sort({0}, 'ASC', 'NULLS FIRST')"),
    (&[Trino], "element_at", 2, "{0}[{1}]"),
    (&[Spark], "try_element_at", 2, "{0}[{1}]"),
    (&[Spark], "element_at", 2, "CASE WHEN typeof(_a) LIKE '%]' AND abs(TRY_CAST(_b AS BIGINT)) NOT BETWEEN 1 AND len(TRY_CAST(_a AS TEXT[])) \
        THEN error('The index ' || _b || ' is outside the array') ELSE _a[_b] END"),
    (&[Spark, Trino], "array_join", 2, "array_to_string({0}, {1})"),
    (&[Spark, Trino], "array_position", 2, "CASE WHEN _a IS NOT NULL AND _b IS NOT NULL THEN coalesce(list_position(_a, _b), 0) END"),
    (&[Spark, Trino], "array_distinct", 1, "list_filter(_a, lambda _x, _i: list_position(_a, _x) = _i)"),
    (&[Spark, Trino], "array_contains contains", 2, "CASE WHEN contains(_a, _b) THEN TRUE \
        WHEN typeof(_a) NOT LIKE '%]' OR list_count(TRY_CAST(_a AS TEXT[])) = len(_a) THEN contains(_a, _b) END"),
    (&[Spark, Trino], "array_remove", 2, "CASE WHEN _b IS NOT NULL THEN list_filter(_a, lambda _x: _x IS DISTINCT FROM _b) END"),
    (&[Spark, Trino], "array_intersect", 2, "CASE WHEN _b IS NOT NULL THEN list_filter(_a, lambda _x, _i: list_position(_a, _x) = _i AND list_position(_b, _x) IS NOT NULL) END"),
    (&[Spark, Trino], "slice", 3, "_a[_b:][:_c]"),
    (&[Spark, Trino], "sequence", 2, "generate_series(_a, _b, CASE WHEN _a > _b THEN -1 ELSE 1 END)"),
    (&[Spark, Trino], "sequence", 3, "list_filter(list_transform(generate_series(_a, _b, _c), lambda _x, _i: cast_to_type(_a + _c * (_i - 1), _a)), \
        lambda _x: _x BETWEEN least(_a, _b) AND greatest(_a, _b))"),
];
