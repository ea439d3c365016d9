//! Laying a matrix in Marlin's format out for the kernels.

use std::array::from_fn;

use bytemuck::{cast, cast_slice, cast_slice_mut};
use compat::{DType, f16};
use kernels::formats::fragments::Encoding;
use kernels::formats::layout::GROUP_ROWS;
use kernels::formats::marlin::pack;
use kernels::formats::marlin::{BLOCK, Group, TILE_WORDS, WORD, interleaved_place};
use rayon::prelude::*;

use super::{Layout, Resident, Storage, Weight};
use crate::extent::check_extent;
use crate::marlin::Matrix;
use crate::{Device, Result, host_buffer};

const ROWS: usize = GROUP_ROWS as usize;
/// The source of a column that is only padding.
const NO_COLUMN: u32 = u32::MAX;

impl Device {
    /// Uploads a matrix in Marlin's format, in the order that kernels read fastest.
    ///
    /// It takes half a byte for each weight and four for each group, of at most 128. Scales keep their 11
    /// leading bits, which is all that F16 and BF16 have, unless they are under 2⁻²⁴ of the largest.
    pub fn upload_marlin(&self, matrix: &Matrix) -> Result<Weight> {
        self.upload_marlin_in_layout(matrix, true)
    }

    /// The same, in the tiled layout or in the plain one.
    pub(crate) fn upload_marlin_in_layout(
        &self,
        matrix: &Matrix,
        is_tiled: bool,
    ) -> Result<Weight> {
        let shape = [matrix.rows(), matrix.columns()];
        check_extent(matrix.rows())?;
        if self.is_reference() {
            let tensor = self.upload(&matrix.dequantize()?, &shape)?;
            return Ok(Weight { tensor, shape: shape[..].into(), storage: Storage::Dequantized });
        }
        let padded = Padded::new(matrix)?;
        let words = if is_tiled { padded.interleaved()? } else { padded.plain()? };
        let tensor = self.upload(cast_slice::<_, i32>(&words), &[words.len()])?;
        let is_in_order = padded.sources.iter().copied().take(shape[1]).eq(0..shape[1] as u32);
        let sources = (!is_in_order)
            .then(|| self.upload(cast_slice::<_, i32>(&padded.sources), &[padded.sources.len()]));
        let resident = Resident {
            region: tensor.layout().region,
            encoding: Encoding::Marlin(padded.group_size as u32),
            layout: if is_tiled { Layout::CONSTANT } else { Layout::Raw },
            rows: matrix.rows(),
            columns: padded.sources.len(),
            stride: padded.row_words() * DType::I32.block_bytes(),
            scale: padded.scale,
            sources: sources.transpose()?.map(|sources| sources.layout().region),
        };
        Ok(Weight { tensor, shape: shape[..].into(), storage: Storage::Marlin(resident) })
    }
}

/// A matrix with its columns sorted by group, and padded so that all groups have one size that kernels know.
struct Padded<'a> {
    matrix: &'a Matrix,
    group_size: usize,
    /// For each column, the matrix's.
    sources: Vec<u32>,
    /// The power of two that all scales are divided by.
    scale: f32,
}

impl<'a> Padded<'a> {
    fn new(matrix: &'a Matrix) -> Result<Self> {
        let group_of = |column: &u32| matrix.column_groups()[*column as usize];
        let mut columns: Vec<u32> = (0..matrix.columns() as u32).collect();
        columns.sort_by_key(group_of);
        let groups = || columns.chunk_by(|a, b| group_of(a) == group_of(b));
        let needs_no_gaps =
            |&size: &usize| groups().rev().skip(1).all(|group| group.len().is_multiple_of(size));
        let group_size = [128, 64].into_iter().find(needs_no_gaps).unwrap_or(32);
        let mut sources = Vec::new();
        for group in groups() {
            sources.extend(group);
            sources.resize(sources.len().next_multiple_of(group_size), NO_COLUMN);
        }
        sources.resize(sources.len().next_multiple_of(BLOCK as usize), NO_COLUMN);
        check_extent(sources.len())?;

        // With the largest scale under 2¹¹, no weight is too large for an f16, and the fewest too small.
        let largest = matrix.largest_scale();
        let exponent = (largest.to_bits() >> 23).saturating_sub(10).max(1);
        let scale = if largest == 0.0 { 1.0 } else { f32::from_bits(exponent << 23) };
        Ok(Self { matrix, group_size, sources, scale })
    }

    fn source(&self, row: usize, column: usize) -> Option<usize> {
        let source = self.sources[column];
        (row < self.matrix.rows() && source != NO_COLUMN).then_some(source as usize)
    }

    /// Padding meets activations of zero, or its results are dropped: so any code will do.
    fn code(&self, row: usize, column: usize) -> u8 {
        self.source(row, column).map_or(0, |source| self.matrix.code(row, source))
    }

    fn group(&self, row: usize, column: usize) -> u32 {
        cast(self.source(row, column).map_or(Group::default(), |source| {
            let group = self.matrix.group(row, source);
            Group { scale: f16::from_f32(group.scale / self.scale), zero: group.zero.into() }
        }))
    }

    fn row_words(&self) -> usize {
        self.sources.len() / WORD as usize + self.sources.len() / self.group_size
    }

    /// As [`kernels::formats::marlin::Plain`] has it: all the words, then all the groups.
    fn plain(&self) -> Result<Vec<u32>> {
        let (columns, mut all) =
            (self.sources.len(), host_buffer(self.matrix.rows() * self.row_words())?);
        let (words, groups) = all.split_at_mut(self.matrix.rows() * columns / WORD as usize);
        words.par_iter_mut().enumerate().for_each(|(index, word)| {
            let first = index * WORD as usize;
            *word = pack(from_fn(|i| self.code(first / columns, first % columns + i)));
        });
        groups.par_iter_mut().enumerate().for_each(|(index, group)| {
            let first = index * self.group_size;
            *group = self.group(first / columns, first % columns);
        });
        Ok(all)
    }

    /// As [`kernels::formats::marlin::Interleaved`] has it.
    fn interleaved(&self) -> Result<Vec<u32>> {
        let mut all = host_buffer(self.matrix.rows().next_multiple_of(ROWS) * self.row_words())?;
        let (block, tiles_in_row) = (BLOCK as usize, self.sources.len() / BLOCK as usize);
        let tiles = all.par_chunks_mut(TILE_WORDS as usize + block / self.group_size * ROWS);
        tiles.enumerate().for_each(|(tile, contents)| {
            let (first_row, first_column) =
                (tile / tiles_in_row * ROWS, tile % tiles_in_row * block);
            let (words, groups) = contents.split_at_mut(TILE_WORDS as usize);
            for (index, word) in (0..).zip(words) {
                *word = pack(from_fn(|nibble| {
                    let (row, column) = interleaved_place(index, nibble as u32);
                    self.code(first_row + row as usize, first_column + column as usize)
                }));
            }
            for (index, pair) in cast_slice_mut::<_, [u32; 2]>(groups).iter_mut().enumerate() {
                let (row, column) =
                    (first_row + index % 8, first_column + index / 8 * self.group_size);
                *pair = [self.group(row, column), self.group(row + 8, column)];
            }
        });
        Ok(all)
    }
}
