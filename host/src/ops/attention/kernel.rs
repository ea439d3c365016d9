//! The attention kernels that a caller can name, and what each can take.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use kernels::attention::flash_panels::MOST_SIZE;
use kernels::attention::source::F16Cache;

use super::Operands;
use super::launch::strides;
use crate::tensor::Strided;
use crate::{DType, Error, Result, Tier};

/// An attention kernel. It parses from, and prints as, its [`name`](Self::name).
///
/// All but `plain` need keys and values in rows that are aligned to 16 bytes unless they are
/// quantized, and rows of `q` and `out` that are aligned to two numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AttentionKernel {
    /// `plain`: for reading, and for whatever the others can't take.
    Plain,
    /// `flash-mma`: many queries, with keys and values of 32, 64, 72, 80, 96, 128 or 256.
    FlashMma,
    /// `flash-wgmma`: the same on `sm_90a`, with heads of 64 or 128.
    FlashWgmma,
    /// `split-kv`: few queries, with those heads but for 32 and 72. Its cache is not F32, and starts and ends at
    /// multiples of 16 bytes.
    SplitKv,
    /// `flash-panels`: any number of queries, with keys and values whose sizes are any multiples of 8 up to 1024.
    FlashPanels,
    /// `flash-pingpong`: many queries on `sm_90a`, with heads of 64, 128 or 256. Its cache is F16, is not empty, and has no
    /// index of rows.
    FlashPingpong,
}

impl AttentionKernel {
    /// Every kernel, simplest first.
    pub const ALL: &[Self] = &[
        Self::Plain,
        Self::FlashMma,
        Self::FlashWgmma,
        Self::FlashPingpong,
        Self::SplitKv,
        Self::FlashPanels,
    ];

    /// What the command line calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::FlashMma => "flash-mma",
            Self::FlashWgmma => "flash-wgmma",
            Self::FlashPingpong => "flash-pingpong",
            Self::SplitKv => "split-kv",
            Self::FlashPanels => "flash-panels",
        }
    }

    /// Its idea, in one line.
    pub fn summary(self) -> &'static str {
        match self {
            Self::Plain => "a warp per query, with a running softmax",
            Self::FlashMma => "tiles of queries and keys on tensor cores, with scores in registers",
            Self::FlashWgmma => "the same tiles, with Hopper's wgmma",
            Self::FlashPingpong => "two warpgroups take turns at the tensor cores, fed by TMA",
            Self::SplitKv => "blocks divide the keys of a few queries, and the last one merges",
            Self::FlashPanels => "heads of any size, 64 columns at a time",
        }
    }

    /// What keeps it from running on a device of `tier`, if anything does.
    pub(super) fn limit(self, operands: &Operands, tier: Option<Tier>) -> Option<Limit> {
        let Some(tier) = tier else { return Some(Limit::NoKernels) };
        let Operands { q, k, v, out, .. } = operands;
        let found = [k.shape[3], v.shape[3]];
        let unless_among = |sizes: &'static [usize]| {
            (found[0] != found[1] || !sizes.contains(&found[0]))
                .then_some(Limit::Size { found, sizes })
        };
        let suits_panels =
            |size: usize| size.is_multiple_of(8) && (8..=MOST_SIZE as usize).contains(&size);
        let of_sizes = match self {
            Self::Plain => return None,
            Self::FlashWgmma | Self::FlashPingpong if tier < Tier::Sm90a => Some(Limit::Tier(tier)),
            Self::FlashWgmma => unless_among(&[64, 128]),
            Self::FlashPingpong => unless_among(&[64, 128, 256]),
            Self::FlashMma => unless_among(&[32, 64, 72, 80, 96, 128, 256]),
            Self::SplitKv => unless_among(&[64, 80, 96, 128, 256]),
            Self::FlashPanels => {
                (!found.into_iter().all(suits_panels)).then_some(Limit::PanelSize(found))
            }
        };
        if of_sizes.is_some() {
            return of_sizes;
        }
        if [k, v].iter().any(|cache| strides(cache)[2] > F16Cache::MAX_STRIDE) {
            return Some(Limit::Distance);
        }
        if self == Self::FlashPingpong
            && (operands.rows.is_some() || !suits_tma(k) || !suits_tma(v))
        {
            return Some(Limit::Tma);
        }
        let has_whole_chunks = |cache: &Strided| {
            (cache.region.address() | cache.region.len() as u64).is_multiple_of(16)
        };
        if self == Self::SplitKv
            && [k, v].iter().any(|cache| {
                cache.dtype == DType::F32 || cache.dtype.is_quantized() && !has_whole_chunks(cache)
            })
        {
            return Some(Limit::Cache);
        }
        let pair = |operand: &Strided| 2 * operand.dtype.block_bytes() as u64;
        let vector = |cache: &Strided| if cache.dtype.is_quantized() { 1 } else { 16 };
        let alignments =
            [("q", q, pair(q)), ("k", k, vector(k)), ("v", v, vector(v)), ("out", out, pair(out))];
        alignments.into_iter().find_map(|(what, operand, bytes)| {
            let bits = strides(operand).into_iter().fold(operand.region.address(), |a, b| a | b);
            (!bits.is_multiple_of(bytes)).then_some(Limit::Alignment { what, bytes })
        })
    }
}

fn suits_tma(cache: &Strided) -> bool {
    const STRIDES: Range<u64> = 1..1 << 40;
    let has_a_stride = |d: usize| cache.shape[d] <= 1 || STRIDES.contains(&strides(cache)[d]);
    cache.dtype == DType::F16 && cache.shape[2] > 0 && (0..3).all(has_a_stride)
}

/// It prints as the rest of a sentence about the kernel.
#[derive(Debug, thiserror::Error)]
pub(super) enum Limit {
    #[error("can't run: the cpu device runs no kernels; use sim or gpu")]
    NoKernels,
    #[error("needs sm_90a, but the device is {0}")]
    Tier(Tier),
    #[error("needs keys and values of one size among {sizes:?}, but they have {} and {}", found[0], found[1])]
    Size { found: [usize; 2], sizes: &'static [usize] },
    #[error("needs keys and values whose sizes are multiples of 8 up to {MOST_SIZE}, but they have {} and {}", .0[0], .0[1])]
    PanelSize([usize; 2]),
    #[error("needs neighbouring keys, and values, at most 64 MiB apart")]
    Distance,
    #[error("needs a cache that is not F32, and that starts and ends at multiples of 16 bytes")]
    Cache,
    #[error("needs an F16 cache that has keys, and no index of rows")]
    Tma,
    #[error("needs the rows of {what} aligned to {bytes} bytes")]
    Alignment { what: &'static str, bytes: u64 },
}

impl fmt::Display for AttentionKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for AttentionKernel {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        crate::names::parse(name, Self::ALL, "an attention kernel")
    }
}
