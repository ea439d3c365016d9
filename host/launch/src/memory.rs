//! Allocations, and the parts of them that ops work on.

use std::alloc::{self, Layout};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use simt::{Global, GlobalMut};

use crate::gpu::{Placement, SharedGpu};
use crate::{Device, Error, Result};

/// CUDA's allocations start at multiples of this. So do the simulator's, for its profiles to be a GPU's.
const GPU_ALIGNMENT: usize = 256;

/// Memory on a GPU, or the host memory that stands for it.
struct Allocation {
    address: u64,
    owner: Owner,
    device_id: u64,
}

enum Owner {
    Gpu(SharedGpu, Placement),
    /// The allocator's own address, which may be a little lower.
    Host(u64, Layout),
    Caller,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        match &self.owner {
            // SAFETY: the address is that GPU's, and whatever used it kept `self` alive.
            Owner::Gpu(gpu, placement) => unsafe { gpu.free(self.address, *placement) },
            // SAFETY: it was allocated with this layout.
            Owner::Host(start, layout) => unsafe { alloc::dealloc(host_pointer(*start), *layout) },
            Owner::Caller => {}
        }
    }
}

pub(crate) fn host_pointer(address: u64) -> *mut u8 {
    std::ptr::with_exposed_provenance_mut(address as usize)
}

/// A range of bytes in an allocation, which it keeps alive.
#[derive(Clone)]
pub struct Region {
    allocation: Arc<Allocation>,
    range: Range<usize>,
}

impl Device {
    /// New memory, full of zeros.
    pub fn allocate(&self, bytes: usize) -> Result<Region> {
        self.allocate_in(Placement::Device, bytes)
    }

    pub(crate) fn allocate_in(&self, placement: Placement, bytes: usize) -> Result<Region> {
        if let Some(gpu) = self.gpu() {
            // The driver takes no size of zero.
            let address = gpu.allocate(bytes.max(1), placement)?;
            return Ok(self.region(address, bytes, Owner::Gpu(gpu.clone(), placement)));
        }
        let device = self.info().spec;
        let out_of_memory = || Error::OutOfMemory { device: device.to_string(), bytes, free: None };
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
        Ok(self.region(address, bytes, Owner::Host(start, layout)))
    }

    /// Memory that something else has allocated.
    ///
    /// # Safety
    ///
    /// The range must be memory of this GPU, or the host's for other devices, for as long as any launch or
    /// copy on it runs. Nothing else may write what those read, or touch what they write.
    pub unsafe fn borrow(&self, address: u64, bytes: usize) -> Region {
        self.region(address, bytes, Owner::Caller)
    }

    fn region(&self, address: u64, bytes: usize, owner: Owner) -> Region {
        let allocation = Allocation { address, owner, device_id: self.id() };
        Region { allocation: Arc::new(allocation), range: 0..bytes }
    }
}

impl Region {
    /// The alignment that kernels may count on at the start of an allocation.
    pub const ALIGNMENT: usize = 16;

    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.range.len()
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    /// Where it starts, as its device's kernels see it.
    pub fn address(&self) -> u64 {
        self.allocation.address + self.range.start as u64
    }

    /// `bytes` bytes from `offset` on. No bytes can be taken from anywhere.
    ///
    /// # Panics
    ///
    /// If they don't lie inside it.
    #[must_use]
    pub fn part(&self, offset: usize, bytes: usize) -> Self {
        let offset = if bytes == 0 { 0 } else { offset };
        assert!(offset.saturating_add(bytes) <= self.len(), "a part must lie inside its region");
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

    /// As an input of a launch.
    pub fn global<T: Pod>(&self) -> Global<T> {
        Global::from_raw_parts(self.address(), self.len())
    }

    /// As an output of a launch.
    pub fn global_mut<T: Pod>(&self) -> GlobalMut<T> {
        GlobalMut::from_raw_parts(self.address(), self.len())
    }

    pub(crate) fn device_id(&self) -> u64 {
        self.allocation.device_id
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Region({} bytes at {:#x})", self.len(), self.address())
    }
}
