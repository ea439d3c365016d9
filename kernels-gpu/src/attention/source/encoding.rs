//! How a row of a cache, whose type is told at launch, becomes f16s for tensor cores or one f32 for the
//! plain kernel. All threads take the same branch, and what the types have in common comes after it.

use core::array::from_fn;

use bytemuck::cast;
use compat::{Block, F8E4M3, bf16, f16};
use simt::space::Space;
use simt::tensor::Element;
use simt::{Global, Half2, Tier, View, tier};

use crate::formats::kind::Kind;
use crate::formats::layout::{Raw, Weights};
use crate::formats::{ByteBlock, Float, PAIR};

/// The values in a block of any format that a cache can have. Floats are taken as many at a time.
pub const BLOCK: u32 = PAIR;

/// Gives `code`, with `alias` as the format that `kind` names, or else `None`.
macro_rules! with_format {
    ([$($label:ident: $format:ty),*] $kind:expr, $alias:ident => $code:expr) => {
        $(if $kind == Kind::of(<$format>::DTYPE) {
            type $alias = $format;
            Some($code)
        } else)* {
            None
        }
    };
}

/// Value `column` of a `row`.
#[track_caller]
pub(super) fn element(kind: Kind, row: Global<u8>, column: u32) -> f32 {
    let quantized = crate::cache_formats!(with_format!(kind, F => {
        Weights::<F, Raw>::at(row, 0).block(0, column / BLOCK).value(column % BLOCK)
    }));
    match (quantized, kind) {
        (Some(value), _) => value,
        (None, Kind::F16) => row.cast::<f16>().load(column).widen(),
        (None, Kind::BF16) => row.cast::<bf16>().load(column).widen(),
        (None, Kind::F8) => row.cast::<F8E4M3>().load(column).widen(),
        (None, _) => row.cast::<f32>().load(column),
    }
}

/// Block `index` of a `row` of `size` values, as four chunks of eight.
#[track_caller]
pub fn block<S: Space>(kind: Kind, row: View<u8, S>, size: u32, index: u32) -> [[Half2; 4]; 4] {
    let quantized = crate::cache_formats!(with_format!(kind, F => {
        ByteBlock::new::<F>(Weights::<F, Raw, S>::at(row, 0).fetch(0, index))
    }));
    let chunks = match (quantized, kind) {
        (Some(block), _) => cast(block.to_f16s()),
        (None, Kind::BF16) => floats::<bf16>(row.cast(), size, index),
        // Rows of f32s never come to shared memory, and only Turing doesn't copy f16s as they are.
        (None, Kind::F32) if !S::SHARED => floats::<f32>(row.cast(), size, index),
        (None, Kind::F16) if !S::SHARED && tier() == Tier::Sm75 => {
            floats::<f16>(row.cast(), size, index)
        }
        (None, _) => floats::<F8E4M3>(row.cast(), size, index),
    };
    chunks.map(|chunk| chunk.map(nan_unless_finite))
}

/// If the row ends inside the block, its last chunk is repeated.
#[track_caller]
fn floats<T: Float>(row: View<T, impl Space>, size: u32, index: u32) -> [[Half2; 4]; 4] {
    from_fn(|chunk| {
        let values: [T; 8] = row.load_vector((index * BLOCK + 8 * chunk as u32).min(size - 8));
        from_fn(|pair| Half2(f16::pack(values[2 * pair].widen(), values[2 * pair + 1].widen())))
    })
}

/// A number that is too large for an f16 must spoil the outputs that depend on it, so that they are
/// [computed again](crate::attention::plain::plain_repair). As ∞ in a key, it could hide that key instead.
fn nan_unless_finite(pair: Half2) -> Half2 {
    pair.fma(Half2::splat(0.0), pair)
}
