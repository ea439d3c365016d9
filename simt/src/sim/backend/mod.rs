//! The primitives on the simulator. `ptx` has the same functions for the GPU.

mod atomics;
mod barriers;
mod tensor;

use std::fmt;
use std::panic::Location;

pub(crate) use atomics::atomic;
pub use barriers::*;
use bytemuck::Pod;
use half::{bf16, f16};
pub use tensor::*;

use super::collectives::Scope;
use super::fault::mistake;
pub use super::memory::Pointer;
use super::memory::Request;
use super::profile::{Call, Instruction, Operation, count};
use super::scheduler::{checked, converge, with_any_block, with_block};
use super::shadow::Kind;
use super::{FaultKind, Site};
use crate::Tier;
use crate::approx::Special;
use crate::space::{Input, Space};
use crate::warp::{self, Shuffle};

pub fn tier() -> Tier {
    with_block(|block| block.launch.tier)
}

/// Stops the kernel unless its tier is at least `needed`, and returns the caller's line.
#[track_caller]
fn require(needed: Tier) -> Site {
    let site = Location::caller();
    checked(|block| match block.launch.tier {
        tier if tier >= needed => Ok(site),
        tier => mistake(
            FaultKind::Limit,
            site,
            format_args!("this needs {needed}, but the kernel runs as {tier}"),
        ),
    })
}

/// Counts an operation for the profile, and returns the caller's line.
#[track_caller]
fn note(operation: Operation) -> Site {
    let site = Location::caller();
    with_block(|block| block.note(site, operation));
    site
}

fn note_call(call: Call) {
    with_block(|block| block.note_call(call));
}

pub fn thread_idx() -> [u32; 3] {
    with_block(|block| block.thread_place(block.current).0)
}

pub fn block_dim() -> [u32; 3] {
    with_block(|block| block.launch.config.block.0)
}

pub fn block_idx() -> [u32; 3] {
    with_block(|block| block.places[block.rank()].0)
}

pub fn grid_dim() -> [u32; 3] {
    with_block(|block| block.launch.config.grid.0)
}

pub fn cluster_size() -> u32 {
    with_block(|block| block.places.len() as u32)
}

pub fn cluster_rank() -> u32 {
    with_block(|block| block.rank() as u32)
}

#[track_caller]
pub fn sync_cluster() {
    let site = require(Tier::Sm90a);
    note(Operation::Barrier);
    converge(|block| block.arrive_at_barrier(Scope::Cluster, site));
}

pub fn lane_id() -> u32 {
    with_block(|block| block.lane() as u32)
}

#[track_caller]
pub fn sync_threads() {
    let site = note(Operation::Barrier);
    note_call(Call::SyncThreads);
    converge(|block| block.arrive_at_barrier(Scope::Block, site));
}

#[track_caller]
pub fn sync_threads_or(predicate: bool) -> bool {
    let site = Location::caller();
    let any = |words: &mut Vec<u32>, _: &[u8]| *words = vec![words.contains(&1).into()];
    converge(|block| block.arrive_with(Scope::Block, site, &[predicate.into()], any));
    sync_threads();
    with_block(|block| block.outcome(Scope::Block) == [1])
}

#[track_caller]
pub fn count_block(counter: Pointer, blocks: u32) -> u32 {
    let site = Location::caller();
    // As a read, it conflicts with an ordinary store to the counter, but not with another count.
    let place = access(counter, false, 4, 4, Kind::Read).cast::<u32>();
    // SAFETY: the counter lies in memory that the launch vouched for, and only counts write it.
    checked(|block| unsafe { block.count_at(place, blocks, site) })
}

#[track_caller]
pub fn sync_warp() {
    let site = Location::caller();
    converge(|block| block.arrive_at_barrier(Scope::Warp, site));
}

#[track_caller]
pub fn elect() -> bool {
    let site = require(Tier::Sm90a);
    converge(|block| block.arrive_with(Scope::Warp, site, &[], |_, _| ()));
    lane_id() == 0
}

