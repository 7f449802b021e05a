//! Any text as a model's file must load, render and format, or give an error.

#![no_main]

use mesh_project::{Model, NoTables, RenderContext, Stage, format};
use mesh_sql::{Dialect, TableName};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let dialect = Dialect::ALL[text.len() % Dialect::ALL.len()];
    _ = format::format(text, dialect);
    let Ok(model) = Model::parse(text, dialect) else { return };
    _ = (model.data_hash(), model.metadata_hash(), model.change_from(&model));
    // Transpiling is slow, so only some inputs get it.
    let engine = if text.len().is_multiple_of(5) { Dialect::DuckDb } else { model.dialect };
    _ = model.render(&RenderContext {
        engine,
        range: mesh_time::Range::new(0, 86_400_000),
        execution_time: 86_400_000,
        stage: Stage::Evaluating,
        environment: "prod",
        this: &TableName::new(None, "physical", "this"),
        default_catalog: None,
        incremental: false,
        tables: &NoTables,
    });
});
