//! Runs the analysis on real folders, and judges what it finds with the real policy engine.

#![cfg(test)]

mod against_bash;
mod decisions;
mod fixture;
mod masks;
mod paths;
