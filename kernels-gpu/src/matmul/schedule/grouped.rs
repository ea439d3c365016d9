//! The tiles of a matmul with [experts](crate::experts), which only the device knows.
//!
//! The slots have been sorted by expert, and cut into tiles. Each of those meets all the rows of its expert, a few row groups at a
//! time. Those count fastest, so thread blocks that run together share their activations. There are many such tiles, so none is
//! split along K.

use simt::{Global, Parameter, thread};

use super::{Activations, Schedule, WorkTile};
use crate::divisor::Divisor;
use crate::experts::SlotTile;
use crate::formats::layout::{Tiled, Weights};
use crate::matmul::prologue::packed::{Packed, chunk_bytes};

/// The tiles of some neighbouring experts. It can be used only once the previous kernel has ended.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Grouped {
    /// The tiles of slots, of all experts.
    pub slot_tiles: Global<SlotTile>,
    /// The number of each expert's first such tile.
    pub first_tiles: Global<u32>,
    /// The first of the experts, whose weights the kernel is given. The others follow without gaps.
    pub first_expert: u32,
    /// The one after the last.
    pub end_expert: u32,
    /// The row groups in a tile.
    pub row_groups: u32,
    /// The tiles along an expert's rows.
    pub row_tiles: Divisor,
    /// The steps of a tile.
    pub steps: u32,
}

impl Grouped {
    /// The slots of `tile`.
    #[inline]
    #[track_caller]
    pub fn slots(self, tile: u32) -> SlotTile {
        self.slot_tiles.load(self.row_tiles.quotient(tile))
    }
}

impl Schedule for Grouped {
    const HAS_PACKED_TILES: bool = false;

    #[inline]
    fn row_groups(self) -> u32 {
        self.row_groups
    }

    #[inline]
    fn work_tiles(self) -> impl Iterator<Item = WorkTile> {
        let [first, end] = [self.first_expert, self.end_expert]
            .map(|expert| self.first_tiles.load(expert) * self.row_tiles.get());
        let own = (first + thread::block_idx_x()..end).step_by(thread::grid_dim_x() as usize);
        own.map(move |tile| WorkTile { tile, steps: 0..self.steps })
    }

    #[inline]
    fn first_group(self, tile: u32) -> u32 {
        self.row_tiles.remainder(tile) * self.row_groups
    }

    #[inline]
    fn weights<F: Copy>(self, tile: u32, w: Weights<F, Tiled>) -> Weights<F, Tiled> {
        let rows_before = (self.slots(tile).expert - self.first_expert) as usize * w.rows as usize;
        Weights { start: w.start.offset(rows_before * w.row_bytes as usize), ..w }
    }

    /// All slots are packed as one tile. So that of a GEMM can start anywhere, and runs on into the next expert's.
    #[inline]
    fn activations<T: bytemuck::Pod>(self, tile: u32, x: Packed<T>) -> Activations {
        let fragments_before = self.slots(tile).first_place / SlotTile::PLACES;
        Activations {
            start: x.tile(0).offset(chunk_bytes(fragments_before)),
            chunk_stride: chunk_bytes(x.fragments),
        }
    }
}
