//! From a group's weights in shared memory to the A operands of a tensor core.
//!
//! Of each run of 16 codes, lane `4·g + t` takes word `t` in rows `g` and `g + 8`. That gives it values
//! `4t..4t + 4`, where the hardware expects `2t`, `2t + 1`, `2t + 8` and `2t + 9`. A dot product doesn't
//! care about order, so no weight is moved: the activations are [packed](super::pack) to match instead.

use core::array::from_fn;

use compat::{Block, bf16, f16};
use simt::tensor::{Element, Fragment, FragmentA};
use simt::{Global, Half2, Shared, lop3, warp};

use super::CHUNK;
use crate::format::{Fields, Format, MASK_THEN_FLIP, Run};
use crate::layout::GROUP_ROWS;
use crate::problem::Problem;

/// A format that tensor cores can multiply.
pub trait Decoder: Block {
    /// What it is decoded to.
    type Operand: Element;
    /// The values along K that come into shared memory at a time: whole blocks, and whole chunks.
    const STEP: u32;
    /// Whether each run's even values meet the first eight activations, and its odd ones the rest.
    const EVENS_FIRST: bool;

    /// Which runs of a row the fragments of its slice `slice` hold.
    fn fragment_runs(slice: u32) -> [u32; 2];

    /// The two runs of slice `slice`, of a step of one group that starts at `step`.
    fn fragments(step: Shared<u8>, slice: u32) -> [FragmentA<Self::Operand>; 2];
}

/// The bytes of `values` columns of one group.
pub const fn group_bytes<D: Decoder>(values: u32) -> u32 {
    values / D::VALUES as u32 * D::BYTES as u32 * GROUP_ROWS
}

/// The values in step `step` of a row: fewer than `D::STEP` only in the last.
pub fn step_values<D: Decoder>(problem: Problem, step: u32) -> u32 {
    if D::STEP == D::VALUES as u32 { D::STEP } else { D::STEP.min(problem.k - step * D::STEP) }
}

/// Where step `step` of `group` starts. Past the last group any will do, since its results are dropped.
pub fn step_source<D: Decoder>(
    w: Global<u8>,
    problem: Problem,
    group: u32,
    step: u32,
) -> Global<u8> {
    let row = (group * GROUP_ROWS).min(problem.n - GROUP_ROWS) as usize;
    w.offset(row * problem.w_stride as usize + step as usize * group_bytes::<D>(D::STEP) as usize)
}

/// Chunk `chunk` of a step of one group.
pub fn decode_chunk<D: Decoder>(step: Shared<u8>, chunk: u32) -> [FragmentA<D::Operand>; 4] {
    let [[a, b], [c, d]] = [0, 1].map(|half| D::fragments(step, 2 * chunk + half));
    [a, b, c, d]
}

impl<F: Format> Decoder for F {
    type Operand = f16;
    const STEP: u32 = if F::SLICES == 1 { 128 } else { F::VALUES as u32 };
    const EVENS_FIRST: bool = true;

    fn fragment_runs(slice: u32) -> [u32; 2] {
        F::runs(slice)
    }

    fn fragments(step: Shared<u8>, slice: u32) -> [FragmentA<f16>; 2] {
        let (tile, slice) = (
            step.offset(slice / F::SLICES * group_bytes::<F>(F::VALUES as u32)),
            slice % F::SLICES,
        );
        let rows =
            [0, 8].map(|below| F::unpack(F::fetch(LaneFields { tile, below }, slice), slice));
        from_fn(|run| {
            let [upper, lower] = rows.map(|row| to_halves::<F>(row[run], F::code_shift(run)));
            Fragment::new([upper[0].0, lower[0].0, upper[1].0, lower[1].0])
        })
    }
}

/// The even and the odd values of a word of codes, which start at bit `shift` of their bytes.
///
/// One `lop3` puts two codes in the low bits of 1024, which [converts](crate::format::Scale) them. An
/// exact `fma` then takes away the 1024, the shift and the format's zero, and a second one scales.
fn to_halves<F: Format>(
    Run { codes: [codes], scale, min }: Run<1, Half2>,
    shift: u32,
) -> [Half2; 2] {
    // Flipping a signed byte's top bit adds 128 to it.
    let flip = if F::BITS == 8 { 128.0 } else { 0.0 };
    let (mask, unit) = ((((1 << F::BITS) - 1) << shift) * 0x0001_0001, 1.0 / (1 << shift) as f32);
    [codes, codes >> 8].map(|codes| {
        let biased = Half2(lop3::<MASK_THEN_FLIP>(codes, mask, Half2::splat(1024.0 + flip).0));
        let exact =
            biased.fma(Half2::splat(unit), Half2::splat(-(1024.0 + flip) * unit - F::ZERO as f32));
        exact.fma(scale, min)
    })
}

/// This lane's part of a block in row `g + below` of a tile.
#[derive(Clone, Copy)]
struct LaneFields {
    tile: Shared<u8>,
    below: u32,
}

impl LaneFields {
    fn field(self, offset: u32, length: u32, within: u32) -> Shared<u8> {
        self.tile
            .offset(warp::lane_id() / 4 * length + within)
            .offset(offset * GROUP_ROWS + self.below * length)
    }
}

impl Fields<1> for LaneFields {
    fn first_word(self) -> u32 {
        warp::lane_id() % 4
    }

    fn codes(self, offset: u32) -> [u32; 1] {
        self.field(offset, 16, 4 * self.first_word()).cast().load(0_u32)
    }

    fn words<const N: usize>(self, offset: u32) -> [u32; N] {
        self.field(offset, 4 * N as u32, 0).cast().load_vector(0_u32)
    }

    fn half(self, offset: u32) -> f16 {
        self.field(offset, 2, 0).cast().load(0_u32)
    }

    fn byte(self, offset: u32, index: u32) -> i8 {
        self.field(offset, 16, 0).cast().load(index)
    }
}

/// Tiled floats need no decoding: 16 rows of two fields are the four matrices of one `ldmatrix`.
macro_rules! float_decoder {
    ($($float:ty),*) => {$(
        impl Decoder for $float {
            type Operand = Self;
            const STEP: u32 = CHUNK;
            const EVENS_FIRST: bool = false;

            fn fragment_runs(slice: u32) -> [u32; 2] {
                [2 * slice, 2 * slice + 1]
            }

            fn fragments(step: Shared<u8>, slice: u32) -> [FragmentA<Self>; 2] {
                let rows = step.cast::<[u32; 4]>().offset(warp::lane_id());
                Self::fragment_runs(slice).map(|run| Fragment::new(warp::load_matrices(rows.offset(run * warp::SIZE))))
            }
        }
    )*};
}

float_decoder!(f16, bf16);
