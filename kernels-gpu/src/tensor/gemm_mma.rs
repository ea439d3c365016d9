//! Tensor cores on Ampere: `mma`, fed by a pipeline of asynchronous copies.
//!
//! A block owns a tile of 128 rows by up to 64 tokens, and each of its eight warps one group of rows.
//! The idea is to *compute one step while the next few are on their way*: shared memory has up to six
//! stages, each with a step of the weights as they are stored, and of the packed activations.

use simt::tensor::{SwizzledTile, TILE_ROW_BYTES};
use simt::{
    Global, GlobalMut, Shared, Tier, async_copy, dynamic_shared, grid, kernel, thread, tier, warp,
};

use super::decode::{Decoder, decode_chunk, group_bytes, step_source, step_values};
use super::output::Outputs;
use super::{CHUNK, OCTET, Schedule, pack};
use crate::problem::Problem;

/// The groups of rows in a tile.
pub const GROUPS: u32 = 8;
/// The threads of a block.
pub const THREADS: u32 = GROUPS * warp::SIZE;
const MOST_STAGES: u32 = 6;

const fn chunk_bytes(octets: usize) -> u32 {
    octets as u32 * OCTET * TILE_ROW_BYTES
}

const fn activation_bytes<D: Decoder>(octets: usize) -> u32 {
    D::STEP / CHUNK * chunk_bytes(octets)
}

const fn stage_bytes<D: Decoder>(octets: usize) -> u32 {
    activation_bytes::<D>(octets) + GROUPS * group_bytes::<D>(D::STEP)
}

/// The dynamic shared memory that a block takes: on Hopper, just under half a multiprocessor's.
///
/// It takes this much even if its stages need less. Blocks of an overlapping launch start wherever
/// there is room, and if a third fitted, some multiprocessors would get three while others got one.
pub const fn shared_bytes(tier: Tier) -> u32 {
    if matches!(tier, Tier::Sm90a) { 108 << 10 } else { Tier::Sm80.max_shared_bytes() }
}

/// How many stages fit. It needs two, which K-quants with 64 tokens may not get.
pub fn stages<D: Decoder>(octets: usize, tier: Tier) -> u32 {
    (shared_bytes(tier) / stage_bytes::<D>(octets)).min(MOST_STAGES)
}

// ANCHOR: kernel
/// `x` and `factors` come from [`pack`]. Launch the blocks that `schedule` was made for. It may overlap
/// the kernel before.
#[kernel(
    tier = Sm80,
    max_threads = THREADS,
    // With few tokens, two blocks run side by side, and leave registers for the kernels that follow.
    min_blocks = if OCTETS == 2 { 3 } else { 1 },
    D in crate::tensor_formats!,
    OCTETS in [2, 4, 8],
)]
pub fn gemm_mma<D: Decoder, const OCTETS: usize>(
    x: Global<u8>,
    factors: Global<f32>,
    w: Global<u8>,
    y: GlobalMut<f32>,
    partials: GlobalMut<f32>,
    problem: Problem,
    schedule: Schedule,
) {
    grid::allow_next();
    let (group, ahead) = (warp::warp_id(), stages::<D>(OCTETS, tier()).max(2) - 1);
    for piece in schedule.pieces() {
        let x = x.offset(
            schedule.token_tile(piece.tile) as usize
                * pack::tile_bytes(problem.k, OCTETS as u32 * OCTET),
        );
        let stage = |step: u32| Stage::<D, OCTETS>::of(step, piece.steps.end, group, problem);
        let copy_weights = |step| {
            stage(step).copy_weights(step_source::<D>(
                w,
                problem,
                schedule.first_group(piece.tile) + group,
                step,
            ))
        };

        (0..ahead).for_each(|i| copy_weights(piece.steps.start + i));
        grid::wait_for_previous();
        for i in 0..ahead {
            stage(piece.steps.start + i).copy_activations(x);
            async_copy::commit();
        }

        let mut sums = [[0.0; 4]; OCTETS];
        for step in piece.steps.clone() {
            wait_for_oldest(ahead);
            // This also frees the previous step's stage, which the next copies go to.
            thread::sync_threads();
            copy_weights(step + ahead);
            stage(step + ahead).copy_activations(x);
            async_copy::commit();
            stage(step).multiply(&mut sums);
        }
        Outputs { y, factors, problem, schedule, group }.store_piece(&piece, partials, &sums);
        thread::sync_threads();
    }
}
// ANCHOR_END: kernel

fn wait_for_oldest(groups_under_way: u32) {
    match groups_under_way {
        1 => async_copy::wait::<0>(),
        2 => async_copy::wait::<1>(),
        3 => async_copy::wait::<2>(),
        4 => async_copy::wait::<3>(),
        _ => async_copy::wait::<4>(),
    }
}

/// A step's place in shared memory, as one warp sees it.
struct Stage<D, const OCTETS: usize> {
    activations: Shared<u8>,
    weights: Shared<D>,
    step: u32,
    /// None past the end of the piece, so that copying there does nothing.
    values: u32,
}

impl<D: Decoder, const OCTETS: usize> Stage<D, OCTETS> {
    fn of(step: u32, end: u32, group: u32, problem: Problem) -> Self {
        let activations = dynamic_shared::<u8>()
            .offset(step % stages::<D>(OCTETS, tier()) * stage_bytes::<D>(OCTETS));
        let weights = activations
            .offset(activation_bytes::<D>(OCTETS) + group * group_bytes::<D>(D::STEP))
            .cast();
        Self {
            activations,
            weights,
            step,
            values: if step < end { step_values::<D>(problem, step) } else { 0 },
        }
    }

    /// The warp copies its own group.
    fn copy_weights(&self, source: Global<u8>) {
        let bytes = [self.values, D::STEP].map(group_bytes::<D>);
        copy(self.weights.cast(), source, bytes, warp::lane_id(), warp::SIZE);
    }

    /// The block copies them together.
    fn copy_activations(&self, tile: Global<u8>) {
        let source = tile.offset(self.step as usize * activation_bytes::<D>(OCTETS) as usize);
        let bytes = [self.values, D::STEP].map(|values| values / CHUNK * chunk_bytes(OCTETS));
        copy(self.activations, source, bytes, thread::thread_idx_x(), THREADS);
    }

    fn multiply(&self, sums: &mut [[f32; 4]; OCTETS]) {
        for chunk in 0..D::STEP / CHUNK {
            if chunk * CHUNK >= self.values {
                break;
            }
            let a = decode_chunk::<D>(self.weights.cast(), chunk);
            let tile =
                SwizzledTile::new(self.activations.offset(chunk * chunk_bytes(OCTETS)).cast());
            for half in 0..2 {
                for octet in 0..OCTETS {
                    let [first, second] = tile.load_b(octet as u32, half as u32);
                    warp::mma(a[2 * half], first, &mut sums[octet]);
                    warp::mma(a[2 * half + 1], second, &mut sums[octet]);
                }
            }
        }
    }
}

/// Starts the share of `member` of `members` threads in copying `bytes`, which are at most `most`.
fn copy(
    destination: Shared<u8>,
    source: Global<u8>,
    [bytes, most]: [u32; 2],
    member: u32,
    members: u32,
) {
    let (destination, source) = (destination.offset(16 * member), source.offset(16 * member));
    for round in 0..most.div_ceil(16 * members) {
        let offset = round * 16 * members;
        if offset + 16 * member < bytes {
            async_copy::start(destination.offset(offset), source.offset(offset));
        }
    }
}
