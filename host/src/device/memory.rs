//! Allocations, and the parts of them that ops work on.

use std::alloc::{self, Layout};
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use simt::{Global, GlobalMut};

use super::DeviceSpec;
use super::gpu::SharedGpu;
use crate::{Error, Result};

/// CUDA's allocations start at multiples of this. So do the simulator's, for its profiles to be a GPU's.
const GPU_ALIGNMENT: usize = 256;

/// Memory on a GPU, or the host memory that stands for it. It starts as zeros.
pub struct Allocation {
    address: u64,
    owner: Owner,
}

enum Owner {
    Gpu(SharedGpu),
    /// The allocator's own address, which may be a little lower.
    Host(u64, Layout),
    Caller,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        match &self.owner {
            // SAFETY: the address is that GPU's, and whatever used it kept `self` alive.
            Owner::Gpu(gpu) => unsafe { gpu.free(self.address) },
            // SAFETY: it was allocated with this layout.
            Owner::Host(start, layout) => unsafe { alloc::dealloc(host_pointer(*start), *layout) },
            Owner::Caller => {}
        }
    }
}

pub(super) fn host_pointer(address: u64) -> *mut u8 {
    std::ptr::with_exposed_provenance_mut(address as usize)
}

/// A range of an allocation, which it keeps alive. Every address that a kernel gets comes from one.
#[derive(Clone)]
pub struct Region {
    allocation: Arc<Allocation>,
    range: Range<usize>,
}

impl Region {
    /// The alignment that kernels may count on at the start of an allocation.
    pub const ALIGNMENT: usize = 16;

    pub(super) fn allocate(
        spec: DeviceSpec,
        gpu: Option<&SharedGpu>,
        bytes: usize,
    ) -> Result<Self> {
        let allocation = match gpu {
            // The driver takes no size of zero.
            Some(gpu) => {
                Allocation { address: gpu.allocate(bytes.max(1))?, owner: Owner::Gpu(gpu.clone()) }
            }
            None => {
                let out_of_memory =
                    || Error::OutOfMemory { device: spec.to_string(), bytes, free: None };
                // Asked for so large an alignment, the allocator would touch every page to clear it.
                let layout = Layout::array::<u8>(bytes.saturating_add(GPU_ALIGNMENT))
                    .map_err(|_| out_of_memory())?;
                // SAFETY: the size is not zero.
                let pointer = unsafe { alloc::alloc_zeroed(layout) };
                if pointer.is_null() {
                    return Err(out_of_memory());
                }
                let start = pointer.expose_provenance() as u64;
                let address = start.next_multiple_of(GPU_ALIGNMENT as u64);
                Allocation { address, owner: Owner::Host(start, layout) }
            }
        };
        Ok(Self { allocation: Arc::new(allocation), range: 0..bytes })
    }

    /// Memory that the caller of the library keeps alive.
    pub fn borrowed(address: u64, bytes: usize) -> Self {
        Self { allocation: Arc::new(Allocation { address, owner: Owner::Caller }), range: 0..bytes }
    }

    pub fn len(&self) -> usize {
        self.range.len()
    }

    pub fn address(&self) -> u64 {
        self.allocation.address + self.range.start as u64
    }

    /// `bytes` bytes from `offset` on. No bytes can be taken from anywhere.
    pub fn part(&self, offset: usize, bytes: usize) -> Self {
        let offset = if bytes == 0 { 0 } else { offset };
        assert!(offset + bytes <= self.len(), "a part must lie inside its region");
        let start = self.range.start + offset;
        Self { allocation: self.allocation.clone(), range: start..start + bytes }
    }

    /// Both as one, if `next` starts where this ends.
    pub fn followed_by(&self, next: &Self) -> Option<Self> {
        (Arc::ptr_eq(&self.allocation, &next.allocation) && self.range.end == next.range.start)
            .then(|| Self { range: self.range.start..next.range.end, ..self.clone() })
    }

    /// Whether the two, which must be one device's, have a byte in common.
    pub fn overlaps(&self, other: &Self) -> bool {
        let end = |region: &Self| region.address() + region.len() as u64;
        self.address().max(other.address()) < end(self).min(end(other))
    }

    pub fn global<T: Pod>(&self) -> Global<T> {
        Global::from_raw_parts(self.address(), self.len())
    }

    pub fn global_mut<T: Pod>(&self) -> GlobalMut<T> {
        GlobalMut::from_raw_parts(self.address(), self.len())
    }
}
