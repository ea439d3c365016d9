//! Copying rows of floats from and to the places in a table that indices name.

use simt::space::Output;
use simt::{grid, kernel};

use super::access::Access;
use super::claims::Claims;
use super::indices::Indices;
use super::operand::{Array, Broadcast, zip};
use super::partition::{ITEMS_PER_THREAD, Partition, THREADS};

/// `y[a, b, i] = table[a, b, indices[a, b, i]] + addend[a, b, i]`, where the addend is optional.
#[kernel(max_threads = THREADS, A in crate::accesses!)]
pub fn get_rows<A: Access>(
    table: Broadcast,
    indices: Indices,
    addend: Array,
    y: Array<Output>,
    partition: Partition,
) {
    grid::allow_next();
    let (at @ [a, b, _], items) = partition.items::<A>();
    grid::wait_for_previous();

    let addend = addend.row(at).fetch_if_present(items);
    let mut values = match indices.row_to_read(at, items) {
        Ok(row) => table.row([a, b, row]).fetch(items).widen(),
        Err(filler) => [filler; ITEMS_PER_THREAD],
    };
    if let Some(addend) = addend {
        values = zip(values, addend.widen(), |value, added| value + added);
    }
    y.row(at).store(items, values);
}

/// `table[a, b, indices[a, b, i]] = x[a, b, i]`, where the table has such a row and no later index names it.
#[kernel(max_threads = THREADS, A in crate::accesses!)]
pub fn set_rows<A: Access>(
    x: Array,
    indices: Indices,
    claims: Claims,
    table: Array<Output>,
    partition: Partition,
) {
    grid::allow_next();
    let (at @ [a, b, _], items) = partition.items::<A>();
    grid::wait_for_previous();

    let values = x.row(at).fetch(items);
    let claims = claims.unless_ascending(indices);
    if let Some(row) = indices.row_to_write(at, items)
        && claims.is_last(indices, at, row)
    {
        table.row([a, b, row]).store(items, values.widen());
    }
}
