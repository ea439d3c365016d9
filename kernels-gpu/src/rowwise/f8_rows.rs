//! Reading and writing the rows of a table of 8-bit floats, such as a small KV cache. No other op of this
//! folder takes that type, so it has these two kernels, and isn't one more branch in all the others.

use core::array::from_fn;

use compat::F8E4M3;
use simt::space::Output;
use simt::{grid, kernel};

use super::access::Scalars;
use super::claims::Claims;
use super::indices::Indices;
use super::operand::{Array, Broadcast};
use super::partition::{ITEMS_PER_THREAD, Partition, THREADS};
use crate::formats::Float;

/// [`get_rows`](super::rows::get_rows), without an addend.
#[kernel(max_threads = THREADS)]
pub fn get_f8_rows(table: Broadcast, indices: Indices, y: Array<Output>, partition: Partition) {
    grid::allow_next();
    let (at @ [a, b, _], items) = partition.items::<Scalars>();
    grid::wait_for_previous();

    let values = match indices.row_to_read(at, items) {
        Ok(row) => {
            let row = table.row([a, b, row]).bytes.cast::<F8E4M3>();
            from_fn(|i| if items.has(i) { row.load(items.column(i)).widen() } else { 0.0 })
        }
        Err(filler) => [filler; ITEMS_PER_THREAD],
    };
    y.row(at).store(items, values);
}

/// [`set_rows`](super::rows::set_rows).
#[kernel(max_threads = THREADS)]
pub fn set_f8_rows(
    x: Array,
    indices: Indices,
    claims: Claims,
    table: Array<Output>,
    partition: Partition,
) {
    grid::allow_next();
    let (at @ [a, b, _], items) = partition.items::<Scalars>();
    grid::wait_for_previous();
    let claims = claims.unless_ascending(indices);

    let values = x.row(at).fetch(items).widen();
    if let Some(row) = indices.row_to_write(at, items)
        && claims.is_last(indices, at, row)
    {
        let row = table.row([a, b, row]).bytes.cast();
        for i in 0..ITEMS_PER_THREAD {
            if items.has(i) {
                row.store(items.column(i), F8E4M3::narrow(values[i]));
            }
        }
    }
}
