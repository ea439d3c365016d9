//! Tensor cores on Hopper: `wgmma`, fed by TMA.
//!
//! The idea is *warp specialization*. A block owns a tile of up to 256 rows by 128 tokens. Two threads
//! do nothing but keep two rings of shared memory full, and up to sixteen warps do nothing but decode and
//! multiply. While one warpgroup decodes, the others keep the tensor cores busy.
//!
//! ```text
//! warp 16 ── TMA ──> ring of weights, a step each ───> warps 0..16, a group each: decode ─ A ─┐
//! warp 17 ── TMA ──> ring of activations, a chunk each ─────────────────────────────────── B ─┴─ wgmma
//! ```
//!
//! With a ring of its own, the weights' producer needn't wait for the previous kernel: the first step is
//! there by the time that the activations exist.

use core::ops::Range;

use simt::pipeline::{Release, Ring};
use simt::tensor::{Accumulator, SwizzledTile};
use simt::{
    Global, GlobalMut, Parameter, TensorMap, Tier, dynamic_shared, grid, kernel, shared_array,
    thread, warp, warpgroup,
};

use crate::formats::fragments::{
    Decoder, decode_chunk, group_bytes, group_source, has_whole_steps, step_values,
};
use crate::matmul::epilogue::tile::{Factors, Outputs};

use crate::formats::SPAN;
use crate::formats::fragments::{CHUNK, OCTET, chunk_bytes};
use crate::formats::layout::GROUP_ROWS;
use crate::matmul::Problem;
use crate::matmul::epilogue::Output;
use crate::matmul::schedule::stream_k::{Piece, Schedule};

/// The most groups of rows in a tile, each with a consumer warp. A tile has whole warpgroups of them.
pub const GROUPS: u32 = 16;
/// The threads of a block: the consumers, and a warpgroup that holds the two producers.
pub const THREADS: u32 = GROUPS * warp::SIZE + warpgroup::SIZE;
const MOST_STAGES: u32 = 8;

/// The values along K in a step. Each costs the producer a copy for each group, so they are long if they can be.
pub const fn step_size<D: Decoder>() -> u32 {
    if group_bytes::<D>(SPAN) <= 3 << 10 { SPAN } else { D::STEP }
}

/// The number and the size of a ring's stages.
const fn activation_stages(octets: usize) -> (u32, u32) {
    (if octets <= 8 { MOST_STAGES } else { 5 }, chunk_bytes(octets))
}

/// The weights get all the memory that is left.
const fn weight_stages<D: Decoder>(octets: usize) -> (u32, u32) {
    const FOR_BARRIERS: u32 = 1024;
    let (activations, bytes) =
        (activation_stages(octets), GROUPS * group_bytes::<D>(step_size::<D>()));
    let fitting =
        (Tier::Sm90a.max_shared_bytes() - FOR_BARRIERS - activations.0 * activations.1) / bytes;
    (if fitting < MOST_STAGES { fitting } else { MOST_STAGES }, bytes)
}

/// The dynamic shared memory that it needs.
pub const fn shared_bytes<D: Decoder>(octets: usize) -> u32 {
    let (activations, weights) = (activation_stages(octets), weight_stages::<D>(octets));
    activations.0 * activations.1 + weights.0 * weights.1
}

/// Where the activations come from: one of these is absent.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Activations {
    /// What [`pack`] made of them.
    pub packed: Global<u8>,
    /// The caller's own matrix. If it has the operands' type, and the decoder keeps its values in order,
    /// TMA can cut and swizzle the tiles by itself.
    pub map: TensorMap,
}

// ANCHOR: kernel
/// Launch the blocks that `schedule` was made for. It may overlap the kernel before.
#[kernel(
    tier = Sm90a,
    // A bound past the block's size caps the registers, which leaves room for the next kernels to start.
    max_threads = if OCTETS <= 8 { 768 } else { THREADS },
    D in crate::tensor_formats!,
    OCTETS in [4, 8, 12, 16],
)]
pub fn gemm_wgmma<D: Decoder, const OCTETS: usize>(
    x: Activations,
    factors: Factors,
    w: Global<u8>,
    y: Output,
    partials: GlobalMut<Accumulator>,
    problem: Problem,
    schedule: Schedule,
) {
    grid::allow_next();
    let schedule = schedule.of_band(thread::block_idx_y());
    let warp = warp::broadcast_warp_id();
    let (mut activations, mut weights) = rings::<D, OCTETS>(warp, schedule.groups);
    // Only the larger tiles need more than an equal share.
    let moves_registers = OCTETS > 8;

    if warp >= GROUPS {
        if moves_registers {
            warpgroup::release_registers::<32>();
        }
        if warp::lane_id() == 0 && warp == GROUPS {
            produce_weights::<D>(weights, w, problem, schedule);
        } else if warp::lane_id() == 0 && warp == GROUPS + 1 {
            produce_activations::<D, OCTETS>(activations, x, problem, schedule);
        }
    } else if warp < schedule.groups {
        if moves_registers {
            warpgroup::claim_registers::<112>();
        }
        grid::wait_for_previous();
        for piece in schedule.pieces() {
            // Past the last group any will do, since its results are dropped.
            let group = warp.min(groups_in(&piece, problem, schedule) - 1);
            let sums = consume::<D, OCTETS>(&mut activations, &mut weights, &piece, group, problem);
            let outputs = Outputs { y, partials, schedule, tile: piece.tile, group: warp };
            outputs.store_piece(&sums, outputs.factors(factors));
        }
    }
}
// ANCHOR_END: kernel

