//! Step 7: the full Marlin. Step 6's fragments go to *tensor cores*, which multiply eight tokens for
//! less than one cost before. Memory is now the limit, and three things keep it busy:
//!
//! - Copies are *asynchronous*. Any warp can start them and go on, so none has to be a producer, and
//!   three steps of 128 columns are on their way while one is multiplied.
//! - Work is cut into equal [*stripes*](Schedule), so that no multiprocessor idles whatever the shape.
//! - A tile that is split between blocks is added up, in f32, by *the last of them to finish*.
//!
//! A block's tile is 128 rows by up to 16 tokens, and each of its eight warps owns 16 of the rows.
//! [`gemm_mma`](crate::matmul::mma::gemm) is the same design for any format and any activations, at the
//! price of a kernel that packs them.

use core::array::from_fn;
use core::marker::PhantomData;

use compat::f16;
use simt::tensor::{Accumulator, SwizzledTile};
use simt::{
    Global, GlobalMut, Shared, async_copy, dynamic_shared, fma, grid, kernel, thread, warp,
};

use super::{copy, multiply_slice};
use crate::formats::fragments::{CHUNK, OCTET, chunk_bytes};
use crate::formats::fragments::{Decoder, Grouped, group_bytes, group_source};
use crate::formats::marlin::BLOCK;
use crate::formats::{Float, SLICE};
use crate::matmul::Problem;
use crate::matmul::epilogue::Output;
use crate::matmul::epilogue::tile::Outputs;
use crate::matmul::schedule::stream_k::Schedule;

/// The groups of rows in a tile.
pub const GROUPS: u32 = 8;
/// The threads of a block.
pub const THREADS: u32 = GROUPS * warp::SIZE;
const AHEAD: u32 = 3;
const STAGES: u32 = AHEAD + 1;

/// The dynamic shared memory that it needs.
pub const fn shared_bytes<D: Decoder>(octets: usize) -> u32 {
    STAGES * (BLOCK / CHUNK * chunk_bytes(octets) + GROUPS * group_bytes::<D>(BLOCK))
}

// ANCHOR: kernel
/// `counters` has a zero for each split tile of each band. Launch the blocks that `schedule` was made
/// for. It may overlap the kernel before.
#[kernel(tier = Sm80, max_threads = THREADS, min_blocks = 2, D in crate::marlin_formats!, OCTETS in [1, 2])]
pub fn step7<D: Grouped, const OCTETS: usize>(
    x: Global<u8>,
    w: Global<u8>,
    y: Output,
    partials: GlobalMut<Accumulator>,
    counters: GlobalMut<u32>,
    problem: Problem,
    schedule: Schedule,
) {
    grid::allow_next();
    let (schedule, group) = (schedule.of_band(thread::block_idx_y()), warp::broadcast_warp_id());
    for piece in schedule.pieces() {
        let (tile, steps) = (piece.tile, piece.steps);
        let weights = group_source(w, problem, schedule.first_group(tile) + group);
        let activations =
            Stage::<D, OCTETS>::own_activations(x, problem, schedule.token_tile(tile));
        let stage = |step| Stage::<D, OCTETS>::of(step, steps.end, group);

        (0..AHEAD).for_each(|i| stage(steps.start + i).copy_weights(weights));
        grid::wait_for_previous();
        for i in 0..AHEAD {
            stage(steps.start + i).copy_activations(activations);
            async_copy::commit();
        }
        let mut sums = [[0.0; 4]; OCTETS];
        for step in steps.clone() {
            async_copy::wait::<{ AHEAD as usize - 1 }>();
            // This also frees the previous step's stage, which the next copies go to.
            thread::sync_threads();
            stage(step + AHEAD).copy_weights(weights);
            stage(step + AHEAD).copy_activations(activations);
            async_copy::commit();
            stage(step).multiply(&mut sums);
        }

        let (outputs, factors) =
            (Outputs { y, partials, schedule, tile, group }, |_| [problem.w_scale; 2]);
        outputs.store_piece(&sums, factors);
        if tile < schedule.whole_tiles {
            thread::sync_threads();
        } else if is_last_piece(counters, schedule, tile) && outputs.exist(0) {
            let total =
                |octet: u32| if outputs.exist(octet) { outputs.add_up(octet) } else { [0.0; 4] };
            outputs.store::<OCTETS>(0, &from_fn(|octet| total(octet as u32)), factors);
        }
    }
}
// ANCHOR_END: kernel

