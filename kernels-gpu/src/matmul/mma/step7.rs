//! Step 7: the full Marlin. Step 6's fragments go to *tensor cores*, which multiply eight tokens for
//! less than one cost before. Memory is now the limit, and three things keep it busy:
//!
//! - Copies are *asynchronous*. Any warp can start them and go on, so none has to be a producer, and
//!   three steps of 128 columns are on their way while one is multiplied.
//! - Work is cut into equal [*stripes*](StreamK), so that no multiprocessor idles whatever the shape.
//! - A tile that is split between blocks is added up, in f32, by *the last of them to finish*.
//!
//! A thread block's tile is 128 rows by up to 16 tokens, and each of its eight warps owns 16 of the rows.
//! [`gemm`](super::gemm) is the same design for any format and any activations, at the price of a kernel
//! that packs them.

use core::array::from_fn;
use core::marker::PhantomData;

use compat::f16;
use simt::tensor::{AccumulatorTile, SwizzledTile};
use simt::{
    Global, GlobalMut, Shared, async_copy, dynamic_shared, fma, grid, kernel, thread, warp,
};

use super::copy::Copiers;
use super::multiply_pair;
use crate::formats::fragments::{CHUNK, Decoder, Grouped, group_bytes};
use crate::formats::layout::{Tiled, Weights};
use crate::formats::marlin::BLOCK;
use crate::formats::{Float, Matrix, PAIR};
use crate::matmul::epilogue::tile::GemmEpilogue;
use crate::matmul::prologue::packed::chunk_bytes;
use crate::matmul::schedule::Schedule;
use crate::matmul::schedule::stream_k::StreamK;

/// The row groups in a tile.
pub const ROW_GROUPS: u32 = 8;
/// The threads of a block.
pub const THREADS: u32 = ROW_GROUPS * warp::SIZE;
const AHEAD: u32 = 3;
const STAGES: u32 = AHEAD + 1;
/// The activations that a thread copies at a time: 16 bytes.
const VECTOR: u32 = 8;

const fn activation_bytes(fragments: u32) -> u32 {
    BLOCK / CHUNK * chunk_bytes(fragments)
}

const fn stage_bytes<D: Decoder>(fragments: u32) -> u32 {
    activation_bytes(fragments) + ROW_GROUPS * group_bytes::<D>(BLOCK)
}

/// The dynamic shared memory that it needs.
pub const fn shared_bytes<D: Decoder>(fragments: u32) -> u32 {
    STAGES * stage_bytes::<D>(fragments)
}

// ANCHOR: kernel
/// `counters` has a zero for each split tile of each cohort. Launch the blocks that `schedule` was made
/// for. It may overlap the kernel before.
#[kernel(tier = Sm80, max_threads = THREADS, min_blocks = 2, D in crate::marlin_formats!, FRAGMENTS in [1, 2])]
pub fn step7<D: Grouped, const FRAGMENTS: usize>(
    x: Matrix<f16>,
    w: Weights<D, Tiled>,
    y: GemmEpilogue,
    counters: GlobalMut<u32>,
    schedule: StreamK,
) {
    const {
        let vectors = AccumulatorTile::<FRAGMENTS>::COLUMNS * BLOCK / VECTOR;
        assert!(vectors <= THREADS, "a step's activations must take each thread one copy at most");
    }
    grid::allow_next();
    let schedule = schedule.of_cohort(thread::block_idx_y());
    let group = warp::broadcast_warp_id();
    for work in schedule.work_tiles() {
        let (tile, steps) = (work.tile, work.steps);
        let weights = w.row_group(schedule.first_group(tile) + group);
        let activations = Stage::<D, FRAGMENTS>::own_activations(x, schedule.token_tile(tile));
        let stage = |step| Stage::<D, FRAGMENTS>::of(step, steps.end, group);

        (0..AHEAD).for_each(|i| stage(steps.start + i).copy_weights(weights));
        grid::wait_for_previous();
        for i in 0..AHEAD {
            stage(steps.start + i).copy_activations(activations);
            async_copy::commit();
        }
        let mut sums = AccumulatorTile::ZERO;
        for step in steps.clone() {
            async_copy::wait::<{ AHEAD as usize - 1 }>();
            // This also frees the previous step's stage, which the next copies go to.
            thread::sync_threads();
            stage(step + AHEAD).copy_weights(weights);
            stage(step + AHEAD).copy_activations(activations);
            async_copy::commit();
            stage(step).multiply(&mut sums);
        }

        let epilogue = y.of_warp(schedule, tile, group);
        epilogue.store_work_tile(&sums);
        if tile < schedule.whole_tiles {
            thread::sync_threads();
        } else if is_last_to_finish(counters, schedule, tile) && epilogue.has(0) {
            let totals = AccumulatorTile::<FRAGMENTS>::new(from_fn(|fragment| {
                if epilogue.has(fragment as u32) {
                    epilogue.add_up(fragment as u32)
                } else {
                    [0.0; 4]
                }
            }));
            epilogue.store(0, &totals, |_| [y.common_factor; 2]);
        }
    }
}
// ANCHOR_END: kernel

