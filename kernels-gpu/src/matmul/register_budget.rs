//! How large a [GEMV](super::gemv)'s thread block can be. The more threads it has, the fewer registers each
//! may use, and an instance that needs more would spill them to memory.

use simt::warp;

use super::gemv::Fetched;
use super::schedule::gemv::MAX_WARPS;
use crate::formats::Format;
use crate::formats::layout::Layout;

/// The registers of each thread, if a multiprocessor has one block of the most warps.
const REGISTERS: usize = (64 << 10) / (MAX_WARPS * warp::SIZE) as usize;
/// What addresses, counters, sums and one unpacked pair take, at the least.
const FOR_THE_REST: usize = 22;
/// And what lets the compiler work on several rows at once.
const TO_SPARE: usize = 28;

/// The most threads in a block of an instance whose lanes keep their activations in this many registers.
pub const fn max_threads<F: Format, L: Layout>(for_activations: usize) -> u32 {
    let for_weights = size_of::<Fetched<F>>() / 4;
    // Words that are put together from several loads need registers for all of those.
    let is_aligned = L::ROWS > 1 || F::BYTES.is_multiple_of(4);
    let for_seams = if is_aligned { 0 } else { for_weights / 2 };
    let needed = for_activations + for_weights + for_seams + FOR_THE_REST;
    // The lookups in a grid are under way together, each with a register.
    let to_spare = if F::HAS_GRID { 2 * TO_SPARE } else { TO_SPARE };
    warp::SIZE * if needed + to_spare <= REGISTERS { MAX_WARPS } else { MAX_WARPS / 2 }
}
