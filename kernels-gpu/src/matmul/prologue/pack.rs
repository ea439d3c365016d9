//! Narrows activations to 16 bits, and lays them out [as a GEMM reads them](super::packed).
//!
//! An f16 ends at 65504, and activations don't. So each token is first scaled by a power of two, and
//! the factor that undoes this goes to the epilogue. So does the factor of any [norm](super::norm).
//!
//! A thread block owns a token, and its threads take the sub-blocks in turn.

use core::array::from_fn;

use bytemuck::{Pod, Zeroable};
use compat::{bf16, f16};
use simt::space::Output;
use simt::tensor::{Element, SwizzledTile};
use simt::{Global, GlobalMut, grid, kernel, shared_array, thread, warp};

use super::Activations;
use super::norm::{BlockNorms, RmsNorm};
use super::packed::{Packed, chunk_bytes};
use super::scaling::{Scaling, largest};
use crate::experts::Choices;
use crate::formats::fragments::{CHUNK, Decoder};
use crate::formats::{SUB_BLOCK, SUPER_BLOCK, SUPER_BLOCK_PAIRS};
use crate::matmul::FRAGMENT_TOKENS;
use crate::matmul::epilogue::Epilogue;

/// The most threads of a block.
pub const THREADS: u32 = 512;
/// The sub-blocks that a thread keeps in registers while the block finds the scaling. It loads others twice.
const KEPT: usize = 2;

/// A sub-block of activations.
type Values = [f32; SUB_BLOCK as usize];

/// What the weights' [`Decoder`] asks of the activations.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Order {
    /// Nibble `i` is the sub-block of a super-block that comes `i`th.
    sub_blocks: u64,
    evens_first: u32,
    /// What the sums have to be multiplied by for the weights' sake.
    weights_factor: f32,
}

impl Order {
    /// For weights in format `D` that have this `scale`.
    pub fn new<D: Decoder>(scale: f32) -> Self {
        let in_order = (0..SUPER_BLOCK_PAIRS).flat_map(D::order);
        let sub_blocks = in_order.rev().fold(0, |later, index| later << 4 | u64::from(index));
        Self { sub_blocks, evens_first: D::EVENS_FIRST.into(), weights_factor: scale * D::FACTOR }
    }

    /// The column that a sub-block comes from, given the one that it goes to.
    fn source(self, column: u32) -> u32 {
        let place = column % SUPER_BLOCK / SUB_BLOCK;
        let sub_block = (self.sub_blocks >> (4 * place)) as u32 & 0xF;
        column - place * SUB_BLOCK + sub_block * SUB_BLOCK
    }
}

/// Tokens of floats must be aligned to 16 bytes. Launch a block of whole warps for each token. It may
/// overlap the kernel before.
#[kernel(max_threads = THREADS, min_blocks = 2, T in [f16, bf16])]
pub fn pack<T: Element>(
    x: Activations,
    packed: Packed<T, Output>,
    factors: GlobalMut<f32>,
    order: Order,
) {
    pack_token(x, packed, factors, order, RmsNorm::default(), own_token);
}

/// [`pack`](fn@pack) after a `norm`. The gains take so many registers that an SM holds half as many threads.
#[kernel(max_threads = THREADS, T in [f16, bf16])]
pub fn norm_and_pack<T: Element>(
    x: Activations,
    packed: Packed<T, Output>,
    factors: GlobalMut<f32>,
    order: Order,
    norm: RmsNorm,
) {
    pack_token(x, packed, factors, order, norm, own_token);
}

/// [`pack`](fn@pack) with a block for each slot, which has one of the `places`. One that has no expert gets its outputs in `y` here.
#[kernel(max_threads = THREADS, min_blocks = 2, T in [f16, bf16])]
pub fn pack_slots<T: Element>(
    x: Activations,
    packed: Packed<T, Output>,
    factors: GlobalMut<f32>,
    order: Order,
    choices: Choices,
    places: Global<u32>,
    y: Epilogue,
) {
    pack_token(x, packed, factors, order, RmsNorm::default(), |slot| {
        let expert = choices.expert(slot).inspect_err(|&filler| y.of_slot(slot).fill(filler));
        expert.ok().map(|_| [choices.input(slot), places.load(slot)])
    });
}

#[inline]
fn own_token(block: u32) -> Option<[u32; 2]> {
    Some([block; 2])
}

