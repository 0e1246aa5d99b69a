//! Gives each input to all of the project's own parsers. Run it with `scripts/fuzz`.

#![no_main]

#[path = "../it/support/invariants.rs"]
mod invariants;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| invariants::all(bytes));
