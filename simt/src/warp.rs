//! What the 32 lanes of a warp do together.
//!
//! Every lane of the warp must reach the same call, except for [`lane_id`] and [`warp_id`]. Shuffles, votes,
//! reductions and scans exchange registers; only [`sync_warp`] orders accesses to memory.

use core::ops::Add;

use bytemuck::{Pod, cast};

use crate::tensor::{Accumulator, Element, FragmentA, FragmentB};
use crate::{Shared, backend};

/// The number of lanes in a warp.
pub const SIZE: u32 = 32;

/// How a shuffle finds the lane to read from.
#[derive(Clone, Copy)]
pub(crate) enum Shuffle {
    Index,
    InQuad,
    FromQuad,
    Up,
    Down,
    Xor,
}

/// This thread's place in its warp.
#[inline]
pub fn lane_id() -> u32 {
    backend::lane_id()
}

/// This warp's place in its block.
#[inline]
pub fn warp_id() -> u32 {
    let ([x, y, z], [width, height, _]) = (backend::thread_idx(), backend::block_dim());
    ((z * height + y) * width + x) / SIZE
}

/// [`warp_id`] in a block that extends along x alone, broadcast from lane 0 by a shuffle.
///
/// That proves to the compiler that all lanes agree. What is derived from it can then live in the warp's
/// uniform registers, and branches on it need no care for divergence.
#[inline]
#[track_caller]
pub fn broadcast_warp_id() -> u32 {
    #[cfg(not(target_os = "cuda"))]
    assert!(backend::block_dim()[1..] == [1, 1], "in a block with a y or a z, use warp_id");
    shuffle(crate::thread::thread_idx_x() / SIZE, 0)
}

/// True in exactly one lane, and always the same one (`elect.sync`, on `sm_90a`). The whole warp must call it.
///
/// Use it for the thread that starts copies by TMA, which take their addresses from the warp's uniform registers. Under
/// `lane_id() == 0` the compiler can't tell that one lane is left, and wraps each copy in a loop over the lanes.
#[inline]
#[track_caller]
pub fn elect() -> bool {
    backend::elect()
}

/// Waits until every lane is here. What they wrote before, all can read after.
#[inline]
#[track_caller]
pub fn sync_warp() {
    backend::sync_warp();
}

#[inline]
#[track_caller]
fn shuffle_by<T: Pod>(mode: Shuffle, value: T, operand: u32) -> T {
    const { assert!(size_of::<T>() == 4, "a shuffle moves one 32-bit register") };
    cast(backend::shuffle(mode, cast(value), operand))
}

/// The `value` of lane `source` (modulo 32).
#[inline]
#[track_caller]
pub fn shuffle<T: Pod>(value: T, source: u32) -> T {
    shuffle_by(Shuffle::Index, value, source)
}

/// The `value` of lane `source` (modulo 4) of this lane's four neighbours: `__shfl_sync` with a width of 4.
#[inline]
#[track_caller]
pub fn shuffle_in_quad<T: Pod>(value: T, source: u32) -> T {
    shuffle_by(Shuffle::InQuad, value, source)
}

/// The `value` of the lane that has the same place as this one in another `quad` (modulo 8). Unlike a [`shuffle`] from
/// `4 * quad + lane % 4`, it takes no register for a constant.
#[inline]
#[track_caller]
pub fn shuffle_from_quad<T: Pod>(value: T, quad: u32) -> T {
    shuffle_by(Shuffle::FromQuad, value, quad)
}

/// The `value` of the lane `distance` below this one; its own if there is none.
#[inline]
#[track_caller]
pub fn shuffle_up<T: Pod>(value: T, distance: u32) -> T {
    shuffle_by(Shuffle::Up, value, distance)
}

/// The `value` of the lane `distance` above this one; its own if there is none.
#[inline]
#[track_caller]
pub fn shuffle_down<T: Pod>(value: T, distance: u32) -> T {
    shuffle_by(Shuffle::Down, value, distance)
}

/// The `value` of the lane whose id differs from this one's in the bits of `mask`.
#[inline]
#[track_caller]
pub fn shuffle_xor<T: Pod>(value: T, mask: u32) -> T {
    shuffle_by(Shuffle::Xor, value, mask)
}

/// A word whose bit `i` is lane `i`'s `predicate`.
#[inline]
#[track_caller]
pub fn ballot(predicate: bool) -> u32 {
    backend::ballot(predicate)
}

/// Whether the `predicate` of any lane holds.
#[inline]
#[track_caller]
pub fn any(predicate: bool) -> bool {
    ballot(predicate) != 0
}