/// `choose` gives the token that a block reads, if any, and its place among the packed ones.
#[inline(always)]
fn pack_token<T: Element>(
    x: Activations,
    packed: Packed<T, Output>,
    factors: GlobalMut<f32>,
    order: Order,
    norm: RmsNorm,
    choose: impl Fn(u32) -> Option<[u32; 2]>,
) {
    grid::allow_next();
    norm.prefetch(x.columns());
    grid::wait_for_previous();
    let Some([token, place]) = choose(thread::block_idx_x()) else { return };
    let own_column =
        |turn: u32| (thread::thread_idx_x() + turn * thread::block_dim_x()) * SUB_BLOCK;
    let load = |column: u32| x.load_sub_block(token, order.source(column));
    let other_columns = (KEPT as u32..).map(own_column).take_while(|&column| column < x.columns());

    let mut norms = BlockNorms::new(norm);
    let (kept, own_largest, prescale) = loop {
        let prescale = norms.prescale(0);
        let mut take = |column: u32, values: Values| {
            if !norm.is_present() || column >= x.columns() {
                return values;
            }
            norms.take(0, prescale, values, norm.gain.load_vector(order.source(column)))
        };
        let or_zeros = |column: u32| if column < x.columns() { load(column) } else { [0.0; _] };
        let loaded: [Values; KEPT] = from_fn(|turn| or_zeros(own_column(turn as u32)));
        let kept: [Values; KEPT] = from_fn(|turn| take(own_column(turn as u32), loaded[turn]));
        let mut own_largest = largest(kept.as_flattened());
        if !T::IS_BF16 || norm.is_present() {
            for column in other_columns.clone() {
                own_largest = own_largest.max(largest(&take(column, load(column))));
            }
        }
        if !norm.is_present() || norms.finish(1, x.columns()) {
            break (kept, own_largest, prescale);
        }
    };
    let scaling = if T::IS_BF16 { Scaling::NONE } else { block_scaling(own_largest) };
    let factor = scaling.factor() * norms.factor(0) * order.weights_factor;
    if thread::thread_idx_x() == 0 {
        factors.store(place, factor);
    }

    let store = |column: u32, values: Values| {
        store_sub_block(packed, order, place, column, values.map(|value| scaling.apply(value)));
    };
    for turn in 0..KEPT {
        if own_column(turn as u32) < x.columns() {
            store(own_column(turn as u32), kept[turn]);
        }
    }
    other_columns.for_each(|column| {
        store(column, norm.apply_gains(prescale, order.source(column), load(column)))
    });
}

/// The block finds the largest of the token's values, given that of each thread.
fn block_scaling(own_largest: u32) -> Scaling {
    let of_warps = shared_array::<u32, { (THREADS / warp::SIZE) as usize }>();
    let of_own_warp = warp::greatest(own_largest);
    if warp::lane_id() == 0 {
        of_warps.store(warp::warp_id(), of_own_warp);
    }
    thread::sync_threads();
    let last_warp = thread::block_dim_x() / warp::SIZE - 1;
    let of_one_warp = of_warps.load(warp::lane_id().min(last_warp));
    Scaling::for_largest(warp::greatest(of_one_warp))
}

/// Narrows the sub-block from `column` on, and writes it as two of the 16-byte vectors that the swizzle moves.
fn store_sub_block<T: Element>(
    packed: Packed<T, Output>,
    order: Order,
    token: u32,
    column: u32,
    values: Values,
) {
    const VECTOR: usize = 8;
    let tile_tokens = packed.fragments * FRAGMENT_TOKENS;
    let chunks_before = (column / CHUNK) as usize * chunk_bytes(packed.fragments) as usize;
    let chunk = packed.tile(token / tile_tokens).offset(chunks_before);
    for half in 0..2 {
        let value = |i: usize| {
            if order.evens_first != 0 { values[2 * i + half] } else { values[VECTOR * half + i] }
        };
        let words: [u32; 4] = from_fn(|i| T::pack(value(2 * i), value(2 * i + 1)));
        let vector = column % CHUNK / VECTOR as u32 + half as u32;
        let swizzled = SwizzledTile::<T>::chunk_offset(token % tile_tokens, vector);
        chunk.offset(swizzled).cast().store_vector(0_u32, words);
    }
}
