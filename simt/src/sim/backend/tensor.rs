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
use crate::sim::wgmma::SharedMatrix;
use crate::tensor::{
    Accumulator, AccumulatorTile, Element, Layout, OperandTile, SharedOperand, TILE_COLUMNS,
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

/// `A · Bᵀ`, row after row, as bits. Both have rows of `depth` values.
#[inline]
fn product(a: &[f32], b: &[f32], depth: usize) -> Vec<u32> {
    count(|done| done.tensor += (a.len() * b.len() / depth) as u64);
    let dot = |a: &[f32], b: &[f32]| {
        let steps = a.as_chunks::<16>().0.iter().zip(b.as_chunks::<16>().0);
        steps.fold([0.0; 16], |sums, (a, b)| from_fn(|i| sums[i] + a[i] * b[i])).iter().sum::<f32>()
    };
    let mut sums = Vec::with_capacity(a.len() / depth * (b.len() / depth));
    for a in a.chunks_exact(depth) {
        sums.extend(b.chunks_exact(depth).map(|b| dot(a, b).to_bits()));
    }
    sums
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
        *words = product(a.as_flattened(), b.as_flattened(), 16);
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
        *words = product(a.as_flattened(), b.as_flattened(), 16);
    });
    accumulate(Scope::Warp, std::slice::from_mut(c));
}

pub fn separate_zero() -> f32 {
    0.0
}

/// The sums can be added at once, since any look at them before the wait is a fault.
#[track_caller]
pub fn wgmma_issue<
    T: Element,
    const STEPS: usize,
    const FRAGMENTS: usize,
    const TRANSPOSED: bool,
>(
    a: &OperandTile<T, STEPS>,
    b: Pointer,
    first_step: u32,
    c: &mut AccumulatorTile<FRAGMENTS>,
) {
    let words = a.fragments.map(|fragment| fragment.words);
    let operand = A::InRegisters { words: words.as_flattened(), first_step: first_step as usize };
    let group = start_product::<T>(operand, b, TRANSPOSED, &mut c.fragments);
    a.in_flight.mark_operand(group, Location::caller());
    c.in_flight.mark_accumulators(group, Location::caller());
}

#[track_caller]
pub fn wgmma_issue_from_shared<T: Element, const FRAGMENTS: usize, const ADDS: bool>(
    a: SharedOperand<T>,
    b: Pointer,
    c: &mut AccumulatorTile<FRAGMENTS>,
) {
    if !ADDS {
        c.fragments.fill([0.0; 4]);
    }
    let group =
        start_product::<T>(A::InShared(a.start.pointer, a.layout), b, false, &mut c.fragments);
    c.in_flight.mark_accumulators(group, Location::caller());
}

/// Where a `wgmma` finds its A.
#[derive(Clone, Copy)]
enum A<'a> {
    /// Four words for each step, which meet B's steps from the first on.
    InRegisters {
        words: &'a [u32],
        first_step: usize,
    },
    InShared(Pointer, Layout),
}

/// Returns the number of the group.
#[track_caller]
fn start_product<T: Element>(
    a: A<'_>,
    b: Pointer,
    is_transposed: bool,
    c: &mut [Accumulator],
) -> usize {
    const ROWS: usize = 64;
    let (site, columns) = (require(Tier::Sm90a), 8 * c.len());
    let (own_words, depth) = match a {
        A::InRegisters { words, .. } => (words, 4 * words.len()),
        A::InShared(_, Layout::Swizzled { panels }) => (&[][..], (panels * TILE_COLUMNS) as usize),
        A::InShared(_, Layout::CoreMatrices { .. }) => (&[][..], TILE_COLUMNS as usize),
    };
    let panels = |width: usize| Layout::Swizzled { panels: (width as u32).div_ceil(TILE_COLUMNS) };
    let b = if is_transposed {
        SharedMatrix { name: 'B', start: b, rows: depth, layout: panels(columns) }
    } else {
        SharedMatrix { name: 'B', start: b, rows: columns, layout: panels(depth) }
    };
    let mut in_shared = vec![b];
    if let A::InShared(start, layout) = a {
        in_shared.push(SharedMatrix { name: 'A', start, rows: ROWS, layout });
    }
    for matrix in &in_shared {
        // An access of no bytes checks only the alignment.
        access(matrix.start, true, 0, matrix.alignment(), Kind::Read);
    }
    let group = checked(|block| block.issue_wgmma(&in_shared, site));
    exchange(Scope::Warpgroup, Tier::Sm90a, own_words, |words, shared| {
        let a_values = match a {
            A::InShared(..) => read::<T>(shared, in_shared[1]),
            A::InRegisters { words: own, .. } => {
                let (lane_words, steps) = (own.len(), depth / 16);
                let step = |i: usize| {
                    let (row, step) = (i / steps, i % steps);
                    row_of_a::<T>(
                        &words[row / 16 * 32 * lane_words..],
                        lane_words,
                        4 * step,
                        row % 16,
                    )
                };
                Vec::from_iter((0..ROWS * steps).map(step)).into_flattened()
            }
        };
        let b = if is_transposed {
            let stored = read::<T>(shared, b);
            (0..columns * depth).map(|i| stored[i % depth * columns + i / depth]).collect()
        } else if let A::InRegisters { first_step, .. } = a {
            let rows = read::<T>(shared, b);
            let met =
                rows.chunks(TILE_COLUMNS as usize).map(|row| &row[16 * first_step..][..depth]);
            Vec::from_iter(met).concat()
        } else {
            read::<T>(shared, b)
        };
        *words = product(&a_values, &b, depth);
    });
    accumulate(Scope::Warpgroup, c);
    group
}

/// The values of `matrix`, row after row.
fn read<T: Element>(shared: &[u8], matrix: SharedMatrix) -> Vec<f32> {
    let mut values = Vec::with_capacity(matrix.rows * matrix.chunks() * 8);
    for row in 0..matrix.rows {
        for chunk in 0..matrix.chunks() {
            let words: [u32; 4] =
                pod_read_unaligned(&shared[matrix.address_of(row, chunk)..][..16]);
            values.extend_from_slice(words.map(unpack::<T>).as_flattened());
        }
    }
    values
}

#[track_caller]
pub fn wgmma_wait<const PENDING: usize>() {
    checked(|block| block.wait_for_wgmmas(PENDING));
    exchange(Scope::Warpgroup, Tier::Sm90a, &[], |_, _| ());
}

pub fn wgmma_hand_back<const FRAGMENTS: usize>(c: &mut AccumulatorTile<FRAGMENTS>) {
    c.in_flight.clear_if_ended();
}

/// Simulated threads have all the registers that they like; what is left to check is who comes.
#[track_caller]
pub fn set_registers<const REGISTERS: u32, const MORE: bool>() {
    exchange(Scope::Warpgroup, Tier::Sm90a, &[], |_, _| ());
}