fn rings<D: Decoder, const OCTETS: usize>(warp: u32, consumers: u32) -> (Ring, Ring) {
    let barriers = shared_array::<u64, { 4 * MOST_STAGES as usize }>();
    let ((x_stages, x_bytes), (w_stages, w_bytes)) =
        (activation_stages(OCTETS), weight_stages::<D>(OCTETS));
    let activations = Ring::new(barriers, dynamic_shared(), x_stages, x_bytes, Release::ByWarp);
    let weights = Ring::new(
        barriers.offset(2 * MOST_STAGES),
        dynamic_shared().offset(x_stages * x_bytes),
        w_stages,
        w_bytes,
        Release::ByLane,
    );
    if warp == 0 {
        activations.init(consumers);
        weights.init(consumers);
    }
    thread::sync_threads();
    (activations, weights)
}

fn produce_weights<D: Decoder>(
    mut ring: Ring,
    w: Global<u8>,
    problem: Problem,
    schedule: Schedule,
) {
    let step_bytes = group_bytes::<D>(step_size::<D>());
    for piece in schedule.pieces() {
        let (first_group, groups) =
            (schedule.first_group(piece.tile), groups_in(&piece, problem, schedule));
        for step in piece.steps {
            let bytes = group_bytes::<D>(step_values::<D>(problem, step_size::<D>(), step));
            let (stage, full) = ring.produce(groups * bytes);
            // One thread starts all the copies, so it has no time to work each address out afresh.
            let mut source =
                group_source(w, problem, first_group).offset(step as usize * step_bytes as usize);
            for group in 0..GROUPS {
                if group < groups {
                    full.copy(stage.offset(group * step_bytes), source, bytes);
                }
                source = source.offset(GROUP_ROWS as usize * problem.w_stride as usize);
            }
            // The last loads and stores of the kernels before would queue behind any more than a step.
            grid::wait_for_previous();
        }
    }
}

fn produce_activations<D: Decoder, const OCTETS: usize>(
    mut ring: Ring,
    x: Activations,
    problem: Problem,
    schedule: Schedule,
) {
    let bytes = activation_stages(OCTETS).1;
    let (tile_tokens, is_mapped) = (OCTETS as u32 * OCTET, !D::EVENS_FIRST && x.map.exists());
    if is_mapped {
        x.map.acquire();
    }
    grid::wait_for_previous();
    for piece in schedule.pieces() {
        let tile = schedule.token_tile(piece.tile);
        let packed = x
            .packed
            .offset(tile as usize * crate::matmul::prologue::tile_bytes(problem.k, tile_tokens));
        for chunk in chunks::<D>(&piece, problem) {
            let (stage, full) = ring.produce(bytes);
            if is_mapped {
                full.copy_tile::<D::Operand>(
                    SwizzledTile::new(stage.cast()),
                    x.map,
                    tile * tile_tokens,
                    chunk * CHUNK,
                );
            } else {
                full.copy(stage, packed.offset(chunk as usize * bytes as usize), bytes);
            }
        }
    }
}

// ANCHOR: consume
fn consume<D: Decoder, const OCTETS: usize>(
    activations: &mut Ring,
    weights: &mut Ring,
    piece: &Piece,
    group: u32,
    problem: Problem,
) -> [Accumulator; OCTETS] {
    let mut sums = [[0.0; 4]; OCTETS];
    let mut chunks_left = chunks::<D>(piece, problem).len() as u32;
    while chunks_left > 0 {
        let own_weights = weights.wait().offset(group * group_bytes::<D>(step_size::<D>()));
        for chunk in 0..step_size::<D>() / CHUNK {
            if has_whole_steps::<D>(step_size::<D>()) || chunk < chunks_left {
                let a = decode_chunk::<D>(own_weights, chunk);
                warpgroup::mma(a, SwizzledTile::new(activations.wait().cast()), &mut sums);
                activations.release();
            }
        }
        weights.release();
        chunks_left = chunks_left.saturating_sub(step_size::<D>() / CHUNK);
    }
    sums
}
// ANCHOR_END: consume

/// The groups of `piece` that lie inside the matrix.
fn groups_in(piece: &Piece, problem: Problem, schedule: Schedule) -> u32 {
    schedule.groups.min(problem.n.div_ceil(GROUP_ROWS) - schedule.first_group(piece.tile))
}

fn chunks<D: Decoder>(Piece { steps, .. }: &Piece, problem: Problem) -> Range<u32> {
    let in_step = step_size::<D>() / CHUNK;
    steps.start * in_step..(steps.end * in_step).min(problem.k / CHUNK)
}
