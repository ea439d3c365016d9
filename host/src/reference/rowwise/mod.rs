//! The ops that work on each row by itself. They compute in f64, and round once.

mod norm;
mod rope;
mod rows;
mod softmax;
mod totals;

pub use norm::normalize;
use rayon::prelude::*;
pub use rope::{Rotation, Yarn, rotate};
pub use rows::{get_rows, set_rows};
pub use softmax::{slope, softmax};
pub use totals::{argsort, cumulative_sum, l2_norm, reduce};

use super::host_buffer_from;
use crate::Result;

/// Where a row is in the three slower dimensions.
pub type Coordinates = [usize; 3];

/// Packed values in four dimensions, slowest first.
pub struct Array<T = f32> {
    pub shape: [usize; 4],
    pub values: Vec<T>,
}

impl<T: Send> Array<T> {
    /// The row `at` these coordinates, if the array repeats without end.
    pub fn row(&self, at: Coordinates) -> &[T] {
        let number = (0..3).fold(0, |number, d| number * self.shape[d] + at[d] % self.shape[d]);
        &self.values[number * self.shape[3]..][..self.shape[3]]
    }

    fn coordinates(shape: [usize; 4], row: usize) -> Coordinates {
        [row / shape[2] / shape[1], row / shape[2] % shape[1], row % shape[2]]
    }

    /// Changes all rows, which must not be empty, in parallel.
    fn update_rows(&mut self, update: impl Fn(Coordinates, &mut [T]) + Sync) {
        /// Fewer aren't worth waking a thread for.
        const VALUES_PER_TASK: usize = 4096;
        let shape @ [.., columns] = self.shape;
        let rows = self.values.par_chunks_mut(columns).with_min_len(VALUES_PER_TASK / columns);
        rows.enumerate().for_each(|(row, values)| update(Self::coordinates(shape, row), values));
    }
}

impl<T: Copy + Send + Sync> Array<T> {
    /// Fills these `extents` from `start` on with `part`, which repeats.
    pub fn paste(&mut self, part: &Self, start: [usize; 4], extents: [usize; 4]) {
        self.update_rows(|at, row| {
            let within = [0, 1, 2].map(|d| at[d].wrapping_sub(start[d]));
            if (0..3).all(|d| within[d] < extents[d]) {
                let values = part.row(within).iter().cycle();
                row[start[3]..][..extents[3]]
                    .iter_mut()
                    .zip(values)
                    .for_each(|(place, &value)| *place = value);
            }
        });
    }
}

impl Array {
    /// Each value is the number of its column.
    pub fn of_columns(shape: [usize; 4]) -> Result<Self> {
        Ok(Self {
            shape,
            values: host_buffer_from(shape.iter().product(), |i| (i % shape[3]) as f32)?,
        })
    }

    /// Replaces each value with `formula` of it.
    pub fn map(&mut self, formula: impl Fn(f64) -> f64 + Sync) {
        self.update_rows(|_, row| row.iter_mut().for_each(|x| *x = formula((*x).into()) as f32));
    }

    /// Replaces each value with `formula` of it and its partner in `other`, which repeats.
    pub fn zip(&mut self, other: &Self, formula: impl Fn(f64, f64) -> f64 + Sync) {
        self.update_rows(|at, row| {
            let other = other.row(at);
            for repeat in row.chunks_mut(other.len()) {
                for (x, &other) in repeat.iter_mut().zip(other) {
                    *x = formula((*x).into(), other.into()) as f32;
                }
            }
        });
    }
}
