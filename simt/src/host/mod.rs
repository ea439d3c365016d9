//! What the host knows about a kernel: its handle, its arguments, its launch shape and its PTX.

mod arguments;
mod config;
mod invocation;
mod ptx;

use std::marker::PhantomData;

pub(crate) use arguments::Buffer;
pub use arguments::{Arguments, Encoded, Parameter};
pub use config::{Dim3, LaunchConfig};
pub use invocation::Invocation;
pub use ptx::{MissingPtx, Module, Ptx, ptx};

use crate::Tier;

/// A kernel that takes the tuple `A` as its arguments. [`#[kernel]`](crate::kernel) makes these.
#[derive(Clone, Copy, Debug)]
pub struct Kernel<A> {
    name: &'static str,
    module_path: &'static str,
    ptx: &'static Ptx,
    max_threads: u32,
    tier: Tier,
    /// Runs one simulated thread, given a pointer to an `A`.
    run_thread: unsafe fn(*const ()),
    arguments: PhantomData<fn(A)>,
}

/// The handle of the instance whose entry point is called `name`, in the module at `module_path`.
///
/// `run_thread` runs one simulated thread of it, given a pointer to an `A`. Only a launch, which is `unsafe`,
/// calls it.
pub fn kernel<A>(
    name: &'static str,
    module_path: &'static str,
    ptx: &'static Ptx,
    max_threads: u32,
    tier: Tier,
    run_thread: unsafe fn(*const ()),
) -> Kernel<A> {
    Kernel { name, module_path, ptx, max_threads, tier, run_thread, arguments: PhantomData }
}

impl<A> Kernel<A> {
    /// A handle that says all that this one does, whatever the arguments. The simulator runs nothing for it.
    pub fn erased(&self) -> Kernel<()> {
        kernel(self.name, self.module_path, self.ptx, self.max_threads, self.tier, |_| ())
    }

    /// The name of its PTX entry point: the function's name, then its generic arguments.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The module that defines it. With [`name`](Self::name), this tells it from all other kernels.
    pub fn module_path(&self) -> &'static str {
        self.module_path
    }

    /// The most threads that a block of it may have.
    pub fn max_threads(&self) -> u32 {
        self.max_threads
    }

    /// The lowest tier that has it.
    pub fn tier(&self) -> Tier {
        self.tier
    }

    /// Why it can't be launched like this on a card of `tier`, if it can't.
    pub fn broken_limit(&self, config: &LaunchConfig, tier: Tier) -> Option<String> {
        let too_old = (tier < self.tier)
            .then(|| format!("the kernel needs {}, but the device is {tier}", self.tier));
        too_old.or_else(|| config.broken_limit(self.max_threads, tier))
    }

    /// A PTX module with this kernel alone, so that a driver need not compile its whole family.
    pub fn ptx(&self, tier: Tier) -> Result<String, MissingPtx> {
        self.ptx.extract(self.module_path, tier, self.name)
    }
}
