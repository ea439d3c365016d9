//! Where a GEMM on `wgmma` gets its activations, and how a chunk of them comes into shared memory.

use simt::barrier::MBarrier;
use simt::tensor::SwizzledTile;
use simt::{Parameter, Shared, TensorMap};

use crate::formats::fragments::{CHUNK, Decoder, Operand};
use crate::matmul::prologue::packed::{Packed, chunk_bytes};
use crate::matmul::schedule::Schedule;

/// The activations, as a launch gives them: one of these is absent.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct PackedOrMapped<T> {
    /// What [`pack`](crate::matmul::prologue::pack) made of them.
    pub packed: Packed<T>,
    /// The caller's own matrix. If it has the operands' type, and the decoder keeps its values in order,
    /// TMA can cut and swizzle the tiles by itself.
    pub map: TensorMap,
}

/// The same for weights in format `D`. Where there can be no map, the compiler knows it.
#[derive(Clone, Copy)]
pub(super) struct Tokens<D: Decoder> {
    pub packed: Packed<Operand<D>>,
    pub map: Option<TensorMap>,
}

impl<D: Decoder> Tokens<D> {
    #[inline]
    pub fn new(PackedOrMapped { packed, map }: PackedOrMapped<Operand<D>>) -> Self {
        Self { packed, map: (!D::EVENS_FIRST && map.exists()).then_some(map) }
    }

    /// A producer calls this early, so that its first copy need not wait for the map.
    #[inline]
    pub fn acquire(self) {
        if let Some(map) = self.map {
            map.acquire();
        }
    }

    /// What starts the copy of a chunk of `tile`, given a barrier, a destination and the chunk's number.
    #[inline(always)]
    pub fn copier<const FRAGMENTS: usize, S: Schedule>(
        self,
        schedule: S,
        tile: u32,
    ) -> impl Fn(MBarrier, Shared<u8>, u32) {
        let (bytes, mapped) =
            (chunk_bytes(FRAGMENTS as u32), self.map.zip(schedule.first_token(tile)));
        let packed = schedule.activations(tile, self.packed);
        let stride = if S::HAS_PACKED_TILES { bytes } else { packed.chunk_stride };
        move |full, destination, chunk| {
            if let Some((map, first_token)) = mapped {
                let tile = SwizzledTile::<D::Operand>::new(destination.cast());
                full.copy_tile(tile, map, first_token, chunk * CHUNK);
            } else {
                full.copy(
                    destination,
                    packed.start.offset(chunk as usize * stride as usize),
                    bytes,
                );
            }
        }
    }
}
