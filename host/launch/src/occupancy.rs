//! How much of a GPU a launch can fill.

use simt::{Kernel, LaunchConfig};

use crate::gpu::check_limit;
use crate::{Device, Error, Result};

/// What a GPU's driver made of a kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Occupancy {
    /// The registers of each thread.
    pub registers: u32,
    /// The blocks that fit on a multiprocessor at once.
    pub blocks: u32,
    /// Their warps, as a share of all that a multiprocessor can hold.
    pub share: f64,
}

impl Device {
    /// Compiles `kernel` for this GPU, and says how it would fit if launched with `config`.
    pub fn occupancy<A>(&self, kernel: &Kernel<A>, config: &LaunchConfig) -> Result<Occupancy> {
        let Some(gpu) = self.gpu() else {
            let what = format!("only a GPU has an occupancy, and this is {}", self.info());
            return Err(Error::Unsupported(what));
        };
        check_limit(&kernel.erased(), kernel.broken_limit(config, gpu.tier()))?;
        gpu.occupancy(&kernel.erased(), config)
    }
}
