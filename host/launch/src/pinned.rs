//! Memory of the host that a GPU copies to directly.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::slice;

use bytemuck::Pod;

use crate::gpu::Placement;
use crate::memory::host_pointer;
use crate::{Device, Region, Result};

/// A slice that is locked in place. Reading into any other memory goes through a buffer of the driver's, and so takes a second copy.
pub struct Pinned<T>(Region, PhantomData<T>);

impl Device {
    /// So many zeros in such memory. It is slow to get, so it pays only if it is used again and again.
    pub fn pinned<T: Pod>(&self, count: usize) -> Result<Pinned<T>> {
        const { assert!(size_of::<T>() > 0 && align_of::<T>() <= 16) };
        let region = self.allocate_in(Placement::Host, count.saturating_mul(size_of::<T>()))?;
        Ok(Pinned(region, PhantomData))
    }
}

impl<T> Pinned<T> {
    fn parts(&self) -> (*mut T, usize) {
        (host_pointer(self.0.address()).cast(), self.0.len() / size_of::<T>())
    }
}

impl<T: Pod> Deref for Pinned<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        let (start, count) = self.parts();
        // SAFETY: the memory is the host's, is aligned and has been written, and nothing else has its region.
        unsafe { slice::from_raw_parts(start, count) }
    }
}

impl<T: Pod> DerefMut for Pinned<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        let (start, count) = self.parts();
        // SAFETY: as above.
        unsafe { slice::from_raw_parts_mut(start, count) }
    }
}

impl<T> fmt::Debug for Pinned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pinned").field("len", &self.parts().1).finish()
    }
}
