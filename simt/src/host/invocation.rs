//! A kernel together with its arguments, whatever their types.

use std::ffi::c_void;
use std::marker::PhantomData;

use smallvec::SmallVec;

use super::{Arguments, Buffer, Encoded, Kernel, LaunchConfig};
use crate::{TensorMap, Tier};

/// What is launched. It has no type parameter, so the code that launches is compiled once, and not for each kernel.
pub struct Invocation<'a> {
    kernel: Kernel<()>,
    run_thread: unsafe fn(*const ()),
    arguments: *const (),
    encoded: Encoded,
    borrow: PhantomData<&'a ()>,
}

// SAFETY: the pointer is a shared borrow of `Arguments`, which are `Sync`.
unsafe impl Sync for Invocation<'_> {}

impl<'a> Invocation<'a> {
    /// That of `kernel` with these `arguments`.
    pub fn new<A: Arguments>(kernel: &Kernel<A>, arguments: &'a A) -> Self {
        let mut invocation = Self::without_encoding(
            &kernel.erased(),
            kernel.run_thread,
            std::ptr::from_ref(arguments).cast(),
        );
        arguments.encode(&mut invocation.encoded);
        invocation
    }

    #[inline(never)]
    fn without_encoding(
        kernel: &Kernel<()>,
        run_thread: unsafe fn(*const ()),
        arguments: *const (),
    ) -> Self {
        let (kernel, encoded) = (*kernel, Encoded::default());
        Self { kernel, run_thread, arguments, encoded, borrow: PhantomData }
    }

    /// Its kernel.
    pub fn kernel(&self) -> Kernel<()> {
        self.kernel
    }

    /// Why it can't be launched like this on a card of `tier`, if it can't.
    pub fn broken_limit(&self, config: &LaunchConfig, tier: Tier) -> Option<String> {
        let (maps, most) = (self.encoded.descriptors.len(), TensorMap::MOST_IN_A_LAUNCH);
        self.kernel.broken_limit(config, tier).or_else(|| {
            (maps > most).then(|| format!("it has {maps} tensor maps, but a launch takes {most}"))
        })
    }

    /// Calls `launch` with a pointer to each argument, which is how CUDA's driver takes them, and one more
    /// to the descriptors of all tensor maps. The driver reads that only if the kernel uses one.
    ///
    /// # Panics
    ///
    /// If it has too many tensor maps, which [`broken_limit`](Self::broken_limit) reports.
    pub fn with_pointers<R>(&self, launch: impl FnOnce(&[*mut c_void]) -> R) -> R {
        let mut descriptors = [[0; TensorMap::DESCRIPTOR_BYTES]; TensorMap::MOST_IN_A_LAUNCH];
        descriptors[..self.encoded.descriptors.len()].copy_from_slice(&self.encoded.descriptors);
        let starts = self.encoded.arguments().chain([descriptors.as_flattened()]);
        launch(&starts.map(|bytes| bytes.as_ptr().cast_mut().cast()).collect::<SmallVec<[_; 13]>>())
    }

    /// The memory that its arguments point to.
    pub(crate) fn buffers(&self) -> &[Buffer] {
        &self.encoded.buffers
    }

    /// Runs one simulated thread.
    pub(crate) fn run_thread(&self) {
        // SAFETY: `#[kernel]` made the function for just the type of the arguments, which are still borrowed.
        unsafe { (self.run_thread)(self.arguments) }
    }
}