fn is_last_to_finish(counters: GlobalMut<u32>, schedule: StreamK, tile: u32) -> bool {
    let counter = (tile - schedule.whole_tiles) * schedule.cohorts + schedule.cohort;
    grid::is_last_to_arrive(counters.offset(counter), schedule.slots(tile).len() as u32)
}

/// A step's place in shared memory, as one warp sees it: a swizzled tile of activations for each of its
/// two chunks, and the warp's weights.
struct Stage<D, const FRAGMENTS: usize> {
    activations: Shared<u8>,
    weights: Shared<u8>,
    step: u32,
    /// Not past the end of the work tile, where copying does nothing.
    exists: bool,
    format: PhantomData<D>,
}

impl<D: Grouped, const FRAGMENTS: usize> Stage<D, FRAGMENTS> {
    const TOKENS: u32 = AccumulatorTile::<FRAGMENTS>::COLUMNS;
    const WEIGHT_BYTES: u32 = group_bytes::<D>(BLOCK);

    fn of(step: u32, end: u32, group: u32) -> Self {
        let activations =
            dynamic_shared().offset(step % STAGES * stage_bytes::<D>(FRAGMENTS as u32));
        let weights =
            activations.offset(activation_bytes(FRAGMENTS as u32) + group * Self::WEIGHT_BYTES);
        Self { activations, weights, step, exists: step < end, format: PhantomData }
    }

    /// The token and the first column of the vector that this thread copies in each step.
    fn own_vector() -> (u32, u32) {
        let first = thread::thread_idx_x() * VECTOR;
        (first / BLOCK, first % BLOCK)
    }

    /// Where that is in a tile's first step, unless the token is past the last.
    fn own_activations(x: Matrix<f16>, token_tile: u32) -> Option<Global<f16>> {
        let (token, column) = Self::own_vector();
        let token = token_tile * Self::TOKENS + token;
        (token < x.rows).then(|| x.row(token).offset(column))
    }

    fn chunk(&self, column: u32) -> Shared<u8> {
        self.activations.offset(column / CHUNK * chunk_bytes(FRAGMENTS as u32))
    }

    fn copy_activations(&self, own: Option<Global<f16>>) {
        let (token, column) = Self::own_vector();
        if self.exists && token < Self::TOKENS {
            let swizzled = SwizzledTile::<f16>::chunk_offset(token, column % CHUNK / VECTOR);
            let place = self.chunk(column).offset(swizzled);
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
        Copiers::warp(Self::WEIGHT_BYTES).start(self.weights, source, bytes);
    }

    // ANCHOR: multiply
    /// Tensor cores multiply the bare codes. A lane has far fewer sums than weights, so it scales those.
    fn multiply(&self, sums: &mut AccumulatorTile<FRAGMENTS>) {
        let pairs_in_group = D::GROUP / PAIR;
        for group in 0..BLOCK / D::GROUP {
            let first_pair = group * pairs_in_group;
            let mut unscaled = AccumulatorTile::<FRAGMENTS>::ZERO;
            for pair in first_pair..first_pair + pairs_in_group {
                let activations = SwizzledTile::new(self.chunk(pair * PAIR).cast());
                multiply_pair(D::codes(self.weights, pair), activations, pair % 2, &mut unscaled);
            }
            let groups = D::groups(self.weights, first_pair);
            for position in AccumulatorTile::<FRAGMENTS>::positions() {
                let scale = groups[position.half].scale.widen();
                sums[position] = fma(unscaled[position], scale, sums[position]);
            }
        }
    }
    // ANCHOR_END: multiply
}
