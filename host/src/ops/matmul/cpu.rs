//! One product on the `cpu` device.

use simt::sim;

use super::operands::Operands;
use crate::device::Queue;
use crate::tensor::Rows;
use crate::{Result, host_buffer, reference};

pub fn multiply(queue: &mut Queue, Operands { x, w, y }: &Operands) -> Result<()> {
    // These are copied first, since the gate and the residual may be the output itself.
    let activations = read(queue, x)?;
    let [bias, gate, residual] = [&y.bias, &y.gate, &y.residual]
        .map(|rows| rows.as_ref().map(|rows| read(queue, rows)).transpose());
    let (bias, gate, residual) = (bias?, gate?, residual?);
    let finish = |index: usize, sum: f32| {
        let biased =
            bias.iter().fold(f64::from(sum), |sum, bias| sum + f64::from(bias[index % w.rows]));
        let activated =
            y.activation.map_or(biased, |activation| reference::activate(activation, biased));
        let gated = gate.iter().fold(activated, |value, gate| value * f64::from(gate[index]));
        residual.iter().fold(gated, |value, residual| value + f64::from(residual[index])) as f32
    };
    let weights = Rows {
        region: w.region.clone(),
        dtype: w.dtype(),
        count: w.rows,
        columns: w.columns,
        stride: w.stride,
    };
    queue.on_host([&w.region], &y.rows.region, |[w_bytes], y_bytes| {
        let shape = [x.count, w.rows, w.columns];
        sim::on_workers(|| {
            let mut values =
                reference::matmul(&activations, w.dtype(), &weights.gather(w_bytes)?, shape)?;
            values.iter_mut().enumerate().for_each(|(index, value)| *value = finish(index, *value));
            y.rows.scatter(&reference::narrow(y.rows.dtype, &values)?, y_bytes);
            Ok(())
        })
    })
}

fn read(queue: &mut Queue, rows: &Rows) -> Result<Vec<f32>> {
    let mut bytes = host_buffer(rows.region.len())?;
    queue.read(&rows.region, &mut bytes)?;
    sim::on_workers(|| reference::dequantize(rows.dtype, &rows.gather(&bytes)?))
}