/// Whether the `predicate` of every lane holds.
#[inline]
#[track_caller]
pub fn all(predicate: bool) -> bool {
    !any(!predicate)
}

/// Combines `value` over each run of `LANES` neighbouring lanes, all of which get the result.
#[inline]
#[track_caller]
pub fn reduce<const LANES: u32, T: Pod>(mut value: T, combine: impl Fn(T, T) -> T) -> T {
    const { assert!(LANES.is_power_of_two() && LANES <= SIZE) };
    for step in 0..LANES.ilog2() {
        value = combine(value, shuffle_xor(value, 1 << step));
    }
    value
}

/// The greatest `value` in the warp, in every lane. From `sm_80` on that is one instruction (`redux.sync`).
#[inline]
#[track_caller]
pub fn greatest(value: u32) -> u32 {
    if crate::tier() == crate::Tier::Sm75 {
        reduce::<SIZE, _>(value, u32::max)
    } else {
        backend::greatest(value)
    }
}

/// The sum of `value` over the warp, in every lane.
#[inline]
#[track_caller]
pub fn sum<T: Pod + Add<Output = T>>(value: T) -> T {
    reduce::<SIZE, T>(value, T::add)
}

/// Combines the `value`s of lane 0 up to this one, in that order. It takes five shuffles.
#[inline]
#[track_caller]
pub fn scan<T: Pod>(mut value: T, combine: impl Fn(T, T) -> T) -> T {
    for step in 0..SIZE.ilog2() {
        let distance = 1 << step;
        let below = shuffle_up(value, distance);
        if lane_id() >= distance {
            value = combine(below, value);
        }
    }
    value
}

/// What a warp has prefix sums of: `f32`, `i32` and `u32`.
pub trait Summand: Pod {
    /// The sum of both. Integers wrap around, as they do on a GPU.
    fn plus(self, other: Self) -> Self;
}

macro_rules! summands {
    ($($type:ty: $add:path),*) => {$(
        impl Summand for $type {
            #[inline]
            fn plus(self, other: Self) -> Self {
                $add(self, other)
            }
        }
    )*};
}

summands!(f32: Add::add, i32: i32::wrapping_add, u32: u32::wrapping_add);

/// The sum of `value` over lane 0 up to this one.
#[inline]
#[track_caller]
pub fn inclusive_sum<T: Summand>(value: T) -> T {
    scan(value, T::plus)
}

/// The sum of `value` over the lanes below this one, which is zero in lane 0.
#[inline]
#[track_caller]
pub fn exclusive_sum<T: Summand>(value: T) -> T {
    let below = shuffle_up(inclusive_sum(value), 1);
    if lane_id() == 0 { T::zeroed() } else { below }
}

/// Loads four matrices of 8 rows by 16 bytes (`ldmatrix`). Lane `8·m + r` says where row `r` of
/// matrix `m` is, and lane `4·r + t` gets word `t` of row `r` of each.
#[inline]
#[track_caller]
pub fn load_matrices<T: Pod>(row: Shared<T>) -> [u32; 4] {
    backend::load_matrices::<false>(row.pointer)
}

/// [`load_matrices`], with each matrix of 8 by 8 16-bit values transposed (`ldmatrix.trans`): lane
/// `4·c + t` gets column `c` of rows `2t` and `2t + 1`.
#[inline]
#[track_caller]
pub fn load_matrices_transposed<T: Pod>(row: Shared<T>) -> [u32; 4] {
    backend::load_matrices::<true>(row.pointer)
}

/// `C += A · Bᵀ` on a tensor core (`mma.m16n8k16`). `bf16` needs `sm_80`.
#[inline]
#[track_caller]
pub fn mma<T: Element>(a: FragmentA<T>, b: FragmentB<T>, c: &mut Accumulator) {
    backend::warp_mma::<T>(a.words, b.words, c);
}

/// The bits of an f32 that [`mma_tf32`] reads: the sign, the whole exponent, and ten of the fraction.
pub const TF32_BITS: u32 = 0xFFFF_E000;

/// `C += A · Bᵀ` on f32s that are cut to their [`TF32_BITS`], with 8 values along K (`mma.m16n8k8`). It needs `sm_80`.
///
/// A has the layout of C. Of B, lane `4·g + t` has values `2t` and `2t + 1` of row `g`.
#[inline]
#[track_caller]
pub fn mma_tf32(a: Accumulator, b: [f32; 2], c: &mut Accumulator) {
    backend::warp_mma_tf32(a, b, c);
}
