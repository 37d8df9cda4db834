//! Turns assessments into sentences, for someone who knows Kafka and has not read the manual.

pub mod advice;
pub mod answer;
pub mod capacity;
pub mod details;
mod effects;
pub mod method;
pub mod problems;
pub mod replay;
pub mod traffic;
pub mod words;
