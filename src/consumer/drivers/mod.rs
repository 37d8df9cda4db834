//! The two drivers of the engine: one with real threads and clients, and one in virtual time.

pub mod real;
pub mod simulated;
