//! Writing rows to a table that is quantized, such as a small KV cache.
//!
//! A block is two runs of 16 values. The thread that owns the first quantizes both, with the very
//! quantizer that the CPU runs.

use bytemuck::cast;
use compat::Quantize;
use simt::space::Output;
use simt::{grid, kernel};

use super::access::{Runs, Singles};
use super::operand::{Array, Repeated};
use super::plan::{Plan, SHARE, Share, THREADS};

/// `table[a, b, indices[a, b, i]] = x[a, b, i]`, where the table has such a row. The indices are optional.
#[kernel(max_threads = THREADS, Q in crate::encodable_formats!)]
pub fn encode_rows<Q: Quantize>(
    x: Array,
    indices: Repeated,
    table: Array<Output>,
    table_rows: u32,
    plan: Plan,
) {
    grid::allow_next();
    let (at @ [a, b, _], share) = plan.share::<Runs>();
    grid::wait_for_previous();
    let first = share.column(0);
    if !share.has(0) || !first.is_multiple_of(Q::VALUES) {
        return;
    }

    let run = |start| x.row(at).fetch(Share::<Singles>::new(start, 1, SHARE as u32)).widen();
    let block = Q::quantize(&cast([run(first), run(first + SHARE)]));
    if let Some(row) = indices.named_row(at, table_rows) {
        table.row([a, b, row]).bytes.cast::<Q>().store(first / Q::VALUES, block);
    }
}
