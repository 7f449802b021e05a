use mesh_coordinator::{Error, Result, TableDiffRequest};

use crate::context::{Context, environment_name};
use crate::output::{cell, print, print_json, table, text_table};

#[derive(clap::Args)]
pub struct Args {
    /// Two environments, such as prod:dev; with no model, two tables
    #[arg(value_name = "SOURCE:TARGET")]
    sides: String,
    model: Option<String>,
    /// A column to join on; the model's grain is the default
    #[arg(short, long, value_name = "COLUMN", value_delimiter = ',')]
    on: Vec<String>,
    /// A column not to compare
    #[arg(short, long, value_name = "COLUMN", value_delimiter = ',')]
    skip_columns: Vec<String>,
    /// Compare only the rows that meet this condition
    #[arg(long = "where", value_name = "SQL")]
    filter: Option<String>,
    /// Print some of the rows that differ
    #[arg(long)]
    show_sample: bool,
    /// How many of them
    #[arg(long, default_value = "20")]
    limit: usize,
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let Args { sides, model, on, skip_columns, filter, show_sample, limit, json } = args;
    let (source, target) = sides
        .split_once(':')
        .ok_or_else(|| Error::Usage(format!("'{sides}' names only one side\n  hint: write prod:dev")))?;
    let side = |name: &str| if model.is_some() { environment_name(name) } else { Ok(name.into()) };
    let request = TableDiffRequest {
        source: side(source)?,
        target: side(target)?,
        model,
        on,
        skip_columns,
        filter,
        sample: if show_sample { limit } else { 0 },
    };
    let diff = context.session()?.table_diff(&request).await?;
    if json {
        print_json(&diff);
        return Ok(());
    }
    diff.added_columns
        .iter()
        .for_each(|column| print(cell(&format!("+ column {} {}", column.name, column.data_type))));
    diff.removed_columns
        .iter()
        .for_each(|column| print(cell(&format!("- column {} {}", column.name, column.data_type))));
    diff.retyped_columns.iter().for_each(|(old, new)| {
        print(cell(&format!("~ column {} {} to {}", old.name, old.data_type, new.data_type)))
    });
    let counts = [
        ("the same".into(), diff.same_rows),
        ("changed".into(), diff.changed_rows),
        (format!("only in {source}"), diff.source_only_rows),
        (format!("only in {target}"), diff.target_only_rows),
    ];
    let by_column =
        diff.changed_by_column.iter().map(|(column, rows)| (format!("changed in {column}"), *rows));
    let rows = counts.into_iter().chain(by_column).map(|(what, rows)| vec![cell(&what), rows.to_string()]);
    print(table(&[format!("rows, joined on {}", diff.on.join(", ")), "count".into()], rows));
    if !diff.sample.is_empty() {
        print(format!("\n{}", text_table(&diff.sample_columns, &diff.sample)));
    }
    Ok(())
}