#[track_caller]
pub fn shuffle(mode: Shuffle, value: u32, operand: u32) -> u32 {
    let site = note(Operation::Shuffle);
    converge(|block| block.arrive_with(Scope::Warp, site, &[value], |_, _| ()));
    checked(|block| {
        let (lane, operand) = (block.lane(), (operand % warp::SIZE) as usize);
        let source = match mode {
            Shuffle::Index => operand,
            Shuffle::InQuad => lane - lane % 4 + operand % 4,
            Shuffle::FromQuad => 4 * (operand % 8) + lane % 4,
            Shuffle::Up => lane.checked_sub(operand).unwrap_or(lane),
            Shuffle::Down if lane + operand < warp::SIZE as usize => lane + operand,
            Shuffle::Down => lane,
            Shuffle::Xor => lane ^ operand,
        };
        match block.outcome(Scope::Warp).get(source) {
            Some(&value) => Ok(value),
            None => mistake(
                FaultKind::Divergence,
                site,
                format_args!("the block ends before lane {source}"),
            ),
        }
    })
}

#[track_caller]
pub fn ballot(predicate: bool) -> u32 {
    let site = note(Operation::Shuffle);
    converge(|block| block.arrive_with(Scope::Warp, site, &[predicate.into()], |_, _| ()));
    with_block(|block| block.outcome(Scope::Warp).iter().rev().fold(0, |bits, bit| bits << 1 | bit))
}

#[track_caller]
pub fn greatest(value: u32) -> u32 {
    let site = note(Operation::Shuffle);
    converge(|block| block.arrive_with(Scope::Warp, site, &[value], |_, _| ()));
    with_block(|block| {
        block.outcome(Scope::Warp).iter().fold(0, |greatest, &value| value.max(greatest))
    })
}

pub fn wait_for_previous() {
    with_block(|block| block.clocks[block.current].known.previous_kernel = true);
}

/// The simulator assumes the worst: that an overlapping kernel starts at once, asked or not.
pub fn allow_next() {}

#[track_caller]
fn access(pointer: Pointer, shared: bool, bytes: usize, width: usize, kind: Kind) -> *mut u8 {
    let request = Request { pointer, shared, bytes, width, kind, site: Location::caller() };
    checked(|block| block.access(&request))
}

/// An [`access`] that a lane makes with instructions of its own, which the profile counts.
#[track_caller]
fn lane_access(pointer: Pointer, shared: bool, bytes: usize, width: usize, kind: Kind) -> *mut u8 {
    let request = Request { pointer, shared, bytes, width, kind, site: Location::caller() };
    let operation = match (shared, kind) {
        (false, Kind::Read) => Operation::GlobalLoad,
        (false, Kind::Atomic) => Operation::GlobalAtomic,
        (false, Kind::Write | Kind::PendingCopy) => Operation::GlobalStore,
        (true, Kind::Read) => Operation::SharedLoad,
        (true, Kind::Atomic) => Operation::SharedAtomic,
        (true, Kind::Write | Kind::PendingCopy) => Operation::SharedStore,
    };
    checked(|block| {
        let place = block.access(&request)?;
        let instruction = Instruction::new(request.site, operation, width);
        block.note_access(instruction, pointer.address(), bytes);
        Ok(place)
    })
}

#[inline]
#[track_caller]
pub fn load<T: Pod, S: Space>(pointer: Pointer, width: usize) -> T {
    let bytes = lane_access(pointer, S::SHARED, size_of::<T>(), width, Kind::Read);
    // SAFETY: the bytes lie in memory that the launch vouched for, and no other thread writes them.
    unsafe { bytes.cast::<T>().read_unaligned() }
}

#[inline]
#[track_caller]
pub fn store<T: Pod, S: Space>(pointer: Pointer, width: usize, value: T) {
    let bytes = lane_access(pointer, S::SHARED, size_of::<T>(), width, Kind::Write);
    // SAFETY: the bytes lie in memory that the launch vouched for, and no other thread uses them.
    unsafe { bytes.cast::<T>().write_unaligned(value) }
}

#[track_caller]
pub fn prefetch(pointer: Pointer) {
    check_prefetch(pointer, 1, 1);
}

#[track_caller]
pub fn prefetch_bytes(pointer: Pointer, bytes: u32) {
    check_prefetch(pointer, bytes as usize, 16);
}

#[track_caller]
fn check_prefetch(pointer: Pointer, bytes: usize, width: usize) {
    let request = Request {
        pointer,
        shared: false,
        bytes,
        width,
        kind: Kind::Read,
        site: Location::caller(),
    };
    checked(|_| request.check_bounds());
}

