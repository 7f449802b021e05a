//! The built-in audits, written straight in the engine's dialect. A new one is an entry in `BUILT_IN`.

use mesh_sql::Dialect;

use crate::syntax;

pub(super) struct BuiltIn {
    pub name: &'static str,
    pub required: &'static [&'static str],
    /// Every audit also takes `condition`, which limits the rows that it looks at.
    pub optional: &'static [&'static str],
    pub check: fn(&Arguments) -> Check,
}

pub(super) enum Check {
    /// A condition that failing rows meet.
    Rows(String),
    /// A query, for an audit that fails each further row with the same value of one of these.
    Repeats(String, Vec<String>),
    Query(String),
}

/// Each value is a list of SQL expressions, most often of one.
pub(super) struct Arguments {
    pub values: Vec<(String, Vec<String>)>,
    pub engine: Dialect,
    /// The query of the audited rows.
    pub rows: String,
}

const BOUNDS: &[&str] = &["min_v", "max_v", "inclusive"];
const UUID: &str = "^[0-9a-f]{8}-[0-9a-f]{4}-[1-5][0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$";
const URL: &str = r"^(https?|ftp)://[^\s/$.?#].[^\s]*$";
const EMAIL: &str = r"^[a-zA-Z0-9_.+-]+@[a-zA-Z0-9-]+\.[a-zA-Z0-9.-]+$";
const HTTP_METHODS: &str = "'CONNECT', 'DELETE', 'GET', 'HEAD', 'OPTIONS', 'PATCH', 'POST', 'PUT', 'TRACE'";

const fn audit(
    name: &'static str,
    required: &'static [&'static str],
    check: fn(&Arguments) -> Check,
) -> BuiltIn {
    BuiltIn { name, required, optional: &[], check }
}

const fn with(optional: &'static [&'static str], audit: BuiltIn) -> BuiltIn {
    BuiltIn { optional, ..audit }
}

pub(super) const BUILT_IN: [BuiltIn; 29] = [
    audit("not_null", &["columns"], |a| {
        Check::Rows(a.each("columns", " OR ", |column| format!("{column} IS NULL")))
    }),
    audit("forall", &["criteria"], |a| {
        Check::Rows(a.each("criteria", " OR ", |holds| format!("NOT {holds}")))
    }),
    audit("accepted_values", &["column", "is_in"], |a| {
        Check::Rows(format!("{} NOT IN ({})", a.column(), a.list("is_in")))
    }),
    audit("not_accepted_values", &["column", "is_in"], |a| {
        Check::Rows(format!("{} IN ({})", a.column(), a.list("is_in")))
    }),
    audit("not_empty_string", &["column"], |a| Check::Rows(format!("{} = ''", a.column()))),
    audit("string_length_equal", &["column", "v"], |a| {
        Check::Rows(format!("LENGTH({}) <> {}", a.column(), a.one("v")))
    }),
    with(BOUNDS, audit("accepted_range", &["column"], |a| Check::Rows(a.out_of_bounds(&a.column())))),
    with(
        BOUNDS,
        audit("string_length_between", &["column"], |a| {
            Check::Rows(a.out_of_bounds(&format!("LENGTH({})", a.column())))
        }),
    ),
    audit("valid_uuid", &["column"], |a| a.mismatch(&format!("LOWER({})", a.as_text()), UUID)),
    audit("valid_url", &["column"], |a| a.mismatch(&a.column(), URL)),
    audit("valid_email", &["column"], |a| a.mismatch(&a.column(), EMAIL)),
    audit("valid_http_method", &["column"], |a| {
        Check::Rows(format!("{} NOT IN ({HTTP_METHODS})", a.column()))
    }),
    audit("match_regex_pattern_list", &["column", "patterns"], |a| {
        Check::Rows(format!("NOT ({})", a.matches_a_regex()))
    }),
    audit("not_match_regex_pattern_list", &["column", "patterns"], |a| Check::Rows(a.matches_a_regex())),
    audit("match_like_pattern_list", &["column", "patterns"], |a| {
        Check::Rows(format!("NOT ({})", a.is_like_a_pattern()))
    }),
    audit("not_match_like_pattern_list", &["column", "patterns"], |a| Check::Rows(a.is_like_a_pattern())),
    audit("number_of_rows", &["threshold"], |a| {
        a.measure("COUNT(*)", &format!("found <= {}", a.one("threshold")))
    }),
    audit("at_least_one", &["column"], |a| {
        a.measure(&format!("COUNT({})", a.column()), "found = 0 AND total > 0")
    }),
    audit("not_constant", &["column"], |a| {
        a.measure(&format!("COUNT(DISTINCT {})", a.column()), "found <= 1")
    }),
    audit("not_null_proportion", &["column", "threshold"], |a| {
        a.measure(&format!("COUNT({})", a.column()), &format!("found <= total * {}", a.one("threshold")))
    }),
    with(
        BOUNDS,
        audit("mean_in_range", &["column"], |a| {
            a.measure(&format!("AVG({})", a.column()), &a.out_of_bounds("found"))
        }),
    ),
    with(
        BOUNDS,
        audit("stddev_in_range", &["column"], |a| {
            a.measure(&format!("STDDEV({})", a.column()), &a.out_of_bounds("found"))
        }),
    ),
    audit("unique_values", &["columns"], unique_values),
    audit("unique_combination_of_columns", &["columns"], |a| {
        let columns = a.list("columns");
        Check::Query(format!(
            "SELECT {columns}, COUNT(*) AS copies FROM {} GROUP BY {columns} HAVING COUNT(*) > 1",
            a.source()
        ))
    }),
    with(&["interval"], audit("sequential_values", &["column"], sequential_values)),
    with(
        &["partition_clause"],
        audit("mutually_exclusive_ranges", &["lower_bound_column", "upper_bound_column"], exclusive_ranges),
    ),
    audit("z_score", &["column", "threshold"], z_score),
    with(
        &["source_column", "column"],
        audit("kl_divergence", &["target_column", "threshold"], kl_divergence),
    ),
    with(&["dependent"], audit("chi_square", &["column_a", "column_b", "critical_value"], chi_square)),
];

