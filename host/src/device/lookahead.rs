//! Telling a GEMV in a graph which weights come after its own.
//!
//! A capture launches nothing until all its ops have been called. So an op can leave a place open, which a later one fills in.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use kernels::matmul::upcoming::Upcoming;

use super::Region;

/// Such a place. Outside a capture, and for its last GEMV, it stays empty.
#[derive(Clone, Default)]
pub struct Lookahead(Arc<OnceLock<Region>>);

impl Lookahead {
    pub fn for_kernel(&self) -> Upcoming {
        self.0.get().map_or_else(Upcoming::default, |weights| {
            Upcoming::new(weights.global(), weights.len())
        })
    }
}

/// The place of a capture's latest GEMV.
#[derive(Default)]
pub struct Latest(Mutex<Lookahead>);

impl Latest {
    /// Tells that one of these repacked `weights`, and returns the place of the GEMV that reads them.
    pub fn follow_with(&self, weights: &Region) -> Lookahead {
        let mut latest = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::take(&mut *latest).0.get_or_init(|| weights.clone());
        latest.clone()
    }
}
