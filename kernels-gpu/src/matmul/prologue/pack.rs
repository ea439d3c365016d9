//! Narrows activations to 16 bits, and lays them out [as a GEMM reads them](super::packed).
//!
//! An f16 ends at 65504, and activations don't. So each token is first scaled by a power of two, and
//! the factor that undoes this goes to the epilogue. So does the factor of any [norm](super::norm).
//!
//! A thread block owns a token, and its threads take four values each in turn, so that a warp's loads and stores have no gaps.

use core::array::from_fn;

use bytemuck::{Pod, Zeroable};
use compat::{bf16, f16};
use simt::space::Output;
use simt::tensor::{Element, SwizzledTile};
use simt::{Global, GlobalMut, grid, kernel, shared_array, thread, warp};

use super::Activations;
use super::norm::{BlockNorms, RmsNorm};
use super::packed::{CACHED_BYTES, Packed, chunk_bytes};
use super::scaling::{Scaling, largest};
use crate::experts::Choices;
use crate::formats::fragments::{CHUNK, Decoder};
use crate::formats::{SUB_BLOCK, SUPER_BLOCK, SUPER_BLOCK_PAIRS};
use crate::matmul::FRAGMENT_TOKENS;
use crate::matmul::epilogue::Epilogue;

/// The most threads of a block.
const THREADS: u32 = 512;
/// The values that a thread takes in a turn.
const VALUES: u32 = 4;
/// The turns that it keeps in registers while the block finds the scaling. It loads others twice.
const KEPT: usize = 8;

type Values = [f32; VALUES as usize];

/// The threads of a block, for tokens of these `columns`. A turn of them all is whole super-blocks.
pub fn threads(columns: u32) -> u32 {
    columns.div_ceil(VALUES * KEPT as u32).next_multiple_of(SUPER_BLOCK / VALUES).min(THREADS)
}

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

    /// The column that a value comes from, given the one that it goes to.
    fn source(self, column: u32) -> u32 {
        let place = column % SUPER_BLOCK / SUB_BLOCK;
        let sub_block = (self.sub_blocks >> (4 * place)) as u32 & 0xF;
        column - place * SUB_BLOCK + sub_block * SUB_BLOCK
    }
}

/// Tokens of floats must be aligned to 16 bytes. Launch a block of [`threads`] for each token. It may
/// overlap the kernel before.
#[kernel(max_threads = THREADS, min_blocks = 2, T in [f16, bf16])]
pub fn pack<T: Element>(
    x: Activations,
    packed: Packed<T, Output>,
    factors: GlobalMut<f32>,
    order: Order,
) {
    pack_token(x, packed, factors, order, RmsNorm::default(), outgrows_the_cache(x), own_token);
}

/// [`pack`](fn@pack) after a `norm`. The gains take so many registers that an SM holds fewer threads.
#[kernel(max_threads = THREADS, T in [f16, bf16])]
pub fn norm_and_pack<T: Element>(
    x: Activations,
    packed: Packed<T, Output>,
    factors: GlobalMut<f32>,
    order: Order,
    norm: RmsNorm,
) {
    pack_token(x, packed, factors, order, norm, outgrows_the_cache(x), own_token);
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
    pack_token(x, packed, factors, order, RmsNorm::default(), false, |slot| {
        let expert = choices.expert(slot).inspect_err(|&filler| y.of_slot(slot).fill(filler));
        expert.ok().map(|_| [choices.input(slot), places.load(slot)])
    });
}

