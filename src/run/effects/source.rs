//! The interface of a place where effects are found: a topic, a table or the dependency's calls.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;

use anyhow::Result;

use crate::analysis::EffectView;

/// A reader of effects. It gives each to its recorder once, in the order that they took place.
/// Dropping it ends whatever it has running.
pub trait EffectSource {
    /// Fails if effects could not be read from what the service has set up. It is called once the service has joined
    /// its group.
    fn check(&mut self, _interrupt: &AtomicBool) -> Result<()> {
        Ok(())
    }

    /// The file to which the dependency must write what it served, if effects are read there.
    fn request_log(&self) -> Option<PathBuf> {
        None
    }

    /// The trial now waits for effects alone. A source that does not watch all the time begins to.
    fn start_polling(&mut self) {}

    /// Records all that is not yet recorded, and tells what this place can show.
    fn finish(self: Box<Self>, interrupt: &AtomicBool) -> Result<EffectView>;
}
