//! Project files to typed models.
