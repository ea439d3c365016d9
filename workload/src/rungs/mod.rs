//! The course's kernels that are no part of any op, with what it takes to run, profile and check them.
//!
//! The rungs of a [`Ladder`] all compute the same thing, so one [`Task`] serves them all.

mod ladder;
mod launches;
mod task;

use launch::simt::Tier;
use launch::{Device, Result};

pub use self::ladder::{Ladder, Size};
pub use self::task::Task;

/// One kernel of a ladder.
#[derive(Debug)]
pub struct Rung {
    /// What the command line calls it.
    pub name: &'static str,
    /// What it computes.
    pub ladder: Ladder,
    /// The lowest tier that has it.
    pub tier: Tier,
    /// What it adds to the rung before, in one line.
    pub idea: &'static str,
    launch: fn(&Device, &Task) -> Result<()>,
}

macro_rules! rungs {
    ($($name:literal, $ladder:ident, $tier:ident, $launch:ident, $idea:literal;)*) => {
        &[$(Rung {
            name: $name,
            ladder: Ladder::$ladder,
            tier: Tier::$tier,
            idea: $idea,
            launch: launches::$launch,
        }),*]
    };
}

/// Every rung, in the order of the book.
pub static RUNGS: &[Rung] = rungs! {
    "scale-chunks", Scale, Sm75, scale_chunks, "each thread takes neighbouring values";
    "scale-coalesced", Scale, Sm75, scale_coalesced, "neighbouring threads take neighbouring values";
    "scale-wide", Scale, Sm75, scale_wide, "16 bytes at a time, and all loads first";
    "transpose-direct", Transpose, Sm75, transpose_direct, "each value goes straight to its place";
    "transpose-staged", Transpose, Sm75, transpose_staged, "a square is turned in shared memory";
    "transpose-padded", Transpose, Sm75, transpose_padded, "an odd pitch avoids bank conflicts";
    "sum-serial", Sum, Sm75, sum_serial, "a thread for each row";
    "sum-tree", Sum, Sm75, sum_tree, "a block for each row, and a tree in shared memory";
    "sum-shuffle", Sum, Sm75, sum_shuffle, "shuffles within a warp, and one barrier";
    "softmax-passes", Softmax, Sm75, softmax_passes, "three passes over a row";
    "softmax-online", Softmax, Sm75, softmax_online, "the largest value and the total in one pass";
    "softmax-registers", Softmax, Sm75, softmax_registers, "the row stays in registers";
    "hgemm-fragments", Hgemm, Sm75, hgemm_fragments, "mma, on fragments from global memory";
    "hgemm-mma", Hgemm, Sm75, hgemm_mma, "swizzled tiles in shared memory, and ldmatrix";
    "hgemm-pipelined", Hgemm, Sm80, hgemm_pipelined, "asynchronous copies, two steps ahead";
    "hgemm-wgmma", Hgemm, Sm90a, hgemm_wgmma, "wgmma reads the weights where they lie";
    "hgemm-tma", Hgemm, Sm90a, hgemm_tma, "one thread has TMA make the copies";
    "hgemm-producer", Hgemm, Sm90a, hgemm_producer, "a producer warp, and a ring of stages";
    "hgemm-persistent", Hgemm, Sm90a, hgemm_persistent, "each block takes tile after tile";
    "hgemm-cluster", Hgemm, Sm90a, hgemm_cluster, "two blocks share each read of their weights";
    "attention-passes", Attention, Sm75, attention_passes, "a warp for each query, and two passes";
    "attention-online", Attention, Sm75, attention_online, "one pass, with the online softmax";
    "attention-tiled", Attention, Sm75, attention_tiled, "a block's queries share tiles of keys";
    "attention-mma", Attention, Sm75, attention_mma, "two matmuls on tensor cores";
    "attention-overlapped", Attention, Sm90a, attention_overlapped, "the softmax is done while wgmma runs";
    "experts-gather", Experts, Sm75, experts_gather, "a warp looks up its token's expert";
    "experts-grouped", Experts, Sm75, experts_grouped, "tokens of one expert share a tile";
};
