//! The real program, run as a user would run it, in scratch folders.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::indexing_slicing,
    clippy::string_slice
)]

mod authority;
mod chaos;
mod daemon;
mod evidence;
mod exports;
mod failover;
mod hosts;
#[cfg(target_os = "linux")]
mod hub;
mod limits;
mod manual;
mod mistakes;
mod nodes;
mod operations;
mod payers;
mod postgres;
mod prompts;
mod proxy;
mod recovery;
mod relay;
mod replicas;
mod saved_files;
mod screen;
mod signal;
mod stored;
mod tls;
mod world;
