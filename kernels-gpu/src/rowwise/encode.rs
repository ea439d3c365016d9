//! Writing rows to a table that is quantized, such as a small KV cache.
//!
//! A block is two runs of 16 values. The thread that owns the first quantizes both, with the very
//! quantizer that the CPU runs.

use bytemuck::cast;
use compat::Quantize;
use simt::space::Output;
use simt::{grid, kernel};

use super::access::{Runs, Singles};
use super::claims::Claims;
use super::indices::Indices;
use super::operand::Array;
use super::plan::{Plan, SHARE, Share, THREADS};

/// [`set_rows`](super::rows::set_rows), for a table of blocks.
#[kernel(max_threads = THREADS, Q in crate::encodable_formats!)]
pub fn encode_rows<Q: Quantize>(
    x: Array,
    indices: Indices,
    claims: Claims,
    table: Array<Output>,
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
    if let Some(row) = indices.row_to_write(at, share)
        && claims.is_last(indices, at, row)
    {
        table.row([a, b, row]).bytes.cast::<Q>().store(first / Q::VALUES, block);
    }
}
