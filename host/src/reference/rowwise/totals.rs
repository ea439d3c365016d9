//! Sums, maxima and orders of rows.

use std::cmp::Ordering;

use super::Array;
use crate::{Order, Reduction};

/// One number for a whole `row`.
pub fn reduce(reduction: Reduction, row: &[f32]) -> f32 {
    let sum = || row.iter().map(|&x| f64::from(x)).sum::<f64>();
    match reduction {
        Reduction::Sum => sum() as f32,
        Reduction::Mean => (sum() / row.len() as f64) as f32,
        Reduction::Max if row.iter().any(|x| x.is_nan()) => f32::NAN,
        Reduction::Max => row.iter().copied().fold(f32::NEG_INFINITY, f32::max),
    }
}

/// Divides each row by its length, or by `epsilon` if that is more.
pub fn l2_norm(x: &mut Array, epsilon: f32) {
    x.update_rows(|_, row| {
        let length = row.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>().sqrt();
        let divisor = if length < epsilon.into() { epsilon.into() } else { length };
        row.iter_mut().for_each(|x| *x = (f64::from(*x) / divisor) as f32);
    });
}

/// Adds to each value all before it in its row.
pub fn cumulative_sum(x: &mut Array) {
    x.update_rows(|_, row| {
        let mut sum = 0.0;
        for x in row {
            sum += f64::from(*x);
            *x = sum as f32;
        }
    });
}

/// The columns of `row` in the order of their values. Equal ones keep their order, and NaNs come last.
pub fn argsort(row: &[f32], order: Order) -> Vec<usize> {
    let mut columns = Vec::from_iter(0..row.len());
    columns.sort_by(|&a, &b| match row[a].partial_cmp(&row[b]) {
        None => row[a].is_nan().cmp(&row[b].is_nan()),
        Some(ordering) if order == Order::Descending => Ordering::reverse(ordering),
        Some(ordering) => ordering,
    });
    columns
}