fn is_last_piece(counters: GlobalMut<u32>, schedule: Schedule, tile: u32) -> bool {
    let counter = counters.offset((tile - schedule.whole_tiles) * schedule.bands + schedule.band);
    grid::is_last_to_arrive(counter, schedule.slots(tile).len() as u32)
}

/// A step's place in shared memory, as one warp sees it: a swizzled tile of activations for each of its
/// two chunks, and the warp's weights.
struct Stage<D, const OCTETS: usize> {
    activations: Shared<u8>,
    weights: Shared<u8>,
    step: u32,
    /// Not past the end of the piece, where copying does nothing.
    exists: bool,
    format: PhantomData<D>,
}

impl<D: Grouped, const OCTETS: usize> Stage<D, OCTETS> {
    const WEIGHT_BYTES: u32 = group_bytes::<D>(BLOCK);
    /// The threads that copy a token's step, 16 bytes each.
    const TOKEN_THREADS: u32 = BLOCK / 8;

    fn of(step: u32, end: u32, group: u32) -> Self {
        let activations =
            dynamic_shared().offset(step % STAGES * (shared_bytes::<D>(OCTETS) / STAGES));
        let weights =
            activations.offset(BLOCK / CHUNK * chunk_bytes(OCTETS) + group * Self::WEIGHT_BYTES);
        Self { activations, weights, step, exists: step < end, format: PhantomData }
    }

    /// The token and the part of it that this thread copies.
    fn own_share() -> (u32, u32) {
        let own = thread::thread_idx_x();
        (own / Self::TOKEN_THREADS, own % Self::TOKEN_THREADS)
    }

    /// Where that is in a tile's first step, unless the token is past the last.
    fn own_activations(x: Global<u8>, problem: Problem, token_tile: u32) -> Option<Global<f16>> {
        let (token, part) = Self::own_share();
        let token = token_tile * OCTETS as u32 * OCTET + token;
        (token < problem.m).then(|| problem.token(x, token).offset(8 * part))
    }

    fn copy_activations(&self, own: Option<Global<f16>>) {
        let (token, part) = Self::own_share();
        if self.exists && token < OCTETS as u32 * OCTET {
            let tile = self.activations.offset(part / 8 * chunk_bytes(OCTETS));
            let place = tile.offset(SwizzledTile::<f16>::chunk_offset(token, part % 8));
            match own {
                Some(own) => async_copy::start(place.cast(), own.offset(self.step * BLOCK)),
                // Repeating the last token instead would have all blocks queue for the same lines of L2.
                None => place.cast().store_vector(0_u32, [0_u32; 4]),
            }
        }
    }

    fn copy_weights(&self, first_step: Global<u8>) {
        let source = first_step.offset(self.step as usize * Self::WEIGHT_BYTES as usize);
        let bytes = if self.exists { Self::WEIGHT_BYTES } else { 0 };
        copy::start(self.weights, source, [bytes, Self::WEIGHT_BYTES], warp::lane_id(), warp::SIZE);
    }

    // ANCHOR: multiply
    /// Tensor cores multiply the bare codes. A lane has far fewer sums than weights, so it scales those.
    fn multiply(&self, sums: &mut [Accumulator; OCTETS]) {
        let slices = D::GROUP / SLICE;
        for group in 0..BLOCK / D::GROUP {
            let mut unscaled = [[0.0; 4]; OCTETS];
            for slice in group * slices..(group + 1) * slices {
                let tile = self.activations.offset(slice / 2 * chunk_bytes(OCTETS));
                let codes = D::codes(self.weights, slice);
                multiply_slice(codes, SwizzledTile::new(tile.cast()), slice % 2, &mut unscaled);
            }
            let scales = D::groups(self.weights, group * slices).map(|group| group.scale.widen());
            *sums = from_fn(|octet| {
                from_fn(|i| fma(unscaled[octet][i], scales[i / 2], sums[octet][i]))
            });
        }
    }
    // ANCHOR_END: multiply
}
