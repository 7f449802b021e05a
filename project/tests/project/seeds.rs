use mesh_project::{Project, seed};

use crate::fixture::{config, folder, load, refusal};

fn model(kind: &str, columns: &str) -> String {
    let columns = if columns.is_empty() { String::new() } else { format!("columns ({columns})") };
    format!("MODEL (name a.s, kind SEED (path '../../seeds/s.csv', {kind}), {columns})")
}

/// The types, then each row, with `~` for NULL.
fn read(kind: &str, columns: &str, csv: &str) -> Vec<String> {
    let folder = folder(&[("models/a/s.sql", &model(kind, columns)), ("seeds/s.csv", csv)]);
    let config = config(folder.path(), &[]).unwrap();
    let model = Project::load(&config).unwrap().models.remove(0);
    let header = seed::columns(&model)
        .iter()
        .map(|column| format!("{} {}", column.name, column.data_type))
        .collect::<Vec<_>>();
    let mut rows = seed::Rows::open(&model, seed::read_text(&model, &config).unwrap()).unwrap();
    let (mut lines, mut cells) = (vec![header.join("|")], Vec::new());
    while rows.read(|_, cell| cells.push(cell.unwrap_or("~".into()).into_owned())).unwrap() {
        lines.push(std::mem::take(&mut cells).join("|"));
    }
    lines
}

fn error(columns: &str, csv: &str) -> String {
    refusal(&[("models/a/s.sql", &model("", columns)), ("seeds/s.csv", csv)])
}

#[test]
fn declared_types_apply_to_the_text_as_written() {
    let csv = "code,flag,big,exact\n00420,,9007199254740993,12345678901234567.89\nNA,Yes,,NA\n\" it's \\\"\"\",0,7.0,1e3\n";
    assert_eq!(
        read("", "code TEXT, flag BOOLEAN, big BIGINT, exact DECIMAL(19, 2)", csv)[1..],
        ["00420|~|9007199254740993|12345678901234567.89", "NA|true|~|~", " it's \\\"|false|7|1e3"]
    );
}

#[test]
fn inferred_types_lose_nothing() {
    let csv = "Zip,n,x,ok,country,day,long\n00420,9007199254740993,1,True,NA,2025-01-01,99999999999999999999\n1,,2.5,false,NULL,,1\n";
    assert_eq!(
        read("", "", csv),
        [
            "zip TEXT|n BIGINT|x DOUBLE|ok BOOLEAN|country TEXT|day TEXT|long TEXT",
            "00420|9007199254740993|1|true|NA|2025-01-01|99999999999999999999",
            "1|~|2.5|false|~|~|1"
        ]
    );
}

#[test]
fn files_as_people_save_them_are_the_same_seed() {
    let hash = |csv: &str| {
        load(&[("models/a/s.sql", &model("", "id INT, day DATE")), ("seeds/s.csv", csv)]).unwrap().models[0]
            .data_hash()
    };
    let clean = hash("id,day\n1,2025-03-21\n2,2025-03-04\n");
    for variant in [
        "\u{feff}id,day\r\n1,2025-03-21\r\n2,2025-03-04",
        "\n ID , Day ,,\n1,2025-03-21,,\n,,,\n\n 2 ,2025-03-04,\n",
        "day,id\n21/03/2025,1\n04/03/2025,2\n",
        "id,day\n1,3/21/2025\n2,3/4/2025\n",
        "id,day\n1,\"Mar 21, 2025\"\n2,4 March 2025\n",
        "id,day\r1,2025/3/21\r2,2025-03-04T00:00:00\r",
    ] {
        assert_eq!(hash(variant), clean, "{variant:?}");
    }
    assert_ne!(hash("id,day\n1,2025-03-21\n2,2025-04-03\n"), clean);
}

#[test]
fn settings_are_followed() {
    assert_eq!(read("", "", "n, word\n1, ada\n2, \"bo\"\n")[1..], ["1|ada", "2|bo"]);
    let settings =
        "csv_settings (delimiter = ';', quotechar = '|', skipinitialspace = true, na_values = (t = ['-']))";
    assert_eq!(
        read(
            settings,
            "t TEXT, at TIMESTAMP",
            "t;at\n|a;b|; 2025-03-01T01:30:00+02:00\n-;1/13/2025 3:05 PM\n"
        )[1..],
        ["a;b|2025-02-28 23:30:00", "~|2025-01-13 15:05:00"]
    );
}

#[test]
fn a_title_and_the_order_of_dates_can_be_stated() {
    let csv = "Sales, March\n\nday\n04/03/2025\n";
    assert_eq!(read("csv_settings (skiprows = 2, dayfirst = true)", "day DATE", csv)[1..], ["2025-03-04"]);
    assert_eq!(read("csv_settings (skiprows = 1, dayfirst = false)", "day DATE", csv)[1..], ["2025-04-03"]);
}

