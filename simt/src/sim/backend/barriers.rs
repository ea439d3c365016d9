//! Named barriers, `mbarrier`s and the copies that complete on them.

use std::panic::Location;
use std::{ptr, slice};

use half::f16;

use super::{Pointer, access, cluster_rank, cluster_size, note, note_call, require};
use crate::sim::FaultKind;
use crate::sim::fault::mistake;
use crate::sim::memory::Request;
use crate::sim::profile::{Call, Operation};
use crate::sim::scheduler::{checked, converge, with_block};
use crate::sim::shadow::Kind;
use crate::tensor::{SwizzledTile, TILE_COLUMNS, TILE_ROW_BYTES};
use crate::{TensorMap, Tier};

#[track_caller]
pub fn named_barrier(id: u32, threads: u32, waits: bool) {
    let site = note(Operation::Barrier);
    converge(|block| block.arrive_at_named_barrier(id, threads, waits, site));
}

#[track_caller]
pub fn named_barrier_or(id: u32, threads: u32, predicate: bool) -> bool {
    let site = note(Operation::Barrier);
    with_block(|block| block.vote_at_named_barrier(id, threads, predicate));
    converge(|block| block.arrive_at_named_barrier(id, threads, true, site));
    with_block(|block| block.outcome_of_vote(id, threads))
}

#[track_caller]
pub fn mbarrier_init(barrier: Pointer, arrivals: u32) {
    let site = require(Tier::Sm90a);
    checked(|block| block.init_mbarrier(barrier, arrivals, site));
}

#[track_caller]
pub fn mbarrier_arrive(barrier: Pointer, expected_bytes: Option<u32>) {
    let site = Location::caller();
    checked(|block| block.arrive_at_mbarrier(barrier, expected_bytes.unwrap_or(0), site));
}

#[track_caller]
pub fn mbarrier_arrive_in(barrier: Pointer, rank: u32) {
    let site = Location::caller();
    checked(|block| block.arrive_in_block(rank as usize, barrier, site));
}

#[track_caller]
pub fn mbarrier_wait(barrier: Pointer, parity: u32) {
    let site = note(Operation::Barrier);
    converge(|block| block.wait_at_mbarrier(barrier, parity, site));
}

/// Puts the `bytes` of a copy in their place, in this block or in every one of the cluster. They can land at once, since
/// any look at them before the end of the barrier's phase is a fault.
#[track_caller]
fn land(pointer: Pointer, bytes: &[u8], barrier: Pointer, is_multicast: bool) {
    let site = note(Operation::BulkCopy);
    let write =
        Request { pointer, shared: true, bytes: bytes.len(), width: 16, kind: Kind::Write, site };
    let (own, all) = (cluster_rank() as usize, cluster_size() as usize);
    if is_multicast && all > 1 {
        note_call(Call::Multicast);
    }
    for rank in if is_multicast { 0..all } else { own..own + 1 } {
        let place = checked(|block| block.land_copy(rank, write, barrier));
        // SAFETY: the range has been checked, and is shared memory while the source is not.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), place, bytes.len()) }
    }
}

/// Where a run of `bytes` that a copy reads is.
#[track_caller]
fn fetch(source: Pointer, bytes: usize, width: usize) -> *const u8 {
    let (from, site) = (access(source, false, bytes, width, Kind::Read), Location::caller());
    let addresses = source.address()..source.address() + bytes as u64;
    with_block(|block| {
        block.recorder.as_mut().map(|recorder| recorder.record_run(site, addresses))
    });
    from
}

#[track_caller]
pub fn bulk_copy<const MULTICAST: bool>(
    destination: Pointer,
    source: Pointer,
    bytes: u32,
    barrier: Pointer,
    _is_streamed: bool,
) {
    let bytes = bytes as usize;
    // SAFETY: the range has been checked.
    let values = unsafe { slice::from_raw_parts(fetch(source, bytes, 16), bytes) };
    land(destination, values, barrier, MULTICAST);
}

#[track_caller]
pub fn tile_copy<const MULTICAST: bool>(
    destination: Pointer,
    map: TensorMap,
    corner: [u32; 2],
    barrier: Pointer,
) {
    copy_from_matrix(destination, map, None, corner, barrier, MULTICAST);
}

#[track_caller]
pub fn batched_tile_copy(
    destination: Pointer,
    map: TensorMap,
    matrix: [u32; 2],
    corner: [u32; 2],
    barrier: Pointer,
) {
    copy_from_matrix(destination, map, Some(matrix), corner, barrier, false);
}

#[track_caller]
fn copy_from_matrix(
    destination: Pointer,
    map: TensorMap,
    matrix: Option<[u32; 2]>,
    [first_row, first_column]: [u32; 2],
    barrier: Pointer,
    is_multicast: bool,
) {
    acquire_tensor_map(map);
    let [[rows, columns, stride, tile_rows], [outer, inner, outer_stride, inner_stride], ..]: [[u64;
        4];
        4] = bytemuck::cast(map.descriptor);
    if matrix.is_some() != (outer > 0) {
        let detail =
            format_args!("a map of one matrix needs copy_tile, and that of a batch copy_tile_of");
        let site = Location::caller();
        checked::<()>(|_| mistake(FaultKind::OutOfBounds, site, detail));
    }
    let [i, j] = matrix.unwrap_or_default().map(u64::from);
    let rows = if matrix.is_none() || i < outer && j < inner { rows } else { 0 };
    let start = map.matrix.pointer.add((i * outer_stride + j * inner_stride) as usize);
    let mut tile = vec![0; tile_rows as usize * TILE_ROW_BYTES as usize];
    let bytes = 2 * columns.saturating_sub(first_column.into()).min(TILE_COLUMNS.into()) as usize;
    let rows_inside =
        if bytes == 0 { 0 } else { tile_rows.min(rows.saturating_sub(first_row.into())) };
    for row in 0..rows_inside {
        let source =
            start.add(((u64::from(first_row) + row) * stride) as usize + 2 * first_column as usize);
        // An access of no bytes checks only the alignment.
        access(source, false, 0, 16, Kind::Read);
        // SAFETY: the range has been checked.
        let values = unsafe { slice::from_raw_parts(fetch(source, bytes, 2), bytes) };
        for (chunk, values) in (0..).zip(values.chunks(16)) {
            let place = SwizzledTile::<f16>::chunk_offset(row as u32, chunk) as usize;
            tile[place..][..values.len()].copy_from_slice(values);
        }
    }
    access(destination, true, 0, 1024, Kind::Read);
    land(destination, &tile, barrier, is_multicast);
}

#[track_caller]
pub fn acquire_tensor_map(map: TensorMap) {
    let site = require(Tier::Sm90a);
    if !map.exists() {
        let detail = format_args!("this tensor map stands for no matrix");
        checked(|_| mistake(FaultKind::OutOfBounds, site, detail))
    }
}

#[track_caller]
pub fn fence_async() {
    require(Tier::Sm90a);
    with_block(|block| block.clocks[block.current].fence(block.current));
}
