//! Looking up rows of a table that is quantized, or tiled for the matmul kernels.
//!
//! A thread's items are one sub-block of 16 neighbouring values, which it decodes as those kernels do.

use core::array::from_fn;

use bytemuck::cast;
use compat::{F8E4M3, bf16, f16};
use simt::space::Output;
use simt::{Global, Parameter, grid, kernel};

use super::access::{Access, Scalars, SubBlocks, Vectors};
use super::indices::Indices;
use super::operand::{Array, Broadcast};
use super::partition::{ITEMS_PER_THREAD, Items, Partition, THREADS, Values};
use crate::formats::layout::{FLOAT_FIELD, Layout, Raw, Tiled, Weights};
use crate::formats::{Float, Format, unpack, values};

/// A table's rows: perhaps some tiled ones, and then those in ggml's order.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Table {
    /// The first rows.
    pub tiled: Global<u8>,
    /// How many those are.
    pub tiled_rows: u32,
    /// The rest.
    pub raw: Broadcast,
}

/// A type whose rows can be read a sub-block at a time.
pub trait Decode: Copy {
    /// The values of the `number`th sub-block of `row` in the order of storage, and which of the row's that is.
    fn sub_block<L: Layout>(table: Weights<Self, L>, row: u32, number: u32) -> (Values, u32);
}

/// `y[a, b, i] = table[a, b, indices[a, b, i]]`, where `y` takes vectors if it `is_aligned`.
#[kernel(max_threads = THREADS, T in crate::table_formats!)]
pub fn decode_rows<T: Decode>(
    table: Table,
    indices: Indices,
    y: Array<Output>,
    is_aligned: u32,
    partition: Partition,
) {
    grid::allow_next();
    let (at @ [a, b, _], items) = partition.items::<SubBlocks>();
    grid::wait_for_previous();
    if !items.has(0) {
        return;
    }

    let (number, row_bytes) =
        ((items.column(0) / ITEMS_PER_THREAD) as u32, table.raw.array.strides[2]);
    let (values, index) = match indices.row_to_read(at, items) {
        Err(filler) => ([filler; ITEMS_PER_THREAD], number),
        Ok(row) if row < table.tiled_rows => {
            T::sub_block::<Tiled>(Weights::at(table.tiled, row_bytes), row, number)
        }
        Ok(row) => {
            let start = table.raw.row([a, b, row - table.tiled_rows]).bytes;
            T::sub_block::<Raw>(Weights::at(start, 0), 0, number)
        }
    };
    let (first, room) = (index as usize * ITEMS_PER_THREAD, ITEMS_PER_THREAD as u32);
    if is_aligned != 0 {
        y.row(at).store(Items::<Vectors>::new(first, Vectors::WIDTH as u32, room), values);
    } else {
        y.row(at).store(Items::<Scalars>::new(first, 1, room), values);
    }
}

impl<F: Format> Decode for F {
    #[track_caller]
    fn sub_block<L: Layout>(table: Weights<Self, L>, row: u32, number: u32) -> (Values, u32) {
        let (pair, is_first) = (number / 2, number.is_multiple_of(2));
        let [first, second] = unpack::<F>(table.fetch(row, pair), pair);
        let [first_index, second_index] = F::sub_blocks(pair);
        let (ours, index) = if is_first { (first, first_index) } else { (second, second_index) };
        (values::<F>(ours), index)
    }
}

macro_rules! decode_floats {
    ($($float:ty),*) => {$(
        /// Rows must be aligned to 16 bytes, as those of a repacked weight are.
        impl Decode for $float {
            #[track_caller]
            fn sub_block<L: Layout>(table: Weights<Self, L>, row: u32, number: u32) -> (Values, u32) {
                const FIELDS: usize = size_of::<[$float; ITEMS_PER_THREAD]>() / FLOAT_FIELD as usize;
                let fields: [[u32; 4]; FIELDS] = from_fn(|i| {
                    let column = (FIELDS as u32 * number + i as u32) * (ITEMS_PER_THREAD / FIELDS) as u32;
                    table.float(row, column).cast().load_vector(0_u32)
                });
                (cast::<_, [Self; ITEMS_PER_THREAD]>(fields).map(Float::widen), number)
            }
        }
    )*};
}

decode_floats!(f16, bf16, F8E4M3);
