//! The files that a scenario names.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use crate::clock::Nanos;
use crate::consumer::{Design, Wait};
use crate::load::{Load, Payloads};
use crate::units::Problems;

/// Each is read once, however often it is swept.
pub struct Files<'a> {
    folder: &'a Path,
    payloads: HashMap<String, Result<Arc<Payloads>, String>>,
    samples: HashMap<String, Result<Arc<Vec<Nanos>>, String>>,
}

impl Files<'_> {
    pub fn new(folder: &Path) -> Files<'_> {
        Files { folder, payloads: HashMap::new(), samples: HashMap::new() }
    }

    pub fn payloads(&mut self, load: &Load, problems: &mut Problems) -> Option<Arc<Payloads>> {
        let (path, field) = (self.folder.join(load.payloads.as_ref()?), load.key_field.as_deref());
        let id_field = load.id_field.as_deref();
        let read = self
            .payloads
            .entry(format!("{path:?}{field:?}{id_field:?}"))
            .or_insert_with(|| kept(Payloads::read(&path, field, id_field)));
        read.clone().map_err(|error| problems.add("payloads", error)).ok()
    }

    pub fn samples(&mut self, design: &Design, problems: &mut Problems) -> Option<Arc<Vec<Nanos>>> {
        let Some(Wait::Samples(samples)) = &design.work.wait else { return None };
        let read =
            self.samples.entry(format!("{samples:?}")).or_insert_with(|| kept(samples.read(self.folder)));
        read.clone().map_err(|error| problems.add("work.wait.samples", error)).ok()
    }
}

fn kept<T>(read: anyhow::Result<T>) -> Result<Arc<T>, String> {
    read.map(Arc::new).map_err(|error| format!("cannot be used: {error:#}"))
}
