//! Copying between views and types.

use kernels::rowwise::partition::THREADS;
use kernels::rowwise::rearrange::rearrange;
use simt::LaunchConfig;

use super::arguments::Operand;
use super::checks::{any_layout, check_same_or_apart};
use super::map::Arithmetic;
use crate::error::ensure;
use crate::formats::MOVABLE;
use crate::ops::blocks_for;
use crate::{DType, Device, Result, Tensor};

impl Device {
    /// Copies the values of `x` to `y` in order, converting among F32, F16, BF16 and I32. A float loses its fraction on the way to an I32.
    ///
    /// Their shapes may differ, if they hold as many values, and either may be
    /// [transposed](Tensor::transpose) in any way. One of them may instead be quantized or F8_E4M3, as in
    /// [`get_rows`](Self::get_rows) and [`set_rows`](Self::set_rows), if the other can take its rows.
    pub fn copy(&self, x: &Tensor, y: &mut Tensor) -> Result<()> {
        let (from, to) = (x.shape(), y.shape());
        let count: usize = from.iter().product();
        ensure!(
            count == to.iter().product::<usize>(),
            Shape,
            "x has shape {from:?}, but y has {to:?}, which holds another number of values"
        );
        // Rows that both sides have are much faster to copy, and a side without gaps can take any.
        let (x, y) = match (x.reshape(to), y.reshape(from)) {
            (Ok(x), _) => (x, y.clone()),
            (_, Ok(y)) => (x.clone(), y),
            _ => (x.clone(), y.clone()),
        };
        let is_table =
            |tensor: &Tensor| tensor.dtype().is_quantized() || tensor.dtype() == DType::F8_E4M3;
        let has_float_rows =
            |tensor: &Tensor| tensor.layout().has_packed_rows() && tensor.dtype() != DType::I32;
        if x.shape() == y.shape() && has_float_rows(&x) && has_float_rows(&y) {
            return if is_table(&x) {
                self.read_table(&x, None, &y)
            } else if is_table(&y) {
                self.write_table(&x, None, &y)
            } else {
                self.map(&x, Arithmetic::None, None, &y)
            };
        }

        let (x, y) = (any_layout(self, &x, &MOVABLE, "x")?, any_layout(self, &y, &MOVABLE, "y")?);
        if x.shape == y.shape {
            return self.assemble((x, [0; 4]), false, None, y);
        }
        check_same_or_apart((&y, "y"), (&x, "x"))?;
        if count == 0 {
            return Ok(());
        }
        if self.is_reference() {
            return self.submit_to_cpu(move |cpu| {
                cpu.read_as(&x, y.dtype).and_then(|x| cpu.write_bits(&y, &x))
            });
        }
        let config = LaunchConfig::new(blocks_for(count, THREADS)?, THREADS).overlapping();
        self.submit(move |queue| {
            let (x, y) = (x.scattered(), y.scattered_output());
            // SAFETY: both views have `count` values.
            unsafe { queue.launch(rearrange(), config, (x, y, count as u64)) }
        })
    }
}
