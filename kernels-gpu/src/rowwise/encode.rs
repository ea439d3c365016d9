//! Writing rows to a table that is quantized, such as a small KV cache.
//!
//! A block is two sub-blocks of 16 values. The thread that owns the first quantizes both, with the very
//! quantizer that the CPU runs.

use bytemuck::cast;
use compat::Quantize;
use simt::space::Output;
use simt::{grid, kernel};

use super::access::SubBlocks;
use super::claims::Claims;
use super::indices::Indices;
use super::operand::Array;
use super::partition::{ITEMS_PER_THREAD, Items, Partition, THREADS};

/// [`set_rows`](super::rows::set_rows), for a table of blocks.
#[kernel(max_threads = THREADS, Q in crate::encodable_formats!)]
pub fn encode_rows<Q: Quantize>(
    x: Array,
    indices: Indices,
    claims: Claims,
    table: Array<Output>,
    partition: Partition,
) {
    const { assert!(Q::VALUES == 2 * ITEMS_PER_THREAD, "a block must be two threads' items") };
    grid::allow_next();
    let (at @ [a, b, _], items) = partition.items::<SubBlocks>();
    grid::wait_for_previous();
    let claims = claims.unless_ascending(indices);
    let first = items.column(0);
    if !items.has(0) || !first.is_multiple_of(Q::VALUES) {
        return;
    }

    // All the loads are under way before the long work on the first.
    let halves =
        [first, first + ITEMS_PER_THREAD].map(|start| x.row(at).fetch(Items::contiguous(start)));
    let row = indices.row_to_write(at, items);
    let block = Q::quantize(&cast(halves.map(|half| half.widen())));
    if let Some(row) = row
        && claims.is_last(indices, at, row)
    {
        table.row([a, b, row]).bytes.cast::<Q>().store(first / Q::VALUES, block);
    }
}
