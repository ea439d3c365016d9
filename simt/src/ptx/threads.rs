//! Coordinates, barriers and shuffles.
//!
//! Whatever several threads must execute together goes through LLVM's intrinsics. Unlike `asm!`,
//! they are marked convergent, so the optimizer won't copy them into the arms of a branch.

use core::arch::{asm, nvptx};

use super::Pointer;
use crate::warp::Shuffle;

const ALL_LANES: u32 = u32::MAX;

unsafe extern "C" {
    #[link_name = "llvm.nvvm.read.ptx.sreg.laneid"]
    pub safe fn lane_id() -> u32;
    #[link_name = "llvm.nvvm.bar.warp.sync"]
    safe fn bar_warp_sync(lanes: u32);
    #[link_name = "llvm.nvvm.barrier.cta.red.or.aligned.all"]
    safe fn barrier_or(id: u32, predicate: bool) -> bool;
    #[link_name = "llvm.nvvm.vote.ballot.sync"]
    safe fn vote_ballot(lanes: u32, predicate: bool) -> u32;
    #[link_name = "llvm.nvvm.shfl.sync.idx.i32"]
    safe fn shfl_idx(lanes: u32, value: u32, operand: u32, limit: u32) -> u32;
    #[link_name = "llvm.nvvm.shfl.sync.up.i32"]
    safe fn shfl_up(lanes: u32, value: u32, operand: u32, limit: u32) -> u32;
    #[link_name = "llvm.nvvm.shfl.sync.down.i32"]
    safe fn shfl_down(lanes: u32, value: u32, operand: u32, limit: u32) -> u32;
    #[link_name = "llvm.nvvm.shfl.sync.bfly.i32"]
    safe fn shfl_bfly(lanes: u32, value: u32, operand: u32, limit: u32) -> u32;
}

macro_rules! coordinates {
    ($($name:ident: $x:ident $y:ident $z:ident;)*) => {$(
        #[inline]
        pub fn $name() -> [u32; 3] {
            // SAFETY: these only read special registers.
            unsafe { [nvptx::$x(), nvptx::$y(), nvptx::$z()] }
        }
    )*};
}

coordinates! {
    thread_idx: _thread_idx_x _thread_idx_y _thread_idx_z;
    block_dim: _block_dim_x _block_dim_y _block_dim_z;
    block_idx: _block_idx_x _block_idx_y _block_idx_z;
    grid_dim: _grid_dim_x _grid_dim_y _grid_dim_z;
}

#[inline]
pub fn cluster_size() -> u32 {
    let size;
    // SAFETY: it only reads a special register.
    unsafe {
        asm!("#if sm_90a", "mov.u32 {0}, %cluster_nctarank;", "#else", "mov.u32 {0}, 1;", "#endif", out(reg32) size, options(pure, nomem, nostack))
    }
    size
}

#[inline]
pub fn cluster_rank() -> u32 {
    let rank;
    // SAFETY: it only reads a special register.
    unsafe {
        asm!("#if sm_90a", "mov.u32 {0}, %cluster_ctarank;", "#else", "mov.u32 {0}, 0;", "#endif", out(reg32) rank, options(pure, nomem, nostack))
    }
    rank
}

/// These barriers are not `.aligned`, so it does no harm if the optimizer copies them into the arms of a branch.
#[inline]
pub fn sync_cluster() {
    // SAFETY: whoever launched the kernel vouched that all threads reach its barriers.
    unsafe {
        asm_from!(
            "sm_90a",
            "fence.mbarrier_init.release.cluster;",
            "barrier.sync 0;",
            "barrier.cluster.arrive.relaxed;",
            "barrier.cluster.wait;",
            options(nostack)
        )
    }
}

#[inline]
pub fn sync_threads() {
    // SAFETY: whoever launched the kernel vouched that all threads reach its barriers.
    unsafe { nvptx::_syncthreads() }
}

#[inline]
pub fn sync_threads_or(predicate: bool) -> bool {
    barrier_or(0, predicate)
}

/// The count before this block's, which wraps to zero after `blocks`.
#[inline]
pub fn count_block(counter: Pointer, blocks: u32) -> u32 {
    let before;
    // SAFETY: whoever launched the kernel vouched for the counter. As a release and an acquire, the
    // instruction also covers what a barrier has ordered before and after it in other threads.
    unsafe {
        asm!(
            "atom.acq_rel.gpu.global.inc.u32 {}, [{}], {};",
            out(reg32) before,
            in(reg64) counter.address(),
            in(reg32) blocks - 1,
            options(nostack),
        );
    }
    before
}

#[inline]
pub fn sync_warp() {
    bar_warp_sync(ALL_LANES);
}

#[inline]
pub fn elect() -> bool {
    let is_elected: u32;
    // SAFETY: whoever launched the kernel vouched that the whole warp is here.
    unsafe {
        asm_from!(
            "sm_90a",
            "{{ .reg .pred elected; elect.sync _|elected, 0xFFFFFFFF; selp.u32 {}, 1, 0, elected; }}",
            out(reg32) is_elected,
            options(nomem, nostack),
        );
    }
    is_elected != 0
}

#[inline]
pub fn ballot(predicate: bool) -> u32 {
    vote_ballot(ALL_LANES, predicate)
}

#[inline]
pub fn greatest(value: u32) -> u32 {
    let mut result = value;
    // SAFETY: it touches only its registers, and the caller has the whole warp.
    unsafe {
        core::arch::asm!("#if sm_80", "redux.sync.max.u32 {0}, {0}, -1;", "#endif", inout(reg32) result, options(nostack));
    }
    result
}

#[inline]
pub fn shuffle(mode: Shuffle, value: u32, operand: u32) -> u32 {
    // The last operand is the furthest lane that may be read, and above that the bits of the source that are the lane's own.
    match mode {
        Shuffle::Index => shfl_idx(ALL_LANES, value, operand, 31),
        Shuffle::InQuad => shfl_idx(ALL_LANES, value, operand, 0b11100 << 8 | 31),
        Shuffle::FromQuad => shfl_idx(ALL_LANES, value, 4 * operand, 0b00011 << 8 | 31),
        Shuffle::Up => shfl_up(ALL_LANES, value, operand, 0),
        Shuffle::Down => shfl_down(ALL_LANES, value, operand, 31),
        Shuffle::Xor => shfl_bfly(ALL_LANES, value, operand, 31),
    }
}

#[inline]
pub fn wait_for_previous() {
    // SAFETY: it only waits. Without `nomem`, no access is moved across it.
    unsafe { asm!("#if sm_90a", "griddepcontrol.wait;", "#endif", options(nostack)) }
}

#[inline]
pub fn allow_next() {
    // SAFETY: it is only a hint to the scheduler.
    unsafe {
        asm!("#if sm_90a", "griddepcontrol.launch_dependents;", "#endif", options(nomem, nostack))
    }
}
