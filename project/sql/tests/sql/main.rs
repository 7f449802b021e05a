mod additions;
mod analysis;
mod tables;
mod tokens;
mod translate;
