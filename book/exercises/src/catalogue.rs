//! The exercises, in the order of the chapters.

use launch::Device;
use simt::Tier;
use simt::sim::FaultKind::{Divergence, OutOfBounds, PendingCopy, Race, Unwritten};

use crate::checks::{basics, gemm, marlin, operators, quantized};
use crate::failure::Outcome;
use crate::failure::Reason::{self, Fault, OverBudget, Wrong};
use crate::trial::Trial;

/// Which of an exercise's two kernels.
#[derive(Clone, Copy)]
pub enum Version {
    /// The one that the learner edits.
    Start,
    Solution,
}

pub struct Exercise {
    /// The name of its file, its kernel and its check.
    module: &'static str,
    pub chapter: u32,
    pub topic: &'static str,
    /// How it fails before the learner has touched it.
    #[cfg_attr(not(test), expect(dead_code, reason = "only the tests ask"))]
    pub flaw: Reason,
    /// The lowest tier that has its instructions.
    pub tier: fn() -> Tier,
    check: fn(&mut Trial, Version) -> Outcome,
}

impl Exercise {
    pub fn name(&self) -> String {
        self.module.replace('_', "-")
    }

    pub fn path(&self, version: Version) -> String {
        let folder = match version {
            Version::Start => "start",
            Version::Solution => "solution",
        };
        format!("book/exercises/kernels/src/{folder}/{}.rs", self.module)
    }

    pub fn run(&self, version: Version, device: &Device) -> Outcome {
        (self.check)(&mut Trial::new(device), version)
    }
}

macro_rules! exercises {
    ($($chapter:literal, $checks:ident::$name:ident, $flaw:expr, $topic:literal;)*) => {
        &[$(Exercise {
            module: stringify!($name),
            chapter: $chapter,
            topic: $topic,
            flaw: $flaw,
            tier: || exercise_kernels::solution::$name::$name().tier(),
            check: |trial, version| $checks::$name(trial, match version {
                Version::Start => exercise_kernels::start::$name::$name(),
                Version::Solution => exercise_kernels::solution::$name::$name(),
            }),
        }),*]
    };
}

pub static EXERCISES: &[Exercise] = exercises! {
    1, basics::hello, Wrong, "a thread's place in the grid";
    1, basics::vector_add, Fault(OutOfBounds), "the edge of the data";
    1, basics::reverse, Fault(Unwritten), "shared memory and its barrier";
    2, gemm::gemm, Wrong, "the naive matmul";
    2, gemm::coalesce, OverBudget, "neighbouring lanes, neighbouring addresses";
    3, gemm::transpose, OverBudget, "bank conflicts";
    3, gemm::tiles, Fault(Race), "reusing a tile";
    3, gemm::register_tile, OverBudget, "fewer loads than multiply-adds";
    4, quantized::symmetric, Wrong, "a scale for each block";
    4, quantized::asymmetric, Wrong, "a scale and a minimum";
    5, quantized::dequantize, Wrong, "Q4_0's bytes";
    5, quantized::compensate, Wrong, "Q4_1's compensation formula";
    6, quantized::dp4a, OverBudget, "four products in one instruction";
    7, marlin::unpack, Wrong, "codes to f16s, two at a time";
    7, marlin::wide_loads, OverBudget, "16 bytes at a time";
    7, marlin::warp_sum, Fault(Divergence), "shuffles";
    7, marlin::double_buffer, Fault(Race), "a producer and a consumer";
    7, marlin::swizzle, OverBudget, "bank conflicts, without padding";
    7, marlin::async_copy, Fault(PendingCopy), "waiting for a copy";
    7, marlin::mma, Wrong, "a tensor core's fragments";
    8, marlin::tma, Fault(Race), "the phases of an mbarrier";
    9, operators::swiglu, Wrong, "a sigmoid that doesn't overflow";
    10, operators::layer_norm, Wrong, "a variance that doesn't cancel";
    11, operators::online_softmax, Wrong, "softmax in one pass";
    11, operators::rope, Wrong, "rotating pairs of channels";
    12, operators::argmax, Wrong, "greedy sampling";
    13, operators::strides, Wrong, "ggml's views";
};
