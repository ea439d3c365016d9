//! Narrows activations to 16 bits, and lays them out so that a tile comes into shared memory as one
//! plain copy: `[tile of tokens][chunk][token][64 values, swizzled]`.
//!
//! An f16 ends at 65504, and activations don't. So each token is first scaled by a power of two, and
//! the factor that undoes this goes to the epilogue.
//!
//! A block owns a token, and its threads take the runs in turn.

use core::array::from_fn;

use bytemuck::{Pod, Zeroable};
use compat::{BlockQ8_1, bf16, f16};
use simt::tensor::{Element, SwizzledTile, TILE_ROW_BYTES};
use simt::{Global, GlobalMut, grid, kernel, shared_array, thread, warp};

use super::scaling::{Scaling, largest};
use super::tile_bytes;
use crate::formats::fragments::{CHUNK, Decoder};
use crate::formats::kind::Kind;
use crate::formats::{Float, RUN, SPAN, SPAN_SLICES};
use crate::matmul::Problem;

/// The threads of a block.
pub const THREADS: u32 = 512;
const WARPS: u32 = THREADS / warp::SIZE;
/// The runs that a thread keeps in registers while the block finds the scaling. It loads others twice.
const KEPT: usize = 2;
const CHUNK_RUNS: u32 = CHUNK / RUN;
const SPAN_RUNS: u32 = SPAN / RUN;

/// The order in which a [`Decoder`] gives the values of a row.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Order {
    /// Nibble `i` is the run of a span that comes `i`th.
    runs: u64,
    evens_first: u32,
    /// The tokens of a tile.
    tile_tokens: u32,
}

impl Order {
    /// For weights in format `D`, and tiles of `tile_tokens`.
    pub fn new<D: Decoder>(tile_tokens: u32) -> Self {
        let runs = (0..SPAN_SLICES)
            .flat_map(D::fragment_runs)
            .rev()
            .fold(0, |runs, run| runs << 4 | u64::from(run));
        Self { runs, evens_first: D::EVENS_FIRST.into(), tile_tokens }
    }

    fn source_run(self, run: u32) -> u32 {
        run - run % SPAN_RUNS + (self.runs >> (run % SPAN_RUNS * 4)) as u32 % SPAN_RUNS
    }
}

/// `k` must be whole chunks, and tokens of floats aligned to 16 bytes. Launch a block of whole warps for
/// each token. It may overlap the kernel before.
#[kernel(tier = Sm80, max_threads = THREADS, min_blocks = 2, T in [f16, bf16])]
pub fn pack<T: Element>(
    x: Global<u8>,
    packed: GlobalMut<u8>,
    factors: GlobalMut<f32>,
    problem: Problem,
    order: Order,
) {
    grid::allow_next();
    grid::wait_for_previous();
    let (token, own) = (thread::block_idx_x(), thread::thread_idx_x());
    let load = |run: u32| load_run(x, problem, token, order.source_run(run));
    let own_run = |turn: u32| own + turn * thread::block_dim_x();
    let kept: [Values; KEPT] = from_fn(|turn| load(own_run(turn as u32)));
    let others = (KEPT as u32..).map(own_run).take_while(|&run| run < problem.k / RUN);

    let scaling = if T::IS_BF16 {
        Scaling::NONE
    } else {
        let most = |most: u32, run| most.max(largest(&load(run)));
        block_scaling(others.clone().fold(largest(kept.as_flattened()), most))
    };
    if own == 0 {
        factors.store(token, scaling.factor() * problem.w_scale);
    }

    let tile = packed
        .offset((token / order.tile_tokens) as usize * tile_bytes(problem.k, order.tile_tokens));
    let store = |run: u32, values: Values| {
        let values = values.map(|value| scaling.apply(value));
        let chunk = tile
            .offset((run / CHUNK_RUNS) as usize * (order.tile_tokens * TILE_ROW_BYTES) as usize);
        for half in 0..2 {
            let value = |i: usize| {
                if order.evens_first != 0 { values[2 * i + half] } else { values[8 * half + i] }
            };
            let place = SwizzledTile::<T>::chunk_offset(
                token % order.tile_tokens,
                2 * (run % CHUNK_RUNS) + half as u32,
            );
            chunk
                .offset(place)
                .cast()
                .store_vector::<4>(0_u32, from_fn(|i| T::pack(value(2 * i), value(2 * i + 1))));
        }
    };
    for turn in 0..KEPT {
        if own_run(turn as u32) < problem.k / RUN {
            store(own_run(turn as u32), kept[turn]);
        }
    }
    others.for_each(|run| store(run, load(run)));
}

type Values = [f32; RUN as usize];

/// Run `run` of a token, or zeros for a thread that has none.
fn load_run(x: Global<u8>, problem: Problem, token: u32, run: u32) -> Values {
    if run >= problem.k / RUN {
        [0.0; _]
    } else if problem.x_kind != Kind::Q8_1 {
        problem.load_floats::<_, 1>(x, |_| (token, (run * RUN) as usize))[0]
    } else {
        let block = problem.token::<BlockQ8_1>(x, token).offset(run / 2);
        let (d, codes) = (
            block.cast::<f16>().load(0_u32).widen(),
            block.cast::<u32>().offset(1_u32).cast::<[u32; 4]>().load(run % 2),
        );
        from_fn(|i| d * f32::from(codes[i / 4].to_le_bytes()[i % 4] as i8))
    }
}

/// The block finds the largest of the token's values, given each thread's `most`.
fn block_scaling(mut most: u32) -> Scaling {
    let (per_warp, own) = (shared_array::<u32, { WARPS as usize }>(), thread::thread_idx_x());
    most = warp::reduce::<{ warp::SIZE }, _>(most, u32::max);
    if own.is_multiple_of(warp::SIZE) {
        per_warp.store(own / warp::SIZE, most);
    }
    thread::sync_threads();
    let most = per_warp.load((own % warp::SIZE).min(thread::block_dim_x() / warp::SIZE - 1));
    Scaling::for_largest(warp::reduce::<{ warp::SIZE }, _>(most, u32::max))
}
