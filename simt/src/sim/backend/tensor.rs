//! Half-precision arithmetic and tensor cores, with the hardware's fragment layouts and swizzle.

use std::array::from_fn;
use std::panic::Location;

use bytemuck::{cast, cast_slice, pod_read_unaligned};
use half::{bf16, f16};

use super::{Pointer, access, note_call, require};
use crate::Tier;
use crate::sim::collectives::Scope;
use crate::sim::profile::{Call, Instruction, Operation, count};
use crate::sim::scheduler::{checked, converge, with_block};
use crate::sim::shadow::Kind;
pub use crate::sim::wgmma::InFlight;
use crate::tensor::{
    Accumulator, AccumulatorTile, Element, OperandTile, SwizzledTile, TILE_ROW_BYTES,
};

pub fn fma_half2(a: u32, b: u32, c: u32) -> u32 {
    count(|done| done.f16 += 2);
    let [a, b, c] = [a, b, c].map(unpack::<f16>);
    cast([0, 1].map(|i| {
        let exact = f64::from(a[i]) * f64::from(b[i]) + f64::from(c[i]);
        // Rounding to f32 first could make a tie of what isn't one, unless an inexact result is odd.
        let near = exact as f32;
        let towards_zero = near.to_bits() - u32::from(f64::from(near).abs() > exact.abs());
        f16::from_f32(f32::from_bits(towards_zero | u32::from(f64::from(near) != exact)))
    }))
}

pub fn splat_half2(value: f32) -> u32 {
    pack::<f16>(value, value)
}

pub fn twice(half: u16) -> u32 {
    cast([half; 2])
}

pub fn pack<T: Element>(low: f32, high: f32) -> u32 {
    if T::IS_BF16 {
        cast([low, high].map(bf16::from_f32))
    } else {
        cast([low, high].map(f16::from_f32))
    }
}

fn unpack<T: Element>(word: u32) -> [f32; 2] {
    if T::IS_BF16 {
        cast::<_, [bf16; 2]>(word).map(f32::from)
    } else {
        cast::<_, [f16; 2]>(word).map(f32::from)
    }
}

/// Brings `words` to a collective of a whole group, and waits for `combine` to have run on all.
#[track_caller]
fn exchange(scope: Scope, tier: Tier, words: &[u32], combine: impl FnOnce(&mut Vec<u32>, &[u8])) {
    let site = require(tier);
    checked(|block| block.check_group_is_whole(scope, site));
    converge(|block| block.arrive_with(scope, site, words, combine));
}

#[track_caller]
pub fn load_matrices<const TRANSPOSED: bool>(row: Pointer) -> [u32; 4] {
    // SAFETY: the bytes have been checked.
    let words =
        unsafe { access(row, true, 16, 16, Kind::Read).cast::<[u32; 4]>().read_unaligned() };
    let load = Instruction::new(Location::caller(), Operation::SharedLoad, 16);
    with_block(|block| {
        block.note_access(Instruction { is_ldmatrix: true, ..load }, row.address(), 16)
    });
    note_call(Call::LoadMatrices);
    exchange(Scope::Warp, Tier::Sm75, &words, |_, _| ());
    with_block(|block| {
        let (lane, words) = (block.lane(), block.outcome(Scope::Warp));
        let values: &[[[u16; 8]; 8]] = cast_slice(words);
        from_fn(|matrix| {
            if TRANSPOSED {
                cast([0, 1].map(|i| values[matrix][2 * (lane % 4) + i][lane / 4]))
            } else {
                words[32 * matrix + lane]
            }
        })
    })
}

/// The 16 values of a row, given word 0 or 1 of that row in the `t`th of the four lanes that hold it.
fn row_of<T: Element>(word: impl Fn(usize, usize) -> u32) -> [f32; 16] {
    cast(from_fn::<_, 8, _>(|pair| unpack::<T>(word(pair / 4, pair % 4))))
}

/// Row `row` of the A whose words start at `first` among each lane's `stride` in `warp`.
fn row_of_a<T: Element>(warp: &[u32], stride: usize, first: usize, row: usize) -> [f32; 16] {
    row_of::<T>(|half, t| warp[(4 * (row % 8) + t) * stride + first + 2 * half + row / 8])
}

/// `A · Bᵀ`, row after row, as bits.
fn product<const K: usize>(a: &[[f32; K]], b: &[[f32; K]]) -> Vec<u32> {
    count(|done| done.tensor += (a.len() * b.len() * K) as u64);
    let dot = |a: &[f32; K], b: &[f32; K]| {
        let steps = a.as_chunks::<16>().0.iter().zip(b.as_chunks::<16>().0);
        steps.fold([0.0; 16], |sums, (a, b)| from_fn(|i| sums[i] + a[i] * b[i])).iter().sum::<f32>()
    };
    a.iter().flat_map(|a| b.iter().map(move |b| dot(a, b).to_bits())).collect()
}

/// Adds the calling thread's share of the group's [`product`] to `c`.
fn accumulate(scope: Scope, c: &mut [Accumulator]) {
    with_block(|block| {
        let (warp, lane, columns) = (block.current % scope.size() / 32, block.lane(), 8 * c.len());
        let product = block.outcome(scope);
        for (i, sum) in c.as_flattened_mut().iter_mut().enumerate() {
            let (row, column) =
                (16 * warp + lane / 4 + 8 * (i / 2 % 2), 8 * (i / 4) + 2 * (lane % 4) + i % 2);
            *sum += f32::from_bits(product[row * columns + column]);
        }
    });
}

