//! Sorting, and choosing the best few.

use kernels::rowwise::partition::THREADS;
use kernels::rowwise::sort::{Key, LONGEST_RUN, Sorted, merge_runs, sort_runs};
use simt::{LaunchConfig, warp};

use super::arguments::{Operand, partition};
use super::checks::{Output, floats};
use crate::device::Plan;
use crate::error::ensure;
use crate::ops::blocks_for;
use crate::reference::rowwise::{Array, argsort};
use crate::tensor::Strided;
use crate::{DType, Device, Order, Result, Tensor};

/// Two runs are counted together in 31 bits.
const MOST_COLUMNS: usize = 1 << 30;

impl Device {
    /// Writes the columns of each row of `x` in the `order` of their values, as I32s. If `y` has shorter rows, it gets only
    /// the first of them: that is top-k, and with one value the argmax.
    ///
    /// Of equal values the first comes first, and NaNs come last in either order.
    ///
    /// ```
    /// # let device = qgemm::Device::from_env()?;
    /// let x = device.upload(&[0.1_f32, 0.7, 0.2], &[3])?;
    /// let mut best = device.zeros(qgemm::DType::I32, &[2])?;
    /// device.argsort(&x, qgemm::Order::Descending, &mut best)?;
    /// assert_eq!(best.to_vec::<i32>()?, [1, 2]);
    /// # Ok::<(), qgemm::Error>(())
    /// ```
    pub fn argsort(&self, x: &Tensor, order: Order, y: &mut Tensor) -> Result<()> {
        let (found, given, y) =
            (y.shape(), x.shape(), Output::of_types(self, y, &[DType::I32], "y")?);
        let x = floats(self, x, "x")?;
        y.check_apart(&x, "x")?;
        let ([.., columns], y @ Strided { shape: [.., wanted], .. }) = (x.shape, y.view);
        let fits = x.shape[..3] == y.shape[..3] && wanted <= columns;
        ensure!(
            fits,
            Shape,
            "y has shape {found:?}, but needs the rows of {given:?}, or shorter ones"
        );
        ensure!(
            columns <= MOST_COLUMNS,
            Shape,
            "can sort rows of at most {MOST_COLUMNS} values, not {columns}"
        );
        if y.is_empty() {
            return Ok(());
        }
        if self.is_reference() {
            return self.submit_to_cpu(move |cpu| {
                let x = cpu.read(&x)?;
                let first = x
                    .values
                    .chunks(columns)
                    .flat_map(|row| argsort(row, order).into_iter().take(wanted));
                cpu.write_bits(
                    &y,
                    &Array { shape: y.shape, values: first.map(|column| column as u32).collect() },
                )
            });
        }
        let mut plan = Plan::new(self);
        [&x, &y].iter().for_each(|view| plan.keep(&view.region));
        plan_sort(&mut plan, &x, order, &y)?;
        plan.submit()
    }
}

fn plan_sort(plan: &mut Plan<'_>, x: &Strided, order: Order, y: &Strided) -> Result<()> {
    let (rows, columns) = (x.shape[..3].iter().product::<usize>(), x.shape[3]);
    let mut length = (columns as u32).next_power_of_two().clamp(2 * warp::SIZE, LONGEST_RUN);
    let runs = columns.div_ceil(length as usize);
    let key_bytes = if runs > 1 { rows * columns * size_of::<Key>() } else { 0 };
    let [mut written, mut spare] = [plan.scratch(key_bytes)?, plan.scratch(key_bytes)?];
    let mut sorted =
        Sorted { keys: written.global_mut(), y: y.output(), wanted: y.shape[3] as u32 };

    let config = LaunchConfig::new(blocks_for(rows * runs, 1)?, length / 2)
        .shared_bytes(length * size_of::<Key>() as u32);
    let arguments =
        (x.input(), sorted, partition(x.shape, runs), u32::from(order == Order::Descending));
    // SAFETY: the launch has the shape that the kernel documents. If a row has several runs, there is a key for each value.
    unsafe { plan.launch(sort_runs(), config.overlapping(), arguments) };

    let blocks_per_row = columns.div_ceil(THREADS as usize);
    while (length as usize) < columns {
        (written, spare) = (spare, written);
        sorted.keys = written.global_mut();
        let config =
            LaunchConfig::new(blocks_for(rows * blocks_per_row, 1)?, THREADS).overlapping();
        // SAFETY: as above.
        unsafe {
            plan.launch(
                merge_runs(),
                config,
                (spare.global(), length, sorted, partition(x.shape, blocks_per_row)),
            )
        };
        length *= 2;
    }
    Ok(())
}
