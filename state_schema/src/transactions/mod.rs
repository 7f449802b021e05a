//! The named transactions. Each is a pure method on the [`crate::Ledger`]: no clock, no I/O.

mod agenda;
mod arrival;
mod claim;
mod condemn;
mod control;
mod enqueue;
mod follow;
mod gate;
mod jobs;
mod promote;
mod propose;
mod rebind;
mod release;
mod restate;
mod slots;
mod start;
mod supply;
mod views;

pub(crate) use agenda::Agenda;
pub use claim::{Claimer, Outlook};
pub use condemn::Condemned;
pub use control::{Selection, Verdict};
pub use enqueue::{Due, Ticks};
pub use gate::Wait;
pub use promote::Promotion;
pub use propose::{Adopted, Proposal, Proposed, TableChoice};
pub use release::{Ending, Outcome, Report};
pub use restate::Restatement;
pub use views::ViewMove;
