//! Copying rows of floats from and to the places in a table that indices name.
//!
//! The indices are on the device, where no host can check them, so each thread checks its own.

use simt::space::Output;
use simt::{grid, kernel};

use super::access::Access;
use super::operand::{Array, Repeated, zip};
use super::plan::{Plan, SHARE, THREADS};

/// `y[a, b, i] = table[a, b, indices[a, b, i]] + addend[a, b, i]`, where the addend is optional and a
/// row that the table lacks is zeros.
#[kernel(max_threads = THREADS, A in crate::accesses!)]
pub fn get_rows<A: Access>(
    table: Repeated,
    table_rows: u32,
    indices: Repeated,
    addend: Array,
    y: Array<Output>,
    plan: Plan,
) {
    grid::allow_next();
    let (at @ [a, b, _], share) = plan.share::<A>();
    grid::wait_for_previous();

    let (index, addend) =
        (indices.row(at).index_below(table_rows), addend.row(at).fetch_if_present(share));
    let mut values = index.map_or([0.0; SHARE], |row| table.row([a, b, row]).fetch(share).widen());
    if let Some(addend) = addend {
        values = zip(values, addend.widen(), |value, added| value + added);
    }
    y.row(at).store(share, values);
}

/// `table[a, b, indices[a, b, i]] = x[a, b, i]`, where the table has such a row.
#[kernel(max_threads = THREADS, A in crate::accesses!)]
pub fn set_rows<A: Access>(
    x: Array,
    indices: Repeated,
    table: Array<Output>,
    table_rows: u32,
    plan: Plan,
) {
    grid::allow_next();
    let (at @ [a, b, _], share) = plan.share::<A>();
    grid::wait_for_previous();

    let values = x.row(at).fetch(share);
    if let Some(row) = indices.row(at).index_below(table_rows) {
        table.row([a, b, row]).store(share, values.widen());
    }
}
