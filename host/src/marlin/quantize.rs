//! Rounding plain weights to Marlin's format.

use std::array::from_fn;
use std::fmt;
use std::str::FromStr;

use compat::{Block, DType, Float};
use kernels::float_formats;
use kernels::formats::marlin::WORD;
use kernels::formats::marlin::pack;
use rayon::prelude::*;

use super::{Group, Matrix, neighbouring_groups, words_for};
use crate::error::ensure;
use crate::formats::{FLOATS, dispatch, unsupported};
use crate::{Error, Result, host_buffer};

/// How many neighbouring weights share a scale. It parses from, and prints as, the number or `row`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GroupSize {
    /// 32.
    G32,
    /// 64.
    G64,
    /// 128, which is the usual choice.
    G128,
    /// A whole row.
    Row,
}

impl GroupSize {
    /// Every size, smallest first.
    pub const ALL: &[Self] = &[Self::G32, Self::G64, Self::G128, Self::Row];

    fn weights(self) -> Option<usize> {
        match self {
            Self::G32 => Some(32),
            Self::G64 => Some(64),
            Self::G128 => Some(128),
            Self::Row => None,
        }
    }
}

impl fmt::Display for GroupSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.weights().map_or("row".into(), |weights| weights.to_string()))
    }
}

impl FromStr for GroupSize {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        crate::names::parse(name, Self::ALL, "a size of group")
    }
}

const ZERO: u8 = 8;

impl Matrix {
    /// Rounds `values`, whose `shape` is `[N, K]`, to the nearest codes. The last group of a row may be short.
    ///
    /// As in the original Marlin, the zero is 8 and a scale is 2/15 of its group's largest magnitude.
    /// Scales are rounded to `scale_type`: F16, BF16 or F32.
    pub fn quantize(
        values: &[f32],
        shape: [usize; 2],
        size: GroupSize,
        scale_type: DType,
    ) -> Result<Self> {
        let [rows, columns] = shape;
        let count = values.len();
        ensure!(
            rows.checked_mul(columns) == Some(count),
            Shape,
            "{count} values are not {rows} rows of {columns}"
        );
        let round: Option<fn(f32) -> f32> =
            float_formats!(dispatch!(scale_type, T => |scale| T::from_f32(scale).value(0)));
        let round = round.ok_or_else(|| unsupported("keep scales as", scale_type, &FLOATS))?;
        if let Some(index) = values.par_iter().position_first(|value| !value.is_finite()) {
            let (row, column, value) = (index / columns, index % columns, values[index]);
            return Err(Error::Invalid(format!("the weight at [{row}, {column}] is {value}")));
        }

        let size = size.weights().unwrap_or(columns.max(1));
        let (column_groups, groups_in_row) =
            (neighbouring_groups(columns, size)?, columns.div_ceil(size));
        let mut words = host_buffer(rows * words_for(columns))?;
        let mut groups: Vec<Group> = host_buffer(rows * groups_in_row)?;
        if count > 0 {
            let outputs =
                words.par_chunks_mut(words_for(columns)).zip(groups.par_chunks_mut(groups_in_row));
            values.par_chunks(columns).zip(outputs).for_each(|(values, (words, groups))| {
                let parts = values.chunks(size).zip(words.chunks_mut(words_for(size)));
                for ((values, words), group) in parts.zip(groups) {
                    *group = quantize_group(values, round, words);
                }
            });
        }
        let all_fit = groups.iter().all(|group| (group.scale * f32::from(ZERO)).is_finite());
        ensure!(all_fit, Invalid, "the weights are too large for {scale_type} scales");
        Ok(Self { rows, column_groups, words, groups, groups_in_row })
    }
}

fn quantize_group(values: &[f32], round: fn(f32) -> f32, words: &mut [u32]) -> Group {
    let scale = round(values.iter().map(|value| value.abs()).fold(0.0, f32::max) * (2.0 / 15.0));
    let steps = |value: f32| if scale == 0.0 { 0.0 } else { (value / scale).round_ties_even() };
    let code = |&value: &f32| (steps(value) + f32::from(ZERO)).clamp(0.0, 15.0) as u8;
    for (values, word) in values.chunks(WORD as usize).zip(words) {
        *word = pack(from_fn(|i| values.get(i).map_or(ZERO, code)));
    }
    Group { scale, zero: ZERO }
}
