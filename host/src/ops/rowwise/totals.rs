//! Sums and maxima of rows, and what is made of them.

use kernels::rowwise::partition::{ITEMS_PER_THREAD, MAX_THREADS_PER_ROW};
use kernels::rowwise::totals::{self, cumulative_sum, l2_norm, reduce_rows};
use simt::{LaunchConfig, warp};

use super::arguments::{Operand, group_per_row, partition, row_fits};
use super::checks::{Output, check_epsilon, floats, require_type};
use crate::error::ensure;
use crate::reference::rowwise as reference;
use crate::{DType, Device, Reduction, Result, Tensor};

/// These compute in f32. The first two take F32, F16 and BF16 in any mix.
impl Device {
    /// Makes one number of each row of `x`. So `y` has its shape, but for rows of one value. Empty rows give zero
    /// as a sum, NaN as a mean, and −∞ as a maximum.
    pub fn reduce(&self, reduction: Reduction, x: &Tensor, y: &mut Tensor) -> Result<()> {
        let (found, given, output) = (y.shape(), x.shape(), Output::new(self, y, "y")?);
        let x = floats(self, x, "x")?;
        let [a, b, c, columns] = x.shape;
        ensure!(
            output.view.shape == [a, b, c, 1],
            Shape,
            "y has shape {found:?}, but needs one value for each row of {given:?}"
        );
        output.check_apart(&x, "x")?;
        let view = output.view;
        if x.is_empty() {
            return self.fill(reference::reduce(reduction, &[]), 0.0, y);
        }
        if self.is_reference() {
            return self.submit_to_cpu(move |cpu| {
                let values = cpu
                    .read(&x)?
                    .values
                    .chunks(columns)
                    .map(|row| reference::reduce(reduction, row))
                    .collect();
                cpu.write(&view, &reference::Array { shape: view.shape, values })
            });
        }
        let kernel = if row_fits(x.shape) { reduce_rows::<true>() } else { reduce_rows::<false>() };
        let reduction = match reduction {
            Reduction::Sum => totals::Reduction::SUM,
            Reduction::Mean => totals::Reduction::MEAN,
            Reduction::Max => totals::Reduction::MAX,
        };
        let (partition, config) = group_per_row(x.shape)?;
        // SAFETY: the partition is of `x`, each of whose rows has one in `y`, and the instance suits their length.
        self.submit(move |queue| unsafe {
            queue.launch(kernel, config, (x.input(), view.output(), partition, reduction))
        })
    }

    /// Divides each row of `x` by its Euclidean length, or by `epsilon` if that is more. It works in place.
    pub fn l2_norm(&self, x: &Tensor, epsilon: f32, y: &mut Tensor) -> Result<()> {
        check_epsilon(epsilon)?;
        let y = Output::new(self, y, "y")?;
        let (x, y) = (y.input(x, "x")?, y.view);
        if y.is_empty() {
            return Ok(());
        }
        if self.is_reference() {
            return self.update_on_cpu(x, y, move |values| reference::l2_norm(values, epsilon));
        }
        let kernel = if row_fits(y.shape) { l2_norm::<true>() } else { l2_norm::<false>() };
        let (partition, config) = group_per_row(y.shape)?;
        // SAFETY: the partition is of the shape that both have, and the instance suits the length of a row.
        self.submit(move |queue| unsafe {
            queue.launch(kernel, config, (x.input(), y.output(), partition, epsilon))
        })
    }

    /// Adds to each value of `x` all before it in its row. It works in place, and only on F32s.
    pub fn cumulative_sum(&self, x: &Tensor, y: &mut Tensor) -> Result<()> {
        require_type(x, &[DType::F32], "x")?;
        let y = Output::of_types(self, y, &[DType::F32], "y")?;
        let (x, y) = (y.input(x, "x")?, y.view);
        if y.is_empty() {
            return Ok(());
        }
        if self.is_reference() {
            return self.update_on_cpu(x, y, reference::cumulative_sum);
        }
        let threads =
            y.shape[3].div_ceil(ITEMS_PER_THREAD).min(MAX_THREADS_PER_ROW as usize) as u32;
        let partition = partition(y.shape, 1);
        let config =
            LaunchConfig::new(partition.rows, threads.next_multiple_of(warp::SIZE)).overlapping();
        // SAFETY: the partition is of the shape that both have, and each row has a block of whole warps.
        self.submit(move |queue| unsafe {
            queue.launch(cumulative_sum(), config, (x.input(), y.output(), partition))
        })
    }
}
