//! What follows the experts' products.

use kernels::formats;
use kernels::rowwise::experts::combine::{add_biases, weighted_sum};

use super::{Choices, Matrix};
use crate::ops::rowwise::arguments::thread_per_value;
use crate::reference::host_buffer_from;
use crate::reference::rowwise::Array;
use crate::{DType, Device, Result, Tensor};

/// All their floats are F32s.
impl Device {
    /// Adds up each token's `x[tokens, used, N]`, times their `weights[tokens, used]`, into `y[tokens, N]`. It also adds any `addend`,
    /// such as a shared expert's result or the residual, which may be `y` itself.
    pub fn weighted_sum(
        &self,
        x: &Tensor,
        weights: &Tensor,
        addend: Option<&Tensor>,
        y: &mut Tensor,
    ) -> Result<()> {
        let [_, tokens, used, n] = x.layout().shape;
        let matrix =
            |tensor, shape: &[usize], what| Matrix::new(self, tensor, DType::F32, shape, what);
        let (x, weights) =
            (matrix(x, &[tokens, used, n], "x")?, matrix(weights, &[tokens, used], "the weights")?);
        let (addend, y) = (
            addend.map(|addend| matrix(addend, &[tokens, n], "the addend")).transpose()?,
            matrix(y, &[tokens, n], "y")?,
        );
        y.check_apart(
            [&x, &weights]
                .into_iter()
                .chain(addend.iter().filter(|addend| !addend.view.is_same_view(&y.view))),
        )?;
        if y.rows.is_empty() {
            return Ok(());
        }
        if self.is_reference() {
            return self.submit_to_cpu(move |cpu| {
                let (x, weights) = (cpu.read(&x.view)?.values, cpu.read(&weights.view)?.values);
                let addend = addend.as_ref().map(|addend| cpu.read(&addend.view)).transpose()?;
                let values = host_buffer_from(tokens * n, |i| {
                    let slots = i / n * used..(i / n + 1) * used;
                    let terms =
                        slots.map(|slot| f64::from(weights[slot]) * f64::from(x[slot * n + i % n]));
                    terms.chain(addend.iter().map(|addend| addend.values[i].into())).sum::<f64>()
                        as f32
                })?;
                cpu.write(&y.view, &Array { shape: y.view.shape, values })
            });
        }
        let (partition, config) = thread_per_value([1, 1, tokens, n], &[])?;
        self.submit(move |queue| {
            let absent = formats::Matrix { start: Default::default(), ..y.rows.matrix() };
            let addend = addend.as_ref().map_or(absent, |addend| addend.rows.matrix());
            let arguments =
                (x.rows.matrix(), weights.rows.matrix(), addend, y.rows.matrix_mut(), partition);
            // SAFETY: the partition is of `y`, and the shapes fit together.
            unsafe { queue.launch(weighted_sum(), config, arguments) }
        })
    }

    /// Adds to each row of `x[tokens, used, N]` that of `biases[experts, N]` which `ids[tokens, used]` names, or nothing for an id of −1.
    /// It works in place. [`ExpertOptions::bias`](crate::ExpertOptions::bias) does the same without a launch.
    pub fn add_expert_biases(
        &self,
        x: &Tensor,
        biases: &Tensor,
        ids: &Tensor,
        y: &mut Tensor,
    ) -> Result<()> {
        let ([_, tokens, used, n], [.., experts, _]) = (x.layout().shape, biases.layout().shape);
        let matrix =
            |tensor, shape: &[usize], what| Matrix::new(self, tensor, DType::F32, shape, what);
        let (x, y) = (matrix(x, &[tokens, used, n], "x")?, matrix(y, &[tokens, used, n], "y")?);
        let (biases, choices) = (
            matrix(biases, &[experts, n], "the biases")?,
            Choices::new(self, ids, [tokens, used], experts)?,
        );
        y.check_apart(
            [&biases, &choices.ids]
                .into_iter()
                .chain(Some(&x).filter(|x| !x.view.is_same_view(&y.view))),
        )?;
        if y.rows.is_empty() {
            return Ok(());
        }
        if self.is_reference() {
            return self.submit_to_cpu(move |cpu| {
                let (mut values, biases) = (cpu.read(&x.view)?, cpu.read(&biases.view)?.values);
                for (row, expert) in values.values.chunks_mut(n).zip(choices.for_reference(cpu)?) {
                    for (column, value) in row.iter_mut().enumerate() {
                        *value += expert
                            .map_or_else(|filler| filler, |expert| biases[expert * n + column]);
                    }
                }
                cpu.write(&y.view, &values)
            });
        }
        let (partition, config) = thread_per_value([1, 1, choices.slots(), n], &[])?;
        self.submit(move |queue| {
            let arguments = (
                x.rows.matrix(),
                biases.rows.matrix(),
                choices.for_kernel(),
                y.rows.matrix_mut(),
                partition,
            );
            // SAFETY: the partition is of `y`, the shapes fit together, and the kernel checks each id.
            unsafe { queue.launch(add_biases(), config, arguments) }
        })
    }
}
