//! Named barriers, `mbarrier`s and the copies that complete on them.

use std::panic::Location;
use std::ptr;

use super::{Pointer, access, require};
use crate::Tier;
use crate::sim::memory::Request;
use crate::sim::scheduler::{checked, meet};
use crate::sim::shadow::Kind;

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

#[track_caller]
pub fn bulk_copy(destination: Pointer, source: Pointer, bytes: u32, barrier: Pointer) {
    let bytes = bytes as usize;
    let from = access(source, false, bytes, 16, Kind::Read);
    let write = Request {
        pointer: destination,
        shared: true,
        bytes,
        width: 16,
        kind: Kind::Write,
        site: Location::caller(),
    };
    // The bytes can land at once, since any look at them before the phase's end is a fault.
    let to = checked(|block| block.land_copy(&write, barrier));
    // SAFETY: both ranges have been checked, and one is shared memory while the other is not.
    unsafe { ptr::copy_nonoverlapping(from, to, bytes) }
}

#[track_caller]
pub fn fence_async() {
    require(Tier::Sm90a);
}