impl Arguments {
    fn get(&self, name: &str) -> Option<&[String]> {
        self.values.iter().find(|(known, _)| known == name).map(|(_, items)| &items[..])
    }

    fn list(&self, name: &str) -> String {
        self.get(name).map_or("NULL".into(), |items| items.join(", "))
    }

    fn one(&self, name: &str) -> String {
        syntax::operand(&self.list(name), self.engine)
    }

    fn column(&self) -> String {
        self.one("column")
    }

    fn is_off(&self, name: &str) -> bool {
        self.list(name).eq_ignore_ascii_case("false")
    }

    fn each(&self, name: &str, connector: &str, form: impl Fn(&str) -> String) -> String {
        let items =
            self.get(name).unwrap_or_default().iter().map(|item| form(&syntax::operand(item, self.engine)));
        items.collect::<Vec<_>>().join(connector)
    }

    /// `fails`, within the audit's `condition`.
    pub fn limited(&self, fails: &str) -> String {
        self.get("condition").map_or(fails.to_owned(), |_| format!("({fails}) AND {}", self.one("condition")))
    }

    /// The rows to look at, to follow FROM.
    fn source(&self) -> String {
        let filter = self.get("condition").map(|_| format!(" WHERE {}", self.list("condition")));
        format!("({}{}) AS audited", self.rows, filter.unwrap_or_default())
    }

    /// One aggregate as `found`, beside the number of rows as `total`.
    fn measure(&self, aggregate: &str, fails: &str) -> Check {
        let measured = format!("SELECT {aggregate} AS found, COUNT(*) AS total FROM {}", self.source());
        Check::Query(format!("SELECT * FROM ({measured}) AS measured WHERE {fails}"))
    }

    /// With no bound at all, everything fails: such an audit is a mistake.
    fn out_of_bounds(&self, value: &str) -> String {
        let equal = if self.is_off("inclusive") { "=" } else { "" };
        let sides =
            [("min_v", "<"), ("max_v", ">")].into_iter().filter(|(bound, _)| self.get(bound).is_some());
        let sides: Vec<String> =
            sides.map(|(bound, sign)| format!("{value} {sign}{equal} {}", self.one(bound))).collect();
        if sides.is_empty() { "TRUE".into() } else { sides.join(" OR ") }
    }

    fn as_text(&self) -> String {
        format!("CAST({} AS {})", self.column(), self.engine.text_type())
    }

    fn finds(&self, value: &str, pattern: &str) -> String {
        match self.engine {
            Dialect::DuckDb => format!("REGEXP_MATCHES({value}, {pattern})"),
            Dialect::Postgres => format!("({value} ~ {pattern})"),
            Dialect::Trino | Dialect::Spark => format!("REGEXP_LIKE({value}, {pattern})"),
        }
    }

    fn mismatch(&self, value: &str, pattern: &str) -> Check {
        Check::Rows(format!("NOT {}", self.finds(value, &self.engine.string(pattern))))
    }

    fn matches_a_regex(&self) -> String {
        self.each("patterns", " OR ", |pattern| self.finds(&self.column(), pattern))
    }

    fn is_like_a_pattern(&self) -> String {
        self.each("patterns", " OR ", |pattern| format!("{} LIKE {pattern}", self.column()))
    }
}