#[track_caller]
pub fn shared_array<T, const N: usize>() -> Pointer {
    let site = Location::caller();
    checked(|block| block.shared_array(size_of::<[T; N]>(), site))
}

pub fn dynamic_shared() -> Pointer {
    with_block(|block| block.shared.dynamic(block.rank()))
}

#[track_caller]
pub fn start_copy(destination: Pointer, source: Pointer) {
    note_call(Call::AsyncCopy);
    // The bytes can land at once, since any look at them before the wait is a fault.
    let value = load::<[u8; 16], Input>(source, 16);
    let bytes = lane_access(destination, true, 16, 16, Kind::PendingCopy);
    // SAFETY: the bytes lie in the block's shared memory.
    unsafe { bytes.cast::<[u8; 16]>().write(value) }
}

pub fn commit_copies() {
    with_block(|block| block.commit_copies());
}

pub fn wait_for_copies<const PENDING: usize>() {
    with_block(|block| block.wait_for_copies(PENDING));
}

#[inline]
pub fn dp4a(a: u32, b: u32, sum: i32) -> i32 {
    count(|done| done.dp4a += 4);
    let (a, b) = (a.to_le_bytes(), b.to_le_bytes());
    sum.wrapping_add((0..4).map(|i| i32::from(a[i] as i8) * i32::from(b[i] as i8)).sum())
}

#[inline]
pub fn dp2a<const HIGH: bool>(a: u32, b: u32, sum: i32) -> i32 {
    count(|done| done.dp4a += 2);
    let bytes = if HIGH { b >> 16 } else { b };
    let product = |i: u32| i32::from((a >> (16 * i)) as i16) * i32::from((bytes >> (8 * i)) as i8);
    sum.wrapping_add(product(0) + product(1))
}

#[inline]
pub fn fma(a: f32, b: f32, c: f32) -> f32 {
    count(|done| done.f32 += 1);
    a.mul_add(b, c)
}

#[inline]
pub fn max_magnitude(largest: f32, value: f32) -> f32 {
    largest.max(value.abs())
}

#[inline]
pub fn byte_perm(low: u32, high: u32, selector: u32) -> u32 {
    let bytes = (u64::from(high) << 32 | u64::from(low)).to_le_bytes();
    u32::from_le_bytes([0, 4, 8, 12].map(|shift| {
        let (byte, wants_sign) =
            (bytes[(selector >> shift & 7) as usize], selector >> shift & 8 != 0);
        if wants_sign { (byte as i8 >> 7) as u8 } else { byte }
    }))
}

#[inline]
pub fn lop3<const TABLE: u8>(a: u32, b: u32, c: u32) -> u32 {
    // Bit `row` of the table is the result where the bits of a, b and c spell `row`.
    let literal = |word: u32, wanted: u8| if wanted != 0 { word } else { !word };
    let minterm = |row: u8| literal(a, row & 4) & literal(b, row & 2) & literal(c, row & 1);
    (0..8).filter(|row| TABLE >> row & 1 != 0).fold(0, |result, row| result | minterm(row))
}

#[inline]
pub fn f16_to_f32(value: f16) -> f32 {
    value.to_f32()
}

#[inline]
pub fn f32_to_f16(value: f32) -> f16 {
    f16::from_f32(value)
}

#[inline]
pub fn f32_to_bf16(value: f32) -> bf16 {
    bf16::from_f32(value)
}

#[inline]
pub fn special(function: Special, x: f32) -> f32 {
    let flush = |x: f32| if x.is_subnormal() { 0_f32.copysign(x) } else { x };
    if let Special::Exp2 = function {
        with_any_block(|block| block.note_exponential());
    }
    let x = f64::from(flush(x));
    flush(match function {
        Special::Exp2 => x.exp2(),
        Special::Log2 => x.log2(),
        Special::Reciprocal => x.recip(),
        Special::Rsqrt => x.sqrt().recip(),
        Special::Sin => x.sin(),
        Special::Cos => x.cos(),
    } as f32)
}

/// The body of [`println!`](crate::println).
pub fn print_line(arguments: fmt::Arguments<'_>) {
    std::println!("{arguments}");
}
