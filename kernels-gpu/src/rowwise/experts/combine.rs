//! What follows the experts' products. A thread owns one value of the output.

use simt::{fma, grid, kernel};

use crate::experts::Choices;
use crate::formats::{Matrix, MatrixMut};
use crate::rowwise::partition::Partition;

/// `y[token] = Σ weights[token, choice] · x[slot] + addend[token]`, where the addend may be absent.
#[kernel(max_threads = Partition::THREADS_FOR_VALUES)]
pub fn weighted_sum(
    x: Matrix<f32>,
    weights: Matrix<f32>,
    addend: Matrix<f32>,
    y: MatrixMut<f32>,
    partition: Partition,
) {
    /// So many slots have their loads under way together.
    const AT_ONCE: usize = 8;
    grid::allow_next();
    let Some([.., token, column]) = partition.own_value() else { return };
    let (token, column, used) = (token as u32, column as u32, weights.columns);
    grid::wait_for_previous();

    let addend = if addend.start.address() == 0 { -0.0 } else { addend.row(token).load(column) };
    let mut sum = 0.0;
    for first in (0..used).step_by(AT_ONCE) {
        let terms: [[f32; 2]; AT_ONCE] = core::array::from_fn(|i| match first + i as u32 {
            choice if choice < used => {
                [weights.row(token).load(choice), x.row(token * used + choice).load(column)]
            }
            _ => [0.0; 2],
        });
        sum = terms.iter().fold(sum, |sum, &[weight, value]| fma(weight, value, sum));
    }
    y.store(token, column, sum + addend);
}

/// `y[slot] = x[slot] + biases[its expert]`.
#[kernel(max_threads = Partition::THREADS_FOR_VALUES)]
pub fn add_biases(
    x: Matrix<f32>,
    biases: Matrix<f32>,
    choices: Choices,
    y: MatrixMut<f32>,
    partition: Partition,
) {
    grid::allow_next();
    let Some([.., slot, column]) = partition.own_value() else { return };
    let (slot, column) = (slot as u32, column as u32);
    grid::wait_for_previous();
    let bias =
        choices.expert(slot).map_or_else(|filler| filler, |expert| biases.row(expert).load(column));
    y.store(slot, column, x.row(slot).load(column) + bias);
}