/// Every row but the first that has a value in any one of the columns.
fn unique_values(arguments: &Arguments) -> Check {
    let columns = arguments.get("columns").unwrap_or_default().iter().zip(1..);
    let (ranks, repeats): (Vec<_>, Vec<_>) = columns
        .map(|(column, n)| {
            (
                format!("ROW_NUMBER() OVER (PARTITION BY {column} ORDER BY {column}) AS occurrence_{n}"),
                format!("occurrence_{n} > 1"),
            )
        })
        .unzip();
    let ranked =
        format!("SELECT {}, {} FROM {}", arguments.list("columns"), ranks.join(", "), arguments.source());
    let query = format!("SELECT * FROM ({ranked}) AS ranked WHERE {}", repeats.join(" OR "));
    match arguments.get("columns").filter(|_| arguments.get("condition").is_none()) {
        Some(columns) => Check::Repeats(query, columns.to_vec()),
        None => Check::Query(query),
    }
}

fn sequential_values(arguments: &Arguments) -> Check {
    let (column, source) = (arguments.column(), arguments.source());
    let step = arguments.get("interval").map_or("1".into(), |_| arguments.one("interval"));
    let pairs = format!(
        "SELECT {column} AS found, LAG({column}) OVER (ORDER BY {column}) AS found_before FROM {source}"
    );
    Check::Query(format!("SELECT * FROM ({pairs}) AS pairs WHERE found <> found_before + {step}"))
}

fn exclusive_ranges(arguments: &Arguments) -> Check {
    let (low, high) = (arguments.one("lower_bound_column"), arguments.one("upper_bound_column"));
    let partitioned = arguments.get("partition_clause").is_some() && !arguments.is_off("partition_clause");
    let partition = if partitioned {
        format!("PARTITION BY {} ", arguments.list("partition_clause"))
    } else {
        String::new()
    };
    let window = format!("OVER ({partition}ORDER BY {low}, {high})");
    let ranges = format!(
        "SELECT {low} AS range_start, {high} AS range_end, LEAD({low}) {window} AS next_start, \
         LEAD(1) {window} AS has_next FROM {}",
        arguments.source()
    );
    let sound = "range_start <= range_end AND (has_next IS NULL OR range_end <= next_start)";
    Check::Query(format!(
        "SELECT range_start, range_end, next_start FROM ({ranges}) AS ranges WHERE NOT COALESCE({sound}, FALSE)"
    ))
}

/// The condition picks the rows that set the norm, and every row is held to it.
fn z_score(arguments: &Arguments) -> Check {
    let (column, rows) = (arguments.column(), &arguments.rows);
    let norm = format!(
        "SELECT AVG({column}) AS norm_mean, STDDEV({column}) AS norm_spread FROM {}",
        arguments.source()
    );
    let scores = format!(
        "SELECT {column} AS found, ({column} - norm_mean) / NULLIF(norm_spread, 0) AS z_score \
         FROM ({rows}) AS scored CROSS JOIN ({norm}) AS norm"
    );
    Check::Query(format!(
        "SELECT * FROM ({scores}) AS scores WHERE ABS(z_score) > {}",
        arguments.one("threshold")
    ))
}

/// The symmetric divergence of the two columns' distributions, over the values that both have.
fn kl_divergence(arguments: &Arguments) -> Check {
    let source = if arguments.get("source_column").is_some() { "source_column" } else { "column" };
    let [p, q] = [source, "target_column"].map(|name| {
        let column = arguments.one(name);
        let share = "COUNT(*) * 1e0 / SUM(COUNT(*)) OVER ()";
        format!("SELECT {column} AS bucket, {share} AS portion FROM {} GROUP BY {column}", arguments.source())
    });
    let sum = "SUM((p.portion - q.portion) * LN(p.portion / q.portion))";
    Check::Query(format!(
        "SELECT {sum} AS kl_divergence FROM ({p}) AS p JOIN ({q}) AS q ON p.bucket = q.bucket HAVING {sum} > {}",
        arguments.one("threshold")
    ))
}

fn chi_square(arguments: &Arguments) -> Check {
    let (a, b) = (arguments.one("column_a"), arguments.one("column_b"));
    let total = |partition: &str| format!("SUM(COUNT(*)) OVER ({partition})");
    let expected = format!(
        "1e0 * {} * {} / {}",
        total(&format!("PARTITION BY {a}")),
        total(&format!("PARTITION BY {b}")),
        total("")
    );
    let cells = format!(
        "SELECT COUNT(*) AS seen, {expected} AS expected FROM {} WHERE {a} IS NOT NULL AND {b} IS NOT NULL GROUP BY {a}, {b}",
        arguments.source()
    );
    let statistic = "SUM(POWER(seen - expected, 2) / expected)";
    let fails = if arguments.is_off("dependent") { ">" } else { "<=" };
    Check::Query(format!(
        "SELECT {statistic} AS chi_square FROM ({cells}) AS cells HAVING {statistic} {fails} {}",
        arguments.one("critical_value")
    ))
}