#[track_caller]
pub fn warp_mma<T: Element>(a: [u32; 4], b: [u32; 2], c: &mut Accumulator) {
    let tier = if T::IS_BF16 { Tier::Sm80 } else { Tier::Sm75 };
    with_block(|block| block.note_product(Call::Mma));
    exchange(Scope::Warp, tier, &[a[0], a[1], a[2], a[3], b[0], b[1]], |words, _| {
        let a: [_; 16] = from_fn(|row| row_of_a::<T>(words, 6, 0, row));
        let b: [_; 8] = from_fn(|row| row_of::<T>(|half, t| words[(4 * row + t) * 6 + 4 + half]));
        *words = product(&a, &b);
    });
    accumulate(Scope::Warp, std::slice::from_mut(c));
}

#[track_caller]
pub fn warp_mma_tf32(a: Accumulator, b: [f32; 2], c: &mut Accumulator) {
    with_block(|block| block.note_product(Call::Mma));
    let own =
        [a[0], a[1], a[2], a[3], b[0], b[1]].map(|value| value.to_bits() & crate::warp::TF32_BITS);
    exchange(Scope::Warp, Tier::Sm80, &own, |words, _| {
        // It takes a tensor core as long as 16 values of f16s do.
        let row = |quad: usize, first: usize| -> [f32; 16] {
            from_fn(|k| {
                if k < 8 {
                    f32::from_bits(words[(4 * quad + k / 2) * 6 + first + k % 2])
                } else {
                    0.0
                }
            })
        };
        let (a, b): ([_; 16], [_; 8]) =
            (from_fn(|i| row(i % 8, i / 8 * 2)), from_fn(|i| row(i, 4)));
        *words = product(&a, &b);
    });
    accumulate(Scope::Warp, std::slice::from_mut(c));
}

pub fn separate_zero() -> f32 {
    0.0
}

/// The sums can be added at once, since any look at them before the wait is a fault.
#[track_caller]
pub fn wgmma_issue<T: Element, const FRAGMENTS: usize, const TRANSPOSED: bool>(
    a: &OperandTile<T, 4>,
    b: Pointer,
    c: &mut AccumulatorTile<FRAGMENTS>,
) {
    let site = require(Tier::Sm90a);
    // An access of no bytes checks only the alignment.
    access(b, true, 0, 1024, Kind::Read);
    let group =
        checked(|block| block.issue_wgmma(b, FRAGMENTS * 8 * TILE_ROW_BYTES as usize, site));
    let words = a.fragments.map(|fragment| fragment.words);
    if TRANSPOSED {
        for (tile, c) in c.fragments.as_chunks_mut().0.iter_mut().enumerate() {
            multiply_tile::<T, 8>(words, b.add(tile * 64 * TILE_ROW_BYTES as usize), c, true);
        }
    } else {
        multiply_tile::<T, FRAGMENTS>(words, b, &mut c.fragments, false);
    }
    a.in_flight.mark_operand(group, site);
    c.in_flight.mark_accumulators(group, site);
}

#[track_caller]
pub fn wgmma_wait<const PENDING: usize>() {
    checked(|block| block.wait_for_wgmmas(PENDING));
    exchange(Scope::Warpgroup, Tier::Sm90a, &[], |_, _| ());
}

pub fn wgmma_hand_back<const FRAGMENTS: usize>(c: &mut AccumulatorTile<FRAGMENTS>) {
    c.in_flight.clear_if_ended();
}

#[track_caller]
fn multiply_tile<T: Element, const FRAGMENTS: usize>(
    a: [[u32; 4]; 4],
    b: Pointer,
    c: &mut [Accumulator; FRAGMENTS],
    is_transposed: bool,
) {
    exchange(Scope::Warpgroup, Tier::Sm90a, a.as_flattened(), |words, shared| {
        let row_a = |row: usize| {
            cast(from_fn::<_, 4, _>(|step| {
                row_of_a::<T>(&words[row / 16 * 32 * 16..], 16, 4 * step, row % 16)
            }))
        };
        let pair = |row: usize, pair: usize| {
            let offset = SwizzledTile::<T>::chunk_offset(row as u32, pair as u32 / 4) as usize
                + 4 * (pair % 4);
            unpack::<T>(pod_read_unaligned(&shared[b.address() as usize + offset..][..4]))
        };
        let a: Vec<[f32; 64]> = (0..64).map(row_a).collect();
        let mut b: Vec<[f32; 64]> =
            (0..8 * FRAGMENTS).map(|row| cast(from_fn::<_, 32, _>(|i| pair(row, i)))).collect();
        if is_transposed {
            b = (0..64).map(|column| from_fn(|row| b[row][column])).collect();
        }
        *words = product(&a, &b);
    });
    accumulate(Scope::Warpgroup, c);
}

/// Simulated threads have all the registers that they like; what is left to check is who comes.
#[track_caller]
pub fn set_registers<const REGISTERS: u32, const MORE: bool>() {
    exchange(Scope::Warpgroup, Tier::Sm90a, &[], |_, _| ());
}
