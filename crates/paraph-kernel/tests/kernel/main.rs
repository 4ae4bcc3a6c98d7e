//! The kernel with real stores and signatures, and a clock that the test sets.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod authority;
mod erasure;
mod forgery;
mod grants;
mod guarantees;
mod holds;
mod limits;
mod nodes;
mod passkeys;
mod postgres;
mod queries;
mod receipts;
mod requests;
mod rig;
mod simulation;
mod stores;
mod trouble;
mod views;
mod walk;