/// Whether `x` would push what is made of it out of the L2 cache, before the GEMM has read that.
#[inline]
fn outgrows_the_cache(x: Activations) -> bool {
    u64::from(x.tokens()) * u64::from(x.columns()) >= CACHED_BYTES / size_of::<f32>() as u64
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
    is_streamed: bool,
    choose: impl Fn(u32) -> Option<[u32; 2]>,
) {
    grid::allow_next();
    norm.prefetch(x.columns());
    grid::wait_for_previous();
    let Some([token, place]) = choose(thread::block_idx_x()) else { return };
    let (first, turn_columns) = (thread::thread_idx_x() * VALUES, thread::block_dim_x() * VALUES);
    let is_inside = |turn: u32| first + turn * turn_columns < x.columns();
    let first_source = order.source(first);
    let source = |turn: u32| first_source + turn * turn_columns;
    let load =
        |turn: u32| x.load_each::<1>(token, false, |_| is_inside(turn).then(|| source(turn)))[0];
    let other_turns = (KEPT as u32..).take_while(|turn| turn * turn_columns < x.columns());

    let mut norms = BlockNorms::new(norm);
    let (kept, own_largest, prescale) = loop {
        let prescale = norms.prescale(0);
        // Through a shuffle, the compiler can't see that the loads could be made before the loop, and kept in registers.
        let first_source =
            if norm.is_present() { warp::shuffle_xor(first_source, 0) } else { first_source };
        let source = |turn: u32| first_source + turn * turn_columns;
        let mut take = |turn: u32, values: Values| {
            if !norm.is_present() {
                return values;
            }
            let gains =
                if is_inside(turn) { norm.gain.load_vector(source(turn)) } else { [0.0; _] };
            norms.take(0, prescale, values, gains)
        };
        let loaded: [Values; KEPT] =
            x.load_each(token, is_streamed, |turn| is_inside(turn).then(|| source(turn)));
        let kept: [Values; KEPT] = from_fn(|turn| take(turn as u32, loaded[turn]));
        let mut own_largest = largest(kept.as_flattened());
        if !T::IS_BF16 || norm.is_present() {
            for turn in other_turns.clone() {
                own_largest = own_largest.max(largest(&take(turn, load(turn))));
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

    let own_place = place_in(packed, order, place, first);
    let turn_bytes = bytes_before(packed, turn_columns);
    let store = |turn: u32, values: Values| {
        let words = narrow::<T>(order, values.map(|value| scaling.apply(value)));
        if is_inside(turn) {
            own_place.offset(turn as usize * turn_bytes).cast().store_vector(0_u32, words);
        }
    };
    (0..KEPT).for_each(|turn| store(turn as u32, kept[turn]));
    for turn in other_turns {
        let column = if is_inside(turn) { source(turn) } else { 0 };
        store(turn, norm.apply_gains(prescale, column, load(turn)));
    }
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

/// Narrows a lane's values. If the even ones are to come first, neighbouring lanes trade: one ends up with the evens of both, and the
/// other with the odds.
#[inline]
fn narrow<T: Element>(order: Order, [a, b, c, d]: Values) -> [u32; 2] {
    if order.evens_first == 0 {
        return [T::pack(a, b), T::pack(c, d)];
    }
    let (evens, odds, takes_evens) =
        (T::pack(a, c), T::pack(b, d), warp::lane_id().is_multiple_of(2));
    let taken = warp::shuffle_xor(if takes_evens { odds } else { evens }, 1);
    if takes_evens { [evens, taken] } else { [taken, odds] }
}

/// Where those words go, for the lane that has the values of `token` from `column` on.
fn place_in<T: Element>(
    packed: Packed<T, Output>,
    order: Order,
    token: u32,
    column: u32,
) -> GlobalMut<u8> {
    /// The values of the 16 bytes that the swizzle moves. A sub-block has two such vectors, and four lanes.
    const VECTOR: u32 = 8;
    let (lane, tile_tokens) = (column % SUB_BLOCK / VALUES, packed.fragments * FRAGMENT_TOKENS);
    let (vector, half) =
        if order.evens_first == 0 { (lane / 2, lane % 2) } else { (lane % 2, lane / 2) };
    let vector = column % CHUNK / SUB_BLOCK * (SUB_BLOCK / VECTOR) + vector;
    let swizzled = SwizzledTile::<T>::chunk_offset(token % tile_tokens, vector)
        + half * size_of::<[u32; 2]>() as u32;
    packed.tile(token / tile_tokens).offset(bytes_before(packed, column)).offset(swizzled)
}

/// Those of a tile that come before the chunk which has `column`.
fn bytes_before<T>(packed: Packed<T, Output>, column: u32) -> usize {
    (column / CHUNK) as usize * chunk_bytes(packed.fragments) as usize
}
