//! Copying between views and types.

use kernels::rowwise::operand::Numbers;
use kernels::rowwise::partition::THREADS;
use kernels::rowwise::rearrange::{Scattered, rearrange};
use simt::LaunchConfig;

use super::arguments::Operand;
use super::checks::{check_same_or_apart, require_type};
use super::map::Arithmetic;
use crate::error::ensure;
use crate::formats::FLOATS;
use crate::ops::blocks_for;
use crate::tensor::Strided;
use crate::{DType, Device, Result, Tensor};

impl Device {
    /// Copies the values of `x` to `y` in order, converting among F32, F16 and BF16.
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
        if x.shape() == y.shape() && x.layout().has_packed_rows() && y.layout().has_packed_rows() {
            return if is_table(&x) {
                self.read_table(&x, None, &y)
            } else if is_table(&y) {
                self.write_table(&x, None, &y)
            } else {
                self.map(&x, Arithmetic::None, None, &y)
            };
        }

        let checked = |tensor: &Tensor, what| {
            self.check_owns(what, tensor.device())?;
            require_type(tensor, &FLOATS, what).map(|()| tensor.layout())
        };
        let (x, y) = (checked(&x, "x")?, checked(&y, "y")?);
        check_same_or_apart((&y, "y"), (&x, "x"))?;
        if count == 0 {
            return Ok(());
        }
        if self.is_reference() {
            return self.submit_to_cpu(move |cpu| cpu.read(&x).and_then(|x| cpu.write(&y, &x)));
        }
        let config = LaunchConfig::new(blocks_for(count, THREADS)?, THREADS).overlapping();
        self.submit(move |queue| {
            let (x, y) = (scattered(&x, x.input().first), scattered(&y, y.output().first));
            // SAFETY: both views have `count` values.
            unsafe { queue.launch(rearrange(), config, (x, y, count as u64)) }
        })
    }
}

fn scattered<S>(view: &Strided, first: Numbers<S>) -> Scattered<S> {
    let [shape, strides] = [view.shape, view.strides].map(|sizes| sizes.map(|size| size as u64));
    Scattered { first, shape, strides }
}
