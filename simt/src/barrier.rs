//! Barriers for a part of a block, at which arriving and waiting are separate steps.

use bytemuck::Pod;

use crate::backend::{self, Pointer};
use crate::space::Source;
use crate::tensor::{Element, SwizzledTile};
use crate::{Shared, TensorMap, View};

/// One of a block's hardware barriers, for `threads` threads that come as whole warps.
#[derive(Clone, Copy, Debug)]
pub struct NamedBarrier {
    id: u32,
    threads: u32,
}

impl NamedBarrier {
    /// Barrier `id`, from 1 to 15; `sync_threads` has number 0.
    #[inline]
    pub const fn new(id: u32, threads: u32) -> Self {
        Self { id, threads }
    }

    /// Counts this thread as here, and goes on. Those who wait will see what it has written.
    #[inline]
    #[track_caller]
    pub fn arrive(self) {
        backend::named_barrier(self.id, self.threads, false);
    }

    /// Counts this thread as here, and waits for the rest.
    #[inline]
    #[track_caller]
    pub fn sync(self) {
        backend::named_barrier(self.id, self.threads, true);
    }

    /// [`sync`](Self::sync), which also tells whether any thread's `predicate` holds. All its threads must use this.
    #[inline]
    #[track_caller]
    pub fn sync_or(self, predicate: bool) -> bool {
        backend::named_barrier_or(self.id, self.threads, predicate)
    }
}

/// A barrier in shared memory that counts bytes as well as arrivals (`mbarrier`, on `sm_90a`).
///
/// A *phase* ends when all its arrivals have come and all the bytes that they announced have landed.
/// The next one then begins.
#[derive(Clone, Copy, Debug)]
pub struct MBarrier(Pointer);

impl MBarrier {
    /// The barrier that lives in `word`.
    #[inline]
    pub fn at(word: Shared<u64>) -> Self {
        Self(word.pointer)
    }

    /// Begins phase 0, with this many `arrivals` in each phase. One thread does this, and others use
    /// the barrier only after a `sync_threads`.
    #[inline]
    #[track_caller]
    pub fn init(self, arrivals: u32) {
        self.init_unfenced(arrivals);
        fence_async();
    }

    /// The same for one of several, which share the [`fence_async`] that must follow.
    #[inline]
    #[track_caller]
    pub(crate) fn init_unfenced(self, arrivals: u32) {
        backend::mbarrier_init(self.0, arrivals);
    }

    /// Arrives. Those who wait for the phase will see what this thread has written.
    #[inline]
    #[track_caller]
    pub fn arrive(self) {
        backend::mbarrier_arrive(self.0, None);
    }

    /// Arrives at the same barrier in the block of the [cluster](crate::cluster) that has this `rank`.
    #[inline]
    #[track_caller]
    pub fn arrive_in(self, rank: u32) {
        backend::mbarrier_arrive_in(self.0, rank);
    }

    /// Arrives, and makes the phase also wait for `bytes` from [`copy`](Self::copy).
    #[inline]
    #[track_caller]
    pub fn arrive_expecting(self, bytes: u32) {
        backend::mbarrier_arrive(self.0, Some(bytes));
    }

    /// Has the tensor memory accelerator (TMA) copy `bytes`, and count them on this barrier.
    /// Both addresses and the size are multiples of 16. The `source` may be [streamed](crate::Global::streamed).
    #[inline]
    #[track_caller]
    pub fn copy<T: Pod>(self, destination: Shared<T>, source: View<T, impl Source>, bytes: u32) {
        self.bulk_copy::<T, _, false>(destination, source, bytes);
    }

    /// [`copy`](Self::copy) to the same place in every block of the [cluster](crate::cluster), for one read of
    /// global memory. Each block counts the bytes on its own barrier, so each must expect them.
    #[inline]
    #[track_caller]
    pub fn multicast<T: Pod>(
        self,
        destination: Shared<T>,
        source: View<T, impl Source>,
        bytes: u32,
    ) {
        self.bulk_copy::<T, _, true>(destination, source, bytes);
    }

    #[inline]
    #[track_caller]
    fn bulk_copy<T, S: Source, const MULTICAST: bool>(
        self,
        destination: Shared<T>,
        source: View<T, S>,
        bytes: u32,
    ) {
        backend::bulk_copy::<MULTICAST>(
            destination.pointer,
            source.pointer,
            bytes,
            self.0,
            S::STREAMED,
        );
    }

    /// Has TMA copy the tile of `map` that starts at `row` and `column`, swizzle it on the way, and count
    /// all its bytes on this barrier. What lies outside the matrix becomes zeros. `destination` is aligned
    /// to 1024 bytes, and `column` is a multiple of 8.
    #[inline]
    #[track_caller]
    pub fn copy_tile<T: Element>(
        self,
        destination: SwizzledTile<T>,
        map: TensorMap,
        row: u32,
        column: u32,
    ) {
        backend::tile_copy::<false>(destination.start.pointer, map, [row, column], self.0);
    }

    /// [`copy_tile`](Self::copy_tile) as a [`multicast`](Self::multicast).
    #[inline]
    #[track_caller]
    pub fn multicast_tile<T: Element>(
        self,
        destination: SwizzledTile<T>,
        map: TensorMap,
        row: u32,
        column: u32,
    ) {
        backend::tile_copy::<true>(destination.start.pointer, map, [row, column], self.0);
    }

    /// [`copy_tile`](Self::copy_tile) from one `matrix` of a map that describes a batch of them, in two dimensions.
    #[inline]
    #[track_caller]
    pub fn copy_tile_of<T: Element>(
        self,
        destination: SwizzledTile<T>,
        map: TensorMap,
        matrix: [u32; 2],
        row: u32,
        column: u32,
    ) {
        backend::batched_tile_copy(destination.start.pointer, map, matrix, [row, column], self.0);
    }

    /// Waits until the latest phase with this `parity` (0 or 1) has ended. On a new barrier, parity 1
    /// stands for a phase that ended before it began, and doesn't wait.
    #[inline]
    #[track_caller]
    pub fn wait(self, parity: u32) {
        backend::mbarrier_wait(self.0, parity);
    }
}

/// Makes this thread's ordinary stores to shared memory visible to TMA and `wgmma`, which reach it by
/// a path of their own (`fence.proxy.async`, on `sm_90a`).
#[inline]
#[track_caller]
pub fn fence_async() {
    backend::fence_async();
}
