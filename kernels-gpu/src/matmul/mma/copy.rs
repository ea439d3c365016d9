//! Asynchronous copies that several threads share.

use simt::{Global, Shared, async_copy};

/// Starts the share of `member` of `members` threads in copying `bytes`, which are at most `most`.
#[inline]
pub fn start(
    destination: Shared<u8>,
    source: Global<u8>,
    [bytes, most]: [u32; 2],
    member: u32,
    members: u32,
) {
    let (destination, source) = (destination.offset(16 * member), source.offset(16 * member));
    for round in 0..most.div_ceil(16 * members) {
        let offset = round * 16 * members;
        if offset + 16 * member < bytes {
            async_copy::start(destination.offset(offset), source.offset(offset));
        }
    }
}

/// Waits for the oldest of this thread's groups of copies, of which there are at most three.
#[inline]
pub fn wait_for_oldest(groups_under_way: u32) {
    match groups_under_way {
        1 => async_copy::wait::<0>(),
        2 => async_copy::wait::<1>(),
        _ => async_copy::wait::<2>(),
    }
}
