//! Puts weights in the [tiled](crate::formats::layout) order: once, when they are uploaded, or a part at
//! a time just before a GEMM, if they have to stay as they are.
//!
//! A few thread blocks share a row group, and a thread owns one block of weights at a time. Neighbouring threads
//! take neighbouring rows, so that their stores are side by side.
//!
//! The copy may be larger than the source, since tensor cores need whole row groups and whole chunks.
//! Further columns are zeros, and further rows repeat the last.

use bytemuck::{Pod, cast_slice_mut};
use compat::f16;
use simt::space::Output;
use simt::{GlobalMut, Half2, grid, kernel, shared_array, thread};

use crate::formats::layout::{BlockRef, FLOAT_FIELD, GROUP_ROWS, Layout, Raw, Tiled, Weights};
use crate::formats::{Fields, Float, Format, SubBlock, pairs_in_block, vanishes};

/// The threads of a block.
pub const THREADS: u32 = 128;
/// The thread blocks of a row group.
pub const PARTS: u32 = 8;
const MOST_FIELDS: usize = 16;

/// A field of up to 16 bytes, in the low bytes of four words.
type Field = [u32; 4];

/// Also says of each part of each row group whether it `exceeds_f16`: whether decoding it to f16s would lose a
/// value. Launch [`PARTS`] blocks for each row group. It may overlap the kernel before, but the next must not overlap it.
#[kernel(max_threads = THREADS, F in crate::weight_formats!, L in [Raw, Tiled])]
pub fn repack<F: Format, L: Layout>(
    source: Weights<F, L>,
    tiled: Weights<F, Tiled, Output>,
    exceeds_f16: GlobalMut<[u8; PARTS as usize]>,
) {
    const { assert!(F::FIELDS.len() <= MOST_FIELDS, "a block's fields must fit in registers") };
    const { assert!(PARTS == u64::BITS / 8, "an epilogue reads a row group's flags as one u64") };
    let of_any_thread = shared_array::<u32, 1>();
    if thread::thread_idx_x() == 0 {
        of_any_thread.store(0_u32, 0);
    }
    thread::sync_threads();
    grid::wait_for_previous();

    let (row, source_blocks) = (own_row(), source.columns / F::VALUES as u32);
    for index in own_columns(tiled.columns / F::VALUES as u32) {
        // All the loads come before any store, so that they travel together.
        let mut fields = [Field::default(); MOST_FIELDS];
        if index < source_blocks {
            let block = source.block(row.min(source.rows - 1), index);
            for_each_field::<F>(|i, offset, length| fields[i] = load_field(block, offset, length));
            if !fits_f16(block) {
                of_any_thread.atomic_or(0_u32, 1);
            }
        }
        let block = tiled.block(row, index);
        for_each_field::<F>(|i, offset, length| {
            store_field(block.field(offset, length), length, fields[i])
        });
    }

    thread::sync_threads();
    if thread::thread_idx_x() == 0 {
        exceeds_f16.cast().store(thread::block_idx_x(), of_any_thread.load(0_u32) as u8);
    }
}

/// The same for floats of the size of `T`, whose bits it only moves.
#[kernel(max_threads = THREADS, T in [u8, u16])]
pub fn repack_floats<T: Pod>(source: Weights<T, Raw>, tiled: Weights<T, Tiled, Output>) {
    let in_a_field = FLOAT_FIELD / size_of::<T>() as u32;
    grid::wait_for_previous();
    let row = own_row();
    let values = source.float(row.min(source.rows - 1), 0);
    let is_aligned = values.address().is_multiple_of(FLOAT_FIELD as usize);
    for field in own_columns(tiled.columns / in_a_field) {
        let first = field * in_a_field;
        let mut loaded = Field::default();
        if is_aligned && first + in_a_field <= source.columns {
            loaded = values.offset(first).cast().load_vector(0_u32);
        } else {
            for (i, value) in (0..).zip(cast_slice_mut::<_, T>(&mut loaded)) {
                if first + i < source.columns {
                    *value = values.load(first + i);
                }
            }
        }
        tiled.float(row, first).cast().store_vector(0_u32, loaded);
    }
}

#[inline]
fn own_row() -> u32 {
    thread::block_idx_x() / PARTS * GROUP_ROWS + thread::thread_idx_x() % GROUP_ROWS
}

/// Those of a row's `count` blocks or fields that this thread copies.
#[inline]
fn own_columns(count: u32) -> impl Iterator<Item = u32> {
    const ROW_THREADS: u32 = THREADS / GROUP_ROWS;
    let first = thread::block_idx_x() % PARTS * ROW_THREADS + thread::thread_idx_x() / GROUP_ROWS;
    (first..count).step_by((PARTS * ROW_THREADS) as usize)
}

/// Calls `visit` with the number, the offset and the length of each field.
fn for_each_field<F: Format>(mut visit: impl FnMut(usize, u32, u32)) {
    let mut offset = 0;
    for i in 0..F::FIELDS.len() {
        visit(i, offset, F::FIELDS[i]);
        offset += F::FIELDS[i];
    }
}

fn load_field<F: Format, L: Layout>(block: BlockRef<F, L>, offset: u32, length: u32) -> Field {
    let [first, second] = match length {
        1 => [block.byte(offset, 1, 0).into(), 0],
        2 => [block.half(offset).to_bits().into(), 0],
        4 => [block.word(offset, 4, 0), 0],
        8 => block.words(offset),
        _ => return block.words(offset),
    };
    [first, second, 0, 0]
}

#[inline]
fn store_field(place: GlobalMut<u8>, length: u32, field: Field) {
    match length {
        1 => place.store(0_u32, field[0] as u8),
        2 => place.cast().store(0_u32, field[0] as u16),
        4 => place.cast().store(0_u32, field[0]),
        8 => place.cast().store_vector(0_u32, [field[0], field[1]]),
        _ => place.cast().store_vector(0_u32, field),
    }
}

/// Whether the scales of `block`, worked out in f16s as for tensor cores, keep all its values in range.
fn fits_f16<F: Format, L: Layout>(block: BlockRef<F, L>) -> bool {
    let is_signed = F::BITS == 8;
    let zero = (F::ZERO as u32 + F::MIDDLE) as f32;
    let largest_code = if is_signed { 128.0 } else { zero.max(((1 << F::BITS) - 1) as f32 - zero) };
    let magnitude = |pair: Half2| f16::from_bits(pair.0 as u16).widen().abs();

    let mut fits = true;
    for pair in 0..pairs_in_block::<F>() {
        let sub_blocks: [SubBlock<4, Half2>; 2] = F::unpack(F::fetch(block, pair), pair);
        for &sub_block in &sub_blocks {
            let largest = magnitude(sub_block.scale) * largest_code + magnitude(sub_block.min);
            // A NaN fails this too.
            fits &= largest <= f16::MAX.widen() && !vanishes::<F>(sub_block);
        }
    }
    fits
}
