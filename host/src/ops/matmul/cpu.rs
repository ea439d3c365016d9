//! One product on the `cpu` device.

use simt::sim;

use super::operands::Operands;
use crate::device::Queue;
use crate::reference::rowwise::{Array, normalize};
use crate::tensor::Rows;
use crate::weight::Resident;
use crate::{Result, host_buffer, reference};

pub fn multiply(queue: &mut Queue, Operands { x, w, y, fused }: &Operands) -> Result<()> {
    // These are copied first, since the gate and the residual may be the output itself.
    let mut activations = read(queue, x)?;
    if let Some((gain, epsilon)) = &fused.norm {
        let array = |rows, values| Array { shape: [1, 1, rows, x.columns], values };
        let (mut tokens, gain) = (array(x.count, activations), array(1, read(queue, gain)?));
        sim::on_workers(|| normalize(&mut tokens, false, *epsilon, [Some(gain), None]));
        activations = tokens.values;
    }
    let ups = fused.up.as_ref().map(|up| product(queue, &activations, x.count, up)).transpose()?;
    let [bias, gate, residual] = [&y.bias, &y.gate, &y.residual]
        .map(|rows| rows.as_ref().map(|rows| read(queue, rows)).transpose());
    let (bias, gate, residual) = (bias?, gate?, residual?);
    let finish = |index: usize, sum: f32| {
        let biased =
            bias.iter().fold(f64::from(sum), |sum, bias| sum + f64::from(bias[index % w.rows]));
        let activated =
            y.activation.map_or(biased, |activation| reference::activate(activation, biased));
        let gated =
            ups.iter().chain(&gate).fold(activated, |value, gate| value * f64::from(gate[index]));
        residual.iter().fold(gated, |value, residual| value + f64::from(residual[index])) as f32
    };
    let mut values = product(queue, &activations, x.count, w)?;
    values.iter_mut().enumerate().for_each(|(index, value)| *value = finish(index, *value));
    let bytes = sim::on_workers(|| reference::narrow(y.rows.dtype, &values))?;
    queue.on_host([], &y.rows.region, |[], y_bytes| y.rows.scatter(&bytes, y_bytes));
    Ok(())
}

fn product(queue: &mut Queue, x: &[f32], tokens: usize, w: &Resident) -> Result<Vec<f32>> {
    let Resident { rows: count, columns, stride, .. } = *w;
    let rows = Rows { region: w.region.clone(), dtype: w.dtype(), count, columns, stride };
    queue.on_host([], &w.region, |[], bytes| {
        sim::on_workers(|| {
            reference::matmul(x, rows.dtype, &rows.gather(bytes)?, [tokens, count, columns])
        })
    })
}

fn read(queue: &mut Queue, rows: &Rows) -> Result<Vec<f32>> {
    let mut bytes = host_buffer(rows.region.len())?;
    queue.read(&rows.region, &mut bytes)?;
    sim::on_workers(|| reference::dequantize(rows.dtype, &rows.gather(&bytes)?))
}