#[test]
fn quotes_escapes_and_titles_never_move_a_value_to_another_cell() {
    let rows = |settings: &str, csv| read(&format!("csv_settings ({settings})"), "", csv).join("/");
    let spaced = "n, \"a b\", c\n1, \"x, \"\"y\"\"\", z\n";
    assert_eq!(read("", "", spaced), ["n BIGINT|a b TEXT|c TEXT", "1|x, \"y\"|z"]);
    assert_eq!(rows("skipinitialspace = true", "a,b\n1, \"x, y\"\n"), "a BIGINT|b TEXT/1|x, y");
    assert_eq!(rows(r"escapechar = '\'", "a,b\nx\\,y\n\"\\\"\",z"), "a TEXT|b TEXT/x,y|~/\"|z");
    assert_eq!(rows("skiprows = 1", "\"Sales\na\n\"x\"\ny\n"), "a TEXT/x/y");
    assert_eq!(rows("skiprows = 2", "Sales\r\ra\rx\r"), "a TEXT/x");
    assert_eq!(rows("delimiter = ','", "a b\nx;y\n"), "a b TEXT/x;y");
    assert_eq!(rows("lineterminator = '~'", "a~x\ny~z"), "a TEXT/x\ny/z");
}

#[test]
fn a_large_seed_is_read_in_pieces_that_are_all_checked() {
    let cell = format!("{}\n.", "€".repeat(999));
    let csv = format!("text\n{}", format!("\"{cell}\"\n").repeat(800));
    assert_eq!(read("", "", &csv)[1..], vec![cell; 800]);

    let folder = folder(&[("models/a/s.sql", &model("", "")), ("seeds/s.csv", &csv)]);
    let config = config(folder.path(), &[]).unwrap();
    let model = Project::load(&config).unwrap().models.remove(0);
    let text = || seed::read_text(&model, &config).unwrap();
    assert_eq!(text().count(), 3);
    let mut rows = seed::Rows::open(&model, Box::new(text().take(2))).unwrap();
    let end = std::iter::repeat_with(|| rows.read(|_, _| {})).find(|read| *read != Ok(true));
    assert!(end.unwrap().unwrap_err().cause.contains("is not whole"));

    let mut begun = text();
    std::fs::write(folder.path().join("seeds/s.csv"), csv.replace('.', "!")).unwrap();
    assert!(begun.next().unwrap().unwrap_err().cause.contains("has changed"));
}

#[test]
fn what_cannot_be_read_right_is_refused_with_its_cause() {
    for (columns, csv, expected) in [
        (
            "",
            "a;b\n1;2\n",
            "1: the columns seem to be separated by `;`\n  hint: add csv_settings (delimiter = ';') to the kind",
        ),
        (
            "",
            "Sales 2025,,\na,b,c\n1,2,3\n",
            "2: field 2 has a value, but the header on line 1 has no name for it\n  hint: if line 2 names the columns, delete the title above it, or add csv_settings (skiprows = 1)",
        ),
        (
            "a INT",
            "Sales\n\na\n1\n",
            "1: the header has no column `a`, only: Sales\n  hint: if line 3 names the columns",
        ),
        (
            "d DATE",
            "d\r\n\r\n01/01/2025\r\n01/02/2025\r\n",
            "4: cannot tell the day from the month in `01/02/2025`, in the column `d`\n  hint: write dates as 2025-03-21; or add csv_settings (dayfirst = true)",
        ),
        ("n INT", "n\n1\n\"1,200\"\n", "3: the column `n` cannot hold `1,200`"),
        ("t TEXT, n INT", "t,n\n\"a\nb\",1\n\"c\r\nd\",x", "4: the column `n` cannot hold `x`"),
        ("n INT", "n\n-2147483648\n3000000000\n", "3: the column `n` cannot hold `3000000000`"),
        ("n DECIMAL(4, 2)", "n\n99.99\ninf\n", "3: the column `n` cannot hold `inf`"),
        ("d DATE", "d\n2025-02-30\n", "2: the column `d` cannot hold `2025-02-30`"),
        ("", "a,b\n1,\"x\n2,y\n", "2: a quote is never closed"),
        ("", "a,b\n1,\"x\n2,\"\"\n", "2: a quote is never closed"),
        ("", "a,b\r\n1,x\r\n2,\"y\r\n", "3: a quote is never closed"),
        ("", "a,\"b\n1,2\n", "1: a quote is never closed"),
        ("", "a,b\n1,\"x\n2,y\n3,\"z\"\n", "2: a quote is never closed"),
        (
            "",
            "Sales in March\na;b\n1;2\n",
            "1: this line seems to be a title\n  hint: if line 2 names the columns, delete the title above it, or add csv_settings (delimiter = ';', skiprows = 1)",
        ),
        (
            "a INT",
            "Sales\na;b\n1;2\n",
            "1: the header has no column `a`, only: Sales\n  hint: if line 2 names the columns",
        ),
        ("n INT", "n\r2147483647\r2147483648\r", "3: the column `n` cannot hold `2147483648`"),
        ("n TINYINT", "n\n-128\n128\n", "3: the column `n` cannot hold `128`"),
        ("n DECIMAL(4, 2)", "n\n99.994\n99.995\n", "3: the column `n` cannot hold `99.995`"),
        ("d TIMESTAMP", "d\n20251101 10:00\n2025111 10:00\n", "3: the column `d` cannot hold"),
        ("d TIMESTAMP", "d\n2025-01-01 13:00 AM\n", "2: the column `d` cannot hold"),
        ("", "a,A\n1,2\n", "1: two columns are named `A`"),
        ("", "", "1: the file is empty"),
    ] {
        let error = error(columns, csv);
        assert!(error.starts_with(&format!("seeds/s.csv:{expected}")), "{error}");
    }
    assert!(refusal(&[("models/a/s.sql", &model("", ""))]).starts_with("models/a/s.sql:1: the seed file"));
}
