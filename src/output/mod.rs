//! Results as people read them: tables, plots and drawings.

pub mod drawing;
pub mod plot;
pub mod table;
