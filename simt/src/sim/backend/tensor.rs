//! Half-precision arithmetic and tensor cores, with the hardware's fragment layouts and swizzle.

use std::array::from_fn;
use std::panic::Location;

use bytemuck::{cast, cast_slice, pod_read_unaligned};
use half::{bf16, f16};

use super::{Pointer, access, require};
use crate::Tier;
use crate::sim::profile::{Instruction, Operation, count};
use crate::sim::rendezvous::Scope;
use crate::sim::scheduler::{checked, meet, with_block};
use crate::sim::shadow::Kind;
use crate::tensor::{Accumulator, Element, SwizzledTile, TILE_ROW_BYTES};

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

/// Brings `words` to a meeting of a whole team, and waits for `combine` to have run on all.
#[track_caller]
fn exchange(scope: Scope, tier: Tier, words: &[u32], combine: impl FnOnce(&mut Vec<u32>, &[u8])) {
    let site = require(tier);
    checked(|block| block.check_team_is_whole(scope, site));
    meet(|block| block.arrive_with(scope, site, words, combine));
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

/// Adds the calling thread's share of the team's [`product`] to `c`.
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
    exchange(Scope::Warp, tier, &[a[0], a[1], a[2], a[3], b[0], b[1]], |words, _| {
        let a: [_; 16] = from_fn(|row| row_of_a::<T>(words, 6, 0, row));
        let b: [_; 8] = from_fn(|row| row_of::<T>(|half, t| words[(4 * row + t) * 6 + 4 + half]));
        *words = product(&a, &b);
    });
    accumulate(Scope::Warp, std::slice::from_mut(c));
}

#[track_caller]
pub fn warpgroup_mma<T: Element, const OCTETS: usize>(
    a: [[u32; 4]; 4],
    b: Pointer,
    c: &mut [Accumulator; OCTETS],
) {
    multiply_tile::<T, OCTETS>(a, b, c, false);
}

#[track_caller]
pub fn warpgroup_mma_transposed<T: Element>(
    a: [[u32; 4]; 4],
    b: Pointer,
    c: &mut [[Accumulator; 8]],
) {
    for (tile, c) in c.iter_mut().enumerate() {
        multiply_tile::<T, 8>(a, b.add(tile * 64 * TILE_ROW_BYTES as usize), c, true);
    }
}

#[track_caller]
fn multiply_tile<T: Element, const OCTETS: usize>(
    a: [[u32; 4]; 4],
    b: Pointer,
    c: &mut [Accumulator; OCTETS],
    is_transposed: bool,
) {
    // Each warp reads the whole tile. Its lanes share out the checks, and lane 0's has the alignment.
    let (lane, share) = (super::lane_id() as usize, OCTETS * 8 * TILE_ROW_BYTES as usize / 32);
    access(b.add(lane * share), true, share, 16, Kind::Read);
    access(b, true, 0, 1024, Kind::Read);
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
            (0..8 * OCTETS).map(|row| cast(from_fn::<_, 32, _>(|i| pair(row, i)))).collect();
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
