//! One product on the `cpu` device.

use simt::sim;

use super::operands::Operands;
use crate::device::Queue;
use crate::ops::experts::Choices;
use crate::ops::rowwise::cpu::Cpu;
use crate::reference::host_buffer_from;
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
        sim::on_workers(|| normalize(&mut tokens, false, x.columns, *epsilon, [Some(gain), None]));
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

/// For operands that are those of the first expert, with the memory of all.
pub fn multiply_experts(
    queue: &mut Queue,
    Operands { x, w, y, fused }: &Operands,
    choices: &Choices,
    expert_bytes: usize,
) -> Result<()> {
    let (activations, chosen) = (read(queue, x)?, choices.for_reference(&mut Cpu(queue))?);
    let bias = y.bias.as_ref().map(|bias| read(queue, bias)).transpose()?;
    let (n, k, used) = (w.rows, w.columns, choices.ids.rows.columns);
    let mut values =
        host_buffer_from(chosen.len() * n, |i| chosen[i / n].err().unwrap_or_default())?;

    let mut by_expert = Vec::from_iter(
        chosen.iter().enumerate().filter_map(|(slot, expert)| Some((expert.ok()?, slot))),
    );
    by_expert.sort_unstable();
    for slots in by_expert.chunk_by(|a, b| a.0 == b.0) {
        let expert = slots[0].0;
        let input = |slot: usize| slot / used * choices.inputs + slot % used % choices.inputs;
        let tokens =
            host_buffer_from(slots.len() * k, |i| activations[input(slots[i / k].1) * k + i % k])?;
        let mut multiply = |w: &Resident| {
            let rows = Rows {
                region: w.region.clone(),
                dtype: w.dtype(),
                count: n,
                columns: k,
                stride: w.stride,
            };
            let own = rows.window(if k == 0 { 0 } else { expert * expert_bytes }, n, k);
            product(queue, &tokens, slots.len(), &Resident::ggml(own, w.layout))
        };
        let (sums, ups) = (multiply(w)?, fused.up.as_ref().map(multiply).transpose()?);
        for (i, sum) in sums.into_iter().enumerate() {
            let biased = bias
                .iter()
                .fold(f64::from(sum), |sum, bias| sum + f64::from(bias[expert * n + i % n]));
            let activated =
                y.activation.map_or(biased, |activation| reference::activate(activation, biased));
            values[slots[i / n].1 * n + i % n] =
                ups.iter().fold(activated, |value, ups| value * f64::from(ups[i])) as f32;
        }
    }
    queue.on_host([], &y.rows.region, |[], bytes| {
        y.rows.scatter(bytemuck::cast_slice(&values), bytes)
    });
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
