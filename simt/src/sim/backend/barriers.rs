//! Named barriers, `mbarrier`s and the copies that complete on them.

use std::panic::Location;
use std::{ptr, slice};

use half::f16;

use super::{Pointer, access, load, require};
use crate::sim::memory::Request;
use crate::sim::scheduler::{checked, meet};
use crate::sim::shadow::Kind;
use crate::space::Input;
use crate::tensor::{SwizzledTile, TILE_COLUMNS, TILE_ROW_BYTES};
use crate::{TensorMap, Tier};

#[track_caller]
pub fn named_barrier(id: u32, threads: u32, waits: bool) {
    let site = Location::caller();
    meet(|block| block.arrive_at_named_barrier(id, threads, waits, site));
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
pub fn mbarrier_wait(barrier: Pointer, parity: u32) {
    let site = Location::caller();
    meet(|block| block.wait_at_mbarrier(barrier, parity, site));
}

/// Where the `bytes` of a copy go. They can land at once, since any look at them before the end of the
/// barrier's phase is a fault.
#[track_caller]
fn land(destination: Pointer, bytes: usize, width: usize, barrier: Pointer) -> *mut u8 {
    let site = Location::caller();
    let write =
        Request { pointer: destination, shared: true, bytes, width, kind: Kind::Write, site };
    checked(|block| block.land_copy(&write, barrier))
}

#[track_caller]
pub fn bulk_copy(destination: Pointer, source: Pointer, bytes: u32, barrier: Pointer) {
    let bytes = bytes as usize;
    let from = access(source, false, bytes, 16, Kind::Read);
    // SAFETY: both ranges have been checked, and one is shared memory while the other is not.
    unsafe { ptr::copy_nonoverlapping(from, land(destination, bytes, 16, barrier), bytes) }
}

#[track_caller]
pub fn tile_copy(
    destination: Pointer,
    map: TensorMap,
    [first_row, first_column]: [u32; 2],
    barrier: Pointer,
) {
    acquire_tensor_map(map.descriptor.pointer);
    let [rows, columns, stride, tile_rows] = load::<[u64; 4], Input>(map.descriptor.pointer, 16);
    let mut tile = vec![0; tile_rows as usize * TILE_ROW_BYTES as usize];
    let bytes = 2 * columns.saturating_sub(first_column.into()).min(TILE_COLUMNS.into()) as usize;
    let rows_inside =
        if bytes == 0 { 0 } else { tile_rows.min(rows.saturating_sub(first_row.into())) };
    for row in 0..rows_inside {
        let source = map
            .matrix
            .pointer
            .add(((u64::from(first_row) + row) * stride) as usize + 2 * first_column as usize);
        // An access of no bytes checks only the alignment.
        access(source, false, 0, 16, Kind::Read);
        // SAFETY: the range has been checked.
        let values =
            unsafe { slice::from_raw_parts(access(source, false, bytes, 2, Kind::Read), bytes) };
        for (chunk, values) in (0..).zip(values.chunks(16)) {
            let place = SwizzledTile::<f16>::chunk_offset(row as u32, chunk) as usize;
            tile[place..][..values.len()].copy_from_slice(values);
        }
    }
    access(destination, true, 0, 1024, Kind::Read);
    // SAFETY: the range has been checked.
    unsafe {
        ptr::copy_nonoverlapping(
            tile.as_ptr(),
            land(destination, tile.len(), 16, barrier),
            tile.len(),
        )
    }
}

#[track_caller]
pub fn acquire_tensor_map(descriptor: Pointer) {
    require(Tier::Sm90a);
    access(descriptor, false, TensorMap::DESCRIPTOR_BYTES, TensorMap::DESCRIPTOR_BYTES, Kind::Read);
}

#[track_caller]
pub fn fence_async() {
    require(Tier::Sm90a);
}
