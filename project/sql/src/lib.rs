//! SQL tokens, names, analysis and translation.
